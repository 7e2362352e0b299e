"""Carry chains: the adders of an optimised circuit.

The parts that a circuit is made of. Each knows its inputs, its size, its timing and its Amaranth.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from math import ceil, inf
from typing import Protocol

from amaranth import Module, Mux, Value
from amaranth.lib import memory

from hwnn.hdl import truth_tables as truth
from hwnn.hdl.compiler.words import ONE, ZERO, Bit, Bits, inverted
from hwnn.hdl.families import Family
from hwnn.hdl.primitives import ADDERS, Adder, Primitive, TruthTable

Arrival = Callable[[Bit], float]


class Site(Protocol):
    """Where a cell is built: its module, its name there, and the wires that its stage sees."""

    m: Module
    name: str
    family: Family

    def read(self, bits: Sequence[Bit]) -> Value: ...

    def wires(self, bits: Bits) -> Bits:
        """Each of `bits` or its inverse, whichever its wire carries."""

    def drive(self, value: Value, suffix: str = "") -> None:
        """Give the cell's outputs their value."""

    def place(self, part: Primitive, y: Bits, *, kept: bool = True, **inputs: Bits) -> None:
        """Drive the cell's outputs, as the bits `y`, with a part: a module of its own if it is `kept`."""


@dataclass(eq=False)
class Cell:
    """`scope` names the layer and neuron that it is part of, and `stage` counts the registers before it."""

    name: str
    outputs: Bits = field(default=(), init=False)
    scope: tuple[str, ...] = field(default=(), init=False)
    stage: int = field(default=0, init=False)

    @property
    def inputs(self) -> Bits:
        raise NotImplementedError

    def rigid_inputs(self, family: Family) -> Iterable[Bit]:
        """The inputs that the cell cannot invert for free."""
        return ()

    def keep(self, needed: Sequence[bool]) -> None:
        """Shed what it can of the outputs that are not `needed`."""

    def cost(self, family: Family) -> int:
        """In logic cells."""
        raise NotImplementedError

    def delay(self, family: Family) -> float:
        return family.lut_delay

    def arrivals(self, arrival: Arrival, family: Family) -> list[float]:
        """When each output settles, given when each input does."""
        return [max(map(arrival, self.inputs)) + self.delay(family)] * len(self.outputs)

    def deadlines(self, latest: Sequence[float], family: Family) -> Iterator[tuple[Bit, float]]:
        """When each input must settle, given when each output must."""
        time = min(latest) - self.delay(family)
        return ((bit, time) for bit in self.inputs)

    def build(self, site: Site) -> None:
        raise NotImplementedError


@dataclass(eq=False)
class Lut(Cell):
    """Any function of as many bits as one LUT takes. Synthesis may rework it, unless it is `kept`."""

    address: Bits
    table: int
    kept: bool = False

    @property
    def inputs(self) -> Bits:
        return self.address

    def cost(self, family: Family) -> int:
        return 1

    def build(self, site: Site) -> None:
        if not (self.kept or site.family.widens_luts):
            site.drive(truth.apply(self.table, [site.read([bit]) for bit in self.address]))
            return
        address, y = site.wires(self.address), site.wires(self.outputs)
        columns = [
            column ^ -(bit & 1)
            for column, bit in zip(truth.input_columns(len(address)), address, strict=True)
        ]
        table = (truth.apply(self.table, columns) ^ -(y[0] & 1)) & truth.all_rows(len(address))
        site.place(TruthTable(len(address), table), y, a=address)


@dataclass(eq=False)
class Select(Cell):
    """The bits of the first case whose condition holds, or else `otherwise`."""

    cases: tuple[tuple[Bit, Bits], ...]
    otherwise: Bits
    # How many of its bits synthesis merges into the LUTs before them.
    fused: int = 0

    @property
    def inputs(self) -> Bits:
        return (*(bit for condition, bits in self.cases for bit in (condition, *bits)), *self.otherwise)

    def keep(self, needed: Sequence[bool]) -> None:
        def kept(bits: Bits) -> Bits:
            return tuple(bit for bit, wanted in zip(bits, needed, strict=True) if wanted)

        self.cases = tuple((condition, kept(bits)) for condition, bits in self.cases)
        self.otherwise, self.outputs = kept(self.otherwise), kept(self.outputs)

    def cost(self, family: Family) -> int:
        conditions = [condition for condition, _ in self.cases]
        choices = zip(self.otherwise, *(bits for _, bits in self.cases), strict=True)
        nets = (len({bit >> 1 for bit in (*conditions, *bits)} - {0}) for bits in choices)
        return sum(ceil((count - 1) / (family.lut_inputs - 1)) for count in nets) - self.fused

    def build(self, site: Site) -> None:
        chosen = site.read(self.otherwise)
        for condition, bits in reversed(self.cases):
            options = (chosen, site.read(bits)) if condition & 1 else (site.read(bits), chosen)
            chosen = Mux(site.read([condition & ~1]), *options)
        site.drive(chosen)


@dataclass(eq=False)
class Rom(Cell):
    """A table with one entry for each value of `address`."""

    address: Bits
    entries: tuple[int, ...]

    @property
    def inputs(self) -> Bits:
        return self.address

    def cost(self, family: Family) -> int:
        # A bit that seldom changes from one entry to the next takes few LUTs.
        changes = [one ^ other for one, other in zip(self.entries, self.entries[1:], strict=False)]
        most = 1.3 * len(self.entries) / 2**family.lut_inputs
        edges = (sum(change >> place & 1 for change in changes) for place in range(len(self.outputs)))
        return sum(ceil(count * most / (count + most)) for count in edges)

    def delay(self, family: Family) -> float:
        return family.lut_delay * (
            1 + ceil(max(len(self.address) - family.lut_inputs, 0) / (family.lut_inputs / 2 - 0.5))
        )

    def build(self, site: Site) -> None:
        # The tools take time for each row, so the rows of a large table hold many entries.
        width, packed = len(self.outputs), max(len(self.address) - 10, 0)
        rows = [
            sum(
                entry % (1 << width) << index * width
                for index, entry in enumerate(self.entries[start : start + 2**packed])
            )
            for start in range(0, len(self.entries), 2**packed)
        ]
        # In a block RAM that it only part fills, Yosys would spoil it.
        style = {"ram_style": "registers"} if site.family.fills_rams else {}
        site.m.submodules[f"{site.name}_rom"] = rom = memory.Memory(
            shape=width << packed, depth=len(rows), init=rows, attrs=style
        )
        port = rom.read_port(domain="comb")
        site.m.d.comb += port.addr.eq(site.read(self.address[packed:]))
        site.drive(port.data.word_select(site.read(self.address[:packed]), width) if packed else port.data)


class Ripple(Cell):
    """A cell on a carry chain, whose outputs are those of its last places."""

    @property
    def places(self) -> Sequence[Bits]:
        """The bits that each place takes in, lowest first."""
        raise NotImplementedError

    def arrivals(self, arrival: Arrival, family: Family) -> list[float]:
        carry, sums = -inf, []
        for bits in self.places:
            carry = max(carry + family.carry_delay, *map(arrival, bits))
            sums.append(carry + family.chain_delay)
        return sums[-len(self.outputs) :]

    def deadlines(self, latest: Sequence[float], family: Family) -> Iterator[tuple[Bit, float]]:
        carry, times = inf, list(latest)
        for bits in reversed(self.places):
            carry = min(carry - family.carry_delay, times.pop() - family.chain_delay if times else inf)
            yield from ((bit, carry) for bit in bits)


@dataclass(eq=False)
class CarryChain(Ripple):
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
