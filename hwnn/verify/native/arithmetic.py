"""Multi-word arithmetic: operations of any width, built from the graph's operations on at most 64 bits.

Unless a function says otherwise, its operands are unsigned and equally wide, and its result wraps to that
width. Constants are folded, and zero or sign extension is kept out of the nodes, so that they stay narrow.
"""

from typing import Literal

from hwnn.verify.native.graph import (
    MAX_WORD,
    NODE_SHIFT,
    PENDING,
    Bits,
    Graph,
    constant,
    invert,
    is_pending,
    pieces,
    resize,
    value_of,
)
from hwnn.verify.packing import LIMB


def trim(bits: Bits) -> Bits:
    """Return `bits` without leading zeros."""
    width = len(bits)
    while width and not bits[width - 1]:
        width -= 1
    return bits[:width]


def _signed_width(bits: Bits) -> int:
    """Return the width of `bits` without sign extension."""
    width = len(bits)
    while width > 1 and bits[width - 1] == bits[width - 2] and not is_pending(bits[width - 1]):
        width -= 1
    return width


def _known_width(graph: Graph, a: Bits, b: Bits) -> int:
    """Count the low columns that are not pending. A sum's or product's low bits need no higher ones."""
    if graph.in_loop:
        for column in range(len(a)):
            if is_pending(a[column]) or is_pending(b[column]):
                return column
    return len(a)


def add(graph: Graph, a: Bits, b: Bits, operation: Literal["add", "sub"] = "add") -> Bits:
    """Return `a + b` or `a - b`."""
    width = len(a)
    known = _known_width(graph, a, b)
    if known < width:
        return add(graph, a[:known], b[:known], operation) + (PENDING,) * (width - known)
    if not any(b):
        return a
    if operation == "add" and not any(map(min, a, b)):  # Each column has a zero, so nothing carries.
        return tuple(map(max, a, b))
    if max(a) < 2 and max(b) < 2:
        x = value_of(a) or 0
        y = value_of(b) or 0
        return constant(x + y if operation == "add" else x - y, width)
    if width == 1:
        return graph.xor(a, b)
    unsigned = not a[-1] and not b[-1]
    needed = 1 + (max(len(trim(a)), len(trim(b))) if unsigned else max(_signed_width(a), _signed_width(b)))
    a = a[:needed]
    b = b[:needed]
    total = graph.node(operation, len(a), a, b) if len(a) <= MAX_WORD else _add_limbs(graph, a, b, operation)
    return resize(total, width, signed=not unsigned or operation == "sub")


def _add_limbs(graph: Graph, a: Bits, b: Bits, operation: Literal["add", "sub"]) -> Bits:
    total: Bits = ()
    carry = 0
    for limb in pieces(len(a)):
        part = add(graph, (*a[limb], 0), (*b[limb], 0), operation)
        part = add(graph, part, resize((carry,), len(part)), operation)
        total += part[:-1]
        carry = part[-1]
    return total


def negate_if(graph: Graph, condition: int, a: Bits) -> Bits:
    """Return `condition ? -a : a`."""
    if condition == 0:
        return a
    return graph.select(condition, add(graph, (0,) * len(a), a, "sub"), a)


def multiply(graph: Graph, a: Bits, b: Bits) -> Bits:
    """Return `a * b`."""
    width = len(a)
    known = _known_width(graph, a, b)
    if known < width:
        return multiply(graph, a[:known], b[:known]) + (PENDING,) * (width - known)
    if value_of(a) is not None and value_of(b) is None:
        return multiply(graph, b, a)
    factor = value_of(b)
    if factor is not None:
        if factor == 0:
            return (0,) * width
        other = value_of(a)
        if other is not None:
            return constant(factor * other, width)
        if factor.bit_count() == 1:
            return ((0,) * (factor.bit_length() - 1) + a)[:width]
    unsigned = not a[-1] and not b[-1]
    needed = len(trim(a)) + len(trim(b)) if unsigned else _signed_width(a) + _signed_width(b)
    a = a[:needed]
    b = b[:needed]
    product = graph.node("mul", len(a), a, b) if len(a) <= MAX_WORD else _multiply_limbs(graph, a, b)
    return resize(product, width, signed=not unsigned)


