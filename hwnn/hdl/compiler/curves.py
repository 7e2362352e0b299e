"""Exact function evaluation for steps and smooth activations.

Once it is rounded, any activation is a *staircase*: constant between thresholds on the sum. The thresholds
of a curve come from its inverse. A staircase is then built from comparators, a binary search, a table, or
linear interpolation with a correction bit, each over the whole curve or, by symmetry, over half of it.
All give the same bits, so the smallest is kept.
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

from hwnn.hdl.compiler.arithmetic import (
    Arithmetic,
    LinearCombination,
    Term,
    add_terms,
    partial_product,
    wrapped,
)
from hwnn.hdl.compiler.circuit import Circuit, choose
from hwnn.hdl.compiler.compact import CompactArithmetic
from hwnn.hdl.compiler.words import ZERO, Bit, Bits, Word, constant_bits, trailing_zeros, width_for
from hwnn.hdl.families import Family
from hwnn.limits import MAX_FORMAT_BITS
from hwnn.spec import Bell, Curve, Format, Gaussian, Logistic, Overflow, Rounding, Step

# Builds a staircase's output code from its argument.
Method = Callable[[Arithmetic, Word], Word]

# Far above float64's relative error. A result this near to an integer is worked out again exactly.
_FLOAT_MARGIN = 1e-13
_MAX_COMPARATORS = 16
# A table with an entry for every sum is tried up to so many address bits.
_MAX_DIRECT_BITS = 12
# The same for a table over one half of a curve that has odd symmetry.
_MAX_HALF_BITS = 15
# Interpolation is tried from so many.
_MIN_INTERPOLATED_BITS = 8
_MIN_LONG_LINE_BITS = 5
# With more entries than this per threshold, a table mostly repeats itself.
_SPARSE_ENTRIES = 32
# Trials are slow beyond so many thresholds, so neurons that reach this share of a curve all build the whole.
_MANY_THRESHOLDS = 256
_NEARLY_WHOLE = 0.8


@dataclass(frozen=True)
class Staircase:
    """A function of an integer, which is `codes[k]` when that has reached k of the rising `thresholds`."""

    thresholds: tuple[int, ...]
    codes: tuple[int, ...]

    @classmethod
    def of(cls, first: int, changes: list[tuple[int, int]]) -> "Staircase":
        """From the first code, and each (threshold, code) in order. Of equal thresholds, the last counts."""
        thresholds = []
        codes = [first]
        for threshold, code in dict(changes).items():
            if code != codes[-1]:
                thresholds.append(threshold)
                codes.append(code)
        return cls(tuple(thresholds), tuple(codes))

    def __call__(self, argument: int) -> int:
        return self.codes[bisect_right(self.thresholds, argument)]

    @property
    def width(self) -> int:
        return width_for(min(self.codes), max(self.codes))

    def word(self, bits: Bits) -> Word:
        """One of the codes, from its bits."""
        return Word.narrowed(bits, min(self.codes), max(self.codes))

    def moved(self, distance: int) -> "Staircase":
        """The same codes, for arguments that are greater by `distance`."""
        return Staircase(tuple(threshold + distance for threshold in self.thresholds), self.codes)

    @property
    def twice_centre(self) -> int | None:
        """If it has even symmetry, what each argument and its mirror image add up to."""
        sums = {one + other - 1 for one, other in zip(self.thresholds, self.thresholds[::-1], strict=True)}
        return sums.pop() if len(sums) == 1 and self.codes == self.codes[::-1] else None

    def between(self, low: int, high: int) -> "Staircase":
        """The steps that arguments from `low` to `high` reach."""
        first = bisect_right(self.thresholds, low)
        last = bisect_right(self.thresholds, high)
        return Staircase(self.thresholds[first:last], self.codes[first : last + 1])


def step_staircase(step: Step, fmt: Format) -> Staircase:
    """The codes in `fmt` of a threshold activation."""
    low, high = (int(level / fmt.step) for level in (step.low, step.high))
    return Staircase.of(low, [(int(step.strict), high)])


@lru_cache(maxsize=64)
def curve_staircase(
    curve: Curve, sum_bits: int, fmt: Format, rounding: Rounding, overflow: Overflow
) -> Staircase:
    """The correctly rounded codes of `curve` in `fmt`, for sums in steps of 2**-`sum_bits`."""
    step = Fraction(2) ** -fmt.fraction_bits
    # The curve is sampled at multiples of this: at each sum, or with a grid, in the middle of each cell.
    spacing = Fraction(curve.grid) / 2 if curve.grid else Fraction(2) ** -sum_bits
    power = 2 if isinstance(curve, Gaussian) else 1
    scale = 1 / (curve.rate * spacing**power)

    def first_sum(sample: int) -> int:
        return ceil(sample // 2 * 2 * spacing * Fraction(2) ** sum_bits) if curve.grid else sample

    fitted = partial(fitted_code, fmt=fmt, overflow=overflow)
    rises: list[tuple[int, int]] = []
    falls: list[tuple[int, int]] = []
    first = floor(curve.floor / step) - 1
    code = first
    while True:
        code += 1
        height, inclusive = rounding_boundary(code, rounding)
        height *= step
        if height > 1 or (height == 1 and not (inclusive and isinstance(curve, Bell))):
            break
        if height <= curve.floor:
            first = code
        elif isinstance(curve, Logistic):
            odds = (height - curve.floor) / (1 - height)
            sample = int(not inclusive) if odds == 1 else _floor_log(odds, scale) + 1
            rises.append((first_sum(sample), code))
        elif isinstance(curve, Gaussian):
            radius = _floor_root_log(height, scale)
            start = first_sum(-radius)
            end = first_sum(radius + 1)
            if start < end:
                rises.append((start, code))
                falls.append((end, code - 1))
        else:
            first = code
            falls.append((first_sum(_floor_log(1 / height, scale) + 1), code - 1))
    return Staircase.of(fitted(first), [(threshold, fitted(code)) for threshold, code in rises + falls[::-1]])


def fitted_code(code: int, fmt: Format, overflow: Overflow) -> int:
    """`code`, wrapped or clamped into the range of `fmt`."""
    if overflow == "wrap":
        return wrapped(code, fmt)
    return min(max(code, fmt.min_code), fmt.max_code)


def rounding_boundary(code: int, rounding: Rounding) -> tuple[Fraction, bool]:
    """The height, in steps, above which values round to `code` or more, and whether that height does too."""
    if rounding == "down" or (rounding == "in" and code > 0):
        return Fraction(code), True
    if rounding in ("up", "in"):
        return Fraction(code - 1), False
    ties_round_up = {"nearest": True, "convergent": code % 2 == 0, "out": code > 0}
    return Fraction(2 * code - 1, 2), ties_round_up[rounding]


def _floor_log(value: Fraction, scale: Fraction) -> int:
    """floor(scale * ln(value)), exactly."""
    estimate = log(value) * scale
    if abs(estimate - round(estimate)) > _FLOAT_MARGIN * scale:
        return floor(estimate)
    with localcontext(prec=100 + int(scale).bit_length() // 3):
        logarithm = (Decimal(value.numerator) / value.denominator).ln()
        return floor(logarithm * scale.numerator / scale.denominator)


def _floor_root_log(height: Fraction, scale: Fraction) -> int:
    """floor(sqrt(-scale * ln(height))), exactly."""
    estimate = sqrt(-log(height) * scale)
    if abs(estimate - round(estimate)) > _FLOAT_MARGIN * estimate:
        return floor(estimate)
    return isqrt(_floor_log(1 / height, scale))


def build_staircase(
    arithmetic: Arithmetic, total: LinearCombination, bias: int, staircase: Staircase
) -> Word:
    """The staircase's code for `total` + `bias`."""
    reachable = staircase.between(total.low + bias, total.high + bias)
    if not reachable.thresholds:
        return Word.constant(reachable.codes[0])
    if len(reachable.thresholds) == 1:
        fired = arithmetic.reaches(total, reachable.thresholds[0] - bias)
        below, above = (constant_bits(code, reachable.width) for code in reachable.codes)
        return reachable.word(arithmetic.circuit.select("level", [(fired, above)], below))
    # Low bits of the sum in which every threshold is zero cannot matter.
    drop = trailing_zeros(reduce(or_, staircase.thresholds))
    coarse = Staircase(tuple(threshold >> drop for threshold in staircase.thresholds), staircase.codes)
    twice_centre = coarse.twice_centre if len(coarse.thresholds) > 2 else None
    if twice_centre:
        centre = (twice_centre + 1) >> 1
        coarse = coarse.moved(-centre)
        bias -= centre << drop
    argument = arithmetic.value(total, bias, drop)
    reachable = coarse.between(argument.low, argument.high)
    has_both_signs = argument.low < 0 < argument.high
    count = len(reachable.thresholds)
    is_nearly_whole = has_both_signs and count > max(_MANY_THRESHOLDS, _NEARLY_WHOLE * len(coarse.thresholds))
    # A layer's neurons mostly have the same choice to make.
    key = coarse, reachable, has_both_signs
    if key not in arithmetic.choices:
        if not arithmetic.optimises:
            arithmetic.choices[key] = _table_methods(reachable)[0]
        elif is_nearly_whole:
            arithmetic.choices[key] = _smallest_for_whole(coarse, arithmetic.circuit.family)
        else:
            methods = [*_methods(reachable), *(_mirroring_methods(coarse) if has_both_signs else ())]
            arithmetic.choices[key] = _smallest(methods, arithmetic, argument)
    chosen: Method = arithmetic.choices[key]
    return chosen(arithmetic, argument).within(min(reachable.codes), max(reachable.codes))


