"""NumPy arrays, data frames and .npz files as tables."""

import io
import math
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.data.cells import tidy
from hwnn.data.notes import note
from hwnn.data.table import CELL_BREAK, DataTable, Field, check_size
from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_ARRAY_BYTES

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
_GROUPS = ("group", "groups", "group_train", "group_test")


def read_numpy(source: str, content: bytes) -> DataTable:
    """The table in the bytes of an .npy or .npz file. An array that is alone holds the whole table."""
    arrays = load_arrays(content, "x", ("x", "y", "arr_0", *_SPLIT, *_GROUPS))
    if list(arrays) == ["arr_0"]:
        return from_arrays(source, *arrays.values())
    return from_mapping(source, arrays)


def load_arrays(content: bytes, name: str, wanted: Collection[str] | None = None) -> dict[str, Any]:
    """The arrays of an .npz file, with None for those not `wanted`; or an .npy file's, under `name`."""
    try:
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {name: loaded}
        with loaded as archive:
            if sum(member.file_size for member in archive.zip.infolist()) > MAX_ARRAY_BYTES:
                raise HwnnError(f"its arrays take over {MAX_ARRAY_BYTES >> 30} GiB; use fewer rows")
            return {key: archive[key] if not wanted or key.lower() in wanted else None for key in archive}
    except HwnnError:
        raise
    except _LOAD_ERRORS:
        raise HwnnError(
            "this NumPy file is damaged or holds Python objects, which are never loaded; "
            "save arrays of numbers or strings with numpy.savez"
        ) from None


def from_mapping(source: str, given: Mapping[str, Any]) -> DataTable:
    """A table from `x` and perhaps `y`, or from `x_train`, `y_train`, `x_test` and `y_test`."""
    arrays = {str(name).lower(): array for name, array in given.items()}
    table = _inputs_and_labels(source, arrays)
    used = {"x", "y"} if table.test_start is None else set(_SPLIT)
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
        matrix = _matrix(y)
        labels = _fields(matrix.argmax(axis=1) if _is_one_hot(matrix) else y)
    if len(labels[0]) != len(fields[0]):
        raise HwnnError(
            f"x has {len(fields[0]):,} rows, but y has {len(labels[0]):,}; give one label per row"
        )
    return replace(table, labels=labels)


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
