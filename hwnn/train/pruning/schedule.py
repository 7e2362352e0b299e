"""Training a student down to a budget, and then into fixed point."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler import compile_network, logic_cells
from hwnn.spec import Network
from hwnn.train.backprop import losses
from hwnn.train.problem import Problem
from hwnn.train.pruning.budget import GATE_INPUTS, Market, fix_weights, narrow_gates, regrow
from hwnn.train.pruning.describing import describe
from hwnn.train.pruning.inputs import Grids
from hwnn.train.pruning.rewiring import rewire
from hwnn.train.pruning.student import FIRST_GATE_INPUTS, Design, Student
from hwnn.train.pruning.teaching import Lessons, softened
from hwnn.train.reporting import shape

log = logging.getLogger(__name__)

_RATE, _GROWTH = 0.02, 0.2
# The compiler's count can be a little under nextpnr's.
_MARGIN, _MARGIN_CELLS = 0.012, 2
# In budgets: the size that pruning starts from at most, and that at which gates become steps.
_FIRST_SIZE, _STEP_SIZE = 6, 1.3
_FINALISTS, _MOST_RETRIES, _MOST_TRIMS = 2, 3, 16


class Effort(NamedTuple):
    """So many `rounds` of `steps`, each on a `batch` of rows. Weights come and go between rounds.

    Gates are rewired after `every` so many rounds, on a sample of `rows`.
    """

    rounds: int
    steps: int
    batch: int
    every: int
    rows: int


class Finished(NamedTuple):
    """A network, the compiler's count of its `cells`, and its validation `loss`."""

    network: Network
    cells: int
    loss: float
    is_constant: bool


