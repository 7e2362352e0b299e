"""The fixed-point network: the narrowest that learns to answer as the float one does."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.train.dataset import Dataset
from hwnn.train.mlp import Mlp, softmax
from hwnn.train.model_selection import FloatFit
from hwnn.train.optimiser import TrainingSchedule, descend
from hwnn.train.quantise import NARROWEST, Widths, quantised
from hwnn.train.scaling import Floats

log = logging.getLogger(__name__)

_BITS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14)
_SAMPLES = 4000
# What narrowing may cost: a share of the rows, or a share of the squared error with a floor in scaled units.
ACCURACY_LOSS, CHANGED_SHARE = 0.001, 0.003
ERROR_SHARE, ERROR_FLOOR = 0.01, 0.003**2
# What it may cost any one class, as a share of that class's rows. Too few rows to show that count as more.
CLASS_LOSS, _LEAST_CLASS_ROWS = 0.02, 50


class _Imitation:
    """Teaches rounding networks to give the float network's outputs, and measures how far they fall short."""

    def __init__(self, dataset: Dataset, teacher: FloatFit, rng: np.random.Generator) -> None:
        self._dataset, self._teacher, self._classes = dataset, teacher, bool(dataset.classes)
        self._seed = int(rng.integers(2**32))
        learned = dataset.inputs[dataset.oversampled(teacher.learned)]
        if teacher.unseen is None or dataset.scaling.extrapolates:
            # Few rows cannot show a loss of a tenth of a point, nor a log its future, so rows are made up.
            self._lessons = np.concatenate([learned, dataset.scaling.blends(learned, _SAMPLES, rng)])
            self._probes = np.concatenate([learned, dataset.scaling.blends(learned, _SAMPLES, rng)])
            self._truth = None
        else:
            unseen = dataset.oversampled(teacher.unseen)
            self._lessons, self._probes = learned, dataset.inputs[unseen]
            self._truth = dataset.targets(unseen)
        self._samples = self._lessons[rng.permutation(len(self._lessons))[:_SAMPLES]]
        self._targets, self._expected = (teacher.net(inputs) for inputs in (self._lessons, self._probes))
        if self._classes:
            self._targets, self._expected = softmax(self._targets), softmax(self._expected)
            self._doubt = 1 - self._expected.max(axis=1).mean()

    def attempt(self, widths: Widths) -> tuple[Mlp, float]:
        """A network of these widths, and its loss as a multiple of what is allowed."""
        scaling, schedule = self._dataset.scaling, self._teacher.schedule
        net = quantised(self._teacher.net, scaling, widths, self._samples)
        lessons, rng = scaling.rounded(self._lessons, widths.inputs), np.random.default_rng(self._seed)
        fine_tune(net, lessons, self._targets, schedule, rng, classes=self._classes)
        excess = self._excess(net(scaling.rounded(self._probes, widths.inputs)))
        verdict = "keeps the float result" if excess <= 1 else "too coarse"
        log.info("  fixed point, bits: inputs %d, weights %d, hidden %d: %s", *widths, verdict)
        return net, excess

    def _excess(self, outputs: Floats) -> float:
        if not self._classes:
            allowed = ERROR_SHARE * 2 * self._teacher.label_losses + ERROR_FLOOR
            return float((np.square(outputs - self._expected).mean(axis=0) / allowed).max())
        rows, ours, theirs = np.arange(len(outputs)), outputs.argmax(axis=1), self._expected.argmax(axis=1)
        # Without labels, the float network's probabilities say what a changed answer is likely to cost.
        worth = self._expected if self._truth is None else (self._expected + self._truth) / 2
        costs = worth[rows, theirs] - worth[rows, ours]
        excess = max(float(costs.mean() / ACCURACY_LOSS), worst_class_mean(costs, theirs) / CLASS_LOSS)
        if self._truth is not None:
            return excess
        # On a small test set, even changes that are as often right as wrong move the accuracy by chance.
        return max(excess, float((ours != theirs).mean() / (CHANGED_SHARE + self._doubt / 25)))


def worst_class_mean(costs: NDArray[Any], classes: NDArray[np.intp]) -> float:
    """The highest mean of `costs` among the rows of one class."""
    return float((np.bincount(classes, costs) / np.bincount(classes).clip(_LEAST_CLASS_ROWS)).max())


def fine_tune(
    net: Mlp,
    lessons: Floats,
    targets: Floats,
    schedule: TrainingSchedule,
    rng: np.random.Generator,
    *,
    classes: bool,
) -> None:
    """Train a rounding network in place, more briefly and gently than a float one on this `schedule`."""
    rate = min(min(each.weights.step for each in net.formats or ()) / 16, 0.01)
    schedule = replace(schedule, steps=schedule.steps // 3, rate=rate, l1=schedule.l1 / 10, l2=0)
    descend(net, lessons, targets, schedule, rng, classes=classes)


def narrow(dataset: Dataset, teacher: FloatFit, rng: np.random.Generator) -> tuple[Mlp, Widths]:
    """Widen all formats together until the float result is kept, then narrow each kind while it still is."""
    imitation = _Imitation(dataset, teacher, rng)
    for bits in _BITS[3:]:
        widths = Widths(bits, bits, bits)
        best, excess = imitation.attempt(widths)
        if excess <= 1:
            break
    widths = widths._replace(inputs=max(each.width for each in dataset.scaling.formats(widths.inputs)))
    for kind, least in zip(Widths._fields, NARROWEST, strict=True):
        for bits in reversed([bits for bits in _BITS if least <= bits < getattr(widths, kind)]):
            net, excess = imitation.attempt(narrower := widths._replace(**{kind: bits}))
            if excess > 1:
                break
            best, widths = net, narrower
    return best, widths
