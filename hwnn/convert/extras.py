"""The error for a model format whose optional package is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from hwnn.errors import HwnnError


@contextmanager
def extra(kind: str, package: str, verb: str = "reading") -> Iterator[None]:
    """Turn a failed import into the advice to install the extra that has the `package`'s name."""
    try:
        yield
    except ModuleNotFoundError:
        raise HwnnError(
            f'{verb} {kind} needs the {package} package; in a clone of hwnn, run: pip install ".[{package}]"'
        ) from None
