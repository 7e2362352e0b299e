"""The top level of a board's design: pins, clock and reset around a module that is already Verilog."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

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

from hwnn.errors import HwnnError
from hwnn.fpga.boards.board import Board, Place
from hwnn.fpga.boards.plls import Clock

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
