"""Carry chains: the adders of an optimised circuit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from amaranth import Module, Value

from hwnn.hdl.adder import Adder, Ecp5Adder
from hwnn.hdl.compiler.cells import Read, Ripple
from hwnn.hdl.compiler.words import ONE, ZERO, Bit, Bits
from hwnn.hdl.families import ECP5, Family


@dataclass(eq=False)
class Chain(Ripple):
    """`left` + `right` + `carry`, with one output a place. A top place of two zeros lets the carry out.

    The wires behind `left` and `right` are inverted at the bits in `flips`.
    """

    left: Bits
    right: Bits
    carry: Bit
    flips: tuple[int, int] = (0, 0)

    @property
    def inputs(self) -> Bits:
        return (*self.left, *self.right, self.carry)

    @property
    def places(self) -> Sequence[Bits]:
        return [(self.left[0], self.right[0], self.carry), *zip(self.left[1:], self.right[1:], strict=True)]

    @property
    def carries_out(self) -> bool:
        return self.left[-1] == self.right[-1] == ZERO

    def rigid_inputs(self, family: Family) -> Iterator[Bit]:
        for operand in (self.left, self.right)[: 2 - family.free_inversions]:
            yield from operand
        if family.free_inversions < 2:
            yield self.carry

    def keep(self, needed: Sequence[bool]) -> None:
        places = len(needed) - needed[::-1].index(True)
        self.left, self.right, self.outputs = self.left[:places], self.right[:places], self.outputs[:places]

    def cost(self, family: Family) -> int:
        return family.chain_cells(len(self.left), self.carry > ONE, self.carries_out)

    def build(self, m: Module, read: Read, name: str, family: Family) -> Value:
        sum_flips = sum((bit & 1) << place for place, bit in enumerate(self.outputs))
        kind = Ecp5Adder if family is ECP5 else Adder
        carry = None if self.carry > ONE else self.carry & 1
        m.submodules[name] = adder = kind(len(self.left), carry, (*self.flips, sum_flips))
        for port, bits, flips in zip((adder.a, adder.b), (self.left, self.right), self.flips, strict=True):
            m.d.comb += port.eq(read([bit ^ flips >> place & 1 for place, bit in enumerate(bits)]))
        if carry is None:
            m.d.comb += adder.carry.eq(read([self.carry]))
        return adder.sum

    def signal_name(self, name: str) -> str:
        return f"{name}_sum"
