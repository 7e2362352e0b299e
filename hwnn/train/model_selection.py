"""Model selection: choosing the float network's size and weight penalty by their loss on validation rows."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError
from hwnn.limits import MAX_TRAINED_WEIGHTS
from hwnn.train.arrays import Floats, Rows
from hwnn.train.dataset import Dataset, LabelledRows
from hwnn.train.evaluation import shape
from hwnn.train.margins import augmented_inputs, margin_biases, scarce_classes
from hwnn.train.mlp import Mlp, count_weights, label_losses
from hwnn.train.optimiser import TrainingSchedule, descend

log = logging.getLogger(__name__)

# From this many training rows, one validation split is enough, and training does not miss its rows.
MANY_ROWS = 15_000
_MIN_VALIDATION_ROWS = 4
_SIZES = ((4,), (8,), (16,), (32,), (64,), (32, 32))
# The penalty is multiplied or divided by this factor, at most this many times in a row.
_PENALTY_FACTOR = 5
_MAX_PENALTY_CHANGES = 4
# One row of a log, a group or a weighted table costs at most this much more cross-entropy than a guess.
_MAX_EXTRA_LOSS = 1
# The share of training rows that may go wrong so that a scarce class depends on fewer inputs.
_AUGMENTATION_COST = 0.005
# Training takes this many epochs, within the limits on steps that follow.
_EPOCHS = 20
_MIN_STEPS = 1200
_MIN_STEPS_FOR_VALUES = 2500
_MAX_STEPS = 12_000


@dataclass(frozen=True, eq=False)
class FloatFit:
    """The float network that model selection chose.

    Attributes
    ----------
    net : Mlp
        The trained network.
    schedule : TrainingSchedule
        How it was trained.
    training : ndarray
        The rows that it was trained on.
    validation : ndarray or None
        The data set's other training rows, if it did not see them all.
    label_losses : ndarray
        Each label's validation loss.
    penalty : float
        The weight penalty, as `ModelSelection.schedule` takes it.
    """

    net: Mlp
    schedule: TrainingSchedule
    training: Rows
    validation: Rows | None
    label_losses: Floats
    penalty: float


@dataclass(frozen=True, eq=False)
class _ScoredModel:
    """One choice of hyperparameters. `losses` has one row per validation row, and one column per label."""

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


class Validation:
    """Fixed splits of a data set's training rows, and the loss by which networks are compared on them.

    Attributes
    ----------
    splits : list of (ndarray, ndarray)
        The rows to train on and the rows to validate on, for one to three splits.
    validates : bool
        False if there are too few rows to split. The one "split" then has all of them on both sides.
    """

    def __init__(self, dataset: LabelledRows, rng: np.random.Generator) -> None:
        self._labelled = dataset
        self._classes = bool(dataset.classes)
        self._seed = int(rng.integers(2**32))
        # A loss below this is not worth more hardware.
        self._negligible = 0.02 if self._classes else 2e-5
        splits = _validation_splits(dataset, rng)
        self.validates = len(dataset.held_out) > 0 and len(splits[0][1]) >= _MIN_VALIDATION_ROWS
        self.splits = splits if self.validates else [(dataset.training, dataset.training)]

    def weighted_losses(self, outputs: Floats, rows: Rows) -> Floats:
        """Return the loss of `outputs` for each row and label, weighted by the row's class."""
        dataset = self._labelled
        losses = label_losses(outputs, dataset.targets(rows), classes=self._classes)
        if dataset.classes and (dataset.splitter.kind != "random" or dataset.class_weights is not None):
            # Confident mistakes on one recording or weighted row would dominate, and favour a constant.
            losses = losses.clip(max=_MAX_EXTRA_LOSS + np.log(len(dataset.classes)))
        weights = dataset.weights(rows)
        return np.asarray(losses * (weights / weights.mean())[:, None], np.float32)


