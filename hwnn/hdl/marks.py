"""Marks: a Verilog attribute that tells the stream prover what a signal is for.

A mark is a hint, and no mark can make a proof unsound. Most only steer the BDD variable order, and so the
proof's speed. `DATAPATH`, `WEIGHT_PORT` and `OCCUPANCY` choose abstractions, each of which only adds
behaviours: a wrong one can lose a proof, but cannot give a false one. Exports have the marks removed.
"""

import re
from enum import StrEnum, auto

from amaranth import Signal

ATTRIBUTE = "hwnn_role"
_ATTRIBUTE_LINE = re.compile(rf"^ *\(\* {ATTRIBUTE} = .*\*\)\n", re.MULTILINE)


class Role(StrEnum):
    """What a register or memory does. Those up to `WEIGHT_REQUEST` are sections of the variable order.

    From the top down, that order has the progress of the work, slow counters first; then what the core holds;
    and last what the source and the weight port do meanwhile.
    """

    GLOBAL = auto()  # It stalls or resets the whole core.
    ROUND = auto()  # It counts layers, or the cycles between rounds of them.
    PASS = auto()  # It counts passes over a layer's inputs.
    CONTROL = auto()  # Any other control register. This is the default.
    RESULT_POINTER = auto()  # It says where a hidden layer's results are written.
    FLAG = auto()  # It follows data down a pipeline.
    STEP = auto()  # It counts the steps of a pass.
    READ_POINTER = auto()  # It says where a layer's inputs are read.
    RESULT_BUFFER = auto()  # The memory of a hidden layer's results.
    CONTENTS = auto()  # It says which parts of the core hold a vector.
    SOURCE = auto()  # The input stream's handshake.
    VECTOR_COUNT = auto()  # It counts vectors in flight.
    BEAT = auto()  # It counts the beats at a port, or is the memory that they fill.
    BEAT_PART = auto()  # It counts the beats within one row of that memory.
    WEIGHT_REQUEST = auto()  # It follows a request at the weight port.

    # A signal may have any of these too.
    INPUT_BUFFER = auto()  # It belongs to a buffer that the stage before fills.
    OCCUPANCY = auto()  # It says which samples a buffer holds.
    WEIGHT_PORT = auto()  # It only holds samples back, so their order should not depend on it.
    DATAPATH = auto()  # It holds data, not control, though no sample need reach it.


def marked(*roles: Role) -> dict[str, str]:
    """Return the `attrs` of a signal or memory that has these `roles`."""
    return {ATTRIBUTE: " ".join(roles)} if roles else {}


def mark(signal: Signal, *roles: Role) -> None:
    """Give these `roles` to a signal that exists already, such as a component's port."""
    signal.attrs.update(marked(*roles))


def without_marks(verilog: str) -> str:
    """Return `verilog` without the lines of its marks."""
    return _ATTRIBUTE_LINE.sub("", verilog)
