"""Delimited text as a table: dialect detection, and splitting lines into cells with the `csv` module.

The separator is found by trying each, and scoring how regular and how well typed the resulting table is.
`csv.Sniffer` does not serve: it counts characters without looking at the cells, so it silently misreads
decimal commas, commas in text and titles, and it knows no columns that are aligned by spaces.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TextIO

from hwnn.data.cells import decimal_mark, is_number
from hwnn.data.records import Body, RawRecord, ReadRequest, has_names, is_comment, usual_width
from hwnn.data.table import CELL_BREAK, DataTable, check_size
from hwnn.errors import HwnnError
from hwnn.limits import MAX_LINE_BYTES, MAX_TABLE_CELLS

# The dialect and the header are inferred from at least this many lines and characters, if lines are short.
_MIN_SAMPLE_LINES = 40
_MIN_SAMPLE_CHARACTERS = 2**14
_MAX_SAMPLE_LINES = 2**16  # With blank lines and comments.
_MAX_SAMPLE_CHARACTERS = 2**18
_MAX_TITLE_LINES = 5
# Signs that a cell is really several: another separator, or numbers with a wide gap between them.
_UNSPLIT = re.compile(r"[\t;|,]|\d {2,}[-+]?\.?\d")
# Rules under a header, and the fences of a table copied from Markdown.
_DECORATION = re.compile(r"\s*([:+]?[-=]{3}[-=+]*:?|```\w*)?\s*")
# What the Arduino serial monitor puts in front of every line.
_MONITOR_STAMP = re.compile(r"^\d\d:\d\d:\d\d[.:]\d{3} -> ")


@dataclass(frozen=True)
class _Separator:
    """A delimiter, and for columns that are lined up, the pattern of the gaps that stand for one."""

    delimiter: str
    gap: str | None = None

    def split(
        self, lines: Iterable[str], *, strict: bool = False, with_empty: bool = False
    ) -> Iterator[RawRecord]:
        """The records that hold anything, and if asked those that are empty.

        With `strict`, a quote that swallows other rows is an error.
        """
        if self.gap:
            gap = re.compile(self.gap)
            lines = (gap.sub(self.delimiter, line.strip()) + "\n" for line in lines)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        line = 1
        try:
            for cells in reader:
                if strict and reader.line_num > line and self._swallows_rows(cells):
                    raise csv.Error
                if not all(map(_DECORATION.fullmatch, cells)):
                    yield RawRecord(line, cells)
                elif with_empty and not any(map(str.strip, cells)):
                    yield RawRecord(line, cells, is_empty=True)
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
    _Separator("\t"),
    _Separator(";"),
    _Separator("|"),
    _Separator(","),
    _Separator("\t", r" *\t[ \t]*"),
    _Separator("\t", r"[ \t]{2,}|\t"),
    _Separator(" ", r"[ \t]+"),
)


def _find_separator(lines: Sequence[str], names: Sequence[str]) -> _Separator:
    """The separator that makes the most regular table of a file's first `lines`."""
    title_lines = _title_lines(lines)
    return max(_SEPARATORS, key=lambda separator: _score(list(separator.split(lines)), names, title_lines))


def _title_lines(lines: Sequence[str]) -> int:
    """How many lines stand apart above an empty one, if several rows follow it with no gap. Else 0."""
    is_empty = [line.isspace() for line in lines[: _MAX_TITLE_LINES + 4]]
    for count in range(1, len(is_empty) - 3):
        if is_empty[count] and not any(is_empty[count + 1 : count + 4]):
            return count
    return 0


def _score(records: list[RawRecord], names: Sequence[str], title_lines: int) -> tuple[bool, float, int]:
    """A separator's rank: by the expected names, then regular rows of well-split cells, then few gaps.

    The first `title_lines` count only if they hold the names, as a title's words split anyhow.
    """
    if not records:
        return False, -1, 0
    width = usual_width(records)
    headers = [record for record in records if len(record.cells) == width][:20]
    records = [record for record in records if record.line > title_lines] or records
    regular = [record for record in records if len(record.cells) == width]
    cells = Counter(cell.strip() for record in records for cell in record.cells)
    empty_cells = cells.pop("", 0)
    numbers = sum(count for cell, count in cells.items() if is_number(cell))
    unsplit = sum(count for cell, count in cells.items() if _UNSPLIT.search(cell) and not is_number(cell))
    quality = 1 + (numbers / 2 - unsplit) / cells.total()
    # One column is what any wrong separator gives, so it counts for little.
    score = len(regular) / len(records) * quality * (1 if width > 1 else 0.2)
    return any(has_names(record, names) for record in headers), score, -empty_cells


def read_delimited(file: TextIO, content: bytes, request: ReadRequest) -> DataTable:
    """The table in a seekable text `file`, whose undecoded bytes are `content`."""
    sample = _sample(file)
    separator = _find_separator(sample, request.names)
    top = list(separator.split(sample)) or list(separator.split(sample, strict=True))
    body = Body(top, request)
    heading = body.heading
    if len(content) > MAX_TABLE_CELLS:
        # Counting takes a second, whereas reading as far as the limit takes a minute.
        by_separators = content.count(separator.delimiter.encode()) // max(heading.width - 1, 1)
        check_size(min(by_separators, content.count(b"\n")) - heading.start, heading.width)
    rows = [record for record in top[heading.start :] if not is_comment(record)]
    mark = decimal_mark(cell for record in rows for cell in record.cells)

    records = separator.split(_lines(file), strict=True, with_empty=True)
    fields = body.fields(records, mark, separator.delimiter)
    open_ended = not heading.names and all(separator.leaves_open(sample[record.line - 1]) for record in rows)
    # Splitting at gaps has dropped the empty cells already.
    dropped = bool(separator.gap) or len(fields) < heading.width
    return DataTable(request.source, tuple(fields), open_ended=open_ended and dropped)


def _lines(file: TextIO) -> Iterator[str]:
    file.seek(0)
    while line := file.readline(MAX_LINE_BYTES + 1):
        if len(line) > MAX_LINE_BYTES:
            raise HwnnError(f"a line can have at most {MAX_LINE_BYTES >> 20} MiB; give one row per line")
        if " -> " in line:
            line = _MONITOR_STAMP.sub("", line)
        yield line.replace(CELL_BREAK, "").removeprefix("\N{BYTE ORDER MARK}")  # Joined files have several.


def _sample(file: TextIO) -> list[str]:
    sample: list[str] = []
    filled = 0
    size = 0
    for line in _lines(file):
        if len(sample) == _MAX_SAMPLE_LINES:
            break
        sample.append(line)
        if not line.isspace() and not line.startswith("#"):
            filled += 1
        size += len(line)
        is_enough = filled >= _MIN_SAMPLE_LINES and size >= _MIN_SAMPLE_CHARACTERS
        if is_enough or (filled > 3 and size > _MAX_SAMPLE_CHARACTERS):
            break
    return sample
