"""Finding a student's answer to a task, and translating one in Amaranth or VHDL to Verilog.

Only Verilog is checked and handed in. Every file that hwnn writes starts with a checksum of its text, so an
untouched skeleton or translation is never taken for the student's work.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hwnn._util.files import write_files
from hwnn._util.tools import ToolError, run_yosys
from hwnn.errors import HwnnError, at
from hwnn.labs.task import Task, Variant
from hwnn.verify.reader import read_user_design
from hwnn.verify.sources import Sources
from hwnn.verify.vhdl.ghdl import MAX_SECONDS, require_ghdl

MAX_FILE_BYTES = 2**24

_VERILOG = ".v", ".sv"
_VHDL = ".vhd", ".vhdl"
_RTLIL_TO_VERILOG = """
    design -reset; read_rtlil {0}.il
    proc -norom; memory_collect; opt_clean
    write_verilog -noattr {0}.v
"""
_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_COMMENT_MARKS = {".py": "#", ".vhd": "--", ".vhdl": "--"}
_DECLARED = re.compile(r"\b(?:module|package|interface)\s+(?:automatic\s+)?(\w+)")


class _Translation(NamedTuple):
    """`text` is Verilog if the translation `succeeded`, and otherwise the error."""

    succeeded: bool
    text: str


def _files_in(folder: Path, *suffixes: str) -> list[Path]:
    with at(folder):
        found = sorted(path for path in folder.iterdir() if path.suffix.lower() in suffixes)
    return [path for path in found if path.is_file() and not path.name.startswith(".")]


def read_text(path: Path) -> str:
    """Read a student's file, of at most `MAX_FILE_BYTES`. Bytes that are not UTF-8 are replaced."""
    with at(path):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise HwnnError(f"the file is larger than the limit of {MAX_FILE_BYTES >> 20} MB")
        return path.read_text("utf-8-sig", "replace")


def stamped(text: str, command: str, suffix: str = ".v") -> str:
    """Prefix the checksum by which any version of hwnn, on any machine, knows an unedited file."""
    digest = hashlib.sha256("".join(text.split()).encode()).hexdigest()[:16]
    comment = _COMMENT_MARKS.get(suffix.lower(), "//")
    return f"{comment} First written by hwnn lab {command} ({digest}).\n{text}"


def is_unedited(path: Path, command: str) -> bool:
    """Whether the file is as `hwnn lab COMMAND` wrote it."""
    text = read_text(path)
    return text == stamped(text.partition("\n")[2], command, path.suffix)


def answer_files(name: str, folder: Path) -> list[Path]:
    """Return the file that has the module `name`, after those that it depends on, or none if there is none.

    A testbench, or an error in another task's file, thus does no harm. Unedited skeletons are ignored.
    """
    texts = {
        path: _COMMENT.sub(" ", read_text(path))
        for path in _files_in(folder, *_VERILOG)
        if not is_unedited(path, "new")
    }
    declared = {path: set(_DECLARED.findall(text)) for path, text in texts.items()}

    def file_of(module: str) -> list[Path]:
        named = [path for path in texts if path.stem.lower() == module.lower()]
        declaring = [path for path in texts if module in declared[path]]
        found = [path for path in declaring if path in named] or declaring or named
        if len(found) > 1:
            raise HwnnError(f"both {found[0].name} and {found[1].name} have the module {module}; keep one")
        return found

    chosen = file_of(name)
    if not chosen:
        return []
    modules = set().union(*declared.values())
    for path in chosen:  # The list grows as dependencies are found.
        for module in sorted(modules.intersection(re.findall(r"\w+", texts[path]))):
            is_used = re.search(rf"\b{module}(?:\s*(?:#|::)|\s+\w+\s*[(\[])", texts[path])
            if is_used and not any(module in declared[other] for other in chosen):
                chosen += file_of(module)
    macros = [path for path in texts if not declared[path] and "`define" in texts[path]]
    included = set(re.findall(r'`include\s*"(?:\./)?([^"]+)"', "".join(texts[path] for path in chosen)))
    return [path for path in dict.fromkeys([*macros, *reversed(chosen)]) if path.name not in included]


