"""The host's side of the link: finding the board, keeping the right weights in it, and getting answers.

What the host knows of a core's state, so that it can bring that back after damage on the line.
"""

import copy
import logging
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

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

_SHORTEST_REPLAY = 4
# The vectors that are kept may grow by this many, or double, before old ones are dropped.
_SPARE_VECTORS = 4096


class Recovery:
    """The vectors that were answered since a reset, as far back as the state depends on them.

    After a bad frame the state is unknown, as the frames behind it arrived too. So it is made afresh.
    """

    def __init__(self, network: Network, vectors: VectorFrames) -> None:
        self._model, self._vectors = Model(network), vectors
        self._kept: tuple[NDArray[Any], ...] = (np.empty((0, network.inputs), np.int64),)
        self._count, self._limit = 0, _SPARE_VECTORS

    def add(self, codes: NDArray[Any]) -> None:
        self._kept += (np.array(codes),)
        self._count += len(codes)
        if self._count > self._limit:
            self._shorten()

    def restoring_frames(self) -> Iterator[Frame]:
        """They give a core that is in any state the one that these vectors lead to."""
        yield reset_frame()
        codes, step = self._shorten(), self._vectors.most
        for start in range(0, len(codes), step):
            yield self._vectors.frame(codes[start : start + step])

    def _shorten(self) -> NDArray[Any]:
        """Keep just the latest vectors, if from reset they take the model to the very same state."""
        codes, count = np.concatenate(self._kept), _SHORTEST_REPLAY
        state = self._model.sequences(codes).states
        while count < len(codes) and (self._model.sequences(codes[-count:]).states != state).any():
            count *= 2
        self._kept = (codes := codes[-count:].copy(),)
        self._count, self._limit = len(codes), 2 * len(codes) + _SPARE_VECTORS
        return codes


log = logging.getLogger(__name__)

_GREETINGS = 6
_NONCE_BITS = 32
# Failures in a row, with no frame getting through.
FAILURES = 12
_LOADS = 3
# More than any driver holds of an earlier conversation.
_STALE_BYTES = 2**17
_PROGRESS_SECONDS = 5
FAULTY = "program it again, or build it for a slower clock"
NOISY = "too many bytes are damaged; check the cable, or build for fewer baud"


