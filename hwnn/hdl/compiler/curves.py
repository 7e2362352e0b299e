"""Circuits for a staircase. All give the same bits, so the smallest is kept.

Activations that are constant between thresholds: steps, and any curve once it is rounded.

A curve from its negative half, as a sigmoid is the same turned about its middle, and a bell reflected.

A smooth table as straight lines, with one bit an entry to put their rounding right.

The staircase of a rounded curve, found from the curve's inverse.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal, localcontext
from fractions import Fraction
from functools import lru_cache, partial, reduce
from itertools import compress, pairwise
from math import ceil, floor, isqrt, log, sqrt
from operator import and_, or_, xor
from typing import NamedTuple

import numpy as np

from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination
from hwnn.hdl.compiler.rounding import wrapped
from hwnn.hdl.compiler.words import ZERO, Bit, Bits, Word, constant_bits, width_for
from hwnn.limits import MAX_FORMAT_BITS
from hwnn.spec import Bell, Curve, Format, Gaussian, Logistic, Overflow, Rounding, Step


@dataclass(frozen=True)
class Staircase:
    """The output is `codes[k]` when the sum, as a whole number, has reached k of the rising `thresholds`."""

    thresholds: tuple[int, ...]
    codes: tuple[int, ...]

    def __call__(self, total: int) -> int:
        return self.codes[bisect_right(self.thresholds, total)]

    @property
    def width(self) -> int:
        return width_for(min(self.codes), max(self.codes))

    def word(self, bits: Bits) -> Word:
        """One of the codes, from its bits."""
        return Word.narrowed(bits, min(self.codes), max(self.codes))

    def moved(self, by: int) -> "Staircase":
        return Staircase(tuple(each + by for each in self.thresholds), self.codes)

    @property
    def twice_centre(self) -> int | None:
        """If it is the same from either end, what each sum and its mirror image add up to."""
        sums = {one + other - 1 for one, other in zip(self.thresholds, self.thresholds[::-1], strict=True)}
        return sums.pop() if len(sums) == 1 and self.codes == self.codes[::-1] else None

    def between(self, low: int, high: int) -> "Staircase":
        """The steps that sums from `low` to `high` can take."""
        first, last = bisect_right(self.thresholds, low), bisect_right(self.thresholds, high)
        return Staircase(self.thresholds[first:last], self.codes[first : last + 1])


def step_staircase(step: Step, stored: Format) -> Staircase:
    low, high = (int(level / stored.step) for level in (step.low, step.high))
    return make_staircase(low, [(int(step.strict), high)])


def make_staircase(first: int, changes: list[tuple[int, int]]) -> Staircase:
    """From the first code, and each (threshold, code) in order. Of equal thresholds, the last counts."""
    thresholds, codes = [], [first]
    for threshold, code in dict(changes).items():
        if code != codes[-1]:
            thresholds.append(threshold)
            codes.append(code)
    return Staircase(tuple(thresholds), tuple(codes))


# Builds a staircase's code from a position on it.
Method = Callable[[Arithmetic, Word], Word]


@dataclass(frozen=True)
class Mirror:
    """From 0 up, the code at position p is `codes_sum` - `half(positions_sum - p)`, but at most `top`.

    Without a `codes_sum`, it is just `half(positions_sum - p)`.
    """

    half: Staircase
    positions_sum: int
    codes_sum: int | None
    top: int

    def build(self, by_half: Method, arithmetic: Arithmetic, position: Word) -> Word:
        positive = position.negative ^ 1
        folded = _reflected(arithmetic, position, self.positions_sum, positive, "folded")
        code = by_half(arithmetic, folded.within(folded.low, self.positions_sum))
        if self.codes_sum is None:
            return code
        whole = _reflected(arithmetic, code, self.codes_sum, positive, "unfolded")
        high = min(whole.high, self.top)
        width = width_for(whole.low, high)
        clamp = arithmetic.at_least(whole, self.top + 1, "above"), constant_bits(self.top, width)
        return Word.narrowed(
            arithmetic.circuit.select("clamped", [clamp], whole.resized(width)), whole.low, high
        )


def find_mirror(staircase: Staircase) -> Mirror | None:
    top = staircase.codes[-1]
    if (positions_sum := staircase.twice_centre) is not None and positions_sum in (-1, 0):
        return Mirror(staircase.between(staircase.thresholds[0] - 1, positions_sum), positions_sum, None, top)
    if top < max(staircase.codes):
        return None
    # On a grid, position p mirrors -1 - p. Without one, it mirrors -p.
    for positions_sum in -1, 0:
        codes_sum = staircase(1) + staircase(positions_sum - 1)
        # Both sides are flat between these, so they agree everywhere if they agree here.
        edges = {0, *staircase.thresholds, *(positions_sum + 1 - each for each in staircase.thresholds)}
        if all(staircase(p) == min(codes_sum - staircase(positions_sum - p), top) for p in edges if p >= 0):
            half = staircase.between(staircase.thresholds[0] - 1, positions_sum)
            return Mirror(half, positions_sum, codes_sum, top)
    return None


def _reflected(arithmetic: Arithmetic, word: Word, total: int, when: Bit, name: str) -> Word:
    """`total` - `word` if `when` is set, and otherwise `word`. Inverting the bits of x gives -1 - x."""
    low, high = min(word.low, ~word.high), max(word.high, ~word.low)
    bits = [arithmetic.circuit.logic(name, xor, bit, when) for bit in word.resized(width_for(low, high))]
    result = Word.narrowed(bits, low, high)
    if total != -1:
        result = arithmetic.value(
            LinearCombination.of((1, total + 1), (result, Word((when,), 0, 1))), name=name
        )
    return result.within(min(word.low, total - word.high), max(word.high, total - word.low))


class Lines(NamedTuple):
    """Entry `k` of line `n` is (`bases[n]` + k * `slopes[n]`) >> `fraction_bits`, less its `excess`."""

    bases: list[int]
    slopes: list[int]
    excess: list[int]
    fraction_bits: int


def fit_lines(entries: Sequence[int], run: int) -> Lines | None:
    """A line through each 2**`run` entries that is seldom too high, and never by more than 1."""
    fraction_bits, steps = run + 1, np.arange(1 << run)
    codes = np.reshape(entries, (-1, 1, 1 << run))
    chord = ((codes[..., -1:] - codes[..., :1]) << fraction_bits) // steps[-1]
    slopes = chord + np.arange(-3, 4)[:, None]
    slopes = np.maximum(slopes, 0) if chord.min() >= 0 else slopes  # A sign bit costs a cell in each product.
    bases = ((codes << fraction_bits) - slopes * steps).max(axis=2, keepdims=True)
    excess = (bases + slopes * steps >> fraction_bits) - codes
    best = (
        np.arange(len(codes)),
        (excess.sum(axis=2) + (excess.max(axis=2) > 1) * len(entries)).argmin(axis=1),
    )
    if excess[best].max() > 1:
        return None
    return Lines(
        bases[best].ravel().tolist(),
        slopes[best].ravel().tolist(),
        excess[best].ravel().tolist(),
        fraction_bits,
    )


def interpolate(arithmetic: Arithmetic, address: Bits, lines: Lines) -> Word:
    run, table = lines.fraction_bits - 1, arithmetic.table
    slope = table(address[run:], lines.slopes, "slope")
    ends = min(slope.low, 0), max(slope.high, 0)
    products = [
        Word(tuple(arithmetic.circuit.logic("product", and_, bit, step) for bit in slope.bits), *ends)
        for step in address[:run]
    ]
    terms = [table(address[run:], lines.bases, "base"), table(address, lines.excess, "excess"), *products]
    weights = [1, -1 << lines.fraction_bits, *(1 << place for place in range(run))]
    return arithmetic.value(LinearCombination.of(weights, terms), 0, lines.fraction_bits, name="line")


# Far above float64's error, as a share of the numbers in hand.
_DOUBT = 1e-13


@lru_cache(maxsize=64)
def curve_staircase(
    curve: Curve, sum_bits: int, stored: Format, rounding: Rounding, overflow: Overflow
) -> Staircase:
    """For sums in steps of 2**-`sum_bits`."""
    step = Fraction(2) ** -stored.fraction_bits
    # The curve is read at whole numbers of these: at each sum, or with a grid at each odd half cell.
    spacing = Fraction(curve.grid) / 2 if curve.grid else Fraction(2) ** -sum_bits
    scale = 1 / (curve.rate * spacing ** (1 + isinstance(curve, Gaussian)))

    def first_sum(point: int) -> int:
        return ceil(point // 2 * 2 * spacing * Fraction(2) ** sum_bits) if curve.grid else point

    rises: list[tuple[int, int]] = []
    falls: list[tuple[int, int]] = []
    code = first = floor(curve.floor / step) - 1
    while True:
        code += 1
        height, inclusive = _boundary(code, rounding)
        height *= step
        if height > 1 or (height == 1 and not (inclusive and isinstance(curve, Bell))):
            break
        if height <= curve.floor:
            first = code
        elif isinstance(curve, Logistic):
            odds = (height - curve.floor) / (1 - height)
            rises.append((first_sum(int(not inclusive) if odds == 1 else _floor_log(odds, scale) + 1), code))
        elif isinstance(curve, Gaussian):
            reach = _floor_root_log(height, scale)
            if (start := first_sum(-reach)) < (end := first_sum(reach + 1)):
                rises.append((start, code))
                falls.append((end, code - 1))
        else:
            first = code
            falls.append((first_sum(_floor_log(1 / height, scale) + 1), code - 1))

    def fitted(code: int) -> int:
        return (
            wrapped(code, stored) if overflow == "wrap" else min(max(code, stored.min_code), stored.max_code)
        )

    return make_staircase(fitted(first), [(at, fitted(code)) for at, code in rises + falls[::-1]])


def _boundary(code: int, rounding: Rounding) -> tuple[Fraction, bool]:
    """The height, in steps, above which values round to `code` or more, and whether that height does too."""
    if rounding == "down" or (rounding == "in" and code > 0):
        return Fraction(code), True
    if rounding in ("up", "in"):
        return Fraction(code - 1), False
    return Fraction(2 * code - 1, 2), {"nearest": True, "convergent": code % 2 == 0, "out": code > 0}[
        rounding
    ]


def _floor_log(value: Fraction, scale: Fraction) -> int:
    """floor(scale * ln(value)), exactly."""
    estimate = log(value) * scale
    if abs(estimate - round(estimate)) > _DOUBT * scale:
        return floor(estimate)
    with localcontext(prec=100 + int(scale).bit_length() // 3):
        return floor(
            (Decimal(value.numerator) / value.denominator).ln() * scale.numerator / scale.denominator
        )


def _floor_root_log(height: Fraction, scale: Fraction) -> int:
    """floor(sqrt(-scale * ln(height))), exactly."""
    estimate = sqrt(-log(height) * scale)
    if abs(estimate - round(estimate)) > _DOUBT * estimate:
        return floor(estimate)
    return isqrt(_floor_log(1 / height, scale))


_MOST_COMPARATORS = 16
# Address bits up to which a table is tried that has an entry for every sum.
_MOST_DIRECT_BITS = 12
# With more entries than this for each threshold, a table mostly repeats itself.
_SPARSE = 32


def climb(arithmetic: Arithmetic, total: LinearCombination, bias: int, staircase: Staircase) -> Word:
    """The staircase's code for `total` + `bias`."""
    low, high = total.low + bias, total.high + bias
    reachable = staircase.between(low, high)
    if not reachable.thresholds:
        return Word.constant(reachable.codes[0])
    if len(reachable.thresholds) == 1:
        fired = arithmetic.reaches(total, reachable.thresholds[0] - bias)
        below, above = (constant_bits(code, reachable.width) for code in reachable.codes)
        return reachable.word(arithmetic.circuit.select("level", [(fired, above)], below))
    any_bit = reduce(or_, staircase.thresholds)
    drop = (any_bit & -any_bit).bit_length() - 1
    coarse = Staircase(tuple(threshold >> drop for threshold in staircase.thresholds), staircase.codes)
    if len(coarse.thresholds) > 2 and (twice_centre := coarse.twice_centre):
        centre = twice_centre + 1 >> 1
        coarse, bias = coarse.moved(-centre), bias - (centre << drop)
    position = arithmetic.value(total, bias, drop)
    reachable = coarse.between(position.low, position.high)
    both_signs = position.low < 0 < position.high
    # A layer's neurons mostly have the same choice to make.
    if (job := (coarse, reachable, both_signs)) not in arithmetic.choices:
        methods = list(_methods(reachable)) if arithmetic.optimises else _table_methods(reachable)[:1]
        if arithmetic.optimises and both_signs and (mirror := find_mirror(coarse)):
            methods += [partial(mirror.build, method) for method in _methods(mirror.half)]
        costs = [arithmetic.circuit.cost_of(partial(each, arithmetic, position)) for each in methods]
        arithmetic.choices[job] = methods[costs.index(min(costs))]
    chosen: Method = arithmetic.choices[job]
    return chosen(arithmetic, position).within(min(reachable.codes), max(reachable.codes))


