"""Concatenating and resizing Amaranth values. Every level of `hwnn.hdl` uses these, even the primitives."""

from collections.abc import Iterable

from amaranth import Cat, Const, Value

# Amaranth's simulator fails on a concatenation of very many parts.
_MAX_PARTS = 256


def joined(parts: Iterable[Value]) -> Value:
    """`Cat`, for one or more parts, however many."""
    groups = list(parts)
    while len(groups) > 1:
        groups = [Cat(groups[start : start + _MAX_PARTS]) for start in range(0, len(groups), _MAX_PARTS)]
    return groups[0]


def resized(number: Value, width: int) -> Value:
    """The bits of `number`, truncated to `width` or extended by its signedness. The result is unsigned."""
    if width <= len(number):
        return number[:width]
    fill = number[-1] if number.shape().signed else Const(0, 1)
    return Cat(number, fill.replicate(width - len(number)))
