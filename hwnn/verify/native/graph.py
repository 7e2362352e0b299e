"""The word-level graph: logic as operations on at most 64 bits, with constant folding and structural hashing.

An operand is a tuple of single bits, least significant first. Like a literal of an and-inverter graph, a bit
is one integer, `node << NODE_SHIFT | position << 1 | inverted`. So slices, concatenations, constants and
inversions need no nodes, and cancel by themselves, across modules too.

Node 0 is zero, so the bits 0 and 1 are those constants. These idioms are written out throughout the
simulator, as a call for each would slow every build:

=====================  ===========================================
``bit < 2``            The bit is constant.
``bit & 1``            The bit is inverted.
``bit ^ 1``            Its complement.
``bit & ~1``           The bit without its inversion.
``x | 1 == y | 1``     The two bits are equal or complementary.
``bit >> NODE_SHIFT``  The number of the node that it comes from.
=====================  ===========================================
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

from hwnn.verify.packing import LIMB

Bits = tuple[int, ...]
Operation = Literal[
    "add", "sub", "mul", "udiv", "urem", "shl", "lshr", "and", "or", "xor", "select", "eq", "ult", "parity",
    "sum", "read", "input", "register", "refused", "constant",
]  # fmt: skip

MAX_WORD = 64
NODE_SHIFT = 7
# The bit of node 1 stands for a bit that is not known yet, while `Graph.in_loop` is set.
PENDING = 1 << NODE_SHIFT


class Node(NamedTuple):
    """One operation, whose result has `width` bits.

    Operations that are named as in LLVM mean the same, and take two operands of equal width. The others are:

    ============  ==========================  ===========================================================
    Operation     `operands`                  `detail`
    ============  ==========================  ===========================================================
    ``select``    if set, if clear, one bit
    ``parity``    a word
    ``sum``       unsigned terms              a tuple with a factor per term, and a constant to add
    ``read``      the index of a word         the `Memory`, and the index of a limb
    ``input``                                 the port's name, and the index of a limb
    ``register``                              the `Register`
    ``refused``                               a function that returns why the bit cannot be simulated
    ============  ==========================  ===========================================================
    """

    operation: Operation
    width: int
    operands: tuple[Bits, ...] = ()
    detail: Any = None


def is_pending(bit: int) -> bool:
    """Return whether a bit is `PENDING` or its complement."""
    return bit | 1 == PENDING | 1


def bits_of(number: int, width: int) -> Bits:
    """Return the low `width` bits of the node with this number."""
    first = number << NODE_SHIFT
    return tuple(range(first, first + 2 * width, 2))


def position(bit: int) -> int:
    """Return a bit's position within its node."""
    return (bit >> 1) & (MAX_WORD - 1)


def sources(operands: tuple[Bits, ...]) -> dict[int, None]:
    """Return the numbers of the nodes that these bits come from, as an ordered set."""
    return {bit >> NODE_SHIFT: None for bits in operands for bit in bits}


def constant(value: int, width: int) -> Bits:
    """Return the low `width` bits of `value` in two's complement."""
    return tuple((value >> index) & 1 for index in range(width))


def value_of(bits: Bits) -> int | None:
    """Return the unsigned value of `bits`, or None unless they are all constant."""
    if max(bits, default=0) > 1:
        return None
    return int("".join(map(str, reversed(bits))) or "0", 2)


def mask_of(flags: Iterable[int]) -> int:
    """Return the number with a 1 wherever `flags` is not 0. For bits, it is their largest value."""
    return sum(1 << index for index, flag in enumerate(flags) if flag)


def invert(bits: Bits) -> Bits:
    """Return the complement of each bit."""
    return tuple([bit ^ 1 for bit in bits])


def resize(bits: Bits, width: int, signed: bool = False) -> Bits:
    """Truncate `bits` to `width`, or extend them with zeros or, if `signed`, with their sign."""
    extension = bits[-1] if signed and bits else 0
    return bits[:width] + (extension,) * (width - len(bits))


def pieces(width: int, size: int = 0) -> list[slice]:
    """Cut `width` bits into slices of `size`. By default, a word stays whole, and more is cut into limbs."""
    size = size or (MAX_WORD if width <= MAX_WORD else LIMB)
    return [slice(start, min(start + size, width)) for start in range(0, width, size)]


