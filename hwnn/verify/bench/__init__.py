"""The testbench's Verilog, and the encodings of its stimulus and of the trace that it records.

The testbench (source.v) is a stream source, a stream sink and a bus master. It follows a *script*, which has
a control byte per cycle, and records a byte of flags per cycle. It compares nothing: the scoreboard reads the
trace afterwards. A *lane* is one independent copy of the testbench and the DUT.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.verify.packing import Limbs

# The name of the DUT's instance.
DUT = "stream"

# The bits of a control byte.
RESET = 1
OFFER = 2  # Offer the next beat. It stays on offer until it is taken.
READY = 4  # Take an output beat.
MORE = 8  # Offer the next beat only if it continues a frame: the vectors of one answer.
FLIP_LAST = 16  # Invert the TLAST of a beat that is first offered in this cycle.
REQUEST = 32  # Start the next request on the weight port.
LONE = 64  # Offer nothing while an answer is owed. Only a testbench that drains has this.

# The flags of a trace, as sampled just before each rising edge.
I_VALID = 1
I_READY = 2
O_VALID = 4
PARTIAL = 8  # The beat on offer completes no frame.
REQUESTING = 16  # A request is in progress on the weight port.
REPLIED = 32  # Its reply is on `reply`.
VIOLATION = 64  # One of the AXI assertions of source.v or axi_lite.v failed.
UNKNOWN = 128  # An output is X or Z: the data if O_VALID is set too, and otherwise a handshake signal.

# The options of a request on the weight port. The last three are for AXI4-Lite.
PRESENT = 1  # Without it, the row of the memory is empty and ends the requests.
CHAINED = 2  # It follows the one before it at once, with no REQUEST.
WRITE = 4
SOME_BYTES = 8  # One write strobe is low.
LATE_ADDRESS = 16  # AWVALID rises a cycle late.
LATE_WORD = 32  # WVALID rises a cycle late.

# A request has 64 bits: from the top, its options, its address and its word.
WORD_BITS = 32
MAX_ADDRESS_BITS = 26
_OPTIONS_SHIFT = WORD_BITS + MAX_ADDRESS_BITS

# A reply is a word, with these flags above it.
REFUSED = 1 << 32
UNKNOWN_REPLY = 1 << 40

Cycles = NDArray[np.uint8]
Requests = NDArray[np.uint64]


@dataclass(frozen=True)
class Stimulus:
    """All that the testbench is given for one run from power-up.

    Attributes
    ----------
    script : Cycles
        The control bytes, by lane and cycle.
    vectors : Limbs
        The input vectors, by lane and vector. A row has all of one frame's beats, and any spare room.
    requests : Requests or None
        The requests on the weight port, by lane.
    patience : int
        Unless it is 0, the run *drains*: the script's last cycle repeats until no lane has anything left to
        do. A lane that makes no progress for so many cycles is given up.
    """

    script: Cycles
    vectors: Limbs
    requests: Requests | None = None
    patience: int = 0

    def lane(self, lane: int, cycles: int) -> "Stimulus":
        """Return the first `cycles` of one lane, and no more."""
        chosen = slice(lane, lane + 1)
        requests = None if self.requests is None else self.requests[chosen]
        return Stimulus(self.script[chosen, :cycles], self.vectors[chosen], requests)


class MonitoredSteps(NamedTuple):
    """What a layer's monitor showed in one lane, with a row for each time step.

    A reset also ends a row, which `is_cut` then marks. `codes` has a column per neuron, in the encoding of
    `hwnn.verify.monitors`, and `cycles` has the cycle in which each row ended.
    """

    codes: NDArray[Any]
    cycles: NDArray[np.intp]
    is_cut: NDArray[np.bool_]

    @property
    def shows_neurons(self) -> bool:
        """Whether any neuron was shown in a step that ended. If not, nothing can be compared."""
        return bool((self.codes.any(axis=1) & ~self.is_cut).any())


@dataclass(frozen=True)
class Trace:
    """What the testbench recorded in one run from power-up.

    A *time* counts cycles through the lanes, as if they were laid end to end.

    Attributes
    ----------
    script, flags : Cycles
        The control bytes and the recorded flags, by lane and cycle.
    o_data : Limbs
        The output beat at each of the `data_times`.
    data_times : array or None
        The times at which a new beat was on offer. If it is None, `o_data` has a row for every time.
    replies : array or None
        A word for each time with the flag REPLIED.
    monitored : dict
        By layer and then by lane, the steps of the spiking neurons that the simulator could see.
    """

    script: Cycles
    flags: Cycles
    o_data: Limbs
    data_times: NDArray[np.intp] | None = None
    replies: NDArray[np.uint64] | None = None
    monitored: dict[int, list[MonitoredSteps]] = field(default_factory=dict)

    @property
    def last_cycle(self) -> int:
        return int(self.script.shape[1]) - 1

    def data(self, times: NDArray[np.intp]) -> Limbs:
        """Return the beat that was last recorded at or before each of these times."""
        if not len(self.o_data):
            return np.zeros((len(times), self.o_data.shape[1]), np.uint32)
        if self.data_times is None:
            return self.o_data[times]
        return self.o_data[np.searchsorted(self.data_times, times, "right") - 1]

    def entries(self) -> NDArray[np.bool_]:
        """Return, by lane and cycle, whether the DUT took a vector's last beat."""
        is_taken = self.flags & (I_VALID | I_READY | PARTIAL) == I_VALID | I_READY
        return np.asarray(is_taken & (self.script & RESET == 0))

    def beginnings(self) -> NDArray[np.intp]:
        """Return the time of each frame's first beat, in a run whose frames are all sent whole."""
        is_taken = (self.flags & (I_VALID | I_READY) == I_VALID | I_READY) & (self.script & RESET == 0)
        times = np.flatnonzero(is_taken)
        return np.asarray(times[np.roll(self.flags.ravel()[times] & PARTIAL == 0, 1)])

    def replies_by_lane(self) -> list[tuple[NDArray[np.intp], NDArray[np.uint64]]]:
        """Return the cycles and the words of each lane's replies."""
        cycles = [np.flatnonzero(flags & REPLIED != 0) for flags in self.flags]
        words = np.empty(0, np.uint64) if self.replies is None else self.replies
        ends = np.cumsum([len(lane) for lane in cycles[:-1]], dtype=int)
        return list(zip(cycles, np.split(words, ends), strict=True))


