"""Which nodes are needed, in what order, and how many bits of each."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from hwnn.errors import HwnnError
from hwnn.verify.native.graph import NODE_SHIFT, Bits, Node, bits_of, position, sources
from hwnn.verify.native.state import Memory
from hwnn.verify.native.sums import fold_sums, rename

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
