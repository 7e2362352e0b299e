"""A whole design for a board: a core behind the host link, or between switches and LEDs.

The baud rates that a board's USB bridge can make.

The top level of a board's design: pins, clock and reset around a module that is already Verilog.
"""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from amaranth import (
    Cat,
    ClockDomain,
    ClockSignal,
    Const,
    Elaboratable,
    Instance,
    Module,
    Mux,
    ResetSignal,
    Signal,
    Value,
)
from amaranth.lib import io
from amaranth.lib.cdc import FFSynchronizer

from hwnn.data import Data
from hwnn.errors import HwnnError
from hwnn.fpga.boards.board import Board, Place
from hwnn.fpga.boards.fitting import NoRoom, core_options
from hwnn.fpga.boards.plls import Clock
from hwnn.fpga.boards.project import Project, make_project
from hwnn.fpga.devices import TOOLCHAINS
from hwnn.fpga.gate_level import check_netlist, with_models
from hwnn.fpga.link import Shell
from hwnn.fpga.link.manifest import manifest_files
from hwnn.fpga.link.protocol import Link, vectors_a_second
from hwnn.fpga.netlist import MappedNetlist
from hwnn.hdl import Architecture, Core, build_core
from hwnn.spec import Network, check_network, port_width
from hwnn.verify import Failure, Verdict, check
from hwnn.verify.state_depth import least_count

# hwnn chooses only among these, as a system's driver need not offer every rate that the bridge has.
STANDARD_RATES = (
    9_600, 19_200, 38_400, 57_600, 115_200, 230_400, 460_800, 500_000, 921_600,
    1_000_000, 1_500_000, 2_000_000, 3_000_000,
)  # fmt: skip
# The link bears twice these differences between its ends: the larger, from so many cycles a bit.
_ERROR = 0.01
_OVERSAMPLED_ERROR = 0.02
_OVERSAMPLED_CYCLES = 13


def check_baud(board: Board, baud: int) -> None:
    """Raise if the board's bridge is known, and cannot make `baud`."""
    made = _made_by(board, baud)
    if abs(made / baud - 1) > _ERROR:
        raise HwnnError(
            f"the {board.title}'s USB bridge cannot make {baud:,} baud; the nearest rate is {made:,.0f}, "
            f"and the usual one {board.baud:,}"
        )


def standard_baud(board: Board, clock_hz: float, bit_cycles: float) -> int | None:
    """The standard rate, if any, at which the bridge can talk to a UART of so many cycles a bit."""
    exact = clock_hz / bit_cycles
    allowed = _OVERSAMPLED_ERROR if bit_cycles >= _OVERSAMPLED_CYCLES else _ERROR
    for baud in STANDARD_RATES:
        if all(abs(rate / exact - 1) <= allowed for rate in (baud, _made_by(board, baud))):
            return baud
    return None


def _made_by(board: Board, baud: int) -> float:
    """An FTDI divides its clock by 1, by 1.5, or by any number of eighths from 2 up."""
    if board.ftdi_mhz is None:
        return baud
    clock_hz = board.ftdi_mhz * 1e6
    divisors = 1, 1.5, max(round(8 * clock_hz / baud) / 8, 2)
    return min((clock_hz / divisor for divisor in divisors), key=lambda rate: abs(rate - baud))


# An iCE40's block RAM reads as zeros for its first 3 us. This is five times that, at its fastest clock.
_RESET_BITS = 11


def check_uart(board: Board) -> None:
    if ("uart", 0) not in board.platform.resources:
        raise HwnnError(
            f"{board.name} has no `uart` resource; add a UARTResource to it, or build for its switches"
        )


