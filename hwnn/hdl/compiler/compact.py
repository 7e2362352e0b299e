"""Arithmetic in the fewest logic cells.

A layer's sums share adders by common subexpression elimination, and a compressor tree adds what is left
of each. Comparisons with constants and small tables are LUTs.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import and_, or_

from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination
from hwnn.hdl.compiler.carry_chains import annealed_polarities
from hwnn.hdl.compiler.cells import Rom
from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.compiler.compressor_tree import BitHeap, add_up, compare, compress_shared
from hwnn.hdl.compiler.subexpressions import AdderGraph, Row, digit_count, share_sums
from hwnn.hdl.compiler.tables import tabulate
from hwnn.hdl.compiler.words import (
    ONE,
    Bit,
    Bits,
    Word,
    constant_bits,
    signed_digits,
    varying_bits,
    width_for,
)

# The search for subexpressions takes time with the square of a row's terms, so large layers go in blocks.
_BLOCK_TERMS = 256
_BLOCK_ROWS = 128
# A table with more address bits is left to synthesis, as a ROM.
_MAX_LUT_TABLE_BITS = 16

# The (column, bit) pairs of an unsigned operand.
_HeapBits = tuple[tuple[int, Bit], ...]


@dataclass(frozen=True)
class _SharedTotal(LinearCombination):
    """A sum whose `heap` already uses the shared adders."""

    heap: BitHeap


class CompactArithmetic(Arithmetic):
    """The default arithmetic. `effort` is the steps of simulated annealing per weight."""

    optimises = True

    def __init__(self, circuit: Circuit, effort: float) -> None:
        super().__init__(circuit)
        self._effort = effort

    def share(self, totals: Sequence[LinearCombination]) -> Sequence[LinearCombination]:
        operands: dict[_HeapBits, int] = {}
        known: dict[Word, tuple[int, int, int]] = {}
        rows: list[Row] = []
        heaps = []
        for total in totals:
            row: Row = defaultdict(int)
            heaps.append(BitHeap())
            for weight, word in total.terms:
                if word not in known:
                    bits, scale, offset = _as_unsigned(word)
                    known[word] = operands.setdefault(bits, len(operands)), scale, offset
                operand, scale, offset = known[word]
                row[operand] += weight * scale
                heaps[-1].constant += weight * offset
            rows.append({operand: weight for operand, weight in row.items() if weight})
        inputs = [BitHeap(list(bits)) for bits in operands]
        heights = [heap.heights for heap in inputs]
        for indices, block in _blocks(rows):
            steps = round(self._effort * sum(map(len, block)))
            graph = share_sums(heights, block, self.circuit.family.chain_overhead, steps)
            for index, heap in zip(indices, self._build_graph(graph, inputs), strict=True):
                heaps[index].add(heap)
        return [
            _SharedTotal(total.terms, total.low, total.high, heap)
            for total, heap in zip(totals, heaps, strict=True)
        ]

    def _build_graph(self, graph: AdderGraph, inputs: Sequence[BitHeap]) -> Iterator[BitHeap]:
        """Build each node that is used more than once, and yield each row's heap."""
        uses = Counter(child for pair in graph.pairs.values() for child in pair[:2])
        for row in graph.rows:
            uses.update({node: digit_count(weight) for node, weight in row.items()})
        heaps = dict(enumerate(inputs))
        with annealed_polarities(self.circuit):
            for node, (first, second, shift, sign) in graph.pairs.items():
                heap = BitHeap(list(heaps[first].bits), heaps[first].constant)
                heap.add(heaps[second], shift, sign)
                heaps[node] = compress_shared(self.circuit, heap, uses[node]) if uses[node] > 1 else heap
        for row in graph.rows:
            yield _weighted([(weight, heaps[node]) for node, weight in row.items()])

    def _heap(self, total: LinearCombination, constant: int) -> BitHeap:
        if isinstance(total, _SharedTotal):
            return BitHeap(total.heap.bits, total.heap.constant + constant)
        terms = []
        for weight, word in total.terms:
            bits, scale, offset = _as_unsigned(word)
            terms.append((weight * scale, BitHeap(list(bits))))
            constant += weight * offset
        heap = _weighted(terms)
        heap.constant += constant
        return heap

    def _value(self, total: LinearCombination, constant: int, drop: int, keep: int | None, name: str) -> Word:
        low = (total.low + constant) >> drop
        high = (total.high + constant) >> drop
        varying = varying_bits(low, high)
        wanted = range(drop, drop + (varying if keep is None else min(keep, varying)))
        # The bits above those are read only as a sign flag and an overflow flag.
        flags = (low < 0) + (high >> len(wanted) > 0)
        bits = add_up(self.circuit, self._heap(total, constant), drop + varying, wanted, flags, name)
        fixed_bits = constant_bits(low, width_for(low, high))[varying:]
        return Word.narrowed((*bits[drop:], *fixed_bits), low, high)

    def _reaches(self, total: LinearCombination, threshold: int, name: str) -> Bit:
        return compare(self.circuit, self._heap(total, 0), threshold, name)

    def _at_least(self, word: Word, threshold: int, name: str) -> Bit:
        """From the lowest bit up: an AND for each run of ones in the threshold, an OR for each of zeros."""
        bits = list(word.bits)
        if word.signed:  # Offset binary compares as unsigned numbers do.
            bits[-1] ^= 1
            threshold += 1 << (len(bits) - 1)
        reached = ONE
        for is_one, run in groupby(range(len(bits)), key=lambda position: threshold >> position & 1):
            operands = [bits[position] for position in run]
            if reached != ONE:
                reached = self.circuit.gate(name, and_ if is_one else or_, [*operands, reached])
            elif is_one:
                reached = self.circuit.gate(name, and_, operands)
        return reached

    def look_up(self, address: Bits, entries: Sequence[int], width: int, name: str) -> Bits:
        if len(address) > _MAX_LUT_TABLE_BITS:
            return self.circuit.add(Rom(name, address, tuple(entries)), width)
        return tabulate(self.circuit, name, address, entries, width)


