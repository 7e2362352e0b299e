"""The range of every neuron's sum over the input range: proven, or else searched for with a wide margin.

Proven bounds on sums, by linear relaxation of the activations and splitting of the input range.

This is CROWN (Zhang and others, 2018), with the ReLUs' lower slopes optimised as in alpha-CROWN.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.convert.source import (
    Box,
    Curve,
    Levels,
    Reals,
    SourceLayer,
    output_range,
    propagate,
    run,
    sample_points,
)

Mask = NDArray[np.bool_]

_SLOPE_STEPS = 0.5, 0.35, 0.25, 0.15, 0.1, 0.05
_MOST_SPLITS = 8
# The work allowed for one model's bounds, in multiplications. One plain pass is made whatever it takes.
_WORK = 2**30
# Substituting one neuron's line, and sampling its activation, take as long as this many multiplications.
_WORK_PER_LINE = 200
_WORK_PER_SAMPLING = 20_000


class _Lines(NamedTuple):
    """For each box and neuron, a line below the activation and one above it.

    Where the lower line passes through a ReLU's knee, its slope may be anything from `least` to `most`.
    """

    lower_slope: Reals
    lower_offset: Reals
    upper_slope: Reals
    upper_offset: Reals
    least: Reals
    most: Reals


class Relaxation:
    """Bounds the sums of `stages` in order: call `next_range` and then `accept` for each.

    The input range is split into boxes, as many as the work allows, and each is bounded on its own.
    """

    def __init__(self, stages: Sequence[SourceLayer], inputs: Box) -> None:
        self._stages = stages
        passes = _WORK // _work_per_pass(stages)
        self._slope_steps = _SLOPE_STEPS[: max(passes - 1, 0)]
        boxes = max(passes // (len(_SLOPE_STEPS) + 1), 1)
        self._boxes = _split(inputs, stages, min(boxes.bit_length() - 1, _MOST_SPLITS))
        self._lines: list[_Lines] = []
        self._values = self._boxes
        self._sums = self._boxes

    def next_range(self) -> Box:
        """The range of the next stage's sums."""
        stage = self._stages[len(self._lines)]
        sums = propagate(stage, self._values)
        if self._lines and not stage.elementwise:
            highest = self._highest(np.hstack([-stage.weights, stage.weights]).T)
            downwards, upwards = np.split(highest, 2, axis=1)
            low = np.fmax(sums.low, stage.bias - downwards)
            sums = Box(low, np.fmin(sums.high, stage.bias + upwards).clip(low))
        self._sums = sums
        return Box(sums.low.min(axis=0), sums.high.max(axis=0))

    def accept(self, sums: Box) -> None:
        """Take that stage's sums to lie within `sums`. If that is narrower, later bounds rest on it."""
        stage = self._stages[len(self._lines)]
        within = Box(self._sums.low.clip(*sums), self._sums.high.clip(*sums))
        self._lines.append(_enclosing_lines(stage, within))
        self._values = output_range(stage, within)

    def _highest(self, directions: Reals) -> Reals:
        """For each box and direction, an upper bound on its dot product with the latest outputs."""
        slopes = [lines.lower_slope for lines in self._lines]
        highest, corners, uses_lower = self._substitute(directions, slopes)
        has_knees = any((lines.least < lines.most).any() for lines in self._lines)
        for step in self._slope_steps if has_knees else ():
            slopes = self._improved(slopes, corners, uses_lower, step)
            bound, corners, uses_lower = self._substitute(directions, slopes)
            highest = np.fmin(highest, bound)
        return highest

    def _substitute(self, directions: Reals, slopes: Sequence[Reals]) -> tuple[Reals, Reals, list[Mask]]:
        """Replace each activation by a line, back to the inputs. `slopes` are the lower lines'.

        Returns the bounds, the corners of the boxes that reach them, and where each stage took a lower line.
        """
        factors = directions[None]
        total = np.zeros(1)
        uses_lower = []
        for index, lines in reversed(list(enumerate(self._lines))):
            stage = self._stages[index]
            is_lower = factors < 0
            offsets = np.where(is_lower, lines.lower_offset, lines.upper_offset)
            total = total + np.einsum("...n,...n", factors, offsets)
            factors = factors * np.where(is_lower, slopes[index], lines.upper_slope)
            total = total + factors @ stage.bias
            factors = factors * stage.weights if stage.elementwise else factors @ stage.weights.T
            uses_lower.append(is_lower)
        corners = np.where(factors < 0, self._boxes.low[:, None], self._boxes.high[:, None])
        return total + np.einsum("...n,...n", factors, corners), corners, uses_lower[::-1]

    def _improved(
        self, slopes: Sequence[Reals], corners: Reals, uses_lower: Sequence[Mask], step: float
    ) -> list[Reals]:
        """One step of descent. A steeper lower line is tighter if its sum at the corner is above 0."""
        improved = []
        values = corners
        for stage, lines, slope, is_lower in zip(self._stages, self._lines, slopes, uses_lower, strict=False):
            sums = stage.sums(values)
            lower = slope * sums + lines.lower_offset
            values = np.where(is_lower, lower, lines.upper_slope * sums + lines.upper_offset)
            improved.append((slope + step * np.sign(sums)).clip(lines.least, lines.most))
        return improved


