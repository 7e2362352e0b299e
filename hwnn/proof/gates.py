"""The gate graph, in which both a design and its reference are written.

It is an and-xor graph with structural hashing, extended with multiplexers and majority gates. A *literal* is
`node << 1 | inverted`. Node 0 is false, so the literals 0 and 1 are those constants. A gate's inputs always
have lower numbers than the gate, so numerical order is a topological order.

Simulation is bit-parallel: the value of a node is an integer with one bit per test pattern. A negative
integer has ones in all its higher bits, so `value ^ -1` inverts any number of patterns.

LUTs enter the graph by disjoint-support decomposition. Synthesis merges an adder's gates into LUTs with their
neighbours, and splitting each LUT into blocks that share no input recovers the sums and carries.
"""

import math
import time
from collections.abc import Container, Iterable, Mapping, MutableMapping, Sequence
from functools import cache, reduce
from itertools import combinations, permutations, product
from typing import Literal, NamedTuple

# The literals of a word, least significant first.
Bits = tuple[int, ...]
GateKind = Literal["variable", "and", "xor", "mux", "majority"]

# The truth tables of the gates that are not linear.
GATE_TABLES = {"and": 0x8, "majority": 0xE8, "mux": 0xD8}
_GATES_PER_DEADLINE_CHECK = 1024


class Unprovable(Exception):
    """The design may be right, but this kind of proof cannot show it. The message gives the reason."""


class OutOfTime(Exception):
    """A proof's deadline has passed."""


class Deadline:
    """The moment, `seconds` from now, at which a proof gives up."""

    def __init__(self, seconds: float = math.inf) -> None:
        self._end = time.monotonic() + seconds

    def check(self) -> None:
        """Raise `OutOfTime` if the deadline has passed."""
        if time.monotonic() >= self._end:
            raise OutOfTime


class Gate(NamedTuple):
    """A node and its input literals. A multiplexer's are its condition, then the arms for 1 and for 0."""

    kind: GateKind
    inputs: Bits = ()


