"""Which way up each net's wire is. LUTs take and give either for free, but a carry chain does not."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from random import Random

from hwnn.hdl.compiler.chain import Chain
from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.compiler.words import ONE

_SWEEPS = 100
_MOST_TRIALS = 20_000
_HEAT = 1.5


def settle_polarity(circuit: Circuit) -> None:
    """Fix each wire as the first of its rigid readers needs it."""
    circuit.stored, circuit.inverted = {}, {}
    for bit in chain(circuit.outputs, *(cell.rigid_inputs(circuit.family) for cell in circuit.cells)):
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
    chains = [cell for cell in circuit.cells[start:] if isinstance(cell, Chain)]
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