def _multiply_limbs(graph: Graph, a: Bits, b: Bits) -> Bits:
    """Long multiplication, in which the product of two limbs fills a word."""
    total = (0,) * len(a)
    for left in pieces(len(a)):
        for right in pieces(len(a) - left.start, LIMB):
            part = multiply(graph, resize(a[left], MAX_WORD), resize(b[right], MAX_WORD))
            shifted = (0,) * (left.start + right.start) + part
            total = add(graph, total, resize(shifted, len(a)))
    return total


def divide(graph: Graph, a: Bits, b: Bits) -> tuple[Bits, Bits]:
    """Return the quotient and remainder of `a / b`. They are arbitrary while `b` is zero."""
    width = len(a)
    needed = max(len(trim(a)), len(trim(b)), 1)
    a = a[:needed]
    b = b[:needed]
    divisor = value_of(b)
    if divisor and divisor.bit_count() == 1:
        power = divisor.bit_length() - 1
        quotient = a[power:]
        remainder = a[:power]
    elif 1 < needed <= MAX_WORD:
        if not divisor:  # Processors trap on division by zero, so zero becomes one.
            b = graph.or_(b[:1], (graph.any(b) ^ 1,)) + b[1:]
        quotient = graph.node("udiv", needed, a, b)
        remainder = graph.node("urem", needed, a, b)
    else:
        quotient, remainder = _divide_bits(graph, a, trim(b))
    return resize(quotient, width), resize(remainder, width)


def _divide_bits(graph: Graph, a: Bits, b: Bits) -> tuple[Bits, Bits]:
    """Restoring division, which finds one bit of the quotient per subtraction."""
    quotient: Bits = ()
    remainder = (0,) * len(b)
    for bit in reversed(a):
        shifted = (bit, *remainder)
        difference = add(graph, (*shifted, 0), (*b, 0, 0), "sub")
        borrow = difference[-1]
        remainder = graph.select(borrow, shifted[: len(b)], difference[: len(b)])
        quotient = (borrow ^ 1, *quotient)
    return quotient, remainder


def less(graph: Graph, a: Bits, b: Bits, signed: bool = False) -> int:
    """Return the bit `a < b`."""
    if signed:  # Inverting the sign bits gives offset binary, which is ordered as unsigned numbers are.
        needed = max(_signed_width(a), _signed_width(b))
        a, b = (bits[: needed - 1] + invert(bits[needed - 1 : needed]) for bits in (a, b))
    while a and a[-1] == b[-1] and not is_pending(a[-1]):
        a = a[:-1]
        b = b[:-1]
    if not any(b) or (a[-1], b[-1]) == (1, 0):
        return 0
    if (a[-1], b[-1]) == (0, 1):
        return 1
    if len(a) > MAX_WORD:
        return add(graph, (*a, 0), (*b, 0), "sub")[-1]
    return graph.node("ult", 1, a, b)[0]


def shift(graph: Graph, operation: Literal["shl", "lshr"], a: Bits, amount: Bits, width: int) -> Bits:
    """Return the low `width` bits of a logical shift of `a` by an unsigned `amount` of any width."""
    a = resize(a, width) if operation == "shl" else trim(a)
    amount_width = max(len(a) - 1, 0).bit_length()
    too_far = graph.any(amount[amount_width:])
    amount = trim(amount[:amount_width])
    if _suits_instruction(graph, a, amount, width):
        a = graph.node(operation, len(a), a, resize(amount, len(a)))
    else:  # A barrel shifter, which folds away where the amount is constant.
        for power, bit in reversed(list(enumerate(amount))):
            step = 1 << power
            kept = width if operation == "shl" else min(len(a), width + step - 1)
            shifted = (0,) * step + a if operation == "shl" else a[step:]
            a = graph.select(bit, resize(shifted, kept), a[:kept])
    return graph.select(too_far, (0,) * width, resize(a, width))


def _suits_instruction(graph: Graph, a: Bits, amount: Bits, width: int) -> bool:
    """Return whether one shift instruction is possible, and quicker than multiplexers."""
    if graph.in_loop or len(a) > MAX_WORD or value_of(amount) is not None:
        return False
    is_one_gate = width == 1 and value_of(a) is not None and sum(bit > 1 for bit in amount) <= 2
    return not is_one_gate and any(graph.nodes[bit >> NODE_SHIFT].width > 1 for bit in a + amount)
