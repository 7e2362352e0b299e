"""Everything that a `data` argument can be.

The data sets that come with hwnn.
"""

import gzip
import io
import os
import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn._util.files import StrPath
from hwnn._util.progress import step
from hwnn.data.arrays import from_arrays, from_mapping, read_numpy
from hwnn.data.files import read_text, read_workbook, refuse_binary, unreadable
from hwnn.data.records import Reading
from hwnn.data.table import Table
from hwnn.data.totals import without_totals
from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_DATA_FILE_BYTES


def digits() -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """1,797 handwritten digits as `(x, y)`: rows of 8 x 8 pixels from 0 to 16, and the digit in each.

    By E. Alpaydin and C. Kaynak, under CC BY 4.0. digits.txt beside this file has the full credit.
    """
    with (resources.files("hwnn.data") / "digits.npz").open("rb") as file, np.load(file) as arrays:
        return arrays["x"], arrays["y"]


Data = StrPath | Table | tuple[ArrayLike, ArrayLike] | Mapping[str, Any] | ArrayLike


def read(
    data: Data, names: Sequence[str] = (), words: Collection[str] = (), *, keep_empty: bool = False
) -> Table:
    """The table in a file, a tuple `(x, y)`, a mapping laid out like an .npz file, or an array of rows.

    The column `names` and the `words` in cells that a network expects help to find a short table's header.
    With `keep_empty`, every row keeps its index: rows of empty cells and subtotals among the data stay.
    """
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        with at(data), step("Reading the data"):
            return _read_file(Reading(os.fspath(data), names, words, keep_empty))
    with at("data"):
        if isinstance(data, Mapping):
            return from_mapping("data", data)
        if isinstance(data, tuple) and len(data) == 2:
            return from_arrays("data", *data)
        table = from_arrays("data", data)
        return without_totals(table, words) if table.has_header and not keep_empty else table


def _read_file(reading: Reading) -> Table:
    with open(reading.source, "rb") as file:
        _check_bytes(os.fstat(file.fileno()).st_size)
        content = file.read(MAX_DATA_FILE_BYTES + 1)
    _check_bytes(len(content))
    if content.startswith(b"\x1f\x8b"):
        content = _gunzip(content)
    members = _zip_members(content) if content.startswith((b"PK\x03\x04", b"PK\x05\x06")) else None
    if content.startswith(b"\x93NUMPY") or any(name.endswith(".npy") for name in members or ()):
        return read_numpy(reading.source, content)
    if members is None:
        refuse_binary(content)
        table = read_text(content, reading)
    elif any(name.endswith("workbook.xml") for name in members):
        table = read_workbook(content, reading)
    else:
        raise unreadable(content)
    return without_totals(table, reading.words, only_last=reading.keep_empty)


def _check_bytes(size: int) -> None:
    if size > MAX_DATA_FILE_BYTES:
        raise HwnnError(
            f"a data file can have at most {MAX_DATA_FILE_BYTES >> 30} GiB, unpacked; use fewer rows"
        )


def _gunzip(content: bytes) -> bytes:
    try:
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_DATA_FILE_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise HwnnError("this gzip file is damaged or cut short; copy or download it again") from None
    _check_bytes(len(unpacked))
    return unpacked


def _zip_members(content: bytes) -> list[str]:
    try:
        return zipfile.ZipFile(io.BytesIO(content)).namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise HwnnError(
            "this .xlsx, .npz or ZIP file is damaged or cut short; save or copy it again"
        ) from None
