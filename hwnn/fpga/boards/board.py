"""A board: an Amaranth platform, and what a platform does not say.

What hwnn knows of the FPGA on an Amaranth platform: its size, its speed and its PLL.
"""

import copy
import re
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from amaranth.build import Platform
from amaranth.build.plat import TemplatedPlatform

from hwnn.errors import HwnnError
from hwnn.fpga.boards.plls import Clock, Ecp5Pll, GowinPll, Ice40Pll, Pll, Series7Pll
from hwnn.fpga.devices import DEVICES
from hwnn.hdl import Resources


class ChipSeries(NamedTuple):
    """Parts that are alike but for their size.

    Their cores are compiled for `family`, or as portable Verilog if it is None. A design is planned for
    `mhz`, and never clocked above `most_mhz`. Their logic takes `slowness` times as long as the family's
    delay model says. A design with more than `fill` of their cells is slow to route, if it routes at all.
    """

    family: str | None
    mhz: float
    most_mhz: float
    slowness: float
    fill: float


_HX = ChipSeries("ice40", 60, 120, 1, 0.93)
_LP = ChipSeries("ice40", 40, 80, 1.5, 0.93)
_ULTRA = ChipSeries("ice40", 27, 50, 2.3, 0.93)  # nextpnr does not time the inside of a DSP, which limits it.
_ECP5 = ChipSeries("ecp5", 75, 150, 1, 0.7)
_GOWIN = ChipSeries("gowin", 50, 100, 1, 0.5)  # Fuller, its placer can take minutes over each iteration.
# No tool here times these two, so their cores are pipelined for a good deal more than their clocks.
_SERIES7 = ChipSeries("xilinx", 75, 150, 1.5, 0.7)
_OTHER = ChipSeries(None, 50, 50, 1.3, 0.7)

# For a part of no listed family, a block RAM stands for 4 kbit, as on iCE40.
_CHIPS = {
    "ice40hx1k": (_HX, DEVICES["hx1k"].capacity),
    "ice40hx4k": (_HX, Resources(3520, 20)),
    "ice40hx8k": (_HX, DEVICES["hx8k"].capacity),
    "ice40lp384": (_LP, Resources(384)),
    "ice40lp1k": (_LP, DEVICES["lp1k"].capacity),
    "ice40lp4k": (_LP, Resources(3520, 20)),
    "ice40lp8k": (_LP, DEVICES["lp8k"].capacity),
    "ice40up3k": (_ULTRA, Resources(2800, 20, 4, 4)),
    "ice40up5k": (_ULTRA, DEVICES["up5k"].capacity),
    "ice5lp1k": (_ULTRA, Resources(1100, 16, 2)),
    "ice5lp2k": (_ULTRA, Resources(2048, 20, 4)),
    "ice5lp4k": (_ULTRA, Resources(3520, 20, 4)),
    "lfe5u-12f": (_ECP5, Resources(12144, 32, 28)),
    r"lfe5u\w*-25f": (_ECP5, DEVICES["25k"].capacity),
    r"lfe5u\w*-45f": (_ECP5, DEVICES["45k"].capacity),
    r"lfe5u\w*-85f": (_ECP5, DEVICES["85k"].capacity),
    r"gw1nz?-..1\D": (_GOWIN, Resources(1152, 4)),
    r"gw1n\w*-..4\D": (_GOWIN, Resources(4608, 10)),
    r"gw1n\w*-..9\D": (_GOWIN, DEVICES["gw1nr-9"].capacity),
    r"gw2a\w*-..18\D": (_GOWIN, DEVICES["gw2ar-18"].capacity),
    "xc7a15t": (_SERIES7, Resources(10400, 50, 45)),
    "xc7a35t": (_SERIES7, Resources(20800, 100, 90)),
    "xc7a50t|xc7s50": (_SERIES7, Resources(32600, 150, 120)),
    "xc7a100t": (_SERIES7, Resources(63400, 270, 240)),
    "xc7a200t": (_SERIES7, Resources(134600, 730, 740)),
    "xc7s25": (_SERIES7, Resources(14600, 90, 80)),
    "xc7z010": (_SERIES7, Resources(17600, 120, 80)),
    "xc7z020": (_SERIES7, Resources(53200, 280, 220)),
    "10m50": (_OTHER, Resources(49760, 182, 144)),
}
_ICE40_WITHOUT_PLL = "SWG16", "CM36", "CB81", "QN84", "VQ100"
_ICE40_PLL_PADS = {"SG48": ["35"], "TQ144": ["49"]}


class Chip(NamedTuple):
    """`capacity` is None for a part that is not listed."""

    part: str
    kind: ChipSeries
    capacity: Resources | None
    pll: Pll | None


def chip_of(platform: Any) -> Chip:
    part = str(getattr(platform, "part", None) or getattr(platform, "device", type(platform).__name__))
    listed = (chip for pattern, chip in _CHIPS.items() if re.match(pattern, part, re.IGNORECASE))
    kind, capacity = next(listed, (_OTHER, None))
    # A clock that is no resource is an oscillator inside the chip, which only the platform can start.
    has_crystal = (platform.default_clk, 0) in platform.resources
    return Chip(part, kind, capacity, _pll(platform, kind.family, part) if has_crystal else None)


def _pll(platform: Any, family: str | None, part: str) -> Pll | None:
    match family:
        case "ice40" if "384" not in part and not platform.package.upper().startswith(_ICE40_WITHOUT_PLL):
            pins = getattr(platform.lookup(platform.default_clk).ios[0], "names", [])
            return Ice40Pll(on_pad=pins == _ICE40_PLL_PADS.get(platform.package.upper()))
        case "ecp5":
            return Ecp5Pll()
        case "gowin" if part.endswith("C6/I5") and platform.size == "9":
            return GowinPll(platform.family, (400, 1200))
        case "gowin" if part.endswith("C8/I7") and platform.size == "18":
            return GowinPll(platform.family, (500, 1250))
        case "xilinx":
            return Series7Pll()
    return None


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
