"""Atomic writing of output files, which never overwrites a user's own work.

hwnn records a fingerprint (a SHA-256 hash) of each file that it writes. It replaces a file only if that file
is, but for its line ends, an earlier output of the same kind, so anything typed or edited by hand is safe. A
file that holds the new content already is never refused.
"""

import hashlib
import logging
import os
import re
import secrets
import shutil
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from hwnn._util.caches import exclusive, fingerprint_cache
from hwnn.errors import HwnnError, at

log = logging.getLogger(__name__)

StrPath = str | os.PathLike[str]
Content = str | bytes
# Held while files are half written. Take it before ending the process abruptly.
WRITING = threading.Lock()
# Every output of these kinds has this near its start, so a file without it can be refused before long work.
_SIGNATURES = {
    "frontier": rb"Matplotlib|^file,cells,",
    "learning curve": rb"Matplotlib|^%PDF",
    "netlist": rb"Yosys",
    "network": rb'"version"',
    "report": rb"<html",
    "waveform": rb"\$timescale",
}
_SIGNATURE_BYTES = 1024
_BLOCK_BYTES = 2**20


def check_not_input(output: StrPath | None, *inputs: object) -> None:
    """Raise if `output` is the same file as one of the `inputs` that are paths. No `force` overrides this."""
    for given in inputs:
        with suppress(OSError):  # A missing file is no other file.
            if output is not None and isinstance(given, str | os.PathLike) and Path(output).samefile(given):
                raise HwnnError(
                    f"{output}: this file is also an input, and would be lost; choose another path"
                )


def check_replaceable(paths: Iterable[StrPath], kind: str, *, force: bool = False) -> None:
    """Raise if `write_files` would refuse any of `paths`, whatever their content. Call it before long work.

    A file that could turn out to equal the new content is left for `write_files` to judge.
    """
    for path in map(Path, paths):
        fingerprint_cache()  # Nothing can be written without it.
        with at(path):
            if not path.is_file():
                _check_writable(path)
            elif not force and kind in _SIGNATURES and not _was_written(kind, path):
                with path.open("rb") as file:
                    if not re.search(_SIGNATURES[kind], file.read(_SIGNATURE_BYTES)):
                        raise _refusal(kind)
                log.info("%s exists, and without --force is kept if the new %s differs.", path, kind)


def write_files(
    files: Mapping[Path, Content | Callable[[], Content]],
    kind: str,
    *,
    force: bool = False,
    outdated: Callable[[], Iterable[Path]] = tuple,
) -> None:
    """Write all of `files`, or none. Each is written as a draft beside its path, and then renamed.

    Parameters
    ----------
    files : mapping
        The content for each path. A function in place of content merges new with old: it reads the file, and
        raises rather than lose any of it. It is called while no other run can write.
    kind : str
        What the files are, such as "network" or "export". Only an output of the same kind is replaced.
    force : bool
        Whether to replace any other file too.
    outdated : callable
        Lists files that these supersede, which are removed unless they were edited. It too is called while no
        other run can write.
    """
    with _write_lock(), WRITING, ExitStack() as undo:
        contents = {path: source() if callable(source) else source for path, source in files.items()}
        changed = {path: content for path, content in contents.items() if not holds(path, content)}
        for path in changed:
            with at(path):
                _check_writable(path)
                is_merged = callable(files[path])
                if path.exists() and not (force or is_merged or _was_written(kind, path)):
                    raise _refusal(kind)
                _check_unlocked(path)
        superseded = set(outdated()) - set(files)
        drafts = {path: _write_draft(path, _as_bytes(content), undo) for path, content in changed.items()}
        remember(kind, contents.values())
        try:
            _rename_drafts(drafts)
        except KeyboardInterrupt:  # It is too late to go back.
            _rename_drafts({path: draft for path, draft in drafts.items() if draft.exists()})
            raise
        undo.pop_all()
        for path in contents.keys() - changed.keys():
            with suppress(OSError):
                os.utime(path)  # Or make would find it out of date for ever.
        for path in superseded:
            with at(path):
                if path.is_file() and _was_written(kind, path):
                    path.unlink()


