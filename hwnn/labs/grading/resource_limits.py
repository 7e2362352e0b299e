"""A process and all that it starts, under caps on processor time and memory.

The caps are watched from outside. The kernel's own are for one process at a time, and count the
gigabytes that WebAssembly reserves and never uses.
"""

import os
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from hwnn._util.processes import kill, kill_children

# Time by the clock is capped too, but loosely, so that a busy machine costs nobody marks.
_CLOCK_FACTOR = 20
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class ResourceLimits:
    """Each line that a process prints ends a step, and each step has `seconds` of its own."""

    seconds: float
    megabytes: int


@dataclass(frozen=True)
class ProcessResult:
    """The `lines` that a process printed, its `errors`, and the cap that it `exceeded`, if any."""

    lines: list[bytes]
    errors: str
    exceeded: str | None


def run_capped(
    command: Sequence[str], folder: Path, caps: ResourceLimits, cancel: threading.Event
) -> ProcessResult:
    """Run `command`, with its temporary files in `folder`. None of its processes outlasts this call."""
    printed, errors = folder / "printed", folder / "errors"
    settings = {"TMPDIR": str(folder), "OPENBLAS_NUM_THREADS": "1"}
    used: dict[psutil.Process, float] = {}
    with (
        printed.open("wb") as stdout,
        errors.open("wb") as stderr,
        psutil.Popen(
            command, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr, env=os.environ | settings
        ) as process,
    ):
        try:
            exceeded = _watch(process, printed, caps, cancel, used)
        finally:
            kill([process, *used])
    return ProcessResult(
        printed.read_bytes().split(b"\n")[:-1], errors.read_text("utf-8", "replace"), exceeded
    )


def end_with_parent() -> None:
    """For the capped process: if whoever watches it is killed, which closes its input, it goes too."""
    # On Windows, a library that inspects standard input as it loads would wait behind the pending read.
    lifeline = os.dup(0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)

    def wait() -> None:
        os.read(lifeline, 1)
        kill_children()
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def _watch(
    root: psutil.Popen,
    printed: Path,
    caps: ResourceLimits,
    cancel: threading.Event,
    used: dict[psutil.Process, float],
) -> str | None:
    size, before, started = 0, 0.0, time.monotonic()
    while not cancel.wait(_POLL_SECONDS) and root.poll() is None:
        memory = 0
        for process in _family(root):
            with suppress(psutil.Error), process.oneshot():
                used[process] = sum(process.cpu_times()[:2])
                memory += process.memory_info().rss
        if size != (size := printed.stat().st_size):
            before, started = sum(used.values()), time.monotonic()
        if memory > caps.megabytes << 20:
            return f"{caps.megabytes:,} MB of memory"
        if sum(used.values()) - before > caps.seconds:
            return f"{caps.seconds:g} s of processor time"
        if time.monotonic() - started > caps.seconds * _CLOCK_FACTOR:
            return f"{caps.seconds * _CLOCK_FACTOR:g} s by the clock"
    return None


def _family(root: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [root, *root.children(recursive=True)]
    return []