class ModelSelection(Validation):
    """Trains and compares dense float networks."""

    def __init__(self, dataset: Dataset, activation: str, rng: np.random.Generator) -> None:
        super().__init__(dataset, rng)
        self._dataset = dataset
        self._activation = activation

    def schedule(self, penalty: float, rows: int, length: int = 1) -> TrainingSchedule:
        """Return the schedule for this weight `penalty` and number of `rows`. `length` scales its steps."""
        gain = 4 if self._activation == "sigmoid" else 1  # Its weights must be this many times as large.
        batch = 64 if rows < MANY_ROWS else 128
        min_steps = _MIN_STEPS if self._classes else _MIN_STEPS_FOR_VALUES
        steps = int(np.clip(_EPOCHS * rows // batch, min_steps, _MAX_STEPS))
        strength = 0.3 * penalty / rows / gain
        return TrainingSchedule(steps * length, batch, 0.02 * gain**0.5, l1=strength, l2=strength)

    def train(
        self,
        hidden: Sequence[int],
        schedule: TrainingSchedule,
        rows: Rows,
        restart: int = 0,
        inputs: Floats | None = None,
    ) -> Mlp:
        """Train a new network on `rows`, oversampled by class. Each `restart` has its own random draws.

        `inputs`, if given, replace those of the oversampled rows.
        """
        rng = np.random.default_rng([self._seed, restart])
        rows = self._dataset.oversampled(rows)
        if inputs is None:
            inputs = self._dataset.inputs[rows]
        targets = self._dataset.targets(rows)
        net = Mlp((inputs.shape[1], *hidden, targets.shape[1]), self._activation, inputs.mean(axis=0))
        net.randomise(rng)
        if hidden:  # Each neuron's sum starts at zero on some sample, so none starts dead.
            anchors = inputs[rng.integers(len(inputs), size=hidden[0])] - net.centre
            net.biases[0][:] = -(anchors * net.weights[0].T).sum(axis=1)
        descend(net, inputs, targets, schedule, rng, classes=self._classes)
        return net

    def losses(self, net: Mlp, rows: Rows) -> Floats:
        """Return the `weighted_losses` of `net`."""
        return self.weighted_losses(net(self._dataset.inputs[rows]), rows)

    def error_rate(self, net: Mlp, rows: Rows) -> float:
        """Return the share of `rows` that are misclassified, each weighted by its class."""
        dataset = self._dataset
        wrong = net(dataset.inputs[rows]).argmax(axis=1) != dataset.class_numbers[rows]
        return float(np.average(wrong, weights=dataset.weights(rows)))

    def select(self, sizes: Sequence[tuple[int, ...]], penalty: float) -> _ScoredModel:
        """Choose among rising hidden `sizes`, and among penalties near `penalty`."""
        smallest = self._with_best_penalty(self._attempt(sizes[0], penalty))
        best = self._with_best_size(smallest, sizes[1:])
        return best if best is smallest else self._with_best_penalty(best)

    def _attempt(self, hidden: tuple[int, ...], penalty: float) -> _ScoredModel:
        losses = []
        for restart, (training, validation) in enumerate(self.splits):
            net = self.train(hidden, self.schedule(penalty, len(training)), training, restart)
            losses.append(self.losses(net, validation))
        model = _ScoredModel(hidden, penalty, net, np.concatenate(losses))
        log.info("  float %s, penalty %.2g: loss %.4g", shape(net.sizes), penalty, model.loss)
        return model

    def _beats(self, other: _ScoredModel, best: _ScoredModel, margin: NDArray[Any] | float = 0) -> bool:
        """Whether some label's loss is lower by more than `margin` and a standard error, at no net cost."""
        gains = best.losses - other.losses
        standard_error = gains.std(axis=0) / np.sqrt(len(gains)) if self.validates else 0
        has_gain = (gains.mean(axis=0) > np.maximum(margin, standard_error)).any()
        return bool(has_gain) and not self._is_worse(other, best)

    def _is_worse(self, other: _ScoredModel, best: _ScoredModel) -> bool:
        # Each label counts by its relative change, so that a noisy one cannot hide the others.
        changes = (other.label_losses - best.label_losses) / (best.label_losses + self._negligible)
        return bool(changes.sum() > 0)

    def _with_best_penalty(self, start: _ScoredModel) -> _ScoredModel:
        """Tune the penalty. A stronger one leaves fewer weights, so it need only be no worse to be taken."""
        if not self.validates:
            return start
        best = start
        for _ in range(_MAX_PENALTY_CHANGES):
            other = self._attempt(best.hidden, best.penalty * _PENALTY_FACTOR)
            if self._is_worse(other, best):
                break
            best = other
        # A scarce class has too few validation rows to show that a weaker penalty overfits it.
        if best is not start or len(scarce_classes(self._dataset)):
            return best
        for _ in range(_MAX_PENALTY_CHANGES):
            other = self._attempt(best.hidden, best.penalty / _PENALTY_FACTOR)
            if not self._beats(other, best):
                break
            best = other
        return best

    def _with_best_size(self, best: _ScoredModel, larger: Sequence[tuple[int, ...]]) -> _ScoredModel:
        """Try the `larger` sizes until the loss is negligible, or two in a row bring no gain."""
        misses = 0
        for hidden in larger:
            if best.loss < self._negligible or misses == 2:
                break
            other = self._attempt(hidden, best.penalty)
            # To be worth their hardware, more neurons must gain a fixed amount and a tenth of the loss.
            if self._beats(other, best, self._negligible + best.label_losses / 10):
                best = other
                misses = 0
            else:
                misses += 1
        return best


def _validation_splits(dataset: LabelledRows, rng: np.random.Generator) -> list[tuple[Rows, Rows]]:
    """Split the training rows, repeatedly where one split would be too noisy to choose by."""
    rows = dataset.training
    kind = dataset.splitter.kind
    share = 0.25
    repeats = 3
    # Groups are few, however many rows they have.
    if len(rows) >= MANY_ROWS and kind != "group":
        share = 0.1
        repeats = 1
    elif kind not in ("group", "time"):
        repeats = int(np.clip(3000 // len(rows), 1, 3))
    splits = [dataset.split(rows, share, rng)]
    for _ in range(repeats - 1):
        # The last rows of a log are always the same, so each further split is of the rows before them.
        training, validation = dataset.split(splits[-1][0] if kind == "time" else rows, share, rng)
        if len(validation):
            splits.append((training, validation))
    return splits


def train_float(
    dataset: Dataset, hidden: Sequence[int] | None, activation: str, rng: np.random.Generator
) -> FloatFit:
    """Train the smallest network that a larger one does not clearly beat, or one of the `hidden` sizes."""
    selection = ModelSelection(dataset, activation, rng)
    rows = dataset.training
    has_many_rows = len(rows) >= MANY_ROWS
    has_scarce_class = len(scarce_classes(dataset)) > 0

    outputs = dataset.sizes(())[-1]
    min_neurons = outputs * (3 if has_many_rows else 1.5)
    penalty: float = _PENALTY_FACTOR**-3
    if selection.validates:
        min_neurons = max(min_neurons, 8)
        penalty = _PENALTY_FACTOR if has_many_rows else 1
    sizes: list[tuple[int, ...]] = [size for size in _SIZES if size[0] >= min_neurons] or [(128,)]
    best = selection.select(sizes if hidden is None else [tuple(hidden)], penalty)

    if has_many_rows and selection.validates and len(selection.splits) == 1 and not has_scarce_class:
        training, validation = selection.splits[0]
        schedule = selection.schedule(best.penalty, len(training))
        return FloatFit(best.net, schedule, training, validation, best.label_losses, best.penalty)

    # A small network can start badly, so the final training, on all rows, is the better of two restarts.
    schedule = selection.schedule(best.penalty, len(rows), length=2)
    nets = (selection.train(best.hidden, schedule, rows, restart) for restart in range(2))
    net = min(nets, key=lambda net: float(selection.losses(net, rows).mean()))
    if has_scarce_class:
        for augmented in augmented_inputs(dataset, rows, rng):
            other = selection.train(best.hidden, schedule, rows, inputs=augmented)
            if selection.error_rate(other, rows) <= selection.error_rate(net, rows) + _AUGMENTATION_COST:
                net = other
                break
        net.biases[-1] += margin_biases(dataset, net(dataset.inputs[rows]), dataset.class_numbers[rows])
    return FloatFit(net, schedule, rows, None, best.label_losses, best.penalty)


def check_weight_count(sizes: Sequence[int], recurrent: int = 0) -> None:
    """Raise `HwnnError` if a network of these `sizes`, inputs first, has too many weights to train.

    It has so many `recurrent` weights besides.
    """
    weights = count_weights(sizes) + recurrent
    if weights > MAX_TRAINED_WEIGHTS:
        raise HwnnError(
            f"{weights:,} weights are too many to train; choose --hidden for at most {MAX_TRAINED_WEIGHTS:,}"
        )
