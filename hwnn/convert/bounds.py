"""Range analysis: bounds on every neuron's sum over the whole input range, so that no format overflows.

Interval bound propagation gives a first bound. CROWN (Zhang and others, 2018) tightens it by linear
relaxation of the activations, with the input range split into boxes and the ReLUs' lower slopes optimised as
in alpha-CROWN. Proven bounds still loosen with depth, so projected gradient ascent also searches for each
sum's real extremes, and a bound that lies far beyond those is cut. A convolutional model is too large for
CROWN, so it has only interval bounds and the search, with one range per channel.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hwnn.convert.map_stages import MapStage
from hwnn.convert.source import (
    LINEAR,
    RELU,
    Box,
    Nonlinearity,
    SourceActivation,
    SourceQuantiser,
    SourceStage,
    affordable_rows,
    count_weights,
    is_convolutional,
    rows_per_block,
    run,
)
from hwnn.errors import HwnnError
from hwnn.train.arrays import Indices, Mask, Reals

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_TINY = float(np.finfo(float).tiny)
# An activation is sampled evenly over its range, and also near 0, where it bends however wide the range is.
_EVEN_SAMPLES = 65
_SAMPLES_NEAR_ZERO = np.linspace(-4, 4, 33)

# CROWN: the step sizes that optimise the slopes, and how often the input range may be halved.
_SLOPE_STEPS = 0.5, 0.35, 0.25, 0.15, 0.1, 0.05
_MAX_SPLITS = 8
# The work allowed for one model's bounds, in multiplications. One plain pass is made whatever it takes.
_MAX_WORK = 2**30
# Substituting one neuron's line, and sampling its activation, take as long as this many multiplications.
_WORK_PER_LINE = 200
_WORK_PER_SAMPLING = 20_000

# A proven range is kept unless it passes the searched one by this many times that range, about three bits.
SEARCH_MARGIN = 8.0
_MIN_MARGIN = 0.25
# How many times the margin may enlarge a layer's outputs, beyond what the minimum margin gives.
_MAX_GROWTH = 16
# Gradient ascent: its step sizes as shares of the input range, and its starting points per neuron.
_ASCENT_STEPS = 0.5 * 0.75 ** np.arange(14)
_MAX_STARTS = 16
# Starts take turns to smooth each activation over these shares of its sum's range, times the step.
_SMOOTHING = 0.2, 2, 0.5, 0.05, 0
# Large layers get fewer starts per neuron, to stay near this many multiplications per step.
_PRODUCTS_PER_STEP = 2**26
# In a convolutional model: the multiplications and the fewest steps of each stage's search, how far its first
# step smooths the activations, and the margin. A larger one would widen every feature map.
_PRODUCTS_PER_SEARCH = 2**31
_MIN_ASCENT_STEPS = 7
_GRAPH_SMOOTHING = 2
_GRAPH_MARGIN = 0.5


def propagate(stage: SourceStage, inputs: Box) -> Box:
    """Bound a stage's sums by interval arithmetic."""
    middle = stage.sums((inputs.low + inputs.high) / 2)
    radius = SourceStage(np.abs(stage.weights), np.zeros(1)).sums(inputs.width / 2)
    return Box(middle - radius, middle + radius)


def output_range(stage: SourceStage, sums: Box) -> Box:
    """Return the range of a stage's outputs. The activation is sampled, as it need not be monotonic."""
    if stage.activation is None:
        return sums
    values = stage.activation(_sample_points(sums))
    if not (np.abs(values) < _FLOAT32_MAX).all():
        raise HwnnError(
            "the model overflows within the input range; check --input-scale and --input-range, "
            "and keep any divisor or logarithm's argument away from 0"
        )
    return Box(values.min(axis=0), values.max(axis=0))


def _sample_points(sums: Box) -> Reals:
    """Return points that cover each range, rising along a new first axis."""
    near_zero = np.moveaxis(np.clip(_SAMPLES_NEAR_ZERO, sums.low[..., None], sums.high[..., None]), -1, 0)
    return np.sort(np.concatenate([np.linspace(sums.low, sums.high, _EVEN_SAMPLES), near_zero]), axis=0)


class _LinearBounds(NamedTuple):
    """A line below an activation and one above it. Each array has the shape (boxes, 1, neurons).

    A ReLU whose sum can take both signs is *unstable*. Its lower line passes through the origin, with any
    slope from `min_slope` to `max_slope`.
    """

    lower_slope: Reals
    lower_offset: Reals
    upper_slope: Reals
    upper_offset: Reals
    min_slope: Reals
    max_slope: Reals


