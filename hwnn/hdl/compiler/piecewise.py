"""Exact evaluation of piecewise-linear activations.

Once it is rounded, such an activation is a few *segments*, on each of which the output code is one integer
quotient. They are built with a constant multiplier each, with one multiplier and a table of coefficients,
or as a staircase. Division by a constant is multiplication by a reciprocal, or long division. All give the
same bits, so the smallest is kept.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import lru_cache, partial, reduce
from itertools import accumulate, pairwise
from math import ceil, gcd, lcm
from operator import and_, or_
from typing import NamedTuple

from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination, fit_format, multiply, wrapped
from hwnn.hdl.compiler.curves import Staircase, build_staircase
from hwnn.hdl.compiler.words import ZERO, Word, constant_bits, trailing_zeros, width_for
from hwnn.spec import Format, Neurons, Overflow, Piecewise, Rounding
from hwnn.spec.structure import OutputStage

# Beyond any sum that formats allow.
_INFINITY = 1 << 512
# Each bit of the remainder doubles the tables of long division.
_MAX_REMAINDER_BITS = 5
# Up to so many segments are tried with a multiplier each, and up to so many steps as a staircase.
_MAX_SEPARATE_SEGMENTS = 8
_MAX_STEPS = 8192
_MAX_STEPS_PER_SEGMENT = 160


class Segment(NamedTuple):
    """From the sum `first` to the sum `last`, the code is (`slope` * sum + `offset`) // `divisor`."""

    first: int
    last: int
    slope: int
    offset: int
    divisor: int = 1

    def __call__(self, total: int) -> int:
        return (self.slope * total + self.offset) // self.divisor

    @property
    def ends(self) -> tuple[int, int]:
        """The first and last codes."""
        return self(self.first), self(self.last)

    @property
    def rise(self) -> int:
        """The distance between the first and last codes."""
        return max(self.ends) - min(self.ends)

    @property
    def shift(self) -> int:
        """How many factors of 2 the divisor has."""
        return trailing_zeros(self.divisor)

    def crossing(self, code: int) -> int:
        """The first sum that is on the other side of the edge between `code` - 1 and `code`."""
        gap = code * self.divisor - self.offset
        return -(-gap // self.slope) if self.slope > 0 else gap // self.slope + 1

    def cut_at(self, *codes: int) -> list["Segment"]:
        """The same line, split wherever it crosses one of `codes`."""
        crossings = {self.crossing(code) for code in codes if self.slope}
        starts = sorted(crossing for crossing in crossings if self.first < crossing <= self.last)
        bounds = pairwise([self.first, *starts, self.last + 1])
        return [self._replace(first=start, last=end - 1) for start, end in bounds]

    def steps(self) -> Iterator[int]:
        """The first sum of each of its codes."""
        total = self.first
        while total <= self.last:
            yield total
            if not self.slope:
                return
            total = self.crossing(self(total) + 1 if self.slope > 0 else self(total))

    def moved(self, distance: int) -> "Segment":
        """The same codes, for sums that are greater by `distance`."""
        offset = self.offset - self.slope * distance
        return Segment(self.first + distance, self.last + distance, self.slope, offset, self.divisor)

    def rising(self) -> "Segment":
        """The segment itself, or if it falls, the one whose codes are its codes' one's complements."""
        return self._replace(slope=-self.slope, offset=-1 - self.offset) if self.slope < 0 else self


# Consecutive segments, in the order of their sums.
Segments = tuple[Segment, ...]
# Builds the code for a sum and a bias, on those segments.
_SegmentMethod = Callable[[Arithmetic, LinearCombination, int, Segments], Word]


@lru_cache(maxsize=64)
def _rounded_segments(
    activation: Piecewise, sum_bits: int, fmt: Format, rounding: Rounding, overflow: Overflow
) -> tuple[Segments, Segments]:
    """The codes with ties up and with ties down, which differ only for `convergent`. None is wrapped yet."""
    sum_step = Fraction(2) ** -sum_bits
    step = Fraction(2) ** -fmt.fraction_bits
    knees, lines = activation.pieces
    bounds = pairwise([-_INFINITY, *(ceil(knee / sum_step) for knee in knees), _INFINITY])
    exact = []
    for (first, end), line in zip(bounds, lines, strict=True):
        slope = line.slope * sum_step / step
        offset = line.intercept / step
        divisor = 2 * lcm(slope.denominator, offset.denominator)
        if first < end:
            exact += Segment(first, end - 1, int(slope * divisor), int(offset * divisor), divisor).cut_at(0)

    def rounded(*, ties_down: bool) -> Segments:
        segments = _merged(
            segment._replace(offset=segment.offset + _rounding_offset(segment, rounding) - ties_down)
            for segment in exact
        )
        if overflow == "clamp":
            return _merged(part for segment in segments for part in _clamped(segment, fmt))
        return segments

    upper = rounded(ties_down=False)
    return upper, rounded(ties_down=True) if rounding == "convergent" else upper


def _rounding_offset(segment: Segment, rounding: Rounding) -> int:
    """What to add before rounding down, in a segment of one sign."""
    is_negative = segment(segment.first) < 0
    if rounding == "up" or (rounding == "in" and is_negative):
        return segment.divisor - 1
    if rounding in ("down", "in"):
        return 0
    if rounding == "out" and is_negative:
        return segment.divisor // 2 - 1
    return segment.divisor // 2


def _clamped(segment: Segment, fmt: Format) -> Iterator[Segment]:
    for part in segment.cut_at(fmt.min_code, fmt.max_code + 1):
        code = min(max(part(part.first), fmt.min_code), fmt.max_code)
        yield part if code == part(part.first) else Segment(part.first, part.last, 0, code)


def _merged(segments: Iterable[Segment]) -> Segments:
    """The segments in lowest terms, with neighbours on one line made one."""
    merged: list[Segment] = []
    for first, last, slope, offset, divisor in segments:
        common = gcd(slope, divisor)
        line = slope // common, offset // common, divisor // common
        if merged and merged[-1][2:] == line:
            first = merged.pop().first
        merged.append(Segment(first, last, *line))
    return tuple(merged)


def _index_at(segments: Segments, total: int) -> int:
    return bisect_right(segments, total, key=lambda segment: segment.first) - 1


def _between(segments: Segments, low: int, high: int) -> Segments:
    """The parts that sums from `low` to `high` reach."""
    parts = []
    for segment in segments[_index_at(segments, low) : _index_at(segments, high) + 1]:
        part = segment._replace(first=max(segment.first, low), last=min(segment.last, high))
        parts.append(part if part.rise else Segment(part.first, part.last, 0, part(part.first)))
    return _merged(parts)


def _count_steps(segments: Segments) -> int:
    return sum(min(segment.last - segment.first, segment.rise) + 1 for segment in segments)


def _code_range(segments: Sequence[Segment]) -> tuple[int, int]:
    codes = [code for segment in segments for code in segment.ends]
    return min(codes), max(codes)


def without_division(segment: Segment, min_divisor: int = 1) -> Segment:
    """A segment with the same codes, whose divisor is the least possible power of two: a mere shift."""
    first = segment.first
    length = segment.last - first
    line = segment.slope, segment.offset + segment.slope * first, segment.divisor
    divisor = min_divisor
    while True:
        target = segment.slope * divisor
        below = target // segment.divisor
        for slope in sorted((below, below + 1), key=lambda slope: abs(slope * segment.divisor - target)):
            min_offset = _maximum(divisor, -slope, *line, length) - slope * first
            max_offset = divisor - 1 - _maximum(-divisor, slope, *line, length) - slope * first
            if min_offset <= max_offset:
                return Segment(first, segment.last, slope, _roundest(min_offset, max_offset), divisor)
        divisor *= 2


def _roundest(low: int, high: int) -> int:
    """The integer from `low` to `high` that ends in the most zero bits."""
    if low <= 0 <= high:
        return 0
    zeros = ((low - 1) ^ high).bit_length() - 1
    return high >> zeros << zeros


def _maximum(a: int, b: int, slope: int, offset: int, divisor: int, last: int) -> int:
    """The maximum of a * ((slope * x + offset) // divisor) + b * x, for x from 0 to `last`.

    Only one end of each step can hold it, and those ends lie on another such line, as in Euclid's algorithm.
    """
    base = a * (offset // divisor)
    b += a * (slope // divisor)
    slope %= divisor
    offset %= divisor
    top = (slope * last + offset) // divisor
    if not top:
        return base + max(0, b * last)
    ends = _maximum(b, a, divisor, divisor - offset - 1, slope, top - 1)
    return base + (max(ends, a * top + b * last) if b > 0 else max(ends + a + b, 0))


def build_piecewise(
    arithmetic: Arithmetic,
    layer: Neurons | OutputStage,
    activation: Piecewise,
    fmt: Format,
    bias: int,
    sum_bits: int,
    total: LinearCombination,
) -> Word:
    """The activation's code in `fmt`, where `total` + `bias` is the sum in steps of 2**-`sum_bits`."""
    function = activation, sum_bits, fmt, layer.rounding

    def reachable(overflow: Overflow) -> tuple[Segments, Segments]:
        low = total.low + bias
        high = total.high + bias
        ties_up, ties_down = _rounded_segments(*function, overflow)
        return _between(ties_up, low, high), _between(ties_down, low, high)

    upper, lower = reachable(layer.overflow)
    steps = _count_steps(upper)

    def by_steps() -> Word:
        # The whole staircase may have a symmetry, and it serves all of a layer's neurons.
        whole = _rounded_segments(*function, layer.overflow)
        segments = whole if _count_steps(whole[0]) <= 2 * steps else (upper, lower)
        return build_staircase(arithmetic, total, bias, _staircase(*segments, fmt))

    def by_lines(method: _SegmentMethod, upper: Segments, lower: Segments) -> Word:
        code = method(arithmetic, total, bias, upper)
        if lower != upper:
            code = _even_code(arithmetic, code, method(arithmetic, total, bias, lower))
        return fit_format(arithmetic, code, fmt, layer.overflow, rectified=False)

    sloping = sum(segment.slope != 0 for segment in upper)
    if not sloping and not any(segment.slope for segment in lower):
        return by_steps()
    methods: dict[str, Callable[[], Word]] = {}
    if len(upper) <= _MAX_SEPARATE_SEGMENTS:
        methods["separate"] = partial(by_lines, _with_constant_multipliers, upper, lower)
        if any(segment.divisor >> segment.shift > 1 for segment in upper):
            with_dividers = partial(_with_constant_multipliers, divides=True)
            methods["divided"] = partial(by_lines, with_dividers, upper, lower)
    if sloping > 1 or not methods:
        # Clamping afterwards leaves evenly spaced knees evenly spaced.
        methods["shared"] = lambda: by_lines(_with_one_multiplier, *reachable("wrap"))
    if arithmetic.optimises and steps <= min(_MAX_STEPS, _MAX_STEPS_PER_SEGMENT * len(upper)):
        methods["steps"] = by_steps
    if not arithmetic.optimises or len(methods) == 1:
        return next(iter(methods.values()))()
    # A layer's neurons mostly have the same choice to make.
    key = *function, layer.overflow, *methods, steps.bit_length()
    if key not in arithmetic.choices:
        arithmetic.choices[key] = min(methods, key=lambda name: arithmetic.circuit.cost_of(methods[name]))
    return methods[arithmetic.choices[key]]()


@lru_cache(maxsize=64)
def _staircase(upper: Segments, lower: Segments, fmt: Format) -> Staircase:
    def code_at(total: int) -> int:
        ties_up = upper[_index_at(upper, total)](total)
        ties_down = lower[_index_at(lower, total)](total)
        return wrapped(ties_up & (ties_down | ~1), fmt)  # The even one, if they differ.

    first, *rest = sorted({total for segment in {*upper, *lower} for total in segment.steps()})
    return Staircase.of(code_at(first), [(total, code_at(total)) for total in rest])


def _even_code(arithmetic: Arithmetic, upper: Word, lower: Word) -> Word:
    """Of two codes that are equal or neighbours, that code or the even one."""
    low = min(lower.low, upper.low)
    lowest, *rest = upper.resized(max(width_for(low, upper.high), 1))
    lowest = arithmetic.circuit.logic("even", and_, lowest, *lower.resized(1))
    return Word.narrowed((lowest, *rest), low, upper.high)


def _with_constant_multipliers(
    arithmetic: Arithmetic, total: LinearCombination, bias: int, segments: Segments, *, divides: bool = False
) -> Word:
    """Each segment multiplies by its own constant, and comparators pick one.

    If it `divides`, the division by the odd factor of a segment's divisor is left until the word is narrow.
    """

    def binary(segment: Segment) -> Segment:
        return without_division(segment._replace(divisor=1 << segment.shift) if divides else segment)

    # The offset of the segment that rises most goes into the bias, where it is free.
    main = binary(max(segments, key=lambda segment: segment.rise)).rising()
    origin = main.offset // (main.slope or 1)
    lines = [segments[0].moved(origin)]
    for segment in segments[1:]:
        lines[-1:] = _with_round_knee(lines[-1], segment.moved(origin))
    binaries = {line: binary(line) for line in lines}
    # Drop the sum's low bits in which every knee, offset and divisor is 0, unless a slope multiplies them.
    constants = [line.first for line in lines[1:]]
    for line in map(Segment.rising, binaries.values()):
        if line.slope:
            constants += [line.offset, line.divisor, int(line.slope > 1)]
    drop = max(trailing_zeros(reduce(or_, constants, 0)), 0)
    argument = arithmetic.value(total, bias + origin, drop)
    low, high = _code_range(lines)
    width = width_for(low, high)

    def code(line: Segment) -> Word:
        if not binaries[line].slope:
            return Word.constant(line(line.first))
        rising = binaries[line].rising()
        part = argument.within(line.first >> drop, line.last >> drop)
        word = part.shifted(drop - rising.shift)
        if rising.slope > 1 or rising.offset:
            product = LinearCombination.of([rising.slope], [part])
            word = arithmetic.value(product, rising.offset >> drop, rising.shift - drop, name="line")
        word = _divide(arithmetic, word, line.divisor >> line.shift if divides else 1)
        return word if line.slope > 0 else word.complement()

    *codes, otherwise = [code(line).resized(width) for line in lines]
    passed = [arithmetic.at_least(argument, line.first >> drop, "knee") for line in lines[1:]]
    cases = [(bit ^ 1, bits) for bit, bits in zip(passed, codes, strict=True)]
    if cases and not lines[-1].slope:  # Constants are cheapest to choose first.
        cases.insert(0, (passed[-1], otherwise))
        _, otherwise = cases.pop()
    return Word.narrowed(arithmetic.circuit.select("piece", cases, otherwise), low, high)


def _with_round_knee(before: Segment, after: Segment) -> tuple[Segment, Segment]:
    """Move the knee, within the sums on which both segments agree, to where its comparator is narrowest."""
    knee = after.first
    for zeros in reversed(range(max(-before.first, after.last).bit_length() + 1)):
        for moved in knee >> zeros << zeros, -(-knee >> zeros) << zeros:
            ends = min(knee, moved), max(knee, moved) - 1
            agree = moved == knee or len({line(end) for line in (before, after) for end in ends}) == 1
            if agree and before.first < moved <= after.last:
                return before._replace(last=moved - 1), after._replace(first=moved)
    return before, after


def _with_one_multiplier(
    arithmetic: Arithmetic, total: LinearCombination, bias: int, segments: Segments
) -> Word:
    """A staircase gives each segment's start, slope and offset, packed into one code."""
    argument = arithmetic.value(total, bias)
    local_bits, rows, divisor = _coefficients(segments)
    ranges = [(min(column), max(column)) for column in zip(*rows, strict=True)]
    fields = list(pairwise(accumulate((width_for(low, high) for low, high in ranges), initial=0)))

    def packed(row: Sequence[int]) -> int:
        return sum(
            value % (1 << (end - start)) << start for value, (start, end) in zip(row, fields, strict=True)
        )

    changes = [(segment.first, packed(row)) for segment, row in zip(segments, rows, strict=True)]
    staircase = Staircase.of(packed(rows[0]), changes)
    _, row_width = fields[-1]
    bits = build_staircase(arithmetic, LinearCombination.of([1], [argument]), 0, staircase).resized(row_width)
    start, slope, offset = (
        Word.narrowed(bits[slice(*field)], low, high)
        for field, (low, high) in zip(fields, ranges, strict=True)
    )
    along = Word(argument.resized(local_bits), 0, (1 << local_bits) - 1)
    if start.high:
        distance = arithmetic.value(LinearCombination.of((1, -1), (along, start)), name="along")
        along = along._replace(bits=distance.resized(local_bits))
    line = LinearCombination.of((1, 1), (multiply(arithmetic, slope, along), offset))
    return arithmetic.value(line, 0, divisor.bit_length() - 1, name="line").within(*_code_range(segments))


@lru_cache(maxsize=64)
def _coefficients(segments: Segments) -> tuple[int, list[tuple[int, int, int]], int]:
    """The bits of a position within a segment, each segment's (start, slope, offset), and their divisor."""
    sloping = [segment for segment in segments if segment.slope]
    local_bits = max((segment.last - segment.first for segment in sloping), default=0).bit_length()
    size = 1 << local_bits
    # If no segment straddles a multiple of that size, the sum's low bits serve with no subtraction.
    aligned = all(segment.first // size == segment.last // size for segment in sloping)
    starts = [
        segment.first // size * size if aligned or not segment.slope else segment.first
        for segment in segments
    ]
    local = [segment.moved(-start) for segment, start in zip(segments, starts, strict=True)]
    divisor = 1
    for segment in local:
        divisor = without_division(segment, divisor).divisor
    lines = (without_division(segment, divisor) for segment in local)
    rows = [(start % size, line.slope, line.offset) for start, line in zip(starts, lines, strict=True)]
    return local_bits, rows, divisor


def _divide(arithmetic: Arithmetic, word: Word, divisor: int) -> Word:
    """`word` // `divisor`."""
    if word.low // divisor == word.high // divisor:
        return Word.constant(word.low // divisor)
    if divisor == 1:
        return word
    methods = [partial(_by_reciprocal, arithmetic, word, divisor)]
    if divisor < 2**_MAX_REMAINDER_BITS:
        methods.append(partial(_by_long_division, arithmetic, word, divisor))
    return min(methods, key=arithmetic.circuit.cost_of)()


def _by_reciprocal(arithmetic: Arithmetic, word: Word, divisor: int) -> Word:
    line = without_division(Segment(word.low, word.high, 1, 0, divisor))
    product = LinearCombination.of([line.slope], [word])
    return arithmetic.value(product, line.offset, line.shift, name="quotient")


def _by_long_division(arithmetic: Arithmetic, word: Word, divisor: int) -> Word:
    width = divisor.bit_length()
    # Each step takes the remainder and the next bit, and gives a new remainder and a bit of the quotient.
    entries = [(dividend % divisor) << 1 | (dividend >= divisor) for dividend in range(2 << width)]
    # A sign bit stands for -1, which leaves a remainder of divisor - 1.
    remainder = [word.negative if bit else ZERO for bit in constant_bits(divisor - 1, width)]
    quotient = [word.negative]
    for bit in reversed(word.bits[:-1] if word.signed else word.bits):
        digit, *remainder = arithmetic.look_up((bit, *remainder), entries, width + 1, "division")
        quotient.append(digit)
    return Word.narrowed(quotient[::-1], word.low // divisor, word.high // divisor)
