"""Wall and processor times of `hwnn lab check` on each lab, and of `hwnn lab grade` on a whole class.

The class has an empty submission, one that never answers, one with an endless generate loop, and one
that includes a file from outside. The rest are right, so each has its cells counted.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from measuring import print_heading, print_row, run_hwnn

import hwnn
from hwnn._util.tools import core_count

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.labs.answers import write_answer
from tests.labs.grading.classes import SECRET, write_class


def times(used):
    return f"{used.wall:.1f} s", f"{used.cpu:.1f} s"


def check(lab, folder):
    hwnn.new_lab(lab.name, "s1", folder)
    write_answer(lab.variant("s1"), folder)
    return times(run_hwnn("lab", "check", folder)[0])


def grade(lab, folder, size, options):
    write_class(lab, folder / "class", size)
    used, book = run_hwnn("lab", "grade", lab.name, folder / "class", "-o", folder / "out", *options)
    short = {each["student"] for each in book["grades"] if each["marks"] != book["out_of"]}
    flags = {note["kind"] for each in book["grades"] for note in each["notes"]}
    if short != {"empty", "silent", "endless", "outside"} or flags != {"no answer", "over a cap"}:
        raise SystemExit(f"{lab.name} was graded wrongly: {short} lost marks, with the notes {flags}")
    if SECRET in used.printed:
        raise SystemExit("a file from outside was read")
    return times(used)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--students", type=int, default=60, help="in the class, from 4 (default: 60)")
    parser.add_argument("--grade", nargs="*", default=["perceptron", "learning"], metavar="LAB")
    parser.add_argument("--check", nargs="*", default=[each.name for each in hwnn.list_labs()], metavar="LAB")
    arguments = parser.parse_args()
    print_heading("Command", f"Wall, on {core_count()} cores", "Processor")
    for name in arguments.check:
        with tempfile.TemporaryDirectory() as folder:
            print_row(f"`lab check`, {name}", *check(hwnn.find_lab(name), folder))
    for name in arguments.grade:
        for options in [], ["--no-cells"]:
            with tempfile.TemporaryDirectory() as folder:
                cells = grade(hwnn.find_lab(name), Path(folder), arguments.students, options)
            command = " ".join(["lab grade", name, *options])
            print_row(f"`{command}`, {arguments.students} submissions", *cells)


if __name__ == "__main__":
    main()
