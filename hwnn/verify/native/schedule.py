"""Which nodes are needed, in what order, and how many bits of each.

Trees of adders, each folded into one sum of words times constants.

Small hardware deals the bits of its terms out among adders, and a processor would spend most of its
time cutting and joining them. As algebra, the pieces fall back together. Every step is an identity
for all values, so a wrong adder stays just as wrong.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import compress
from operator import xor

from hwnn.errors import HwnnError
from hwnn.verify.native.graph import MAX_WORD, NODE_SHIFT, Bits, Node, all_set, bits_of, position, sources
from hwnn.verify.native.state import Memory, Register

_ADDERS = ("add", "sub")
# Columns kept below a tree's last adder, for low bits that earlier adders finish.
_LOW_COLUMNS = 16


class _Sum:
    """An equation modulo 2^`width`: `constant` plus each bit times its factor is the word `columns`."""

    def __init__(self, number: int, node: Node) -> None:
        self._low = min(_LOW_COLUMNS, MAX_WORD - node.width)
        self.width = self._low + node.width
        self.columns = dict(enumerate(bits_of(number, node.width), self._low))
        self.factors: dict[int, int] = {}
        self.constant = 0
        self._add_operands(node, 1 << self._low)

    def _add_operands(self, node: Node, factor: int) -> None:
        a, b = node.operands
        self._add(a, factor)
        self._add(b, factor if node.operation == "add" else -factor)

    def _add(self, bits: Bits, factor: int) -> None:
        factors, modulus = self.factors, 1 << self.width
        for bit in bits:
            if bit & 1:  # An inverted bit is one minus the bit.
                self.constant += factor
            if bit > 1:
                factors[bit & ~1] = (factors.get(bit & ~1, 0) + (-factor if bit & 1 else factor)) % modulus
            factor *= 2

    def unused(self, bits: Bits) -> int:
        """How many of the lowest `bits` are not in the sum."""
        return next((index for index, bit in enumerate(bits) if self.factors.get(bit)), len(bits))

    def expand(self, bits: Bits, node: Node, wraps: bool) -> bool:
        """Put an adder's operands in place of its `bits`, if the sum holds them as a whole number.

        Low bits that it lacks are added to both sides, which takes a free column for each.
        """
        modulus, lacking = 1 << self.width, self.unused(bits)
        if lacking == len(bits):
            return False
        first = self.factors[bits[lacking]]
        negative = 2 * first > modulus
        factor = (first - modulus * negative) >> lacking
        if any(self.factors.get(bits[i], 0) != (factor << i) % modulus for i in range(lacking, len(bits))):
            return False
        if wraps and (factor << len(bits)) % modulus:
            return False
        lowest = abs(factor).bit_length() - 1
        low = {lowest + index: bit ^ negative for index, bit in enumerate(bits[:lacking])}
        if low and (factor.bit_count() != 1 or not self.columns.keys().isdisjoint(low)):
            return False
        self.columns |= low
        self.constant += sum(1 << column for column in low) * negative
        for bit in bits:
            self.factors.pop(bit, None)
        self._add_operands(node, factor)
        return True

    def node(self, renamed: dict[int, int]) -> Node:
        """Bits of one node whose factors double from each to the next make one term."""
        low = min(self.columns)
        width, constant = self.width - low, self.constant >> low
        modulus, factors = 1 << width, {}
        for bit, factor in self.factors.items():
            bit, factor = renamed.get(bit, bit), factor >> low
            if factor:
                factors[bit & ~1] = -factor % modulus if bit & 1 else factor
                constant += factor * (bit & 1)
        terms: dict[Bits, int] = {}
        for start in sorted(factors):
            if start not in factors:
                continue
            factor, word = factors.pop(start), [start]
            for bit in range(start + 2, (start | (1 << NODE_SHIFT) - 1), 2):
                wanted = (factor << len(word)) % modulus
                if not wanted:
                    break
                if factors.get(bit) == wanted:
                    word.append(bit)
                elif factors.get(bit) == modulus - wanted:
                    word.append(bit ^ 1)
                    constant -= wanted
                else:
                    word.append(0)
                    continue
                del factors[bit]
            while not word[-1]:
                word.pop()
            terms[tuple(word)] = factor - modulus * (2 * factor > modulus)
        return Node("sum", width, tuple(terms), (tuple(terms.values()), constant % modulus))


class _Forest:
    """Finds the trees from the outputs back, and takes their adders out of `nodes`."""

    def __init__(self, nodes: dict[int, Node], roots: Iterable[Bits]) -> None:
        self._nodes, self._largest = nodes, _largest_sums(nodes)
        self._users = defaultdict(list, {bit & ~1: [0] for bits in roots for bit in bits})
        self._heights = heights = dict.fromkeys([0, *nodes], 0)
        for number, node in reversed(nodes.items()):
            for bit in {bit & ~1 for bits in node.operands for bit in bits}:
                self._users[bit].append(number)
            for source in sources(node.operands):
                heights[source] = max(heights[source], heights[number] + 1)
        self._done = {0}
        self.sums: dict[int, _Sum] = {}
        for number in sorted(nodes, key=heights.__getitem__):
            self._done.add(number)
            if number in nodes and nodes[number].operation in _ADDERS:
                self.sums[number] = self._gather(number)

    def _gather(self, root: int) -> _Sum:
        """An adder joins if only the tree uses it, except for low bits whose users come after the root."""
        nodes, users, tree = self._nodes, self._users, {root}
        total, waiting = _Sum(root, nodes[root]), list[tuple[int, int]]()

        def take(number: int) -> None:
            tree.add(number)
            self._done.add(number)
            for source in sources(nodes.pop(number).operands):
                if source and nodes[source].operation in _ADDERS:
                    heappush(waiting, (self._heights[source], source))

        take(root)
        while waiting:
            if (number := heappop(waiting)[1]) in tree:
                continue
            bits = bits_of(number, nodes[number].width)
            lacking = total.unused(bits)
            if (
                all(self._done.issuperset(users[bit]) for bit in bits[:lacking])
                and all(tree.issuperset(users[bit]) for bit in bits[lacking:])
                and total.expand(bits, nodes[number], wraps=number not in self._largest)
            ):
                take(number)
        return total


def fold_sums(nodes: dict[int, Node], roots: Iterable[Bits]) -> dict[int, int]:
    """Rewrite `nodes`, given each after its operands. Return the new name of every bit that moved."""
    sums = _Forest(nodes, roots).sums
    renamed = {}
    for root, total in sums.items():
        first = (root << NODE_SHIFT) - 2 * min(total.columns)
        for column, bit in total.columns.items():
            renamed[bit], renamed[bit ^ 1] = first + 2 * column, first + 2 * column + 1
    for number, node in nodes.items():
        if node.operation == "register":
            renamed |= _store_upright(number, node.detail, renamed)
    for number, node in nodes.items():
        nodes[number] = node._replace(operands=tuple(rename(bits, renamed) for bits in node.operands))
    nodes |= {root: total.node(renamed) for root, total in sums.items()}
    return renamed


def _store_upright(number: int, register: Register, renamed: dict[int, int]) -> dict[int, int]:
    """Move inversions from a register's input to its users, as sums take them at no cost."""
    flips = [bit > 1 and renamed.get(bit, bit) & 1 for bit in register.next]
    register.next = tuple(map(xor, register.next, flips))
    register.initial ^= register.defined & sum(flip << place for place, flip in enumerate(flips))
    flipped = compress(bits_of(number, len(flips)), flips)
    return {each: each ^ 1 for bit in flipped for each in (bit, bit ^ 1)}


