"""Tuning Python's cyclic garbage collector for work that makes millions of objects."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# A scan stops every thread, so young objects are scanned in small batches, and old ones hardly ever.
_THRESHOLDS = 200_000, 1, 40


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Collect seldom within a block or a decorated function. Rescanning a large design doubles its time."""
    previous = gc.get_threshold()
    gc.set_threshold(*_THRESHOLDS)
    try:
        yield
    finally:
        if previous != _THRESHOLDS:  # Blocks in several threads may end in any order.
            gc.set_threshold(*previous)


def collect_seldom() -> None:
    """Collect seldom from now on, and not at exit. Only the `hwnn` command may call this."""
    gc.set_threshold(*_THRESHOLDS)
    atexit.register(_skip_last_scan)


def _skip_last_scan() -> None:
    if "pyslang" in sys.modules:  # It prints pages of warnings about any of its objects that outlive Python.
        gc.unfreeze()
    else:
        gc.freeze()
