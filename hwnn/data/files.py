"""A sheet of an Excel workbook as a table.

Naming the kinds of file that hold no table that hwnn reads.

Delimited text as a table. The csv module splits it, and NumPy converts the columns that get used.
"""

import io
import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, TextIO

from hwnn.data.cells import decimal_mark, is_number
from hwnn.data.notes import note
from hwnn.data.records import Body, Reading, Record, find_separator, has_names, is_comment
from hwnn.data.table import CELL_BREAK, Table, check_size
from hwnn.errors import HwnnError
from hwnn.limits import MAX_LINE_BYTES, MAX_SHEET_CELLS, MAX_TABLE_CELLS, MAX_WORKBOOK_BYTES

READABLE = "give a table as CSV, .csv.gz, .xlsx, .npy or .npz"
# Enough for any signature.
HEAD_BYTES = 8192

_SAVE_AS_CSV = "save the table as CSV"
# What data is often kept in, but the filetype package does not know.
_BINARY_KINDS = (
    (rb"PAR1[\x00-\x1f]", "a Parquet file", _SAVE_AS_CSV),
    (rb"ARROW1\0|FEA1\0", "an Arrow or Feather file", _SAVE_AS_CSV),
    (rb"\x89HDF\r\n", "an HDF5 file", "save its arrays with numpy.savez"),
    (rb"MATLAB [57]\.\d MAT-file", "a MATLAB file", "save the table as CSV, with writematrix or writetable"),
    (
        rb"\x80[\x02-\x05]",
        "a Python pickle, which is never loaded",
        "save the data as CSV or with numpy.savez",
    ),
    (rb"RD[XA][23]\n|X\n\0\0\0", "an R data file", "save the table with write.csv"),
    (rb"\$FL[23]@", "an SPSS file", _SAVE_AS_CSV),
    (rb"<stata_dta>", "a Stata file", _SAVE_AS_CSV),
    (rb"TDSm", "a LabVIEW TDMS file", _SAVE_AS_CSV),
    (rb"(?s).{257}ustar[\0 ]", "a TAR archive", "unpack it first"),
    (rb"%PDF-\d", "a PDF document", READABLE),
    (
        rb"\xd0\xcf\x11\xe0",
        "an .xls workbook, or another old or encrypted Office file",
        "save it as .xlsx, with no password",
    ),
)
_TEXT_KINDS = (
    (
        r'\[\s*(\{\s*"|\[|[-\d.eE,\s]+\]\s*\Z)|\{\s*"',
        "JSON",
        f"{_SAVE_AS_CSV}; if this is a network, check the order of the arguments",
    ),
    (
        r"(?i:<(!doctype html|html|table|meta|head|body)\b)",
        "an HTML page",
        f"download the raw file, or {_SAVE_AS_CSV}",
    ),
    (r"<\?xml\b", "XML", _SAVE_AS_CSV),
    (r"\{\\rtf", "rich text (RTF)", "save it as plain text"),
    (r"(%.*\n\s*)*(?i:@relation\b)", "an ARFF file", _SAVE_AS_CSV),
    (r"version https://git-lfs", "a Git LFS pointer, not the data", "run git lfs pull"),
    (
        r"[-+\d.]+( \d+:[-+\d.eE]+)* \d+:-?\d*\.\d+( \d+:[-+\d.eE]+)+ *\n",
        "in LIBSVM's sparse format",
        _SAVE_AS_CSV,
    ),
)
# Text has no such bytes, in any encoding but UTF-16 and UTF-32.
_CONTROLS = re.compile(rb"[\x01-\x08\x0e-\x19]")
_WIDE_MARKS = (b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff")


def refuse_binary(content: bytes) -> None:
    """Raise, with the kind of file, unless `content` can be text."""
    head = content[:HEAD_BYTES]
    for signature, kind, remedy in _BINARY_KINDS:
        if re.match(signature, head):
            raise HwnnError(f"this is {kind}; {remedy}")
    if _CONTROLS.search(head) and not head.startswith(_WIDE_MARKS):
        raise unreadable(content)


def refuse_other_text(start: str) -> None:
    """Raise, with the kind of file, if text that begins with `start` is in a format other than a table's."""
    for pattern, kind, remedy in _TEXT_KINDS:
        if re.match(pattern, start.lstrip()):
            raise HwnnError(f"this is {kind}; {remedy}")


def unreadable(content: bytes) -> HwnnError:
    """The error for a file that is not text."""
    import filetype

    kind = filetype.guess(content[:HEAD_BYTES])
    if kind is None:
        return HwnnError(f"this is binary data, or text in neither UTF-8 nor Windows-1252; {READABLE}")
    is_packed = kind.extension in ("zip", "tar", "bz2", "xz", "zst", "7z", "rar", "gz", "lz4")
    remedy = "unpack it first" if is_packed else READABLE
    return HwnnError(f"this is a file of type {kind.extension.upper()} ({kind.mime}); {remedy}")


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
    if (
        len(content) > MAX_TABLE_CELLS
    ):  # Counting takes a second, where reading as far as the limit takes a minute.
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


if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 2**16
_MARKED = re.compile(r"\d[.,]\d")


def read_workbook(content: bytes, reading: Reading) -> Table:
    """The table in the bytes of an .xlsx file. Formulas give the values that were saved with them."""
    import python_calamine as calamine

    try:
        _check_size(content)
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [
            each.name
            for each in book.sheets_metadata
            if each.visible == calamine.SheetVisibleEnum.Visible
            and each.typ == calamine.SheetTypeEnum.WorkSheet
        ]
        load = partial(book.get_sheet_by_name, load_merged_cells=True)
        tops = {name: _top(load(name)) for name in names} if len(names) > 1 else {}
        filled = [name for name, top in tops.items() if top]
        name = max(filled, key=lambda each: _merit(tops[each], reading), default=names[0] if names else "")
        sheet = load(name)
    except (calamine.CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        raise HwnnError("this workbook is damaged; open it, and save it again as .xlsx") from None
    if len(filled) > 1:
        others = ", ".join(repr(each) for each in filled if each != name)
        note(f"Read the sheet {name!r}, and not {others:.100}; to read another, move it to the front.")
    body = Body(_top(sheet), reading)
    rows = islice(sheet.iter_rows(), (sheet.start or (0,))[0] + _SAMPLE_ROWS)
    typed = [cell for row in rows for cell in row if isinstance(cell, str) and _MARKED.search(cell)]
    if not any(map(is_number, typed)):
        return Table(reading.source, tuple(body.fields(_records(sheet), ".")))
    # Numbers that are stored as text may follow any convention, as in a file separated by semicolons.
    fields = body.fields(_records(sheet, _unambiguous_text), decimal_mark(typed), ";")
    return Table(reading.source, tuple(fields))


def _check_size(content: bytes) -> None:
    """The library holds every cell between a sheet's corners, and ends the process if memory runs out."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise HwnnError(
                f"a workbook can have at most {MAX_WORKBOOK_BYTES >> 30} GiB, unpacked; save it as CSV"
            )
        for name in archive.namelist():
            if name.lower().endswith(".xml"):
                rows, column = _last_cell(archive.read(name))
                columns = sum(
                    (letter - ord("A") + 1) * 26**power for power, letter in enumerate(column[::-1])
                )
                if rows * columns > MAX_SHEET_CELLS:
                    raise HwnnError(
                        f"a sheet reaches to {column.decode()}{rows}, but can span at most "
                        f"{MAX_SHEET_CELLS:,} cells; delete any stray cells, or save it as CSV"
                    )


def _last_cell(sheet: bytes) -> tuple[int, bytes]:
    """The last row's number and column's letters, of the cells in a sheet's XML that hold a value."""
    last_row = 0
    columns = {b"A"}
    start = 0
    cell = re.compile(rb' r="([A-Z]{1,3})([0-9]{1,9})"[^>/]*+><(?!/)')
    while start < len(sheet):
        end = sheet.find(b"<", start + 2**20)
        end = len(sheet) if end < 0 else end
        if found := cell.findall(sheet, start, end + 2):
            letters, rows = zip(*found, strict=True)
            columns.update(letters)
            last_row = max(last_row, *map(int, set(rows)))
        start = end
    return last_row, max(columns, key=lambda letters: (len(letters), letters))


def _merit(top: list[Record], reading: Reading) -> tuple[bool, bool]:
    """Whether a sheet has the expected columns, and whether it is a table rather than notes on one."""
    numeric = sum(any(map(is_number, record.cells)) and all(record.cells[-2:]) for record in top)
    is_table = numeric > 2 and 2 * numeric > len(top)
    return any(has_names(record, reading.names) for record in top[:20]), is_table


def _top(sheet: "CalamineSheet") -> list[Record]:
    count = max(8, min(_SAMPLE_ROWS, _SAMPLE_CELLS // max(sheet.width, 1)))
    return list(islice((record for record in _records(sheet) if not record.is_empty), count))


def _text(value: Any) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value).replace(CELL_BREAK, "")


def _unambiguous_text(value: Any) -> str:
    """As `_text`, but the number 1.234 cannot be taken for a thousand and more."""
    text = _text(value)
    return f"{text}e0" if isinstance(value, float) and re.fullmatch(r"-?\d+\.\d{3}", text) else text


def _records(sheet: "CalamineSheet", text_of: Callable[[Any], str] = _text) -> Iterator[Record]:
    """The rows from the first that has a value. A cell merged downwards counts in each of its rows."""
    if sheet.start is None:
        return
    top, left = sheet.start
    merges: dict[int, list[tuple[int, int]]] = {}
    for (row, column), (last_row, _) in sheet.merged_cell_ranges:
        if last_row > row and 0 <= column - left < sheet.width:
            merges.setdefault(row, []).append((column - left, last_row))
    carried: dict[int, tuple[str, int]] = {}
    for row, values in islice(enumerate(sheet.iter_rows()), top, None):
        cells = list(map(text_of, values[-sheet.width :]))
        if carried:
            carried = {column: each for column, each in carried.items() if each[1] >= row}
            for column, (text, _) in carried.items():
                cells[column] = text
        for column, last_row in merges.get(row, ()):
            carried[column] = cells[column], last_row
        yield Record(row + 1, cells, is_empty=not any(map(str.strip, cells)))
