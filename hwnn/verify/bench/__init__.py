"""The Verilog that surrounds a design in a check, and the record that it leaves."""

from dataclasses import dataclass
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from hwnn.verify.native import Limbs

# A script's bits: what the bench does in one cycle.
RESET, OFFER, READY = 1, 2, 4
# A trace's flags: what it saw just before that cycle's edge.
I_VALID, I_READY, O_VALID, UNKNOWN_HANDSHAKE, UNKNOWN_DATA = 1, 2, 4, 8, 16

Cycles = NDArray[np.uint8]


@dataclass(frozen=True)
class Trace:
    """One run from power-up. Each array is indexed by lane, then by cycle."""

    script: Cycles
    flags: Cycles
    o_data: Limbs


def text(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")


def controls(script: Cycles, count: int) -> NDArray[np.uint32]:
    """The bench's `control` input, to follow `script` and send `count` vectors."""
    return script | np.uint32(count << 8)
