"""The winner layer, for scores that come a few at a time.

What the plans of all stages of one layer have in common.

A layer that is not folded, as a stage among those that are.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import ceil
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler import Emitter, finish_circuit, new_arithmetic
from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.compiler.layers import tournament
from hwnn.hdl.compiler.words import Word
from hwnn.hdl.core import Core
from hwnn.hdl.families import Resources
from hwnn.hdl.lib.control import Pipe, Stage, counter, named
from hwnn.hdl.lib.converters import Deserialiser
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.primitives import place_component
from hwnn.hdl.values import joined
from hwnn.spec import Winner


@dataclass(frozen=True)
class SingleLayerPlan:
    index: int

    @property
    def layers(self) -> range:
        return range(self.index, self.index + 1)

    @property
    def name(self) -> str:
        return f"layer{self.index}"


@dataclass(frozen=True)
class UnfoldedPlan(SingleLayerPlan):
    """Layer `index` has a `core` of its own. Its inputs come `beat` at a time."""

    core: Core
    inputs: ValueRange
    outputs: ValueRange
    beat: int

    @property
    def output_beat(self) -> int:
        return self.core.network.outputs

    @property
    def beats(self) -> int:
        return ceil(self.core.network.inputs / self.beat)

    @property
    def least_interval(self) -> int:
        return max(self.core.interval, self.beats)

    @property
    def resources(self) -> Resources:
        gathered = (
            self.beats * self.beat * self.inputs.width * self.core.architecture.target.registers_take_cells
        )
        return self.core.resources + Resources(gathered + 2 * self.beats.bit_length())

    def delay(self, interval: int) -> int:
        return self.core.latency + 1


class UnfoldedStage(Stage):
    def __init__(self, plan: UnfoldedPlan) -> None:
        self._plan = plan
        super().__init__(plan.beat * plan.inputs.width, plan.output_beat * plan.outputs.width)

    def elaborate(self, platform: Any) -> Module:
        m, plan = Module(), self._plan
        collector = place_component(
            m, platform, f"{plan.name}_collector", Deserialiser(len(self.i.payload), plan.beats)
        )
        core = place_component(m, platform, f"{plan.name}_core", plan.core)
        wiring.connect(m, wiring.flipped(self.i), collector.i)
        m.d.comb += [
            core.i.payload.eq(joined(plan.inputs.to_codes(collector.o.payload, core.network.input_formats))),
            core.i.valid.eq(collector.o.valid),
            collector.o.ready.eq(core.i.ready),
            self.o.payload.eq(joined(plan.outputs.from_codes(core.o.payload, core.output_beats))),
            self.o.valid.eq(core.o.valid),
            core.o.ready.eq(self.o.ready),
        ]
        return m


@dataclass(frozen=True)
class WinnerPlan(SingleLayerPlan):
    """For layer `index`, which has `size` scores that come `beat` at a time."""

    size: int
    scores: ValueRange
    beat: int
    architecture: Architecture
    layer: Winner

    @property
    def output_beat(self) -> int:
        return self.size if self.layer.one_hot else 1

    @property
    def compared(self) -> ValueRange:
        """The lowest score is the highest once all are inverted, which can take them to the whole range."""
        low = self.scores.low and -(1 << self.scores.width - 1)
        return ValueRange(low, low + (1 << self.scores.width) - 1) if self.layer.lowest else self.scores

    @property
    def least_interval(self) -> int:
        return ceil(self.size / self.beat)

    @cached_property
    def resources(self) -> Resources:
        return Resources(
            self.beat * (3 * self.scores.width + 2) + 4 * self.size.bit_length() + self.output_beat
        )

    def delay(self, interval: int) -> int:
        return (_best_of(self).stages if self.beat > 1 else 0) + 1


@lru_cache(maxsize=16)
def _best_of(plan: WinnerPlan) -> Circuit:
    """The best score of a beat, and its lane."""
    arithmetic = new_arithmetic(plan.architecture)
    circuit = arithmetic.circuit
    best, lane = tournament(
        arithmetic,
        [Word(circuit.add_input(plan.compared.width), *plan.compared.bounds) for _ in range(plan.beat)],
    )
    circuit.outputs = best.resized(plan.scores.width) + lane.bits
    return finish_circuit(circuit, plan.architecture)


class RunningWinner(Stage):
    def __init__(self, plan: WinnerPlan) -> None:
        self._plan = plan
        super().__init__(plan.beat * plan.scores.width, max(plan.output_beat, (plan.size - 1).bit_length()))

    def elaborate(self, platform: Any) -> Module:
        m, plan, span = Module(), self._plan, self._plan.compared
        pipe, stages = Pipe(m, self.i.ready), plan.delay(0) - 1
        m.d.comb += self.i.ready.eq(self.o.ready | ~self.o.valid)
        entering = counter(m, "beat", plan.least_interval, self.i.valid & self.i.ready)
        beat = named(m, "scores", ~self.i.payload if plan.layer.lowest else self.i.payload)
        score, lane = span.read(beat), Const(0, 1)
        if plan.beat > 1:
            # Lanes past the last score take the least there is, and lose any draw.
            scores, real = span.lanes(beat), plan.beat + plan.size % -plan.beat
            scores[real:] = [Mux(entering.last, span.low, each)[: span.width] for each in scores[real:]]
            best = Emitter(m, platform, _best_of(plan), pipe.advance).emit(joined(scores))
            score, lane = span.read(best), best[span.width :]
        valid, last = (
            pipe.flag_taps(*each, stages)[-1] for each in (("valid", self.i.valid), ("last", entering.last))
        )
        first = Signal(init=1)
        passed = Signal(range(plan.size))
        leader = Signal(len(passed), reset_less=True)
        leading = Signal(span.shape, reset_less=True)
        with m.If(pipe.advance):
            m.d.sync += self.o.valid.eq(valid & last)
            with m.If(valid):
                m.d.sync += [first.eq(last), passed.eq(Mux(last, 0, passed + plan.beat))]
                with m.If(first | (score > leading)):
                    m.d.sync += Cat(leading, leader).eq(Cat(score, passed + lane))
        m.d.comb += self.o.payload.eq(
            joined(leader == k for k in range(plan.size)) if plan.layer.one_hot else leader
        )
        return m