class GateGraph:
    """A growing graph of gates. Its methods take and return literals, and fold constants.

    Equal gates are one node. So are XORs of the same signals, however they are bracketed.

    Attributes
    ----------
    gates : list of Gate
        The nodes, by number.
    deadline : Deadline
        Making gates, and all other work on the graph, raises `OutOfTime` once this has passed.
    """

    def __init__(self, deadline: Deadline | None = None) -> None:
        self.deadline = deadline or Deadline()
        self.gates = [Gate("variable")]
        self._nodes: dict[Gate, int] = {}
        self._leaves_by_xor: dict[int, frozenset[int]] = {}
        self._xor_by_leaves: dict[frozenset[int], int] = {}

    def variables(self, count: int) -> Bits:
        """Make `count` new free variables."""
        first = len(self.gates)
        self.gates += [Gate("variable")] * count
        return tuple(range(2 * first, 2 * len(self.gates), 2))

    def and_(self, a: int, b: int) -> int:
        if a > b:
            a, b = b, a
        if a == 1 or a == b:
            return b
        if a == 0 or a ^ b == 1:
            return 0
        return self._gate("and", a, b)

    def or_(self, a: int, b: int) -> int:
        return self.and_(a ^ 1, b ^ 1) ^ 1

    def xor(self, a: int, b: int) -> int:
        if a < 2 or b < 2 or a | 1 == b | 1:
            return a ^ b
        inverted = (a ^ b) & 1
        a &= ~1
        b &= ~1
        leaves = self._xor_leaves(a) ^ self._xor_leaves(b)
        if len(leaves) == 1:
            return next(iter(leaves)) ^ inverted
        if leaves not in self._xor_by_leaves:
            output = self._gate("xor", a, b)
            self._xor_by_leaves[leaves] = output
            self._leaves_by_xor[output] = leaves
        return self._xor_by_leaves[leaves] ^ inverted

    def cancelling_xor(self, a: int, b: int) -> int:
        """Return `a ^ b`, built from just the leaves that remain if most of theirs cancel.

        A SAT solver would not see that they cancel.
        """
        a_leaves = self._xor_leaves(a & ~1)
        b_leaves = self._xor_leaves(b & ~1)
        remaining = a_leaves ^ b_leaves
        if len(remaining) < min(len(a_leaves), len(b_leaves)) / 4:
            return self.parity(sorted(remaining)) ^ ((a ^ b) & 1)
        return self.xor(a, b)

    def mux(self, condition: int, if_true: int, if_false: int) -> int:
        if condition & 1:
            condition ^= 1
            if_true, if_false = if_false, if_true
        if condition == 0 or if_true == if_false:
            return if_false
        if if_true ^ if_false == 1:
            return self.xor(condition, if_false)
        if if_true < 2:
            return self.and_(condition ^ 1, if_false ^ if_true) ^ if_true
        if if_false < 2:
            return self.and_(condition, if_true ^ if_false) ^ if_false
        inverted = if_true & 1
        return self._gate("mux", condition, if_true ^ inverted, if_false ^ inverted) ^ inverted

    def majority(self, *inputs: int) -> int:
        """Return the majority of three inputs, which is a full adder's carry."""
        a, b, c = sorted(inputs)
        if a | 1 == b | 1 or b | 1 == c | 1:
            if b in (a, c):
                return b
            return c if a ^ b == 1 else a  # Opposites cancel, and the third decides.
        if a < 2:
            return self.and_(b ^ a, c ^ a) ^ a
        inverted = a & 1
        return self._gate("majority", a ^ inverted, b ^ inverted, c ^ inverted) ^ inverted

    def any(self, bits: Iterable[int]) -> int:
        return reduce(self.or_, bits, 0)

    def parity(self, bits: Iterable[int]) -> int:
        return reduce(self.xor, bits, 0)

    def miter(self, a: Iterable[int], b: Iterable[int]) -> int:
        """Return a literal that is true when the words `a` and `b` differ."""
        return self.any(self.xor(x, y) for x, y in zip(a, b, strict=True))

    def mux_word(self, condition: int, if_true: Iterable[int], if_false: Iterable[int]) -> Bits:
        return tuple(self.mux(condition, x, y) for x, y in zip(if_true, if_false, strict=True))

    def cone(self, literals: Iterable[int], cut: Container[int] = ()) -> list[int]:
        """Return the nodes in the fan-in cone of `literals`, in order. It ends at the nodes in `cut`."""
        found = {0}
        pending = [literal >> 1 for literal in literals]
        while pending:
            node = pending.pop()
            if node not in found:
                found.add(node)
                if node not in cut:
                    pending += [literal >> 1 for literal in self.gates[node].inputs]
        return sorted(found)[1:]

    def simulate(self, nodes: Iterable[int], values: MutableMapping[int, int]) -> None:
        """Add to `values` those of the `nodes` that it lacks. It must hold the variables that they read."""
        values[0] = 0
        for node in nodes:
            if node in values:
                continue
            kind, inputs = self.gates[node]
            a, b, *rest = [values[literal >> 1] ^ -(literal & 1) for literal in inputs]
            if kind == "and":
                values[node] = a & b
            elif kind == "xor":
                values[node] = a ^ b
            elif kind == "mux":
                values[node] = rest[0] ^ (a & (b ^ rest[0]))
            else:
                values[node] = b ^ ((a ^ b) & (b ^ rest[0]))

    def _gate(self, kind: GateKind, *inputs: int) -> int:
        gate = Gate(kind, inputs)
        node = self._nodes.setdefault(gate, len(self.gates))
        if node == len(self.gates):
            self.gates.append(gate)
            if not node % _GATES_PER_DEADLINE_CHECK:
                self.deadline.check()
        return node << 1

    def _xor_leaves(self, literal: int) -> frozenset[int]:
        """Return the literals, none of them an XOR, whose parity an uninverted `literal` is."""
        return self._leaves_by_xor.get(literal) or frozenset([literal])


def value_of(literal: int, values: Mapping[int, int]) -> int:
    """Return a literal's simulated value, given the `values` of nodes. It may be negative."""
    return values[literal >> 1] ^ -(literal & 1)


class LutFunction(NamedTuple):
    """A LUT: the literal `output` is bit k of `table` when the `inputs`, as a binary number, are k."""

    output: int
    inputs: Bits
    table: int


def table_mask(inputs: int) -> int:
    """Return the truth table, over so many inputs, that is always true."""
    return (1 << (1 << inputs)) - 1


