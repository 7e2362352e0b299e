"""Grades one submission: `python -m hwnn.labs.grading.worker FOLDER`, which holds the job.

It prints a line after each step, so that the steps before one that never ends are kept.

The sizes of designs on an iCE40, from Yosys alone.
"""

import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from hwnn._util.tools import run_yosys
from hwnn.errors import HwnnError
from hwnn.fpga.devices import TOOLCHAINS
from hwnn.fpga.netlist import FLATTEN, MappedNetlist
from hwnn.labs.answers import answer_files
from hwnn.labs.checking import failed, mark
from hwnn.labs.course import find_lab
from hwnn.labs.grading.marks import Note, Size, TaskGrade
from hwnn.labs.grading.resource_limits import end_with_parent
from hwnn.labs.grading.submission import Submission
from hwnn.labs.task import Task
from hwnn.spec.file import loads
from hwnn.verify.netlist.export import yosys_json
from hwnn.verify.netlist.model import decode_modules
from hwnn.verify.reader import read_user_design
from hwnn.verify.sources import Sources

_ICE40 = TOOLCHAINS["ice40"]
# Past so many cells, hwnn's own designs are slow to map, and its count of them is close.
_MOST_MAPPED = 150
# The first and last parts of synth_ice40 want a single top, so they are spelt out. ABC's usual script
# also looks for equal nodes with a SAT solver, which takes seconds on a multiplier.
_MAP = f"""
    read_verilog -D ICE40_HX -lib -specify +/ice40/cells_sim.v
    scratchpad -set abc9.script "+&sweep;&dc2;&if,-W,250"
    synth_ice40 -run flatten:check
    blackbox =A:whitebox; {FLATTEN}
    json -o mapped.json top*
"""


def beside_references(answers: Sequence[tuple[Task, Sources]]) -> list[tuple[Size, Size]]:
    """The size of each answer, and of hwnn's own design for its task."""
    estimates = [_estimate(task) for task, _ in answers]
    designs = []
    for (task, sources), estimate in zip(answers, estimates, strict=True):
        designs.append((sources, task.name))
        if not estimate:
            designs.append((Sources.of_text(task.reference_verilog()), task.name))
    sizes = iter(sizes_of(designs))
    return [(next(sizes), estimate or next(sizes)) for estimate in estimates]


def _estimate(task: Task) -> Size | None:
    """The compiler's count, where it can stand in for synthesis. That would make multipliers of logic."""
    cost = task.reference_core.resources
    return Size(cost.cells, cost.rams) if cost.cells > _MOST_MAPPED and not cost.dsps else None


def sizes_of(designs: Sequence[tuple[Sources, str]]) -> list[Size]:
    """Of each named module, or else of its sources' top one. They share the work on Yosys's libraries."""
    with tempfile.TemporaryDirectory(prefix="hwnn-") as temporary:
        folder, script = Path(temporary), []
        for index, (sources, name) in enumerate(designs):
            design = read_user_design(replace(sources, is_users=True), name)
            (folder / f"{index}.json").write_bytes(yosys_json(design))
            script += [
                f"read_json {index}.json",
                "hierarchy -top top",
                "flatten",
                f"design -stash design{index}",
            ]
        script += [f"design -import design{index} -as top{index}" for index in range(len(designs))]
        (folder / "map.ys").write_text("\n".join([*script, _MAP]))
        run_yosys("script map.ys", folder)
        modules = decode_modules((folder / "mapped.json").read_bytes())
    netlists = [MappedNetlist(modules[f"top{index}"]) for index in range(len(designs))]
    return [Size(_logic_cells(each), len(each.cells(_ICE40.rams))) for each in netlists]


def _logic_cells(netlist: MappedNetlist) -> int:
    """A cell holds a LUT, a carry on the LUT's middle inputs, and a flip-flop if the LUT feeds only that."""
    luts, carries, registers = (
        [cell.connections for cell in netlist.cells(pattern)]
        for pattern in ("SB_LUT4", "SB_CARRY", _ICE40.flip_flops)
    )
    ports = [port.bits for port in netlist.module.ports.values()]
    pins = [nets for cell in netlist.cells(".*") for nets in cell.connections.values()]
    uses = Counter(net for nets in [*ports, *pins] for net in nets)
    private = {lut["O"][0] for lut in luts if uses[lut["O"][0]] == 2}
    lone_carries = Counter((*each["I0"], *each["I1"]) for each in carries)
    lone_carries -= Counter((*each["I1"], *each["I2"]) for each in luts)
    return len(luts) + lone_carries.total() + sum(each["D"][0] not in private for each in registers)


JOB = "job.json"
_MAX_MESSAGE = 2000


@dataclass(frozen=True)
class GradingJob:
    """An instructor's own lab has its `network`'s text. An earlier process may have `done` some tasks."""

    lab: str
    network: str | None
    student: str
    submission: bytes
    seed: int
    cells: bool
    done: tuple[TaskGrade, ...] = ()


@dataclass(frozen=True)
class Progress:
    """All that is known so far."""

    notes: list[Note]
    tasks: list[TaskGrade]


def _steps(job: GradingJob, copy: Path) -> Iterator[Progress]:
    variant = find_lab(loads(job.network) if job.network else job.lab).variant(job.student)
    submission, grades = Submission(variant, Path(os.fsdecode(job.submission)), copy), list(job.done)
    yield (progress := Progress(submission.notes, grades))
    for task in variant.tasks[len(grades) :]:
        try:
            result = mark(variant, task, submission.folder(task.name), job.seed)
        except HwnnError as error:
            result = failed(task, str(error))
        message = result.message.replace(f"{copy}{os.sep}", "")[:_MAX_MESSAGE]
        grades.append(TaskGrade(replace(result, message=message)))
        yield progress
    passed = {index: task for index, task in enumerate(variant.tasks) if grades[index].result.passed}
    if passed and job.cells:
        answers = [(task, _sources(task, submission)) for task in passed.values()]
        for index, sizes in zip(passed, beside_references(answers), strict=True):
            grades[index] = TaskGrade(grades[index].result, *sizes)
        yield progress


def _sources(task: Task, submission: Submission) -> Sources:
    folder = submission.folder(task.name)
    return Sources.of_files(answer_files(task.name, folder), within=folder)


def _main(folder: Path) -> None:
    end_with_parent()
    for step in _steps(msgspec.json.decode((folder / JOB).read_bytes(), type=GradingJob), folder / "copy"):
        sys.stdout.buffer.write(msgspec.json.encode(step) + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
