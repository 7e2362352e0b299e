"""Running GHDL on a user's files."""

import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from hwnn.errors import HwnnError

MAX_SECONDS = 60
# A simulation that takes longer gives the cycles that it has finished.
_SIMULATION_SECONDS = 10

_UNHANDLED = re.compile(r"unhandled (?:\w+ ?)+: IIR_PREDEFINED_(\w+)")
_COMMENT = re.compile(r"--[^\n]*|/\*.*?\*/", re.DOTALL)


def require_ghdl(source: Path) -> None:
    if not shutil.which("ghdl"):
        raise HwnnError(f"{source}: VHDL needs GHDL, which is not on PATH; install it, or use Verilog")


def without_comments(text: str) -> str:
    return _COMMENT.sub(" ", text)


class Ghdl:
    """GHDL, with a work library in the folder `library`. It runs in the user's, where `file_open` looks.

    `files` has the user's paths by the names that GHDL is given.
    """

    def __init__(self, library: Path, files: Sequence[Path], top: str, generics: Mapping[str, str]) -> None:
        if top.startswith("-"):
            raise HwnnError(f"{files[0]}: there is no entity {top!r:.60}; give --top the name of one")
        self.files = {str(path.absolute()): path for path in files}
        self.top = top
        self._first = files[0]
        self._library = library
        self._generics = [f"-g{name}={value}" for name, value in generics.items()]

    def netlist(self, form: str) -> str:
        """The synthesised design as `verilog`, `raw-vhdl` or a `dump`."""
        # Only with the files on its command line does GHDL bind components to their entities.
        options = f"--out={form}", "--no-formal", "-Werror=binding", *self._generics
        return self._run("--synth", *options, *self.files, "-e", self.top)

    def syntax_tree(self, names: Sequence[str]) -> str:
        """The XML of these files, and of all that they use."""
        self._run("-i", *self.files)
        return self._run("--file-to-xml", *names)

    def simulate(self, bench: str, name: str) -> str:
        """What the entity `name` in the text `bench` prints, up to any error at run time."""
        path = self._library / "bench.vhd"
        path.write_text(bench, "latin-1")
        self._run("-i", str(path))
        self._run("-m", name, folder=self._library)
        options = *self._generics, "--assert-level=none", "--ieee-asserts=disable"
        program = self._library / name  # GHDL's mcode back end makes none.
        line = [str(program)] if program.exists() else self._command("-r", name)
        try:
            printed = _execute([*line, *options], _SIMULATION_SECONDS).stdout
        except subprocess.TimeoutExpired as expired:
            printed = expired.stdout or b""
        return printed.decode("latin-1")

    def _command(self, command: str, *arguments: str) -> list[str]:
        options = "--std=08", "-fsynopsys", "-frelaxed", f"--workdir={self._library}"
        return ["ghdl", command, *options, *arguments]

    def _run(self, command: str, *arguments: str, folder: Path | None = None) -> str:
        try:
            done = _execute(self._command(command, *arguments), MAX_SECONDS, folder)
        except subprocess.TimeoutExpired:
            raise HwnnError(
                f"{self._first}: GHDL had not finished in {MAX_SECONDS} s; check the design in parts"
            ) from None
        if done.returncode:
            raise HwnnError(self._message(done.stderr.decode(errors="replace"), done.stdout))
        return done.stdout.decode(errors="replace").replace("\r\n", "\n")

    def _message(self, errors: str, output: bytes) -> str:
        lines = errors.splitlines()
        messages = [each for each in lines if re.match(r"\S.*?:\d+:\d+:(?!\s*(warning|note)\b)", each)]
        unhandled = re.search(r"cannot handle IIR_KIND_(\w+) \((.*)\)", errors)
        if messages:
            message = messages[0]
        elif unhandled:
            construct = unhandled[1].lower().replace("_", " ")
            message = f"{unhandled[2]}: this version of GHDL cannot synthesise this {construct}; rewrite it"
        elif b"GHDL Bug occurred" in output or "GHDL Bug occurred" in errors or not lines:
            message = f"{self._first}: GHDL crashed on this design; use a newer GHDL, or simplify its slices"
        else:
            message = f"{self._first}: {lines[-1]}"
        for name, path in self.files.items():
            message = message.replace(name, str(path))
        if "is not bound" in message:
            message += "; give the file that holds its entity too"
        return _UNHANDLED.sub(_in_words, message)


def _execute(
    line: list[str], seconds: float, folder: Path | None = None
) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(line, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds)


def _in_words(unhandled: re.Match[str]) -> str:
    name = unhandled[1].lower().replace("_", " ").replace("absolute", "abs")
    return f"this version of GHDL cannot synthesise the operation `{name}`; write it another way"
