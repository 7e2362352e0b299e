"""The float network: its size and its weight penalty, chosen on validation rows."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError
from hwnn.limits import MAX_TRAINED_WEIGHTS
from hwnn.train.dataset import Dataset
from hwnn.train.evaluation import shape
from hwnn.train.margins import augmented_inputs, margin_biases, scarce_classes
from hwnn.train.mlp import Mlp, label_losses
from hwnn.train.optimiser import TrainingSchedule, descend
from hwnn.train.scaling import Floats, Rows

log = logging.getLogger(__name__)


# From this many training rows, validation rows are plentiful, and are not missed if they are kept apart.
MANY_ROWS = 15_000
_SIZES = ((4,), (8,), (16,), (32,), (64,), (32, 32))
_PENALTY_FACTOR = 5
# How much more than a guess one wrong row of a log, a group or a weighted table can cost in cross-entropy.
_MOST_LOSS = 1
# The share of training rows that may go wrong for a scarce class to be found by fewer inputs.
_AUGMENTATION_COST = 0.005
# A training takes twenty epochs, within these numbers of steps.
_LEAST_STEPS, _LEAST_STEPS_FOR_VALUES, _MOST_STEPS = 1200, 2500, 12_000


@dataclass(frozen=True, eq=False)
class FloatFit:
    """A float network, the rows that it `learned`, any `unseen` ones, and each label's validation loss."""

    net: Mlp
    schedule: TrainingSchedule
    learned: Rows
    unseen: Rows | None
    label_losses: Floats
    penalty: float


@dataclass(frozen=True, eq=False)
class _Trial:
    """`losses` has a row for each validation row, and a column for each label."""

    hidden: tuple[int, ...]
    penalty: float
    net: Mlp
    losses: Floats

    @property
    def loss(self) -> float:
        return float(self.label_losses.sum())

    @property
    def label_losses(self) -> Floats:
        return np.asarray(self.losses.mean(axis=0))


