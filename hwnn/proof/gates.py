"""Small truth tables as gates, in a standard shape.

Synthesis merges an adder's gates into LUTs with their neighbours. Taking each LUT apart into blocks that
share no input finds the sums and carries again.

The two ways in which a proof gives up.

Single-bit gates, in which both a design and its reference are written.

A literal is `node << 1 | inverted`. Node 0 is false, so the literals 0 and 1 are those constants.
A node's inputs always have lower numbers than it.
"""

import math
import time
from collections.abc import Container, Iterable, Iterator, Mapping, MutableMapping, Sequence
from functools import cache, reduce
from itertools import combinations, permutations, product
from typing import Literal, NamedTuple


class Unprovable(Exception):
    """The design may be right, but this kind of proof cannot show that. It holds the reason."""


class OutOfTime(Exception):
    """The deadline passed."""


class Deadline:
    def __init__(self, seconds: float = math.inf) -> None:
        self._end = time.monotonic() + seconds

    def check(self) -> None:
        if time.monotonic() >= self._end:
            raise OutOfTime


Bits = tuple[int, ...]
Kind = Literal["variable", "and", "xor", "choose", "majority"]

_GATES_A_CHECK = 1024


class Gate(NamedTuple):
    kind: Kind
    inputs: Bits = ()


class GateGraph:
    """Gates, each made once. XORs of the same signals are one node, however they are bracketed.

    Making gates, and all other work on them, stops at the `deadline`.
    """

    def __init__(self, deadline: Deadline | None = None) -> None:
        self.deadline = deadline or Deadline()
        self.gates = [Gate("variable")]
        self._nodes: dict[Gate, int] = {}
        self._parts: dict[int, frozenset[int]] = {}
        self._parities: dict[frozenset[int], int] = {}

    def variables(self, count: int) -> Bits:
        first = len(self.gates)
        self.gates += [Gate("variable")] * count
        return tuple(range(2 * first, 2 * len(self.gates), 2))

    def _gate(self, kind: Kind, *inputs: int) -> int:
        gate = Gate(kind, inputs)
        node = self._nodes.setdefault(gate, len(self.gates))
        if node == len(self.gates):
            self.gates.append(gate)
            if not node % _GATES_A_CHECK:
                self.deadline.check()
        return node << 1

    def and_(self, a: int, b: int) -> int:
        a, b = (a, b) if a < b else (b, a)
        if a == 1 or a == b:
            return b
        return 0 if a == 0 or a ^ b == 1 else self._gate("and", a, b)

    def or_(self, a: int, b: int) -> int:
        return self.and_(a ^ 1, b ^ 1) ^ 1

    def any(self, bits: Iterable[int]) -> int:
        return reduce(self.or_, bits, 0)

    def xor(self, a: int, b: int) -> int:
        if a < 2 or b < 2 or a | 1 == b | 1:
            return a ^ b
        inverted, a, b = (a ^ b) & 1, a & ~1, b & ~1
        parts = self._parts_of(a) ^ self._parts_of(b)
        if len(parts) == 1:
            return next(iter(parts)) ^ inverted
        if parts not in self._parities:
            self._parities[parts] = made = self._gate("xor", a, b)
            self._parts[made] = parts
        return self._parities[parts] ^ inverted

    def _parts_of(self, bit: int) -> frozenset[int]:
        """The gates and variables, none an XOR, that an uninverted literal is the parity of."""
        return self._parts.get(bit) or frozenset([bit])

    def unequal(self, a: int, b: int) -> int:
        """As `xor`. If most of their parts cancel it is built from the rest, which a solver would not see."""
        one, other = self._parts_of(a & ~1), self._parts_of(b & ~1)
        if len(one ^ other) < min(len(one), len(other)) / 4:
            return self.parity(sorted(one ^ other)) ^ (a ^ b) & 1
        return self.xor(a, b)

    def parity(self, bits: Iterable[int]) -> int:
        return reduce(self.xor, bits, 0)

    def differ(self, a: Iterable[int], b: Iterable[int]) -> int:
        return self.any(self.xor(x, y) for x, y in zip(a, b, strict=True))

    def choose(self, condition: int, chosen: int, otherwise: int) -> int:
        if condition & 1:
            condition, chosen, otherwise = condition ^ 1, otherwise, chosen
        if condition == 0 or chosen == otherwise:
            return otherwise
        if chosen ^ otherwise == 1:
            return self.xor(condition, otherwise)
        if chosen < 2:
            return self.and_(condition ^ 1, otherwise ^ chosen) ^ chosen
        if otherwise < 2:
            return self.and_(condition, chosen ^ otherwise) ^ otherwise
        inverted = chosen & 1
        return self._gate("choose", condition, chosen ^ inverted, otherwise ^ inverted) ^ inverted

    def select(self, condition: int, chosen: Iterable[int], otherwise: Iterable[int]) -> Bits:
        return tuple(self.choose(condition, x, y) for x, y in zip(chosen, otherwise, strict=True))

    def majority(self, *three: int) -> int:
        a, b, c = sorted(three)
        if a | 1 == b | 1 or b | 1 == c | 1:
            if b in (a, c):
                return b
            return c if a ^ b == 1 else a  # Opposites cancel, and the third decides.
        if a < 2:
            return self.and_(b ^ a, c ^ a) ^ a
        inverted = a & 1
        return self._gate("majority", a ^ inverted, b ^ inverted, c ^ inverted) ^ inverted

    def cone(self, literals: Iterable[int], cut: Container[int] = ()) -> list[int]:
        """The nodes that `literals` depend on, in order. Those in `cut` are its ends."""
        found = {0}
        waiting = [literal >> 1 for literal in literals]
        while waiting:
            if (node := waiting.pop()) not in found:
                found.add(node)
                if node not in cut:
                    waiting += [literal >> 1 for literal in self.gates[node].inputs]
        return sorted(found)[1:]

    def simulate(self, nodes: Iterable[int], values: MutableMapping[int, int]) -> None:
        """Add to `values` the gates among `nodes` that it lacks. A value's bits are so many trials."""
        values[0] = 0
        for node in nodes:
            if node not in values:
                kind, inputs = self.gates[node]
                a, b, *rest = [values[literal >> 1] ^ -(literal & 1) for literal in inputs]
                if kind == "and":
                    values[node] = a & b
                elif kind == "xor":
                    values[node] = a ^ b
                else:
                    (c,) = rest
                    values[node] = c ^ a & (b ^ c) if kind == "choose" else b ^ (a ^ b) & (b ^ c)


