"""The range of every neuron's sum over the input range: interval bounds, tightened by gradient ascent."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hwnn.convert.stages import Curve, Levels, Reals, Stage, run
from hwnn.errors import HwnnError

# A search can miss the true extreme, so its range is widened by this share of itself at each end.
_SEARCH_MARGIN = 0.25
_STEPS = 0.5 * 0.75 ** np.arange(14)
_MOST_STARTS = 16
# Starts take turns to smooth each activation over these shares of its sum's range, times the step.
_SMOOTHING = 0.2, 2, 0.5, 0.05, 0
_TINY = float(np.finfo(float).tiny)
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


class Bounds(NamedTuple):
    """The `ranges` of each stage's sums, and `extreme_rows` of inputs that take each sum to its ends."""

    ranges: list[Interval]
    extreme_rows: Reals


def find_bounds(stages: Sequence[Stage], inputs: Interval, rows: Reals, rng: np.random.Generator) -> Bounds:
    """Bounds for all inputs within `inputs`. The search starts from `rows`.

    Interval arithmetic is exact for the first weighted layer, and overestimates more with each later one.
    So where the sums set a format, their range is cut to what a search finds, plus a margin.
    """
    ranges: list[Interval] = []
    extreme_rows = [np.array(inputs)]
    values = inputs
    is_exact = True
    for index, stage in enumerate(stages):
        sums = propagate(stage, values)
        if not stage.elementwise:
            found, points = _search(stages[: index + 1], ranges, inputs, rows, rng, is_exact=is_exact)
            extreme_rows.append(points)
            sets_a_format = isinstance(stage.activation, Curve) and not stage.activation.saturates
            if sets_a_format and not is_exact:
                sums = _tightened(sums, found)
            is_exact = False
        ranges.append(sums)
        values = output_range(stage, sums)
    return Bounds(ranges, np.vstack(extreme_rows))


def _tightened(proven: Interval, found: Interval) -> Interval:
    """The `found` range and its margin, within the `proven` one.

    A search cannot show that a sum is constant, or that a ReLU never fires, so it never cuts that far.
    """
    margin = np.where(found.width > 0, _SEARCH_MARGIN * found.width, np.inf)
    low = np.maximum(proven.low, found.low - margin)
    high = np.minimum(proven.high, np.maximum(found.high, 0) + margin)
    return Interval(low, high)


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


def _search(
    stages: Sequence[Stage],
    ranges: Sequence[Interval],
    inputs: Interval,
    rows: Reals,
    rng: np.random.Generator,
    *,
    is_exact: bool,
) -> tuple[Interval, Reals]:
    """The last stage's extreme sums, and the inputs that give them. `ranges` are the earlier stages'.

    This is projected gradient ascent for each neuron and direction. In the first weighted layer, whose
    bounds are exact, one step leads to the right corner.
    """
    *before, last = stages
    seen = last.sums(run(before, rows))
    directions = np.hstack([-last.weights, last.weights]).T
    cost = len(directions) * sum(stage.weights.size for stage in stages)
    starts = 1 if is_exact else int(np.clip(_PRODUCTS_PER_STEP // cost, 1, _MOST_STARTS))
    best_rows = np.concatenate([seen.argmin(axis=0), seen.argmax(axis=0)])
    other_rows = rng.integers(len(rows), size=(starts - 1) * len(directions))
    points = rows[np.concatenate([best_rows, other_rows])]
    directions = np.tile(directions, (starts, 1))
    smoothing = np.resize(_SMOOTHING, starts).repeat(len(best_rows))[:, None]

    highest = np.full(len(points), -np.inf)
    best_points = points.copy()
    for step in (1, 0) if is_exact else _STEPS:
        blurs = [smoothing * step * each.width for each in ranges]
        outputs, gradient = _outputs_and_gradient(before, blurs, points, directions)
        heights = (outputs * directions).sum(axis=1)
        improved = heights > highest
        highest[improved] = heights[improved]
        best_points[improved] = points[improved]
        points = np.clip(points + step * inputs.width * np.sign(gradient), inputs.low, inputs.high)
    by_start = highest.reshape(starts, -1)
    downwards, upwards = by_start.max(axis=0).reshape(2, -1)
    winners = by_start.argmax(axis=0) * by_start.shape[1] + np.arange(by_start.shape[1])
    return Interval(last.bias - downwards, last.bias + upwards), best_points[winners]


def _outputs_and_gradient(
    stages: Sequence[Stage], blurs: Sequence[Reals], points: Reals, directions: Reals
) -> tuple[Reals, Reals]:
    """The outputs at each point, and the gradient of their dot product with that point's direction."""
    values = points
    slopes = []
    for stage, blur in zip(stages, blurs, strict=True):
        sums = stage.sums(values)
        values = (stage.activation or np.positive)(sums)
        slopes.append(_slopes(stage.activation, sums, values, blur))
    gradient = directions
    for stage, slope in zip(reversed(stages), reversed(slopes), strict=True):
        gradient = gradient * slope
        gradient = gradient * stage.weights if stage.elementwise else gradient @ stage.weights.T
    return values, gradient


def _slopes(activation: Curve | Levels | None, sums: Reals, values: Reals, blur: Reals) -> Reals:
    """The activation's slopes, smoothed over `blur`, so that a neuron on a flat part still has a gradient."""
    if activation is None:
        return np.ones_like(sums)
    if isinstance(activation, Curve) and activation.relu:
        leak = activation.relu.leak
        firing = (1 + sums / np.sqrt(sums**2 + blur**2 + _TINY)) / 2
        return np.asarray(leak + (1 - leak) * firing)
    # A quantiser's slope is taken over at least a level, as in a straight-through estimator.
    least = 1 if isinstance(activation, Levels) else 1e-3
    # Activations are flat, if anywhere, far from 0, so the difference is taken towards it.
    change = np.copysign(np.maximum(blur, least), -sums)
    return np.asarray((activation(sums + change) - values) / change)
