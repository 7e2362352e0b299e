"""A folder of submissions to a table of marks and a page for each student.

One student's grade, from as many capped processes as it takes.
"""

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
from itertools import compress
from numbers import Real
from pathlib import Path

import msgspec

from hwnn._util.files import StrPath, check_not_input, check_replaceable, write_files
from hwnn._util.progress import step
from hwnn._util.tools import core_count, run_yosys
from hwnn.errors import HwnnError, check_seed
from hwnn.labs.checking import failed
from hwnn.labs.course import find_lab
from hwnn.labs.grading.marks import Grade, Gradebook, MarksTable, Note, TaskGrade, page
from hwnn.labs.grading.resource_limits import ProcessResult, ResourceLimits, run_capped
from hwnn.labs.grading.submission import list_submissions, student_ids
from hwnn.labs.grading.worker import JOB, GradingJob, Progress
from hwnn.labs.task import Lab, Task
from hwnn.spec import Network
from hwnn.spec.base import whole
from hwnn.spec.file import dumps

_UNMARKED = "not graded"


def unmarked(student: str, reason: str) -> Grade:
    return Grade(student, None, (), (Note(_UNMARKED, reason),))


def grade_student(
    job: GradingJob, tasks: Sequence[Task], caps: ResourceLimits, cancel: threading.Event
) -> Grade:
    """A task that ends its process costs no other task its marks: a new process takes the rest."""
    grades: list[TaskGrade] = []
    notes: list[Note] = []
    while not cancel.is_set():
        ending = _run(replace(job, done=tuple(grades)), caps, cancel)
        if not ending.lines:
            return unmarked(job.student, f"The folder could not be read: {_cause(ending)}.")
        progress = msgspec.json.decode(ending.lines[-1], type=Progress)
        grades, notes = progress.tasks, notes + progress.notes
        if len(grades) == len(tasks):
            if job.cells and any(each.result.passed and not each.size for each in grades):
                notes.append(Note("no cell count", f"The cells were not counted: {_cause(ending)}."))
            break
        task, message = tasks[len(grades)], f"the check was stopped: {_cause(ending)}"
        notes.append(Note("over a cap" if ending.exceeded else _UNMARKED, f"For {task.name}, {message}."))
        advice = "; look for a loop that never ends, or a huge array" * bool(ending.exceeded)
        grades.append(TaskGrade(failed(task, message + advice)))
    # A crash is no verdict, so the instructor gets an empty cell and not a zero.
    is_whole = all(note.kind != _UNMARKED for note in notes)
    marks = sum(each.result.marks for each in grades) if is_whole else None
    return Grade(job.student, marks, tuple(grades), tuple(dict.fromkeys(notes)))


def _run(job: GradingJob, caps: ResourceLimits, cancel: threading.Event) -> ProcessResult:
    with tempfile.TemporaryDirectory(prefix="hwnn-", ignore_cleanup_errors=True) as folder:
        Path(folder, JOB).write_bytes(msgspec.json.encode(job))
        # With -P, nothing is imported from the working folder, which may be a student's.
        command = [sys.executable, "-P", "-m", "hwnn.labs.grading.worker", folder]
        return run_capped(command, Path(folder), caps, cancel)


def _cause(ending: ProcessResult) -> str:
    if ending.exceeded:
        return f"it took over {ending.exceeded}"
    return "".join(ending.errors.strip().splitlines()[-1:])[:500] or "its process was killed"


log = logging.getLogger(__name__)

_KIND = "grade"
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

    `lab` is what `new_lab` was given. `output` is a folder for marks.csv and feedback/, or the CSV file.
    Students who were graded there before, and are not in `submissions`, keep their rows and pages.
    Each task is capped at `seconds` of processor time and at `megabytes`, and `jobs` run at once.
    Most of the time goes on counting `cells`.
    """
    check_seed(seed)
    if not (isinstance(seconds, Real) and 0 < seconds < 1e6):
        raise HwnnError(f"seconds is {seconds!r:.40}; give a number above 0 and under a million")
    caps = ResourceLimits(seconds, whole("megabytes", megabytes, 1))
    jobs = core_count() if jobs is None else whole("jobs", jobs, 1)
    chosen = find_lab(lab)
    tasks = chosen.variant("anyone").tasks
    names, out_of = [task.name for task in tasks], sum(task.marks for task in tasks)
    folders, ignored = list_submissions(Path(submissions), names)
    ids = student_ids(folders, id_pattern)
    csv_file, feedback = _places(Path(output), Path(submissions))
    pages = [feedback / f"{each.name}.html" for each in folders]
    is_named = [len(os.fsencode(each.name)) <= _MAX_NAME_BYTES for each in folders]
    check_not_input(csv_file, lab)
    check_replaceable([csv_file, *compress(pages, is_named)], _KIND, force=force)
    table = MarksTable(csv_file, names, out_of, force)
    table.read()  # Another lab's table is refused before any grading.
    with tempfile.TemporaryDirectory() as folder:
        run_yosys("design -reset", Path(folder))  # Its first run compiles it, on no student's time.

    grades = _in_parallel(
        [partial(_grade, chosen, *each, seed, cells, caps) for each in zip(folders, ids, strict=True)], jobs
    )
    book = Gradebook(
        chosen.name, out_of, tuple(_with_repeats_noted(grades, folders)), tuple(ignored), csv_file, feedback
    )
    files = {
        path: page(grade, chosen.title, out_of)
        for path, grade, fits in zip(pages, grades, is_named, strict=True)
        if fits
    }
    write_files({**files, csv_file: partial(table.merged, book.grades)}, _KIND, force=force)
    return book


def _places(output: Path, submissions: Path) -> tuple[Path, Path]:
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
    caps: ResourceLimits,
    cancel: threading.Event,
) -> Grade:
    try:
        variant = lab.variant(student)
    except HwnnError as error:
        return unmarked(ascii(student)[1:-1], f"Rename the folder: {error}.")
    if folder.is_symlink():
        return unmarked(variant.student, "The folder is a link, which grading never follows.")
    # So no seed that a student gives to `lab check`, nor another's feedback, shows these vectors.
    digest = hashlib.sha256(f"{seed}/{variant.student.casefold()}".encode()).digest()
    network = dumps(lab.source) if lab.source else None
    place, hidden = os.fsencode(folder.absolute()), int.from_bytes(digest[:7])
    job = GradingJob(lab.name, network, variant.student, place, hidden, cells)
    return grade_student(job, variant.tasks, caps, cancel)


def _with_repeats_noted(grades: Sequence[Grade], folders: Sequence[Path]) -> Iterator[Grade]:
    """Two rows for one student would otherwise pass unseen into a register."""
    counts = Counter(grade.student.casefold() for grade in grades)
    for grade, folder in zip(grades, folders, strict=True):
        note = Note("same id", f"This is the folder {folder.name!r}. Another has the same id.")
        yield replace(grade, notes=(*grade.notes, note)) if counts[grade.student.casefold()] > 1 else grade


def _in_parallel(work: Sequence[Callable[[threading.Event], Grade]], jobs: int) -> list[Grade]:
    cancel, pool = threading.Event(), ThreadPoolExecutor(jobs, "hwnn-grade")
    try:
        futures = [pool.submit(each, cancel) for each in work]
        for count, future in enumerate(as_completed(futures), 1):
            log.info("Graded %d of %d: %s", count, len(work), future.result().student)
        return [each.result() for each in futures]
    finally:
        cancel.set()
        pool.shutdown(cancel_futures=True)
