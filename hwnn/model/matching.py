"""Finding a network's columns and labels in a table."""

from collections.abc import Sequence

import numpy as np

from hwnn.data import Data, Field, Table, read
from hwnn.errors import HwnnError
from hwnn.spec import Label, Network, check_network

Match = tuple[list[Field], list[Field]]


def read_for(network: Network, data: Data, *, keep_empty: bool = True) -> Table:
    """The rows of `data` that a finished network is run on: the test rows, if it was split already."""
    return read_all_for(network, data, keep_empty=keep_empty).test_rows()


def read_all_for(network: Network, data: Data, *, keep_empty: bool = True) -> Table:
    """All rows of `data`. Those of empty cells stay by default, so that each answer has its row's index."""
    check_network(network)
    columns = [column for column in network.data_columns if not column.ignore]
    if (
        isinstance(data, list | tuple | np.ndarray)
        and len(data)
        and len(columns) > 1
        and np.isscalar(data[0])
    ):
        data = [data]  # One sample.
    words = [word for column in columns for word in column.categories or ()] + list(network.classes or ())
    return read(data, [column.name for column in columns if column.name], words, keep_empty=keep_empty)


def match_fields(network: Network, table: Table, label: str | int | Sequence[str | int] | None) -> Match:
    """The field for each column that makes inputs, and the labels' fields if the table has them."""
    labels = list(table.labels) if label is None else list(table.label_fields(label))
    names = [column.name for column in network.data_columns if not column.ignore]
    if table.has_header and names[0]:
        inputs = [_required(table, name or "") for name in names]
        if len(set(inputs)) < len(inputs):  # Names such as t and T match the same column if one is absent.
            absent = next(
                name
                for name, field in zip(names, inputs, strict=True)
                if inputs.count(field) > 1 and name != field.name
            )
            raise _no_column(table, absent or "")
        if used := [field for field in labels if field in inputs]:
            raise HwnnError(f"{used[0]} is an input of {network.name}; choose another --label")
        labels = labels or _all_named(table, [each.name for each in network.labels or ()])
        return inputs, [] if set(labels) & set(inputs) else labels
    if not network.columns and (inputs := _numbered(table, "x", network.inputs)):
        if table.named(f"x{network.inputs}") not in (None, *labels):
            raise HwnnError(
                f"it has more x columns than the {network.inputs} that {network.name} takes; check NET"
            )
        rest = [field for field in set(table.fields) - set(inputs) if not field.is_named_id]
        return inputs, labels or _numbered(table, "y", network.outputs) or (rest if len(rest) == 1 else [])
    match = _by_position(network, table, labels)
    if table.open_ended and _inputs_of_other_reading(network, table, labels) not in (None, match[0]):
        raise HwnnError(
            "every row ends in a separator, which may be spare or may mark an empty last column; "
            "remove it, or write NA after it"
        )
    return match


def _inputs_of_other_reading(network: Network, table: Table, labels: list[Field]) -> list[Field] | None:
    try:
        return _by_position(network, table.with_empty_column(), labels)[0]
    except HwnnError:
        return None


def _required(table: Table, name: str) -> Field:
    field = table.named(name)
    if field is None:
        raise _no_column(table, name)
    return field


def _no_column(table: Table, name: str) -> HwnnError:
    return HwnnError(f"there is no column {name!r:.40}, only {table.listing()}; add it, or rename one")


def _all_named(table: Table, names: Sequence[str | None]) -> list[Field]:
    fields = [field for name in names if name and (field := table.named(name)) is not None]
    return fields if len(fields) == len(names) else []


def _numbered(table: Table, letter: str, count: int) -> list[Field]:
    if not table.has_header or table.named(f"{letter}0") is None:
        return []
    return _all_named(table, [f"{letter}{index}" for index in range(count)])


def _by_position(network: Network, table: Table, labels: list[Field]) -> Match:
    columns = network.data_columns
    used = sum(not column.ignore for column in columns)
    fields = [field for field in table.fields if field not in labels]
    if used == len(columns) < len(fields):
        fields = [field for field in fields if not field.is_named_id]
    spare = len(fields) - len(columns)
    if not labels and spare > 0 and spare in (network.outputs, 1 if network.labels is None else 0):
        described = network.labels or (Label(),) * spare
        stated = {each.position for each in described}
        last = (at for at in range(len(fields), 0, -1) if at not in stated)
        labels = [fields[(each.position or next(last)) - 1] for each in reversed(described)][::-1]
        fields = [field for field in fields if field not in labels]
    if len(fields) == len(columns):
        ignored = [field for field, column in zip(fields, columns, strict=True) if column.ignore]
        if not labels and len(ignored) == 1 and not _could_be_ignored(ignored[0]):
            raise HwnnError(
                f"its {len(fields)} columns could be the inputs and the label, or the inputs and the "
                f"{ignored[0]} that training left out; give all {len(fields) + 1}, or only the {used} inputs"
            )
        return [field for field in fields if field not in ignored], labels
    if len(fields) == used:
        return fields, labels
    order = "" if table.has_header or not columns[-1].name else "in the order of training or under a header, "
    raise HwnnError(
        f"it has {len(table.fields)} column(s), but {network.name} takes {len(columns)}; "
        f"give those, {order}with or without the label"
    )


def _could_be_ignored(field: Field) -> bool:
    """Whether a column looks like those that training leaves out: a constant, an id or free text."""
    numbers, is_text = field.parse()
    distinct = len(field.words()[0])
    return (
        distinct <= 1
        or bool(is_text.all())
        or (distinct == len(field) and not (numbers > np.floor(numbers)).any())
    )