@dataclass(eq=False)
class LinkedTop(Elaboratable):
    """The host link's `shell` module on the UART and the LEDs. Reset ends once the clock is steady."""

    board: Board
    shell: str
    clock: Clock

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        waited, in_reset = Signal(_RESET_BITS + 1, reset_less=True), Signal(init=1, reset_less=True)
        steady = self._clock(m, platform)
        m.d.sync += [waited.eq(Mux(steady, waited + ~waited[-1], 0)), in_reset.eq(~waited[-1])]
        uart, leds = platform.request("uart", 0, dir="-"), Signal(3)
        m.submodules.rx = rx = io.Buffer("i", uart.rx)
        m.submodules.tx = tx = io.Buffer("o", uart.tx)
        m.submodules.link = Instance(
            self.shell, i_clk=ClockSignal(), i_rst=in_reset, i_rx=rx.i, o_tx=tx.o, o_leds=leds
        )
        _drive(m, platform, self.board, zip((("led", n) for n in self.board.status_leds), leds, strict=False))
        return m

    def _clock(self, m: Module, platform: Any) -> Value:
        """Whether the clock is steady and reset is not pressed. Without a PLL, the platform makes both."""
        if not (self.board.chip.pll and self.clock.parameters):
            return ~ResetSignal(allow_reset_less=True)
        lock, locked = Signal(), Signal()
        m.domains.sync = sync = ClockDomain(reset_less=True)
        crystal = platform.request(platform.default_clk, dir="-")
        self.board.chip.pll.place(m, crystal, self.board.crystal_mhz, self.clock, sync.clk, lock)
        pressed = _buffer(m, platform, "i", (platform.default_rst, 0)).i if platform.default_rst else Const(0)
        m.submodules.lock = FFSynchronizer(lock & ~pressed, locked)
        return locked


@dataclass(eq=False)
class SwitchedTop(Elaboratable):
    """A combinational `core` module between the switches and the LEDs. It has no clock."""

    board: Board
    core: str
    input_bits: int
    output_bits: int

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        switches = [_buffer(m, platform, "i", place).i for place in self.board.switches[: self.input_bits]]
        answer = Signal(self.output_bits)
        m.submodules.core = Instance(self.core, i_i_data=Cat(switches), o_o_data=answer)
        _drive(m, platform, self.board, zip(self.board.lamps, answer, strict=False))
        return m


def _drive(m: Module, platform: Any, board: Board, outputs: Iterable[tuple[Place, Value]]) -> None:
    for place, value in (*outputs, *((place, Const(1)) for place in board.held_high)):
        m.d.comb += _buffer(m, platform, "o", place).o.eq(value)
    for place in board.pulled:
        _buffer(m, platform, "i", place)


def _buffer(m: Module, platform: Any, direction: str, place: Place) -> io.Buffer:
    """It undoes the inversion of a pin that is active low."""
    m.submodules["{}_{}".format(*place)] = buffer = io.Buffer(direction, platform.request(*place, dir="-"))
    return buffer


log = logging.getLogger(__name__)

# The check of the core takes about so many cycles, within these numbers of vectors.
_CHECK_CYCLES, _CHECK_VECTORS = 2_000_000, (256, 20_000)
# A faster clock may not take the baud rate further above the board's usual one.
_MOST_BAUD_GAIN = 1.5
# Cells times cycles that the link's netlist may take, which is a few seconds.
_LINK_WORK = 5 * 10**9
_WRONG_NETLIST = (
    "\nThe Verilog equals the model, but the netlist that Yosys made of it does not. "
    "Another core may come through: try other --multipliers or --mhz."
)


class CheckFailed(Exception):
    """The design does not equal the model, so nothing was built. `verdict` says where.

    `in_netlist` means that its Verilog passed, and what Yosys made of that did not.
    """

    def __init__(self, verdict: Verdict, *, in_netlist: bool = False) -> None:
        super().__init__(str(verdict) + _WRONG_NETLIST * in_netlist)
        self.verdict, self.in_netlist = verdict, in_netlist


class Checked(NamedTuple):
    """The vectors on which the core's netlist equals the model, and whether the link's was simulated too."""

    vectors: int = 0
    link: bool = False


