"""`grade_lab`: from a folder of submissions to a table of marks and a feedback page for each student."""

import hashlib
import logging
import os
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path

import msgspec

from hwnn._util.files import StrPath, check_not_input, check_replaceable, write_files
from hwnn._util.progress import step
from hwnn._util.tools import core_count, run_yosys
from hwnn.errors import HwnnError, check_seed
from hwnn.labs.checking import failed
from hwnn.labs.course import find_lab
from hwnn.labs.grading.marks import Grade, Gradebook, GradingNote, MarksTable, TaskGrade, feedback_page
from hwnn.labs.grading.resource_limits import ProcessResult, ResourceLimits, run_capped
from hwnn.labs.grading.submission import list_submissions, student_ids
from hwnn.labs.grading.worker import JOB, GradingJob, WorkerProgress
from hwnn.labs.task import Lab, Task
from hwnn.spec import Network
from hwnn.spec.base import whole
from hwnn.spec.file import dumps

log = logging.getLogger(__name__)

_KIND = "grade"
_NOT_GRADED = "not graded"
_MAX_NAME_BYTES = 250


@step("Grading")
def grade_lab(
    lab: StrPath | Network,
    submissions: StrPath,
    output: StrPath,
    *,
    seed: int = 0,
    id_pattern: str | None = None,
    cells: bool = True,
    seconds: float = 20,
    megabytes: int = 2048,
    jobs: int | None = None,
    force: bool = False,
) -> Gradebook:
    """Grade each folder in `submissions` as the work of the student whose id is its name.

    Parameters
    ----------
    lab : str, path or Network
        What `new_lab` was given.
    submissions : path
        The folder that holds a folder for each student.
    output : path
        A folder for marks.csv and feedback/, or the CSV file. Students who were graded there before, and are
        not in `submissions`, keep their rows and pages.
    seed : int
        Seeds the hidden test vectors, together with each student's id.
    id_pattern : str, optional
        A regular expression that finds the id in a folder's name: its first group, or else its whole match.
    cells : bool
        Count the logic cells of each answer that passes. This takes most of the time.
    seconds, megabytes
        The limits on each task's processor time and memory.
    jobs : int, optional
        The number of students to grade at once. The default is one per core.
    force : bool
        Replace files, and rows of the table, that would otherwise be refused.

    Returns
    -------
    Gradebook
    """
    check_seed(seed)
    if not (isinstance(seconds, Real) and 0 < seconds < 1e6):
        raise HwnnError(f"seconds is {seconds!r:.40}; give a number above 0 and under a million")
    limits = ResourceLimits(seconds, whole("megabytes", megabytes, 1))
    jobs = core_count() if jobs is None else whole("jobs", jobs, 1)
    chosen = find_lab(lab)
    tasks = chosen.variant("anyone").tasks
    names = [task.name for task in tasks]
    out_of = sum(task.marks for task in tasks)
    folders, ignored = list_submissions(Path(submissions), names)
    ids = student_ids(folders, id_pattern)
    csv_file, feedback = _output_paths(Path(output), Path(submissions))
    # A folder whose name is too long for a file gets no page.
    pages = {
        folder: feedback / f"{folder.name}.html"
        for folder in folders
        if len(os.fsencode(folder.name)) <= _MAX_NAME_BYTES
    }
    check_not_input(csv_file, lab)
    check_replaceable([csv_file, *pages.values()], _KIND, force=force)
    table = MarksTable(csv_file, names, out_of, force)
    table.read()  # Another lab's table is refused before any grading.
    with tempfile.TemporaryDirectory() as temporary:
        run_yosys("design -reset", Path(temporary))  # Its first run compiles it, on no student's time.

    work = [
        partial(_grade, chosen, folder, student, seed, cells, limits)
        for folder, student in zip(folders, ids, strict=True)
    ]
    grades = _in_parallel(work, jobs)
    noted = tuple(_with_repeats_noted(grades, folders))
    book = Gradebook(chosen.name, out_of, noted, tuple(ignored), csv_file, feedback)
    files = {
        pages[folder]: feedback_page(grade, chosen.title, out_of)
        for folder, grade in zip(folders, grades, strict=True)
        if folder in pages
    }
    write_files({**files, csv_file: partial(table.merged, book.grades)}, _KIND, force=force)
    return book


def _output_paths(output: Path, submissions: Path) -> tuple[Path, Path]:
    if output.resolve().is_relative_to(submissions.resolve()):
        raise HwnnError(f"{output} is among the submissions; choose a place outside {submissions}")
    if output.suffix.lower() == ".csv":
        return output, output.with_name(f"{output.stem}_feedback")
    return output / "marks.csv", output / "feedback"


