"""Matching a model to the user's table: which columns are inputs and labels, and what the outputs mean."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.convert.simplification import StageChain
from hwnn.convert.source import SIGMOID, SourceModel, SourceStage
from hwnn.data import DataTable, Field, note
from hwnn.errors import HwnnError
from hwnn.model.encoding import match_fields
from hwnn.spec import Column
from hwnn.train.arrays import Reals
from hwnn.train.columns import LabelChoice, choose_task, find_labels
from hwnn.train.quantise import BIT, placeholder_network


@dataclass(frozen=True, eq=False)
class OutputTask:
    """A source model as a classifier or a regressor of rows in the data's own units.

    Attributes
    ----------
    source : SourceModel
    offset, scale : array
        The model takes `(row - offset) * scale`.
    classes : tuple of str or None
        None means that the outputs are values.
    threshold : float
        A classifier with a single output gives the second class above this.
    """

    source: SourceModel
    offset: Reals
    scale: Reals
    classes: tuple[str, ...] | None
    threshold: float = 0

    @property
    def stages(self) -> tuple[SourceStage, ...]:
        """The stages from the data's units to the values, or to one score per class."""
        chain = StageChain(self.source.stages[:-1], self.source.stages[-1])
        if self.classes:
            chain = chain.scaled(1, -self.threshold).class_scores()
        first, *rest = chain.stages
        return first.after(self.scale, -self.offset * self.scale), *rest

    def answers(self, rows: Reals) -> Reals:
        """Run the original model. The result has one column of class indices, or one column per value."""
        outputs = self.source.run((rows - self.offset) * self.scale)
        # An infinite score still has a clear winner.
        overflows = np.isnan(outputs).any() if self.classes else not np.isfinite(outputs).all()
        if overflows:
            raise HwnnError(
                "the model overflows or is undefined on this data; check --input-scale and --input-offset"
            )
        if self.classes and outputs.ndim > 1:
            outputs = outputs[:, 0] > self.threshold if outputs.shape[1] == 1 else outputs.argmax(axis=1)
        return outputs.astype(float).reshape(len(rows), -1)

    def truth(self, labels: Sequence[Field]) -> Reals:
        """Return the `labels` in the form of `answers`. Several columns of a classifier's are one-hot."""
        if not self.classes:
            if len(labels) != self.source.outputs:
                raise HwnnError(
                    f"the model has {self.source.outputs} outputs, but the data has {len(labels)} label "
                    "column(s); give one per output, --task classes, or --no-label"
                )
            return np.column_stack([label.numbers() for label in labels])
        if len(labels) > 1:
            return np.asarray(np.argmax([label.numbers() for label in labels], axis=0)[:, None], float)
        return class_indices(labels[0], self.classes)[:, None].astype(float)


def class_indices(labels: Field, classes: Sequence[str]) -> NDArray[np.intp]:
    """Return each label's index among a model's `classes`, or -1 where it is missing."""
    indices, present = labels.indices_among(classes)
    unknown = present & (indices < 0)
    if unknown.any():
        row = int(unknown.argmax())
        raise HwnnError(
            f"{labels.place(row)}: {labels.cell(row)!r:.40} is none of the model's classes "
            f"({', '.join(classes):.100}); name them in order with --classes, or choose --label"
        )
    return indices