def text(name: str) -> str:
    """Return the text of a file in this package."""
    return files(__name__).joinpath(name).read_text("utf-8")


def source(macros: Mapping[str, int], adapter: str) -> str:
    """Return source.v with the statements of `adapter` in it, and each of `macros` defined unless it is 0."""
    # A macro of the same name in the DUT's files must not change the testbench.
    lines = [f"`undef HWNN_{name}\n" for name in macros]
    lines += [f"`define HWNN_{name} {value}\n" for name, value in macros.items() if value]
    return "".join(lines) + text("source.v").replace("endmodule", f"{adapter}endmodule")


def extended(script: Cycles, span: slice) -> Cycles:
    """Return a `span` of cycles, in which the last cycle of `script` stands for any beyond it."""
    if span.stop <= script.shape[1]:
        return script[:, span]
    given = script[:, span]
    return np.hstack([given, script[:, -1:].repeat(span.stop - span.start - given.shape[1], axis=1)])


def controls(script: Cycles, count: int) -> NDArray[np.uint32]:
    """Return the testbench's `control` input, to follow `script` and send at most `count` vectors."""
    return script | np.uint32(count << 8)


def pack_requests(options: Any, addresses: NDArray[np.int64], words: NDArray[np.int64]) -> Requests:
    """Pack requests for the testbench's memory. A negative word is cut to two's complement."""
    packed: NDArray[np.int64] = options << _OPTIONS_SHIFT | addresses << WORD_BITS | words % 2**WORD_BITS
    return packed.view(np.uint64)


def unpack_request(request: int) -> tuple[int, int, int]:
    """Return the options, address and word of a request."""
    return request >> _OPTIONS_SHIFT, (request >> WORD_BITS) % 2**MAX_ADDRESS_BITS, request % 2**WORD_BITS


def request_limbs(requests: Requests) -> Limbs:
    """Return each request as two limbs."""
    return requests[..., None].astype("<u8").view("<u4")
