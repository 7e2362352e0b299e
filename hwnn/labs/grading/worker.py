"""The process that grades one submission: `python -m hwnn.labs.grading.worker FOLDER`, which holds the job.

It prints its progress as a line of JSON after each step, so that a step that never ends loses no earlier
one. Last, it counts the logic cells of the answers that passed.
"""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from hwnn.errors import HwnnError
from hwnn.labs.answers import answer_files
from hwnn.labs.checking import failed, mark
from hwnn.labs.course import find_lab
from hwnn.labs.grading.marks import GradingNote, TaskGrade
from hwnn.labs.grading.resource_limits import end_with_parent
from hwnn.labs.grading.submission import Submission
from hwnn.labs.task import Task
from hwnn.spec.file import loads
from hwnn.verify.sources import Sources

JOB = "job.json"

_MAX_MESSAGE = 2000


@dataclass(frozen=True)
class GradingJob:
    """What a worker is to do.

    Attributes
    ----------
    lab : str
        The lab's name.
    network : str or None
        The text of the network file, if the lab is an instructor's own.
    student : str
    submission : bytes
        The path of the student's folder, as `os.fsencode` gives it.
    seed : int
        Seeds the test vectors.
    cells : bool
        Whether to count logic cells.
    done : tuple of TaskGrade
        The first tasks, if an earlier process graded them.
    """

    lab: str
    network: str | None
    student: str
    submission: bytes
    seed: int
    cells: bool
    done: tuple[TaskGrade, ...] = ()


@dataclass(frozen=True)
class WorkerProgress:
    """All that a worker has found so far."""

    notes: list[GradingNote]
    tasks: list[TaskGrade]


def _steps(job: GradingJob, copy: Path) -> Iterator[WorkerProgress]:
    variant = find_lab(loads(job.network) if job.network else job.lab).variant(job.student)
    submission = Submission(variant, Path(os.fsdecode(job.submission)), copy)
    grades = list(job.done)
    progress = WorkerProgress(submission.notes, grades)  # It shares both lists, and so stays up to date.
    yield progress
    for task in variant.tasks[len(grades) :]:
        try:
            result = mark(task, submission.folder(task.name), job.seed)
        except HwnnError as error:
            result = failed(task, str(error))
        message = result.message.replace(f"{copy}{os.sep}", "")[:_MAX_MESSAGE]
        grades.append(TaskGrade(replace(result, message=message)))
        yield progress
    passed = {index: task for index, task in enumerate(variant.tasks) if grades[index].result.passed}
    if passed and job.cells:
        from hwnn.labs.grading.cell_counts import sizes_with_references  # This loads Amaranth.

        answers = [(task, _sources(task, submission)) for task in passed.values()]
        for index, sizes in zip(passed, sizes_with_references(answers), strict=True):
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
