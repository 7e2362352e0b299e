"""Which columns are labels, and whether they are classes or values.

Deciding what each column of a training table is: numbers, categories, or of no use.
"""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hwnn.data import Field, Table, holds_dates, note
from hwnn.data.cells import is_number, match_words, name_key
from hwnn.errors import HwnnError
from hwnn.limits import MAX_CLASSES
from hwnn.spec import Column

MAX_CATEGORIES = 64
_QUANTITY = re.compile(r"[^\w\s]{0,2} ?[-+]?\d[\d.,]*([eE][-+]?\d+)? ?[^\d\s]{0,6}|-?0[xXbB][\da-fA-F]+")
_COUNTED_VARIABLE = re.compile(r"(?i:[a-z]\d*|time|age|day|month|step)")


def choose_columns(
    fields: Sequence[Field], *, prepared: bool, classes: bool, group: Field | None = None
) -> list[Column]:
    """A column for each field, as yet unscaled. A `prepared` array keeps all its numbers but the `group`."""
    columns = []
    constant = []
    unused = {field: "it gives the groups" for field in fields if field is group}
    for field in fields:
        if not prepared or isinstance(field.content, str):
            if holds_dates(field):
                unused.setdefault(field, "it holds dates or times")
            elif field.is_named_id:
                unused.setdefault(field, "it is a row id")
    if len(unused) == len(fields):  # A time in numbers is an input after all, if it is the only one.
        times = (field for field in fields if field is not group and holds_dates(field))
        for field in [field for field in times if not field.parse()[1].any()][:1]:
            del unused[field]
    inputs = len(fields) - len(unused)
    for field in fields:
        if field in unused:
            note(f"Left out {field}: {unused[field]}.")
            columns.append(Column(field.name or None, ignore=True))
            continue
        if prepared and not isinstance(field.content, str):
            columns.append(Column(field.name))
            continue
        numbers, is_text = field.parse()
        present = numbers[~np.isnan(numbers)]
        categories = field.categories() if is_text.any() else None
        reason: str | None
        if not len(present) and not categories:
            reason = "it has no values"
        elif inputs > 1 and _counts_rows(field, numbers, classes=classes):
            reason = "it is a row id"
        elif categories:
            reason = _fault_of_text(field, is_text, len(present), categories)
        else:
            reason = None
            if present.min() == present.max():
                constant.append(len(columns))
        if reason:
            note(f"Left out {field}: {reason}.")
        else:
            check_named(field)
            note_spellings(field, categories or ())
        columns.append(
            Column(field.name or None, categories=None if reason else categories, ignore=bool(reason))
        )
    if worded := [field for field, column in zip(fields, columns, strict=True) if column.categories]:
        note(f"{len(worded)} column(s) of text make one input a category, the first being {worded[0]}.")
    if constant:
        first = fields[constant[0]]
        note(f"{len(constant)} column(s) never change and get weights of zero, the first being {first}.")
    if sum(not column.ignore for column in columns) == len(constant):
        remedy = "check the separator, or add columns"
        if any(map(holds_dates, unused)):
            remedy = "to forecast the label, add a column that holds its value in the row before"
        raise HwnnError(f"no column besides the label can be learned from; {remedy}")
    return columns


def check_named(field: Field) -> None:
    """Under a header, a column with no name could never be found in new data."""
    if field.name == "":
        raise HwnnError(f"{field} has values but no name; name it in the header, or remove it")


def note_spellings(field: Field, categories: Sequence[str]) -> None:
    """Say which different texts of a column count as one of its `categories`."""
    others = sorted(set(field.words()[0]) - set(categories)) if categories else []
    others = [word for word in others if not is_number(word)]
    if others:
        same = categories[match_words(others[:1], categories)[0]]
        example = f"{others[0]!r:.40} as {same!r:.40}"
        note(f"{len(others)} spelling(s) in {field} count as another, such as {example}.")


def _counts_rows(field: Field, numbers: NDArray[np.float64], *, classes: bool) -> bool:
    """Whether a column of numbers is a row id, though no header says so."""
    if not np.isfinite(numbers).all() or (numbers % 1).any():
        return False
    if len(numbers) < 8 or not (np.diff(numbers) > 0).all():
        return False
    # A count can be a true input: the x of a curve, or a time.
    if field.name and (not classes or _COUNTED_VARIABLE.fullmatch(field.name)):
        return False
    has_no_gaps = np.ptp(numbers) == len(numbers) - 1
    if has_no_gaps and numbers[0] in (0, 1):
        return True
    return bool(
        field.position == 1 and classes and len(numbers) >= 20 and (field.name is None or has_no_gaps)
    )


def _fault_of_text(
    field: Field, is_text: NDArray[np.bool_], numbers: int, categories: Sequence[str]
) -> str | None:
    """Why a column with text is of no use, if so. Raises if it looks like numbers with mistakes."""
    texts = int(is_text.sum())
    few = len(categories) <= min(MAX_CATEGORIES, max(len(field) // 2, 4))
    # Grades such as 1, 2, 3 and "4 or more" are categories. A stray word among measurements is a mistake.
    if numbers > texts and not (len(categories) <= 10 and texts >= max(2, len(field) / 20)):
        field.numbers()
    quantities = sum(bool(_QUANTITY.fullmatch(category)) for category in categories)
    if quantities > max(10 if few else 0, len(categories) / 2):
        row = int(is_text.argmax())
        raise HwnnError(
            f"{field.place(row)}: {field.cell(row)!r:.40} is not a plain number; "
            "write this column in decimal, and remove any units and signs"
        )
    if len(categories) == 1 and not (field.words()[1] < 0).any():
        return "it never changes"
    return None if few else f"its {len(categories):,} different texts are too many to be categories"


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
