"""Interval arithmetic on a model's stages.

Another tool's model as it was read: a chain of weighted sums, each with a curve or a quantiser.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError
from hwnn.limits import MAX_CLASSES, MAX_IMPORTED_WEIGHTS, MAX_MODEL_BYTES, MAX_TRAINING_INPUTS
from hwnn.spec import Relu
from hwnn.train.mlp import ACTIVATIONS

Reals = NDArray[np.float64]

FLOAT32_EPSILON = 2.0**-23
# Coarser than a float64's step, as folding offsets and scales into the weights cancels some digits.
FLOAT64_NOISE = 2.0**-40

# hwnn's names, and two more that QONNX has.
ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "convergent": np.rint,
    "down": np.floor,
    "up": np.ceil,
    "in": np.trunc,
    "out": lambda values: np.copysign(np.floor(np.abs(values) + 0.5), values),
    "ties in": lambda values: np.copysign(np.ceil(np.abs(values) - 0.5), values),
    "away": lambda values: np.copysign(np.ceil(np.abs(values)), values),
}


class Curve(NamedTuple):
    """An activation of this `kind`. One that only clips the sum has `ends`."""

    kind: str
    function: Callable[[Any], Any]
    ends: tuple[float, float] | None = None
    relu: Relu | None = None

    def __call__(self, sums: Reals) -> Reals:
        return np.asarray(self.function(sums))

    @property
    def saturates(self) -> bool:
        """Whether its outputs have a fixed range, whatever the sums are."""
        return self.kind in ("sigmoid", "tanh", "ramp")


class Levels(NamedTuple):
    """A quantiser: it rounds the sum to a whole number from `low` to `high`."""

    low: int
    high: int
    rounding: str

    def __call__(self, sums: Any) -> Any:
        if self.high - self.low > 1:  # In float32, as the source has it, 1 / 0.4 is a tie.
            sums = np.clip(sums, self.low - 1, self.high + 1).astype(np.float32).astype(float)
        return np.clip(ROUNDINGS[self.rounding](sums), self.low, self.high)


RELU = Curve("relu", ACTIVATIONS["relu"][0], (0, np.inf), Relu())
RAMP = Curve("ramp", lambda sums: np.clip(sums, -1, 1), (-1, 1))
SIGMOID, TANH = (Curve(kind, ACTIVATIONS[kind][0]) for kind in ("sigmoid", "tanh"))


def leaky(leak: float) -> Curve:
    if not leak:
        return RELU
    leak = float(f"{leak:.6g}")  # 0.01, and not the float32 nearest to it.
    return Curve("leaky", lambda sums: np.where(sums < 0, leak * sums, sums), relu=Relu(leak))


@dataclass(frozen=True, eq=False)
class SourceLayer:
    """`activation`(inputs @ `weights` + `bias`). Weights of one dimension scale each input alone."""

    weights: Reals
    bias: Reals
    activation: Curve | Levels | None = None

    @property
    def elementwise(self) -> bool:
        return self.weights.ndim == 1

    @property
    def uniform(self) -> bool:
        """Whether it does the same to each input alone."""
        return self.elementwise and not (np.ptp(self.weights) or np.ptp(self.bias))

    @property
    def linear(self) -> "SourceLayer":
        """The same weighted sums, with no activation."""
        return SourceLayer(self.weights, self.bias)

    @property
    def matrix(self) -> Reals:
        if not self.elementwise:
            return self.weights
        check_weights(len(self.weights) ** 2)
        return np.diag(self.weights)

    def sums(self, inputs: Any) -> Reals:
        return np.asarray((inputs * self.weights if self.elementwise else inputs @ self.weights) + self.bias)

    def __call__(self, inputs: Any) -> Reals:
        sums = self.sums(inputs)
        return self.activation(sums) if self.activation else sums

    def after(self, gain: Any, shift: Any) -> "SourceLayer":
        """The same stage, for inputs that must first be multiplied by `gain` and have `shift` added."""
        gain, shift = (np.broadcast_to(each, len(self.weights)) for each in (gain, shift))
        return SourceLayer((self.weights.T * gain).T, self.sums(shift), self.activation)


def run(stages: Sequence[SourceLayer], inputs: Any) -> Reals:
    for stage in stages:
        inputs = stage(inputs)
    return np.asarray(inputs)


def has_quantiser(stages: Sequence[SourceLayer]) -> bool:
    return any(isinstance(stage.activation, Levels) for stage in stages)


def check_bytes(size: int) -> None:
    if size > MAX_MODEL_BYTES:
        raise HwnnError(f"a model can take at most {MAX_MODEL_BYTES >> 20} MiB; import a smaller one")


def check_weights(count: int) -> None:
    if count > MAX_IMPORTED_WEIGHTS:
        raise HwnnError(f"it needs {count:,} weights; import a model of at most {MAX_IMPORTED_WEIGHTS:,}")


@dataclass(frozen=True, eq=False)
class SourceModel:
    """A model's `stages`, of which only the last has no activation, and a way to `run` it that ignores them.

    `run` gives a row of outputs for each row of inputs, or a vector of class indices. A model that
    `chooses` ends in a softmax or a class. `names` are its inputs', and it is `quantised` if it says so.
    It may take only `whole` numbers. `heads` names the tensors that its outputs join, if there are several.
    `epsilon` is the least change that its floats resolve, as a share of a value.
    """

    stages: tuple[SourceLayer, ...]
    run: Callable[[Reals], NDArray[Any]]
    chooses: bool = False
    classes: tuple[str, ...] | None = None
    names: tuple[str, ...] | None = None
    quantised: bool = False
    whole: bool = False
    heads: tuple[str, ...] = ()
    epsilon: float = FLOAT64_NOISE

    def __post_init__(self) -> None:
        check_weights(sum(stage.weights.size for stage in self.stages))
        if (
            max(self.inputs, *(len(each.bias) for each in self.stages)) > MAX_TRAINING_INPUTS
            or self.outputs > MAX_CLASSES
        ):
            raise HwnnError(
                f"a model can be at most {MAX_TRAINING_INPUTS:,} wide, with {MAX_CLASSES:,} outputs"
            )
        if not all(np.isfinite(each.weights).all() and np.isfinite(each.bias).all() for each in self.stages):
            raise HwnnError("some weights are infinite or not numbers; export a model that trained well")

    @property
    def inputs(self) -> int:
        return len(self.stages[0].weights)

    @property
    def quantises_inputs(self) -> bool:
        return self.stages[0].elementwise and isinstance(self.stages[0].activation, Levels)

    @property
    def outputs(self) -> int:
        return len(self.stages[-1].bias)


_LARGEST = float(np.finfo(np.float32).max)
_EVEN_SAMPLES = 65
# Activations bend near 0, so they are sampled there too, however wide the range is.
_BENDS = np.linspace(-4, 4, 33)


class Box(NamedTuple):
    """The lowest and highest value of each element."""

    low: Reals
    high: Reals

    @property
    def width(self) -> Reals:
        return self.high - self.low


def output_range(stage: SourceLayer, sums: Box) -> Box:
    """The range of a stage's outputs. The activation is sampled, as it need not be monotonic."""
    if stage.activation is None:
        return sums
    values = stage.activation(sample_points(sums))
    if not (np.abs(values) < _LARGEST).all():
        raise HwnnError("the model overflows within the input range; check --input-scale and --input-range")
    return Box(values.min(axis=0), values.max(axis=0))


def propagate(stage: SourceLayer, inputs: Box) -> Box:
    """The range of a stage's sums, by interval arithmetic."""
    middle = stage.sums((inputs.low + inputs.high) / 2)
    radius = SourceLayer(np.abs(stage.weights), np.zeros(1)).sums(inputs.width / 2)
    return Box(middle - radius, middle + radius)


def sample_points(sums: Box) -> Reals:
    """Points that cover each range, rising along a new first axis."""
    bends = np.moveaxis(np.clip(_BENDS, sums.low[..., None], sums.high[..., None]), -1, 0)
    return np.sort(np.concatenate([np.linspace(sums.low, sums.high, _EVEN_SAMPLES), bends]), axis=0)
