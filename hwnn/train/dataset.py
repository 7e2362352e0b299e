"""The data set: a table made ready for training, with its labels, its split and its scaled inputs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from hwnn.data import DataTable, Field, note
from hwnn.errors import HwnnError, at
from hwnn.model.metrics import accuracy, rmse
from hwnn.spec import Column, Label, Layer, Network
from hwnn.spec.encoding import check_names_differ, offsets_and_scales
from hwnn.spec.formats import name_formats
from hwnn.train.arrays import Floats, Indices, Reals, Rows, one_hot
from hwnn.train.columns import LabelChoice, choose_columns, find_labels, read_labels, standardisation
from hwnn.train.scaling import Scaling
from hwnn.train.splitting import BY_ROW, SplitKind, Splitter, choose_hold_out, find_log


class UnsupervisedMetric(NamedTuple):
    """How answers are scored where there are no labels.

    Attributes
    ----------
    name : {"distance", "reward", "reconstruction_error"}
        Its key in `evaluation.METRICS`.
    score : callable
        `score(answers, rows)` is the score of the answers to those rows.
    baseline : callable
        `baseline(rows)` is the score of the best constant answer.
    reward : callable or None
        `reward(row, answer)` is what one answer earns.
    """

    name: str
    score: Callable[[Reals, Rows], float]
    baseline: Callable[[Rows], float]
    reward: Callable[[int, int], float] | None = None


@dataclass(frozen=True, eq=False)
class LabelledRows(ABC):
    """The labels and the split of a data set. Its arrays have all the rows, and `Rows` index them.

    Attributes
    ----------
    labels : tuple of Label
        The name and scaling of each label. It is empty for unsupervised learning.
    classes : tuple of str, or None
        The names of the classes, or None for regression.
    truth : ndarray
        One column per label, of class indices or of values in the label's units. *Answers* have this form.
    training, held_out : ndarray
        The rows to learn from, and the rows that only score the result.
    metric : UnsupervisedMetric or None
        What gives the scores if there are no labels.
    splitter : Splitter
        What makes any further split.
    class_weights : ndarray or None
        How many times a row of each class counts in training.
    has_test_rows : bool
        Whether the data came split.
    """

    labels: tuple[Label, ...]
    classes: tuple[str, ...] | None
    truth: Reals
    training: Rows
    held_out: Rows
    metric: UnsupervisedMetric | None = None
    splitter: Splitter = BY_ROW
    class_weights: Indices | None = None
    has_test_rows: bool = False

    @property
    @abstractmethod
    def inputs(self) -> Floats:
        """The scaled inputs, with a row for each row."""

    @property
    def scored(self) -> Rows:
        """The rows that the result is scored on: the held-out ones, or else the training rows."""
        return self.held_out if len(self.held_out) else self.training

    @property
    def split_kind(self) -> SplitKind | None:
        """How the held-out rows were chosen, if there are any."""
        if not len(self.held_out):
            return None
        return "given" if self.has_test_rows else self.splitter.kind

    @property
    def class_numbers(self) -> Indices:
        """The index of each row's class, or 0 if there are no labelled classes."""
        return class_indices(self.truth, self.classes)

    def weights(self, rows: Rows) -> Indices:
        """Return how many times each of `rows` counts in training."""
        if self.class_weights is None:
            return np.ones(len(rows), np.intp)
        return self.class_weights[self.class_numbers[rows]]

    def oversampled(self, rows: Rows) -> Rows:
        """Return each of `rows` as many times as it counts."""
        return np.repeat(rows, self.weights(rows))

    def spaced(self, rows: Rows, overlap: int) -> Rows:
        """Thin out `rows` that are overlapping windows. Those of a table all stay."""
        return rows

    def split(self, rows: Rows, share: float, rng: np.random.Generator) -> tuple[Rows, Rows]:
        """Split `rows` for training and validation, as the test was split. Validation gets about `share`."""
        training, validation = self.splitter.split(rows, self.class_numbers, share, rng)
        if len(validation) or self.splitter.kind != "group":
            return training, validation
        # There is no group to spare.
        window = self.splitter.window
        splitter = Splitter("time", times=np.arange(len(self.truth), dtype=float), window=window)
        return (splitter if window > 1 else BY_ROW).split(rows, self.class_numbers, share, rng)

    def targets(self, rows: Rows) -> Floats:
        """Return what a float network's outputs should be: one-hot classes, or scaled values."""
        if self.classes:
            return one_hot(self.truth[rows], len(self.classes)).astype(np.float32)
        return self.scaled(self.truth[rows])

    def scaled(self, values: Reals) -> Floats:
        """Convert `values` from the labels' units to those of a float network's outputs."""
        offsets, scales = offsets_and_scales(self.labels)
        return np.asarray((values - offsets) * scales, np.float32)

    def answers(self, outputs: Floats) -> Reals:
        """Convert a float network's `outputs` to the form of `truth`."""
        if self.classes:
            return np.asarray(outputs.argmax(axis=1)[:, None], float)
        offsets, scales = offsets_and_scales(self.labels)
        return np.asarray(outputs / scales + offsets)

    def score(self, answers: Reals, rows: Rows) -> float:
        """Return the accuracy or the root-mean-square error of `answers` to `rows`, or the `metric`."""
        if self.metric:
            return self.metric.score(answers, rows)
        metric = accuracy if self.classes else rmse
        return metric(answers, self.truth[rows])

    def baseline(self, rows: Rows) -> float:
        """Return the score of the best constant answer to `rows`: their commonest class, or their mean."""
        if self.metric:
            return self.metric.baseline(rows)
        known = self.truth[rows]
        constant = np.bincount(known[:, 0].astype(int)).argmax() if self.classes else known.mean(axis=0)
        return self.score(np.asarray(constant), rows)

    def reward(self, row: int, answer: int) -> float:
        """Return what an answer earns. With labels, that is 1 for the right class and 0 for any other."""
        if self.metric and self.metric.reward:
            return self.metric.reward(row, answer)
        return float(self.truth[row, 0] == answer)


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset(LabelledRows):
    """A table made ready for training.

    Attributes
    ----------
    fields : sequence of Field
        The raw columns that make inputs.
    scaling : Scaling
        How they do, and the scaled inputs.
    """

    fields: Sequence[Field]
    scaling: Scaling

    @property
    def inputs(self) -> Floats:
        return self.scaling.inputs

    def sizes(self, hidden: Sequence[int]) -> tuple[int, ...]:
        """Return the number of inputs, the `hidden` sizes, and the number of outputs."""
        return self.inputs.shape[1], *hidden, len(self.classes or self.labels)

    def network(self, name: str, layers: Sequence[Layer], input_bits: int) -> Network:
        """Return the network of `layers` that takes this data set's raw rows."""
        formats = self.scaling.formats(input_bits)
        columns = self.scaling.columns(input_bits)
        labels = self.labels or None
        return Network(
            name, len(formats), name_formats(formats), tuple(layers), self.classes, columns, labels
        )


