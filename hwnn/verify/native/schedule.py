"""Which nodes are needed, in what order, and how many bits of each."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from hwnn.errors import HwnnError
from hwnn.verify.native.graph import NODE_SHIFT, Bits, Node
from hwnn.verify.native.state import Memory

# The low bits of these need only the low bits of their first two operands.
_TRUNCATING = frozenset(("add", "sub", "mul", "and", "or", "xor", "select"))


@dataclass
class Schedule:
    """`nodes` are by number, each after its operands."""

    nodes: dict[int, Node] = field(default_factory=dict)
    registers: list[int] = field(default_factory=list)
    memories: dict[Memory, None] = field(default_factory=dict)


def schedule(nodes: list[Node], outputs: Iterable[Bits], memories: Iterable[Memory]) -> Schedule:
    """Order depth first, so that most values are used soon after they are made."""
    plan, roots, seen = Schedule(), list(outputs), {0}

    def keep(memory: Memory) -> None:
        if memory not in plan.memories:
            plan.memories[memory] = None
            roots.extend(bits for write in memory.writes for bits in write)

    for memory in memories:
        keep(memory)
    for root in roots:  # Registers and memories add to the list as they are found.
        walk = [(0, iter(_sources((root,))))]
        while walk:
            number, sources = walk[-1]
            for source in sources:
                if source not in seen:
                    seen.add(source)
                    walk.append((source, iter(_sources(nodes[source].operands))))
                    break
            else:
                walk.pop()
                node = nodes[number]
                if node.operation == "refused":
                    raise HwnnError(node.detail())
                if node.operation == "register":
                    plan.registers.append(number)
                    roots.append(node.detail.next)
                elif node.operation == "read":
                    keep(node.detail[0])
                if number:
                    plan.nodes[number] = node
    _narrow(plan.nodes, roots)
    return plan


def _sources(operands: tuple[Bits, ...]) -> dict[int, None]:
    return {bit >> NODE_SHIFT: None for bits in operands for bit in bits}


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
