"""Training one layer by the delta rule, by Hebb's rule, and by reward and penalty."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hwnn.spec import Label
from hwnn.train.precision import SAMPLES
from hwnn.train.problem import Problem, are_patterns
from hwnn.train.readout import Readout, from_scores
from hwnn.train.reward import reward_trial
from hwnn.train.scaling import Floats, Rows
from hwnn.train.updates import Array, delta_step, hebb_step

_BATCH = 64
_MOST_WHITENED = 2048


class _Conditioned:
    """The training rows as a rule learns quickest from them: centred, uncorrelated, and ending in a 1.

    Directions in which they hardly vary are not magnified, as their weights would need many bits.
    """

    def __init__(self, problem: Problem, rng: np.random.Generator, floor: float) -> None:
        self.rows = rows = problem.oversampled(problem.training)
        self.centre: Floats = problem.inputs[rows].mean(axis=0, dtype=float).astype(np.float32)
        sample = problem.inputs[rng.permutation(rows)[:SAMPLES]] - self.centre
        if sample.shape[1] <= _MOST_WHITENED:
            variances, directions = np.linalg.eigh((sample.T @ sample).astype(float) / len(sample))
            variances = variances.clip(0) + floor * variances.mean() + 1e-12
            self._basis = (directions / np.sqrt(variances)).astype(np.float32)
            self._basis[np.ptp(problem.inputs[rows], axis=0) == 0] = 0
        else:
            self._basis = np.float32(1 / (sample.std() or 1))
        self.inputs = np.ones((len(rows), sample.shape[1] + 1), np.float32)
        for start in range(0, len(rows), SAMPLES):
            block = slice(start, start + SAMPLES)
            self.inputs[block, :-1] = np.dot(problem.inputs[rows[block]] - self.centre, self._basis)
        self.lengths: Floats = np.einsum("ij,ij->i", self.inputs, self.inputs)

    def batches(self, steps: int, rng: np.random.Generator) -> Iterator[tuple[Rows, float]]:
        """Rows in a random order, with a share of the rate that falls from 1 to 0."""
        count = len(self.inputs)
        order = np.concatenate([rng.permutation(count) for _ in range(steps * _BATCH // count + 1)])
        for step in range(steps):
            yield order[step * _BATCH :][:_BATCH], 1 - step / steps

    def restored(self, weights: Array) -> tuple[Array, Array, Floats]:
        """Weights, biases and a centre that give the same sums from the problem's own inputs."""
        return np.dot(weights[:, :-1], self._basis.T), weights[:, -1], self.centre


def learn_delta(problem: Problem, rng: np.random.Generator) -> Readout:
    """Batches of the delta rule, which end near the least squared error."""
    data = _Conditioned(problem, rng, floor=0.03)
    targets = problem.targets(data.rows)
    weights = np.zeros((targets.shape[1], data.inputs.shape[1]), np.float32)
    for rows, share in data.batches(3000, rng):
        # At no more than this rate, no batch can overshoot.
        weights = delta_step(weights, data.inputs[rows], targets[rows], share / data.lengths[rows].sum())
    return from_scores(problem, *data.restored(weights))


def learn_reward(problem: Problem, rng: np.random.Generator) -> Readout:
    """Trials of reward and penalty. Without a judge, the right class earns 1 and any other 0."""
    data, actions = _Conditioned(problem, rng, floor=1), len(problem.classes or ())
    weights = np.zeros((actions if actions > 2 else 1, data.inputs.shape[1]), np.float32)
    rate = 4 / _BATCH / float(np.sqrt(data.lengths.mean()))

    def reward(sample: int, action: int) -> float:
        return problem.reward(data.rows[rows[sample]], action)

    for rows, share in data.batches(4000, rng):
        weights = reward_trial(weights, data.inputs[rows], reward, rng, rate * share).weights
    return Readout(problem, *data.restored(weights))


def learn_hebb(problem: Problem, rng: np.random.Generator) -> Readout:
    """One pass of Hebb's rule. Inputs are measured from their mean, so what all rows share is not stored."""
    steps = are_patterns(problem.truth[problem.training])
    if steps:
        known = problem.truth[problem.training]
        ends = zip(problem.labels, known.min(axis=0), known.max(axis=0), strict=True)
        labels = (Label(each.name, low, 1 / ((high - low) or 1), each.position) for each, low, high in ends)
        problem = replace(problem, labels=tuple(labels))
    inputs, targets = problem.inputs[problem.training], problem.targets(problem.training)
    centre, start = inputs.mean(axis=0), np.zeros((targets.shape[1], inputs.shape[1]), np.float32)
    inputs -= centre
    if problem.classes:  # At these rates each row becomes its class's mean, and this bias finds the nearest.
        weights = hebb_step(start, inputs, targets, 1 / targets.sum(axis=0).clip(1))
        return from_scores(problem, weights, -(weights * weights).sum(axis=1) / 2, centre)
    mean = targets.mean(axis=0)
    sums = inputs @ hebb_step(start, inputs, targets - mean).T.astype(float)
    # Each neuron's rate is the one that leaves the least squared error.
    rates = (sums * (targets - mean)).sum(axis=0) / (sums * sums).sum(axis=0).clip(1e-30)
    weights = hebb_step(start, inputs, targets - mean, rates)
    return Readout(problem, weights, mean - steps / 2, centre, steps=steps)
