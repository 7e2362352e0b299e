"""The word-level operations that every layer is made from: sums, comparisons and tables.

Layers and activations are written once, against `Arithmetic`. Its subclasses choose the circuits. The
functions after it build on those operations: multipliers and squarers, as sums of partial products; and
requantisation, which rounds a sum and then saturates or wraps it into its output format.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import gcd
from operator import and_, or_
from typing import Any

from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.compiler.words import ONE, ZERO, Bit, Bits, Word, constant_bits, width_for
from hwnn.spec import Format, Overflow, Rounding

# A coefficient and the number that it multiplies.
Term = tuple[int, Word]


@dataclass(frozen=True)
class LinearCombination:
    """A weighted sum that has no circuit yet.

    Attributes
    ----------
    terms : tuple of (int, Word)
        Each constant weight, and the word that it multiplies.
    low, high : int
        Inclusive bounds on the sum. They may be tighter than the terms' own, if those are correlated.
    """

    terms: tuple[tuple[int, Word], ...]
    low: int
    high: int

    @classmethod
    def of(cls, weights: Sequence[int], words: Sequence[Word]) -> "LinearCombination":
        """The dot product of `weights` and `words`, without its zero terms."""
        terms = tuple((weight, word) for weight, word in zip(weights, words, strict=True) if weight)
        ranges = [sorted((weight * word.low, weight * word.high)) for weight, word in terms]
        return cls(terms, sum(low for low, _ in ranges), sum(high for _, high in ranges))

    def for_threshold(self, threshold: int) -> tuple["LinearCombination", int]:
        """An equivalent threshold function with smaller weights, and its threshold.

        Weights that decide the outcome alone are saturated, and the others' common factor is divided out.
        """
        if not self.low < threshold <= self.high:
            return self, threshold
        # The reasoning takes the terms to be independent, which the stated range may not.
        independent = LinearCombination.of(*zip(*self.terms, strict=True))
        above_low = threshold - independent.low
        below_high = independent.high - threshold + 1
        margin = min(above_low, below_high)
        terms = [(weight, word) for weight, word in self.terms if not word.is_constant]
        factor = gcd(*(weight for weight, _ in terms if abs(weight) < margin)) or margin
        scaled_margin = -(-margin // factor)
        # Any weight of at least the margin decides alone, and a power of two is the cheapest.
        decisive = 1 << (scaled_margin - 1).bit_length()

        def scaled(weight: int) -> int:
            if abs(weight) < margin:
                return weight // factor
            return decisive if weight > 0 else -decisive

        total = LinearCombination.of([scaled(weight) for weight, _ in terms], [word for _, word in terms])
        if above_low <= below_high:
            return total, total.low + scaled_margin
        return total, total.high + 1 - scaled_margin


class Arithmetic(ABC):
    """Builds word-level operations into a circuit. A result that the ranges decide takes no cell.

    Each operation takes a `name`, which its signals have in the Verilog.

    Attributes
    ----------
    circuit : Circuit
        Where the cells go.
    optimises : bool
        Whether callers should try several circuits for an operation, and keep the smallest.
    choices : dict
        The winners of such trials, so that equal neurons need not repeat them.
    """

    optimises = False

    def __init__(self, circuit: Circuit) -> None:
        self.circuit = circuit
        self.choices: dict[Hashable, Any] = {}

    def share(self, totals: Sequence[LinearCombination]) -> Sequence[LinearCombination]:
        """Build the common subexpressions of `totals`, and return equal sums that use them."""
        return totals

    def value(
        self,
        total: LinearCombination,
        constant: int = 0,
        drop: int = 0,
        keep: int | None = None,
        *,
        name: str = "sum",
    ) -> Word:
        """(`total` + `constant`) / 2**`drop`, rounded down.

        `keep` is a hint that only so many low bits are read singly, and the rest only to detect overflow.
        """
        low = (total.low + constant) >> drop
        high = (total.high + constant) >> drop
        if low == high:
            return Word.constant(low)
        return self._value(total, constant, drop, keep, name).within(low, high)

    def reaches(self, total: LinearCombination, threshold: int, *, name: str = "comparator") -> Bit:
        """Whether `total` is at least `threshold`."""
        if total.low < threshold <= total.high:
            return self._reaches(total, threshold, name)
        return ONE if threshold <= total.low else ZERO

    def at_least(self, word: Word, threshold: int, name: str) -> Bit:
        """Whether `word` is at least `threshold`."""
        if word.low < threshold <= word.high:
            return word.negative ^ 1 if threshold == 0 else self._at_least(word, threshold, name)
        return ONE if threshold <= word.low else ZERO

    def table(self, address: Bits, entries: Sequence[int], name: str) -> Word:
        """The integer `entries[address]`."""
        low = min(entries)
        high = max(entries)
        if low == high:
            return Word.constant(low)
        return Word.narrowed(self.look_up(address, entries, width_for(low, high), name), low, high)

    @abstractmethod
    def look_up(self, address: Bits, entries: Sequence[int], width: int, name: str) -> Bits:
        """The lowest `width` bits of `entries[address]`."""

    @abstractmethod
    def _value(
        self, total: LinearCombination, constant: int, drop: int, keep: int | None, name: str
    ) -> Word: ...

    @abstractmethod
    def _reaches(self, total: LinearCombination, threshold: int, name: str) -> Bit: ...

    @abstractmethod
    def _at_least(self, word: Word, threshold: int, name: str) -> Bit: ...


def combination(terms: Sequence[Term]) -> LinearCombination:
    """Return the sum of `terms`, not yet built."""
    return LinearCombination.of(*zip(*terms, strict=True))


def add_terms(arithmetic: Arithmetic, terms: Sequence[Term], name: str) -> Word:
    """Build the sum of `terms`."""
    return arithmetic.value(combination(terms), name=name)


def square_range(low: int, high: int) -> tuple[int, int]:
    """The least and greatest squares of the integers from `low` to `high`."""
    return max(low, 0, -high) ** 2, max(-low, high) ** 2


def square_terms(circuit: Circuit, word: Word) -> Iterator[tuple[int, Word]]:
    """The (weight, word) terms of a folded squarer: a bit's square is itself, and each pair comes twice."""
    weights, constant = word.by_bit()
    yield 1, Word.constant(constant * constant)
    for bit, weight in weights.items():
        yield weight * (weight + 2 * constant), Word.of_bit(bit)
    for one, other in combinations(weights, 2):
        yield 2 * weights[one] * weights[other], Word.of_bit(circuit.logic("pair", and_, one, other))


