"""The built-in boards, with the platforms that amaranth-boards lacks, and finding a user's own."""

import pkgutil
import re
import runpy
from functools import cache
from pathlib import Path
from typing import Any

from amaranth.build import Attrs, Clock, Pins, PinsN, Resource, Subsignal
from amaranth.vendor import XilinxPlatform
from amaranth_boards import arty_a7, de10_lite, icestick, nexys4ddr, ulx3s
from amaranth_boards.icebreaker import ICEBreakerPlatform
from amaranth_boards.resources import ButtonResources, LEDResources, SwitchResources, UARTResource
from amaranth_boards.tang_nano_9k import TangNano9kPlatform

from hwnn.errors import HwnnError, at
from hwnn.fpga.boards.board import MICROPHONE, Board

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


_3V3 = Attrs(IOSTANDARD="LVCMOS33")


class _DigilentPlatform(XilinxPlatform):
    """A Digilent board, whose pins are those of the master constraints for its revision B."""

    connectors = ()

    def toolchain_prepare(self, fragment: Any, name: str, **options: Any) -> Any:
        voltage = (
            "set_property CFGBVS VCCO [current_design]\nset_property CONFIG_VOLTAGE 3.3 [current_design]"
        )
        return super().toolchain_prepare(fragment, name, add_constraints=voltage, **options)


class Basys3Platform(_DigilentPlatform):
    """The Basys 3."""

    device = "xc7a35t"
    package = "cpg236"
    speed = "1"
    default_clk = "clk100"
    resources = (
        Resource("clk100", 0, Pins("W5", dir="i"), Clock(100e6), _3V3),
        *SwitchResources(pins="V17 V16 W16 W17 W15 V15 W14 W13 V2 T3 T2 R3 W2 U1 T1 R2", attrs=_3V3),
        *LEDResources(pins="U16 E19 U19 V19 W18 U15 U14 V14 V13 V3 W3 U3 P3 N3 P1 L1", attrs=_3V3),
        *ButtonResources(pins="U18 T18 W19 T17 U17", attrs=_3V3),
        UARTResource(0, rx="B18", tx="A18", attrs=_3V3),
    )


class Nexys4Platform(_DigilentPlatform):
    """The board with cellular RAM. It has the Nexys 4 DDR's FPGA, with other switches and LEDs."""

    device = "xc7a100t"
    package = "csg324"
    speed = "1"
    default_clk = "clk100"
    default_rst = "rst"
    resources = (
        Resource("clk100", 0, Pins("E3", dir="i"), Clock(100e6), _3V3),
        Resource("rst", 0, PinsN("C12", dir="i"), _3V3),
        *SwitchResources(pins="U9 U8 R7 R6 R5 V7 V6 V5 U4 V2 U2 T3 T1 R3 P3 P4", attrs=_3V3),
        *LEDResources(pins="T8 V9 R8 T6 T5 T4 U7 U6 V4 U3 V1 R1 P5 U1 R2 P2", attrs=_3V3),
        *ButtonResources(pins="E16 F15 T16 R10 V10", attrs=_3V3),
        UARTResource(0, rx="C4", tx="D4", attrs=_3V3),
    )


def icebreaker() -> Any:
    """Return the iCEBreaker's platform, with its break-off section, and a microphone."""
    platform = ICEBreakerPlatform()
    platform.add_resources(platform.break_off_pmod)
    pins = ("sck", "1", "o"), ("ws", "2", "o"), ("sd", "3", "i"), ("answered", "4", "o")
    signals = (Subsignal(name, Pins(pin, dir=way, conn=("pmod", 0))) for name, pin, way in pins)
    platform.add_resources([Resource(*MICROPHONE, *signals, Attrs(IO_STANDARD="SB_LVCMOS"))])
    return platform


def _with_esp32_pin(variant: type) -> Any:
    """Return a ULX3S platform with a resource for the ESP32's GPIO0. Left low, that resets the FPGA.

    It is L2 on older boards, and F1 from v3.1.6. Before that F1 is the ESP32's enable, which other parts may
    hold low, so it is only pulled up.
    """
    platform = variant()
    old = Resource("esp32_gpio0", 0, Pins("L2", dir="o"), Attrs(IO_TYPE="LVCMOS33"))
    new = Resource("esp32_gpio0", 1, Pins("F1", dir="i"), Attrs(IO_TYPE="LVCMOS33", PULLMODE="UP"))
    platform.add_resources([old, new])
    return platform


def tang_nano_9k() -> Any:
    """Return its platform, with the LEDs and buttons at 1.8 V. amaranth-boards gives that bank as 3.3 V."""
    platform = TangNano9kPlatform()
    attrs = Attrs(IO_TYPE="LVCMOS18")
    for (name, number), resource in platform.resources.items():
        if name in ("led", "button"):
            platform.resources[name, number] = Resource(name, number, *resource.ios, attrs)
    return platform


@cache
def _boards() -> dict[str, Board]:
    digilent: dict[str, Any] = {**_FT2232H, "note": _SECOND_PORT, "tested": _PROJECT.format("Vivado")}
    boards = [
        Board(
            "icebreaker",
            icebreaker(),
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
                _with_esp32_pin(getattr(ulx3s, f"ULX3S_{size}F_Platform")),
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
            tang_nano_9k(),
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
        Board("nexys4", Nexys4Platform(), title="Nexys 4", loader="nexys_a7_100", **digilent),
        Board("basys3", Basys3Platform(), title="Basys 3", loader="basys3", **digilent),
        Board(
            "de10-lite",
            de10_lite.DE10LitePlatform(),
            title="DE10-Lite",
            note="It has no UART of its own. Wire a 3.3 V USB serial adapter to the 40-pin header: its TX to "
            "GPIO[0] (pin 1), its RX to GPIO[1] (pin 2), and its ground to pin 12.",
            tested=_PROJECT.format("Quartus"),
        ),
    ]
    return {_normalised(board.name): board for board in boards}


def _normalised(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def list_boards() -> list[Board]:
    """Return the built-in boards, each as a `Board`."""
    return list(_boards().values())


def find_board(board: Any) -> Board:
    """Find a built-in board, or describe one of your own.

    Parameters
    ----------
    board : str, Board, platform or platform class
        A string is a built-in board's name, in which case and punctuation do not matter, or else
        "file.py:Name" or "module:Name" for any of the other kinds. That file or module is run.

    Returns
    -------
    Board
    """
    if isinstance(board, str) and ":" in board:
        with at(board):
            return _user_board(_imported(board))
    if not isinstance(board, str):
        return _user_board(board)
    name = _normalised(board)
    found = _boards().get(_ALIASES.get(name, name))
    if found is None:
        names = ", ".join(known.name for known in list_boards())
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


def _user_board(given: Any) -> Board:
    if isinstance(given, Board):
        return given
    if not isinstance(given, type):
        return Board(type(given).__name__, given)
    try:
        platform = given()
    except Exception as error:
        raise HwnnError(f"{given.__name__}() failed with {error!r:.200}; give a finished platform") from None
    return Board(given.__name__, platform)