class ModelSelection:
    """Trials on fixed splits of the training rows. With too few rows to split, they are scored on all."""

    def __init__(self, dataset: Dataset, activation: str, rng: np.random.Generator) -> None:
        self._dataset, self._activation, self._seed = dataset, activation, int(rng.integers(2**32))
        self._classes, rows = bool(dataset.classes), dataset.training
        # One small split is too noisy to choose by.
        share, repeats = (0.1, 1) if len(rows) >= MANY_ROWS else (0.25, int(np.clip(3000 // len(rows), 1, 3)))
        if dataset.splitter.kind == "group":  # Groups are few, however many rows they have.
            share, repeats = 0.25, 3
        elif dataset.splitter.kind == "time" and len(rows) < MANY_ROWS:
            repeats = 3
        splits = [dataset.split(rows, share, rng)]
        for _ in range(repeats - 1):
            # The last rows of a log are always the same, so each further split is of the rows before.
            earlier = splits[-1][0] if dataset.splitter.kind == "time" else rows
            if len((split := dataset.split(earlier, share, rng))[1]):
                splits.append(split)
        self.validates = bool(len(dataset.held_out) and len(splits[0][1]) >= 4)
        self.splits = splits if self.validates else [(rows, rows)]
        # A loss below this is not worth more hardware.
        self._negligible = 0.02 if self._classes else 2e-5

    def schedule(self, penalty: float, rows: int, length: int = 1) -> TrainingSchedule:
        gain = 4 if self._activation == "sigmoid" else 1  # Its weights must be this many times as large.
        batch = 64 if rows < MANY_ROWS else 128
        least = _LEAST_STEPS if self._classes else _LEAST_STEPS_FOR_VALUES
        steps = int(np.clip(20 * rows // batch, least, _MOST_STEPS))
        strength = 0.3 * penalty / rows / gain
        return TrainingSchedule(steps * length, batch, 0.02 * gain**0.5, l1=strength, l2=strength)

    def train(
        self,
        hidden: Sequence[int],
        schedule: TrainingSchedule,
        rows: Rows,
        start: int = 0,
        inputs: Floats | None = None,
    ) -> Mlp:
        """`inputs` take the place of those of the oversampled `rows`."""
        rng = np.random.default_rng([self._seed, start])
        rows = self._dataset.oversampled(rows)
        inputs = self._dataset.inputs[rows] if inputs is None else inputs
        targets = self._dataset.targets(rows)
        net = Mlp((inputs.shape[1], *hidden, targets.shape[1]), self._activation, inputs.mean(axis=0))
        net.randomise(rng)
        if hidden:  # Each neuron's bend starts on a sample, so none starts dead.
            anchors = inputs[rng.integers(len(inputs), size=hidden[0])] - net.centre
            net.biases[0][:] = -(anchors * net.weights[0].T).sum(axis=1)
        descend(net, inputs, targets, schedule, rng, classes=self._classes)
        return net

    def losses(self, net: Mlp, rows: Rows) -> Floats:
        """The loss of each row and label, weighted by the row's class."""
        dataset = self._dataset
        found = label_losses(net(dataset.inputs[rows]), dataset.targets(rows), classes=self._classes)
        if self._classes and (dataset.splitter.kind != "random" or dataset.class_weights is not None):
            # Sure mistakes on one recording or weighted row would outweigh all else, and favour a constant.
            found = found.clip(max=_MOST_LOSS + np.log(len(dataset.classes or ())))
        weights = dataset.weights(rows)
        return np.asarray(found * (weights / weights.mean())[:, None], np.float32)

    def error_rate(self, net: Mlp, rows: Rows) -> float:
        """The share of `rows` that get a wrong class, each weighted by its class."""
        dataset = self._dataset
        wrong = net(dataset.inputs[rows]).argmax(axis=1) != dataset.class_numbers[rows]
        return float(np.average(wrong, weights=dataset.weights(rows)))

    def attempt(self, hidden: tuple[int, ...], penalty: float) -> _Trial:
        found = []
        for start, (learned, validation) in enumerate(self.splits):
            net = self.train(hidden, self.schedule(penalty, len(learned)), learned, start)
            found.append(self.losses(net, validation))
        trial = _Trial(hidden, penalty, net, np.concatenate(found))
        log.info("  float %s, penalty %.2g: loss %.4g", shape(net.sizes), penalty, trial.loss)
        return trial

    def beats(self, challenger: _Trial, holder: _Trial, margin: NDArray[Any] | float = 0) -> bool:
        """Whether some label's loss is lower by more than `margin`, and by more than chance would make it."""
        gains = holder.losses - challenger.losses
        by_chance = self.validates * gains.std(axis=0) / np.sqrt(len(gains))
        some_gain = (gains.mean(axis=0) > np.maximum(margin, by_chance)).any()
        return bool(some_gain) and not self.is_worse(challenger, holder)

    def is_worse(self, challenger: _Trial, holder: _Trial) -> bool:
        """Each label counts by its relative change, so that a noisy one cannot hide the others."""
        changes = (challenger.label_losses - holder.label_losses) / (holder.label_losses + self._negligible)
        return bool(changes.sum() > 0)

    def with_best_penalty(self, start: _Trial) -> _Trial:
        """A stronger penalty leaves fewer weights, so it need only be no worse. A weaker must be better."""
        best = start
        for _ in range(4 * self.validates):
            other = self.attempt(best.hidden, best.penalty * _PENALTY_FACTOR)
            if self.is_worse(other, best):
                break
            best = other
        # A scarce class has too few validation rows to show that a weaker one overfits it.
        may_weaken = self.validates and best is start and not len(scarce_classes(self._dataset))
        for _ in range(4 if may_weaken else 0):
            if not self.beats(other := self.attempt(best.hidden, best.penalty / _PENALTY_FACTOR), best):
                break
            best = other
        return best

    def with_best_size(self, best: _Trial, larger: Sequence[tuple[int, ...]]) -> _Trial:
        misses = 0
        for hidden in larger:
            if best.loss < self._negligible or misses == 2:
                break
            other = self.attempt(hidden, best.penalty)
            # More neurons must gain a least amount, and a share of the loss, to be worth their hardware.
            if self.beats(other, best, self._negligible + best.label_losses / 10):
                best, misses = other, 0
            else:
                misses += 1
        return best


def train_float(
    dataset: Dataset, hidden: Sequence[int] | None, activation: str, rng: np.random.Generator
) -> FloatFit:
    """The smallest network that a larger one does not clearly beat, or the best with the `hidden` sizes."""
    search, rows = ModelSelection(dataset, activation, rng), dataset.training
    outputs, plenty = dataset.sizes(())[-1], len(rows) >= MANY_ROWS
    narrowest = max(1.5 * outputs * (1 + plenty), 8 * search.validates)
    sizes: list[tuple[int, ...]] = [size for size in _SIZES if size[0] >= narrowest] or [(128,)]
    if hidden is not None:
        sizes = [tuple(hidden)]
    penalty = (_PENALTY_FACTOR if plenty else 1) if search.validates else _PENALTY_FACTOR**-3
    small = search.with_best_penalty(search.attempt(sizes[0], penalty))
    best = search.with_best_size(small, sizes[1:])
    if best is not small:
        best = search.with_best_penalty(best)
    has_scarce_class = bool(len(scarce_classes(dataset)))
    if plenty and search.validates and len(search.splits) == 1 and not has_scarce_class:
        learned, unseen = search.splits[0]
        schedule = search.schedule(best.penalty, len(learned))
        return FloatFit(best.net, schedule, learned, unseen, best.label_losses, best.penalty)
    # A small network can start badly, so the last training, on all rows, is the better of two starts.
    schedule = search.schedule(best.penalty, len(rows), length=2)
    nets = (search.train(best.hidden, schedule, rows, start) for start in range(2))
    net = min(nets, key=lambda net: float(search.losses(net, rows).mean()))
    if has_scarce_class:
        for augmented in augmented_inputs(dataset, rows, rng):
            other = search.train(best.hidden, schedule, rows, inputs=augmented)
            if search.error_rate(other, rows) <= search.error_rate(net, rows) + _AUGMENTATION_COST:
                net = other
                break
        net.biases[-1] += margin_biases(dataset, net(dataset.inputs[rows]), dataset.class_numbers[rows])
    return FloatFit(net, schedule, rows, None, best.label_losses, best.penalty)


def check_size(sizes: Sequence[int]) -> None:
    if (weights := count_weights(sizes)) > MAX_TRAINED_WEIGHTS:
        raise HwnnError(
            f"{weights:,} weights are too many to train; choose --hidden for at most {MAX_TRAINED_WEIGHTS:,}"
        )


def count_weights(sizes: Sequence[int]) -> int:
    return sum(inputs * outputs for inputs, outputs in pairwise(sizes))
