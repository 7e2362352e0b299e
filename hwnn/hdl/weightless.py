"""The hardware of the layers that have no weights: each kind's parallel circuit, and its streaming stage.

Importing this module registers them with `layer_circuit` and `layer_stages`.
"""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination
from hwnn.hdl.compiler.layers import LayerContext, layer_circuit
from hwnn.hdl.compiler.products import multiply
from hwnn.hdl.compiler.words import ONE, Word, width_for
from hwnn.hdl.families import Resources
from hwnn.hdl.folded.stages import LayerSite, layer_stages
from hwnn.hdl.lib.circuit import NamedCircuit
from hwnn.hdl.lib.control import Pipe, counter, named
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.lib.stage import AlignedBeats, Stage, quantity
from hwnn.hdl.marks import Role, marked
from hwnn.hdl.values import joined
from hwnn.spec import Beats, Products, TensorType, Winner


@layer_circuit.register
def _products_circuit(layer: Products, context: LayerContext) -> dict[int, Word]:
    inputs = context.inputs

    @cache  # Terms with a common prefix share its multipliers.
    def product(term: tuple[int, ...]) -> Word:
        *rest, last = term
        return multiply(context.arithmetic, product(tuple(rest)), inputs[last]) if rest else inputs[last]

    return {neuron: product(layer.terms[neuron]) for neuron in context.wanted}


@layer_stages.register
def _products_stages(layer: Products, site: LayerSite, inputs: AlignedBeats) -> list[Stage]:
    """Declined, as a term may need any of the inputs. The layer is unfolded."""
    return site.unfold(inputs)


@layer_circuit.register
def _winner_circuit(layer: Winner, context: LayerContext) -> dict[int, Word]:
    if not context.wanted:
        return {}
    inputs = context.inputs
    formats = context.formats
    circuit = context.arithmetic.circuit
    finest = max(stored.fraction_bits for stored in formats)
    scores = [
        word.shifted(finest - stored.fraction_bits) for word, stored in zip(inputs, formats, strict=True)
    ]
    if layer.lowest:
        scores = [score.complement() for score in scores]
    with circuit.scope("neuron0"):
        _, index = tournament(context.arithmetic, scores)
        if not layer.one_hot:
            return {0: index}
        bits = index.resized(len(inputs).bit_length())
        return {neuron: Word.of_bit(circuit.equals("wins", bits, neuron)) for neuron in range(len(inputs))}


def tournament(arithmetic: Arithmetic, scores: Sequence[Word]) -> tuple[Word, Word]:
    """The maximum of `scores` and its index, from a tree of comparators. The lower index wins a tie."""
    candidates = [(score, Word.constant(index)) for index, score in enumerate(scores)]
    while len(candidates) > 1:
        pairs = [candidates[start : start + 2] for start in range(0, len(candidates), 2)]
        candidates = [_greater(arithmetic, *pair) if len(pair) == 2 else pair[0] for pair in pairs]
    return candidates[0]


def _greater(
    arithmetic: Arithmetic, first: tuple[Word, Word], second: tuple[Word, Word]
) -> tuple[Word, Word]:
    first_score, first_index = first
    second_score, second_index = second
    first_wins = arithmetic.reaches(LinearCombination.of((1, -1), (first_score, second_score)), 0)
    if first_wins <= ONE:
        return first if first_wins else second

    def chosen(name: str, one: Word, other: Word, low: int) -> Word:
        high = max(one.high, other.high)
        width = width_for(low, high)
        bits = arithmetic.circuit.select(name, [(first_wins, one.resized(width))], other.resized(width))
        return Word.narrowed(bits, low, high)

    score = chosen("best", first_score, second_score, max(first_score.low, second_score.low))
    return score, chosen("index", first_index, second_index, first_index.low)


@layer_stages.register
def _winner_stages(layer: Winner, site: LayerSite, inputs: AlignedBeats) -> list[Stage]:
    return [RunningWinner(site.name, site.layers, layer, inputs, site.architecture.style)]


