"""One design of an engine: a tiling with its multipliers and memories, and so its timing and size."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import Literal

from hwnn.hdl.architecture import limiting
from hwnn.hdl.engine.tiling import EngineTiling, OperationGroup
from hwnn.hdl.families import Resources
from hwnn.hdl.folded.neuron import FoldedNeuron, Multiplier, dot_product
from hwnn.hdl.lib.dsp import DSP_PAIR_CYCLES
from hwnn.hdl.lib.memory import MUX_CELLS, Storage

# Where multipliers are: in LUTs, one per DSP block, or two per DSP block.
MultiplierKind = Literal["logic", "dsp", "pair"]

# The cycles from a step's issue until its address is ready, and until its operands are.
ADDRESS_TIME = 1
OPERANDS_TIME = 4
# The idle cycles after each row of the first operation, and those in which the next operation is set up.
ROW_CYCLES = 5
SET_UP_CYCLES = 5

# Logic cells for the sequencer's states, the drain's control and the output's handshake.
_CONTROL_CELLS = 60
_FLAGS_PER_STAGE = 3
_DSP_PAIR_CELLS = 4


@dataclass(frozen=True, eq=False)
class EngineDatapath:
    """The arithmetic for a `group`, with the neurons' multipliers of one `kind`.

    Each `_time` is the number of cycles from the issue of a pass's last step until that result is ready.
    """

    group: OperationGroup
    kind: MultiplierKind
    scales_in_dsp: bool

    @cached_property
    def multiplier(self) -> Multiplier:
        return replace(self.group.multiplier, dsp=self.kind != "logic")

    @cached_property
    def scaler(self) -> Multiplier | None:
        return self.group.scaler and replace(self.group.scaler, dsp=self.scales_in_dsp)

    @cached_property
    def products_time(self) -> int:
        if self.kind == "pair":
            return OPERANDS_TIME + DSP_PAIR_CYCLES + dot_product(self.multiplier, 1)[0].latency
        return OPERANDS_TIME + FoldedNeuron.product_delay(self.multiplier, 1)

    @property
    def drain_time(self) -> int:
        """When a pass's first sum is at the end of the shift register."""
        return self.products_time + 2

    @property
    def scaled_time(self) -> int:
        return self.drain_time + (FoldedNeuron.product_delay(self.scaler, 1) if self.scaler else 0)

    @cached_property
    def results_time(self) -> int:
        return self.scaled_time + self.group.activation.circuit.latency

    def resources(self, neurons: int, lanes: int) -> Resources:
        """Estimate the size of so many `neurons` and `lanes`, with the logic that they share."""
        with limiting(self.group.layers):
            cells = neurons * self._neuron.cells + lanes * self._lane_cells
            shared = self._shared
        dsps = ceil(neurons / 2) if self.kind == "pair" else neurons * self._neuron.dsps
        return shared + Resources(cells, dsps=dsps)

    @cached_property
    def _neuron(self) -> Resources:
        """A multiplier, an accumulator and its stage of the shift register."""
        width = self.group.sums.width
        cells = self.group.architecture.target.chain_cells(width, False, False) + width
        if self.kind == "pair":
            cells += _DSP_PAIR_CELLS
        return self.multiplier.cost(1) + Resources(cells)

    @cached_property
    def _lane_cells(self) -> int:
        """The registers of an element and of an operand, the multiplexer between them, and any comparator."""
        comparator = 2 if any(operation.takes_maximum for operation in self.group.operations) else 0
        return ceil(self.multiplier.inputs.width * (2 + MUX_CELLS + comparator))

    @cached_property
    def _shared(self) -> Resources:
        group = self.group
        cells = group.activation.circuit.cells + 2 * group.operations[-1].outputs.width
        cells += _FLAGS_PER_STAGE * self.results_time + _CONTROL_CELLS
        if self.scaler is None:
            return Resources(cells)
        scaler = self.scaler.cost(1)
        if scaler.dsps > 1:  # The adders between the blocks.
            cells += 2 * self.scaler.products.width
        return scaler + Resources(cells)


@dataclass(frozen=True, eq=False)
class EngineDesign:
    """A `tiling` on a `datapath`, with the `storage` of each of its memories."""

    tiling: EngineTiling
    datapath: EngineDatapath
    storage: Mapping[str, Storage]

    @property
    def has_single_port(self) -> bool:
        """Whether each write of a feature map takes a cycle from the reads."""
        return "maps" in self.storage and self.storage["maps"].style == "huge"

    @property
    def is_volatile(self) -> bool:
        return "weights" in self.storage and self.storage["weights"].style == "huge"

    @property
    def flush_cycles(self) -> int:
        """The cycles after an operation's last step in which all its results leave the pipeline."""
        return self.datapath.results_time + self.tiling.neurons

    @cached_property
    def row_cycles(self) -> list[int]:
        """For each operation, the most cycles that a row of outputs takes if nothing makes it wait."""
        nests = self.tiling.nests
        cycles = [nest.row_cycles for nest in nests]
        cycles[0] += ROW_CYCLES
        if self.has_single_port:
            for index, nest in enumerate(nests[:-1]):
                cycles[index] += nest.counts.column * nest.operation.filters
        return cycles

    @cached_property
    def cycles(self) -> int:
        nests = self.tiling.nests
        working = sum(nest.counts.row * cycles for nest, cycles in zip(nests, self.row_cycles, strict=True))
        return working + len(nests) * (self.flush_cycles + SET_UP_CYCLES)

    @cached_property
    def resources(self) -> Resources:
        tiling = self.tiling
        total = self.datapath.resources(tiling.neurons, tiling.lanes) + Resources(tiling.control_cells)
        copies = {"line_buffer": tiling.input_lanes, "maps": tiling.lanes}
        for name, storage in self.storage.items():
            total += storage.cost * copies.get(name, 1)
        return total
