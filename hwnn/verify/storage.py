"""How much a user's design can remember, which may be more than its network does."""

from functools import cache

from hwnn.spec import port_width
from hwnn.verify.subject import BENCH, Subject


def stored_vectors(subject: Subject) -> int:
    """How many input vectors fit in the registers and written memories of a user's design.

    It is 0 for hwnn's own cores, and where a weight port accounts for the memories.
    """
    if subject.core or subject.contract.weights or not subject.clocked:
        return 0
    modules = subject.design().modules

    @cache
    def bits(name: str) -> int:
        module = modules[name]
        total = 0
        written = set()
        for cell in module.cells.values():
            if cell.type in modules:
                total += bits(cell.type)
            elif cell.type.startswith("$memwr"):
                written.add(cell.parameters["MEMID"].removeprefix("\\"))
            else:
                total += len(cell.connections.get("Q", ()))
        return total + sum(each.width * each.size for key, each in module.memories.items() if key in written)

    return bits(BENCH) // port_width(subject.network.input_formats)
