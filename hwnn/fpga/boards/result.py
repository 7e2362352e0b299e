"""What a build made, as a report and as its folder's README.

Loading a bitstream into a board, and what a build's README says of that.
"""

import logging
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from hwnn._util.notebook import Displayed
from hwnn._util.progress import step
from hwnn.errors import HwnnError
from hwnn.fpga.boards.board import Board, Place
from hwnn.fpga.boards.design import BoardDesign
from hwnn.fpga.timing import PathStep
from hwnn.hdl import Resources
from hwnn.hdl.core import timing_words
from hwnn.hdl.families import NAMES

log = logging.getLogger(__name__)

LOADER = "openFPGALoader"

# A ULX3S has one USB interface for both JTAG and the UART, and this loader leaves its driver alone.
_ULX3S_LOADER = "fujprog"
_LINUX_ADVICE = f"install {LOADER}'s udev rules, and plug the board in again"
_WINDOWS_ADVICE = "use Zadig to give interface 0 of the board, and no other, the WinUSB driver"


def loader_command(board: Board) -> list[str]:
    """It takes the bitstream's path after it. Raises if the board cannot be programmed from here."""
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
        if (program := shutil.which(_ULX3S_LOADER)) is None:
            raise HwnnError(
                f"{_ULX3S_LOADER} is not on PATH; install it, as it comes with the OSS CAD Suite, "
                "or leave out --program"
            )
        return [program]
    if (program := shutil.which(LOADER)) is None:
        raise HwnnError(
            f"{LOADER} is not on PATH; install your system's package openfpgaloader, or leave out --program"
        )
    return [program, "-b", board.loader]


@step("Programming the board")
def load(command: list[str], bitstream: Path) -> None:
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
    said = " / ".join(printed.strip().splitlines()[-2:])
    if done.returncode:
        advice = {"linux": _LINUX_ADVICE, "win32": _WINDOWS_ADVICE}.get(sys.platform)
        remedy = f"check the cable, or {advice}" if advice and name == LOADER else "check the cable"
        raise HwnnError(
            f"{bitstream} is built, but {name} could not load it ({said:.200}); "
            f"{remedy}, then run the command in its README"
        )
    # openFPGALoader exits with 0 even if an iCE40's flash was not written, or its CDONE never rose.
    if re.search("Fail|FAIL", printed):
        raise HwnnError(
            f"{bitstream} is built, but the FPGA did not start ({said:.200}); "
            "check that this is the board that it was built for"
        )


def load_command(board: Board, file: str) -> str:
    return f"{LOADER} -b {board.loader} {file}"


def loading_notes(board: Board, file: str) -> list[str]:
    """Paragraphs on how long a load lasts, and on what each system needs first."""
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


# The first line of a README, which names the network.
TITLE = re.compile(r"# (\w+) on the .+")
_STATUS = "the self-test passed", "it failed", "traffic, or a wait for weights"


