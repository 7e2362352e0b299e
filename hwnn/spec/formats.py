"""Fixed-point formats in Q notation, and the layout of a vector of them on a stream.

A value is stored as an integer, its *code*: value = code * step.
"""

import re
from collections.abc import Iterable, Sequence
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

_FLOAT_MANTISSA_BITS = 53


@dataclass(frozen=True)
class Format:
    """A fixed-point format: `Qm.n` if it is signed, and `UQm.n` if not.

    It has m + n bits, from 1 to 32, and a step of 2**-n. For example, `Q4.4` runs from -8 to 7.9375 in steps
    of 0.0625. Wherever a format is expected, text such as `"Q4.4"` serves too.

    Parameters
    ----------
    signed : bool
        Whether codes are in two's complement.
    integer_bits : int
        m, which includes the sign bit. It lies in -64 to 64; a negative m gives a range well below 1.
    fraction_bits : int
        n, which lies in -64 to 64. A negative n gives a step above 1.
    """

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
        """The format of fewest bits that holds all of the finite `values` exactly.

        Raises `HwnnError` if none does, as for 0.1.
        """
        values = np.asarray(values, float)
        nonzero = values[values != 0]
        if not nonzero.size:
            return cls(False, 1, 0)
        signed = bool((nonzero < 0).any())
        mantissas, exponents = np.frexp(nonzero)

        # A signed format reaches down to a power of two, but not up to it.
        integer_bits = int((exponents + signed - (mantissas == -0.5)).max())
        integer_bits = min(max(integer_bits, 1 - MAX_FORMAT_EXPONENT), MAX_FORMAT_EXPONENT)

        digits = np.ldexp(mantissas, _FLOAT_MANTISSA_BITS).astype(np.int64)
        trailing_zeros = np.frexp(digits & -digits)[1] - 1
        fraction_bits = int((_FLOAT_MANTISSA_BITS - trailing_zeros - exponents).max())
        fraction_bits = min(fraction_bits, MAX_FORMAT_BITS - integer_bits, MAX_FORMAT_EXPONENT)
        fraction_bits = max(fraction_bits, 1 - integer_bits, -MAX_FORMAT_EXPONENT)

        result = cls(signed, integer_bits, fraction_bits)
        result.codes(values)  # Raises if the limits above cut off any bits.
        return result

    def __str__(self) -> str:
        return f"{'Q' if self.signed else 'UQ'}{self.integer_bits}.{self.fraction_bits}"

    @property
    def width(self) -> int:
        """The number of bits in a code."""
        return self.integer_bits + self.fraction_bits

    @property
    def step(self) -> float:
        """The value of the least significant bit."""
        return 2.0**-self.fraction_bits

    @property
    def min_code(self) -> int:
        """The code of the lowest value."""
        return -(1 << self.width - 1) if self.signed else 0

    @property
    def max_code(self) -> int:
        """The code of the highest value."""
        return (1 << self.width - self.signed) - 1

    def codes(self, values: ArrayLike) -> NDArray[np.int64]:
        """The codes of finite `values`. Raises `HwnnError` unless this format holds each exactly."""
        values = np.asarray(values, float)
        inside = np.clip(values, self.min_code * self.step, self.max_code * self.step)
        codes = np.rint(inside / self.step)
        inexact = np.argwhere(np.atleast_1d(codes * self.step != values))
        if len(inexact):
            index = tuple(inexact[0][: values.ndim])
            subscripts = "".join(f"[{position}]" for position in index)
            where = f" at {subscripts}" if subscripts else ""
            raise HwnnError(
                f"{self} cannot hold {float(values[index])!r}{where}; "
                f"the nearest value that it can is {float(codes[index]) * self.step + 0.0!r}"
            )
        return np.asarray(codes, np.int64)


class WideFormat(Format):
    """The format of a product or an accumulator. No port carries one, so only m and n are limited."""

    max_width = 2 * MAX_FORMAT_EXPONENT


class Quantiser(NamedTuple):
    """A conversion into a fixed-point format.

    Attributes
    ----------
    format : Format
        The format of the result.
    rounding : Rounding
        How a value is first rounded to a whole number of steps.
    overflow : Overflow
        Whether a result outside the range then saturates ("clamp") or wraps ("wrap").
    """

    format: Format
    rounding: Rounding
    overflow: Overflow


