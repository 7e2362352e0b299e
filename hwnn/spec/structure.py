"""Layer structure: what every kind of layer states about itself, as data, and the types of its tensors.

Code that only needs to know what a layer holds or depends on asks here, and so serves any kind. What a layer
*does* is kept apart, in five `functools.singledispatch` functions, for its model, circuit, streaming stage,
proof reference and directed vectors.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Final, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError
from hwnn.spec.activations import Activation
from hwnn.spec.base import Description, whole
from hwnn.spec.formats import Format, Overflow, Rounding, name_formats, parse_formats

Timing = Literal["combinational", "iterative", "stateful", "resampling"]
# Among a layer's `inputs`, the network's own input.
NETWORK_INPUT: Final = "input"


@dataclass(frozen=True)
class TensorType:
    """The shape and the formats of what passes between layers.

    Time or space comes first in a shape, and channels last. Wherever a tensor is flat, as on a port, its
    elements are in row-major order. A vector is a tensor of one dimension.

    Attributes
    ----------
    shape : tuple of int
    formats : tuple of Format
        The format of each element, in row-major order.
    """

    shape: tuple[int, ...]
    formats: tuple[Format, ...]

    @classmethod
    def of(cls, shape: tuple[int, ...], formats: "str | Format | Sequence[str | Format]") -> "TensorType":
        """The type with one format for the whole tensor, one per channel, or one per element."""
        size = math.prod(shape)
        if len(shape) == 1 or isinstance(formats, str) or not isinstance(formats, Sequence):
            return cls(shape, parse_formats(formats, size))
        if len(formats) not in (shape[-1], size):
            raise HwnnError(
                f"{len(formats)} formats are listed for the shape {list(shape)}; give one, "
                f"one per channel ({shape[-1]}) or one per element ({size})"
            )
        return cls(shape, parse_formats(formats, len(formats)) * (size // len(formats)))

    @classmethod
    def vector(cls, formats: Sequence[Format]) -> "TensorType":
        """The type of one dimension whose elements have these `formats`."""
        return cls((len(formats),), tuple(formats))

    @property
    def size(self) -> int:
        """The number of elements."""
        return len(self.formats)

    @property
    def format_names(self) -> str | tuple[str, ...]:
        """The formats as a file gives them: for the tensor if they can be, else per channel or element."""
        per_channel = self.formats[: self.shape[-1]]
        repeats = per_channel * (self.size // len(per_channel)) == self.formats
        return name_formats(per_channel if repeats else self.formats)


class Parameter(NamedTuple):
    """An array of a layer's constants, as read-only `codes` of one `format`, with a row per neuron."""

    codes: NDArray[np.int64]
    format: Format

    @property
    def values(self) -> NDArray[np.float64]:
        """The real values of the codes."""
        return self.codes.astype(np.float64) * self.format.step


class OutputStage(NamedTuple):
    """How exact sums become outputs: an `activation`, and then one rounding into each of `formats`."""

    activation: Activation
    formats: tuple[Format, ...]
    rounding: Rounding
    overflow: Overflow


class DelayLine(NamedTuple):
    """State that holds the last `depth` values of a `tensor`, which is an index into `Network.tensors`."""

    tensor: int
    depth: int


class Rate(NamedTuple):
    """A layer gives `produced` vectors for every `consumed` that it takes."""

    consumed: int
    produced: int


class BaseLayer(Description, frozen=True, tag_field="kind", tag=str.lower, kw_only=True):
    """The base of all layers. A layer's `kind` in a network file is its class's name, in lower case.

    Parameters
    ----------
    inputs : sequence of int or "input", optional
        What the layer takes: each is the index, from 0, of an earlier layer, or "input" for the network's
        input. By default it takes the output of the layer before it. Give it by keyword.

    Attributes
    ----------
    arity : int
        The number of tensors that it takes, which are its *operands*.
    timing : {"combinational", "iterative", "stateful", "resampling"}
        Whether the outputs follow from one input tensor in one step, from one input tensor in many steps, or
        also from earlier tensors; or whether it passes tensors on at its own `rate`.
    shares_weights : bool
        Whether each row of its weights gives a whole channel, and not one output.
    slides : bool
        Whether it does the same at every position of its input, as convolutions, scales and pools do.
    is_recursive : bool
        Whether it has state of its own through which a vector may affect every later output.
    """

    arity: ClassVar[int] = 1
    timing: ClassVar[Timing]
    shares_weights: ClassVar[bool] = False
    slides: ClassVar[bool] = False
    is_recursive: ClassVar[bool] = False

    inputs: tuple[int | Literal["input"], ...] | None = None

    def __post_init__(self) -> None:
        if self.inputs is None and self.arity == 1:
            return
        if not isinstance(self.inputs, list | tuple) or len(self.inputs) != self.arity:
            example = '["input", 2]' if self.arity > 1 else "[0]"
            raise HwnnError(
                f"inputs: this {self.kind} layer takes {self.arity} of the earlier outputs; "
                f'list their layers by number, or "input", such as {example}'
            )
        self._set_fields(inputs=tuple(map(_checked_source, self.inputs)))

    @property
    def kind(self) -> str:
        """The name of the layer's kind, as in a network file."""
        return type(self).__name__.lower()

    def output_type(self, *operands: TensorType) -> TensorType:
        """The type of this layer's output. Raises `HwnnError` if it cannot take these `operands`."""
        raise NotImplementedError

    @property
    def rate(self) -> Rate:
        """How many vectors it takes and gives. Only a layer that resamples differs from one for one."""
        return Rate(1, 1)

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        """The "weights" and the "bias", if the layer has them. Each name is also that of a field."""
        return {}

    @property
    def weight_count(self) -> int:
        """The number of weights, with those that are zero."""
        return self.parameters["weights"].codes.size if "weights" in self.parameters else 0

    @property
    def has_weighted_sums(self) -> bool:
        """Whether each output is one neuron's, from one sum over its weights, as in a dense layer."""
        return self.timing == "combinational" and "weights" in self.parameters and not self.shares_weights

    @property
    def output_stage(self) -> OutputStage | None:
        """The activation and the rounding, if the layer has them."""
        return None

    def fan_in(self, outputs: Sequence[int], *operands: TensorType) -> NDArray[np.bool_]:
        """A mask of the elements of `operands`, laid end to end, on which any of `outputs` may depend."""
        return np.full(sum(operand.size for operand in operands), len(outputs) > 0)

    def additions(self, *operands: TensorType) -> int:
        """About how many additions its sums take: one per non-zero weight, or per row of a multiplier."""
        return 0

    def multiplications(self, *operands: TensorType) -> int:
        """The products that a core with multipliers computes for one vector."""
        return self.weight_count if self.has_weighted_sums else 0

    def state(self, index: int, layer_count: int) -> tuple[DelayLine, ...]:
        """The delay lines, where this is layer `index` of `layer_count`."""
        return ()

    @property
    def memory_depth(self) -> int:
        """The total depth of the delay lines, in tensors, or the steps that test a neuron's state once."""
        return 0


def _checked_source(source: object) -> int | str:
    if isinstance(source, str) and source == NETWORK_INPUT:
        return NETWORK_INPUT
    try:
        return whole("inputs", source, 0)
    except HwnnError:
        raise HwnnError(f'inputs: {source!r:.40} is neither "input" nor a layer\'s number from 0') from None
