"""Value ranges (interval arithmetic), which give a vector's elements one common fixed-point representation.

Elements of different formats can share a multiplier or a memory only once they are aligned to such a range.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from amaranth import Shape, Value

from hwnn.hdl.compiler.words import width_for
from hwnn.hdl.values import resized
from hwnn.spec import Beats, Format


class ValueRange(NamedTuple):
    """The integers from `low` to `high`, which include 0, in units of 2**-`fraction_bits`."""

    low: int
    high: int
    fraction_bits: int = 0

    @classmethod
    def holding(cls, numbers: Iterable[int], fraction_bits: int = 0) -> "ValueRange":
        """Return the smallest range that holds `numbers` and 0, and is at least one bit wide."""
        numbers = [0, *map(int, numbers)]
        low = min(numbers)
        high = max(numbers)
        if low == high:
            high = 1
        return cls(low, high, fraction_bits)

    @classmethod
    def of(cls, formats: Sequence[Format]) -> "ValueRange":
        """Return the range that holds every value of `formats`, at the finest of their resolutions."""
        finest = max(fmt.fraction_bits for fmt in formats)
        bounds = []
        for fmt in set(formats):
            shift = finest - fmt.fraction_bits
            bounds += [fmt.min_code << shift, fmt.max_code << shift]
        return cls.holding(bounds, finest)

    @classmethod
    def union(cls, ranges: Iterable["ValueRange"]) -> "ValueRange":
        """Return the range that holds the integers of all `ranges`, without aligning their binary points."""
        return cls.holding(bound for value_range in ranges for bound in value_range.bounds)

    @property
    def bounds(self) -> tuple[int, int]:
        return self.low, self.high

    @property
    def width(self) -> int:
        """The bits of a number, with a sign bit only if it can be negative."""
        return width_for(self.low, self.high)

    @property
    def shape(self) -> Shape:
        return Shape(self.width, self.low < 0)

    def times(self, other: "ValueRange", count: int = 1) -> "ValueRange":
        """Return the range of a sum of `count` products of a number in this range and one in `other`."""
        corners = (count * left * right for left in self.bounds for right in other.bounds)
        return ValueRange.holding(corners, self.fraction_bits + other.fraction_bits)

    def finer(self, fraction_bits: int) -> "ValueRange":
        """Return the same range with at least as many `fraction_bits`."""
        shift = fraction_bits - self.fraction_bits
        return ValueRange(self.low << shift, self.high << shift, fraction_bits)

    def is_held_by(self, fmt: Format) -> bool:
        """Return whether `fmt` holds each of its numbers exactly."""
        if fmt.fraction_bits < self.fraction_bits:
            return False
        low, high = self.finer(fmt.fraction_bits).bounds
        return fmt.min_code <= low and high <= fmt.max_code

    def read(self, bits: Value) -> Value:
        """Return the number in the lowest of `bits`, signed if the range is."""
        return bits[: self.width].as_signed() if self.low < 0 else bits[: self.width]

    def lanes(self, bits: Value) -> list[Value]:
        """Return all the numbers that are packed in `bits`, lowest first."""
        return [self.read(bits[start:]) for start in range(0, len(bits), self.width)]

    def cast(self, number: Value) -> Value:
        """Return `number` extended or truncated to this range's shape."""
        return self.read(resized(number, self.width))

    def from_code(self, bits: Value, fmt: Format) -> Value:
        """Align the code of `fmt` in the lowest of `bits` to this range."""
        code = ValueRange.of([fmt]).read(bits)
        return resized(code.shift_left(self.fraction_bits - fmt.fraction_bits), self.width)

    def from_codes(self, bits: Value, beats: Beats) -> list[Value]:
        """Align each element of a whole vector, laid out as `beats` says, to this range."""
        return [
            self.from_code(bits[offset:], fmt)
            for offset, fmt in zip(beats.offsets, beats.formats, strict=True)
        ]

    def to_codes(self, bits: Value, formats: Sequence[Format]) -> list[Value]:
        """Convert the numbers packed in `bits` back to codes of `formats`, which must hold them exactly."""
        return [
            resized(number.shift_right(self.fraction_bits - fmt.fraction_bits), fmt.width)
            for number, fmt in zip(self.lanes(bits), formats, strict=False)
        ]


BIT = ValueRange(0, 1)
