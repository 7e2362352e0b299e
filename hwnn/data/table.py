"""The table in memory, held column by column.

Cells stay as text until their column is used, as only then is it known whether they are numbers or words.
"""

import math
import re
from array import array
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.data import cells
from hwnn.data.notes import note
from hwnn.errors import HwnnError
from hwnn.limits import MAX_COLUMNS, MAX_TABLE_CELLS

# Joins a column's cells into one string, which takes a tenth of the memory of a list of them.
CELL_BREAK = "\0"

_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|idx|index|uuid)|id[\W_].*|unnamed: \d+|#|"
    r"(row|sample|serial|record|case|s(?=.)|sl|sr)?[\W_]*(id|no|nr|num|number|names?)?\.?)|.*[a-z](Id|ID)"
)
# A price index, or nitric oxide. Such a column is an id only if it rises.
_QUANTITY_NAME = re.compile(r"NO|(?i:(?!row|sample|record|case|orig).+[\W_]index)")
_MAX_LISTED_NAMES = 12


class Numbers(NamedTuple):
    """A column read as numbers: each row's value or NaN, and whether it holds text that is no number."""

    values: NDArray[np.float64]
    is_text: NDArray[np.bool_]


class Words(NamedTuple):
    """A column read as words: the `distinct` ones, and each row's index among them, or -1 if missing."""

    distinct: list[str]
    indices: NDArray[np.intp]


class AudioFormat(NamedTuple):
    """Sound as signed integers of so many `bits`, at `rate` samples a second. A `clip` has that many."""

    rate: int
    bits: int
    channels: int
    clip: int | None = None


