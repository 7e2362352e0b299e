"""The cache folders that outlast a run, and the lock by which runs take turns in one."""

import os
import sys
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Literal

import platformdirs

from hwnn.errors import HwnnError

# The environment variable by which platformdirs moves all of a user's caches.
_USER_VARIABLE = "WIN_PD_OVERRIDE_LOCAL_APPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
_TOOLS_VARIABLE = "YOWASP_CACHE_DIR"


def fingerprint_cache() -> Path:
    """The folder of fingerprints of hwnn's outputs. Raises `HwnnError` if it cannot be written."""
    return _writable(_user_cache("hwnn") / "written", _USER_VARIABLE)


def tool_cache(*, writable: bool = False) -> Path:
    """The folder of compiled tools, which YoWASP's own commands share.

    It may be missing or read-only. With `writable` it is made if need be, or `HwnnError` is raised.
    """
    chosen = os.environ.get(_TOOLS_VARIABLE)
    folder = Path(chosen) if chosen else _user_cache("YoWASP", appauthor=False)
    return _writable(folder, _TOOLS_VARIABLE if chosen else _USER_VARIABLE) if writable else folder


def exclusive(cache: Path) -> AbstractContextManager[object]:
    """A lock that one thread of one process holds at a time. A process that is killed releases it."""
    import filelock  # It takes as long to load as the rest of `hwnn --help`.

    return filelock.FileLock(cache / "hwnn.lock")


def _user_cache(name: str, appauthor: Literal[False] | None = None) -> Path:
    try:
        return platformdirs.user_cache_path(name, appauthor)
    except RuntimeError:
        raise _no_cache("there is no home folder for the cache", _USER_VARIABLE) from None


def _writable(folder: Path, variable: str) -> Path:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    raise _no_cache(f"the cache {folder} cannot be written", variable)


def _no_cache(problem: str, variable: str) -> HwnnError:
    return HwnnError(f"{problem}; set {variable} to the full path of a folder that you can write")
