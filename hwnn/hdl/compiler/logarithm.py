"""The logarithm, as a staircase whose thresholds come from the exponential function.

With a `precision`, a leading-one detector and a shifter first normalise the sum. The staircase is then one of
that floating-point number, which has far fewer bits.
"""

from decimal import Decimal, localcontext
from fractions import Fraction
from functools import lru_cache
from itertools import count
from math import ceil, floor, log
from operator import or_

from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination
from hwnn.hdl.compiler.curves import Staircase, build_staircase, fitted_code, rounding_boundary
from hwnn.hdl.compiler.words import ZERO, Bits, Word
from hwnn.spec import Format, Log, Overflow, Rounding
from hwnn.spec.activations import exact


def build_log(
    arithmetic: Arithmetic, total: LinearCombination, bias: int, staircase: Staircase, precision: int | None
) -> Word:
    """The code of a `log_staircase` for `total` + `bias`."""
    high = total.high + bias
    staircase = staircase.between(total.low + bias, high)
    if precision is None or high >> precision <= 0 or len(staircase.thresholds) < 2:
        return build_staircase(arithmetic, total, bias, staircase)
    argument = arithmetic.value(total, bias)
    number = _normalised(arithmetic, argument.resized(high.bit_length()), precision)
    thresholds = tuple(_float_code(threshold, precision) for threshold in staircase.thresholds)
    normalised = Staircase(thresholds, staircase.codes)
    code = build_staircase(arithmetic, LinearCombination.of([1], [number]), 0, normalised)
    return arithmetic.circuit.mux("rectified", argument.negative, Word.constant(staircase.codes[0]), code)


def _float_code(value: int, precision: int) -> int:
    """The leading `precision` bits of `value`, with the count of those after them above. It keeps order."""
    shift = max(value.bit_length() - precision, 0)
    return (shift << precision - 1) + (value >> shift)


def _normalised(arithmetic: Arithmetic, bits: Bits, precision: int) -> Word:
    """The `_float_code` of the unsigned `bits`, by shifts of halving size."""
    circuit = arithmetic.circuit
    max_shift = len(bits) - precision
    shift: Bits = ()
    for position in reversed(range(max_shift.bit_length())):
        distance = 1 << position
        kept = distance + precision - 1
        is_large = circuit.gate("leading", or_, bits[kept:])
        shifted = (*bits[distance:], *[ZERO] * kept)[:kept]
        bits = circuit.select("normalised", [(is_large, shifted)], bits[:kept])
        shift = (is_large, *shift)
    # The leading one carries into the exponent, so it takes no bit of its own.
    exponent = LinearCombination.of((1, 1), (Word(shift, 0, max_shift), Word.of_bit(bits[-1])))
    high = ((max_shift + 2) << precision - 1) - 1
    return Word.narrowed((*bits[:-1], *arithmetic.value(exponent, name="exponent").bits), 0, high)


@lru_cache(maxsize=64)
def log_staircase(
    activation: Log, sum_bits: int, width: int, fmt: Format, rounding: Rounding, overflow: Overflow
) -> Staircase:
    """The correctly rounded codes in `fmt`, for sums below 2**`width` in steps of 2**-`sum_bits`."""
    step = Fraction(2) ** -fmt.fraction_bits
    offset = exact(activation.offset)
    # No boundary beyond this height can be reached, and its exponential could be enormous.
    max_height = log(offset + Fraction(2) ** (width - sum_bits)) + 1
    first = floor(log(offset) / step) - 1
    rises = []
    for code in count(first + 1):
        height, inclusive = rounding_boundary(code, rounding)
        height *= step
        if height > max_height or (overflow == "clamp" and code > fmt.max_code):
            break
        if height < log(offset) - 1:
            threshold = 0
        else:
            with localcontext(prec=60 + width):
                power = Fraction((Decimal(height.numerator) / height.denominator).exp())
            threshold = _first_sum(
                (power - offset) * Fraction(2) ** sum_bits, inclusive, activation.precision
            )
        if threshold:
            rises.append((threshold, fitted_code(code, fmt, overflow)))
        else:
            first = code
    return Staircase.of(fitted_code(first, fmt, overflow), rises)


def _first_sum(boundary: Fraction, inclusive: bool, precision: int | None) -> int:
    """The least sum that counts as above `boundary`, or on it if `inclusive`. It is 0 if all do."""
    if precision is None or boundary <= 0:
        return max(ceil(boundary) if inclusive else floor(boundary) + 1, 0)
    if boundary < 1:
        return 1
    cell = Fraction(2) ** (floor(boundary).bit_length() - precision)
    # The middle of cell k is at k + 1/2.
    index = boundary / cell - Fraction(1, 2)
    return ceil(cell * (ceil(index) if inclusive else floor(index) + 1))
