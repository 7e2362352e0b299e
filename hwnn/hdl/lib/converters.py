"""Width and format converters: the stages that change how a stream carries its vectors."""

from dataclasses import replace
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import memory

from hwnn.hdl.families import Family, Resources
from hwnn.hdl.lib.control import counter, select_word
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.lib.stage import AlignedBeats, Stage, StreamLayout, unpack
from hwnn.hdl.marks import Role, marked
from hwnn.hdl.values import joined
from hwnn.spec import Beats


class Aligner(Stage):
    """Converts elements of mixed formats to one common `ValueRange`, with a latency of one cycle.

    Members
    -------
    i : In(stream)
        Codes in slots, as `beats` says.
    o : Out(stream)
        The same elements per beat, in `ValueRange.of(beats.formats)`.
    """

    input_beats: Beats
    output_beats: AlignedBeats

    def __init__(self, name: str, beats: Beats) -> None:
        aligned = AlignedBeats(beats.formats, beats.elements, ValueRange.of(beats.formats))
        super().__init__(name, range(0), beats, aligned)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.d.comb += self.i.ready.eq(self.o.ready | ~self.o.valid)
        beat = counter(m, "beat", self.input_beats.count, self.i.valid & self.i.ready, Role.BEAT)
        aligned = [self._align_lane(m, lane, beat.value) for lane in range(self.input_beats.elements)]
        elements = Signal(len(self.o.payload), reset_less=True)
        with m.If(self.i.ready):
            m.d.sync += [self.o.valid.eq(self.i.valid), elements.eq(joined(aligned))]
        m.d.comb += self.o.payload.eq(elements)
        return m

    def _align_lane(self, m: Module, lane: int, beat: Value) -> Value:
        """Align the lane's code in each format that it can have, and select by a ROM of those formats."""
        beats = self.input_beats
        value_range = self.output_beats.value_range
        formats = beats.formats[lane :: beats.elements]
        distinct = list(dict.fromkeys(formats))
        code = self.i.payload[beats.offsets[lane] :]
        options = joined(value_range.from_code(code, fmt) for fmt in distinct)
        if len(distinct) == 1:
            return options
        indices = map(distinct.index, formats)
        attributes = {"ram_style": "registers"}
        rom = memory.Memory(shape=range(len(distinct)), depth=beats.count, init=indices, attrs=attributes)
        m.submodules[f"lane{lane}_formats"] = rom
        kind = rom.read_port(domain="comb")
        m.d.comb += kind.addr.eq(beat)
        return select_word(m, f"lane{lane}_half", kind.data, options, value_range.width)


class Deserialiser(Stage):
    """Shifts in the beats of a vector, and offers it whole one cycle after the last.

    With one beat per vector, it is a register slice. `family` serves only to estimate its size.

    Members
    -------
    i : In(stream)
        The vector, as `beats` says.
    o : Out(stream)
        Its codes in one beat, packed tightly.
    """

    def __init__(self, name: str, beats: StreamLayout, family: Family) -> None:
        self._family = family
        super().__init__(name, range(0), beats, Beats.of(beats.formats))

    @property
    def resources(self) -> Resources:
        beats = self.input_beats
        registers = beats.count * beats.width if self._family.registers_take_cells else 0
        return Resources(registers + 2 * beats.count.bit_length())

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        beats = self.input_beats
        taken = Signal()
        gathered = Signal(beats.count * beats.width, reset_less=True)
        m.d.comb += [
            self.i.ready.eq(self.o.ready | ~self.o.valid),
            taken.eq(self.i.valid & self.i.ready),
            self.o.payload.eq(joined(unpack(beats, gathered))),
        ]
        beat = counter(m, "beat", beats.count, taken)
        with m.If(taken):
            m.d.sync += gathered.eq(Cat(gathered[beats.width :], self.i.payload))
        with m.If(self.i.ready):
            m.d.sync += self.o.valid.eq(self.i.valid & beat.last)
        return m


class Serialiser(Stage):
    """Holds each beat in a shift register, and gives its elements one per cycle.

    Members
    -------
    i : In(stream)
        A vector, as `beats` says.
    o : Out(stream)
        The same, with one element per beat.
    """

    input_beats: AlignedBeats

    def __init__(self, name: str, beats: AlignedBeats) -> None:
        super().__init__(name, range(0), beats, replace(beats, elements=1))
        self.latency = beats.elements

    @property
    def resources(self) -> Resources:
        beats = self.input_beats
        return Resources(beats.width + 2 * beats.elements.bit_length() + 2 * beats.count.bit_length())

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        beats = self.input_beats
        held = Signal(beats.width, reset_less=True)
        remaining = Signal(range(beats.elements), attrs=marked(Role.BEAT_PART))
        beat = counter(m, "beat", beats.count, self.i.valid & self.i.ready, Role.BEAT)
        m.d.comb += [
            self.i.ready.eq(~self.o.valid | self.o.ready & (remaining == 0)),
            self.o.payload.eq(held),
        ]
        with m.If(self.i.ready):
            later = Mux(beat.last, (len(beats.formats) - 1) % beats.elements, beats.elements - 1)
            m.d.sync += [self.o.valid.eq(self.i.valid), held.eq(self.i.payload), remaining.eq(later)]
        with m.Elif(self.o.ready):
            m.d.sync += [held.eq(held[beats.value_range.width :]), remaining.eq(remaining - 1)]
        return m


def converters(prefix: str, given: StreamLayout, wanted: StreamLayout, family: Family) -> list[Stage]:
    """Return the stages that go between two layouts of a vector. There are none if `rewire` suffices."""
    if given == wanted:
        return []
    if wanted == Beats.of(given.formats):
        return [Deserialiser(f"{prefix}vector", given, family)]
    if isinstance(given, Beats) and isinstance(wanted, AlignedBeats):
        if given.count == wanted.count == 1:
            return []
        if given.elements == wanted.elements and wanted.value_range == ValueRange.of(given.formats):
            return [Aligner(f"{prefix}aligner", given)] if len(set(given.formats)) > 1 else []
    raise AssertionError(f"nothing converts beats of {given.elements} elements to those of {wanted.elements}")


def rewire(payload: Value, given: StreamLayout, wanted: StreamLayout) -> Value:
    """Return `payload` in the `wanted` layout, where that takes no converter."""
    if isinstance(given, Beats) and isinstance(wanted, AlignedBeats) and given.count == 1:
        return joined(wanted.value_range.from_codes(payload, given))
    return payload
