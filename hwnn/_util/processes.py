"""Ending processes together with all that they started."""

from collections.abc import Iterable
from contextlib import suppress

import psutil


def kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.suspend()  # It must start no more while its children are found.
            kill(process.children())
            process.kill()


def kill_children() -> None:
    kill(psutil.Process().children())