def _smallest(methods: Sequence[Method], arithmetic: Arithmetic, argument: Word) -> Method:
    return min(methods, key=lambda method: arithmetic.circuit.cost_of(partial(method, arithmetic, argument)))


@lru_cache(maxsize=64)
def _smallest_for_whole(staircase: Staircase, family: Family) -> Method:
    """The best method for all of a fine staircase. It is tried in a circuit of its own, and so only once."""
    arithmetic = CompactArithmetic(Circuit(family), 0)
    width = width_for(min(staircase.thresholds[0], 0) - 1, staircase.thresholds[-1])
    argument = Word(arithmetic.circuit.add_input(width), -(1 << (width - 1)), (1 << (width - 1)) - 1)
    return _smallest(_mirroring_methods(staircase) or list(_methods(staircase)), arithmetic, argument)


def _mirroring_methods(staircase: Staircase) -> list[Method]:
    """The circuits that build only half of a staircase, if it has a symmetry."""
    symmetry = _find_symmetry(staircase)
    if not symmetry:
        return []
    return [
        *(partial(symmetry.build, method) for method in _methods(symmetry.half)),
        *symmetry.table_methods(),
    ]


def _methods(staircase: Staircase) -> Iterator[Method]:
    """The circuits that are worth trying for a staircase."""
    if len(staircase.thresholds) <= _MAX_COMPARATORS:
        yield partial(_by_comparators, staircase)
    if len(staircase.thresholds) > 1:
        yield from _table_methods(staircase)


