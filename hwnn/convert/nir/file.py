"""The description of a NIR graph, from a file or from a live graph."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from hwnn.convert.extras import extra
from hwnn.errors import HwnnError

_MAX_SECONDS = 60


def read_description(source: Any) -> dict[str, Any]:
    """The keys of a graph's top node, as `NIRGraph.to_dict` gives them, from a path or a live graph."""
    if not isinstance(source, Path):
        return dict(source.to_dict())
    with extra("NIR", "nir"):
        from hwnn.convert.nir import hdf5
    if not _finishes(hdf5.__file__, source):
        raise HwnnError(hdf5.DAMAGED)
    description = hdf5.read_groups(source).get("node")
    if not isinstance(description, dict):
        raise HwnnError(f"this HDF5 file holds no NIR graph; {hdf5.REMEDY}")
    return description


def _finishes(script: str, path: Path) -> bool:
    """Try reading in another process first, as a damaged file can crash the HDF5 library, or make it loop."""
    command = [sys.executable, "-P", script, str(path)]
    try:
        trial = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_MAX_SECONDS)
    except subprocess.TimeoutExpired:
        return False
    # An exception gives the status 1. Reading again raises it here.
    return trial.returncode in (0, 1)
