"""A table in order of time, made ready for a network whose inputs include its past outputs."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hwnn.data import Field, Table, find_times, note
from hwnn.errors import HwnnError
from hwnn.spec import Column, Label
from hwnn.train.backprop import Perceptrons
from hwnn.train.holdout import HELD_OUT_SHARE, MIN_ROWS_TO_SPLIT
from hwnn.train.labels import LabelChoice, find_labels
from hwnn.train.problem import Problem, prepare
from hwnn.train.scaling import MAX_VALUES, Floats, Rows

_MAX_TAPS = 2048
# Signals are scaled to lie within about this much of 0.
_REACH = 1.6


@dataclass(frozen=True, eq=False)
class Series:
    """A problem with `past` delays. `inputs` and `targets` are scaled, and a missing target is NaN.

    `starts` are the first rows of the recordings.
    """

    problem: Problem
    columns: tuple[Column, ...]
    past: int
    inputs: Floats
    targets: Floats
    starts: Rows

    @property
    def flags(self) -> list[bool]:
        return [column.categories is not None for column in self.columns for _ in range(column.inputs)]

    def examples(self) -> tuple[Floats, Floats]:
        """What the feedback layer should give in each training row that has a whole past, and the targets."""
        rows, delays = self.problem.training, range(self.past + 1)
        rows = rows[~np.isin(rows, self.starts[:, None] + np.arange(self.past))]
        taps = [self.inputs[rows - each] for each in delays] + [
            self.targets[rows - each] for each in delays[1:]
        ]
        known = ~np.isnan(delayed := np.hstack(taps)).any(axis=1)
        if known.sum() < MIN_ROWS_TO_SPLIT // 2:
            raise HwnnError(
                f"only {known.sum()} training rows follow {self.past} with labels; "
                "add rows, or give a smaller --feedback"
            )
        return delayed[known], self.targets[rows[known]]

    def run_freely(self, net: Perceptrons, start: int, stop: int) -> Floats:
        """A float network's outputs from reset at row `start`. Earlier rows get zeros."""
        past = self.past
        inputs, outputs = (
            np.zeros((past + stop, each.shape[1]), np.float32) for each in (self.inputs, self.targets)
        )
        inputs[past + start :] = self.inputs[start:stop]
        for row in range(start, stop):
            taps = inputs[row : row + past + 1][::-1], outputs[row : row + past][::-1]
            outputs[row + past] = net(np.concatenate(taps, axis=None)).clip(-2, 2)
        return outputs[past:]

    def errors(self, outputs: Floats, rows: Rows) -> Floats:
        """Each label's root-mean-square error, in scaled units."""
        return np.asarray(np.sqrt(np.mean((outputs[rows] - self.targets[rows]) ** 2, axis=0)))


def prepare_series(table: Table, label: LabelChoice, past: int, rng: np.random.Generator) -> Series:
    if len(table) < MIN_ROWS_TO_SPLIT + past:
        raise HwnnError(
            f"{len(table)} rows are too few for a time series; give {MIN_ROWS_TO_SPLIT + past} or more"
        )
    times = find_times(table, find_labels(table, label))
    if times and np.mean(np.diff(times.values) < 0) > np.mean(np.diff(times.values) > 0) / 2:
        raise HwnnError(f"the times in {times.field} do not rise; sort the rows with the oldest first")
    starts = _recording_starts(table)
    end = table.test_start or round(len(table) * (1 - HELD_OUT_SHARE))
    if len(starts) > 1 and table.test_start is None:
        end = int(starts[1 + np.abs(starts[1:] - end).argmin()])
    problem = prepare(table, label, "values", rng, sequence_end=end)
    taps = (past + 1) * (problem.inputs.shape[1] + len(problem.labels))
    if taps > _MAX_TAPS or taps * len(table) > MAX_VALUES:
        raise HwnnError(f"{taps:,} delayed values a row are too many to train on; give a smaller --feedback")
    used: list[Field] = []
    columns, fields, inputs = [], iter(problem.fields), []
    for column in problem.scaling.columns(1):
        if column.inputs:
            field = next(fields)
            if column.categories:
                inputs.append(field.places_among(column.categories)[0][:, None] == np.arange(column.inputs))
            elif _tells_time(numbers := field.numbers()) and (used or field is not problem.fields[-1]):
                note(f"Left out {field}: it only rises, as a time does.")
                columns.append(Column(column.name, ignore=True))
                continue
            else:
                numbers[np.isnan(numbers)] = column.missing
                column = Column(column.name, *_centred(numbers[:end]), column.missing)
                inputs.append((numbers[:, None] - column.offset) * column.scale * (not _tells_time(numbers)))
            used.append(field)
        columns.append(column)
    labels = tuple(
        Label(each.name, *_centred(values), each.position)
        for each, values in zip(problem.labels, problem.truth[problem.training].T, strict=True)
    )
    problem = replace(problem, fields=used, labels=labels)
    scaled = np.hstack(inputs).astype(np.float32).clip(-2, 2)
    return Series(problem, tuple(columns), past, scaled, problem.targets(np.arange(len(table))), starts)


def _recording_starts(table: Table) -> Rows:
    groups = table.groups()
    if groups is None:
        return np.zeros(1, np.intp)
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    if table.test_start is None and not 1 < len(starts) == len(np.unique(groups)):
        raise HwnnError(
            f"{table.group} must name two or more recordings, each in rows that follow one another"
        )
    return starts


def _tells_time(numbers: NDArray[np.float64]) -> bool:
    return bool((np.diff(numbers) > 0).all())


def _centred(values: NDArray[np.float64]) -> tuple[float, float]:
    """An offset and a scale. The state at reset is the offset, so that is 0 if the signal swings about 0."""
    low, high = float(values.min()), float(values.max())
    if low == high:
        return low, 1
    digits = 2 - int(np.floor(np.log10(high - low)))
    offset = 0 if low <= 0 <= high else round((low + high) / 2, digits)
    return offset, float(f"{_REACH / max(high - offset, offset - low):.2g}")
