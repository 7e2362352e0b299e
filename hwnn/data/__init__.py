"""Reading data: text tables, workbooks, arrays, WAV files and the built-in digits. See docs/data.md.

`read` returns a `DataTable` of `Field` columns, which `table` defines. `files` recognises a file's format,
and passes it to `delimited`, `workbook`, `arrays` or `audio`. `records` finds the header and the rows of
data, `totals` drops a spreadsheet's sums, and `cells` parses numbers and words. `times` finds the rows' order
in time. `events` groups a list of events into recordings, and `recordings` counts them per time step.
Whatever is skipped or assumed is reported through `notes`.
"""

import os
from collections.abc import Collection, Mapping, Sequence
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn._util.files import StrPath
from hwnn._util.progress import step
from hwnn.data.arrays import from_mapping
from hwnn.data.audio import AudioRequest
from hwnn.data.cells import number_name
from hwnn.data.events import grouped_events, holds_events
from hwnn.data.files import read_file
from hwnn.data.notes import collect_notes, note
from hwnn.data.recordings import Recordings, recordings_of
from hwnn.data.records import ReadRequest
from hwnn.data.table import DataTable, Field
from hwnn.data.times import Times, find_times, holds_dates
from hwnn.data.totals import without_totals
from hwnn.errors import HwnnError, at

__all__ = [
    "AudioRequest",
    "Data",
    "DataTable",
    "Field",
    "Recordings",
    "Times",
    "collect_notes",
    "digits",
    "find_times",
    "holds_dates",
    "note",
    "number_name",
    "read",
    "recordings_of",
]

# Everything that a `data` argument can be.
Data = StrPath | DataTable | tuple[ArrayLike, ArrayLike] | Mapping[str, Any] | ArrayLike


def read(
    data: Data,
    names: Sequence[str] = (),
    words: Collection[str] = (),
    *,
    keep_empty: bool = False,
    audio: AudioRequest | None = None,
    spikes: bool = False,
) -> DataTable:
    """Read a table from a file, a folder of WAV files, or arrays.

    Whatever is skipped or left out is logged, and can be gathered with `collect_notes`.

    Parameters
    ----------
    data : path, array, data frame, mapping, (x, y) or DataTable
        A file holds delimited text, an .xlsx workbook, or NumPy arrays. A mapping is laid out like an .npz
        file, with `x` and `y`, or with `x_train`, `y_train`, `x_test` and `y_test`. A folder has a
        sub-folder of WAV files per class, and gives a row per file. One WAV file gives a row per sample.
    names : sequence of str, default ()
        The column names that a network expects. They help to find a short table's separator and header.
    words : collection of str, default ()
        The classes and categories that a network expects. They are never taken for names or totals.
    keep_empty : bool, default False
        If true, rows of empty cells and subtotals among the data stay, so that every row keeps its index.
    audio : AudioRequest, optional
        The format that a network expects of WAV files. By default, it is the one that most of them have.
    spikes : bool, default False
        If true, events are read too, as are arrays of recordings that are too long or uneven for a table.
        Each row is then one of the table's `recordings`.

    Returns
    -------
    DataTable

    Raises
    ------
    HwnnError
        If the data cannot be read, is too large, or has an ambiguous layout.
    """
    if isinstance(data, DataTable):
        table = data
    elif isinstance(data, str | os.PathLike):
        request = ReadRequest(os.fspath(data), names, words, keep_empty, spikes)
        with at(data), step("Reading the data"):
            table = read_file(request, audio or AudioRequest())
    else:
        with at("data"):
            table = _from_memory(data, words, keep_empty, spikes)
    with at(table.source):
        if table.recordings and not spikes:
            raise HwnnError(
                "it holds recordings of spikes, which only a spiking network with no encoder takes"
            )
        return grouped_events(table) if spikes and not names and holds_events(table) else table


def _from_memory(data: Any, words: Collection[str], keep_empty: bool, spikes: bool) -> DataTable:
    if isinstance(data, Mapping):
        return from_mapping("data", data, spikes=spikes)
    if spikes:
        data = _unzipped(data)
    if isinstance(data, tuple) and len(data) == 2:
        return from_mapping("data", {"x": data[0], "y": data[1]}, spikes=spikes)
    table = from_mapping("data", {"x": data}, spikes=spikes)
    is_sheet = table.has_header and not table.recordings
    return without_totals(table, words) if is_sheet and not keep_empty else table


def _unzipped(data: Any) -> Any:
    """`data`, as (x, y) if it is a sequence of (recording, label) pairs, as a data set of Tonic's is."""
    is_sequence = hasattr(data, "__getitem__") and hasattr(data, "__len__") and not hasattr(data, "shape")
    if not is_sequence or not len(data) or not _is_labelled_recording(data[0]):
        return data
    pairs = [data[index] for index in range(len(data))]
    if not all(map(_is_labelled_recording, pairs)):
        raise HwnnError("only some of its items are (recording, label) pairs; give each recording one label")
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _is_labelled_recording(pair: Any) -> bool:
    if not isinstance(pair, tuple | list) or len(pair) != 2 or not isinstance(pair[0], np.ndarray):
        return False
    return np.isscalar(pair[1]) and (pair[0].ndim > 1 or bool(pair[0].dtype.names))


def digits() -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """1,797 handwritten digits as `(x, y)`: rows of 8 x 8 pixels from 0 to 16, and the digit in each.

    By E. Alpaydin and C. Kaynak, under CC BY 4.0. digits.txt beside this file has the full credit.
    """
    with (resources.files("hwnn.data") / "digits.npz").open("rb") as file, np.load(file) as arrays:
        return arrays["x"], arrays["y"]
