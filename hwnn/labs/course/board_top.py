"""The top level and the pins that put a student's `debounce` and `panel` on an iCEBreaker.

This is apart from the lab's tasks, because only `hwnn lab new` should wait for Amaranth to load.
"""

from dataclasses import dataclass
from typing import Any

from amaranth import ClockSignal, Elaboratable, Instance, Module, ResetSignal, Signal, Value
from amaranth.lib import io
from amaranth.lib.cdc import FFSynchronizer

from hwnn.fpga.boards import Board, find_board
from hwnn.fpga.boards.project import make_project

# At 12 MHz, a button is sampled every 2.7 ms.
_TICK_BITS = 15


@dataclass(eq=False)
class _Top(Elaboratable):
    """Connects the `board`'s first `buttons` through `debounce` and `panel` to its first `leds`."""

    board: Board
    buttons: int
    leds: int

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        timer = Signal(_TICK_BITS)
        steady = Signal(self.buttons)
        lit = Signal(self.leds)
        m.d.sync += timer.eq(timer + 1)
        for index, resource in enumerate(self.board.switches[: self.buttons]):
            pin = io.Buffer("i", platform.request(*resource, dir="-"))
            m.submodules[f"button{index}"] = pin
            _debounce(m, index, pin.i, timer.all(), steady[index])
        m.submodules.panel = Instance("panel", i_i_data=steady, o_o_data=lit)
        for index, resource in enumerate(self.board.lamps[: self.leds]):
            pin = io.Buffer("o", platform.request(*resource, dir="-"))
            m.submodules[f"led{index}"] = pin
            m.d.comb += pin.o.eq(lit[index])
        return m


def _debounce(m: Module, index: int, button: Value, tick: Value, steady: Value) -> None:
    """Synchronise a `button`, pass a sample to `debounce` at each `tick`, and register it as `steady`."""
    names = "level", "sample", "offered", "taken", "answer", "answered"
    level, sample, offered, taken, answer, answered = (Signal(name=f"{name}{index}") for name in names)
    m.submodules[f"synchroniser{index}"] = FFSynchronizer(button, level)
    m.submodules[f"debounce{index}"] = Instance(
        "debounce",
        i_clk=ClockSignal(), i_rst=ResetSignal(),
        i_i_data=sample, i_i_valid=offered, o_i_ready=taken,
        o_o_data=answer, o_o_valid=answered, i_o_ready=1,
    )  # fmt: skip
    with m.If(offered):
        m.d.sync += offered.eq(~taken)
    with m.Elif(tick):
        m.d.sync += [offered.eq(1), sample.eq(level)]
    with m.If(answered):
        m.d.sync += steady.eq(answer)


def board_files(buttons: int, leds: int) -> dict[str, str]:
    """Return the Verilog and the constraints for the folder `board`, by file name."""
    board = find_board("icebreaker")
    project = make_project(board, _Top(board, buttons, leds), "top", {})
    return {f"board/{name}": text for name, text in project.files.items()}
