"""Logic primitives: one LUT, and adders that each map to exactly one carry chain."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from amaranth import Cat, Const, Instance, Module, Signal, Value

from hwnn.hdl import truth_tables as truth
from hwnn.hdl.primitives.library import Primitive


@dataclass(frozen=True)
class TruthTable(Primitive):
    """`y` is bit `a` of `table`, where `a` has so many `inputs`."""

    inputs: int
    table: int

    width = 1

    @property
    def label(self) -> str:
        return f"lut{self.inputs}"

    def logic(self, m: Module, inputs: Mapping[str, Value], *, primitives: bool) -> Value:
        return truth.apply(self.table, list(inputs["a"]))


@dataclass(frozen=True)
class Adder(Primitive):
    """`y` is `a` + `b` + `carry`. This portable form suits iCE40 and Xilinx.

    Attributes
    ----------
    primitive : str or None
        The vendor cell that the class instantiates.
    columns : int
        The width of `a` and `b`.
    unused : int
        How many of the sum's lowest bits `y` leaves out.
    carries_out : bool
        Whether the carry out is the top bit of `y`.
    carry : int or None
        The constant carry in, or None if that is an input.
    a_flips, b_flips, y_flips : int
        Masks of the bits that are inverted at each port.
    """

    primitive: ClassVar[str | None] = None

    columns: int
    unused: int
    carries_out: bool
    carry: int | None
    a_flips: int
    b_flips: int
    y_flips: int

    @property
    def label(self) -> str:
        return f"add{self.columns}"

    @property
    def width(self) -> int:
        return self.columns + self.carries_out - self.unused

    def logic(self, m: Module, inputs: Mapping[str, Value], *, primitives: bool) -> Value:
        carry = inputs["carry"] if self.carry is None else Const(self.carry, 1)
        add = self._mapped if primitives else self._portable
        total = add(m, inputs["a"], inputs["b"], carry)
        return _flipped(total[self.unused : self.unused + self.width], self.y_flips)

    def _portable(self, m: Module, a: Value, b: Value, carry: Value) -> Value:
        total = _flipped(a, self.a_flips) + _flipped(b, self.b_flips)
        return total if self.carry == 0 else total + carry

    def _mapped(self, m: Module, a: Value, b: Value, carry: Value) -> Value:
        return self._portable(m, a, b, carry)


class Ecp5Adder(Adder):
    """CCU2C primitives invert any input for free, which Yosys does only for a whole subtrahend."""

    primitive = "CCU2C"

    def _mapped(self, m: Module, a: Value, b: Value, carry: Value) -> Value:
        sums = []
        for low in range(0, self.columns, 2):
            pair = Signal(2, name=f"sum{low}")
            carry_out = Signal(name=f"carry{low + 2}")
            ports = {"i_CIN": carry, "o_COUT": carry_out}
            for half, column in enumerate((low, low + 1)):
                flip_a = self.a_flips >> column & 1
                flip_b = self.b_flips >> column & 1
                # The table's top four bits are the carry's propagate, and its lowest four its generate.
                table = (0x9990 if flip_a ^ flip_b else 0x6660) | (0x5 if flip_a else 0xA)
                ports |= {
                    f"p_INIT{half}": Const(table, 16),
                    f"p_INJECT1_{half}": "NO",
                    f"o_S{half}": pair[half],
                }
                bits = (a[column], b[column]) if column < self.columns else (Const(0), Const(0))
                ports |= {
                    f"i_{pin}{half}": bit
                    for pin, bit in zip("ABCD", (*bits, Const(1), Const(1)), strict=True)
                }
            m.submodules[f"bits{low}"] = Instance(self.primitive, **ports)
            sums.append(pair)
            carry = carry_out
        return Cat(*sums, carry)


class GowinAdder(Adder):
    """Each ALU primitive adds or subtracts, whatever its neighbours do."""

    primitive = "ALU"

    def _mapped(self, m: Module, a: Value, b: Value, carry: Value) -> Value:
        sums = []
        for column in range(self.columns):
            sums.append(Signal(name=f"sum{column}"))
            carry_in = carry
            carry = Signal(name=f"carry{column + 1}")
            m.submodules[f"bit{column}"] = Instance(
                self.primitive,
                p_ALU_MODE=self.b_flips >> column & 1,
                i_I0=a[column],
                i_I1=b[column],
                i_I3=Const(0),
                i_CIN=carry_in,
                o_SUM=sums[-1],
                o_COUT=carry,
            )
        return Cat(*sums, carry)


# The families that need vendor cells. Any other takes `Adder`.
ADDERS: dict[str, type[Adder]] = {"ecp5": Ecp5Adder, "gowin": GowinAdder}


def _flipped(value: Value, mask: int) -> Value:
    return value ^ Const(mask, len(value)) if mask else value