def _grade(
    lab: Lab,
    folder: Path,
    student: str,
    seed: int,
    cells: bool,
    limits: ResourceLimits,
    cancel: threading.Event,
) -> Grade:
    try:
        variant = lab.variant(student)
    except HwnnError as error:
        return _ungraded(ascii(student)[1:-1], f"Rename the folder: {error}.")
    if folder.is_symlink():
        return _ungraded(variant.student, "The folder is a link, which grading never follows.")
    # The seed is hashed, so that neither `lab check --seed` nor another's feedback shows these vectors.
    digest = hashlib.sha256(f"{seed}/{variant.student.casefold()}".encode()).digest()
    network = dumps(lab.source) if lab.source else None
    hidden_seed = int.from_bytes(digest[:7])
    job = GradingJob(lab.name, network, variant.student, os.fsencode(folder.absolute()), hidden_seed, cells)
    return grade_student(job, variant.tasks, limits, cancel)


def _with_repeats_noted(grades: Sequence[Grade], folders: Sequence[Path]) -> Iterator[Grade]:
    """Flag folders that share an id, whose two rows would otherwise go unnoticed."""
    counts = Counter(grade.student.casefold() for grade in grades)
    for grade, folder in zip(grades, folders, strict=True):
        note = GradingNote("same id", f"This is the folder {folder.name!r}. Another has the same id.")
        yield replace(grade, notes=(*grade.notes, note)) if counts[grade.student.casefold()] > 1 else grade


def _in_parallel(work: Sequence[Callable[[threading.Event], Grade]], jobs: int) -> list[Grade]:
    cancel = threading.Event()
    pool = ThreadPoolExecutor(jobs, "hwnn-grade")
    try:
        futures = [pool.submit(function, cancel) for function in work]
        for count, future in enumerate(as_completed(futures), 1):
            log.info("Graded %d of %d: %s", count, len(work), future.result().student)
        return [future.result() for future in futures]
    finally:
        cancel.set()
        pool.shutdown(cancel_futures=True)


def _ungraded(student: str, reason: str) -> Grade:
    return Grade(student, None, (), (GradingNote(_NOT_GRADED, reason),))


def grade_student(
    job: GradingJob, tasks: Sequence[Task], limits: ResourceLimits, cancel: threading.Event
) -> Grade:
    """Run a student's job. If a task ends its process, only that task fails: a new one takes the rest."""
    grades: list[TaskGrade] = []
    notes: list[GradingNote] = []
    while not cancel.is_set():
        outcome = _run(replace(job, done=tuple(grades)), limits, cancel)
        if not outcome.lines:
            return _ungraded(job.student, f"The folder could not be read: {_cause(outcome)}.")
        progress = msgspec.json.decode(outcome.lines[-1], type=WorkerProgress)
        grades = progress.tasks
        notes += progress.notes
        if len(grades) == len(tasks):
            if job.cells and any(grade.result.passed and not grade.size for grade in grades):
                notes.append(GradingNote("no cell count", f"The cells were not counted: {_cause(outcome)}."))
            break
        task = tasks[len(grades)]
        message = f"the check was stopped: {_cause(outcome)}"
        notes.append(
            GradingNote("over a cap" if outcome.exceeded else _NOT_GRADED, f"For {task.name}, {message}.")
        )
        if outcome.exceeded:
            message += "; look for a loop that never ends, or a huge array"
        grades.append(TaskGrade(failed(task, message)))
    # A crash is no verdict, so the instructor gets an empty cell and not a zero.
    is_complete = all(note.kind != _NOT_GRADED for note in notes)
    marks = sum(grade.result.marks for grade in grades) if is_complete else None
    return Grade(job.student, marks, tuple(grades), tuple(dict.fromkeys(notes)))


def _run(job: GradingJob, limits: ResourceLimits, cancel: threading.Event) -> ProcessResult:
    with tempfile.TemporaryDirectory(prefix="hwnn-", ignore_cleanup_errors=True) as folder:
        Path(folder, JOB).write_bytes(msgspec.json.encode(job))
        # With -P, nothing is imported from the working folder, which may be a student's.
        command = [sys.executable, "-P", "-m", "hwnn.labs.grading.worker", folder]
        return run_capped(command, Path(folder), limits, cancel)


def _cause(outcome: ProcessResult) -> str:
    if outcome.exceeded:
        return f"it took over {outcome.exceeded}"
    return "".join(outcome.errors.strip().splitlines()[-1:])[:500] or "its process was killed"
