"""A board: an Amaranth platform, its FPGA's size, speed and PLL, and the baud rates of its USB bridge."""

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

# A resource's name and number.
ResourceKey = tuple[str, int]

# As `SPIFlashResources` of amaranth-boards names it.
FLASH = "spi_flash_1x", 0
# Its subsignals are the outputs `sck`, `ws` and `answered`, and the input `sd`.
MICROPHONE = "microphone", 0

# The size that is assumed for an FPGA that is not listed.
ASSUMED_SIZE = Resources(8000, 32)
_OPEN_TOOLCHAINS = {("ice40", "IceStorm"), ("ecp5", "Trellis"), ("gowin", "Apicula")}


# hwnn chooses only among these, as a system's driver need not offer every rate that the bridge has.
STANDARD_RATES = (
    9_600, 19_200, 38_400, 57_600, 115_200, 230_400, 460_800, 500_000, 921_600,
    1_000_000, 1_500_000, 2_000_000, 3_000_000,
)  # fmt: skip
# The baud rate's allowed error, which is half of what the link tolerates. It is larger for a UART that has
# at least `_OVERSAMPLED_CYCLES` per bit.
_TOLERANCE = 0.01
_OVERSAMPLED_TOLERANCE = 0.02
_OVERSAMPLED_CYCLES = 13


class ChipSeries(NamedTuple):
    """FPGAs that are alike but for their size.

    Attributes
    ----------
    family : str or None
        The family that their cores are compiled for. None means portable Verilog.
    mhz, max_mhz : float
        The clock that a design is planned for, and the highest that it is ever given.
    slowness : float
        Their logic's delay, as a multiple of that in the family's delay model.
    fill : float
        The share of their cells above which a design is slow to route, if it routes at all.
    """

    family: str | None
    mhz: float
    max_mhz: float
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
    """A board's FPGA. `capacity` is None if the `part` is not listed, and `pll` if hwnn cannot use one."""

    part: str
    series: ChipSeries
    capacity: Resources | None
    pll: Pll | None


def chip_of(platform: Any) -> Chip:
    """Identify the FPGA of an Amaranth platform."""
    part = str(getattr(platform, "part", None) or getattr(platform, "device", type(platform).__name__))
    listed = (chip for pattern, chip in _CHIPS.items() if re.match(pattern, part, re.IGNORECASE))
    series, capacity = next(listed, (_OTHER, None))
    # A clock that is no resource is an oscillator inside the chip, which only the platform can start.
    has_crystal = (platform.default_clk, 0) in platform.resources
    return Chip(part, series, capacity, _pll(platform, series.family, part) if has_crystal else None)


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


