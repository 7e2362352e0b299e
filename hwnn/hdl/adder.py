"""An adder that synthesis maps to exactly one carry chain."""

from amaranth import Cat, Const, Instance, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out


class Adder(wiring.Component):
    """`sum` is the low `width` bits of `a` + `b` + carry, where the bits in each of `flips` are inverted.

    `flips` has a mask each for `a`, `b` and `sum`. `carry` is 0, 1, or None for an input port. The
    Verilog keeps each adder as a module, or Yosys would merge them into trees of twice the size.
    """

    def __init__(self, width: int, carry: int | None, flips: tuple[int, int, int]) -> None:
        self._carry, self._flips = carry, flips
        carry_port = {"carry": In(1)} if carry is None else {}
        super().__init__({"a": In(width), "b": In(width), **carry_port, "sum": Out(width)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        a_flips, b_flips, sum_flips = self._flips
        total = _flipped(self.a, a_flips) + _flipped(self.b, b_flips)
        if self._carry != 0:
            total += self.carry if self._carry is None else 1
        m.d.comb += self.sum.eq(_flipped(total[: len(self.sum)], sum_flips))
        return m


class Ecp5Adder(Adder):
    """The same from CCU2C primitives, which invert any bit for free and spare the cells that Yosys adds at each end."""

    def elaborate(self, platform: object) -> Module:
        m = Module()
        carry = self.carry if self._carry is None else Const(self._carry, 1)
        # Adding the carry to itself sets the next carry whatever the open CIN holds.
        places = [(carry, carry, 0, 0, 0)]
        places += [
            (a, b, *(mask >> place & 1 for mask in self._flips))
            for place, (a, b) in enumerate(zip(self.a, self.b, strict=True))
        ]
        places += [(Const(0, 1), Const(0, 1), 0, 0, 0)] * (len(places) % 2)
        sums, link = [], {}
        for pair in range(len(places) // 2):
            halves, ports = Signal(2, name=f"sums{pair}"), dict(link)
            for half, (a, b, flip_a, flip_b, _) in enumerate(places[2 * pair : 2 * pair + 2]):
                ports |= {
                    f"p_INIT{half}": Const(
                        (0x9990 if flip_a ^ flip_b else 0x6660) | (0x5 if flip_a else 0xA), 16
                    ),
                    f"p_INJECT1_{half}": "NO",
                    f"i_A{half}": a,
                    f"i_B{half}": b,
                    f"i_C{half}": Const(1),
                    f"i_D{half}": Const(1),
                    f"o_S{half}": halves[half],
                }
            if 2 * pair + 2 < len(places):
                link = {"i_CIN": Signal(name=f"carry{pair}")}
                ports["o_COUT"] = link["i_CIN"]
            m.submodules[f"pair{pair}"] = Instance("CCU2C", **ports)
            sums.append(halves)
        m.d.comb += self.sum.eq(Cat(sums)[1:])
        return m


def _flipped(value: Value, mask: int) -> Value:
    return value ^ Const(mask, len(value)) if mask else value