def exhaustive_patterns(variables: int) -> list[int]:
    """Return a value for each of so many variables, such that pattern k sets them to the bits of k."""
    mask = table_mask(variables)
    return [mask // ((1 << (1 << index)) + 1) << (1 << index) for index in range(variables)]


def simulate_table(table: int, inputs: Sequence[int]) -> int:
    """Return the simulated value of a truth table's output, given those of its `inputs`."""
    rows = [-(table >> row & 1) for row in range(1 << len(inputs))]
    for value in inputs:
        rows = [low ^ (value & (low ^ high)) for low, high in zip(rows[::2], rows[1::2], strict=True)]
    return rows[0]


def build_lut(logic: GateGraph, table: int, inputs: Bits) -> int:
    """Build a truth table from gates in a standard shape, and return its output.

    What has no disjoint decomposition, and is not a majority, is split by Shannon expansion.
    """
    count = len(inputs)
    if count == 0:
        return table
    if count == 1:
        return logic.mux(inputs[0], table >> 1, table & 1)
    split = _decompose(table, count)
    if split:
        inner = build_lut(logic, split.inner_table, tuple(inputs[index] for index in split.inner_inputs))
        return build_lut(logic, split.outer_table, (inner, *(inputs[index] for index in split.outer_inputs)))
    if count == 3 and table in _majority_inversions():
        inversions = _majority_inversions()[table]
        return logic.majority(*(bit ^ inverted for bit, inverted in zip(inputs, inversions, strict=True)))
    order = _shannon_order(table, count)
    *others, condition = (inputs[index] for index in order)
    high, low = divmod(_permuted(table, order), table_mask(count - 1) + 1)
    if_true = build_lut(logic, high, tuple(others))
    if_false = build_lut(logic, low, tuple(others))
    return logic.mux(condition, if_true, if_false)


class _Decomposition(NamedTuple):
    """A function as `outer(inner(inner_inputs), outer_inputs)`. Inputs are given by index."""

    inner_inputs: tuple[int, ...]
    inner_table: int
    outer_inputs: tuple[int, ...]
    outer_table: int


@cache
def _decompose(table: int, count: int) -> _Decomposition | None:
    """Find the fewest inputs, at least two and not all, that act only through a single bit."""
    for size in range(2, count):
        mask = table_mask(size)
        for inner in combinations(range(count), size):
            outer = tuple(index for index in range(count) if index not in inner)
            permuted = _permuted(table, inner + outer)
            cofactors = [permuted >> (row << size) & mask for row in range(1 << len(outer))]
            inner_table = next((cofactor for cofactor in cofactors if 0 < cofactor < mask), 0)
            # Each cofactor must be a function of the inner bit alone. These are its truth tables as one.
            of_inner = {inner_table: 0b10, inner_table ^ mask: 0b01, 0: 0b00, mask: 0b11}
            if of_inner.keys() >= set(cofactors):
                outer_table = sum(of_inner[cofactor] << 2 * row for row, cofactor in enumerate(cofactors))
                return _Decomposition(inner, inner_table, outer, outer_table)
    return None


def _permuted(table: int, order: Sequence[int]) -> int:
    """Return the table of the same function, with input `order[k]` as input k."""
    patterns = dict(zip(order, exhaustive_patterns(len(order)), strict=True))
    return simulate_table(table, [patterns[index] for index in sorted(order)]) & table_mask(len(order))


@cache
def _majority_inversions() -> dict[int, tuple[int, ...]]:
    """Map the table of each majority gate with some inverted inputs to which inputs those are."""
    tables = {}
    for inversions in product((0, 1), repeat=3):
        inputs = [value ^ -flip for value, flip in zip(exhaustive_patterns(3), inversions, strict=True)]
        tables[simulate_table(GATE_TABLES["majority"], inputs) & table_mask(3)] = inversions
    return tables


@cache
def _shannon_order(table: int, count: int) -> tuple[int, ...]:
    """Return an order of the inputs. If the function is a multiplexer, its condition comes last."""
    if count == 3:
        single_inputs = {value ^ flip for value in exhaustive_patterns(2) for flip in (0, table_mask(2))}
        for order in permutations(range(3)):
            if single_inputs >= set(divmod(_permuted(table, order), table_mask(2) + 1)):
                return order
    return tuple(range(count))