def remember(kind: str, contents: Iterable[Content]) -> None:
    """Record the fingerprint of each of `contents`, as an output of this `kind`."""
    with suppress(OSError):  # If the cache's disk is full, replacing them will take --force.
        folder = fingerprint_cache() / kind
        folder.mkdir(exist_ok=True)
        for content in contents:
            (folder / _fingerprint(content)).touch()


def is_remembered(kind: str, content: Content) -> bool:
    """Whether `remember` has recorded `content` as an output of this `kind`."""
    return (fingerprint_cache() / kind / _fingerprint(content)).exists()


def holds(path: Path, content: Content) -> bool:
    """Whether the file has that content already. Text may have other line ends, as after a Git checkout."""
    new = _as_bytes(content)
    with at(path):
        if not path.is_file() or path.stat().st_size > 2 * len(new):
            return False
        old = path.read_bytes()
    is_text = b"\0" not in new  # As Git decides.
    return _with_lf(old) == _with_lf(new) if is_text else old == new


def first_line(path: Path) -> str:
    """The start of an earlier output, which says what it is of. It is empty if there is no such file."""
    with suppress(OSError):
        if path.is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                return file.readline(_SIGNATURE_BYTES).rstrip("\n")
    return ""


def _check_writable(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise HwnnError("this is not an ordinary file; give the name of a file to write")
    folder = next((parent for parent in Path(os.path.realpath(path)).parents if parent.exists()), None)
    if folder is None:
        raise HwnnError("there is no such drive; choose another path")
    if not folder.is_dir():
        raise HwnnError("part of this path is a file, not a folder; choose another path")
    if not os.access(folder, os.W_OK):
        raise HwnnError("its folder is read-only; choose another path")


def _check_unlocked(path: Path) -> None:
    """Refuse a locked file early. On Windows, it would fail only after others had been replaced."""
    try:
        with suppress(FileNotFoundError):
            path.open("r+b").close()
    except PermissionError:
        raise HwnnError(
            "this file is read-only, or open in another program; release it, or choose another path"
        ) from None


def _refusal(kind: str) -> HwnnError:
    return HwnnError(
        f"this file exists and is not an unedited {kind} from hwnn; "
        "choose another path, or replace it with --force"
    )


def _write_lock() -> ExitStack:
    """Serialise runs' writing, or two that share a folder could leave it with some files of each."""
    lock = ExitStack()
    with suppress(OSError):
        lock.enter_context(exclusive(fingerprint_cache()))
    return lock


def _rename_drafts(drafts: Mapping[Path, Path]) -> None:
    for path, draft in drafts.items():
        with at(path):
            draft.replace(path.resolve())


def _write_draft(path: Path, content: bytes, undo: ExitStack) -> Path:
    with at(path):
        target = path.resolve()
        for folder in reversed(target.parents):
            if not folder.exists():
                folder.mkdir(exist_ok=True)
                undo.callback(_remove_if_empty, folder)
        draft = target.with_name(f".hwnn-{secrets.token_hex(8)}")
        undo.callback(draft.unlink, missing_ok=True)
        draft.write_bytes(content)
        if target.exists():
            shutil.copymode(target, draft)
    return draft


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _was_written(kind: str, path: Path) -> bool:
    """Whether the file is an unedited output of this `kind`. It is hashed in blocks, as it may be huge."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            if block.endswith(b"\r"):
                block += file.readline(_BLOCK_BYTES)
            digest.update(_with_lf(block))
    return (fingerprint_cache() / kind / digest.hexdigest()).exists()


def _fingerprint(content: Content) -> str:
    return hashlib.sha256(_with_lf(_as_bytes(content))).hexdigest()


def _as_bytes(content: Content) -> bytes:
    return content.encode() if isinstance(content, str) else content


def _with_lf(content: bytes) -> bytes:
    return content.replace(b"\r\n", b"\n")
