"""The float network: its size and its weight penalty, chosen on validation rows."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hwnn.train.backprop import Perceptrons, Schedule, descend, losses
from hwnn.train.problem import MIN_ROWS_TO_SPLIT, Problem, split
from hwnn.train.scaling import Floats, Rows

log = logging.getLogger(__name__)

# From this many training rows, validation rows are plentiful, and are not missed if they are kept apart.
MANY_ROWS = 15_000
_SIZES = ((8,), (16,), (32,), (64,), (32, 32))
_PENALTY_FACTOR = 5


@dataclass(frozen=True, eq=False)
class FloatFit:
    """A float network, the rows that it `learned`, and its `loss` on each of the `validation` rows."""

    net: Perceptrons
    penalty: float
    schedule: Schedule
    learned: Rows
    validation: Rows
    loss: Floats


def train_float(
    problem: Problem, hidden: Sequence[int] | None, activation: str, rng: np.random.Generator
) -> FloatFit:
    """The smallest network that a larger one does not clearly beat, or the best of the `hidden` sizes."""
    rows, classes = problem.training, bool(problem.classes)
    learned = validation = rows
    if len(problem.held_out) and len(rows) >= MIN_ROWS_TO_SPLIT:
        share = 0.25 if len(rows) < MANY_ROWS else 0.1
        learned, validation = split(rows, problem.truth, share, rng, classes=classes)
        validation = validation if len(validation) else learned
    seed = int(rng.integers(2**32))

    def attempt(size: Sequence[int], penalty: float) -> FloatFit:
        fit = _train(problem, size, activation, penalty, learned, validation, seed)
        log.info(
            "  float, %s, penalty %.2g: validation loss %.4g", shape(fit.net.sizes), penalty, fit.loss.mean()
        )
        return fit

    outputs = len(problem.classes or problem.labels)
    narrowest = 1.5 * outputs * (1 + (len(rows) >= MANY_ROWS))
    sizes = [tuple(hidden)] if hidden is not None else [size for size in _SIZES if size[0] >= narrowest]
    sizes = sizes or [(min(2 * outputs, 256),)]
    best = attempt(sizes[0], 1 if learned is not validation else _PENALTY_FACTOR**-3)
    for factor in _PENALTY_FACTOR, 1 / _PENALTY_FACTOR:
        start = best
        for _ in range(4):
            if not _beats(other := attempt(sizes[0], best.penalty * factor), best):
                break
            best = other
        if best is not start:
            break
    # What more neurons must gain to be worth their hardware: a share of the loss, and a least amount.
    least, misses = (0.02 if classes else 2e-5), 0
    for size in sizes[1:]:
        if best.loss.mean() < least or misses == 2:
            break
        other = attempt(size, best.penalty)
        if _beats(other, best, least + 0.1 * best.loss.mean()):
            best, misses = other, 0
        else:
            misses += 1
    if learned is validation or len(rows) >= MANY_ROWS:
        return best
    final = _train(problem, best.net.sizes[1:-1], activation, best.penalty, rows, validation, seed)
    return FloatFit(final.net, best.penalty, final.schedule, rows, validation, best.loss)


def shape(sizes: Sequence[int]) -> str:
    return "-".join(map(str, sizes))


def _beats(challenger: FloatFit, holder: FloatFit, margin: float = 0) -> bool:
    """Whether the loss is lower by more than `margin`, and by more than chance would make it."""
    gains = holder.loss - challenger.loss
    by_chance = 0 if holder.learned is holder.validation else gains.std() / np.sqrt(len(gains))
    return bool(gains.mean() > max(margin, by_chance))


def _train(
    problem: Problem,
    hidden: Sequence[int],
    activation: str,
    penalty: float,
    rows: Rows,
    validation: Rows,
    seed: int,
) -> FloatFit:
    rng, classes = np.random.default_rng(seed), bool(problem.classes)
    inputs, targets = problem.inputs[rows], problem.targets(rows)
    net = Perceptrons((inputs.shape[1], *hidden, targets.shape[1]), activation, inputs.mean(axis=0))
    gain = 4 if activation == "sigmoid" else 1
    for weights in net.weights:
        weights[:] = rng.normal(0, gain**0.5 / np.sqrt(len(weights)), weights.shape)
    if hidden:  # Each neuron's bend starts on a sample, so none starts dead.
        anchors = inputs[rng.integers(len(inputs), size=hidden[0])] - net.centre
        net.biases[0][:] = -(anchors * net.weights[0].T).sum(axis=1)

    batch = 64 if len(rows) < MANY_ROWS else 128
    steps = int(np.clip(20 * len(rows) // batch, 1500 if classes else 3000, 12_000))
    strength = penalty / len(rows) / gain
    schedule = Schedule(steps, batch, 0.02 * gain**0.5, l1=0.3 * strength, l2=0.3 * strength)
    descend(net, inputs, targets, schedule, rng, classes=classes)
    loss = losses(net(problem.inputs[validation]), problem.targets(validation), classes=classes)
    return FloatFit(net, penalty, schedule, rows, validation, loss)
