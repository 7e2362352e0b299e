"""Reading a NIR file, which is HDF5 and is not trusted, into nested dictionaries.

This also runs as a script, for a trial in another process. So it imports little.
"""

import sys
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hwnn.errors import HwnnError
from hwnn.limits import MAX_MODEL_BYTES, MAX_NIR_NESTING, MAX_NIR_NODES

# A node is a group with at most about this many members, counting its metadata.
_MEMBERS_PER_NODE = 32
REMEDY = "write it again with nir.write"
DAMAGED = f"this is not a NIR file, or it is damaged; {REMEDY}"


def read_groups(path: Path) -> dict[str, Any]:
    """The file's groups as dictionaries of their groups and arrays."""
    with path.open("rb") as stream:
        try:
            with h5py.File(stream, "r") as file:
                return _Reader().group(file, 0)
        except HwnnError:
            raise
        except (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError, MemoryError):
            raise HwnnError(DAMAGED) from None


class _Reader:
    """Reads groups and arrays within the limits, and nothing from outside the file."""

    def __init__(self) -> None:
        self._members = 0
        self._bytes = 0

    def group(self, group: Any, depth: int) -> dict[str, Any]:
        # A nested graph takes two levels, and the file's root and a node's metadata take a few more.
        if depth > 2 * MAX_NIR_NESTING + 4:
            raise HwnnError(f"graphs are nested more than {MAX_NIR_NESTING} deep; flatten them")
        self._members += len(group)
        if self._members > MAX_NIR_NODES * _MEMBERS_PER_NODE:
            raise HwnnError(f"the graph has more than {MAX_NIR_NODES:,} nodes; import a smaller one")
        members = {}
        for key in group:
            if not isinstance(group.get(key, getlink=True), h5py.HardLink):
                raise HwnnError(f"{key!r:.60} is an HDF5 link, which hwnn does not follow; {REMEDY}")
            member = group[key]
            if isinstance(member, h5py.Group):
                members[key] = self.group(member, depth + 1)
            elif isinstance(member, h5py.Dataset):
                members[key] = self._array(key, member)
        return members

    def _array(self, key: str, dataset: Any) -> Any:
        if dataset.external or dataset.is_virtual:
            raise HwnnError(f"{key!r:.60} is stored in another file, which hwnn does not open; {REMEDY}")
        is_text = h5py.check_string_dtype(dataset.dtype) is not None
        if dataset.shape is None or not (is_text or dataset.dtype.kind in "biuf"):
            return None
        if is_text and dataset.size > MAX_NIR_NODES * _MEMBERS_PER_NODE:  # A text's length is not counted.
            raise HwnnError(f"{key!r:.60} lists too many names; import a smaller graph")
        elements = max(np.prod(dataset.shape, dtype=float), np.prod(dataset.chunks or (), dtype=float))
        self._bytes += elements * max(dataset.dtype.itemsize, 8)
        if self._bytes > MAX_MODEL_BYTES:
            raise HwnnError(f"the graph takes more than {MAX_MODEL_BYTES >> 20} MiB; import a smaller one")
        return dataset[()]


if __name__ == "__main__":
    read_groups(Path(sys.argv[1]))
