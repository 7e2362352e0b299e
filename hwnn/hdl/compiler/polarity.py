"""Which way up each net's wire is. LUTs take and give either for free, but a carry chain does not."""

from itertools import chain

from hwnn.hdl.compiler.circuit import Circuit


def settle_polarity(circuit: Circuit) -> None:
    """Fix each wire as the first of its rigid readers needs it."""
    circuit.stored, circuit.inverted = {}, {}
    for bit in chain(circuit.outputs, *(cell.rigid_inputs(circuit.family) for cell in circuit.cells)):
        circuit.claim(bit)