@dataclass(frozen=True, eq=False)
class Board:
    """An Amaranth platform, with what a platform does not say.

    A design needs a `uart` resource for the host link, or else switches and LEDs. A resource is given as its
    name and number.

    Parameters
    ----------
    name : str
    platform : amaranth.build.Platform
    title : str, optional
        Its name in reports.
    size : Resources, optional
        The FPGA's size, for one that hwnn does not list.
    loader : str, optional
        The board's name in openFPGALoader.
    baud : int
        The UART's usual rate.
    ftdi_mhz : int, optional
        If the USB bridge is an FTDI, which can make many other rates, the clock that it divides.
    status_leds : tuple of int, optional
        The numbers of the LEDs for a self-test that passed, for one that failed, and for traffic.
    switches, lamps : tuple of resources, optional
        The inputs and outputs of a design on switches, least significant first. By default these and
        `status_leds` follow the platform's order.
    held_high : tuple of resources, optional
        Outputs that every design drives to 1.
    pulled : tuple of resources, optional
        Inputs that every design requests, so that their pull resistors are set.
    note : str, optional
        A paragraph for the README of each build.
    tested : str, optional
        What has been tried on this board, as `hwnn boards` shows it.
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
    switches: tuple[ResourceKey, ...] = ()
    lamps: tuple[ResourceKey, ...] = ()
    held_high: tuple[ResourceKey, ...] = ()
    pulled: tuple[ResourceKey, ...] = ()
    note: str = ""
    tested: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.platform, TemplatedPlatform):
            raise HwnnError(f"{self.name} is not a platform; derive it from one in amaranth.vendor")
        leds = self._resources_named("led")
        defaults = {
            "title": self.name,
            "status_leds": tuple(number for _, number in leds[:3]),
            "switches": self._resources_named("switch") + self._resources_named("button"),
            "lamps": leds,
        }
        for key, default in defaults.items():
            object.__setattr__(self, key, getattr(self, key) or default)

    def _resources_named(self, name: str) -> tuple[ResourceKey, ...]:
        return tuple(sorted(key for key in self.platform.resources if key[0] == name))

    @cached_property
    def chip(self) -> Chip:
        """Its FPGA."""
        return chip_of(self.platform)

    @property
    def family(self) -> str:
        """The family in whose units its cores and its `capacity` are counted."""
        return self.chip.series.family or "ice40"

    @property
    def capacity(self) -> Resources:
        """The size of its FPGA."""
        return self.size or self.chip.capacity or ASSUMED_SIZE

    @property
    def usable(self) -> Resources:
        """As much of its `capacity` as a design is planned to take."""
        return replace(self.capacity, cells=int(self.capacity.cells * self.chip.series.fill))

    @property
    def makes_bitstream(self) -> bool:
        """Whether tools from pip make its bitstream. If not, `build` writes a project for its own tools."""
        return (self.chip.series.family, self.platform.toolchain) in _OPEN_TOOLCHAINS

    @property
    def has_flash(self) -> bool:
        """Whether `build` can put weights after the bitstream, in a flash that the design can read."""
        return self.makes_bitstream and self.family == "ice40" and FLASH in self.platform.resources

    @property
    def answer_lamps(self) -> tuple[ResourceKey, ...]:
        """The `lamps` that the `status_leds` leave for a microphone's answers."""
        return tuple(lamp for lamp in self.lamps if lamp not in [("led", n) for n in self.status_leds])

    @property
    def crystal_mhz(self) -> float:
        """The frequency of the platform's default clock."""
        try:
            return float(self.platform.default_clk_frequency) / 1e6
        except AttributeError:
            raise HwnnError(
                f"{self.name} has no clock; set `default_clk` to a resource with a Clock"
            ) from None

    @cached_property
    def clocks(self) -> list[Clock]:
        """Every clock that a design can have, fastest first."""
        by_mhz: dict[float, Clock] = {}
        for clock in self.chip.pll.clocks(self.crystal_mhz) if self.chip.pll else ():
            if clock.mhz <= self.chip.series.max_mhz:
                by_mhz.setdefault(round(clock.mhz, 6), clock)
        if not by_mhz or self.crystal_mhz < min(by_mhz):
            by_mhz[self.crystal_mhz] = Clock(self.crystal_mhz)
        return [by_mhz[mhz] for mhz in sorted(by_mhz, reverse=True)]

    def clock_for(self, mhz: float) -> Clock:
        """Return the fastest clock up to `mhz`, or else the slowest."""
        return next((clock for clock in self.clocks if clock.mhz <= mhz + 1e-6), self.clocks[-1])

    @property
    def mhz(self) -> float:
        """The clock that its designs are planned for."""
        return self.clock_for(self.chip.series.mhz).mhz

    def new_platform(self) -> Platform:
        """Return a fresh copy of the platform, as Amaranth can use one only once."""
        return copy.deepcopy(self.platform)


def check_baud(board: Board, baud: int) -> None:
    """Raise if the board's bridge is known, and cannot make `baud`."""
    made = _nearest_baud(board, baud)
    if abs(made / baud - 1) > _TOLERANCE:
        raise HwnnError(
            f"the {board.title}'s USB bridge cannot make {baud:,} baud; the nearest rate is {made:,.0f}, "
            f"and the usual one {board.baud:,}"
        )


def standard_baud(board: Board, clock_hz: float, bit_cycles: float) -> int | None:
    """Return the standard rate, if any, at which the bridge can talk to a UART with such a bit time."""
    exact = clock_hz / bit_cycles
    allowed = _OVERSAMPLED_TOLERANCE if bit_cycles >= _OVERSAMPLED_CYCLES else _TOLERANCE
    for baud in STANDARD_RATES:
        if all(abs(rate / exact - 1) <= allowed for rate in (baud, _nearest_baud(board, baud))):
            return baud
    return None


def _nearest_baud(board: Board, baud: int) -> float:
    """Return the bridge's real rate. An FTDI divides its clock by 1, 1.5, or any eighths from 2 up."""
    if board.ftdi_mhz is None:
        return baud
    clock_hz = board.ftdi_mhz * 1e6
    divisors = 1, 1.5, max(round(8 * clock_hz / baud) / 8, 2)
    return min((clock_hz / divisor for divisor in divisors), key=lambda rate: abs(rate - baud))


def check_uart(board: Board) -> None:
    """Raise unless the board has a UART."""
    if ("uart", 0) not in board.platform.resources:
        raise HwnnError(
            f"{board.name} has no `uart` resource; add a UARTResource to it, or build for its switches"
        )
