"""SystemVerilog's operators on integers, as cells, and the rules for their widths.

slang has already converted each operand to the width and sign that IEEE 1800 gives it. The functions at
the end recover the widths as written, since Yosys leaves out that widening in some contexts.
"""

from pyslang.ast import BinaryOperator as Binary
from pyslang.ast import ExpressionKind
from pyslang.ast import UnaryOperator as Unary

from hwnn.verify.reader.cells import (
    Bit,
    Bits,
    NetlistBuilder,
    Unsupported,
    concatenate,
    constant,
    split,
    text_of,
)
from hwnn.verify.reader.constants import width_of
from hwnn.verify.reader.queries import Expression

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
    Unary.BitwiseAnd: NetlistBuilder.all,
    Unary.BitwiseOr: NetlistBuilder.any,
    Unary.BitwiseXor: NetlistBuilder.parity,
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


def unary(builder: NetlistBuilder, operator: Unary, bits: Bits) -> Bits:
    """Return the result of any unary operator but an increment or a decrement."""
    if operator in _INVERTED_UNARY:
        return builder.invert(unary(builder, _INVERTED_UNARY[operator], bits))
    if operator in _REDUCTIONS:
        return (_REDUCTIONS[operator](builder, bits),)
    if operator is Unary.Minus:
        return builder.arithmetic("$sub", constant(0, len(bits)), bits)
    return bits


def binary(
    builder: NetlistBuilder, operator: Binary, a: Bits, a_signed: bool, b: Bits, b_signed: bool
) -> Bits:
    """Return the result of any binary operator but those that short-circuit, such as `&&`."""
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


def matches(builder: NetlistBuilder, value: Bits, pattern: Bits, value_wildcards: str, wildcards: str) -> Bit:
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


def identical(builder: NetlistBuilder, a: Bits, b: Bits) -> Bit:
    """`a === b`. One with a constant x has a value only in a simulator, and is a refusal in hardware."""
    if "z" in a + b or ("x" in a + b and text_of(a + b) is not None):
        raise Unsupported(X_COMPARISON)
    ones = builder.equal(builder.two_state(a), builder.two_state(b))
    zeros = builder.equal(builder.two_state(builder.invert(a)), builder.two_state(builder.invert(b)))
    same = builder.all((ones, zeros))
    if "x" in a + b:
        return only_in_simulation(builder, same)
    return builder.mux(builder.is_unknown(a + b), (same,), (builder.equal(a, b),))[0]


def only_in_simulation(builder: NetlistBuilder, test: Bit) -> Bit:
    """A test for x, on which an assertion may depend, and an output may not."""
    return builder.mux(builder.is_simulated(), (test,), builder.refusal(1, X_COMPARISON))[0]


def count_ones(builder: NetlistBuilder, bits: Bits, width: int) -> Bits:
    """Return `$countones(bits)` in `width` bits."""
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
