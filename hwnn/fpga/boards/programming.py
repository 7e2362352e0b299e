"""Programming a board with its bitstream, and what a build's README says of that."""

import logging
import re
import shutil
import subprocess
import sys
from pathlib import Path

from hwnn._util.progress import step
from hwnn.errors import HwnnError
from hwnn.fpga.boards.board import Board

log = logging.getLogger(__name__)

LOADER = "openFPGALoader"

# A ULX3S has one USB interface for both JTAG and the UART, and this loader leaves its driver alone.
_ULX3S_LOADER = "fujprog"
_LINUX_ADVICE = f"install {LOADER}'s udev rules, and plug the board in again"
_WINDOWS_ADVICE = "use Zadig to give interface 0 of the board, and no other, the WinUSB driver"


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
