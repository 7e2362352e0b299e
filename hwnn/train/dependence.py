"""Finding rows that are not independent of each other: duplicates, and the samples of a log."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from hwnn.data import Field
from hwnn.spec import Column
from hwnn.train.splitting import Numbers

Values = NDArray[np.float64]
# The columns that make inputs, and how each does.
Inputs = Mapping[Field, Column]

# Duplicates are put down to chance up to this multiple of the pairs that independent columns would give.
_CHANCE_FACTOR = 1.5
_FEW_LEVELS = 16
_SAMPLED_ROWS, _SAMPLED_COLUMNS = 5000, 64
_LEAST_LOG_ROWS, _LEAST_SIGNALS, _LEAST_RUNS = 100, 3, 8
# Correlations with the row before: of a slow signal, and of the steps along a computed curve.
_SLOW, _SMOOTH = 0.8, 0.5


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
    signals = varying = 0
    for field in numeric[:: len(numeric) // _SAMPLED_COLUMNS + 1]:
        values = np.nan_to_num(field.numbers()[:_SAMPLED_ROWS])
        steps = np.diff(values)
        if not steps.any():
            continue
        within_class = steps[np.diff(classes) == 0]
        if (within_class >= 0).all() or (within_class <= 0).all():
            return False
        means = np.bincount(classes, values) / np.bincount(classes).clip(1)
        varying += 1
        signals += _lag_correlation(values - means[classes]) > _SLOW and _lag_correlation(steps) < _SMOOTH
    has_runs = np.count_nonzero(np.diff(classes)) >= max(_LEAST_RUNS, 2 * classes.max())
    return 2 * signals >= varying and signals >= (1 if has_runs else _LEAST_SIGNALS)


def _values(field: Field, column: Column) -> Values:
    """Each row's number, or its category's index, with one bit pattern for each value."""
    if column.categories:
        return field.places_among(column.categories)[0].astype(float)
    numbers = field.numbers()
    numbers[np.isnan(numbers)] = np.inf
    return numbers + 0.0


def _chance_of_equal(counts: Numbers) -> float:
    return float(np.square(counts / counts.sum()).sum())


def _lag_correlation(values: Values) -> float:
    offsets = values - values.mean()
    return float(offsets[1:] @ offsets[:-1] / (offsets @ offsets or 1))
