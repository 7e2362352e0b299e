"""A population: synapses that add events' weights to sums in RAM, and a pipeline that updates neurons."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwnn._util.text import counted
from hwnn.hdl.event.datapath import READ_CYCLES, PopulationDesign
from hwnn.hdl.event.grouping import Site
from hwnn.hdl.event.scanner import Scanner
from hwnn.hdl.event.streams import Event, EventStage, payload_of
from hwnn.hdl.families import Resources
from hwnn.hdl.folded.memories import Bank, access_signature, share_access
from hwnn.hdl.lib.control import Pipe, counter, index_bits, named, select_word
from hwnn.hdl.lib.memory import Storage
from hwnn.hdl.primitives import place_component, place_ram
from hwnn.hdl.weights import MemoryImage, WeightMap
from hwnn.spec import Events, Lif, Readout


def monitor_signature(layer: Lif, outputs: Events) -> wiring.Signature:
    """Return the wires that show each update of a layer's neurons, which no logic reads.

    While `valid`, they have the neuron's `address`, its `potential` before any reset, and its `output`; or
    else `end`, which ends the time step. A neuron that is left out has not changed, and does not spike.
    """
    widths = {"valid": 1, "end": 1, "address": max(outputs.address_bits, 1)}
    widths |= {"potential": layer.potential_q.width, "output": outputs.value_format.width}
    return wiring.Signature({name: Out(width) for name, width in widths.items()})


class _Control(NamedTuple):
    """The signals that sequence a population.

    Attributes
    ----------
    adding, adding_row : Value
        Whether an event's weights are added to a row of sums in this cycle, and that row.
    scanning, clearing, finished : Value
        Whether a scan is under way, whether it is the one after a reset, and whether it ends in this cycle.
    is_last_step, restarting : Value
        Whether this step ends a period, and whether that or `clearing` holds.
    pipe : Pipe
        The pipeline of updates.
    updated, is_marker, slot : Value
        Whether that pipeline's last stage is in use, whether it holds the marker, or else which neuron.
    write_back : Value
        Whether that neuron is stored in this cycle.
    """

    adding: Value
    adding_row: Value
    scanning: Value
    clearing: Value
    finished: Value
    is_last_step: Value
    restarting: Value
    pipe: Pipe
    updated: Value
    is_marker: Value
    slot: Value
    write_back: Value

    def unless_cleared(self, site: Site, state: Value) -> Value:
        """Return the next `state` of the layer at `site`, which is 0 after a reset or a period."""
        restarts = site.period or isinstance(site.layer, Readout)
        return Mux(self.restarting if restarts else self.clearing, 0, state)


class _Port(NamedTuple):
    enable: Value
    address: Value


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
        Only if it has a `Lif` layer.
    """

    output_beats: Events

    def __init__(
        self,
        datapath: PopulationDesign,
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
        if group.neurons and group.neurons.is_last and isinstance(group.neurons.layer, Lif):
            members["monitor"] = Out(monitor_signature(group.neurons.layer, Events(group.neurons.output)))
        super().__init__(
            datapath.name, group.layers, datapath.fan_out.wiring.events, Events(group.output), **members
        )
        if group.neurons and "monitor" in members:
            self.monitors = {group.neurons.index: self.monitor}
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
        control = self._place_control(m, rows, scanner)

        width = datapath.update.sums.width
        sums = [Signal(width, name=f"stored_sum{lane}") for lane in range(datapath.fan_out.lanes)]
        state = Signal(len(datapath.update.logic.inputs.get("state", ())), name="stored_state")
        inputs = self._update_inputs(m, control.pipe, scanner, banks, sums, state)
        results = datapath.update.logic.emit(m, platform, control.pipe.advance, inputs)

        self._place_sums(m, platform, control, rows, scanner, sums, results)
        if len(state):
            self._place_state(m, platform, control, scanner, state, results["state"])
        if "flags" in self._storage:
            self._write_flags(m, control, scanner, results["changed"])
        self._give_events(m, control, scanner, results)
        return m

    def _place_banks(self, m: Module, platform: Any) -> dict[str, Bank]:
        banks = {}
        for name, shape in self.datapath.banks.items():
            contents = self.datapath.rows_of(name)
            bank = Bank(shape, self._storage[name], contents, self._core_map, self._bases.get(name, 0))
            banks[name] = place_component(m, platform, f"{self.name}_{name}", bank)
        if self._bases:
            share_access(m, self.access, [banks[name].access for name in self._bases])
        return banks

    def _place_control(self, m: Module, rows: Any, scanner: Scanner) -> _Control:
        datapath = self.datapath
        scanning = Signal(init=1)
        clearing = Signal(init=1)
        adding = Signal()
        adding_row = Pipe(m, Const(1)).delay("adding_row", rows.row)
        hazard = named(m, "hazard", adding if datapath.single_ported else adding & rows.repeats)
        taken = named(m, "row_taken", rows.valid & rows.ready)
        m.d.comb += [rows.ready.eq(~scanning & ~hazard), scanner.start.eq(taken & rows.end)]
        m.d.sync += adding.eq(taken & ~rows.end)

        advance = named(m, "advance", self.o.ready | ~self.o.valid)
        pipe = Pipe(m, advance)
        updated = pipe.delay_flag("updating", scanner.valid & scanner.ready, datapath.update_cycles)
        is_marker = pipe.delay("is_end", scanner.is_marker, datapath.update_cycles)
        slot = pipe.delay("slot", scanner.slot, datapath.update_cycles)
        is_neuron = named(m, "is_neuron", updated & ~is_marker)
        write_back = named(m, "write_back", is_neuron & advance)
        finished = named(m, "finished", updated & is_marker & advance)
        m.d.comb += scanner.ready.eq(advance & ~is_neuron if datapath.single_ported else advance)
        m.d.sync += [scanning.eq(scanner.start | scanning & ~finished), clearing.eq(clearing & ~finished)]

        period = self._group.period
        is_last_step = counter(m, "step", period, finished & ~clearing).last if period else Const(0)
        restarting = named(m, "restarting", clearing | is_last_step)
        return _Control(
            adding,
            adding_row,
            scanning,
            clearing,
            finished,
            is_last_step,
            restarting,
            pipe,
            updated,
            is_marker,
            slot,
            write_back,
        )

    def _update_inputs(
        self,
        m: Module,
        pipe: Pipe,
        scanner: Scanner,
        banks: Mapping[str, Bank],
        sums: Sequence[Signal],
        state: Signal,
    ) -> dict[str, Value]:
        """The inputs of the update circuit: what was read for each of the scanner's neurons."""
        lane = pipe.delay("lane", scanner.slot[: index_bits(len(sums))])
        inputs = {"sum": pipe.delay("sum", select_word(m, "sums_half", lane, Cat(sums), len(sums[0])))}
        if len(state):
            inputs["state"] = pipe.delay("state", state)
        for name, bank in banks.items():
            if name != "weights":
                is_by_channel = name == "bias" or self.datapath.has_channel_parameters
                row = scanner.channel if is_by_channel else scanner.slot
                m.d.comb += [bank.advance.eq(pipe.advance), bank.row.eq(row)]
                inputs[name] = pipe.delay(name, bank.data, READ_CYCLES - self._storage[name].delay)
        return inputs

    def _place_sums(
        self,
        m: Module,
        platform: Any,
        control: _Control,
        rows: Any,
        scanner: Scanner,
        sums: Sequence[Signal],
        results: Mapping[str, Value],
    ) -> None:
        """Add each lane's memory and adder. An update leaves the neuron's integrator there, or else 0."""
        update = self.datapath.update
        lane_bits = len(sums).bit_length() - 1
        carried: Value = Const(0)
        if update.sum_owner:
            carried = named(m, "carried", control.unless_cleared(update.sum_owner, results["sum"]))
        reads = named(m, "reads_sums", Mux(control.scanning, scanner.ready, rows.ready))
        read = _Port(reads, named(m, "read_row", Mux(control.scanning, scanner.slot[lane_bits:], rows.row)))
        write_row = named(m, "write_row", Mux(control.adding, control.adding_row, control.slot[lane_bits:]))
        addends = self.datapath.synapses.addends.lanes(rows.addends)
        for lane, (stored, addend) in enumerate(zip(sums, addends, strict=True)):
            total = Cat(stored[: update.addend_shift], stored[update.addend_shift :] + addend)
            written = named(m, f"next_sum{lane}", Mux(control.adding, total[: len(stored)], carried))
            is_updated = control.write_back & (control.slot[:lane_bits] == lane)
            write = _Port(named(m, f"writes_sum{lane}", control.adding | is_updated), write_row)
            _place_memory(m, platform, f"sums{lane}", self._storage["sums"], read, stored, write, written)

    def _place_state(
        self, m: Module, platform: Any, control: _Control, scanner: Scanner, stored: Signal, following: Value
    ) -> None:
        parts = []
        for site, width in self.datapath.update.state_owners:
            parts.append(control.unless_cleared(site, following[:width]))
            following = following[width:]
        read = _Port(scanner.ready, scanner.slot)
        write = _Port(control.write_back, control.slot)
        written = named(m, "next_state", Cat(parts))
        _place_memory(m, platform, "states", self._storage["state"], read, stored, write, written)

    def _write_flags(self, m: Module, control: _Control, scanner: Scanner, changed: Value) -> None:
        """A block is active once an event reaches it, and until an update changes none of its neurons."""
        fan_out = self.datapath.fan_out
        member_bits = fan_out.block_size.bit_length() - 1
        row_bits = (fan_out.block_size // fan_out.lanes).bit_length() - 1
        has_earlier_members = control.slot[:member_bits].any()
        changed_earlier = (
            Pipe(m, control.write_back).delay("block_changed", scanner.flag) & has_earlier_members
        )
        block = Mux(control.adding, control.adding_row[row_bits:], control.slot[member_bits:])
        scans_all = control.restarting
        if "bias" in self._bases and not self._group.period:
            # A new bias may move a neuron that was at rest. With a period, every frame starts all active.
            is_reloaded = Signal()
            m.d.sync += is_reloaded.eq(self.access.write | is_reloaded & ~control.finished)
            scans_all |= is_reloaded
        m.d.comb += [
            scanner.scans_all.eq(scans_all),
            scanner.flag_write.eq(control.adding | control.write_back),
            scanner.flag_block.eq(block),
            # Rest is not always a steady state, so a restart leaves every block active.
            scanner.flag.eq(control.adding | control.restarting | changed | changed_earlier),
        ]

    def _give_events(
        self, m: Module, control: _Control, scanner: Scanner, results: Mapping[str, Value]
    ) -> None:
        address = control.pipe.delay("address", scanner.address, self.datapath.update_cycles)
        is_step = control.updated & ~control.clearing
        is_due = is_step & control.is_last_step if self._group.readout else is_step
        event = Event(address, results["value"], control.is_marker)
        m.d.comb += [
            self.o.valid.eq(is_due & (control.is_marker | results["is_event"])),
            self.o.payload.eq(payload_of(self.output_beats, event)),
        ]
        if self.monitors:
            m.d.comb += [
                self.monitor.valid.eq(is_step & control.pipe.advance),
                self.monitor.end.eq(control.is_marker),
                self.monitor.address.eq(address),
                self.monitor.potential.eq(results["potential"]),
                self.monitor.output.eq(results["output"]),
            ]


def _place_memory(
    m: Module,
    platform: Any,
    name: str,
    storage: Storage,
    read: _Port,
    stored: Signal,
    write: _Port,
    written: Value,
) -> None:
    """Add a memory of sums or state. In SPRAM, its one address serves a write or else a read."""
    if storage.style == "huge":
        address = named(m, f"{name}_address", Mux(write.enable, write.address, read.address))
        read = _Port(read.enable & ~write.enable, address)
        write = _Port(write.enable, address)
    rows = [0] * storage.rows
    place_ram(
        m,
        platform,
        name,
        storage.style,
        rows,
        stored,
        address=read.address,
        read=read.enable,
        write=(*write, written),
    )