def _as_unsigned(word: Word) -> tuple[_HeapBits, int, int]:
    """The (bits, scale, offset) for which `word` is bits * scale + offset.

    A step's output is thus one bit, whatever its two levels are.
    """
    weights, offset = word.by_bit()
    if len(weights) == 1:
        ((bit, scale),) = weights.items()
        return ((0, bit),), scale, offset
    scale = min((weight & -weight for weight in weights.values()), default=0)
    heap = _weighted([(weight // scale, BitHeap([(0, bit)])) for bit, weight in weights.items()])
    return tuple(heap.bits), scale, offset + scale * heap.constant


def _weighted(terms: Sequence[tuple[int, BitHeap]]) -> BitHeap:
    """The heap of a weighted sum of heaps: a shifted copy for each signed digit of each weight."""
    heap = BitHeap()
    for weight, term in terms:
        for shift, sign in signed_digits(weight):
            heap.add(term, shift, sign)
    return heap


def _blocks(rows: Sequence[Row]) -> Iterator[tuple[list[int], list[Row]]]:
    """Cut a weight matrix into blocks. Yield the indices of each block's non-empty rows, and those rows."""
    for start in range(0, len(rows), _BLOCK_ROWS):
        group = rows[start : start + _BLOCK_ROWS]
        operands = sorted({operand for row in group for operand in row})
        longest = max(sum(map(digit_count, row.values())) for row in group)
        count = -(-longest // _BLOCK_TERMS)
        for block in range(count):
            chosen = operands[block * len(operands) // count : (block + 1) * len(operands) // count]
            parts = {}
            for index, row in enumerate(group, start):
                part = {operand: row[operand] for operand in chosen if operand in row}
                if part:
                    parts[index] = part
            if parts:
                yield list(parts), list(parts.values())
