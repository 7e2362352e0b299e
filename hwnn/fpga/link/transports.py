"""Transports between a host and a board: a serial port, or a virtual board in the native simulator."""

import errno
import os
import re
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from io import BytesIO
from itertools import islice

import numpy as np
import serial
from numpy.typing import NDArray

from hwnn._util.progress import step
from hwnn._util.tools import core_count
from hwnn.errors import HwnnError
from hwnn.fpga.link.flash import BOARD, CONTENTS, program_flash, with_flash
from hwnn.fpga.link.protocol import BYTE_TIME, Frame, FrameBuilder, Link
from hwnn.hdl.primitives import primitive_models
from hwnn.verify.native import Program, Simulation, read_design
from hwnn.verify.sources import Sources

# USB adapters hold a short reply back for up to 16 ms. The rest is for a busy computer.
REPLY_TIMEOUT = 0.4
# Frames are sent this far ahead of their replies, as long as those fit the 4 kB that a driver buffers.
_SECONDS_AHEAD = 0.1
_REPLY_BYTES_AHEAD = 3072
_POLL_SECONDS = 0.02
_WRITE_BYTES = 1024

# More lanes than fill one vector register are no quicker each, and make the start slower.
LANES = 32
_MAX_THREADS = 8
_SHELL_PORTS = {"rst": "input", "rx": "input", "tx": "output", "leds": "output [2:0]"}
_RESET_CYCLES = 4
_FRAMES_PER_COPY = 8
# The line rests this many bits after a burst, so that the last reply is out.
_REST_BITS = 3
# The cycles of all lanes in a burst, which is held in memory, and in a chunk of it, which stays in the cache.
_BURST_CYCLES = 2**23
_CHUNK_CYCLES = 2**15


class Transport(ABC):
    """A serial line to a board, or to several `copies` of one."""

    copies = 1

    def __init__(self, name: str, baud: int) -> None:
        self.name = name
        self._byte_seconds = BYTE_TIME / baud
        self._seconds_ahead = _SECONDS_AHEAD

    @abstractmethod
    def write(self, data: bytes) -> None: ...

    @abstractmethod
    def read(self, count: int, seconds: float) -> bytes:
        """Return `count` bytes, or as many as arrive within so many `seconds`."""

    @abstractmethod
    def close(self) -> None: ...

    def time_for(self, sent: int) -> float:
        """Return the timeout, in seconds, for the reply to so many bytes."""
        return sent * self._byte_seconds + REPLY_TIMEOUT

    def exchange(
        self, frames: Iterable[Frame], *, independent: bool = False
    ) -> Iterator[tuple[Frame, bytes]]:
        """Send `frames` through a sliding window, and yield each with the bytes that came back for it.

        Frames that are `independent` change nothing on the board, so copies can share them out.
        """
        in_flight: deque[Frame] = deque()
        sent = 0
        expected = 0

        def is_window_full(frame: Frame) -> bool:
            too_long = sent * self._byte_seconds > self._seconds_ahead
            return too_long or expected + frame.reply_bytes > _REPLY_BYTES_AHEAD

        for frame in frames:
            while len(in_flight) > 1 and is_window_full(frame):
                oldest = in_flight.popleft()
                yield oldest, self.read(oldest.reply_bytes, self.time_for(sent))
                sent -= len(oldest.request)
                expected -= oldest.reply_bytes
            self.write(frame.request)
            in_flight.append(frame)
            sent += len(frame.request)
            expected += frame.reply_bytes
        for frame in in_flight:
            yield frame, self.read(frame.reply_bytes, self.time_for(sent))


class SerialPort(Transport):
    """A real serial port, which is opened for exclusive use."""

    def __init__(self, name: str, baud: int) -> None:
        super().__init__(name, baud)
        # The driver may have to send all that it buffers before it takes more.
        write_timeout = self.time_for(8 * _WRITE_BYTES) + 1
        try:
            self._serial = serial.Serial(
                name, baud, timeout=_POLL_SECONDS, write_timeout=write_timeout, exclusive=True
            )
        except (OSError, ValueError) as error:
            raise HwnnError(f"{name}: {_open_failure(error, baud)}") from None

    def write(self, data: bytes) -> None:
        with self._reporting_errors():
            for start in range(0, len(data), _WRITE_BYTES):
                self._serial.write(data[start : start + _WRITE_BYTES])

    def read(self, count: int, seconds: float) -> bytes:
        data = b""
        deadline = time.monotonic() + seconds
        with self._reporting_errors():
            while len(data) < count and time.monotonic() < deadline:
                data += self._serial.read(count - len(data))
        return data

    def close(self) -> None:
        self._serial.close()

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise HwnnError(f"{self.name}: the port stopped working ({error}); check the cable") from None


