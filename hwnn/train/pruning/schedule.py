"""Training a student down to a budget, and then into fixed point.

A local search over gates, whose steps give no gradient.

Each gate in turn may change one of its inputs, and take any threshold function of the four.
"""

import copy
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler import compile_network, logic_cells
from hwnn.spec import Network
from hwnn.train.dataset import Dataset
from hwnn.train.evaluation import shape
from hwnn.train.mlp import losses, softmax
from hwnn.train.pruning.allocation import GATE_INPUTS, BitAllocator, fix_weights, narrow_gates, regrow
from hwnn.train.pruning.distillation import SOFTNESS, SoftTargets, softened
from hwnn.train.pruning.student import (
    FIRST_GATE_INPUTS,
    HALF,
    MAX_DIGITS,
    Grids,
    Integers,
    Student,
    StudentShape,
    describe,
)
from hwnn.train.scaling import Floats, Rows

Bytes = NDArray[np.uint8]

_PATTERNS = np.arange(2**GATE_INPUTS)
_BITS = _PATTERNS >> np.arange(GATE_INPUTS)[:, None] & 1
_SHORTLIST = 24
# Rows in which a gate matters less than this share of its mean do not help to choose its inputs.
_LEAST_STAKE = 0.5
_BLOCK_ROWS = 512


@cache
def threshold_functions() -> tuple[Floats, Floats]:
    """Every threshold function of a gate's inputs: its smallest weights with its bias, and its table."""
    options = np.array(list(product(*[range(-3, 4)] * GATE_INPUTS, np.arange(-8, 8) + 0.5)), np.float32)
    neurons = options[np.argsort(np.abs(options[:, :-1]).sum(axis=1), kind="stable")]
    tables, first = np.unique(neurons[:, :-1] @ _BITS + neurons[:, -1:] > 0, axis=0, return_index=True)
    return neurons[first], tables.astype(np.float32)


