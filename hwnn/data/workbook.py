"""A sheet of an Excel workbook as a table. python-calamine parses the file."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from hwnn.data.cells import decimal_mark, is_number
from hwnn.data.notes import note
from hwnn.data.records import Body, RawRecord, ReadRequest, has_names
from hwnn.data.table import CELL_BREAK, DataTable
from hwnn.errors import HwnnError
from hwnn.limits import MAX_SHEET_CELLS, MAX_WORKBOOK_BYTES

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 2**16
_HAS_DECIMAL_MARK = re.compile(r"\d[.,]\d")


def read_workbook(content: bytes, request: ReadRequest) -> DataTable:
    """The table in the bytes of an .xlsx file. Formulas give the values that were saved with them."""
    import python_calamine as calamine

    try:
        _check_size(content)
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [
            info.name
            for info in book.sheets_metadata
            if info.visible == calamine.SheetVisibleEnum.Visible
            and info.typ == calamine.SheetTypeEnum.WorkSheet
        ]
        load = partial(book.get_sheet_by_name, load_merged_cells=True)
        tops = {name: _top(load(name)) for name in names} if len(names) > 1 else {}
        filled = [name for name, top in tops.items() if top]
        first = names[0] if names else ""
        name = max(filled, key=lambda name: _sheet_rank(tops[name], request), default=first)
        sheet = load(name)
    except (calamine.CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        raise HwnnError("this workbook is damaged; open it, and save it again as .xlsx") from None
    if len(filled) > 1:
        others = ", ".join(repr(other) for other in filled if other != name)
        note(f"Read the sheet {name!r}, and not {others:.100}; to read another, move it to the front.")
    body = Body(_top(sheet), request)
    first_row = sheet.start[0] if sheet.start else 0
    rows = islice(sheet.iter_rows(), first_row + _SAMPLE_ROWS)
    typed_numbers = [
        cell for row in rows for cell in row if isinstance(cell, str) and _HAS_DECIMAL_MARK.search(cell)
    ]
    if not any(map(is_number, typed_numbers)):
        return DataTable(request.source, tuple(body.fields(_records(sheet), ".")))
    # Numbers that are stored as text may follow any convention, as in a file separated by semicolons.
    fields = body.fields(_records(sheet, _unambiguous_text), decimal_mark(typed_numbers), ";")
    return DataTable(request.source, tuple(fields))


def _check_size(content: bytes) -> None:
    """Raise for a huge sheet. The library allocates all its cells, and aborts if memory runs out."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise HwnnError(
                f"a workbook can have at most {MAX_WORKBOOK_BYTES >> 30} GiB, unpacked; save it as CSV"
            )
        for name in archive.namelist():
            if name.lower().endswith(".xml"):
                rows, column = _last_cell(archive.read(name))
                columns = 0
                for letter in column:
                    columns = 26 * columns + (letter - ord("A") + 1)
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
        found = cell.findall(sheet, start, end + 2)
        if found:
            letters, rows = zip(*found, strict=True)
            columns.update(letters)
            last_row = max(last_row, *map(int, set(rows)))
        start = end
    return last_row, max(columns, key=lambda letters: (len(letters), letters))


def _sheet_rank(top: list[RawRecord], request: ReadRequest) -> tuple[bool, bool]:
    """Whether a sheet has the expected columns, and whether it is a table rather than notes on one."""
    numeric = sum(any(map(is_number, record.cells)) and all(record.cells[-2:]) for record in top)
    is_table = numeric > 2 and 2 * numeric > len(top)
    return any(has_names(record, request.names) for record in top[:20]), is_table


def _top(sheet: "CalamineSheet") -> list[RawRecord]:
    """The first rows that are not empty, from which the header is inferred."""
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


def _records(sheet: "CalamineSheet", text_of: Callable[[Any], str] = _text) -> Iterator[RawRecord]:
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
            carried = {column: (text, last) for column, (text, last) in carried.items() if last >= row}
            for column, (text, _) in carried.items():
                cells[column] = text
        for column, last_row in merges.get(row, ()):
            carried[column] = cells[column], last_row
        yield RawRecord(row + 1, cells, is_empty=not any(map(str.strip, cells)))
