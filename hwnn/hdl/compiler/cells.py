"""The cells of a circuit: LUTs, multiplexers, ROMs and carry chains.

Each kind of cell states its inputs, its size in logic cells, its timing in nanoseconds, and its Amaranth.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress, pairwise
from math import ceil, inf
from typing import Protocol

from amaranth import Module, Mux, Value
from amaranth.lib import memory

from hwnn.hdl import truth_tables as truth
from hwnn.hdl.compiler.words import ONE, ZERO, Bit, Bits, inverted
from hwnn.hdl.families import Family
from hwnn.hdl.primitives import ADDERS, Adder, Primitive, TruthTable

# The time at which a bit settles.
Arrival = Callable[[Bit], float]

# The tools take time for each row of a ROM, so one with more address bits packs many entries into a row.
_MAX_ROW_ADDRESS_BITS = 10


class CellBuilder(Protocol):
    """What a cell needs to turn itself into Amaranth: the module `m`, a `name` unique in it, and wires."""

    m: Module
    name: str
    family: Family

    def read(self, bits: Sequence[Bit]) -> Value:
        """The value of `bits` in the cell's pipeline stage."""

    def wires(self, bits: Bits) -> Bits:
        """Each of `bits` or its complement, whichever its wire carries."""

    def drive(self, value: Value, suffix: str = "", bits: Bits | None = None) -> None:
        """Drive the cell's outputs, or those in `bits`, from a new signal called `name` + `suffix`."""

    def instantiate(self, primitive: Primitive, y: Bits, *, kept: bool = True, **inputs: Bits) -> None:
        """Drive the outputs, in the polarities `y`, with `primitive`: a module of its own if `kept`."""


@dataclass(eq=False)
class Cell:
    """A node of a circuit.

    Attributes
    ----------
    name : str
        The end of its signals' names.
    outputs : tuple of Bit
        The bits that it drives. `Circuit.add` sets them.
    scope : tuple of str
        The layer and neuron that it is part of, such as ``("layer0", "neuron3")``.
    stage : int
        How many pipeline registers come before it.
    """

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

    def trim(self, needed: Sequence[bool]) -> None:
        """Remove, where possible, the outputs that are not `needed`."""

    def cost(self, family: Family) -> int:
        """The logic cells that it takes."""
        raise NotImplementedError

    def delay(self, family: Family) -> float:
        """The time from any input to any output."""
        return family.lut_delay

    def arrivals(self, arrival: Arrival, family: Family) -> list[float]:
        """When each output settles, given when each input does."""
        return [max(map(arrival, self.inputs)) + self.delay(family)] * len(self.outputs)

    def deadlines(self, latest: Sequence[float], family: Family) -> Iterator[tuple[Bit, float]]:
        """When each input must settle, given when each output must."""
        time = min(latest) - self.delay(family)
        return ((bit, time) for bit in self.inputs)

    def build(self, builder: CellBuilder) -> None:
        """Add the cell's logic to the builder's module."""
        raise NotImplementedError


@dataclass(eq=False)
class Lut(Cell):
    """The truth `table` of as many bits as one LUT takes. Synthesis may remap it, unless it is `kept`."""

    address: Bits
    table: int
    kept: bool = False

    @property
    def inputs(self) -> Bits:
        return self.address

    def cost(self, family: Family) -> int:
        return 1

    def build(self, builder: CellBuilder) -> None:
        if not (self.kept or builder.family.widens_luts):
            builder.drive(truth.apply(self.table, [builder.read([bit]) for bit in self.address]))
            return
        # The table absorbs the polarities of the wires.
        address = builder.wires(self.address)
        y = builder.wires(self.outputs)
        columns = [
            truth.inverted_if(column, bit & 1)
            for column, bit in zip(truth.input_columns(len(address)), address, strict=True)
        ]
        table = truth.inverted_if(truth.apply(self.table, columns), y[0] & 1)
        builder.instantiate(TruthTable(len(address), table & truth.all_rows(len(address))), y, a=address)


@dataclass(eq=False)
class Select(Cell):
    """A priority multiplexer: the bits of the first (condition, bits) in `cases` to hold, or `otherwise`.

    Synthesis merges `fused` of its bits into the LUTs before them, so those cost nothing.
    """

    cases: tuple[tuple[Bit, Bits], ...]
    otherwise: Bits
    fused: int = 0

    @property
    def inputs(self) -> Bits:
        return (*(bit for condition, bits in self.cases for bit in (condition, *bits)), *self.otherwise)

    def trim(self, needed: Sequence[bool]) -> None:
        self.cases = tuple((condition, tuple(compress(bits, needed))) for condition, bits in self.cases)
        self.otherwise = tuple(compress(self.otherwise, needed))
        self.outputs = tuple(compress(self.outputs, needed))

    def cost(self, family: Family) -> int:
        conditions = [condition for condition, _ in self.cases]
        luts = 0
        for choices in zip(self.otherwise, *(bits for _, bits in self.cases), strict=True):
            nets = {bit >> 1 for bit in (*conditions, *choices)} - {0}
            luts += ceil((len(nets) - 1) / (family.lut_inputs - 1))
        return luts - self.fused

    def build(self, builder: CellBuilder) -> None:
        chosen = builder.read(self.otherwise)
        for condition, bits in reversed(self.cases):
            options = (chosen, builder.read(bits)) if condition & 1 else (builder.read(bits), chosen)
            chosen = Mux(builder.read([condition & ~1]), *options)
        builder.drive(chosen)


