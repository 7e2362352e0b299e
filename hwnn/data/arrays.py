"""NumPy arrays, data frames and .npz files as tables."""

import io
import math
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.data.cells import tidy
from hwnn.data.events import describes_events, grouped_events, holds_events
from hwnn.data.notes import note
from hwnn.data.table import CELL_BREAK, DataTable, Field, check_size
from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_ARRAY_BYTES, MAX_COLUMNS, MAX_TABLE_CELLS

# What `numpy.load` can raise for a damaged file.
_LOAD_ERRORS = (
    ValueError,
    EOFError,
    MemoryError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)
_SPLIT = ("x_train", "y_train", "x_test", "y_test")
_EVENTS = ("events", "events_train", "events_test")
_GROUPS = ("group", "groups", "group_train", "group_test")


def read_numpy(source: str, content: bytes, *, spikes: bool = False) -> DataTable:
    """The table in the bytes of an .npy or .npz file. An array that is alone holds the whole table."""

    def is_wanted(name: str) -> bool:
        is_of_events = name in _EVENTS or describes_events(name)
        return name in ("x", "y", "arr_0", *_SPLIT, *_GROUPS) or (spikes and is_of_events)

    arrays = load_arrays(content, "x", is_wanted)
    if list(arrays) == ["arr_0"]:
        arrays = {"x": arrays["arr_0"]}
    return from_mapping(source, arrays, spikes=spikes)


def load_arrays(content: bytes, name: str, wanted: Callable[[str], bool] | None = None) -> dict[str, Any]:
    """The arrays of an .npz file, with None for those not `wanted`; or an .npy file's, under `name`."""
    try:
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {name: loaded}
        with loaded as archive:
            if sum(member.file_size for member in archive.zip.infolist()) > MAX_ARRAY_BYTES:
                raise HwnnError(f"its arrays take over {MAX_ARRAY_BYTES >> 30} GiB; use fewer rows")
            return {key: archive[key] if not wanted or wanted(key.lower()) else None for key in archive}
    except HwnnError:
        raise
    except _LOAD_ERRORS:
        raise HwnnError(
            "this NumPy file is damaged or holds Python objects, which are never loaded; "
            "save arrays of numbers or strings with numpy.savez"
        ) from None


def from_mapping(source: str, given: Mapping[str, Any], *, spikes: bool = False) -> DataTable:
    """A table from `x` and perhaps `y`, or from `x_train`, `y_train`, `x_test` and `y_test`.

    With `spikes`, `events` may stand in place of `x`, and either may hold recordings.
    """
    arrays = {str(name).lower(): array for name, array in given.items()}
    if spikes and "t" in arrays and "x" in arrays:
        records = _as_records(arrays)
        left_out = [name for name in arrays if name not in (records.dtype.names or ())]
        if left_out:
            note(f"Left out the array(s) {', '.join(left_out):.100}.")
        arrays = {"events": records}
    has_events = any(name in arrays for name in _EVENTS)
    if has_events and not spikes and not {"x", "x_train", "x_test"} & set(arrays):
        raise HwnnError(
            "it holds events, which only a spiking network with no encoder takes; "
            "make one with `hwnn train --neuron lif`, or import one from NIR"
        )
    key = "events" if has_events and spikes else "x"
    arrays = _without_lone_suffix(arrays, key)
    is_split = f"{key}_train" in arrays and f"{key}_test" in arrays
    suffixes = ("_train", "_test") if is_split else ("",)
    if spikes and (key == "events" or _hold_recordings([arrays.get(f"x{suffix}") for suffix in suffixes])):
        table = _joined([_recordings(source, arrays, key, suffix) for suffix in suffixes])
    else:
        table = _inputs_and_labels(source, arrays)
    suffixes = ("",) if table.test_start is None else suffixes
    used = {name + suffix for name in (key, "y") for suffix in suffixes}
    unused = [name for name in arrays if name not in used and name not in _GROUPS]
    if unused:
        note(f"Left out the array(s) {', '.join(unused):.100}.")
    parts = [arrays[name] for name in _GROUPS if name in arrays]
    if not parts:
        return table
    with at("group"):
        matrices = [_matrix(part) for part in parts]
        if sum(map(len, matrices)) != len(table) or any(matrix.shape[1] > 1 for matrix in matrices):
            raise HwnnError(f"give one value for each of the {len(table):,} rows of x")
        return replace(table, group=Field("group", 1, _content(np.concatenate(matrices)[:, 0])))


