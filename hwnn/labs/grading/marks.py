"""The results of grading: the gradebook, each student's feedback page, and the CSV table of marks.

Grading merges into an existing table, so other students' rows and the instructor's own columns are kept.
"""

import csv
import io
import json
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hwnn._util.files import is_remembered, remember
from hwnn._util.text import counted, spreadsheet_text
from hwnn.data.files import find_encoding
from hwnn.errors import HwnnError, at
from hwnn.labs.description import TEMPLATES
from hwnn.labs.task import TaskResult

Row = dict[str, str]

_KIND = "marks"
_TASK_COLUMNS = ("marks", "cells", "reference_cells")
_REMEDY = "choose another path, or replace it with --force"


@dataclass(frozen=True)
class GradingNote:
    """Something for the instructor to look at. Only its `text` can hold a student's own words."""

    kind: str
    text: str


@dataclass(frozen=True)
class DesignSize:
    """A design's logic cells and block RAMs on an iCE40."""

    cells: int
    rams: int

    def __str__(self) -> str:
        return f"{self.cells:,} + {counted(self.rams, 'block RAM')}" if self.rams else f"{self.cells:,}"


@dataclass(frozen=True)
class TaskGrade:
    """A task's `result` and, only if it passed, the `size` of the answer and of the `reference` design."""

    result: TaskResult
    size: DesignSize | None = None
    reference: DesignSize | None = None


@dataclass(frozen=True)
class Grade:
    """The grade of one submission. Its `marks` are None if hwnn could not check all of it."""

    student: str
    marks: int | None
    tasks: tuple[TaskGrade, ...]
    notes: tuple[GradingNote, ...]

    @property
    def flags(self) -> str:
        """The kinds of the notes, which hold none of the student's own text."""
        return ", ".join(dict.fromkeys(note.kind for note in self.notes))


@dataclass(frozen=True)
class Gradebook:
    """The result of `grade_lab`. `str()` gives a summary.

    Attributes
    ----------
    lab : str
        The lab's name.
    out_of : int
        The marks available.
    grades : tuple of Grade
        One for each folder among the submissions.
    ignored : tuple of str
        The names of the submissions that are not folders.
    table, feedback : Path
        The CSV file of marks, and the folder of feedback pages.
    """

    lab: str
    out_of: int
    grades: tuple[Grade, ...]
    ignored: tuple[str, ...]
    table: Path
    feedback: Path

    def __str__(self) -> str:
        width = max(len(grade.student) for grade in self.grades)
        lines = []
        for grade in self.grades:
            marks = "-" if grade.marks is None else grade.marks
            lines.append(f"{grade.student:{width}}  {marks:>3}/{self.out_of}  {grade.flags}".rstrip())
        lines += [f"Ignored, as it is not a folder: {name!r}" for name in self.ignored]
        done = f"Graded {counted(len(self.grades), 'submission')} to the lab {self.lab}."
        lines.append(f"{done} Wrote {self.table}, and pages in {self.feedback}")
        return "\n".join(lines)


def feedback_page(grade: Grade, title: str, out_of: int) -> str:
    """Return a student's page of HTML, in which whatever they wrote is escaped."""
    return TEMPLATES.get_template("feedback.html").render(grade=grade, title=title, out_of=out_of)


@dataclass(frozen=True)
class MarksTable:
    """The CSV file at `path`, for a lab with these `tasks`. `force` discards what cannot be merged."""

    path: Path
    tasks: Sequence[str]
    out_of: int
    force: bool

    @property
    def _columns(self) -> list[str]:
        by_task = [f"{task}_{column}" for task in self.tasks for column in _TASK_COLUMNS]
        return ["student", "marks", "out_of", "notes", *by_task]

    def read(self) -> tuple[list[str], list[Row]]:
        """Return the columns and rows so far. Raises `HwnnError` if the file is not this lab's table."""
        if self.path.is_file():
            with at(self.path):
                try:
                    return self._parse(self.path.read_bytes())
                except HwnnError:
                    if not self.force:
                        raise
        return self._columns, []

    def _parse(self, content: bytes) -> tuple[list[str], list[Row]]:
        text = content.decode(find_encoding(content)).removeprefix("\ufeff")
        delimiter = max(",;\t", key=text.partition("\n")[0].count)
        reader = csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter, restval="")
        own = {column.casefold(): column for column in self._columns}
        try:
            columns = [own.get(name.strip().casefold(), name) for name in reader.fieldnames or ()]
            reader.fieldnames = columns
            rows = [row for row in reader if any(row.values())]
        except csv.Error as error:
            raise HwnnError(f"this file is not a CSV table ({error}); {_REMEDY}") from None
        missing = [column for column in self._columns if column not in columns]
        if missing:
            raise HwnnError(f"this is not a table of this lab's marks, as it lacks {missing[0]}; {_REMEDY}")
        if len(set(columns)) < len(columns) or any(None in row for row in rows):
            raise HwnnError(f"some of its columns have no name of their own; name them, {_REMEDY}")
        return columns, rows

    def merged(self, grades: Sequence[Grade]) -> str:
        """Return the file's text with these `grades`. Raises `HwnnError` if that would undo a hand edit."""
        columns, rows = self.read()
        by_student = _by_student(rows)
        graded = [self._row(grade) for grade in grades]
        for student, new_rows in _by_student(graded).items():
            old_rows = by_student.get(student, [])
            self._check_unedited(old_rows, new_rows)
            merged = [old | new for old, new in zip(old_rows, new_rows, strict=False)]
            by_student[student] = merged + new_rows[len(merged) :] + self._annotated(old_rows[len(merged) :])
        remember(_KIND, map(self._own_cells, graded))

        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(columns)
        for student_rows in by_student.values():
            writer.writerows([self._cell(row, column) for column in columns] for row in student_rows)
        return text.getvalue()

    def _row(self, grade: Grade) -> Row:
        """The id is the only cell that a student can choose, so it alone is escaped."""
        cells = [spreadsheet_text(grade.student), grade.marks, self.out_of, grade.flags]
        for task in grade.tasks:
            sizes = [size.cells if size else None for size in (task.size, task.reference)]
            cells += [task.result.marks, *sizes]
        texts = ["" if cell is None else str(cell) for cell in cells]
        return dict.fromkeys(self._columns, "") | dict(zip(self._columns, texts, strict=False))

    def _check_unedited(self, old_rows: Sequence[Row], new_rows: Sequence[Row]) -> None:
        lost = set(map(self._own_cells, old_rows)) - set(map(self._own_cells, new_rows))
        if not self.force and not all(is_remembered(_KIND, cells) for cells in lost):
            raise HwnnError(
                f"{self.path}: the row of {old_rows[0]['student']!r} was edited, or graded on another "
                "machine, and would change; leave that student out, or replace the row with --force"
            )

    def _annotated(self, rows: Sequence[Row]) -> list[Row]:
        """Return the rows that have something in a column of the instructor's."""
        return [row for row in rows if any(row[column] for column in row.keys() - self._columns)]

    def _own_cells(self, row: Row) -> str:
        return json.dumps([row[column] for column in self._columns])

    def _cell(self, row: Row, column: str) -> str | int:
        """An id is quoted, and a mark is not. A spreadsheet drops the apostrophe that escapes a formula."""
        text = row.get(column, "")
        if column == "student":
            return spreadsheet_text(text)
        return int(text) if column in self._columns and text.isdecimal() else text


def _by_student(rows: Sequence[Row]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        student = unicodedata.normalize("NFC", row["student"])  # macOS decomposes accents in folders' names.
        groups[spreadsheet_text(student).casefold()].append(row)
    return groups
