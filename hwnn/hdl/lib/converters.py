"""From several beats to one.

From beats of mixed formats to beats of one.
"""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import memory

from hwnn.hdl.lib.control import Stage, counter, select_word
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.values import joined
from hwnn.spec import Beats


class Aligner(Stage):
    """Brings elements whose formats change from beat to beat into one span, in one cycle."""

    def __init__(self, beats: Beats) -> None:
        self._beats, self._span = beats, ValueRange.of(beats.formats)
        super().__init__(beats.width, beats.elements * self._span.width)

    def elaborate(self, platform: Any) -> Module:
        m, beats, span = Module(), self._beats, self._span
        m.d.comb += self.i.ready.eq(self.o.ready | ~self.o.valid)
        beat = counter(m, "beat", beats.count, self.i.valid & self.i.ready)
        aligned = []
        for lane in range(beats.elements):
            formats = beats.formats[lane :: beats.elements]
            kinds, bits = list(dict.fromkeys(formats)), self.i.payload[beats.offsets[lane] :]
            options = joined(span.from_code(bits, each) for each in kinds)
            if len(kinds) > 1:
                m.submodules[f"lane{lane}_formats"] = table = memory.Memory(
                    shape=range(len(kinds)),
                    depth=beats.count,
                    init=map(kinds.index, formats),
                    attrs={"ram_style": "registers"},
                )
                kind = table.read_port(domain="comb")
                m.d.comb += kind.addr.eq(beat.value)
                options = select_word(m, f"lane{lane}_half", kind.data, options, span.width)
            aligned.append(options)
        elements = Signal(len(self.o.payload), reset_less=True)
        with m.If(self.i.ready):
            m.d.sync += [self.o.valid.eq(self.i.valid), elements.eq(joined(aligned))]
        m.d.comb += self.o.payload.eq(elements)
        return m


class Deserialiser(Stage):
    """Gathers `beats` beats of `width` bits, the first lowest, and offers them a cycle after the last."""

    def __init__(self, width: int, beats: int) -> None:
        self._beats = beats
        super().__init__(width, width * beats)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        taken = Signal()
        gathered = Signal(len(self.o.payload), reset_less=True)
        m.d.comb += [
            self.i.ready.eq(self.o.ready | ~self.o.valid),
            taken.eq(self.i.valid & self.i.ready),
            self.o.payload.eq(gathered),
        ]
        beat = counter(m, "beat", self._beats, taken)
        with m.If(taken):
            m.d.sync += gathered.eq(Cat(gathered[len(self.i.payload) :], self.i.payload))
        with m.If(self.i.ready):
            m.d.sync += self.o.valid.eq(self.i.valid & beat.last)
        return m
