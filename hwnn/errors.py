"""The one exception that means a user's mistake. Any other is a fault in hwnn."""

from collections.abc import Iterator
from contextlib import contextmanager


class HwnnError(ValueError):
    """Bad input or a missing tool. The message is one line that gives the place and the remedy."""


@contextmanager
def at(place: object) -> Iterator[None]:
    """Name `place` in front of any mistake, or failed file access, inside the block."""
    try:
        yield
    except HwnnError as error:
        raise HwnnError(f"{place}: {error}") from None
    except OSError as error:
        raise HwnnError(f"{place}: {error.strerror or error}; check the path and its permissions") from None
