"""The one exception that means a user's mistake. Any other means a fault in hwnn."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral

# The error numbers for a full disk, a full quota, and a file that is too large.
NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_REMEDIES: dict[int | None, str] = {
    **dict.fromkeys(NO_ROOM, "make room on that disk"),
    errno.EISDIR: "name a file, not a folder",
}


class HwnnError(ValueError):
    """Bad input or a missing tool.

    The message is one line that says where the mistake is and how to correct it. The command line prints it,
    and exits with status 2. It is a `ValueError`.
    """


@contextmanager
def at(place: object) -> Iterator[None]:
    """Prefix `place`, such as a path, to any `HwnnError` in the block. `OSError` becomes one too."""
    try:
        yield
    except HwnnError as error:
        raise HwnnError(f"{place}: {error}") from None
    except OSError as error:
        raise HwnnError(f"{place}: {explain(error)}") from None


def explain(error: OSError) -> str:
    """The reason for a failed file access, and its remedy."""
    return f"{error.strerror or error}; {_REMEDIES.get(error.errno, 'check the path and its permissions')}"


def check_seed(seed: object, largest: int | None = None) -> None:
    """Raise `HwnnError` unless `seed` is an integer from 0, and at most `largest` if that is given."""
    if not isinstance(seed, Integral) or int(seed) < 0 or (largest is not None and int(seed) > largest):
        limit = "" if largest is None else f" to {largest:,}"
        raise HwnnError(f"the seed is {seed!r:.40}; give a whole number from 0{limit}")
