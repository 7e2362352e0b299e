"""The boards that hwnn knows by name, and finding a user's own."""

import pkgutil
import re
import runpy
from functools import cache
from pathlib import Path
from typing import Any

from amaranth_boards import arty_a7, de10_lite, icestick, nexys4ddr, ulx3s

from hwnn.errors import HwnnError, at
from hwnn.fpga.boards import platforms
from hwnn.fpga.boards.board import Board

_BITSTREAM = "bitstream built, timing met; never run on a board"
_PROJECT = "project's Verilog simulated; never opened in {}, or run on a board"
_SECOND_PORT = "The UART is the second of the two serial ports that its USB bridge offers."
_FT2232H: dict[str, Any] = {"baud": 2_000_000, "ftdi_mhz": 12}
# The ULX3S has an FT231X. The Tang Nano's bridge passes for an FT2232D.
_FT232: dict[str, Any] = {"baud": 1_000_000, "ftdi_mhz": 3}
# A name that covers several sizes means the smallest: whatever fits that fits them all.
_ALIASES = {
    "ulx3s": "ulx3s12f",
    "arty": "artya735t",
    "artya7": "artya735t",
    "artya735": "artya735t",
    "artya7100": "artya7100t",
    "nexysa7100t": "nexys4ddr",
}


@cache
def _boards() -> dict[str, Board]:
    digilent: dict[str, Any] = {**_FT2232H, "note": _SECOND_PORT, "tested": _PROJECT.format("Vivado")}
    boards = [
        Board(
            "icebreaker",
            platforms.icebreaker(),
            title="iCEBreaker",
            loader="ice40_generic",
            **_FT2232H,
            status_leds=(1, 0),
            switches=tuple(("button", number) for number in (1, 2, 3, 0)),
            lamps=tuple(("led", number) for number in (2, 3, 4, 5, 6, 1, 0)),
            note=f"LED 1 is the green one, and LED 0 the red. {_SECOND_PORT}",
            tested=_BITSTREAM,
        ),
        Board(
            "icestick",
            icestick.ICEStickPlatform(),
            title="iCEstick",
            loader="ice40_generic",
            **_FT2232H,
            status_leds=(4, 0, 1),
            note=f"LEDs 0 to 4 are D1 to D5, and D5 is green. {_SECOND_PORT}",
            tested=_BITSTREAM,
        ),
        *(
            Board(
                f"ulx3s-{size}f",
                platforms.ulx3s(getattr(ulx3s, f"ULX3S_{size}F_Platform")),
                title=f"ULX3S {size}F",
                loader="ulx3s",
                **_FT232,
                held_high=(("esp32_gpio0", 0),),
                pulled=(("esp32_gpio0", 1),),
                note=f"A bitstream loads only into its own size of FPGA: this one needs the {size}F.",
                tested=_BITSTREAM,
            )
            for size in (12, 25, 45, 85)
        ),
        Board(
            "tang-nano-9k",
            platforms.tang_nano_9k(),
            title="Tang Nano 9K",
            loader="tangnano9k",
            **_FT232,
            note=f"{_SECOND_PORT} Some users find that its USB bridge loses bytes. If `hwnn run` reports "
            "damage, give the board a platform whose `uart` is on two 3.3 V header pins, and wire a USB "
            "serial adapter to those.",
            tested=_BITSTREAM,
        ),
        *(
            Board(
                f"arty-a7-{size}t",
                getattr(arty_a7, f"ArtyA7_{size}Platform")(),
                title=f"Arty A7-{size}T",
                loader=f"arty_a7_{size}t",
                **digilent,
            )
            for size in (35, 100)
        ),
        Board(
            "nexys4-ddr",
            nexys4ddr.Nexys4DDRPlatform(),
            title="Nexys 4 DDR",
            loader="nexys_a7_100",
            **digilent,
        ),
        Board("nexys4", platforms.Nexys4Platform(), title="Nexys 4", loader="nexys_a7_100", **digilent),
        Board("basys3", platforms.Basys3Platform(), title="Basys 3", loader="basys3", **digilent),
        Board(
            "de10-lite",
            de10_lite.DE10LitePlatform(),
            title="DE10-Lite",
            note="It has no UART of its own. Wire a 3.3 V USB serial adapter to the 40-pin header: its TX to "
            "GPIO[0] (pin 1), its RX to GPIO[1] (pin 2), and its ground to pin 12.",
            tested=_PROJECT.format("Quartus"),
        ),
    ]
    return {_plain(board.name): board for board in boards}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def list_boards() -> list[Board]:
    return list(_boards().values())


def find_board(board: Any) -> Board:
    """The board for a name, an Amaranth platform or its class, or "file.py:Name" or "module:Name" of one."""
    if isinstance(board, str) and ":" in board:
        with at(board):
            return _own_board(_imported(board))
    if not isinstance(board, str):
        return _own_board(board)
    if (found := _boards().get(_ALIASES.get(_plain(board), _plain(board)))) is None:
        names = ", ".join(each.name for each in list_boards())
        raise HwnnError(
            f"there is no board {board!r:.60}; choose from {names}, or give a platform as FILE.py:CLASS"
        )
    return found


def _imported(reference: str) -> Any:
    source, _, name = reference.rpartition(":")
    if source.endswith(".py") and not Path(source).is_file():
        raise HwnnError("there is no such file; check the path")
    try:
        return runpy.run_path(source)[name] if source.endswith(".py") else pkgutil.resolve_name(reference)
    except Exception as error:  # It is the user's code, and can fail in any way.
        raise HwnnError(f"loading it failed with {error!r:.200}; check the file and the name") from None


def _own_board(given: Any) -> Board:
    if isinstance(given, Board):
        return given
    if not isinstance(given, type):
        return Board(type(given).__name__, given)
    try:
        platform = given()
    except Exception as error:
        raise HwnnError(f"{given.__name__}() failed with {error!r:.200}; give a finished platform") from None
    return Board(given.__name__, platform)
