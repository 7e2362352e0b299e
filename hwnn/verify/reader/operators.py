"""SystemVerilog's operators on integers. slang has already given each operand its width and sign.

Bit, part, element and member selects, as reads and as masked writes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pyslang.ast import BinaryOperator as Binary
from pyslang.ast import ExpressionKind, RangeSelectionKind
from pyslang.ast import UnaryOperator as Unary

from hwnn.verify.reader.cells import (
    Bit,
    Bits,
    CellBuilder,
    Unsupported,
    concatenate,
    constant,
    resize,
    split,
    text_of,
    undefined,
    value_of,
)
from hwnn.verify.reader.constants import Type, fields_of, width_of
from hwnn.verify.reader.usage import Expression


@dataclass(slots=True)
class Selection:
    """`width` bits out of `outer`. They start at `offset`, if that is constant and they all lie inside.

    An element also has its unsigned `index` from the lowest one, which is leftmost if `ascending`.
    A part with no `offset` has the signed position of its `start`.
    """

    outer: int
    width: int
    offset: int | None
    index: Bits | None = None
    ascending: bool = False
    start: Bits = ()

    @classmethod
    def of(
        cls, builder: CellBuilder, select: Expression, evaluate: Callable[[Expression], Bits]
    ) -> "Selection":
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
            given = evaluate(select.selector), select.selector.type.isSigned
            index = _plus(builder, *given, -declared.lower, count.bit_length() + 1)
            value = value_of(index)
            if value is None or value >= count:
                return cls(outer, width, None, index, ascending)
            return cls(outer, width, width * (count - 1 - value if ascending else value), index, ascending)
        stride = outer // count
        start = _part_start(builder, select, evaluate, width // stride, outer.bit_length() + 1)
        if stride > 1:
            size = len(start) + stride.bit_length()
            start = builder.arithmetic("$mul", resize(start, size, signed=True), constant(stride, size))
        offset = value_of(start, signed=True)
        inside = offset is not None and 0 <= offset <= outer - width
        return cls(outer, width, offset if inside else None, start=start)

    def read(self, builder: CellBuilder, bits: Bits) -> Bits:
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

    def widen(self, builder: CellBuilder, data: Bits, mask: Bits) -> tuple[Bits, Bits]:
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


def word_address(builder: CellBuilder, selects: Sequence[Selection]) -> Bits:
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


def wrap_index(builder: CellBuilder, select: Selection, lowest: int) -> Bit:
    """Drop the high bits of an array's address, which is `lowest` for its first word, as synthesis does.

    Give whether that changes the address.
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


def alias_any_word(builder: CellBuilder, selects: Sequence[Selection]) -> Bit:
    """Make the indices undefined if one is out of range, and the flat address can still be that of a word.

    Give whether that is so. Which word synthesis then writes depends on how it lays the array out.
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


def _plus(builder: CellBuilder, bits: Bits, signed: bool, addend: int, least_width: int) -> Bits:
    """The sum in two's complement, wide enough not to overflow."""
    value = value_of(bits, signed)
    if value is not None:
        return constant(value + addend, max((value + addend).bit_length() + 1, least_width))
    if not addend:
        return resize(bits, max(len(bits) + 1, least_width), signed)
    size = max(len(bits) + 2, addend.bit_length() + 2, least_width)
    return builder.arithmetic("$add", resize(bits, size, signed), constant(addend, size))


