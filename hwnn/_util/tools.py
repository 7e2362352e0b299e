"""Running Yosys, nextpnr and the bitstream packers from their pip packages."""

import atexit
import importlib.util
import json
import logging
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

from hwnn._util.progress import step
from hwnn.errors import HwnnError, explain

log = logging.getLogger(__name__)

# A filter of a tool's output lines.
Watch = Callable[[Iterable[str]], Iterable[str]]
# Tools that come in a nextpnr's package, by how their names start.
_PACKAGES = {"ice": "nextpnr_ice40", "ecp": "nextpnr_ecp5"}
_KILL_SIGNALS = 1, 2, 9, 15  # SIGHUP, SIGINT, SIGKILL and SIGTERM.
_MIN_FREE_BYTES = 2**20
_NO_ADDRESS_SPACE = "reserves 10 GB of address space, and uses little of it; raise the limit of `ulimit -v`"
_PYTHON = sys.executable, "-P", "-X", "utf8"
_PIPED: dict[str, Any] = {
    "stdout": subprocess.PIPE,
    "stderr": subprocess.STDOUT,
    "encoding": "utf-8",
    "errors": "replace",
}


class ToolError(Exception):
    """A tool ran and failed. A caller that knows the input to be a user's turns this into a `HwnnError`.

    `first_error` is the line of the tool's output that best explains the failure.
    """

    def __init__(self, tool: str, output: str) -> None:
        super().__init__(f"{tool} failed:\n{output[-2000:]}")
        errors = [line for line in output.splitlines() if "ERROR" in line]
        self.first_error = (errors[0] if errors else output[-200:]).strip()
        if "wasm trap" in output and "AstNode" in output:  # Its parser's recursion has filled the stack.
            self.first_error = (
                "an expression or a chain of ifs is too deep for Yosys, which takes about 500 terms; "
                "split it over several wires, or use a loop"
            )


def core_count() -> int:
    """The processor cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_installed(tool: str, extra: str) -> None:
    """Raise unless a tool that comes with the pip extra `extra` is there."""
    if importlib.util.find_spec(f"yowasp_{tool.replace('-', '_')}") is None:
        raise HwnnError(f'{tool} is not installed; in a clone of hwnn, run: pip install ".[{extra}]"')


def check_ending(tool: str, status: int, folder: Path) -> None:
    """Raise `HwnnError` if a tool was killed, or had no room in `folder`. Neither is its input's fault."""
    if -status in _KILL_SIGNALS:
        raise HwnnError(f"{tool} was killed, perhaps for lack of memory; free some, and run this again")
    # Tools write half a file on a full disk, and some then report success.
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(bytes(_MIN_FREE_BYTES))
    except OSError as error:
        raise HwnnError(
            f"{tool} needs temporary files in {folder}: {explain(error)}, or set TMPDIR"
        ) from None


def run_yowasp(tool: str, arguments: list[str], folder: Path, *, watch: Watch = iter) -> str:
    """Run a tool such as "yosys" or "nextpnr-ice40" in `folder`, and return what it printed.

    It sees only that folder, so give relative paths. `watch` filters its lines as they come, and
    can stop it by raising.
    """
    package = f"yowasp_{_PACKAGES.get(tool[:3], tool.replace('-', '_'))}"
    with step(f"Running {tool}"), _ToolHost.borrowed() as host:
        lines = []
        for line in watch(host.run(package, tool, arguments, str(folder.absolute()))):
            if line.startswith("Preparing to run"):
                log.info("Compiling %s for this machine. That happens once, and can take a minute.", tool)
            lines.append(line)
        status = host.status
    return _checked(tool, 1 if status is None else status, "".join(lines), folder)


def run_packer(tool: str, arguments: list[str], folder: Path) -> None:
    """Run icepack, ecppack or gowin_pack, each of which comes with its family's nextpnr."""
    if tool == "gowin_pack":
        command = [*_PYTHON, "-c", "from apycula.gowin_pack import main; main()", *arguments]
        with step(f"Running {tool}"):
            done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, **_PIPED)
        _checked(tool, done.returncode, done.stdout, folder)
    else:
        run_yowasp(tool, arguments, folder)


def run_yosys(script: str, folder: Path) -> str:
    """Run a Yosys script in `folder`, and return its warnings."""
    return run_yowasp("yosys", ["-q", "-p", script], folder)


def _checked(tool: str, status: int, printed: str, folder: Path) -> str:
    check_ending(tool, status, folder)
    if status and printed.startswith("HwnnError: "):  # From the host, before the tool started.
        raise HwnnError(printed.removeprefix("HwnnError: ").strip())
    if status and "WasmtimeError: mmap failed" in printed:
        raise HwnnError(f"{tool} {_NO_ADDRESS_SPACE}")
    if status:
        raise ToolError(tool, printed)
    return printed


class _ToolHost:
    """A `hwnn._util.toolhost` process. Its `status` is the last job's, and None while one is unfinished."""

    idle: ClassVar[list["_ToolHost"]] = []

    def __init__(self) -> None:
        self.status: int | None = None
        command = [*_PYTHON, "-m", "hwnn._util.toolhost"]
        self._process: Any = subprocess.Popen(command, stdin=subprocess.PIPE, **_PIPED)

    @classmethod
    @contextmanager
    def borrowed(cls) -> Iterator["_ToolHost"]:
        """A host from the pool, or a new one. It returns to the pool unless its job was cut short."""
        host = cls._take_idle() or cls()
        try:
            host.status = None
            yield host
        finally:
            if host.status is None:
                host.stop()
            else:
                cls.idle.append(host)

    @classmethod
    def _take_idle(cls) -> "_ToolHost | None":
        with suppress(IndexError):
            while True:
                host = cls.idle.pop()
                if host._process.poll() is None:
                    return host
                host.stop()
        return None

    def run(self, *job: object) -> Iterator[str]:
        """The lines that the job prints."""
        token = secrets.token_hex()  # A design can print anything, but cannot guess this.
        with suppress(BrokenPipeError):
            print(json.dumps([*job, token]), file=self._process.stdin, flush=True)
        for line in self._process.stdout:
            text, ended, status = line.partition(token)
            if text:
                yield text
            if ended:
                self.status = int(status)
                return
        self.status = self._process.wait() or 1

    def stop(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()


@atexit.register
def stop_tools() -> None:
    """End the processes that wait for another job. The system then counts their time as this one's."""
    while _ToolHost.idle:
        _ToolHost.idle.pop().stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ToolHost.idle.clear)
