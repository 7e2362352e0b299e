"""A table made ready to learn from: its labels, the rows held out, and scaled inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.data import Field, Table, note
from hwnn.errors import HwnnError, at
from hwnn.model import Model
from hwnn.spec import Column, Label, Layer, Network
from hwnn.spec.encoding import check_names_differ, offsets_and_scales
from hwnn.spec.formats import name_formats
from hwnn.train.columns import LabelChoice, choose_columns, find_labels, read_labels, standardisation
from hwnn.train.partial_networks import model_of
from hwnn.train.rules.updates import one_hot
from hwnn.train.scaling import Floats, Rows, Scaling
from hwnn.train.splitting import BY_ROW, Kind, Numbers, Splitter, choose_hold_out, find_log


class UnsupervisedMetric(NamedTuple):
    """What stands in for labels: the name of a `figure`, and its `score` for answers to some rows.

    `baseline` is that of the best answer that ignores the rows. `reward` is one answer's, to one row.
    """

    figure: str
    score: Callable[[NDArray[np.float64], Rows], float]
    baseline: Callable[[Rows], float]
    reward: Callable[[int, int], float] | None = None


@dataclass(frozen=True, eq=False)
class Dataset:
    """What there is to learn. Every array has all the table's rows; `training` and `held_out` pick from them.

    `truth` holds class indices, or values in the labels' units. `fields` are those that make inputs.
    With no `labels`, `truth` has no columns, and a `judge` gives the figures. The `splitter` makes any
    further split. In training, a row counts as often as its class's number in `class_weights`.
    `has_test_rows` says that the data came split.
    """

    fields: Sequence[Field]
    scaling: Scaling
    labels: tuple[Label, ...]
    classes: tuple[str, ...] | None
    truth: NDArray[np.float64]
    training: Rows
    held_out: Rows
    judge: UnsupervisedMetric | None = None
    splitter: Splitter = BY_ROW
    class_weights: Numbers | None = None
    has_test_rows: bool = False

    @property
    def inputs(self) -> Floats:
        return self.scaling.inputs

    @property
    def scored(self) -> Rows:
        """The rows that the final figures are measured on."""
        return self.held_out if len(self.held_out) else self.training

    @property
    def split_kind(self) -> Kind | None:
        """How the held-out rows were chosen, if there are any."""
        if not len(self.held_out):
            return None
        return "given" if self.has_test_rows else self.splitter.kind

    @property
    def class_numbers(self) -> Numbers:
        """Each row's class, or 0 if there are no labelled classes."""
        return _class_numbers(self.truth, self.classes)

    def weights(self, rows: Rows) -> Numbers:
        """How many times each of `rows` counts in training."""
        if self.class_weights is None:
            return np.ones(len(rows), np.intp)
        return self.class_weights[self.class_numbers[rows]]

    def oversampled(self, rows: Rows) -> Rows:
        """Each of `rows` as many times as it counts."""
        return np.repeat(rows, self.weights(rows))

    def split(self, rows: Rows, share: float, rng: np.random.Generator) -> tuple[Rows, Rows]:
        """`rows` in two parts, chosen as the held-out rows were. The second has about `share`."""
        kept, spared = self.splitter.split(rows, self.class_numbers, share, rng)
        if len(spared) or self.splitter.kind != "group":
            return kept, spared
        return BY_ROW.split(rows, self.class_numbers, share, rng)  # There is no group to spare.

    def sizes(self, hidden: Sequence[int]) -> tuple[int, ...]:
        """The number of inputs, and of each layer's neurons."""
        return self.inputs.shape[1], *hidden, len(self.classes or self.labels)

    def targets(self, rows: Rows) -> Floats:
        """What the outputs should be: 1 for the right class and 0 for the others, or scaled values."""
        if self.classes:
            return one_hot(self.truth[rows], len(self.classes)).astype(np.float32)
        return self.scaled(self.truth[rows])

    def scaled(self, values: NDArray[np.float64]) -> Floats:
        """`values` in the labels' units, as a float network gives them."""
        offsets, scales = offsets_and_scales(self.labels)
        return np.asarray((values - offsets) * scales, np.float32)

    def answers(self, outputs: Floats) -> NDArray[np.float64]:
        """A float network's `outputs` in the form of `truth`."""
        if self.classes:
            return np.asarray(outputs.argmax(axis=1)[:, None], float)
        offsets, scales = offsets_and_scales(self.labels)
        return np.asarray(outputs / scales + offsets)

    def score(self, answers: NDArray[np.float64], rows: Rows) -> float:
        """The accuracy, or for values the root-mean-square error."""
        if self.judge:
            return self.judge.score(answers, rows)
        errors = answers - self.truth[rows]
        return float((errors == 0).mean() if self.classes else np.sqrt(np.mean(errors**2)))

    def baseline(self, rows: Rows) -> float:
        """The score for always giving the commonest class of these `rows`, or their mean."""
        if self.judge:
            return self.judge.baseline(rows)
        known = self.truth[rows]
        guess = np.bincount(known[:, 0].astype(int)).argmax() if self.classes else known.mean(axis=0)
        return self.score(np.asarray(guess), rows)

    def reward(self, row: int, answer: int) -> float:
        """What an answer earns. With labels, that is 1 for the right class and 0 for any other."""
        if self.judge and self.judge.reward:
            return self.judge.reward(row, answer)
        return float(self.truth[row, 0] == answer)

    def network(self, name: str, layers: Sequence[Layer], input_bits: int) -> Network:
        """The network of `layers` that takes this problem's raw rows."""
        formats, columns = self.scaling.formats(input_bits), self.scaling.columns(input_bits)
        described = self.classes, columns, self.labels or None
        return Network(name, len(formats), name_formats(formats), tuple(layers), *described)

    def part(self, layers: Sequence[Layer], input_bits: int) -> Model:
        """The exact model of a network's first `layers`."""
        return model_of(layers, self.scaling.formats(input_bits))