class Relaxation:
    """Bounds the sums of `stages` by CROWN. Call `next_range` and then `accept` for each stage in order.

    The range of the `inputs` is split into as many boxes as the work allows, and each is bounded separately.
    """

    def __init__(self, stages: Sequence[SourceStage], inputs: Box) -> None:
        self._stages = stages
        passes = _MAX_WORK // _work_per_pass(stages)
        self._slope_steps = _SLOPE_STEPS[: max(passes - 1, 0)]
        boxes = max(passes // (len(_SLOPE_STEPS) + 1), 1)
        self._boxes = _split(inputs, stages[0], min(boxes.bit_length() - 1, _MAX_SPLITS))
        self._lines: list[_LinearBounds] = []
        self._values = self._boxes
        self._sums = self._boxes

    def next_range(self) -> Box:
        """Return the range of the next stage's sums."""
        stage = self._stages[len(self._lines)]
        sums = propagate(stage, self._values)
        if self._lines and not stage.elementwise:
            downwards, upwards = np.split(self._upper_bounds(_directions(stage)), 2, axis=1)
            low = np.fmax(sums.low, stage.bias - downwards)
            sums = Box(low, np.fmin(sums.high, stage.bias + upwards).clip(low))
        self._sums = sums
        return Box(sums.low.min(axis=0), sums.high.max(axis=0))

    def accept(self, sums: Box) -> None:
        """Assume that the stage's sums lie within `sums`. If that is narrower, later bounds depend on it."""
        stage = self._stages[len(self._lines)]
        within = Box(self._sums.low.clip(*sums), self._sums.high.clip(*sums))
        self._values = output_range(stage, within)
        self._lines.append(_relax(stage, within))

    def _upper_bounds(self, directions: Reals) -> Reals:
        """Bound, in each box, the dot product of each direction with the latest stage's outputs."""
        slopes = [lines.lower_slope for lines in self._lines]
        best, corners, uses_lower = self._back_substitute(directions, slopes)
        has_unstable = any((lines.min_slope < lines.max_slope).any() for lines in self._lines)
        for step in self._slope_steps if has_unstable else ():
            slopes = self._improved_slopes(slopes, corners, uses_lower, step)
            bounds, corners, uses_lower = self._back_substitute(directions, slopes)
            best = np.fmin(best, bounds)
        return best

    def _back_substitute(self, directions: Reals, slopes: Sequence[Reals]) -> tuple[Reals, Reals, list[Mask]]:
        """Replace each activation by a line, back to the inputs. `slopes` are those of the lower lines.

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
            (factors,) = stage.backward(factors)
            uses_lower.append(is_lower)
        corners = np.where(factors < 0, self._boxes.low[:, None], self._boxes.high[:, None])
        return total + np.einsum("...n,...n", factors, corners), corners, uses_lower[::-1]

    def _improved_slopes(
        self, slopes: Sequence[Reals], corners: Reals, uses_lower: Sequence[Mask], step: float
    ) -> list[Reals]:
        """Take one step of descent. A steeper lower line is tighter if its sum at the corner is above 0."""
        improved = []
        values = corners
        for stage, lines, slope, is_lower in zip(self._stages, self._lines, slopes, uses_lower, strict=False):
            sums = stage.sums(values)
            lower = slope * sums + lines.lower_offset
            upper = lines.upper_slope * sums + lines.upper_offset
            values = np.where(is_lower, lower, upper)
            improved.append((slope + step * np.sign(sums)).clip(lines.min_slope, lines.max_slope))
        return improved


def _directions(stage: SourceStage) -> Reals:
    """Return the vectors to maximise along, one per row: each neuron's negated weights, then its weights."""
    return np.hstack([-stage.weights, stage.weights]).T


def _work_per_pass(stages: Sequence[SourceStage]) -> int:
    work = _WORK_PER_SAMPLING * sum(len(stage.bias) for stage in stages)
    per_direction = _WORK_PER_LINE * len(stages[0].weights)
    for index, stage in enumerate(stages):
        if index and not stage.elementwise:
            work += 2 * len(stage.bias) * per_direction
        per_direction += stage.weights.size + _WORK_PER_LINE * len(stage.bias)
    return work


def _split(inputs: Box, first: SourceStage, splits: int) -> Box:
    """Cover `inputs` with boxes, one per row. Each split halves the input that moves the first sums most."""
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


def _relax(stage: SourceStage, sums: Box) -> _LinearBounds:
    """Return lines that enclose the stage's activation over `sums`."""
    activation = stage.activation or np.positive
    low, high = sums
    chord = (activation(high) - activation(low)) / np.where(high > low, sums.width, 1)
    if isinstance(activation, SourceActivation) and activation.relu and activation.relu.leak < 1:
        is_unstable = (low < 0) & (high > 0)
        leak = activation.relu.leak
        slope_at_high = np.where(high > 0, 1.0, leak)
        lines = _LinearBounds(
            lower_slope=np.where(is_unstable & (high < -low), leak, slope_at_high),
            lower_offset=np.zeros_like(low),
            upper_slope=np.where(is_unstable, chord, slope_at_high),
            upper_offset=np.where(is_unstable, high * (1 - chord), 0),
            min_slope=np.where(is_unstable, leak, slope_at_high),
            max_slope=slope_at_high,
        )
    else:
        points = _sample_points(sums)
        distances = activation(points) - chord * points
        # Between two samples, a rising curve or a staircase departs from them by no more than this.
        slack = (np.abs(chord) * np.diff(points, axis=0)).max(axis=0)
        lower_offset = distances.min(axis=0) - slack
        upper_offset = distances.max(axis=0) + slack
        lines = _LinearBounds(chord, lower_offset, chord, upper_offset, chord, chord)
    return _LinearBounds(*(array[:, None] for array in lines))


class SumBounds(NamedTuple):
    """The result of `find_bounds`.

    Attributes
    ----------
    ranges : list of Box
        The range of each stage's sums.
    extreme_rows : array
        Inputs that take each sum to the extremes that the search found.
    unproven : int
        The number of sums whose range was cut. Unless it is 0, later ranges are not proven either.
    """

    ranges: list[Box]
    extreme_rows: Reals
    unproven: int


def find_bounds(
    stages: Sequence[SourceStage], inputs: Box, rows: Reals, rng: np.random.Generator
) -> SumBounds:
    """Bound every sum for all inputs within `inputs`. The search for extremes starts from `rows`."""
    if is_convolutional(stages):
        return _graph_bounds(stages, inputs, rows)
    relaxation = Relaxation(stages, inputs)
    ranges: list[Box] = []
    extreme_rows = [np.array(inputs)]
    unproven = 0
    is_exact = True  # Up to the first weighted stage, interval arithmetic is exact.
    for index, stage in enumerate(stages):
        sums = relaxation.next_range()
        if not stage.elementwise:
            found, points = _search(stages[: index + 1], ranges, inputs, rows, rng, is_exact=is_exact)
            extreme_rows.append(points)
            activation = stage.activation
            if isinstance(activation, SourceActivation) and not activation.saturates and not is_exact:
                cut = _range_for_format(activation, sums, found)
                unproven += int((cut.width < sums.width).sum())
                sums = cut
            is_exact = False
        relaxation.accept(sums)
        ranges.append(sums)
    return SumBounds(ranges, np.vstack(extreme_rows), unproven)


def _graph_bounds(stages: Sequence[SourceStage], inputs: Box, rows: Reals) -> SumBounds:
    """Bound the sums of each neuron or channel of a convolutional model.

    Interval bounds grow by several bits with each convolution, so they are cut close to what a search finds.
    """
    ranges: list[Box] = []
    outputs = {-1: inputs}
    extreme_rows = [np.array(inputs)]
    unproven = 0
    is_exact = True  # Up to the first weighted stage, interval arithmetic is exact.
    for index, stage in enumerate(stages):
        operands = [outputs[source] for source in stage.reads(index)]
        if isinstance(stage, MapStage):
            sums = propagate(stage.kernel, _gathered_range(stage, operands))
        else:
            sums = propagate(stage, Box(*(np.resize(end, len(stage.weights)) for end in operands[0])))
        activation = stage.activation
        is_unbounded = isinstance(activation, SourceActivation) and not activation.saturates
        only_pools = isinstance(stage, MapStage) and stage.gathering.operation in ("max", "mean")
        if is_unbounded and not is_exact and not only_pools:
            found, points = _graph_search(stages[: index + 1], inputs, rows)
            extreme_rows.append(points)
            cut = _with_margin(sums, found, _GRAPH_MARGIN)
            unproven += int((cut.width < sums.width).sum())
            sums = cut
        is_exact &= stage.elementwise
        ranges.append(sums)
        outputs[index] = output_range(stage, sums)
    return SumBounds(ranges, np.vstack(extreme_rows), unproven)


def _gathered_range(stage: MapStage, operands: Sequence[Box]) -> Box:
    """Return the range of what a stage gathers at any position, given its operands' ranges."""
    gathering = stage.gathering
    ends = [np.reshape(box, (-1, gathering.geometry.channels)) for box in operands]
    if gathering.operation == "add":
        first, second = (gain * each for gain, each in zip(gathering.gains, ends, strict=True))
        return Box(first.min(axis=0) + second.min(axis=0), first.max(axis=0) + second.max(axis=0))
    values = ends[0]
    if gathering.operation == "patch":
        if gathering.pads_with_values:
            values = np.vstack([values, np.broadcast_to(gathering.padding, values.shape[1])])
        values = np.tile(values, gathering.taps)
    return Box(values.min(axis=0), values.max(axis=0))


def _graph_search(stages: Sequence[SourceStage], inputs: Box, rows: Reals) -> tuple[Box, Reals]:
    """Return the extreme sums of each channel of the last stage, and the inputs that give them.

    This is projected gradient ascent from the best of `rows`, at whichever position has the extreme sum.
    A ReLU's format does not depend on its lowest sums, so those are only taken from the `rows`.
    """
    *before, last = stages
    channels = len(last.bias)
    stages = [*before, replace(last, activation=LINEAR)]
    affordable = affordable_rows(stages, _PRODUCTS_PER_SEARCH, 1, _PRODUCTS_PER_SEARCH)
    rows = rows[:: len(rows) // max(affordable // 4, _MAX_STARTS) + 1]
    sums = run(stages, rows).reshape(len(rows), -1, channels)
    # Each search maximises a channel's sum, and then each maximises its negated sum.
    extremes = np.hstack([sums.max(axis=1), -sums.min(axis=1)])
    count = channels if last.activation is RELU else 2 * channels
    # A step runs the model forwards and backwards.
    passes = affordable // (2 * count)
    steps = np.clip(passes, _MIN_ASCENT_STEPS, len(_ASCENT_STEPS))
    starts = np.clip(passes // steps, 1, min(_MAX_STARTS // 2, len(rows)))
    best_rows = np.argsort(-extremes[:, :count], axis=0)[:starts].ravel()
    searches = np.tile(np.arange(count), starts)
    points = rows[best_rows]
    best = extremes[best_rows, searches]
    for block in np.array_split(np.arange(len(points)), -(-len(points) // rows_per_block(stages))):
        current = points[block]
        for step in np.geomspace(_ASCENT_STEPS[0], _ASCENT_STEPS[len(_ASCENT_STEPS) // 2], steps):
            objective, gradient = _extreme_and_gradient(
                stages, current, searches[block], step * _GRAPH_SMOOTHING
            )
            improved = objective > best[block]
            best[block[improved]] = objective[improved]
            points[block[improved]] = current[improved]
            current = np.clip(current + step * inputs.width * np.sign(gradient), inputs.low, inputs.high)
    winners = best.reshape(starts, count).argmax(axis=0) * count + np.arange(count)
    found = extremes.max(axis=0)
    found[:count] = best[winners]
    return Box(-found[channels:], found[:channels]), points[winners]


def _extreme_and_gradient(
    stages: Sequence[SourceStage], points: Reals, searches: Indices, smoothing: float
) -> tuple[Reals, Reals]:
    """Return the objective of each of the `searches` at its point, and the gradient of that.

    Each activation's slope is averaged over `smoothing` times the spread of its sums.
    """
    channels = len(stages[-1].bias)
    operands: list[list[Reals]] = []
    slopes = []
    values = {-1: points}
    for index, stage in enumerate(stages):
        operands.append([values[source] for source in stage.reads(index)])
        sums = stage.sums(*operands[index])
        values[index] = (stage.activation or LINEAR)(sums)
        slopes.append(_smoothed_slopes(stage.activation, sums, values[index], smoothing * sums.std()))

    each = np.arange(len(points))
    signs = np.where(searches < channels, 1, -1)
    by_position = sums.reshape(len(points), -1, channels)
    objectives = by_position[each, :, searches % channels] * signs[:, None]
    directions = np.zeros_like(by_position)
    directions[each, objectives.argmax(axis=1), searches % channels] = signs
    gradients = {len(stages) - 1: directions.reshape(len(points), -1)}
    for index, stage in reversed(list(enumerate(stages))):
        if index in gradients:  # The last stage need not depend on every earlier branch.
            parts = stage.backward(gradients.pop(index) * slopes[index], *operands[index])
            for source, part in zip(stage.reads(index), parts, strict=True):
                gradients[source] = gradients.get(source, 0) + part
    return objectives.max(axis=1), gradients[-1]


def _range_for_format(activation: SourceActivation, proven: Box, found: Box) -> Box:
    """Return the range that sets a format. A steep activation, such as an exponential, gets less margin."""

    def largest_output(margin: float) -> float:
        return float(np.abs(activation(np.array(_with_margin(proven, found, margin)))).max())

    allowed = _MAX_GROWTH * largest_output(_MIN_MARGIN)
    margin = SEARCH_MARGIN
    while _MIN_MARGIN < margin < np.inf and largest_output(margin) > allowed:
        margin /= 2
    return _with_margin(proven, found, margin)


def _with_margin(proven: Box, found: Box, margin: float) -> Box:
    """Widen the `found` range at each end by `margin` times its width, within the `proven` one.

    A search cannot show that a sum is constant, or that a ReLU never fires, so it never cuts that far.
    """
    extra = np.where(found.width > 0, margin * found.width, np.inf)
    low = np.maximum(proven.low, found.low - extra)
    high = np.minimum(proven.high, np.maximum(found.high, 0) + extra)
    return Box(low, high)


def _search(
    stages: Sequence[SourceStage],
    ranges: Sequence[Box],
    inputs: Box,
    rows: Reals,
    rng: np.random.Generator,
    *,
    is_exact: bool,
) -> tuple[Box, Reals]:
    """Return the last stage's extreme sums, and the inputs that give them. `ranges` are the earlier stages'.

    This is projected gradient ascent for each neuron and direction. In the first weighted stage, whose
    bounds are exact, one step leads to the right corner.
    """
    *before, last = stages
    sums = last.sums(run(before, rows))
    directions = _directions(last)
    cost = len(directions) * count_weights(stages)
    starts = 1 if is_exact else int(np.clip(_PRODUCTS_PER_STEP // cost, 1, _MAX_STARTS))
    best_rows = np.concatenate([sums.argmin(axis=0), sums.argmax(axis=0)])
    random_rows = rng.integers(len(rows), size=(starts - 1) * len(directions))
    points = rows[np.concatenate([best_rows, random_rows])]
    directions = np.tile(directions, (starts, 1))
    smoothing = np.resize(_SMOOTHING, starts).repeat(len(best_rows))[:, None]

    best = np.full(len(points), -np.inf)
    best_points = points.copy()
    for step in (1, 0) if is_exact else _ASCENT_STEPS:
        blurs = [smoothing * step * box.width for box in ranges]
        outputs, gradient = _outputs_and_gradient(before, blurs, points, directions)
        objective = (outputs * directions).sum(axis=1)
        improved = objective > best
        best[improved] = objective[improved]
        best_points[improved] = points[improved]
        points = np.clip(points + step * inputs.width * np.sign(gradient), inputs.low, inputs.high)
    by_start = best.reshape(starts, -1)
    downwards, upwards = by_start.max(axis=0).reshape(2, -1)
    winners = by_start.argmax(axis=0) * by_start.shape[1] + np.arange(by_start.shape[1])
    return Box(last.bias - downwards, last.bias + upwards), best_points[winners]


def _outputs_and_gradient(
    stages: Sequence[SourceStage], blurs: Sequence[Reals], points: Reals, directions: Reals
) -> tuple[Reals, Reals]:
    """Return the outputs at each point, and the gradient of their dot product with that point's direction."""
    values = points
    slopes = []
    for stage, blur in zip(stages, blurs, strict=True):
        sums = stage.sums(values)
        values = (stage.activation or np.positive)(sums)
        slopes.append(_smoothed_slopes(stage.activation, sums, values, blur))
    gradient = directions
    for stage, slope in zip(reversed(stages), reversed(slopes), strict=True):
        (gradient,) = stage.backward(gradient * slope)
    return values, gradient


def _smoothed_slopes(activation: Nonlinearity | None, sums: Reals, values: Reals, blur: Reals) -> Reals:
    """Return slopes averaged over about `blur`, so that a neuron on a flat part still has a gradient."""
    if activation is None:
        return np.ones_like(sums)
    if isinstance(activation, SourceActivation) and activation.relu:
        leak = activation.relu.leak
        firing = (1 + sums / np.sqrt(sums**2 + blur**2 + _TINY)) / 2
        return np.asarray(leak + (1 - leak) * firing)
    # A quantiser's slope is taken over at least a level, as in a straight-through estimator.
    min_change = 1 if isinstance(activation, SourceQuantiser) else 1e-3
    # Activations are flat, if anywhere, far from 0, so the difference is taken towards it.
    change = np.copysign(np.maximum(blur, min_change), -sums)
    return np.asarray((activation(sums + change) - values) / change)
