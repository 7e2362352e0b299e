"""Carry chains: the adders of an optimised circuit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hwnn.hdl.compiler.cells import Ripple, Site
from hwnn.hdl.compiler.words import ONE, ZERO, Bit, Bits, inverted
from hwnn.hdl.families import Family
from hwnn.hdl.parts import ADDERS, Adder


@dataclass(eq=False)
class Chain(Ripple):
    """`left` + `right` + `carry`, with one output a place. A top place of constants lets the carry out."""

    left: Bits
    right: Bits
    carry: Bit
    # How many of the lowest places are wanted only for their carry.
    unused: int = 0
    # Whether it is a module of its own, which synthesis maps as it stands.
    kept: bool = True

    @property
    def inputs(self) -> Bits:
        return (*self.left, *self.right, self.carry)

    @property
    def places(self) -> Sequence[Bits]:
        return [(self.left[0], self.right[0], self.carry), *zip(self.left[1:], self.right[1:], strict=True)]

    @property
    def carries_out(self) -> bool:
        return self.left[-1] == self.right[-1] <= ONE and len(self.left) > 1

    def negate(self) -> None:
        """Inverting all of an adder's inputs inverts all of its outputs."""
        self.left, self.right, self.outputs = map(inverted, (self.left, self.right, self.outputs))
        self.carry ^= 1

    def rigid_inputs(self, family: Family) -> Iterator[Bit]:
        for operand in (self.left, self.right)[: 2 - family.free_inversions]:
            yield from operand
        yield self.carry

    def keep(self, needed: Sequence[bool]) -> None:
        self.unused = needed.index(True)
        places = len(needed) - needed[::-1].index(True)
        self.left, self.right, self.outputs = self.left[:places], self.right[:places], self.outputs[:places]

    def cost(self, family: Family) -> int:
        return family.chain_cells(len(self.left) - self.carries_out, self.carry > ONE, self.carries_out)

    def build(self, site: Site) -> None:
        places, family = len(self.left) - self.carries_out, site.family
        left, right, carry, unused = self.left[:places], self.right[:places], self.carry, self.unused
        if carry > ONE and family.carry_in_cells:
            # The cell that nextpnr would add to take the carry in. Written out, it can hold a small LUT too.
            left, right, carry, unused = (carry, *left), (ZERO, *right), ONE, unused + 1
        a = site.wires(left) if family.free_inversions > 1 else left
        b = site.wires(right) if family.free_inversions else right
        y = site.wires(self.outputs[self.unused :])
        flips = (_differences(*pair) for pair in ((left, a), (right, b), (self.outputs[self.unused :], y)))
        adder = ADDERS.get(family.name, Adder)(
            len(a), unused, self.carries_out, None if carry > ONE else carry, *flips
        )
        site.place(adder, y, kept=self.kept, a=a, b=b, **({"carry": (carry,)} if carry > ONE else {}))


def _differences(bits: Bits, wires: Bits) -> int:
    return sum((bit ^ wire) << place for place, (bit, wire) in enumerate(zip(bits, wires, strict=True)))
