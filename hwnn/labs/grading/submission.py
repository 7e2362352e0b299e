"""The students in a folder of submissions. An id comes from a folder's name, and from nothing inside it.

A private copy of the Verilog in one submission, and of the files in it that the Verilog names.
"""

import os
import posixpath
import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePosixPath

from hwnn.errors import HwnnError, at
from hwnn.labs.answers import MAX_FILE_BYTES, answer_files, is_unedited, read_text
from hwnn.labs.folder import LABEL, SOURCE, read_label
from hwnn.labs.grading.marks import Note
from hwnn.labs.task import Variant
from hwnn.limits import MAX_STUDENTS

MAX_FILES, MAX_DEPTH, MAX_COPIED_BYTES = 20_000, 16, 2**26
VERILOG = (".v", ".sv")

_MEMORY_FILES = {".mem", ".hex", ".mif", ".dat", ".data", ".txt"}
_LANGUAGES = {".py": "Python", ".vhd": "VHDL", ".vhdl": "VHDL"}
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")
_STRING = re.compile(r'"([^"\n\0]{1,255})"')


def is_litter(name: str) -> bool:
    """Whether a system or a tool left it."""
    return name.startswith(".") or name in ("__MACOSX", "__pycache__")


class Submission:
    """No link is followed. Paths within it are relative, and compared without letter case."""

    def __init__(self, variant: Variant, source: Path, copy: Path) -> None:
        self.notes: list[Note] = []
        self._variant, self._source, self._copy = variant, source, copy
        self._files = self._list()
        self._copy_verilog()
        self._homes = {task.name: self._find(task.name) for task in variant.tasks}
        self._share_answers()
        self._note_label()
        if not any(self._homes.values()):
            self.notes.append(Note("no answer", "The folder holds no Verilog for any task."))
            self.notes += [
                Note("archive", f"{name} was not unpacked.")
                for name in self._files
                if name.suffix.lower() in _ARCHIVES
            ]

    def folder(self, task: str) -> Path:
        """The copied folder in which to check a task."""
        homes = self._homes[task]
        if len(homes) > 1:
            first, second = (each.relative_to(self._copy) for each in homes[:2])
            raise self._refusal("several copies", f"{first} and {second} both answer {task}; hand in one")
        for name in () if homes else self._files:
            language = name.stem.lower() == task.lower() and _LANGUAGES.get(name.suffix.lower())
            if language and not is_unedited(self._source / name, "new"):
                remedy = f"hand in the {task}.v that `hwnn lab check` writes from it"
                raise self._refusal(
                    "not Verilog", f"{name} is {language}, which grading never runs; {remedy}"
                )
        return homes[0] if homes else self._copy

    def _refusal(self, kind: str, text: str) -> HwnnError:
        self.notes.append(Note(kind, text))
        return HwnnError(text)

    def _list(self) -> list[PurePosixPath]:
        """Its ordinary files, the shallowest first."""
        files, folders, seen = list[PurePosixPath](), [PurePosixPath()], 0
        for folder in folders:
            with at(folder), os.scandir(self._source / folder) as scan:
                for entry in sorted(scan, key=lambda each: each.name):
                    if (seen := seen + 1) > MAX_FILES:
                        self.notes.append(Note("too large", f"Only the first {MAX_FILES:,} files were seen."))
                        return files
                    if is_litter(entry.name) or not entry.name.isprintable():
                        continue
                    if entry.is_symlink():
                        self.notes.append(Note("link", f"{folder / entry.name} is a link, and was ignored."))
                    elif entry.is_dir() and len(folder.parts) < MAX_DEPTH:
                        folders.append(folder / entry.name)
                    elif entry.is_file():
                        files.append(folder / entry.name)
        return files

    def _copy_verilog(self) -> None:
        known = {str(name).lower(): name for name in reversed(self._files)}
        known |= {str(name): name for name in self._files}
        # Each entry is a copy's name, its original, and the folder that its check would run in.
        wanted = [(name, name, name.parent) for name in self._files if name.suffix.lower() in VERILOG]
        # A memory's file name may be put together from parts, so no one string need hold it.
        wanted += [(name, name, name.parent) for name in self._files if name.suffix.lower() in _MEMORY_FILES]
        room, done = MAX_COPIED_BYTES, set()
        self._copy.mkdir()
        for name, original, working in wanted:
            if name in done:
                continue
            done.add(name)
            with at(original):
                if (size := (self._source / original).stat().st_size) > min(room, MAX_FILE_BYTES):
                    self.notes.append(Note("too large", f"{original} is too large, and was ignored."))
                    continue
                room -= size
                (self._copy / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self._source / original, self._copy / name)
            for string in set(_STRING.findall(read_text(self._copy / name))):
                for named in {posixpath.normpath(base / string) for base in (name.parent, working)}:
                    if found := known.get(named) or known.get(named.lower()):
                        # A second copy of a module, under its other spelling, would clash with the first.
                        spelt = found if found.suffix.lower() in VERILOG else PurePosixPath(named)
                        wanted.append((spelt, found, working))

    def _find(self, task: str) -> list[Path]:
        """The shallowest folders that answer a task, one for each different answer."""
        found: dict[tuple[bytes, ...], Path] = {}
        for folder in dict.fromkeys(each.parent for each in self._files if each.suffix.lower() in VERILOG):
            home = self._copy / folder
            if found and len(home.parts) > len(next(iter(found.values())).parts):
                break
            try:
                files = answer_files(task, home) if home.is_dir() else []
            except HwnnError:  # The check will say what is wrong there.
                return [home]
            if files:
                found.setdefault(tuple(each.read_bytes() for each in files), home)
        return list(found.values())

    def _share_answers(self) -> None:
        """With a folder for each task, a later task may still use an earlier one's module."""
        homes = {task: each[0] for task, each in self._homes.items() if len(each) == 1}
        for task, home in homes.items():
            for other in set(homes.values()) - {home}:
                with suppress(HwnnError):
                    if not answer_files(task, other):
                        shutil.copy(answer_files(task, home)[-1], other)

    def _note_label(self) -> None:
        """A wrongly named folder or lab fails every task, so the instructor should hear of it."""
        wanted, lab = self._variant.student, self._variant.lab
        for name in [each for each in self._files if each.name == LABEL][:1]:
            with suppress(HwnnError):
                label = read_label(self._source / name)
                if label.lab != (SOURCE if lab.source else lab.name):
                    text = f"{name} is for the lab {label.lab!r:.40}, but this was graded as {lab.name!r}."
                    self.notes.append(Note("other lab", text))
                if label.student.casefold() != wanted.casefold():
                    text = f"{name} is for the id {label.student!r:.140}, but this was graded as {wanted!r}."
                    self.notes.append(Note("other id", text))


