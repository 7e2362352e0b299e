"""Answers in Amaranth or VHDL, as the Verilog that is checked and handed in."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from hwnn.errors import HwnnError
from hwnn.labs.answers import files_in, is_unedited, read_text, stamped
from hwnn.labs.task import Task, Variant
from hwnn.outputs import write_files
from hwnn.tools import ToolError, run_yosys
from hwnn.verify.reader import read_user_design
from hwnn.verify.sources import Sources
from hwnn.verify.vhdl.ghdl import MAX_SECONDS, require_ghdl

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
