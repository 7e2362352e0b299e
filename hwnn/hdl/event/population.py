"""A population: synapses that add events' weights to sums in RAM, and a pipeline that updates neurons."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwnn._util.text import counted
from hwnn.hdl.event.fan_out import FanOut
from hwnn.hdl.event.grouping import Site
from hwnn.hdl.event.scanner import Scanner, index_bits
from hwnn.hdl.event.streams import Event, EventStage, payload_of
from hwnn.hdl.event.synapses import Synapses
from hwnn.hdl.event.update import UpdateCircuit
from hwnn.hdl.families import Resources
from hwnn.hdl.folded.memories import Bank, BankShape, access_signature, packed_rows, share_access
from hwnn.hdl.lib.control import Pipe, counter, named, select_word
from hwnn.hdl.lib.memory import MUX_CELLS, MemoryShape, Storage
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.primitives import place_component, place_ram
from hwnn.hdl.weights import MemoryImage, WeightMap, WeightTable
from hwnn.spec import Events, Lif, Readout

# The cycles from a neuron's slot until its sum, state and parameters are in registers.
_READ_CYCLES = 2
# The cycles that a scan takes to start and to end.
_SCAN_CYCLES = 5
_CONTROL_CELLS = 30


@dataclass(frozen=True)
class Datapath:
    """All of a population's design but the kinds of its memories.

    Attributes
    ----------
    fan_out : FanOut
    synapses : Synapses
    update : UpdateCircuit
    loadable : bool
        Whether the biases and the weights are on the weight port.
    volatile : bool
        Whether the weights are in SPRAM, and so on the weight port.
    single_ported : bool
        Whether the sums and the state are never read and written in one cycle, so that they may be in SPRAM.
    """

    fan_out: FanOut
    synapses: Synapses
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
    def cells(self) -> int:
        """The estimated logic cells, without those of the memories themselves."""
        fan_out = self.fan_out
        update = self.update
        width = update.sums.width
        # A lane has an adder, a multiplexer for what is written, and its share of one for what is read.
        lane = width - update.addend_shift + width * (1 if update.sum_owner else 0) + 2
        selection = math.ceil(MUX_CELLS * width * (fan_out.lanes - 1))
        slot_bits = fan_out.slots.bit_length()
        addresses = slot_bits * (_READ_CYCLES + update.logic.latency + 5)
        registers = sum(map(len, update.logic.inputs.values()))
        ports = sum(bank.port_cells for bank in self.banks.values())
        logic = self.synapses.cells + update.logic.cells + _CONTROL_CELLS
        return logic + fan_out.lanes * lane + selection + addresses + registers + ports

    @property
    def _overhead_cycles(self) -> int:
        return self.synapses.latency + _SCAN_CYCLES + _READ_CYCLES + self.update.logic.latency

    @property
    def most_cycles(self) -> int:
        """A bound on the cycles of one time step, if its events are never held up."""
        fan_out = self.fan_out
        per_event = (1 + self.single_ported) * fan_out.most_rows + 1
        updates = (1 + self.single_ported) * fan_out.wiring.neurons + self.update.logic.latency
        return fan_out.wiring.events.tensor.size * per_event + updates + self._overhead_cycles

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
            updates = touched * updates + (1 - touched) * fan_out.blocks
        return events * per_event + updates + self._overhead_cycles - self.synapses.latency


def monitor_signature(layer: Lif, outputs: Events) -> wiring.Signature:
    """Return the wires that show each update of a layer's neurons, which no logic reads.

    While `valid`, they have the neuron's `address`, its `potential` before any reset, and its `output`; or
    else `end`, which ends the time step. A neuron that is left out has not changed, and gives 0.
    """
    widths = {"valid": 1, "end": 1, "address": max(outputs.address_bits, 1)}
    widths |= {"potential": layer.potential_q.width, "output": outputs.value_format.width}
    return wiring.Signature({name: Out(width) for name, width in widths.items()})


class Population(EventStage):
    """The stage of a `datapath`, whose memories are stored as `storage` says.

    In each time step, it adds the weights of every event to the sums, a row per cycle. After the marker, it
    updates its neurons, one per cycle, and gives their events. A reset starts such a scan, which only clears
    the memories. An event waits if its row is still being written, and during a scan.

    Members
    -------
    i, o : stream
        Events and markers.
    access : In(access_signature(weight_map))
        Only if any of its banks is on the weight port, where they start at `bases`.
    monitor : Out(monitor_signature(...))
        Only if it has a `Lif` layer, whose site is `monitored`.
    """

    output_beats: Events

    def __init__(
        self,
        datapath: Datapath,
        storage: Mapping[str, Storage],
        weight_map: WeightMap | None,
        bases: Mapping[str, int],
    ) -> None:
        self.datapath = datapath
        self._storage = storage
        self._core_map = weight_map
        self._bases = bases
        self._group = group = datapath.fan_out.wiring.group
        members = {}
        if weight_map and bases:
            members["access"] = In(access_signature(weight_map))
        self.monitored = None
        if group.neurons and group.neurons.is_last and isinstance(group.neurons.layer, Lif):
            self.monitored = group.neurons
            members["monitor"] = Out(monitor_signature(group.neurons.layer, Events(group.neurons.output)))
        super().__init__(
            datapath.name, group.layers, datapath.fan_out.wiring.events, Events(group.output), **members
        )
        if self.monitored:
            self.monitors = {self.monitored.index: self.monitor}
        self.latency = datapath.most_cycles
        self.multipliers = datapath.fan_out.lanes if group.synapses else 0

    @property
    def resources(self) -> Resources:
        costs = (each.cost * self.datapath.copies(name) for name, each in self._storage.items())
        return sum(costs, Resources(self.datapath.cells))

    @property
    def backlog(self) -> int:
        return self.datapath.synapses.latency + 1

    @property
    def summary(self) -> str:
        return f"{counted(self.datapath.fan_out.lanes, 'synapse')} a cycle"

    def cycles_for(self, events: float) -> float:
        return self.datapath.cycles_for(events)

    def images(self) -> list[MemoryImage]:
        site = self._group.synapses
        if not site:
            return []
        meanings = {
            "weights": "Each lane is a channel. The rows go by input, and then by further channels.",
            "bias": "Each row is a channel.",
        }
        return [
            MemoryImage(
                f"layer{site.index}_{name}",
                bank.lanes,
                bank.codes.width,
                self.datapath.rows_of(name),
                meanings[name],
            )
            for name, bank in self.datapath.banks.items()
            if name in meanings
        ]

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        datapath = self.datapath
        banks = self._place_banks(m, platform)
        rows = datapath.synapses.place(m, platform, self.i, banks["weights"], self._storage["weights"].delay)
        scanner = Scanner(datapath.fan_out, self._storage.get("flags"))
        place_component(m, platform, f"{self.name}_scanner", scanner)

        scanning = Signal(init=1)
        clearing = Signal(init=1)
        # The sums of `adding_row` have been read, and are written back in this cycle.
        adding = Signal()
        adding_row = Pipe(m, Const(1)).delay("adding_row", rows.row)
        hazard = named(m, "hazard", adding if datapath.single_ported else adding & rows.repeats)
        taken = named(m, "row_taken", rows.valid & rows.ready)
        m.d.comb += [rows.ready.eq(~scanning & ~hazard), scanner.start.eq(taken & rows.end)]
        m.d.sync += adding.eq(taken & ~rows.end)

        advance = named(m, "advance", self.o.ready | ~self.o.valid)
        pipe = Pipe(m, advance)
        depth = _READ_CYCLES + datapath.update.logic.latency
        updated = pipe.delay_flag("updating", scanner.valid & scanner.ready, depth)
        is_marker = pipe.delay("is_end", scanner.is_marker, depth)
        slot = pipe.delay("slot", scanner.slot, depth)
        is_neuron = named(m, "is_neuron", updated & ~is_marker)
        write_back = named(m, "write_back", is_neuron & advance)
        finished = named(m, "finished", updated & is_marker & advance)
        m.d.comb += scanner.ready.eq(advance & ~is_neuron if datapath.single_ported else advance)
        m.d.sync += [scanning.eq(scanner.start | scanning & ~finished), clearing.eq(clearing & ~finished)]
        steps = self._steps()
        is_last_step = counter(m, "step", steps, finished & ~clearing).last if steps else Const(0)
        restarting = named(m, "restarting", clearing | is_last_step)

        def cleared(site: Site, value: Value) -> Value:
            restarts = site.period or isinstance(site.layer, Readout)
            return Mux(restarting if restarts else clearing, 0, value)

        sums = [
            Signal(datapath.update.sums.width, name=f"sum{lane}") for lane in range(datapath.fan_out.lanes)
        ]
        state = Signal(len(datapath.update.logic.inputs.get("state", ())), name="stored_state")
        results = self._update(m, platform, pipe, scanner, banks, sums, state)

        lane_bits = len(sums).bit_length() - 1
        sum_owner = datapath.update.sum_owner
        carried = named(m, "carried", cleared(sum_owner, results["sum"])) if sum_owner else Const(0)
        ports = self._ports(
            m,
            "sum",
            read=Mux(scanning, scanner.ready, ~adding) if datapath.single_ported else ~scanning | advance,
            read_address=Mux(scanning, scanner.slot[lane_bits:], rows.row),
            write_address=Mux(adding, adding_row, slot[lane_bits:]),
        )
        for lane, (stored, addend) in enumerate(
            zip(sums, datapath.synapses.addends.lanes(rows.addends), strict=True)
        ):
            shift = datapath.update.addend_shift
            total = Cat(stored[:shift], stored[shift:] + addend)[: len(stored)]
            write = adding | write_back & (slot[:lane_bits] == lane)
            self._place_memory(
                m, platform, "sums", f"sums{lane}", stored, ports, write, Mux(adding, total, carried)
            )
        if len(state):
            parts = _split(results["state"], [width for _, width in datapath.update.state_owners])
            following = Cat(
                cleared(site, part)
                for (site, _), part in zip(datapath.update.state_owners, parts, strict=True)
            )
            ports = self._ports(m, "state", read=scanner.ready, read_address=scanner.slot, write_address=slot)
            self._place_memory(m, platform, "state", "state", state, ports, write_back, following)
        if "flags" in self._storage:
            member_bits = datapath.fan_out.block_size.bit_length() - 1
            earlier = Pipe(m, write_back).delay("block_changed", scanner.flag) & slot[:member_bits].any()
            m.d.comb += [
                scanner.scans_all.eq(restarting),
                scanner.flag_write.eq(adding | write_back),
                scanner.flag_block.eq(Mux(adding, adding_row[member_bits - lane_bits :], slot[member_bits:])),
                # Rest is not always a steady state, so a restart leaves every block active.
                scanner.flag.eq(adding | restarting | results["changed"] | earlier),
            ]

        address = pipe.delay("address", scanner.address, depth)
        gives = is_last_step & ~clearing if self._group.readout else ~clearing
        m.d.comb += [
            self.o.valid.eq(updated & gives & (is_marker | results["is_event"])),
            self.o.payload.eq(payload_of(self.output_beats, Event(address, results["value"], is_marker))),
        ]
        if self.monitored:
            m.d.comb += [
                self.monitor.valid.eq(updated & advance & ~clearing),
                self.monitor.end.eq(is_marker),
                self.monitor.address.eq(address),
                self.monitor.potential.eq(results["potential"]),
                self.monitor.output.eq(results["output"]),
            ]
        return m

    def _steps(self) -> int | None:
        """The time steps after which it restarts or reads out, if it does."""
        group = self._group
        if group.readout:
            return group.readout.layer.rate.consumed
        return group.neurons.period if group.neurons else None

    def _place_banks(self, m: Module, platform: Any) -> dict[str, Bank]:
        banks = {}
        for name, shape in self.datapath.banks.items():
            bank = Bank(
                shape,
                self._storage[name],
                self.datapath.rows_of(name),
                self._core_map,
                self._bases.get(name, 0),
            )
            banks[name] = place_component(m, platform, f"{self.name}_{name}", bank)
        if self._bases:
            share_access(m, self.access, [banks[name].access for name in self._bases])
        return banks

    def _update(
        self,
        m: Module,
        platform: Any,
        pipe: Pipe,
        scanner: Scanner,
        banks: Mapping[str, Bank],
        sums: Sequence[Signal],
        state: Signal,
    ) -> dict[str, Value]:
        """Feed the update circuit with what was read for each neuron, and return its outputs."""
        lane = pipe.delay("lane", scanner.slot[: index_bits(len(sums))])
        inputs = {"sum": pipe.delay("sum", select_word(m, "sums_half", lane, Cat(sums), len(sums[0])))}
        if len(state):
            inputs["state"] = pipe.delay("state", state)
        for name in banks.keys() - {"weights"}:
            is_by_channel = name == "bias" or self.datapath.has_channel_parameters
            m.d.comb += banks[name].advance.eq(pipe.advance)
            m.d.comb += banks[name].row.eq(scanner.channel if is_by_channel else scanner.slot)
            inputs[name] = pipe.delay(name, banks[name].data, _READ_CYCLES - self._storage[name].delay)
        return self.datapath.update.logic.emit(m, platform, pipe.advance, inputs)

    def _ports(self, m: Module, name: str, **values: Value) -> dict[str, Value]:
        return {port: named(m, f"{name}_{port}", value) for port, value in values.items()}

    def _place_memory(
        self,
        m: Module,
        platform: Any,
        kind: str,
        name: str,
        data: Signal,
        ports: Mapping[str, Value],
        write: Value,
        written: Value,
    ) -> None:
        """Add a memory of sums or state. In SPRAM, its one address serves a write or else a read."""
        storage = self._storage[kind]
        write = named(m, f"{name}_write", write)
        read = ports["read"]
        read_address = ports["read_address"]
        write_address = ports["write_address"]
        if storage.style == "huge":
            read = read & ~write
            read_address = write_address = named(
                m, f"{name}_address", Mux(write, write_address, read_address)
            )
        write_port = write, write_address, named(m, f"{name}_written", written)[: len(data)]
        place_ram(
            m,
            platform,
            name,
            storage.style,
            [0] * storage.rows,
            data,
            address=read_address,
            read=read,
            write=write_port,
        )


def _split(bits: Value, widths: Sequence[int]) -> Iterator[Value]:
    for width in widths:
        yield bits[:width]
        bits = bits[width:]
