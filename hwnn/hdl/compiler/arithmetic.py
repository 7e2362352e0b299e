"""The few sums and comparisons that every layer is made from. Subclasses choose their circuits."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import gcd
from typing import Any

from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.compiler.words import ONE, ZERO, Bit, Bits, Word, width_for


@dataclass(frozen=True)
class LinearCombination:
    """A sum of (weight, number) terms that is not built yet, from `low` to `high`."""

    terms: tuple[tuple[int, Word], ...]
    low: int
    high: int

    @classmethod
    def of(cls, weights: Sequence[int], words: Sequence[Word]) -> "LinearCombination":
        terms = tuple((weight, word) for weight, word in zip(weights, words, strict=True) if weight)
        ends = [sorted((weight * word.low, weight * word.high)) for weight, word in terms]
        return cls(terms, sum(low for low, _ in ends), sum(high for _, high in ends))

    def for_threshold(self, threshold: int) -> tuple["LinearCombination", int]:
        """Smaller weights, and the threshold that they reach just when these reach `threshold`."""
        if not self.low < threshold <= self.high:
            return self, threshold
        # The reasoning takes the terms to be independent, which the stated range may not.
        free = LinearCombination.of(*zip(*self.terms, strict=True))
        needed, missing = threshold - free.low, free.high - threshold + 1
        margin = min(needed, missing)
        terms = [(weight, word) for weight, word in self.terms if not word.is_constant]
        unit = gcd(*(weight for weight, _ in terms if abs(weight) < margin)) or margin
        margin, exact = -(-margin // unit), margin
        # A weight that decides by itself may as well be any other that does.
        decisive = 1 << (margin - 1).bit_length()
        weights = [
            weight // unit if abs(weight) < exact else decisive * (1 if weight > 0 else -1)
            for weight, _ in terms
        ]
        total = LinearCombination.of(weights, [word for _, word in terms])
        return total, total.low + margin if needed <= missing else total.high + 1 - margin


class Arithmetic(ABC):
    # Whether to try several circuits for a job, and keep the smallest.
    optimises = False

    def __init__(self, circuit: Circuit) -> None:
        self.circuit = circuit
        # What such trials have found, by the job.
        self.choices: dict[Hashable, Any] = {}

    def share(self, totals: Sequence[LinearCombination]) -> Sequence[LinearCombination]:
        """The same totals, after building what they have in common."""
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
        """(`total` + `constant`) / 2**`drop`, rounded down. Only the lowest `keep` bits are read singly."""
        low, high = total.low + constant >> drop, total.high + constant >> drop
        return (
            Word.constant(low)
            if low == high
            else self._value(total, constant, drop, keep, name).within(low, high)
        )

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
        """The number `entries[address]`."""
        low, high = min(entries), max(entries)
        if low == high:
            return Word.constant(low)
        return Word.narrowed(self.look_up(address, entries, width_for(low, high), name), low, high)

    @abstractmethod
    def _value(
        self, total: LinearCombination, constant: int, drop: int, keep: int | None, name: str
    ) -> Word: ...

    @abstractmethod
    def _reaches(self, total: LinearCombination, threshold: int, name: str) -> Bit: ...

    @abstractmethod
    def _at_least(self, word: Word, threshold: int, name: str) -> Bit: ...

    @abstractmethod
    def look_up(self, address: Bits, entries: Sequence[int], width: int, name: str) -> Bits:
        """The lowest `width` bits of `entries[address]`."""