def _without_lone_suffix(arrays: dict[str, Any], key: str) -> dict[str, Any]:
    """`arrays` as unsplit ones, if they have only a training part or only a test part."""
    parts = [suffix for suffix in ("", "_train", "_test") if key + suffix in arrays]
    if len(parts) != 1:
        return arrays
    return {name.removesuffix(parts[0]): array for name, array in arrays.items()}


def _as_records(columns: Mapping[str, Any]) -> NDArray[Any]:
    """The fields of events as one structured array, where each was an array of its own."""
    fields = {name: np.asarray(column) for name, column in columns.items() if describes_events(name)}
    # A lone value, such as the file's name, describes them all.
    fields = {name: field for name, field in fields.items() if field.ndim or name in ("t", "x")}
    if any(field.shape != (fields["t"].size,) for field in fields.values()):
        raise HwnnError(f"give each of {', '.join(fields)} one value per event, or leave out t")
    records = np.empty(len(fields["t"]), [(name, field.dtype) for name, field in fields.items()])
    for name, field in fields.items():
        records[name] = field
    return records


def _hold_recordings(parts: Sequence[Any]) -> bool:
    """Whether any of the `parts` of x holds recordings, or they differ in their steps."""
    shapes: list[Sequence[int]] = [getattr(part, "shape", ()) for part in parts]
    are_uneven = min(map(len, shapes)) > 2 and shapes[0][1] != shapes[-1][1]
    return are_uneven or any(map(_holds_recordings, parts))


def _holds_recordings(x: Any) -> bool:
    """Whether `x` lists events, or is recordings that are too long or uneven to be the rows of a table."""
    if _is_list_of_events(x):
        return holds_events(from_arrays("", max(x, key=len)), is_expected=True)
    if isinstance(x, list | tuple):
        are_arrays = all(isinstance(each, np.ndarray) and each.ndim > 1 for each in x)
        return are_arrays and any(len(each) != len(x[0]) or each.size > MAX_COLUMNS for each in x)
    if _has_named_fields(x) or _column_names(x):
        return holds_events(from_arrays("", x))
    shape = getattr(x, "shape", ())
    return len(shape) > 2 and (math.prod(shape[1:]) > MAX_COLUMNS or math.prod(shape) > MAX_TABLE_CELLS)


def _is_list_of_events(x: Any) -> bool:
    return isinstance(x, list | tuple) and len(x) > 0 and all(map(_has_named_fields, x))


def _recordings(source: str, arrays: Mapping[str, Any], key: str, suffix: str) -> DataTable:
    """The table of the recordings and labels whose names end in `suffix`."""
    x = arrays[key + suffix]
    y = arrays.get(f"y{suffix}")
    with at(f"y{suffix}"):
        labels = () if y is None else _labels(y)
    with at(key + suffix):
        if _is_list_of_events(x):
            if len({each.dtype.names for each in x}) > 1:
                raise HwnnError("the recordings differ in their fields; make them agree")
            numbers = Field("sample", 0, np.repeat(np.arange(len(x)), [len(each) for each in x]))
            table = DataTable(source, _fields(np.concatenate(x)))
            fields = (field for field in table.fields if field is not table.named("sample"))
            return grouped_events(DataTable(source, (numbers, *fields)), labels, count=len(x))
        if key == "events" or _has_named_fields(x) or _column_names(x):
            return grouped_events(DataTable(source, _fields(x)), labels)
        recordings = tuple(x if isinstance(x, list | tuple) else np.atleast_1d(x))
        if not recordings or not all(map(_is_recording, recordings)):
            raise HwnnError("expected recordings of real numbers, with one row per time step")
        if labels and len(labels[0]) != len(recordings):
            hint = _swap_hint(x, len(labels[0]))
            raise HwnnError(f"give one label for each of the {len(recordings):,} recordings{hint}")
    return numbered_recordings(DataTable(source, (), labels), recordings)


