import csv
import json
import shutil

import psutil
import pytest

import hwnn
from hwnn._util.caches import fingerprint_cache
from hwnn.cli import main
from hwnn.labs.grading import classroom
from hwnn.labs.grading.marks import Grade
from hwnn.labs.grading.resource_limits import ProcessResult
from tests.labs.answers import write_answer
from tests.labs.grading.classes import SECRET, module, write_class
from tests.networks import XOR

GATE, MARKUP = hwnn.find_lab("gate"), "=1+1,<b>&"


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return {row["student"]: row for row in csv.DictReader(file)}


def workers(folder):
    """Processes that keep their temporary files in `folder`."""
    found = psutil.process_iter(["environ"])
    return [each for each in found if (each.info["environ"] or {}).get("TMPDIR", "").startswith(str(folder))]


@pytest.mark.slow
def test_a_class_with_bad_submissions(tmp_path, monkeypatch, capsys):
    write_class(hwnn.find_lab("pipeline"), folder := tmp_path / "class", 5)
    (folder / "s00").rename(folder / "S00")
    (folder / "grades.xlsx").touch()
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    options = ["-o", str(tmp_path / "out"), "--seed", "9", "--seconds", "3", "--no-cells", "--json"]
    assert main(["lab", "grade", "pipeline", str(folder), *options]) == 0
    printed, table = capsys.readouterr().out, rows(tmp_path / "out" / "marks.csv")
    first = table["S00"]["layer_marks"]
    assert {name: (row["marks"], row["notes"]) for name, row in table.items()} == {
        "empty": ("0", "no answer"),
        "endless": (first, "over a cap"),
        "outside": (first, ""),
        "S00": (table["S00"]["out_of"], ""),
        "silent": (first, ""),
    }
    pages = {each.stem: each.read_text("utf-8") for each in (tmp_path / "out" / "feedback").iterdir()}
    assert "never came" in pages["silent"] and "outside.vh" in pages["outside"]
    assert SECRET not in printed + "".join(pages.values()) and str(scratch) not in printed
    assert json.loads(printed)["ignored"] == ["grades.xlsx"]
    assert workers(scratch) == [] and list(scratch.iterdir()) == []


@pytest.mark.slow
def test_ids_and_student_text(tmp_path, monkeypatch):
    folder, variant = tmp_path / "class", GATE.variant(MARKUP)
    write_answer(variant, own := folder / MARKUP)
    (own / "vote.v").write_text(module(variant.tasks[0], '`include "<script>"'))
    write_answer(GATE.variant("ann"), folder / "copier")
    (folder / "copier" / "lab.json").write_text('{"lab": "gate", "student": "ann"}')
    (folder / "astray").mkdir()
    (folder / "astray" / "lab.json").write_text('{"lab": "xor", "student": "astray"}')
    for name in "gate.py", "numpy.py", "sitecustomize.py":
        (own / name).write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (folder / "two\nlines").mkdir()
    (folder / "linked").symlink_to(folder / "copier")
    monkeypatch.chdir(own)
    book = hwnn.grade_lab("gate", folder, tmp_path / "marks.csv")
    table = rows(book.table)
    assert {name: (row["marks"], row["notes"]) for name, row in table.items()} == {
        f"'{MARKUP}": ("6", ""),
        "astray": ("0", "other lab, no answer"),
        "copier": ("0", "other id"),
        "linked": ("", "not graded"),
        "two\\nlines": ("", "not graded"),
    }
    row = table[f"'{MARKUP}"]
    assert int(row["gate_cells"]) > 0 and int(row["gate_reference_cells"]) > 0 and not row["vote_cells"]
    page = (book.feedback / f"{MARKUP}.html").read_text("utf-8")
    assert "&lt;script&gt;" in page and "<script" not in page and MARKUP not in page
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_an_instructors_network_with_ids_in_longer_names(tmp_path):
    (task,) = hwnn.find_lab(XOR).variant("42").tasks
    (own := tmp_path / "class" / "Ann Lee_42_file").mkdir(parents=True)
    (own / "xor_net.v").write_text(task.reference_verilog())
    (grade,) = hwnn.grade_lab(XOR, own.parent, tmp_path / "out", id_pattern=r"_(\d+)_").grades
    assert (grade.student, grade.marks) == ("42", 10) and grade.tasks[0].size == grade.tasks[0].reference


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    """Two students, whose processes read the folder and then crash."""

    def crash(job, *_):
        seen.append(job)
        done = classroom.msgspec.json.encode(classroom.WorkerProgress([], list(job.done)))
        return ProcessResult([done], "Traceback\nKeyError: 1\n", None)

    seen = []
    for name in "ann", "bob":
        write_answer(GATE.variant(name), tmp_path / "class" / name)
    monkeypatch.setattr(classroom, "_run", crash)
    return seen


