"""Integers in the gate graph: words with known ranges, and the linear forms that they stand for."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from hwnn.proof.gates import Bits, GateGraph
from hwnn.verify.native.graph import constant

# The key of a linear form's constant term. Node 0 has no other use there.
CONSTANT = 0


class LinearForm(dict[int, int]):
    """A weighted sum of nodes, each of which is 0 or 1. It maps each node to a nonzero integer weight."""

    @classmethod
    def of(cls, terms: Iterable[tuple[int, int]]) -> "LinearForm":
        """Make a form from pairs of a literal and its weight. An inverted literal is 1 minus its node."""
        form = cls()
        for literal, weight in terms:
            if literal & 1:
                form.add(CONSTANT, weight)
            if literal > 1:
                form.add(literal >> 1, -weight if literal & 1 else weight)
        return form

    def add(self, node: int, weight: int) -> None:
        """Add `weight` times `node` to this form."""
        total = self.pop(node, 0) + weight
        if total:
            self[node] = total

    def add_form(self, other: "LinearForm", factor: int = 1) -> "LinearForm":
        """Add `factor` times `other` to this form, and return this form."""
        for node, weight in other.items():
            self.add(node, factor * weight)
        return self

    @property
    def nodes(self) -> set[int]:
        return self.keys() - {CONSTANT}

    @property
    def bounds(self) -> tuple[int, int]:
        """The lowest and highest value, if the nodes are independent."""
        weights = [self[node] for node in self.nodes]
        offset = self.get(CONSTANT, 0)
        low = offset + sum(weight for weight in weights if weight < 0)
        high = offset + sum(weight for weight in weights if weight > 0)
        return low, high


@dataclass(frozen=True)
class Number:
    """A word of the gate graph with a known range.

    Attributes
    ----------
    bits : tuple of int
        Its literals, least significant first.
    signed : bool
        Whether they are in two's complement.
    low, high : int
        Its lowest and highest value.
    """

    bits: Bits
    signed: bool
    low: int
    high: int

    @classmethod
    def flag(cls, literal: int) -> "Number":
        """Make the number, 0 or 1, that a single literal is."""
        return cls((literal,), False, 0, 1)

    @property
    def form(self) -> LinearForm:
        return form_of(self.bits, self.signed)

    def shifted(self, shift: int) -> "Number":
        """Return this number times `2**shift`."""
        return Number((0,) * shift + self.bits, self.signed, self.low << shift, self.high << shift)

    def resized(self, width: int) -> Bits:
        """Return its bits, truncated or extended to `width`."""
        extension = self.bits[-1] if self.signed else 0
        return self.bits[:width] + (extension,) * (width - len(self.bits))


ONE = Number((1,), False, 1, 1)


@dataclass(frozen=True)
class BoundedSum:
    """A linear form whose value is known to lie from `low` to `high`. It has no gates until it is built."""

    form: LinearForm
    low: int
    high: int

    @classmethod
    def of(cls, terms: Iterable[tuple[int, Number]], offset: int = 0) -> "BoundedSum":
        """Make the sum of `offset` and pairs of a weight and a number, by interval arithmetic."""
        form = LinearForm.of([(1, offset)])
        low = offset
        high = offset
        for weight, number in terms:
            if weight:
                form.add_form(number.form, weight)
                ends = weight * number.low, weight * number.high
                low += min(ends)
                high += max(ends)
        form_low, form_high = form.bounds  # Bits that repeat can make these tighter.
        return cls(form, max(low, form_low), min(high, form_high))

    @property
    def varying_bits(self) -> int:
        """How many of its low bits vary over its range."""
        return varying_bits(self.low, self.high)

    def built(self, logic: GateGraph) -> Number:
        """Build the adders for this sum, and return their output."""
        return self.as_number(build_sum(logic, self.form, self.varying_bits))

    def as_number(self, varying: Bits) -> Number:
        """Return the number in this range with the low bits `varying`. The range fixes its other bits."""
        fixed = constant(self.low, width_for(self.low, self.high))[len(varying) :]
        return Number(varying + fixed, self.low < 0, self.low, self.high)


def form_of(bits: Bits, signed: bool = False) -> LinearForm:
    """Return the value of a word as a linear form."""
    weights = [1 << position for position in range(len(bits))]
    if signed and bits:
        weights[-1] = -weights[-1]
    return LinearForm.of(zip(bits, weights, strict=True))


def width_for(low: int, high: int) -> int:
    """Return the width of a word for the range from `low` to `high`. It is signed if `low` is negative."""
    if low < 0:
        return max((~low).bit_length(), max(high, 0).bit_length()) + 1
    return max(high.bit_length(), 1)


def varying_bits(low: int, high: int) -> int:
    """Return how many of a word's low bits vary over the range from `low` to `high`."""
    return width_for(low, high) if low < 0 <= high else (low ^ high).bit_length()


def nearest_zero(value: int, modulus: int) -> int:
    """Return the residue of `value` that is nearest to zero, or `value` itself if `modulus` is 0."""
    return (value + modulus // 2) % modulus - modulus // 2 if modulus else value


def build_sum(logic: GateGraph, form: LinearForm, width: int) -> Bits:
    """Build a compressor tree of full adders for `form`, and return the low `width` bits of its value."""
    columns = [deque[int]() for _ in range(width + 1)]
    offset = form.get(CONSTANT, 0)
    for node in sorted(form.nodes):
        weight = form[node]
        literal = node << 1
        if weight < 0:  # -x is (not x) - 1.
            literal ^= 1
            offset += weight
        for position in range(min(abs(weight).bit_length(), width)):
            if abs(weight) >> position & 1:
                columns[position].append(literal)
    for position, column in enumerate(columns[:width]):
        column.append(offset >> position & 1)
        while len(column) > 1:
            addends = [column.popleft() if column else 0 for _ in range(3)]
            column.append(logic.parity(addends))
            carry = logic.majority(*addends)
            if carry and position < width - 1:
                columns[position + 1].append(carry)
    return tuple(column[0] for column in columns[:width])


def at_least(logic: GateGraph, number: Number, threshold: int) -> int:
    """Build the comparator `number >= threshold`. It relies on the number's bits alone, not on its range."""
    bits = list(number.bits)
    if number.signed:
        bits[-1] ^= 1
        threshold += 1 << (len(bits) - 1)
    if not 0 < threshold < 1 << len(bits):
        return int(threshold <= 0)
    reached = 1
    for position, bit in enumerate(bits):
        reached = logic.and_(bit, reached) if threshold >> position & 1 else logic.or_(bit, reached)
    return reached


def in_range(logic: GateGraph, number: Number) -> int:
    """Build a literal which says that `number` is within its range, for a solver to assume."""
    return logic.and_(at_least(logic, number, number.low), at_least(logic, number, number.high + 1) ^ 1)
