"""slang's types and constant values as vectors of bits, and arithmetic on constant reals.

A real is the 64 bits of its IEEE 754 form. A string is its bytes, padded with zeros on the left.
"""

import math
import operator
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from pyslang import ConstantValue, LiteralBase, SVInt
from pyslang.ast import BinaryOperator, SymbolKind

from hwnn.verify.reader.cells import Bits, Unsupported, concatenate, constant, resize, text_of, value_of

# A type in slang's tree.
Type = Any

_REAL_WIDTH = 64
_STRING_WIDTH = 8 * 1024

REAL_OPERATORS: dict[BinaryOperator, Callable[[Any, Any], Any]] = {
    BinaryOperator.Add: operator.add,
    BinaryOperator.Subtract: operator.sub,
    BinaryOperator.Multiply: operator.mul,
    BinaryOperator.Divide: np.divide,
    BinaryOperator.Power: np.power,
    BinaryOperator.Equality: operator.eq,
    BinaryOperator.Inequality: operator.ne,
    BinaryOperator.LessThan: operator.lt,
    BinaryOperator.LessThanEqual: operator.le,
    BinaryOperator.GreaterThan: operator.gt,
    BinaryOperator.GreaterThanEqual: operator.ge,
}
_MATH_NAMES = (
    "exp sqrt floor ceil sin cos tan asin acos atan atan2 hypot sinh cosh tanh asinh acosh atanh log10 pow"
)
REAL_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"${name}": getattr(math, name) for name in _MATH_NAMES.split()},
    "$ln": math.log,
    "$itor": float,
    "$rtoi": math.trunc,
}


def width_of(kind: Type) -> int:
    """Return the bits in a value of this type. Raise `Unsupported` if it has no fixed size."""
    if kind.isIntegral:
        return int(kind.bitWidth)
    kind = kind.canonicalType
    if kind.isFloating:
        return _REAL_WIDTH
    if kind.isString:
        return _STRING_WIDTH
    if kind.kind is SymbolKind.FixedSizeUnpackedArrayType:
        return int(kind.range.width) * width_of(kind.elementType)
    if kind.isUnpackedStruct:
        return sum(width_of(each.type) for each in fields_of(kind))
    raise Unsupported(f"a value of the type {kind!s:.60} cannot be synthesised; use a type of fixed size")


def fields_of(kind: Type) -> list[Any]:
    """Return the fields of a struct, most significant first."""
    return [each for each in kind.canonicalType if each.kind is SymbolKind.Field]


def dimensions_of(kind: Type) -> list[Any]:
    """The range of each unpacked dimension, outermost first."""
    ranges = []
    kind = kind.canonicalType
    while kind.kind is SymbolKind.FixedSizeUnpackedArrayType:
        ranges.append(kind.range)
        kind = kind.elementType.canonicalType
    return ranges


def indices_of(declared: Any) -> range:
    """The indices of a dimension, from left to right."""
    step = 1 if declared.left < declared.right else -1
    return range(declared.left, declared.right + step, step)


def integer_bits(value: SVInt) -> Bits:
    """Return the bits of one of slang's integers, which may include x and z."""
    if not value.hasUnknown:
        return constant(int(value), value.bitWidth)
    return resize(tuple(reversed(value.toString(LiteralBase.Binary, False))), value.bitWidth)


def constant_bits(value: ConstantValue) -> Bits | None:
    """Return the bits of a constant that slang has evaluated, or None if it found no value."""
    held = value.value
    if isinstance(held, SVInt):
        return integer_bits(held)
    if isinstance(held, float):
        return real_bits(held)
    if isinstance(held, str):
        return constant(int.from_bytes(held.encode()), _STRING_WIDTH)
    if isinstance(held, list):
        parts = [constant_bits(each) for each in reversed(held)]
        return None if None in parts else concatenate(part for part in parts if part)
    return None


def constant_value(bits: Bits, kind: Type) -> ConstantValue | None:
    """Return `bits` as a constant for slang, or None unless they are a constant integer or string."""
    digits = text_of(bits)
    if digits is None:
        return None
    if kind.isIntegral:
        sign = "s" if kind.isSigned else ""
        return ConstantValue(SVInt(f"{len(digits)}'{sign}b{digits[::-1]}"))
    return ConstantValue(string_of(bits)) if kind.isString else None


def string_of(bits: Bits) -> str:
    """Return the text that constant bits hold."""
    value = value_of(bits)
    if value is None:
        raise Unsupported("this text is not constant; make it a literal or a parameter")
    return value.to_bytes(-(-len(bits) // 8)).replace(b"\0", b"").decode(errors="replace")


def real_bits(value: float) -> Bits:
    """Return the bits of a real."""
    return constant(int.from_bytes(struct.pack(">d", value)), _REAL_WIDTH)


def apply_to_reals(function: Callable[..., Any], operands: list[tuple[Bits, Type]], result: Type) -> Bits:
    """`function` of constant operands, real or integer. An integer result has ties rounded outwards."""
    numbers: list[Any] = []
    for bits, kind in operands:
        value = value_of(bits, kind.isIntegral and kind.isSigned)
        if value is None:
            raise Unsupported("real arithmetic on a signal cannot be synthesised; use it only on constants")
        numbers.append(struct.unpack(">d", value.to_bytes(8))[0] if kind.isFloating else value)
    try:
        with np.errstate(all="ignore"):
            number = function(*numbers)
            if result.isFloating:
                return real_bits(float(np.float32(number) if result.bitWidth == 32 else number))
        whole = math.trunc(float(number))
    except (ArithmeticError, ValueError):
        raise Unsupported("this real arithmetic has no finite result; check its operands") from None
    if abs(float(number) - whole) >= 0.5:
        whole += 1 if number > 0 else -1
    return constant(whole, width_of(result))
