"""Bits and words: the values that flow through a circuit while it is being compiled.

A bit is a *literal*, as in an and-inverter graph: twice the number of a net, plus one if it is inverted.
So `bit ^ 1` is its complement, `bit >> 1` its net and `bit & ~1` its uninverted form. Net 0 is the
constant. A word carries its exact range, which is all the interval analysis that the compiler needs.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

Bit = int
Bits = tuple[Bit, ...]
ZERO: Bit = 0
ONE: Bit = 1


def width_for(low: int, high: int) -> int:
    """The bits that an integer from `low` to `high` needs, with a sign bit only if it can be negative."""
    return high.bit_length() if low >= 0 else max(~low, high).bit_length() + 1


def varying_bits(low: int, high: int) -> int:
    """How many of the lowest bits differ among the integers from `low` to `high`."""
    # All values in a range of one sign start with the bits that its two ends start with.
    return width_for(low, high) if low < 0 <= high else (low ^ high).bit_length()


def trailing_zeros(value: int) -> int:
    """The position of the lowest set bit, or -1 if there is none."""
    return (value & -value).bit_length() - 1


def constant_bits(value: int, width: int) -> Bits:
    """The lowest `width` bits of `value`, in two's complement."""
    return tuple(value >> position & 1 for position in range(width))


def inverted(bits: Iterable[Bit]) -> Bits:
    """The complement of each bit."""
    return tuple(bit ^ 1 for bit in bits)


def signed_digits(value: int) -> Iterator[tuple[int, int]]:
    """The canonical signed digit (CSD) form: the fewest (position, +1 or -1) that add up to `value`."""
    while value:
        position = trailing_zeros(value)
        sign = 2 - (value >> position & 3)
        yield position, sign
        value -= sign << position


class Word(NamedTuple):
    """An integer in the circuit.

    Attributes
    ----------
    bits : tuple of Bit
        Lowest first. They are two's complement if `low` is negative, and otherwise unsigned.
    low, high : int
        Inclusive bounds on the value.
    """

    bits: Bits
    low: int
    high: int

    @classmethod
    def narrowed(cls, bits: Sequence[Bit], low: int, high: int) -> "Word":
        """The word whose lowest bits are `bits`. This is the only function in which a value loses bits."""
        width = width_for(low, high)
        if len(bits) < width:
            raise AssertionError(f"{len(bits)} bits cannot hold {low} to {high}")
        varying = varying_bits(low, high)
        return cls((*bits[:varying], *constant_bits(low, width)[varying:]), low, high)

    @classmethod
    def constant(cls, value: int) -> "Word":
        return cls(constant_bits(value, width_for(value, value)), value, value)

    @classmethod
    def of_bit(cls, bit: Bit) -> "Word":
        """The integer 0 or 1."""
        return cls((bit,), 0, 1) if bit > ONE else cls.constant(bit)

    def complement(self) -> "Word":
        """The one's complement, -1 - x, which reverses the order of values with no adder."""
        return Word.narrowed(inverted((*self.bits, self.negative)), ~self.high, ~self.low)

    @property
    def signed(self) -> bool:
        return self.low < 0

    @property
    def is_constant(self) -> bool:
        return self.low == self.high

    @property
    def negative(self) -> Bit:
        """The sign bit."""
        return self.bits[-1] if self.signed else ZERO

    def resized(self, width: int) -> Bits:
        """The bits, truncated or extended to `width`."""
        return self.bits[:width] + (self.negative,) * (width - len(self.bits))

    def by_bit(self) -> tuple[dict[Bit, int], int]:
        """The value as a weighted sum of bits: the weight of each bit that varies, and a constant."""
        weights: dict[Bit, int] = {}
        constant = 0
        for position, bit in enumerate(self.bits):
            weight = 1 << position
            if self.signed and position == len(self.bits) - 1:
                weight = -weight
            if bit == ONE or bit ^ 1 in weights:  # w * ~x = w - w * x
                constant += weight
                bit ^= 1
                weight = -weight
            if bit != ZERO:
                weights[bit] = weights.get(bit, 0) + weight
        return weights, constant

    def within(self, low: int, high: int) -> "Word":
        """The same value, when it is known to lie from `low` to `high`."""
        return Word.narrowed(self.resized(width_for(low, high)), low, high)

    def shifted(self, amount: int) -> "Word":
        """The value times 2**`amount`, rounded down."""
        if amount >= 0:
            return Word.narrowed((ZERO,) * amount + self.bits, self.low << amount, self.high << amount)
        return Word.narrowed((*self.bits[-amount:], self.negative), self.low >> -amount, self.high >> -amount)
