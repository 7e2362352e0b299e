"""Importing a model that fills in missing numbers, or one-hot encodes categories.

The table is encoded first, and the model is imported on those numbers as usual. The network then gets the
model's own `Column`s, so that it takes the raw table.
"""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from hwnn.convert.calibration import Samples
from hwnn.data import DataTable, Field
from hwnn.errors import HwnnError
from hwnn.spec import Column, Network
from hwnn.train.quantise import BIT, encoded
from hwnn.train.scaling import InputRange, Scaling


def encoded_table(
    table: DataTable, fields: Sequence[Field], columns: Sequence[Column]
) -> tuple[DataTable, list[Field]]:
    """Return the table with the `fields` of these `columns` as the model's inputs, and those inputs."""
    inputs = {}
    for field, column in zip(fields, _used(columns), strict=True):
        if column.categories:
            flags = encoded([field], (column,), [BIT] * column.inputs).T
            names = [field.name and f"{field.name} is {index}" for index in range(column.inputs)]
            inputs[field] = [
                replace(field, name=name, content=each) for name, each in zip(names, flags, strict=True)
            ]
        else:
            numbers = field.numbers()
            if column.missing is not None:
                numbers[np.isnan(numbers)] = column.missing
            inputs[field] = [replace(field, content=numbers)]
    all_fields = tuple(each for field in table.fields for each in inputs.get(field, [field]))
    return replace(table, fields=all_fields, matrix=None), [each for own in inputs.values() for each in own]


def covering_columns(samples: Samples, columns: Sequence[Column]) -> Samples:
    """Return `samples` whose inputs cover every category and stand-in, even if no row has it."""
    dataset = samples.dataset
    spans = []
    owners = (column for column in columns for _ in range(column.inputs))
    for span, column in zip(dataset.scaling.spans, owners, strict=True):
        if column.categories:
            span = InputRange()
        elif column.missing is not None:
            low = min(span.low, column.missing)
            high = max(span.high, column.missing)
            span = InputRange(low, high, False) if column.missing % 1 else replace(span, low=low, high=high)
        spans.append(span)
    scaling = Scaling(
        [Column(field.name) for field in dataset.fields], dataset.fields, dataset.training, spans
    )
    return replace(samples, dataset=replace(dataset, scaling=scaling))


def with_columns(network: Network, columns: Sequence[Column], fields: Sequence[Field]) -> Network:
    """Return the network that takes the raw `fields` of these `columns`."""
    inputs = iter(network.data_columns)
    names = (field.name for field in fields)
    result = []
    for column in columns:
        own = [next(inputs) for _ in range(column.inputs)]
        if column.categories and any(each.is_scaled for each in own):
            raise HwnnError("a category's input must be 0 or 1; leave out --max-cells and --input-format")
        if own:
            name = next(names)
            name = column.name or (name if own[0].name else None)
            column = column if column.categories else msgspec.structs.replace(own[0], missing=column.missing)
            column = msgspec.structs.replace(column, name=name)
        result.append(column)
    return msgspec.structs.replace(network, columns=tuple(result))


def _used(columns: Sequence[Column]) -> list[Column]:
    return [column for column in columns if not column.ignore]
