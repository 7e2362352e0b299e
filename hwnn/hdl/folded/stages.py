"""The stages that a folded core uses for layers other than dense and distance layers.

To give a kind of layer a streaming stage, register a function for it with `layer_stages`. Any other kind is
unfolded: its inputs are gathered, and it gets a core of its own.
"""

from dataclasses import dataclass
from functools import cached_property, singledispatch
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler.layers import tournament
from hwnn.hdl.families import Resources
from hwnn.hdl.lib.circuit import NamedCircuit
from hwnn.hdl.lib.control import Pipe, counter, named
from hwnn.hdl.lib.converters import Deserialiser
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.lib.stage import AlignedBeats, Stage, quantity
from hwnn.hdl.marks import Role, marked
from hwnn.hdl.sequential import unfolded_stage
from hwnn.hdl.values import joined
from hwnn.spec import Beats, Network, TensorType, Winner


@dataclass(frozen=True)
class LayerSite:
    """Layer `index` of `network`, in a core that has this `architecture`.

    If the layer has several operands, `fifo_depths` gives how many vectors of each must be able to wait for
    the others, so that the core keeps its interval.
    """

    network: Network
    index: int
    architecture: Architecture
    fifo_depths: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return f"layer{self.index}"

    @property
    def layers(self) -> range:
        return range(self.index, self.index + 1)

    @cached_property
    def unfolded(self) -> Stage:
        """The layer's own core, which is compiled only once."""
        return unfolded_stage(self.network, self.layers, self.architecture.style)


@singledispatch
def layer_stages(layer: object, site: LayerSite, *operands: AlignedBeats) -> list[Stage]:
    """Return the stages that compute `layer`, whose operands arrive as `operands`.

    The planner calls this for each width of beat that it considers, and compares the stages' `resources` and
    `interval`, so anything slow should be computed lazily. The last stage's output must be one whole beat, or
    aligned to `vector_range`. It sets the elements per beat of the next layer.
    """
    return [Deserialiser(f"{site.name}_collector", operands[0], site.architecture.target), site.unfolded]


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
