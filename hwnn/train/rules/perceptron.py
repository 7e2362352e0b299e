"""Rosenblatt's perceptron rule, and its pocket and averaged forms for rows that are not separable."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn.errors import HwnnError
from hwnn.train.arrays import Indices
from hwnn.train.dataset import Dataset
from hwnn.train.margins import margin_biases, scarce_classes
from hwnn.train.rules.linear import LinearReadout

log = logging.getLogger(__name__)

MAX_EPOCHS = 2000
# Training also stops after this many updates and blocks of rows.
MAX_WORK = 100_000
_BLOCK_ROWS = 32
_ROWS_BETWEEN_MEANS = 500
# A scarce class's boundary moves this share of its margin.
_MARGIN_SHARE = 0.75


@dataclass(frozen=True, eq=False)
class Epoch:
    """The `weights`, one row per neuron, and `bias` after a pass over the samples, and its `errors`."""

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

    A single row of `weights` is a neuron that fires on a sum >= 0, and `targets` are 0 or 1. With more rows
    the largest sum wins, and `targets` are row numbers: the right row gains and the wrong winner loses.
    `bias_rate` is `rate` unless given; 0 keeps the threshold fixed. Integers and fractions stay exact.
    On inseparable samples there is no last epoch.
    """
    bias_rate = rate if bias_rate is None else bias_rate
    samples = np.asarray(inputs)
    wanted = np.asarray(targets)
    rows = np.atleast_2d(weights)
    if samples.shape != (wanted.size, rows.shape[1]) or not np.isin(wanted, range(max(len(rows), 2))).all():
        raise HwnnError(
            f"give rows of {rows.shape[1]} inputs, each with a target from 0 to {max(len(rows) - 1, 1)}"
        )
    kind = np.result_type(samples, rows, *map(np.asarray, (bias, rate, bias_rate)))
    rows = rows.astype(kind)
    biases = np.zeros(len(rows), kind) + bias
    wanted = wanted.astype(int)
    errors = 1
    while errors:
        errors = 0
        start = 0
        # Weights change only on an error, so samples up to one are tried together.
        while start < len(samples):
            chosen = _choose(samples[start : start + _BLOCK_ROWS] @ rows.T + biases)
            wrong = (chosen != wanted[start : start + _BLOCK_ROWS]).nonzero()[0]
            if not len(wrong):
                start += _BLOCK_ROWS
                continue
            sample = start + wrong[0]
            answer = chosen[wrong[0]]
            if len(rows) == 1:
                moves = [(0, int(wanted[sample] - answer))]
            else:
                moves = [(wanted[sample], 1), (answer, -1)]
            for neuron, sign in moves:
                rows[neuron] += sign * rate * samples[sample]
                biases[neuron] += sign * bias_rate
            errors += 1
            start = sample + 1
        yield Epoch(rows.copy(), biases.copy(), errors)


def _choose(sums: NDArray[Any]) -> Indices:
    return (sums[:, 0] >= 0).astype(np.intp) if sums.shape[1] == 1 else sums.argmax(axis=1)


def learn_perceptron(dataset: Dataset, rng: np.random.Generator) -> LinearReadout:
    """Run the rule to convergence or to its limits, and keep the best weights (pocket algorithm).

    On inseparable rows the weights never settle, and their running mean is often better than any of them.
    """
    training = dataset.oversampled(dataset.training)
    inputs = dataset.inputs[training]
    targets = dataset.class_numbers[training]
    centre = inputs.mean(axis=0)
    classes = len(dataset.classes or ())
    rate = np.float32(0.1)
    varies = np.ptp(inputs, axis=0) > 0
    start = rng.uniform(-0.5, 0.5, (classes if classes > 2 else 1, len(centre)))
    start[:, ~varies] = 0
    inputs -= centre
    epoch = Epoch(start.astype(np.float32), np.zeros(len(start), np.float32), 0)
    mean = epoch
    best = epoch
    min_wrong = len(inputs) + 1
    work = 0
    parts = 0
    for number in range(1, MAX_EPOCHS + 1):
        # Rows are drawn at random, because whole passes can fall into a cycle of poor weights.
        order = rng.integers(len(inputs), size=len(inputs))
        for rows in np.array_split(order, len(order) // _ROWS_BETWEEN_MEANS + 1):
            epoch = next(perceptron_epochs(inputs[rows], targets[rows], epoch.weights, epoch.bias, rate=rate))
            work += epoch.errors + len(rows) // _BLOCK_ROWS
            parts += 1
            share = 2 / (parts + 1)  # Later weights count for more.
            mean = Epoch(
                mean.weights + share * (epoch.weights - mean.weights),
                mean.bias + share * (epoch.bias - mean.bias),
                0,
            )
        for candidate in epoch, mean:
            wrong = int((_choose(inputs @ candidate.weights.T + candidate.bias) != targets).sum())
            if wrong < min_wrong:
                best = candidate
                min_wrong = wrong
                log.info("  epoch %d: %d of %d training rows wrong", number, wrong, len(inputs))
        if not min_wrong or work > MAX_WORK:
            break
    bias = best.bias
    if len(scarce_classes(dataset)):
        # The rule stops at the first boundary that works. Move it most of the way to the other classes' rows.
        sums = inputs @ best.weights.T + bias
        scores = sums if classes > 2 else np.hstack([np.zeros_like(sums), sums])
        margins = margin_biases(dataset, scores, targets, false_alarms=0)
        bias = bias + _MARGIN_SHARE * margins[-len(bias) :]
    return LinearReadout(dataset, best.weights, bias, centre, converged=not min_wrong)
