"""Making a project's bitstream with Yosys, nextpnr and the family's packer, and loading it into a board.

No timed path runs through a PLL's dividers, so a routed design can take any clock that its timing allows.
"""

import json
import logging
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hwnn._util.progress import step
from hwnn._util.tools import check_installed, run_packer, run_yowasp
from hwnn.errors import HwnnError
from hwnn.fpga.boards.board import Board
from hwnn.fpga.boards.plls import Clock
from hwnn.fpga.boards.project import Project
from hwnn.fpga.devices import TOOLCHAINS, Nextpnr
from hwnn.fpga.netlist import map_design
from hwnn.fpga.nextpnr import TooFull, pack, place_and_route
from hwnn.fpga.timing import TimingReport, with_untimed_paths
from hwnn.hdl import Resources

SUFFIXES = {"ice40": ".bin", "ecp5": ".bit", "gowin": ".fs"}
# What nextpnr writes for the packer.
_OUTPUTS = {"ice40": "--asc", "ecp5": "--textcfg", "gowin": "--write"}
_ICE40_PLL_BITS = 17

log = logging.getLogger(__name__)

LOADER = "openFPGALoader"

# A ULX3S has one USB interface for both JTAG and the UART, and this loader leaves its driver alone.
_ULX3S_LOADER = "fujprog"
_LINUX_ADVICE = f"install {LOADER}'s udev rules, and plug the board in again"
_WINDOWS_ADVICE = "use Zadig to give interface 0 of the board, and no other, the WinUSB driver"


class Unroutable(Exception):
    """The design was placed, but its routing is unfinished or unsafe."""


def nextpnr_for(board: Board) -> Nextpnr:
    """Return the board's nextpnr, or raise if it is not installed."""
    nextpnr = TOOLCHAINS[board.family].nextpnr
    assert nextpnr is not None
    check_installed(nextpnr.tool, board.family)
    return nextpnr


@dataclass
class ToolFlow:
    """One `project` on its way through the tools, in `folder`. Call its methods in order."""

    board: Board
    project: Project
    folder: Path

    def __post_init__(self) -> None:
        self._nextpnr = nextpnr_for(self.board)
        _yosys, (_nextpnr, *words), self._packer = self.project.commands
        line = re.sub(r"--quiet|--(json|log) \S+", "", " ".join(words))
        # Amaranth's options are those of an older nextpnr for Gowin.
        self._options = re.sub(r"--(family|cst) ", r"--vopt \1=", line).split()
        self._routed = self.folder / words[words.index(_OUTPUTS[self.board.family]) + 1]
        for name, text in self.project.files.items():
            (self.folder / name).write_text(text, "utf-8", newline="\n")

    def synthesise(self, dsp: bool, parts: Sequence[str] = ()) -> Resources:
        """Make the `netlist`, with the modules `parts` kept apart, and return the whole design's size."""
        toolchain = TOOLCHAINS[self.board.family]
        verilog = "\n".join(text for name, text in self.project.files.items() if name.endswith(".v"))
        script = toolchain.script(self.project.top, ram=True, dsp=dsp)
        self.netlist = map_design(verilog, self.project.top, script, self.folder, parts=parts)
        options = re.sub(r"--(asc|textcfg|write) \S+", "", " ".join(self._options)).split()
        self.packing = pack(self.netlist, self._nextpnr, options, self.folder)
        big_rams = len(self.netlist.cells("SB_SPRAM.*"))
        rams = len(self.netlist.cells(toolchain.rams))
        dsps = len(self.netlist.cells(toolchain.dsps))
        return Resources(self.packing.logic_cells(self._nextpnr), rams - big_rams, dsps, big_rams)

    def route(self, mhz: float | None, seed: int) -> TimingReport:
        """Place and route for a clock of `mhz`. Raises `TooFull` or `Unroutable`."""
        if not self.packing.fits:
            raise TooFull
        options = [*self._options, "--log", "nextpnr.log"]
        if mhz:
            options += ["--freq", str(mhz)]
        if self.board.family == "ice40":
            options += ["--write", "routed.json"]
        timing = place_and_route(self.netlist, self._nextpnr, options, None, seed, self.folder)
        if timing.router is None:
            raise Unroutable
        if "Hold/min time violation" in (self.folder / "nextpnr.log").read_text("utf-8"):
            raise Unroutable  # No clock is slow enough to mend a hold time.
        return with_untimed_paths(timing, self.netlist)

    def retune(self, clock: Clock) -> None:
        """Give the routed design's PLL other dividers, and change nothing else."""
        match self.board.family:
            case "gowin":
                self._set_parameters(self._routed, clock)
            case "ecp5":
                configuration = _with_ecp5_dividers(self._routed.read_text("utf-8"), clock)
                self._routed.write_text(configuration, "utf-8", newline="\n")
            case "ice40":
                before = _ice40_bits(self._routed)
                self._set_parameters(self.folder / "routed.json", clock)
                options = re.sub(r"--pcf \S+", "", " ".join(self._options)).split()
                only_write = "--json", "routed.json", "--no-pack", "--no-place", "--no-route"
                run_yowasp(self._nextpnr.tool, ["-q", *options, *only_write], self.folder)
                changed = sum(a != b for a, b in zip(before, _ice40_bits(self._routed), strict=True))
                if changed > _ICE40_PLL_BITS:
                    raise RuntimeError("nextpnr changed more than the PLL when it read its own routing back")

    def _set_parameters(self, path: Path, clock: Clock) -> None:
        assert self.board.chip.pll is not None
        # Not through the typed netlist, which leaves out empty fields: Gowin's packer needs every one.
        design = json.loads(path.read_bytes())
        (module,) = design["modules"].values()
        (pll,) = (cell for cell in module["cells"].values() if cell["type"] == self.board.chip.pll.packed_as)
        pll["parameters"] |= {name: f"{value:032b}" for name, value in clock.parameters.items()}
        path.write_text(json.dumps(design), "utf-8")

    def bitstream(self) -> bytes:
        """Pack the routed design, and return its bitstream."""
        tool, *arguments = self._packer
        run_packer(tool, arguments, self.folder)
        return (self.folder / (self.project.top + SUFFIXES[self.board.family])).read_bytes()


