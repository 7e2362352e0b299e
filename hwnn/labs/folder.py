"""A student's folder: making it, and checking the work in it."""

from pathlib import Path

import msgspec

from hwnn._util.files import StrPath, write_files
from hwnn._util.progress import step
from hwnn.errors import HwnnError, at, check_seed
from hwnn.labs.answers import read_text, translate
from hwnn.labs.checking import failed, mark
from hwnn.labs.course import LABS, find_lab
from hwnn.labs.handout import skeletons
from hwnn.labs.task import LabResult, Variant
from hwnn.spec import Network
from hwnn.spec.file import dumps

LABEL, SOURCE = "lab.json", "lab_source.json"
_REMEDY = "run `hwnn lab new` on another folder, and copy it from there"


class _Label(msgspec.Struct):
    lab: str
    student: str


def new_lab(lab: StrPath | Network, student: str, folder: StrPath) -> list[Path]:
    """Write one student's handout and skeletons, and list the files that are new.

    `lab` is a name, or a network or its file. No file is ever replaced, so running it again only restores
    those that were deleted.
    """
    from hwnn.labs.handout import handout  # A check has no need to wait for matplotlib.

    variant, folder = find_lab(lab).variant(student), Path(folder)
    source = variant.lab.source
    files = skeletons(variant) | dict(variant.lab.files(variant.tasks)) | {"handout.html": handout(variant)}
    files |= {SOURCE: dumps(source)} if source else {}
    files[LABEL] = msgspec.json.encode(
        _Label(SOURCE if source else variant.lab.name, variant.student)
    ).decode()
    with at(folder):
        there = {name for name in files if (folder / name).exists() or (folder / name).is_symlink()}
    if LABEL in there:
        old = open_lab(folder)
        if (old.lab.name, old.student.casefold(), old.lab.source) != (
            variant.lab.name,
            variant.student.casefold(),
            source,
        ):
            raise HwnnError(
                f"{folder} already holds the lab {old.lab.name} for {old.student}; choose another folder"
            )
    elif there:
        raise HwnnError(f"{folder / min(there)}: this file exists, and would be lost; choose another folder")
    fresh = {folder / name: text for name, text in files.items() if name not in there}
    write_files(fresh, "lab")
    return list(fresh)


def read_label(path: Path) -> _Label:
    try:
        return msgspec.json.decode(read_text(path), type=_Label)
    except (msgspec.DecodeError, RecursionError) as error:
        raise HwnnError(f"{path} is damaged ({error}); {_REMEDY}") from None


def open_lab(folder: Path) -> Variant:
    """The variant that a folder says it holds. Grading must not take its word."""
    if not (path := folder / LABEL).is_file():
        raise HwnnError(f"{folder} has no {LABEL}; give a folder that `hwnn lab new` made")
    label = read_label(path)
    with at(path):
        if label.lab != SOURCE and label.lab not in LABS:
            raise HwnnError(f"there is no lab {label.lab!r:.40}; {_REMEDY}")
        return find_lab(folder / SOURCE if label.lab == SOURCE else label.lab).variant(label.student)


@step("Checking")
def check_lab(folder: StrPath, *, seed: int = 0) -> LabResult:
    """Check each task in a student's own folder, and write its waveform there.

    An answer in Amaranth is run, as Python would run it. That, or one in VHDL, is written as Verilog.
    """
    check_seed(seed)
    variant = open_lab(folder := Path(folder))
    written, errors = translate(variant, folder)
    results = []
    for task in variant.tasks:
        if task.name in errors:
            results.append(failed(task, errors[task.name]))
        else:
            results.append(mark(variant, task, folder, seed, wave=True))
    waves = {folder / f"{each.task}.hwnn.vcd": each.waveform for each in results if each.waveform}
    write_files(waves, "waveform", force=True)  # The name marks them as hwnn's, on any machine.
    return LabResult(variant.lab.name, variant.student, tuple(results), tuple(map(str, [*written, *waves])))
