"""What the command adds when the process is its own: a status line, and a clean stop on a signal."""

import atexit
import logging
import os
import shutil
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from hwnn._util.files import WRITING
from hwnn._util.progress import current_step

_TICK_SECONDS = 0.1
# Seconds of silence before progress is shown. A terminal then has one line that counts the seconds. A log
# gets a line after each wait, and the waits double.
_TERMINAL_WAIT = 0.7
_FIRST_WAIT = 1.5
_MAX_WAIT = 60
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_GRACE_SECONDS = 0.4


class StatusLine(logging.Handler):
    """Prints log records. Between them, once started, it gives the time so far and the current step."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream
        self._on_terminal = stream.isatty()
        self._width = 0
        self._ended = threading.Event()
        self._stream_lock = threading.RLock()
        self._began = time.monotonic()
        self._printed = self._began
        self._wait = _FIRST_WAIT

    def start(self) -> None:
        """Start showing progress, from a background thread."""
        threading.Thread(target=self._tick, name="hwnn-status", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        self._wait = _FIRST_WAIT
        self._print_line(self.format(record))

    def _print_line(self, line: str) -> None:
        with self._stream_lock:
            self._overwrite("")
            self._write(f"{line}\n")
            self._printed = time.monotonic()

    def end(self, last: str = "") -> None:
        """Take the status line away before a result is printed, or put a `last` line in its place."""
        with self._stream_lock:
            self._ended.set()
            self._overwrite("")
            if last:
                self._print_line(last)

    def _tick(self) -> None:
        while not self._ended.wait(_TICK_SECONDS):
            with self._stream_lock:
                now = time.monotonic()
                line = f"[{now - self._began:.0f} s] {current_step() or 'Working'}..."
                if self._ended.is_set():
                    return
                if self._on_terminal and now > self._printed + _TERMINAL_WAIT:
                    self._overwrite(line[: shutil.get_terminal_size().columns - 1])
                elif now > self._printed + self._wait:
                    self._wait = min(2 * self._wait, _MAX_WAIT)
                    self._print_line(line)

    def _overwrite(self, line: str) -> None:
        if line or self._width:
            self._write(f"\r{line:{self._width}}\r")
            self._width = len(line)

    def _write(self, text: str) -> None:
        try:
            print(text, end="", file=self._stream, flush=True)
        except OSError:  # The terminal has gone, or the log's disk is full. Neither changes a verdict.
            discard(self._stream)


def discard(stream: TextIO) -> None:
    """Send the rest of a broken stream nowhere, or Python would fail on it again as it exits."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


@contextmanager
def stoppable(report: Callable[[str], None]) -> Iterator[None]:
    """From here on, a signal ends the process with the status 128 + its number, after one line to `report`.

    Python handles signals only between steps of the main thread, which may be deep in compiled code, or
    waiting for a thread that is. So a watchdog thread receives them too, and ends the process after a short
    grace period. All temporary files go into one folder, which is removed however the run ends.
    """
    scratch = ""
    with suppress(OSError):  # Not every command needs temporary files.
        scratch = tempfile.mkdtemp(prefix="hwnn-")
        tempfile.tempdir = scratch
        os.environ["TMPDIR"] = scratch
        atexit.register(shutil.rmtree, scratch, ignore_errors=True)  # After libraries have removed their own.
    received: list[int] = []
    in_block = True

    def interrupt(number: int, _frame: object) -> None:
        received.append(number)
        if len(received) > 1:  # A second signal would interrupt the clean-up.
            return
        if not in_block:
            exit_now(number)
        _kill_children()  # On the way out, each would be killed alone, and its own children be lost.
        raise KeyboardInterrupt

    def exit_now(number: int) -> None:
        with WRITING:
            _kill_children()
            shutil.rmtree(scratch, ignore_errors=True)
            report(f"hwnn: stopped by {'Ctrl-C' if number == signal.SIGINT else signal.Signals(number).name}")
            os._exit(128 + number)

    def watchdog() -> None:
        with reader, writer:
            while (number := reader.recv(1)[0]) not in _SIGNALS:
                pass
            time.sleep(_GRACE_SECONDS)
            exit_now(number)

    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.fileno())
    threading.Thread(target=watchdog, name="hwnn-signals", daemon=True).start()
    try:
        for number in _SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, interrupt)
        yield
    finally:
        in_block = False
        if received:
            exit_now(received[0])


def _kill_children() -> None:
    from hwnn._util.processes import kill_children  # Only a run that is stopped need wait for psutil to load.

    kill_children()
