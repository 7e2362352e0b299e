"""Type inference for a training table: which columns are labels, numbers, categories, or of no use."""

import re
from collections.abc import Sequence

import numpy as np

from hwnn.data import DataTable, Field, holds_dates, note
from hwnn.data.cells import is_number, match_words, name_key
from hwnn.errors import HwnnError
from hwnn.limits import MAX_CLASSES
from hwnn.spec import Column
from hwnn.train.arrays import Mask, Reals

# Columns by name or by position from 1. None leaves the choice to `find_labels`, and False means no label.
LabelChoice = str | int | Sequence[str | int] | None

_MAX_CATEGORIES = 64
# Labels with at most this many different whole numbers are taken for classes.
_FEW_INTEGERS = 20

_NUMBER = r"[-+]?\d[\d.,]*([eEdD][-+]\d+|[eE]\d+)?"
# A number with a currency sign or a unit, or in hexadecimal or binary.
_QUANTITY = re.compile(rf"[^\w\s]{{0,2}} ?{_NUMBER} ?[^\d\s]{{0,6}}|-?0[xXbB][\da-fA-F]+")
# These could also be categories, but not if there are many. Ids such as "P12" and "sample 12" do not match.
_LIKELY_QUANTITY = re.compile(
    rf"{_QUANTITY.pattern}|{_NUMBER}( (?![A-Z][a-z]{{3}})\S+| ?± ?{_NUMBER})"  # 12 m/s2, 12 ± 3
    rf"|(.*[>\]] |(tensor|array|np\.\w+)\(|(USD|EUR|GBP|CHF|[A-Z]+\$) ?){_NUMBER}\)?"  # [10:30:00] 12
    r"|[^\W\d]+ ?[:=] ?-?\d+[.,]\d+"  # temp:12.5
)
# A serial monitor's "temp:12" or "Temp 12.5". Below a real name, these are like "HGNC:12" or "Golf 1.6".
_NAMED_QUANTITY = re.compile(rf"\D+[:=] ?{_NUMBER}|\D+ -?\d+[.,]\d+")
# Names of true inputs that may count upwards, as a row id does.
_COUNTED_VARIABLE = re.compile(r"(?i:[a-z]\d*|time|age|day|month|step)")

_LABEL_NAMES = frozenset({"label", "labels", "target", "classlabel"})
# These also name inputs, such as a ticket's class, so they mark a label only in the first column.
_FIRST_LABEL_NAMES = frozenset({"class", "y"})
_RESULT_NAMES = _LABEL_NAMES | _FIRST_LABEL_NAMES | {"out", "output", "outcome", "result", "response"}
_REMARK_NAMES = frozenset({"note", "notes", "comment", "comments", "remark", "remarks"})


def find_labels(table: DataTable, label: LabelChoice) -> tuple[Field, ...]:
    """Return the columns that `label` names. By default, that is one named like a label, or else the last."""
    if label is False:
        return ()
    if len(table.fields) < 2 and not table.labels:
        if any(re.search(r"\d([,;\t|] *| +)-?\d.*[,;\t| ]", field.cell(0)) for field in table.fields):
            raise HwnnError("each line is one cell; remove any quotes around whole lines")
        raise HwnnError(
            "it has only one column; give inputs and a label, "
            "separated by commas, semicolons, tabs, bars or spaces"
        )
    if label is None:
        return table.labels or (_default_label(table),)
    fields = table.label_fields(label)
    if len(fields) == len(table.fields):
        raise HwnnError("--label names every column; leave at least one as an input")
    if table.group in fields:
        raise HwnnError(f"{table.group} is both the label and the group; choose another column for one")
    return fields


def _default_label(table: DataTable) -> Field:
    fields = [field for field in table.fields if field is not table.group]
    if len(fields) > 2 and _holds_remarks(fields[-1]):
        fields.pop()
    last = fields[-1]
    named = _named_like_labels(fields)
    if len(named) > 1:
        raise HwnnError(f"both {named[0]} and {named[1]} are named like a label; choose with --label")
    if named:
        return named[0]
    if _looks_transposed(table):
        raise HwnnError(
            f"each line looks like one variable, such as {fields[0].cell(0)!r:.40}; "
            "transpose the table so that each line is a sample, or choose the label with --label"
        )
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


def _looks_transposed(table: DataTable) -> bool:
    """Whether a table with no header is far wider than it is long, and each row starts with its own name."""
    if table.has_header or len(table.fields) < 3 * len(table) or len(table) < 2:
        return False
    first = table.fields[0]
    return bool(first.parse().is_text.all()) and len(first.categories()) == len(table)


def _holds_remarks(field: Field) -> bool:
    """Whether a column is named like notes on the rows, and most rows have none, or a text of their own."""
    if name_key(field.name or "") not in _REMARK_NAMES:
        return False
    words, indices = field.words()
    _, is_text = field.parse()
    is_mostly_empty = (indices < 0).mean() > 0.5
    return bool(is_mostly_empty or (is_text.any() and 2 * len(words) > len(indices)))


