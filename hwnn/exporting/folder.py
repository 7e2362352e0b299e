"""The export folder: a core's Verilog, its bench, its README and its weights."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

from hwnn._util.files import StrPath, first_line, holds, write_files
from hwnn._util.notebook import Displayed
from hwnn.data import Data
from hwnn.errors import HwnnError, at, check_seed
from hwnn.exporting.memory_images import weight_files
from hwnn.exporting.origin import Origin
from hwnn.exporting.readme import readme, size_sentences
from hwnn.exporting.testbench import ExportedBench, choose_vectors
from hwnn.hdl import Core, build_core, network_of
from hwnn.hdl.core import timing_words
from hwnn.model import encode_data
from hwnn.spec import Network
from hwnn.verify.onchip.checking import widened_for

_TITLE = re.compile(r"# `(\w+)`")


@dataclass(frozen=True)
class Export(Displayed):
    """What `export` wrote. In `folder`, `bench_command` checks the Verilog on `vectors` vectors.

    `input_beats` and `output_beats` make one vector and one answer. `size` gives the resources in words.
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

    def __str__(self) -> str:
        timing = timing_words(self.latency, self.interval, self.exact_timing)
        images = "weight images, " * bool(self.multipliers)
        return (
            f"Wrote {self.verilog} ({timing}), {self.readme.name}, {images}"
            f"and a bench of {self.vectors:,} vectors.\n"
            f"{self.size}\n"
            f"To run the bench, in {self.folder}: {self.bench_command}"
        )


def export(
    network: Network | Core,
    folder: StrPath,
    *,
    data: Data | None = None,
    label: str | int | None = None,
    seed: int = 0,
    force: bool = False,
    source: StrPath | None = None,
    beside: Mapping[str, str | bytes] | None = None,
    **architecture: Any,
) -> Export:
    """Write `folder/NAME.v`, a README, a bench in `tb/` and any images in `weights/`: all, or none.

    The bench's vectors include some rows of `data`. Replacing a file that was edited, or that is not
    from an earlier export, takes `force`, as does replacing another network of the same name. `source` is the
    file that the network was loaded from, which tells such networks apart. Exports of other names are left
    alone. `beside` holds the content of further files to write, by name.
    """
    origin = Origin(network_of(network, architecture), Path(folder), source)
    if isinstance(network, Network):
        network = widened_for(network, architecture)
    described = network_of(network, architecture)
    check_seed(seed)
    rows = np.empty((0, described.inputs), int) if data is None else encode_data(described, data, label)
    core = build_core(network, **architecture) if isinstance(network, Network) else network
    folder, bench = Path(folder), ExportedBench.for_core(core, choose_vectors(core, rows, seed), seed)
    name = core.network.name
    page = _readme_path(folder, name)
    if not force:
        _check_case(folder, name)
    texts = {f"{name}.v": core.verilog(), page.name: readme(core, bench), **bench.files}
    files = {folder / path: text for path, text in {**texts, **weight_files(core), **(beside or {})}.items()}
    if not force and not all(starmap(holds, files.items())):
        origin.check()
    write_files(files, "export", force=force, outdated=lambda: _earlier_files(page, name))
    origin.record()
    return Export(
        folder,
        next(iter(files)),
        page,
        tuple(files),
        core.latency,
        core.interval,
        core.exact_timing,
        core.architecture.target.name,
        core.estimated_cells,
        bench.vectors,
        bench.icarus_command,
        core.multipliers,
        core.busy,
        core.input_beats.count,
        core.output_beats.count,
        core.resources.rams,
        core.resources.dsps,
        size_sentences(core),
    )


def _readme_path(folder: Path, name: str) -> Path:
    """README.md belongs to the first network that was exported to a folder."""
    first, own = folder / "README.md", folder / f"README-{name}.md"
    title = _TITLE.fullmatch(first_line(first))
    return own if first_line(own) or (title and title[1] != name) else first


def _check_case(folder: Path, name: str) -> None:
    """Windows and macOS would give two such networks the same files."""
    for page in folder.glob("README*.md"):
        title = _TITLE.fullmatch(first_line(page))
        if title and title[1] != name and title[1].lower() == name.lower():
            raise HwnnError(
                f"{folder} holds an export of {title[1]}, which differs from {name} only in case; "
                "choose another folder"
            )


def _earlier_files(page: Path, name: str) -> Iterator[Path]:
    """The files that an earlier export of this network may have had, and a new one may lack."""
    for ending in "words.hex", "learned.hex", "primitives.v":
        yield page.parent / "tb" / f"{name}_{ending}"
    if page.is_file():
        with at(page):
            text = page.read_text("utf-8", "replace")
        for pattern in re.findall(rf"`(weights/{name}_\w+\.(?:\*|txt))`", text):
            yield from page.parent.glob(pattern)