@dataclass(frozen=True, eq=False)
class Field:
    """One column of a table. `len()` gives its number of rows, and `str()` names it for a message.

    Attributes
    ----------
    name : str or None
        Its name in the header. It is None if there is no header, and "" if that has a gap.
    position : int
        Its position in the table, from 1.
    content : ndarray or str
        An array of numbers, or the text of its cells joined by `CELL_BREAK`.
    lines : sequence of int or None
        Each row's line in its file, if it came from one.
    decimal_mark : {".", ",", None}
        The mark that the rest of that file uses, if that is evident.
    delimiter : str or None
        That file's separator.
    """

    name: str | None
    position: int
    content: NDArray[Any] | str
    lines: Sequence[int] | NDArray[np.int64] | None = None
    decimal_mark: str | None = None
    delimiter: str | None = None

    def __str__(self) -> str:
        return f"column {self.name!r:.40}" if self.name else f"column {self.position}"

    def __len__(self) -> int:
        return self.content.count(CELL_BREAK) + 1 if isinstance(self.content, str) else len(self.content)

    def place(self, row: int) -> str:
        """The location of this column's cell in `row`, for a message."""
        return f"row {row + 1}, {self}" if self.lines is None else f"line {self.lines[row]}, {self}"

    def cell(self, row: int) -> str:
        """The text of one cell."""
        if isinstance(self.content, str):
            return self.content.split(CELL_BREAK, row + 1)[row].strip()
        return cells.number_name(float(self.content[row]))

    def first_filled(self, count: int) -> list[str]:
        """The first `count` cells of a column of text that are not empty."""
        filled = re.finditer(f"[^{CELL_BREAK}]+", str(self.content))
        return [match[0] for match in islice(filled, count)]

    def texts(self) -> list[str]:
        """Each row's cell as it was written."""
        if isinstance(self.content, str):
            return [cell.strip() for cell in self.content.split(CELL_BREAK)]
        return [str(value).removesuffix(".0") for value in self.content]

    def from_row(self, first: int) -> "Field":
        """This column from the row of index `first` on."""
        if isinstance(self.content, str):
            return replace(self, content=self.content.split(CELL_BREAK, first)[-1])
        return replace(self, content=self.content[first:])

    def of_rows(self, rows: NDArray[np.intp]) -> "Field":
        """Only these `rows` of this column. Each keeps its line number."""
        lines = (rows + 1 if self.lines is None else np.asarray(self.lines)[rows]).tolist()
        if isinstance(self.content, str):
            texts = self.content.split(CELL_BREAK)
            content = CELL_BREAK.join(map(texts.__getitem__, rows.tolist()))
            return replace(self, content=content, lines=array("q", lines))
        return replace(self, content=self.content[rows], lines=array("q", lines))

    def parse(self) -> Numbers:
        """Read the cells as numbers. Text is no error, but an ambiguous decimal mark is."""
        if not isinstance(self.content, str):
            return Numbers(self.content.astype(float), np.zeros(len(self.content), bool))
        texts = self.content.split(CELL_BREAK)
        # The quick path is Python's own parser, which reads 1_2 as twelve and any point as a decimal mark.
        mark = self.decimal_mark or ("." if self.delimiter == "," else None)
        if "_" not in self.content and (mark == "." or "." not in self.content):
            try:
                return Numbers(np.array(texts, float), np.zeros(len(texts), bool))
            except ValueError:
                pass
        distinct, rows = _distinct(texts)
        mark = self._decimal_mark(distinct)
        numbers = np.array([cells.parse_number(cell, mark) for cell in distinct], float)
        is_text = np.isnan(numbers)
        is_text[is_text] = [not cells.lacks_number(distinct[index]) for index in np.flatnonzero(is_text)]
        return Numbers(numbers[rows], is_text[rows])

    def _decimal_mark(self, distinct: list[str]) -> str:
        proved = cells.decimal_marks(distinct)
        if proved:
            return proved.pop() if len(proved) == 1 else (self.decimal_mark or ".")
        if self.decimal_mark:
            return self.decimal_mark
        ambiguous = self._first_ambiguous(distinct)
        if ambiguous and ("," in ambiguous or self.delimiter == ";" or _look_grouped(distinct)):
            raise self._ambiguity_error(ambiguous)
        return "."

    def _first_ambiguous(self, distinct: Sequence[str]) -> str | None:
        """The first cell, such as 1,200 or 1.200, whose mark could group thousands."""
        for cell in distinct:
            if ("," in cell or ("." in cell and self.delimiter != ",")) and cells.is_number(cell):
                # Where thousands are grouped, all of them are.
                has_ungrouped = any(re.fullmatch(r" *[+-]?[1-9][0-9]{3,} *", other) for other in distinct)
                return None if has_ungrouped and "." in cell else cell
        return None

    def _ambiguity_error(self, cell: str) -> HwnnError:
        row = str(self.content).split(CELL_BREAK).index(cell)
        mark = "comma" if "," in cell else "point"
        remedy = "with a point" if "," in cell else "in a file separated by commas"
        return HwnnError(
            f"{self.place(row)}: the {mark} in {cell!r:.40} could mark decimals or thousands; "
            f"write decimals {remedy}, and thousands with no mark"
        )

    def expecting(self, low: float, high: float, *, observed: bool) -> "Field":
        """This column, with an ambiguous 1.200 or 1,200 settled by the range `low` to `high` of its numbers.

        If both readings lie in a range that was `observed` in other data, that is an error.
        """
        if self.decimal_mark or not isinstance(self.content, str) or not re.search("[.,]", self.content):
            return self
        distinct = _distinct(self.content.split(CELL_BREAK))[0]
        ambiguous = self._first_ambiguous(distinct)
        if not ambiguous or cells.decimal_marks(distinct):
            return self
        marked = [cell for cell in distinct if re.search("[.,]", cell) and cells.is_number(cell)]
        fitting = []
        for mark in ".,":
            numbers = np.array([cells.parse_number(cell, mark) for cell in marked], float)
            if low <= np.median(numbers) <= high:
                fitting.append(mark)
        if len(fitting) == 2 and observed:
            raise self._ambiguity_error(ambiguous)
        if len(fitting) != 1:
            return self
        number = cells.parse_number(ambiguous, fitting[0])
        if number != cells.parse_number(ambiguous.replace(",", "."), ".") or "," in ambiguous:
            note(f"Read {ambiguous!r:.40} in {self} as {number:g}, which is in the network's range.")
        return replace(self, decimal_mark=fitting[0])

    def numbers(self) -> NDArray[np.float64]:
        """Each row's number, with NaN for a missing one. Text and infinities are errors."""
        numbers, is_text = self.parse()
        wrong = is_text | (np.abs(numbers) > 1e100)
        if wrong.any():
            row = int(wrong.argmax())
            problem = "is not a number like the others" if is_text[row] else "is too large"
            raise HwnnError(
                f"{self.place(row)}: {self.cell(row)!r:.40} {problem}; "
                "write a plain number, or leave the cell empty if it is missing"
            )
        return numbers

    def words(self, known: Collection[str] | None = None) -> Words:
        """Read the cells as words, without stray spaces.

        A cell such as NA is a word if it is `known`, or by default if the other cells are codes like it.
        """
        if isinstance(self.content, str):
            distinct, rows = _distinct(self.content.split(CELL_BREAK))
        else:
            values, rows = np.unique(self.content, return_inverse=True)
            distinct = [str(value).removesuffix(".0") for value in values]
        known = cells.words_like_missing(distinct) if known is None else known
        present = np.array([not cells.lacks_word(cell) or cell.strip() in known for cell in distinct])
        indices = np.where(present, present.cumsum() - 1, -1)
        words = [cells.tidy(cell) for cell, kept in zip(distinct, present, strict=True) if kept]
        return Words(words, indices[rows])

    def indices_among(self, choices: Sequence[str]) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """Each row's index into `choices`, or -1; and a mask of the rows that are not missing."""
        words, rows = self.words(choices)
        return np.array([*cells.match_words(words, choices), -1])[rows], rows >= 0

    def categories(self) -> tuple[str, ...]:
        """The distinct categories that the cells name, sorted, each in its most common spelling."""
        words, rows = self.words()
        counts: Counter[str] = Counter()
        for word, count in zip(words, np.bincount(rows[rows >= 0]).tolist(), strict=True):
            counts[word] += count
        # In an alphabet, a and A are different classes. Anywhere else they are one thing typed in two ways.
        alphabet = sum(len(word) == 1 and word.islower() and word.upper() in counts for word in counts) > 3
        # Genotypes such as AA, Aa and aa differ too, as merging them would leave just one.
        short = {word.casefold() for word in counts if len(word) <= 2 and word.isalpha()}
        by_case = alphabet or (len(short) == 1 and all(word.casefold() in short for word in counts))
        spellings: dict[str, str] = {}
        for word in sorted(counts, key=lambda word: (-counts[word], len(word), word)):
            key = word if by_case or _is_spelling_significant(word) else cells.word_key(word)
            spellings.setdefault(key, re.sub(r"^(-?\d+)\.0$", r"\1", word))
        keys = sorted(spellings)
        if all(cells.parse_number(key, ".") is not None for key in keys):
            keys.sort(key=lambda key: cells.parse_number(key, ".") or 0)
        return tuple(spellings[key] for key in keys)

    @property
    def is_named_id(self) -> bool:
        """Whether the header calls this a row id and its cells agree. pandas and R give theirs no name."""
        if not self.name or not _ID_NAME.fullmatch(self.name):
            return self.name == "" and self.position == 1
        numbers = self.parse().values
        if _QUANTITY_NAME.fullmatch(self.name) and (np.diff(numbers) < 0).any():
            return False
        has_fractions = (numbers > np.floor(numbers)).any()
        return len(self.words().distinct) > 0.9 * len(self) and not has_fractions

    @property
    def holds_row_names(self) -> bool:
        """Whether this is a row id, or every cell is text."""
        return self.is_named_id or bool(self.parse().is_text.all())


