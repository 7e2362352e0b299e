"""Running Yosys and nextpnr from their pip packages."""

import importlib.util
import logging
import os
import subprocess
import sys
from pathlib import Path

from hwnn.errors import HwnnError

log = logging.getLogger(__name__)


class ToolError(Exception):
    """A tool ran and failed. Whoever knows that its input was a user's turns this into a HwnnError."""

    def __init__(self, tool: str, output: str) -> None:
        super().__init__(f"{tool} failed:\n{output[-2000:]}")
        self.first_error = next(
            (line for line in output.splitlines() if "ERROR" in line), output[-200:]
        ).strip()


def run_yowasp(tool: str, arguments: list[str], folder: Path, *, extra: str | None = None) -> str:
    """Run a tool such as "yosys" or "nextpnr-ice40" in `folder`, and return what it printed.

    It sees only that folder, so give relative paths. `extra` is the pip extra that installs it.
    """
    function = tool.replace("-", "_")
    package = f"yowasp_{function}"
    if importlib.util.find_spec(package) is None:
        raise HwnnError(f'{tool} is not installed; in a clone of hwnn, run: pip install ".[{extra}]"')
    program = f"import sys, {package}; sys.exit({package}.run_{function}(sys.argv[1:]))"
    with subprocess.Popen(
        [sys.executable, "-P", "-c", program, *arguments],
        cwd=folder,
        env={**os.environ, "YOWASP_MOUNT": "/=."},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        try:
            lines = []
            for line in process.stdout or ():
                if line.startswith("Preparing to run"):
                    log.info("Compiling %s for this machine. That happens once, and can take a minute.", tool)
                lines.append(line)
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        raise ToolError(tool, "".join(lines))
    return "".join(lines)


def run_yosys(script: str, folder: Path) -> str:
    """Run a Yosys script in `folder`, and return its warnings."""
    return run_yowasp("yosys", ["-q", "-p", script], folder)
