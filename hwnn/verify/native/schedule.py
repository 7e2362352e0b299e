"""Scheduling: which nodes of the graph are computed, in what order, and how many bits of each.

The passes are dead code elimination, demanded-bits narrowing, adder tree folding, and a depth-first ordering,
in which most values are used soon after they are made. `assign_guards` then finds the logic that can be
skipped in cycles that do not use its results.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from hwnn.errors import HwnnError
from hwnn.verify.native.graph import NODE_SHIFT, Bits, Node, bits_of, position, sources
from hwnn.verify.native.state import Memory
from hwnn.verify.native.sums import fold_sums, rename

# The guard of logic that is never skipped.
UNGUARDED = -1
# Fewer nodes than this are quicker to compute than to skip.
_MIN_GUARDED_NODES = 12
# The low bits of these need only the low bits of their first two operands.
_TRUNCATING = frozenset(("add", "sub", "mul", "and", "or", "xor", "select"))


@dataclass
class Schedule:
    """The part of a graph that is simulated.

    Attributes
    ----------
    nodes : dict of int to Node
        The nodes by number, each after its operands.
    renamed : dict of int to int
        The new name of each bit that adder tree folding moved or inverted.
    registers : list of int
        The numbers of the register nodes.
    memories : dict of Memory to None
        The memories, as an ordered set.
    """

    nodes: dict[int, Node] = field(default_factory=dict)
    renamed: dict[int, int] = field(default_factory=dict)
    registers: list[int] = field(default_factory=list)
    memories: dict[Memory, None] = field(default_factory=dict)

    def find(self, bit: int) -> int | None:
        """Return the name that a bit of the original graph has now, or None if it is no longer computed."""
        moved = self.renamed.get(bit, bit)
        node = self.nodes.get(moved >> NODE_SHIFT)
        if node is None:
            return None
        is_kept = bit in self.renamed or (node.operation != "sum" and position(bit) < node.width)
        return moved if is_kept else None


def schedule(nodes: list[Node], outputs: Iterable[Bits], memories: Iterable[Memory]) -> Schedule:
    """Run all the passes, keeping these `outputs` and `memories`. Raise `HwnnError` as `live_nodes` does."""
    plan, roots = live_nodes(nodes, outputs, memories)
    _narrow_to_demanded_bits(plan.nodes, roots)
    plan.renamed = fold_sums(plan.nodes, roots)
    roots = [rename(bits, plan.renamed) for bits in roots]
    roots += [bits_of(register, 1) for register in plan.registers]
    plan.nodes = {number: plan.nodes[number] for number in _depth_first(plan.nodes, roots)}
    return plan


def live_nodes(
    nodes: list[Node], outputs: Iterable[Bits], memories: Iterable[Memory]
) -> tuple[Schedule, list[Bits]]:
    """Find the nodes that the outputs and memories depend on, in any number of cycles.

    Returns
    -------
    Schedule
        Those nodes, not yet optimised.
    list of tuple of int
        The roots: the outputs, and the inputs of the live registers and write ports.

    Raises
    ------
    HwnnError
        If a live node is one that cannot be simulated.
    """
    plan = Schedule()
    roots = list(outputs)

    def keep(memory: Memory) -> None:
        if memory not in plan.memories:
            plan.memories[memory] = None
            roots.extend(bits for write in memory.writes for bits in write)

    for memory in memories:
        keep(memory)
    for number in _depth_first(nodes, roots):  # Registers and memories add roots as they are found.
        node = nodes[number]
        plan.nodes[number] = node
        if node.operation == "register":
            plan.registers.append(number)
            roots += node.detail.next, (node.detail.enable,)
        elif node.operation == "read":
            keep(node.detail[0])
        elif node.operation == "refused":
            raise HwnnError(node.detail())
    return plan, roots


def _depth_first(nodes: list[Node] | dict[int, Node], roots: list[Bits]) -> Iterator[int]:
    """Yield the numbers of the nodes behind `roots`, in post-order."""
    seen = {0}
    for root in roots:
        stack = [(0, iter(sources((root,))))]
        while stack:
            number, operands = stack[-1]
            for source in operands:
                if source not in seen:
                    seen.add(source)
                    stack.append((source, iter(sources(nodes[source].operands))))
                    break
            else:
                stack.pop()
                if number:
                    yield number


def _narrow_to_demanded_bits(nodes: dict[int, Node], roots: list[Bits]) -> None:
    """Drop the high bits that nothing reads, such as most of a sum with an unsized number."""
    demanded = {bit & ~1 for bits in roots for bit in bits}
    for number, node in reversed(list(nodes.items())):
        first_bit = number << NODE_SHIFT
        width = node.width
        while width and first_bit + 2 * (width - 1) not in demanded:
            width -= 1
        if not width and node.operation != "register":
            del nodes[number]
            continue
        if width < node.width and node.operation in _TRUNCATING:
            width = max(width, 2)  # A single bit is stored bit-sliced, a form that has no arithmetic.
            a, b, *condition = node.operands
            node = node._replace(width=width, operands=(a[:width], b[:width], *condition))
            nodes[number] = node
        demanded.update([bit & ~1 for bits in node.operands for bit in bits])


def assign_guards(nodes: dict[int, Node], results: Iterable[tuple[Bits, int]]) -> dict[int, int]:
    """Return the guards of nodes by number. A node that is left out is `UNGUARDED`.

    A guard identifies the enable of some registers or of a write port. Each of `results` is some bits and the
    guard under which they are used. A node that serves just one guard can be skipped while that is clear.
    """
    guards: dict[int, int] = {}

    def use(operands: tuple[Bits, ...], guard: int) -> None:
        for number in sources(operands):
            guards[number] = guard if guards.get(number, guard) == guard else UNGUARDED

    for bits, guard in results:
        use((bits,), guard)
    for number, node in reversed(nodes.items()):
        use(node.operands, guards.setdefault(number, UNGUARDED))
    sizes = Counter(guards[number] for number in nodes)
    return {number: guards[number] for number in nodes if sizes[guards[number]] >= _MIN_GUARDED_NODES}
