"""The core of a multirate network: windows and repeats, between cores that each run at one rate."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from math import ceil
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.core import check_ports
from hwnn.hdl.families import Family, Resources
from hwnn.hdl.feedback import CoreBuilder, build_parts
from hwnn.hdl.lib.control import Pipe, counter, named
from hwnn.hdl.lib.converters import Deserialiser
from hwnn.hdl.lib.memory import MemoryShape, Storage, cheapest_storage, place_masked_ram
from hwnn.hdl.lib.stage import LayerOutput, Stage, StreamLayout, unpack
from hwnn.hdl.marks import Role, marked
from hwnn.hdl.sequential import Sequential
from hwnn.hdl.values import joined, resized
from hwnn.spec import Beats, Network, Repeat, Window

# Logic cells for a stage's handshake.
_HANDSHAKE_CELLS = 6


class _Resampler(Stage):
    """The stage of layer `index`, which takes a whole vector per beat and gives `output_beats`."""

    def __init__(self, name: str, network: Network, index: int, output_beats: Beats, family: Family) -> None:
        self._family = family
        super().__init__(name, range(index, index + 1), Beats.of(network.formats[index]), output_beats)

    def layer_outputs(self) -> Iterator[LayerOutput]:
        """It has no neurons, so it needs no probes."""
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

    def __init__(self, network: Network, index: int, layer: Window, family: Family) -> None:
        self._layer = layer
        beats = Beats.of(network.formats[index + 1])
        check_ports(beats)
        super().__init__(f"layer{index}_taps", network, index, beats, family)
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

    A reset cannot clear a RAM, so the rows from before the first vector are masked as they are read.

    Members
    -------
    i : In(stream)
        A vector per beat.
    o : Out(stream)
        A window as `output_beats`, each of which is one vector.
    """

    output_beats: Beats

    def __init__(
        self, network: Network, index: int, layer: Window, output_beats: Beats, family: Family
    ) -> None:
        self._layer = layer
        super().__init__(f"layer{index}_taps", network, index, output_beats, family)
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
        vector = named(m, "vector", Mux(Pipe(m, read).delay("is_written", is_written), row, 0))
        slots = (
            resized(code, self.output_beats.slot or len(code)) for code in unpack(self.input_beats, vector)
        )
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

    def __init__(self, network: Network, index: int, layer: Repeat, family: Family) -> None:
        super().__init__(f"layer{index}", network, index, Beats.of(network.formats[index]), family)
        self._times = layer.times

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


class MultirateCore(Sequential):
    """The core of a network with windows or repeats. `build` makes the cores of the segments between them.

    It takes `network.hop` vectors per answer, and the latency counts from the last of them. The timing is
    exact if there is just one window, with nothing slow before it. Otherwise, it is that of a lone frame.

    Members
    -------
    i, o, w
        As for any `Core`.
    """

    def __init__(self, network: Network, architecture: Architecture, build: CoreBuilder) -> None:
        family = architecture.target
        beats = Beats.of(network.input_formats, architecture.beat)
        check_ports(Beats.of(network.input_formats), Beats.of(network.output_formats))
        registers = []
        if network.layers[-1].timing == "resampling":
            registers.append(Deserialiser("answer", Beats.of(network.output_formats), family))
        # A folded core takes a window a vector at a time.
        elements = {
            index + 1: network.tensors[index].size
            for index, layer in enumerate(network.layers)
            if isinstance(layer, Window)
        }
        estimate = _resamplers(network, architecture, _folded_beats(network, architecture, elements))
        overhead = sum((stage.resources for stage in [*estimate, *registers]), Resources())
        parts = build_parts(
            network, network.segments, architecture, overhead, len(registers), build, elements
        )
        wanted = {part.layers.start: part.input_beats for part in parts}
        stages: list[Stage] = [*_resamplers(network, architecture, wanted), *parts]
        stages.sort(key=lambda stage: stage.layers.start)
        super().__init__(network, architecture, stages + registers, beats)
        self.multiplications = sum(part.multiplications * self._count(part) for part in parts)
        self._set_timing(stages)

    def _count(self, stage: Stage) -> int:
        """The vectors that a stage of some layers gives per answer."""
        return self.network.vector_counts[stage.layers.stop]

    def _set_timing(self, stages: Sequence[Stage]) -> None:
        hop = self.network.hop
        arrival = hop * self.input_beats.count
        resamplers = [position for position, stage in enumerate(stages) if isinstance(stage, _Resampler)]
        before = stages[: resamplers[-1]]
        slowest = max(stage.interval for stage in stages[len(before) :])
        is_fed_freely = len(resamplers) == 1 and all(stage.interval == 1 for stage in before)
        has_no_bubbles = not before or self.input_beats.count == 1
        # An array that layers share keeps its latency only for a vector that finds it empty or waits for it.
        last = stages[-1].interval
        is_steady = last in (1, max(arrival, slowest)) or self.latency <= arrival
        self.exact_timing &= is_fed_freely and has_no_bubbles and is_steady
        self.interval = max(arrival, slowest)
        if self.exact_timing:
            return
        busy = [self._count(stage) * stage.interval for stage in stages]
        self.latency += sum(cycles - stage.interval for cycles, stage in zip(busy, stages, strict=True))
        self.interval = arrival + self.latency + slowest
        if not is_fed_freely:
            turns = (ceil(self._count(stage) / hop) * stage.interval + stage.latency for stage in before)
            self.input_stall = sum(turns)


def _folded_beats(network: Network, architecture: Architecture, elements: dict[int, int]) -> dict[int, Beats]:
    """By layer, how a core with multipliers will take its inputs."""
    if not architecture.has_multipliers:
        return {}
    starts = [run.start for run in network.segments if run.start in elements]
    return {index: Beats.of(network.formats[index], elements[index]) for index in starts}


def _resamplers(
    network: Network, architecture: Architecture, wanted: Mapping[int, StreamLayout]
) -> list[Stage]:
    """The stage of each layer that resamples. `wanted` has the beats that some layers take."""
    family = architecture.target
    stages: list[Stage] = []
    for index, layer in enumerate(network.layers):
        beats = wanted.get(index + 1)
        if isinstance(layer, Repeat):
            stages.append(Repeater(network, index, layer, family))
        elif isinstance(layer, Window) and isinstance(beats, Beats) and beats.count > 1:
            stages.append(WindowBuffer(network, index, layer, beats, family))
        elif isinstance(layer, Window):
            stages.append(ShiftWindow(network, index, layer, family))
    return stages