@dataclass(frozen=True)
class BoardDesign:
    """A `core` between the board's switches and LEDs."""

    board: Board
    core: Core

    @property
    def top(self) -> str:
        return f"{self.core.network.name}_top"

    @cached_property
    def project(self) -> Project:
        name, bits = self.core.network.name, (len(self.core.i.payload), len(self.core.o.payload))
        top = SwitchedTop(self.board, name, *bits)
        return make_project(self.board, top, self.top, {f"{name}.v": self.core.verilog()})

    def files(self) -> dict[str, str]:
        return self.project.files

    def check(self, data: Data | None, seed: int) -> Verdict:
        """Raises CheckFailed unless the core equals the model."""
        log.info("Checking the Verilog against the model.")
        least, most = _CHECK_VECTORS
        vectors = min(max(_CHECK_CYCLES // self.core.interval, least), most)
        vectors = max(vectors, least_count(self.core.network))
        count = None if self.core.architecture.learn else vectors
        if not (verdict := check(self.core, data=data, vectors=count, seed=seed)):
            raise CheckFailed(verdict)
        return verdict

    @property
    def parts(self) -> list[str]:
        """The modules that `check_netlist` needs."""
        return [self.core.network.name]

    def check_netlist(self, netlist: MappedNetlist, data: Data | None, seed: int) -> Checked:
        """Raises CheckFailed unless the core in the design's `netlist` equals the model."""
        log.info("Checking the netlist against the model.")
        if not (verdict := check_netlist(self.core, netlist.parts[self.core.network.name], data, seed)):
            raise CheckFailed(verdict, in_netlist=True)
        return Checked(verdict.vectors)


@dataclass(frozen=True)
class LinkedDesign(BoardDesign):
    """A `core` in its `shell`. Its UART counts cycles, so under another `clock` it has another `baud`."""

    shell: Shell
    clock: Clock
    baud: int

    @classmethod
    def of(
        cls, board: Board, core: Core, clock: Clock, baud: int, data: Data | None, seed: int
    ) -> "LinkedDesign":
        return cls(board, core, Shell(core, clock.mhz * 1e6, baud, data, seed), clock, baud)

    @cached_property
    def project(self) -> Project:
        top = LinkedTop(self.board, self.shell.name, self.clock)
        return make_project(self.board, top, self.top, self.shell.verilog_files())

    @property
    def _link(self) -> Link:
        return replace(self.shell.link, clock_hz=self.clock.mhz * 1e6, baud=self.baud)

    @property
    def uart_vectors_a_second(self) -> float:
        return vectors_a_second(self._link, self.core.network)

    def files(self) -> dict[str, str]:
        return self.project.files | manifest_files(
            replace(self.shell.manifest, link=self._link), self.core.network
        )

    def check(self, data: Data | None, seed: int) -> Verdict:
        verdict = super().check(data, seed)
        self.shell.check()
        return verdict

    @property
    def parts(self) -> list[str]:
        return [*super().parts, self.shell.name]

    def check_netlist(self, netlist: MappedNetlist, data: Data | None, seed: int) -> Checked:
        checked = super().check_netlist(netlist, data, seed)
        if self.shell.check_cycles * len(netlist.module.cells) > _LINK_WORK:
            return checked
        if fault := self.shell.fault(with_models(netlist.parts, TOOLCHAINS[self.board.family])):
            failure = Failure("value", f"Through the UART, {fault}")
            raise CheckFailed(
                Verdict(self.shell.name, "native", seed, 0, 1, {}, failure=failure), in_netlist=True
            )
        return checked._replace(link=True)

    def retuned(self) -> Iterator["LinkedDesign"]:
        """The same logic under each setting of its PLL that gives a standard baud rate, fastest first."""
        if not (self.clock.parameters and self.board.ftdi_mhz):
            return
        for clock in self.board.clocks:
            baud = standard_baud(self.board, clock.mhz * 1e6, self.shell.link.bit_cycles)
            if clock.parameters and baud and baud <= self.baud * _MOST_BAUD_GAIN:
                yield replace(self, clock=clock, baud=baud)


def switched_design(network: Network, board: Board, architecture: dict[str, Any]) -> BoardDesign:
    check_network(network)
    asked = Architecture(**architecture)
    if asked.learn:
        raise HwnnError("a learning core needs the UART; leave out --switches")
    if network.has_state or network.has_loops:
        raise HwnnError(
            f"{network.name} has state, and a network on switches has no clock; leave out --switches"
        )
    if asked.has_multipliers or asked.stages or asked.mhz:
        raise HwnnError(
            "a network on switches has no clock; leave out the options for stages and multipliers"
        )
    for formats, side, places, noun in (
        (network.input_formats, "input", board.switches, "switches and buttons"),
        (network.output_formats, "output", board.lamps, "LEDs"),
    ):
        if (bits := port_width(formats)) > len(places):
            raise NoRoom(
                f"{network.name} has {bits:,} {side} bits, and the {board.title} has {len(places)} {noun}; "
                "leave out --switches to use its UART"
            )
    core = build_core(network, **core_options(board, architecture) | {"stages": 0})
    if core.resources.beyond(board.usable):
        raise NoRoom(
            f"{network.name} needs {core.estimated_cells:,} logic cells, and the {board.title} has room for "
            f"{board.usable.cells:,}; leave out --switches, so that it can be folded"
        )
    return BoardDesign(board, core)
