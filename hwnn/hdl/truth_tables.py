"""Boolean functions as integers: bit k is the output when the inputs spell k, first input lowest.

Python's bitwise operators then act on whole functions. Both the compiler and the primitives use them.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any


def all_rows(inputs: int) -> int:
    """The truth table of the constant 1."""
    return (1 << (1 << inputs)) - 1


@cache
def input_columns(inputs: int) -> tuple[int, ...]:
    """The truth table of each input by itself."""
    return tuple(all_rows(inputs) // ((1 << (1 << index)) + 1) << (1 << index) for index in range(inputs))


def inverted_if(truth: int, invert: int) -> int:
    """The complement if `invert` is set. Mask it with `all_rows` to drop the bits above the table."""
    return ~truth if invert else truth


def depends_on(truth: int, index: int, inputs: int) -> bool:
    """Whether the input `index` ever changes the output."""
    return bool((truth ^ truth << (1 << index)) & input_columns(inputs)[index])


def cofactors(truth: int, inputs: int) -> tuple[int, int]:
    """The functions of the other inputs that are left when the last input is 0, and when it is 1."""
    return truth & all_rows(inputs - 1), truth >> (1 << (inputs - 1))


def apply(truth: int, inputs: Sequence[Any]) -> Any:
    """The function of `inputs`, by Shannon expansion. They may be truth tables or Amaranth values."""
    if truth in (0, all_rows(len(inputs))):
        return -1 if truth else 0
    *rest, last = inputs
    ones = all_rows(len(rest))
    low, high = cofactors(truth, len(inputs))
    if low == high:
        return apply(low, rest)
    if (low, high) in ((0, ones), (ones, 0)):
        return last if high else ~last
    if low ^ high == ones:
        return apply(low, rest) ^ last
    if low == 0 or high == 0:
        return apply(low | high, rest) & (last if high else ~last)
    if ones in (low, high):
        return apply(low & high, rest) | (last if high == ones else ~last)
    if low & high == low:
        return apply(low, rest) | apply(high, rest) & last
    if low & high == high:
        return apply(high, rest) | apply(low, rest) & ~last
    return apply(low, rest) & ~last | apply(high, rest) & last
