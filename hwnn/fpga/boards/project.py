"""A design's top level, constraints and commands, as the board's Amaranth platform writes them."""

import json
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from amaranth import Elaboratable

from hwnn._util.tools import run_yosys
from hwnn.errors import HwnnError
from hwnn.fpga.boards.board import Board
from hwnn.fpga.boards.catalogue import list_boards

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


@dataclass(frozen=True)
class Project:
    """`files` by name, for the module `top`. `commands` build them, in their folder."""

    top: str
    files: dict[str, str]
    commands: list[list[str]]


def make_project(board: Board, design: Elaboratable, top: str, sources: Mapping[str, str]) -> Project:
    """The project for `design`, which instantiates modules of the Verilog `sources`."""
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
        files[f"{top}.qsf"] += "\n" + _MAX10_RAM * board.chip.part.upper().startswith("10M")
    return Project(top, files, commands)


def _verilog(rtlil: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "top.il").write_text(rtlil, "utf-8", newline="\n")
        run_yosys(_TO_VERILOG, Path(folder))
        _banner, _, modules = Path(folder, "top.v").read_text("utf-8").partition("\n\n")
    return "// Pins, clock and reset, written by hwnn build.\n\n" + modules
