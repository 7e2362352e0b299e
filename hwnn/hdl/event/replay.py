"""The stages that store events and give them again: encoders, repeats and delay lines."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from amaranth import Const, Module, Signal, Value
from amaranth.lib import stream
from amaranth.lib.wiring import In, Out

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler.words import signed_digits
from hwnn.hdl.event.grouping import Site
from hwnn.hdl.event.streams import Event, EventStage, fields_of, payload_of, value_range
from hwnn.hdl.families import Resources
from hwnn.hdl.lib.circuit import Bus, NamedCircuit
from hwnn.hdl.lib.control import Block, Pipe, counter, named
from hwnn.hdl.lib.memory import MemoryShape, Storage
from hwnn.hdl.lib.ranges import BIT, ValueRange
from hwnn.hdl.primitives import place_component, place_ram
from hwnn.hdl.spiking.neurons import EncoderDynamics, dynamics_of
from hwnn.spec import Events, Feedback, LatencyEncoder, Network, RateEncoder

# The cycles that a replay takes to start and to end.
_REPLAY_CYCLES = 4
_CONTROL_CELLS = 16


def log_shape(events: Events, steps: int) -> MemoryShape:
    """Return the memory of a log that holds so many `steps` of `events`, however many there are."""
    return MemoryShape(1 << (steps * events.count).bit_length(), events.width, parts=1)


def log_cells(shape: MemoryShape) -> int:
    """Return the estimated logic cells around a log's memory."""
    return 6 * shape.rows.bit_length() + 4


