"""Adder tree folding: rewriting each tree of adders as one linear combination of words.

Compact hardware, such as a compressor tree, spreads the bits of its terms over many adders, and a
processor would spend most of its time slicing and joining them. Written as algebra, the slices merge back
into words. Every step is an identity for all values, so a wrong adder stays just as wrong.
"""

from collections import defaultdict
from collections.abc import Iterable
from heapq import heappop, heappush
from itertools import compress
from operator import xor

from hwnn.verify.native.arithmetic import trim
from hwnn.verify.native.graph import MAX_WORD, NODE_SHIFT, Bits, Node, bits_of, invert, mask_of, sources
from hwnn.verify.native.state import Register

_ADDERS = "add", "sub"
# Columns kept below a tree's last adder, for low bits of the result that earlier adders finish.
_LOW_COLUMNS = 16


def fold_sums(nodes: dict[int, Node], roots: Iterable[Bits]) -> dict[int, int]:
    """Replace each tree of adders in `nodes` with a "sum" node, and return the new names of moved bits.

    `nodes` must have each node after its operands, which is no longer so afterwards. `roots` are the bits
    that are read from outside the nodes. The caller must `rename` those.
    """
    equations = _TreeFinder(nodes, roots).equations
    renamed = {}
    for root, equation in equations.items():
        columns = range(min(equation.result), equation.width)
        new_bits = dict(zip(columns, bits_of(root, len(columns)), strict=True))
        for column, bit in equation.result.items():
            renamed[bit] = new_bits[column]
            renamed[bit ^ 1] = new_bits[column] ^ 1
    for number, node in nodes.items():
        if node.operation == "register":
            renamed |= _move_inversions(number, node.detail, renamed)
    for number, node in nodes.items():
        nodes[number] = node._replace(operands=tuple(rename(bits, renamed) for bits in node.operands))
    nodes |= {root: equation.to_node(renamed) for root, equation in equations.items()}
    return renamed


def rename(bits: Bits, renamed: dict[int, int]) -> Bits:
    """Return `bits` under the new names that `fold_sums` gave."""
    return tuple(map(renamed.get, bits, bits))


def _move_inversions(number: int, register: Register, renamed: dict[int, int]) -> dict[int, int]:
    """Move inversions from a register's input to its readers, as sums take them at no cost."""
    is_inverted = [bit > 1 and renamed.get(bit, bit) & 1 for bit in register.next]
    register.next = tuple(map(xor, register.next, is_inverted))
    register.initial ^= register.defined & mask_of(is_inverted)
    outputs = compress(bits_of(number, len(is_inverted)), is_inverted)
    return {bit: bit ^ 1 for output in outputs for bit in (output, output ^ 1)}


class _TreeEquation:
    """What a tree of adders computes: `constant + sum(factor * bit) = result`, modulo `2**width`.

    It starts as the equation of the tree's last adder, and `expand` substitutes earlier adders into it.

    Attributes
    ----------
    factors : dict of int to int
        The factor of each bit. No bit is inverted.
    result : dict of int to int
        The bit in each column of the result. Columns below the last adder's are free at first.
    """

    def __init__(self, number: int, node: Node) -> None:
        low_columns = min(_LOW_COLUMNS, MAX_WORD - node.width)
        self.width = low_columns + node.width
        self.result = dict(enumerate(bits_of(number, node.width), low_columns))
        self.factors: dict[int, int] = {}
        self.constant = 0
        self._add_operands(node, 1 << low_columns)

    def _add_operands(self, adder: Node, factor: int) -> None:
        a, b = adder.operands
        self._add_word(a, factor)
        self._add_word(b, factor if adder.operation == "add" else -factor)

    def _add_word(self, bits: Bits, factor: int) -> None:
        factors = self.factors
        modulus = 1 << self.width
        for bit in bits:
            if bit & 1:  # An inverted bit is one minus the bit.
                self.constant += factor
            if bit > 1:
                change = -factor if bit & 1 else factor
                factors[bit & ~1] = (factors.get(bit & ~1, 0) + change) % modulus
            factor *= 2

    def count_absent(self, bits: Bits) -> int:
        """Count the lowest of `bits` that are not terms of the sum."""
        return next((index for index, bit in enumerate(bits) if self.factors.get(bit)), len(bits))

    def expand(self, bits: Bits, adder: Node, wraps: bool) -> bool:
        """Substitute an adder's operands for its output `bits`, if possible, and return whether it was.

        The sum must hold the bits as one number times a factor. Low bits that it lacks are added to both
        sides, which takes a free column of the result for each. If the adder `wraps`, the carry that it
        loses must lie beyond the equation's width.
        """
        modulus = 1 << self.width
        absent = self.count_absent(bits)
        if absent == len(bits):
            return False
        factor = _signed(self.factors[bits[absent]], modulus) >> absent
        for index in range(absent, len(bits)):
            if self.factors.get(bits[index], 0) != (factor << index) % modulus:
                return False
        if wraps and (factor << len(bits)) % modulus:
            return False
        if absent:
            # With a negative factor, the result gains -bit, which is its complement less one.
            low_bits = invert(bits[:absent]) if factor < 0 else bits[:absent]
            low_columns = dict(enumerate(low_bits, abs(factor).bit_length() - 1))
            if factor.bit_count() != 1 or not self.result.keys().isdisjoint(low_columns):
                return False
            self.result |= low_columns
            if factor < 0:
                self.constant += sum(1 << column for column in low_columns)
        for bit in bits:
            self.factors.pop(bit, None)
        self._add_operands(adder, factor)
        return True

    def to_node(self, renamed: dict[int, int]) -> Node:
        """Return the "sum" node. A run of one node's bits with doubling factors makes one term."""
        low = min(self.result)
        width = self.width - low
        modulus = 1 << width
        constant = self.constant >> low
        factors = {}
        for old_bit, factor in self.factors.items():
            bit = renamed.get(old_bit, old_bit)
            factor >>= low
            if factor and bit & 1:
                factors[bit ^ 1] = -factor % modulus
                constant += factor
            elif factor:
                factors[bit] = factor
        terms: dict[Bits, int] = {}
        for first in sorted(factors):
            if first not in factors:  # An earlier term has taken it.
                continue
            factor = factors.pop(first)
            word = [first]
            next_node = ((first >> NODE_SHIFT) + 1) << NODE_SHIFT
            for bit in range(first + 2, next_node, 2):
                wanted = (factor << len(word)) % modulus
                if not wanted:
                    break
                if factors.get(bit) == wanted:
                    word.append(bit)
                    del factors[bit]
                elif factors.get(bit) == modulus - wanted:
                    word.append(bit ^ 1)
                    constant -= wanted
                    del factors[bit]
                else:
                    word.append(0)
            terms[trim(tuple(word))] = _signed(factor, modulus)
        return Node("sum", width, tuple(terms), (tuple(terms.values()), constant % modulus))


