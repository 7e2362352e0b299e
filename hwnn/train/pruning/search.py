"""The best network for a number of cells, and for each smaller number."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hwnn.errors import HwnnError
from hwnn.train.evaluation import evaluate_answers
from hwnn.train.options import MIN_CELLS
from hwnn.train.problem import Problem
from hwnn.train.pruning.inputs import Grids
from hwnn.train.pruning.schedule import Effort, Finished, Trainer
from hwnn.train.pruning.student import Design
from hwnn.train.pruning.teaching import Lessons, plan_course
from hwnn.train.result import Point, TrainingResult, measure
from hwnn.train.scaling import Floats
from hwnn.train.sizing import MANY_ROWS

log = logging.getLogger(__name__)

_RUNGS, _RUNG_FACTOR = 10, 1.5
_SHORT = Effort(rounds=60, steps=40, batch=128, every=15, rows=15_000)
_TRIAL = Effort(rounds=16, steps=30, batch=256, every=6, rows=20_000)
_LONG = Effort(rounds=72, steps=50, batch=256, every=4, rows=60_000)
_INPUTS_FOR_GATES, _MOST_GATES = 8, 3000


def train_for_size(
    problem: Problem,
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
    a softmax, or values scaled as `problem.targets` are. `hidden` sizes are where pruning starts from.
    With `sweep`, pruning goes on to smaller sizes, and the result has their `frontier`.
    """
    budgets = [max_cells]
    while sweep and len(budgets) < _RUNGS and budgets[-1] >= MIN_CELLS * _RUNG_FACTOR:
        budgets.append(round(budgets[-1] / _RUNG_FACTOR))
    course = plan_course(problem, teacher, rng)
    grids = Grids(problem.scaling, course.validation.inputs[:2000], picture=bool(course.side))
    learning, validation = (
        Lessons(each.inputs.take(grids.heard, axis=1), each.targets)
        for each in (course.learning, course.validation)
    )
    designs = _designs(problem, len(grids.heard), budgets[0]) if hidden is None else [Design(tuple(hidden))]
    seed = int(rng.integers(2**32))

    def trainer() -> Trainer:
        return Trainer(problem, name, learning, validation, grids, np.random.default_rng(seed))

    if len(problem.training) < MANY_ROWS:
        found = trainer().descend([each for design in designs for each in _tries(design)], budgets, _SHORT)
    else:
        best = min(designs, key=lambda design: trainer().trial(design, budgets[0], _TRIAL))
        log.info("Training the best of those for longer.")
        effort = _LONG if best.gates else _LONG._replace(rounds=4 * _LONG.rounds)  # Its rounds are quicker.
        found = trainer().descend([best], budgets, effort)
    outputs = course.teacher(problem.inputs[problem.scored]) if teacher is None else teacher[problem.scored]
    # A constant is all that can be had if the teacher learned nothing. Otherwise the budget is at fault.
    useful = [each for each in found if not each.is_constant]
    if useful or teacher is not None or evaluate_answers(problem, problem.answers(outputs)).passed:
        found = useful
    if not found:
        raise HwnnError(f"no network for this data fits in {max_cells:,} cells; give a larger --max-cells")

    frontier = _frontier(found)
    kept = frontier if sweep else frontier[-1:]
    results = [measure(each.network, problem, problem.answers(outputs)) for each in kept]
    points = (
        Point(each.cells, getattr(result, result.figure), each.loss, each.network)
        for each, result in zip(kept, results, strict=True)
        if result.passed or not results[-1].passed
    )
    return replace(results[-1], cells=kept[-1].cells, frontier=tuple(points) if sweep else ())


def _designs(problem: Problem, inputs: int, cells: int) -> list[Design]:
    """Layers start with about twice the neurons that so many cells can keep."""
    designs = [Design(()), Design((int(np.clip(2 * cells**0.5, 12, 192)),))]
    if problem.classes and inputs >= _INPUTS_FOR_GATES:
        designs.append(Design((int(np.clip(0.4 * cells, 16, _MOST_GATES)),), gates=True))
    return designs


def _tries(design: Design) -> list[Design]:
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
