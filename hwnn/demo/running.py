"""`run_demo`: making an example network, checking its Verilog, and writing its folder."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from hwnn._util.files import StrPath
from hwnn._util.notebook import Illustrated
from hwnn._util.text import shell_quote
from hwnn.demo import DEMOS, LISTING, associative, backprop, convolutional, rules, stdp
from hwnn.demo.example import Example, to_csv
from hwnn.errors import HwnnError, check_seed
from hwnn.exporting import Export, export
from hwnn.hdl import Architecture, build_core
from hwnn.report import render
from hwnn.report.page.document import make_report
from hwnn.spec import Network, dumps
from hwnn.verify import Verdict

log = logging.getLogger(__name__)

_EXAMPLES: dict[str, Callable[[int], Example]] = {
    "gates": rules.gates,
    "xor": rules.xor,
    "convex": rules.convex,
    "competitive": rules.competitive,
    "rbf": rules.rbf,
    "reinforce": rules.reinforce,
    "digits": backprop.digits,
    "sine": backprop.sine,
    "inverse": backprop.inverse,
    "identify": backprop.identify,
    "spiking": backprop.spiking,
    "faults": backprop.faults,
    "vibration": convolutional.vibration,
    "shapes": convolutional.shapes,
    "hebb": associative.hebb,
    "hopfield": associative.hopfield,
    "anneal": associative.anneal,
    "stdp": stdp.stdp,
}


@dataclass(frozen=True)
class Demo(Illustrated):
    """The result of `run_demo`. `str()` gives a report.

    Attributes
    ----------
    network : Network
    report : str
        What was trained and how well it does, in words.
    metric : str
        The name of the score, such as "accuracy" or "rmse".
    score : float
    figure : matplotlib.figure.Figure
        The demo's picture.
    verdict : Verdict
        The result of checking the Verilog.
    export : Export or None
        The files, if a folder was given and the check passed.
    """

    network: Network
    report: str
    metric: str
    score: float
    figure: Figure
    verdict: Verdict
    export: Export | None

    @property
    def accuracy(self) -> float | None:
        """The score, if it is the share of held-out rows that get the right class."""
        return self.score if self.metric == "accuracy" else None

    @property
    def picture(self) -> Path | None:
        """The figure's file."""
        return self.export.verilog.with_suffix(".png") if self.export else None

    @property
    def page(self) -> Path | None:
        """The report's file."""
        return self.export.verilog.with_suffix(".html") if self.export else None

    def __str__(self) -> str:
        parts = [self.report, self.verdict]
        if self.export:
            network = shell_quote(self.export.verilog.with_suffix(".json"))
            data = shell_quote(self.export.verilog.with_suffix(".csv"))
            drawn = f"Drew {self.picture}, and a report for your browser in {self.page}."
            parts += [self.export, f"{drawn}\nTo try the network: hwnn predict {network} {data}"]
        return "\n\n".join(map(str, parts))


def run_demo(
    name: str = "digits",
    folder: StrPath | None = None,
    *,
    seed: int = 0,
    vectors: int | None = None,
    force: bool = False,
    **architecture: Any,
) -> Demo:
    """Make an example network, and check its Verilog.

    Parameters
    ----------
    name : str
        One of the demos that `hwnn demo --help` lists.
    folder : path, optional
        Where to export the core if the check passes, with the network, the picture, a report and the data
        that it was scored on.
    seed : int
        Seeds the data, the training and the check.
    vectors : int, optional
        The number of vectors to check.
    force : bool
        Allow the export to replace files that it otherwise would not.
    **architecture
        Options of `build_core`.

    Returns
    -------
    Demo
    """
    chosen = str(name).lower()
    if chosen not in DEMOS:
        log.info("%s", LISTING)
        raise HwnnError(f"there is no demo {name!r:.40}; choose from {', '.join(DEMOS)}")
    check_seed(seed)
    asked = Architecture(**architecture)  # A bad choice is refused before training.
    with threadpool_limits(1):  # These matrices are too small to gain from threads.
        example = _EXAMPLES[chosen](seed)
    network, report, metric, score, figure, data, multipliers = example
    is_parallel = asked.arch == "parallel" or asked.plain or asked.stages is not None
    if multipliers and asked.multipliers is None and not is_parallel:
        architecture["multipliers"] = multipliers
    is_open = not (is_parallel or asked.arch or asked.loadable) and asked.interface == "stream"
    if network.learning and is_open:
        architecture.setdefault("learn", True)
    core = build_core(network, **architecture)
    page = make_report(core, data=data, vectors=vectors, seed=seed)
    verdict = page.verdict
    exported = None
    if folder is not None and verdict.passed:
        files: dict[str, str | bytes] = {"json": dumps(network), "csv": to_csv(data), "png": render(figure)}
        files["html"] = page.html
        beside = {f"{network.name}.{suffix}": content for suffix, content in files.items()}
        source = Path(folder, f"{network.name}.json")
        exported = export(core, folder, data=data, seed=seed, force=force, source=source, beside=beside)
    return Demo(network, report, metric, score, figure, verdict, exported)