@dataclass(frozen=True, eq=False)
class DataTable:
    """Columns of equal length, with one row per sample. `len()` gives the number of rows.

    Attributes
    ----------
    source : str
        The file's path, or "data" for arrays.
    fields : tuple of Field
        The columns.
    labels : tuple of Field
        The labels, if the source kept them apart as `y`. All `fields` are then inputs.
    test_start : int or None
        The index of the first test row, if the source was split already.
    open_ended : bool
        Whether there is no header and a separator ends each row, so there may be one more, empty, column.
    group : Field or None
        Which subject or recording each row is from.
    index : Field or None
        A data frame's index, if it holds dates.
    sample_shape : tuple of int
        If the source was an array, the shape that each sample had before it was flattened into a row.
    matrix : ndarray or None
        If the source was an array of numbers, its rows. The `fields` are views of its columns.
    audio : AudioFormat or None
        If the source was WAV files, the format of their samples.
    files : tuple of str
        If each row is a file, their paths within the source.
    recordings : tuple of ndarray
        If each row is a recording of spikes, its events, or its array with a row per step. The `fields` then
        only describe the recordings. `recordings_of` gives them as time steps.
    bin : float or None
        The length of a time step for those events, if the user gave one.
    """

    source: str
    fields: tuple[Field, ...]
    labels: tuple[Field, ...] = ()
    test_start: int | None = None
    open_ended: bool = False
    group: Field | None = None
    index: Field | None = None
    sample_shape: tuple[int, ...] = ()
    matrix: NDArray[Any] | None = None
    audio: AudioFormat | None = None
    files: tuple[str, ...] = ()
    recordings: tuple[NDArray[Any], ...] = ()
    bin: float | None = None

    def __len__(self) -> int:
        return len(self.fields[0])

    @property
    def names(self) -> list[str | None]:
        """Each column's name."""
        return [field.name for field in self.fields]

    @property
    def has_header(self) -> bool:
        """Whether the columns have names."""
        return self.fields[0].name is not None

    @property
    def has_events(self) -> bool:
        """Whether each row is a recording that lists its events."""
        return bool(self.recordings and self.recordings[0].dtype.names)

    @property
    def lines(self) -> NDArray[np.int64]:
        """Each row's line in its file, or else its number from 1."""
        lines = self.fields[0].lines
        return np.arange(1, len(self) + 1) if lines is None else np.array(lines, np.int64)

    def samples(self) -> NDArray[Any]:
        """All `fields` as one array of the shape (rows, *sample_shape), or else with a column for each.

        The numbers of an array keep their type and are not copied. Those of text are floats, or NaN.
        """
        matrix = self.matrix
        if matrix is None or matrix.shape != (len(self), len(self.fields)):
            matrix = np.column_stack([field.numbers() for field in self.fields])
        is_shaped = self.sample_shape and math.prod(self.sample_shape) == len(self.fields)
        return matrix.reshape(len(self), *self.sample_shape) if is_shaped else matrix

    def grouped_by(self, column: str | int | None) -> "DataTable":
        """This table with the column of that name or position as its `group`. None changes nothing."""
        if column is None or (self.group is not None and column == self.group.name):
            return self
        return replace(self, group=self.chosen(column, "--group"))

    def groups(self) -> NDArray[np.intp] | None:
        """Each row's group as a number from 0, if the table has a `group`."""
        if self.group is None:
            return None
        groups, present = self.group.indices_among(self.group.categories())
        if not present.all():
            raise HwnnError(f"{self.group.place(int(present.argmin()))}: the group is missing; fill it in")
        return groups

    def of_rows(self, rows: NDArray[np.intp]) -> "DataTable":
        """Only these `rows` of a table that has no `labels` or `group` apart."""
        index = None if self.index is None else self.index.of_rows(rows)
        fields = tuple(field.of_rows(rows) for field in self.fields)
        return replace(self, fields=fields, index=index, matrix=None, files=())

    def test_rows(self) -> "DataTable":
        """The test rows of a table that was split already, or else all rows."""
        if self.test_start is None:
            return self
        start = self.test_start
        fields = tuple(field.from_row(start) for field in self.fields)
        labels = tuple(label.from_row(start) for label in self.labels)
        group = None if self.group is None else self.group.from_row(start)
        if self.group in self.fields:
            group = fields[self.fields.index(self.group)]
        return replace(
            self,
            fields=fields,
            labels=labels,
            test_start=None,
            group=group,
            index=None,
            matrix=None if self.matrix is None else self.matrix[start:],
            files=self.files[start:],
            recordings=self.recordings[start:],
        )

    def with_empty_column(self) -> "DataTable":
        """This table with the empty last column that an `open_ended` one may have."""
        empty = Field(None, len(self.fields) + 1, CELL_BREAK * (len(self) - 1))
        return DataTable(self.source, (*self.fields, empty))

    def named(self, name: str) -> Field | None:
        """The column of this name, whatever its letter case and punctuation."""
        alike = self._by_key.get(cells.name_key(name), [])
        found = [field for field in alike if field.name == name] or alike
        if len(found) > 1:
            first, second = (field.position for field in found[:2])
            raise HwnnError(f"columns {first} and {second} are both named {name!r:.40}; rename one")
        return found[0] if found else None

    @cached_property
    def _by_key(self) -> dict[str, list[Field]]:
        index: dict[str, list[Field]] = {}
        for field in self.fields:
            if field.name:
                index.setdefault(cells.name_key(field.name), []).append(field)
        return index

    def label_fields(self, label: str | int | Sequence[str | int]) -> tuple[Field, ...]:
        """The columns that a user chose as labels: one, a list, or text such as "a,b" or "5-8"."""
        if isinstance(label, str):
            parts = [part for part in label.split(",") if part.strip()]
            label = [label] if self._is_one_name(label, ",", parts) else parts
        fields: list[Field] = []
        items = label if isinstance(label, Sequence) else [label]
        for item in items:
            ends = re.fullmatch(r" *([0-9]+)-([0-9]+) *", str(item))
            if ends and not self._is_one_name(str(item), "-", ends.groups()):
                first, last = sorted(self.label_field(int(end[:9])).position for end in ends.groups())
                fields += self.fields[first - 1 : last]
            else:
                fields.append(self.label_field(item.strip() if isinstance(item, str) else item))
        if not fields:
            raise HwnnError("--label must name at least one column")
        return tuple(dict.fromkeys(fields))

    def _is_one_name(self, text: str, mark: str, parts: Sequence[str]) -> bool:
        """Whether `text` names one column, and is not a list or range of the `parts` around its `mark`.

        Names match without their punctuation, but "1-3" must not be taken for a column named 13.
        """
        field = self.named(text)
        if field is None:
            return False
        if mark in (field.name or ""):
            return True
        return not all(part.strip().isdigit() or self.named(part) for part in parts)

    def label_field(self, label: str | int) -> Field:
        """The column that a user chose as the label, by name or by position from 1."""
        if self.labels:
            raise HwnnError("the labels are in y already; leave out --label")
        return self.chosen(label, "--label")

    def chosen(self, column: str | int, option: str) -> Field:
        """The column of this name or position, which a user gave for `option`."""
        field = self.named(column) if isinstance(column, str) else None
        if field is not None:
            return field
        if re.fullmatch(r"[0-9]{1,9}", str(column).strip()) and 1 <= int(column) <= len(self.fields):
            return self.fields[int(column) - 1]
        choices = f"one of {self.listing()}, or " if self.has_header else ""
        raise HwnnError(
            f"there is no column {column!r:.40}{'' if self.has_header else ', and no header'}; "
            f"for {option} give {choices}"
            f"a position from 1 to {len(self.fields)}"
        )

    def listing(self) -> str:
        """The first few columns' names, for a message."""
        listed = ", ".join(f"{name!r:.30}" for name in self.names[:_MAX_LISTED_NAMES])
        return f"{listed}, ..." if len(self.fields) > _MAX_LISTED_NAMES else listed


