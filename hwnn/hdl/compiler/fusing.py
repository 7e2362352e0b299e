"""ReLU for free: where an adder's sums leave through LUTs, each has an input to spare."""

from hwnn.hdl.compiler.cells import Select
from hwnn.hdl.compiler.chain import Chain
from hwnn.hdl.compiler.circuit import Circuit


def fuse_rectifiers(circuit: Circuit) -> None:
    """Leave it to synthesis to merge each limit that has one condition into the adder before it."""
    for cell in circuit.cells:
        if (
            isinstance(cell, Select)
            and len(cell.cases) == 1
            and not any(bit >> 1 for bit in cell.cases[0][1])
        ):
            for bit in cell.otherwise:
                if isinstance(adder := circuit.drivers[bit >> 1], Chain) and adder.stage == cell.stage:
                    adder.kept = False
