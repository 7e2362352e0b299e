"""The base of every description, and checks of its plain values."""

import math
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
    """Frozen data whose fields are the keys of the network file. It is checked when it is made."""

    def _set_fields(self, **fields: object) -> None:
        """Give fields their one standard form, from `__post_init__`."""
        for name, value in fields.items():
            msgspec.structs.force_setattr(self, name, value)


def finite(key: str, value: Any) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise HwnnError(f"{key} is {value!r:.40}; give a finite number")
    # As ints, 0 and 1 equal the defaults and are left out of the file.
    return int(float(value)) if value in (0, 1) else float(value)


def whole(key: str, value: Any, least: int, most: int | None = None) -> int:
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_whole or value < least or (most is not None and value > most):
        limit = "" if most is None else f" to {most:,}"
        raise HwnnError(f"{key} is {value!r:.40}; give a whole number from {least}{limit}")
    return int(value)


def flag(key: str, value: Any) -> bool:
    if value not in (False, True):
        raise HwnnError(f"{key} is {value!r:.40}; give True or False")
    return bool(value)