def test_a_crash_is_no_zero_and_seeds_are_hidden(tmp_path, jobs):
    for seed in 0, 0, 1:
        book = hwnn.grade_lab("gate", tmp_path / "class", tmp_path / "out", seed=seed)
    assert [(each.marks, each.flags) for each in book.grades] == [(None, "not graded")] * 2
    assert len({job.seed for job in jobs} - {0, 1}) == 4


def test_two_folders_with_one_id_are_flagged(tmp_path, jobs):
    shutil.copytree(tmp_path / "class" / "ann", tmp_path / "class" / "ANN (late)")
    book = hwnn.grade_lab("gate", tmp_path / "class", tmp_path / "out", id_pattern=r"\w+")
    assert ["same id" in each.flags for each in book.grades] == [True, True, False]


@pytest.fixture
def grade(tmp_path, monkeypatch):
    """Grades a folder of students who get the marks given, and returns the table's rows."""
    awarded = {}
    monkeypatch.setattr(
        classroom, "grade_student", lambda job, *_: Grade(job.student, awarded[job.student], (), ())
    )

    def grade_these(lab="gate", force=False, **marks):
        awarded.update(marks)
        shutil.rmtree(tmp_path / "class", ignore_errors=True)
        for name in marks:
            (tmp_path / "class" / name).mkdir(parents=True)
        return rows(hwnn.grade_lab(lab, tmp_path / "class", tmp_path / "out", force=force).table)

    return grade_these


def marks_in(table):
    return {name: int(row["marks"]) for name, row in table.items()}


@pytest.mark.parametrize("force", [False, True])
def test_late_and_regraded_students_join_the_class(tmp_path, grade, force):
    grade(ann=4, bob=6)
    page = (tmp_path / "out/feedback/ann.html").read_bytes()
    assert marks_in(grade(cy=10, force=force)) == {"ann": 4, "bob": 6, "cy": 10}
    assert marks_in(grade(BOB=10, force=force)) == {"ann": 4, "BOB": 10, "cy": 10}
    assert (tmp_path / "out/feedback/ann.html").read_bytes() == page


def test_a_name_from_a_mac_is_the_same_student(tmp_path, grade):
    grade(zoë=4)
    table = tmp_path / "out/marks.csv"
    table.write_bytes(table.read_bytes().replace("ë".encode(), "e\u0308".encode()))
    assert marks_in(grade(zoë=6, force=True)) == {"zoë": 6}


def test_a_late_student_is_added_on_another_machine(tmp_path, grade):
    grade(ann=4, bob=6)
    shutil.rmtree(fingerprint_cache())
    assert marks_in(grade(bob=6, cy=0)) == {"ann": 4, "bob": 6, "cy": 0}
    with pytest.raises(hwnn.HwnnError, match="--force"):
        grade(ann=10)


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8-sig"), (";", "cp1252"), ("\t", "utf-16")])
def test_what_the_instructor_typed_in_a_spreadsheet_is_kept(tmp_path, grade, delimiter, encoding):
    table = grade(ann=4, bob=6)
    table["ann"] |= {"marks": "5", "comment": "Bonus; für die Idee"}
    table["bob"] |= {"comment": "007"}
    with (tmp_path / "out/marks.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, table["ann"], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(table.values())
    merged = grade(bob=10, cy=0)
    assert merged["ann"] == table["ann"] and merged["bob"] == table["bob"] | {"marks": "10"}
    with pytest.raises(hwnn.HwnnError, match="the row of 'ann' was edited"):
        grade(ann=4, bob=0)
    assert rows(tmp_path / "out/marks.csv") == merged
    assert grade(ann=4, force=True)["ann"] == table["ann"] | {"marks": "4"}


def test_another_labs_marks_are_not_replaced(tmp_path, grade):
    table = grade(ann=4)
    with pytest.raises(hwnn.HwnnError, match="not a table of this lab's marks"):
        grade("xor", ann=10)
    assert rows(tmp_path / "out/marks.csv") == table
    assert "hidden_marks" in grade("xor", ann=10, force=True)["ann"]


@pytest.mark.parametrize(
    ("submissions", "options", "message"),
    [
        (".", {"output": "../out"}, "'class' seems to hold a folder for each student"),
        ("class/ann", {}, "it holds no folders"),
        ("nowhere", {}, "No such file"),
        ("class", {"output": "class/out"}, "among the submissions"),
        ("class", {"id_pattern": "("}, "not a regular expression"),
        ("class", {"id_pattern": "a"}, "finds nothing in 'bob'"),
        ("class", {"seconds": float("nan")}, "seconds is nan"),
        ("class", {"jobs": 0}, "jobs"),
    ],
)
def test_mistakes_are_refused_at_once(tmp_path, monkeypatch, jobs, submissions, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(hwnn.HwnnError, match=message):
        hwnn.grade_lab("gate", submissions, **{"output": "out", **options})
    assert not jobs
