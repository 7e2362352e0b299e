"""A board: an Amaranth platform, and what a platform does not say."""

import copy
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

from amaranth.build import Platform
from amaranth.build.plat import TemplatedPlatform

from hwnn.errors import HwnnError
from hwnn.fpga.boards.chips import Chip, chip_of
from hwnn.fpga.boards.plls import Clock
from hwnn.hdl import Resources

# A resource's name and number.
Place = tuple[str, int]

ASSUMED_SIZE = Resources(8000, 32)
_OPEN_TOOLCHAINS = {("ice40", "IceStorm"), ("ecp5", "Trellis"), ("gowin", "Apicula")}


@dataclass(frozen=True, eq=False)
class Board:
    """An Amaranth `platform`, with a `uart` resource for the host link, or switches and LEDs.

    `size` is the FPGA's, for one that hwnn does not list. `loader` is the board's name in openFPGALoader.
    `baud` is the UART's usual rate. If its USB bridge is an FTDI, which makes many others, `ftdi_mhz` is
    the clock that the bridge divides.
    `status_leds` are the numbers of the LEDs for a self-test that passed, for one that failed and for
    activity. `switches` and `lamps` serve a network's inputs and outputs, lowest bit first. Left out,
    these three follow the platform's order. In every design, the outputs `held_high` are driven to 1, and
    the inputs `pulled` are requested, so that their pull resistors are set.
    """

    name: str
    platform: Any = field(repr=False)
    _: KW_ONLY
    title: str = ""
    size: Resources | None = None
    loader: str | None = None
    baud: int = 115_200
    ftdi_mhz: int | None = None
    status_leds: tuple[int, ...] = ()
    switches: tuple[Place, ...] = ()
    lamps: tuple[Place, ...] = ()
    held_high: tuple[Place, ...] = ()
    pulled: tuple[Place, ...] = ()
    note: str = ""
    tested: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.platform, TemplatedPlatform):
            raise HwnnError(f"{self.name} is not a platform; derive it from one in amaranth.vendor")
        leds = self._places("led")
        defaults = {
            "title": self.name,
            "status_leds": tuple(number for _, number in leds[:3]),
            "switches": self._places("switch") + self._places("button"),
            "lamps": leds,
        }
        for key, default in defaults.items():
            object.__setattr__(self, key, getattr(self, key) or default)

    def _places(self, name: str) -> tuple[Place, ...]:
        return tuple(sorted(place for place in self.platform.resources if place[0] == name))

    @cached_property
    def chip(self) -> Chip:
        return chip_of(self.platform)

    @property
    def family(self) -> str:
        """The family in whose units its cores and its `capacity` are counted."""
        return self.chip.kind.family or "ice40"

    @property
    def capacity(self) -> Resources:
        return self.size or self.chip.capacity or ASSUMED_SIZE

    @property
    def usable(self) -> Resources:
        """As much of its `capacity` as a design is planned to take."""
        return replace(self.capacity, cells=int(self.capacity.cells * self.chip.kind.fill))

    @property
    def makes_bitstream(self) -> bool:
        """Whether tools from pip make its bitstream. If not, `build` writes a project for its own tools."""
        return (self.chip.kind.family, self.platform.toolchain) in _OPEN_TOOLCHAINS

    @property
    def crystal_mhz(self) -> float:
        try:
            return float(self.platform.default_clk_frequency) / 1e6
        except AttributeError:
            raise HwnnError(
                f"{self.name} has no clock; set `default_clk` to a resource with a Clock"
            ) from None

    @cached_property
    def clocks(self) -> list[Clock]:
        """Every clock that a design can have, fastest first."""
        made: dict[float, Clock] = {}
        for clock in self.chip.pll.clocks(self.crystal_mhz) if self.chip.pll else ():
            if clock.mhz <= self.chip.kind.most_mhz:
                made.setdefault(round(clock.mhz, 6), clock)
        if self.crystal_mhz < min(made, default=self.crystal_mhz + 1):
            made[self.crystal_mhz] = Clock(self.crystal_mhz)
        return [made[mhz] for mhz in sorted(made, reverse=True)]

    def clock_for(self, mhz: float) -> Clock:
        """The fastest clock up to `mhz`, or else the slowest."""
        return next((clock for clock in self.clocks if clock.mhz <= mhz + 1e-6), self.clocks[-1])

    @property
    def mhz(self) -> float:
        """The clock that its designs are planned for."""
        return self.clock_for(self.chip.kind.mhz).mhz

    def new_platform(self) -> Platform:
        """Amaranth uses a platform only once."""
        return copy.deepcopy(self.platform)
