"""Circuits for an activation made of straight lines. All give the same bits, so the smallest is kept.

Straight lines once they are rounded: runs of sums over which the code is one whole-number quotient.

Exact division by a constant.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import lru_cache, partial, reduce
from itertools import accumulate, pairwise
from math import ceil, gcd, lcm
from operator import and_, or_
from typing import NamedTuple

from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination
from hwnn.hdl.compiler.curves import Staircase, climb, make_staircase
from hwnn.hdl.compiler.products import multiply
from hwnn.hdl.compiler.rounding import fit_format, wrapped
from hwnn.hdl.compiler.words import ZERO, Word, constant_bits, width_for
from hwnn.spec import Format, Neurons, Overflow, Piecewise, Rounding

# Beyond any sum that formats allow.
_FAR = 1 << 512


class Segment(NamedTuple):
    """From the sum `first` to the sum `last`, the code is (`slope` * sum + `offset`) // `unit`."""

    first: int
    last: int
    slope: int
    offset: int
    unit: int = 1

    def __call__(self, total: int) -> int:
        return (self.slope * total + self.offset) // self.unit

    @property
    def ends(self) -> tuple[int, int]:
        return self(self.first), self(self.last)

    @property
    def places(self) -> int:
        """How many factors of 2 the unit has."""
        return (self.unit & -self.unit).bit_length() - 1

    def crossing(self, code: int) -> int:
        """The first sum that is on the other side of the edge between `code` - 1 and `code`."""
        gap = code * self.unit - self.offset
        return -(-gap // self.slope) if self.slope > 0 else gap // self.slope + 1

    def cut_at(self, *codes: int) -> list["Segment"]:
        crossings = {self.crossing(code) for code in codes if self.slope}
        starts = sorted(each for each in crossings if self.first < each <= self.last)
        return [self._replace(first=a, last=b - 1) for a, b in pairwise([self.first, *starts, self.last + 1])]

    def steps(self) -> Iterator[int]:
        """The first sum of each of its codes."""
        total = self.first
        while total <= self.last:
            yield total
            total = self.crossing(self(total) + (self.slope > 0)) if self.slope else self.last + 1

    def moved(self, by: int) -> "Segment":
        """The same codes, for sums that are greater `by` so much."""
        return Segment(self.first + by, self.last + by, self.slope, self.offset - self.slope * by, self.unit)


Runs = tuple[Segment, ...]


@lru_cache(maxsize=64)
def rounded_runs(
    activation: Piecewise, sum_bits: int, stored: Format, rounding: Rounding, overflow: Overflow
) -> tuple[Runs, Runs]:
    """With ties up and with ties down, which differ only for `convergent`. Wrapping is still to do."""
    sum_step, step = Fraction(2) ** -sum_bits, Fraction(2) ** -stored.fraction_bits
    knees, lines = activation.pieces
    starts = pairwise([-_FAR, *(ceil(knee / sum_step) for knee in knees), _FAR])
    exact = []
    for (first, end), line in zip(starts, lines, strict=True):
        slope, offset = line.slope * sum_step / step, line.intercept / step
        unit = 2 * lcm(slope.denominator, offset.denominator)
        if first < end:
            exact += Segment(first, end - 1, int(slope * unit), int(offset * unit), unit).cut_at(0)

    def rounded(*, ties_down: bool) -> Runs:
        runs = [run._replace(offset=run.offset + _head_start(run, rounding) - ties_down) for run in exact]
        runs = list(_joined(runs))
        return (
            _joined(part for run in runs for part in _clamped(run, stored))
            if overflow == "clamp"
            else (*runs,)
        )

    upper = rounded(ties_down=False)
    return upper, rounded(ties_down=True) if rounding == "convergent" else upper


def _head_start(run: Segment, rounding: Rounding) -> int:
    """What to add before rounding down, in a run of one sign."""
    negative = run(run.first) < 0
    if rounding in ("down", "up", "in"):
        return (run.unit - 1) * (rounding == "up" or (rounding == "in" and negative))
    return run.unit // 2 - (rounding == "out" and negative)


def _clamped(run: Segment, stored: Format) -> Iterator[Segment]:
    for part in run.cut_at(stored.min_code, stored.max_code + 1):
        code = min(max(part(part.first), stored.min_code), stored.max_code)
        yield part if code == part(part.first) else Segment(part.first, part.last, 0, code)


def _joined(runs: Iterable[Segment]) -> Runs:
    """In lowest terms, and with neighbours on one line made one."""
    joined: list[Segment] = []
    for first, last, slope, offset, unit in runs:
        common = gcd(slope, unit)
        line = slope // common, offset // common, unit // common
        joined.append(
            Segment(joined.pop().first if joined and joined[-1][2:] == line else first, last, *line)
        )
    return tuple(joined)


def between(runs: Runs, low: int, high: int) -> Runs:
    """The parts that sums from `low` to `high` reach."""
    first, last = (bisect_right(runs, end, key=lambda run: run.first) for end in (low, high))
    parts = (
        run._replace(first=max(run.first, low), last=min(run.last, high)) for run in runs[first - 1 : last]
    )
    return _joined(
        Segment(run.first, run.last, 0, run(run.first)) if len(set(run.ends)) == 1 else run for run in parts
    )


def code_at(runs: Runs, total: int) -> int:
    return runs[bisect_right(runs, total, key=lambda run: run.first) - 1](total)


def count_steps(runs: Sequence[Segment]) -> int:
    return sum(min(run.last - run.first, max(run.ends) - min(run.ends)) + 1 for run in runs)


def in_binary(run: Segment, least_unit: int = 1) -> Segment:
    """A run with the very same codes whose unit is the least power of two, so that it needs no divider."""
    unit, count = least_unit, run.last - run.first
    line = run.slope, run.offset + run.slope * run.first, run.unit
    while True:
        below = run.slope * unit // run.unit
        for slope in sorted((below, below + 1), key=lambda each: abs(each * run.unit - run.slope * unit)):
            least = _peak(unit, -slope, *line, count) - slope * run.first
            most = unit - 1 - _peak(-unit, slope, *line, count) - slope * run.first
            if least <= most:
                return Segment(run.first, run.last, slope, roundest(least, most), unit)
        unit *= 2


def roundest(low: int, high: int) -> int:
    """The number from `low` to `high` that ends in the most zero bits."""
    if low <= 0 <= high:
        return 0
    places = (low - 1 ^ high).bit_length() - 1
    return high >> places << places


def _peak(a: int, b: int, slope: int, offset: int, unit: int, last: int) -> int:
    """The most that a * ((slope * x + offset) // unit) + b * x is, for x from 0 to `last`.

    Only one end of each step can hold it, and those ends lie on another such line, as in Euclid's algorithm.
    """
    base, b = a * (offset // unit), b + a * (slope // unit)
    slope, offset = slope % unit, offset % unit
    if not (top := (slope * last + offset) // unit):
        return base + max(0, b * last)
    ends = _peak(b, a, unit, unit - offset - 1, slope, top - 1)
    return base + (max(ends, a * top + b * last) if b > 0 else max(ends + a + b, 0))


# Each bit of the remainder doubles the tables of long division.
_MOST_REMAINDER_BITS = 5


def divide(arithmetic: Arithmetic, word: Word, divisor: int) -> Word:
    """`word` // `divisor`."""
    if word.low // divisor == word.high // divisor:
        return Word.constant(word.low // divisor)
    if divisor == 1:
        return word
    methods = [_by_reciprocal] + [_by_long_division] * (divisor < 2**_MOST_REMAINDER_BITS)
    return min(
        (partial(each, arithmetic, word, divisor) for each in methods), key=arithmetic.circuit.cost_of
    )()


def _by_reciprocal(arithmetic: Arithmetic, word: Word, divisor: int) -> Word:
    line = in_binary(Segment(word.low, word.high, 1, 0, divisor))
    return arithmetic.value(
        LinearCombination.of([line.slope], [word]), line.offset, line.places, name="quotient"
    )


def _by_long_division(arithmetic: Arithmetic, word: Word, divisor: int) -> Word:
    width = divisor.bit_length()
    entries = [(each % divisor) << 1 | (each >= divisor) for each in range(2 << width)]
    # A sign bit stands for -1, which leaves a remainder of divisor - 1.
    remainder = [word.negative if bit else ZERO for bit in constant_bits(divisor - 1, width)]
    quotient = [word.negative]
    for bit in reversed(word.bits[: len(word.bits) - word.signed]):
        digit, *remainder = arithmetic.look_up((bit, *remainder), entries, width + 1, "division")
        quotient.append(digit)
    return Word.narrowed(quotient[::-1], word.low // divisor, word.high // divisor)


_MOST_SEPARATE_RUNS = 8
_MOST_STEPS, _MOST_STEPS_A_RUN = 8192, 160


def follow_lines(
    arithmetic: Arithmetic,
    layer: Neurons,
    activation: Piecewise,
    stored: Format,
    bias: int,
    sum_bits: int,
    total: LinearCombination,
) -> Word:
    """The activation's code for `total` + `bias`."""
    job = activation, sum_bits, stored, layer.rounding

    def reached(pair: tuple[Runs, Runs]) -> tuple[Runs, Runs]:
        upper, lower = (between(runs, total.low + bias, total.high + bias) for runs in pair)
        return upper, lower

    everywhere = rounded_runs(*job, layer.overflow)
    upper, lower = reached(everywhere)

    def by_steps() -> Word:
        # The whole staircase may have a symmetry, and it serves all of a layer's neurons.
        whole = count_steps(everywhere[0]) <= 2 * count_steps(upper)
        return climb(arithmetic, total, bias, _staircase(*(everywhere if whole else (upper, lower)), stored))

    def by_sums(
        method: Callable[[Arithmetic, LinearCombination, int, Runs], Word], upper: Runs, lower: Runs
    ) -> Word:
        code = method(arithmetic, total, bias, upper)
        if lower != upper:
            code = _even(arithmetic, code, method(arithmetic, total, bias, lower))
        return fit_format(arithmetic, code, stored, layer.overflow, rectified=False)

    sloping = sum(run.slope != 0 for run in upper)
    if not sloping and not any(run.slope for run in lower):
        return by_steps()
    methods: dict[str, Callable[[], Word]] = {}
    if len(upper) <= _MOST_SEPARATE_RUNS:
        methods["separate"] = partial(by_sums, _separately, upper, lower)
        if any(run.unit >> run.places > 1 for run in upper):
            methods["divided"] = partial(by_sums, partial(_separately, divides=True), upper, lower)
    if sloping > 1 or not methods:
        # Clamping afterwards leaves evenly spaced knees evenly spaced.
        methods["shared"] = lambda: by_sums(_with_one_multiplier, *reached(rounded_runs(*job, "wrap")))
    if arithmetic.optimises and (steps := count_steps(upper)) <= min(
        _MOST_STEPS, _MOST_STEPS_A_RUN * len(upper)
    ):
        methods["steps"] = by_steps
    if not arithmetic.optimises or len(methods) == 1:
        return next(iter(methods.values()))()
    # A layer's neurons mostly have the same choice to make.
    if (choice := (*job, layer.overflow, *methods, steps.bit_length())) not in arithmetic.choices:
        arithmetic.choices[choice] = min(methods, key=lambda name: arithmetic.circuit.cost_of(methods[name]))
    return methods[arithmetic.choices[choice]]()


@lru_cache(maxsize=64)
def _staircase(upper: Runs, lower: Runs, stored: Format) -> Staircase:
    sums = sorted({total for run in {*upper, *lower} for total in run.steps()})
    codes = [wrapped(code_at(upper, each) & (code_at(lower, each) | ~1), stored) for each in sums]
    return make_staircase(codes[0], list(zip(sums[1:], codes[1:], strict=True)))


def _even(arithmetic: Arithmetic, upper: Word, lower: Word) -> Word:
    """The even one of two codes that are equal or neighbours."""
    low, high = min(lower.low, upper.low), upper.high
    lowest, *rest = upper.resized(max(width_for(low, high), 1))
    return Word.narrowed(
        (arithmetic.circuit.logic("even", and_, lowest, *lower.resized(1)), *rest), low, high
    )


def _separately(
    arithmetic: Arithmetic, total: LinearCombination, bias: int, runs: Runs, *, divides: bool = False
) -> Word:
    """Each run multiplies by its own constant, and comparators pick one.

    If it `divides`, the odd factor of a run's unit is left until the number is narrow.
    """

    def binary(run: Segment) -> Segment:
        return in_binary(run._replace(unit=1 << run.places) if divides else run)

    # The longest climb's offset goes into the bias, where it is free.
    main = _rising(binary(max(runs, key=lambda run: max(run.ends) - min(run.ends))))
    origin = main.offset // (main.slope or 1)
    lines = [runs[0].moved(origin)]
    for run in runs[1:]:
        lines[-1:] = _with_round_knee(lines[-1], run.moved(origin))
    binaries = {line: binary(line) for line in lines}
    # The sum's lowest bits are not needed if nothing but shifts and round numbers meets them.
    sloping = [_rising(line) for line in binaries.values() if line.slope]
    numbers = [each for line in sloping for each in (line.offset, line.unit, line.slope > 1)]
    any_bit = reduce(or_, [line.first for line in lines[1:]] + numbers, 0)
    drop = max((any_bit & -any_bit).bit_length() - 1, 0)
    position = arithmetic.value(total, bias + origin, drop)

    def code(line: Segment) -> Word:
        if not binaries[line].slope:
            return Word.constant(line(line.first))
        rising, part = _rising(binaries[line]), position.within(line.first >> drop, line.last >> drop)
        word = part.shifted(drop - rising.places)
        if rising.slope > 1 or rising.offset:
            product = LinearCombination.of([rising.slope], [part])
            word = arithmetic.value(product, rising.offset >> drop, rising.places - drop, name="line")
        word = divide(arithmetic, word, line.unit >> line.places if divides else 1)
        return word if line.slope > 0 else word.complement()

    low, high = min(min(line.ends) for line in lines), max(max(line.ends) for line in lines)
    codes = [code(line).resized(width_for(low, high)) for line in lines]
    passed = [arithmetic.at_least(position, line.first >> drop, "knee") for line in lines[1:]]
    cases = [(bit ^ 1, bits) for bit, bits in zip(passed, codes, strict=False)]
    if cases and not lines[-1].slope:  # Constants are cheapest to choose first.
        cases[-1:], codes[-1] = [], cases[-1][1]
        cases.insert(0, (passed[-1], code(lines[-1]).resized(len(codes[0]))))
    return Word.narrowed(arithmetic.circuit.select("piece", cases, codes[-1]), low, high)


def _rising(line: Segment) -> Segment:
    """The line itself, or if it falls, the one whose codes have every bit inverted."""
    return line._replace(slope=-line.slope, offset=-1 - line.offset) if line.slope < 0 else line


def _with_round_knee(before: Segment, after: Segment) -> tuple[Segment, Segment]:
    """Where two runs give one code for a while, the knee can go where the fewest bits find it."""
    knee = after.first
    for places in reversed(range(max(-before.first, after.last).bit_length() + 1)):
        for moved in knee >> places << places, -(-knee >> places) << places:
            ends = min(knee, moved), max(knee, moved) - 1
            agree = moved == knee or len({run(end) for run in (before, after) for end in ends}) == 1
            if agree and before.first < moved <= after.last:
                return before._replace(last=moved - 1), after._replace(first=moved)
    return before, after


def _with_one_multiplier(arithmetic: Arithmetic, total: LinearCombination, bias: int, runs: Runs) -> Word:
    """A staircase gives each run's start, slope and offset."""
    position = arithmetic.value(total, bias)
    places, rows, unit = _coefficients(runs)
    ranges = [(min(column), max(column)) for column in zip(*rows, strict=True)]
    fields = list(pairwise(accumulate((width_for(*each) for each in ranges), initial=0)))
    packed = [
        sum(value % (1 << end - start) << start for value, (start, end) in zip(row, fields, strict=True))
        for row in rows
    ]
    staircase = make_staircase(packed[0], [(run.first, code) for run, code in zip(runs, packed, strict=True)])
    bits = climb(arithmetic, LinearCombination.of([1], [position]), 0, staircase).resized(fields[-1][1])
    start, slope, offset = (
        Word.narrowed(bits[a:b], *ends) for (a, b), ends in zip(fields, ranges, strict=True)
    )
    along = Word(position.resized(places), 0, (1 << places) - 1)
    if start.high:
        distance = arithmetic.value(LinearCombination.of((1, -1), (along, start)), name="along")
        along = along._replace(bits=distance.resized(places))
    line = LinearCombination.of((1, 1), (multiply(arithmetic, slope, along), offset))
    code = arithmetic.value(line, 0, unit.bit_length() - 1, name="line")
    return code.within(min(min(run.ends) for run in runs), max(max(run.ends) for run in runs))


@lru_cache(maxsize=64)
def _coefficients(runs: Runs) -> tuple[int, list[tuple[int, int, int]], int]:
    """The bits that count along a run, each run's (start, slope, offset) in that count, and their unit."""
    places = max((run.last - run.first) * bool(run.slope) for run in runs).bit_length()
    size = 1 << places
    aligned = all(run.first // size == run.last // size for run in runs if run.slope)
    starts = [run.first // size * size if aligned or not run.slope else run.first for run in runs]
    local = [run.moved(-start) for run, start in zip(runs, starts, strict=True)]
    unit = reduce(lambda unit, run: in_binary(run, unit).unit, local, 1)
    lines = (in_binary(run, unit) for run in local)
    return (
        places,
        [(at % size, line.slope, line.offset) for at, line in zip(starts, lines, strict=True)],
        unit,
    )
