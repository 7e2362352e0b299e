"""Course labs: list them, make one for a student, and check the work."""

import argparse
from dataclasses import asdict

import hwnn
from hwnn._util.text import shell_quote
from hwnn.cli import lab_grade
from hwnn.cli.common import Outcome, add_json, add_seed


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
    lab_grade.add_arguments(action("grade", lab_grade.__doc__ or "", lab_grade.run))


def run(arguments: argparse.Namespace) -> Outcome:
    outcome: Outcome = arguments.act(arguments)
    return outcome


def _list(_: argparse.Namespace) -> Outcome:
    titles = {lab.name: lab.title for lab in hwnn.list_labs()}
    lines = [f"{place:2}  {name:12}{title}" for place, (name, title) in enumerate(titles.items(), 1)]
    return Outcome({"labs": list(titles), "titles": titles}, "\n".join(lines))


def _new(arguments: argparse.Namespace) -> Outcome:
    files = hwnn.new_lab(arguments.lab, arguments.student, arguments.output)
    done = f"Wrote {', '.join(each.name for each in files)} in" if files else "Nothing is missing from"
    text = (
        f"{done} {arguments.output}, for the student {arguments.student!r}\n"
        f"Read handout.html there, edit a skeleton, and run: hwnn lab check {shell_quote(arguments.output)}"
    )
    return Outcome({"folder": arguments.output, "files": list(map(str, files))}, text)


def _check(arguments: argparse.Namespace) -> Outcome:
    result = hwnn.check_lab(arguments.folder, seed=arguments.seed)
    facts = {"passed": result.passed, "marks": result.marks, "out_of": result.out_of, **asdict(result)}
    for task in facts["tasks"]:
        del task["waveform"]
    return Outcome(facts, str(result), failed=not result.passed)
