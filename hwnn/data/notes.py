"""Notes on what was left out of the data or filled in, both logged and kept for a result to carry."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger(__name__)

_collectors: ContextVar[tuple[list[str], ...]] = ContextVar("collectors", default=())


def note(text: str) -> None:
    """Add `text` to the list of every enclosing `collect_notes` block, and log it unless one has it."""
    collectors = _collectors.get()
    if not any(text in notes for notes in collectors):
        log.info("%s", text)
    for notes in collectors:
        if text not in notes:
            notes.append(text)


@contextmanager
def collect_notes() -> Iterator[list[str]]:
    """A list that receives each different note made inside the block, in order."""
    notes: list[str] = []
    token = _collectors.set((*_collectors.get(), notes))
    try:
        yield notes
    finally:
        _collectors.reset(token)
