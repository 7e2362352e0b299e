"""The virtual board's flash: the model in flash.v, wired to a design for the native simulator."""

from collections.abc import Mapping
from importlib import resources

import numpy as np

from hwnn.verify.native import Simulation
from hwnn.verify.sources import Sources

# The module that holds the design and the flash, and the memory to watch in it.
BOARD = "hwnn_board"
CONTENTS = "flash.contents"

_PINS = "cs_n", "sck", "copi", "cipo"
_WORD_BYTES = 4


def flash_model() -> str:
    """Return the Verilog of the module `hwnn_flash`."""
    return (resources.files(__package__) / "flash.v").read_text("utf-8")


def with_flash(sources: Sources, top: str, ports: Mapping[str, str], clock_hz: float, size: int) -> Sources:
    """Add the module `BOARD`, in which `top` has a flash of at least `size` bytes.

    Its ports are `clk` and the other `ports` of `top`, which gives each one's declaration by its name.
    """
    declarations = "".join(f", {kind} {name}" for name, kind in ports.items())
    outer = "".join(f", .{name}({name})" for name in ports)
    to_design = "".join(f", .flash_{pin}({pin})" for pin in _PINS)
    to_flash = "".join(f", .{pin}({pin})" for pin in _PINS)
    parameters = f".CYCLE({int(1e12 / clock_hz)}), .WORDS({size // _WORD_BYTES + 2})"
    lines = [
        f"module {BOARD} (input clk{declarations});",
        f"wire {', '.join(_PINS)};",
        f"{top} fpga (.clk(clk){outer}{to_design});",
        f"hwnn_flash #({parameters}) flash (.clk(clk){to_flash});",
        "endmodule",
    ]
    return sources.plus("\n".join([*lines, flash_model()]), "the virtual board")


def program_flash(simulation: Simulation, image: bytes) -> None:
    """Erase the flash of every lane, and write `image` at its start."""
    contents = simulation[CONTENTS]
    padded = image.ljust(contents.shape[1] * _WORD_BYTES, b"\xff")
    contents[:] = np.frombuffer(padded, ">u4")[:, None]
