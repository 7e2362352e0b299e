"""Single-layer learning, by the delta rule, by Hebb's rule, and by reward and penalty.

The layer is a linear read-out of the inputs, or of a fixed layer of random threshold neurons.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from hwnn.spec import Label, Layer, Linear, Step, Winner
from hwnn.train.arrays import Array, Floats, Reals, Rows
from hwnn.train.dataset import Dataset, are_patterns
from hwnn.train.mlp import rounded
from hwnn.train.quantise import BIT, best_format, covering_format, dense, model_of
from hwnn.train.rules.precision import MIN_BITS, SAMPLES, LearnedModel, Precision
from hwnn.train.rules.updates import delta_step, hebb_step, reward_trial, squared_distances
from hwnn.train.scaling import InputRange

# Random neurons are placed among this many rows.
_POOL_ROWS = 4000
_BATCH = 64
_MAX_WHITENED_INPUTS = 2048


@dataclass(frozen=True, eq=False)
class LinearReadout(LearnedModel):
    """A linear layer, whose sums are `(inputs - centre) @ weights.T + bias`.

    Of two classes, one neuron fires for the second. Of more, the largest sum wins. Values are the sums
    themselves, or with `steps`, whether they are at least 0.
    """

    dataset: Dataset
    weights: Array
    bias: Array
    centre: Floats
    converged: bool | None = None
    steps: bool = False

    def __call__(self, inputs: Floats) -> Reals:
        sums = (inputs - self.centre) @ self.weights.T + self.bias
        if self.dataset.classes and len(self.bias) == 1:
            return np.asarray(sums >= 0, float)
        return self.dataset.answers(sums >= 0 if self.steps else sums)

    def layers(self, precision: Precision) -> list[Layer]:
        scaling = self.dataset.scaling
        formats = scaling.formats(precision.bits)
        gains = scaling.gains(precision.bits)
        learned = self.weights.T.astype(float) / gains[:, None]
        bias = self.bias.astype(float)
        step = min(stored.step for stored in formats)
        is_discrete = bool(self.dataset.classes or self.steps)
        if is_discrete:  # Scaling all weights changes no answer, so they become small whole numbers.
            factor = precision.stretch * precision.max_weight / (float(np.abs(learned).max()) or 1)
            learned = learned * factor
            bias = bias * factor
            weights = np.rint(learned).clip(-precision.max_weight, precision.max_weight)
        else:
            stored = best_format(learned, precision.weight_bits, signed=True)
            weights = rounded(learned, stored).astype(float)
            step = max(step * stored.step, 2.0 ** -(precision.weight_bits + 2))
            bias = bias + step / 2
        # The bias corrects what rounding the weights does to the average row.
        bias = bias - (self.centre * gains) @ weights
        bias_step = max(step, 2.0 ** (np.frexp(np.abs(bias).max())[1] - 30))
        bias = np.floor(bias / bias_step) * bias_step
        if self.steps or (is_discrete and len(bias) == 1):
            return [dense(weights, bias, Step(), BIT)]
        sums = dense(weights, bias, Linear(), covering_format(weights, bias, formats, step))
        return [sums, Winner()] if is_discrete else [sums]


def from_scores(dataset: Dataset, weights: Array, bias: Array, centre: Floats) -> LinearReadout:
    """Return the read-out with one neuron per target. Two classes need only their scores' difference."""
    if len(dataset.classes or ()) == 2:
        weights = np.diff(weights, axis=0)
        bias = np.diff(bias)
    return LinearReadout(dataset, weights, bias, centre)


