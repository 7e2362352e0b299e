"""Which way up each net's wire is. LUTs take and give either for free, but a carry chain does not."""

from collections.abc import Iterable
from itertools import chain

from hwnn.hdl.compiler.chain import Chain
from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.compiler.words import Bit


def settle_polarity(circuit: Circuit) -> None:
    """Fix each wire as its first rigid reader needs it, and let chains invert what they can themselves."""
    family = circuit.family
    circuit.stored, circuit.inverted = {}, {}
    for bit in chain(circuit.outputs, *(cell.rigid_inputs(family) for cell in circuit.cells)):
        circuit.claim(bit)

    def flips(bits: Iterable[Bit]) -> int:
        return sum((bit != circuit.wire(bit)) << place for place, bit in enumerate(bits))

    for cell in circuit.cells:
        if isinstance(cell, Chain):
            cell.outputs = tuple(map(circuit.wire, cell.outputs))
            cell.flips = (
                flips(cell.left) * (family.free_inversions > 1),
                flips(cell.right) * (family.free_inversions > 0),
            )
