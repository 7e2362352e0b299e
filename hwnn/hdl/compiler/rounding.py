"""Rounding a sum, and bringing it into its output format."""

from operator import or_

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
    """(`total` + `bias`) / 2**`drop`, rounded. If `rectified`, any result below 0 may as well be 0."""
    if drop <= 0:
        return arithmetic.value(total, bias, 0, max(keep + drop, 0)).shifted(-drop)
    half, circuit = 1 << drop - 1, arithmetic.circuit
    # What to add before rounding down: to a negative sum, and to any other.
    below, above = {
        "down": (0, 0),
        "up": (2 * half - 1, 2 * half - 1),
        "in": (2 * half - 1, 0),
        "nearest": (half, half),
        "convergent": (half, half),
        "out": (half - 1, half),
    }[rounding]
    if rounding == "convergent":
        # A tie has just rounded up and left no fraction; clearing the lowest bit makes it even.
        raised = arithmetic.value(total, bias + half, 0, keep + drop)
        whole = raised.shifted(-drop)
        low, high = (end >> drop & ~int(end % (2 * half) == 0) for end in (raised.low, raised.high))
        lowest, *rest = whole.resized(max(width_for(low, high), 1))
        inexact = circuit.gate("inexact", or_, raised.resized(drop))
        return Word.narrowed((circuit.logic("even", lambda a, b: a & b, lowest, inexact), *rest), low, high)
    if below == above or rectified or total.low + bias >= 0:
        return arithmetic.value(total, bias + above, drop, keep)
    if total.high + bias <= 0:
        return arithmetic.value(total, bias + below, drop, keep)
    exact = arithmetic.value(total, bias)
    *lower, top = exact.resized(drop)
    inexact = circuit.gate("inexact", or_, [ZERO, *lower])
    rule = (lambda n, t, i: n & (t | i)) if rounding == "in" else (lambda n, t, i: t & (i | ~n))
    upwards = Word((circuit.logic("upwards", rule, exact.negative, top, inexact),), 0, 1)
    rounded = arithmetic.value(LinearCombination.of((1, 1), (exact.shifted(-drop), upwards)), name="rounded")
    return rounded.within(exact.low + below >> drop, exact.high + above >> drop)


def fit_format(
    arithmetic: Arithmetic, word: Word, stored: Format, overflow: Overflow, *, rectified: bool
) -> Word:
    """`word` as a code of `stored`. If `rectified`, negative numbers become 0 first."""
    floor = 0 if rectified else stored.min_code if overflow == "clamp" else word.low
    ceiling = stored.max_code if overflow == "clamp" else max(word.high, floor)
    low, high = (min(max(end, floor), ceiling) for end in (word.low, word.high))
    if overflow == "wrap":
        turns = {(end - stored.min_code) >> stored.width for end in (low, high)}
        low, high = (
            (stored.min_code, stored.max_code)
            if len(turns) > 1
            else (wrapped(low, stored), wrapped(high, stored))
        )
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
    return (code - stored.min_code) % (1 << stored.width) + stored.min_code