def _ice40_bits(path: Path) -> str:
    """Return a configuration's sections in sorted order, as nextpnr writes the RAMs' in no fixed one."""
    sections = path.read_text("utf-8").split("\n.")
    return "".join(sorted(section for section in sections if not section.startswith("sym ")))


def _with_ecp5_dividers(configuration: str, clock: Clock) -> str:
    """Return `configuration` with the PLL set for `clock`. It holds each divider less one."""
    for name, value in clock.parameters.items():
        setting = value - 1 if name.endswith("_DIV") else value
        word = f"word: {name} {setting:07b}"
        configuration, count = re.subn(rf"^word: {name} [01]{{7}}$", word, configuration, flags=re.MULTILINE)
        if count != 1:
            raise RuntimeError(f"nextpnr's configuration sets {name} {count} times")
    return configuration


def loader_command(board: Board) -> list[str]:
    """Return the command that takes a bitstream's path, or raise if the board cannot be programmed here."""
    if not board.makes_bitstream:
        raise HwnnError(
            f"the {board.title} gets a project for {board.platform.toolchain}, not a bitstream; "
            "leave out --program"
        )
    if board.loader is None:
        raise HwnnError(
            f"{LOADER}'s name for {board.name} is not known; leave out --program, "
            "or give it as hwnn.Board(name, platform, loader=...)"
        )
    if sys.platform == "win32" and board.loader == "ulx3s":
        program = shutil.which(_ULX3S_LOADER)
        if program is None:
            raise HwnnError(
                f"{_ULX3S_LOADER} is not on PATH; install it, as it comes with the OSS CAD Suite, "
                "or leave out --program"
            )
        return [program]
    program = shutil.which(LOADER)
    if program is None:
        raise HwnnError(
            f"{LOADER} is not on PATH; install your system's package openfpgaloader, or leave out --program"
        )
    return [program, "-b", board.loader]


@step("Programming the board")
def load(command: list[str], bitstream: Path) -> None:
    """Program the board by a `command` from `loader_command`, and raise if that fails."""
    name = Path(command[0]).stem
    log.info("Programming the board with %s.", name)
    done = subprocess.run(
        [*command, bitstream.absolute()],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    printed = done.stdout.replace(str(bitstream.absolute()), "the file")
    last_lines = " / ".join(printed.strip().splitlines()[-2:])
    if done.returncode:
        advice = {"linux": _LINUX_ADVICE, "win32": _WINDOWS_ADVICE}.get(sys.platform)
        remedy = f"check the cable, or {advice}" if advice and name == LOADER else "check the cable"
        raise HwnnError(
            f"{bitstream} is built, but {name} could not load it ({last_lines:.200}); "
            f"{remedy}, then run the command in its README"
        )
    # openFPGALoader exits with 0 even if an iCE40's flash was not written, or its CDONE never rose.
    if re.search("Fail|FAIL", printed):
        raise HwnnError(
            f"{bitstream} is built, but the FPGA did not start ({last_lines:.200}); "
            "check that this is the board that it was built for"
        )


def load_command(board: Board, file: str) -> str:
    """Return the command for a README that loads `file`."""
    return f"{LOADER} -b {board.loader} {file}"


def loading_notes(board: Board, file: str) -> list[str]:
    """Return paragraphs on how long a load lasts, and on what each system needs first."""
    lasting = "That load is lost at power-off. Add `-f` to write the flash, from which the board then starts."
    if board.family == "ice40":
        lasting = "That writes the flash, from which the board starts at each power-up."
    windows = f"first {_WINDOWS_ADVICE}."
    if board.loader == "ulx3s":
        windows = (
            f"run `{_ULX3S_LOADER} {file}` instead, with `-j flash` for the flash. {LOADER} needs the "
            "WinUSB driver there, which would remove this board's COM port."
        )
    elif board.platform.toolchain == "Vivado":
        windows = f"load `{file}` with Vivado's Hardware Manager instead, which needs no change of driver."
    return [lasting, f"On Linux, if the board cannot be opened, {_LINUX_ADVICE}.", f"On Windows, {windows}"]