class Graph:
    """A graph under construction, in which equal operations on equal operands share one node.

    The methods for logic take operands of any one width, fold constants, and return the result's bits.
    `hwnn.verify.native.arithmetic` does the same for arithmetic.

    Attributes
    ----------
    nodes : list of Node
        The nodes by number, each after its operands.
    in_loop : bool
        Set while a loop of cells is being lowered. Operands may then be `PENDING`, and so is whatever depends
        on those. Logic is built a bit at a time, so that the other bits make progress.
    """

    def __init__(self) -> None:
        self.nodes = [Node("constant", 1), Node("constant", 1)]
        self.in_loop = False
        self._bits_by_node: dict[Node, Bits] = {}

    def node(self, operation: Operation, width: int, *operands: Bits, detail: Any = None) -> Bits:
        """Return the bits of this node, which is added unless it exists. Nothing is folded."""
        if self.in_loop and any(is_pending(bit) for bits in operands for bit in bits):
            return (PENDING,) * width
        node = Node(operation, width, operands, detail)
        bits = self._bits_by_node.get(node)
        if bits is None:
            bits = bits_of(len(self.nodes), width)
            self._bits_by_node[node] = bits
            self.nodes.append(node)
        return bits

    def refuse(self, width: int, reason: Callable[[], str]) -> Bits:
        """Return bits that cannot be simulated, which is an error only if an output needs them."""
        # A new `partial` makes each bit a node of its own. Otherwise two of them could cancel.
        return tuple(self.node("refused", 1, detail=partial(reason))[0] for _ in range(width))

    def and_(self, a: Bits, b: Bits) -> Bits:
        """Return `a & b`."""
        return self._bitwise("and", list(map(_fold_and, a, b)), a, b)

    def or_(self, a: Bits, b: Bits) -> Bits:
        """Return `a | b`."""
        complements = [_fold_and(x ^ 1, y ^ 1) for x, y in zip(a, b, strict=True)]
        return self._bitwise("or", [None if bit is None else bit ^ 1 for bit in complements], a, b)

    def xor(self, a: Bits, b: Bits) -> Bits:
        """Return `a ^ b`."""
        folded: list[int | None] = []
        for x, y in zip(a, b, strict=True):
            can_fold = x < 2 or y < 2 or (x | 1 == y | 1 and not is_pending(x))
            folded.append(x ^ y if can_fold else None)
        return self._bitwise("xor", folded, a, b)

    def select(self, condition: int, chosen: Bits, otherwise: Bits) -> Bits:
        """Return `condition ? chosen : otherwise`."""
        if condition & 1:
            return self.select(condition ^ 1, otherwise, chosen)
        if condition == 0:
            return otherwise
        folded: list[int | None] = []
        for x, y in zip(chosen, otherwise, strict=True):
            if x == y:
                folded.append(x)
            elif x < 2 and y < 2:
                folded.append(condition ^ y)
            else:
                folded.append(None)
        return self._bitwise("select", folded, chosen, otherwise, (condition,))

    def _bitwise(self, operation: Operation, folded: list[Any], a: Bits, b: Bits, *condition: Bits) -> Bits:
        """Replace each None in `folded` with the operation on that column of `a` and `b`."""
        if None not in folded:
            return tuple(folded)
        if len(folded) == 1:
            return (self._gate(operation, a[0], b[0], *condition),)
        columns: dict[tuple[int, int], int] = {}  # The first column that holds each pair of bits.
        for column, bit in enumerate(folded):
            if bit is None:
                columns.setdefault((a[column], b[column]), column)
        if self.in_loop or _is_scattered(columns):
            results = {(x, y): self._gate(operation, x, y, *condition) for x, y in columns}
        else:
            span = _span(columns)
            word: Bits = ()
            for piece in pieces(span.stop - span.start):
                word += self.node(
                    operation, piece.stop - piece.start, a[span][piece], b[span][piece], *condition
                )
            results = {pair: word[column - span.start] for pair, column in columns.items()}
        return tuple([results[x, y] if bit is None else bit for bit, x, y in zip(folded, a, b, strict=True)])

    def _gate(self, operation: Operation, x: int, y: int, *condition: Bits) -> int:
        """Return one bit of logic, in a canonical form so that equal gates are shared."""
        if operation == "select":
            return self._select_gate(condition[0][0], x, y)
        x, y = sorted((x, y))
        if operation == "xor":
            return self._xor_gate(x, y)
        is_and = operation == "and"
        factored = self._factor_or(x ^ 1, y ^ 1) if is_and else self._factor_or(x, y)
        if factored is not None:
            return factored ^ 1 if is_and else factored
        if x & y & 1:  # De Morgan's laws leave at most one operand inverted.
            return self.node("or" if is_and else "and", 1, (x ^ 1,), (y ^ 1,))[0] ^ 1
        return self.node(operation, 1, (x,), (y,))[0]

    def _select_gate(self, condition: int, x: int, y: int) -> int:
        if x ^ y == 1:
            return self.xor((condition,), (y,))[0]
        if x < 2:
            return self.and_((condition ^ 1,), (y ^ x,))[0] ^ x
        if y < 2:
            return self.and_((condition,), (x ^ y,))[0] ^ y
        inverted = x & 1
        return self.node("select", 1, (x ^ inverted,), (y ^ inverted,), (condition,))[0] ^ inverted

    def _xor_gate(self, earlier: int, later: int) -> int:
        node = self.nodes[later >> NODE_SHIFT]
        if node.operation == "xor" and node.width == 1 and (earlier & ~1,) in node.operands:
            (first,), (second,) = node.operands
            return first ^ second ^ earlier ^ (later & 1)  # p ^ (p ^ q) is q.
        inverted = (earlier ^ later) & 1
        return self.node("xor", 1, (earlier & ~1,), (later & ~1,))[0] ^ inverted

    def _factor_or(self, x: int, y: int) -> int | None:
        """Return `x | y` as `c & (p ^ ~q)` if `x` is `c & p & q` and `y` is `c & ~p & ~q`, and else None."""
        if self.in_loop:
            return None
        first = self._conjuncts(x)
        if len(first) < 2:
            return None
        second = self._conjuncts(y)
        differing = sorted(first - second)
        if len(differing) != 2 or second - first != {bit ^ 1 for bit in differing}:
            return None
        p, q = differing
        product = self.xor((p,), (q ^ 1,))
        for bit in sorted(first & second):
            product = self.and_(product, (bit,))
        return product[0]

    def _conjuncts(self, bit: int, depth: int = 2) -> set[int]:
        """Return bits whose AND is `bit`, looking through `depth` levels of gates."""
        node = self.nodes[bit >> NODE_SHIFT]
        inverted = bit & 1
        if not depth or node.width != 1 or node.operation != ("or" if inverted else "and"):
            return {bit}
        (x,), (y,) = node.operands
        return self._conjuncts(x ^ inverted, depth - 1) | self._conjuncts(y ^ inverted, depth - 1)

    def any(self, bits: Sequence[int]) -> int:
        """Return the bit `|bits`."""
        return self.equal(tuple(bits), (0,) * len(bits)) ^ 1

    def equal(self, a: Bits, b: Bits) -> int:
        """Return the bit `a == b`."""
        columns: dict[tuple[int, int], int] = {}
        for column, (x, y) in enumerate(zip(a, b, strict=True)):
            if x ^ y == 1 and not is_pending(x):
                return 0
            if x != y or is_pending(x):
                columns.setdefault((x, y), column)
        if _is_scattered(columns):
            tests = [self.xor((x,), (y ^ 1,)) for x, y in columns]
        else:
            span = _span(columns)
            tests = [
                self.node("eq", 1, a[span][piece], b[span][piece]) for piece in pieces(span.stop - span.start)
            ]
        result: Bits = (1,)
        for test in tests:
            result = self.and_(result, test)
        return result[0]

    def parity(self, bits: Bits) -> int:
        """Return the bit `^bits`."""
        result: Bits = (0,)
        for piece in pieces(len(bits)):
            result = self.xor(result, self.node("parity", 1, bits[piece]) if len(bits) > 1 else bits)
        return result[0]


def _fold_and(x: int, y: int) -> int | None:
    """Return `x & y` if that needs no gate, and else None."""
    if x == 0 or y == 0:
        return 0
    if x == 1 or x == y:
        return y
    if y == 1:
        return x
    return 0 if x ^ y == 1 and not is_pending(x) else None


def _span(columns: dict[tuple[int, int], int]) -> slice:
    return slice(min(columns.values()), max(columns.values()) + 1)


def _is_scattered(columns: dict[tuple[int, int], int]) -> bool:
    """Return whether the bits come from so many slices that gathering words costs more than a gate each."""
    column_of = {bit & ~1: column for pair, column in columns.items() for bit in pair if bit > 1}
    slices = {(bit >> NODE_SHIFT, position(bit) - column) for bit, column in column_of.items()}
    return 2 * len(column_of) <= 3 * len(slices)
