"""VHDL as Verilog, through GHDL's synthesis."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from hwnn.errors import HwnnError, at
from hwnn.progress import step
from hwnn.verify.vhdl.mismatches import check_one_meaning
from hwnn.verify.vhdl.repairs import repaired

MAX_SECONDS = 60

_COMMENT = re.compile(r"--[^\n]*|/\*.*?\*/", re.DOTALL)
_ENTITY = re.compile(r"\bentity\s+(\w+)\s+is\b")
_INSTANCE = re.compile(r"\bcomponent\s+(\w+)|:\s*(?:entity\s+\w+\.(\w+)|(\w+)\s+(?:generic|port)\s+map)")
_UNHANDLED = re.compile(r"unhandled (?:\w+ ?)+: IIR_PREDEFINED_(\w+)")


def is_vhdl(path: Path) -> bool:
    return path.suffix.lower() in (".vhd", ".vhdl")


def require_ghdl(source: Path) -> None:
    if not shutil.which("ghdl"):
        raise HwnnError(f"{source}: VHDL needs GHDL, which is not on PATH; install it, or use Verilog")


@step("Running GHDL")
def vhdl_to_verilog(
    files: Sequence[Path], top: str | None, preferred_top: str | None, generics: Mapping[str, str]
) -> tuple[str, str]:
    """The top module's name and the Verilog. The top is `top`, `preferred_top`, or the only entity unused.

    VHDL that a simulator would run differently from that Verilog is an error.
    """
    require_ghdl(files[0])
    texts = {}
    for path in files:
        with at(path):
            texts[path] = path.read_text("latin-1")
    top = top or _only_top(texts, preferred_top)
    if top.startswith("-"):
        raise HwnnError(f"{files[0]}: there is no entity {top!r:.60}; give --top the name of one")
    settings = [f"-g{name}={value}" for name, value in generics.items()]
    with tempfile.TemporaryDirectory(prefix="hwnn-") as library:
        ghdl = _Ghdl(library, files)

        def netlist(form: str) -> str:
            # Only with the files on its command line does GHDL bind components to their entities.
            options = f"--out={form}", "--no-formal", "-Werror=binding", *settings
            return ghdl.run("--synth", *options, *ghdl.files, "-e", top)

        verilog = netlist("verilog")
        used = {
            name: path
            for name, path in ghdl.files.items()
            if f"/* {name}:" in verilog or top.lower() in _entities(texts[path])
        }
        ghdl.run("-i", *ghdl.files)
        tree = ghdl.run("--file-to-xml", *used)
        check_one_meaning(tree, {name: (path, texts[path]) for name, path in used.items()})
        with at(files[0]):
            return re.findall(r"^module (\S+)", verilog, re.MULTILINE)[-1], repaired(verilog, netlist)


def _entities(text: str) -> list[str]:
    return list(dict.fromkeys(_ENTITY.findall(_COMMENT.sub(" ", text).lower())))


def _only_top(texts: dict[Path, str], preferred: str | None) -> str:
    code = _COMMENT.sub(" ", "\n".join(texts.values())).lower()
    entities = _entities(code)
    if preferred and preferred.lower() in entities:
        return preferred
    used = {name for names in _INSTANCE.findall(code) for name in names}
    tops = [name for name in entities if name not in used]
    if len(tops) != 1:
        found = f"any of {', '.join(tops[:8])} could be the top" if tops else "there is no top entity"
        raise HwnnError(f"{next(iter(texts))}: {found}; choose one with --top")
    return str(tops[0])


class _Ghdl:
    """GHDL, with a work library of its own. `files` has the user's paths by the names that GHDL is given."""

    def __init__(self, library: str, files: Sequence[Path]) -> None:
        self._library = library
        self.files = {str(path.absolute()): path for path in files}

    def run(self, command: str, *arguments: str) -> str:
        """What it prints. It runs in the user's folder, where `file_open` looks."""
        first = next(iter(self.files.values()))
        line = [
            "ghdl",
            command,
            "--std=08",
            "-fsynopsys",
            "-frelaxed",
            f"--workdir={self._library}",
            *arguments,
        ]
        try:
            done = subprocess.run(
                line,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=MAX_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise HwnnError(
                f"{first}: GHDL had not finished in {MAX_SECONDS} s; check the design in parts"
            ) from None
        if not done.returncode:
            return done.stdout
        lines = [each for each in done.stderr.splitlines() if not re.search(r":(warning|note)\b", each)]
        message = next((each for each in lines if re.match(r".+:\d+:\d+:", each)), None)
        message = message or f"{first}: {' '.join(lines[:1]) or 'GHDL failed'}"
        for name, path in self.files.items():
            message = message.replace(name, str(path))
        raise HwnnError(_UNHANDLED.sub(_in_words, message))


def _in_words(unhandled: re.Match[str]) -> str:
    name = unhandled[1].lower().replace("_", " ").replace("absolute", "abs")
    return f"this version of GHDL cannot synthesise the operation `{name}`; write it another way"
