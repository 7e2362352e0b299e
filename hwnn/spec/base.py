"""The base class of every description, and validators of single values."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import msgspec

from hwnn.errors import HwnnError


class Description(
    msgspec.Struct,
    frozen=True,
    dict=True,
    forbid_unknown_fields=True,
    omit_defaults=True,
    repr_omit_defaults=True,
):
    """Frozen data whose fields are the keys of the network file.

    `__post_init__` validates the fields and puts them into canonical form, so an instance is always valid,
    and two that mean the same are equal. Use `msgspec.structs.replace` to make a changed copy.
    """

    def _set_fields(self, **fields: object) -> None:
        """Replace fields by their canonical forms. Only `__post_init__` may call this."""
        for name, value in fields.items():
            msgspec.structs.force_setattr(self, name, value)


def finite(key: str, value: Any) -> float:
    """`value` as a finite number. Otherwise raises `HwnnError`, which names it as `key`."""
    if not isinstance(value, Real) or not math.isfinite(value):
        raise HwnnError(f"{key} is {value!r:.40}; give a finite number")
    # As ints, 0 and 1 equal the defaults and are left out of the file.
    return int(float(value)) if value in (0, 1) else float(value)


def whole(key: str, value: Any, least: int, most: int | None = None) -> int:
    """`value` as an integer from `least` to `most`, inclusive. Otherwise raises `HwnnError`."""
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_integer or value < least or (most is not None and value > most):
        limit = "" if most is None else f" to {most:,}"
        raise HwnnError(f"{key} is {value!r:.40}; give a whole number from {least}{limit}")
    return int(value)


def binary_fraction(key: str, value: Any, bits: int, most: float = 1) -> float:
    """`value` as a number from 0 to `most` with at most so many fraction `bits`, or raises `HwnnError`."""
    number = finite(key, value)
    if not 0 <= number <= most or number * 2**bits % 1:
        nearest = round(min(max(number, 0), most) * 256) / 256
        raise HwnnError(
            f"{key} is {number}; give a binary fraction from 0 to {most} of up to {bits} fraction bits, "
            f"such as {nearest}"
        )
    return number


def flag(key: str, value: Any) -> bool:
    """`value` as a boolean. Otherwise raises `HwnnError`."""
    if value not in (False, True):
        raise HwnnError(f"{key} is {value!r:.40}; give True or False")
    return bool(value)


def check_choice(key: str, value: object, choices: Sequence[str]) -> None:
    """Raise `HwnnError` unless `value` is one of `choices`."""
    if value not in choices:
        raise HwnnError(f"{key} is {value!r:.40}; choose from {', '.join(choices)}")
