"""Bit, part, element and member selects, as reads and as masked writes.

Out of range, a simulator reads x and skips a write, but synthesis may decode too few address bits, and so
write to another word. `wrap_index` and `alias_any_word` model that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pyslang.ast import ExpressionKind, RangeSelectionKind

from hwnn.verify.reader.cells import (
    Bit,
    Bits,
    NetlistBuilder,
    Unsupported,
    concatenate,
    constant,
    resize,
    split,
    undefined,
    value_of,
)
from hwnn.verify.reader.constants import Type, fields_of, width_of
from hwnn.verify.reader.queries import Expression


@dataclass(slots=True)
class Selection:
    """One select, which picks `width` bits out of a value of `outer` bits.

    Attributes
    ----------
    offset : int or None
        The position of its lowest bit, if that is constant and all its bits lie inside the value.
    index : tuple or None
        For an element select, the unsigned index, counted from the lowest declared one.
    ascending : bool
        Whether the element with the lowest index is leftmost, and so most significant.
    start : tuple
        For a part select, the signed position of its lowest bit.
    """

    outer: int
    width: int
    offset: int | None
    index: Bits | None = None
    ascending: bool = False
    start: Bits = ()

    @classmethod
    def of(
        cls, builder: NetlistBuilder, select: Expression, evaluate: Callable[[Expression], Bits]
    ) -> "Selection":
        """Return the selection that one of slang's selects makes, using `evaluate` for its indices."""
        whole = select.value.type
        outer = width_of(whole)
        width = width_of(select.type)
        if select.kind is ExpressionKind.MemberAccess:
            return cls(outer, width, _field_offset(select))
        if not whole.hasFixedRange:
            raise Unsupported("a string cannot be indexed in synthesis; use a packed vector")
        declared = declared_range(select.value)
        ascending = declared.left < declared.right
        count = declared.width
        if select.kind is ExpressionKind.ElementSelect:
            selector = evaluate(select.selector)
            index = _plus(
                builder, selector, select.selector.type.isSigned, -declared.lower, count.bit_length() + 1
            )
            value = value_of(index)
            if value is None or value >= count:
                return cls(outer, width, None, index, ascending)
            position = count - 1 - value if ascending else value
            return cls(outer, width, width * position, index, ascending)
        stride = outer // count
        start = _part_start(builder, select, evaluate, width // stride, outer.bit_length() + 1)
        if stride > 1:
            size = len(start) + stride.bit_length()
            start = builder.arithmetic("$mul", resize(start, size, signed=True), constant(stride, size))
        offset = value_of(start, signed=True)
        inside = offset is not None and 0 <= offset <= outer - width
        return cls(outer, width, offset if inside else None, start=start)

    def read(self, builder: NetlistBuilder, bits: Bits) -> Bits:
        """The selected part of `bits`. What lies outside them is x."""
        if self.offset is not None:
            return bits[self.offset : self.offset + self.width]
        if self.index is None:
            return builder.window(bits, self.start, self.width, "x")
        bits = concatenate(reversed(split(bits, self.width))) if self.ascending else bits
        if self.width == 1:
            return builder.window(bits, (*self.index, "0"), 1, "x")
        word = builder.select(split(bits, self.width), self.index)
        return builder.mux(builder.is_unknown(self.index), undefined(self.width), word)

    def widen(self, builder: NetlistBuilder, data: Bits, mask: Bits) -> tuple[Bits, Bits]:
        """The data and mask, of `outer` bits, that write to the selected part alone."""
        if self.offset is not None:
            below = ("0",) * self.offset
            return resize(below + data, self.outer), resize(below + mask, self.outer)
        if self.index is None:
            size = len(self.start) + 1
            back = builder.arithmetic("$sub", constant(0, size), resize(self.start, size, signed=True))
            return builder.window(data, back, self.outer, "0"), builder.window(mask, back, self.outer, "0")
        count = self.outer // self.width
        masks = []
        for each in reversed(range(count)) if self.ascending else range(count):
            chosen = builder.equal(self.index, constant(each, len(self.index)))
            masks.append(tuple(builder.all((chosen, bit)) for bit in mask))
        return data * count, concatenate(masks)


def declared_range(value: Expression) -> Any:
    """The range of a value's indices. slang's type for a signed packed array's element is always [N-1:0]."""
    if value.kind is ExpressionKind.ElementSelect and value.value.type.isPackedArray:
        return value.value.type.arrayElementType.fixedRange
    return value.type.fixedRange


def _ascends(kind: Type) -> bool:
    return bool(kind.fixedRange.left <= kind.fixedRange.right)


def word_address(builder: NetlistBuilder, selects: Sequence[Selection]) -> Bits:
    """The address that one element select per dimension gives. It is past the end if any index is."""
    first, *others = selects
    if not others:
        return first.index or ()
    size = (first.outer // others[-1].width).bit_length()
    address = constant(0, size)
    outside = []
    for each in selects:
        index = each.index or ()
        count = each.outer // each.width
        largest = value_of(tuple("0" if bit == "0" else "1" for bit in index)) or 0
        if largest >= count:
            outside.append(builder.not_(builder.less(index, constant(count, len(index)), signed=False)))
        scaled = builder.arithmetic("$mul", address, constant(count, size))
        address = builder.arithmetic("$add", scaled, resize(index, size))
    return (*address, builder.any(tuple(outside)))


def wrap_index(builder: NetlistBuilder, select: Selection, lowest: int) -> Bit:
    """Drop the high bits of an array's address, which is `lowest` for its first word, as synthesis does.

    Return whether that changes the address.
    """
    index = select.index or ()
    if value_of(index) is not None:
        return "0"
    used = (lowest + select.outer // select.width - 1).bit_length()
    address = _plus(builder, index, True, lowest, used + 1)
    if builder.any(address[used:]) == "0":
        return "0"
    is_simulated = builder.is_simulated()
    wrapped = _plus(builder, (*address[:used], "0"), True, -lowest, len(index))
    select.index = builder.mux(is_simulated, resize(index, len(wrapped), signed=True), wrapped)
    return builder.all((builder.any(address[used:]), builder.not_(is_simulated)))


def alias_any_word(builder: NetlistBuilder, selects: Sequence[Selection]) -> Bit:
    """Make the indices undefined if one is out of range, and the flat address can still be that of a word.

    Return whether that is so. Which word synthesis then writes depends on how it lays the array out.
    """
    depth = selects[0].outer // selects[-1].width
    used = max((depth - 1).bit_length(), 1)
    address = constant(0, used)
    for each in selects:
        scaled = builder.arithmetic("$mul", address, constant(each.outer // each.width, used))
        address = builder.arithmetic("$add", scaled, resize(each.index or (), used, signed=True))
    is_word = builder.less((*address, "0"), constant(depth, used + 1), signed=False)
    is_outside = word_address(builder, selects)[-1]
    is_aliased = builder.all((is_outside, is_word, builder.not_(builder.is_simulated())))
    for each in selects:
        index = each.index or ()
        any_index = resize(undefined((each.outer // each.width - 1).bit_length()), len(index))
        if each.offset is None:
            each.index = builder.mux(is_aliased, any_index, index)
    return is_aliased


def _plus(builder: NetlistBuilder, bits: Bits, signed: bool, addend: int, min_width: int) -> Bits:
    """The sum in two's complement, wide enough not to overflow."""
    value = value_of(bits, signed)
    if value is not None:
        return constant(value + addend, max((value + addend).bit_length() + 1, min_width))
    if not addend:
        return resize(bits, max(len(bits) + 1, min_width), signed)
    size = max(len(bits) + 2, addend.bit_length() + 2, min_width)
    return builder.arithmetic("$add", resize(bits, size, signed), constant(addend, size))


def _part_start(
    builder: NetlistBuilder,
    select: Expression,
    evaluate: Callable[[Expression], Bits],
    count: int,
    min_width: int,
) -> Bits:
    """The signed position, in elements from the right, of the right end of a part of `count` elements."""
    declared = declared_range(select.value)
    ascending = declared.left < declared.right
    if select.selectionKind is RangeSelectionKind.Simple and ascending and not _ascends(select.type):
        raise Unsupported("this range of selection is reversed; swap its ends")
    base = select.right if select.selectionKind is RangeSelectionKind.Simple else select.left
    to_right_end = 0
    if ascending and select.selectionKind is RangeSelectionKind.IndexedUp:
        to_right_end = count - 1
    if not ascending and select.selectionKind is RangeSelectionKind.IndexedDown:
        to_right_end = 1 - count
    if not ascending:
        return _plus(builder, evaluate(base), base.type.isSigned, to_right_end - declared.right, min_width)
    # The position is -(base + to_right_end - right), and -n is ~(n - 1).
    addend = to_right_end - declared.right - 1
    return builder.invert(_plus(builder, evaluate(base), base.type.isSigned, addend, min_width))


def _field_offset(access: Expression) -> int:
    whole = access.value.type
    if whole.isIntegral:
        return int(access.member.bitOffset)
    later = fields_of(whole)[access.member.fieldIndex + 1 :]
    return sum(width_of(each.type) for each in later)
