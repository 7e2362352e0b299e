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
from itertools import dropwhile, pairwise
from typing import TextIO

from hwnn.data.cells import decimal_mark, is_number, is_text
from hwnn.data.notes import note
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
_TERMINAL_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
# Whole numbers with a space after some commas only, as in "57,2, 55,6".
_SPACED_DECIMAL_COMMAS = re.compile(r"(?=.*\d,\d)-?\d+(,\d+)?(, +-?\d+(,\d+)?)+")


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
    records = separator.split(_lines(file), strict=True, with_empty=True)
    if _starts_with_counts(top, separator.split(_lines(file))):
        note(f"Skipped line {top[0].line}, which counts the rows and columns.")
        del top[0]
        records = dropwhile(lambda record: record.line < top[0].line, records)
    body = Body(_without_time_base(top), request)
    heading = body.heading
    if len(content) > MAX_TABLE_CELLS:
        # Counting takes a second, whereas reading as far as the limit takes a minute.
        by_separators = content.count(separator.delimiter.encode()) // max(heading.width - 1, 1)
        check_size(min(by_separators, content.count(b"\n")) - heading.start, heading.width)
    rows = [record for record in top[heading.start :] if not is_comment(record)]
    mark = decimal_mark(cell for record in rows for cell in record.cells)
    has_full_header = heading.header and len(heading.header.cells) >= heading.width
    if separator.delimiter == "," and rows and not has_full_header:
        _check_commas(rows, sample)

    fields = body.fields(records, mark, separator.delimiter)
    open_ended = not heading.names and all(separator.leaves_open(sample[record.line - 1]) for record in rows)
    # Splitting at gaps has dropped the empty cells already.
    dropped = bool(separator.gap) or len(fields) < heading.width
    return DataTable(request.source, tuple(fields), open_ended=open_ended and dropped)


def _starts_with_counts(top: Sequence[RawRecord], records: Iterable[RawRecord]) -> bool:
    """Whether the first line gives the numbers of rows and inputs, as in "150,4,setosa,versicolor".

    `records` are those of the whole file. Raises `HwnnError` if the line could also be a row.
    """
    if len(top) < 3 or not all(map(is_number, top[-1].cells)):
        return False
    first = top[0]
    width = len(top[-1].cells)
    counts = [cell.strip() for cell in first.cells if not is_text(cell)]
    if len(counts) not in (2, 3) or not all(re.fullmatch("[0-9]{1,9}", count) for count in counts):
        return False
    rows, inputs, outputs = map(int, [*counts, "1"][:3])
    if inputs + outputs != width or rows < len(top) - 1 or rows != sum(1 for _ in records) - 1:
        return False
    if len(first.cells) == len(counts) == width:
        raise HwnnError(
            f"line {first.line} could be data, or count the {rows:,} rows below it; "
            "delete it, or if it is data, put a header above it"
        )
    return True


def _without_time_base(top: list[RawRecord]) -> list[RawRecord]:
    """Drop "Start" and "Increment" from a Rigol oscilloscope's names and units, as they head no columns.

    Its sample number "X" is renamed "t", so that the rows are known to be in time order.
    """
    names = top[0].cells if len(top) > 2 and top[1].cells[0] == "Sequence" else []
    if "Start" not in names or "Increment" not in names:
        return top
    width = names.index("Start")
    header = top[0]._replace(cells=["t", *names[1:width]])
    units = top[1]._replace(cells=top[1].cells[:width])
    return [header, units, *top[2:]]


def _check_commas(rows: Sequence[RawRecord], lines: Sequence[str]) -> None:
    """Raise if the commas between cells seem also to mark decimals or thousands. `rows` are from `lines`."""
    texts = [lines[record.line - 1].strip() for record in rows]
    splits_decimals = all(map(_SPACED_DECIMAL_COMMAS.fullmatch, texts))
    columns = zip(*(record.cells for record in rows), strict=False)
    if splits_decimals or any(_are_split_thousands(*pair) for pair in pairwise(columns)):
        raise HwnnError(
            f"line {rows[0].line}: some commas in {texts[0]!r:.40} could mark "
            f"{'decimals' if splits_decimals else 'thousands'}; "
            "write numbers as in 1234.5, or if every comma ends a cell, give each column a name"
        )


def _are_split_thousands(left: Sequence[str], right: Sequence[str]) -> bool:
    """Whether two columns are like the halves of "1,041". Padded ids have more leading zeros."""
    padded = sum(cell.startswith("0") for cell in right)
    pairs = map(",".join, zip(left, right, strict=True))
    return 0 < padded < len(right) / 2 and all(
        re.fullmatch(r"-?[1-9]\d{0,2},\d{3}(\.\d+)?", pair) for pair in pairs
    )


def _lines(file: TextIO) -> Iterator[str]:
    file.seek(0)
    while line := file.readline(MAX_LINE_BYTES + 1):
        if len(line) > MAX_LINE_BYTES:
            raise HwnnError(f"a line can have at most {MAX_LINE_BYTES >> 20} MiB; give one row per line")
        if "\x1b" in line:
            line = _TERMINAL_COLOUR.sub("", line)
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
