"""Where to keep things between runs, even with no home folder, and how runs take turns there."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path

# These outlast a run, which its own folder of temporary files does not.
_SHARED = "/var/tmp", "/tmp"


def writable_cache(usual: Path) -> Path:
    """The folder `usual`, made if need be, or else one of its name that is private to this user."""
    for folder in _candidates(usual):
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    raise PermissionError(
        errno.EACCES, "no cache can be written here or among the temporary files", str(usual)
    )


def exclusive(cache: Path) -> AbstractContextManager[object]:
    """A lock that one thread of one process holds at a time. It ends with a process that is killed."""
    import filelock  # It takes as long to load as the rest of `hwnn --help`.

    return filelock.FileLock(cache / "hwnn.lock")


def _candidates(usual: Path) -> Iterator[Path]:
    yield usual
    for shared in (*_SHARED, tempfile.gettempdir()) if os.name == "posix" else ():
        private = Path(shared, f"hwnn-cache-{os.getuid()}")
        with suppress(OSError):
            private.mkdir(0o700, exist_ok=True)
            # Machine code is run from the cache, so no one else may have put it there.
            if (found := private.lstat()).st_uid == os.getuid() and not found.st_mode & 0o077:
                yield private / usual.name
