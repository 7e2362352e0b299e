"""A budget of logic cells for a convolutional network, whose core is folded."""

from typing import NamedTuple

from hwnn.errors import HwnnError
from hwnn.hdl import build_core
from hwnn.spec import Network

_MULTIPLIERS = 1, 2, 4, 8, 16, 32
# Those of an iCE40UP5K, as a budget of cells would otherwise allow any number of weights.
_MAX_RAMS = 30


class CellFit(NamedTuple):
    """The folded iCE40 core with so many `multipliers`: its logic `cells`, and its `interval` in cycles."""

    multipliers: int
    cells: int
    interval: int


class CellBudget:
    """At most so many `cells`. `reason` says why the last network that did not fit was rejected."""

    def __init__(self, cells: int) -> None:
        self._cells = cells
        self.reason = ""

    def fit(self, network: Network) -> CellFit | None:
        """Return the quickest core that fits, or None."""
        best = None
        for multipliers in _MULTIPLIERS:
            try:
                core = build_core(network, multipliers=multipliers, family="ice40")
            except HwnnError as error:  # Each part of a core needs a multiplier.
                self.reason = str(error).partition(";")[0]
                continue
            if core.resources.rams > _MAX_RAMS:
                self.reason = f"it needs {core.resources.rams:,} block RAMs, and may take {_MAX_RAMS}"
                break
            if core.estimated_cells > self._cells:
                self.reason = f"it needs {core.estimated_cells:,} logic cells, and may take {self._cells:,}"
                break
            if best and core.interval >= best.interval:
                break
            best = CellFit(multipliers, core.estimated_cells, core.interval)
        return best
