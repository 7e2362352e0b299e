"""Which columns are labels, and whether they are classes or values."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hwnn.data import Field, Table, holds_dates, note
from hwnn.data.cells import name_key
from hwnn.errors import HwnnError
from hwnn.train.columns import check_named, note_spellings

MAX_CLASSES = 1024
FEW_INTEGERS = 20

_LABEL_NAMES = frozenset({"label", "labels", "target", "classlabel"})
# These also name inputs, such as a ticket's class, so they mark a label only in the first column.
_FIRST_LABEL_NAMES = frozenset({"class", "y"})
_REMARK_NAMES = frozenset({"note", "notes", "comment", "comments", "remark", "remarks"})
_RESULT_NAMES = _LABEL_NAMES | _FIRST_LABEL_NAMES | {"out", "output", "outcome", "result", "response"}

LabelChoice = str | int | Sequence[str | int] | None


def find_labels(table: Table, label: LabelChoice) -> tuple[Field, ...]:
    """The columns that `label` names, or by default the one that is named like a label, or the last."""
    if label is False:
        return ()
    if len(table.fields) < 2 and not table.labels:
        raise HwnnError(
            "it has only one column; give inputs and a label, "
            "separated by commas, semicolons, tabs, bars or spaces"
        )
    if label is None:
        return table.labels or (_default_label(table),)
    if len(fields := table.label_fields(label)) == len(table.fields):
        raise HwnnError("--label names every column; leave at least one as an input")
    if table.group in fields:
        raise HwnnError(f"{table.group} is both the label and the group; choose another column for one")
    return fields


def _default_label(table: Table) -> Field:
    fields = [field for field in table.fields if field is not table.group]
    if len(fields) > 2 and _holds_remarks(fields[-1]):
        fields.pop()
    last = fields[-1]
    named = _named_like_labels(fields)
    if len(named) > 1:
        raise HwnnError(f"both {named[0]} and {named[1]} are named like a label; choose with --label")
    if named:
        return named[0]
    if table.open_ended:
        raise HwnnError(
            f"every row ends in a separator, so the labels are either in {last} or missing from the next; "
            f"give --label {last.position}, or fill them in"
        )
    if last.is_named_id and len(last) > 8:
        raise HwnnError(f"the last {last} is a row id, not a label; choose the label with --label")
    if holds_dates(last):
        raise HwnnError(f"the last {last} holds dates or times, not labels; choose the label with --label")
    return last


def _holds_remarks(field: Field) -> bool:
    """Whether a column is named like notes on the rows, and most rows have none, or a text of their own."""
    if name_key(field.name or "") not in _REMARK_NAMES:
        return False
    words, rows = field.words()
    return bool((rows < 0).mean() > 0.5 or (field.parse()[1].any() and 2 * len(words) > len(rows)))


def _named_like_labels(fields: Sequence[Field]) -> list[Field]:
    """The columns whose names say that they are the label, unless the last one's does too."""
    keys = {field: name_key(field.name or "") for field in fields}
    if keys[fields[-1]] in _RESULT_NAMES:
        return []
    named = [field for field in fields if keys[field] in _LABEL_NAMES]
    first = next((field for field in fields if not field.is_named_id), fields[0])
    is_coordinate = keys[first] == "y" and bool({"x", "z"} & set(keys.values())) and len(fields) > 2
    if not named and keys[first] in _FIRST_LABEL_NAMES and not is_coordinate:
        return [first]
    return named


def read_labels(
    fields: Sequence[Field], task: str | None, source: str
) -> tuple[tuple[str, ...] | None, NDArray[np.float64]]:
    field = fields[0]
    for each in fields:
        check_named(each)
        if not each.words()[0]:
            raise HwnnError(f"{each} has no labels; fill it in, or choose another column with --label")
    if task is None:
        task, reason = choose_task(fields)
    else:
        reason = "as asked"
    if task == "values":
        note(f"Learning values{source} ({reason}).")
        return None, np.column_stack([each.numbers() for each in fields])
    if len(fields) > 1:
        raise HwnnError(
            f"the labels fill {len(fields)} columns; give one column of classes, or --task values"
        )
    classes = field.categories()
    if len(classes) > MAX_CLASSES or len(classes) > max(len(field) * 0.9, FEW_INTEGERS):
        raise HwnnError(
            f"{field} has {len(classes):,} different labels in {len(field):,} rows, too many to be classes; "
            "choose another column with --label, or for numbers use --task values"
            + f"; the limit is {MAX_CLASSES:,} classes"
            * (len(classes) > MAX_CLASSES)
        )
    note_spellings(field, classes)
    places, present = field.places_among(classes)
    note(f"Learning {len(classes)} classes{source} ({reason}).")
    for place, count in enumerate(np.bincount(places[present])):
        if count == 1 and len(field) >= 10 * len(classes):
            where = field.place(int((places == place).argmax()))
            note(f"The class {classes[place]!r:.40} has only one row, at {where}. Is it mistyped?")
    return classes, np.where(present, places, np.nan)[:, None]


def choose_task(fields: Sequence[Field]) -> tuple[str, str]:
    if len(fields) > 1:
        return "values", "there are several columns of them"
    numbers, is_text = fields[0].parse()
    distinct, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    whole = np.isfinite(distinct).all() and not (distinct % 1).any()
    # A stray word among measurements is a mistake, which reading them as values will name.
    if is_text.any() and (is_text.sum() >= counts.sum() or (whole and len(distinct) <= FEW_INTEGERS)):
        return "classes", "the labels are text"
    if whole and len(distinct) <= min(FEW_INTEGERS, max(counts.sum() // 2, 2)):
        return "classes", "the labels are a few whole numbers; --task values treats them as amounts"
    numbered = whole and distinct[0] in (0, 1) and np.ptp(distinct) + 1 == len(distinct) <= 256
    if numbered and counts.min() >= max(5, counts.max() / 3):
        return "classes", "the labels number groups of like size; --task values treats them as amounts"
    return "values", "the labels are many different numbers; --task classes treats them as names"


def standardisation(values: NDArray[np.float64], digits: int = 2) -> tuple[float, float]:
    """An offset and a scale, short enough to read, that give a mean near 0 and a spread near 1."""
    spread = float(values.std()) or 1
    offset = round(float(values.mean()), digits - 1 - int(np.floor(np.log10(spread))))
    return offset, float(f"{1 / spread:.{digits}g}")