@dataclass(eq=False)
class Rom(Cell):
    """A combinational ROM, with one of `entries` for each value of `address`."""

    address: Bits
    entries: tuple[int, ...]

    @property
    def inputs(self) -> Bits:
        return self.address

    def cost(self, family: Family) -> int:
        # An output bit takes about a LUT per change between neighbouring entries, levelling off at this.
        max_luts = 1.3 * len(self.entries) / 2**family.lut_inputs
        changes = [entry ^ following for entry, following in pairwise(self.entries)]
        luts = 0
        for position in range(len(self.outputs)):
            edges = sum(change >> position & 1 for change in changes)
            luts += ceil(edges * max_luts / (edges + max_luts))
        return luts

    def delay(self, family: Family) -> float:
        extra_bits = max(len(self.address) - family.lut_inputs, 0)
        bits_per_level = family.lut_inputs / 2 - 0.5
        return family.lut_delay * (1 + ceil(extra_bits / bits_per_level))

    def build(self, builder: CellBuilder) -> None:
        width = len(self.outputs)
        column_bits = max(len(self.address) - _MAX_ROW_ADDRESS_BITS, 0)
        rows = []
        for start in range(0, len(self.entries), 2**column_bits):
            entries = self.entries[start : start + 2**column_bits]
            rows.append(sum(entry % (1 << width) << index * width for index, entry in enumerate(entries)))
        # Yosys would corrupt it in a block RAM that it only partly fills.
        style = {"ram_style": "registers"} if builder.family.fills_rams else {}
        rom = memory.Memory(shape=width << column_bits, depth=len(rows), init=rows, attrs=style)
        builder.m.submodules[f"{builder.name}_rom"] = rom
        port = rom.read_port(domain="comb")
        builder.m.d.comb += port.addr.eq(builder.read(self.address[column_bits:]))
        if column_bits:
            builder.drive(port.data.word_select(builder.read(self.address[:column_bits]), width))
        else:
            builder.drive(port.data)


class Ripple(Cell):
    """A cell with the timing of a ripple-carry adder. Its outputs are those of its highest columns."""

    @property
    def columns(self) -> Sequence[Bits]:
        """The bits that each column takes in, lowest first."""
        raise NotImplementedError

    def arrivals(self, arrival: Arrival, family: Family) -> list[float]:
        carry = -inf
        sums = []
        for bits in self.columns:
            carry = max(carry + family.carry_delay, *map(arrival, bits))
            sums.append(carry + family.chain_delay)
        return sums[-len(self.outputs) :]

    def deadlines(self, latest: Sequence[float], family: Family) -> Iterator[tuple[Bit, float]]:
        carry = inf
        times = list(latest)
        for bits in reversed(self.columns):
            for_sum = times.pop() - family.chain_delay if times else inf
            carry = min(carry - family.carry_delay, for_sum)
            yield from ((bit, carry) for bit in bits)


@dataclass(eq=False)
class CarryChain(Ripple):
    """An adder on the FPGA's carry chain, with one output per column.

    Attributes
    ----------
    left, right : tuple of Bit
        The operands. If their top column holds two equal constants, its output is the carry out.
    carry : Bit
        The carry in.
    unused : int
        How many of the lowest columns are needed only for their carry.
    kept : bool
        Whether it is a module of its own, which synthesis maps as it stands.
    """

    left: Bits
    right: Bits
    carry: Bit
    unused: int = 0
    kept: bool = True

    @property
    def inputs(self) -> Bits:
        return (*self.left, *self.right, self.carry)

    @property
    def columns(self) -> Sequence[Bits]:
        return [(self.left[0], self.right[0], self.carry), *zip(self.left[1:], self.right[1:], strict=True)]

    @property
    def carries_out(self) -> bool:
        return self.left[-1] == self.right[-1] <= ONE and len(self.left) > 1

    def negate(self) -> None:
        """Invert all inputs and outputs. An adder is self-dual, so the circuit's function does not change."""
        self.left = inverted(self.left)
        self.right = inverted(self.right)
        self.outputs = inverted(self.outputs)
        self.carry ^= 1

    def rigid_inputs(self, family: Family) -> Iterator[Bit]:
        for operand in (self.left, self.right)[: 2 - family.free_inversions]:
            yield from operand
        yield self.carry

    def trim(self, needed: Sequence[bool]) -> None:
        self.unused = needed.index(True)
        width = len(needed) - needed[::-1].index(True)
        self.left = self.left[:width]
        self.right = self.right[:width]
        self.outputs = self.outputs[:width]

    def cost(self, family: Family) -> int:
        return family.chain_cells(len(self.left) - self.carries_out, self.carry > ONE, self.carries_out)

    def build(self, builder: CellBuilder) -> None:
        family = builder.family
        width = len(self.left) - self.carries_out
        left = self.left[:width]
        right = self.right[:width]
        carry = self.carry
        unused = self.unused
        if carry > ONE and family.carry_in_cells:
            # The cell that nextpnr would add to take the carry in. Written out, it can hold a small LUT too.
            left = (carry, *left)
            right = (ZERO, *right)
            carry = ONE
            unused += 1
        sums = self.outputs[self.unused :]
        a = builder.wires(left) if family.free_inversions > 1 else left
        b = builder.wires(right) if family.free_inversions else right
        y = builder.wires(sums)
        adder = ADDERS.get(family.name, Adder)(
            columns=len(a),
            unused=unused,
            carries_out=self.carries_out,
            carry=None if carry > ONE else carry,
            a_flips=_inversion_mask(left, a),
            b_flips=_inversion_mask(right, b),
            y_flips=_inversion_mask(sums, y),
        )
        carry_port = {"carry": (carry,)} if carry > ONE else {}
        builder.instantiate(adder, y, kept=self.kept, a=a, b=b, **carry_port)


def _inversion_mask(bits: Bits, wires: Bits) -> int:
    return sum((bit ^ wire) << index for index, (bit, wire) in enumerate(zip(bits, wires, strict=True)))
