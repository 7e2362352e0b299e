"""The training set of a compression: synthetic rows, and one number that the source model gives for each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hwnn.convert.agreement import LargestError
from hwnn.convert.calibration import Samples, matrix
from hwnn.convert.source import SourceStage, run
from hwnn.model import Model, encode_fields, to_values
from hwnn.spec import Network
from hwnn.spec.encoding import offsets_and_scales
from hwnn.train.arrays import Reals, Rows
from hwnn.train.quantise import encoded, model_of

# Values are judged by their worst row, so a rare neuron counts for more than it does in a classifier.
_UNSEEN_VALUES = 0.02
_UNSEEN_CLASSES = 2e-4
# A classifier's rows are chosen from this many times as many.
_CANDIDATES_PER_ROW = 5
# This share of a classifier's rows count as lying on a decision boundary.
_BOUNDARY_SHARE = 0.04
# One in this many of a classifier's rows is held out.
_HELD_OUT_EVERY = 4
# Blends of fewer rows than this miss much of where new ones lie, so half of them get noise too.
_FEW_HELD_OUT = 100
# Noise on a row: as a share of the difference between two others, and of each column's spread.
_CORRELATED_NOISE = 0.7
_INDEPENDENT_NOISE = 0.6
# A column that hardly varies in the data counts as having this share of its range for a spread.
_MIN_SPREAD = 0.05


class Targets(NamedTuple):
    """For each of the `rows`, the last layer's outputs times its row of `directions` should give its goal.

    The directions include each row's weight. Rows are in the data's units. A ReLU is treated as firing on
    an `unseen_share` of further rows, so that one which the rows seldom fire is not left free to drift.
    """

    rows: Reals
    directions: Reals
    goals: Reals
    unseen_share: float

    def loss(self, outputs: Reals) -> float:
        """Return the sum of squared errors."""
        return float(np.square((outputs * self.directions).sum(axis=1) - self.goals).sum())


def last_sums(network: Network, samples: Samples, rows: Reals) -> Reals:
    """Return the exact outputs of the last layer of neurons."""
    layers = network.layers[:-1] if network.classes else network.layers
    codes = encoded(samples.fields(rows), network.data_columns, network.input_formats)
    model = model_of(layers, network.input_formats)
    return to_values(model(codes), model.network.output_formats)


def value_targets(
    network: Network,
    stages: Sequence[SourceStage],
    samples: Samples,
    check: LargestError,
    extremes: Reals,
    count: int,
    rng: np.random.Generator,
) -> Targets:
    """Return rows near the data and over the whole range, with errors weighted as the `check` weights them.

    Each row's direction has random signs, so that its squared error is on average the sum over all outputs.
    """
    near = _around(samples, rng.choice(samples.rows[samples.inliers], count // 3), samples.rows, rng)
    rows = np.vstack([near, samples.uniform(count // 6, rng), samples.extreme(count // 2, rng), extremes])
    ranges = np.where(np.arange(len(rows))[:, None] < len(near), check.inlier_range, check.full_range)
    signs = rng.choice([-1, 1], ranges.shape) / ranges
    offsets, scales = offsets_and_scales(network.data_labels)
    return Targets(rows, signs / scales, ((run(stages, rows) - offsets) * signs).sum(axis=1), _UNSEEN_VALUES)


def split_rows(samples: Samples) -> tuple[Rows, Rows]:
    """Return a classifier's rows to train near, and those to hold out. Every class is trained on."""
    classes = samples.answers[:, 0]
    order = np.argsort(classes, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    is_held_out = ranks % _HELD_OUT_EVERY == _HELD_OUT_EVERY - 1
    return samples.rows[order[~is_held_out]], samples.rows[order[is_held_out]]


def class_targets(
    network: Network,
    stages: Sequence[SourceStage],
    samples: Samples,
    training: Rows,
    extremes: Reals,
    count: int,
    rng: np.random.Generator,
) -> Targets:
    """Return margins between a row's class and another. An error counts relative to its margin.

    Small margins are the likeliest to be drawn (importance sampling), and so are rows of rare classes.
    """
    total = _CANDIDATES_PER_ROW * count
    _, classes, sizes = np.unique(
        samples.answers[np.searchsorted(samples.rows, training), 0], return_inverse=True, return_counts=True
    )
    shares = sizes[classes] ** -0.5
    near = _around(samples, rng.choice(training, total, p=shares / shares.sum()), training, rng)
    anywhere = samples.uniform(total // (2 if samples.has_stated_range else 20), rng)
    rows = np.vstack([near, anywhere, extremes])
    scores = run(stages, rows)
    winners = scores.argmax(axis=1)
    margins = scores.max(axis=1, keepdims=True) - scores
    margins[np.arange(len(rows)), winners] = np.inf
    boundary = np.quantile(margins.min(axis=1), _BOUNDARY_SHARE) or 1
    weights = 1 / (1 + np.square(margins / boundary))
    chances = np.minimum(np.sqrt(weights) * count / np.sqrt(weights).sum(), 1)
    chosen, rivals = np.nonzero(rng.random(chances.shape) < chances)
    factors = np.sqrt(weights[chosen, rivals] / chances[chosen, rivals])
    identity = np.eye(scores.shape[1])
    directions = (identity[winners[chosen]] - identity[rivals]) * factors[:, None]
    goals = margins[chosen, rivals] * factors
    # The network's scores are the source's times some gain.
    found = (last_sums(network, samples, rows[chosen]) * directions).sum(axis=1)
    return Targets(rows[chosen], directions, goals * (found @ goals) / (goals @ goals or 1), _UNSEEN_CLASSES)


def _around(samples: Samples, starts: Rows, others: Rows, rng: np.random.Generator) -> Reals:
    """Draw rows that spread wider than the table's, as new rows do not lie between the `others`."""
    fields = samples.dataset.fields
    rows = matrix(fields, starts)
    first, second = (matrix(fields, rng.choice(others, len(starts))) for _ in range(2))
    blend, correlated, independent = rng.random((3, len(rows), 1))
    spread = np.maximum(np.abs(first - second).mean(axis=0), _MIN_SPREAD * samples.input_range.width)
    rows += (first - rows) * 0.4 * blend
    rows += (second - first) * _CORRELATED_NOISE * correlated**2
    rows += rng.normal(size=rows.shape) * spread * _INDEPENDENT_NOISE * independent
    return samples.nearest_valid(rows)


class HeldOutRows:
    """A classifier's `held_out` rows and `count` blends of them, on which no network is trained."""

    def __init__(
        self,
        stages: Sequence[SourceStage],
        samples: Samples,
        held_out: Rows,
        count: int,
        rng: np.random.Generator,
    ) -> None:
        real = matrix(samples.dataset.fields, rng.permutation(held_out)[:count])
        noisy = count // 2 if len(held_out) < _FEW_HELD_OUT else 0
        blends = samples.interpolated(rng.choice(held_out, count - noisy), rng)
        wider = [_around(samples, rng.choice(held_out, noisy), held_out, rng)] if noisy else []
        rows = np.vstack([real, blends, *wider])
        self._fields = samples.fields(rows)
        self._classes = run(stages, rows).argmax(axis=1)

    def loss(self, network: Network) -> float:
        """Return the share of the rows whose class changes."""
        codes, _ = encode_fields(network, self._fields)
        return float(np.mean(Model(network)(codes)[:, 0] != self._classes))
