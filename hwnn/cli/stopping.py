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
def stoppable(say: Callable[[str], None]) -> Iterator[None]:
    """From here on a signal ends the process, with one line to `say` and the status 128 + its number.

    Python handles signals only between steps of the main thread, which may be deep in compiled code, or
    waiting for a thread that is. So a thread of its own hears them too, and does not wait long.
    """
    scratch = ""
    with suppress(OSError):  # Not every command needs temporary files.
        scratch = tempfile.tempdir = os.environ["TMPDIR"] = tempfile.mkdtemp(prefix="hwnn-")
        atexit.register(shutil.rmtree, scratch, ignore_errors=True)  # After libraries have removed their own.
    heard: list[int] = []
    is_inside = True

    def interrupt(number: int, _frame: object) -> None:
        heard.append(number)
        if len(heard) > 1:  # It would break into the clearing up.
            return
        if not is_inside:
            leave(number)
        _kill_children()  # On the way out, each would be killed alone, and its own children be lost.
        raise KeyboardInterrupt

    def leave(number: int) -> None:
        with WRITING:
            _kill_children()
            shutil.rmtree(scratch, ignore_errors=True)
            say(f"hwnn: stopped by {'Ctrl-C' if number == signal.SIGINT else signal.Signals(number).name}")
            os._exit(128 + number)

    def listen() -> None:
        with reader, writer:
            while (number := reader.recv(1)[0]) not in _SIGNALS:
                pass
            time.sleep(_GRACE_SECONDS)
            leave(number)

    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.fileno())
    threading.Thread(target=listen, name="hwnn-signals", daemon=True).start()
    try:
        for number in _SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, interrupt)
        yield
    finally:
        is_inside = False
        if heard:
            leave(heard[0])


def _kill_children() -> None:
    from hwnn._util.processes import kill_children  # Only a run that is stopped need wait for psutil to load.

    kill_children()
