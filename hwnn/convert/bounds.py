"""The range of every neuron's sum over the input range: proven, or else searched for with a wide margin."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hwnn.convert.intervals import Interval
from hwnn.convert.relaxation import Relaxation
from hwnn.convert.stages import Curve, Levels, Reals, Stage, run

# A proven range is kept unless it passes the searched one by this many times that range, about three bits.
SEARCH_MARGIN = 8.0
_LEAST_MARGIN = 0.25
# How many times the margin may enlarge a layer's outputs, beyond what the least margin gives.
_MOST_GROWTH = 16
_STEPS = 0.5 * 0.75 ** np.arange(14)
_MOST_STARTS = 16
# Starts take turns to smooth each activation over these shares of its sum's range, times the step.
_SMOOTHING = 0.2, 2, 0.5, 0.05, 0
_TINY = float(np.finfo(float).tiny)
# Large layers get fewer starts per neuron, to stay near this many multiplications per step.
_PRODUCTS_PER_STEP = 2**26


class Bounds(NamedTuple):
    """The `ranges` of each stage's sums, and `extreme_rows` of inputs that take each sum to its ends.

    `unproven` counts the sums whose range was cut. Unless it is 0, later ranges are not proven either.
    """

    ranges: list[Interval]
    extreme_rows: Reals
    unproven: int


def find_bounds(stages: Sequence[Stage], inputs: Interval, rows: Reals, rng: np.random.Generator) -> Bounds:
    """Bounds for all inputs within `inputs`. The search starts from `rows`.

    A proven bound overestimates more with each layer. Where it would set a format far beyond what a search
    finds, it is cut.
    """
    relaxation = Relaxation(stages, inputs)
    ranges: list[Interval] = []
    extreme_rows = [np.array(inputs)]
    unproven = 0
    is_exact = True
    for index, stage in enumerate(stages):
        sums = relaxation.next_range()
        if not stage.elementwise:
            found, points = _search(stages[: index + 1], ranges, inputs, rows, rng, is_exact=is_exact)
            extreme_rows.append(points)
            curve = stage.activation
            if isinstance(curve, Curve) and not curve.saturates and not is_exact:
                cut = _affordable(curve, sums, found)
                unproven += int((cut.width < sums.width).sum())
                sums = cut
            is_exact = False
        relaxation.accept(sums)
        ranges.append(sums)
    return Bounds(ranges, np.vstack(extreme_rows), unproven)


def _affordable(curve: Curve, proven: Interval, found: Interval) -> Interval:
    """The range that sets the format of a `curve`. A steep one, such as an exponential, gets less margin."""

    def largest_output(share: float) -> float:
        return float(np.abs(curve(np.array(_tightened(proven, found, share)))).max())

    allowed = _MOST_GROWTH * largest_output(_LEAST_MARGIN)
    share = SEARCH_MARGIN
    while _LEAST_MARGIN < share < np.inf and largest_output(share) > allowed:
        share /= 2
    return _tightened(proven, found, share)


def _tightened(proven: Interval, found: Interval, share: float) -> Interval:
    """The `found` range and a `share` of it more at each end, within the `proven` one.

    A search cannot show that a sum is constant, or that a ReLU never fires, so it never cuts that far.
    """
    margin = np.where(found.width > 0, share * found.width, np.inf)
    low = np.maximum(proven.low, found.low - margin)
    high = np.minimum(proven.high, np.maximum(found.high, 0) + margin)
    return Interval(low, high)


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
