"""Where a host's bytes go."""

import errno
import os
import re
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import serial

from hwnn.errors import HwnnError
from hwnn.fpga.link.protocol import BYTE_TIME, Frame

# USB adapters hold a short reply back for up to 16 ms. The rest is for a busy computer.
PATIENCE = 0.4
# Frames are sent this far ahead of their replies, as long as those fit the 4 kB that a driver buffers.
_SECONDS_AHEAD = 0.1
_REPLY_BYTES_AHEAD = 3072
_POLL = 0.02
_WRITE_BYTES = 1024


class Port(ABC):
    """A serial line to a board, or to several `copies` of one."""

    copies = 1

    def __init__(self, name: str, baud: int) -> None:
        self.name, self._byte_seconds = name, BYTE_TIME / baud

    @abstractmethod
    def write(self, data: bytes) -> None: ...

    @abstractmethod
    def read(self, count: int, seconds: float) -> bytes:
        """`count` bytes, or as many as came in that time."""

    @abstractmethod
    def close(self) -> None: ...

    def time_for(self, sent: int) -> float:
        """The seconds after which the reply to so many bytes is not coming."""
        return sent * self._byte_seconds + PATIENCE

    def exchange(
        self, frames: Iterable[Frame], *, independent: bool = False
    ) -> Iterator[tuple[Frame, bytes]]:
        """Each frame with what came for it, while later ones are on their way.

        Frames that are `independent` change nothing on the board, so copies can share them out.
        """
        flying: deque[Frame] = deque()
        sent = expected = 0
        for frame in frames:
            while len(flying) > 1 and (
                sent * self._byte_seconds > _SECONDS_AHEAD
                or expected + frame.reply_bytes > _REPLY_BYTES_AHEAD
            ):
                oldest = flying.popleft()
                yield oldest, self.read(oldest.reply_bytes, self.time_for(sent))
                sent, expected = sent - len(oldest.request), expected - oldest.reply_bytes
            self.write(frame.request)
            flying.append(frame)
            sent, expected = sent + len(frame.request), expected + frame.reply_bytes
        for frame in flying:
            yield frame, self.read(frame.reply_bytes, self.time_for(sent))


class SerialPort(Port):
    """A real port, which no other program may hold meanwhile."""

    def __init__(self, name: str, baud: int) -> None:
        super().__init__(name, baud)
        # The driver may have to send all that it buffers before it takes more.
        write_timeout = self.time_for(8 * _WRITE_BYTES) + 1
        try:
            self._serial = serial.Serial(
                name, baud, timeout=_POLL, write_timeout=write_timeout, exclusive=True
            )
        except (OSError, ValueError) as error:
            raise HwnnError(f"{name}: {_why_not(error, baud)}") from None

    def write(self, data: bytes) -> None:
        with self._plugged_in():
            for start in range(0, len(data), _WRITE_BYTES):
                self._serial.write(data[start : start + _WRITE_BYTES])

    def read(self, count: int, seconds: float) -> bytes:
        data, deadline = b"", time.monotonic() + seconds
        with self._plugged_in():
            while len(data) < count and time.monotonic() < deadline:
                data += self._serial.read(count - len(data))
        return data

    def close(self) -> None:
        self._serial.close()

    @contextmanager
    def _plugged_in(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise HwnnError(f"{self.name}: the port stopped working ({error}); check the cable") from None


def _why_not(error: Exception, baud: int) -> str:
    from serial.tools import list_ports  # It loads system libraries that no other command needs.

    number = getattr(error, "errno", None)
    # On Windows, pyserial keeps only the text of the system's error, and a busy port denies access.
    if windows := re.search(r"(PermissionError|FileNotFoundError)\(", str(error)):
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
