"""The perceptron rule."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn.errors import HwnnError
from hwnn.spec import Format, Layer, Linear, Step, Winner
from hwnn.train.problem import Problem
from hwnn.train.quantise import covering_format, dense

log = logging.getLogger(__name__)

MAX_EPOCHS = 2000
MAX_UPDATES = 100_000
_BLOCK_ROWS = 32


@dataclass(frozen=True, eq=False)
class Epoch:
    """The weights (one row a neuron) and biases after a pass over the samples, and the `errors` made in it."""

    weights: NDArray[Any]
    bias: NDArray[Any]
    errors: int


def perceptron_epochs(
    inputs: ArrayLike,
    targets: ArrayLike,
    weights: ArrayLike,
    bias: ArrayLike = 0,
    *,
    rate: Any = 1,
    bias_rate: Any = None,
) -> Iterator[Epoch]:
    """Apply w += rate * (target - output) * input to each sample in order, until an epoch has no error.

    One row of `weights` is a neuron that fires on a sum >= 0, and `targets` are 0 or 1. With more rows
    the largest sum wins, and `targets` are row numbers: the right row gains and the wrong winner loses.
    `bias_rate` is `rate` unless given; 0 keeps the threshold fixed. Integers and fractions stay exact.
    On inseparable samples there is no last epoch.
    """
    bias_rate = rate if bias_rate is None else bias_rate
    samples, wanted, rows = np.asarray(inputs), np.asarray(targets), np.atleast_2d(weights)
    if samples.shape != (wanted.size, rows.shape[1]) or not np.isin(wanted, range(max(len(rows), 2))).all():
        raise HwnnError(
            f"give rows of {rows.shape[1]} inputs, each with a target from 0 to {max(len(rows) - 1, 1)}"
        )
    kind = np.result_type(samples, rows, *map(np.asarray, (bias, rate, bias_rate)))
    rows, biases, wanted = rows.astype(kind), np.zeros(len(rows), kind) + bias, wanted.astype(int)
    errors = 1
    while errors:
        errors = start = 0
        while start < len(
            samples
        ):  # Weights change only on an error, so samples up to one are tried together.
            chosen = _choose(samples[start : start + _BLOCK_ROWS] @ rows.T + biases)
            wrong = (chosen != wanted[start : start + _BLOCK_ROWS]).nonzero()[0]
            if not len(wrong):
                start += _BLOCK_ROWS
                continue
            at, answer = start + wrong[0], chosen[wrong[0]]
            moves = [(0, int(wanted[at] - answer))] if len(rows) == 1 else [(wanted[at], 1), (answer, -1)]
            for neuron, sign in moves:
                rows[neuron] += sign * rate * samples[at]
                biases[neuron] += sign * bias_rate
            errors, start = errors + 1, at + 1
        yield Epoch(rows.copy(), biases.copy(), errors)


def _choose(sums: NDArray[Any]) -> NDArray[np.intp]:
    return (sums[:, 0] >= 0).astype(np.intp) if sums.shape[1] == 1 else sums.argmax(axis=1)


@dataclass(frozen=True, eq=False)
class PerceptronFit:
    """The best weights that the rule met. Sums are `(inputs - centre) @ weights.T + bias`."""

    best: Epoch
    centre: NDArray[np.float32]
    accuracy: float
    epochs: int

    def __call__(self, inputs: NDArray[np.float32]) -> NDArray[np.intp]:
        return _choose((inputs - self.centre) @ self.best.weights.T + self.best.bias)


def train_perceptron(
    problem: Problem, rng: np.random.Generator
) -> tuple[PerceptronFit, list[Layer], int, bool]:
    """A float perceptron; and the layers, input bits and convergence of the narrowest that learns as well."""
    order = rng.permutation(problem.training)
    inputs, targets = problem.inputs[order], problem.truth[order, 0].astype(int)
    classes = len(problem.classes or ())
    start = rng.uniform(-0.5, 0.5, (classes if classes > 2 else 1, inputs.shape[1])) * inputs.any(axis=0)
    reference = _keep_best(inputs, targets, start)
    log.info(
        "  float: %.2f%% of the training rows after %d epoch(s)", 100 * reference.accuracy, reference.epochs
    )
    # What was separated stays so. Otherwise runs differ by chance, and a little may go.
    goal = 1 if reference.accuracy == 1 else reference.accuracy - 0.002
    found = []
    for bits in 4, 6, 8, 12:
        rounded = problem.scaling.rounded(inputs, bits)
        fit = _keep_best(rounded, targets, start)
        log.info("  %d-bit inputs: %.2f%% after %d epoch(s)", bits, 100 * fit.accuracy, fit.epochs)
        formats = problem.scaling.formats(bits)
        accuracy, layers = _narrowest(fit, rounded, targets, formats, min(goal, fit.accuracy))
        found.append((accuracy, bits, layers))
        if accuracy >= goal or formats == problem.scaling.formats(bits + 1):
            break
    accuracy, bits, layers = max(found, key=lambda each: each[0])
    return reference, layers, bits, accuracy == 1


def _keep_best(
    inputs: NDArray[np.float32], targets: NDArray[np.intp], start: NDArray[np.float64]
) -> PerceptronFit:
    """Run the rule until it converges or the limits are reached, with the best epoch's weights kept aside."""
    centre = inputs.mean(axis=0)
    centred, rate = inputs - centre, np.float32(0.1)
    run = perceptron_epochs(centred, targets, start.astype(np.float32), np.float32(0), rate=rate)
    best, updates, epochs = [], 0, 0
    for epoch in islice(run, MAX_EPOCHS):
        accuracy = float((_choose(centred @ epoch.weights.T + epoch.bias) == targets).mean())
        if not best or accuracy > best[0][0]:
            best = [(accuracy, epoch)]
        updates, epochs = updates + epoch.errors + len(inputs) // _BLOCK_ROWS, epochs + 1
        if updates > MAX_UPDATES:
            break
    return PerceptronFit(best[0][1], centre, best[0][0], epochs)


def _narrowest(
    fit: PerceptronFit,
    inputs: NDArray[np.float32],
    targets: NDArray[np.intp],
    formats: list[Format],
    goal: float,
) -> tuple[float, list[Layer]]:
    """Scaling all weights alike changes no answer, so they become the smallest whole numbers that reach `goal`."""
    step = min(each.step for each in formats)
    learned = fit.best.weights.T.astype(float) * (np.ptp(inputs, axis=0) > 0)[:, None]
    for top in 1, 2, 3, 5, 7, 15, 31, 63, 127, 511, 2047, 8191:
        factor = top / (np.abs(learned).max() or 1)
        weights = np.rint(learned * factor)
        bias = np.floor((fit.best.bias * factor - fit.centre @ weights) / step) * step
        accuracy = float((_choose(inputs @ weights + bias) == targets).mean())
        if accuracy >= goal:
            break
    if len(bias) == 1:
        return accuracy, [dense(weights, bias, Step(), Format(False, 1, 0))]
    return accuracy, [dense(weights, bias, Linear(), covering_format(weights, bias, formats, step)), Winner()]