def parse_formats(formats: "str | Format | Sequence[str | Format]", count: int) -> tuple[Format, ...]:
    """One format per element, from either one format for all or a list of `count`."""
    if isinstance(formats, str) or not isinstance(formats, Sequence):
        return (Format.parse(formats),) * count
    if len(formats) != count:
        raise HwnnError(f"{len(formats)} formats are listed for {count} elements; give one, or one each")
    return tuple(map(Format.parse, formats))


def port_width(formats: Sequence[Format]) -> int:
    """The number of bits in a vector of these `formats`, packed with no gaps."""
    return sum(fmt.width for fmt in formats)


def code_limits(formats: Sequence[Format]) -> NDArray[np.int64]:
    """Two rows with a column for each of `formats`: the lowest codes, and the highest."""
    return np.array([(fmt.min_code, fmt.max_code) for fmt in formats], np.int64).T


def name_formats(formats: Sequence[Format]) -> str | tuple[str, ...]:
    """The inverse of `parse_formats`: one name if all are alike, else one each."""
    return str(formats[0]) if len(set(formats)) == 1 else tuple(map(str, formats))


def format_summary(formats: tuple[Format, ...]) -> str:
    """A vector's formats in brief, such as "Q4.4", "8 bits" or "3 to 8 bits"."""
    if len(set(formats)) == 1:
        return str(formats[0])
    widths = [fmt.width for fmt in formats]
    if min(widths) == max(widths):
        return f"{widths[0]} bits"
    return f"{min(widths)} to {max(widths)} bits"


@dataclass(frozen=True)
class Beats:
    """The layout of a vector on a stream, as one or more beats. A beat is one transfer.

    Element 0 is in the lowest bits of the first beat. A receiver ignores the bits that hold no element.

    Attributes
    ----------
    formats : tuple of Format
        The format of each element of the vector.
    elements : int
        The number of elements per beat.
    slot : int or None
        The number of bits per element, whose code is in the lowest of them. If it is None, the vector is one
        beat and is packed with no gaps.
    """

    formats: tuple[Format, ...]
    elements: int
    slot: int | None = None

    @classmethod
    def of(cls, formats: tuple[Format, ...], elements: int | None = None) -> "Beats":
        """One packed beat, unless `elements` is fewer than all. Then slots fit the widest format."""
        if elements is None or elements >= len(formats):
            return cls(formats, len(formats))
        return cls(formats, elements, max(fmt.width for fmt in formats))

    @property
    def count(self) -> int:
        """The number of beats per vector."""
        return -(-len(self.formats) // self.elements)

    @cached_property
    def width(self) -> int:
        """The number of bits per beat."""
        return port_width(self.formats) if self.slot is None else self.slot * self.elements

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        """Each element's lowest bit, when the beats are laid end to end with the first lowest."""
        return tuple(accumulate((self.slot or fmt.width for fmt in self.formats[:-1]), initial=0))


def common_format(formats: Iterable[Format]) -> Format:
    """The narrowest format that holds every value of `formats`."""
    formats = set(formats)
    finest = max(fmt.fraction_bits for fmt in formats)
    return exact_format(
        "common format of its inputs", [end for fmt in formats for end in code_range(fmt, finest)], finest
    )


def code_range(fmt: Format, fraction_bits: int) -> tuple[int, int]:
    """The lowest and the highest value of `fmt`, as codes with `fraction_bits`."""
    shift = fraction_bits - fmt.fraction_bits
    return fmt.min_code << shift, fmt.max_code << shift


def exact_format(result: str, codes: Sequence[int], fraction_bits: int) -> Format:
    """The narrowest format of `fraction_bits` that holds `codes`. An error calls the value its `result`."""
    signed = min(codes) < 0
    magnitude_bits = max(*codes, ~min(codes)).bit_length()
    width = magnitude_bits + signed
    if width > MAX_FORMAT_BITS:
        raise HwnnError(f"the {result} needs more than {MAX_FORMAT_BITS} bits; use fewer or narrower inputs")
    integer_bits = width - fraction_bits
    if max(abs(integer_bits), abs(fraction_bits)) > MAX_FORMAT_EXPONENT:
        raise HwnnError(
            f"the {result} needs Q{integer_bits}.{fraction_bits}, but m and n must each lie in "
            f"-{MAX_FORMAT_EXPONENT} to {MAX_FORMAT_EXPONENT}; scale its inputs nearer to 1"
        )
    return Format(signed, integer_bits, fraction_bits)
