"""Which way up each net's wire is. LUTs take and give either for free, but a carry chain does not.

ReLU for free: where an adder's sums leave through LUTs, each has an input to spare.

Putting carry chains end to end.

A carry takes a cell to leave one chain and a cell to enter another, but one cell can do both: it adds
the entering bit to itself, so its sum is the leaving carry and its own carry is the entering bit. No
signal passes from the first chain to the second, though timing analysis believes that one does.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random

from hwnn.hdl.compiler.cells import CarryChain, Cell, Lut, Select
from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.compiler.cost import ArrivalTimes, tighten
from hwnn.hdl.compiler.words import ONE


def fuse_rectifiers(circuit: Circuit) -> None:
    """Let synthesis merge each limit that has only one condition into the adder before it."""
    for cell in circuit.cells:
        if not isinstance(cell, Select) or len(cell.cases) > 1 or any(bit >> 1 for bit in cell.cases[0][1]):
            continue
        for bit in cell.otherwise:
            if isinstance(adder := circuit.drivers[bit >> 1], CarryChain) and adder.stage == cell.stage:
                adder.kept = False
                cell.fused += 1
        # Left to itself, synthesis would copy the condition's logic into each bit, and fill that input.
        if cell.fused and isinstance(condition := circuit.drivers[cell.cases[0][0] >> 1], Lut):
            condition.kept = True


# How many earlier chains each is tried behind. They belong to nearby neurons, which keeps wires short.
_NEIGHBOURS = 12


def join_chains(circuit: Circuit, period: float) -> None:
    """Join chains wherever that saves cells and no path grows past `period`."""
    family, timing, latest = circuit.family, ArrivalTimes(circuit), dict[tuple[int, int], float]()
    for cell in reversed(circuit.cells):
        tighten(latest, cell, period, circuit)

    def try_joining(first: CarryChain, second: CarryChain) -> CarryChain | None:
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
        cells: list[Cell] = [cell for cell in groups[key] if not isinstance(cell, CarryChain)]
        chains = [cell for cell in groups[key] if isinstance(cell, CarryChain)]
        chains.sort(key=lambda chain: not chain.carries_out)  # The others can only come last.
        joined: list[CarryChain] = []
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


def _joined(first: CarryChain, second: CarryChain) -> CarryChain:
    left, right = (
        (*lower[:-1], second.carry, *upper)
        for lower, upper in ((first.left, second.left), (first.right, second.right))
    )
    both = CarryChain("adder", left, right, first.carry, first.unused)
    both.outputs, both.stage = first.outputs + second.outputs, first.stage
    both.scope = first.scope if first.scope == second.scope else first.scope[:1]
    return both


_SWEEPS = 100
_MOST_TRIALS = 20_000
_HEAT = 1.5


def settle_polarity(circuit: Circuit) -> None:
    """Fix each wire as the first of its rigid readers needs it."""
    circuit.stored, circuit.inverted = {}, {}
    for bit in itertools.chain(
        circuit.outputs, *(cell.rigid_inputs(circuit.family) for cell in circuit.cells)
    ):
        circuit.claim(bit)


@contextmanager
def rebalanced(circuit: Circuit) -> Iterator[None]:
    """Negate some of the chains built in the block, so that fewer wires are needed both ways up.

    Each chain chose without knowing the later ones. Annealing settles them together.
    """
    start, stored, inverted = len(circuit.cells), dict(circuit.stored), dict(circuit.inverted)
    yield
    if not circuit.family.inverts_sums:
        return
    circuit.stored, circuit.inverted = stored, inverted
    chains = [cell for cell in circuit.cells[start:] if isinstance(cell, CarryChain)]
    wanted = Counter(bit for each in chains for bit in each.inputs)
    for bit in list(wanted):
        if bit in inverted or bit ^ 1 in inverted or bit <= ONE:
            wanted[bit] = wanted[bit ^ 1] = 2 * len(chains) + 2  # No choice changes what these cost.
        elif not (circuit.is_free(bit) and circuit.is_free(bit ^ 1)):
            wanted[circuit.wire(bit)] += 1
    random, sweeps = Random(0), min(_SWEEPS, _MOST_TRIALS // (len(chains) + 1))
    for sweep in reversed(range(sweeps)):
        for each in chains:
            change = sum((wanted[bit] > 1) - (wanted[bit ^ 1] > 0) for bit in each.inputs if bit > ONE)
            if change <= _HEAT * sweep / sweeps * random.expovariate(1):
                wanted.subtract(each.inputs)
                each.negate()
                wanted.update(each.inputs)
    for each in chains:
        for bit in each.inputs:
            circuit.claim(bit)
