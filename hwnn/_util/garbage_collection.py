"""Keeping Python's cycle collector from slowing work that makes millions of objects."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# A scan stops every thread, so young objects are scanned in small batches, and old ones hardly ever.
_SELDOM = 200_000, 1, 40


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """For a block or a decorated function. Scanning a large design again and again doubles its time."""
    usual = gc.get_threshold()
    gc.set_threshold(*_SELDOM)
    try:
        yield
    finally:
        if usual != _SELDOM:  # Blocks in several threads may end in any order.
            gc.set_threshold(*usual)


def collect_seldom() -> None:
    """For a process that is hwnn's own. It starts sooner, and does not scan what it has left as it exits."""
    gc.set_threshold(*_SELDOM)
    atexit.register(_skip_last_scan)


def _skip_last_scan() -> None:
    if "pyslang" in sys.modules:  # It prints pages of warnings about any of its objects that outlive Python.
        gc.unfreeze()
    else:
        gc.freeze()
