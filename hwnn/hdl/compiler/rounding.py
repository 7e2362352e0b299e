"""Requantisation: rounding a sum, and saturating or wrapping it into its output format."""

from operator import and_, or_

from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination
from hwnn.hdl.compiler.words import ZERO, Word, constant_bits, width_for
from hwnn.spec import Format, Overflow, Rounding


def round_sum(
    arithmetic: Arithmetic,
    total: LinearCombination,
    bias: int,
    drop: int,
    keep: int,
    rounding: Rounding,
    *,
    rectified: bool,
) -> Word:
    """(`total` + `bias`) / 2**`drop`, rounded. See `Arithmetic.value` for `keep`.

    If `rectified`, the caller replaces negative results by 0, so those need not be rounded rightly.
    """
    if drop <= 0:
        return arithmetic.value(total, bias, 0, max(keep + drop, 0)).shifted(-drop)
    circuit = arithmetic.circuit
    half = 1 << drop - 1
    if rounding == "convergent":
        raised = arithmetic.value(total, bias + half, 0, keep + drop)
        return _ties_to_even(arithmetic, raised, drop)
    # What to add before rounding down: to a negative sum, and to any other.
    below, above = {
        "down": (0, 0),
        "up": (2 * half - 1, 2 * half - 1),
        "in": (2 * half - 1, 0),
        "nearest": (half, half),
        "out": (half - 1, half),
    }[rounding]
    if below == above or rectified or total.low + bias >= 0:
        return arithmetic.value(total, bias + above, drop, keep)
    if total.high + bias <= 0:
        return arithmetic.value(total, bias + below, drop, keep)
    # The increment depends on the sign, so it takes a second adder.
    exact = arithmetic.value(total, bias)
    *lower, guard = exact.resized(drop)
    sticky = circuit.gate("inexact", or_, [ZERO, *lower])
    rule = _rounds_up_towards_zero if rounding == "in" else _rounds_up_ties_away
    increment = Word((circuit.logic("upwards", rule, exact.negative, guard, sticky),), 0, 1)
    rounded = arithmetic.value(
        LinearCombination.of((1, 1), (exact.shifted(-drop), increment)), name="rounded"
    )
    return rounded.within(exact.low + below >> drop, exact.high + above >> drop)


def _rounds_up_towards_zero(negative: int, guard: int, sticky: int) -> int:
    return negative & (guard | sticky)


def _rounds_up_ties_away(negative: int, guard: int, sticky: int) -> int:
    return guard & (sticky | ~negative)


def _ties_to_even(arithmetic: Arithmetic, raised: Word, drop: int) -> Word:
    """Drop the fraction of a sum to which a half was added. A tie has none, and loses its lowest bit."""

    def rounded(value: int) -> int:
        is_tie = value % (1 << drop) == 0
        return value >> drop & ~1 if is_tie else value >> drop

    low = rounded(raised.low)
    high = rounded(raised.high)
    lowest, *rest = raised.shifted(-drop).resized(max(width_for(low, high), 1))
    inexact = arithmetic.circuit.gate("inexact", or_, raised.resized(drop))
    return Word.narrowed((arithmetic.circuit.logic("even", and_, lowest, inexact), *rest), low, high)


def fit_format(
    arithmetic: Arithmetic, word: Word, stored: Format, overflow: Overflow, *, rectified: bool
) -> Word:
    """`word`, clamped or wrapped into a code of `stored`. If `rectified`, negative values become 0 first."""
    floor = stored.min_code if overflow == "clamp" else word.low
    if rectified:
        floor = 0
    ceiling = stored.max_code if overflow == "clamp" else max(word.high, floor)
    low, high = (min(max(end, floor), ceiling) for end in (word.low, word.high))
    if overflow == "wrap":
        if (low - stored.min_code) >> stored.width == (high - stored.min_code) >> stored.width:
            low = wrapped(low, stored)
            high = wrapped(high, stored)
        else:
            low = stored.min_code
            high = stored.max_code
    if low == high:
        return Word.constant(low)
    width = width_for(low, high)
    not_below = word.within(max(floor, word.low), word.high)
    cases = [
        (arithmetic.at_least(word, floor, "not_below") ^ 1, constant_bits(floor, width)),
        (arithmetic.at_least(not_below, ceiling + 1, "above"), constant_bits(ceiling, width)),
    ]
    return Word.narrowed(arithmetic.circuit.select("limited", cases, word.resized(width)), low, high)


def wrapped(code: int, stored: Format) -> int:
    """The code of `stored` that has the same lowest bits as `code`."""
    return (code - stored.min_code) % (1 << stored.width) + stored.min_code
