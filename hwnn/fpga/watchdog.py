"""Stopping nextpnr when its router goes round in circles, as it otherwise would for ever.

The judgement counts the router's own iterations, not seconds, so it is the same on every machine.
"""

import logging
import math
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from hwnn.tools import ToolError

log = logging.getLogger(__name__)

# router1 prints the arcs left after each thousand that it routes, and router2 the wires still fought over.
_PROGRESS = re.compile(
    r"Info: +\d+ \|[ \d]+\|[ \d]+\| *(?P<router1>\d+)\||Info: +iter=\d+ wires=\d+ overused=(?P<router2>\d+)"
)
_MAX_REPEATS = {"router1": 15, "router2": 100}
_MAX_WITHOUT_GAIN = 300
_PROGRESS_SECONDS = 10


def run_unless_stuck(tool: str, arguments: list[str], folder: Path) -> bool:
    """Run an installed nextpnr in `folder`, and say whether it finished."""
    name = tool.replace("-", "_")
    program = f"import sys, yowasp_{name} as tool; sys.exit(tool.run_{name}(sys.argv[1:]))"
    environment = {**os.environ, "YOWASP_MOUNT": "/=.", "TMPDIR": str(folder)}
    command, printed = [sys.executable, "-P", "-c", program, *arguments], list[str]()
    with subprocess.Popen(
        command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True, errors="replace"
    ) as process:
        try:
            if is_stuck(process.stderr or (), printed):
                return False
            if process.wait():
                raise ToolError(tool, "".join(printed))
        finally:
            process.kill()
    return True


def is_stuck(lines: Iterable[str], others: list[str]) -> bool:
    """Read nextpnr's log until it ends or shows no progress. Lines that are not progress go into `others`."""
    router, fewest, last, repeats, without_gain, shown = "", math.inf, -1, 0, 0, time.monotonic()
    for line in lines:
        if not (progress := _PROGRESS.match(line)):
            others.append(line)
            continue
        if progress.lastgroup != router:  # router2 hands what it leaves over to router1.
            router, fewest = str(progress.lastgroup), math.inf
        left = int(progress[router])
        repeats = repeats + 1 if left == last else 0
        without_gain = 0 if left < fewest else without_gain + 1
        fewest, last = min(fewest, left), left
        if repeats >= _MAX_REPEATS[router] or without_gain >= _MAX_WITHOUT_GAIN:
            return True
        if time.monotonic() - shown > _PROGRESS_SECONDS:
            shown = time.monotonic()
            log.info("Routing: %s wires are still to be settled.", f"{left:,}")
    return False
