"""How a table's columns, in their own units, relate to a network's inputs and outputs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError, at
from hwnn.spec.base import Description, finite, flag, whole
from hwnn.spec.formats import Format

T = TypeVar("T")

_TIES = "up", "even", "odd"


class _Scaled(Description, frozen=True):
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
        return (self.offset, self.scale) != (0, 1)


class Column(_Scaled, frozen=True):
    """A column of the data, other than a label.

    A number becomes the input (value - offset) * scale, and `missing` stands in for an absent one.
    With `whole`, a value that has a fraction is an error. `ties` go "up", or to the "even" or "odd" code.
    With `categories` it is text and becomes one input a category: 1 for its own, else 0.
    With `ignore` it becomes no input, and only keeps its place in tables that have no header.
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
        if self.ties not in _TIES:
            raise HwnnError(f"ties is {self.ties!r:.40}; choose from {', '.join(_TIES)}")
        is_number = self.is_scaled or self.missing is not None or self.whole or self.ties != "up"
        if is_number + (self.categories is not None) + self.ignore > 1:
            raise HwnnError("give only one of: offset, scale, missing, whole and ties; categories; ignore")

    @property
    def inputs(self) -> int:
        return 0 if self.ignore else 1 if self.categories is None else len(self.categories)


class Label(_Scaled, frozen=True):
    """The column that an output predicts. The output stands for the value output / scale + offset.

    `position`, from 1, is its place in a table that has no header. Left out, it follows the columns.
    """

    position: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.position is not None:
            self._set_fields(position=whole("position", self.position, 1))


def offsets_and_scales(labels: Sequence[Label]) -> NDArray[np.float64]:
    """Two rows, with one column a label."""
    return np.array([(label.offset, label.scale) for label in labels], float).T


def distinct_names(names: Any) -> tuple[str, ...]:
    checked = _list_of(str, names)
    if not all(name.strip() for name in checked):
        raise HwnnError("a name is empty; give each some text")
    _check_distinct(checked)
    return checked


def checked_classes(classes: Any, outputs: Sequence[Format], choices: int | None) -> tuple[str, ...]:
    """`classes`, if the one output can index them. `choices` is the size of a final winner layer."""
    names = distinct_names(classes)
    if len(outputs) != 1 or outputs[0].signed or outputs[0].fraction_bits:
        raise HwnnError("they need one output that counts from 0; end in a winner layer, or one step neuron")
    if len(names) != (count := choices or outputs[0].max_code + 1):
        raise HwnnError(f"{len(names)} are listed, but the output has {count} values; name each")
    return names


def checked_columns(columns: Any, inputs: int) -> tuple[Column, ...]:
    checked = _list_of(Column, columns)
    if (made := sum(column.inputs for column in checked)) != inputs:
        raise HwnnError(f"they make {made} inputs, but the network has {inputs}; list every column once")
    if len({column.name is None for column in checked if not column.ignore}) > 1:
        raise HwnnError("only some have a name; name all, or none")
    return checked


def checked_labels(
    labels: Any, columns: Sequence[Column], outputs: int, *, classes: bool
) -> tuple[Label, ...]:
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
    _check_distinct([each.name for each in described if each.name])


def _check_distinct(items: Sequence[object]) -> None:
    if len(set(items)) < len(items):
        raise HwnnError(f"{Counter(items).most_common(1)[0][0]!r:.40} is listed twice; make them differ")


def _list_of(kind: type[T], items: Any) -> tuple[T, ...]:
    if not isinstance(items, list | tuple) or not items or not all(isinstance(item, kind) for item in items):
        raise HwnnError(f"give a list of one or more, each a {kind.__name__}")
    return tuple(items)
