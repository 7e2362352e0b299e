"""The lines of a text file or the rows of a sheet, already split into cells, as a table.

Splitting lines into cells, and finding which separator a file uses.

Telling titles and a header from the data below them.
"""

import csv
import re
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice, pairwise
from typing import NamedTuple

from hwnn.data.cells import is_number, is_text, lacks_number, lacks_word, name_key, tidy, word_key
from hwnn.data.notes import note
from hwnn.data.table import CELL_BREAK, Field, check_size
from hwnn.errors import HwnnError

# Rules under a header, and the fences of a table copied from Markdown.
_DECORATION = re.compile(r"\s*(:?[-=]{3,}:?|```\w*)?\s*")


class Record(NamedTuple):
    line: int
    cells: list[str]
    is_empty: bool = False


@dataclass(frozen=True)
class Separator:
    """A delimiter, and for columns that are lined up, the pattern of the gaps that stand for one."""

    delimiter: str
    gap: str | None = None

    def split(
        self, lines: Iterable[str], *, strict: bool = False, with_empty: bool = False
    ) -> Iterator[Record]:
        """The records that hold anything, and if asked those that are empty.

        With `strict`, a quote that swallows other rows is an error.
        """
        if self.gap:
            gap = re.compile(self.gap)
            lines = (gap.sub(self.delimiter, line.strip()) + "\n" for line in lines)
        reader, line = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True), 1
        try:
            for cells in reader:
                if strict and reader.line_num > line and self._swallows_rows(cells):
                    raise csv.Error
                if not all(map(_DECORATION.fullmatch, cells)):
                    yield Record(line, cells)
                elif with_empty and not any(map(str.strip, cells)):
                    yield Record(line, cells, is_empty=True)
                line = reader.line_num + 1
        except csv.Error:
            if strict:
                raise HwnnError(
                    f"line {line}: a cell runs on too far; close its quote, or shorten it"
                ) from None

    def leaves_open(self, line: str) -> bool:
        """Whether a separator ends `line`, other than as the border of a drawn table or as blank space."""
        line = line.rstrip(" \r\n").removesuffix('""')
        # "1, 2, " also splits at its gaps, into numbers with a decimal comma.
        ends = ("\t", ",") if self.gap else self.delimiter
        return line.endswith(ends) and not line.lstrip().startswith("|")

    def _swallows_rows(self, cells: list[str]) -> bool:
        return any("\n" in cell and cell.count(self.delimiter) >= max(len(cells) - 1, 1) for cell in cells)


# Of two that fit a file equally well, the earlier is taken.
_SEPARATORS = (
    Separator("\t"),
    Separator(";"),
    Separator("|"),
    Separator(","),
    Separator("\t", r" *\t[ \t]*"),
    Separator("\t", r"[ \t]{2,}|\t"),
    Separator(" ", r"[ \t]+"),
)


def find_separator(lines: Sequence[str], names: Sequence[str]) -> Separator:
    """The separator that makes the most regular table of a file's first `lines`."""
    return max(_SEPARATORS, key=lambda separator: _fit(list(separator.split(lines)), names))


def usual_width(records: Sequence[Record]) -> int:
    """The most common number of cells. Titles come first, so later records count for a little more."""
    votes: Counter[int] = Counter()
    for order, record in enumerate(records):
        if not is_comment(record):
            votes[len(record.cells)] += len(records) ** 2 * (1 + any(map(is_number, record.cells))) + order
    return max(votes, key=votes.__getitem__, default=len(records[-1].cells))


def is_comment(record: Record) -> bool:
    return record.cells[0].startswith(("# ", "##")) or (record.cells[0] == "#" and len(record.cells) == 1)


def has_names(record: Record, names: Sequence[str]) -> bool:
    """Whether a record holds the column names that are expected. A few of them are proof enough."""
    return bool(names) and {name_key(name) for name in names[:8]} <= set(map(name_key, record.cells))


def _fit(records: list[Record], names: Sequence[str]) -> tuple[bool, float, int]:
    if not records:
        return False, -1, 0
    width = usual_width(records)
    regular = [record for record in records if len(record.cells) == width]
    cells = Counter(cell.strip() for record in records for cell in record.cells)
    gaps = cells.pop("", 0)
    numbers = sum(count for cell, count in cells.items() if is_number(cell))
    unsplit = sum(
        count for cell, count in cells.items() if re.search(r"[\t;|,]", cell) and not is_number(cell)
    )
    quality = 1 + (numbers / 2 - unsplit) / cells.total()
    # One column is what any wrong separator gives, so it counts for little.
    score = len(regular) / len(records) * quality * (1 if width > 1 else 0.2)
    return any(has_names(record, names) for record in regular[:20]), score, -gaps


