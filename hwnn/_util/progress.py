"""What hwnn is busy with, for the command line to show when a step takes long."""

from collections.abc import Iterator
from contextlib import contextmanager

_steps: list[str] = []


@contextmanager
def step(name: str) -> Iterator[None]:
    """Name the work inside a block or a decorated function, such as "Routing". Any thread may."""
    _steps.append(name)
    try:
        yield
    finally:
        _steps.remove(name)


def current_step() -> str | None:
    """Of the steps that have not ended, the one that began last."""
    last = _steps[-1:]  # One read, as another thread may end a step at any moment.
    return last[0] if last else None