def find_fields(
    table: DataTable, source: SourceModel, label: LabelChoice, window: int = 1
) -> tuple[list[Field], list[Field]]:
    """Return the columns that the model takes, in its order, and the label columns if there are any.

    The model takes `window` rows at a time.
    """
    inputs = source.inputs // window
    names = source.input_names if window == 1 else None
    columns = source.columns or (tuple(map(Column, names)) if names else None)
    if source.columns:
        names = tuple(column.name for column in source.columns if column.name)
    labels = list(table.labels if label is None else find_labels(table, label))
    has_one_spare = sum(not field.is_named_id for field in table.fields) == len(columns or range(inputs)) + 1
    if label is None and not labels and not names and table.has_header and has_one_spare:
        with suppress(HwnnError):  # Then the label is found by its position, below.
            labels = list(find_labels(table, None))
    rest = DataTable(
        table.source, tuple(field for field in table.fields if field not in labels), tuple(labels)
    )
    model = placeholder_network([BIT] * inputs, columns, source.outputs)
    try:
        fields, labels = match_fields(model, rest, None)
    except HwnnError:
        if source.columns or (names and table.has_header):
            raise
        raise HwnnError(
            f"it has {len(table.fields):,} column(s), but the model takes {len(columns or range(inputs)):,}; "
            "give just those, in the model's order, with or without a label"
        ) from None
    unused = [field for field in rest.fields if field not in fields and not field.is_named_id]
    ignored = [table.named(column.name) for column in columns or () if column.ignore and column.name]
    unused = [field for field in unused if field not in ignored]
    if label is None and not labels and len(unused) in (1, source.outputs):
        labels = unused
    used = [column for column in model.data_columns if not column.ignore]
    for field, column in zip(fields, used, strict=True):
        is_mostly_text = isinstance(field.content, str) and field.parse().is_text.mean() > 0.5
        if is_mostly_text and not column.categories:
            raise HwnnError(
                f"{field} is text, which the model cannot take; give --label {field.position} if it is "
                "the label, or write the numbers that the model was trained on"
            )
    order = source.input_order
    if order is not None and window == 1:
        has_own_shape = (
            _squeezed(table.sample_shape) == _squeezed(order.shape) != _squeezed(source.input_shape)
        )
        if has_own_shape:
            fields = [fields[index] for index in np.argsort(order.ravel())]
        note(
            f"The network takes its inputs with the channels last, as {list(source.input_shape or ())}; "
            + (
                "transpose the data for other commands."
                if has_own_shape
                else "the data is read in that order."
            )
        )
    if label is None and labels and not table.labels:
        note(f"The labels are taken from {', '.join(map(str, labels)):.100}.")
    return fields, [] if label is False else labels


def _squeezed(shape: Sequence[int] | None) -> list[int]:
    return [size for size in shape or () if size > 1]


def find_classes(
    source: SourceModel, labels: Sequence[Field], task: str | None, names: Sequence[str] | None
) -> tuple[str, ...] | None:
    """Return the class of each of the model's outputs, or None if the outputs are values.

    `task` and `names` are the user's choices. What they leave open is inferred from the model and `labels`.
    """
    if not _classifies(source, labels, task, is_named=bool(names)):
        return None
    if not names:
        names = source.classes
        if names == ("False", "True") and labels and set(labels[0].categories()) <= {"0", "1"}:
            names = "0", "1"  # An array of booleans is read as 0 and 1.
    return class_names(max(source.outputs, 2), labels, names)


def class_names(count: int, labels: Sequence[Field], names: Sequence[str] | None) -> tuple[str, ...]:
    """Return the names of `count` classes: `names`, or else the words of `labels`, or else numbers."""
    if names:
        if len(names) != count:
            raise HwnnError(f"{len(names)} classes are named, but the model has {count}; name each, in order")
        return tuple(names)
    numbered = tuple(map(str, range(count)))
    found = labels[0].categories() if len(labels) == 1 else ()
    if len(found) != count or set(found) == set(numbered):
        return numbered
    note(f"The model's outputs are taken to be {', '.join(found):.200}; --classes gives another order.")
    return found


def _classifies(source: SourceModel, labels: Sequence[Field], task: str | None, *, is_named: bool) -> bool:
    if task == "values":
        if source.is_classifier or is_named:
            raise HwnnError("the model chooses a class, so it gives no values; leave out --task")
        return False
    if source.heads and (task == "classes" or is_named or len(labels) == 1):
        raise HwnnError(
            f"the model has several outputs ({', '.join(source.heads):.200}), so no one class wins; "
            "keep one with --head, or give a label for each value, or --no-label"
        )
    if task == "classes" or source.is_classifier or is_named:
        return True
    if len(labels) == 1:
        if source.outputs > 1:
            return True
        return len(labels[0].categories()) == 2 and choose_task(labels)[0] == "classes"
    if not labels and source.outputs > 1 and not source.heads:
        note("The outputs are taken to be values; --task classes picks the largest instead.")
    return False


def find_threshold(
    source: SourceModel, classes: Sequence[str], scores: NDArray[Any], truth: Reals | None
) -> float:
    """Return the decision threshold of a classifier that has a single output.

    It is 0 for a logit, and half way between the labels for a probability or a regression on the labels.
    Where the model does not show which it is, the choice is the one that best fits `scores` to `truth`.
    """
    if source.outputs > 1 or source.is_classifier:
        return 0
    *before, last = source.stages
    if before and before[-1].activation is SIGMOID and last.elementwise:
        return float(last.sums(0.5)[0])
    if truth is None:
        return 0
    middle = sum(map(int, classes)) / 2 if all(name.isdecimal() for name in classes) else 0.5
    threshold = max((0, 0.5, middle), key=lambda candidate: ((scores > candidate) == truth).mean())
    note(f"A score above {threshold:g} is taken to mean {classes[1]!r:.40}.")
    return threshold
