"""The rows that an import is calibrated and checked on: the user's, and more made up within their range."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.convert.intervals import Interval
from hwnn.convert.stages import Reals
from hwnn.data import Field
from hwnn.train.problem import Problem
from hwnn.train.scaling import Rows

CALIBRATION_ROWS = 5000
PROBE_ROWS = 5000
FEW_ROWS = 30
_VALUES_AT_ONCE = 2**22
# An interpolated row lies up to this share of the way from one row to another.
_INTERPOLATION = 0.3


def matrix(fields: Sequence[Field], rows: Rows) -> Reals:
    return np.array([np.take(field.content, rows) for field in fields], float).T


def in_blocks(function: Callable[[Reals], NDArray[Any]], fields: Sequence[Field], rows: Rows) -> NDArray[Any]:
    blocks = np.array_split(rows, min(len(rows) * len(fields) // _VALUES_AT_ONCE + 1, len(rows)))
    return np.concatenate([function(matrix(fields, block)) for block in blocks])


def made_up_rows(inputs: Interval, count: int, rng: np.random.Generator) -> Reals:
    """Rows within a range: both ends, then some spread evenly, and some that crowd to either end."""
    shares = rng.random((count, len(inputs.low))) ** rng.choice([1, 1, 4, 1 / 4], (count, 1))
    shares[0] = 0
    shares[1] = 1
    return np.asarray(inputs.low + shares * inputs.width)


@dataclass(frozen=True, eq=False)
class Samples:
    """The table's usable `rows`, and the source model's `answers` to them.

    Those that are `ordinary` have no stray value. The table is `made_up` if the user gave only a range, and
    `has_range` if they stated one. The `problem`'s truth is the labels, or else the source's answers.
    """

    problem: Problem
    rows: Rows
    answers: Reals
    ordinary: NDArray[np.bool_]
    made_up: bool
    has_range: bool

    @property
    def input_range(self) -> Interval:
        """The values that the network's inputs cover, in the data's units."""
        spans = self.problem.scaling.spans
        return Interval(np.array([each.low for each in spans]), np.array([each.high for each in spans]))

    def values_out_of_range(self) -> int:
        """How many of the table's values lie beyond a stated range."""
        if self.made_up or not self.has_range:
            return 0
        columns = zip(self.problem.fields, *self.input_range, strict=True)
        count = 0
        for field, low, high in columns:
            values = field.numbers()[self.rows]
            count += int(((values < low) | (values > high)).sum())
        return count

    def calibration(self, rng: np.random.Generator) -> Reals:
        """The rows whose rounding errors the weights and biases make up for."""
        rows = matrix(self.problem.fields, rng.permutation(self.rows[self.ordinary])[:CALIBRATION_ROWS])
        if self.problem.classes or self.made_up:
            return rows
        # Values must hold over the whole range, so rounding cannot rely on how the columns correlate.
        return np.vstack([rows, self.uniform(len(rows) // 4, rng)])

    def uniform(self, count: int, rng: np.random.Generator) -> Reals:
        low, high = self.input_range
        return self.valid(rng.uniform(low, high, (count, len(low))))

    def extreme(self, count: int, rng: np.random.Generator) -> Reals:
        """Rows that crowd to the ends of the range, of which half are at its corners."""
        inputs = self.input_range
        corners = np.where(rng.random((count // 2, len(inputs.low))) < 0.5, inputs.low, inputs.high)
        return self.valid(np.vstack([made_up_rows(inputs, count - len(corners), rng), corners]))

    def interpolated(self, starts: Rows, rng: np.random.Generator) -> Reals:
        """For each of the table's rows in `starts`, one a little way towards another, ordinary row."""
        near = matrix(self.problem.fields, starts)
        far = matrix(self.problem.fields, rng.choice(self.rows[self.ordinary], len(starts)))
        rows = near + (far - near) * rng.uniform(0, _INTERPOLATION, (len(starts), 1))
        # Whole numbers are rounded at random, so that patterns of bits get some flipped.
        return self.valid(rows + np.where(self._whole, rng.uniform(-0.5, 0.5, rows.shape), 0))

    def valid(self, rows: Reals) -> Reals:
        """The nearest rows within the range, with whole numbers in the columns that have only those."""
        return np.clip(np.where(self._whole, np.rint(rows), rows), *self.input_range)

    @property
    def _whole(self) -> list[bool]:
        return [span.whole for span in self.problem.scaling.spans]

    def fields(self, rows: Reals) -> list[Field]:
        columns = np.ascontiguousarray(rows.T)
        return [
            replace(field, content=each) for field, each in zip(self.problem.fields, columns, strict=True)
        ]

    def table_fields(self, rows: Rows) -> list[Field]:
        """Some of the table's rows, in its own number types."""
        if len(rows) == len(self.problem.truth):
            return list(self.problem.fields)
        return [replace(field, content=np.take(field.content, rows)) for field in self.problem.fields]