def _named_like_labels(fields: Sequence[Field]) -> list[Field]:
    """Return the columns whose names say that they are the label, unless the last one's does too."""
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
) -> tuple[tuple[str, ...] | None, Reals]:
    """Return the names of the classes, or None for values, and each row's labels. A missing one is NaN.

    A class is given by its index. `source` says where the labels are, in the note on what is learned.
    """
    for field in fields:
        check_named(field)
        if not field.words().distinct:
            raise HwnnError(f"{field} has no labels; fill it in, or choose another column with --label")
    reason = "as asked"
    if task is None:
        task, reason = choose_task(fields)
        categories = fields[0].categories() if task == "classes" else ()
        if len(categories) > min(_FEW_INTEGERS, 0.9 * len(fields[0])):  # A few, such as "2mm", are classes.
            _check_plain_numbers(fields[0], categories, ", or give --task classes")
    if task == "values":
        note(f"Learning values{source} ({reason}).")
        return None, np.column_stack([field.numbers() for field in fields])
    if len(fields) > 1:
        raise HwnnError(
            f"the labels fill {len(fields)} columns; give one column of classes, or --task values"
        )
    field = fields[0]
    classes = field.categories()
    if len(classes) > MAX_CLASSES or len(classes) > max(len(field) * 0.9, _FEW_INTEGERS):
        limit = f"; the limit is {MAX_CLASSES:,} classes" if len(classes) > MAX_CLASSES else ""
        raise HwnnError(
            f"{field} has {len(classes):,} different labels in {len(field):,} rows, too many to be classes; "
            f"choose another column with --label, or for numbers use --task values{limit}"
        )
    _note_spellings(field, classes)
    indices, present = field.indices_among(classes)
    note(f"Learning {len(classes)} classes{source} ({reason}).")
    for index, count in enumerate(np.bincount(indices[present])):
        if count == 1 and len(field) >= 10 * len(classes):
            where = field.place(int((indices == index).argmax()))
            note(f"The class {classes[index]!r:.40} has only one row, at {where}. Is it mistyped?")
    return classes, np.where(present, indices, np.nan)[:, None]


