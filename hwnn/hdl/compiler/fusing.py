"""ReLU for free: where an adder's sums leave through LUTs, each has an input to spare."""

from hwnn.hdl.compiler.cells import Lut, Select
from hwnn.hdl.compiler.chain import Chain
from hwnn.hdl.compiler.circuit import Circuit


def fuse_rectifiers(circuit: Circuit) -> None:
    """Let synthesis merge each limit that has only one condition into the adder before it."""
    for cell in circuit.cells:
        if not isinstance(cell, Select) or len(cell.cases) > 1 or any(bit >> 1 for bit in cell.cases[0][1]):
            continue
        for bit in cell.otherwise:
            if isinstance(adder := circuit.drivers[bit >> 1], Chain) and adder.stage == cell.stage:
                adder.kept = False
                cell.fused += 1
        # Left to itself, synthesis would copy the condition's logic into each bit, and fill that input.
        if cell.fused and isinstance(condition := circuit.drivers[cell.cases[0][0] >> 1], Lut):
            condition.kept = True