@dataclass(frozen=True, eq=False)
class Trainer:
    problem: Problem
    name: str
    learning: Lessons
    validation: Lessons
    grids: Grids
    rng: np.random.Generator

    def trial(self, design: Design, budget: int, effort: Effort) -> float:
        """The validation loss of a student that is pruned to `budget`, and not finished."""
        student = self._start(design, budget, effort)
        self._shrink(student, budget, effort, effort.rounds)
        self._round(student, effort, 0.05)
        log.info("  %s, in short: loss %.4g", _title(student), loss := self._loss(student))
        return loss

    def descend(self, designs: Sequence[Design], budgets: Sequence[int], effort: Effort) -> list[Finished]:
        """Prune a student of each design through falling `budgets`, and finish copies of the best at each."""
        students, rounds = [self._start(design, budgets[0], effort) for design in designs], effort.rounds
        found: list[Finished] = []
        for budget in budgets:
            cells = int(budget * (1 - _MARGIN)) - _MARGIN_CELLS
            for student in students:
                self._shrink(student, cells, effort, rounds)
            for student in self._best(students, effort):
                twin = self._fitted(student, cells, effort, rounds // 3)
                if finished := self._finish(twin, cells, effort):
                    found.append(finished)
                    log.info(
                        "  %s in %s cells: loss %.4g", _title(twin), f"{finished.cells:,}", finished.loss
                    )
            rounds = effort.rounds // 2
        return found

    def _best(self, students: Sequence[Student], effort: Effort) -> Sequence[Student]:
        if len(students) <= _FINALISTS:
            return students
        for student in students:
            self._round(student, effort, 0.05)
        return sorted(students, key=self._loss)[:_FINALISTS]

    def _start(self, design: Design, budget: int, effort: Effort) -> Student:
        """A student that has begun to learn. Any gates have learned as curves, and are now steps."""
        outputs, classes = self.learning.targets.shape[1], bool(self.problem.classes)
        student = Student(design, self.grids, outputs, classes, self.rng)
        for rate in 0.1, 0.5, 1:
            self._round(student, effort, rate)
        student.estimate = min(Market(student, free=False).plan(1e-12).cells, _FIRST_SIZE * budget)
        if design.gates:
            self._shrink(student, _STEP_SIZE * budget, effort, effort.rounds)
            student.steepness = np.inf
        return student

    def _round(self, student: Student, effort: Effort, rate: float) -> None:
        batches = self.rng.integers(len(self.learning.inputs), size=(effort.steps, effort.batch))
        student.learn(self.learning, batches, float(rate) * _RATE * student.pace)

    def _rewire(self, student: Student, effort: Effort, count: int, samples: int = 1) -> None:
        if student.has_steps and count % effort.every == 0:
            self._round(student, effort, 0.05)  # Or the gates would make up for the noise in the weights.
            rows = self.rng.permutation(len(self.learning.inputs))[: effort.rows * samples]
            rewire(student, self.learning, rows, self.rng)

    def _shrink(
        self, student: Student, cells: float, effort: Effort, rounds: int, *, counted: bool = False
    ) -> None:
        """Prune ever more slowly down to `cells`, while pruned weights get new chances.

        The estimate is corrected once by the compiler's count, unless `cells` was `counted` so already.
        """
        start = max(student.estimate, cells)
        for count in range(rounds):
            done = (count + 1) / rounds
            left = max(1 - done / 0.7, 0) ** 2
            self._rewire(student, effort, count)
            for layer in student.learning:
                regrow(layer, _GROWTH * (1 - done / 2) / (1 + student.has_steps), self.rng)
            self._round(student, effort, (1 - done / 2) / (1 + student.has_steps))
            if student.learning[0].is_gates:
                inputs = GATE_INPUTS + (FIRST_GATE_INPUTS - GATE_INPUTS) * left
                narrow_gates(student.layers[0], inputs, self.rng)
                student.steepness = 1 + 2 * done
            Market(student, free=True).settle(cells * (start / cells) ** left)
            if not left and not counted:
                counted = bool(self._count(student, anneal=False))

    def _fitted(self, student: Student, cells: int, effort: Effort, rounds: int) -> Student:
        """A rounded copy. Losing a whole weight can ruin a few rectifiers, so those shrink and try again."""
        twin, aim = self._rounded(student, cells, effort, rounds), float(cells)
        for _ in range(0 if student.has_gates else _MOST_RETRIES):
            if (found := self._count(twin)) <= cells:
                break
            aim *= 0.98 * cells / found
            self._shrink(student, aim, effort, rounds, counted=True)
            twin = self._rounded(student, cells, effort, rounds)
        return twin

    def _rounded(self, student: Student, cells: int, effort: Effort, rounds: int) -> Student:
        """A copy whose weights were rounded a few at a time."""
        student = copy.deepcopy(student, {id(self.grids): self.grids})
        for count in range(1, rounds + 1):
            done = count / rounds
            self._round(student, effort, (1 - done) * 0.5 + 0.02)
            fix_weights(student, min(done / (0.4 if student.has_steps else 0.9), 1))
            if student.has_gates and count == rounds // 2 and self._count(student) > cells:
                Market(student, free=False).settle(cells)
            self._rewire(student, effort, rounds - count, 1 + round(2 * done))
        return student

    def _finish(self, student: Student, cells: int, effort: Effort) -> Finished | None:
        """Tune the biases, and prune until the compiler needs at most `cells`."""
        for trims in range(1, _MOST_TRIMS):
            self._round(student, effort, 0.05)
            if (found := self._count(student)) <= cells:
                is_constant = not student.layers[-1].digits[:-1].any()
                network = describe(student, self.problem, self.name)
                return Finished(network, found, self._loss(student), is_constant)
            Market(student, free=False).settle(cells * (1 - 0.002 * trims**2))
        return None

    def _count(self, student: Student, *, anneal: bool = True) -> int:
        """Compile the student, and correct its estimates from now on."""
        network = describe(student, self.problem, self.name)
        cells = logic_cells(compile_network(network, Architecture(stages=0), anneal=anneal))
        student.scale *= cells * (1 if anneal else 0.97) / max(student.estimate, 1)
        student.estimate = cells
        return cells

    def _loss(self, student: Student) -> float:
        outputs = student.trace(self.validation.inputs)[2]
        if not student.classes:
            outputs = np.rint(outputs / student.output_step) * student.output_step
        outputs = softened(outputs) if student.classes else outputs
        return float(losses(outputs, self.validation.targets, classes=student.classes).mean())


def _title(student: Student) -> str:
    kind = "gates" if student.has_gates else "rectifiers"
    hidden = [len(layer.sensitivity) for layer in student.layers[:-1]]
    return f"{shape(hidden)} {kind}" if hidden else "no hidden layer"
