"""Finding the submissions in a folder, and the answers in one submission.

A student's id comes from their folder's name, and from nothing inside it. Answers are checked in a private
copy that holds only the Verilog and the files that it may read.
"""

import os
import posixpath
import re
import shutil
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePosixPath

from hwnn.errors import HwnnError, at
from hwnn.labs.answers import MAX_FILE_BYTES, answer_files, is_unedited, read_text
from hwnn.labs.folder import MANIFEST, SOURCE, read_manifest
from hwnn.labs.grading.marks import GradingNote
from hwnn.labs.task import Variant
from hwnn.limits import MAX_STUDENTS

MAX_FILES = 20_000
MAX_DEPTH = 16
MAX_COPIED_BYTES = 2**26
VERILOG = (".v", ".sv")

_MEMORY_FILES = {".mem", ".hex", ".mif", ".dat", ".data", ".txt"}
_LANGUAGES = {".py": "Python", ".vhd": "VHDL", ".vhdl": "VHDL"}
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")
_STRING = re.compile(r'"([^"\n\0]{1,255})"')


def _is_clutter(name: str) -> bool:
    """Whether an operating system or a tool left this file or folder."""
    return name.startswith(".") or name in ("__MACOSX", "__pycache__")


class Submission:
    """One student's folder, `source`, whose Verilog is copied to the new folder `copy`.

    No link is followed, and file names are matched without letter case. `notes` collects what the instructor
    should know.
    """

    def __init__(self, variant: Variant, source: Path, copy: Path) -> None:
        self.notes: list[GradingNote] = []
        self._variant = variant
        self._source = source
        self._copy = copy
        self._files = self._list()
        self._copy_verilog()
        self._answer_folders = {task.name: self._find(task.name) for task in variant.tasks}
        self._share_answers()
        self._check_manifest()
        if not any(self._answer_folders.values()):
            self.notes.append(GradingNote("no answer", "The folder holds no Verilog for any task."))
            self.notes += [
                GradingNote("archive", f"{name} was not unpacked.")
                for name in self._files
                if name.suffix.lower() in _ARCHIVES
            ]

    def folder(self, task: str) -> Path:
        """Return the copied folder in which to check a task.

        Raises `HwnnError` if the task has several different answers, or only one that is not Verilog.
        """
        folders = self._answer_folders[task]
        if len(folders) > 1:
            first, second = (folder.relative_to(self._copy) for folder in folders[:2])
            raise self._refusal("several copies", f"{first} and {second} both answer {task}; hand in one")
        if folders:
            return folders[0]
        for name in self._files:
            language = _LANGUAGES.get(name.suffix.lower())
            if language and name.stem.lower() == task.lower() and not is_unedited(self._source / name, "new"):
                remedy = f"hand in the {task}.v that `hwnn lab check` writes from it"
                raise self._refusal(
                    "not Verilog", f"{name} is {language}, which grading never runs; {remedy}"
                )
        return self._copy

    def _refusal(self, kind: str, text: str) -> HwnnError:
        self.notes.append(GradingNote(kind, text))
        return HwnnError(text)

    def _list(self) -> list[PurePosixPath]:
        """List the regular files by their relative paths, breadth first."""
        files: list[PurePosixPath] = []
        folders = [PurePosixPath()]
        seen = 0
        for folder in folders:
            with at(folder), os.scandir(self._source / folder) as scan:
                for entry in sorted(scan, key=lambda entry: entry.name):
                    seen += 1
                    if seen > MAX_FILES:
                        self.notes.append(
                            GradingNote("too large", f"Only the first {MAX_FILES:,} files were seen.")
                        )
                        return files
                    if _is_clutter(entry.name) or not entry.name.isprintable():
                        continue
                    if entry.is_symlink():
                        self.notes.append(
                            GradingNote("link", f"{folder / entry.name} is a link, and was ignored.")
                        )
                    elif entry.is_dir() and len(folder.parts) < MAX_DEPTH:
                        folders.append(folder / entry.name)
                    elif entry.is_file():
                        files.append(folder / entry.name)
        return files

    def _copy_verilog(self) -> None:
        """Copy the Verilog, the memory files, and any file that a string in a copied file names."""
        known = {str(name).lower(): name for name in reversed(self._files)}
        known |= {str(name): name for name in self._files}
        # Each entry is a copy's name, its original, and the folder that its check would run in.
        wanted = [(name, name, name.parent) for name in self._files if name.suffix.lower() in VERILOG]
        # A memory's file name may be put together from parts, so no one string need hold it.
        wanted += [(name, name, name.parent) for name in self._files if name.suffix.lower() in _MEMORY_FILES]
        room = MAX_COPIED_BYTES
        done = set()
        self._copy.mkdir()
        for name, original, working in wanted:
            if name in done:
                continue
            done.add(name)
            with at(original):
                size = (self._source / original).stat().st_size
                if size > min(room, MAX_FILE_BYTES):
                    self.notes.append(GradingNote("too large", f"{original} is too large, and was ignored."))
                    continue
                room -= size
                (self._copy / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self._source / original, self._copy / name)
            for string in set(_STRING.findall(read_text(self._copy / name))):
                for named in {posixpath.normpath(base / string) for base in (name.parent, working)}:
                    found = known.get(named) or known.get(named.lower())
                    if found:
                        # A second copy of a module, under its other spelling, would clash with the first.
                        spelt = found if found.suffix.lower() in VERILOG else PurePosixPath(named)
                        wanted.append((spelt, found, working))

    def _find(self, task: str) -> list[Path]:
        """Return the shallowest folders that answer a task, one for each different answer."""
        found: dict[tuple[bytes, ...], Path] = {}
        for folder in dict.fromkeys(name.parent for name in self._files if name.suffix.lower() in VERILOG):
            copied = self._copy / folder
            if found and len(copied.parts) > len(next(iter(found.values())).parts):
                break
            try:
                files = answer_files(task, copied) if copied.is_dir() else []
            except HwnnError:  # The check will say what is wrong there.
                return [copied]
            if files:
                found.setdefault(tuple(path.read_bytes() for path in files), copied)
        return list(found.values())

    def _share_answers(self) -> None:
        """With a folder for each task, a later task may still use an earlier one's module."""
        folders = {task: found[0] for task, found in self._answer_folders.items() if len(found) == 1}
        for task, copied in folders.items():
            for other in set(folders.values()) - {copied}:
                with suppress(HwnnError):
                    if not answer_files(task, other):
                        shutil.copy(answer_files(task, copied)[-1], other)

    def _check_manifest(self) -> None:
        """A wrongly named folder or lab fails every task, so the instructor is told."""
        wanted = self._variant.student
        lab = self._variant.lab
        for name in [path for path in self._files if path.name == MANIFEST][:1]:
            with suppress(HwnnError):
                manifest = read_manifest(self._source / name)
                if manifest.lab != (SOURCE if lab.source else lab.name):
                    text = f"{name} is for the lab {manifest.lab!r:.40}, but this was graded as {lab.name!r}."
                    self.notes.append(GradingNote("other lab", text))
                if manifest.student.casefold() != wanted.casefold():
                    text = (
                        f"{name} is for the id {manifest.student!r:.140}, but this was graded as {wanted!r}."
                    )
                    self.notes.append(GradingNote("other id", text))