def _table_methods(staircase: Staircase) -> list[Method]:
    thresholds = staircase.thresholds
    span = thresholds[-1] - thresholds[0]
    # Segments of 2**segment_bits arguments are so short that none has two thresholds inside it.
    segment_bits = min(after - before for before, after in pairwise(thresholds)).bit_length() - 1
    entries_per_threshold = (span >> segment_bits) // len(thresholds)
    methods: list[Method] = []
    if entries_per_threshold > _SPARSE_ENTRIES:
        methods.append(partial(_by_search, staircase))
    if entries_per_threshold > 2 * _SPARSE_ENTRIES and (span >> segment_bits).bit_length() > _MAX_DIRECT_BITS:
        return methods
    segment_options = {segment_bits, 0} if span.bit_length() <= _MAX_DIRECT_BITS else {segment_bits}
    for low_bits in sorted(segment_options):
        address_bits = ((thresholds[-1] >> low_bits) - (thresholds[0] >> low_bits)).bit_length()
        line_options = _line_options(staircase, address_bits)
        methods += [partial(_by_table, staircase, low_bits, line_bits) for line_bits in line_options]
    return methods


def _line_options(staircase: Staircase, address_bits: int) -> list[int]:
    """The `line_bits` that are worth trying for a table."""
    if address_bits < _MIN_INTERPOLATED_BITS or staircase.width > MAX_FORMAT_BITS:
        return [0]
    return [0, *range(address_bits // 2 - 1, address_bits // 2 + 2)]


def _by_comparators(staircase: Staircase, arithmetic: Arithmetic, argument: Word) -> Word:
    """A thermometer code. Each output bit toggles at some of the thresholds."""
    passed = [arithmetic.at_least(argument, threshold, "passed") for threshold in staircase.thresholds]
    bits = []
    for position, first in enumerate(constant_bits(staircase.codes[0], staircase.width)):
        toggles = ((before ^ after) >> position & 1 for before, after in pairwise(staircase.codes))
        bits.append(arithmetic.circuit.gate("level", xor, list(compress(passed, toggles)) or [ZERO]) ^ first)
    return staircase.word(tuple(bits))


def _by_search(staircase: Staircase, arithmetic: Arithmetic, argument: Word) -> Word:
    """A binary search among thresholds that are too uneven for a table. Each comparison gives one bit."""
    depth = len(staircase.thresholds).bit_length()

    def padded(entries: Sequence[int]) -> list[int]:
        return [*entries, *[entries[-1]] * (2**depth - len(entries))]

    index: Bits = ()
    for position in reversed(range(depth)):
        pivots = padded(staircase.thresholds)[2**position - 1 :: 2 ** (position + 1)]
        difference = LinearCombination.of((1, -1), (argument, arithmetic.table(index, pivots, "edge")))
        index = (arithmetic.reaches(difference, 0, name="passed"), *index)
    return arithmetic.table(index, padded(staircase.codes), "curve")


def _by_table(
    staircase: Staircase, segment_bits: int, line_bits: int, arithmetic: Arithmetic, argument: Word
) -> Word:
    """A table over the span of the thresholds, with the end codes outside it.

    An entry covers a segment of 2**`segment_bits` arguments. If those are several, a second table says where
    among them the code changes. Unless `line_bits` is 0, straight lines through 2**`line_bits` entries each
    replace the first table.
    """
    last_tabulated = staircase.thresholds[-1] if segment_bits else staircase.thresholds[-1] - 1
    first = (staircase.thresholds[0] >> (segment_bits + line_bits)) << line_bits
    end = ((last_tabulated >> (segment_bits + line_bits)) + 1) << line_bits
    address_bits = max((end - 1 - first).bit_length(), 1)
    address = argument.shifted(-segment_bits).resized(address_bits)
    # The span wraps around the table, so that the argument's own low bits address it.
    starts = [(first + (index - first) % 2**address_bits) << segment_bits for index in range(2**address_bits)]
    if segment_bits:
        offset = argument.resized(segment_bits)
        codes = _by_segments(staircase, line_bits, arithmetic, offset, address, starts)
    else:
        codes = _look_up(arithmetic, staircase, address, [staircase(start) for start in starts], line_bits)
    bottom = constant_bits(staircase.codes[0], staircase.width)
    top = constant_bits(staircase.codes[-1], staircase.width)
    cases = [
        (arithmetic.at_least(argument, first << segment_bits, "not_below") ^ 1, bottom),
        (arithmetic.at_least(argument, end << segment_bits, "above"), top),
    ]
    return staircase.word(arithmetic.circuit.select("limited", cases, codes))


def _by_segments(
    staircase: Staircase,
    line_bits: int,
    arithmetic: Arithmetic,
    offset: Bits,
    address: Bits,
    starts: list[int],
) -> Bits:
    """The code at `offset` within the segment that begins at `starts[address]`."""
    first_codes = [staircase(start) for start in starts]
    last_codes = [staircase(start + 2 ** len(offset) - 1) for start in starts]
    rises = {after - before for before, after in pairwise(staircase.codes)}
    # If each step is by one, an incrementer can take the place of a table of the last codes.
    increments = rises <= {1, -1} and (len(rises) == 1 or line_bits)
    if not increments:
        passed = _passed_threshold(arithmetic, staircase, offset, address, starts)
        return arithmetic.look_up(address + passed.bits, first_codes + last_codes, staircase.width, "curve")
    base = staircase.word(_look_up(arithmetic, staircase, address, first_codes, line_bits))
    passed = _passed_threshold(arithmetic, staircase, offset, address, starts)
    if len(rises) == 1:
        code = LinearCombination.of((1, max(rises)), (base, passed))
    else:
        falling = [int(last < first) for first, last in zip(first_codes, last_codes, strict=True)]
        (falls,) = arithmetic.look_up(address, falling, 1, "falls")
        fallen = arithmetic.circuit.logic("fallen", and_, *passed.bits, falls)
        code = LinearCombination.of((1, 1, -2), (base, passed, Word.of_bit(fallen)))
    return arithmetic.value(code, name="raised").resized(staircase.width)


def _passed_threshold(
    arithmetic: Arithmetic, staircase: Staircase, offset: Bits, address: Bits, starts: list[int]
) -> Word:
    """1 if `offset` is past the threshold inside its segment, and 0 before it or if there is none."""
    size = 2 ** len(offset)
    last_before = {}
    for threshold in staircase.thresholds:
        inside = threshold % size
        if inside:
            last_before[threshold - inside] = inside - 1
    edges = [last_before.get(start, size - 1) for start in starts]
    edge = arithmetic.look_up(address, edges, len(offset), "edge")
    difference = LinearCombination.of((1, -1), [Word(bits, 0, size - 1) for bits in (offset, edge)])
    return Word((arithmetic.reaches(difference, 1, name="risen"),), 0, 1)


def _look_up(
    arithmetic: Arithmetic, staircase: Staircase, address: Bits, entries: Sequence[int], line_bits: int
) -> Bits:
    interpolation = _fit_lines(entries, line_bits) if line_bits else None
    if interpolation:
        return interpolation.build(arithmetic, address).resized(staircase.width)
    return arithmetic.look_up(address, entries, staircase.width, "curve")


class _Interpolation(NamedTuple):
    """A smooth table as straight lines, with one bit per entry to correct their rounding.

    Entry `k` of line `n` is (`bases[n]` + k * `slopes[n]`) >> `fraction_bits`, less its `excess`.
    """

    bases: list[int]
    slopes: list[int]
    excess: list[int]
    fraction_bits: int
    line_bits: int

    def build(self, arithmetic: Arithmetic, address: Bits, *addends: Term) -> Word:
        """The entry at `address`, plus the `addends`."""
        line_bits = self.line_bits
        slope = arithmetic.table(address[line_bits:], self.slopes, "slope")
        products = []
        for bit in address[:line_bits]:
            row = partial_product(arithmetic.circuit, "product", slope, bit)
            products.append(Word(tuple(row), min(slope.low, 0), max(slope.high, 0)))
        base = arithmetic.table(address[line_bits:], self.bases, "base")
        excess = arithmetic.table(address, self.excess, "excess")
        weights = [1, -1 << self.fraction_bits, *(1 << position for position in range(line_bits))]
        weights += [weight << self.fraction_bits for weight, _ in addends]
        total = LinearCombination.of(weights, [base, excess, *products, *(word for _, word in addends)])
        return arithmetic.value(total, 0, self.fraction_bits, name="line")


def _fit_lines(entries: Sequence[int], line_bits: int) -> _Interpolation | None:
    """A line through each 2**`line_bits` entries that is seldom 1 too high and never more; or None."""
    # Long lines gain more from precise slopes than from precise bases, whose tables then lose their low bits.
    is_long = line_bits >= _MIN_LONG_LINE_BITS
    fraction_bits = line_bits + (2 if is_long else 1)
    base_step = 4 if is_long else 1
    steps = np.arange(1 << line_bits)
    # The arrays' axes are the line, the slope that is tried near its chord's, and the entry.
    codes = np.reshape(entries, (-1, 1, 1 << line_bits))
    chord = ((codes[..., -1:] - codes[..., :1]) << fraction_bits) // steps[-1]
    slopes = chord + np.arange(-3, 4)[:, None]
    if chord.min() >= 0:  # A sign bit costs a cell in each product.
        slopes = np.maximum(slopes, 0)
    bases = ((codes << fraction_bits) - slopes * steps).max(axis=2, keepdims=True)
    bases = -(-bases // base_step) * base_step
    excess = ((bases + slopes * steps) >> fraction_bits) - codes
    penalty = excess.sum(axis=2) + np.where(excess.max(axis=2) > 1, len(entries), 0)
    best = np.arange(len(codes)), penalty.argmin(axis=1)
    if excess[best].max() > 1:
        return None
    return _Interpolation(
        bases[best].ravel().tolist(),
        slopes[best].ravel().tolist(),
        excess[best].ravel().tolist(),
        fraction_bits,
        line_bits,
    )


@dataclass(frozen=True)
class _Symmetry:
    """A staircase in terms of its negative `half`.

    From 0 up, with odd symmetry as in a sigmoid, the code at x is `codes_sum` - `half(arguments_sum - x)`,
    but at most `top`. With even symmetry as in a bell, `codes_sum` is None and the code is
    `half(arguments_sum - x)`.
    """

    half: Staircase
    arguments_sum: int
    codes_sum: int | None
    top: int

    def build(self, by_half: Method, arithmetic: Arithmetic, argument: Word) -> Word:
        positive = argument.negative ^ 1
        folded = _reflected(arithmetic, argument, self.arguments_sum, positive, "folded")
        code = by_half(arithmetic, folded.within(folded.low, self.arguments_sum))
        if self.codes_sum is None:
            return code
        unfolded = _reflected(arithmetic, code, self.codes_sum, positive, "unfolded")
        high = min(unfolded.high, self.top)
        width = width_for(unfolded.low, high)
        clamp = arithmetic.at_least(unfolded, self.top + 1, "above"), constant_bits(self.top, width)
        bits = arithmetic.circuit.select("clamped", [clamp], unfolded.resized(width))
        return Word.narrowed(bits, unfolded.low, high)

    def table_methods(self) -> list[Method]:
        """With odd symmetry, the tables of the half whose own adder can also negate its code."""
        half = self.half
        if (
            self.codes_sum is None
            or len(half.thresholds) < 2
            or self.codes_sum - min(half.codes[1:]) > self.top
        ):
            return []
        span = self.arguments_sum - half.thresholds[0]
        if span.bit_length() > _MAX_HALF_BITS or span > _SPARSE_ENTRIES * len(half.thresholds):
            return []
        line_options = _line_options(half, span.bit_length())
        return [partial(self._by_table, self.codes_sum, line_bits) for line_bits in line_options]

    def _by_table(self, codes_sum: int, line_bits: int, arithmetic: Arithmetic, argument: Word) -> Word:
        """`codes_sum` - code is the complement of code - `codes_sum` - 1. A LUT inverts and limits it."""
        half = self.half
        circuit = arithmetic.circuit
        positive = argument.negative ^ 1
        folded = _reflected(arithmetic, argument, self.arguments_sum, positive, "folded")
        folded = folded.within(folded.low, self.arguments_sum)
        first = half.thresholds[0] >> line_bits << line_bits
        address_bits = max((self.arguments_sum - first).bit_length(), line_bits)
        address = folded.resized(address_bits)
        size = 2**address_bits
        arguments = [self.arguments_sum - (self.arguments_sum - index) % size for index in range(size)]
        entries = [half(max(each, half.thresholds[0])) for each in arguments]

        bottom = half.codes[0]
        top = min(codes_sum - bottom, self.top)
        ends = [*half.codes, top, codes_sum - min(half.codes[1:]), codes_sum - max(half.codes)]
        width = width_for(min(ends), max(ends))
        # Only the lowest `width` bits are kept, so a larger multiple of two need not be subtracted.
        borrow = -((codes_sum + 1) % 2**width), Word.of_bit(positive)
        interpolation = _fit_lines(entries, line_bits) if line_bits else None
        if interpolation:
            code = interpolation.build(arithmetic, address, borrow)
        else:
            code = add_terms(
                arithmetic, [(1, arithmetic.table(address, entries, "curve")), borrow], "lowered"
            )
        inside = arithmetic.at_least(folded, half.thresholds[0], "not_below")
        bits = []
        for position, bit in enumerate(code.resized(width)):
            end = circuit.logic("end", choose, positive, top >> position & 1, bottom >> position & 1)
            bits.append(circuit.logic("unfolded", _unfolded, inside, bit, positive, end))
        return Word.narrowed(bits, min(ends), max(ends))


def _unfolded(inside: int, bit: int, positive: int, end: int) -> int:
    return choose(inside, bit ^ positive, end)


def _find_symmetry(staircase: Staircase) -> _Symmetry | None:
    """The staircase's even or odd symmetry about 0 or -1/2, if it has one."""
    top = staircase.codes[-1]
    before_first = staircase.thresholds[0] - 1
    twice_centre = staircase.twice_centre
    if twice_centre is not None and twice_centre in (-1, 0):
        return _Symmetry(staircase.between(before_first, twice_centre), twice_centre, None, top)
    if top < max(staircase.codes):
        return None
    # On a grid, x mirrors -1 - x. Without one, it mirrors -x.
    for arguments_sum in -1, 0:
        codes_sum = staircase(1) + staircase(arguments_sum - 1)
        # Both sides are flat between these, so they agree everywhere if they agree here.
        mirrored = (arguments_sum + 1 - threshold for threshold in staircase.thresholds)
        edges = [x for x in {0, *staircase.thresholds, *mirrored} if x >= 0]
        if all(staircase(x) == min(codes_sum - staircase(arguments_sum - x), top) for x in edges):
            return _Symmetry(staircase.between(before_first, arguments_sum), arguments_sum, codes_sum, top)
    return None


def _reflected(arithmetic: Arithmetic, word: Word, total: int, when: Bit, name: str) -> Word:
    """`total` - `word` if `when` is set, and otherwise `word`. Inverting the bits of x gives -1 - x."""
    low = min(word.low, ~word.high)
    high = max(word.high, ~word.low)
    bits = [arithmetic.circuit.logic(name, xor, bit, when) for bit in word.resized(width_for(low, high))]
    result = Word.narrowed(bits, low, high)
    if total != -1:
        corrected = LinearCombination.of((1, total + 1), (result, Word((when,), 0, 1)))
        result = arithmetic.value(corrected, name=name)
    return result.within(min(word.low, total - word.high), max(word.high, total - word.low))
