"""How a vector travels on a stream.

Fixed-point formats. A value is stored as an integer code: value = code * step.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import ClassVar, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn.errors import HwnnError
from hwnn.limits import MAX_FORMAT_BITS, MAX_FORMAT_EXPONENT

Rounding = Literal["nearest", "convergent", "out", "down", "up", "in"]
Overflow = Literal["clamp", "wrap"]
ROUNDINGS: tuple[Rounding, ...] = get_args(Rounding)
OVERFLOWS: tuple[Overflow, ...] = get_args(Overflow)


@dataclass(frozen=True)
class Format:
    """`Qm.n` (signed) or `UQm.n`: m + n bits, sign included, in steps of 2**-n."""

    signed: bool
    integer_bits: int
    fraction_bits: int
    max_width: ClassVar[int] = MAX_FORMAT_BITS

    def __post_init__(self) -> None:
        if max(abs(self.integer_bits), abs(self.fraction_bits)) > MAX_FORMAT_EXPONENT:
            raise HwnnError(
                f"in {self}, m and n must each lie in -{MAX_FORMAT_EXPONENT} to {MAX_FORMAT_EXPONENT}"
            )
        if not 1 <= self.width <= self.max_width:
            raise HwnnError(
                f"{self} has {self.width} bits; choose m and n that add up to 1 to {self.max_width}"
            )

    @classmethod
    def parse(cls, text: "str | Format") -> "Format":
        """The format named by text such as "Q4.4" or "UQ-2.10"."""
        match = re.fullmatch(r"(U?)Q(-?[0-9]{1,4})\.(-?[0-9]{1,4})", str(text).strip().upper())
        if not match:
            raise HwnnError(f"{text!r:.40} is not a format; write Qm.n or UQm.n, such as Q4.4")
        return cls(not match[1], int(match[2]), int(match[3]))

    @classmethod
    def narrowest(cls, values: ArrayLike) -> "Format":
        """The format of fewest bits that holds all of the finite `values` exactly."""
        values = np.asarray(values, float)
        nonzero = values[values != 0]
        if not nonzero.size:
            return cls(False, 1, 0)
        mantissas, exponents = np.frexp(nonzero)
        digits = np.ldexp(mantissas, 53).astype(np.int64)
        fraction_bits = max(int((54 - exponents - np.frexp(digits & -digits)[1]).max()), -MAX_FORMAT_EXPONENT)
        signed = bool((nonzero < 0).any())
        # A signed format reaches down to a power of two, but not up to it.
        integer_bits = max(int((exponents + signed - (mantissas == -0.5)).max()), 1 - MAX_FORMAT_EXPONENT)
        integer_bits = min(integer_bits, MAX_FORMAT_EXPONENT)
        fraction_bits = max(
            min(fraction_bits, MAX_FORMAT_BITS - integer_bits, MAX_FORMAT_EXPONENT), 1 - integer_bits
        )
        widest_needed = cls(signed, integer_bits, fraction_bits)
        widest_needed.codes(values)
        return widest_needed

    def __str__(self) -> str:
        return f"{'Q' if self.signed else 'UQ'}{self.integer_bits}.{self.fraction_bits}"

    @property
    def width(self) -> int:
        return self.integer_bits + self.fraction_bits

    @property
    def step(self) -> float:
        return 2.0**-self.fraction_bits

    @property
    def min_code(self) -> int:
        return -(1 << self.width - 1) if self.signed else 0

    @property
    def max_code(self) -> int:
        return (1 << self.width - self.signed) - 1

    def codes(self, values: ArrayLike) -> NDArray[np.int64]:
        """The codes of finite values that this format holds exactly. Any other value is an error."""
        values = np.asarray(values, float)
        inside = np.clip(values, self.min_code * self.step, self.max_code * self.step)
        codes = np.rint(inside / self.step)
        misfits = np.argwhere(np.atleast_1d(codes * self.step != values))
        if len(misfits):
            index = tuple(misfits[0][: values.ndim])
            place = "".join(f"[{position}]" for position in index)
            raise HwnnError(
                f"{self} cannot hold {float(values[index])!r}{place and ' at ' + place}; "
                f"the nearest value that it can is {float(codes[index]) * self.step + 0.0!r}"
            )
        return np.asarray(codes, np.int64)


class WideFormat(Format):
    """The format of a product or an accumulator. No port carries one, so only m and n are limited."""

    max_width = 2 * MAX_FORMAT_EXPONENT


class Quantiser(NamedTuple):
    """Rounds a value to a step of `format`, and then brings it into the range."""

    format: Format
    rounding: Rounding
    overflow: Overflow


def parse_formats(formats: "str | Format | Sequence[str | Format]", count: int) -> tuple[Format, ...]:
    """One format an element, from one format for all or a list of `count`."""
    if isinstance(formats, str) or not isinstance(formats, Sequence):
        return (Format.parse(formats),) * count
    if len(formats) != count:
        raise HwnnError(f"{len(formats)} formats are listed for {count} elements; give one, or one each")
    return tuple(map(Format.parse, formats))


def port_width(formats: Sequence[Format]) -> int:
    """The bits of one value in each of `formats`, packed tightly."""
    return sum(each.width for each in formats)


def code_limits(formats: Sequence[Format]) -> NDArray[np.int64]:
    """Two rows with a column for each of `formats`: the lowest codes, and the highest."""
    return np.array([(each.min_code, each.max_code) for each in formats], np.int64).T


def name_formats(formats: Sequence[Format]) -> str | tuple[str, ...]:
    """The inverse of `parse_formats`: one name if all are alike, else one each."""
    return str(formats[0]) if len(set(formats)) == 1 else tuple(map(str, formats))


def format_summary(formats: tuple[Format, ...]) -> str:
    narrowest, widest = min(each.width for each in formats), max(each.width for each in formats)
    if len(set(formats)) == 1:
        return str(formats[0])
    return f"{widest} bits" if narrowest == widest else f"{narrowest} to {widest} bits"


@dataclass(frozen=True)
class Beats:
    """A vector in beats of `elements` elements, element 0 in the lowest bits of the first.

    Each element sits at the bottom of a `slot` of that many bits. Without a slot, the vector is one beat
    and is packed tightly. A receiver ignores the bits that hold no element.
    """

    formats: tuple[Format, ...]
    elements: int
    slot: int | None = None

    @classmethod
    def of(cls, formats: tuple[Format, ...], elements: int | None = None) -> "Beats":
        """One tight beat, unless `elements` is fewer than all. Then slots are as wide as the widest."""
        if elements is None or elements >= len(formats):
            return cls(formats, len(formats))
        return cls(formats, elements, max(each.width for each in formats))

    @property
    def count(self) -> int:
        return -(-len(self.formats) // self.elements)

    @cached_property
    def width(self) -> int:
        """The bits of one beat."""
        return port_width(self.formats) if self.slot is None else self.slot * self.elements

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        """Each element's lowest bit, when the beats are laid end to end with the first lowest."""
        return tuple(accumulate((self.slot or each.width for each in self.formats[:-1]), initial=0))
