"""Whole numbers in gates, and the linear forms that they stand for."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from hwnn.proof.gates import Bits, GateGraph
from hwnn.verify.native.graph import constant

# The key of a form's constant. Node 0 has no other use there.
CONSTANT = 0


class LinearForm(dict[int, int]):
    """A sum of nodes, each 0 or 1, with these whole weights. No weight is zero."""

    @classmethod
    def of(cls, terms: Iterable[tuple[int, int]]) -> "LinearForm":
        """From pairs of a literal and its weight."""
        form = cls()
        for literal, weight in terms:
            if literal & 1:
                form.add(CONSTANT, weight)
            if literal > 1:
                form.add(literal >> 1, -weight if literal & 1 else weight)
        return form

    def add(self, node: int, weight: int) -> None:
        if total := self.pop(node, 0) + weight:
            self[node] = total

    def include(self, other: "LinearForm", factor: int = 1) -> "LinearForm":
        for node, weight in other.items():
            self.add(node, factor * weight)
        return self

    @property
    def nodes(self) -> set[int]:
        return self.keys() - {CONSTANT}

    @property
    def bounds(self) -> tuple[int, int]:
        weights, fixed = [self[node] for node in self.nodes], self.get(CONSTANT, 0)
        return fixed + sum(min(each, 0) for each in weights), fixed + sum(max(each, 0) for each in weights)


@dataclass(frozen=True)
class Number:
    """`bits`, lowest first, that are known to spell a number from `low` to `high`."""

    bits: Bits
    signed: bool
    low: int
    high: int

    @property
    def form(self) -> LinearForm:
        return form_of(self.bits, self.signed)

    def shifted(self, places: int) -> "Number":
        return Number((0,) * places + self.bits, self.signed, self.low << places, self.high << places)

    def resized(self, width: int) -> Bits:
        return self.bits[:width] + (self.bits[-1] if self.signed else 0,) * (width - len(self.bits))


@dataclass(frozen=True)
class BoundedSum:
    """A linear form whose value is known to lie from `low` to `high`."""

    form: LinearForm
    low: int
    high: int

    @classmethod
    def of(cls, terms: Iterable[tuple[int, Number]], offset: int = 0) -> "BoundedSum":
        form, low, high = LinearForm.of([(1, offset)]), offset, offset
        for weight, number in terms:
            if weight:
                form.include(number.form, weight)
                ends = weight * number.low, weight * number.high
                low, high = low + min(ends), high + max(ends)
        least, most = form.bounds  # Bits that repeat can make these tighter.
        return cls(form, max(low, least), min(high, most))

    @property
    def varying(self) -> int:
        """How many of its lowest bits vary over its range."""
        return varying_bits(self.low, self.high)

    def built(self, logic: GateGraph) -> Number:
        return self.spelt(add_up(logic, self.form, self.varying))

    def spelt(self, varying: Bits) -> Number:
        fixed = constant(self.low, width_for(self.low, self.high))[len(varying) :]
        return Number(varying + fixed, self.low < 0, self.low, self.high)


def form_of(bits: Bits, signed: bool = False) -> LinearForm:
    top = len(bits) - 1
    return LinearForm.of((bit, -1 << at if signed and at == top else 1 << at) for at, bit in enumerate(bits))


def width_for(low: int, high: int) -> int:
    return max((~low).bit_length(), max(high, 0).bit_length()) + 1 if low < 0 else max(high.bit_length(), 1)


def varying_bits(low: int, high: int) -> int:
    return width_for(low, high) if low < 0 <= high else (low ^ high).bit_length()


def add_up(logic: GateGraph, form: LinearForm, width: int) -> Bits:
    """The lowest `width` bits of the form's value."""
    columns, fixed = [deque[int]() for _ in range(width + 1)], form.get(CONSTANT, 0)
    for node in sorted(form.nodes):
        weight = form[node]
        fixed += min(weight, 0)  # -x is (not x) - 1.
        for place in range(min(abs(weight).bit_length(), width)):
            if abs(weight) >> place & 1:
                columns[place].append(node << 1 | (weight < 0))
    for place, column in enumerate(columns[:width]):
        column.append(fixed >> place & 1)
        while len(column) > 1:
            three = column.popleft(), column.popleft(), column.popleft() if column else 0
            column.append(logic.parity(three))
            if (carry := logic.majority(*three)) and place < width - 1:
                columns[place + 1].append(carry)
    return tuple(column[0] for column in columns[:width])


def at_least(logic: GateGraph, number: Number, threshold: int) -> int:
    """This trusts the number's bits alone, and not its range."""
    bits = list(number.bits)
    if number.signed:
        bits[-1] ^= 1
        threshold += 1 << len(bits) - 1
    if not 0 < threshold < 1 << len(bits):
        return int(threshold <= 0)
    reached = 1
    for place, bit in enumerate(bits):
        reached = (logic.and_ if threshold >> place & 1 else logic.or_)(bit, reached)
    return reached


def in_range(logic: GateGraph, number: Number) -> int:
    """The fact that the number lies within its range, for a solver that has not been told why."""
    return logic.and_(at_least(logic, number, number.low), at_least(logic, number, number.high + 1) ^ 1)
