"""Technology-mapping passes over a circuit's carry chains.

*Polarity assignment* decides whether each wire carries its net or the complement. A LUT takes and gives
either for free, but a carry chain may need an inverter.

*Chain merging* puts chains end to end. A carry takes a cell to leave one chain and a cell to enter
another, but one cell can do both: it adds the entering bit to itself, so its sum is the leaving carry and
its own carry is the entering bit. No signal passes from the first chain to the second, though timing
analysis believes that one does.

*ReLU fusion* uses the spare input of the LUTs through which an iCE40 adder's sums leave.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random

from hwnn.hdl.compiler.cells import CarryChain, Cell, Lut, Select
from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.compiler.pipeline import ArrivalTimes, RequiredTimes
from hwnn.hdl.compiler.words import ONE

# The simulated annealing of polarities: sweeps over all chains, flips tried, and the first temperature.
_MAX_SWEEPS = 100
_MAX_TRIALS = 20_000
_TEMPERATURE = 1.5
# How many earlier chains each is tried behind. They belong to nearby neurons, which keeps wires short.
_NEIGHBOURS = 12


def assign_polarities(circuit: Circuit) -> None:
    """Give each wire the polarity of its first reader that cannot invert it for free."""
    circuit.polarities = {}
    circuit.inverted = {}
    rigid_inputs = (cell.rigid_inputs(circuit.family) for cell in circuit.cells)
    for bit in itertools.chain(circuit.outputs, *rigid_inputs):
        circuit.claim(bit)


@contextmanager
def annealed_polarities(circuit: Circuit) -> Iterator[None]:
    """Negate some of the chains built in the block, so that fewer nets are needed in both polarities.

    Each chain chose its polarity without knowing the later ones. Simulated annealing chooses them together.
    """
    start = len(circuit.cells)
    polarities = dict(circuit.polarities)
    inverted = dict(circuit.inverted)
    yield
    if not circuit.family.inverts_sums:
        return
    circuit.polarities = polarities
    circuit.inverted = inverted
    chains = [cell for cell in circuit.cells[start:] if isinstance(cell, CarryChain)]
    demand = Counter(bit for chain in chains for bit in chain.inputs)
    for bit in list(demand):
        if bit in inverted or bit ^ 1 in inverted or bit <= ONE:
            # Both polarities exist whatever the chains choose, so their demand must never reach zero.
            demand[bit] = 2 * len(chains) + 2
            demand[bit ^ 1] = demand[bit]
        elif not (circuit.is_free(bit) and circuit.is_free(bit ^ 1)):
            demand[circuit.wire(bit)] += 1
    random = Random(0)
    sweeps = min(_MAX_SWEEPS, _MAX_TRIALS // (len(chains) + 1))
    for sweep in reversed(range(sweeps)):
        for chain in chains:
            # Negating it adds an inverter for each input that others still need as it is, and saves one for
            # each whose complement is needed already.
            new_inverters = sum(
                (demand[bit] > 1) - (demand[bit ^ 1] > 0) for bit in chain.inputs if bit > ONE
            )
            if new_inverters <= _TEMPERATURE * sweep / sweeps * random.expovariate(1):
                demand.subtract(chain.inputs)
                chain.negate()
                demand.update(chain.inputs)
    for chain in chains:
        for bit in chain.inputs:
            circuit.claim(bit)


def merge_chains(circuit: Circuit, period: float) -> None:
    """Put chains end to end wherever that saves cells and no path grows past `period`, in nanoseconds."""
    family = circuit.family
    arrivals = ArrivalTimes(circuit)
    required = RequiredTimes(circuit, period)
    for cell in reversed(circuit.cells):
        required.record(cell)

    def try_merging(first: CarryChain, second: CarryChain) -> CarryChain | None:
        if not first.carries_out or len(first.left) + len(second.left) > family.max_merged_bits:
            return None
        both = _merged(first, second)
        in_time = required.are_met(both.outputs, arrivals.of(both), both.stage)
        return both if in_time and both.cost(family) < first.cost(family) + second.cost(family) else None

    # Cells of one depth cannot depend on each other, so merging them makes no loop.
    groups: dict[tuple[int, int, tuple[str, ...]], list[Cell]] = defaultdict(list)
    depths: dict[Cell | None, int] = {None: 0}
    for cell in circuit.cells:
        depths[cell] = 1 + max(depths[circuit.drivers[bit >> 1]] for bit in cell.inputs)
        groups[depths[cell], cell.stage, cell.scope[:1]].append(cell)
    circuit.cells = []
    for key in sorted(groups):
        others: list[Cell] = [cell for cell in groups[key] if not isinstance(cell, CarryChain)]
        chains = [cell for cell in groups[key] if isinstance(cell, CarryChain)]
        chains.sort(key=lambda chain: not chain.carries_out)  # A chain with no carry out can only come last.
        merged: list[CarryChain] = []
        for chain in chains:
            for index in reversed(range(len(merged))[-_NEIGHBOURS:]):
                both = try_merging(merged[index], chain)
                if both:
                    merged[index] = both
                    break
            else:
                merged.append(chain)
        for cell in (*others, *merged):
            arrivals.record(cell)
            circuit.cells.append(cell)
            for bit in cell.outputs:
                circuit.drivers[bit >> 1] = cell


def _merged(first: CarryChain, second: CarryChain) -> CarryChain:
    left = (*first.left[:-1], second.carry, *second.left)
    right = (*first.right[:-1], second.carry, *second.right)
    both = CarryChain("adder", left, right, first.carry, first.unused)
    both.outputs = first.outputs + second.outputs
    both.stage = first.stage
    both.scope = first.scope if first.scope == second.scope else first.scope[:1]
    return both


def fuse_rectifiers(circuit: Circuit) -> None:
    """Let synthesis merge each choice between a sum and one constant into the sum's adder."""
    for cell in circuit.cells:
        if not isinstance(cell, Select) or len(cell.cases) > 1:
            continue
        condition, limit = cell.cases[0]
        if any(bit > ONE for bit in limit):
            continue
        for bit in cell.otherwise:
            adder = circuit.drivers[bit >> 1]
            if isinstance(adder, CarryChain) and adder.stage == cell.stage:
                adder.kept = False
                cell.fused += 1
        # Left to itself, synthesis would copy the condition's logic into each bit, and fill the spare input.
        driver = circuit.drivers[condition >> 1]
        if cell.fused and isinstance(driver, Lut):
            driver.kept = True
