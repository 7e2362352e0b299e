"""Arithmetic in the fewest logic cells: shared sub-sums, heaps of bits, and LUTs for the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import and_, or_

from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination
from hwnn.hdl.compiler.carry_chains import rebalanced
from hwnn.hdl.compiler.cells import Rom
from hwnn.hdl.compiler.circuit import Circuit, tabulate
from hwnn.hdl.compiler.compressor_tree import BitHeap, add_up, reaches, shrink
from hwnn.hdl.compiler.subexpressions import AdderGraph, Row, digit_count, share_sums
from hwnn.hdl.compiler.words import ONE, Bit, Bits, Word, constant_bits, signed_digits, width_for

# The search for sub-sums takes time with the square of a row's terms, so larger layers are cut into blocks.
_BLOCK_TERMS = 256
_BLOCK_ROWS = 128
_MAX_LUT_TABLE_BITS = 12


@dataclass(frozen=True)
class _SharedTotal(LinearCombination):
    heap: BitHeap


class CompactArithmetic(Arithmetic):
    """`effort` is the steps of annealing for each weight."""

    optimises = True

    def __init__(self, circuit: Circuit, effort: float) -> None:
        super().__init__(circuit)
        self._effort = effort

    def share(self, totals: Sequence[LinearCombination]) -> Sequence[LinearCombination]:
        operands: dict[tuple[tuple[int, Bit], ...], int] = {}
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
            for index, heap in zip(indices, self._realise(graph, inputs), strict=True):
                heaps[index].add(heap)
        return [
            _SharedTotal(each.terms, each.low, each.high, heap)
            for each, heap in zip(totals, heaps, strict=True)
        ]

    def _realise(self, graph: AdderGraph, inputs: Sequence[BitHeap]) -> Iterator[BitHeap]:
        """Build each node that several sums use, and give each row's heap."""
        uses = Counter(child for pair in graph.pairs.values() for child in pair[:2])
        for row in graph.rows:
            uses.update({node: digit_count(weight) for node, weight in row.items()})
        heaps = dict(enumerate(inputs))
        with rebalanced(self.circuit):
            for node, (first, second, shift, sign) in graph.pairs.items():
                heap = BitHeap(list(heaps[first].bits), heaps[first].constant)
                heap.add(heaps[second], shift, sign)
                heaps[node] = shrink(self.circuit, heap, uses[node]) if uses[node] > 1 else heap
        for row in graph.rows:
            yield _weighted([(weight, heaps[node]) for node, weight in row.items()])

    def _heap(self, total: LinearCombination, constant: int) -> BitHeap:
        if isinstance(total, _SharedTotal):
            return BitHeap(total.heap.bits, total.heap.constant + constant)
        terms = [(weight, *_as_unsigned(word)) for weight, word in total.terms]
        heap = _weighted([(weight * scale, BitHeap(list(bits))) for weight, bits, scale, _ in terms])
        heap.constant += constant + sum(weight * offset for weight, *_, offset in terms)
        return heap

    def _value(self, total: LinearCombination, constant: int, drop: int, keep: int | None, name: str) -> Word:
        low, high = total.low + constant >> drop, total.high + constant >> drop
        width = width_for(low, high)
        varying = width if low < 0 <= high else (low ^ high).bit_length()
        wanted = range(drop, drop + (varying if keep is None else min(keep, varying)))
        flags = (low < 0) + (high >> len(wanted) > 0)
        bits = add_up(self.circuit, self._heap(total, constant), drop + varying, wanted, flags, name)
        return Word.narrowed((*bits[drop:], *constant_bits(low, width)[varying:]), low, high)

    def _reaches(self, total: LinearCombination, threshold: int, name: str) -> Bit:
        return reaches(self.circuit, self._heap(total, 0), threshold, name)

    def _at_least(self, word: Word, threshold: int, name: str) -> Bit:
        bits = list(word.bits)
        if word.signed:
            bits[-1] ^= 1
            threshold += 1 << len(bits) - 1
        reached = ONE
        for needed, run in groupby(enumerate(bits), key=lambda each: threshold >> each[0] & 1):
            if needed or reached != ONE:
                earlier = [] if reached == ONE else [reached]
                reached = self.circuit.gate(
                    name, and_ if needed else or_, [*(bit for _, bit in run), *earlier]
                )
        return reached

    def look_up(self, address: Bits, entries: Sequence[int], width: int, name: str) -> Bits:
        if len(address) > _MAX_LUT_TABLE_BITS:
            return self.circuit.add(Rom(name, address, tuple(entries)), width)
        return tabulate(self.circuit, name, address, entries, width)


def _as_unsigned(word: Word) -> tuple[tuple[tuple[int, Bit], ...], int, int]:
    """The word as a heap's bits, a scale and an offset. A step's output is one bit, whatever its levels."""
    weights, offset = word.by_bit()
    if len(weights) == 1:
        ((bit, scale),) = weights.items()
        return ((0, bit),), scale, offset
    lowest = min((weight & -weight for weight in weights.values()), default=0)
    heap = _weighted([(weight // lowest, BitHeap([(0, bit)])) for bit, weight in weights.items()])
    return tuple(heap.bits), lowest, offset + lowest * heap.constant


def _weighted(terms: Sequence[tuple[int, BitHeap]]) -> BitHeap:
    heap = BitHeap()
    for weight, term in terms:
        for place, sign in signed_digits(weight):
            heap.add(term, place, sign)
    return heap


def _blocks(rows: Sequence[Row]) -> Iterator[tuple[list[int], list[Row]]]:
    """Parts of the rows that add up to them, each with the indices of its rows."""
    for start in range(0, len(rows), _BLOCK_ROWS):
        group = rows[start : start + _BLOCK_ROWS]
        operands = sorted({operand for row in group for operand in row})
        count = -(-max(sum(map(digit_count, row.values())) for row in group) // _BLOCK_TERMS)
        for number in range(count):
            chosen = operands[number * len(operands) // count : (number + 1) * len(operands) // count]
            parts = {
                index: {each: row[each] for each in chosen if each in row}
                for index, row in enumerate(group, start)
            }
            if indices := [index for index, part in parts.items() if part]:
                yield indices, [parts[index] for index in indices]