def translate(variant: Variant, folder: Path) -> tuple[list[Path], dict[str, str]]:
    """Write NAME.v for each task answered in another language. Returns those files, and errors by task."""
    errors = {}
    sources = {}
    for task in variant.tasks:
        try:
            source = _other_language_answer(task, folder)
        except HwnnError as error:
            errors[task.name] = str(error)
            continue
        if source:
            sources[task.name] = source
    in_python = [
        task for task in variant.tasks if task.name in sources and sources[task.name].suffix == ".py"
    ]
    translations = _from_amaranth(in_python, folder) if in_python else {}
    translations |= {name: _from_vhdl(source) for name, source in sources.items() if name not in translations}
    files = {}
    for name, (succeeded, text) in translations.items():
        if succeeded:
            warning = f"// Edit {sources[name].name}, and not this file."
            files[folder / f"{name}.v"] = stamped(f"{warning}\n{text}", "check")
        else:
            errors[name] = text
    write_files(files, "answer", force=True)  # `_other_language_answer` found no edits in them.
    return list(files), errors


def _other_language_answer(task: Task, folder: Path) -> Path | None:
    """Return the task's answer, unless it is in Verilog. Raises `HwnnError` if there are several."""
    named = [path for path in _files_in(folder, *_VERILOG, ".py", *_VHDL) if path.stem == task.name]
    answers = [path for path in named if not (is_unedited(path, "new") or is_unedited(path, "check"))]
    if len(answers) > 1:
        raise HwnnError(f"both {answers[0]} and {answers[1]} hold your work; move one out of the folder")
    return answers[0] if answers and answers[0].suffix.lower() not in _VERILOG else None


def _from_vhdl(source: Path) -> _Translation:
    """Synthesise the entity that has the file's name."""
    require_ghdl(source)
    # A skeleton would hide the student's own entity of that name.
    files = [path for path in _files_in(source.parent, *_VHDL) if not is_unedited(path, "new")]
    try:
        vhdl = Sources.of_files(sorted(files, key=lambda path: path != source), top=source.stem)
        verilog = read_user_design(vhdl).sources
    except HwnnError as error:
        return _Translation(False, str(error))
    return _Translation(True, verilog.contents[verilog.roots[0]].decode())


def _from_amaranth(tasks: list[Task], folder: Path) -> dict[str, _Translation]:
    """Elaborate all the tasks in one run of Python and one of Yosys, as starting those takes most time."""
    absolute = folder.resolve()
    jobs = json.dumps([(str(absolute / f"{task.name}.py"), task.class_name, task.clocked) for task in tasks])
    with tempfile.TemporaryDirectory(prefix="hwnn-") as temporary:
        results_file = Path(temporary, "results.json")
        results_file.write_text("{}")
        command = [sys.executable, "-B", "-P", "-m", "hwnn.labs.elaborate", jobs, str(results_file)]
        with suppress(subprocess.TimeoutExpired):  # What a student prints goes to standard error.
            subprocess.run(command, cwd=absolute, stdin=subprocess.DEVNULL, stdout=2, timeout=MAX_SECONDS)
        results = json.loads(results_file.read_text())
        failures = {}
        for task in tasks:
            unfinished = f"{folder / task.name}.py: Python stopped, or had not finished in {MAX_SECONDS} s"
            succeeded, text = results.get(task.name, (False, unfinished))
            if succeeded:
                Path(temporary, f"{task.name}.il").write_text(text, "utf-8", newline="\n")
            else:
                prefix = str(folder / "_")[:-1]  # The folder as the user spelt it, which is empty for ".".
                failures[task.name] = _Translation(False, text.replace(f"{absolute}{os.sep}", prefix))
        names = [task.name for task in tasks if task.name not in failures]
        if names:
            try:
                run_yosys("".join(map(_RTLIL_TO_VERILOG.format, names)), Path(temporary))
            except ToolError as error:
                return failures | dict.fromkeys(names, _Translation(False, error.first_error))
        return failures | {
            name: _Translation(True, read_text(Path(temporary, f"{name}.v"))) for name in names
        }
