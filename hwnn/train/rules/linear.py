"""Training one layer by the delta rule, by Hebb's rule, and by reward and penalty.

One layer of learned weights, alone or behind a fixed layer of random steps.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from hwnn.spec import Label, Layer, Linear, Step, Winner
from hwnn.train.dataset import Dataset, are_patterns
from hwnn.train.mlp import rounded
from hwnn.train.partial_networks import BIT, dense
from hwnn.train.quantise import best_format, covering_format
from hwnn.train.rules.precision import LEAST_BITS, SAMPLES, Learned, Precision, Values
from hwnn.train.rules.reward import reward_trial
from hwnn.train.rules.updates import Array, delta_step, hebb_step, squared_distances
from hwnn.train.scaling import Floats, InputRange, Rows

_DRAWS = 4000


@dataclass(frozen=True, eq=False)
class Readout(Learned):
    """Neurons whose sums are `(inputs - centre) @ weights.T + bias`.

    Of two classes, one neuron fires for the second. Of more, the largest sum wins. Values are the sums
    themselves, or with `steps`, whether they are >= 0.
    """

    dataset: Dataset
    weights: Array
    bias: Array
    centre: Floats
    converged: bool | None = None
    steps: bool = False

    def __call__(self, inputs: Floats) -> Values:
        sums = (inputs - self.centre) @ self.weights.T + self.bias
        if self.dataset.classes and len(self.bias) == 1:
            return np.asarray(sums >= 0, float)
        return self.dataset.answers(sums >= 0 if self.steps else sums)

    def layers(self, precision: Precision) -> list[Layer]:
        scaling = self.dataset.scaling
        formats, gains = scaling.formats(precision.bits), scaling.gains(precision.bits)
        learned, bias = self.weights.T.astype(float) / gains[:, None], self.bias.astype(float)
        step = min(each.step for each in formats)
        chooses = bool(self.dataset.classes or self.steps)
        if chooses:  # Scaling all weights changes no answer, so they become small whole numbers.
            factor = precision.stretch * precision.top / (float(np.abs(learned).max()) or 1)
            learned, bias = learned * factor, bias * factor
            weights = np.rint(learned).clip(-precision.top, precision.top)
        else:
            stored = best_format(learned, precision.weight_bits, signed=True)
            weights = rounded(learned, stored).astype(float)
            step = max(step * stored.step, 2.0 ** -(precision.weight_bits + 2))
            bias = bias + step / 2
        # The bias takes up what rounding the weights does to the average row.
        bias = bias - (self.centre * gains) @ weights
        bias_step = max(step, 2.0 ** (np.frexp(np.abs(bias).max())[1] - 30))
        bias = np.floor(bias / bias_step) * bias_step
        if self.steps or (chooses and len(bias) == 1):
            return [dense(weights, bias, Step(), BIT)]
        sums = dense(weights, bias, Linear(), covering_format(weights, bias, formats, step))
        return [sums, Winner()] if chooses else [sums]


def from_scores(dataset: Dataset, weights: Array, bias: Array, centre: Floats) -> Readout:
    """The readout of one neuron a target. Two classes need only the difference of their scores."""
    if len(dataset.classes or ()) == 2:
        weights, bias = np.diff(weights, axis=0), np.diff(bias)
    return Readout(dataset, weights, bias, centre)


class RandomSteps:
    """A fixed layer of step neurons. The edge of each crosses the line between two random training rows.

    It is in fixed point from the start. `hidden` is the problem of learning from its outputs.
    """

    def __init__(self, dataset: Dataset, units: int, rng: np.random.Generator) -> None:
        self.dataset = dataset = replace(dataset, scaling=dataset.scaling.by_range())
        scaling = dataset.scaling
        self.bits = int(np.clip(64 // dataset.inputs.shape[1], LEAST_BITS, 8))
        rows = rng.permutation(dataset.oversampled(dataset.training))
        pool = scaling.rounded(dataset.inputs[rows[:_DRAWS]], self.bits)
        first = pool[rng.integers(len(pool), size=units)]
        differs = squared_distances(pool.astype(float), first.astype(float)) > 0
        second = pool[(differs * rng.random(differs.shape)).argmax(axis=1)]
        # Few inputs need larger weights to point in many directions.
        top = int(np.clip(14 // pool.shape[1], 1, 7))
        lines = (second - first).astype(float)
        weights = np.rint(lines * top / np.abs(lines).max(axis=1, keepdims=True).clip(1e-9))
        thresholds = ((first + lines * (1 - rng.random((units, 1)))) * weights).sum(axis=1)
        step = min(each.step for each in scaling.formats(self.bits))
        self.layer = dense(weights.T, -np.ceil(thresholds / step) * step, Step(), BIT)
        self.hidden = replace(dataset, scaling=scaling.of_layer(InputRange(), self(dataset.inputs)))

    def __call__(self, inputs: Floats) -> Floats:
        model = self.dataset.part([self.layer], self.bits)
        outputs = np.empty((len(inputs), len(self.layer.weights)), np.float32)
        for block in model.blocks(len(inputs)):
            outputs[block] = model.run_block(self.dataset.scaling.codes(inputs[block], self.bits))
        return outputs


class TwoLayers(Learned):
    """A `readout` that has learned from `steps`."""

    def __init__(self, steps: RandomSteps, readout: Learned) -> None:
        self._steps, self._readout, self.converged = steps, readout, readout.converged
        self.dataset = replace(readout.dataset, scaling=steps.dataset.scaling)

    def __call__(self, inputs: Floats) -> Values:
        return self._readout(self._steps(inputs))

    def layers(self, precision: Precision) -> list[Layer]:
        return [self._steps.layer, *self._readout.layers(precision)]

    def input_bits(self, precision: Precision) -> int:
        return self._steps.bits


_BATCH = 64
_MOST_WHITENED = 2048


class _Conditioned:
    """The training rows as a rule learns quickest from them: centred, uncorrelated, and ending in a 1.

    Directions in which they hardly vary are not magnified, as their weights would need many bits.
    """

    def __init__(self, dataset: Dataset, rng: np.random.Generator, floor: float) -> None:
        self.rows = rows = dataset.oversampled(dataset.training)
        self.centre: Floats = dataset.inputs[rows].mean(axis=0, dtype=float).astype(np.float32)
        sample = dataset.inputs[rng.permutation(rows)[:SAMPLES]] - self.centre
        if sample.shape[1] <= _MOST_WHITENED:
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


def learn_delta(dataset: Dataset, rng: np.random.Generator) -> Readout:
    """Batches of the delta rule, which end near the least squared error."""
    data = _Conditioned(dataset, rng, floor=0.03)
    targets = dataset.targets(data.rows)
    weights = np.zeros((targets.shape[1], data.inputs.shape[1]), np.float32)
    for rows, share in data.batches(3000, rng):
        # At no more than this rate, no batch can overshoot.
        weights = delta_step(weights, data.inputs[rows], targets[rows], share / data.lengths[rows].sum())
    return from_scores(dataset, *data.restored(weights))


def learn_reward(dataset: Dataset, rng: np.random.Generator) -> Readout:
    """Trials of reward and penalty. Without a judge, the right class earns 1 and any other 0."""
    data, actions = _Conditioned(dataset, rng, floor=1), len(dataset.classes or ())
    weights = np.zeros((actions if actions > 2 else 1, data.inputs.shape[1]), np.float32)
    rate = 4 / _BATCH / float(np.sqrt(data.lengths.mean()))

    def reward(sample: int, action: int) -> float:
        return dataset.reward(data.rows[rows[sample]], action)

    for rows, share in data.batches(4000, rng):
        weights = reward_trial(weights, data.inputs[rows], reward, rng, rate * share).weights
    return Readout(dataset, *data.restored(weights))


def learn_hebb(dataset: Dataset, rng: np.random.Generator) -> Readout:
    """One pass of Hebb's rule. Inputs are measured from their mean, so what all rows share is not stored."""
    steps = are_patterns(dataset.truth[dataset.training])
    if steps:
        known = dataset.truth[dataset.training]
        ends = zip(dataset.labels, known.min(axis=0), known.max(axis=0), strict=True)
        labels = (Label(each.name, low, 1 / ((high - low) or 1), each.position) for each, low, high in ends)
        dataset = replace(dataset, labels=tuple(labels))
    inputs, targets = dataset.inputs[dataset.training], dataset.targets(dataset.training)
    centre, start = inputs.mean(axis=0), np.zeros((targets.shape[1], inputs.shape[1]), np.float32)
    inputs -= centre
    if dataset.classes:  # At these rates each row becomes its class's mean, and this bias finds the nearest.
        weights = hebb_step(start, inputs, targets, 1 / targets.sum(axis=0).clip(1))
        return from_scores(dataset, weights, -(weights * weights).sum(axis=1) / 2, centre)
    mean = targets.mean(axis=0)
    sums = inputs @ hebb_step(start, inputs, targets - mean).T.astype(float)
    # Each neuron's rate is the one that leaves the least squared error.
    rates = (sums * (targets - mean)).sum(axis=0) / (sums * sums).sum(axis=0).clip(1e-30)
    weights = hebb_step(start, inputs, targets - mean, rates)
    return Readout(dataset, weights, mean - steps / 2, centre, steps=steps)