def prepare(
    table: Table,
    label: LabelChoice,
    task: str | None,
    rng: np.random.Generator,
    *,
    stores: bool = False,
    sequence_end: int | None = None,
) -> Dataset:
    """A `label` of False means that there is none. A rule that `stores` patterns has none held out.

    Of rows that form a sequence, those from `sequence_end` on are held out.
    """
    label_fields = find_labels(table, label)
    fields = [field for field in table.fields if field not in label_fields]
    classes, truth = None, np.empty((len(table), 0))
    if label_fields:
        source = "" if table.labels else f" from {', '.join(map(str, label_fields)):.100}"
        classes, truth = read_labels(label_fields, task, source)
    columns = choose_columns(
        fields, prepared=bool(table.labels), classes=bool(classes or not label_fields), group=table.group
    )
    inputs = {field: column for field, column in zip(fields, columns, strict=True) if not column.ignore}
    class_numbers = _class_numbers(truth, classes)
    times = None
    if sequence_end is None:
        times, clock = find_log(table, label_fields, inputs, class_numbers)
        if clock is not None and clock in inputs:
            del inputs[clock]
            columns[fields.index(clock)] = Column(clock.name, ignore=True)

    rows = np.flatnonzero(~np.isnan(truth).any(axis=1))
    if len(rows) < len(truth):
        row, column = np.argwhere(np.isnan(truth))[0].tolist()
        field = label_fields[column]
        note(
            f"Left out {len(truth) - len(rows):,} row(s) with no label. "
            f"The first has {field.cell(row)!r:.40} at {field.place(row)}."
        )
    if sequence_end is not None:
        splitter = Splitter("time")
        training, held_out = rows[rows < sequence_end], rows[rows >= sequence_end]
    elif stores and are_patterns(truth[rows]) and table.test_start is None:
        splitter = BY_ROW
        training, held_out = rows, rows[:0]
    else:
        splitter, training, held_out = choose_hold_out(table, inputs, times, rows, class_numbers, rng)
    if label_fields and not (len(training) and np.ptp(truth[training], axis=0).any()):
        raise HwnnError(
            f"the training rows do not have two different labels in {label_fields[0]}; "
            "add rows, or choose another column with --label"
        )

    labels = []
    for field, values in zip(label_fields, truth[training].T, strict=True):
        position = None if table.labels or field is table.fields[-1] else field.position
        offset, scale = (0, 1) if classes else standardisation(values)
        labels.append(Label(field.name or None, offset, scale, position))
    with at("column names"):
        check_names_differ([*columns, *labels])
    # A clamped input keeps its class, but not its value.
    is_log = bool(label_fields) and not classes and splitter.times is not None
    known = training[splitter.order(training)] if is_log else training
    scaling = Scaling(columns, fields, known, classes=class_numbers[known], in_time_order=is_log)
    dataset = Dataset(list(inputs), scaling, tuple(labels), classes, truth, training, held_out)
    return replace(dataset, splitter=splitter, has_test_rows=table.test_start is not None)


def are_patterns(values: NDArray[np.float64]) -> bool:
    """Whether there are several columns, and none has more than two different values."""
    return values.shape[1] > 1 and bool(
        ((values == values.min(axis=0)) | (values == values.max(axis=0))).all()
    )


def _class_numbers(truth: NDArray[np.float64], classes: Sequence[str] | None) -> Numbers:
    if classes and truth.size:
        return np.nan_to_num(truth[:, 0]).astype(np.intp)
    return np.zeros(len(truth), np.intp)
