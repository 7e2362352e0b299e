"""Distillation of a float network into the narrowest fixed-point network that gives the same answers.

The float network is the teacher. Each candidate is a quantised copy of it, which learns the teacher's outputs
by quantisation-aware training.
"""

import logging
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.train.arrays import Floats, Indices
from hwnn.train.dataset import Dataset
from hwnn.train.mlp import Mlp, softmax
from hwnn.train.model_selection import FloatFit
from hwnn.train.optimiser import TrainingSchedule, descend
from hwnn.train.quantise import NARROWEST, Widths, quantised
from hwnn.train.width_search import lower_field, narrow, widen

log = logging.getLogger(__name__)

# Quantisation may add this share of a label's squared error, plus a floor in scaled units.
ERROR_SHARE = 0.01
ERROR_FLOOR = 0.003**2
# It may lose this much accuracy, and this much of any one class's recall.
_MAX_ACCURACY_LOSS = 0.001
_MAX_RECALL_LOSS = 0.02
# A class with fewer rows cannot show such a loss, and counts as if it had this many.
_MIN_CLASS_ROWS = 50
# Where there are no labels to compare with, this share of the answers may change.
_MAX_CHANGED_SHARE = 0.003

_BITS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14)
_FIRST_BITS = 4
_SAMPLES = 4000


def distil(dataset: Dataset, teacher: FloatFit, rng: np.random.Generator) -> tuple[Mlp, Widths]:
    """Return the narrowest quantised network found that keeps the `teacher`'s answers, and its widths.

    All formats widen together until the answers are kept, or up to 14 bits. Then inputs, weights and hidden
    outputs are narrowed in turn.
    """
    attempt = cache(_Distiller(dataset, teacher, rng).attempt)

    def accept(widths: Widths) -> bool:
        return attempt(widths)[1] <= 1

    widths = widen((Widths(bits, bits, bits) for bits in _BITS if bits >= _FIRST_BITS), accept)
    # Columns of small whole numbers may need fewer bits than they were offered.
    input_bits = max(stored.width for stored in dataset.scaling.formats(widths.inputs))
    moves = [
        lower_field("inputs", (bits for bits in _BITS if NARROWEST.inputs <= bits < input_bits)),
        lower_field("weights", (bits for bits in _BITS if bits >= NARROWEST.weights)),
        lower_field("hidden", (bits for bits in _BITS if bits >= NARROWEST.hidden)),
    ]
    start = widths._replace(inputs=input_bits)
    narrowest = narrow(start, accept, moves)
    net, _ = attempt(widths if narrowest == start else narrowest)
    return net, narrowest


class _Distiller:
    """Trains quantised networks on a teacher's outputs, and measures how far they fall short of it."""

    def __init__(self, dataset: Dataset, teacher: FloatFit, rng: np.random.Generator) -> None:
        self._scaling = dataset.scaling
        self._teacher = teacher
        self._classes = bool(dataset.classes)
        self._seed = int(rng.integers(2**32))
        real = dataset.inputs[dataset.oversampled(teacher.training)]
        if teacher.validation is None or self._scaling.extrapolates:
            # Synthetic rows are added: a few rows cannot show a loss of 0.1%, and a log's inputs will drift.
            self._training = np.concatenate([real, self._scaling.blends(real, _SAMPLES, rng)])
            self._validation = np.concatenate([real, self._scaling.blends(real, _SAMPLES, rng)])
            self._truth = None
        else:
            rows = dataset.oversampled(teacher.validation)
            self._training = real
            self._validation = dataset.inputs[rows]
            self._truth = dataset.targets(rows)
        self._calibration = self._training[rng.permutation(len(self._training))[:_SAMPLES]]
        self._targets = teacher.net(self._training)
        self._expected = teacher.net(self._validation)
        if self._classes:
            self._targets = softmax(self._targets)
            self._expected = softmax(self._expected)

    def attempt(self, widths: Widths) -> tuple[Mlp, float]:
        """Return a trained network of these `widths`, and its loss as a multiple of the tolerance."""
        net = quantised(self._teacher.net, self._scaling, widths, self._calibration)
        inputs = self._scaling.rounded(self._training, widths.inputs)
        rng = np.random.default_rng(self._seed)
        fine_tune(net, inputs, self._targets, self._teacher.schedule, rng, classes=self._classes)
        excess = self._excess(net(self._scaling.rounded(self._validation, widths.inputs)))
        verdict = "keeps the float result" if excess <= 1 else "too coarse"
        log.info("  fixed point, bits: inputs %d, weights %d, hidden %d: %s", *widths, verdict)
        return net, excess

    def _excess(self, outputs: Floats) -> float:
        if not self._classes:
            allowed = ERROR_SHARE * 2 * self._teacher.label_losses + ERROR_FLOOR
            return float((np.square(outputs - self._expected).mean(axis=0) / allowed).max())
        rows = np.arange(len(outputs))
        answers = outputs.argmax(axis=1)
        expected = self._expected.argmax(axis=1)
        # The teacher's probabilities, and the labels if there are any, say what a changed answer costs.
        probabilities = self._expected if self._truth is None else (self._expected + self._truth) / 2
        costs = probabilities[rows, expected] - probabilities[rows, answers]
        excess = max(
            float(costs.mean() / _MAX_ACCURACY_LOSS), worst_class_mean(costs, expected) / _MAX_RECALL_LOSS
        )
        if self._truth is not None:
            return excess
        # On a small test set, even changes that are as often right as wrong move the accuracy by chance.
        uncertainty = 1 - self._expected.max(axis=1).mean()
        changed = (answers != expected).mean()
        return max(excess, float(changed / (_MAX_CHANGED_SHARE + uncertainty / 25)))


def worst_class_mean(costs: NDArray[Any], classes: Indices) -> float:
    """Return the highest mean of `costs` over the rows of one class. A very small class counts for less."""
    return float((np.bincount(classes, costs) / np.bincount(classes).clip(_MIN_CLASS_ROWS)).max())


def fine_tune(
    net: Mlp,
    inputs: Floats,
    targets: Floats,
    schedule: TrainingSchedule,
    rng: np.random.Generator,
    *,
    classes: bool,
) -> None:
    """Train a quantised `net` in place, more briefly and gently than the float network's `schedule` did."""
    finest_step = min(formats.weights.step for formats in net.formats or ())
    rate = min(finest_step / 16, 0.01)
    schedule = replace(schedule, steps=schedule.steps // 3, rate=rate, l1=schedule.l1 / 10, l2=0)
    descend(net, inputs, targets, schedule, rng, classes=classes)