def _methods(staircase: Staircase) -> Iterator[Method]:
    if len(staircase.thresholds) <= _MOST_COMPARATORS:
        yield partial(_by_comparators, staircase)
    if len(staircase.thresholds) > 1:
        yield from _table_methods(staircase)


def _by_comparators(staircase: Staircase, arithmetic: Arithmetic, position: Word) -> Word:
    """Each output bit toggles at some of the thresholds."""
    passed = [arithmetic.at_least(position, threshold, "passed") for threshold in staircase.thresholds]
    bits = []
    for place, first in enumerate(constant_bits(staircase.codes[0], staircase.width)):
        toggles = ((before ^ after) >> place & 1 for before, after in pairwise(staircase.codes))
        bits.append(arithmetic.circuit.gate("level", xor, list(compress(passed, toggles)) or [ZERO]) ^ first)
    return staircase.word(tuple(bits))


def _table_methods(staircase: Staircase) -> list[Method]:
    thresholds = staircase.thresholds
    # Segments so short that none has two thresholds inside it.
    fine = min(after - before for before, after in pairwise(thresholds)).bit_length() - 1
    direct = fine == 0 or (thresholds[-1] - thresholds[0]).bit_length() <= _MOST_DIRECT_BITS
    entries_a_step = (thresholds[-1] - thresholds[0] >> fine) // len(thresholds)
    methods: list[Method] = [partial(_by_search, staircase)] * (entries_a_step > _SPARSE)
    if (
        entries_a_step > 2 * _SPARSE
        and (thresholds[-1] - thresholds[0] >> fine).bit_length() > _MOST_DIRECT_BITS
    ):
        return methods
    for split in sorted({fine, 0} if direct else {fine}):
        places = ((thresholds[-1] >> split) - (thresholds[0] >> split)).bit_length()
        runs = (
            [0, *range(places // 2 - 1, places // 2 + 2)]
            if places >= 8 and staircase.width <= MAX_FORMAT_BITS
            else [0]
        )
        methods += [partial(_by_table, staircase, split, run) for run in runs]
    return methods


def _by_search(staircase: Staircase, arithmetic: Arithmetic, position: Word) -> Word:
    """A binary search among thresholds that are too uneven for a table. Each comparison gives one bit."""
    thresholds, index = staircase.thresholds, tuple[int, ...]()
    places = len(thresholds).bit_length()

    def padded(entries: Sequence[int]) -> list[int]:
        return [*entries, *[entries[-1]] * (2**places - len(entries))]

    for place in reversed(range(places)):
        edge = arithmetic.table(index, padded(thresholds)[2**place - 1 :: 2 ** (place + 1)], "edge")
        index = (
            arithmetic.reaches(LinearCombination.of((1, -1), (position, edge)), 0, name="passed"),
            *index,
        )
    return arithmetic.table(index, padded(staircase.codes), "curve")


def _by_table(staircase: Staircase, fine: int, run: int, arithmetic: Arithmetic, position: Word) -> Word:
    """A table over the span of the thresholds, with the end codes outside it.

    With `fine`, an entry covers 2**fine positions, and a second table says where among them the code
    changes. With `run`, the first table is replaced by straight lines, each through 2**run entries.
    """
    first = (staircase.thresholds[0] >> (fine + run)) << run
    last = (((staircase.thresholds[-1] - (not fine)) >> (fine + run)) + 1) << run
    places = max((last - 1 - first).bit_length(), 1)
    address = position.shifted(-fine).resized(places)
    # The span wraps around the table, so that the position's own low bits address it.
    starts = [(first + (index - first) % 2**places) << fine for index in range(2**places)]
    entries = [staircase(start) for start in starts]
    if not fine:
        codes = _look_up(arithmetic, staircase, address, entries, run)
    elif (rises := {after - before for before, after in pairwise(staircase.codes)}) <= {1, -1} and (
        len(rises) == 1 or run
    ):
        base = staircase.word(_look_up(arithmetic, staircase, address, entries, run))
        risen = _risen(arithmetic, staircase, position.resized(fine), address, starts)
        change = LinearCombination.of((1, max(rises)), (base, risen))
        if len(rises) > 1:
            falls = [staircase(start + 2**fine - 1) < staircase(start) for start in starts]
            fallen = arithmetic.circuit.logic(
                "fallen", and_, *risen.bits, *arithmetic.look_up(address, list(map(int, falls)), 1, "falls")
            )
            change = LinearCombination.of((1, 1, -2), (base, risen, Word.of_bit(fallen)))
        codes = arithmetic.value(change, name="raised").resized(staircase.width)
    else:
        risen = _risen(arithmetic, staircase, position.resized(fine), address, starts)
        entries += [staircase(start + 2**fine - 1) for start in starts]
        codes = arithmetic.look_up(address + risen.bits, entries, staircase.width, "curve")
    bottom, top = (constant_bits(staircase.codes[end], staircase.width) for end in (0, -1))
    cases = [
        (arithmetic.at_least(position, first << fine, "not_below") ^ 1, bottom),
        (arithmetic.at_least(position, last << fine, "above"), top),
    ]
    return staircase.word(arithmetic.circuit.select("limited", cases, codes))


def _risen(
    arithmetic: Arithmetic, staircase: Staircase, offset: Bits, address: Bits, starts: list[int]
) -> Word:
    """1 if the position is past the threshold inside its segment, and 0 before it or if there is none."""
    size = 2 ** len(offset)
    last_before = {each - each % size: each % size - 1 for each in staircase.thresholds if each % size}
    edge = arithmetic.look_up(
        address, [last_before.get(each, size - 1) for each in starts], len(offset), "edge"
    )
    difference = LinearCombination.of((1, -1), [Word(bits, 0, size - 1) for bits in (offset, edge)])
    return Word((arithmetic.reaches(difference, 1, name="risen"),), 0, 1)


def _look_up(
    arithmetic: Arithmetic, staircase: Staircase, address: Bits, entries: Sequence[int], run: int
) -> Bits:
    if run and (lines := fit_lines(entries, run)):
        return interpolate(arithmetic, address, lines).resized(staircase.width)
    return arithmetic.look_up(address, entries, staircase.width, "curve")
