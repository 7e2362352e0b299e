"""Checking a network's hardware, and writing the page about both."""

import html
import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from hwnn._util.files import StrPath, check_not_input, check_replaceable, write_files
from hwnn._util.notebook import Displayed
from hwnn._util.progress import step
from hwnn.data import Data, collect_notes
from hwnn.errors import check_seed
from hwnn.hdl import Core, build_core, network_of
from hwnn.hdl.event import EventCore
from hwnn.model.encoding import read_all_for, with_bin
from hwnn.model.learnable import widened_for
from hwnn.report.page.accuracy import ScoredRows, answers_section, regions_section
from hwnn.report.page.hardware import choose_vectors, hardware_section, timing_section
from hwnn.report.page.network import activations_section, network_section, weights_section
from hwnn.report.page.parts import TEMPLATES, Section, page_style
from hwnn.report.page.precision import saturation_section, widths_section
from hwnn.report.page.spikes import SpikingRun, activity_section, mean_text, spikes_section
from hwnn.spec import Network
from hwnn.verify import Verdict, answer_cycles, check
from hwnn.verify.simulators import Simulator
from hwnn.verify.waveform import TimingTrace, record_timing

log = logging.getLogger(__name__)

_KIND = "report"
# A spiking network's core is timed for about so many cycles, on at least and at most so many answers.
_TIMED_CYCLES = 2**22
_TIMED_ANSWERS = 3, 500


@dataclass(frozen=True)
class Report(Displayed):
    """The result of `make_report`. Printing it gives the verdict, and Jupyter shows the page.

    Attributes
    ----------
    html : str
        The page, which needs no other file.
    sections : tuple of str
        The titles of its sections.
    verdict : Verdict
        The result of checking the hardware against the model.
    path : Path or None
        Where the page was written.
    notes : tuple of str
        What was left out of the data, or filled in.
    """

    html: str = field(repr=False)
    sections: tuple[str, ...]
    verdict: Verdict
    path: Path | None = None
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        made = f"Wrote {self.path}" if self.path else "The page has"
        return "\n".join([*self.notes, str(self.verdict), f"{made}: {', '.join(self.sections).lower()}."])

    def _repr_html_(self) -> str:
        """A frame keeps the page's style and the notebook's apart."""
        style = "width: 100%; height: 44em; border: 1px solid #ccc"
        return f'<iframe title="hwnn report" style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'


