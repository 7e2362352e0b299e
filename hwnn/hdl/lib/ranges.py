"""One kind of number for a whole vector, so that its elements can take turns in the same logic."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from amaranth import Shape, Value

from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.compiler.words import Word, width_for
from hwnn.hdl.values import resized
from hwnn.spec import Beats, Format


class ValueRange(NamedTuple):
    """Whole numbers from `low` to `high`, which include 0, in steps of 2**-`fraction_bits`."""

    low: int
    high: int
    fraction_bits: int = 0

    @classmethod
    def holding(cls, numbers: Iterable[int], fraction_bits: int = 0) -> "ValueRange":
        numbers = [0, *map(int, numbers)]
        return cls(min(numbers), max(numbers) or int(not min(numbers)), fraction_bits)

    @classmethod
    def of(cls, formats: Sequence[Format]) -> "ValueRange":
        finest = max(each.fraction_bits for each in formats)
        ends = (
            end << finest - each.fraction_bits
            for each in set(formats)
            for end in (each.min_code, each.max_code)
        )
        return cls.holding(ends, finest)

    @classmethod
    def union(cls, spans: Iterable["ValueRange"]) -> "ValueRange":
        """For the numbers of any of `spans`, each still in its own steps."""
        return cls.holding(end for span in spans for end in span[:2])

    @property
    def width(self) -> int:
        return width_for(self.low, self.high)

    @property
    def shape(self) -> Shape:
        return Shape(self.width, self.low < 0)

    def times(self, other: "ValueRange", count: int = 1) -> "ValueRange":
        """For a sum of so many products."""
        ends = (count * a * b for a in self[:2] for b in other[:2])
        return ValueRange.holding(ends, self.fraction_bits + other.fraction_bits)

    def read(self, bits: Value) -> Value:
        """The number in the lowest of `bits`."""
        return bits[: self.width].as_signed() if self.low < 0 else bits[: self.width]

    def lanes(self, bits: Value) -> list[Value]:
        return [self.read(bits[start:]) for start in range(0, len(bits), self.width)]

    def input_to(self, circuit: Circuit) -> Word:
        return Word(circuit.add_input(self.width), self.low, self.high)

    def from_code(self, bits: Value, stored: Format) -> Value:
        """The code of `stored` in the lowest of `bits`, as this span's bits."""
        code = ValueRange.of([stored]).read(bits)
        return resized(code.shift_left(self.fraction_bits - stored.fraction_bits), self.width)

    def from_codes(self, bits: Value, beat: Beats) -> list[Value]:
        """The same for each element of a whole vector."""
        return [
            self.from_code(bits[offset:], each)
            for offset, each in zip(beat.offsets, beat.formats, strict=True)
        ]

    def to_codes(self, bits: Value, formats: Sequence[Format]) -> list[Value]:
        """The reverse, for numbers that `formats` hold."""
        return [
            resized(number.shift_right(self.fraction_bits - each.fraction_bits), each.width)
            for number, each in zip(self.lanes(bits), formats, strict=False)
        ]


BIT = ValueRange(0, 1)