def _work_per_pass(stages: Sequence[SourceLayer]) -> int:
    work = _WORK_PER_SAMPLING * sum(len(stage.bias) for stage in stages)
    per_direction = _WORK_PER_LINE * len(stages[0].weights)
    for index, stage in enumerate(stages):
        if index and not stage.elementwise:
            work += 2 * len(stage.bias) * per_direction
        per_direction += stage.weights.size + _WORK_PER_LINE * len(stage.bias)
    return work


def _split(inputs: Box, stages: Sequence[SourceLayer], splits: int) -> Box:
    """Boxes that cover `inputs`, one a row. Each split halves the input that moves the first sums most."""
    first = stages[0]
    effects = inputs.width * np.abs(first.weights).reshape(len(first.weights), -1).sum(axis=1)
    low = np.array([inputs.low], float)
    high = np.array([inputs.high], float)
    for _ in range(splits):
        chosen = np.arange(len(effects)) == effects.argmax()
        effects[chosen] /= 2
        middle = (low + high) / 2
        low = np.vstack([low, np.where(chosen, middle, low)])
        high = np.vstack([np.where(chosen, middle, high), high])
    return Box(low, high)


def _enclosing_lines(stage: SourceLayer, sums: Box) -> _Lines:
    """Lines that hold over `sums`, with an axis for the directions between the boxes and the neurons."""
    activation = stage.activation or np.positive
    low, high = sums
    chord = (activation(high) - activation(low)) / np.where(high > low, sums.width, 1)
    if isinstance(activation, Curve) and activation.relu and activation.relu.leak < 1:
        has_knee = (low < 0) & (high > 0)
        leak = activation.relu.leak
        one_side = np.where(high > 0, 1.0, leak)
        upper_slope = np.where(has_knee, chord, one_side)
        lines = (
            np.where(has_knee & (high < -low), leak, one_side),
            np.zeros_like(low),
            upper_slope,
            np.where(has_knee, high * (1 - chord), 0),
            np.where(has_knee, leak, one_side),
            one_side,
        )
    else:
        points = sample_points(sums)
        distances = activation(points) - chord * points
        # Between two samples, a rising curve or a staircase strays from them by no more than this.
        slack = (np.abs(chord) * np.diff(points, axis=0)).max(axis=0)
        lines = chord, distances.min(axis=0) - slack, chord, distances.max(axis=0) + slack, chord, chord
    return _Lines(*(each[:, None] for each in lines))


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

    ranges: list[Box]
    extreme_rows: Reals
    unproven: int


def find_bounds(stages: Sequence[SourceLayer], inputs: Box, rows: Reals, rng: np.random.Generator) -> Bounds:
    """Bounds for all inputs within `inputs`. The search starts from `rows`.

    A proven bound overestimates more with each layer. Where it would set a format far beyond what a search
    finds, it is cut.
    """
    relaxation = Relaxation(stages, inputs)
    ranges: list[Box] = []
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


def _affordable(curve: Curve, proven: Box, found: Box) -> Box:
    """The range that sets the format of a `curve`. A steep one, such as an exponential, gets less margin."""

    def largest_output(share: float) -> float:
        return float(np.abs(curve(np.array(_tightened(proven, found, share)))).max())

    allowed = _MOST_GROWTH * largest_output(_LEAST_MARGIN)
    share = SEARCH_MARGIN
    while _LEAST_MARGIN < share < np.inf and largest_output(share) > allowed:
        share /= 2
    return _tightened(proven, found, share)


def _tightened(proven: Box, found: Box, share: float) -> Box:
    """The `found` range and a `share` of it more at each end, within the `proven` one.

    A search cannot show that a sum is constant, or that a ReLU never fires, so it never cuts that far.
    """
    margin = np.where(found.width > 0, share * found.width, np.inf)
    low = np.maximum(proven.low, found.low - margin)
    high = np.minimum(proven.high, np.maximum(found.high, 0) + margin)
    return Box(low, high)


def _search(
    stages: Sequence[SourceLayer],
    ranges: Sequence[Box],
    inputs: Box,
    rows: Reals,
    rng: np.random.Generator,
    *,
    is_exact: bool,
) -> tuple[Box, Reals]:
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
    return Box(last.bias - downwards, last.bias + upwards), best_points[winners]


def _outputs_and_gradient(
    stages: Sequence[SourceLayer], blurs: Sequence[Reals], points: Reals, directions: Reals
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
