"""Proven bounds on sums, by linear relaxation of the activations and splitting of the input range.

This is CROWN (Zhang and others, 2018), with the ReLUs' lower slopes optimised as in alpha-CROWN.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.convert.intervals import Interval, output_range, propagate, sample_points
from hwnn.convert.stages import Curve, Reals, Stage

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

    def __init__(self, stages: Sequence[Stage], inputs: Interval) -> None:
        self._stages = stages
        passes = _WORK // _work_per_pass(stages)
        self._slope_steps = _SLOPE_STEPS[: max(passes - 1, 0)]
        boxes = max(passes // (len(_SLOPE_STEPS) + 1), 1)
        self._boxes = _split(inputs, stages, min(boxes.bit_length() - 1, _MOST_SPLITS))
        self._lines: list[_Lines] = []
        self._values = self._boxes
        self._sums = self._boxes

    def next_range(self) -> Interval:
        """The range of the next stage's sums."""
        stage = self._stages[len(self._lines)]
        sums = propagate(stage, self._values)
        if self._lines and not stage.elementwise:
            highest = self._highest(np.hstack([-stage.weights, stage.weights]).T)
            downwards, upwards = np.split(highest, 2, axis=1)
            low = np.fmax(sums.low, stage.bias - downwards)
            sums = Interval(low, np.fmin(sums.high, stage.bias + upwards).clip(low))
        self._sums = sums
        return Interval(sums.low.min(axis=0), sums.high.max(axis=0))

    def accept(self, sums: Interval) -> None:
        """Take that stage's sums to lie within `sums`. If that is narrower, later bounds rest on it."""
        stage = self._stages[len(self._lines)]
        within = Interval(self._sums.low.clip(*sums), self._sums.high.clip(*sums))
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


def _work_per_pass(stages: Sequence[Stage]) -> int:
    work = _WORK_PER_SAMPLING * sum(len(stage.bias) for stage in stages)
    per_direction = _WORK_PER_LINE * len(stages[0].weights)
    for index, stage in enumerate(stages):
        if index and not stage.elementwise:
            work += 2 * len(stage.bias) * per_direction
        per_direction += stage.weights.size + _WORK_PER_LINE * len(stage.bias)
    return work


def _split(inputs: Interval, stages: Sequence[Stage], splits: int) -> Interval:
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
    return Interval(low, high)


def _enclosing_lines(stage: Stage, sums: Interval) -> _Lines:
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
