"""Each family's PLL: the clocks that it can make from a crystal within its data sheet's limits."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from amaranth import Const, Instance, Module, Signal
from amaranth.lib import io


class Clock(NamedTuple):
    """The frequency that a PLL's `parameters` give. Without any, it is the board's own clock."""

    mhz: float
    parameters: Mapping[str, int] = {}


class Pll(ABC):
    """A kind of PLL. `packed_as` is its type of cell in a routed design."""

    packed_as: str

    @abstractmethod
    def clocks(self, crystal_mhz: float) -> Iterator[Clock]:
        """Yield every clock that it can make. Of those with one frequency, the steadiest comes first."""

    @abstractmethod
    def instantiate(
        self, m: Module, pin: Any, crystal_mhz: float, clock: Clock, out: Signal, lock: Signal
    ) -> None:
        """Add it to `m`, to make `clock` on `out` from the crystal's `pin`. It drives `lock` once steady."""


def _input_buffer(m: Module, pin: Any) -> Any:
    m.submodules.crystal = buffer = io.Buffer("i", pin)
    return buffer.i


def _parameters(clock: Clock) -> dict[str, int]:
    return {f"p_{name}": value for name, value in clock.parameters.items()}


@dataclass(frozen=True)
class Ice40Pll(Pll):
    """The iCE40's PLL. A crystal `on_pad`, the pin whose wiring the PLL shares, can have no buffer."""

    on_pad: bool = False
    packed_as = "ICESTORM_PLL"
    # The loop filter takes its next setting at each of these frequencies of the phase detector.
    _FILTER_MHZ = 0, 17, 26, 44, 66, 101

    def clocks(self, crystal_mhz: float) -> Iterator[Clock]:
        for reference, feedback, shift in product(range(16), range(128), range(1, 7)):
            detector = crystal_mhz / (reference + 1)
            oscillator = detector * (feedback + 1)
            mhz = oscillator / 2**shift
            if 10 <= detector <= crystal_mhz <= 133 and 533 <= oscillator <= 1066 and 16 <= mhz <= 275:
                loop_filter = bisect_right(self._FILTER_MHZ, detector)
                yield Clock(
                    mhz, {"DIVR": reference, "DIVF": feedback, "DIVQ": shift, "FILTER_RANGE": loop_filter}
                )

    def instantiate(
        self, m: Module, pin: Any, crystal_mhz: float, clock: Clock, out: Signal, lock: Signal
    ) -> None:
        m.submodules.pll = Instance(
            "SB_PLL40_PAD" if self.on_pad else "SB_PLL40_CORE",
            ("i", "PACKAGEPIN", pin.io) if self.on_pad else ("i", "REFERENCECLK", _input_buffer(m, pin)),
            **_parameters(clock),
            p_FEEDBACK_PATH="SIMPLE",
            i_RESETB=Const(1),
            i_BYPASS=Const(0),
            o_PLLOUTGLOBAL=out,
            o_LOCK=lock,
        )


class Ecp5Pll(Pll):
    """The ECP5's PLL. Its primary output only closes the loop, so the secondary can divide freely."""

    packed_as = "EHXPLLL"

    def clocks(self, crystal_mhz: float) -> Iterator[Clock]:
        for feedback, divider in product(range(1, 129), repeat=2):
            oscillator = crystal_mhz * feedback
            if 10 <= crystal_mhz <= 400 <= oscillator <= 800 and oscillator / divider <= 400:
                dividers = {"CLKOP_DIV": feedback, "CLKOS_DIV": divider}
                phases = {"CLKOP_CPHASE": feedback - 1, "CLKOS_CPHASE": divider - 1}
                yield Clock(oscillator / divider, dividers | phases)

    def instantiate(
        self, m: Module, pin: Any, crystal_mhz: float, clock: Clock, out: Signal, lock: Signal
    ) -> None:
        feedback = Signal()
        m.submodules.pll = Instance(
            "EHXPLLL",
            **_parameters(clock),
            p_CLKI_DIV=1,
            p_CLKFB_DIV=1,
            p_FEEDBK_PATH="CLKOP",
            p_CLKOP_ENABLE="ENABLED",
            p_CLKOS_ENABLE="ENABLED",
            a_ICP_CURRENT="12",
            a_LPF_RESISTOR="8",
            a_MFG_ENABLE_FILTEROPAMP="1",
            a_MFG_GMCREF_SEL="2",
            i_CLKI=_input_buffer(m, pin),
            i_CLKFB=feedback,
            i_RST=Const(0),
            i_STDBY=Const(0),
            o_CLKOP=feedback,
            o_CLKOS=out,
            o_LOCK=lock,
        )


