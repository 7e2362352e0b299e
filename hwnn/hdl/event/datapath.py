"""The design of a population: the shapes and contents of its memories, its size and its cycles."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hwnn.hdl.event.fan_out import FanOut
from hwnn.hdl.event.synapses import SynapsePipeline
from hwnn.hdl.event.update import UpdateCircuit
from hwnn.hdl.folded.memories import BankShape, packed_rows
from hwnn.hdl.lib.memory import MUX_CELLS, MemoryShape
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.weights import WeightTable
from hwnn.spec import Lif

# The cycles from a neuron's slot until its sum, state and parameters are in registers.
READ_CYCLES = 2
# The cycles that a scan takes to start and to end.
_SCAN_CYCLES = 5
_CONTROL_CELLS = 30


@dataclass(frozen=True)
class PopulationDesign:
    """All of a population's design but the kinds of its memories.

    Attributes
    ----------
    fan_out : FanOut
    synapses : SynapsePipeline
    update : UpdateCircuit
    loadable : bool
        Whether the biases and the weights are on the weight port.
    volatile : bool
        Whether the weights are in SPRAM, and so on the weight port.
    single_ported : bool
        Whether the sums and the state are never read and written in one cycle, so that they may be in SPRAM.
    """

    fan_out: FanOut
    synapses: SynapsePipeline
    update: UpdateCircuit
    loadable: bool
    volatile: bool
    single_ported: bool

    @property
    def name(self) -> str:
        """That of its spiking neurons' layer, or else of its first."""
        group = self.fan_out.wiring.group
        return f"layer{(group.neurons or group.first).index}" if group.sites else "sorter"

    @cached_property
    def has_channel_parameters(self) -> bool:
        """Whether the parameters are the same at every position."""
        channels = self.fan_out.wiring.channels
        return all(
            (each.reshape(-1, channels) == each[:channels]).all() for each in self.update.parameters.values()
        )

    @cached_property
    def banks(self) -> Mapping[str, BankShape]:
        """The shapes of "weights", and of any "bias" and "parameters"."""
        fan_out = self.fan_out
        wiring = fan_out.wiring
        writable = bool(wiring.layer) and (self.loadable or self.volatile)
        rows = fan_out.weight_rows if wiring.layer else 1
        banks = {
            "weights": BankShape(
                rows, fan_out.lanes, wiring.weight_range(loadable=writable), writable, self.volatile
            )
        }
        if self.update.bias:
            banks["bias"] = BankShape(wiring.channels, 1, self.update.bias, self.loadable)
        if self.update.parameters:
            rows = wiring.channels if self.has_channel_parameters else fan_out.slots
            banks["parameters"] = BankShape(
                rows, 1, ValueRange(0, (1 << len(self.update.logic.inputs["parameters"])) - 1)
            )
        return banks

    @cached_property
    def memories(self) -> Mapping[str, MemoryShape]:
        """The shapes of the `banks`, of each lane's "sums", and of any "state" and "flags"."""
        fan_out = self.fan_out
        memories = {name: bank.memory for name, bank in self.banks.items()}
        memories["sums"] = MemoryShape(
            max(fan_out.sum_rows, 2), self.update.sums.width, 1, self.single_ported
        )
        if self.update.state_owners:
            width = len(self.update.logic.inputs["state"])
            memories["state"] = MemoryShape(max(fan_out.slots, 2), width, 1, self.single_ported)
        if fan_out.wiring.skips_neurons:
            memories["flags"] = MemoryShape(max(fan_out.blocks, 2), 1, 1)
        return memories

    def copies(self, memory: str) -> int:
        """Return how many there are of one of the `memories`."""
        return self.fan_out.lanes if memory == "sums" else 1

    def tables(self, bank: str, base: int) -> Iterator[WeightTable]:
        """Yield the addresses of a writable bank."""
        fan_out = self.fan_out
        site = fan_out.wiring.group.synapses
        assert site
        fmt = str(site.layer.parameters[bank].format)
        if bank == "bias":
            yield WeightTable(site.index, bank, fmt, base, 1, 1, 1, 1, fan_out.wiring.channels)
        else:
            columns = fan_out.wiring.codes.shape[1]
            yield WeightTable(
                site.index, bank, fmt, base, fan_out.lanes, fan_out.lanes, 1, columns, fan_out.channel_rows
            )

    def rows_of(self, bank: str) -> list[int]:
        """Return the contents of one of the `banks`."""
        fan_out = self.fan_out
        shape = self.banks[bank]
        if bank == "weights":
            return packed_rows(fan_out.weight_codes()[: shape.rows], shape.codes.width)
        if bank == "bias" and fan_out.wiring.layer:
            return packed_rows(fan_out.wiring.layer.bias_codes[:, None], shape.codes.width)
        rows = np.zeros(shape.rows, object)
        for values in reversed(self.update.parameters.values()):
            width = ValueRange.holding([values.min(), values.max()]).width
            stored = values[: shape.rows] if self.has_channel_parameters else fan_out.by_slot(values)
            rows = rows << width | stored.astype(object) % (1 << width)
        return list(rows)

    @property
    def update_cycles(self) -> int:
        """The cycles from a neuron's slot until its update."""
        return READ_CYCLES + self.update.logic.latency

    @property
    def cells(self) -> int:
        """The estimated logic cells, without those of the memories themselves."""
        fan_out = self.fan_out
        update = self.update
        width = update.sums.width
        # A lane has an adder, a multiplexer for what is written, and its share of one for what is read.
        lane = width - update.addend_shift + width * (1 if update.sum_owner else 0) + 2
        selection = math.ceil(MUX_CELLS * width * (fan_out.lanes - 1))
        slot_bits = fan_out.slots.bit_length()
        addresses = slot_bits * (self.update_cycles + 5)
        registers = sum(map(len, update.logic.inputs.values()))
        ports = sum(bank.port_cells for bank in self.banks.values())
        logic = self.synapses.cells + update.logic.cells + _CONTROL_CELLS
        return logic + fan_out.lanes * lane + selection + addresses + registers + ports

    @property
    def _overhead_cycles(self) -> int:
        return self.synapses.latency + _SCAN_CYCLES + self.update_cycles

    @property
    def most_cycles(self) -> int:
        """A bound on the cycles of one time step, if its events are never held up."""
        fan_out = self.fan_out
        per_event = (1 + self.single_ported) * fan_out.most_rows + 1
        return fan_out.wiring.events.tensor.size * per_event + self.clearing_cycles

    @property
    def clearing_cycles(self) -> int:
        """A bound on the cycles of a step with no events, and so of the scan after a reset."""
        updates = (1 + self.single_ported) * self.fan_out.wiring.neurons + self.update_cycles
        return updates + self._overhead_cycles

    def cycles_for(self, events: float) -> float:
        """Estimate the cycles of a time step with so many `events`."""
        fan_out = self.fan_out
        wiring = fan_out.wiring
        pace = 1 + self.single_ported
        # A row cannot be read in the cycle in which it is written.
        per_event = max(pace * fan_out.mean_rows, 2 if fan_out.sum_rows == 1 else 1)
        updates = float(pace * wiring.neurons)
        neurons = wiring.group.neurons
        is_restless = (
            neurons and isinstance(neurons.layer, Lif) and (neurons.layer.leak or neurons.layer.bias)
        )
        if wiring.skips_neurons and not is_restless:
            touched = -math.expm1(-events * fan_out.mean_rows / fan_out.sum_rows)
            # A period's first and last steps update every neuron.
            skipped = (1 - touched) * (1 - 2 / (wiring.group.period or math.inf))
            updates = (1 - skipped) * updates + skipped * fan_out.blocks
        return events * per_event + updates + self._overhead_cycles - self.synapses.latency