def prepare(
    table: DataTable,
    label: LabelChoice,
    task: str | None,
    rng: np.random.Generator,
    *,
    memorises: bool = False,
    sequence_end: int | None = None,
) -> Dataset:
    """Make a data set of `table`: choose its labels and inputs, split its rows, and fit the scaling.

    `label` and `task` are as for `fit`. Rows with no label are left out. With `memorises`, no row is
    held out if the labels are binary patterns, as all must be stored. With `sequence_end`, the rows are one
    sequence, and are held out from that row on. Raises `HwnnError` if there is nothing to learn.
    """
    label_fields = find_labels(table, label)
    fields = [field for field in table.fields if field not in label_fields]
    classes, truth = read_truth(table, label_fields, task)
    is_regression = bool(label_fields) and not classes
    columns = choose_columns(
        fields, prepared=bool(table.labels), classes=not is_regression, group=table.group
    )
    inputs = {field: column for field, column in zip(fields, columns, strict=True) if not column.ignore}
    class_numbers = class_indices(truth, classes)
    times = None
    if sequence_end is None:
        times, time_field = find_log(table, label_fields, inputs, class_numbers)
        if time_field is not None and time_field in inputs:
            del inputs[time_field]
            columns[fields.index(time_field)] = Column(time_field.name, ignore=True)

    rows = labelled_rows(truth, label_fields)
    if sequence_end is not None:
        splitter = Splitter("time")
        training = rows[rows < sequence_end]
        held_out = rows[rows >= sequence_end]
    elif memorises and are_patterns(truth[rows]) and table.test_start is None:
        splitter = BY_ROW
        training = rows
        held_out = rows[:0]
    else:
        splitter, training, held_out = choose_hold_out(table, inputs, times, rows, class_numbers, rng)
    labels = describe_labels(table, label_fields, classes, truth[training])
    with at("column names"):
        check_names_differ([*columns, *labels])
    # Only regression needs room for drift: a clamped input keeps its class, but not its value.
    may_drift = is_regression and splitter.times is not None
    known = training[splitter.order(training)] if may_drift else training
    scaling = Scaling(columns, fields, known, classes=class_numbers[known], in_time_order=may_drift)
    return Dataset(
        labels,
        classes,
        truth,
        training,
        held_out,
        splitter=splitter,
        has_test_rows=table.test_start is not None,
        fields=list(inputs),
        scaling=scaling,
    )