@dataclass(frozen=True)
class GowinPll(Pll):
    """Gowin's rPLL, with the range of its oscillator. `device` is the part as Gowin's tools name it."""

    device: str
    oscillator_mhz: tuple[int, int]
    packed_as = "rPLL"
    _DIVIDERS = 2, 4, 8, 16, 32, 48, 64, 80, 96, 112, 128

    def clocks(self, crystal_mhz: float) -> Iterator[Clock]:
        slowest, fastest = self.oscillator_mhz
        for reference, feedback, divider in product(range(64), range(64), self._DIVIDERS):
            detector = crystal_mhz / (reference + 1)
            mhz = detector * (feedback + 1)
            if 3 <= detector <= crystal_mhz <= 400 and slowest < mhz * divider < fastest:
                yield Clock(mhz, {"IDIV_SEL": reference, "FBDIV_SEL": feedback, "ODIV_SEL": divider})

    def instantiate(
        self, m: Module, pin: Any, crystal_mhz: float, clock: Clock, out: Signal, lock: Signal
    ) -> None:
        unused = {"RESET": 1, "RESET_P": 1, "CLKFB": 1, "FBDSEL": 6, "IDSEL": 6, "ODSEL": 6}
        unused |= {"PSDA": 4, "DUTYDA": 4, "FDLY": 4}
        m.submodules.pll = Instance(
            "rPLL",
            *(("i", name, Const(0, width)) for name, width in unused.items()),
            **_parameters(clock),
            p_FCLKIN=f"{crystal_mhz:g}",
            p_DEVICE=self.device,
            i_CLKIN=_input_buffer(m, pin),
            o_CLKOUT=out,
            o_LOCK=lock,
        )


class Series7Pll(Pll):
    """The PLL of Xilinx's 7 series."""

    packed_as = "PLLE2_BASE"

    def clocks(self, crystal_mhz: float) -> Iterator[Clock]:
        for feedback, divider in product(range(2, 65), range(1, 129)):
            oscillator = crystal_mhz * feedback
            if 19 <= crystal_mhz <= 450 and 800 < oscillator < 1600 and oscillator / divider <= 400:
                yield Clock(oscillator / divider, {"CLKFBOUT_MULT": feedback, "CLKOUT0_DIVIDE": divider})

    def instantiate(
        self, m: Module, pin: Any, crystal_mhz: float, clock: Clock, out: Signal, lock: Signal
    ) -> None:
        feedback, unbuffered = Signal(), Signal()
        m.submodules.pll = Instance(
            "PLLE2_BASE",
            **_parameters(clock),
            p_DIVCLK_DIVIDE=1,
            p_CLKIN1_PERIOD=round(1000 / crystal_mhz, 3),
            i_CLKIN1=_input_buffer(m, pin),
            i_CLKFBIN=feedback,
            i_RST=Const(0),
            i_PWRDWN=Const(0),
            o_CLKFBOUT=feedback,
            o_CLKOUT0=unbuffered,
            o_LOCKED=lock,
        )
        m.submodules.clock_buffer = Instance("BUFG", i_I=unbuffered, o_O=out)
