"""Answers in Amaranth or VHDL, as the Verilog that is checked and handed in.

Which of a folder's Verilog files make up the answer to a task.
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

from hwnn._util.files import write_files
from hwnn._util.tools import ToolError, run_yosys
from hwnn.errors import HwnnError, at
from hwnn.labs.task import Task, Variant
from hwnn.verify.reader import read_user_design
from hwnn.verify.sources import Sources
from hwnn.verify.vhdl.ghdl import MAX_SECONDS, require_ghdl

MAX_FILE_BYTES = 2**24

_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_COMMENT_MARKS = {".py": "#", ".vhd": "--", ".vhdl": "--"}
_DECLARED = re.compile(r"\b(?:module|package|interface)\s+(?:automatic\s+)?(\w+)")


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    with at(folder):
        found = sorted(each for each in folder.iterdir() if each.suffix.lower() in suffixes)
    return [each for each in found if each.is_file() and not each.name.startswith(".")]


def read_text(path: Path) -> str:
    with at(path):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise HwnnError(f"the file is larger than the limit of {MAX_FILE_BYTES >> 20} MB")
        return path.read_text("utf-8-sig", "replace")


def stamped(text: str, command: str, suffix: str = ".v") -> str:
    """A first line by which an unedited file is known, on any machine and to any version of hwnn."""
    digest = hashlib.sha256("".join(text.split()).encode()).hexdigest()[:16]
    return (
        f"{_COMMENT_MARKS.get(suffix.lower(), '//')} First written by hwnn lab {command} ({digest}).\n{text}"
    )


def is_unedited(path: Path, command: str) -> bool:
    """Whether the file is as `hwnn lab COMMAND` wrote it."""
    text = read_text(path)
    return text == stamped(text.partition("\n")[2], command, path.suffix)


def answer_files(name: str, folder: Path) -> list[Path]:
    """The file with the module `name`, after those with what it uses; none if there is no such module.

    So a test bench, or a slip in another task's file, does no harm. Unedited skeletons count for nothing.
    """
    texts = {
        path: _COMMENT.sub(" ", read_text(path))
        for path in files_in(folder, ".v", ".sv")
        if not is_unedited(path, "new")
    }
    declared = {path: set(_DECLARED.findall(text)) for path, text in texts.items()}

    def home(module: str) -> Path | None:
        named = [path for path in texts if path.stem.lower() == module.lower()]
        homes = [path for path in texts if module in declared[path]]
        homes = [path for path in homes if path in named] or homes or named
        if len(homes) > 1:
            raise HwnnError(f"both {homes[0].name} and {homes[1].name} have the module {module}; keep one")
        return homes[0] if homes else None

    if not (top := home(name)):
        return []
    chosen, known = [top], set().union(*declared.values())
    for path in chosen:
        for module in sorted(known.intersection(re.findall(r"\w+", texts[path]))):
            is_used = re.search(rf"\b{module}(?:\s*(?:#|::)|\s+\w+\s*[(\[])", texts[path])
            if is_used and not any(module in declared[each] for each in chosen):
                chosen += filter(None, [home(module)])
    macros = [path for path in texts if not declared[path] and "`define" in texts[path]]
    included = set(re.findall(r'`include\s*"(?:\./)?([^"]+)"', "".join(texts[path] for path in chosen)))
    return [path for path in dict.fromkeys([*macros, *reversed(chosen)]) if path.name not in included]


_SCRIPT = """
    design -reset; read_rtlil {0}.il
    proc -norom; memory_collect; opt_clean
    write_verilog -noattr {0}.v
"""


def translate(variant: Variant, folder: Path) -> tuple[list[Path], dict[str, str]]:
    """Write NAME.v for each task answered in another language. Gives the files, and errors by task."""
    errors, sources = {}, {}
    for task in variant.tasks:
        try:
            if source := _source(task, folder):
                sources[task.name] = source
        except HwnnError as error:
            errors[task.name] = str(error)
    in_python = [task for task in variant.tasks if sources.get(task.name, folder).suffix == ".py"]
    made = _from_amaranth(in_python, folder) if in_python else {}
    made |= {name: _from_vhdl(source) for name, source in sources.items() if name not in made}
    files = {}
    for name, (is_made, text) in made.items():
        if is_made:
            files[folder / f"{name}.v"] = stamped(
                f"// Edit {sources[name].name}, and not this file.\n{text}", "check"
            )
        else:
            errors[name] = text
    write_files(files, "answer", force=True)  # `_source` has seen that these hold no one's work.
    return list(files), errors


def _source(task: Task, folder: Path) -> Path | None:
    """The task's answer, unless it is in Verilog."""
    named = [each for each in files_in(folder, ".v", ".sv", ".py", ".vhd", ".vhdl") if each.stem == task.name]
    answers = [each for each in named if not (is_unedited(each, "new") or is_unedited(each, "check"))]
    if len(answers) > 1:
        raise HwnnError(f"both {answers[0]} and {answers[1]} hold your work; move one out of the folder")
    return answers[0] if answers and answers[0].suffix.lower() not in (".v", ".sv") else None


def _from_vhdl(source: Path) -> tuple[bool, str]:
    """Whether the entity of the file's name could be synthesised, and its Verilog or else the error."""
    require_ghdl(source)
    # A skeleton would hide the student's own entity of that name.
    files = [each for each in files_in(source.parent, ".vhd", ".vhdl") if not is_unedited(each, "new")]
    try:
        given = Sources.of_files(sorted(files, key=lambda each: each != source), top=source.stem)
        made = read_user_design(given).sources
    except HwnnError as error:
        return False, str(error)
    return True, made.contents[made.roots[0]].decode()


def _from_amaranth(tasks: list[Task], folder: Path) -> dict[str, tuple[bool, str]]:
    """All share one run of Python and one of Yosys, as those take most of the time."""
    home = folder.resolve()
    jobs = json.dumps([(str(home / f"{task.name}.py"), task.class_name, task.clocked) for task in tasks])
    with tempfile.TemporaryDirectory(prefix="hwnn-") as temporary:
        results = Path(temporary, "results.json")
        results.write_text("{}")
        command = [sys.executable, "-B", "-P", "-m", "hwnn.labs.elaborate", jobs, str(results)]
        with suppress(subprocess.TimeoutExpired):  # What a student prints goes to standard error.
            subprocess.run(command, cwd=home, stdin=subprocess.DEVNULL, stdout=2, timeout=MAX_SECONDS)
        found = json.loads(results.read_text())
        made = {}
        for task in tasks:
            unfinished = f"{folder / task.name}.py: Python stopped, or had not finished in {MAX_SECONDS} s"
            is_made, text = found.get(task.name, (False, unfinished))
            if is_made:
                Path(temporary, f"{task.name}.il").write_text(text, "utf-8", newline="\n")
            else:
                made[task.name] = False, text.replace(f"{home}{os.sep}", str(folder / "_")[:-1])
        if names := [task.name for task in tasks if task.name not in made]:
            try:
                run_yosys("".join(map(_SCRIPT.format, names)), Path(temporary))
            except ToolError as error:
                return made | dict.fromkeys(names, (False, error.first_error))
        return made | {name: (True, read_text(Path(temporary, f"{name}.v"))) for name in names}