def rename(bits: Bits, renamed: dict[int, int]) -> Bits:
    return tuple(map(renamed.get, bits, bits))


def _largest_sums(nodes: dict[int, Node]) -> dict[int, int]:
    """An upper bound for each adder that can never wrap."""
    largest: dict[int, int] = {}

    def bound(bits: Bits) -> int:
        source = bits[0] >> NODE_SHIFT
        if source in largest and bits == bits_of(source, nodes[source].width):
            return largest[source]
        return all_set(bits)

    for number, node in nodes.items():
        if node.operation == "add" and (total := sum(map(bound, node.operands))) >> node.width == 0:
            largest[number] = total
    return largest


# The low bits of these need only the low bits of their first two operands.
_TRUNCATING = frozenset(("add", "sub", "mul", "and", "or", "xor", "select"))
ALWAYS = -1
# Fewer nodes than this are quicker to work out than to skip.
_LEAST_GUARDED = 12


@dataclass
class Schedule:
    """`nodes` are by number, each after its operands. `renamed` says where folded adders' bits went."""

    nodes: dict[int, Node] = field(default_factory=dict)
    renamed: dict[int, int] = field(default_factory=dict)
    registers: list[int] = field(default_factory=list)
    memories: dict[Memory, None] = field(default_factory=dict)

    def find(self, bit: int) -> int | None:
        """Where a bit of the graph is now, if it is still worked out."""
        moved = self.renamed.get(bit, bit)
        node = self.nodes.get(moved >> NODE_SHIFT)
        kept = node and (bit in self.renamed or (node.operation != "sum" and position(bit) < node.width))
        return moved if kept else None


