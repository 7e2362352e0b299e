"""Products of two numbers that both vary."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations

from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination
from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.compiler.words import Word
from hwnn.spec import Products


def square_range(low: int, high: int) -> tuple[int, int]:
    return max(low, 0, -high) ** 2, max(-low, high) ** 2


def square_terms(circuit: Circuit, word: Word) -> Iterator[tuple[int, Word]]:
    """Terms that add up to its square. A bit times itself is itself, and each pair of bits comes twice."""
    weights, constant = word.by_bit()
    yield 1, Word.constant(constant * constant)
    for bit, weight in weights.items():
        yield weight * (weight + 2 * constant), Word.of_bit(bit)
    for one, other in combinations(weights, 2):
        both = circuit.logic("pair", lambda a, b: a & b, one, other)
        yield 2 * weights[one] * weights[other], Word.of_bit(both)


def sum_of_squares(arithmetic: Arithmetic, words: Sequence[Word]) -> Word:
    terms = tuple(term for word in words for term in square_terms(arithmetic.circuit, word) if term[0])
    low, high = map(sum, zip(*(square_range(word.low, word.high) for word in words), strict=True))
    return arithmetic.value(LinearCombination(terms, low, high), name="squares")


def multiply(arithmetic: Arithmetic, first: Word, second: Word) -> Word:
    if first == second:
        return sum_of_squares(arithmetic, [first])
    chooser, other = sorted((first, second), key=lambda word: len(word.by_bit()[0]))
    weights, constant = chooser.by_bit()
    rows = [
        Word.narrowed(
            [arithmetic.circuit.logic("row", lambda a, b: a & b, bit, each) for each in other.bits],
            min(other.low, 0),
            max(other.high, 0),
        )
        for bit in weights
    ]
    ends = [a * b for a in (first.low, first.high) for b in (second.low, second.high)]
    terms = LinearCombination.of([constant, *weights.values()], [other, *rows]).terms
    return arithmetic.value(LinearCombination(terms, min(ends), max(ends)), name="product")


def build_products(
    arithmetic: Arithmetic, layer: Products, inputs: Sequence[Word], wanted: Sequence[int]
) -> dict[int, Word]:
    @cache
    def product(term: tuple[int, ...]) -> Word:
        *rest, last = term
        return multiply(arithmetic, product(tuple(rest)), inputs[last]) if rest else inputs[last]

    return {neuron: product(layer.terms[neuron]) for neuron in wanted}
