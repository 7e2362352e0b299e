"""How many logic cells a circuit takes."""

from hwnn.hdl.compiler.circuit import Circuit


def logic_cells(circuit: Circuit) -> int:
    return sum(cell.cost(circuit.family) for cell in circuit.cells) + len(circuit.inverted)
