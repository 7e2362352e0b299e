"""Putting carry chains end to end.

A carry takes a cell to leave one chain and a cell to enter another, but one cell can do both: it adds
the entering bit to itself, so its sum is the leaving carry and its own carry is the entering bit. No
signal passes from the first chain to the second, though timing analysis believes that one does.
"""

from collections import defaultdict

from hwnn.hdl.compiler.cells import Cell
from hwnn.hdl.compiler.chain import Chain
from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.compiler.timing import Timing, tighten

# How many earlier chains each is tried behind. They belong to nearby neurons, which keeps wires short.
_NEIGHBOURS = 12


def join_chains(circuit: Circuit, period: float) -> None:
    """Join chains wherever that saves cells and no path grows past `period`."""
    family, timing, latest = circuit.family, Timing(circuit), dict[tuple[int, int], float]()
    for cell in reversed(circuit.cells):
        tighten(latest, cell, period, circuit)

    def try_joining(first: Chain, second: Chain) -> Chain | None:
        if not first.carries_out or len(first.left) + len(second.left) > family.joined_places:
            return None
        both = _joined(first, second)
        arrivals = zip(both.outputs, timing.of(both), strict=True)
        in_time = all(time <= latest.get((bit >> 1, both.stage), period) for bit, time in arrivals)
        return both if in_time and both.cost(family) < first.cost(family) + second.cost(family) else None

    # Cells of one depth cannot depend on each other, so joining them makes no loop.
    groups: dict[tuple[int, int, tuple[str, ...]], list[Cell]] = defaultdict(list)
    depths: dict[Cell | None, int] = {None: 0}
    for cell in circuit.cells:
        depths[cell] = 1 + max(depths[circuit.drivers[bit >> 1]] for bit in cell.inputs)
        groups[depths[cell], cell.stage, cell.scope[:1]].append(cell)
    circuit.cells = []
    for key in sorted(groups):
        cells: list[Cell] = [cell for cell in groups[key] if not isinstance(cell, Chain)]
        chains = [cell for cell in groups[key] if isinstance(cell, Chain)]
        chains.sort(key=lambda chain: not chain.carries_out)  # The others can only come last.
        joined: list[Chain] = []
        for chain in chains:
            for index in reversed(range(len(joined))[-_NEIGHBOURS:]):
                if both := try_joining(joined[index], chain):
                    joined[index] = both
                    break
            else:
                joined.append(chain)
        for cell in (*cells, *joined):
            timing.settle(cell)
            circuit.cells.append(cell)
            for bit in cell.outputs:
                circuit.drivers[bit >> 1] = cell


def _joined(first: Chain, second: Chain) -> Chain:
    left, right = (
        (*lower[:-1], second.carry, *upper)
        for lower, upper in ((first.left, second.left), (first.right, second.right))
    )
    both = Chain("adder", left, right, first.carry, first.unused)
    both.outputs, both.stage = first.outputs + second.outputs, first.stage
    both.scope = first.scope if first.scope == second.scope else first.scope[:1]
    return both
