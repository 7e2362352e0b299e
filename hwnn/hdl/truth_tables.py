"""Truth tables as integers: bit k is the output when the inputs spell k, first input lowest."""

from collections.abc import Sequence
from functools import cache
from typing import Any


def all_rows(inputs: int) -> int:
    return (1 << (1 << inputs)) - 1


@cache
def input_columns(inputs: int) -> tuple[int, ...]:
    """The truth table of each input by itself."""
    return tuple(all_rows(inputs) // ((1 << (1 << index)) + 1) << (1 << index) for index in range(inputs))


def depends_on(truth: int, index: int, inputs: int) -> bool:
    return bool((truth ^ truth << (1 << index)) & input_columns(inputs)[index])


def apply(truth: int, inputs: Sequence[Any]) -> Any:
    """The function of `inputs` in and, or, xor and not. They may be truth tables or Amaranth values."""
    if truth in (0, all_rows(len(inputs))):
        return -bool(truth)
    *rest, last = inputs
    ones = all_rows(len(rest))
    low, high = truth & ones, truth >> (1 << len(rest))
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