class Host:
    """Talks to the board on `port`, which should hold the design that was `built` from that network.

    `network` is what the board computes. `retries` counts the times that damage made it send frames again.
    """

    def __init__(self, port: Transport, manifest: Manifest, built: Network) -> None:
        self.port, self._built, self.network, self.retries = port, built, built, 0
        self._link, self._identity, self._weights = manifest.link, manifest.identity, manifest.weights
        self._vectors = frames.VectorFrames(self._link, built)
        self._nonces = random.Random()
        # The board's status, while it is known to be in step and to compute `network`.
        self._ready: Status | None = None
        self.restart()

    def restart(self) -> None:
        """Begin a new sequence, if the network has state."""
        self._recovery = Recovery(self.network, self._vectors) if self.network.has_state else None
        # Whether the core is known to be in the state that the answered vectors lead to.
        self._in_step = False

    def prepare(self, network: Network | None = None) -> None:
        """Make sure that the board has passed its self-test, and computes `network` from now on."""
        if network is not None and network != self.network:
            self.network, self._ready = network, None
            self.restart()
        if self._ready is not None:
            return
        status = self._status()
        # Nobody knows what an earlier host left in the core.
        holds = None if Status.LOADED in status or (self._weights and self._weights.volatile) else self._built
        if holds is None and Status.PASSED not in status:
            self._load(holds := self._built)
            self._transfer(1, lambda _: [frames.self_test_frame(self._link, self._identity)])
            status = self._status()
        if Status.PASSED not in status:
            raise self._error(f"it failed its self-test; {FAULTY}")
        if holds != self.network:
            self._load(self.network)
            status |= Status.LOADED
        self._ready = status

    @step("Sending vectors")
    def answers(self, codes: NDArray[Any]) -> NDArray[np.int64]:
        """The board's output codes for these input codes, a row a vector.

        With state, they go on from the vectors before. A call that fails counts as never made.
        """
        answers = np.empty((len(codes), self._built.outputs), np.int64)
        # Each copy of a board should have something to do.
        size = min(self._vectors.most, len(codes) // self.port.copies + 1)
        parts = [slice(start, start + size) for start in range(0, len(codes), size)]
        recovery = copy.copy(self._recovery)

        def make(index: int) -> list[Frame]:
            restoring = [*recovery.restoring_frames()] if recovery and not self._in_step else []
            self._in_step = True
            return [*restoring, self._vectors.frame(codes[parts[index]])]

        with self._prepared() as status:
            for index, bits in reported(
                self._replies(len(parts), make, independent=not recovery), size, len(codes)
            ):
                if self._on_time(bits) != status:
                    raise self._error("it was reset or programmed meanwhile; run again")
                answers[parts[index]] = self._vectors.answers(bits)
                if recovery:
                    recovery.add(codes[parts[index]])
            self._recovery = recovery
        return answers

    def try_weight_port(self) -> None:
        """Write zeros to the first block of weights, and read them back. That spoils the network."""
        assert self._weights is not None
        addresses, words = self._weights.words(self._built, self._built)
        first = addresses >> self._link.block_bits == addresses.min() >> self._link.block_bits
        self._ready = None
        self._write(addresses[first], np.zeros_like(words[first]))

    @contextmanager
    def _prepared(self) -> Iterator[Status | None]:
        """After any failure or interruption in the block, the next call starts from the greeting."""
        self.prepare()
        status, self._ready = self._ready, None
        yield status
        self._ready = status

    def _status(self) -> Status:
        self._greet()
        return self._asked_status()

    def _asked_status(self) -> Status:
        return frames.status_in(self._transfer(1, lambda _: [frames.status_frame()])[0])

    def _load(self, network: Network) -> None:
        assert self._weights is not None
        addresses, words = self._weights.words(self._built, network)
        log.info("Loading %s weights and biases, and reading them back.", f"{len(words):,}")
        self._write(addresses, words)

    @step("Loading weights")
    def _write(self, addresses: NDArray[np.int64], words: NDArray[np.int64]) -> None:
        """Write every word, and then read every one back. The rest of their blocks become zero."""
        link, (blocks, places) = self._link, self._blocks(addresses)
        wanted = np.zeros((len(blocks), 2**link.block_bits), int)
        wanted[places] = words
        for _ in range(_LOADS):
            self._transfer(
                len(blocks), lambda row: frames.write_frames(link, self._identity, blocks[row], wanted[row])
            )
            if np.array_equal(found := self._read(addresses), words):
                return
        wrong = int((found != words).argmax())
        raise self._error(
            f"its weight at address {addresses[wrong]} reads back as {found[wrong]}, not {words[wrong]}; "
            + FAULTY
        )

    def _read(self, addresses: NDArray[np.int64]) -> NDArray[np.int64]:
        link, (blocks, places) = self._link, self._blocks(addresses)
        replies = self._transfer(len(blocks), lambda row: [frames.read_frame(link, blocks[row])])
        for bits in replies:
            self._on_time(bits)
        return np.asarray(np.array([frames.words_in(link, bits) for bits in replies])[places])

    def _blocks(self, addresses: NDArray[np.int64]) -> tuple[NDArray[np.int64], tuple[NDArray[Any], ...]]:
        """Those that hold the `addresses`, and each address's row among them and place in that."""
        blocks, rows = np.unique(addresses >> self._link.block_bits, return_inverse=True)
        return blocks, (rows, addresses % 2**self._link.block_bits)

    def _on_time(self, bits: Bits) -> Status:
        if Status.LATE in (status := frames.status_in(bits)):
            raise self._error(f"its core did not keep to its timing; {FAULTY}")
        return status

    def _transfer(self, count: int, make: Callable[[int], Sequence[Frame]]) -> list[Bits]:
        return [bits for _, bits in self._replies(count, make)]

    def _replies(
        self, count: int, make: Callable[[int], Sequence[Frame]], *, independent: bool = False
    ) -> Iterator[tuple[int, Bits]]:
        """For each of `count` groups of frames, the reply to its last. After damage, the rest go again."""
        done = failures = 0
        while done < count:
            ends: list[bool] = []

            def remaining(start: int = done, ends: list[bool] = ends) -> Iterator[Frame]:
                for group in map(make, range(start, count)):
                    ends += [False] * (len(group) - 1) + [True]
                    yield from group

            for place, (frame, reply) in enumerate(self.port.exchange(remaining(), independent=independent)):
                if (bits := frame.read(reply, self._identity)) is None:
                    self.retries, failures = self.retries + 1, failures + 1
                    if failures == FAILURES:
                        raise self._error(NOISY)
                    self._greet()
                    break
                if ends[place]:
                    yield done, bits
                    done, failures = done + 1, 0

    @step("Waiting for the board")
    def _greet(self) -> None:
        """Get in step, whatever either end was doing, and empty the core."""
        self._in_step = False
        link, wait, heard = self._link, self._link.longest_bytes, set[bytes]()
        for _ in range(_GREETINGS):
            nonces = [[self._nonces.getrandbits(1) for _ in range(_NONCE_BITS)] for _ in range(2)]
            requests = [frames.greeting_frame(nonce).request for nonce in nonces]
            first, second = (checksum(each[:-CHECK_BYTES], self._identity) for each in requests)
            self.port.write(greeting := IDLE * wait + FrameBuilder().frame().request + b"".join(requests))
            # The frames are equally long, so their checksums differ alike on a board of any identity.
            found, latest = self._listen(first ^ second, self.port.time_for(len(greeting)))
            if found == first:
                return
            if found is not None:
                raise self._error("it holds another design; program it with this folder's bitstream")
            heard.add(latest)
            if latest[-1:] == b"\0":
                wait = link.longest_bytes + link.bits_lasting(self_test_cycles(link, self.network)) // 8
        if heard == {b""}:
            raise self._error("it is silent; check that it is programmed, and that this is its port")
        if heard == {bytes(2 * CHECK_BYTES)}:  # A bad line can give zeros too, but not every time.
            raise self._error(f"its self-test does not finish; {FAULTY}")
        raise self._error(
            f"its replies make no sense at {link.baud:,} baud; check the port, and program it again"
        )

    def _listen(self, difference: int, seconds: float) -> tuple[int | None, bytes]:
        """The first of two checksums in a row that have this difference, and the latest bytes."""
        latest, deadline = b"", time.monotonic() + seconds
        for _ in range(_STALE_BYTES + self._link.bits_lasting(self_test_cycles(self._link, self.network))):
            if not (byte := self.port.read(1, deadline - time.monotonic())):
                break
            latest = (latest + byte)[-2 * CHECK_BYTES :]
            second, first = divmod(int.from_bytes(latest, "little"), 2 ** (8 * CHECK_BYTES))
            if first ^ second == difference:
                return first, latest
        return None, latest

    def _error(self, problem: str) -> HwnnError:
        return HwnnError(f"{self.port.name}: {problem}")


def reported(replies: Iterator[tuple[int, Bits]], size: int, total: int) -> Iterator[tuple[int, Bits]]:
    """Logs the progress of frames of `size` vectors, from the first reply on."""
    report_at = None
    for index, bits in replies:
        yield index, bits
        if report_at is None or time.monotonic() > report_at:
            if report_at and (done := (index + 1) * size) < total:
                log.info("%s of %s vectors are answered.", f"{done:,}", f"{total:,}")
            report_at = time.monotonic() + _PROGRESS_SECONDS