def _signed(residue: int, modulus: int) -> int:
    """Return the number nearest to zero that is congruent to `residue`."""
    return residue - modulus if 2 * residue > modulus else residue


class _TreeFinder:
    """Finds the trees from the outputs back, and takes their adders out of `nodes`.

    `equations` has each tree's equation, by the number of its last adder.
    """

    def __init__(self, nodes: dict[int, Node], roots: Iterable[Bits]) -> None:
        self._nodes = nodes
        self._bounds = _upper_bounds(nodes)
        # The nodes that read each bit. Node 0 stands for any reader outside.
        self._readers = defaultdict(list, {bit & ~1: [0] for bits in roots for bit in bits})
        # The longest path from each node to a root.
        depths = dict.fromkeys([0, *nodes], 0)
        for number, node in reversed(nodes.items()):
            for bit in {bit & ~1 for bits in node.operands for bit in bits}:
                self._readers[bit].append(number)
            for source in sources(node.operands):
                depths[source] = max(depths[source], depths[number] + 1)
        self._depths = depths
        self._visited = {0}
        self.equations: dict[int, _TreeEquation] = {}
        for number in sorted(nodes, key=depths.__getitem__):
            self._visited.add(number)
            if number in nodes and nodes[number].operation in _ADDERS:
                self.equations[number] = self._grow_tree(number)

    def _grow_tree(self, root: int) -> _TreeEquation:
        """An adder joins if only the tree reads it, except for low bits whose readers come after the root."""
        nodes = self._nodes
        readers = self._readers
        equation = _TreeEquation(root, nodes[root])
        tree = set()
        candidates: list[tuple[int, int]] = []

        def absorb(number: int) -> None:
            tree.add(number)
            self._visited.add(number)
            for source in sources(nodes.pop(number).operands):
                if source and nodes[source].operation in _ADDERS:
                    heappush(candidates, (self._depths[source], source))

        absorb(root)
        while candidates:
            _, number = heappop(candidates)
            if number in tree:
                continue
            bits = bits_of(number, nodes[number].width)
            absent = equation.count_absent(bits)
            low_bits_read_later = all(self._visited.issuperset(readers[bit]) for bit in bits[:absent])
            can_join = low_bits_read_later and all(tree.issuperset(readers[bit]) for bit in bits[absent:])
            if can_join and equation.expand(bits, nodes[number], wraps=number not in self._bounds):
                absorb(number)
        return equation


def _upper_bounds(nodes: dict[int, Node]) -> dict[int, int]:
    """Return an upper bound on the output of each adder that can never wrap, by range analysis."""
    bounds: dict[int, int] = {}

    def bound(bits: Bits) -> int:
        source = bits[0] >> NODE_SHIFT
        if source in bounds and bits == bits_of(source, nodes[source].width):
            return bounds[source]
        return mask_of(bits)

    for number, node in nodes.items():
        if node.operation == "add":
            total = sum(map(bound, node.operands))
            if total < 1 << node.width:
                bounds[number] = total
    return bounds