class RunningWinner(Stage):
    """A streaming argmax: a tournament finds each beat's best score, and a register keeps the best so far.

    The first of equal scores wins. The latency is one cycle more than the tournament's.

    Members
    -------
    i : In(stream)
        The scores, as `inputs` says.
    o : Out(stream)
        The winner's index, or a bit per score if the layer is one-hot.
    """

    input_beats: AlignedBeats

    def __init__(
        self, name: str, layers: range, layer: Winner, inputs: AlignedBeats, architecture: Architecture
    ) -> None:
        self._layer = layer
        self._architecture = architecture
        self._size = len(inputs.formats)
        self._lanes = inputs.elements
        self._compared = inputs.value_range
        if layer.lowest:
            # The lowest score is the highest once all are inverted, which can give any value of their width.
            width = inputs.value_range.width
            low = -(1 << (width - 1)) if inputs.value_range.low else 0
            self._compared = ValueRange(low, low + (1 << width) - 1)
        super().__init__(
            name, layers, inputs, Beats.of(layer.output_type(TensorType.vector(inputs.formats)).formats)
        )

    @cached_property
    def _tournament(self) -> NamedCircuit:
        logic = NamedCircuit(self._architecture)
        best, lane = tournament(logic.arithmetic, logic.add_lanes("scores", self._compared, self._lanes))
        logic.outputs["best"] = best.resized(self._compared.width) + lane.bits
        return logic.finish()

    @cached_property
    def latency(self) -> int:  # type: ignore[override]
        return self._tournament.latency + 1 if self._lanes > 1 else 1

    @property
    def resources(self) -> Resources:
        comparators = self._lanes * (3 * self._compared.width + 2)
        return Resources(comparators + 4 * self._size.bit_length() + self.output_beats.elements)

    @property
    def summary(self) -> str:
        return f"{quantity(self._lanes, 'score')} a cycle"

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        pipe = Pipe(m, self.i.ready)
        m.d.comb += self.i.ready.eq(self.o.ready | ~self.o.valid)
        beat = counter(m, "beat", self.input_beats.count, self.i.valid & self.i.ready)
        score, lane = self._best_of_beat(m, platform, beat.last)
        valid = pipe.delay_flag("valid", self.i.valid, self.latency - 1)
        last = pipe.delay_flag("last", beat.last, self.latency - 1)

        first = Signal(init=1, attrs=marked(Role.FLAG))
        passed = Signal(range(self._size))
        leader = Signal(len(passed), reset_less=True)
        leading = Signal(self._compared.shape, reset_less=True)
        with m.If(pipe.advance):
            m.d.sync += self.o.valid.eq(valid & last)
            with m.If(valid):
                m.d.sync += [first.eq(last), passed.eq(Mux(last, 0, passed + self._lanes))]
                with m.If(first | (score > leading)):
                    m.d.sync += Cat(leading, leader).eq(Cat(score, passed + lane))
        if self._layer.one_hot:
            m.d.comb += self.o.payload.eq(joined(leader == index for index in range(self._size)))
        else:
            m.d.comb += self.o.payload.eq(leader)
        return m

    def _best_of_beat(self, m: Module, platform: Any, is_last: Value) -> tuple[Value, Value]:
        """The best score in the beat, and its lane."""
        compared = self._compared
        payload = named(m, "scores", ~self.i.payload if self._layer.lowest else self.i.payload)
        if self._lanes == 1:
            return compared.read(payload), Const(0, 1)
        # Lanes past the last score are given the minimum, and lose any tie.
        scores = compared.lanes(payload)
        for lane in range(self._size % self._lanes or self._lanes, self._lanes):
            scores[lane] = Mux(is_last, compared.low, scores[lane])[: compared.width]
        best = self._tournament.emit(m, platform, self.i.ready, {"scores": joined(scores)})["best"]
        return compared.read(best), best[compared.width :]
