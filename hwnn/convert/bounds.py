"""The range of every neuron's sum over the input range: interval bounds, tightened by gradient ascent."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hwnn.convert.stages import Curve, Levels, Reals, Stage, run
from hwnn.errors import HwnnError

# A search can miss the true extreme, so its range is widened by this share of itself at each end.
_SEARCH_MARGIN = 0.25
_STEPS = 0.5 * 0.75 ** np.arange(14)
_MOST_STARTS = 6
_LARGEST = float(np.finfo(np.float32).max)
# Large layers get fewer starts per neuron, to stay near this many multiplications per step.
_PRODUCTS_PER_STEP = 2**26


class Interval(NamedTuple):
    """The lowest and highest value of each element."""

    low: Reals
    high: Reals

    @property
    def width(self) -> Reals:
        return self.high - self.low


def sum_ranges(
    stages: Sequence[Stage], inputs: Interval, rows: Reals, rng: np.random.Generator
) -> list[Interval]:
    """The range of each stage's sums, for all inputs within `inputs`. The search starts from `rows`.

    Interval arithmetic is exact for the first weighted layer, and overestimates more with each later one.
    So where the sums set a format, their range is cut to what a search finds, plus a margin.
    """
    ranges = []
    values = inputs
    is_exact = True
    for index, stage in enumerate(stages):
        sums = propagate(stage, values)
        sets_a_format = isinstance(stage.activation, Curve) and not stage.activation.saturates
        if sets_a_format and not is_exact and not stage.elementwise:
            found = _search(stages[: index + 1], inputs, rows, rng)
            margin = _SEARCH_MARGIN * found.width
            sums = Interval(
                np.maximum(sums.low, found.low - margin), np.minimum(sums.high, found.high + margin)
            )
        ranges.append(sums)
        values = output_range(stage, sums)
        is_exact &= stage.elementwise
    return ranges


def output_range(stage: Stage, sums: Interval) -> Interval:
    """The range of a stage's outputs. The activation is sampled, as it need not be monotonic."""
    if stage.activation is None:
        return sums
    points = np.vstack([np.linspace(sums.low, sums.high, 65), np.clip(0, sums.low, sums.high)])
    values = stage.activation(points)
    if not (np.abs(values) < _LARGEST).all():
        raise HwnnError("the model overflows within the input range; check --input-scale and --input-range")
    return Interval(values.min(axis=0), values.max(axis=0))


def propagate(stage: Stage, inputs: Interval) -> Interval:
    """The range of a stage's sums, by interval arithmetic."""
    middle = stage.sums((inputs.low + inputs.high) / 2)
    radius = Stage(np.abs(stage.weights), np.zeros(1)).sums(inputs.width / 2)
    return Interval(middle - radius, middle + radius)


def _search(stages: Sequence[Stage], inputs: Interval, rows: Reals, rng: np.random.Generator) -> Interval:
    """The extreme sums of the last stage, by projected gradient ascent for each neuron and direction."""
    *before, last = stages
    seen = last.sums(run(before, rows))
    directions = np.hstack([-last.weights, last.weights]).T
    cost = len(directions) * sum(stage.weights.size for stage in stages)
    starts = int(np.clip(_PRODUCTS_PER_STEP // cost, 1, _MOST_STARTS))
    best_rows = np.concatenate([seen.argmin(axis=0), seen.argmax(axis=0)])
    other_rows = rng.integers(len(rows), size=(starts - 1) * len(directions))
    points = rows[np.concatenate([best_rows, other_rows])]
    directions = np.tile(directions, (starts, 1))

    highest = np.full(len(points), -np.inf)
    for step in _STEPS:
        outputs, gradient = _outputs_and_gradient(before, points, directions)
        highest = np.maximum(highest, (outputs * directions).sum(axis=1))
        points = np.clip(points + step * inputs.width * np.sign(gradient), inputs.low, inputs.high)
    downwards, upwards = highest.reshape(starts, 2, -1).max(axis=0)
    return Interval(last.bias - downwards, last.bias + upwards)


def _outputs_and_gradient(stages: Sequence[Stage], points: Reals, directions: Reals) -> tuple[Reals, Reals]:
    """The outputs at each point, and the gradient of their dot product with that point's direction."""
    values = points
    slopes = []
    for stage in stages:
        sums = stage.sums(values)
        activation = stage.activation or np.positive
        values = activation(sums)
        # A quantiser's slope is taken over a whole level, as in a straight-through estimator.
        change = 1 if isinstance(activation, Levels) else 1e-3
        slopes.append((activation(sums + change) - values) / change)
    gradient = directions
    for stage, slope in zip(reversed(stages), reversed(slopes), strict=True):
        gradient = gradient * slope
        gradient = gradient * stage.weights if stage.elementwise else gradient @ stage.weights.T
    return values, gradient
