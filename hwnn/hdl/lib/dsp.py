"""Pairs of 8 x 8 multipliers, each of which hwnn's synthesis flow puts in one iCE40 DSP block.

A pair is plain logic in a module of its own, so any other flow builds it rightly, from two blocks. It cannot
be a primitive, as Yosys's `ice40_dsp` pass rewrites an instance of SB_MAC16 into one 16 x 16 multiplier.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from amaranth import Cat, Module, Signal, Value
from amaranth.lib.wiring import In, Out

from hwnn.hdl.lib.control import Block, Pipe
from hwnn.hdl.primitives import place_copy
from hwnn.hdl.values import resized

DSP_PAIR_BITS = 8
DSP_PAIR_CYCLES = 2
# A pair's module has a name that ends in this, and then in "s" or "u" for the signedness of each operand.
DSP_PAIR = "dsp_pair_"


class MultiplierPair(Block):
    """Two multipliers between registers. `y` follows `a` and `b` by two cycles with `advance`.

    Members
    -------
    advance : In(1)
    a, b : In(16)
        Two operands of 8 bits each.
    y : Out(32)
        Their two products.
    """

    def __init__(self, *, signed_a: bool, signed_b: bool) -> None:
        self._signed = signed_a, signed_b
        operands = dict.fromkeys("ab", In(2 * DSP_PAIR_BITS))
        super().__init__({"advance": In(1), **operands, "y": Out(4 * DSP_PAIR_BITS)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        pipe = Pipe(m, self.advance)
        ports = pipe.delay("a", self.a), pipe.delay("b", self.b)
        for half in range(2):
            halves = (port.word_select(half, DSP_PAIR_BITS) for port in ports)
            a, b = (
                bits.as_signed() if signed else bits
                for bits, signed in zip(halves, self._signed, strict=True)
            )
            product = pipe.delay(f"product{half}_", resized(a * b, 2 * DSP_PAIR_BITS))
            m.d.comb += self.y.word_select(half, 2 * DSP_PAIR_BITS).eq(product)
        return m


def paired_products(
    m: Module, platform: object, advance: Value, inputs: Sequence[Value], weights: Sequence[Value]
) -> list[Value]:
    """Return each input times its weight, `DSP_PAIR_CYCLES` cycles with `advance` later.

    All inputs have one shape of up to 8 bits, and so do all weights.
    """
    signed = inputs[0].shape().signed, weights[0].shape().signed
    label = DSP_PAIR + "".join("s" if is_signed else "u" for is_signed in signed)
    make = partial(MultiplierPair, signed_a=signed[0], signed_b=signed[1])
    products = []
    for first in range(0, len(inputs), 2):
        both = Signal(4 * DSP_PAIR_BITS, name=f"products{first}")
        a = _halves(inputs[first : first + 2])
        b = _halves(weights[first : first + 2])
        place_copy(m, platform, label, first // 2, make, advance=advance, a=a, b=b, y=both)
        products += [both.word_select(half, 2 * DSP_PAIR_BITS) for half in range(2)]
    return [product.as_signed() if any(signed) else product for product in products[: len(inputs)]]


def _halves(numbers: Sequence[Value]) -> Value:
    return resized(Cat(resized(number, DSP_PAIR_BITS) for number in numbers), 2 * DSP_PAIR_BITS)
