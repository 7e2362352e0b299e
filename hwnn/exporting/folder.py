"""The export folder: a core's Verilog, its bench, its README and its weights."""

import hashlib
import os
import re
import secrets
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

from hwnn._util.files import StrPath, first_line, holds, is_remembered, remember, write_files
from hwnn._util.notebook import Displayed
from hwnn.data import Data
from hwnn.errors import HwnnError, at, check_seed
from hwnn.exporting.memory_images import weight_files
from hwnn.exporting.readme import readme, size_sentences
from hwnn.exporting.testbench import ExportedBench, choose_vectors
from hwnn.hdl import Core, build_core, network_of
from hwnn.hdl.capacity import core_size_warning
from hwnn.hdl.core import describe_timing
from hwnn.model import encode_data
from hwnn.model.encoding import with_bin
from hwnn.model.learnable import widened_for
from hwnn.spec import Network
from hwnn.spec.file import dumps
from hwnn.spec.network import DEFAULT_NAME

_TITLE = re.compile(r"# `(\w+)`")
# The kind of record under which origins are remembered.
_KIND = "origin"
# In place of a script's path, in a notebook or at Python's prompt.
_PROCESS = f"process {secrets.token_hex(8)}"


@dataclass(frozen=True)
class Export(Displayed):
    """The result of `export`. `str()` gives a report.

    Attributes
    ----------
    folder, verilog, readme : Path
        The folder, and the core's Verilog and README in it.
    files : tuple of Path
        Every file that was written.
    latency, interval : int
        The cycles from a vector to its answer, and between answers.
    exact_timing : bool
        Whether those two are exact. If not, they are upper bounds.
    family : str
        The FPGA family for which resources are estimated.
    estimated_cells, rams, dsps : int
        The estimated logic cells, block RAMs and DSP blocks. `size` gives them in words.
    vectors : int
        How many vectors the testbench holds.
    bench_command : str
        The command that runs the testbench in Icarus Verilog, from `folder`.
    multipliers : int
        The core's multipliers. A parallel core with fixed weights has none.
    busy : float or None
        The share of cycles in which they work.
    input_beats, output_beats : int
        The beats that make one vector, and one answer. For address-events, they are the most.
    size_warning : str or None
        If no chip of the family holds the core, that, and the folding that would fit.
    """

    folder: Path
    verilog: Path
    readme: Path
    files: tuple[Path, ...]
    latency: int
    interval: int
    exact_timing: bool
    family: str
    estimated_cells: int
    vectors: int
    bench_command: str
    multipliers: int
    busy: float | None
    input_beats: int
    output_beats: int
    rams: int
    dsps: int
    size: str
    size_warning: str | None = None

    def __str__(self) -> str:
        timing = describe_timing(self.latency, self.interval, self.exact_timing)
        images = "weight images, " if self.multipliers else ""
        warning = f"{self.size_warning}\n" if self.size_warning else ""
        return (
            f"Wrote {self.verilog} ({timing}), {self.readme.name}, {images}"
            f"and a bench of {self.vectors:,} vectors.\n"
            f"{self.size}\n{warning}"
            f"To run the bench, in {self.folder}: {self.bench_command}"
        )


def export(
    network: Network | Core,
    folder: StrPath,
    *,
    data: Data | None = None,
    label: str | int | None = None,
    bin: float | None = None,
    seed: int = 0,
    force: bool = False,
    source: StrPath | None = None,
    beside: Mapping[str, str | bytes] | None = None,
    **architecture: Any,
) -> Export:
    """Write `folder/NAME.v`, a README, a testbench in `tb/` and any memory images in `weights/`.

    All the files are written, or none. Exports of other names in the folder are left alone.

    Parameters
    ----------
    network : Network or Core
        The network, or a core that is already built.
    folder : path
    data : optional
        Raw data, of which some rows join the testbench's vectors.
    label : str or int, optional
        The column of `data` that holds the true answers.
    bin : float, optional
        The length of a time step, if `data` is events. By default it is the network's.
    seed : int
        For the testbench's vectors.
    force : bool
        Replace files that were edited, that are not from an earlier export, or that are from another network
        of the same name.
    source : path, optional
        The file that the network was loaded from, which tells networks of the same name apart.
    beside : mapping, optional
        The contents of further files to write, by name.
    **architecture
        The options of `Architecture`.

    Returns
    -------
    Export

    Raises
    ------
    HwnnError
        If the core cannot be built, or a file may not be replaced.
    """
    folder = Path(folder)
    if folder.suffix.lower() == ".nir":
        raise HwnnError(f"{folder}: this writes a folder of Verilog; hwnn.export_nir writes a NIR graph")
    origin = Origin(network_of(network, architecture), folder, source, "export")
    if isinstance(network, Network):
        network = widened_for(network, architecture)
    described = network_of(network, architecture)
    check_seed(seed)
    data = with_bin(described, data, bin)
    rows = (
        np.empty((0, len(described.frame_formats)), int)
        if data is None
        else encode_data(described, data, label)
    )
    core = build_core(network, **architecture) if isinstance(network, Network) else network
    bench = ExportedBench.for_core(core, choose_vectors(core, rows, seed), seed)
    name = core.network.name
    page = _readme_path(folder, name)
    if not force:
        _check_case(folder, name)

    contents: dict[str, str | bytes] = {f"{name}.v": core.verilog(), page.name: readme(core, bench)}
    contents |= bench.files
    contents |= weight_files(core)
    contents |= beside or {}
    files = {folder / path: content for path, content in contents.items()}
    if not force and not all(starmap(holds, files.items())):
        origin.check()
    write_files(files, "export", force=force, outdated=lambda: _earlier_files(page, name))
    origin.record()
    return Export(
        folder=folder,
        verilog=folder / f"{name}.v",
        readme=page,
        files=tuple(files),
        latency=core.latency,
        interval=core.interval,
        exact_timing=core.exact_timing,
        family=core.architecture.target.name,
        estimated_cells=core.estimated_cells,
        vectors=bench.vectors,
        bench_command=bench.icarus_command,
        multipliers=core.multipliers,
        busy=core.busy,
        input_beats=core.input_beats.count,
        output_beats=core.output_beats.count,
        rams=core.resources.rams,
        dsps=core.resources.dsps,
        size=size_sentences(core),
        size_warning=core_size_warning(core),
    )