def sum_of_squares(arithmetic: Arithmetic, words: Sequence[Word]) -> Word:
    """The sum of the squares of `words`, added in one tree."""
    terms = tuple(term for word in words for term in square_terms(arithmetic.circuit, word) if term[0])
    ranges = [square_range(word.low, word.high) for word in words]
    total = LinearCombination(terms, sum(low for low, _ in ranges), sum(high for _, high in ranges))
    return arithmetic.value(total, name="squares")


def partial_product(circuit: Circuit, name: str, word: Word, bit: Bit) -> list[Bit]:
    """The bits of `word` if `bit` is set, and otherwise zeros."""
    return [circuit.logic(name, and_, bit, other) for other in word.bits]


def multiply(arithmetic: Arithmetic, first: Word, second: Word) -> Word:
    """The exact product, with a partial product for each varying bit of the word that has fewer."""
    if first == second:
        return sum_of_squares(arithmetic, [first])
    multiplier, multiplicand = sorted((first, second), key=lambda word: len(word.by_bit()[0]))
    weights, constant = multiplier.by_bit()
    rows = []
    for bit in weights:
        row = partial_product(arithmetic.circuit, "row", multiplicand, bit)
        rows.append(Word.narrowed(row, min(multiplicand.low, 0), max(multiplicand.high, 0)))
    corners = [a * b for a in (first.low, first.high) for b in (second.low, second.high)]
    terms = LinearCombination.of([constant, *weights.values()], [multiplicand, *rows]).terms
    return arithmetic.value(LinearCombination(terms, min(corners), max(corners)), name="product")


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

    If `rectified`, the caller replaces negative results by 0, so those need not be rounded correctly.
    """
    if drop <= 0:
        return arithmetic.value(total, bias, 0, max(keep + drop, 0)).shifted(-drop)
    circuit = arithmetic.circuit
    half = 1 << (drop - 1)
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
    incremented = LinearCombination.of((1, 1), (exact.shifted(-drop), increment))
    rounded = arithmetic.value(incremented, name="rounded")
    return rounded.within((exact.low + below) >> drop, (exact.high + above) >> drop)


def _rounds_up_towards_zero(negative: int, guard: int, sticky: int) -> int:
    return negative & (guard | sticky)


def _rounds_up_ties_away(negative: int, guard: int, sticky: int) -> int:
    return guard & (sticky | ~negative)


def _ties_to_even(arithmetic: Arithmetic, raised: Word, drop: int) -> Word:
    """Drop the fraction of a sum to which a half was added. If that is 0, it was a tie: clear bit 0 too."""

    def rounded(value: int) -> int:
        is_tie = value % (1 << drop) == 0
        return (value >> drop) & ~1 if is_tie else value >> drop

    low = rounded(raised.low)
    high = rounded(raised.high)
    lowest, *rest = raised.shifted(-drop).resized(max(width_for(low, high), 1))
    inexact = arithmetic.circuit.gate("inexact", or_, raised.resized(drop))
    return Word.narrowed((arithmetic.circuit.logic("even", and_, lowest, inexact), *rest), low, high)


def fit_format(
    arithmetic: Arithmetic, word: Word, fmt: Format, overflow: Overflow, *, rectified: bool
) -> Word:
    """`word`, clamped or wrapped into a code of `fmt`. If `rectified`, negative values become 0 first."""
    floor = fmt.min_code if overflow == "clamp" else word.low
    if rectified:
        floor = 0
    ceiling = fmt.max_code if overflow == "clamp" else max(word.high, floor)
    low, high = (min(max(end, floor), ceiling) for end in (word.low, word.high))
    if overflow == "wrap":
        wrap_equally = (low - fmt.min_code) >> fmt.width == (high - fmt.min_code) >> fmt.width
        if wrap_equally:
            low = wrapped(low, fmt)
            high = wrapped(high, fmt)
        else:
            low = fmt.min_code
            high = fmt.max_code
    if low == high:
        return Word.constant(low)
    width = width_for(low, high)
    not_below = word.within(max(floor, word.low), word.high)
    cases = [
        (arithmetic.at_least(word, floor, "not_below") ^ 1, constant_bits(floor, width)),
        (arithmetic.at_least(not_below, ceiling + 1, "above"), constant_bits(ceiling, width)),
    ]
    return Word.narrowed(arithmetic.circuit.select("limited", cases, word.resized(width)), low, high)


def wrapped(code: int, fmt: Format) -> int:
    """The code of `fmt` that has the same lowest bits as `code`."""
    return (code - fmt.min_code) % (1 << fmt.width) + fmt.min_code