def _is_spelling_significant(word: str) -> bool:
    """Whether a word must match exactly: 1.1 and 1.10 are different names, and mW and MW different units."""
    return bool(re.fullmatch(r"[0-9]+\.[0-9]*[1-9]0*|[0-9 ]*[a-z][A-Z][a-z]?", word))


def check_size(rows: int, columns: int) -> None:
    """Raise `HwnnError` if a table of this size is past the limits."""
    if columns > MAX_COLUMNS:
        raise HwnnError(f"{columns:,} columns are too many; keep at most {MAX_COLUMNS:,}")
    if rows * columns > MAX_TABLE_CELLS:
        raise HwnnError(f"a table can have at most {MAX_TABLE_CELLS:,} cells; use fewer rows")


def _look_grouped(distinct: Sequence[str]) -> bool:
    """Whether points seem to group thousands, as no format for decimals writes both 900 and 1.200."""
    stripped = [cell.strip().lstrip("+-") for cell in distinct]
    has_whole = any(cell.isdigit() and cell != "0" for cell in stripped)
    return has_whole and any("." in cell and cell.endswith("0") for cell in stripped)


def _distinct(texts: list[str]) -> tuple[list[str], NDArray[np.intp]]:
    """The distinct `texts` in order of appearance, and each text's index among them."""
    indices = {text: index for index, text in enumerate(dict.fromkeys(texts))}
    return list(indices), np.fromiter(map(indices.__getitem__, texts), np.intp, len(texts))
