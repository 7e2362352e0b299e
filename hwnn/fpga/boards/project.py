"""A board's project: the top level around a design's Verilog, its constraints, and its commands."""

import json
import re
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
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

from hwnn._util.tools import run_yosys
from hwnn.errors import HwnnError
from hwnn.fpga.boards.board import FLASH, MICROPHONE, Board, ResourceKey
from hwnn.fpga.boards.catalogue import list_boards
from hwnn.fpga.boards.plls import Clock
from hwnn.fpga.link import Shell

# Attributes stay: they set up the ECP5's PLL, and mark synchronisers for vendors' tools.
_TO_VERILOG = (
    "read_rtlil top.il; proc -norom; opt_clean; attrmap -modattr -remove generator; write_verilog top.v"
)
_CONSTRAINTS = ".pcf", ".lpf", ".cst"
# Vivado would write a bitstream that misses its clock, with no more than a warning.
_VIVADO_TIMING = """\
set worst [get_timing_paths -quiet -delay_type min_max]
if {[llength $worst] && [get_property SLACK $worst] ne "" && [get_property SLACK $worst] < 0} {
    error "Timing is not met. Run hwnn build again with a lower --mhz."
}
"""
# In its default mode, a MAX 10 cannot give its block RAM any first contents.
_MAX10_RAM = 'set_global_assignment -name INTERNAL_FLASH_UPDATE_MODE "SINGLE COMP IMAGE WITH ERAM"\n'


# An iCE40's block RAM reads as zeros for its first 3 us. This is five times that, at its fastest clock.
_RESET_BITS = 11


@dataclass(eq=False)
class LinkedTop(Elaboratable):
    """The top level for the host link's `shell`. Its reset ends once the `clock` is steady."""

    board: Board
    shell: Shell
    clock: Clock

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        waited, in_reset = Signal(_RESET_BITS + 1, reset_less=True), Signal(init=1, reset_less=True)
        steady = self._clock(m, platform)
        m.d.sync += [waited.eq(Mux(steady, waited + ~waited[-1], 0)), in_reset.eq(~waited[-1])]
        uart, leds = platform.request("uart", 0, dir="-"), Signal(3)
        m.submodules.rx = rx = io.Buffer("i", uart.rx)
        m.submodules.tx = tx = io.Buffer("o", uart.tx)
        status_leds = [("led", number) for number in self.board.status_leds]
        outputs = list(zip(status_leds, leds, strict=False))
        ports = _flash_ports(m, platform) if self.shell.loader else {}
        if self.shell.microphone:
            ports |= _microphone_ports(m, platform, self.shell.half_period)
            ports["o_answer"] = answer = Signal(self.shell.link.answer_bits)
            outputs += zip(self.board.answer_lamps, answer, strict=False)
        m.submodules.link = Instance(
            self.shell.name, i_clk=ClockSignal(), i_rst=in_reset, i_rx=rx.i, o_tx=tx.o, o_leds=leds, **ports
        )
        _drive(m, platform, self.board, outputs)
        return m

    def _clock(self, m: Module, platform: Any) -> Value:
        """Return whether the clock is steady and reset is released. With no PLL, the platform makes both."""
        if not (self.board.chip.pll and self.clock.parameters):
            return ~ResetSignal(allow_reset_less=True)
        lock, locked = Signal(), Signal()
        m.domains.sync = sync = ClockDomain(reset_less=True)
        crystal = platform.request(platform.default_clk, dir="-")
        self.board.chip.pll.instantiate(m, crystal, self.board.crystal_mhz, self.clock, sync.clk, lock)
        pressed = _buffer(m, platform, "i", (platform.default_rst, 0)).i if platform.default_rst else Const(0)
        m.submodules.lock = FFSynchronizer(lock & ~pressed, locked)
        return locked


@dataclass(eq=False)
class SwitchedTop(Elaboratable):
    """The top level for a combinational `core` module between switches and LEDs. It has no clock."""

    board: Board
    core: str
    input_bits: int
    output_bits: int

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        switches = [
            _buffer(m, platform, "i", resource).i for resource in self.board.switches[: self.input_bits]
        ]
        answer = Signal(self.output_bits)
        m.submodules.core = Instance(self.core, i_i_data=Cat(switches), o_o_data=answer)
        _drive(m, platform, self.board, zip(self.board.lamps, answer, strict=False))
        return m


