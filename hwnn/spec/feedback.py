"""The feedback layer: tapped delay lines, which give a network state from one vector to the next."""

from collections.abc import Sequence
from typing import ClassVar

from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_PAST
from hwnn.spec.base import whole
from hwnn.spec.formats import Format
from hwnn.spec.layers import check_elements
from hwnn.spec.spiking import restart_periods
from hwnn.spec.structure import BaseLayer, DelayLine, TensorType, Timing

# Any input will do to ask a layer with weights for its outputs, as it states their formats itself.
_ANY_INPUT = Format(False, 1, 16)


class Feedback(BaseLayer, frozen=True):
    """Tapped delay lines on this layer's inputs, and on the outputs of a later layer.

    The outputs are the inputs, then the past inputs, then the past outputs. Each delay line holds whole
    vectors in their own formats, the latest first, and is zero after a reset. One past input and two past
    outputs thus give x(t), x(t-1), y(t-1), y(t-2), as in a NARX network. A hidden layer as the source gives
    an Elman network.

    Parameters
    ----------
    past_outputs : int, default 1
        The number of earlier output vectors of the source, from 0 to 1,024.
    past_inputs : int, default 0
        The number of earlier input vectors, from 0 to 1,024. The two cannot both be 0.
    source : int, optional
        The index, from 0, of the later layer that is fed back. By default it is the last. That layer, or one
        between it and the nearest feedback layer before it, must have weights, which fixes the formats.
    """

    timing: ClassVar[Timing] = "stateful"

    past_outputs: int = 1
    past_inputs: int = 0
    source: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_fields(
            past_outputs=whole("past_outputs", self.past_outputs, 0, MAX_PAST),
            past_inputs=whole("past_inputs", self.past_inputs, 0, MAX_PAST),
            source=None if self.source is None else whole("source", self.source, 0),
        )
        if not self.past_outputs + self.past_inputs:
            raise HwnnError("a feedback layer needs past_outputs or past_inputs; give one, or remove it")
        if self.source is not None and not self.past_outputs:
            raise HwnnError("a source needs past_outputs; give 1 or more, or leave the source out")

    def output_type(self, *operands: TensorType) -> TensorType:
        """The inputs and the past inputs. `with_past_outputs` adds the rest."""
        check_elements(operands[0].size * (1 + self.past_inputs))
        return TensorType.vector(operands[0].formats * (1 + self.past_inputs))

    def state(self, index: int, layer_count: int) -> tuple[DelayLine, ...]:
        fed_back = layer_count if self.source is None else self.source + 1
        lines = DelayLine(index, self.past_inputs), DelayLine(fed_back, self.past_outputs)
        return tuple(line for line in lines if line.depth)

    @property
    def memory_depth(self) -> int:
        return self.past_inputs + self.past_outputs

    def source_among(self, layers: Sequence[BaseLayer]) -> int | None:
        """The index of the layer that is fed back, if any is."""
        if not self.past_outputs:
            return None
        return len(layers) - 1 if self.source is None else self.source

    def with_past_outputs(self, taps: TensorType, layers: Sequence[BaseLayer], index: int) -> TensorType:
        """The whole output, given the `output_type` as `taps`, where this is layer `index` of `layers`."""
        source = self.source_among(layers)
        if source is None:
            return taps
        with at(f"layers[{index}]"):
            start = _last_weighted(layers, index, source)
        # The source's type may depend on this layer's. A layer with weights breaks that cycle.
        fed_back = TensorType.of(layers[start].parameters["weights"].codes.shape[1:], _ANY_INPUT)
        for later in range(start, source + 1):
            with at(f"layers[{later}]"):
                fed_back = layers[later].output_type(fed_back)
        with at(f"layers[{index}]"):
            check_elements(taps.size + fed_back.size * self.past_outputs)
        return TensorType.vector(taps.formats + fed_back.formats * self.past_outputs)


def _last_weighted(layers: Sequence[BaseLayer], index: int, source: int) -> int:
    """The last layer with weights up to the `source` of feedback layer `index`, with no feedback after it."""
    if not index < source < len(layers):
        raise HwnnError(
            f"the source is layer {source!r:.40}, but must be one after this, counted from 0; "
            "for delayed inputs alone, give past_outputs 0"
        )
    for between in range(index, source + 1):
        if layers[between].timing == "resampling":
            raise HwnnError(
                f"its loop holds layer {between}, a {layers[between].kind}, but must run at one rate; "
                "give a source before that"
            )
    for earlier in range(source, index, -1):
        if isinstance(layers[earlier], Feedback):
            break
        if "weights" in layers[earlier].parameters and not layers[earlier].shares_weights:
            return earlier
    raise HwnnError(
        f"layer {source} takes its formats from a feedback layer, so it cannot be the source; "
        "put neurons between them"
    )


def is_recursive(layers: Sequence[BaseLayer]) -> bool:
    """Whether any output is fed back and never restarts, so that a vector may affect every later answer."""
    for index, (layer, period) in enumerate(zip(layers, restart_periods(layers), strict=True)):
        feeds_back = any(line.tensor > index for line in layer.state(index, len(layers)))
        if (feeds_back or layer.is_recursive) and not period:
            return True
    return False
