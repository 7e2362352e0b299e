"""The host's side of the link: synchronising with a board, loading its weights, and getting answers.

Errors are handled by go-back-N: after a damaged frame, the host synchronises again and resends from there.
"""

import copy
import logging
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hwnn._util.progress import step
from hwnn.errors import HwnnError
from hwnn.fpga.link import protocol as frames
from hwnn.fpga.link.manifest import Manifest
from hwnn.fpga.link.protocol import (
    CHECK_BYTES,
    IDLE,
    Bits,
    Frame,
    FrameBuilder,
    Status,
    VectorFrames,
    checksum,
    reset_frame,
)
from hwnn.fpga.link.selftest import self_test_cycles
from hwnn.fpga.link.transports import Transport
from hwnn.model import Model
from hwnn.spec import Network

log = logging.getLogger(__name__)

Reply = TypeVar("Reply")

FAULTY = "program it again, or build it for a slower clock"
NOISY = "too many bytes are damaged; check the cable, or build for fewer baud"
WAS_RESET = "it was reset or programmed meanwhile; run again"
BAD_FLASH = (
    "the weights in its flash are missing, damaged or another build's, so it cannot start alone. "
    "They are sent through the link instead; program it again, with the whole .bin file"
)

# The host gives up after so many failures in a row, with no frame getting through.
MAX_FAILURES = 12
_MAX_SYNC_ATTEMPTS = 6
_MAX_LOADS = 3
_NONCE_BITS = 32
# More than any driver holds from an earlier connection.
_STALE_BYTES = 2**17
_PROGRESS_SECONDS = 5
_MIN_REPLAY = 4
# The vectors that are kept may grow by this many, or double, before old ones are dropped.
_SPARE_VECTORS = 4096


class ReplayLog:
    """The vectors answered since a reset, as far back as a core's state depends on them.

    After a bad frame the state is unknown, as the frames behind it arrived too. So it is rebuilt by replay.
    """

    def __init__(self, network: Network, vectors: VectorFrames) -> None:
        self._model = Model(network)
        self._vectors = vectors
        self._kept: tuple[NDArray[Any], ...] = (np.empty((0, len(network.frame_formats)), np.int64),)
        self._count = 0
        self._limit = _SPARE_VECTORS

    def add(self, codes: NDArray[Any]) -> None:
        if not self._model.state_size:  # Each answer begins at rest.
            return
        self._kept += (np.array(codes),)
        self._count += len(codes)
        if self._count > self._limit:
            self.needed()

    def restoring_frames(self) -> Iterator[Frame]:
        """Yield frames that take a core from any state to the one that these vectors lead to."""
        yield reset_frame()
        codes = self.needed()
        size = self._vectors.max_vectors
        for start in range(0, len(codes), size):
            yield self._vectors.frame(codes[start : start + size])

    def needed(self) -> NDArray[Any]:
        """Return the latest vectors that take the model from reset to the same state, and keep only those."""
        codes = np.concatenate(self._kept)
        count = _MIN_REPLAY
        state = self._model.sequences(codes).states
        while count < len(codes) and (self._model.sequences(codes[-count:]).states != state).any():
            count *= 2
        codes = codes[-count:].copy()
        self._kept = (codes,)
        self._count = len(codes)
        self._limit = 2 * len(codes) + _SPARE_VECTORS
        return codes


