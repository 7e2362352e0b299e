"""Feature encoding: how a table's columns, in their own units, map to a network's inputs and outputs.

The hardware starts at the input codes, so scaling and one-hot encoding are done by whoever sends them.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_ELEMENTS, MAX_FORMAT_BITS
from hwnn.spec.base import Description, check_choice, finite, flag, whole
from hwnn.spec.formats import Format

T = TypeVar("T")

_TIES = "up", "even", "odd"


class _ScaledColumn(Description, frozen=True):
    """What columns and labels share: a name, and the map from the data's units to the network's."""

    name: str | None = None
    offset: float = 0
    scale: float = 1

    def __post_init__(self) -> None:
        if self.name is not None and not (isinstance(self.name, str) and self.name.strip()):
            raise HwnnError(f"name is {self.name!r:.40}; give some text, or leave it out")
        self._set_fields(offset=finite("offset", self.offset), scale=finite("scale", self.scale))
        if not self.scale:
            raise HwnnError("scale is 0; give the factor from the data's units to the network's")

    @property
    def is_scaled(self) -> bool:
        """Whether the network's units differ from the data's."""
        return (self.offset, self.scale) != (0, 1)


class Column(_ScaledColumn, frozen=True):
    """A column of the data, other than a label, and how it becomes inputs.

    A column is numeric, categorical (`categories`) or unused (`ignore`). The fields of different kinds cannot
    be combined. A number becomes the input `(value - offset) * scale`, rounded and clamped to its format.

    Parameters
    ----------
    name : str, optional
        Its name in a header. Name all the columns that make inputs, or none.
    offset : float, default 0
        What is subtracted from a number first, in the data's units.
    scale : float, default 1
        The factor from the data's units to the network's. It cannot be 0.
    missing : float, optional
        The value, in the data's units, that replaces a missing one. By default, a missing value is an error.
    categories : sequence of str, optional
        The words that the column holds. They are one-hot encoded, with one input per category.
    ignore : bool, default False
        If true, the column makes no input. It only keeps its position in tables that have no header.
    whole : bool, default False
        If true, a value that has a fraction is an error.
    ties : {"up", "even", "odd"}, default "up"
        The code that an input goes to when it is half way between two.
    """

    missing: float | None = None
    categories: tuple[str, ...] | None = None
    ignore: bool = False
    whole: bool = False
    ties: str = "up"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_fields(ignore=flag("ignore", self.ignore), whole=flag("whole", self.whole))
        if self.missing is not None:
            self._set_fields(missing=finite("missing", self.missing))
        if self.categories is not None:
            with at("categories"):
                self._set_fields(categories=distinct_names(self.categories))
        check_choice("ties", self.ties, _TIES)
        is_number = self.is_scaled or self.missing is not None or self.whole or self.ties != "up"
        if is_number + (self.categories is not None) + self.ignore > 1:
            raise HwnnError("give only one of: offset, scale, missing, whole and ties; categories; ignore")

    @property
    def inputs(self) -> int:
        """The number of the network's inputs that this column makes."""
        if self.ignore:
            return 0
        return 1 if self.categories is None else len(self.categories)


class Label(_ScaledColumn, frozen=True):
    """The column of the data that an output predicts. The prediction is `output / scale + offset`.

    Parameters
    ----------
    name : str, optional
        Its name in a header, and the heading of the predictions.
    offset : float, default 0
        The prediction for an output of 0, in the data's units. A class has none.
    scale : float, default 1
        The factor from the data's units to the network's. A class has none.
    position : int, optional
        Its position, from 1, in a table that has no header. By default it follows the other columns.
    """

    position: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.position is not None:
            self._set_fields(position=whole("position", self.position, 1))