def _flash_ports(m: Module, platform: Any) -> dict[str, Value]:
    """Add the flash's buffers, and return a shell's ports for them, as arguments of an `Instance`.

    The FPGA has just booted from this flash without driving /WP or /HOLD, so those are left to the board.
    """
    flash = platform.request(*FLASH, dir="-")
    # The resource's chip select is inverted, and the shell's is already active low.
    m.submodules.flash_cs_n = cs_n = io.Buffer("o", ~flash.cs)
    m.submodules.flash_sck = sck = io.Buffer("o", flash.clk)
    m.submodules.flash_copi = copi = io.Buffer("o", flash.copi)
    m.submodules.flash_cipo = cipo = io.Buffer("i", flash.cipo)
    return {"o_flash_cs_n": cs_n.o, "o_flash_sck": sck.o, "o_flash_copi": copi.o, "i_flash_cipo": cipo.i}


def _microphone_ports(m: Module, platform: Any, half_period: int) -> dict[str, Value]:
    """As `_flash_ports`, for a microphone."""
    pins = platform.request(*MICROPHONE, dir="-")
    m.submodules.i2s_sck = sck = io.Buffer("o", pins.sck)
    m.submodules.i2s_ws = ws = io.Buffer("o", pins.ws)
    m.submodules.i2s_sd = sd = io.Buffer("i", pins.sd)
    m.submodules.answered = answered = io.Buffer("o", pins.answered)
    ports = {"o_i2s_sck": sck.o, "o_i2s_ws": ws.o, "i_i2s_sd": sd.i, "o_answered": answered.o}
    return ports | {"i_i2s_half_period": Const(half_period)}


def _drive(m: Module, platform: Any, board: Board, outputs: Iterable[tuple[ResourceKey, Value]]) -> None:
    """Drive the `outputs`, and set up the pins that the board needs in every design."""
    held_high = [(resource, Const(1)) for resource in board.held_high]
    for resource, value in (*outputs, *held_high):
        m.d.comb += _buffer(m, platform, "o", resource).o.eq(value)
    for resource in board.pulled:
        _buffer(m, platform, "i", resource)


def _buffer(m: Module, platform: Any, direction: str, resource: ResourceKey) -> io.Buffer:
    """Add a buffer for a resource. It undoes the inversion of a pin that is active low."""
    name, number = resource
    buffer = io.Buffer(direction, platform.request(name, number, dir="-"))
    m.submodules[f"{name}_{number}"] = buffer
    return buffer


@dataclass(frozen=True)
class Project:
    """The text of the `files`, by name, for the module `top`, and the `commands` that build them."""

    top: str
    files: dict[str, str]
    commands: list[list[str]]


def make_project(board: Board, design: Elaboratable, top: str, sources: Mapping[str, str]) -> Project:
    """Have the board's platform write the project for `design`, which uses modules of `sources`."""
    platform = board.new_platform()
    # Amaranth writes Verilog with whichever Yosys it finds, and pip installs none that it would find.
    templates = {
        name: text
        for name, text in platform.file_templates.items()
        if "emit_verilog" not in text and "emit_debug_verilog" not in text
    }
    own = {"file_templates": templates | {"{{name}}.il": "{{emit_rtlil()}}"}}
    keeps_rtlil = "{{name}}.il" in templates
    platform.__class__ = type(type(platform).__name__, (type(platform),), own)
    for name, text in sources.items():
        platform.add_file(name, text)
    try:
        files = dict(platform.prepare(design, top).files)
    except Exception as error:  # A user's platform can fail in any way.
        if board in list_boards():
            raise
        raise HwnnError(f"{board.name}: Amaranth stopped with {error!r:.200}; check the platform") from None
    commands = json.loads(files.pop(f"build_{top}.json"))["commands"] if f"build_{top}.json" in files else []
    # Some platforms fail on any option, so the paths of sources are taken out afterwards.
    rtlil = re.sub(r" *attribute \\src .*\n", "", files.pop(f"{top}.il"))
    if keeps_rtlil:
        files[f"{top}.il"] = rtlil
    if board.makes_bitstream:
        files = {name: text for name, text in files.items() if name.endswith((".v", *_CONSTRAINTS))}
    if board.makes_bitstream or not keeps_rtlil:
        files[f"{top}.v"] = _verilog(rtlil)
    if platform.toolchain == "Vivado":
        files[f"{top}.tcl"] = files[f"{top}.tcl"].replace(
            "\nwrite_bitstream", f"\n{_VIVADO_TIMING}write_bitstream"
        )
    if platform.toolchain == "Quartus":
        files[f"{top}.qpf"] = f'PROJECT_REVISION = "{top}"\n'
        files[f"{top}.qsf"] += "\n"
        if board.chip.part.upper().startswith("10M"):
            files[f"{top}.qsf"] += _MAX10_RAM
    return Project(top, files, commands)


def _verilog(rtlil: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "top.il").write_text(rtlil, "utf-8", newline="\n")
        run_yosys(_TO_VERILOG, Path(folder))
        _banner, _, modules = Path(folder, "top.v").read_text("utf-8").partition("\n\n")
    return "// Pins, clock and reset, written by hwnn build.\n\n" + modules
