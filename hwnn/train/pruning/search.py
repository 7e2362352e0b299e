"""The best network for a number of cells, and for each smaller number.

A sweep's files: its networks, a table and a plot.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hwnn._util.files import StrPath, write_files
from hwnn.errors import HwnnError
from hwnn.spec import dumps
from hwnn.train.dataset import Dataset
from hwnn.train.evaluation import FIGURES, evaluate_answers
from hwnn.train.model_selection import MANY_ROWS
from hwnn.train.options import MIN_CELLS
from hwnn.train.pruning.distillation import SoftTargets, plan_course
from hwnn.train.pruning.schedule import Effort, Finished, Trainer
from hwnn.train.pruning.student import Grids, StudentShape
from hwnn.train.result import SweepPoint, TrainingResult, measure
from hwnn.train.scaling import Floats


def frontier_paths(output: StrPath) -> tuple[Path, Path]:
    """The plot and the table, in a folder that is named after the network's file."""
    folder = Path(output).with_name(f"{Path(output).stem}_frontier")
    return folder / "frontier.png", folder / "frontier.csv"


def save_sweep(result: TrainingResult, output: StrPath, *, force: bool = False) -> None:
    plot, table = frontier_paths(output)
    files: dict[Path, str | bytes] = {Path(output): dumps(result.network), plot: picture(result)}
    lines = [f"file,cells,{result.figure},validation_loss"]
    for point in result.frontier:
        path = table.with_name(f"{point.cells}_cells.json")
        files[path] = dumps(point.network)
        lines.append(f"{path.name},{point.cells},{point.score:.6g},{point.loss:.6g}")
    write_files(files | {table: "\n".join([*lines, ""])}, "network", force=force)


def picture(result: TrainingResult) -> bytes:
    """The frontier beside the float network's figure, as a PNG."""
    from matplotlib.ticker import LogLocator, NullFormatter  # It takes half a second to load.

    from hwnn import report

    cells, scores = [each.cells for each in result.frontier], [each.score for each in result.frontier]
    figure, (axes,) = report.panels(result.network.name)
    report.curves(axes, cells, {"fixed point": scores})
    report.level(axes, getattr(result, f"float_{result.figure}"), "float")
    rows = "Held-out" if result.held_out_rows else "Training"
    title = f"{rows} {FIGURES[result.figure].title}"
    axes.set(xlabel="iCE40 logic cells, combinational", ylabel=title, xscale="log")
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    axes.xaxis.set_major_formatter("{x:,.0f}")
    if result.task == "classes":
        report.percent(axes.yaxis)
    report.legend_below(figure)
    return report.render(figure)


log = logging.getLogger(__name__)

_RUNGS, _RUNG_FACTOR = 10, 1.5
_SHORT = Effort(rounds=60, steps=40, batch=128, every=15, rows=15_000)
_TRIAL = Effort(rounds=16, steps=30, batch=256, every=6, rows=20_000)
_LONG = Effort(rounds=72, steps=50, batch=256, every=4, rows=60_000)
_INPUTS_FOR_GATES, _MOST_GATES = 8, 3000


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
    """The network of least validation loss whose combinational iCE40 core fits in `max_cells`.

    `teacher` has another model's outputs for every row, to be learned in place of the labels: scores before
    a softmax, or values scaled as `dataset.targets` are. `hidden` sizes are where pruning starts from.
    With `sweep`, pruning goes on to smaller sizes, and the result has their `frontier`.
    """
    budgets = [max_cells]
    while sweep and len(budgets) < _RUNGS and budgets[-1] >= MIN_CELLS * _RUNG_FACTOR:
        budgets.append(round(budgets[-1] / _RUNG_FACTOR))
    course = plan_course(dataset, teacher, rng)
    grids = Grids(dataset.scaling, course.validation.inputs[:2000], picture=bool(course.side))
    learning, validation = (
        SoftTargets(each.inputs.take(grids.heard, axis=1), each.targets)
        for each in (course.learning, course.validation)
    )
    designs = (
        _designs(dataset, len(grids.heard), budgets[0]) if hidden is None else [StudentShape(tuple(hidden))]
    )
    seed = int(rng.integers(2**32))

    def trainer() -> Trainer:
        return Trainer(dataset, name, learning, validation, grids, np.random.default_rng(seed))

    if len(dataset.training) < MANY_ROWS:
        found = trainer().descend([each for design in designs for each in _tries(design)], budgets, _SHORT)
    else:
        best = min(designs, key=lambda design: trainer().trial(design, budgets[0], _TRIAL))
        log.info("Training the best of those for longer.")
        effort = _LONG if best.gates else _LONG._replace(rounds=4 * _LONG.rounds)  # Its rounds are quicker.
        found = trainer().descend([best], budgets, effort)
    outputs = course.teacher(dataset.inputs[dataset.scored]) if teacher is None else teacher[dataset.scored]
    # A constant is all that can be had if the teacher learned nothing. Otherwise the budget is at fault.
    useful = [each for each in found if not each.is_constant]
    if useful or teacher is not None or evaluate_answers(dataset, dataset.answers(outputs)).passed:
        found = useful
    if not found:
        raise HwnnError(f"no network for this data fits in {max_cells:,} cells; give a larger --max-cells")

    frontier = _frontier(found)
    kept = frontier if sweep else frontier[-1:]
    results = [measure(each.network, dataset, dataset.answers(outputs)) for each in kept]
    points = (
        SweepPoint(each.cells, getattr(result, result.figure), each.loss, each.network)
        for each, result in zip(kept, results, strict=True)
        if result.passed or not results[-1].passed
    )
    return replace(results[-1], cells=kept[-1].cells, frontier=tuple(points) if sweep else ())


def _designs(dataset: Dataset, inputs: int, cells: int) -> list[StudentShape]:
    """Layers start with about twice the neurons that so many cells can keep."""
    designs = [StudentShape(()), StudentShape((int(np.clip(2 * cells**0.5, 12, 192)),))]
    if dataset.classes and inputs >= _INPUTS_FOR_GATES:
        designs.append(StudentShape((int(np.clip(0.4 * cells, 16, _MOST_GATES)),), gates=True))
    return designs


def _tries(design: StudentShape) -> list[StudentShape]:
    """A few rectifiers can be unlucky, and cost little to try again."""
    paces = (1,) if design.gates else (1, 2, 2, 3, 3) if design.hidden else (3,)
    return [design._replace(pace=pace) for pace in paces]


def _frontier(found: Sequence[Finished]) -> list[Finished]:
    """From small to large, each network that is better than all smaller ones."""
    kept: list[Finished] = []
    for each in sorted(found, key=lambda each: (each.cells, each.loss)):
        if not kept or each.loss < kept[-1].loss:
            kept.append(each)
    return kept