def list_submissions(folder: Path, tasks: Collection[str]) -> tuple[list[Path], list[str]]:
    """Return the students' folders, and the names of the other files. `tasks` are the tasks' names."""
    with at(folder):
        entries = sorted((path for path in folder.iterdir() if not _is_clutter(path.name)), key=_by_name)
        students = [path for path in entries if path.is_symlink() or path.is_dir()]
        if not students:
            raise HwnnError("it holds no folders; give one with a folder for each student, named by their id")
        if len(students) > MAX_STUDENTS:
            raise HwnnError(f"there are {len(students):,} folders; grade at most {MAX_STUDENTS:,} at a time")
        if all(_is_class_folder(path, tasks) for path in students):
            raise HwnnError(
                f"{students[0].name!r} seems to hold a folder for each student; give that folder instead"
            )
    return students, [path.name for path in entries if path not in students]


def student_ids(folders: list[Path], pattern: str | None) -> list[str]:
    """Return each folder's name, or what `pattern` finds in it: its first group, or else its whole match."""
    if pattern is None:
        return [path.name for path in folders]
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise HwnnError(f"the id pattern {pattern!r:.60} is not a regular expression: {error}") from None
    ids = []
    for folder in folders:
        found = search(folder.name)
        if not found:
            raise HwnnError(
                f"the id pattern finds nothing in {folder.name!r}; change it, or move that folder"
            )
        ids.append(found[1 if found.groups() else 0] or "")
    return ids


def _by_name(path: Path) -> tuple[str, str]:
    return path.name.casefold(), path.name


def _is_class_folder(folder: Path, tasks: Collection[str]) -> bool:
    """Whether it has no answer of its own, but several subfolders with one for the same task."""
    if folder.is_symlink():
        return False
    names = {f"{task.lower()}{suffix}" for task in tasks for suffix in VERILOG}
    copies = Counter[str]()
    for path, subfolders, files in os.walk(folder):
        depth = len(Path(path).relative_to(folder).parts)
        subfolders[:] = [name for name in subfolders if not _is_clutter(name) and depth < 4]
        answers = names.intersection(map(str.lower, files))
        if answers and depth == 0:
            return False
        copies.update(answers)
    return any(count > 1 for count in copies.values())