class RandomSteps:
    """A fixed layer of random threshold neurons, each of which separates two random training rows.

    It is in fixed point from the start, and calling it gives its outputs. `hidden` is the data set that has
    those outputs for its inputs.
    """

    def __init__(self, dataset: Dataset, units: int, rng: np.random.Generator) -> None:
        dataset = replace(dataset, scaling=dataset.scaling.by_range())
        self.dataset = dataset
        scaling = dataset.scaling
        self.bits = int(np.clip(64 // dataset.inputs.shape[1], MIN_BITS, 8))
        rows = rng.permutation(dataset.oversampled(dataset.training))
        pool = scaling.rounded(dataset.inputs[rows[:_POOL_ROWS]], self.bits)
        first = pool[rng.integers(len(pool), size=units)]
        differs = squared_distances(pool.astype(float), first.astype(float)) > 0
        second = pool[np.where(differs, rng.random(differs.shape), 0).argmax(axis=1)]
        # Few inputs need larger weights to point in many directions.
        max_weight = int(np.clip(14 // pool.shape[1], 1, 7))
        lines = (second - first).astype(float)
        weights = np.rint(lines * max_weight / np.abs(lines).max(axis=1, keepdims=True).clip(1e-9))
        crossings = first + lines * (1 - rng.random((units, 1)))
        thresholds = (crossings * weights).sum(axis=1)
        step = min(stored.step for stored in scaling.formats(self.bits))
        self.layer = dense(weights.T, -np.ceil(thresholds / step) * step, Step(), BIT)
        self.hidden = replace(dataset, scaling=scaling.of_layer(InputRange(), self(dataset.inputs)))

    def __call__(self, inputs: Floats) -> Floats:
        model = model_of([self.layer], self.dataset.scaling.formats(self.bits))
        outputs = np.empty((len(inputs), len(self.layer.weights)), np.float32)
        for block in model.blocks(len(inputs)):
            outputs[block] = model.run_block(self.dataset.scaling.codes(inputs[block], self.bits))
        return outputs


class TwoLayers(LearnedModel):
    """A layer of random `steps`, and the `readout` that has learned from their outputs."""

    def __init__(self, steps: RandomSteps, readout: LearnedModel) -> None:
        self._steps = steps
        self._readout = readout
        self.converged = readout.converged
        self.dataset = replace(readout.dataset, scaling=steps.dataset.scaling)

    def __call__(self, inputs: Floats) -> Reals:
        return self._readout(self._steps(inputs))

    def layers(self, precision: Precision) -> list[Layer]:
        return [self._steps.layer, *self._readout.layers(precision)]

    def input_bits(self, precision: Precision) -> int:
        return self._steps.bits


class _WhitenedRows:
    """The training rows, whitened so that a rule converges quickly, and with a last input of 1.

    Directions in which they hardly vary are not magnified, as their weights would need many bits: `floor`
    times the mean variance is added to each direction's.
    """

    def __init__(self, dataset: Dataset, rng: np.random.Generator, floor: float) -> None:
        rows = dataset.oversampled(dataset.training)
        self.rows = rows
        self.centre: Floats = dataset.inputs[rows].mean(axis=0, dtype=float).astype(np.float32)
        sample = dataset.inputs[rng.permutation(rows)[:SAMPLES]] - self.centre
        if sample.shape[1] <= _MAX_WHITENED_INPUTS:
            variances, directions = np.linalg.eigh((sample.T @ sample).astype(float) / len(sample))
            variances = variances.clip(0) + floor * variances.mean() + 1e-12
            self._basis = (directions / np.sqrt(variances)).astype(np.float32)
            self._basis[np.ptp(dataset.inputs[rows], axis=0) == 0] = 0
        else:
            self._basis = np.float32(1 / (sample.std() or 1))
        self.inputs = np.ones((len(rows), sample.shape[1] + 1), np.float32)
        for start in range(0, len(rows), SAMPLES):
            block = slice(start, start + SAMPLES)
            self.inputs[block, :-1] = np.dot(dataset.inputs[rows[block]] - self.centre, self._basis)
        self.squared_norms: Floats = np.einsum("ij,ij->i", self.inputs, self.inputs)

    def batches(self, steps: int, rng: np.random.Generator) -> Iterator[tuple[Rows, float]]:
        """Yield batches of rows in a random order, each with a share of the rate that falls from 1 to 0."""
        count = len(self.inputs)
        order = np.concatenate([rng.permutation(count) for _ in range(steps * _BATCH // count + 1)])
        for step in range(steps):
            yield order[step * _BATCH :][:_BATCH], 1 - step / steps

    def restored(self, weights: Array) -> tuple[Array, Array, Floats]:
        """Return the weights, biases and centre that give the same sums from the unwhitened inputs."""
        return np.dot(weights[:, :-1], self._basis.T), weights[:, -1], self.centre


def learn_delta(dataset: Dataset, rng: np.random.Generator) -> LinearReadout:
    """Learn by the delta rule in mini-batches, which ends near the least squared error."""
    data = _WhitenedRows(dataset, rng, floor=0.03)
    targets = dataset.targets(data.rows)
    weights = np.zeros((targets.shape[1], data.inputs.shape[1]), np.float32)
    for rows, share in data.batches(3000, rng):
        # At no more than this rate, no batch can overshoot.
        weights = delta_step(
            weights, data.inputs[rows], targets[rows], share / data.squared_norms[rows].sum()
        )
    return from_scores(dataset, *data.restored(weights))


def learn_reward(dataset: Dataset, rng: np.random.Generator) -> LinearReadout:
    """Learn by trials of reward and penalty. With labels, the right class earns 1 and any other 0."""
    data = _WhitenedRows(dataset, rng, floor=1)
    actions = len(dataset.classes or ())
    weights = np.zeros((actions if actions > 2 else 1, data.inputs.shape[1]), np.float32)
    rate = 4 / _BATCH / float(np.sqrt(data.squared_norms.mean()))

    def reward(sample: int, action: int) -> float:
        return dataset.reward(data.rows[rows[sample]], action)

    for rows, share in data.batches(4000, rng):
        weights = reward_trial(weights, data.inputs[rows], reward, rng, rate * share).weights
    return LinearReadout(dataset, *data.restored(weights))


def learn_hebb(dataset: Dataset, rng: np.random.Generator) -> LinearReadout:
    """Learn by one pass of Hebb's rule. Inputs are centred, so that what all rows share is not stored."""
    steps = are_patterns(dataset.truth[dataset.training])
    if steps:
        known = dataset.truth[dataset.training]
        ends = zip(dataset.labels, known.min(axis=0), known.max(axis=0), strict=True)
        labels = (
            Label(label.name, low, 1 / ((high - low) or 1), label.position) for label, low, high in ends
        )
        dataset = replace(dataset, labels=tuple(labels))
    inputs = dataset.inputs[dataset.training]
    targets = dataset.targets(dataset.training)
    centre = inputs.mean(axis=0)
    start = np.zeros((targets.shape[1], inputs.shape[1]), np.float32)
    inputs -= centre
    if dataset.classes:
        # At these rates a neuron's weights become its class's mean. With this bias, the nearest mean wins.
        weights = hebb_step(start, inputs, targets, 1 / targets.sum(axis=0).clip(1))
        return from_scores(dataset, weights, -(weights * weights).sum(axis=1) / 2, centre)
    mean = targets.mean(axis=0)
    sums = inputs @ hebb_step(start, inputs, targets - mean).T.astype(float)
    # Each neuron's rate is the one that leaves the least squared error.
    rates = (sums * (targets - mean)).sum(axis=0) / (sums * sums).sum(axis=0).clip(1e-30)
    weights = hebb_step(start, inputs, targets - mean, rates)
    bias = mean - 0.5 if steps else mean
    return LinearReadout(dataset, weights, bias, centre, steps=steps)
