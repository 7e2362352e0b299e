"""Competitive learning (vector quantisation): the unit whose centre is nearest to a row answers for it.

Centres are placed by mini-batch k-means, by Grossberg's instar rule, or by fuzzy c-means.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hwnn.data import note
from hwnn.errors import HwnnError
from hwnn.spec import Distance, Format, Layer, Linear, Winner
from hwnn.train.arrays import Floats, Indices, Reals, Rows, one_hot
from hwnn.train.dataset import Dataset, UnsupervisedMetric
from hwnn.train.quantise import dense, labelling_layers
from hwnn.train.rules.precision import SAMPLES, LearnedModel, Precision
from hwnn.train.rules.updates import fuzzy_step, grossberg_step, nearest, squared_distances
from hwnn.train.scaling import Scaling

# `cluster(inputs, units, rng)` returns centres, one per row.
Clustering = Callable[[Floats, int, np.random.Generator], Floats]

# The default numbers of units.
CLUSTERS = 8
UNITS_PER_CLASS = 4
_UNITS_FOR_VALUES = 16

_BATCH = 256
_STEPS = 150
_RESTARTS = 3
_FUZZY_ROWS = 20_000
_FUZZY_ROUNDS = 100
# A unit's count of wins is multiplied by this after each batch.
_WIN_DECAY = 0.97


def competitive_centres(inputs: Floats, units: int, rng: np.random.Generator) -> Floats:
    """Run mini-batch k-means, and return the centres of the best of a few restarts."""
    sample = _sample(inputs, SAMPLES, rng)
    found = []
    for _ in range(_RESTARTS):
        centres = kmeans_seeds(sample, units, rng)
        wins = np.zeros(len(centres), np.float32)
        for _ in range(_STEPS if len(centres) > 1 else 0):
            batch = _sample(inputs, _BATCH, rng)
            won = one_hot(nearest(centres, batch), len(centres)).astype(np.float32)
            wins = _WIN_DECAY * wins + won.sum(axis=0)
            centres = grossberg_step(centres, batch, won, 1 / wins.clip(1))
        found.append(centres)
    centres = min(found, key=lambda centres: float(squared_distances(centres, sample).min(axis=1).sum()))
    return _cluster_means(inputs, nearest(centres, inputs), centres)


def _cluster_means(values: Floats, winners: Indices, start: Floats) -> Floats:
    """Return the mean of the `values` that each unit wins, by Grossberg's rule, or else its `start`."""
    active = one_hot(winners, len(start)).astype(np.float32)
    return grossberg_step(start, values, active, 1 / active.sum(axis=0).clip(1))


def fuzzy_centres(inputs: Floats, units: int, rng: np.random.Generator) -> Floats:
    """Return centres placed by fuzzy c-means."""
    sample = _sample(inputs, _FUZZY_ROWS, rng)
    fuzziness = _choose_fuzziness(sample[:SAMPLES], rng)
    centres = kmeans_seeds(sample[:SAMPLES], units, rng)
    for _ in range(_FUZZY_ROUNDS):
        before = centres
        centres = fuzzy_step(centres, sample, fuzziness)
        if np.abs(centres - before).max() < 1e-3:
            break
    return centres


def _choose_fuzziness(inputs: Floats, rng: np.random.Generator) -> float:
    """Return the usual 2, or less for data that spreads in many directions, where centres would merge."""
    offsets = inputs - inputs.mean(axis=0)
    directions = offsets / np.linalg.norm(offsets, axis=1, keepdims=True).clip(1e-9)
    axis = rng.standard_normal(directions[0].shape, np.float32)
    for _ in range(20):  # Power iteration finds the share of the variance on the principal axis.
        axis = directions.T @ (directions @ axis) / len(inputs)
        share = float(np.linalg.norm(axis))
        axis /= share or 1
    return 2 if share >= 0.5 else 1 + max(share, 0.02)


def kmeans_seeds(inputs: Floats, units: int, rng: np.random.Generator) -> Floats:
    """Return up to `units` different rows that lie far apart, by greedy k-means++ seeding."""
    chosen = [int(rng.integers(len(inputs)))]
    exact = inputs.astype(float)
    gaps = squared_distances(exact[chosen], exact)[:, 0]
    while len(chosen) < units:
        far = np.where(gaps > 1e-9, gaps, 0)
        if not far.any():
            break
        drawn = rng.choice(len(inputs), 4, p=far / far.sum())
        after = np.minimum(gaps[:, None], squared_distances(exact[drawn], exact))
        best = after.sum(axis=0).argmin()
        chosen.append(int(drawn[best]))
        gaps = after[:, best]
    return inputs[chosen]


def _sample(inputs: Floats, rows: int, rng: np.random.Generator) -> Floats:
    return inputs[rng.choice(len(inputs), min(rows, len(inputs)), replace=False)]