def _part_start(
    builder: CellBuilder,
    select: Expression,
    evaluate: Callable[[Expression], Bits],
    count: int,
    least_width: int,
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
        return _plus(builder, evaluate(base), base.type.isSigned, to_right_end - declared.right, least_width)
    # The position is -(base + to_right_end - right), and -n is ~(n - 1).
    addend = to_right_end - declared.right - 1
    return builder.invert(_plus(builder, evaluate(base), base.type.isSigned, addend, least_width))


def _field_offset(access: Expression) -> int:
    whole = access.value.type
    if whole.isIntegral:
        return int(access.member.bitOffset)
    later = fields_of(whole)[access.member.fieldIndex + 1 :]
    return sum(width_of(each.type) for each in later)


X_COMPARISON = (
    "a comparison with x or z can be true in a simulator, but never in hardware; remove it, "
    "or use casez for bits that do not matter"
)

_ARITHMETIC = {
    Binary.Add: "$add",
    Binary.Subtract: "$sub",
    Binary.Multiply: "$mul",
    Binary.Divide: "$div",
    Binary.Mod: "$mod",
}
_BITWISE = {Binary.BinaryAnd: "$and", Binary.BinaryOr: "$or", Binary.BinaryXor: "$xor"}
_REDUCTIONS = {
    Unary.BitwiseAnd: CellBuilder.all,
    Unary.BitwiseOr: CellBuilder.any,
    Unary.BitwiseXor: CellBuilder.parity,
}
# Operators whose result is the inverse of another's.
_INVERTED_UNARY = {
    Unary.BitwiseNand: Unary.BitwiseAnd,
    Unary.BitwiseNor: Unary.BitwiseOr,
    Unary.BitwiseXnor: Unary.BitwiseXor,
    Unary.LogicalNot: Unary.BitwiseOr,
    Unary.BitwiseNot: Unary.Plus,
}
_INVERTED_BINARY = {
    Binary.BinaryXnor: Binary.BinaryXor,
    Binary.Inequality: Binary.Equality,
    Binary.CaseInequality: Binary.CaseEquality,
    Binary.WildcardInequality: Binary.WildcardEquality,
    Binary.GreaterThanEqual: Binary.LessThan,
    Binary.LessThanEqual: Binary.GreaterThan,
}
# Operators that pass their context's width on to their operands, or to the left one alone.
_WIDENED_UNARY = Unary.Plus, Unary.Minus, Unary.BitwiseNot
_WIDENED_BOTH = {*_ARITHMETIC, *_BITWISE, Binary.BinaryXnor}
_WIDENED_LEFT = {Binary.Power, *(each for each in Binary if "Shift" in each.name)}


def unary(builder: CellBuilder, operator: Unary, bits: Bits) -> Bits:
    if operator in _INVERTED_UNARY:
        return builder.invert(unary(builder, _INVERTED_UNARY[operator], bits))
    if operator in _REDUCTIONS:
        return (_REDUCTIONS[operator](builder, bits),)
    if operator is Unary.Minus:
        return builder.arithmetic("$sub", constant(0, len(bits)), bits)
    return bits


def binary(builder: CellBuilder, operator: Binary, a: Bits, a_signed: bool, b: Bits, b_signed: bool) -> Bits:
    """Any operator but those that may skip their second operand."""
    if operator in _ARITHMETIC:
        return builder.arithmetic(_ARITHMETIC[operator], a, b, a_signed and b_signed)
    if operator in _BITWISE:
        return builder.bitwise(_BITWISE[operator], a, b)
    if operator in _INVERTED_BINARY:
        return builder.invert(binary(builder, _INVERTED_BINARY[operator], a, a_signed, b, b_signed))
    match operator:
        case Binary.LogicalShiftLeft | Binary.ArithmeticShiftLeft:
            return builder.shift("$shl", a, b)
        case Binary.ArithmeticShiftRight if a_signed:
            return builder.shift("$sshr", a, b)
        case Binary.LogicalShiftRight | Binary.ArithmeticShiftRight:
            return builder.shift("$shr", a, b)
        case Binary.LessThan:
            return (builder.less(a, b, a_signed and b_signed),)
        case Binary.GreaterThan:
            return (builder.less(b, a, a_signed and b_signed),)
        case Binary.Equality:
            return (builder.equal(a, b),)
        case Binary.CaseEquality:
            return (identical(builder, a, b),)
        case Binary.WildcardEquality:
            return (matches(builder, a, b, "", "xz"),)
        case Binary.LogicalEquivalence:
            return (builder.equal((builder.any(a),), (builder.any(b),)),)
        case Binary.Power:
            return builder.power(a, a_signed, b, b_signed)
    raise Unsupported(f"the operator {operator.name} cannot be synthesised; write it another way")


def matches(builder: CellBuilder, value: Bits, pattern: Bits, value_wildcards: str, wildcards: str) -> Bit:
    """Whether `value` equals `pattern`, leaving out the positions where either holds one of its wildcards."""
    skipped_values = set[Bit](value_wildcards)
    skipped = set[Bit](wildcards)
    pairs = [
        (x, y) for x, y in zip(value, pattern, strict=True) if x not in skipped_values and y not in skipped
    ]
    if not pairs:
        return "1"
    value, pattern = zip(*pairs, strict=True)
    if not {"x", "z"}.isdisjoint(value + pattern):
        raise Unsupported(X_COMPARISON)
    return builder.equal(value, pattern)


def identical(builder: CellBuilder, a: Bits, b: Bits) -> Bit:
    """`a === b`. One with a constant x has a value only in a simulator, and is a refusal in hardware."""
    if "z" in a + b or ("x" in a + b and text_of(a + b) is not None):
        raise Unsupported(X_COMPARISON)
    ones = builder.equal(builder.two_state(a), builder.two_state(b))
    zeros = builder.equal(builder.two_state(builder.invert(a)), builder.two_state(builder.invert(b)))
    same = builder.all((ones, zeros))
    if "x" in a + b:
        return only_in_simulation(builder, same)
    return builder.mux(builder.is_unknown(a + b), (same,), (builder.equal(a, b),))[0]


def only_in_simulation(builder: CellBuilder, test: Bit) -> Bit:
    """A test for x, on which an assertion may depend, and an output may not."""
    return builder.mux(builder.is_simulated(), (test,), builder.refusal(1, X_COMPARISON))[0]


def count_ones(builder: CellBuilder, bits: Bits, width: int) -> Bits:
    total = constant(0, width)
    for bit in builder.two_state(bits):
        total = builder.arithmetic("$add", total, (bit, *constant(0, width - 1)))
    return total


def reverse_slices(bits: Bits, size: int) -> Bits:
    """What `{<< size {bits}}` gives. A short slice is left over at the top of `bits`."""
    return concatenate(reversed(split(bits, size)))


def restore_slices(bits: Bits, size: int) -> Bits:
    """The inverse of `reverse_slices`."""
    short = len(bits) % size
    return reverse_slices(bits[short:], size) + bits[:short]


def widened_operands(expression: Expression) -> list[Expression]:
    """The operands that take the width of this expression's context."""
    match expression.kind:
        case ExpressionKind.UnaryOp if expression.op in _WIDENED_UNARY:
            return [expression.operand]
        case ExpressionKind.BinaryOp if expression.op in _WIDENED_LEFT:
            return [expression.left]
        case ExpressionKind.BinaryOp if expression.op in _WIDENED_BOTH:
            return [expression.left, expression.right]
        case ExpressionKind.ConditionalOp:
            return [expression.left, expression.right]
    return []


def self_determined_width(expression: Expression) -> int:
    """The width that an expression has where its context does not widen it."""
    expression = unconverted(expression)
    return max(map(self_determined_width, widened_operands(expression)), default=width_of(expression.type))


def is_widened(expression: Expression) -> bool:
    """Whether its context makes an operator on integers work in more bits than its operands have."""
    inner = unconverted(expression)
    is_operator = expression.type.isIntegral and inner.type.isIntegral and bool(widened_operands(inner))
    return is_operator and self_determined_width(inner) < width_of(expression.type)


def unconverted(expression: Expression) -> Expression:
    """The expression as it is written, without the conversions that slang adds."""
    while expression.kind is ExpressionKind.Conversion and expression.isImplicit:
        expression = expression.operand
    return expression
