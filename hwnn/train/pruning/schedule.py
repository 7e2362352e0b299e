"""The pruning schedule: gradual pruning of a student to a budget of cells, then rounding its weights."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler import compile_network, logic_cells
from hwnn.spec import Network
from hwnn.train.dataset import Dataset
from hwnn.train.evaluation import shape
from hwnn.train.mlp import losses
from hwnn.train.pruning.allocation import GATE_INPUTS, BitAllocator, fix_weights, narrow_gates, regrow
from hwnn.train.pruning.rewiring import rewire
from hwnn.train.pruning.student import (
    FIRST_GATE_INPUTS,
    InputQuantisers,
    Student,
    StudentShape,
    student_network,
)
from hwnn.train.pruning.teacher import SoftTargets, softened

log = logging.getLogger(__name__)

_LEARNING_RATE = 0.02
# The share of that rate at which a student is tuned, before it is compared or compiled.
_TUNING_RATE = 0.05
_REGROWTH_SHARE = 0.2
# Pruning reaches the budget after this share of the rounds.
_PRUNING_SHARE = 0.7
# The compiler's count can be a little under nextpnr's.
_MARGIN_SHARE = 0.012
_MARGIN_CELLS = 2
# Sizes as multiples of the budget: where pruning starts at most, and where gates become hard thresholds.
_MAX_START_SIZE = 6
_HARDENING_SIZE = 1.3
_FINALISTS = 2
_MAX_RETRIES = 3
_MAX_TRIMS = 16


class PruningEffort(NamedTuple):
    """How long a student trains.

    Attributes
    ----------
    rounds, steps, batch : int
        The rounds, the steps in each, and the rows in a step. Weights are pruned and regrown between rounds.
    rewire_every, rewire_rows : int
        Gates are rewired once in this many rounds, on a sample of this many rows.
    """

    rounds: int
    steps: int
    batch: int
    rewire_every: int
    rewire_rows: int


class PrunedNetwork(NamedTuple):
    """A `network`, the compiler's count of its `cells`, its validation `loss`, and whether it is constant."""

    network: Network
    cells: int
    loss: float
    is_constant: bool


