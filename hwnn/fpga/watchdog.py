"""Stopping nextpnr when its router goes round in circles, as it otherwise would for ever.

The judgement counts the router's own iterations, not seconds, so it is the same on every machine.
"""

import logging
import math
import re
import time
from collections.abc import Iterable, Iterator

log = logging.getLogger(__name__)

# router1 prints the arcs left after each thousand that it routes, and router2 the wires still fought over.
_PROGRESS = re.compile(
    r"Info: +\d+ \|[ \d]+\|[ \d]+\| *(?P<router1>\d+)\||Info: +iter=\d+ wires=\d+ overused=(?P<router2>\d+)"
)
_MAX_REPEATS = {"router1": 15, "router2": 100}
_MAX_WITHOUT_GAIN = 300
_PROGRESS_SECONDS = 10


class Stuck(Exception):
    """The router makes no progress."""


def watch_router(lines: Iterable[str]) -> Iterator[str]:
    """nextpnr's log without its lines of progress. Raises Stuck once those show none."""
    router, fewest, last, repeats, without_gain, shown = "", math.inf, -1, 0, 0, time.monotonic()
    for line in lines:
        if not (progress := _PROGRESS.match(line)):
            yield line
            continue
        if progress.lastgroup != router:  # router2 hands what it leaves over to router1.
            router, fewest = str(progress.lastgroup), math.inf
        left = int(progress[router])
        repeats = repeats + 1 if left == last else 0
        without_gain = 0 if left < fewest else without_gain + 1
        fewest, last = min(fewest, left), left
        if repeats >= _MAX_REPEATS[router] or without_gain >= _MAX_WITHOUT_GAIN:
            raise Stuck
        if time.monotonic() - shown > _PROGRESS_SECONDS:
            shown = time.monotonic()
            log.info("Routing: %s wires are still to be settled.", f"{left:,}")
