"""Removing dead neurons, whose weights would otherwise set the scale of the formats around them."""

from collections.abc import Sequence

import numpy as np

from hwnn.convert.intervals import Interval, output_range
from hwnn.convert.stages import RELU, Curve, Stage
from hwnn.data.notes import note

# A neuron that moves no later sum by more than this share of its range is lost in float32 rounding.
_NEGLIGIBLE = 1e-7


def without_dead_neurons(
    stages: Sequence[Stage], ranges: Sequence[Interval]
) -> tuple[list[Stage], list[Interval]]:
    """The same function over the input range, and the `ranges` of the sums that remain.

    A neuron is dead if its output is constant, or if no later neuron depends on it. Its constant joins the
    next layer's bias. A quantised layer is left as it is.
    """
    stages = list(stages)
    ranges = list(ranges)
    removed = 0
    for index in reversed(range(len(stages) - 1)):
        stage, following = stages[index : index + 2]
        if stage.elementwise or not isinstance(stage.activation, Curve):
            continue
        outputs = output_range(stage, ranges[index])
        if not following.elementwise:
            effects = np.abs(following.weights) * outputs.width[:, None]
            live = np.asarray((effects > _NEGLIGIBLE * ranges[index + 1].width).any(axis=1))
            constants = np.where(live, 0, (outputs.low + outputs.high) / 2)
            weights = np.where(live[:, None], following.weights, 0)
            live[0] |= not live.any()  # A layer needs a neuron.
            stages[index + 1] = Stage(weights[live], following.sums(constants), following.activation)
            stage = Stage(stage.weights[:, live], stage.bias[live], stage.activation)
            ranges[index] = Interval(ranges[index].low[live], ranges[index].high[live])
            removed += int((~live).sum())
        stages[index] = _zeroed(stage, ranges[index]) if stage.activation is RELU else stage
    if removed:
        note(f"Removed {removed:,} neuron(s) that change no output within the input range.")
    return stages, ranges


def without_dead_classes(scores: Stage, sums: Interval) -> Stage:
    """The same winner. A class that never wins, such as a masked one, gets a constant just below the rest."""
    floor = sums.low.max()
    can_win = sums.high >= floor
    if scores.elementwise or can_win.all():
        return scores
    if can_win.sum() == 1:
        return Stage(np.zeros_like(scores.weights), np.where(can_win, 0.0, -1.0))
    below = -(sums.width[can_win].max() or 1) / 4
    return Stage(np.where(can_win, scores.weights, 0), np.where(can_win, scores.bias - floor, below))


def _zeroed(stage: Stage, sums: Interval) -> Stage:
    """A ReLU that never fires but must stay, such as an output, gets no weights and no bias."""
    fires = sums.high > 0
    return Stage(np.where(fires, stage.weights, 0), np.where(fires, stage.bias, 0), stage.activation)