@dataclass(frozen=True, eq=False)
class Prototypes(LearnedModel):
    """A nearest-prototype model: `centres`, and the `outputs` of each, a one-hot class or scaled values."""

    dataset: Dataset
    centres: Floats
    outputs: Floats

    def __call__(self, inputs: Floats) -> Reals:
        return self.dataset.answers(self.outputs[nearest(self.centres, inputs)])

    def layers(self, precision: Precision) -> list[Layer]:
        formats = self.dataset.scaling.formats(precision.bits)
        centres = rounded_centres(self.centres, self.dataset.scaling, precision)
        # No distance clamps, and none is rounded more than the centres are.
        max_inputs = np.array([stored.max_code * stored.step for stored in formats])
        farthest = (np.maximum(centres, max_inputs - centres) ** 2).sum(axis=1).max()
        integer_bits = int(np.frexp(farthest + 1)[1])
        stored = Format(False, integer_bits, min(precision.bits + precision.weight_bits, 32 - integer_bits))
        distances = Distance(centres.tolist(), Linear(), None, str(stored))
        if not self.dataset.classes:
            step = 2.0**-precision.weight_bits
            table = np.rint(self.outputs.astype(float) / step) * step
            values = dense(table, np.zeros(table.shape[1]), Linear(), Format.narrowest(table))
            return [distances, Winner(lowest=True, one_hot=True), values]
        if np.array_equal(self.outputs, np.eye(len(self.dataset.classes))):
            return [distances, Winner(lowest=True)]
        return [distances, *labelling_layers(self.outputs)]


def rounded_centres(centres: Floats, scaling: Scaling, precision: Precision) -> Reals:
    """Return `centres`, rounded, in the units of the fixed-point inputs."""
    step = 2.0**-precision.weight_bits
    return np.asarray(np.rint(centres * scaling.gains(precision.bits) / step).clip(0) * step, float)


def learn_prototypes(
    cluster: Clustering, dataset: Dataset, units: int | None, rng: np.random.Generator
) -> Prototypes:
    """Place centres without the labels. Each then answers with its rows' commonest class, or their mean."""
    dataset = replace(dataset, scaling=dataset.scaling.by_range())
    training = dataset.oversampled(dataset.training)
    inputs = dataset.inputs[training]
    centres = _two_or_more(cluster(inputs, units or _default_units(dataset), rng), units)
    if not dataset.labels:
        return _clusters(dataset, centres)
    targets = dataset.targets(training)
    # A unit that wins no row keeps the target of the row nearest to it.
    distances = squared_distances(centres, inputs)
    outputs = _cluster_means(targets, distances.argmin(axis=1), targets[distances.argmin(axis=0)])
    if not dataset.classes:
        return Prototypes(dataset, centres, outputs)
    names = outputs.argmax(axis=1)
    order = np.argsort(names, kind="stable")
    return Prototypes(dataset, centres[order], one_hot(names[order], outputs.shape[1]).astype(np.float32))


def learn_grossberg(dataset: Dataset, units: int | None, rng: np.random.Generator) -> Prototypes:
    """Give each class its own units, of which a row activates the nearest. For values, use k-means."""
    if not dataset.classes:
        return learn_prototypes(competitive_centres, dataset, units, rng)
    count = len(dataset.classes)
    dataset = replace(dataset, scaling=dataset.scaling.by_range())
    units = units or count
    if units < count:
        raise HwnnError(f"{units} unit(s) are too few for {count} classes; give --hidden {count} or more")
    truth = dataset.truth[dataset.training, 0]
    groups = {}
    sizes = np.bincount(truth.astype(int), minlength=count)
    for rank, number in enumerate(np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]):
        share = units // count + (1 if rank < units % count else 0)
        groups[number] = competitive_centres(dataset.inputs[dataset.training[truth == number]], share, rng)
    names = [number for number in sorted(groups) for _ in groups[number]]
    centres = _two_or_more(np.concatenate([groups[number] for number in sorted(groups)]), units)
    return Prototypes(dataset, centres, one_hot(names, count).astype(np.float32))


def _default_units(dataset: Dataset) -> int:
    if not dataset.labels:
        return max(min(CLUSTERS, len(dataset.training) // 2), 2)
    return UNITS_PER_CLASS * len(dataset.classes) if dataset.classes else _UNITS_FOR_VALUES


def _two_or_more(centres: Floats, units: int | None) -> Floats:
    if len(centres) < 2:
        remedy = "give --hidden 2 or more" if units == 1 else "add rows that differ"
        raise HwnnError(f"one unit has nothing to compete with; {remedy}")
    if units and len(centres) < units:
        note(f"There are only enough different rows for {len(centres)} units.")
    return centres


def _clusters(dataset: Dataset, centres: Floats) -> Prototypes:
    """Make each unit a class of its own. The score is the mean distance from a row to its unit."""

    def distance(points: Floats, rows: Rows) -> float:
        return float(np.linalg.norm(dataset.inputs[rows] - points, axis=1).mean())

    metric = UnsupervisedMetric(
        "distance",
        lambda answers, rows: distance(centres[answers[:, 0].astype(int)], rows),
        lambda rows: distance(dataset.inputs[dataset.training].mean(axis=0), rows),
    )
    names = tuple(f"cluster {number}" for number in range(len(centres)))
    return Prototypes(
        replace(dataset, classes=names, metric=metric), centres, np.eye(len(names), dtype=np.float32)
    )
