"""The user's table as rows for a model: its columns, its labels, and the rows that can be used."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hwnn.convert.intervals import Interval
from hwnn.convert.samples import CALIBRATION_ROWS, Samples, in_blocks, matrix
from hwnn.convert.spans import input_spans
from hwnn.convert.task import Task, find_cut
from hwnn.data import Field, Table
from hwnn.data.notes import note
from hwnn.errors import HwnnError
from hwnn.model.matching import match_fields
from hwnn.spec import Column, Label
from hwnn.train.labels import LabelChoice, find_labels, standardisation
from hwnn.train.parts import BIT, stand_in
from hwnn.train.problem import Problem
from hwnn.train.scaling import Rows, Scaling
from hwnn.train.spans import shared_span, upper_fence

Mask = NDArray[np.bool_]

# A stray value lies beyond the values between two tails, by this many times their range: (tail, distance).
_FENCES = (0.02, 20), (0.2, 100)
# If more rows than this are not ordinary, the data is like that.
_UNUSUAL_SHARE = 0.25
_RARE_SHARE = 0.05


def find_fields(
    table: Table, inputs: int, outputs: int, names: Sequence[str] | None, label: LabelChoice
) -> tuple[list[Field], list[Field]]:
    """The columns that the model takes, in its order, and the labels if there are any."""
    labels = list(table.labels if label is None else find_labels(table, label))
    has_one_spare = sum(not each.is_named_id for each in table.fields) == inputs + 1
    if label is None and not labels and not names and table.has_header and has_one_spare:
        with suppress(HwnnError):  # Then the label is found by its position, below.
            labels = list(find_labels(table, None))
    rest = Table(table.source, tuple(each for each in table.fields if each not in labels), tuple(labels))
    model = stand_in([BIT] * inputs, tuple(map(Column, names)) if names else None, outputs)
    try:
        fields, labels = match_fields(model, rest, None)
    except HwnnError:
        if names and table.has_header:
            raise
        raise HwnnError(
            f"it has {len(table.fields):,} column(s), but the model takes {inputs:,}; "
            "give just those, in the model's order, with or without a label"
        ) from None
    others = [each for each in rest.fields if each not in fields and not each.is_named_id]
    if label is None and not labels and len(others) in (1, outputs):
        labels = others
    for field in fields:
        if isinstance(field.content, str) and field.parse()[1].mean() > 0.5:
            raise HwnnError(
                f"{field} is text, which the model cannot take; give --label {field.position} if it is "
                "the label, or write the numbers that the model was trained on"
            )
    if label is None and labels and not table.labels:
        note(f"The labels are taken from {', '.join(map(str, labels)):.100}.")
    return fields, [] if label is False else labels


def prepare(
    task: Task,
    table: Table,
    fields: Sequence[Field],
    labels: Sequence[Field],
    stated: Interval | None,
    *,
    made_up: bool,
) -> tuple[Task, Samples, list[str]]:
    """The data as samples, and any warnings. The inputs cover the `stated` range, or else every row."""
    source = task.source
    rows = _complete_rows(fields)
    labelled = _labelled_rows(rows, labels)
    training, tested = np.split(labelled, [np.searchsorted(labelled, table.test_start or len(table))])
    if not len(training):
        raise HwnnError("every training row has a missing value; fill them in")
    names = [field.name for field in [*fields, *labels]]
    if not all(names) or len(set(names)) < len(names):
        names = [*(source.names or [None] * len(fields)), *[None] * len(labels)]
    inputs = list(map(_as_numbers, fields, names))

    pixels = shared_span(inputs, rows)
    ordinary = np.ones(len(rows), bool)
    warnings = []
    if not made_up and not pixels:
        strays, rare = _unusual_values(inputs, rows)
        for unusual in strays, rare:
            if (~ordinary | unusual.any(axis=0)).mean() <= _UNUSUAL_SHARE:
                ordinary &= ~unusual.any(axis=0)
        if strays[:, ~ordinary].any():
            warnings.append(_stray_warning(strays, fields, rows))
    spans = input_spans(source, inputs, rows, rows[ordinary], stated, pixels)

    truth = task.truth(labels) if labels else None
    if task.classes and source.outputs == 1:
        some = training[:: len(training) // CALIBRATION_ROWS + 1]
        scores = source.run((matrix(inputs, some) - task.offset) * task.scale)
        cut = find_cut(source, task.classes, scores, None if truth is None else truth[some])
        task = replace(task, cut=cut)
    answers = in_blocks(task.answers, inputs, rows)
    if truth is None:
        truth = np.zeros((len(table), answers.shape[1]))
        truth[rows] = answers

    described, has_places = [], not table.labels and len(table.fields) == len(names)
    for place, values in enumerate(truth[training].T):
        offset, scale = (0, 1) if task.classes else standardisation(values)
        field = labels[place] if len(labels) == truth.shape[1] else None
        position = field.position if field and has_places and field is not table.fields[-1] else None
        described.append(Label(names[len(fields) + place] if field else None, offset, scale, position))
    scaling = Scaling([Column(field.name) for field in inputs], inputs, training, spans)
    problem = Problem(inputs, scaling, tuple(described), task.classes, truth, training, tested)
    return task, Samples(problem, rows, answers, ordinary, made_up, stated is not None), warnings


def _as_numbers(field: Field, name: str | None) -> Field:
    content = field.numbers() if isinstance(field.content, str) else field.content
    return Field(name, field.position, content)


def _unusual_values(fields: Sequence[Field], rows: Rows) -> tuple[Mask, Mask]:
    """Two masks, with a row for each field: stray values, such as a sensor's 9999, and rare ones.

    A value is rare if nearly all the others in its column are one constant, as in a fault flag.
    """
    strays = np.zeros((len(fields), len(rows)), bool)
    rare = np.zeros_like(strays)
    for column, field in enumerate(fields):
        values = field.numbers()[rows]
        ordered = np.sort(values)
        low = -min(upper_fence(-ordered[::-1], *fence) for fence in _FENCES)
        high = min(upper_fence(ordered, *fence) for fence in _FENCES)
        strays[column] = (values < low) | (values > high)
        differs = values != ordered[len(ordered) // 2]
        rare[column] = differs & (differs.mean() <= _RARE_SHARE)
    return strays, rare


def _stray_warning(strays: Mask, fields: Sequence[Field], rows: Rows) -> str:
    position, column = np.argwhere(strays.T)[0]
    row = rows[position]
    return (
        f"{strays.any(axis=0).sum():,} row(s) have a value far beyond the others, the first being "
        f"{fields[column].cell(row)} at {fields[column].place(row)}. They count like any other, and can "
        "make the formats wider; if such values are not real, remove those rows."
    )


def _complete_rows(fields: Sequence[Field]) -> Rows:
    """The rows with every input. The source model has no answer to the others."""
    complete = np.ones(len(fields[0]), bool)
    for field in filter(_can_have_gaps, fields):
        complete &= ~np.isnan(field.numbers())
    if not complete.any():
        raise HwnnError("every row has a missing value; fill them in")
    if not complete.all():
        note(f"Left out {(~complete).sum():,} row(s) with a missing input, {_first(~complete, fields)}.")
    return np.flatnonzero(complete)


def _labelled_rows(rows: Rows, labels: Sequence[Field]) -> Rows:
    known = np.ones(len(rows), bool)
    for field in filter(_can_have_gaps, labels):
        known &= field.words()[1][rows] >= 0
    if not known.all():
        note(f"{(~known).sum():,} row(s) have no label, and count only for the agreement.")
    return rows[known]


def _can_have_gaps(field: Field) -> bool:
    return isinstance(field.content, str) or field.content.dtype.kind == "f"


def _first(incomplete: Mask, fields: Sequence[Field]) -> str:
    row = int(incomplete.argmax())
    field = next(each for each in fields if np.isnan(each.numbers()[row]))
    return f"the first at {field.place(row)}"