class EventLog(Block):
    """A circular buffer of beats, which can be replayed any number of times, the oldest first.

    Members
    -------
    write, beat : In
        Appends a beat, though not during a replay.
    replay : In(1)
        Starts a replay. The log must not be empty.
    o : Out(stream)
    busy : Out(1)
        Whether a replay is under way.
    drop : In(1)
        Forgets the beat on `o`, and all before it.
    clear : In(1)
        Forgets every beat.
    """

    def __init__(self, width: int, storage: Storage) -> None:
        self._storage = storage
        members = dict.fromkeys(("write", "replay", "drop", "clear"), In(1))
        super().__init__({**members, "beat": In(width), "o": Out(stream.Signature(width)), "busy": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        rows = self._storage.rows
        oldest, write_row, read_row = (
            Signal(range(rows), name=name) for name in ("oldest", "write_row", "read_row")
        )
        reading = Signal()
        advance = named(m, "advance", self.o.ready | ~self.o.valid)
        has_more = named(m, "has_more", reading & (read_row != write_row))
        with m.If(self.write):
            m.d.sync += write_row.eq(write_row + 1)
        with m.If(advance):
            m.d.sync += [self.o.valid.eq(has_more), reading.eq(has_more)]
            with m.If(has_more):
                m.d.sync += read_row.eq(read_row + 1)
        with m.If(self.replay):
            m.d.sync += [reading.eq(1), read_row.eq(oldest)]
        with m.If(self.clear):
            m.d.sync += oldest.eq(write_row)
        with m.Elif(self.drop):
            m.d.sync += oldest.eq(read_row)
        m.d.comb += self.busy.eq(reading)
        write = self.write, write_row, self.beat
        place_ram(
            m,
            platform,
            "beats",
            self._storage.style,
            [0] * rows,
            self.o.payload,
            address=read_row,
            read=advance,
            write=write,
        )
        return m


class Replayer(EventStage):
    """A stage whose `memories` are logs. Its `storage` must be set before it is used."""

    memories: Mapping[str, MemoryShape]
    storage: Mapping[str, Storage]
    cells: int

    @property
    def resources(self) -> Resources:
        return sum((each.cost for each in self.storage.values()), Resources(self.cells))

    @property
    def backlog(self) -> int:
        return 2


class EventEncoder(Replayer):
    """An encoder or a repeat. It logs a vector's events, and replays them in each time step.

    An encoder passes on only those that spike in that step. It needs no state, as their values and the
    number of the step decide that.

    Members
    -------
    i, o : stream
    """

    input_beats: Events
    output_beats: Events

    def __init__(self, site: Site, architecture: Architecture) -> None:
        layers = range(site.index, site.index + site.is_last)
        super().__init__(f"layer{site.index}_encoder", layers, Events(site.operand), Events(site.output))
        self._steps = site.layer.rate.produced
        self.memories = {"log": log_shape(self.input_beats, 1)}
        self._logic = self._compile(site, architecture)
        self.cells = (
            self._logic.cells
            + log_cells(self.memories["log"])
            + 2 * self._steps.bit_length()
            + _CONTROL_CELLS
        )
        self.latency = math.ceil(self.cycles_for(site.operand.size)) + self._logic.latency

    def _compile(self, site: Site, architecture: Architecture) -> NamedCircuit:
        """The circuit that gives a replayed beat as an output, and whether it is one in this step."""
        logic = NamedCircuit(architecture.style)
        inputs = self.input_beats
        beat = logic.add_input("beat", ValueRange(0, (1 << inputs.width) - 1)).bits
        if not isinstance(site.layer, RateEncoder | LatencyEncoder):
            logic.outputs["beat"] = beat
            return logic.finish()
        values = value_range(inputs)
        value = logic.add_input("value", values)
        step = logic.add_input("step", ValueRange.holding([self._steps - 1]))
        dynamics = dynamics_of(site.layer, values, {}, site.output.formats[0], None)
        assert isinstance(dynamics, EncoderDynamics)
        state = dynamics.state_at(logic.arithmetic, value, step)
        logic.write(
            Bus("spikes", (BIT,)), [dynamics.update(logic.arithmetic, value, state, {"step": step}).output]
        )
        logic.outputs["beat"] = *beat[: inputs.address_bits], beat[-1]
        return logic.finish()

    @property
    def summary(self) -> str:
        return "a replayed list of events"

    def cycles_for(self, events: float) -> float:
        return (self._steps + 1) * (events + _REPLAY_CYCLES)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        log = place_component(
            m, platform, f"{self.name}_log", EventLog(self.input_beats.width, self.storage["log"])
        )
        logging = Signal(init=1)
        advance = named(m, "advance", self.o.ready | ~self.o.valid)
        event = fields_of(self.input_beats, log.o.payload)
        ends_step = named(m, "ends_step", log.o.valid & advance & event.end)
        step = counter(m, "step", self._steps, ends_step)
        m.d.comb += [
            self.i.ready.eq(logging),
            log.write.eq(self.i.valid & logging),
            log.beat.eq(self.i.payload),
            log.replay.eq(~logging & ~log.busy),
            log.clear.eq(ends_step & step.last),
            log.o.ready.eq(advance),
        ]
        m.d.sync += logging.eq(log.clear | logging & ~(self.i.valid & self.i.payload[-1]))
        inputs = {"beat": log.o.payload, "value": event.value, "step": step.value}
        results = self._logic.emit(m, platform, advance, inputs)
        valid = Pipe(m, advance).delay_flag("has_beat", log.o.valid, self._logic.latency)
        m.d.comb += [
            self.o.valid.eq(valid & (results.get("spikes", Const(1)) | results["beat"][-1])),
            self.o.payload.eq(results["beat"]),
        ]
        return m


class _Line(NamedTuple):
    """A delay line of so many steps of `events`, whose latest is at `base` among the layer's outputs."""

    events: Events
    depth: int
    base: int


class EventDelay(Replayer):
    """A feedback layer. In each time step, it replays the earlier steps' events, and then passes on the new.

    It waits until the fed-back layer has finished the step before.

    Members
    -------
    i, o : stream
    side : In(stream)
        The fed-back layer's events, for which it is always ready. Only if the layer has past outputs.
    """

    input_beats: Events
    output_beats: Events

    def __init__(self, site: Site, network: Network) -> None:
        layer = site.layer
        assert isinstance(layer, Feedback)
        self._period = site.period
        inputs = Events(site.operand)
        size = site.operand.size
        self._lines = {"inputs": _Line(inputs, layer.past_inputs, size)} if layer.past_inputs else {}
        self.source = layer.source_among(network.layers)
        if self.source is not None:
            self.side_beats = Events(network.tensors[self.source + 1])
            self._lines["outputs"] = _Line(
                self.side_beats, layer.past_outputs, size * (1 + layer.past_inputs)
            )
        layers = range(site.index, site.index + site.is_last)
        super().__init__(f"layer{site.index}_taps", layers, inputs, Events(site.output))
        self.memories = {name: log_shape(line.events, line.depth) for name, line in self._lines.items()}
        per_line = 4 * self.output_beats.width
        self.cells = sum(log_cells(shape) + per_line for shape in self.memories.values()) + _CONTROL_CELLS
        self.latency = site.output.size + layer.memory_depth + 2 * _REPLAY_CYCLES

    @property
    def summary(self) -> str:
        return "delay lines of events"

    def cycles_for(self, events: float) -> float:
        return events * self.output_beats.count / self.input_beats.count + _REPLAY_CYCLES

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        replaying = Signal()
        passing = Signal()
        awaiting = Signal()
        taken = named(m, "taken", self.i.valid & self.i.ready)
        ends_step = named(m, "ends_step", taken & self.i.payload[-1])
        starts = named(m, "starts", self.i.valid & ~replaying & ~passing & ~awaiting)
        restarts = counter(m, "step", self._period, ends_step).value == 0 if self._period else Const(0)
        writes = {"inputs": (taken, self.i.payload)}
        if self.source is not None:
            writes["outputs"] = self.side.valid, self.side.payload
            m.d.comb += self.side.ready.eq(1)
            m.d.sync += awaiting.eq(ends_step | awaiting & ~(self.side.valid & self.side.payload[-1]))
        m.d.comb += [
            self.i.ready.eq(passing & self.o.ready),
            self.o.valid.eq(passing & self.i.valid),
            self.o.payload.eq(self._renumbered(self.input_beats, self.i.payload, Const(0))),
        ]
        is_busy: Value = Const(0)
        for name, line in self._lines.items():
            log = place_component(
                m, platform, f"{self.name}_{name}", EventLog(line.events.width, self.storage[name])
            )
            m.d.comb += [log.write.eq(writes[name][0]), log.beat.eq(writes[name][1])]
            offset = self._track_steps(m, name, line, log, starts, restarts)
            with m.If(log.busy & ~is_busy):
                m.d.comb += [
                    log.o.ready.eq(self.o.ready),
                    self.o.valid.eq(log.o.valid & ~log.o.payload[-1]),
                    self.o.payload.eq(self._renumbered(line.events, log.o.payload, offset)),
                ]
            is_busy = is_busy | log.busy
        m.d.sync += [replaying.eq(starts | is_busy), passing.eq(replaying & ~is_busy | passing & ~ends_step)]
        return m

    def _track_steps(
        self, m: Module, name: str, line: _Line, log: EventLog, starts: Value, restarts: Value
    ) -> Value:
        """Keep a line's `log` to its depth, and return where the step being replayed is among the outputs."""
        size = line.events.tensor.size
        # The place of the oldest step in the log. With no step, it is one before the latest's.
        empty = line.base - size
        oldest = Signal(
            range(min(empty, 0), line.base + line.depth * size), name=f"{name}_oldest", init=empty
        )
        offset = Signal.like(oldest, name=f"{name}_offset")
        ends_step = named(m, f"{name}_ends_step", log.o.valid & log.o.ready & log.o.payload[-1])
        m.d.comb += [
            log.clear.eq(starts & restarts),
            log.replay.eq(starts & ~restarts & (oldest != empty)),
            log.drop.eq(ends_step & (offset == empty + line.depth * size)),
        ]
        with m.If(starts):
            m.d.sync += offset.eq(oldest)
        with m.Elif(ends_step):
            m.d.sync += offset.eq(offset - size)
        with m.If(log.clear):
            m.d.sync += oldest.eq(empty)
        with m.Elif(log.drop):
            m.d.sync += oldest.eq(oldest - size)
        with m.Elif(log.write & log.beat[-1]):
            m.d.sync += oldest.eq(oldest + size)
        return offset

    def _renumbered(self, events: Events, payload: Value, offset: Value) -> Value:
        """A beat of `events` as one of the layer's flat output, in which those start at `offset`."""
        event = fields_of(events, payload)
        shape = events.tensor.shape
        address = offset
        for axis, (start, bits) in enumerate(zip(events.axis_offsets, events.axis_bits, strict=True)):
            for position, sign in signed_digits(math.prod(shape[axis + 1 :])) if bits else ():
                term = event.address[start : start + bits] << position
                address = address + term if sign > 0 else address - term
        shift = self.output_beats.value_format.fraction_bits - events.value_format.fraction_bits
        return payload_of(self.output_beats, Event(address, event.value.shift_left(shift), event.end))
