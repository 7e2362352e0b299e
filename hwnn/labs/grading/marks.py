"""The table of marks, which grading adds to: it keeps other students' rows and the instructor's columns.

What grading found, as plain data.

A student's feedback page, in which whatever they wrote stays text.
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
from hwnn._util.text import spreadsheet_text
from hwnn.data.files import find_encoding
from hwnn.errors import HwnnError, at
from hwnn.labs.handout import TEMPLATES
from hwnn.labs.task import TaskResult
from hwnn.verify.verdict import counted


@dataclass(frozen=True)
class Note:
    """Something for the instructor to look at. Only its `text` can hold a student's own words."""

    kind: str
    text: str


@dataclass(frozen=True)
class Size:
    """On an iCE40."""

    cells: int
    rams: int

    def __str__(self) -> str:
        return f"{self.cells:,}" + f" + {counted(self.rams, 'block RAM')}" * bool(self.rams)


@dataclass(frozen=True)
class TaskGrade:
    """Only an answer that passed has its `size` counted, and the `reference` design's."""

    result: TaskResult
    size: Size | None = None
    reference: Size | None = None


@dataclass(frozen=True)
class Grade:
    """One submission. Its `marks` are None if hwnn could not judge it all."""

    student: str
    marks: int | None
    tasks: tuple[TaskGrade, ...]
    notes: tuple[Note, ...]

    @property
    def flags(self) -> str:
        return ", ".join(dict.fromkeys(note.kind for note in self.notes))


@dataclass(frozen=True)
class Gradebook:
    """`table` is the CSV file and `feedback` the folder of pages. `ignored` names stray files."""

    lab: str
    out_of: int
    grades: tuple[Grade, ...]
    ignored: tuple[str, ...]
    table: Path
    feedback: Path

    def __str__(self) -> str:
        width = max(len(each.student) for each in self.grades)
        lines = [
            f"{each.student:{width}}  {'-' if each.marks is None else each.marks:>3}/{self.out_of}  "
            + each.flags
            for each in self.grades
        ]
        lines += [f"Ignored, as it is not a folder: {name!r}" for name in self.ignored]
        done = f"Graded {counted(len(self.grades), 'submission')} to the lab {self.lab}."
        return "\n".join(
            [*map(str.rstrip, lines), f"{done} Wrote {self.table}, and pages in {self.feedback}"]
        )


def page(grade: Grade, title: str, out_of: int) -> str:
    return TEMPLATES.get_template("feedback.html").render(grade=grade, title=title, out_of=out_of)


Row = dict[str, str]

_KIND = "marks"
_TASK_COLUMNS = ("marks", "cells", "reference_cells")
_REMEDY = "choose another path, or replace it with --force"


@dataclass(frozen=True)
class MarksTable:
    """The CSV file at `path`, for a lab with these `tasks`. `force` gives up what cannot be merged."""

    path: Path
    tasks: Sequence[str]
    out_of: int
    force: bool

    @property
    def _columns(self) -> list[str]:
        by_task = [f"{task}_{column}" for task in self.tasks for column in _TASK_COLUMNS]
        return ["student", "marks", "out_of", "notes", *by_task]

    def read(self) -> tuple[list[str], list[Row]]:
        """The columns and rows that there are so far. Raises if the file is no table of this lab's marks."""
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
        if missing := [column for column in self._columns if column not in columns]:
            raise HwnnError(f"this is not a table of this lab's marks, as it lacks {missing[0]}; {_REMEDY}")
        if len(set(columns)) < len(columns) or any(None in row for row in rows):
            raise HwnnError(f"some of its columns have no name of their own; name them, {_REMEDY}")
        return columns, rows

    def merged(self, grades: Sequence[Grade]) -> str:
        """The file's text with these `grades` in it. Raises if that would undo a change made by hand."""
        columns, rows = self.read()
        by_student = _by_student(rows)
        fresh = [self._row(grade) for grade in grades]
        for student, new_rows in _by_student(fresh).items():
            old_rows = by_student.get(student, [])
            self._check_unedited(old_rows, new_rows)
            merged = [old | new for old, new in zip(old_rows, new_rows, strict=False)]
            by_student[student] = merged + new_rows[len(merged) :] + self._annotated(old_rows[len(merged) :])
        remember(_KIND, map(self._own_cells, fresh))

        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(columns)
        for student_rows in by_student.values():
            writer.writerows([self._cell(row, column) for column in columns] for row in student_rows)
        return text.getvalue()

    def _row(self, grade: Grade) -> Row:
        """The id is the only cell that a student can choose."""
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
        """Those that have something in a column of the instructor's."""
        return [row for row in rows if any(row[column] for column in row.keys() - self._columns)]

    def _own_cells(self, row: Row) -> str:
        return json.dumps([row[column] for column in self._columns])

    def _cell(self, row: Row, column: str) -> str | int:
        """An id is quoted, and a mark is not. A spreadsheet drops the apostrophe that disarms a formula."""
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
