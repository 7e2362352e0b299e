"""Everything that a `data` argument can be."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from hwnn.data.arrays import from_arrays, from_mapping, read_npz
from hwnn.data.table import Table
from hwnn.data.text import read_text
from hwnn.errors import HwnnError, at
from hwnn.outputs import StrPath
from hwnn.progress import step

MAX_FILE_BYTES = 2**30

Data = StrPath | Table | tuple[ArrayLike, ArrayLike] | Mapping[str, Any] | ArrayLike


def read(
    data: Data, names: Sequence[str] = (), words: Collection[str] = (), *, keep_empty: bool = False
) -> Table:
    """The table in a file, a tuple `(x, y)`, a mapping laid out like an .npz file, or an array of rows.

    The column `names` and the `words` in cells that a network expects help to find a short table's header.
    """
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        with at(data), step("Reading the data"):
            return _read_file(os.fspath(data), names, words)
    with at("data"):
        if isinstance(data, Mapping):
            return from_mapping("data", data)
        if isinstance(data, tuple) and len(data) == 2:
            return from_arrays("data", *data)
        return from_arrays("data", data)


def _read_file(path: str, names: Sequence[str], words: Collection[str]) -> Table:
    with open(path, "rb") as file:
        too_large = os.fstat(file.fileno()).st_size > MAX_FILE_BYTES
        content = b"" if too_large else file.read(MAX_FILE_BYTES + 1)
    if too_large or len(content) > MAX_FILE_BYTES:
        raise HwnnError(f"a data file can have at most {MAX_FILE_BYTES >> 30} GiB; use fewer rows")
    if content.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return read_npz(path, content)
    return read_text(path, content, names, words)