def needed(
    nodes: list[Node], outputs: Iterable[Bits], memories: Iterable[Memory]
) -> tuple[Schedule, list[Bits]]:
    """The nodes that the outputs and memories depend on, depth first, and all the bits that must be kept."""
    plan = Schedule()
    roots = list(outputs)

    def keep(memory: Memory) -> None:
        if memory not in plan.memories:
            plan.memories[memory] = None
            roots.extend(bits for write in memory.writes for bits in write)

    for memory in memories:
        keep(memory)
    for number in _depth_first(nodes, roots):  # Registers and memories add roots as they are found.
        node = plan.nodes[number] = nodes[number]
        if node.operation == "register":
            plan.registers.append(number)
            roots += node.detail.next, (node.detail.enable,)
        elif node.operation == "read":
            keep(node.detail[0])
    return plan, roots


def schedule(nodes: list[Node], outputs: Iterable[Bits], memories: Iterable[Memory]) -> Schedule:
    """Order depth first, so that most values are used soon after they are made."""
    plan, roots = needed(nodes, outputs, memories)
    for node in plan.nodes.values():
        if node.operation == "refused":
            raise HwnnError(node.detail())
    _narrow(plan.nodes, roots)
    plan.renamed = fold_sums(plan.nodes, roots)
    roots = [*(rename(bits, plan.renamed) for bits in roots), *(bits_of(each, 1) for each in plan.registers)]
    plan.nodes = {number: plan.nodes[number] for number in _depth_first(plan.nodes, roots)}
    return plan


def guards(nodes: dict[int, Node], needs: Iterable[tuple[Bits, int]]) -> dict[int, int]:
    """The guard of each node that only one guard's results use. Each of `needs` is a result and its guard."""
    found: dict[int, int] = {}

    def need(operands: tuple[Bits, ...], guard: int) -> None:
        for number in sources(operands):
            found[number] = guard if found.get(number, guard) == guard else ALWAYS

    for bits, guard in needs:
        need((bits,), guard)
    for number, node in reversed(nodes.items()):
        need(node.operands, found.setdefault(number, ALWAYS))
    sizes = Counter(found[number] for number in nodes)
    return {number: found[number] for number in nodes if sizes[found[number]] >= _LEAST_GUARDED}


def _depth_first(nodes: list[Node] | dict[int, Node], roots: list[Bits]) -> Iterator[int]:
    seen = {0}
    for root in roots:
        walk = [(0, iter(sources((root,))))]
        while walk:
            number, unseen = walk[-1]
            for source in unseen:
                if source not in seen:
                    seen.add(source)
                    walk.append((source, iter(sources(nodes[source].operands))))
                    break
            else:
                walk.pop()
                if number:
                    yield number


def _narrow(nodes: dict[int, Node], roots: list[Bits]) -> None:
    """Drop high bits that nothing reads, such as most of a sum with an unsized number."""
    used = {bit | 1 for bits in roots for bit in bits}
    for number, node in reversed(list(nodes.items())):
        width = node.width
        while width and (number << NODE_SHIFT) + 2 * width - 1 not in used:
            width -= 1
        if not width and node.operation != "register":
            del nodes[number]
            continue
        if width < node.width and node.operation in _TRUNCATING:
            width = max(width, 2)  # A single bit is held another way, which has no arithmetic.
            a, b, *condition = node.operands
            node = nodes[number] = node._replace(width=width, operands=(a[:width], b[:width], *condition))
        used.update([bit | 1 for bits in node.operands for bit in bits])
