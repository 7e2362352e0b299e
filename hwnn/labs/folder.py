"""A student's lab folder: creating it, reopening it, and checking the work in it."""

from pathlib import Path

import msgspec

from hwnn._util.files import StrPath, write_files
from hwnn._util.progress import step
from hwnn.errors import HwnnError, at, check_seed
from hwnn.labs.answers import read_text, translate
from hwnn.labs.checking import failed, mark
from hwnn.labs.course import LABS, find_lab
from hwnn.labs.description import skeletons
from hwnn.labs.task import LabResult, Variant
from hwnn.spec import Network
from hwnn.spec.file import dumps

MANIFEST = "lab.json"
SOURCE = "lab_source.json"
_REMEDY = "run `hwnn lab new` on another folder, and copy it from there"


class LabManifest(msgspec.Struct):
    """The contents of `MANIFEST`. `lab` is a built-in lab's name, or `SOURCE` for an instructor's own."""

    lab: str
    student: str


def new_lab(lab: StrPath | Network, student: str, folder: StrPath) -> list[Path]:
    """Write one student's handout and skeletons.

    No file is ever replaced, so running it again only restores those that were deleted.

    Parameters
    ----------
    lab : str, path or Network
        The name of a built-in lab, or a network or its file.
    student : str
        The student's id, from which their numbers are drawn.
    folder : path
        Where to write.

    Returns
    -------
    list of Path
        The files that are new.

    Raises
    ------
    HwnnError
        If the folder holds another lab, or other files of the same names.
    """
    from hwnn.labs.handout import handout  # A check has no need to wait for matplotlib.

    variant = find_lab(lab).variant(student)
    folder = Path(folder)
    source = variant.lab.source
    files = skeletons(variant) | dict(variant.lab.files(variant.tasks)) | {"handout.html": handout(variant)}
    if source:
        files[SOURCE] = dumps(source)
    manifest = LabManifest(SOURCE if source else variant.lab.name, variant.student)
    files[MANIFEST] = msgspec.json.encode(manifest).decode()
    with at(folder):
        existing = {name for name in files if (folder / name).exists() or (folder / name).is_symlink()}
    if MANIFEST in existing:
        old = open_lab(folder)
        is_same_lab = old.lab.name == variant.lab.name and old.lab.source == source
        if not is_same_lab or old.student.casefold() != variant.student.casefold():
            raise HwnnError(
                f"{folder} already holds the lab {old.lab.name} for {old.student}; choose another folder"
            )
    elif existing:
        raise HwnnError(
            f"{folder / min(existing)}: this file exists, and would be lost; choose another folder"
        )
    missing = {folder / name: text for name, text in files.items() if name not in existing}
    write_files(missing, "lab")
    return list(missing)


def read_manifest(path: Path) -> LabManifest:
    """Read a folder's `MANIFEST`. Raises `HwnnError` if it is damaged."""
    try:
        return msgspec.json.decode(read_text(path), type=LabManifest)
    except (msgspec.DecodeError, RecursionError) as error:
        raise HwnnError(f"{path} is damaged ({error}); {_REMEDY}") from None


def open_lab(folder: Path) -> Variant:
    """Return the variant that a folder says it holds. Grading must not trust this."""
    path = folder / MANIFEST
    if not path.is_file():
        raise HwnnError(f"{folder} has no {MANIFEST}; give a folder that `hwnn lab new` made")
    manifest = read_manifest(path)
    with at(path):
        if manifest.lab != SOURCE and manifest.lab not in LABS:
            raise HwnnError(f"there is no lab {manifest.lab!r:.40}; {_REMEDY}")
        return find_lab(folder / SOURCE if manifest.lab == SOURCE else manifest.lab).variant(manifest.student)


@step("Checking")
def check_lab(folder: StrPath, *, seed: int = 0) -> LabResult:
    """Check each task in a student's own folder, and write its waveform there.

    An answer in Amaranth is run, as Python would run it. That, or one in VHDL, is written as Verilog.

    Parameters
    ----------
    folder : path
        A folder that `new_lab` made.
    seed : int
        Seeds the test vectors.

    Returns
    -------
    LabResult
        A wrong or missing answer raises nothing: its task fails.
    """
    check_seed(seed)
    folder = Path(folder)
    variant = open_lab(folder)
    written, errors = translate(variant, folder)
    results = []
    for task in variant.tasks:
        if task.name in errors:
            results.append(failed(task, errors[task.name]))
        else:
            results.append(mark(task, folder, seed, wave=True))
    waves = {folder / f"{result.task}.hwnn.vcd": result.waveform for result in results if result.waveform}
    write_files(waves, "waveform", force=True)  # The name marks them as hwnn's, on any machine.
    return LabResult(variant.lab.name, variant.student, tuple(results), tuple(map(str, [*written, *waves])))
