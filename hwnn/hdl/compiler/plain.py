"""Arithmetic as a textbook draws it: shifted inputs, a tree of adders, and a comparator."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from amaranth import Const, Module, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination
from hwnn.hdl.compiler.cells import CellBuilder, Ripple, Rom
from hwnn.hdl.compiler.words import Bit, Bits, Word, signed_digits, width_for
from hwnn.hdl.families import Family


class PlainArithmetic(Arithmetic):
    def _value(self, total: LinearCombination, constant: int, drop: int, keep: int | None, name: str) -> Word:
        exact_low, exact_high = total.low + constant, total.high + constant
        addends: deque[tuple[int, Word]] = deque()
        for weight, word in total.terms:
            if word.is_constant:
                constant += weight * word.low
            else:
                addends += [(sign, word.shifted(place)) for place, sign in signed_digits(weight)]
        if constant or all(sign < 0 for sign, _ in addends):
            addends.append((1, Word.constant(constant)))
        while len(addends) > 1:
            (right_sign, right), (sign, left) = sorted(
                (addends.popleft(), addends.popleft()), key=lambda each: each[0]
            )
            subtract = sign != right_sign
            low, high = (-right.high, -right.low) if subtract else (right.low, right.high)
            low, high = left.low + low, left.high + high
            if not addends:  # The whole sum's range is exact, though its parts share inputs.
                low, high = max(low, exact_low), min(high, exact_high)
            cell = Add("partial" if addends else name, left, right, subtract)
            addends.append((sign, Word.narrowed(self.circuit.add(cell, width_for(low, high)), low, high)))
        return addends[0][1].shifted(-drop)

    def _reaches(self, total: LinearCombination, threshold: int, name: str) -> Bit:
        return self._at_least(self.value(total), threshold, name)

    def _at_least(self, word: Word, threshold: int, name: str) -> Bit:
        return self.circuit.add(Compare(name, word, threshold), 1)[0]

    def look_up(self, address: Bits, entries: Sequence[int], width: int, name: str) -> Bits:
        return self.circuit.add(Rom(name, address, tuple(entries)), width)


@dataclass(eq=False)
class Add(Ripple):
    """The sum of two numbers, or their difference."""

    left: Word
    right: Word
    subtract: bool

    @property
    def inputs(self) -> Bits:
        return self.left.bits + self.right.bits

    @property
    def columns(self) -> Sequence[Bits]:
        return list(zip(*(word.resized(len(self.outputs)) for word in (self.left, self.right)), strict=True))

    def cost(self, family: Family) -> int:
        places = len(self.outputs) - next((place for place, bit in enumerate(self.right.bits) if bit), 0)
        return family.chain_cells(places, False, False) + places * (
            self.subtract and not family.free_inversions
        )

    def build(self, site: CellBuilder) -> None:
        left, right = _number(self.left, site), _number(self.right, site)
        site.drive(left - right if self.subtract else left + right)


@dataclass(eq=False)
class Compare(Ripple):
    """Whether `value` is at least `threshold`."""

    value: Word
    threshold: int

    @property
    def inputs(self) -> Bits:
        return self.value.bits

    @property
    def columns(self) -> Sequence[Bits]:
        return [(bit,) for bit in self.value.bits]

    def cost(self, family: Family) -> int:
        return len(self.value.bits)

    def build(self, site: CellBuilder) -> None:
        value = _number(self.value, site)
        site.m.submodules[site.name] = comparator = Comparator(value.shape(), self.threshold)
        site.m.d.comb += comparator.value.eq(value)
        site.drive(comparator.reached, "_out")


class Comparator(wiring.Component):
    """`reached` is high when `value` is at least `threshold`."""

    def __init__(self, shape: object, threshold: int) -> None:
        self.threshold = threshold
        super().__init__({"value": In(shape), "reached": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.d.comb += self.reached.eq(self.value >= self.threshold)
        return m


def _number(word: Word, site: CellBuilder) -> Value:
    if word.is_constant:
        return Const(word.low)
    return site.read(word.bits).as_signed() if word.signed else site.read(word.bits)