def list_submissions(folder: Path, tasks: Collection[str]) -> tuple[list[Path], list[str]]:
    """Students' folders, and the names of other files."""
    with at(folder):
        entries = sorted((each for each in folder.iterdir() if not is_litter(each.name)), key=_by_name)
        students = [each for each in entries if each.is_symlink() or each.is_dir()]
        if not students:
            raise HwnnError("it holds no folders; give one with a folder for each student, named by their id")
        if len(students) > MAX_STUDENTS:
            raise HwnnError(f"there are {len(students):,} folders; grade at most {MAX_STUDENTS:,} at a time")
        if all(_is_class(each, tasks) for each in students):
            raise HwnnError(
                f"{students[0].name!r} seems to hold a folder for each student; give that folder instead"
            )
    return students, [each.name for each in entries if each not in students]


def student_ids(folders: list[Path], pattern: str | None) -> list[str]:
    """Each name, or the first group of `pattern` in it."""
    if pattern is None:
        return [each.name for each in folders]
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise HwnnError(f"the id pattern {pattern!r:.60} is not a regular expression: {error}") from None
    ids = []
    for folder in folders:
        if not (found := search(folder.name)):
            raise HwnnError(
                f"the id pattern finds nothing in {folder.name!r}; change it, or move that folder"
            )
        ids.append(found[1 if found.groups() else 0] or "")
    return ids


def _by_name(path: Path) -> tuple[str, str]:
    return path.name.casefold(), path.name


def _is_class(folder: Path, tasks: Collection[str]) -> bool:
    """Whether it has no answer of its own, but several subfolders with one for the same task."""
    holders = {f"{task.lower()}{suffix}": set[tuple[str, ...]]() for task in tasks for suffix in VERILOG}
    for place, folders, files in () if folder.is_symlink() else os.walk(folder):
        parts = Path(place).relative_to(folder).parts
        folders[:] = [each for each in folders if not is_litter(each) and len(parts) < 4]
        for name in holders.keys() & map(str.lower, files):
            holders[name].add(parts)
    return any(len(each) > 1 for each in holders.values()) and all(
        () not in each for each in holders.values()
    )