def rewire(student: Student, lessons: SoftTargets, sample: Rows, rng: np.random.Generator) -> None:
    """One pass over the gates, in which each change lowers the loss on a `sample` of the lessons."""
    gates, last = student.layers
    (lows, steps), (neurons, tables) = student.input_grid(0), threshold_functions()
    offsets, middles = lows - gates.centre, lows + steps * (1 - HALF)
    sources = np.argsort(-np.abs(gates.weights[:-1]), axis=0, kind="stable")[:GATE_INPUTS].T
    weights = np.take_along_axis(gates.weights.T, sources, axis=1) * steps[sources]
    fired = weights @ _BITS + (gates.weights[-1] + offsets @ gates.weights[:-1])[:, None] >= 0
    functions = ((2 * fired - 1) @ tables.T).argmax(axis=1)

    blocks = np.array_split(sample, len(sample) // _BLOCK_ROWS + 1)
    rows = np.concatenate([lessons.inputs[block] >= middles for block in blocks]).view(np.uint8)
    columns = np.ascontiguousarray(rows.T)
    # A row a class, so that a gate reads only those that it votes for.
    scores = np.tile((last.weights[-1] - last.centre @ last.weights[:-1])[:, None] / SOFTNESS, len(rows))
    votes, targets = last.weights[:-1] / SOFTNESS, np.ascontiguousarray(lessons.targets[sample].T)
    for inputs, function, own in zip(sources, functions, votes, strict=True):
        scores[own != 0] += own[own != 0, None] * tables[function].take(_patterns(columns, inputs))
    chances = np.ascontiguousarray(softmax(scores.T).T)

    for gate in rng.permutation(len(sources)):
        classes, patterns = np.flatnonzero(votes[gate]), _patterns(columns, sources[gate])
        own, outputs = votes[gate, classes], tables[functions[gate]].take(patterns)
        # Each row's cross-entropy with the gate on, less that with it off.
        rise, fall = np.expm1([own, -own]) @ chances[classes]
        stakes = (1 - 2 * outputs) * np.log1p((rise + outputs * (fall - rise)).clip(min=1e-6 - 1))
        stakes -= own @ targets[classes]
        function, place, source = _best_swap(rows, patterns, stakes)
        inputs = np.where(np.arange(GATE_INPUTS) == place, source, sources[gate])
        change = tables[function].take(_patterns(columns, inputs)) - outputs
        if change @ stakes < 0 and len(set(inputs)) == GATE_INPUTS:
            sources[gate], functions[gate], changed = inputs, function, np.flatnonzero(change != 0)
            scores[np.ix_(classes, changed)] += own[:, None] * change[changed]
            chances[:, changed] = softmax(scores.take(changed, axis=1).T).T

    gates.weights[:] = 0
    np.put_along_axis(gates.weights.T, sources, neurons[functions, :-1] / steps[sources], axis=1)
    gates.weights[-1] = neurons[functions, -1] - offsets @ gates.weights[:-1]
    gates.digits[:-1] = (gates.weights[:-1] != 0) * MAX_DIGITS


def _patterns(columns: Bytes, inputs: Integers) -> Bytes:
    return np.asarray(sum(columns[each] * np.uint8(1 << place) for place, each in enumerate(inputs)))


def _best_swap(rows: Bytes, patterns: Bytes, stakes: Floats) -> tuple[int, int, int]:
    """The function, and the place and input to put there, that are on for the lowest sum of `stakes`."""
    sizes = np.abs(stakes)
    chosen = np.flatnonzero(sizes > _LEAST_STAKE * sizes.mean())
    chosen = chosen[np.argsort(patterns[chosen], kind="stable")]
    parts = np.split(chosen, np.searchsorted(patterns[chosen], _PATTERNS[1:]))
    ones = np.array([stakes[part] @ rows.take(part, axis=0).astype(np.float32) for part in parts])
    zeros = np.bincount(patterns[chosen], stakes[chosen], len(parts))[:, None].astype(np.float32) - ones
    sums = np.hstack(
        [
            np.where(_PATTERNS[:, None] & bit, ones + ones[_PATTERNS ^ bit], zeros + zeros[_PATTERNS ^ bit])
            for bit in 1 << np.arange(GATE_INPUTS)
        ]
    )
    # No threshold function does better than the best table, so only the best tables' inputs are tried.
    shortlist = np.argpartition(np.minimum(sums, 0).sum(axis=0), _SHORTLIST)[:_SHORTLIST]
    function, best = divmod(int((threshold_functions()[1] @ sums[:, shortlist]).argmin()), _SHORTLIST)
    place, source = divmod(int(shortlist[best]), rows.shape[1])
    return function, place, source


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
    dataset: Dataset
    name: str
    learning: SoftTargets
    validation: SoftTargets
    grids: Grids
    rng: np.random.Generator

    def trial(self, design: StudentShape, budget: int, effort: Effort) -> float:
        """The validation loss of a student that is pruned to `budget`, and not finished."""
        student = self._start(design, budget, effort)
        self._shrink(student, budget, effort, effort.rounds)
        self._round(student, effort, 0.05)
        log.info("  %s, in short: loss %.4g", _title(student), loss := self._loss(student))
        return loss

    def descend(
        self, designs: Sequence[StudentShape], budgets: Sequence[int], effort: Effort
    ) -> list[Finished]:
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

    def _start(self, design: StudentShape, budget: int, effort: Effort) -> Student:
        """A student that has begun to learn. Any gates have learned as curves, and are now steps."""
        outputs, classes = self.learning.targets.shape[1], bool(self.dataset.classes)
        student = Student(design, self.grids, outputs, classes, self.rng)
        for rate in 0.1, 0.5, 1:
            self._round(student, effort, rate)
        student.estimate = min(BitAllocator(student, free=False).plan(1e-12).cells, _FIRST_SIZE * budget)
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
            BitAllocator(student, free=True).settle(cells * (start / cells) ** left)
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
                BitAllocator(student, free=False).settle(cells)
            self._rewire(student, effort, rounds - count, 1 + round(2 * done))
        return student

    def _finish(self, student: Student, cells: int, effort: Effort) -> Finished | None:
        """Tune the biases, and prune until the compiler needs at most `cells`."""
        for trims in range(1, _MOST_TRIMS):
            self._round(student, effort, 0.05)
            if (found := self._count(student)) <= cells:
                is_constant = not student.layers[-1].digits[:-1].any()
                network = describe(student, self.dataset, self.name)
                return Finished(network, found, self._loss(student), is_constant)
            BitAllocator(student, free=False).settle(cells * (1 - 0.002 * trims**2))
        return None

    def _count(self, student: Student, *, anneal: bool = True) -> int:
        """Compile the student, and correct its estimates from now on."""
        network = describe(student, self.dataset, self.name)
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