def _swap_hint(x: Any, labels: int) -> str:
    """A further remedy, if it is the second axis of `x` that has an index for each of so many `labels`."""
    shape: Sequence[int] = getattr(x, "shape", ())
    if len(shape) > 2 and shape[1] == labels != shape[0]:
        return ", or if time comes first in x, swap its first two axes: x.swapaxes(0, 1)"
    return ""


def _is_recording(steps: Any) -> bool:
    return isinstance(steps, np.ndarray) and steps.dtype.kind in "biuf" and steps.ndim > 0 and steps.size > 0


def numbered_recordings(table: DataTable, recordings: tuple[NDArray[Any], ...]) -> DataTable:
    """`table` with these arrays as its rows, and their numbers as its one field."""
    numbers = Field("sample", 1, np.arange(len(recordings)))
    return replace(table, fields=(numbers,), recordings=recordings, matrix=None, sample_shape=())


def _joined(parts: Sequence[DataTable]) -> DataTable:
    """One table of recordings from its only part, or from a training part and a test part."""
    first = parts[0]
    last = parts[-1]
    recordings = tuple(each for part in parts for each in part.recordings)
    if len({(each.shape[1:], each.dtype.names) for each in recordings}) > 1:
        raise HwnnError("the recordings differ in their fields, or in the shape of a step; make them agree")
    if first is last:
        return first
    if first.names != last.names or len(first.labels) != len(last.labels):
        raise HwnnError("the training and test parts differ in their fields or labels; make them agree")
    fields = tuple(map(_joined_field, first.fields, last.fields))
    labels = tuple(map(_joined_field, first.labels, last.labels))
    return DataTable(first.source, fields, labels, len(first), recordings=recordings)


def _joined_field(first: Field, last: Field) -> Field:
    if isinstance(first.content, str) or isinstance(last.content, str):
        return replace(first, content=CELL_BREAK.join([*first.texts(), *last.texts()]))
    return replace(first, content=np.concatenate([first.content, last.content]))


def _inputs_and_labels(source: str, arrays: Mapping[str, Any]) -> DataTable:
    if not all(name in arrays for name in _SPLIT):
        if "x" in arrays:
            return from_arrays(source, arrays["x"], arrays.get("y"))
        raise HwnnError(
            f"its arrays are {', '.join(arrays) or 'none':.100}; name them x and y, or {', '.join(_SPLIT)}"
        )
    parts = []
    for name in _SPLIT:
        with at(name):
            parts.append(_matrix(arrays[name]))
    x_train, y_train, x_test, y_test = parts
    same_columns = x_train.shape[1] == x_test.shape[1] and y_train.shape[1] == y_test.shape[1]
    if len(x_train) != len(y_train) or not same_columns:
        shapes = ", ".join(f"{name} {part.shape}" for name, part in zip(_SPLIT, parts, strict=True))
        raise HwnnError(
            f"the shapes {shapes} do not agree; give one y per x, and the same columns in both parts"
            + _swap_hint(arrays["x_train"], len(y_train))
        )
    names = _column_names(arrays["x_train"])
    test_names = _column_names(arrays["x_test"])
    if names and test_names and names != test_names:
        raise HwnnError("x_train and x_test name different columns; give the same ones, in the same order")
    whole = from_arrays(source, np.concatenate([x_train, x_test]), np.concatenate([y_train, y_test]))
    fields = whole.fields
    if names:
        fields = tuple(replace(field, name=name) for field, name in zip(fields, names, strict=True))
    return replace(whole, fields=fields, test_start=len(x_train), sample_shape=np.shape(arrays["x_test"])[1:])


