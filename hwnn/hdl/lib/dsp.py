"""Two 8 x 8 multipliers in one iCE40 DSP block, which synthesis does not infer."""

from collections.abc import Sequence

from amaranth import Cat, ClockSignal, Const, Instance, Module, Signal, Value

from hwnn.hdl.lib.control import Pipe
from hwnn.hdl.primitives.library import PrimitiveLibrary
from hwnn.hdl.values import resized

DSP_PAIR_BITS = 8
DSP_PAIR_CYCLES = 2

_REGISTERED = "A_REG", "B_REG", "TOP_8x8_MULT_REG", "BOT_8x8_MULT_REG"
# The value of an output select that gives a half's own product.
_PRODUCT = Const(2, 2)
_UNUSED_INPUTS = (
    "AHOLD BHOLD CHOLD DHOLD IRSTTOP IRSTBOT ORSTTOP ORSTBOT OLOADTOP OLOADBOT ADDSUBTOP ADDSUBBOT "
    "OHOLDTOP OHOLDBOT CI"
)


def paired_products(
    m: Module, platform: object, advance: Value, inputs: Sequence[Value], weights: Sequence[Value]
) -> list[Value]:
    """Return each input times its weight, `DSP_PAIR_CYCLES` cycles with `advance` later.

    All inputs have one shape of up to 8 bits, and so do all weights.
    """
    pipe = Pipe(m, advance)
    if not isinstance(platform, PrimitiveLibrary):
        pairs = enumerate(zip(inputs, weights, strict=True))
        return [pipe.delay(f"product{index}_", x * w, DSP_PAIR_CYCLES) for index, (x, w) in pairs]
    signed_inputs = inputs[0].shape().signed
    signed_weights = weights[0].shape().signed
    products = []
    for first in range(0, len(inputs), 2):
        pair = slice(first, first + 2)
        both = Signal(4 * DSP_PAIR_BITS, name=f"products{first}")
        m.submodules[f"multipliers{first}"] = Instance(
            "SB_MAC16",
            *(("p", name, Const(1)) for name in (*_REGISTERED, "MODE_8x8")),
            *(("i", name, Const(0)) for name in _UNUSED_INPUTS.split()),
            p_A_SIGNED=Const(signed_inputs, 1),
            p_B_SIGNED=Const(signed_weights, 1),
            p_TOPOUTPUT_SELECT=_PRODUCT,
            p_BOTOUTPUT_SELECT=_PRODUCT,
            i_CLK=ClockSignal(),
            i_CE=advance,
            i_A=_halves(inputs[pair]),
            i_B=_halves(weights[pair]),
            i_C=Const(0, 16),
            i_D=Const(0, 16),
            o_O=both,
        )
        # Yosys's ice40_dsp pass would rewrite the block as one 16 x 16 multiplier, unless O[0] is unused.
        lowest = pipe.delay(f"lowest{first}_", inputs[first][0] & weights[first][0], DSP_PAIR_CYCLES)
        products += [Cat(lowest, both[1:16]), both[16:]]
    is_signed = signed_inputs or signed_weights
    return [product.as_signed() if is_signed else product for product in products[: len(inputs)]]


def _halves(numbers: Sequence[Value]) -> Value:
    return resized(Cat(resized(number, DSP_PAIR_BITS) for number in numbers), 2 * DSP_PAIR_BITS)
