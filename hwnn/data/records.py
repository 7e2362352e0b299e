"""Header detection, and the cleaning of rows: from a file's records to the columns of a table.

A record is a line of text or a row of a sheet, already split into cells. `Heading` tells titles, units and
the header from the data below them. `Body` then drops comments, repeated headers and footers, and reports
each.
"""

import re
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice, pairwise, takewhile
from typing import NamedTuple

from hwnn.data.cells import (
    is_number,
    is_text,
    lacks_number,
    lacks_word,
    name_key,
    parse_number,
    tidy,
    word_key,
)
from hwnn.data.notes import note
from hwnn.data.table import CELL_BREAK, Field, check_size
from hwnn.errors import HwnnError

# Rows are transposed into columns this many cells at a time.
_CHUNK_CELLS = 2**16
# The fewest rows from which to judge that a first line of numbers is unlike the data.
_MIN_TYPICAL_ROWS = 10
_UNIT = re.compile(
    r"\[.*\]|\(.*\)|[°%].?|\w{1,3}/\w{1,3}|[smgKNVW]|[mcdkunµμM](m|s|g|l|V|A|W|N)|[hkM]?Pa|[kM]?Hz|dBm?|"
    r"(?i:deg ?[cf]?|m?bar|psi|rpm|pp[mb]|lux|ohms?|volts?|amps?|amperes?|sec|seconds?)"
)
# These more often name a column, so they count only beside another unit.
_UNIT_LETTERS = frozenset("ACFhlL")
# Fewer numbers than this must be evenly spaced to be taken for names.
_MIN_UNEVEN_AXIS = 6
_ORANGE_ROLES = frozenset({"class", "meta", "ignore"})
_END_MARK = re.compile(r"\W*(end|eof|\d+ (rows?|records?|samples?))\W*|\x1a", re.IGNORECASE)
_ENDS_IN_FRACTION = re.compile(r"\s-?\d+[.,]\d+$")


@dataclass(frozen=True)
class ReadRequest:
    """A request to read a file: its path as `source`, and the other arguments of `hwnn.data.read`."""

    source: str
    names: Sequence[str]
    words: Collection[str]
    keep_empty: bool
    spikes: bool = False


class RawRecord(NamedTuple):
    """The `cells` that start on a file's `line`, counted from 1. `is_empty` means that all are blank."""

    line: int
    cells: list[str]
    is_empty: bool = False


def usual_width(records: Sequence[RawRecord]) -> int:
    """The most common number of cells. Records with numbers count double, and later ones break ties."""
    votes: Counter[int] = Counter()
    for order, record in enumerate(records):
        if not is_comment(record):
            weight = 2 if any(map(is_number, record.cells)) else 1
            votes[len(record.cells)] += weight * len(records) ** 2 + order
    return max(votes, key=votes.__getitem__, default=len(records[-1].cells))


def is_comment(record: RawRecord) -> bool:
    """Whether a record starts like a comment. "#N/A" and "#12" do not."""
    return record.cells[0].startswith(("# ", "##")) or (record.cells[0] == "#" and len(record.cells) == 1)


def has_names(record: RawRecord, names: Sequence[str]) -> bool:
    """Whether a record holds the expected column `names`. Only the first eight are compared."""
    return bool(names) and {name_key(name) for name in names[:8]} <= set(map(name_key, record.cells))


def _are_units(cells: Sequence[str]) -> bool:
    """Whether at least half of a record's filled cells are units of measurement."""
    filled = [cell.strip() for cell in cells if not lacks_number(cell)]
    units = sum(bool(_UNIT.fullmatch(cell)) for cell in filled)
    letters = sum(cell in _UNIT_LETTERS for cell in filled)
    return units > 0 and 2 * (units + letters) >= len(filled)


