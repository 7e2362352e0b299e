"""Multipliers and squarers for words that vary, as sums of partial products."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from operator import and_

from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination
from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.compiler.words import Bit, Word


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
