"""Greedy search for the narrowest bit widths that keep a network accurate (word-length optimisation).

A search first finds widths that are wide enough, with `widen` or `bisect_first`. It then lowers one group
of widths at a time, with `narrow`. The caller supplies the candidates, which may be of any type, and a
function `accept` that builds the network for a candidate and says whether its loss is within tolerance.
Only widths are returned, so a caller that needs their network wraps its builder in `functools.cache`.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

W = TypeVar("W")

# Given the current widths, a move yields ever narrower candidates that differ from them in one group.
Move = Callable[[W], Iterable[W]]


def widen(candidates: Iterable[W], accept: Callable[[W], bool]) -> W:
    """Try one or more `candidates` in order. Return the first that is accepted, or the last if none is."""
    for widths in candidates:
        if accept(widths):
            break
    return widths


def bisect_first(candidates: Sequence[W], accept: Callable[[W], bool]) -> int:
    """Return the index of the first accepted candidate, or `len(candidates)` if there is none.

    This takes fewer trials than `widen`, but assumes that all candidates after an accepted one are accepted.
    """
    return bisect_left(candidates, True, key=accept)


def narrow(widths: W, accept: Callable[[W], bool], moves: Iterable[Move[W]]) -> W:
    """Narrow `widths` by one pass of coordinate descent, and return the last candidate that was accepted.

    Each of the `moves` starts from the best widths so far, and ends at its first rejected candidate.
    `widths` itself is never tried, and is returned if no candidate is accepted.
    """
    for move in moves:
        for candidate in move(widths):
            if not accept(candidate):
                break
            widths = candidate
    return widths


def lower_field(name: str, choices: Iterable[int]) -> Move[Any]:
    """Return the move that lowers the field `name` of a named tuple through the `choices` below its value."""
    falling = sorted(choices, reverse=True)

    def move(widths: Any) -> list[Any]:
        return [widths._replace(**{name: bits}) for bits in falling if bits < getattr(widths, name)]

    return move
