"""Deciding what each column of a training table is: numbers, categories, or of no use."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hwnn.data import Field, holds_dates, note
from hwnn.data.cells import is_number, match_words
from hwnn.errors import HwnnError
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
