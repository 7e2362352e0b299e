"""Elaborates students' Amaranth files, in a separate process: `python -m hwnn.labs.elaborate JOBS RESULTS`.

JOBS is a JSON list of each file, its class and whether it is clocked. The file RESULTS gets, by task, whether
it succeeded and its RTLIL or its error. It is rewritten after each job, in case a later one never ends.
"""

import json
import runpy
import sys
import traceback
from pathlib import Path

from amaranth import ClockDomain, Fragment, Value
from amaranth.back import rtlil
from amaranth.hdl import CombinationalCycle
from amaranth.hdl._ir import PortDirection
from amaranth.lib.wiring import Out


def _rtlil(path: Path, class_name: str, clocked: bool) -> str:
    names = runpy.run_path(str(path), run_name=path.stem)
    if class_name not in names:
        raise NameError(f"there is no class {class_name}; keep the skeleton's name for it")
    design = names[class_name]()
    ports = []
    for name, member, value in design.signature.flatten(design):
        # An output that nothing drives yet would otherwise become an input.
        direction = PortDirection.Output if member.flow == Out else None
        ports.append(("_".join(map(str, name)), Value.cast(value), direction))
    fragment = Fragment.get(design, None)
    if clocked:
        if "sync" not in fragment.domains:
            fragment.add_domains(ClockDomain("sync"))
        ports += [("clk", fragment.domains["sync"].clk, None), ("rst", fragment.domains["sync"].rst, None)]
    return str(rtlil.convert(fragment, name=path.stem, ports=ports, emit_src=False))


def _described(error: BaseException, path: Path) -> str:
    """Describe an error, with the last line of the student's own code that led to it."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}: syntax error: {error.msg}"
    if isinstance(error, CombinationalCycle):
        steps = [line.strip() for line in str(error).splitlines()[1:]]
        return f"{path}: there is a combinational loop through {'; '.join(steps[:8])}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).parent == path.parent]
    location = f"{own[-1].filename}:{own[-1].lineno}" if own else path
    return f"{location}: {type(error).__name__}: {' '.join(str(error).split())}"


def _main(jobs: str, results: str) -> None:
    found = {}
    for file, class_name, clocked in json.loads(jobs):
        path = Path(file)
        sys.path.insert(0, str(path.parent))
        try:
            found[path.stem] = True, _rtlil(path, class_name, clocked)
        except BaseException as error:  # A student's code can fail, or exit, in any way.
            found[path.stem] = False, _described(error, path)
        Path(results).write_text(json.dumps(found))


if __name__ == "__main__":
    _main(*sys.argv[1:])
