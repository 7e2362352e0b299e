"""Delimited text as a table. The csv module splits it, and NumPy converts the columns that get used."""

import io
import math
from collections.abc import Iterator
from typing import TextIO

from hwnn.data.cells import decimal_mark
from hwnn.data.kinds import HEAD_BYTES, refuse_other_text, unreadable
from hwnn.data.notes import note
from hwnn.data.records import Body, Reading
from hwnn.data.separators import find_separator, is_comment
from hwnn.data.table import CELL_BREAK, MAX_CELLS, Table, check_size
from hwnn.errors import HwnnError

MAX_LINE_BYTES = 4 * 2**20
_SAMPLE_LINES = 40
_SAMPLE_CHARACTERS = 2**14
_MAX_SAMPLE_LINES = 2**16  # With blank lines and comments.
# In order of preference. UTF-16 and UTF-32 need their byte-order mark.
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]


def read_text(content: bytes, reading: Reading) -> Table:
    """The table in the bytes of a text file."""
    file = io.TextIOWrapper(io.BytesIO(content), find_encoding(content))
    refuse_other_text(file.read(HEAD_BYTES).removeprefix("\N{BYTE ORDER MARK}"))
    sample = _sample(file)
    separator = find_separator(sample, reading.names)
    top = list(separator.split(sample)) or list(separator.split(sample, strict=True))
    body = Body(top, reading)
    heading = body.heading
    if len(content) > MAX_CELLS:  # Counting takes a second, where reading as far as the limit takes a minute.
        by_separators = content.count(separator.delimiter.encode()) // max(heading.width - 1, 1)
        check_size(min(by_separators, content.count(b"\n")) - heading.start, heading.width)
    rows = [record for record in top[heading.start :] if not is_comment(record)]
    mark = decimal_mark(cell for record in rows for cell in record.cells)

    records = separator.split(_lines(file), strict=True, with_empty=True)
    fields = body.fields(records, mark, separator.delimiter)
    open_ended = not heading.names and all(separator.leaves_open(sample[record.line - 1]) for record in rows)
    # Splitting at gaps has dropped the empty cells already.
    dropped = bool(separator.gap) or len(fields) < heading.width
    return Table(reading.source, tuple(fields), open_ended=open_ended and dropped)


def find_encoding(content: bytes) -> str:
    """The codec of a text file. Decoding with it may leave a byte-order mark."""
    import charset_normalizer

    # The library's own ranking suits prose, and takes some UTF-8 tables with signs and units for cp1252.
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    if not matches:
        raise unreadable(content)
    encoding = min((match.encoding for match in matches), key=_ENCODINGS.index)
    if encoding == "cp1252":
        note("The file is not in UTF-8, so it is read as Windows-1252.")
    return encoding


def _lines(file: TextIO) -> Iterator[str]:
    file.seek(0)
    while line := file.readline(MAX_LINE_BYTES + 1):
        if len(line) > MAX_LINE_BYTES:
            raise HwnnError(f"a line can have at most {MAX_LINE_BYTES >> 20} MiB; give one row a line")
        yield line.replace(CELL_BREAK, "").removeprefix("\N{BYTE ORDER MARK}")  # Joined files have several.


def _sample(file: TextIO) -> list[str]:
    sample: list[str] = []
    filled = size = 0
    for line in _lines(file):
        if len(sample) == _MAX_SAMPLE_LINES:
            break
        sample.append(line)
        filled += not line.isspace() and not line.startswith("#")
        size += len(line)
        if (filled >= _SAMPLE_LINES and size >= _SAMPLE_CHARACTERS) or (filled > 3 and size > 2**18):
            break
    return sample