@step("Making the report")
def make_report(
    network: Network | Core,
    output: StrPath | None = None,
    *,
    data: Data | None = None,
    label: str | int | None = None,
    bin: float | None = None,
    vectors: int | None = None,
    seed: int = 0,
    force: bool = False,
    **architecture: Any,
) -> Report:
    """Check a network's hardware, as `check` does, and draw both on one page that needs no other file.

    Parameters
    ----------
    network : Network or Core
        What to report on.
    output : path, optional
        The HTML file. It is written even if the check fails.
    data : optional
        Raw data, as for `predict`. It adds sections on how the network does on it, and vectors to the check.
    label : str or int, optional
        The column of `data` that holds the labels.
    bin : float, optional
        The length of a time step, if `data` is events. By default it is the network's.
    vectors, seed : int, optional
        As for `check`.
    force : bool
        Replace `output` even if it is not an unedited report.
    **architecture
        The fields of `Architecture`, unless `network` is a core already.

    Returns
    -------
    Report

    Raises
    ------
    HwnnError
        If an argument or the data is bad, or `output` may not be replaced.
    """
    core = network if isinstance(network, Core) else None
    network = network_of(network, architecture)
    check_seed(seed)
    network = widened_for(network, architecture)
    if output is not None:
        check_not_input(output, data)
        check_replaceable([output], _KIND, force=force)
    # The check reads the data again. The outer block keeps it from logging the same notes.
    with threadpool_limits(1), collect_notes():
        with collect_notes() as notes:
            data = with_bin(network, data, bin)
            table = None if data is None else read_all_for(network, data)
            scored = None if table is None else ScoredRows.of(network, table, label)
        core = core or build_core(network, **architecture)
        log.info("Checking %d lines of Verilog against the model.", core.verilog().count("\n"))
        codes = choose_vectors(network, scored, seed)
        traces: list[TimingTrace] = []

        def record(simulator: Simulator) -> None:
            # The testbench has room for only so many events, which made-up vectors may exceed.
            room = simulator.testbench.interface.max_events
            if room is not None:
                codes[np.cumsum(codes != 0, axis=1) > room] = 0
            traces.append(record_timing(simulator, codes))

        verdict = check(
            core,
            data=table,
            label=label,
            vectors=vectors,
            seed=seed,
            afterwards=record,
        )
        run = SpikingRun.of(network, scored, seed)
        cycles = _cycles(core, run, seed) if run and verdict.passed else np.empty(0, np.int64)
        with page_style():
            drawn = _network_sections(network, scored)
            if run:
                drawn += [spikes_section(run), activity_section(run, cycles)]
            drawn.append(hardware_section(core))
            drawn += [timing_section(core, codes, trace) for trace in traces]
    text = "The Verilog ran under random stalls and resets, and every output bit was compared with the model."
    sections = [*filter(None, drawn), Section("Check", text, listing=str(verdict))]
    if notes:
        sections.append(Section("Data", "How the data was read.", listing="\n".join(notes)))
    headlines = _headlines(core, scored)
    if run and scored:
        headlines |= _spiking_headlines(run, verdict.mean_cycles or (cycles.mean() if len(cycles) else None))
    page = TEMPLATES.get_template("page.html.jinja").render(
        name=network.name, verdict=verdict, headlines=headlines, sections=sections
    )
    if output is not None:
        write_files({Path(output): page}, _KIND, force=force)
    titles = tuple(section.title for section in sections)
    return Report(page, titles, verdict, None if output is None else Path(output), tuple(notes))


def _cycles(core: Core, run: SpikingRun, seed: int) -> NDArray[np.int64]:
    """The simulated cycles of as many of the first answers as take a moment."""
    if core.architecture.learn:
        return np.empty(0, np.int64)
    usual = core.interval
    if isinstance(core, EventCore) and run.network is core.network:
        usual = core.cycles_for(run.activity.events.mean(axis=0).tolist())
    return answer_cycles(core, run.frames[: np.clip(_TIMED_CYCLES // usual, *_TIMED_ANSWERS)], seed)


def _spiking_headlines(run: SpikingRun, mean_cycles: float | None) -> dict[str, str]:
    means = {"Spikes": run.spikes.mean(), "Synaptic operations": run.operations.mean(), "Cycles": mean_cycles}
    return {f"{name} per answer, mean": mean_text(mean) for name, mean in means.items() if mean is not None}


def _network_sections(network: Network, scored: ScoredRows | None) -> list[Section | None]:
    sections = [network_section(network), weights_section(network), activations_section(network)]
    sections.append(regions_section(network, scored))
    if scored:
        sample = scored.sample()
        sections += [answers_section(scored), widths_section(sample), saturation_section(sample)]
    return sections


def _headlines(core: Core, scored: ScoredRows | None) -> dict[str, str]:
    found = {"Values in each layer": core.network.shape}
    if scored and scored.labelled.any():
        metric, score, rows = scored.headline
        found[f"{metric}, {rows}"] = score
    found[f"Logic cells on {core.architecture.target.name}, about"] = f"{core.estimated_cells:,}"
    # An event-driven core's worst case says little of its usual time.
    if core.clocked and not isinstance(core, EventCore):
        bound = "" if core.exact_timing else "≤ "
        found["Latency, in cycles"] = f"{bound}{core.latency:,}"
        found["Interval, in cycles"] = f"{bound}{core.interval:,}"
    return found
