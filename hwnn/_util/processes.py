"""Killing process trees. This stands apart because psutil is slow to import."""

from collections.abc import Iterable
from contextlib import suppress

import psutil


def kill(processes: Iterable[psutil.Process]) -> None:
    """Kill each of `processes` and all its descendants."""
    for process in processes:
        with suppress(psutil.Error):
            process.suspend()  # It must start no more while its children are found.
            kill(process.children())
            process.kill()


def kill_children() -> None:
    """Kill all descendants of this process."""
    kill(psutil.Process().children())
