"""Arithmetic of any width, from the graph's operations on words.

Operands are equally wide, unsigned unless stated, and results wrap to that width.
"""

from typing import Literal

from hwnn.verify.limbs import LIMB
from hwnn.verify.native.graph import (
    MAX_WORD,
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


def trim(bits: Bits) -> Bits:
    """Without leading zeros."""
    width = len(bits)
    while width and not bits[width - 1]:
        width -= 1
    return bits[:width]


def _signed_width(bits: Bits) -> int:
    width = len(bits)
    while width > 1 and bits[width - 1] == bits[width - 2] and not is_pending(bits[width - 1]):
        width -= 1
    return width


def _settled(graph: Graph, a: Bits, b: Bits) -> int:
    """How many low columns are worked out. A sum's or product's low bits need no higher ones."""
    if not graph.unravelling:
        return len(a)
    return next((index for index in range(len(a)) if is_pending(a[index]) or is_pending(b[index])), len(a))


def add(graph: Graph, a: Bits, b: Bits, operation: Literal["add", "sub"] = "add") -> Bits:
    width = len(a)
    if (settled := _settled(graph, a, b)) < width:
        return add(graph, a[:settled], b[:settled], operation) + (PENDING,) * (width - settled)
    if not any(b):
        return a
    if operation == "add" and not any(map(min, a, b)):
        return tuple(map(max, a, b))
    if max(a) < 2 and max(b) < 2:
        x, y = value_of(a) or 0, value_of(b) or 0
        return constant(x + y if operation == "add" else x - y, width)
    if width == 1:
        return graph.xor(a, b)
    unsigned = not a[-1] and not b[-1]
    needed = 1 + (max(len(trim(a)), len(trim(b))) if unsigned else max(_signed_width(a), _signed_width(b)))
    a, b = a[:needed], b[:needed]
    if len(a) <= MAX_WORD:
        total = graph.node(operation, len(a), a, b)
    else:
        total, carry = (), 0
        for piece in pieces(len(a)):
            part = add(graph, (*a[piece], 0), (*b[piece], 0), operation)
            part = add(graph, part, resize((carry,), len(part)), operation)
            total, carry = total + part[:-1], part[-1]
    return resize(total, width, signed=not unsigned or operation == "sub")


def negate_if(graph: Graph, condition: int, a: Bits) -> Bits:
    return graph.select(condition, add(graph, (0,) * len(a), a, "sub"), a) if condition else a


def multiply(graph: Graph, a: Bits, b: Bits) -> Bits:
    width = len(a)
    if (settled := _settled(graph, a, b)) < width:
        return multiply(graph, a[:settled], b[:settled]) + (PENDING,) * (width - settled)
    if value_of(a) is not None:
        a, b = b, a
    if (factor := value_of(b)) is not None:
        if (other := value_of(a)) is not None or factor == 0:
            return constant(factor * (other or 0), width)
        if factor.bit_count() == 1:
            return ((0,) * (factor.bit_length() - 1) + a)[:width]
    unsigned = not a[-1] and not b[-1]
    needed = len(trim(a)) + len(trim(b)) if unsigned else _signed_width(a) + _signed_width(b)
    a, b = a[:needed], b[:needed]
    if len(a) <= MAX_WORD:
        return resize(graph.node("mul", len(a), a, b), width, signed=not unsigned)
    total = (0,) * len(a)
    for left in pieces(len(a)):
        for right in pieces(len(a) - left.start, LIMB):
            part = multiply(graph, resize(a[left], MAX_WORD), resize(b[right], MAX_WORD))
            total = add(graph, total, resize((0,) * (left.start + right.start) + part, len(a)))
    return resize(total, width, signed=not unsigned)


def divide(graph: Graph, a: Bits, b: Bits) -> tuple[Bits, Bits]:
    """The quotient and remainder. They mean nothing when `b` is zero."""
    width, needed = len(a), max(len(trim(a)), len(trim(b)), 1)
    a, b = a[:needed], b[:needed]
    if (divisor := value_of(b)) and divisor.bit_count() == 1:
        quotient, remainder = a[divisor.bit_length() - 1 :], a[: divisor.bit_length() - 1]
    elif 1 < needed <= MAX_WORD:
        b = (
            b[0] if divisor else graph.or_(b[:1], (graph.any(b) ^ 1,))[0],
            *b[1:],
        )  # Processors trap on zero.
        quotient, remainder = graph.node("udiv", needed, a, b), graph.node("urem", needed, a, b)
    else:
        b = trim(b)
        quotient, remainder = (), (0,) * len(b)
        for bit in reversed(a):
            trial = add(graph, (bit, *remainder, 0), (*b, 0, 0), "sub")
            remainder = graph.select(trial[-1], (bit, *remainder)[: len(b)], trial[: len(b)])
            quotient = (trial[-1] ^ 1, *quotient)
    return resize(quotient, width), resize(remainder, width)


def less(graph: Graph, a: Bits, b: Bits, signed: bool = False) -> int:
    if signed:
        needed = max(_signed_width(a), _signed_width(b))
        a, b = (bits[: needed - 1] + invert(bits[needed - 1 : needed]) for bits in (a, b))
    while a and a[-1] == b[-1] and not is_pending(a[-1]):
        a, b = a[:-1], b[:-1]
    if not any(b) or (a[-1], b[-1]) == (1, 0):
        return 0
    if (a[-1], b[-1]) == (0, 1):
        return 1
    if len(a) > MAX_WORD:
        return add(graph, (*a, 0), (*b, 0), "sub")[-1]
    return graph.node("ult", 1, a, b)[0]


def shift(graph: Graph, operation: Literal["shl", "lshr"], a: Bits, amount: Bits, width: int) -> Bits:
    """The low `width` bits of `a`, moved by an unsigned `amount` of any width, with zeros let in."""
    a = resize(a, width) if operation == "shl" else trim(a)
    useful = max(len(a) - 1, 0).bit_length()
    too_far, amount = graph.any(amount[useful:]), trim(amount[:useful])
    whole_words = any(graph.nodes[bit // PENDING].width > 1 for bit in a + amount)
    one_gate = width == 1 and value_of(a) is not None and sum(bit > 1 for bit in amount) <= 2
    if (
        value_of(amount) is None
        and len(a) <= MAX_WORD
        and whole_words
        and not one_gate
        and not graph.unravelling
    ):
        a = graph.node(operation, len(a), a, resize(amount, len(a)))
    else:
        for power, bit in reversed(list(enumerate(amount))):
            step = 1 << power
            kept = width if operation == "shl" else min(len(a), width + step - 1)
            moved = (0,) * step + a if operation == "shl" else a[step:]
            a = graph.select(bit, resize(moved, kept), a[:kept])
    return graph.select(too_far, (0,) * width, resize(a, width))