def from_arrays(source: str, x: Any, y: Any = None) -> DataTable:
    """A table with one row for each element of `x`, which is flattened, and the labels `y`."""
    with at("x"):
        rows = None if _has_named_fields(x) else _matrix(x)
        fields = _fields_of_records(x) if rows is None else _fields_of_matrix(rows, _column_names(x))
    numbers = rows if rows is not None and rows.dtype.kind in "iuf" else None
    table = DataTable(source, fields, index=_dates_of_index(x), sample_shape=np.shape(x)[1:], matrix=numbers)
    if y is None:
        return table
    with at("y"):
        labels = _labels(y)
    if len(labels[0]) != len(fields[0]):
        raise HwnnError(
            f"x has {len(fields[0]):,} rows, but y has {len(labels[0]):,}; give one label per row"
            + _swap_hint(x, len(labels[0]))
        )
    return replace(table, labels=labels)


def _labels(y: Any) -> tuple[Field, ...]:
    matrix = _matrix(y)
    return _fields(matrix.argmax(axis=1) if _is_one_hot(matrix) else y)


def _is_one_hot(matrix: NDArray[Any]) -> bool:
    if matrix.dtype.kind not in "iuf" or matrix.shape[1] < 2:
        return False
    return bool(np.isin(matrix, (0, 1)).all() and (matrix.sum(axis=1) == 1).all())


def _dates_of_index(frame: Any) -> Field | None:
    index: Any = getattr(frame, "index", None)
    if getattr(getattr(index, "dtype", None), "kind", None) != "M":
        return None
    return Field(str(index.name or "index"), 0, CELL_BREAK.join(map(str, index)))


def _has_named_fields(values: Any) -> bool:
    return isinstance(values, np.ndarray) and bool(values.dtype.names)


def _fields(values: Any) -> tuple[Field, ...]:
    if _has_named_fields(values):
        return _fields_of_records(values)
    return _fields_of_matrix(_matrix(values), _column_names(values))


def _fields_of_matrix(matrix: NDArray[Any], names: Sequence[str]) -> tuple[Field, ...]:
    return tuple(
        Field(names[index] if names else None, index + 1, _content(column), decimal_mark=".")
        for index, column in enumerate(matrix.T)
    )


def _column_names(frame: Any) -> list[str]:
    """A data frame's column names, or none if they only number its columns."""
    names = list(getattr(frame, "columns", ()))
    return [tidy(str(name)) for name in names] if any(isinstance(name, str) for name in names) else []


def _fields_of_records(records: NDArray[Any]) -> tuple[Field, ...]:
    """The named columns of a structured array."""
    fields = []
    for position, name in enumerate(records.dtype.names or (), 1):
        matrix = _matrix(records[name])
        if matrix.shape[1] > 1:
            raise HwnnError(
                f"the field {name!r:.40} has several values per row; save the inputs as one array, x"
            )
        fields.append(Field(tidy(name), position, _content(matrix[:, 0]), decimal_mark="."))
    return tuple(fields)


def _content(column: NDArray[Any]) -> NDArray[Any] | str:
    """A column as `Field.content`."""
    if column.dtype.kind in "iuf":
        return column
    if column.dtype.kind == "M":
        column = np.datetime_as_string(column)
    return CELL_BREAK.join(map(_cell_text, column.tolist()))


def _cell_text(cell: object) -> str:
    if cell is None:
        return ""
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    return text.replace(CELL_BREAK, "")


def _matrix(values: Any) -> NDArray[Any]:
    """`values` with one flattened row per sample. Masked values become missing ones."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise HwnnError("the rows differ in length; give every row one value per column") from None
    if not array.ndim or not array.size or array.dtype.kind not in "biufMOSUT":
        raise HwnnError("expected an array of real numbers or text, with one row per sample")
    check_size(len(array), math.prod(array.shape[1:]))
    if np.ma.is_masked(values):
        array = np.where(values.mask, np.nan if array.dtype.kind in "biuf" else "", array)
    return (array.astype(np.uint8) if array.dtype == bool else array).reshape(len(array), -1)