@dataclass(frozen=True, kw_only=True)
class Build(Displayed):
    """What `build` wrote in `folder`. `str()` gives a report.

    `clock_mhz` is the clock that the design really has, and `fmax_mhz` nextpnr's limit for it. The counts are
    for the whole design. A project for a vendor's tool has no `bitstream` and no `fmax_mhz`, and its
    counts are estimates. A design on switches has no clock and no UART. If it `learns`, the timing and the
    rates are those of samples that are learned. The core's Verilog was checked on `vectors`, and its netlist
    on `netlist_vectors`. `netlist_link` says whether the link's netlist was simulated around it too.
    """

    name: str
    board: str
    folder: Path
    bitstream: Path | None
    files: tuple[Path, ...] = field(repr=False)
    arch: str
    multipliers: int
    busy: float | None
    latency: int
    interval: int
    exact_timing: bool
    logic_cells: int
    ram: int
    dsp: int
    spram: int
    capacity: Resources
    fmax_mhz: float | None
    clock_mhz: float | None
    baud: int | None
    uart_vectors_a_second: float | None
    needs_weights: bool
    learns: bool
    vectors: int
    netlist_vectors: int
    netlist_link: bool
    tries: int
    critical_path: tuple[PathStep, ...] = field(repr=False)

    @property
    def vectors_a_second(self) -> float | None:
        """What the core can take."""
        return None if self.clock_mhz is None else self.clock_mhz * 1e6 / self.interval

    def rows(self) -> dict[str, str]:
        used = Resources(self.logic_cells, self.ram, self.dsp, self.spram)
        size = ", ".join(
            f"{getattr(used, key):,} of {getattr(self.capacity, key):,} {noun}"
            for key, noun in NAMES.items()
            if getattr(used, key) or key == "cells"
        )
        shared = f", {self.multipliers:,} multipliers, busy {self.busy:.0%} of cycles" if self.busy else ""
        timing = timing_words(self.latency, self.interval, self.exact_timing)
        rows = {"Core": f"{self.arch}{shared}; {timing}", "Size": size if self.bitstream else f"about {size}"}
        if self.clock_mhz:
            met = f"timing met, up to {self.fmax_mhz:.1f}" if self.fmax_mhz else "timing is not yet checked"
            rows["Clock"] = f"{self.clock_mhz:g} MHz; {met}"
            what = "updates" if self.learns else "vectors"
            rows["Rate"] = (
                f"{self.vectors_a_second:,.0f} {what} a second in the core, "
                f"{self.uart_vectors_a_second:,.0f} through the UART at {self.baud:,} baud"
            )
        uart = ", and through the UART"
        rows["Verilog"] = f"equals the model on {self.vectors:,} vectors{uart * bool(self.baud)}"
        rows["Netlist"] = "not checked, as the vendor's tool makes it"
        if self.bitstream:
            link = uart if self.netlist_link else "; the link's was left out, for time" * bool(self.baud)
            rows["Netlist"] = f"equals the model on {self.netlist_vectors:,} vectors{link}"
        return rows

    def __str__(self) -> str:
        lines = [
            f"{self.name} on {self.board}",
            *(f"  {name:<9}{text}" for name, text in self.rows().items()),
        ]
        made = self.bitstream or f"a project in {self.folder}"
        lines.append(f"Wrote {made}. {self.folder / 'README.md'} says how to use it.")
        if self.needs_weights:
            lines.append("Its weights are in SPRAM, which a bitstream cannot fill: `hwnn run` loads them.")
        return "\n".join(lines)


def readme(built: Build, design: BoardDesign) -> str:
    board, core = design.board, design.core
    table = "\n".join(f"| {name} | {text} |" for name, text in built.rows().items())
    parts = [
        f"# {built.name} on the {board.title}",
        f"Made by `hwnn build` for the {board.chip.part}. The top module is `{design.top}`.",
        f"| | |\n| --- | --- |\n{table}",
        "## Loading it",
        *_loading(built, design),
        "## Using it",
    ]
    if built.baud is None:
        switches, lamps = board.switches[: len(core.i.payload)], board.lamps[: len(core.o.payload)]
        parts.append(
            f"The inputs are {_named(switches)}. The outputs are {_named(lamps)}. Each list starts with the "
            "lowest bit of element 0. A 1 is a switch that is on, a button that is pressed, "
            "or an LED that is lit."
        )
    else:
        leds = "; ".join(f"LED {n}: {text}" for n, text in zip(board.status_leds, _STATUS, strict=False))
        when = "once `hwnn run` has loaded its weights" if built.needs_weights else "as soon as it is loaded"
        parts += [
            f"It tests itself {when}. {leds}." if leds else f"It tests itself {when}.",
            "```sh\nhwnn run . DATA --port PORT   # or --port sim, with no board\n```",
        ]
        parts += ["To train it, add `--learn -o NET`."] * built.learns
    return "\n\n".join(filter(None, [*parts, board.note])) + "\n"


def _loading(built: Build, design: BoardDesign) -> list[str]:
    board = design.board
    file = built.bitstream.name if built.bitstream else f"{design.top}.bit"
    parts, commands, notes = [], [], []
    if not built.bitstream:
        parts.append(f"Build it with {board.platform.toolchain}, and see that it meets timing:")
        commands = [" ".join(command) for command in design.project.commands]
        commands = commands or [f"sh build_{design.top}.sh"]
    if board.loader:
        commands.append(load_command(board, file))
        notes = loading_notes(board, file)
    elif board.platform.toolchain == "Quartus":
        commands.append(f'quartus_pgm --mode JTAG --operation "P;{design.top}.sof"')
        notes = ["That load is lost at power-off."]
    if not commands:
        return [f"Load `{file}` with the board's programmer."]
    return [*parts, "\n".join(["```sh", *commands, "```"]), *notes]


def _named(places: tuple[Place, ...]) -> str:
    return ", ".join(f"{'LED' if name == 'led' else name} {number}" for name, number in places)
