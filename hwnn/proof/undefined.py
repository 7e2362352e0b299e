"""The native simulator's reading of a design, with nothing assumed where tools may differ."""

from collections.abc import Sequence

from hwnn.verify.native.graph import Bits
from hwnn.verify.native.lowering import Lowering
from hwnn.verify.native.netlist import Netlist
from hwnn.verify.native.state import State


class _FreeState(State):
    """Each x is an input of its own, as noise that repeats could hide a fault from a proof."""

    def noise(self, width: int) -> Bits:
        return tuple(self.graph.node("input", 1, detail=(None, object()))[0] for _ in range(width))


class WaryLowering(Lowering):
    def __init__(self, netlist: Netlist, watch: Sequence[str]) -> None:
        super().__init__(netlist, "clk", watch, _FreeState())
