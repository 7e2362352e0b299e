"""Raw data as a network's inputs."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hwnn.data import Data, Field, note
from hwnn.data.cells import is_number
from hwnn.errors import HwnnError, at
from hwnn.model.matching import match_fields, read_for
from hwnn.model.rounding import to_codes
from hwnn.spec import Column, Format, Network, check_network

_MAX_NOTES = 10
# Arithmetic in float32, such as x / 255 * 255, can leave a whole number this far off.
_FLOAT_NOISE = 1e-4


def encode_data(network: Network, data: Data, label: str | int | None = None) -> NDArray[np.int64]:
    """The input codes for raw `data`, one row a sample. `label` names a column that is not an input."""
    check_network(network)
    # Where nothing stands in for a missing number, an empty row can only be a gap in the layout.
    fills_in = all(
        each.ignore or each.categories or each.missing is not None for each in network.data_columns
    )
    table = read_for(network, data, keep_empty=fills_in)
    with at(table.source):
        fields, _ = match_fields(network, table, label)
        return encode_fields(network, fields, np.int64)[0]


def encode_fields(
    network: Network, fields: Sequence[Field], dtype: DTypeLike | None = None
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Input codes, by default in the narrowest type, and how many of each row's inputs were clamped."""
    columns, formats = network.data_columns, network.input_formats
    ends = [end for each in set(formats) for end in (each.min_code, each.max_code)]
    narrowest = np.result_type(*map(np.min_scalar_type, ends))
    codes = np.empty((len(fields[0]), len(formats)), dtype or narrowest, order="F")
    clamped = np.zeros(len(codes), np.int64)
    for place, (values, stored) in enumerate(
        zip(_input_values(columns, fields, formats), formats, strict=True)
    ):
        codes[:, place] = to_codes(values[:, None], [stored])[:, 0]
        clamped += np.abs(values - codes[:, place] * stored.step) > stored.step / 2
    return codes, clamped


def _input_values(
    columns: Sequence[Column], fields: Sequence[Field], formats: Sequence[Format]
) -> Iterator[NDArray[np.float64]]:
    """Each input's real values, before rounding. `fields` has one for each column that is not ignored.

    What was done about missing values is logged at the end.
    """
    notes = []
    used = [column for column in columns if not column.ignore]
    ends = accumulate(column.inputs for column in used)
    for column, field, end in zip(used, fields, ends, strict=True):
        if column.categories is not None:
            chosen = _category_of_rows(field, column.categories)
            if (absent := chosen < 0).any():
                notes.append(f"{_count(field, absent)}: they count as none of its categories.")
            yield from ((chosen == place).astype(float) for place in range(len(column.categories)))
            continue
        low, high = _raw_range(column, formats[end - 1])
        numbers = field.expecting(low, high, observed=column.missing is not None).numbers()
        if column.whole:
            _check_whole(field, numbers)
        if (absent := np.isnan(numbers)).any():
            if column.missing is None:
                row = int(absent.argmax())
                raise HwnnError(
                    f"{field.place(row)}: {field.cell(row)!r} is not a number, and this network has no "
                    "stand-in for a missing one; fill it in, or remove the row"
                )
            numbers[absent] = column.missing
            notes.append(f"{_count(field, absent)}: {column.missing:g} stands in for them.")
        with np.errstate(over="ignore"):  # An infinity is clamped like any other large value.
            values = (numbers - column.offset) * column.scale
        yield values if column.ties == "up" else _without_ties(values, formats[end - 1], column.ties)
    for text in notes[:_MAX_NOTES]:
        note(text)
    if len(notes) > _MAX_NOTES:
        note(f"{len(notes) - _MAX_NOTES} more columns have missing values, and are treated alike.")


def _check_whole(field: Field, numbers: NDArray[np.float64]) -> None:
    has_fraction = np.abs(numbers - np.rint(numbers)) > _FLOAT_NOISE
    if has_fraction.any():
        row = int(has_fraction.argmax())
        raise HwnnError(
            f"{field.place(row)}: {field.cell(row)!r} has a fraction, and this network takes only whole "
            "numbers there; round it, or import the model again with such rows in --data"
        )


def _without_ties(values: NDArray[np.float64], stored: Format, ties: str) -> NDArray[np.float64]:
    """Inputs round ties up, so each that must go down is moved to its code."""
    with np.errstate(invalid="ignore", over="ignore"):
        goes_down = values / stored.step % 2 == (0.5 if ties == "even" else 1.5)
    return np.where(goes_down, values - stored.step / 2, values)


def _raw_range(column: Column, stored: Format) -> list[float]:
    """The least and greatest value in the data's units that the input can hold."""
    return sorted(
        code * stored.step / column.scale + column.offset for code in (stored.min_code, stored.max_code)
    )


def _count(field: Field, absent: NDArray[np.bool_]) -> str:
    return f"{absent.sum():,} missing value(s), the first at {field.place(int(absent.argmax()))}"


def _category_of_rows(field: Field, categories: Sequence[str]) -> NDArray[np.intp]:
    if not isinstance(field.content, str) and not any(map(is_number, categories)):
        indices = field.numbers()
        if np.isin(indices[~np.isnan(indices)], range(len(categories))).all():
            listing = ", ".join(f"{index} for {name!r}" for index, name in enumerate(categories))
            note(f"The numbers in {field} stand for its categories: {listing:.200}.")
            return np.nan_to_num(indices, nan=-1).astype(np.intp)
    chosen, present = field.places_among(categories)
    if (unknown := present & (chosen < 0)).any():
        row = int(unknown.argmax())
        raise HwnnError(
            f"{field.place(row)}: {field.cell(row)!r:.40} is none of "
            f"{', '.join(map(repr, categories)):.200}; correct it, or leave the cell empty if it is missing"
        )
    return chosen
