"""Logic as a graph of operations on at most 64 bits, whose operands are tuples of single bits.

A bit is an integer that names a node, a position in it, and whether it is inverted. So slices,
concatenations, constants and inversions cost nothing and cancel by themselves, across modules too.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

from hwnn.verify.limbs import LIMB

Bits = tuple[int, ...]
Operation = Literal[
    "add", "sub", "mul", "udiv", "urem", "shl", "lshr", "and", "or", "xor", "select", "eq", "ult", "parity",
    "sum", "read", "input", "register", "refused", "constant",
]  # fmt: skip

MAX_WORD = 64
# A bit is `node << NODE_SHIFT | position << 1 | inverted`. Node 0 is zero, so 0 and 1 are constants.
NODE_SHIFT = 7
# Stands for a bit that is not worked out yet, while a word-level loop is being unravelled.
PENDING = 1 << NODE_SHIFT


class Node(NamedTuple):
    operation: Operation
    width: int
    operands: tuple[Bits, ...] = ()
    detail: Any = None


def is_pending(bit: int) -> bool:
    return bit | 1 == PENDING | 1


def bits_of(number: int, width: int) -> Bits:
    first = number << NODE_SHIFT
    return tuple(range(first, first + 2 * width, 2))


def position(bit: int) -> int:
    return bit >> 1 & MAX_WORD - 1


def sources(operands: tuple[Bits, ...]) -> dict[int, None]:
    """The numbers of the nodes that these bits come from, in order."""
    return {bit >> NODE_SHIFT: None for bits in operands for bit in bits}


def constant(value: int, width: int) -> Bits:
    return tuple(value >> place & 1 for place in range(width))


def value_of(bits: Bits) -> int | None:
    """The unsigned value of `bits`, if they are all constant."""
    return int("".join(map(str, reversed(bits))) or "0", 2) if max(bits, default=0) < 2 else None


def all_set(bits: Bits) -> int:
    """The largest unsigned value that `bits` could have."""
    return sum(1 << place for place, bit in enumerate(bits) if bit)


def invert(bits: Bits) -> Bits:
    return tuple([bit ^ 1 for bit in bits])


def resize(bits: Bits, width: int, signed: bool = False) -> Bits:
    return bits[:width] + (bits[-1] if signed and bits else 0,) * (width - len(bits))


def pieces(width: int, size: int = 0) -> list[slice]:
    """Cuts into `size` bits. By default, a value that fits a word stays whole, and others are limbs."""
    size = size or (MAX_WORD if width <= MAX_WORD else LIMB)
    return [slice(start, min(start + size, width)) for start in range(0, width, size)]


class Graph:
    """Nodes, each made once. `unravelling` is set while operands may be PENDING."""

    def __init__(self) -> None:
        self.nodes = [Node("constant", 1), Node("constant", 1)]
        self.unravelling = False
        self._known: dict[Node, Bits] = {}

    def node(self, operation: Operation, width: int, *operands: Bits, detail: Any = None) -> Bits:
        if self.unravelling and any(is_pending(bit) for bits in operands for bit in bits):
            return (PENDING,) * width
        node = Node(operation, width, operands, detail)
        bits = self._known.get(node)
        if bits is None:
            bits = self._known[node] = bits_of(len(self.nodes), width)
            self.nodes.append(node)
        return bits

    def refuse(self, width: int, reason: Callable[[], str]) -> Bits:
        """Bits that cannot be simulated. That is an error only if an output turns out to need them.

        Each is a node of its own, or two of them could cancel.
        """
        return tuple(self.node("refused", 1, detail=partial(reason))[0] for _ in range(width))

    def and_(self, a: Bits, b: Bits) -> Bits:
        return self._bitwise("and", list(map(_fold_and, a, b)), a, b)

    def or_(self, a: Bits, b: Bits) -> Bits:
        folded = [_fold_and(x ^ 1, y ^ 1) for x, y in zip(a, b, strict=True)]
        return self._bitwise("or", [bit if bit is None else bit ^ 1 for bit in folded], a, b)

    def xor(self, a: Bits, b: Bits) -> Bits:
        folded = [
            x ^ y if x < 2 or y < 2 or PENDING + 1 < x | 1 == y | 1 else None
            for x, y in zip(a, b, strict=True)
        ]
        return self._bitwise("xor", folded, a, b)

    def select(self, condition: int, chosen: Bits, otherwise: Bits) -> Bits:
        if condition & 1:
            condition, chosen, otherwise = condition ^ 1, otherwise, chosen
        if condition == 0:
            return otherwise
        folded = [
            x if x == y else condition ^ y if x | y == 1 else None
            for x, y in zip(chosen, otherwise, strict=True)
        ]
        return self._bitwise("select", folded, chosen, otherwise, (condition,))

    def _bitwise(self, operation: Operation, folded: list[Any], a: Bits, b: Bits, *condition: Bits) -> Bits:
        """Fill the gaps in `folded` with the operation on those columns of `a` and `b`."""
        if None not in folded:
            return tuple(folded)
        if len(folded) == 1:
            return (self._gate(operation, a[0], b[0], *condition),)
        columns: dict[tuple[int, int], int] = {}
        for place, bit in enumerate(folded):
            if bit is None:
                columns.setdefault((a[place], b[place]), place)
        if self.unravelling or _scattered(columns):
            made = {(x, y): self._gate(operation, x, y, *condition) for x, y in columns}
        else:
            start, stop = min(columns.values()), max(columns.values()) + 1
            word: Bits = ()
            for piece in pieces(stop - start):
                x, y = a[start:stop][piece], b[start:stop][piece]
                word += self.node(operation, len(x), x, y, *condition)
            made = {column: word[place - start] for column, place in columns.items()}
        return tuple([made[x, y] if bit is None else bit for bit, x, y in zip(folded, a, b, strict=True)])

    def _gate(self, operation: Operation, x: int, y: int, *condition: Bits) -> int:
        """One bit of logic, in a standard form so that equal gates are shared."""
        if operation == "select":
            (chooser,) = condition[0]
            if x ^ y == 1:
                return self.xor((chooser,), (y,))[0]
            if x < 2:
                return self.and_((chooser ^ 1,), (y ^ x,))[0] ^ x
            if y < 2:
                return self.and_((chooser,), (x ^ y,))[0] ^ y
            return self.node("select", 1, (x & ~1,), (y ^ x & 1,), *condition)[0] ^ x & 1
        x, y = min(x, y), max(x, y)
        if operation == "xor":
            later = self.nodes[y >> NODE_SHIFT]
            if later[:2] == ("xor", 1) and (x & ~1,) in later.operands:
                (first,), (second,) = later.operands
                return first ^ second ^ x ^ y & 1
            return self.node("xor", 1, (x & ~1,), (y & ~1,))[0] ^ (x ^ y) & 1
        if (factored := self._factor(*((x, y) if operation == "or" else (x ^ 1, y ^ 1)))) is not None:
            return factored ^ (operation == "and")
        if x & y & 1:
            return self.node("or" if operation == "and" else "and", 1, (x ^ 1,), (y ^ 1,))[0] ^ 1
        return self.node(operation, 1, (x,), (y,))[0]

    def _factor(self, x: int, y: int) -> int | None:
        """`x | y` in fewer gates, if they are products that differ only in the sense of two bits."""
        if self.unravelling or len(first := self._literals(x)) < 2:
            return None
        second = self._literals(y)
        own = sorted(first - second)
        if len(own) != 2 or second - first != {bit ^ 1 for bit in own}:
            return None
        product = self.xor((own[0],), (own[1] ^ 1,))
        for bit in sorted(first & second):
            product = self.and_(product, (bit,))
        return product[0]

    def _literals(self, bit: int, depth: int = 2) -> set[int]:
        """Bits whose AND is `bit`."""
        node = self.nodes[bit >> NODE_SHIFT]
        if not depth or node.width != 1 or node.operation != ("or" if bit & 1 else "and"):
            return {bit}
        (x,), (y,) = node.operands
        return self._literals(x ^ bit & 1, depth - 1) | self._literals(y ^ bit & 1, depth - 1)

    def any(self, bits: Sequence[int]) -> int:
        return self.equal(tuple(bits), (0,) * len(bits)) ^ 1

    def equal(self, a: Bits, b: Bits) -> int:
        columns: dict[tuple[int, int], int] = {}
        for place, (x, y) in enumerate(zip(a, b, strict=True)):
            if x ^ y == 1 and not is_pending(x):
                return 0
            if x != y or is_pending(x):
                columns.setdefault((x, y), place)
        if _scattered(columns):
            tests = [self.xor((x,), (y ^ 1,)) for x, y in columns]
        else:
            start, stop = min(columns.values()), max(columns.values()) + 1
            a, b = a[start:stop], b[start:stop]
            tests = [self.node("eq", 1, a[piece], b[piece]) for piece in pieces(stop - start)]
        result: Bits = (1,)
        for test in tests:
            result = self.and_(result, test)
        return result[0]

    def parity(self, bits: Bits) -> int:
        result: Bits = (0,)
        for piece in pieces(len(bits)):
            result = self.xor(result, self.node("parity", 1, bits[piece]) if len(bits) > 1 else bits)
        return result[0]


def _fold_and(x: int, y: int) -> int | None:
    if x == 1 or y == 1 or x == y:
        return max(x, y) if x and y else 0
    return 0 if x == 0 or y == 0 or (x ^ y == 1 and not is_pending(x)) else None


def _scattered(columns: dict[tuple[int, int], int]) -> bool:
    """Whether bits come from so many places that gathering them costs more than a gate each."""
    places = {bit & ~1: place for pair, place in columns.items() for bit in pair if bit > 1}
    slices = {(bit >> NODE_SHIFT, position(bit) - place) for bit, place in places.items()}
    return 2 * len(places) <= 3 * len(slices)
