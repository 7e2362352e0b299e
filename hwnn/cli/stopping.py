"""Ending promptly on Ctrl-C or a signal, and leaving no process or temporary file however a run ends."""

import atexit
import os
import shutil
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from hwnn._util.files import WRITING

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_GRACE_SECONDS = 0.4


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