class Host:
    """Talks to the board on `port`, which should hold the design that was made from the network `built`.

    Attributes
    ----------
    port : Transport
    network : Network
        What the board computes.
    retries : int
        How often frames were sent again because of damage.
    has_bad_flash : bool
        Whether the board said that its flash lacks the design's weights.
    """

    def __init__(self, port: Transport, manifest: Manifest, built: Network) -> None:
        self.port = port
        self.network = built
        self.retries = 0
        self.has_bad_flash = False
        self._built = built
        self._link = manifest.link
        self._identity = manifest.identity
        self._weights = manifest.weights
        self._vectors = frames.VectorFrames(self._link, built)
        self._nonces = random.Random()
        # The board's status, while it is known to be in step and to compute `network`.
        self._ready: Status | None = None
        self.restart()

    def restart(self) -> None:
        """Begin a new sequence, if the network has state."""
        self._replay = ReplayLog(self.network, self._vectors) if self.network.has_state else None
        # Whether the core is known to be in the state that the answered vectors lead to.
        self._in_sync = False

    def prepare(self, network: Network | None = None) -> None:
        """Make sure that the board has passed its self-test, and computes `network` from now on."""
        if network is not None and network != self.network:
            self.network = network
            self._ready = None
            self.restart()
        if self._ready is not None:
            return
        status = self._synchronised_status()
        self.has_bad_flash = Status.BAD_FLASH in status
        if self.has_bad_flash:
            log.warning("%s: %s", self.port.name, BAD_FLASH)
        needs_host = self._weights and self._weights.volatile and not self._link.flash_cycles
        # Nobody knows what an earlier host left in the core.
        is_unknown = Status.LOADED in status or needs_host or self.has_bad_flash
        on_board = None if is_unknown else self._built
        if on_board is None and Status.PASSED not in status:
            on_board = self._built
            self._load(on_board)
            status = self._repeat_self_test()
        if Status.PASSED not in status:
            raise self._error(f"it failed its self-test; {FAULTY}")
        if on_board != self.network:
            self._load(self.network)
            status |= Status.LOADED
        self._ready = status

    @step("Sending vectors")
    def answers(self, codes: NDArray[Any]) -> NDArray[np.int64]:
        """Return the board's output codes for these input `codes`, with one row per vector.

        With state, they go on from the vectors before. A call that fails counts as never made.
        """
        answers = np.empty((len(codes), self._built.outputs), np.int64)
        # Each copy of a board should have something to do.
        size = min(self._vectors.max_vectors, len(codes) // self.port.copies + 1)
        parts = [slice(start, start + size) for start in range(0, len(codes), size)]
        replay = copy.copy(self._replay)

        def make(index: int) -> list[Frame]:
            restoring = [*replay.restoring_frames()] if replay and not self._in_sync else []
            self._in_sync = True
            return [*restoring, self._vectors.frame(codes[parts[index]])]

        with self._prepared() as status:
            replies = self._replies(len(parts), make, independent=not replay)
            for index, bits in with_progress(replies, size, len(codes)):
                if self._check_on_time(bits) != status:
                    raise self._error(WAS_RESET)
                answers[parts[index]] = self._vectors.answers(bits)
                if replay:
                    replay.add(codes[parts[index]])
            self._replay = replay
        return answers

    def try_weight_port(self) -> None:
        """Write zeros to the first block of weights, and read them back. That overwrites the network."""
        assert self._weights is not None
        addresses, words = self._weights.words(self._built, self._built)
        first = addresses >> self._link.block_bits == addresses.min() >> self._link.block_bits
        self._ready = None
        self._write(addresses[first], np.zeros_like(words[first]))

    @contextmanager
    def _prepared(self) -> Iterator[Status | None]:
        """Prepare the board. After any failure or interruption in the block, the next call starts afresh."""
        self.prepare()
        status = self._ready
        self._ready = None
        yield status
        self._ready = status

    def _synchronised_status(self) -> Status:
        self._synchronise()
        return self._read_status()

    def _repeat_self_test(self) -> Status:
        self._transfer(1, lambda _: [frames.self_test_frame(self._link, self._identity)])
        return self._synchronised_status()

    def _read_status(self) -> Status:
        return frames.status_in(self._transfer(1, lambda _: [frames.status_frame()])[0])

    def _load(self, network: Network) -> None:
        assert self._weights is not None
        addresses, words = self._weights.words(self._built, network)
        log.info("Loading %s weights and biases, and reading them back.", f"{len(words):,}")
        self._write(addresses, words)

    @step("Loading weights")
    def _write(self, addresses: NDArray[np.int64], words: NDArray[np.int64]) -> None:
        """Write every word, and then read every one back. The rest of their blocks become zero."""
        link = self._link
        blocks, indices = self._blocks(addresses)
        wanted = np.zeros((len(blocks), 2**link.block_bits), int)
        wanted[indices] = words
        for _ in range(_MAX_LOADS):
            self._transfer(
                len(blocks), lambda row: frames.write_frames(link, self._identity, blocks[row], wanted[row])
            )
            found = self._read(addresses)
            if np.array_equal(found, words):
                return
        wrong = int((found != words).argmax())
        raise self._error(
            f"its weight at address {addresses[wrong]} reads back as {found[wrong]}, not {words[wrong]}; "
            + FAULTY
        )

    def _read(self, addresses: NDArray[np.int64]) -> NDArray[np.int64]:
        link = self._link
        blocks, indices = self._blocks(addresses)
        replies = self._transfer(len(blocks), lambda row: [frames.read_frame(link, blocks[row])])
        for bits in replies:
            self._check_on_time(bits)
        return np.asarray(np.array([frames.words_in(link, bits) for bits in replies])[indices])

    def _blocks(self, addresses: NDArray[np.int64]) -> tuple[NDArray[np.int64], tuple[NDArray[Any], ...]]:
        """Return the blocks that hold `addresses`, and each address's index in a (blocks, words) array."""
        blocks, rows = np.unique(addresses >> self._link.block_bits, return_inverse=True)
        return blocks, (rows, addresses % 2**self._link.block_bits)

    def _check_on_time(self, bits: Bits) -> Status:
        """Return the status in a reply, and raise if it says that the core was late."""
        status = frames.status_in(bits)
        if Status.LATE in status:
            raise self._error(f"its core did not keep to its timing; {FAULTY}")
        return status

    def _transfer(self, count: int, make: Callable[[int], Sequence[Frame]]) -> list[Bits]:
        return [bits for _, bits in self._replies(count, make)]

    def _replies(
        self, count: int, make: Callable[[int], Sequence[Frame]], *, independent: bool = False
    ) -> Iterator[tuple[int, Bits]]:
        """Send `count` groups of frames from `make`. Yield each one's index, and its last frame's reply."""
        done = 0
        failures = 0
        while done < count:
            ends: list[bool] = []  # For each frame so far, whether it is the last of its group.

            def remaining(start: int = done, ends: list[bool] = ends) -> Iterator[Frame]:
                for group in map(make, range(start, count)):
                    ends += [False] * (len(group) - 1) + [True]
                    yield from group

            for index, (frame, reply) in enumerate(self.port.exchange(remaining(), independent=independent)):
                bits = frame.read(reply, self._identity)
                if bits is None:
                    self.retries += 1
                    failures += 1
                    if failures == MAX_FAILURES:
                        raise self._error(NOISY)
                    self._synchronise()
                    break
                if ends[index]:
                    yield done, bits
                    done += 1
                    failures = 0

    @step("Waiting for the board")
    def _synchronise(self) -> None:
        """Find the frame boundary by two random frames, whatever either end was doing, and reset the core."""
        self._in_sync = False
        link = self._link
        wait = link.longest_bytes
        endings: set[bytes] = set()
        for _ in range(_MAX_SYNC_ATTEMPTS):
            nonces = [[self._nonces.getrandbits(1) for _ in range(_NONCE_BITS)] for _ in range(2)]
            requests = [frames.sync_frame(nonce).request for nonce in nonces]
            first, second = (checksum(request[:-CHECK_BYTES], self._identity) for request in requests)
            greeting = IDLE * wait + FrameBuilder().frame().request + b"".join(requests)
            self.port.write(greeting)
            # The frames are equally long, so their checksums differ alike on a board of any identity.
            found, latest = self._find_checksums(first ^ second, self.port.time_for(len(greeting)))
            if found == first:
                return
            if found is not None:
                raise self._error("it holds another design; program it with this folder's bitstream")
            endings.add(latest)
            if latest[-1:] == b"\0":  # It is running its self-test.
                wait = link.longest_bytes + link.bits_lasting(self_test_cycles(link, self.network)) // 8
        if endings == {b""}:
            raise self._error("it is silent; check that it is programmed, and that this is its port")
        if endings == {bytes(2 * CHECK_BYTES)}:  # A bad line can give zeros too, but not every time.
            raise self._error(f"its self-test does not finish; {FAULTY}")
        raise self._error(
            f"its replies make no sense at {link.baud:,} baud; check the port, and program it again"
        )

    def _find_checksums(self, difference: int, seconds: float) -> tuple[int | None, bytes]:
        """Return the first of two checksums in a row that have this `difference`, and the latest bytes."""
        latest = b""
        deadline = time.monotonic() + seconds
        for _ in range(_STALE_BYTES + self._link.bits_lasting(self_test_cycles(self._link, self.network))):
            byte = self.port.read(1, deadline - time.monotonic())
            if not byte:
                break
            latest = (latest + byte)[-2 * CHECK_BYTES :]
            second, first = divmod(int.from_bytes(latest, "little"), 2 ** (8 * CHECK_BYTES))
            if first ^ second == difference:
                return first, latest
        return None, latest

    def _error(self, problem: str) -> HwnnError:
        return HwnnError(f"{self.port.name}: {problem}")


def with_progress(replies: Iterator[tuple[int, Reply]], size: int, total: int) -> Iterator[tuple[int, Reply]]:
    """Pass on the `replies` to frames of `size` vectors, and log the progress now and then."""
    report_at = None
    for index, bits in replies:
        yield index, bits
        if report_at is None or time.monotonic() > report_at:
            done = (index + 1) * size
            if report_at and done < total:
                log.info("%s of %s vectors are answered.", f"{done:,}", f"{total:,}")
            report_at = time.monotonic() + _PROGRESS_SECONDS
