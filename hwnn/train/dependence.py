"""Statistics that find rows which are not independent: duplicates, and the autocorrelated rows of a log.

A *log* is a table whose rows were recorded in order of time. A random split of dependent rows leaks test data
into training, and their effective sample size, here called *trials*, is less than their number.
"""

from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from statistics import NormalDist

import numpy as np

from hwnn.data import Field
from hwnn.spec import Column
from hwnn.train.arrays import Floats, Indices, Reals

# The fields that make inputs, and how each does.
InputColumns = Mapping[Field, Column]

# Duplicates are put down to chance up to this multiple of the pairs that independent columns would give.
_CHANCE_FACTOR = 1.5
_FEW_LEVELS = 16

_SAMPLED_ROWS = 5000
_SAMPLED_COLUMNS = 64
_MIN_LOG_ROWS = 100
_MIN_SIGNALS = 3
_MIN_RUNS = 8
# Lag-1 autocorrelations: the least of a slow signal and of a smooth curve's steps, and the greatest of a
# random walk's steps.
_SLOW = 0.8
_SMOOTH = 0.5
_RANDOM_WALK = 0.25

# An input drifts if the means of a run's blocks have this autocorrelation.
_BLOCKS_PER_RUN = 16
_DRIFTING = 0.5
# A step is a jump if it is significant at this level.
_JUMP_SIGNIFICANCE = 0.05


class Duplicates:
    """The rows of a table that have the same inputs, found by hashing.

    `units` gives each row the index of the first that equals it, and `count` rows repeat an earlier one.
    """

    def __init__(self, inputs: InputColumns) -> None:
        self._inputs = list(inputs.items())
        rows = len(next(iter(inputs)))
        hashes = np.zeros(rows, np.uint64)
        for field, column in self._inputs:
            # SplitMix64's mixing. A collision would only keep two different rows on the same side.
            hashes ^= _canonical_values(field, column).view(np.uint64)
            hashes ^= hashes >> 30
            hashes *= np.uint64(0xBF58476D1CE4E5B9)
            hashes ^= hashes >> 27
            hashes *= np.uint64(0x94D049BB133111EB)
        _, first_rows, units = np.unique(hashes, return_index=True, return_inverse=True)
        self.units: Indices = first_rows[units]
        self.count = rows - len(first_rows)

    def are_chance(self) -> bool:
        """Whether the columns have so few values that new rows would repeat old ones about as often."""
        observed = _collision_probability(np.bincount(self.units)) - 1 / len(self.units)
        expected = _CHANCE_FACTOR
        for field, column in self._inputs:
            levels, counts = np.unique(_canonical_values(field, column), return_counts=True)
            equal = _collision_probability(counts)
            if len(levels) > _FEW_LEVELS and not column.categories:
                # Duplicates inflate that estimate, but not the chance of values one step apart.
                gaps = np.diff(levels)
                adjacent = (counts[1:] * counts[:-1])[gaps < 1.5 * gaps.min()]
                equal = min(equal, float(adjacent.sum() / counts.sum() ** 2))
            expected *= equal
            if expected < observed:
                return False
        return True


def _canonical_values(field: Field, column: Column) -> Reals:
    """Return each row's number, or its category's index, with one bit pattern per value."""
    if column.categories:
        return field.indices_among(column.categories)[0].astype(float)
    numbers = field.numbers()
    numbers[np.isnan(numbers)] = np.inf
    return numbers + 0.0  # This turns -0.0 into 0.0.


def _collision_probability(counts: Indices) -> float:
    return float(np.square(counts / counts.sum()).sum())