@dataclass(frozen=True, eq=False)
class Pruner:
    """Trains students on the rows `training`, and compares them on `validation`. Budgets are in cells."""

    dataset: Dataset
    name: str
    training: SoftTargets
    validation: SoftTargets
    quantisers: InputQuantisers
    rng: np.random.Generator

    def trial(self, design: StudentShape, budget: int, effort: PruningEffort) -> float:
        """Return the validation loss of a student that is pruned to `budget`, with unrounded weights."""
        student = self._start(design, budget, effort)
        self._shrink(student, budget, effort, effort.rounds)
        self._train_round(student, effort, _TUNING_RATE)
        loss = self._loss(student)
        log.info("  %s, trial run: loss %.4g", _title(student), loss)
        return loss

    def prune(
        self, designs: Sequence[StudentShape], budgets: Sequence[int], effort: PruningEffort
    ) -> list[PrunedNetwork]:
        """Prune a student of each design through falling `budgets`, and finish copies of the best at each."""
        students = [self._start(design, budgets[0], effort) for design in designs]
        rounds = effort.rounds
        found: list[PrunedNetwork] = []
        for budget in budgets:
            cells = int(budget * (1 - _MARGIN_SHARE)) - _MARGIN_CELLS
            for student in students:
                self._shrink(student, cells, effort, rounds)
            for student in self._best(students, effort):
                rounded = self._rounded_to_fit(student, cells, effort, rounds // 3)
                finished = self._finish(rounded, cells, effort)
                if finished:
                    found.append(finished)
                    log.info(
                        "  %s in %s cells: loss %.4g", _title(rounded), f"{finished.cells:,}", finished.loss
                    )
            rounds = effort.rounds // 2
        return found

    def _best(self, students: Sequence[Student], effort: PruningEffort) -> Sequence[Student]:
        if len(students) <= _FINALISTS:
            return students
        for student in students:
            self._train_round(student, effort, _TUNING_RATE)
        return sorted(students, key=self._loss)[:_FINALISTS]

    def _start(self, design: StudentShape, budget: int, effort: PruningEffort) -> Student:
        """Return a student after its warm-up. Any gates learn as sigmoids, and are then hardened."""
        outputs = self.training.targets.shape[1]
        classes = bool(self.dataset.classes)
        student = Student(design, self.quantisers, outputs, classes, self.rng)
        for rate in 0.1, 0.5, 1:
            self._train_round(student, effort, rate)
        unpruned = BitAllocator(student, adjust_widths=False).plan(price=1e-12)
        student.estimate = min(unpruned.cells, _MAX_START_SIZE * budget)
        if design.gates:
            self._shrink(student, _HARDENING_SIZE * budget, effort, effort.rounds)
            student.steepness = np.inf
        return student

    def _train_round(self, student: Student, effort: PruningEffort, rate: float) -> None:
        batches = self.rng.integers(len(self.training.inputs), size=(effort.steps, effort.batch))
        student.learn(self.training, batches, float(rate) * _LEARNING_RATE * student.rate_factor)

    def _rewire(self, student: Student, effort: PruningEffort, index: int, samples: int = 1) -> None:
        if student.has_steps and index % effort.rewire_every == 0:
            self._train_round(student, effort, _TUNING_RATE)  # Or gates would fit the noise in the weights.
            rows = self.rng.permutation(len(self.training.inputs))[: effort.rewire_rows * samples]
            rewire(student, self.training, rows, self.rng)

    def _shrink(
        self, student: Student, cells: float, effort: PruningEffort, rounds: int, *, corrected: bool = False
    ) -> None:
        """Prune ever more slowly down to `cells`, and regrow some weights in each round.

        The estimate is corrected once by the compiler's count, unless it is `corrected` already.
        """
        start = max(student.estimate, cells)
        for index in range(rounds):
            done = (index + 1) / rounds
            remaining = max(1 - done / _PRUNING_SHARE, 0) ** 2
            self._rewire(student, effort, index)
            rate = 1 - done / 2
            if student.has_steps:
                rate /= 2
            for layer in student.trainable_layers:
                regrow(layer, _REGROWTH_SHARE * rate, self.rng)
            self._train_round(student, effort, rate)
            if student.trainable_layers[0].is_gates:
                inputs = GATE_INPUTS + (FIRST_GATE_INPUTS - GATE_INPUTS) * remaining
                narrow_gates(student.layers[0], inputs, self.rng)
                student.steepness = 1 + 2 * done
            BitAllocator(student, adjust_widths=True).prune_to(cells * (start / cells) ** remaining)
            if not remaining and not corrected:
                corrected = self._count_cells(student, anneal=False) > 0

    def _rounded_to_fit(self, student: Student, cells: int, effort: PruningEffort, rounds: int) -> Student:
        """Return a rounded copy of about `cells`.

        Pruning after rounding can ruin a small ReLU layer, so the unrounded student shrinks and is retried.
        """
        rounded = self._rounded(student, cells, effort, rounds)
        aim = float(cells)
        for _ in range(0 if student.has_gates else _MAX_RETRIES):
            found = self._count_cells(rounded)
            if found <= cells:
                break
            aim *= 0.98 * cells / found
            self._shrink(student, aim, effort, rounds, corrected=True)
            rounded = self._rounded(student, cells, effort, rounds)
        return rounded

    def _rounded(self, student: Student, cells: int, effort: PruningEffort, rounds: int) -> Student:
        """Return a copy whose weights were rounded a few at a time, while the others went on learning."""
        student = copy.deepcopy(student, {id(self.quantisers): self.quantisers})
        for index in range(1, rounds + 1):
            done = index / rounds
            self._train_round(student, effort, (1 - done) * 0.5 + 0.02)
            all_fixed_at = 0.4 if student.has_steps else 0.9
            fix_weights(student, min(done / all_fixed_at, 1))
            if student.has_gates and index == rounds // 2 and self._count_cells(student) > cells:
                BitAllocator(student, adjust_widths=False).prune_to(cells)
            self._rewire(student, effort, rounds - index, 1 + round(2 * done))
        return student

    def _finish(self, student: Student, cells: int, effort: PruningEffort) -> PrunedNetwork | None:
        """Tune the biases, and prune until the compiler needs at most `cells`."""
        for trims in range(1, _MAX_TRIMS):
            self._train_round(student, effort, _TUNING_RATE)
            found = self._count_cells(student)
            if found <= cells:
                is_constant = not student.layers[-1].digits[:-1].any()
                network = student_network(student, self.dataset, self.name)
                return PrunedNetwork(network, found, self._loss(student), is_constant)
            BitAllocator(student, adjust_widths=False).prune_to(cells * (1 - 0.002 * trims**2))
        return None

    def _count_cells(self, student: Student, *, anneal: bool = True) -> int:
        """Return the compiler's count of the student's cells, and correct the estimates from now on."""
        network = student_network(student, self.dataset, self.name)
        cells = logic_cells(compile_network(network, Architecture(stages=0), anneal=anneal))
        student.correction *= cells * (1 if anneal else 0.97) / max(student.estimate, 1)
        student.estimate = cells
        return cells

    def _loss(self, student: Student) -> float:
        outputs = student(self.validation.inputs)
        if student.classes:
            outputs = softened(outputs)
        else:
            outputs = np.rint(outputs / student.output_step) * student.output_step
        return float(losses(outputs, self.validation.targets, classes=student.classes).mean())


def _title(student: Student) -> str:
    kind = "gates" if student.has_gates else "ReLUs"
    hidden = [len(layer.sensitivity) for layer in student.layers[:-1]]
    return f"{shape(hidden)} {kind}" if hidden else "no hidden layer"