def value_of(literal: int, values: Mapping[int, int]) -> int:
    """It may be negative, which stands for ones above the trials."""
    return values[literal >> 1] ^ -(literal & 1)


def counting(variables: int) -> list[int]:
    """Values for so many variables, such that trial k spells k."""
    every = (1 << (1 << variables)) - 1
    return [every // ((1 << (1 << place)) + 1) << (1 << place) for place in range(variables)]


class LutGates(NamedTuple):
    """`output` is bit k of `table` when the `inputs` spell k."""

    output: int
    inputs: Bits
    table: int


def look_up(table: int, columns: Sequence[int]) -> int:
    """The table's output in each trial, given each input's."""
    rows = [-(table >> row & 1) for row in range(1 << len(columns))]
    for column in columns:
        rows = [low ^ column & (low ^ high) for low, high in zip(rows[::2], rows[1::2], strict=True)]
    return rows[0]


def build_lut(logic: GateGraph, table: int, inputs: Bits) -> int:
    count = len(inputs)
    if count < 2:
        return logic.choose(inputs[0], table >> 1, table & 1) if inputs else table
    if split := _block(table, count):
        inner, block, outer, rest = split
        made = build_lut(logic, block, tuple(inputs[place] for place in inner))
        return build_lut(logic, rest, (made, *(inputs[place] for place in outer)))
    if count == 3 and (flips := _majorities().get(table)):
        return logic.majority(*(bit ^ flip for bit, flip in zip(inputs, flips, strict=True)))
    order = _chooser_last(table, count)
    table, (*others, last) = _rearranged(table, order), (inputs[place] for place in order)
    high, low = (build_lut(logic, half, tuple(others)) for half in divmod(table, 1 << (1 << count - 1)))
    return logic.choose(last, high, low)


def _rearranged(table: int, order: Sequence[int]) -> int:
    """The same function, with input `order[k]` as input k."""
    columns = dict(zip(order, counting(len(order)), strict=True))
    return look_up(table, [columns[place] for place in sorted(order)]) & (1 << (1 << len(order))) - 1


def _subsets(count: int) -> Iterator[tuple[int, ...]]:
    return (subset for size in range(2, count) for subset in combinations(range(count), size))


@cache
def _block(table: int, count: int) -> tuple[tuple[int, ...], int, tuple[int, ...], int] | None:
    """The fewest inputs that act only through one bit, and its table; then the others, and the rest's."""
    for inner in _subsets(count):
        outer = tuple(place for place in range(count) if place not in inner)
        arranged, mask = _rearranged(table, inner + outer), (1 << (1 << len(inner))) - 1
        pieces = [arranged >> (row << len(inner)) & mask for row in range(1 << len(outer))]
        block = next((piece for piece in pieces if 0 < piece < mask), 0)
        codes = {block: 2, block ^ mask: 1, 0: 0, mask: 3}
        if codes.keys() >= set(pieces):
            return inner, block, outer, sum(codes[piece] << 2 * row for row, piece in enumerate(pieces))
    return None


@cache
def _majorities() -> dict[int, tuple[int, ...]]:
    """By its table, the inputs that a majority inverts."""
    return {
        look_up(0xE8, [column ^ -flip for column, flip in zip(counting(3), flips, strict=True)]) & 0xFF: flips
        for flips in product((0, 1), repeat=3)
    }


@cache
def _chooser_last(table: int, count: int) -> tuple[int, ...]:
    """An order of the inputs. If the function is a multiplexer, its condition is the last."""
    singles = {column ^ flip for column in counting(2) for flip in (0, 0xF)}
    orders = permutations(range(3)) if count == 3 else ()
    choosing = (order for order in orders if singles >= set(divmod(_rearranged(table, order), 16)))
    return next(choosing, tuple(range(count)))