def looks_like_log(inputs: InputColumns, classes: Indices) -> bool:
    """Whether the rows seem to be in time order, because most inputs change slowly from row to row.

    A table that is sorted by its class or by an input is not a log, nor are points along a computed curve.
    """
    numeric = [field for field, column in inputs.items() if not column.categories]
    classes = classes[:_SAMPLED_ROWS]
    if len(classes) < _MIN_LOG_ROWS:
        return False
    sampled = numeric[:: len(numeric) // _SAMPLED_COLUMNS + 1]
    motions = Counter(_motion(np.nan_to_num(field.numbers()[:_SAMPLED_ROWS]), classes) for field in sampled)
    moving = motions.total() - motions["constant"] - motions["sorted"]
    if 2 * motions["random walk"] > moving:
        return True
    if motions["sorted"]:
        return False
    has_runs = np.count_nonzero(np.diff(classes)) >= max(_MIN_RUNS, 2 * classes.max())
    signals = motions["random walk"] + motions["slow"]
    # A few classes that each follow one smooth curve were more likely computed than recorded.
    if has_runs or not classes.any():
        signals += motions["smooth"]
    return 2 * signals >= moving and signals >= (1 if has_runs else _MIN_SIGNALS)


def _motion(values: Reals, classes: Indices) -> str:
    """Classify how a column moves from row to row, apart from the differences between classes.

    The result is "constant", "sorted", "independent", "random walk", "smooth" or "slow".
    """
    steps = np.diff(values)
    within_class = steps[np.diff(classes) == 0]
    if not within_class.any():
        return "constant"
    rising = np.mean(within_class > 0)
    falling = np.mean(within_class < 0)
    if not (rising and falling):
        return "sorted"
    means = np.bincount(classes, values) / np.bincount(classes).clip(1)
    # A value that is only repeated, as a town's is for each of its houses, does not drift.
    offsets = (values - means[classes])[np.append(True, steps != 0)]
    # Ranks are robust against a sensor's dropouts.
    ranks = offsets.argsort().argsort().astype(float)
    if max(lag_correlation(offsets), lag_correlation(ranks)) < _SLOW:
        return "independent"
    smoothness = lag_correlation(steps)
    if abs(smoothness) < _RANDOM_WALK and min(rising, falling) > 0.25:
        return "random walk"
    return "smooth" if smoothness > _SMOOTH else "slow"


def lag_correlation(values: Reals) -> float:
    """Return the autocorrelation at a lag of one row, or 0 if all values are equal."""
    offsets = values - values.mean()
    return float(offsets[1:] @ offsets[:-1] / (offsets @ offsets or 1))


def effective_rows(first: Reals, second: Reals) -> int:
    """Return the effective sample size for the correlation of two series, by Bartlett's formula."""
    rows = len(first)
    lags = np.arange(1, rows // 4 + 1)
    products = _autocorrelations(first)[lags] * _autocorrelations(second)[lags]
    inflation = 1 + 2 * (products * rows / (rows - lags)).sum()
    return round(rows / max(inflation, 1))


def _autocorrelations(values: Reals) -> Reals:
    """Return the autocorrelation at each lag from 0, or zeros if all values are equal."""
    spectrum = np.fft.rfft(values - values.mean(), 2 * len(values))
    covariances = np.fft.irfft(np.abs(spectrum) ** 2)
    return np.asarray(covariances / (covariances[0] or 1))


def classes_may_be_drift(inputs: Floats, classes: Indices) -> bool:
    """Whether a log's classes could be told apart by drift alone, as a clock would tell them apart.

    That is so if some class was recorded only once, most inputs drift, and none jumps when the class changes.
    """
    runs = np.split(inputs, 1 + np.flatnonzero(np.diff(classes)))
    if not 1 < len(runs) < 2 * len(np.unique(classes)):
        return False
    # Means of blocks hide the noise, and show the drift.
    block_rows = max(int(np.median([len(run) for run in runs])) // _BLOCKS_PER_RUN, 1)
    smoothed = []
    for run in runs:
        blocks = np.array_split(run, max(len(run) // block_rows, 1))
        smoothed.append(np.array([block.mean(axis=0) for block in blocks]))
    steps = np.concatenate([np.diff(run, axis=0) for run in smoothed])
    offsets = np.concatenate([run - run.mean(axis=0) for run in smoothed])
    moving = offsets.any(axis=0)
    drifting = sum(lag_correlation(column) > _DRIFTING for column in offsets.T[moving])
    if 2 * drifting <= moving.sum():
        return False
    jumps = np.array([after[0] - before[-1] for before, after in pairwise(smoothed)])
    step_variances = np.square(steps).mean(axis=0)
    # Each further input is another chance of a large step (Bonferroni's correction).
    limit = NormalDist().inv_cdf(_JUMP_SIGNIFICANCE / 2 / jumps.size) ** 2
    return bool((np.square(jumps) <= limit * step_variances).all())