def _open_failure(error: Exception, baud: int) -> str:
    from serial.tools import list_ports  # It loads system libraries that no other command needs.

    number = getattr(error, "errno", None)
    # On Windows, pyserial keeps only the text of the system's error, and a busy port denies access.
    windows = re.search(r"(PermissionError|FileNotFoundError)\(", str(error))
    if windows:
        number = errno.EBUSY if windows[1] == "PermissionError" else errno.ENOENT
    if number in (errno.EBUSY, errno.EAGAIN):
        return "this port is busy; close the program that has it open"
    if number == errno.EACCES:
        return "you may not use this port; on Linux, join the group that owns it, such as dialout"
    found = ", ".join(sorted(port.device for port in list_ports.comports())) or "none"
    reason = os.strerror(number) if number else error
    problem = (
        "there is no such port" if number == errno.ENOENT else f"no serial port at {baud:,} baud ({reason})"
    )
    return f"{problem}; give `sim` for a virtual board, or one of this computer's ports: {found}"


def sources_of(*files: str) -> Sources:
    """Return these texts of hwnn's Verilog as sources, with models of the primitives in them."""
    verilog = "".join(files)
    return Sources.of_text(verilog + primitive_models(verilog))


class VirtualBoard(Transport):
    """Simulates the module `top` of `sources` from power-up, through its pins alone.

    It has `lanes` copies on each of its `threads`. Time passes only while bytes are sent. Every copy
    receives what is written, and the first is the one that is read. A design that loads its weights is
    wired to a model of a flash, which holds `flash` from address 0. Its other `pins` are then
    left open, unless their declarations are given by name.
    """

    def __init__(
        self,
        sources: Sources,
        top: str,
        link: Link,
        lanes: int = 1,
        flash: bytes = b"",
        pins: Mapping[str, str] | None = None,
        threads: int = _MAX_THREADS,
    ) -> None:
        super().__init__("the virtual board", link.baud)
        if link.fifo_beats:  # There is no latency to hide, and frames behind a refused one are wasted.
            self._seconds_ahead = 0
        self._flash = flash if link.flash_cycles else None
        watched = []
        if link.flash_cycles:
            sources = with_flash(sources, top, {**_SHELL_PORTS, **(pins or {})}, link.clock_hz, len(flash))
            top = BOARD
            watched.append(CONTENTS)
        design = read_design(sources, [top])
        with step("Compiling the virtual board"):
            self._program = Program(design, top, lanes=lanes, watch=watched)
        self._lanes = lanes
        self.copies = 1 if lanes == 1 else lanes * min(core_count(), threads)
        self._bit_cycles = link.bit_cycles
        self._power_up()

    def _power_up(self) -> None:
        self._simulations = [Simulation(self._program, seed) for seed in range(self.copies // self._lanes)]
        if self._flash is not None:
            for simulation in self._simulations:
                program_flash(simulation, self._flash)
        self._unsent = bytearray()
        self._received = bytearray()
        self.reset()

    @property
    def leds(self) -> int:
        self._catch_up()
        return int(self._simulations[0]["leds"][0, 0])

    @property
    def simulation(self) -> Simulation:
        """The first copy, for driving its other pins."""
        self._catch_up()
        return self._simulations[0]

    def reset(self) -> None:
        """Press the reset button."""
        self._catch_up()
        for simulation in self._simulations:
            simulation.run(_RESET_CYCLES, {"rst": 1, "rx": 1})
            simulation["rst"][:] = 0

    def write(self, data: bytes) -> None:
        self._unsent += data

    def read(self, count: int, seconds: float) -> bytes:
        if len(self._received) < count:
            self._catch_up()
        data = bytes(self._received[:count])
        del self._received[:count]
        return data

    def close(self) -> None:
        self._unsent.clear()

    def exchange(
        self, frames: Iterable[Frame], *, independent: bool = False
    ) -> Iterator[tuple[Frame, bytes]]:
        if not independent or self.copies == 1:
            yield from super().exchange(frames)
            return
        self._catch_up()
        frames = iter(frames)
        while batch := list(islice(frames, self.copies * _FRAMES_PER_COPY)):
            yield from self._exchange_in_parallel(batch)

    def _exchange_in_parallel(self, frames: list[Frame]) -> list[tuple[Frame, bytes]]:
        """Share out `frames`, longest first, each to the copy that has least to do."""
        count = len(frames)
        frames = frames + [FrameBuilder().frame()] * (self.copies - count)
        queues: list[list[int]] = [[] for _ in range(self.copies)]
        lengths = np.zeros(self.copies, int)
        for index in sorted(range(len(frames)), key=lambda index: -len(frames[index].request)):
            copy = int(lengths.argmin())
            queues[copy].append(index)
            lengths[copy] += len(frames[index].request)
        # The checksum takes in idle bytes too, so a copy's spare time must be part of a frame.
        for (first, *_), spare in zip(queues, (lengths.max() - lengths).tolist(), strict=True):
            frames[first] = frames[first].after_idle(spare)
        received = self._simulate([b"".join(frames[index].request for index in queue) for queue in queues])
        replies = {
            index: stream.read(frames[index].reply_bytes)
            for queue, stream in zip(queues, map(BytesIO, received), strict=True)
            for index in queue
        }
        return [(frames[index], replies[index]) for index in range(count)]

    def _catch_up(self) -> None:
        if self._unsent:
            self._received += self._simulate([bytes(self._unsent)] * self.copies)[0]
            self._unsent.clear()

    def _simulate(self, requests: Sequence[bytes]) -> list[bytes]:
        """Send each copy its own one of the `requests`, and return what each sends back."""
        data = np.frombuffer(b"".join(requests), np.uint8).reshape(len(self._simulations), self._lanes, -1)
        if len(data) == 1:
            return self._simulate_lanes(self._simulations[0], data[0])
        with ThreadPoolExecutor(len(data)) as pool:
            by_thread = pool.map(self._simulate_lanes, self._simulations, data)
            return [reply for replies in by_thread for reply in replies]

    def _simulate_lanes(self, simulation: Simulation, data: NDArray[np.uint8]) -> list[bytes]:
        length = max(1, int(_BURST_CYCLES / self._lanes / BYTE_TIME / self._bit_cycles))
        chunk = _CHUNK_CYCLES // self._lanes
        replies = []
        for start in range(0, data.shape[1], length):
            levels = _line_levels(data[:, start : start + length])
            bit_of_cycle = (np.arange(int(len(levels) * self._bit_cycles)) / self._bit_cycles).astype(np.intp)
            tx = np.empty((len(bit_of_cycle), self._lanes), np.uint8)
            for first in range(0, len(tx), chunk):
                rx = levels[bit_of_cycle[first : first + chunk]]
                tx[first : first + chunk] = simulation.run(len(rx), {"rx": rx})["tx"][..., 0]
            replies.append(_decode(tx, self._bit_cycles))
        return [b"".join(parts) for parts in zip(*replies, strict=True)]


def _line_levels(data: NDArray[np.uint8]) -> NDArray[np.uint32]:
    """Return each lane's bytes as 8N1 line levels, shaped (bits, lanes, 1)."""
    bits = np.unpackbits(data.T[:, None], axis=1, bitorder="little")
    framed = np.pad(bits, ((0, 0), (1, 1), (0, 0)), constant_values=((0, 0), (0, 1), (0, 0)))
    levels = np.pad(framed.reshape(-1, len(data)), ((0, _REST_BITS), (0, 0)), constant_values=1)
    return np.ascontiguousarray(levels[..., None], np.uint32)


def _decode(tx: NDArray[np.uint8], bit_cycles: float) -> list[bytes]:
    """Receive each lane's bytes as a UART does: wait for a falling edge, then sample each bit's middle."""
    middles = ((np.arange(1, BYTE_TIME) + 0.5) * bit_cycles).astype(np.intp)
    cycles, lanes = np.divmod(np.flatnonzero(tx[:-1] > tx[1:]), tx.shape[1])
    received = []
    for lane in range(tx.shape[1]):
        starts = []
        ready = 0
        length = int(middles[-1])
        for fall in cycles[lanes == lane].tolist():
            if ready <= fall < len(tx) - length - 1:
                starts.append(fall + 1)
                ready = fall + length
        bits = tx[np.add.outer(np.array(starts, np.intp), middles), lane]
        # A byte without its stop bit is dropped.
        received.append(np.packbits(bits[bits[:, -1] == 1, :-1], bitorder="little").tobytes())
    return received
