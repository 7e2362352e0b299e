"""The Verilog that surrounds a design in a check, what it is given, and the record that it leaves."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.verify.native import Limbs

# The name of the design's instance.
DUT = "stream"

# A script's bits: what the bench does in one cycle. OFFER offers any beat, and MORE only one that goes on
# with a vector. SPOIL inverts the TLAST of a beat that is first offered then. ASK starts a request.
RESET, OFFER, READY, MORE, SPOIL, ASK = 1, 2, 4, 8, 16, 32
# A trace's flags: what it saw just before that cycle's edge. A PARTIAL beat completes no vector.
I_VALID, I_READY, O_VALID, PARTIAL, ASKING, REPLIED = 1, 2, 4, 8, 16, 32
# A BREACH is of one of AXI's rules that source.v lists. With O_VALID, it is the data that is UNKNOWN.
BREACH, UNKNOWN = 64, 128
# A request's marks. One that is CHAINED needs no ASK. The last three are for AXI4-Lite.
PRESENT, CHAINED, WRITE, SOME_BYTES, LATE_ADDRESS, LATE_WORD = 1, 2, 4, 8, 16, 32
_MARKS = 58
MAX_ADDRESS_BITS = _MARKS - 32
# A reply is a word, below these bits.
REFUSED, UNKNOWN_REPLY = 1 << 32, 1 << 40

Cycles = NDArray[np.uint8]
Requests = NDArray[np.uint64]


@dataclass(frozen=True)
class Stimulus:
    """Each array is indexed by lane first. A row of `vectors` has all of one vector's beats."""

    script: Cycles
    vectors: Limbs
    requests: Requests | None = None

    def lane(self, lane: int, cycles: int) -> "Stimulus":
        chosen = slice(lane, lane + 1)
        requests = None if self.requests is None else self.requests[chosen]
        return Stimulus(self.script[chosen, :cycles], self.vectors[chosen], requests)


@dataclass(frozen=True)
class Trace:
    """One run from power-up. `script` and `flags` are indexed by lane, then by cycle.

    A moment counts cycles through the lanes, end to end. `o_data` has a row for each of the moments
    `shown`, or for all if that is None. `replies` has a word for each moment with the flag REPLIED.
    """

    script: Cycles
    flags: Cycles
    o_data: Limbs
    shown: NDArray[np.intp] | None = None
    replies: NDArray[np.uint64] | None = None

    def rows(self, moments: NDArray[np.intp]) -> NDArray[np.intp]:
        """The row of `o_data` that was last shown, at each of these moments."""
        return moments if self.shown is None else np.searchsorted(self.shown, moments, "right") - 1

    def data(self, moments: NDArray[np.intp]) -> Limbs:
        if not len(self.o_data):
            return np.zeros((len(moments), self.o_data.shape[1]), np.uint32)
        return self.o_data[self.rows(moments)]


def text(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")


def source(macros: Mapping[str, int], adapter: str) -> str:
    """The bench around an `adapter`, with each of source.v's `macros` that is not 0."""
    # A macro of the same name in the design's files must not change the bench.
    lines = [f"`undef HWNN_{name}\n" for name in macros]
    lines += [f"`define HWNN_{name} {value}\n" for name, value in macros.items() if value]
    return "".join(lines) + text("source.v").replace("endmodule", f"{adapter}endmodule")


def controls(script: Cycles, count: int) -> NDArray[np.uint32]:
    """The bench's `control` input, to follow `script` and send `count` vectors."""
    return script | np.uint32(count << 8)


def requests(marks: NDArray[np.int64], addresses: NDArray[np.int64], words: NDArray[np.int64]) -> Requests:
    return (marks << _MARKS | addresses << 32 | words).view(np.uint64)


def fields(request: Any) -> tuple[Any, Any, Any]:
    """The marks, address and word of one request or of many."""
    return request >> _MARKS, request >> 32 & (1 << _MARKS - 32) - 1, request & 2**32 - 1


def as_limbs(packed: Requests) -> Limbs:
    return packed[..., None].astype("<u8").view("<u4")
