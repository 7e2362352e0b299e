"""The floating-point intermediate representation of an imported model.

Every reader produces a `SourceModel`: weighted sums, each followed by an activation or a quantiser. This
package calls these *stages*, and keeps the word *layer* for the fixed-point network. Dense stages form a
chain. In a convolutional model, a graph of the stages in `map_stages` comes before that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError
from hwnn.limits import MAX_CLASSES, MAX_IMPORTED_WEIGHTS, MAX_MODEL_BYTES, MAX_TRAINING_INPUTS
from hwnn.spec import Column, Ramp, Relu, Sigmoid, Tanh
from hwnn.train.arrays import Indices, Reals

# Rows are run in blocks whose stages give about this many values, to bound the memory used.
_VALUES_PER_BLOCK = 2**20
FLOAT32_EPSILON = 2.0**-23
# Coarser than a float64's step, as folding offsets and scales into the weights cancels some digits.
FLOAT64_NOISE = 2.0**-40

# Rounding modes by hwnn's names. The last two are QONNX's, and no layer has them.
ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "convergent": np.rint,
    "down": np.floor,
    "up": np.ceil,
    "in": np.trunc,
    "out": lambda values: np.copysign(np.floor(np.abs(values) + 0.5), values),
    "ties in": lambda values: np.copysign(np.ceil(np.abs(values) - 0.5), values),
    "away": lambda values: np.copysign(np.ceil(np.abs(values)), values),
}


class Box(NamedTuple):
    """An interval for each element of a vector, from `low` to `high` inclusive."""

    low: Reals
    high: Reals

    @property
    def width(self) -> Reals:
        return self.high - self.low


class SourceActivation(NamedTuple):
    """A floating-point activation function.

    Attributes
    ----------
    kind : str
        "linear", "relu", "leaky", "ramp", "sigmoid", "tanh", "square", "mixed", or "table" for any other.
    function : callable
        Maps an array of sums to outputs, element by element.
    clip : (float, float) or None
        The bounds, if all that the function does is clip the sum.
    relu : Relu or None
        The equivalent fixed-point activation, if this is a ReLU or a leaky ReLU.
    parts : tuple
        If it is mixed, the activation or quantiser of each neuron. Neurons lie along the sums' last axis.
    """

    kind: str
    function: Callable[[Any], Any]
    clip: tuple[float, float] | None = None
    relu: Relu | None = None
    parts: tuple[Any, ...] = ()

    def __call__(self, sums: Reals) -> Reals:
        return np.asarray(self.function(sums))

    @property
    def saturates(self) -> bool:
        """Whether the outputs are bounded, whatever the sums are."""
        return self.kind in ("sigmoid", "tanh", "ramp")


class SourceQuantiser(NamedTuple):
    """Rounds a sum to an integer *level* from `low` to `high`. `rounding` is a key of `ROUNDINGS`."""

    low: int
    high: int
    rounding: str

    def __call__(self, sums: Any) -> Any:
        if self.high - self.low > 1:  # In float32, which the source model uses, 1 / 0.4 is a tie.
            sums = np.clip(sums, self.low - 1, self.high + 1).astype(np.float32).astype(float)
        return np.clip(ROUNDINGS[self.rounding](sums), self.low, self.high)


Nonlinearity = SourceActivation | SourceQuantiser

# It marks a feature map that is stored, though it has no activation.
LINEAR = SourceActivation("linear", np.positive)
RELU = SourceActivation("relu", Relu().value, (0, np.inf), Relu())
RAMP = SourceActivation("ramp", Ramp().value, (-1, 1))
SIGMOID = SourceActivation("sigmoid", Sigmoid().value)
TANH = SourceActivation("tanh", Tanh().value)
SQUARE = SourceActivation("square", np.square)


def leaky_relu(leak: float) -> SourceActivation:
    """Return the ReLU whose slope below 0 is `leak`."""
    if not leak:
        return RELU
    relu = Relu(float(f"{leak:.6g}"))  # 0.01, and not the float32 nearest to it.
    return SourceActivation("leaky", relu.value, relu=relu)


def mixed(parts: Sequence[Nonlinearity]) -> Nonlinearity:
    """Return the activation that applies one of `parts` to each neuron."""
    groups = neurons_by_activation(parts)
    if len(groups) == 1:
        return parts[0]

    def evaluate(sums: Reals) -> Reals:
        outputs = np.empty(sums.shape)
        for activation, neurons in groups.items():
            outputs[..., neurons] = activation(sums[..., neurons])
        return outputs

    return SourceActivation("mixed", evaluate, parts=tuple(parts))


def unmixed(activation: Nonlinearity, neurons: int) -> tuple[Nonlinearity, ...]:
    """Return the activation of each of so many `neurons`."""
    is_mixed = isinstance(activation, SourceActivation) and activation.parts
    return activation.parts if is_mixed else (activation,) * neurons  # type: ignore[union-attr]


def neurons_by_activation(parts: Sequence[Nonlinearity]) -> dict[Nonlinearity, Indices]:
    """Return the indices at which each different activation occurs in `parts`."""
    return {each: np.flatnonzero([part == each for part in parts]) for each in dict.fromkeys(parts)}


@dataclass(frozen=True, eq=False)
class SourceStage:
    """One stage, which computes `activation(inputs @ weights + bias)`.

    Attributes
    ----------
    weights : array
        Of shape (inputs, neurons). A vector stands for a diagonal matrix, and makes the stage `elementwise`.
    bias : array
        Of shape (neurons,).
    activation : SourceActivation, SourceQuantiser or None
        None leaves the sums as they are.
    """

    weights: Reals
    bias: Reals
    activation: Nonlinearity | None = None

    @property
    def elementwise(self) -> bool:
        return self.weights.ndim == 1

    @property
    def uniform(self) -> bool:
        """Whether the stage is elementwise, with the same weight and bias for every element."""
        return self.elementwise and not (np.ptp(self.weights) or np.ptp(self.bias))

    @property
    def linear(self) -> "SourceStage":
        """The same weighted sums, with no activation."""
        return SourceStage(self.weights, self.bias)

    @property
    def matrix(self) -> Reals:
        """The weights as a full matrix, even if the stage is elementwise."""
        if not self.elementwise:
            return self.weights
        check_weights(len(self.weights) ** 2)
        return np.diag(self.weights)

    @property
    def positions(self) -> int:
        """How many times each neuron is applied."""
        return 1

    def reads(self, index: int) -> tuple[int, ...]:
        """Return the indices of the stages that this one reads, as stage `index`. The inputs are -1."""
        return (index - 1,)

    def sums(self, inputs: Any) -> Reals:
        products = inputs * self.weights if self.elementwise else inputs @ self.weights
        return np.asarray(products + self.bias)

    def backward(self, gradient: Reals, *operands: Reals) -> list[Reals]:
        """Turn a gradient with respect to the sums into one with respect to each of the `operands`."""
        return [gradient * self.weights if self.elementwise else gradient @ self.weights.T]

    def __call__(self, *operands: Any) -> Reals:
        sums = self.sums(*operands)
        return self.activation(sums) if self.activation else sums

    def after(self, gain: Any, shift: Any) -> "SourceStage":
        """Fold a scaling of the inputs into the stage: the result maps x to `self(gain * x + shift)`."""
        gain = np.broadcast_to(gain, len(self.weights))
        shift = np.broadcast_to(shift, len(self.weights))
        return SourceStage((self.weights.T * gain).T, self.sums(shift), self.activation)


@dataclass(frozen=True, eq=False)
class SourceModel:
    """A model as a reader found it. Raises `HwnnError` if it is too large, or a weight is not finite.

    Attributes
    ----------
    stages : tuple of SourceStage
        Every stage has an activation but the last, and perhaps the first of a convolutional model.
    run : callable
        Runs the original model without using `stages`, so that the final check also checks the reader.
        It maps rows of inputs to rows of outputs, or to a vector of class indices.
    is_classifier : bool
        Whether the model ends in a softmax or a class.
    classes, input_names : tuple of str or None
        The names that the model itself gives.
    quantised : bool
        Whether the model has explicit quantisers.
    integer_inputs : bool
        Whether the model takes only integers.
    heads : tuple of str
        The names of the output tensors, if several are concatenated.
    epsilon : float
        The relative precision of the model's arithmetic.
    input_shape : tuple of int or None
        The shape of a convolutional model's inputs, with the channels last.
    input_order : array of int or None
        Set if the model's own file has the channels elsewhere. It has the shape of that input, and holds the
        index of each element in a row.
    requantises : bool
        Whether 8-bit feature maps keep signed codes, and a gain per channel is a `Scale` layer.
    columns : tuple of Column or None
        Set if the model fills in, one-hot encodes or ignores some of a table's columns to make its inputs.
    """

    stages: tuple[SourceStage, ...]
    run: Callable[[Reals], NDArray[Any]]
    is_classifier: bool = False
    classes: tuple[str, ...] | None = None
    input_names: tuple[str, ...] | None = None
    quantised: bool = False
    integer_inputs: bool = False
    heads: tuple[str, ...] = ()
    epsilon: float = FLOAT64_NOISE
    input_shape: tuple[int, ...] | None = None
    input_order: NDArray[np.intp] | None = None
    requantises: bool = False
    columns: tuple[Column, ...] | None = None

    def __post_init__(self) -> None:
        check_weights(count_weights(self.stages))
        widest = max(self.inputs, *(len(stage.bias) for stage in self.stages[:-1]), 0)
        if widest > MAX_TRAINING_INPUTS or self.outputs > MAX_CLASSES:
            raise HwnnError(
                f"a model can be at most {MAX_TRAINING_INPUTS:,} wide, with {MAX_CLASSES:,} outputs"
            )
        for stage in self.stages:
            if not (np.isfinite(stage.weights).all() and np.isfinite(stage.bias).all()):
                raise HwnnError("some weights are infinite or not numbers; export a model that trained well")

    @property
    def inputs(self) -> int:
        return len(self.stages[0].weights)

    @property
    def outputs(self) -> int:
        return len(self.stages[-1].bias)

    @property
    def quantises_inputs(self) -> bool:
        return self.stages[0].elementwise and isinstance(self.stages[0].activation, SourceQuantiser)


def run(stages: Sequence[SourceStage], inputs: Any) -> Reals:
    """Return the last stage's outputs for rows of `inputs`."""
    if not is_convolutional(stages):
        return np.asarray(reduce(lambda values, stage: stage(values), stages, inputs))
    blocks = np.array_split(inputs, max(-(-len(inputs) // rows_per_block(stages)), 1))
    return np.concatenate([trace(stages, block)[len(stages) - 1] for block in blocks])


def trace(stages: Sequence[SourceStage], inputs: Reals) -> dict[int, Reals]:
    """Return the outputs of each stage by its index, and the `inputs` under -1."""
    values = {-1: inputs}
    for index, stage in enumerate(stages):
        values[index] = stage(*(values[source] for source in stage.reads(index)))
    return values


def is_convolutional(stages: Sequence[SourceStage]) -> bool:
    """Whether any stage works on feature maps or branches, so that the stages are no plain chain."""
    return any(type(stage) is not SourceStage for stage in stages)


def rows_per_block(stages: Sequence[SourceStage]) -> int:
    """Return how many rows can be traced at once."""
    return max(_VALUES_PER_BLOCK // sum(len(stage.bias) * stage.positions for stage in stages), 1)


def affordable_rows(stages: Sequence[SourceStage], products: int, least: int, most: int) -> int:
    """Return how many rows a convolutional model runs in about so many `products`. Others take the `most`."""
    if not is_convolutional(stages):
        return most
    per_row = sum(int(np.count_nonzero(stage.weights)) * stage.positions for stage in stages)
    return min(max(products // max(per_row, 1), least), most)


def count_weights(stages: Sequence[SourceStage]) -> int:
    """Count the stored weights, zeros included."""
    return sum(stage.weights.size for stage in stages)


def check_bytes(size: int) -> None:
    """Raise `HwnnError` if a model of `size` bytes is too large to read."""
    if size > MAX_MODEL_BYTES:
        raise HwnnError(f"a model can take at most {MAX_MODEL_BYTES >> 20} MiB; import a smaller one")


def check_weights(count: int) -> None:
    """Raise `HwnnError` if `count` weights are too many. Call it before allocating them."""
    if count > MAX_IMPORTED_WEIGHTS:
        raise HwnnError(f"it needs {count:,} weights; import a model of at most {MAX_IMPORTED_WEIGHTS:,}")