@dataclass(frozen=True)
class Origin:
    """The provenance of an export or a build, so that another network of the same name does not replace it.

    `network` is to be written to `folder`, and was loaded from the file `source`. The folder holds no local
    path: these facts are kept with the fingerprints of hwnn's outputs, under the digest of its Verilog.
    `kind` is as for `write_files`.
    """

    network: Network
    folder: Path
    source: StrPath | None
    kind: str

    def check(self) -> None:
        """Raise `HwnnError` if the folder holds another network of this name.

        The network there counts as an earlier version of this one if it is equal, or came from the same file.
        Networks from no file must come from one program, and have the same task.
        """
        verilog = self._verilog()
        if not is_remembered(self.kind, verilog):  # `write_files` refuses any file that hwnn did not write.
            return
        wanted = [dumps(self.network)]
        if self.source is not None or self._is_named():
            wanted.append(self._provenance())
        if not any(is_remembered(_KIND, _digest(verilog) + fact) for fact in wanted):
            raise HwnnError(
                f"{self.folder} holds another network that is also named {self.network.name}; "
                "choose another folder or name, or replace it with --force"
            )

    def record(self) -> None:
        """Remember the network's facts. Call this once the folder is written."""
        digest = _digest(self._verilog())
        remember(_KIND, [digest + dumps(self.network), digest + self._provenance()])

    def _verilog(self) -> str:
        with suppress(OSError):
            return (self.folder / f"{self.network.name}.v").read_text("utf-8", "replace")
        return ""

    def _provenance(self) -> str:
        if self.source is not None:
            return self._relative(self.source)
        script = getattr(sys.modules["__main__"], "__file__", "")
        is_file = os.path.isfile(script or "")  # Every program that is piped to Python is "<stdin>".
        return f"{self._relative(script) if is_file else _PROCESS} {self._task()}"

    def _relative(self, file: StrPath) -> str:
        """Name a file by its path from the folder, which stays the same when a project is moved."""
        path = os.path.realpath(file)
        with suppress(ValueError):  # Windows has no path from one drive to another.
            path = os.path.relpath(path, os.path.realpath(self.folder))
        return f"file {path!a}"

    def _task(self) -> str:
        """Describe what the network takes and gives, which retraining leaves the same."""
        network = self.network
        columns = [column.name for column in network.data_columns]
        labels = [label.name for label in network.data_labels]
        return f"task {(columns, labels, network.classes)!a}"

    def _is_named(self) -> bool:
        """Whether it or a column has a name. Without any, unrelated networks would have the same task."""
        return self.network.name != DEFAULT_NAME or any(column.name for column in self.network.data_columns)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _readme_path(folder: Path, name: str) -> Path:
    """Return the path of a network's README. README.md belongs to the first one exported to a folder."""
    shared = folder / "README.md"
    own = folder / f"README-{name}.md"
    title = _TITLE.fullmatch(first_line(shared))
    is_taken = title and title[1] != name
    return own if first_line(own) or is_taken else shared


def _check_case(folder: Path, name: str) -> None:
    """Refuse a name that differs from another export's only in case, as Windows and macOS ignore that."""
    for page in folder.glob("README*.md"):
        title = _TITLE.fullmatch(first_line(page))
        if title and title[1] != name and title[1].lower() == name.lower():
            raise HwnnError(
                f"{folder} holds an export of {title[1]}, which differs from {name} only in case; "
                "choose another folder"
            )


def _earlier_files(page: Path, name: str) -> Iterator[Path]:
    """Yield the files that an earlier export of this network may have had, and a new one may lack."""
    for ending in "words.hex", "learned.hex", "primitives.v":
        yield page.parent / "tb" / f"{name}_{ending}"
    if page.is_file():
        with at(page):
            text = page.read_text("utf-8", "replace")
        for pattern in re.findall(rf"`(weights/{name}_\w+\.(?:\*|txt))`", text):
            yield from page.parent.glob(pattern)