class Heading:
    """The layout of the top of a table, inferred from its first `records` that are not empty.

    Where a network gives the `expected` names of columns, and the `words` that cells may hold, they settle
    what a short table cannot. Raises `HwnnError` if a line could be either a header or data.

    Attributes
    ----------
    width : int
        The number of cells in a row.
    needed : int
        How many of them a row must have. The rest come from spare separators.
    header : RawRecord or None
        The record that names the columns.
    names : list of str or None
        The columns' names.
    start : int
        The index of the first record of data.
    """

    def __init__(self, records: Sequence[RawRecord], expected: Sequence[str], words: Collection[str]) -> None:
        self.width = usual_width(records)
        self._expected = expected
        self._cells_by_line = {record.line: record.cells for record in records}
        self._words = {word_key(word) for word in words}
        self._rows = [record.cells for record in records if len(record.cells) == self.width]
        columns = list(zip(*self._rows, strict=True))
        self._numeric = [_mostly_numbers(column[len(column) // 2 :]) for column in columns]
        self._filled = [any(map(str.strip, column)) for column in columns]
        self.needed = max((index + 1 for index, filled in enumerate(self._filled) if filled), default=0)
        # Joined files repeat their header, so equal rows count once, unless all rows are words alone.
        different = set(map(tuple, self._rows)) if any(self._numeric) else self._rows
        self._word_counts = [
            Counter() if numeric else Counter(word_key(row[index]) for row in different)
            for index, numeric in enumerate(self._numeric)
        ]

        headers: list[tuple[RawRecord, list[str]]] = []
        self.start = self._skip_settings(records) or self._skip_metadata(records)
        for record in records[self.start :]:
            cells = self._as_header(record)
            if cells and self._is_header(record, cells, first=not headers):
                headers.append((record, cells))
            elif not is_comment(record) and not self._ends_header(record.cells, headers):
                is_title = not self._has_full_header(headers) and self._is_title(record.cells)
                if not is_title:
                    break
            self.start += 1
        self.header: RawRecord | None = None
        self.names: list[str] | None = None
        if headers:
            self.header, self.names = max(reversed(headers), key=self._header_rank)
        else:
            # With no header below it, a line with numbers may be a damaged row, and must not be dropped.
            for index, record in enumerate(records[: self.start]):
                if not is_comment(record) and any(map(is_number, record.cells)):
                    self.start = index
                    break
            self._check_header_width(records)

    def lacks_only_words(self, cells: Sequence[str]) -> bool:
        """Whether a short row ends in the last column of numbers, so that no earlier cell can be absent."""
        last = len(cells) - 1
        words_follow = not any(self._numeric[last + 1 :]) and any(self._word_counts[last + 1 :])
        return last > 0 and self._numeric[last] and is_number(cells[last]) and words_follow

    def _skip_settings(self, records: Sequence[RawRecord]) -> int:
        """The index below an instrument's lines such as "Gain,1,2", if a header follows them. Else 0."""
        if not self._numeric or not self._numeric[0]:
            return 0
        above = list(takewhile(lambda record: is_text(record.cells[0]), records))
        for index in reversed(range(len(above))):
            if any(map(is_number, above[index].cells)):
                below = [self._as_header(record) or [] for record in above[index + 1 :]]
                has_header = any(len(set(cells)) == self.width and not _are_units(cells) for cells in below)
                return index + 1 if has_header else 0
        return 0

    def _skip_metadata(self, records: Sequence[RawRecord]) -> int:
        """The index of a plain header below lines such as "Rows,150", which a spreadsheet pads. Else 0."""
        for index, record in enumerate(records):
            filled = [cell for cell in record.cells if cell.strip()]
            if not is_text(record.cells[0]):
                break
            if len(filled) >= sum(self._filled):
                cells = self._as_header(record)
                plain = cells and all(map(is_text, filled)) and self._is_header(record, cells, first=False)
                return index if plain and not is_comment(record) else 0
        return 0

    def _check_header_width(self, records: Sequence[RawRecord]) -> None:
        """Raise if several words lie right above the data, as they are then a header of the wrong width."""
        if 0 < self.start < len(records):
            above, first = records[self.start - 1 : self.start + 1]
            words = sum(map(is_text, above.cells))
            if words > 1 and above.line == first.line - 1 and not is_comment(above):
                raise HwnnError(
                    f"line {above.line} has {words} names, but the rows have {self.width} cells; "
                    "give each column one name, or if it is a title, put an empty line below it"
                )

    def _has_full_header(self, headers: list[tuple[RawRecord, list[str]]]) -> bool:
        return any(len(record.cells) == self.width and not is_comment(record) for record, _ in headers)

    def _ends_header(self, cells: list[str], headers: list[tuple[RawRecord, list[str]]]) -> bool:
        """Whether a line below several `headers` holds only Orange's roles, or the name of pandas' index."""
        filled = {index: cell for index, cell in enumerate(cells[: self.width]) if cell.strip()}
        if len(headers) < 2 or not filled or any(self._is_known_word(*item) for item in filled.items()):
            return False
        if set(filled) == {0} and is_text(cells[0]) and not re.search(r"\d", cells[0]):
            return self._numeric[0] or not headers[-1][1][0] or cells[0] in _ORANGE_ROLES
        return set(filled.values()) <= _ORANGE_ROLES

    def _header_rank(self, header: tuple[RawRecord, list[str]]) -> tuple[bool, bool, int, bool]:
        """Rank a header: by the expected names, by being no comment, by distinct names, by being no units."""
        record, names = header
        is_expected = has_names(record, self._expected)
        # A lone "volts" below a title is a name, and so is any line below a gap.
        gives_units = self.width > 1 and record.line - 1 in self._cells_by_line and _are_units(names)
        return is_expected, not is_comment(record), len(set(names) - {""}), not gives_units

    def _as_header(self, record: RawRecord) -> list[str] | None:
        """One name per column, if the record has the cells for that."""
        cells = [tidy(cell) for cell in record.cells]
        if cells[0] == "#" and len(cells) == self.width + 1:  # As NumPy's savetxt writes it.
            del cells[0]
        cells[0] = cells[0].removeprefix("# ")
        while len(cells) > self.width and not cells[-1]:
            cells.pop()
        if len(cells) < self.width and len(cells) >= self.needed:
            cells += [""] * (self.width - len(cells))
        elif len(cells) == self.width - 1 > 1 and all(map(is_text, cells)) and self._has_row_names():
            cells.insert(0, "")
        if len(cells) != self.width or 2 * sum(map(bool, cells)) <= sum(self._filled):
            return None
        return cells

    def _has_row_names(self) -> bool:
        """Whether the first column counts the rows. R and pandas print no name above such a column."""
        first = [row[0].strip() for row in self._rows]
        return any(first == [str(row + base) for row in range(len(first))] for base in (0, 1))

    def _is_header(self, record: RawRecord, cells: list[str], *, first: bool) -> bool:
        """Whether `cells` are names or units rather than data. `first` means that no header is above."""
        above_numbers = [cell for cell, numeric in zip(cells, self._numeric, strict=True) if numeric]
        numbers = [cell for cell in above_numbers if is_number(cell)]
        texts = [cell for cell in above_numbers if is_text(cell)]
        if self._has_expected_names(record, set(numbers)):
            return True
        above_words = [(index, cell) for index, cell in enumerate(cells) if not self._numeric[index] and cell]
        known_words = [cell for index, cell in above_words if self._is_known_word(index, cell)]
        if not first:
            # A second row of names, or of units, where "-" or "1" stands for none.
            has_few_ones = set(numbers) <= {"1"} and len(numbers) < len(texts)
            if _are_units(above_numbers) and has_few_ones and not self._marks_missing(cells):
                return not known_words
            has_words = any(not text[0].isdigit() and not _ENDS_IN_FRACTION.search(text) for text in texts)
            return has_words and not numbers and not known_words and not self._marks_missing(cells)
        if not numbers:
            if above_numbers:
                all_text = len(above_numbers) == len(texts) > 1
                return len(texts) > len(known_words) or all_text
            return 2 * len(known_words) < len(above_words)
        if not known_words and self._are_column_numbers(record, numbers):
            return True
        if not known_words and self._is_axis(record, cells):
            note(f"Took line {record.line} to be the header, as its numbers rise and are far from the data.")
            return True
        # A word that never returns, above others that all do, heads its column.
        unique_words = [
            cell
            for index, cell in above_words
            if cell not in known_words
            and is_text(cell)
            and 10 * len(self._word_counts[index]) < len(self._rows)
        ]
        # Names such as the wavelengths 400, 410, 420 rise from column to column.
        sort_keys = [(len(number), number) for number in numbers]
        ascending = len(numbers) > 2 and all(left < right for left, right in pairwise(sort_keys))
        if known_words or not (texts or (unique_words and ascending)):
            return False
        # An oscilloscope numbers its channels, and gives their units on the next line.
        below = self._cells_by_line.get(record.line + 1, [])
        has_units = _are_units(below) and not any(map(is_number, below))
        if ascending or len(texts) > len(numbers) or has_units:
            return True
        raise HwnnError(
            f"line {record.line} could be a header or data, as it has both {texts[0]!r:.40} and "
            f"{numbers[0]!r:.40} above numbers; correct the cell, or start every column's name with a letter"
        )

    def _has_expected_names(self, record: RawRecord, numbers: set[str]) -> bool:
        """Whether a record with these `numbers` has the network's names. 0, 1, 2... could as well be data."""
        expected = set(self._expected)
        are_positions = expected <= set(map(str, range(len(expected) + 1)))
        if are_positions or not has_names(record, self._expected):
            return False
        return numbers <= expected or (len(expected) > 1 and expected <= numbers)

    def _are_column_numbers(self, record: RawRecord, numbers: list[str]) -> bool:
        """Whether these are the names 0, 1, 2... that pandas gives to the columns of an array."""
        if numbers != [str(index) for index in range(len(numbers))] or len(numbers) < 2:
            return False
        below = [cell for row in self._rows if row is not record.cells for cell in row if is_number(cell)]
        fractions = sum("." in cell or "," in cell for cell in below)
        if len(numbers) > 2:
            return len(numbers) > 4 or fractions > 0
        if len(self._rows) <= _MIN_TYPICAL_ROWS or 2 * fractions <= len(below):
            return False
        if self.width > 2:  # Beside a date or an id such as "p0", they are data.
            words = [cell for cell, numeric in zip(record.cells, self._numeric, strict=False) if not numeric]
            return not re.search(r"\d", "".join(words))
        # A curve such as exp(x) also starts at 0 and 1, but goes on smoothly from there.
        x, y = ([_rough_number(cell) for cell in column] for column in zip(*self._rows, strict=True))
        is_curve = all(left < right for left, right in pairwise(x)) and abs(y[1] - y[0]) <= 2 * abs(
            y[2] - y[1]
        )
        if fractions == len(below) and not is_curve:
            raise _header_or_data_error(record, "only it has whole numbers, 0 and 1")
        return False

    def _is_axis(self, record: RawRecord, cells: list[str]) -> bool:
        """Whether numbers such as years or wavelengths rise along a line, far outside the values below."""
        rows = [row for row in self._rows if row is not record.cells]
        names: list[float] = []
        outside = 0
        for index, cell in enumerate(cells):
            if is_number(cell):
                name = _rough_number(cell)
                if names and name <= names[-1]:
                    return False
                names.append(name)
                below = [_rough_number(row[index]) for row in rows if is_number(row[index])]
                if len(set(below)) >= _MIN_TYPICAL_ROWS:
                    span = max(below) - min(below)
                    outside += not min(below) - span <= name <= max(below) + span
        if outside <= 2 or 2 * outside <= len(names):
            return False
        steps = [right - left for left, right in pairwise(names)]
        if len(names) >= _MIN_UNEVEN_AXIS or max(steps) < 1.05 * min(steps):
            return True
        if any(name % 1 for name in names):  # A sensor's first reading is often far off.
            return False
        raise _header_or_data_error(record, "its numbers rise and are far from the others")

    def _is_known_word(self, index: int, cell: str) -> bool:
        """Whether a word is one of the network's, or recurs in its column, as a column's name would not."""
        key = word_key(cell)
        return key in self._words or self._word_counts[index][key] > 1

    def _is_title(self, cells: list[str]) -> bool:
        filled = [(index, cell) for index, cell in enumerate(cells) if not lacks_number(cell)]
        if not filled or not is_text(filled[0][1]):
            return False
        if len(cells) != self.width:
            return True
        is_row = self._is_known_word(*filled[0]) or self._marks_missing(cells)
        return 2 * len(filled) <= self.width and not is_row

    def _marks_missing(self, cells: Sequence[str]) -> bool:
        """Whether most cells above numbers say NA or the like, as only a row of data does."""
        above_numbers = [cell for cell, numeric in zip(cells, self._numeric, strict=True) if numeric]
        marks = sum(bool(cell.strip()) and lacks_word(cell) for cell in above_numbers)
        return marks > 0 and marks >= sum(map(is_text, above_numbers))


def _header_or_data_error(record: RawRecord, reason: str) -> HwnnError:
    return HwnnError(
        f"line {record.line} could be a header or data, as {reason}; "
        "give the columns names that start with a letter"
    )


def _rough_number(cell: str) -> float:
    """A number's value while the decimal mark is unknown. A point is tried first."""
    return parse_number(cell, ".") or parse_number(cell, ",") or 0


def _mostly_numbers(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if not lacks_number(cell)]
    return 2 * sum(map(is_number, present)) > len(present)


class Body:
    """The rows of data among a file's records.

    `top` holds the first records that are not empty, from which `heading` is inferred.
    """

    def __init__(self, top: Sequence[RawRecord], request: ReadRequest) -> None:
        if not top:
            raise HwnnError("there are no rows of data; give a table with one row per sample")
        check_size(1, max(len(record.cells) for record in top))
        self.heading = Heading(top, request.names, request.words)
        self._top = top
        gaps = [below.line - above.line for above, below in pairwise(top)]
        self._is_double_spaced = len(gaps) > 1 and set(gaps) == {2}
        self._keep_empty = request.keep_empty
        self._lines = array("q")
        # For each template of a note, the number of lines that it is about, and the first of them.
        self._notes: dict[str, list[int]] = {}

    def fields(
        self, records: Iterable[RawRecord], mark: str | None, delimiter: str | None = None
    ) -> list[Field]:
        """The columns of all the file's `records`, empty ones included. `mark` is its decimal mark."""
        heading = self.heading
        above = self._top[: heading.start]
        for record in above:
            if record is not heading.header:
                self._count_note("Skipped {} line(s) of titles or units above the data", record.line)
        last_above = above[-1].line if above else 0
        below = dropwhile(lambda record: record.line <= last_above, records)
        rows = self._rows(self._without_footer(below))
        pieces: list[list[str]] = [[] for _ in range(heading.width)]
        while chunk := list(islice(rows, max(64, _CHUNK_CELLS // heading.width))):
            check_size(len(self._lines), heading.width)
            for column, cells in zip(pieces, zip(*chunk, strict=True), strict=True):
                column.append(CELL_BREAK.join(cells))
        if not self._lines:
            raise HwnnError("there are no rows of data below the header; add one row per sample")
        for template, (count, first) in self._notes.items():
            note(f"{template.format(f'{count:,}')}, from line {first}.")

        names: Sequence[str | None] = heading.names or [None] * heading.width
        columns = [(name, CELL_BREAK.join(column)) for name, column in zip(names, pieces, strict=True)]
        kept = _without_margins(columns, bordered=delimiter == "|")
        return [
            Field(name, position, text, self._lines, mark, delimiter)
            for position, (name, text) in enumerate(kept, 1)
        ]

    def _count_note(self, template: str, line: int) -> None:
        self._notes.setdefault(template, [0, line])[0] += 1

    def _without_footer(self, records: Iterable[RawRecord]) -> Iterator[RawRecord]:
        """All but the lines of prose, such as "Source: our own survey", that end the file."""
        width = self.heading.width
        held: list[RawRecord] = []
        for record in records:
            is_full = len(record.cells) == width and record.cells[-1]
            if not is_full and ((held and record.is_empty) or _is_prose(record, width)):
                held.append(record)
                continue
            if held:
                yield from held
                held = []
            yield record
        for record in held:
            if not record.is_empty:
                self._count_note("Skipped {} line(s) of notes below the data", record.line)

    def _rows(self, records: Iterable[RawRecord]) -> Iterator[list[str]]:
        """The cells of each row of data. Its line is added to `_lines`."""
        width = self.heading.width
        header = self.heading.header and self.heading.header.cells
        # A header of numbers could also be a row of data, so only one with letters is dropped if it repeats.
        repeated = [header] if header and any(map(str.isalpha, "".join(header))) else []
        repeated += [record.cells for record in self._top[: self.heading.start] if _are_units(record.cells)]
        # Spreadsheets leave empty rows below the data, so these count only once another row follows.
        empty_lines = array("q")
        last_quoted = 0
        last_short = None
        for record in records:
            line, cells, is_empty = record
            is_rule = not self._lines and set(map(str.strip, cells)) - {""} == {"-"}
            if is_empty or is_rule:
                if self._is_missing_row(record):
                    empty_lines.append(line)
                    check_size(len(empty_lines), width)
                    last_quoted = line if cells else last_quoted
                continue
            if cells[0].startswith("#") and _is_comment_among_data(record, width):
                self._count_note("Skipped {} comment(s) among the data", line)
                continue
            if cells in repeated:
                self._count_note("Skipped {} line(s) that repeat the header", line)
                continue
            if empty_lines:
                yield from self._missing_rows(empty_lines)
                empty_lines = array("q")
            if len(cells) != width:
                if len(cells) < self.heading.needed:
                    last_short = record
                cells = self._fit_to_width(record)
            self._lines.append(line)
            yield cells
        if width == 1:  # No spreadsheet leaves "" below its data, but pandas writes it for a missing value.
            yield from self._missing_rows([line for line in empty_lines if line <= last_quoted])
        elif self._keep_empty:
            for line in empty_lines:
                self._count_note("Left out {} empty row(s) below the data", line)
        if last_short and last_short.line == self._lines[-1]:  # The file may be cut off within a number.
            raise self._wrong_width_error(last_short)

    def _is_missing_row(self, record: RawRecord) -> bool:
        """Whether a line with no values is a row. A blank line is one only where a row has one cell."""
        if self.heading.start and not self.heading.header and not self._lines:
            return False
        if len(record.cells) > 1:
            return True
        if self.heading.width > 1:
            return False
        if record.cells:
            return True
        return not self._is_double_spaced and bool(self.heading.header or self._lines)

    def _missing_rows(self, lines: Sequence[int]) -> Iterator[list[str]]:
        for line in lines:
            if self._keep_empty:
                self._count_note("Kept {} empty row(s), so that later rows stay in place", line)
                self._lines.append(line)
                yield [""] * self.heading.width
            else:
                self._count_note("Left out {} empty row(s)", line)

    def _fit_to_width(self, record: RawRecord) -> list[str]:
        """A row's cells without spare separators, or with those that are missing after its last number."""
        width = self.heading.width
        cells = record.cells
        is_short = len(cells) < self.heading.needed
        if any(map(str.strip, cells[width:])) or (is_short and not self.heading.lacks_only_words(cells)):
            raise self._wrong_width_error(record)
        if is_short:
            self._count_note("Took the last cells of {} short row(s) to be missing", record.line)
        return (cells + [""] * width)[:width]

    def _wrong_width_error(self, record: RawRecord) -> HwnnError:
        return HwnnError(
            f"line {record.line} has {len(record.cells)} cell(s), but other rows have {self.heading.width}; "
            "give every row one cell per column, with NA for a missing value and quotes around text"
        )


def _is_prose(record: RawRecord, width: int) -> bool:
    """Whether a line has several words in one cell and nothing else, or is such as "END" or "(30 rows)"."""
    if len(record.cells) < width and _END_MARK.fullmatch(" ".join(record.cells)):
        return True
    filled = [cell for cell in record.cells if cell.strip()]
    if len(filled) != 1 or (len(record.cells) == width and width < 3):
        return False
    return len(re.findall(r"[^\W\d]{2,}", filled[0])) > 1 and " " in filled[0].strip()


def _is_comment_among_data(record: RawRecord, width: int) -> bool:
    """Whether a line that starts with # is a comment, not a row that starts with #N/A or an id like #12."""
    first, *others = record.cells
    if len(record.cells) == width:
        return is_comment(record) and not any(is_number(cell) or cell == "NA" for cell in others)
    if is_comment(record):
        return True
    return not lacks_number(first) and not any(map(is_number, others))


def _without_margins(
    columns: list[tuple[str | None, str]], *, bordered: bool
) -> list[tuple[str | None, str]]:
    """Drop the empty columns that spare separators make. With no header, only the last can be one."""
    margins = {len(columns) - 1, 0} if bordered else {len(columns) - 1}
    return [
        (name, text)
        for index, (name, text) in enumerate(columns)
        if name or text.strip(CELL_BREAK + " ") or (name is None and index not in margins)
    ] or columns