def read_truth(
    table: DataTable, label_fields: Sequence[Field], task: str | None
) -> tuple[tuple[str, ...] | None, Reals]:
    """Return the `classes` and the `truth` of a data set. With no labels, that has no columns."""
    if not label_fields:
        return None, np.empty((len(table), 0))
    source = "" if table.labels else f" from {', '.join(map(str, label_fields)):.100}"
    return read_labels(label_fields, task, source)


def describe_labels(
    table: DataTable, label_fields: Sequence[Field], classes: Sequence[str] | None, known: Reals
) -> tuple[Label, ...]:
    """Return the labels, scaled for the `known` truth of the training rows. Raises if that never changes."""
    if label_fields and not (len(known) and np.ptp(known, axis=0).any()):
        raise HwnnError(
            f"the training rows do not have two different labels in {label_fields[0]}; "
            "add rows, or choose another column with --label"
        )
    labels = []
    for field, values in zip(label_fields, known.T, strict=True):
        position = None if table.labels or field is table.fields[-1] else field.position
        offset, scale = (0, 1) if classes else standardisation(values)
        labels.append(Label(field.name or None, offset, scale, position))
    return tuple(labels)


def with_binary_scales(labels: Sequence[Label]) -> tuple[Label, ...]:
    """Return `labels` with scales that are powers of two, and so fold into a layer exactly."""
    return tuple(replace(label, scale=2.0 ** round(math.log2(label.scale))) for label in labels)


def are_patterns(values: Reals) -> bool:
    """Whether `values` has several columns, and none has more than two different values."""
    if values.shape[1] < 2:
        return False
    return bool(((values == values.min(axis=0)) | (values == values.max(axis=0))).all())


def labelled_rows(truth: Reals, label_fields: Sequence[Field]) -> Rows:
    """Return the rows that have every label, and note the others."""
    rows = np.flatnonzero(~np.isnan(truth).any(axis=1))
    if len(rows) < len(truth):
        row, column = np.argwhere(np.isnan(truth))[0].tolist()
        field = label_fields[column]
        note(
            f"Left out {len(truth) - len(rows):,} row(s) with no label. "
            f"The first has {field.cell(row)!r:.40} at {field.place(row)}."
        )
    return rows


def class_indices(truth: Reals, classes: Sequence[str] | None) -> Indices:
    """Return the index of each row's class, or 0 if it has none."""
    if classes and truth.size:
        return np.nan_to_num(truth[:, 0]).astype(np.intp)
    return np.zeros(len(truth), np.intp)
