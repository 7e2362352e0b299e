"""The word-level operations that every layer is made from: sums, comparisons and tables.

Layers and activations are written once, against `Arithmetic`. Its subclasses choose the circuits.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import gcd
from typing import Any

from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.compiler.words import ONE, ZERO, Bit, Bits, Word, width_for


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
        low = total.low + constant >> drop
        high = total.high + constant >> drop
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