def choose_task(fields: Sequence[Field]) -> tuple[str, str]:
    """Return whether these labels are "classes" or "values", and the reason, for a note to the user."""
    if len(fields) > 1:
        return "values", "there are several columns of them"
    numbers, is_text = fields[0].parse()
    distinct, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    whole = np.isfinite(distinct).all() and not (distinct % 1).any()
    # A stray word among measurements is a mistake, which reading them as values will report.
    is_mostly_text = is_text.sum() >= counts.sum()
    are_few_integers = whole and len(distinct) <= _FEW_INTEGERS
    if is_text.any() and (is_mostly_text or are_few_integers):
        return "classes", "the labels are text"
    if whole and len(distinct) <= min(_FEW_INTEGERS, max(counts.sum() // 2, 2)):
        return "classes", "the labels are a few whole numbers; --task values treats them as amounts"
    are_consecutive = whole and distinct[0] in (0, 1) and np.ptp(distinct) + 1 == len(distinct) <= 256
    if are_consecutive and counts.min() >= max(5, counts.max() / 3):
        return "classes", "the labels number groups of like size; --task values treats them as amounts"
    return "values", "the labels are many different numbers; --task classes treats them as names"


def standardisation(values: Reals, digits: int = 2) -> tuple[float, float]:
    """Return an offset and a scale that give a mean near 0 and a standard deviation near 1.

    They are rounded to be easy to read: the scale has `digits` significant digits.
    """
    deviation = float(values.std()) or 1
    offset = round(float(values.mean()), digits - 1 - int(np.floor(np.log10(deviation))))
    return offset, float(f"{1 / deviation:.{digits}g}")


def choose_columns(
    fields: Sequence[Field],
    *,
    prepared: bool,
    classes: bool,
    group: Field | None = None,
    takes_text: bool = True,
) -> list[Column]:
    """Return an unscaled column for each field, and note those that are ignored.

    `prepared` means that the data came as arrays `x` and `y`, so every column of numbers but the `group` is
    an input. `classes` is false for regression. Raises `HwnnError` if no column varies, or if one looks like
    mistyped numbers. Categories are ignored unless the network `takes_text`.
    """
    metadata = _metadata_fields(fields, prepared, group)
    has_several_inputs = len(fields) - len(metadata) > 1
    columns = []
    constant = []
    for field in fields:
        reason = metadata.get(field)
        categories = None
        if not reason:
            if prepared and not isinstance(field.content, str):
                columns.append(Column(field.name))
                continue
            numbers, is_text = field.parse()
            present = numbers[~np.isnan(numbers)]
            categories = field.categories() if is_text.any() else None
            if not len(present) and not categories:
                reason = "it has no values"
            elif has_several_inputs and _is_row_counter(field, numbers, classes=classes):
                reason = "it is a row id"
            elif categories:
                reason = _why_text_is_unusable(field, is_text, len(present), categories)
                if not takes_text:
                    reason = reason or "it holds text"
            elif present.min() == present.max():
                constant.append(field)
        if reason:
            note(f"Left out {field}: {reason}.")
            columns.append(Column(field.name or None, ignore=True))
        else:
            check_named(field)
            _note_spellings(field, categories or ())
            columns.append(Column(field.name, categories=categories))

    categorical = [field for field, column in zip(fields, columns, strict=True) if column.categories]
    if categorical:
        first = categorical[0]
        note(f"{len(categorical)} column(s) of text make one input per category, the first being {first}.")
    if constant:
        first = constant[0]
        note(f"{len(constant)} column(s) never change and get weights of zero, the first being {first}.")
    if sum(not column.ignore for column in columns) == len(constant):
        remedy = "check the separator, or add columns"
        if any(map(holds_dates, metadata)):
            remedy = "to forecast the label, add a column that holds its value in the row before"
        raise HwnnError(f"no column besides the label can be learned from; {remedy}")
    return columns


def _metadata_fields(fields: Sequence[Field], prepared: bool, group: Field | None) -> dict[Field, str]:
    """Return the groups, dates and named ids among `fields`, each with the reason for leaving it out."""
    reasons = {}
    for field in fields:
        if field is group:
            reasons[field] = "it gives the groups"
        elif not prepared or isinstance(field.content, str):
            if holds_dates(field):
                reasons[field] = "it holds dates or times"
            elif field.is_named_id:
                reasons[field] = "it is a row id"
    if len(reasons) == len(fields):  # A time in numbers is an input after all, if it is the only one.
        for field in fields:
            if field is not group and holds_dates(field) and not field.parse().is_text.any():
                del reasons[field]
                break
    return reasons


def check_named(field: Field) -> None:
    """Raise `HwnnError` for a column with an empty name in the header: new data could never match it."""
    if field.name == "":
        raise HwnnError(f"{field} has values but no name; name it in the header, or remove it")


def _note_spellings(field: Field, categories: Sequence[str]) -> None:
    """Tell the user if some texts in a column count as other spellings of its `categories`."""
    if not categories:
        return
    others = [word for word in sorted(set(field.words().distinct) - set(categories)) if not is_number(word)]
    if others:
        same = categories[match_words(others[:1], categories)[0]]
        example = f"{others[0]!r:.40} as {same!r:.40}"
        note(f"{len(others)} spelling(s) in {field} count as another, such as {example}.")


def _is_row_counter(field: Field, numbers: Reals, *, classes: bool) -> bool:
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
    may_be_id = field.position == 1 and classes and len(numbers) >= 20
    return bool(may_be_id and (field.name is None or has_no_gaps))


def _are_few(field: Field, categories: Sequence[str]) -> bool:
    return len(categories) <= min(_MAX_CATEGORIES, max(len(field) // 2, 4))


def _check_plain_numbers(field: Field, categories: Sequence[str], remedy: str = "") -> None:
    """Raise `HwnnError` if most of a column's `categories` are numbers wrapped in text."""
    are_few = _are_few(field, categories)
    pattern = _QUANTITY if are_few else _LIKELY_QUANTITY
    if not are_few and (not field.name or _NAMED_QUANTITY.fullmatch(field.name)):
        pattern = re.compile(f"{pattern.pattern}|{_NAMED_QUANTITY.pattern}")
    quantities = sum(bool(pattern.fullmatch(category)) for category in categories)
    is_text = field.parse().is_text
    if is_text.any() and quantities > max(10 if are_few else 0, len(categories) / 2):
        row = int(is_text.argmax())
        raise HwnnError(
            f"{field.place(row)}: {field.cell(row)!r:.40} is not a plain number; "
            f"write this column in decimal, and remove any units, names and signs{remedy}"
        )


def _why_text_is_unusable(field: Field, is_text: Mask, numbers: int, categories: Sequence[str]) -> str | None:
    """Return why a column with text is of no use, or None. Raises if it looks like numbers with mistakes."""
    texts = int(is_text.sum())
    # Grades such as 1, 2, 3 and "4 or more" are categories. A stray word among measurements is a mistake.
    are_grades = len(categories) <= 10 and texts >= max(2, len(field) / 20)
    if numbers > texts and not are_grades:
        field.numbers()  # This raises an error that names the cell with text.
    _check_plain_numbers(field, categories)
    if len(categories) == 1 and not (field.words().indices < 0).any():
        return "it never changes"
    if _are_few(field, categories):
        return None
    return f"its {len(categories):,} different texts are too many to be categories"
