"""The host of a core that takes address-events.

It sends beats without waiting for credit, as a round trip through USB takes far longer than a FIFO of them.
A *round* lasts until the board refuses one or all are sent, and ends with a COUNT. Polls between the beats
both fetch the answers and set the pace, so each refusal raises their number.
"""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn._util.progress import step
from hwnn.errors import HwnnError
from hwnn.fpga.link.events.protocol import MIN_POLLS, AnswerDecoder, EventFrames, count_in
from hwnn.fpga.link.host import FAULTY, MAX_FAILURES, NOISY, WAS_RESET, Host, with_progress
from hwnn.fpga.link.manifest import Manifest
from hwnn.fpga.link.protocol import FRAME_BYTES, Bits, Frame, Status, reset_frame, status_in
from hwnn.fpga.link.transports import Transport
from hwnn.spec import Network

# The extra polls per beat grow by one factor at each refusal, and shrink by the other at each accepted frame.
_BACK_OFF = 1.5
_RECOVERY = 0.999
_POLLS_STEP = 1 / 8
# The fewest polls that end a round, and the most frames of them.
_MIN_TAIL_POLLS = 32
_MAX_TAIL_FRAMES = 16
# The input codes that are turned into events at once.
_BLOCK_VALUES = 2**23
# A core is never called stuck sooner than this, so that it has been polled.
_MIN_WAIT_BYTES = 4 * FRAME_BYTES


class _Damaged(Exception):
    """A frame's checksum was wrong."""


class EventHost(Host):
    """A `Host` for a link with a FIFO of events.

    Attributes
    ----------
    refusals : int
        How often the FIFO was full, so that the board had the host send beats again.
    """

    def __init__(self, port: Transport, manifest: Manifest, built: Network) -> None:
        super().__init__(port, manifest, built)
        self.refusals = 0
        self._frames = EventFrames(self._link, built)
        self._extra_polls = 0.0
        # The beats that the board has accepted since its core's reset.
        self._accepted = 0

    @step("Sending events")
    def answers(self, codes: NDArray[Any]) -> NDArray[np.int64]:
        answers = np.empty((len(codes), self._built.outputs), np.int64)
        with self._prepared() as status:
            for index, answer in with_progress(enumerate(self._answers(codes, status)), 1, len(codes)):
                answers[index] = answer
        return answers

    def _answers(self, codes: NDArray[Any], status: Status | None) -> Iterator[NDArray[np.int64]]:
        """Yield each row's answer. After damage, reset the core and send all that its state needs again."""
        replay = copy.copy(self._replay)
        block_rows = max(1, _BLOCK_VALUES // codes.shape[1])
        done = 0
        failures = 0
        while done < len(codes):
            rows = codes[done : done + block_rows]
            earlier = replay.needed() if replay and not self._in_sync else rows[:0]
            first = done
            try:
                for index, answer in enumerate(self._stream(np.concatenate([earlier, rows]), status)):
                    if index >= len(earlier):
                        yield answer
                        done += 1
                        failures = 0
            except _Damaged:
                self.retries += 1
                failures += 1
                if failures == MAX_FAILURES:
                    raise self._error(NOISY) from None
                self._synchronise()
            if replay:
                replay.add(codes[first:done])
        self._replay = replay

    def _stream(self, rows: NDArray[Any], status: Status | None) -> Iterator[NDArray[np.int64]]:
        """Send the events of `rows` in rounds, and yield each row's answer."""
        link = self._link
        if not self._in_sync:
            self._in_sync = True
            self._accepted = 0
            for frame, reply in self.port.exchange([reset_frame()]):
                self._read_reply(frame, reply)
        unsent = self._frames.inputs.beats(rows)
        decoder = AnswerDecoder(link, self._built)
        unanswered = len(rows)
        least_polls = max(len(rows) / len(unsent), MIN_POLLS)
        tail = _MIN_TAIL_POLLS
        waited = 0
        while unanswered or len(unsent):
            before = self._accepted
            for frame, bits in self._round(unsent, least_polls, tail, status):
                beats = decoder.beats_in(bits)
                waited = 0 if len(beats) else waited + len(frame.request)
                answers = self._decoded(decoder, beats, unanswered)
                unanswered -= len(answers)
                yield from answers
            unsent = unsent[self._accepted - before :]
            if self._accepted > before:
                waited = 0
                tail = _MIN_TAIL_POLLS
            else:
                tail = min(2 * tail, _MAX_TAIL_FRAMES * self._frames.max_polls)
            if waited > link.bits_lasting(link.latency) // 8 + _MIN_WAIT_BYTES:
                raise self._error(f"its core does not answer; {FAULTY}")

    def _round(
        self, beats: NDArray[np.int64], least_polls: float, tail: int, status: Status | None
    ) -> Iterator[tuple[Frame, Bits]]:
        """Send `beats` until one is refused, and then `tail` polls. Yield each frame with its reply."""
        frames = self._frames
        sizes: dict[Frame, int] = {}
        refused = 0  # The beats in the first frame of which any was refused.

        def requests() -> Iterator[Frame]:
            sent = 0
            while sent < len(beats) and not refused:
                polls = min(least_polls + self._extra_polls, frames.max_polls)
                part = beats[sent : sent + frames.max_beats(polls)]
                frame = frames.frame(part, math.ceil(len(part) * polls))
                sizes[frame] = len(part)
                sent += len(part)
                yield frame
            for start in range(0, tail, frames.max_polls):
                frame = frames.frame(beats[:0], min(tail - start, frames.max_polls))
                sizes[frame] = 0
                yield frame
            yield frames.count_frame()

        before = self._accepted
        for frame, reply in self.port.exchange(requests()):
            bits = self._read_reply(frame, reply)
            flags = status_in(bits)
            if flags & ~Status.LATE != status:
                raise self._error(WAS_RESET)
            if frame not in sizes:
                self._take_count(count_in(bits), refused)
                continue
            size = sizes.pop(frame)
            if Status.LATE not in flags:
                self._accepted += size
                self._extra_polls *= _RECOVERY
            elif not refused:
                refused = size
            yield frame, bits
        if refused:
            self.refusals += 1
        if refused and self._accepted > before:
            self._extra_polls = min(self._extra_polls * _BACK_OFF + _POLLS_STEP, frames.max_polls)

    def _take_count(self, count: int, refused: int) -> None:
        """Take the board's `count`, which is ahead by what it accepted of a frame of `refused` beats."""
        more = (count - self._accepted) % 2**self._link.count_bits
        if more >= max(refused, 1):
            raise self._error(f"it miscounted the events that it was sent; {FAULTY}")
        self._accepted += more

    def _read_reply(self, frame: Frame, reply: bytes) -> Bits:
        bits = frame.read(reply, self._identity)
        if bits is None:
            raise _Damaged
        return bits

    def _decoded(self, decoder: AnswerDecoder, beats: Bits, unanswered: int) -> NDArray[np.int64]:
        try:
            answers = decoder.answers(beats)
        except HwnnError as error:
            raise self._error(f"{error}; {FAULTY}") from None
        if len(answers) > unanswered:
            raise self._error(f"its core gave more answers than it was asked for; {FAULTY}")
        return answers
