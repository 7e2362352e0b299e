"""Architecture search for a budget of logic cells, and the Pareto frontier of smaller networks."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hwnn._util.files import StrPath, write_files
from hwnn.errors import HwnnError
from hwnn.spec import dumps
from hwnn.train.arrays import Floats
from hwnn.train.dataset import Dataset
from hwnn.train.evaluation import METRICS, evaluate_answers
from hwnn.train.model_selection import MANY_ROWS
from hwnn.train.options import MIN_CELLS
from hwnn.train.pruning.schedule import PrunedNetwork, Pruner, PruningEffort
from hwnn.train.pruning.student import InputQuantisers, StudentShape
from hwnn.train.pruning.teacher import SoftTargets, make_distillation_data
from hwnn.train.result import SweepPoint, TrainingResult, measure

log = logging.getLogger(__name__)

# A sweep has up to this many budgets, each smaller by this factor.
_MAX_BUDGETS = 10
_BUDGET_FACTOR = 1.5
# Every design gets the short effort. With many rows, trials choose one design for the long effort.
_SHORT = PruningEffort(rounds=60, steps=40, batch=128, rewire_every=15, rewire_rows=15_000)
_TRIAL = PruningEffort(rounds=16, steps=30, batch=256, rewire_every=6, rewire_rows=20_000)
_LONG = PruningEffort(rounds=72, steps=50, batch=256, rewire_every=4, rewire_rows=60_000)
_MIN_INPUTS_FOR_GATES = 8
_MAX_GATES = 3000


def train_for_size(
    dataset: Dataset,
    name: str,
    max_cells: int,
    rng: np.random.Generator,
    *,
    teacher: Floats | None = None,
    hidden: Sequence[int] | None = None,
    sweep: bool = False,
) -> TrainingResult:
    """Train the network of least validation loss whose combinational iCE40 core fits in `max_cells`.

    `teacher` has another model's outputs for every row, to be learned in place of the labels: scores before
    a softmax, or values scaled as `dataset.targets` are. `hidden` sizes are where pruning starts from.
    With `sweep`, pruning goes on to smaller budgets, and the result has their `frontier`. Raises `HwnnError`
    if no useful network fits.
    """
    budgets = [max_cells]
    while sweep and len(budgets) < _MAX_BUDGETS and budgets[-1] >= MIN_CELLS * _BUDGET_FACTOR:
        budgets.append(round(budgets[-1] / _BUDGET_FACTOR))
    data = make_distillation_data(dataset, teacher, rng)
    quantisers = InputQuantisers(dataset.scaling, data.validation.inputs[:2000], image=bool(data.side))
    training, validation = (
        SoftTargets(part.inputs.take(quantisers.used, axis=1), part.targets)
        for part in (data.training, data.validation)
    )
    designs = (
        _designs(dataset, len(quantisers.used), budgets[0])
        if hidden is None
        else [StudentShape(tuple(hidden))]
    )
    seed = int(rng.integers(2**32))

    def pruner() -> Pruner:
        return Pruner(dataset, name, training, validation, quantisers, np.random.default_rng(seed))

    if len(dataset.training) < MANY_ROWS:
        restarts = [restart for design in designs for restart in _restarts(design)]
        found = pruner().prune(restarts, budgets, _SHORT)
    else:
        best = min(designs, key=lambda design: pruner().trial(design, budgets[0], _TRIAL))
        log.info("Training the best of those for longer.")
        effort = _LONG if best.gates else _LONG._replace(rounds=4 * _LONG.rounds)  # Its rounds are quicker.
        found = pruner().prune([best], budgets, effort)
    outputs = data.teacher(dataset.inputs[dataset.scored]) if teacher is None else teacher[dataset.scored]
    # A constant is all that can be had if the teacher learned nothing. Otherwise the budget is at fault.
    useful = [candidate for candidate in found if not candidate.is_constant]
    if useful or teacher is not None or evaluate_answers(dataset, dataset.answers(outputs)).passed:
        found = useful
    if not found:
        raise HwnnError(f"no network for this data fits in {max_cells:,} cells; give a larger --max-cells")

    frontier = _frontier(found)
    kept = frontier if sweep else frontier[-1:]
    results = [measure(candidate.network, dataset, dataset.answers(outputs)) for candidate in kept]
    points = (
        SweepPoint(candidate.cells, getattr(result, result.figure), candidate.loss, candidate.network)
        for candidate, result in zip(kept, results, strict=True)
        if result.passed or not results[-1].passed
    )
    return replace(results[-1], cells=kept[-1].cells, frontier=tuple(points) if sweep else ())


def _designs(dataset: Dataset, inputs: int, cells: int) -> list[StudentShape]:
    """Return the students to try. Layers start with about twice the neurons that `cells` can keep."""
    designs = [StudentShape(()), StudentShape((int(np.clip(2 * cells**0.5, 12, 192)),))]
    if dataset.classes and inputs >= _MIN_INPUTS_FOR_GATES:
        designs.append(StudentShape((int(np.clip(0.4 * cells, 16, _MAX_GATES)),), gates=True))
    return designs


def _restarts(design: StudentShape) -> list[StudentShape]:
    """Return `design` at some learning rates. A small ReLU layer can be unlucky, and is cheap to retry."""
    if design.gates:
        return [design]
    factors = (1, 2, 2, 3, 3) if design.hidden else (3,)
    return [design._replace(rate_factor=factor) for factor in factors]


def _frontier(found: Sequence[PrunedNetwork]) -> list[PrunedNetwork]:
    """Return, from small to large, each network that is better than all smaller ones."""
    kept: list[PrunedNetwork] = []
    for candidate in sorted(found, key=lambda candidate: (candidate.cells, candidate.loss)):
        if not kept or candidate.loss < kept[-1].loss:
            kept.append(candidate)
    return kept


def frontier_paths(output: StrPath) -> tuple[Path, Path]:
    """Return the paths of a sweep's plot and table, in a folder named after the network's file."""
    folder = Path(output).with_name(f"{Path(output).stem}_frontier")
    return folder / "frontier.png", folder / "frontier.csv"


def save_sweep(result: TrainingResult, output: StrPath, *, force: bool = False) -> None:
    """Save the best network to `output`, and the frontier's networks, table and plot beside it."""
    plot, table = frontier_paths(output)
    files: dict[Path, str | bytes] = {Path(output): dumps(result.network), plot: _plot(result)}
    lines = [f"file,cells,{result.figure},validation_loss"]
    for point in result.frontier:
        path = table.with_name(f"{point.cells}_cells.json")
        files[path] = dumps(point.network)
        lines.append(f"{path.name},{point.cells},{point.score:.6g},{point.loss:.6g}")
    write_files(files | {table: "\n".join([*lines, ""])}, "network", force=force)


def _plot(result: TrainingResult) -> bytes:
    """Plot the frontier beside the float network's score, as a PNG."""
    from matplotlib.ticker import LogLocator, NullFormatter  # It takes half a second to load.

    from hwnn import report

    cells = [point.cells for point in result.frontier]
    scores = [point.score for point in result.frontier]
    figure, (axes,) = report.panels(result.network.name)
    report.curves(axes, cells, {"fixed point": scores})
    report.level(axes, getattr(result, f"float_{result.figure}"), "float")
    rows = "Held-out" if result.held_out_rows else "Training"
    title = f"{rows} {METRICS[result.figure].title}"
    axes.set(xlabel="iCE40 logic cells, combinational", ylabel=title, xscale="log")
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    axes.xaxis.set_major_formatter("{x:,.0f}")
    if result.task == "classes":
        report.percent(axes.yaxis)
    report.legend_below(figure)
    return report.render(figure)
