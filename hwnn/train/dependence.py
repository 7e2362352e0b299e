"""Finding rows that are not independent of each other: duplicates, and the samples of a log."""

from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from hwnn.data import Field
from hwnn.spec import Column
from hwnn.train.scaling import Floats
from hwnn.train.splitting import Numbers

Values = NDArray[np.float64]
# The columns that make inputs, and how each does.
Inputs = Mapping[Field, Column]

# Duplicates are put down to chance up to this multiple of the pairs that independent columns would give.
_CHANCE_FACTOR = 1.5
_FEW_LEVELS = 16
_SAMPLED_ROWS, _SAMPLED_COLUMNS = 5000, 64
_LEAST_LOG_ROWS, _LEAST_SIGNALS, _LEAST_RUNS = 100, 3, 8
# Correlations with the row before: of a slow signal, of a smooth curve's steps, and of a random walk's steps.
_SLOW, _SMOOTH, _WANDERING = 0.8, 0.5, 0.25
# An input drifts if the means of a run's blocks are so correlated; a step so unlikely is a jump.
_BLOCKS_PER_RUN, _DRIFTING, _JUMP_CHANCE = 16, 0.5, 0.05


class Duplicates:
    """Rows with the same inputs. They share a number in `units`, and `count` repeat an earlier row."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = list(inputs.items())
        rows = len(next(iter(inputs)))
        hashes = np.zeros(rows, np.uint64)
        for field, column in self._inputs:
            # SplitMix64's mixing. A collision would only keep two different rows on the same side.
            hashes ^= _values(field, column).view(np.uint64)
            hashes ^= hashes >> 30
            hashes *= np.uint64(0xBF58476D1CE4E5B9)
            hashes ^= hashes >> 27
            hashes *= np.uint64(0x94D049BB133111EB)
        _, first_rows, units = np.unique(hashes, return_index=True, return_inverse=True)
        self.units: Numbers = first_rows[units]
        self.count = rows - len(first_rows)

    def are_chance(self) -> bool:
        """Whether the columns have so few values that new rows would repeat old ones about as often."""
        observed = _chance_of_equal(np.bincount(self.units)) - 1 / len(self.units)
        expected = _CHANCE_FACTOR
        for field, column in self._inputs:
            levels, counts = np.unique(_values(field, column), return_counts=True)
            equal = _chance_of_equal(counts)
            if len(levels) > _FEW_LEVELS and not column.categories:
                # Duplicates inflate that estimate, but not the chance of values one step apart.
                gaps = np.diff(levels)
                adjacent = (counts[1:] * counts[:-1])[gaps < 1.5 * gaps.min()]
                equal = min(equal, float(adjacent.sum() / counts.sum() ** 2))
            expected *= equal
            if expected < observed:
                return False
        return True


def looks_like_log(inputs: Inputs, classes: Numbers) -> bool:
    """Whether the rows are in time order, though no column tells the time: most inputs drift from row to row.

    A table that is sorted by its class or by an input is no log, nor are points along a computed curve.
    """
    numeric = [field for field, column in inputs.items() if not column.categories]
    classes = classes[:_SAMPLED_ROWS]
    if len(classes) < _LEAST_LOG_ROWS:
        return False
    sampled = numeric[:: len(numeric) // _SAMPLED_COLUMNS + 1]
    motions = Counter(_motion(np.nan_to_num(field.numbers()[:_SAMPLED_ROWS]), classes) for field in sampled)
    moving = motions.total() - motions["constant"] - motions["sorted"]
    if 2 * motions["wandering"] > moving:
        return True
    if motions["sorted"]:
        return False
    has_runs = np.count_nonzero(np.diff(classes)) >= max(_LEAST_RUNS, 2 * classes.max())
    signals = motions["wandering"] + motions["slow"]
    # A few classes that each follow one smooth curve were more likely computed than recorded.
    if has_runs or not classes.any():
        signals += motions["smooth"]
    return 2 * signals >= moving and signals >= (1 if has_runs else _LEAST_SIGNALS)


def _motion(values: Values, classes: Numbers) -> str:
    """How a column moves from row to row, apart from the differences between classes."""
    steps = np.diff(values)
    within_class = steps[np.diff(classes) == 0]
    if not within_class.any():
        return "constant"
    rising, falling = np.mean(within_class > 0), np.mean(within_class < 0)
    if not (rising and falling):
        return "sorted"
    means = np.bincount(classes, values) / np.bincount(classes).clip(1)
    # A value that is only repeated, as a town's is for each of its houses, does not drift.
    offsets = (values - means[classes])[np.append(True, steps != 0)]
    # Ranks are not swayed by a sensor's dropouts.
    if max(lag_correlation(offsets), lag_correlation(offsets.argsort().argsort().astype(float))) < _SLOW:
        return "independent"
    smoothness = lag_correlation(steps)
    if abs(smoothness) < _WANDERING and min(rising, falling) > 0.25:
        return "wandering"
    return "smooth" if smoothness > _SMOOTH else "slow"


def _values(field: Field, column: Column) -> Values:
    """Each row's number, or its category's index, with one bit pattern for each value."""
    if column.categories:
        return field.places_among(column.categories)[0].astype(float)
    numbers = field.numbers()
    numbers[np.isnan(numbers)] = np.inf
    return numbers + 0.0


def _chance_of_equal(counts: Numbers) -> float:
    return float(np.square(counts / counts.sum()).sum())


def lag_correlation(values: Values) -> float:
    """The correlation of each value with the one before, or 0 if all are equal."""
    offsets = values - values.mean()
    return float(offsets[1:] @ offsets[:-1] / (offsets @ offsets or 1))


def effective_rows(first: Values, second: Values) -> int:
    """How many independent pairs would make the correlation of two series as certain (Bartlett's formula)."""
    rows = len(first)
    lags = np.arange(1, rows // 4 + 1)
    products = _autocorrelations(first)[lags] * _autocorrelations(second)[lags]
    inflation = 1 + 2 * (products * rows / (rows - lags)).sum()
    return round(rows / max(inflation, 1))


def _autocorrelations(values: Values) -> Values:
    """The correlation at each lag from 0, or zeros if all values are equal."""
    spectrum = np.fft.rfft(values - values.mean(), 2 * len(values))
    covariances = np.fft.irfft(np.abs(spectrum) ** 2)
    return np.asarray(covariances / (covariances[0] or 1))


def classes_may_be_drift(inputs: Floats, classes: Numbers) -> bool:
    """Whether a log's classes could be told apart by drift alone, as a clock would tell them apart.

    That is so if some class was recorded only once, most inputs drift, and none jumps when the class changes.
    """
    runs = np.split(inputs, 1 + np.flatnonzero(np.diff(classes)))
    if not 1 < len(runs) < 2 * len(np.unique(classes)):
        return False
    # Means of blocks hide the noise, and show the drift.
    size = max(int(np.median([len(run) for run in runs])) // _BLOCKS_PER_RUN, 1)
    blocks = [
        np.array([block.mean(axis=0) for block in np.array_split(run, max(len(run) // size, 1))])
        for run in runs
    ]
    steps = np.concatenate([np.diff(each, axis=0) for each in blocks])
    offsets = np.concatenate([each - each.mean(axis=0) for each in blocks])
    moving = offsets.any(axis=0)
    drifting = sum(lag_correlation(column) > _DRIFTING for column in offsets.T[moving])
    if 2 * drifting <= moving.sum():
        return False
    jumps = np.array([after[0] - before[-1] for before, after in pairwise(blocks)])
    usual = np.square(steps).mean(axis=0)
    # Each further input is another chance of a large step (Bonferroni's correction).
    limit = NormalDist().inv_cdf(_JUMP_CHANCE / 2 / jumps.size) ** 2
    return bool((np.square(jumps) <= limit * usual).all())
