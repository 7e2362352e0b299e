"""The perceptron rule."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn.errors import HwnnError
from hwnn.train.dataset import Dataset
from hwnn.train.margins import margin_biases, scarce_classes
from hwnn.train.rules.linear import Readout

log = logging.getLogger(__name__)

MAX_EPOCHS = 2000
# Updates, plus blocks of rows that needed none.
MAX_WORK = 100_000
_BLOCK_ROWS = 32
_ROWS_BETWEEN_MEANS = 500
_MARGIN_SHARE = 0.75


@dataclass(frozen=True, eq=False)
class Epoch:
    """The weights (one row a neuron) and biases after a pass over the samples, and its `errors`."""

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
        # Weights change only on an error, so samples up to one are tried together.
        while start < len(samples):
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


def learn_perceptron(dataset: Dataset, rng: np.random.Generator) -> Readout:
    """Run the rule until it converges or its limits are reached, keeping the best weights aside.

    On inseparable rows the weights never settle, and their running mean is often better than any of them.
    """
    training = dataset.oversampled(dataset.training)
    inputs, targets = dataset.inputs[training], dataset.class_numbers[training]
    centre, classes, rate = inputs.mean(axis=0), len(dataset.classes or ()), np.float32(0.1)
    varies = np.ptp(inputs, axis=0) > 0
    start = rng.uniform(-0.5, 0.5, (classes if classes > 2 else 1, len(centre))) * varies
    inputs -= centre
    best = mean = epoch = Epoch(start.astype(np.float32), np.zeros(len(start), np.float32), 0)
    least, work, parts = len(inputs) + 1, 0, 0
    for number in range(1, MAX_EPOCHS + 1):
        # Rows are drawn at random, because whole passes can fall into a cycle of poor weights.
        order = rng.integers(len(inputs), size=len(inputs))
        for rows in np.array_split(order, len(order) // _ROWS_BETWEEN_MEANS + 1):
            epoch = next(perceptron_epochs(inputs[rows], targets[rows], epoch.weights, epoch.bias, rate=rate))
            work, parts = work + epoch.errors + len(rows) // _BLOCK_ROWS, parts + 1
            share = 2 / (parts + 1)  # Later weights count for more.
            mean = Epoch(
                mean.weights + share * (epoch.weights - mean.weights),
                mean.bias + share * (epoch.bias - mean.bias),
                0,
            )
        for each in epoch, mean:
            if (wrong := int((_choose(inputs @ each.weights.T + each.bias) != targets).sum())) < least:
                best, least = each, wrong
                log.info("  epoch %d: %d of %d training rows wrong", number, wrong, len(inputs))
        if not least or work > MAX_WORK:
            break
    bias = best.bias
    if len(scarce_classes(dataset)):
        # The rule stops at the first boundary that works. Move it most of the way to the other classes' rows.
        sums = inputs @ best.weights.T + bias
        scores = sums if classes > 2 else np.hstack([np.zeros_like(sums), sums])
        bias = bias + _MARGIN_SHARE * margin_biases(dataset, scores, targets, false_alarms=0)[-len(bias) :]
    return Readout(dataset, best.weights, bias, centre, converged=not least)
