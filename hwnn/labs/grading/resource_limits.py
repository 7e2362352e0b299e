"""Running a process tree under limits on processor time and memory.

A watchdog polls the tree from outside. The kernel's own limits are for one process at a time, and count the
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

# Wall-clock time is limited too, but loosely, so that a busy machine costs nobody marks.
_CLOCK_FACTOR = 20
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class ResourceLimits:
    """Limits on a process tree. Each line that it prints ends a step, and each step has `seconds` anew."""

    seconds: float
    megabytes: int


@dataclass(frozen=True)
class ProcessResult:
    """The `lines` that a process printed, its `errors`, and the limit that it `exceeded`, if any."""

    lines: list[bytes]
    errors: str
    exceeded: str | None


def run_capped(
    command: Sequence[str], folder: Path, limits: ResourceLimits, cancel: threading.Event
) -> ProcessResult:
    """Run `command`, with its temporary files in `folder`. None of its processes outlasts this call."""
    printed = folder / "printed"
    errors = folder / "errors"
    settings = {"TMPDIR": str(folder), "OPENBLAS_NUM_THREADS": "1"}
    cpu_seconds: dict[psutil.Process, float] = {}
    with (
        printed.open("wb") as stdout,
        errors.open("wb") as stderr,
        psutil.Popen(
            command, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr, env=os.environ | settings
        ) as process,
    ):
        try:
            exceeded = _watch(process, printed, limits, cancel, cpu_seconds)
        finally:
            kill([process, *cpu_seconds])
    return ProcessResult(
        printed.read_bytes().split(b"\n")[:-1], errors.read_text("utf-8", "replace"), exceeded
    )


def end_with_parent() -> None:
    """Make this process and its children exit if the watchdog dies, which closes their standard input."""
    # On Windows, a library that inspects standard input as it loads would wait behind the pending read.
    pipe = os.dup(0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)

    def wait() -> None:
        os.read(pipe, 1)
        kill_children()
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def _watch(
    root: psutil.Popen,
    printed: Path,
    limits: ResourceLimits,
    cancel: threading.Event,
    cpu_seconds: dict[psutil.Process, float],
) -> str | None:
    """Poll until the process ends, and return any limit that it exceeds. `cpu_seconds` gains its tree."""
    printed_bytes = 0
    cpu_at_step = 0.0
    started = time.monotonic()
    while not cancel.wait(_POLL_SECONDS) and root.poll() is None:
        memory = 0
        for process in _process_tree(root):
            with suppress(psutil.Error), process.oneshot():
                cpu_seconds[process] = sum(process.cpu_times()[:2])
                memory += process.memory_info().rss
        size = printed.stat().st_size
        if size != printed_bytes:
            printed_bytes = size
            cpu_at_step = sum(cpu_seconds.values())
            started = time.monotonic()
        if memory > limits.megabytes << 20:
            return f"{limits.megabytes:,} MB of memory"
        if sum(cpu_seconds.values()) - cpu_at_step > limits.seconds:
            return f"{limits.seconds:g} s of processor time"
        if time.monotonic() - started > limits.seconds * _CLOCK_FACTOR:
            return f"{limits.seconds * _CLOCK_FACTOR:g} s by the clock"
    return None


def _process_tree(root: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [root, *root.children(recursive=True)]
    return []