class Heading:
    """The top of a table, judged from its first `records`.

    `names` are the columns' names, or None. `header` is their record. Data starts at
    `records[start]`, and a row needs `needed` of its `width` cells; the rest are spare separators.
    The `expected` names and the `words` that cells may hold, where a network
    gives them, settle what a short table cannot.
    """

    def __init__(self, records: Sequence[Record], expected: Sequence[str], words: Collection[str]) -> None:
        self.width = usual_width(records)
        self._expected = expected
        self._words = {word_key(word) for word in words}
        self._rows = [record.cells for record in records if len(record.cells) == self.width]
        columns = list(zip(*self._rows, strict=True))
        self._numeric = [_mostly_numbers(column[len(column) // 2 :]) for column in columns]
        self._filled = [any(map(str.strip, column)) for column in columns]
        self.needed = max((place + 1 for place, filled in enumerate(self._filled) if filled), default=0)
        # Joined files repeat their header, so equal rows count once, unless all rows are words alone.
        different = set(map(tuple, self._rows)) if any(self._numeric) else self._rows
        self._counts = [
            Counter() if numeric else Counter(word_key(row[place]) for row in different)
            for place, numeric in enumerate(self._numeric)
        ]

        headers: list[tuple[Record, list[str]]] = []
        self.start = self._after_details(records)
        for record in records[self.start :]:
            cells = self._as_header(record)
            if cells and self._is_header(record, cells, first=not headers):
                headers.append((record, cells))
            elif not is_comment(record) and (self._has_full(headers) or not self._is_title(record.cells)):
                break
            self.start += 1
        self.header: Record | None = None
        self.names: list[str] | None = None
        if headers:
            self.header, self.names = max(reversed(headers), key=self._merit)
        else:
            # With no header below it, a line with numbers may be a damaged row, and must not be dropped.
            doubtful = (not is_comment(each) and any(map(is_number, each.cells)) for each in records)
            self.start = min(self.start, next((at for at, found in enumerate(doubtful) if found), self.start))
            self._refuse_misfit_header(records)

    def lacks_only_words(self, cells: Sequence[str]) -> bool:
        """Whether a short row ends in the last column of numbers, so that no earlier cell can be absent."""
        last = len(cells) - 1
        words_follow = not any(self._numeric[last + 1 :]) and any(self._counts[last + 1 :])
        return last > 0 and self._numeric[last] and is_number(cells[last]) and words_follow

    def _after_details(self, records: Sequence[Record]) -> int:
        """The place of a plain header below lines such as "Rows,150", which a spreadsheet pads. Else 0."""
        for place, record in enumerate(records):
            filled = [cell for cell in record.cells if cell.strip()]
            if not is_text(record.cells[0]):
                break
            if len(filled) >= sum(self._filled):
                cells = self._as_header(record)
                plain = cells and all(map(is_text, filled)) and self._is_header(record, cells, first=False)
                return place if plain and not is_comment(record) else 0
        return 0

    def _refuse_misfit_header(self, records: Sequence[Record]) -> None:
        """Several words right above the data are a header with a wrong count, and their order may matter."""
        if 0 < self.start < len(records):
            above, first = records[self.start - 1 : self.start + 1]
            words = sum(map(is_text, above.cells))
            if words > 1 and above.line == first.line - 1 and not is_comment(above):
                raise HwnnError(
                    f"line {above.line} has {words} names, but the rows have {self.width} cells; "
                    "give each column one name, or if it is a title, put an empty line below it"
                )

    def _has_full(self, headers: list[tuple[Record, list[str]]]) -> bool:
        return any(len(record.cells) == self.width and not is_comment(record) for record, _ in headers)

    def _merit(self, header: tuple[Record, list[str]]) -> tuple[bool, bool, int]:
        """Names differ from each other, which group names above them and units below them seldom do."""
        record, names = header
        return has_names(record, self._expected), not is_comment(record), len(set(names) - {""})

    def _as_header(self, record: Record) -> list[str] | None:
        """One name a column, if the record has the cells for that."""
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
        """R and pandas print no name above their row numbers."""
        first = [row[0].strip() for row in self._rows]
        return any(first == [str(row + base) for row in range(len(first))] for base in (0, 1))

    def _is_header(self, record: Record, cells: list[str], *, first: bool) -> bool:
        above_numbers = [cell for cell, numeric in zip(cells, self._numeric, strict=True) if numeric]
        numbers = [cell for cell in above_numbers if is_number(cell)]
        texts = [cell for cell in above_numbers if is_text(cell)]
        named = has_names(record, self._expected) and not all(map(is_number, self._expected))
        if named and set(numbers) <= set(self._expected):
            return True
        above_words = [(place, cell) for place, cell in enumerate(cells) if not self._numeric[place] and cell]
        familiar = [cell for place, cell in above_words if self._is_familiar(place, cell)]
        if not first:
            # A second row of names, or of units, where "-" stands for none.
            worded = any(not text[0].isdigit() for text in texts)
            return worded and not numbers and not familiar and not self._marks_missing(cells)
        if not numbers:
            if above_numbers:
                return len(texts) > len(familiar) or (bool(texts) and len(above_numbers) == len(texts) > 1)
            return 2 * len(familiar) < len(above_words)
        if self._counts_columns(numbers) and not familiar:
            return True
        # A word that never returns, above others that all do, heads its column.
        strangers = [
            cell
            for place, cell in above_words
            if cell not in familiar and is_text(cell) and 10 * len(self._counts[place]) < len(self._rows)
        ]
        ascending = len(numbers) > 2 and all(a < b for a, b in pairwise((len(n), n) for n in numbers))
        if familiar or not (texts or (strangers and ascending)):
            return False
        if ascending or len(texts) > len(numbers):
            return True
        raise HwnnError(
            f"line {record.line} could be a header or data, as it has both {texts[0]!r:.40} and "
            f"{numbers[0]!r:.40} above numbers; correct the cell, or start every column's name with a letter"
        )

    def _counts_columns(self, numbers: list[str]) -> bool:
        """Whether these are the names 0, 1, 2... that pandas gives to the columns of an array."""
        if numbers != [str(place) for place in range(len(numbers))] or len(numbers) < 3:
            return False
        return len(numbers) > 4 or any("." in cell for row in self._rows for cell in row)

    def _is_familiar(self, place: int, cell: str) -> bool:
        key = word_key(cell)
        return key in self._words or self._counts[place][key] > 1

    def _is_title(self, cells: list[str]) -> bool:
        filled = [(place, cell) for place, cell in enumerate(cells) if not lacks_number(cell)]
        if not filled or not is_text(filled[0][1]):
            return False
        if len(cells) != self.width:
            return True
        is_row = self._is_familiar(*filled[0]) or self._marks_missing(cells)
        return 2 * len(filled) <= self.width and not is_row

    def _marks_missing(self, cells: Sequence[str]) -> bool:
        """Whether most cells above numbers say NA or the like, as only a row of data does."""
        above_numbers = [cell for cell, numeric in zip(cells, self._numeric, strict=True) if numeric]
        marks = sum(bool(cell.strip()) and lacks_word(cell) for cell in above_numbers)
        return marks > 0 and marks >= sum(map(is_text, above_numbers))


def _mostly_numbers(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if not lacks_number(cell)]
    return 2 * sum(map(is_number, present)) > len(present)


_CHUNK_CELLS = 2**16


@dataclass(frozen=True)
class Reading:
    """The file to read, and the other arguments of `read`."""

    source: str
    names: Sequence[str]
    words: Collection[str]
    keep_empty: bool


class Body:
    """The rows of data among a file's records. `top` holds the first records that are not empty."""

    def __init__(self, top: Sequence[Record], reading: Reading) -> None:
        if not top:
            raise HwnnError("there are no rows of data; give a table with one row a sample")
        check_size(1, max(len(record.cells) for record in top))
        self.heading = Heading(top, reading.names, reading.words)
        self._top = top
        gaps = [below.line - above.line for above, below in pairwise(top)]
        self._is_double_spaced = len(gaps) > 1 and set(gaps) == {2}
        self._keep_empty = reading.keep_empty
        self._lines = array("q")
        # For each remark on some lines, how many there are and the first of them.
        self._remarks: dict[str, list[int]] = {}

    def fields(
        self, records: Iterable[Record], mark: str | None, delimiter: str | None = None
    ) -> list[Field]:
        """The columns of all the file's `records`, empty ones included. `mark` is its decimal mark."""
        heading = self.heading
        above = self._top[: heading.start]
        for record in above:
            if record is not heading.header:
                self._remark("Skipped {} line(s) of titles or units above the data", record.line)
        last_above = above[-1].line if above else 0
        rows = self._rows(self._without_footer(dropwhile(lambda record: record.line <= last_above, records)))
        pieces: list[list[str]] = [[] for _ in range(heading.width)]
        while chunk := list(islice(rows, max(64, _CHUNK_CELLS // heading.width))):
            check_size(len(self._lines), heading.width)
            for column, cells in zip(pieces, zip(*chunk, strict=True), strict=True):
                column.append(CELL_BREAK.join(cells))
        if not self._lines:
            raise HwnnError("there are no rows of data below the header; add one row a sample")
        for remark, (count, first) in self._remarks.items():
            note(f"{remark.format(f'{count:,}')}, from line {first}.")

        names: Sequence[str | None] = heading.names or [None] * heading.width
        columns = [(name, CELL_BREAK.join(column)) for name, column in zip(names, pieces, strict=True)]
        kept = _without_margins(columns, bordered=delimiter == "|")
        return [
            Field(name, position, text, self._lines, mark, delimiter)
            for position, (name, text) in enumerate(kept, 1)
        ]

    def _remark(self, remark: str, line: int) -> None:
        self._remarks.setdefault(remark, [0, line])[0] += 1

    def _without_footer(self, records: Iterable[Record]) -> Iterator[Record]:
        """All but the lines of prose, such as "Source: our own survey", that end the file."""
        width = self.heading.width
        held: list[Record] = []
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
                self._remark("Skipped {} line(s) of notes below the data", record.line)

    def _rows(self, records: Iterable[Record]) -> Iterator[list[str]]:
        """The cells of each row of data. Its line is added to `_lines`."""
        width = self.heading.width
        header = self.heading.header and self.heading.header.cells
        # A header of numbers could also be a row of data, so only one with letters is dropped if it repeats.
        repeated = header if header and any(map(str.isalpha, "".join(header))) else None
        # Spreadsheets leave empty rows below the data, so these count only once another row follows.
        empty_lines = array("q")
        last_quoted = 0
        short = None
        for record in records:
            line, cells, is_empty = record
            if is_empty or (not self._lines and set(map(str.strip, cells)) - {""} == {"-"}):
                if self._is_missing_row(record):
                    empty_lines.append(line)
                    check_size(len(empty_lines), width)
                    last_quoted = line if cells else last_quoted
                continue
            if cells[0].startswith("#") and _is_remark(record, width):
                self._remark("Skipped {} comment(s) among the data", line)
                continue
            if cells == repeated:
                self._remark("Skipped {} line(s) that repeat the header", line)
                continue
            if empty_lines:
                yield from self._missing_rows(empty_lines)
                empty_lines = array("q")
            if len(cells) != width:
                if len(cells) < self.heading.needed:
                    short = record
                cells = self._fitted(record)
            self._lines.append(line)
            yield cells
        if width == 1:  # No spreadsheet leaves "" below its data, but pandas writes it for a missing value.
            yield from self._missing_rows([line for line in empty_lines if line <= last_quoted])
        elif self._keep_empty:
            for line in empty_lines:
                self._remark("Left out {} empty row(s) below the data", line)
        if short and short.line == self._lines[-1]:  # The file may be cut off within a number.
            raise self._misfit(short)

    def _is_missing_row(self, record: Record) -> bool:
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
                self._remark("Kept {} empty row(s), so that later rows stay in place", line)
                self._lines.append(line)
                yield [""] * self.heading.width
            else:
                self._remark("Left out {} empty row(s)", line)

    def _fitted(self, record: Record) -> list[str]:
        """A row's cells without spare separators, or with those that are missing after its last number."""
        width = self.heading.width
        cells = record.cells
        is_short = len(cells) < self.heading.needed
        if any(map(str.strip, cells[width:])) or (is_short and not self.heading.lacks_only_words(cells)):
            raise self._misfit(record)
        if is_short:
            self._remark("Took the last cells of {} short row(s) to be missing", record.line)
        return (cells + [""] * width)[:width]

    def _misfit(self, record: Record) -> HwnnError:
        return HwnnError(
            f"line {record.line} has {len(record.cells)} cell(s), but other rows have {self.heading.width}; "
            "give every row one cell a column, with NA for a missing value and quotes around text"
        )


def _is_prose(record: Record, width: int) -> bool:
    """Whether a line has several words in one cell, and nothing else."""
    filled = [cell for cell in record.cells if cell.strip()]
    if len(filled) != 1 or (len(record.cells) == width and width < 3):
        return False
    return len(re.findall(r"[^\W\d]{2,}", filled[0])) > 1 and " " in filled[0].strip()


def _is_remark(record: Record, width: int) -> bool:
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
        for place, (name, text) in enumerate(columns)
        if name or text.strip(CELL_BREAK + " ") or (name is None and place not in margins)
    ] or columns
