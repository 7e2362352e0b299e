"""The lines of a text file or the rows of a sheet, already split into cells, as a table."""

import re
from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice, pairwise

from hwnn.data.cells import is_number, lacks_number
from hwnn.data.heading import Heading
from hwnn.data.notes import note
from hwnn.data.separators import Record, is_comment
from hwnn.data.table import CELL_BREAK, Field, check_size
from hwnn.errors import HwnnError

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
