"""The command `hwnn lab`, with its actions list, new, check and grade."""

import argparse
from dataclasses import asdict

import hwnn
from hwnn._util.text import shell_quote
from hwnn.cli.common import Outcome, add_force, add_json, add_seed, keywords


def add_lab_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def action(name: str, text: str, act: object) -> argparse.ArgumentParser:
        added = actions.add_parser(name, help=text, description=text)
        add_json(added)
        added.set_defaults(act=act)
        return added

    action("list", "List the labs, in the order of the course.", _list)
    new = action("new", "Write a student's handout and skeletons. No file is ever replaced.", _new)
    new.add_argument("lab", metavar="NAME", help="a lab's name, or a network file to make a lab of")
    new.add_argument("--student", required=True, metavar="ID", help="sets the sizes, formats and weights")
    new.add_argument("-o", "--output", required=True, metavar="DIR", help="the student's folder")
    check = action("check", "Check each task in your own folder. An answer in Amaranth is run.", _check)
    check.add_argument("folder", metavar="DIR", nargs="?", default=".", help="default: this folder")
    add_seed(check)
    grade = action(
        "grade",
        "Grade a folder of submissions on hidden vectors, to a CSV of marks and a feedback page each.",
        _grade,
    )
    _add_grade_arguments(grade)


def _add_grade_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("lab", metavar="NAME", help="the lab's name or network file, as `lab new` was given it")
    add("submissions", metavar="SUBMISSIONS", help="holds a folder for each student, named by their id")
    add("-o", "--output", required=True, metavar="DIR", help="for marks.csv and feedback/; or a .csv file")
    add("--seed", type=int, metavar="N", help="sets the hidden vectors; keep it secret (default: 0)")
    add("--id-pattern", metavar="REGEX", help="its first group finds the id in a longer folder name")
    add("--no-cells", dest="cells", action="store_false", help="give only marks, in half of the time or less")
    add("--seconds", type=float, metavar="S", help="the cap on a task's processor time (default: 20)")
    add("--megabytes", type=int, metavar="N", help="the cap on a submission's memory (default: 2048)")
    add("--jobs", type=int, metavar="N", help="submissions to grade at once (default: one per core)")
    add_force(parser)


def run_lab(arguments: argparse.Namespace) -> Outcome:
    """Course labs: list them, make one for a student, and check the work."""
    outcome: Outcome = arguments.act(arguments)
    return outcome


def _list(_: argparse.Namespace) -> Outcome:
    titles = {lab.name: lab.title for lab in hwnn.list_labs()}
    lines = [f"{number:2}  {name:12}{title}" for number, (name, title) in enumerate(titles.items(), 1)]
    return Outcome({"labs": list(titles), "titles": titles}, "\n".join(lines))


def _new(arguments: argparse.Namespace) -> Outcome:
    files = hwnn.new_lab(arguments.lab, arguments.student, arguments.output)
    start = f"Wrote {', '.join(file.name for file in files)} in" if files else "Nothing is missing from"
    text = (
        f"{start} {arguments.output}, for the student {arguments.student!r}\n"
        f"Read handout.html there, edit a skeleton, and run: hwnn lab check {shell_quote(arguments.output)}"
    )
    return Outcome({"folder": arguments.output, "files": list(map(str, files))}, text)


def _check(arguments: argparse.Namespace) -> Outcome:
    result = hwnn.check_lab(arguments.folder, seed=arguments.seed)
    facts = {"passed": result.passed, "marks": result.marks, "out_of": result.out_of, **asdict(result)}
    for task in facts["tasks"]:
        del task["waveform"]
    return Outcome(facts, str(result), failed=not result.passed)


def _grade(arguments: argparse.Namespace) -> Outcome:
    options = keywords(arguments, "lab", "submissions", "output")
    book = hwnn.grade_lab(arguments.lab, arguments.submissions, arguments.output, **options)
    return Outcome(asdict(book) | {"table": str(book.table), "feedback": str(book.feedback)}, str(book))