class Audio(Description, frozen=True):
    """The sound that a network takes. WAV files are brought to this format, but for their rate.

    Parameters
    ----------
    rate : int
        The samples per second. A file with another rate is an error.
    bits : int, default 16
        The depth of a sample, from 8 to 32: full scale is 2**(bits - 1).
    channels : int, default 1
    clip : int, optional
        The samples in a clip. A longer file is cut at its end, and a shorter one is padded with zeros there.
    """

    rate: int
    bits: int = 16
    channels: int = 1
    clip: int | None = None

    def __post_init__(self) -> None:
        self._set_fields(
            rate=whole("rate", self.rate, 1),
            bits=whole("bits", self.bits, 8, MAX_FORMAT_BITS),
            channels=whole("channels", self.channels, 1, MAX_ELEMENTS),
        )
        if self.clip is not None:
            self._set_fields(clip=whole("clip", self.clip, 1, MAX_ELEMENTS))


def offsets_and_scales(columns: Sequence[Column | Label]) -> NDArray[np.float64]:
    """A row of offsets and a row of scales, with an element for each of the `columns`."""
    return np.array([(column.offset, column.scale) for column in columns], float).T


def distinct_names(names: Any) -> tuple[str, ...]:
    """`names` as a tuple. Raises `HwnnError` unless they are distinct, non-empty strings."""
    checked = _list_of(str, names)
    if not all(name.strip() for name in checked):
        raise HwnnError("a name is empty; give each some text")
    _check_distinct(checked)
    return checked


def checked_classes(classes: Any, outputs: Sequence[Format], choices: int | None) -> tuple[str, ...]:
    """`classes` as a tuple, if the one output can index them. A final winner layer has `choices` inputs."""
    names = distinct_names(classes)
    if len(outputs) != 1 or outputs[0].signed or outputs[0].fraction_bits:
        raise HwnnError("they need one output that counts from 0; end in a winner layer, or one step neuron")
    count = choices or outputs[0].max_code + 1
    if len(names) != count:
        raise HwnnError(f"{len(names)} are listed, but the output has {count} values; name each")
    return names


def checked_columns(columns: Any, shape: tuple[int, ...]) -> tuple[Column, ...]:
    """`columns` as a tuple, if they make exactly the inputs of `shape`, and all or none are named.

    A tensor of unnamed numbers may have one column for all, or one per channel, and is cut to that form.
    """
    checked = _list_of(Column, columns)
    inputs = math.prod(shape)
    are_plain = not any(column.name or column.categories or column.ignore for column in checked)
    if are_plain and len(shape) > 1 and len(checked) in (1, shape[-1], inputs):
        for period in 1, shape[-1]:
            if checked == checked[:period] * (len(checked) // period):
                return checked[:period]
    made = sum(column.inputs for column in checked)
    if made != inputs:
        raise HwnnError(f"they make {made} inputs, but the network has {inputs}; list every column once")
    if len({column.name is None for column in checked if not column.ignore}) > 1:
        raise HwnnError("only some have a name; name all, or none")
    return checked


def checked_labels(
    labels: Any, columns: Sequence[Column], outputs: int, *, classes: bool
) -> tuple[Label, ...]:
    """`labels` as a tuple, if there is one per output and their positions lie within the table."""
    checked = _list_of(Label, labels)
    if len(checked) != outputs:
        raise HwnnError(f"{len(checked)} are listed for {outputs} outputs; give one each")
    if classes and checked[0].is_scaled:
        raise HwnnError("a class has no offset or scale; remove them")
    positions = [label.position for label in checked if label.position]
    _check_distinct(positions)
    if max(positions, default=0) > len(columns) + outputs:
        raise HwnnError(
            f"position {max(positions)!r:.40} is past the table's end; give 1 to {len(columns) + outputs}"
        )
    return checked


def check_names_differ(described: Iterable[Column | Label]) -> None:
    """Raise `HwnnError` if two columns or labels have the same name."""
    _check_distinct([column.name for column in described if column.name])


def _check_distinct(items: Sequence[object]) -> None:
    if len(set(items)) < len(items):
        raise HwnnError(f"{Counter(items).most_common(1)[0][0]!r:.40} is listed twice; make them differ")


def _list_of(kind: type[T], items: Any) -> tuple[T, ...]:
    if not isinstance(items, list | tuple) or not items or not all(isinstance(item, kind) for item in items):
        raise HwnnError(f"give a list of one or more, each a {kind.__name__}")
    return tuple(items)
