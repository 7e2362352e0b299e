"""Gradient descent, by Adam."""

from dataclasses import dataclass

import numpy as np

from hwnn.train.mlp import Mlp
from hwnn.train.scaling import Floats

_MASK_ROWS = 2048


@dataclass(frozen=True)
class TrainingSchedule:
    """Adam for `steps` batches, at a rate that falls from `rate` to zero, with penalties on the weights.

    `dropout` is the share of the inputs that each batch hides.
    """

    steps: int
    batch: int
    rate: float
    l1: float
    l2: float
    dropout: float = 0


def descend(
    net: Mlp,
    inputs: Floats,
    targets: Floats,
    schedule: TrainingSchedule,
    rng: np.random.Generator,
    *,
    classes: bool,
) -> None:
    """Train `net` in place. Of two classes the first keeps a score of zero, which needs no hardware."""
    parameters = net.parameters
    gradient, mean, square, rates, is_weight = np.zeros((5, len(parameters)), np.float32)
    views = net.views(gradient)
    for weights, bias, marks in zip(*net.views(rates), net.views(is_weight)[0], strict=True):
        weights[:], bias[:], marks[:] = min(1, (64 / len(weights)) ** 0.5), 1, 1
    if classes and targets.shape[1] == 2:
        weights, bias = (layers[-1] for layers in net.views(rates))
        weights[:, 0] = bias[0] = 0
    net.views(rates)[0][0][np.ptp(inputs, axis=0) == 0] = 0
    parameters[rates == 0] = 0
    l1, l2 = is_weight * schedule.l1, is_weight * schedule.l2

    # Drawing a mask takes as long as a step, so each batch takes a random stretch of one long mask.
    draws = rng.random((_MASK_ROWS if schedule.dropout else 0, inputs.shape[1]), np.float32)
    masks = (draws >= schedule.dropout).astype(np.float32) / (1 - schedule.dropout)

    order = np.empty(0, np.intp)
    for step in range(schedule.steps):
        if len(order) < schedule.batch:
            order = rng.permutation(len(inputs))
        rows, order = order[: schedule.batch], order[schedule.batch :]
        batch = inputs.take(rows, axis=0)
        if schedule.dropout:
            batch *= masks[rng.integers(_MASK_ROWS - len(rows)) :][: len(rows)]
        net.gradient(batch, targets.take(rows, axis=0), views, classes=classes)
        gradient += l1 * np.sign(parameters) + l2 * parameters + 1e-15  # Never subnormal.
        track_moments(mean, square, gradient)
        rate = schedule.rate * min((step + 1) / 20, 1) * (1 - step / schedule.steps)
        parameters -= rates * mean * rate / (np.sqrt(square) + 1e-8)


def track_moments(mean: Floats, square: Floats, gradient: Floats) -> None:
    """Move Adam's running means of the gradient and of its square, in place."""
    mean += 0.1 * (gradient - mean)
    square += 0.01 * (gradient * gradient - square)
