"""How a folded core finds the streaming stages of a layer that does not go on an array.

A kind that declines to stream is *unfolded*: its inputs are gathered, and it gets a core of its own.
"""

from dataclasses import dataclass
from functools import cached_property, singledispatch

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.folded.layers import vector_range
from hwnn.hdl.lib.converters import Deserialiser
from hwnn.hdl.lib.stage import AlignedBeats, Stage
from hwnn.hdl.sequential import unfolded_stage
from hwnn.spec import (
    AveragePool,
    Conv,
    Dense,
    Distance,
    Layer,
    Network,
    Recurrent,
    Spiking,
    TemporalLayer,
)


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

    def output_beats(self, lanes: int) -> AlignedBeats:
        """Return the layout in which later stages take this layer's outputs, `lanes` per beat."""
        tensor = self.index + 1
        return AlignedBeats(self.network.formats[tensor], lanes, vector_range(self.network, tensor))

    @cached_property
    def unfolded(self) -> Stage:
        """The layer's own core, which is compiled only once."""
        return unfolded_stage(self.network, self.layers, self.architecture.style)

    def unfold(self, inputs: AlignedBeats) -> list[Stage]:
        """Return the stages that gather `inputs` and pass them to the layer's own core."""
        return [Deserialiser(f"{self.name}_collector", inputs, self.architecture.target), self.unfolded]


@singledispatch
def layer_stages(layer: Layer, site: LayerSite, *operands: AlignedBeats) -> list[Stage]:
    """Return the stages that compute `layer`, whose operands arrive as `operands`.

    Every kind of layer registers its stages, or declines. Those without weights do so in `hdl.weightless`.

    The planner calls this for each width of beat that it considers, and compares the stages' `resources` and
    `interval`, so anything slow should be computed lazily. The last stage's output must be one whole beat, or
    as `site.output_beats` gives it. It sets the elements per beat of the next layer.
    """
    raise NotImplementedError(f"no streaming stage is registered for a {layer.kind} layer")


@layer_stages.register
def _array_stages(layer: Dense | Distance, site: LayerSite, inputs: AlignedBeats) -> list[Stage]:
    """Declined, as these layers may share a `FoldedArray`. The planner tiles them, and does not ask here."""
    raise HwnnError(f"a {layer.kind} layer streams through an array that the planner sizes; use build_core")


@layer_stages.register
def _engine_stages(layer: Conv | AveragePool, site: LayerSite, inputs: AlignedBeats) -> list[Stage]:
    """Declined. A network with any of these layers gets an `EngineCore`."""
    raise HwnnError(f"a {layer.kind} layer streams through an engine; use build_core")


@layer_stages.register
def _iterative_stages(layer: Recurrent | Spiking, site: LayerSite, inputs: AlignedBeats) -> list[Stage]:
    """Declined, as each step needs the whole vector. The layer is unfolded."""
    return site.unfold(inputs)


@layer_stages.register
def _stateful_stages(layer: TemporalLayer, site: LayerSite, inputs: AlignedBeats) -> list[Stage]:
    """Declined. `FeedbackCore` and `MultirateCore` put these between folded cores, and not inside one."""
    raise HwnnError(f"a {layer.kind} layer has state, so it is no stage of a folded core; use build_core")
