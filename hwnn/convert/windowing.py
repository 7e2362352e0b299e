"""Importing a model that takes a window of samples, as a network that takes one sample at a time.

The recording is cut into a table with a row per window, and the model is imported on that as usual. A
`Window` layer is then put before the network.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from hwnn.convert.source import SourceModel
from hwnn.data import DataTable, Field
from hwnn.data.table import check_size
from hwnn.errors import HwnnError
from hwnn.limits import MAX_ELEMENTS
from hwnn.spec import Network, Window
from hwnn.spec.base import whole
from hwnn.spec.formats import name_formats
from hwnn.spec.network import prepended


def checked_window(window: int | None, hop: int | None) -> Window | None:
    """Return the layer that the options describe, if any."""
    if window is None:
        if hop is not None:
            raise HwnnError("--hop is the step from one window to the next; give --window too")
        return None
    return Window(
        whole("--window", window, 1, MAX_ELEMENTS), whole("--hop", 1 if hop is None else hop, 1, MAX_ELEMENTS)
    )


def sample_size(source: SourceModel, window: Window) -> int:
    """Return the values in a sample. Raises `HwnnError` unless the model takes a whole window of samples."""
    shape = source.input_shape
    if shape and shape[0] != window.size:
        raise HwnnError(
            f"the model's input has the shape {list(shape)}, with time first; give --window {shape[0]}"
        )
    if source.inputs % window.size:
        raise HwnnError(
            f"the model's {source.inputs:,} inputs are not {window.size:,} samples; give a --window that "
            "divides them"
        )
    return source.inputs // window.size


def windowed_table(
    table: DataTable, fields: Sequence[Field], labels: Sequence[Field], window: Window
) -> DataTable:
    """Return a row for each full window that the network answers, with the label of its last sample."""
    ends = np.arange(window.hop - 1, len(table), window.hop)
    ends = ends[ends >= window.size - 1]
    if not len(ends):
        raise HwnnError(f"its {len(table):,} row(s) do not fill a window of {window.size:,}; give more")
    check_size(len(ends), window.size * len(fields))
    samples = [field.numbers() for field in fields]
    columns = []
    for age in reversed(range(window.size)):
        for field, values in zip(fields, samples, strict=True):
            name = f"{field.name}[-{age}]" if field.name and age else field.name
            columns.append(Field(name, field.position, values[ends - age]))
    test_start = table.test_start and int(np.searchsorted(ends, table.test_start))
    last_labels = tuple(label.of_rows(ends) for label in labels)
    shape = window.size, len(fields)
    return DataTable(table.source, tuple(columns), last_labels, test_start, sample_shape=shape)


def with_window(network: Network, window: Window) -> Network:
    """Return the network that takes one sample at a time."""
    count = network.inputs // window.size
    columns = (replace(column, name=None, missing=None) for column in network.data_columns)
    encodings = list(zip(columns, network.input_formats, strict=True))
    if encodings != encodings[-count:] * window.size:
        raise HwnnError("the model quantises each sample of its window in its own way; leave out --window")
    return replace(
        network,
        inputs=count,
        input_format=name_formats(network.input_formats[-count:]),
        layers=prepended(window, network.layers),
        columns=network.data_columns[-count:],
        input_shape=network.input_shape and network.input_shape[1:],
    )
