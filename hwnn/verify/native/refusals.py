"""The reader's refusals, for a check in which the native simulator takes no part."""

from hwnn.errors import HwnnError
from hwnn.verify.native.design import Design
from hwnn.verify.native.graph import Bits
from hwnn.verify.native.lowering import Lowering
from hwnn.verify.native.netlist import Cell, Netlist
from hwnn.verify.native.schedule import needed


class _AnyClock(Lowering):
    """Another simulator can run registers on any clock, so what they take still matters."""

    def _at_clock(self, cell: Cell, bits: Bits, idle: Bits) -> Bits:
        return bits


def check_refusals(design: Design, top: str) -> None:
    """Raise if an output depends on a latch, a loop, or source that tools read differently."""
    lowering = _AnyClock(Netlist(design, top), "", ())
    plan, _ = needed(lowering.graph.nodes, lowering.outputs.values(), ())
    for node in plan.nodes.values():
        if node.operation == "refused":
            raise HwnnError(node.detail())
