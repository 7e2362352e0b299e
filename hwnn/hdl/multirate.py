"""The core of a multirate network: layers that resample, between cores that each run at one rate."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from math import ceil
from typing import Any, NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal, Value

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.core import check_ports
from hwnn.hdl.engine import EngineCore
from hwnn.hdl.families import Family, Resources
from hwnn.hdl.feedback import RateLimiter
from hwnn.hdl.folded.planning import shortfall
from hwnn.hdl.lib.control import Pipe, counter, named, select_constant
from hwnn.hdl.lib.converters import Deserialiser, Serialiser
from hwnn.hdl.lib.memory import MemoryShape, Storage, cheapest_storage, place_masked_ram
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.lib.stage import AlignedBeats, LayerOutput, Stage, StreamLayout, unpack
from hwnn.hdl.marks import Role, marked
from hwnn.hdl.overlap import Overlap, find_overlap
from hwnn.hdl.parts import CoreBuilder, CorePart, build_parts
from hwnn.hdl.sequential import Sequential, Subnetwork
from hwnn.hdl.spiking.layer import SteppedStage
from hwnn.hdl.values import joined, resized
from hwnn.spec import Beats, Network, Readout, Repeat, Window
from hwnn.spec.spiking import Encoder

# Logic cells for a stage's handshake.
_HANDSHAKE_CELLS = 6


class _Resampler(Stage):
    """A stage that changes the rate of vectors. It has no neurons, and so no probes."""

    def __init__(
        self, name: str, layers: range, inputs: StreamLayout, outputs: StreamLayout, family: Family
    ) -> None:
        self._family = family
        super().__init__(name, layers, inputs, outputs)

    def layer_outputs(self) -> Iterator[LayerOutput]:
        return iter(())

    def _register_cells(self, bits: int) -> int:
        return bits if self._family.registers_take_cells else 0


class ShiftWindow(_Resampler):
    """A window in a shift register, for a core that takes all of it at once. It has no latency.

    Members
    -------
    i, o : stream
        A vector, and a window, per beat.
    """

    latency = 0

    def __init__(self, name: str, layers: range, layer: Window, vector: Beats, family: Family) -> None:
        self._layer = layer
        beats = Beats.of(vector.formats * layer.size)
        check_ports(beats)
        super().__init__(name, layers, vector, beats, family)
        self.interval = layer.hop

    @property
    def resources(self) -> Resources:
        registers = self._register_cells(self.output_beats.width - self.input_beats.width)
        return Resources(registers + self._layer.hop.bit_length() + _HANDSHAKE_CELLS)

    @property
    def summary(self) -> str:
        return "a shift register"

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        taken = named(m, "taken", self.i.valid & self.i.ready)
        phase = counter(m, "phase", self._layer.hop, taken, Role.BEAT)
        earlier = Signal(self.output_beats.width - self.input_beats.width)
        with m.If(taken):
            m.d.sync += earlier.eq(self.o.payload[self.input_beats.width :])
        m.d.comb += [
            self.o.payload.eq(Cat(earlier, self.i.payload)),
            self.o.valid.eq(self.i.valid & phase.last),
            self.i.ready.eq(self.o.ready | ~phase.last),
        ]
        return m


class WindowBuffer(_Resampler):
    """A window in a circular buffer, which is read out a vector per beat while the next hop is written.

    A reset cannot clear a RAM, so the rows from before the first vector are replaced as they are read.

    Parameters
    ----------
    name, layers, family
    layer : Window
        Its size and hop count the beats of `inputs`.
    inputs : Beats or AlignedBeats
    initial : sequence of int, default (0,)
        What the beats from before the first hold, in turn. A window is a whole number of such rounds.

    Members
    -------
    i, o : stream
        Both have the same elements per beat.
    """

    output_beats: Beats

    def __init__(
        self,
        name: str,
        layers: range,
        layer: Window,
        inputs: Beats | AlignedBeats,
        family: Family,
        initial: Sequence[int] = (0,),
    ) -> None:
        self._layer = layer
        self._initial = [code % (1 << inputs.width) for code in initial]
        self._beat = replace(inputs, formats=inputs.formats[: inputs.elements])
        outputs = Beats.of(self._beat.formats * layer.size, inputs.elements)
        super().__init__(name, layers, inputs, outputs, family)
        self._address_bits = (layer.size + layer.hop - 1).bit_length()
        self._shape = MemoryShape(1 << self._address_bits, self.input_beats.width, parts=1)
        self.latency = layer.size + 1
        self.interval = max(layer.size, layer.hop)

    @cached_property
    def _storage(self) -> Storage:
        return cheapest_storage(self._family, self._shape, self._family.ram_worth)

    @property
    def resources(self) -> Resources:
        counters = 4 * self._address_bits + 2 * (self._layer.size * self._layer.hop).bit_length()
        return self._storage.cost + Resources(counters + self._shape.width + _HANDSHAKE_CELLS)

    @property
    def backlog(self) -> int:
        return 2

    @property
    def summary(self) -> str:
        return "a circular buffer"

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        layer = self._layer
        pending = Signal(attrs=marked(Role.CONTENTS))  # A whole hop is written, and not yet being read.
        reading = Signal(attrs=marked(Role.CONTENTS))
        advance = named(m, "advance", self.o.ready | ~self.o.valid)
        read = named(m, "read", advance & (pending | reading))
        write = named(m, "write", self.i.valid & self.i.ready)
        still_pending = named(m, "still_pending", pending & (reading | ~advance))
        phase = counter(m, "phase", layer.hop, write, Role.BEAT)
        tap = counter(m, "tap", layer.size, read, Role.READ_POINTER)
        m.d.comb += self.i.ready.eq(~still_pending)
        m.d.sync += pending.eq(still_pending | write & phase.last)
        with m.If(read):
            m.d.sync += reading.eq(~tap.last)
        with m.If(advance):
            m.d.sync += self.o.valid.eq(read)

        write_row = Signal(self._address_bits, attrs=marked(Role.DATAPATH))
        with m.If(write):
            m.d.sync += write_row.eq(write_row + 1)
        read_row, is_written = self._read_pointer(m, read, tap.last)
        row = place_masked_ram(
            m,
            "rows",
            self._shape,
            self._storage,
            write_enables=write,
            write_address=write_row,
            write_data=self.i.payload,
            read_enable=read,
            read_address=read_row,
        )
        initial: Value = Const(self._initial[0])
        if len(set(self._initial)) > 1:
            turn = counter(m, "initial_turn", len(self._initial), read, Role.DATAPATH)
            initial = Pipe(m, read).delay("initial", select_constant(turn.value, self._initial))
        vector = named(m, "vector", Mux(Pipe(m, read).delay("is_written", is_written), row, initial))
        slots = (resized(code, self.output_beats.slot or len(code)) for code in unpack(self._beat, vector))
        m.d.comb += self.o.payload.eq(joined(slots))
        return m

    def _read_pointer(self, m: Module, read: Value, ends_window: Value) -> tuple[Value, Value]:
        """The row to read, and whether it has been written since the reset.

        The first window starts before row 0. Its pointer is negative, until a window starts at 0 or later.
        """
        layer = self._layer
        bits = self._address_bits
        pointer = Signal(bits + 1, init=(layer.hop - layer.size) % (2 << bits), attrs=marked(Role.DATAPATH))
        is_full = Signal(init=int(layer.hop >= layer.size), attrs=marked(Role.DATAPATH))
        is_first = Signal(init=1, attrs=marked(Role.DATAPATH))
        is_written = named(m, "is_written", is_full | ~pointer[-1])
        rewind = (layer.hop - layer.size + 1) % (2 << bits)
        with m.If(read):
            m.d.sync += [
                pointer.eq(pointer + Mux(ends_window, rewind, 1)),
                is_first.eq(ends_window),
                is_full.eq(is_full | is_first & is_written),
            ]
        return pointer[:bits], is_written


class Repeater(_Resampler):
    """Holds each vector in a register, and offers it several times.

    Members
    -------
    i, o : stream
        A vector per beat.
    """

    def __init__(self, network: Network, index: int, family: Family) -> None:
        layer = network.layers[index]
        vector = Beats.of(network.formats[index])
        # An encoder's own stage follows, and gives the layer's outputs.
        layers = range(index, index + isinstance(layer, Repeat))
        super().__init__(f"layer{index}", layers, vector, vector, family)
        self._times = layer.rate.produced

    @property
    def resources(self) -> Resources:
        register = self._register_cells(self.input_beats.width)
        return Resources(register + self._times.bit_length() + _HANDSHAKE_CELLS)

    @property
    def summary(self) -> str:
        return "a register"

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        copy = counter(m, "copy", self._times, self.o.valid & self.o.ready, Role.ROUND)
        held = Signal(self.input_beats.width, reset_less=True)
        m.d.comb += [self.i.ready.eq(~self.o.valid | self.o.ready & copy.last), self.o.payload.eq(held)]
        with m.If(self.i.ready):
            m.d.sync += [self.o.valid.eq(self.i.valid), held.eq(self.i.payload)]
        return m


class _Link(NamedTuple):
    """A `stage` of a core, which works on so many `vectors` per answer."""

    stage: Stage
    vectors: int


class MultirateCore(Sequential):
    """The core of a network with layers that resample. `build` makes the cores of the segments between.

    It takes `network.hop` vectors per answer, and the latency counts from the last of them. The timing is
    exact if there is just one window, with nothing slow before it, or one recording per vector at a step per
    cycle. Otherwise, it is that of a lone frame.
    With fixed weights in a folded core, overlapping windows reuse earlier work where they can.

    Members
    -------
    i, o, w
        As for any `Core`.
    """

    def __init__(self, network: Network, architecture: Architecture, build: CoreBuilder) -> None:
        family = architecture.target
        beats = Beats.of(network.input_formats, architecture.beat)
        check_ports(Beats.of(network.input_formats), Beats.of(network.output_formats))
        links = []
        parts = []
        for index, layer in enumerate(network.layers):
            steps = max(network.vector_counts[index : index + 2])
            if isinstance(layer, Repeat | Encoder):
                links.append(_Link(Repeater(network, index, family), steps))
            if isinstance(layer, Encoder | Readout):
                links.append(_Link(SteppedStage(network, index, architecture, None), steps))
            elif isinstance(layer, Window):
                own_links, own_parts = _window(network, index, layer, architecture)
                links += own_links
                parts += own_parts
            elif index == 0 or isinstance(network.layers[index - 1], Repeat | Encoder | Readout):
                parts += [CorePart.of(network, run) for run in network.segments if run.start == index]
        registers = []
        if isinstance(network.layers[-1], Window | Repeat):
            registers.append(Deserialiser("answer", Beats.of(network.output_formats), family))
        overhead = sum(
            (stage.resources for stage in [*(link.stage for link in links), *registers]), Resources()
        )
        _check_room(network, overhead, architecture.room)
        cores = build_parts(network.name, parts, architecture, overhead, len(registers), build)
        for part, core in zip(parts, cores, strict=True):
            if part.network.outputs != network.tensors[part.layers.stop].size:
                core.probes.clear()
            links.append(_Link(core, part.times))
        # A stage of no layers comes before the layer at which its range starts.
        links.sort(key=lambda link: (link.stage.layers.start, len(link.stage.layers)))
        stages = [*(link.stage for link in links), *registers]
        is_paced = beats.count == 1 and _steps_every_cycle(network, stages)
        steps = max(network.vector_counts)
        if is_paced:  # The further cycle is for the read-out to give its answer.
            stages.insert(0, RateLimiter(beats, steps + 1))
        super().__init__(network, architecture, stages, beats)
        self.multiplications = sum(stage.multiplications * count for stage, count in links)
        if is_paced:
            self.latency += steps - 2
            self.interval = steps + 1
        else:
            self._set_timing(links)
        self._links = links

    @property
    def sample_interval(self) -> int:
        """The stages work at the same time, so each has only to be free again when its next input comes."""
        frame = self.interval if isinstance(self.children[0], RateLimiter) else 0
        jitter = 0
        for stage, count in self._links:
            frame = max(frame, count * (stage.interval + jitter))
            if not stage.exact_timing:  # Two of its outputs can come closer together than their inputs did.
                jitter += stage.latency
        return max(ceil(frame / self.network.hop), self.input_beats.count)

    def _set_timing(self, links: Sequence[_Link]) -> None:
        stages = [link.stage for link in links]
        hop = self.network.hop
        arrival = hop * self.input_beats.count
        resamplers = [
            position for position, stage in enumerate(stages) if isinstance(stage, _Resampler | SteppedStage)
        ]
        before = links[: resamplers[-1]]
        has_readout = isinstance(stages[len(before)], SteppedStage)
        slowest = max(stage.interval for stage in stages[len(before) :])
        is_fed_freely = len(resamplers) == 1 and all(
            stage.interval == 1 for stage, _ in links[: len(before) + has_readout]
        )
        has_no_bubbles = not before or self.input_beats.count == 1
        # An array that layers share keeps its latency only for a vector that finds it empty or waits for it.
        is_steady = stages[-1].interval in (1, max(arrival, slowest)) or self.latency <= arrival
        self.exact_timing &= is_fed_freely and has_no_bubbles and is_steady
        self.interval = max(arrival, slowest)
        if self.exact_timing:
            return
        self.latency += _repeating_cycles(links)
        # An engine's own bound allows for the vector before.
        waits = (stage.interval for stage in stages[len(before) :] if not _is_engine(stage))
        self.interval = arrival + self.latency + max(waits)
        if not is_fed_freely:
            feeding = links[: len(before) + has_readout]
            # A first window passes work on only once per hop, and takes the next hop meanwhile.
            turns = links[0].vectors if isinstance(stages[0], ShiftWindow | WindowBuffer) else hop
            cycles = sum(ceil(count / turns) * stage.interval + stage.latency for stage, count in feeding)
            self.input_stall = ceil(cycles * turns / hop)


def _steps_every_cycle(network: Network, stages: Sequence[Stage]) -> bool:
    """Whether each vector is repeated or encoded for just one read-out, at a step per cycle."""
    rates = [layer for layer in network.layers if layer.timing == "resampling"]
    is_recording = (
        len(rates) == 2 and isinstance(rates[1], Readout) and network.hop == 1 < rates[0].rate.produced
    )
    return is_recording and all(stage.interval == 1 and stage.exact_timing for stage in stages)


def _repeating_cycles(links: Sequence[_Link]) -> int:
    """The most cycles that a frame's later vectors add to the time of one.

    Neighbours of one rate work as a pipeline, at the pace of the slowest.
    """
    cycles = 0
    for count, run in groupby(links, lambda link: link.vectors):
        cycles += (count - 1) * max(link.stage.interval for link in run)
    return cycles


def _check_room(network: Network, needed: Resources, room: Resources | None) -> None:
    """Raise if the `room` is less than what is `needed` for the windows alone."""
    windows = [index for index, layer in enumerate(network.layers) if isinstance(layer, Window)]
    if windows and room and needed.beyond(room):
        largest = max(windows, key=lambda index: network.tensors[index + 1].size)
        raise HwnnError(
            f"{shortfall(network.name, needed, room)}, just for its windows; "
            f"lower the size or the hop of layers[{largest}]"
        )


def _is_engine(stage: Stage) -> bool:
    return isinstance(stage, Subnetwork) and isinstance(stage.core, EngineCore)


def _window(
    network: Network, index: int, layer: Window, architecture: Architecture
) -> tuple[list[_Link], list[CorePart]]:
    """The stages of the window that is layer `index`, and the parts for any segment that follows it."""
    family = architecture.target
    name = f"layer{index}_taps"
    layers = range(index, index + 1)
    vector = Beats.of(network.formats[index])
    count = network.vector_counts[index + 1]
    parts = [CorePart.of(network, run, vector.elements) for run in network.segments if run.start == index + 1]
    may_reuse = parts and architecture.folded and not architecture.loadable
    overlap = find_overlap(network, parts[0].layers) if may_reuse else None
    if overlap:
        layer = overlap.samples
        count = overlap.sliding.times
        parts = [overlap.sliding, overlap.rest]
    if parts and architecture.has_multipliers and layer.size > 1:
        window: Stage = WindowBuffer(name, layers, layer, vector, family)
    else:
        window = ShiftWindow(name, layers, layer, vector, family)
    return [_Link(window, count), *(_kept_rows(overlap, family) if overlap else [])], parts


def _kept_rows(overlap: Overlap, family: Family) -> list[_Link]:
    """The stages that keep the sliding layers' outputs for the rest, an element per row of a RAM."""
    formats = overlap.sliding.network.output_formats
    cut = overlap.rest.layers.start
    whole = AlignedBeats(formats, len(formats), ValueRange.of(formats))
    serialiser = Serialiser(f"layer{cut}_serialiser", whole)
    serialiser.layers = range(cut, cut)
    kept = WindowBuffer(
        f"layer{cut}_taps",
        range(cut, cut),
        overlap.kept,
        replace(whole, elements=1),
        family,
        overlap.first_row(),
    )
    return [_Link(serialiser, overlap.sliding.times), _Link(kept, overlap.rest.times)]
