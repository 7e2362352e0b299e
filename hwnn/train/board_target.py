"""The board that a network must fit."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from hwnn.errors import HwnnError
from hwnn.hdl.families import NAMES, Resources
from hwnn.spec import Network


@dataclass(frozen=True)
class BoardFit:
    """The core that `build` tries first. `resources` are estimates for the core alone, and `mhz` expected."""

    board: str
    arch: str
    multipliers: int
    busy: float | None
    interval: int
    mhz: float
    resources: Resources

    @property
    def vectors_a_second(self) -> int:
        return round(self.mhz * 1e6 / self.interval)

    def __str__(self) -> str:
        shared = (
            f" with {self.multipliers:,} multipliers, busy {self.busy:.0%} of cycles" if self.busy else ""
        )
        used = [f"{count:,} {noun}" for key, noun in NAMES.items() if (count := getattr(self.resources, key))]
        return (
            f"On {self.board}: a {self.arch} core{shared}, in about {', '.join(used) or 'no logic'}.\n"
            f"At the expected {self.mhz:g} MHz it takes {self.vectors_a_second:,} vectors a second; "
            "`hwnn build` measures it."
        )


class BoardTarget:
    """A board that is to hold all weights in its bitstream. `fault` is why the last misfit did not fit."""

    def __init__(self, board: Any) -> None:
        from hwnn.fpga import boards  # Slow to import, and most training needs none of it.

        self._board, self._core_for = boards.find_board(board), boards.core_for
        self.name, self.fault = self._board.name, ""
        self._room = replace(self._board.capacity, big_rams=0)  # A bitstream cannot fill an SPRAM.

    def fit(self, network: Network, **architecture: Any) -> BoardFit | None:
        try:
            core = self._core_for(network, self._board, room=self._room, **architecture)
        except HwnnError as error:
            self.fault = str(error).partition(";")[0]  # Its remedy is for a network that is finished.
            return None
        arch = "folded" if core.architecture.folded else "parallel"
        return BoardFit(
            self.name, arch, core.multipliers, core.busy, core.interval, self._board.mhz, core.resources
        )

    def holds(self, network: Network) -> bool:
        """Whether any core fits. Planning a folded one is much quicker than compiling a parallel one."""
        if self.fit(network, arch="folded"):
            return True
        fault, parallel = self.fault, self.fit(network, arch="parallel")
        self.fault = fault
        return bool(parallel)

    def first_fit(self, networks: Iterable[Network]) -> tuple[Network, BoardFit]:
        for network in networks:
            if fit := self.fit(network):
                return network, fit
        raise HwnnError(
            f"even in the narrowest formats, {self.fault}; use fewer inputs or units, or a larger board"
        )
