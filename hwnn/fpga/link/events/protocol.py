"""The frames that carry address-events, with flow control by acknowledged counts.

SEND puts one beat in the board's FIFO, and FETCH polls for one beat of an answer. A full FIFO refuses that
beat and all that follow, and STATUS then says LATE. COUNT gives the number of beats that were accepted and
ends the refusal, so the host goes on from exactly there.
"""

import math
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError
from hwnn.fpga.link.protocol import (
    BYTE_TIME,
    FRAME_BYTES,
    OPCODE_BITS,
    STATUS_BITS,
    BitLayout,
    Bits,
    Command,
    Frame,
    FrameBuilder,
    Link,
    numbered_builder,
    to_bits,
    to_numbers,
    with_status,
)
from hwnn.spec import Beats, Events, Network
from hwnn.verify.packing import LIMB, pack_events

# The FIFO's depth, which is that of an iCE40's block RAM.
FIFO_BEATS = 256
# The fewest polls per beat that is sent.
MIN_POLLS = 1 / 32


class EventLayout:
    """Converts between codes and the bits of `events` on the wire, with a row of bits per beat."""

    def __init__(self, events: Events) -> None:
        self._events = events

    def beats(self, codes: NDArray[Any]) -> NDArray[np.int64]:
        """Return the beats, as numbers, of all the vectors that lie end to end in `codes`."""
        events = self._events
        beats = np.count_nonzero(codes) + codes.size // events.tensor.size
        (limbs,) = pack_events(codes.reshape(1, -1), events, int(beats))
        return np.asarray(limbs @ (1 << LIMB * np.arange(limbs.shape[1])), np.int64)

    def codes(self, bits: Bits) -> NDArray[np.int64]:
        """Return a row of codes for each marker in `bits`. Raises `HwnnError` if they break the layout."""
        events = self._events
        is_marker = bits[:, -1] == 1
        steps = np.cumsum(is_marker)[~is_marker]
        addresses = to_numbers(bits[~is_marker, : events.address_bits])
        values = to_numbers(bits[~is_marker, events.address_bits : -1]) if events.value_bits else 1
        if not np.isin(addresses, events.addresses).all():
            raise HwnnError("its core gave an event whose address is out of range")
        if (np.diff(steps << events.address_bits | addresses) <= 0).any():
            raise HwnnError("its core gave an event twice, or out of order")
        lowest = events.value_format.min_code
        elements = np.searchsorted(events.addresses, addresses)
        signed = (values - lowest) % 2**events.value_format.width + lowest
        codes = np.zeros((int(is_marker.sum()), events.tensor.size), np.int64)
        codes[steps, elements] = signed >> events.value_shifts[elements]
        return codes


class EventFrames:
    """Builds the numbered frames of an event link.

    Attributes
    ----------
    inputs : EventLayout
    max_polls : int
        How many polls fill a frame.
    """

    def __init__(self, link: Link, network: Network) -> None:
        self._link = link
        self._numbers = count()
        self.inputs = EventLayout(Events(network.tensors[0]))
        self.max_polls = max(1, 8 * FRAME_BYTES // _poll_bits(link))

    def max_beats(self, polls: float) -> int:
        """How many beats to put in one frame, with so many `polls` each. COUNT can tell a FIFO's worth."""
        bits = OPCODE_BITS + self._link.beat_bits + polls * _poll_bits(self._link)
        return min(max(1, int(8 * FRAME_BYTES / bits)), self._link.fifo_beats)

    def frame(self, beats: NDArray[np.int64], polls: int) -> Frame:
        """Return the next frame, which sends `beats` with so many `polls` spread evenly among them."""
        builder = self._builder()
        sent = 0
        rows = to_bits(beats, self._link.beat_bits)
        for poll in range(1, polls + 1):
            due = len(beats) * poll // polls
            for bits in rows[sent:due]:
                builder.send(Command.SEND, bits)
            sent = due
            builder.reserve(Command.FETCH, self._link.answer_bits)
        return with_status(builder)

    def count_frame(self) -> Frame:
        """Return the next frame, which asks how many beats were accepted, and ends any refusal."""
        builder = self._builder()
        builder.reserve(Command.COUNT, self._link.count_bits)
        return with_status(builder)

    def _builder(self) -> FrameBuilder:
        return numbered_builder(self._link, next(self._numbers))


class AnswerDecoder:
    """Gathers the beats that polls return into answers."""

    def __init__(self, link: Link, network: Network) -> None:
        self._link = link
        self._events = Events(network.tensors[-1])
        self._layout: EventLayout | BitLayout = BitLayout(Beats.of(network.output_formats))
        if link.event_answers:
            self._layout = EventLayout(self._events)
        self._pending = np.empty((0, link.answer_bits - 1), np.uint8)

    def beats_in(self, reply_bits: Bits) -> Bits:
        """Return the beats in the reply to a frame of polls."""
        polls = reply_bits[:-STATUS_BITS].reshape(-1, self._link.answer_bits)
        return np.asarray(polls[polls[:, 0] == 1, 1:])

    def answers(self, beats: Bits) -> NDArray[np.int64]:
        """Return the codes of the answers that these further `beats` complete."""
        if not self._link.event_answers:
            return self._layout.codes(beats)
        beats = np.concatenate([self._pending, beats])
        complete = int(np.flatnonzero(beats[:, -1]).max(initial=-1)) + 1
        self._pending = beats[complete:]
        if len(self._pending) >= self._events.count:
            raise HwnnError("its core gave more events than a step can have")
        return self._layout.codes(beats[:complete])


def count_in(reply_bits: Bits) -> int:
    """Return the count in the reply to a `count_frame`."""
    return int(to_numbers(reply_bits[:-STATUS_BITS]))


def answers_a_second(link: Link, network: Network, inputs: float, outputs: float) -> float:
    """Return the UART's throughput if an answer takes so many non-zero `inputs` and has so many `outputs`."""
    frames = EventFrames(link, network)
    beats = inputs + network.hop
    polls = max((outputs + 1 if link.event_answers else 1) / beats, MIN_POLLS)
    size = frames.max_beats(polls)
    overhead = len(frames.frame(np.empty(0, np.int64), 0).request) * max(1 / size, polls / frames.max_polls)
    bytes_per_beat = (OPCODE_BITS + link.beat_bits + polls * _poll_bits(link)) / 8 + overhead
    return link.baud / BYTE_TIME / bytes_per_beat / beats


def _poll_bits(link: Link) -> int:
    """A reply starts on a byte boundary, so a poll takes whole bytes."""
    return 8 * math.ceil((OPCODE_BITS + link.answer_bits) / 8)
