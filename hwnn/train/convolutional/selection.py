"""Choosing and training a convolutional network, or an autoencoder, and scoring its exact model.

Short runs compare designs on validation rows. The chosen one is trained for longer, and ends with
quantisation-aware training.
"""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from hwnn.data import note
from hwnn.errors import HwnnError
from hwnn.limits import MAX_ELEMENTS, MAX_TRAINED_WEIGHTS
from hwnn.model import Model
from hwnn.spec import Network
from hwnn.train.arrays import Array, Floats, Reals, Rows
from hwnn.train.boards import BoardFit, BoardTarget
from hwnn.train.class_weights import Classifier, with_class_weights
from hwnn.train.convolutional.augmentation import distort_images, distort_signals, distort_spectrograms
from hwnn.train.convolutional.budget import CellBudget, CellFit
from hwnn.train.convolutional.convnet import ConvDesign, ConvNet, Pooling
from hwnn.train.convolutional.lowering import ERROR_FORMAT, as_sample_network
from hwnn.train.convolutional.samples import SampleSet
from hwnn.train.dataset import UnsupervisedMetric
from hwnn.train.evaluation import format_rows
from hwnn.train.margins import margin_biases, scarce_classes
from hwnn.train.model_selection import Validation
from hwnn.train.optimiser import TrainingSchedule, descend_batches
from hwnn.train.quantise import Widths, calibrated
from hwnn.train.result import MAX_ALARM_RATE, TrainingResult, count_clamped, result_of

log = logging.getLogger(__name__)

Target = BoardTarget | CellBudget | None

# The filters of the first two convolutions. Later ones have twice as many.
_FILTERS = 2, 4, 8, 12, 16, 24, 32
_MAX_CONVOLUTIONS = 6
# Convolutions are added until a feature map has at most this many positions.
_MAX_POSITIONS = 16
_BOTTLENECKS = 1, 2, 4, 8, 16, 32
_BOTTLENECK_BIAS = 2
# The widths that are tried in turn, until a design fits.
_CLASS_WIDTHS = Widths(0, 8, 8), Widths(0, 4, 8)
_VALUE_WIDTHS = Widths(0, 12, 12), *_CLASS_WIDTHS
# An answer may take this many cycles per input value, and never has to take under so many in all. With no
# target, each cycle stands for 16 multiplications.
_CYCLES_PER_VALUE = {"audio": 256}
_USUAL_CYCLES_PER_VALUE = 16
_MIN_CYCLES = 12_500
_MULTIPLIERS = 16
_MAX_MISSES = 2
# A smaller design is taken if its loss is higher by at most this share.
_LOSS_TOLERANCE = 0.02
# Or by this much for an autoencoder, whose loss always falls if it passes more noise, and faults too.
_RECONSTRUCTION_TOLERANCE = 0.015

_BATCH = 64
_RATE = 0.01
_PENALTY = 5e-5
# The least and the most steps of a trial, and of the final training, which otherwise take so many epochs.
_TRIAL_STEPS = 600, 2000
_FINAL_STEPS = 4000, 50_000
_TRIAL_EPOCHS = 3
_FINAL_EPOCHS = 60
# Long training can overfit the subjects or the period that it sees. A trial so many times longer tells.
_LONG_TRIAL = 3
# The multiplications in the forward passes of the final training. Trials get a twentieth.
_MAX_MULTIPLICATIONS = 10**12
# The share of steps that are quantisation-aware, and their share of the learning rate.
_QUANTISED_SHARE = 0.2
_QUANTISED_RATE = 1 / 6
# The share of batches that are distorted, before and during quantisation-aware training.
_DISTORTED_SHARES = 0.7, 0.3
_DISTORTIONS = {"image": distort_images, "signal": distort_signals, "audio": distort_spectrograms}
# Windows that overlap more than this many deep add no steps.
_USEFUL_OVERLAP = 8
_CALIBRATION_ROWS = 512
_BLOCK_ROWS = 64

# The alarm's threshold is this multiple of this quantile of the errors on validation rows.
_ALARM_MARGIN = 1.1
_ALARM_QUANTILE = 0.995
# Among few held-out rows, so many alarms can come by chance.
_CHANCE_ALARMS = 3


class _Candidate(NamedTuple):
    design: ConvDesign
    widths: Widths


class _Trainer(Validation):
    """Trains and compares the designs for a data set."""

    def __init__(self, dataset: SampleSet, rng: np.random.Generator) -> None:
        super().__init__(dataset, rng)
        self._dataset = dataset
        if dataset.splitter.kind != "group":
            self.splits = self.splits[:1]
        self._calibration = dataset.batch(rng.permutation(dataset.training)[:_CALIBRATION_ROWS])
        self.loss = cache(self._loss)

    def untrained(self, design: ConvDesign, rng: np.random.Generator) -> ConvNet:
        """Return a network with random weights."""
        net = ConvNet(self._dataset.features.shape, design, self._dataset.outputs)
        net.randomise(rng)
        if not self._dataset.labels:  # A bottleneck has no neuron to spare, so each starts active.
            for index in range(1, net.depth):
                net.biases[index - 1] += _BOTTLENECK_BIAS
                net.biases[index] -= _BOTTLENECK_BIAS * net.weights[index].sum(axis=0)
        return net

    def quantise(self, net: ConvNet, widths: Widths) -> None:
        """Make `net` round to `widths` from now on."""
        input_step = self._dataset.features.stored.step * self._dataset.scaling.scales.min()
        net.formats = calibrated(net, net.hidden_outputs(self._calibration), input_step, widths)

    def outputs(self, net: ConvNet, rows: Rows) -> Floats:
        """Return the outputs of `net` for `rows`."""
        blocks = np.array_split(rows, math.ceil(len(rows) / _BLOCK_ROWS))
        return np.concatenate([net(self._dataset.batch(block)) for block in blocks])

    def trial(
        self, design: ConvDesign, rows: Rows, restart: int, *, augments: bool, length: int = 1
    ) -> ConvNet:
        """Train a float network briefly. Each `restart` has its own random draws."""
        rng = np.random.default_rng([self._seed, restart])
        net = self.untrained(design, rng)
        steps = length * self._trial_steps(net, rows)
        self._descend(net, rows, steps, _RATE, _DISTORTED_SHARES[0] if augments else 0, rng)
        return net

    def final(self, candidate: _Candidate, rows: Rows, *, augments: bool) -> tuple[ConvNet, Floats]:
        """Return a quantised network, and its outputs for the scored rows from before it was rounded."""
        dataset = self._dataset
        rng = np.random.default_rng(self._seed)
        net = self.untrained(candidate.design, rng)
        steps = self._steps(net, rows, _FINAL_EPOCHS, _FINAL_STEPS, _MAX_MULTIPLICATIONS)
        if self._overfits(candidate.design, augments):
            steps = round(self._trial_steps(net, rows) / (1 - _QUANTISED_SHARE))
        quantised_steps = round(steps * _QUANTISED_SHARE)
        early, late = _DISTORTED_SHARES if augments else (0, 0)
        self._descend(net, rows, steps - quantised_steps, _RATE, early, rng)
        float_outputs = self.outputs(net, dataset.scored)
        self.quantise(net, candidate.widths)
        self._descend(net, rows, quantised_steps, _RATE * _QUANTISED_RATE, late, rng)
        if len(scarce_classes(dataset)):
            net.biases[-1] += margin_biases(dataset, self.outputs(net, rows), dataset.class_numbers[rows])
        return net, float_outputs

    def is_no_worse(self, loss: float, best: float) -> bool:
        """Whether a smaller design's `loss` is near enough to the `best`."""
        if not self._dataset.labels:
            return loss <= best + _RECONSTRUCTION_TOLERANCE
        return loss <= best * (1 + _LOSS_TOLERANCE) + self._negligible / 4

    def _overfits(self, design: ConvDesign, augments: bool) -> bool:
        if not self.validates or self._dataset.splitter.kind == "random":
            return False
        return not self.is_no_worse(self.loss(design, augments, _LONG_TRIAL), self.loss(design, augments))

    def _loss(self, design: ConvDesign, augments: bool, length: int = 1) -> float:
        losses = []
        for restart, (training, validation) in enumerate(self.splits):
            net = self.trial(design, training, restart, augments=augments, length=length)
            losses.append(self.weighted_losses(self.outputs(net, validation), validation))
        loss = float(np.concatenate(losses).mean())
        options = [", augmented"] if augments else []
        if length > 1:
            options.append(", for longer")
        log.info("  float %s%s: loss %.4g", design, "".join(options), loss)
        return loss

    def _trial_steps(self, net: ConvNet, rows: Rows) -> int:
        return self._steps(net, rows, _TRIAL_EPOCHS, _TRIAL_STEPS, _MAX_MULTIPLICATIONS // 20)

    def _steps(self, net: ConvNet, rows: Rows, epochs: int, limits: tuple[int, int], products: int) -> int:
        steps = epochs * len(self._dataset.spaced(rows, _USEFUL_OVERLAP)) // _BATCH
        return int(np.clip(min(steps, products // (_BATCH * net.multiplications)), *limits))

    def _descend(
        self, net: ConvNet, rows: Rows, steps: int, rate: float, distorted: float, rng: np.random.Generator
    ) -> None:
        dataset = self._dataset
        examples = dataset.oversampled(rows)

        def batch_of(chosen: Rows) -> tuple[Floats, Floats]:
            inputs = dataset.batch(examples[chosen])
            if rng.random() < distorted:
                inputs = _DISTORTIONS[dataset.kind](inputs, rng)
            return inputs, dataset.targets(examples[chosen])

        schedule = TrainingSchedule(
            steps, _BATCH, rate, l1=0, l2=_PENALTY if dataset.classes else _PENALTY / 50
        )
        descend_batches(net, batch_of, len(examples), schedule, rng, classes=self._classes)


class _Designs:
    """The designs that suit a data set, and of those, the ones that its target can hold."""

    def __init__(
        self, dataset: SampleSet, trainer: _Trainer, name: str, hidden: tuple[int, ...] | None, target: Target
    ) -> None:
        self._dataset = dataset
        self._trainer = trainer
        self._name = name
        self._hidden = hidden
        self._target = target
        values = math.prod(dataset.raw.shape)
        self._max_cycles = max(
            values * _CYCLES_PER_VALUE.get(dataset.kind, _USUAL_CYCLES_PER_VALUE), _MIN_CYCLES
        )
        self.affordable = cache(self._affordable)

    @property
    def poolings(self) -> list[Pooling]:
        """The ways in which the last feature map can be read, of which the first is the usual one."""
        dataset = self._dataset
        if not dataset.labels or dataset.kind == "image" or self._hidden == ():
            return [None]
        if dataset.kind == "audio":
            return ["max", "average"]
        return ["average", "max", None] if dataset.hop and dataset.classes else [None, "average", "max"]

    def ladder(self, pooling: Pooling) -> list[ConvDesign]:
        """Return the designs in order of size."""
        shape = self._dataset.features.shape
        if not self._dataset.labels:
            if self._hidden == ():
                raise HwnnError("an autoencoder needs a hidden layer; give --hidden a size, or leave it out")
            sizes = [size for size in _BOTTLENECKS if size == 1 or 2 * size <= math.prod(shape)]
            hidden = [self._hidden] if self._hidden else [(size,) for size in sizes]
            return [ConvDesign((), None, dense) for dense in hidden]
        if self._hidden is not None:
            return [ConvDesign(self._hidden, pooling)]
        geometries = ConvDesign((1,) * _MAX_CONVOLUTIONS).geometries(shape)
        depth = 1 + sum(math.prod(each.positions) > _MAX_POSITIONS for each in geometries[:-1])
        factors = [1, 1, *[2] * _MAX_CONVOLUTIONS][: max(depth, 2)]
        return [ConvDesign(tuple(filters * factor for factor in factors), pooling) for filters in _FILTERS]

    def _affordable(self, pooling: Pooling) -> list[_Candidate]:
        """Return the designs that fit and are quick enough, largest first; or else the smallest that fits."""
        quick: list[_Candidate] = []
        slow: list[_Candidate] = []
        misses = 0
        for design in self.ladder(pooling):
            fitting = self._timed(design)
            in_time = [candidate for candidate, cycles in fitting if cycles <= self._max_cycles]
            quick = in_time + quick
            slow += [candidate for candidate, _ in fitting]
            # Planning is a heuristic, so a larger design may fit where one does not.
            misses = 0 if in_time else misses + 1
            if misses == _MAX_MISSES:
                break
        # Trials are in floats, and do not show how much more 4-bit weights cost a value than a class.
        precise = [each for each in quick if self._dataset.classes or each.widths != _CLASS_WIDTHS[-1]]
        return precise or quick or slow[:1]

    def _timed(self, design: ConvDesign) -> list[tuple[_Candidate, float]]:
        """Return `design` with each of the widths that fit, and its cycles, until one is quick enough."""
        dataset = self._dataset
        outline = ConvNet(dataset.features.shape, design, dataset.outputs)
        problem = _size_problem(outline)
        if problem and design == self.ladder(design.pooling)[0]:
            raise HwnnError(f"{problem}; give a smaller --hidden, or smaller rows")
        if problem:
            return []
        choices = _CLASS_WIDTHS if dataset.classes else _VALUE_WIDTHS
        if self._target is None:
            return [(_Candidate(design, choices[0]), outline.multiplications / _MULTIPLIERS)]
        fitting: list[tuple[_Candidate, float]] = []
        for widths in choices:
            net = self._trainer.untrained(design, np.random.default_rng(0))
            self._trainer.quantise(net, widths)
            fit = self._target.fit(as_sample_network(net, dataset, self._name))
            if fit:
                fitting.append((_Candidate(design, widths), fit.interval))
                if fit.interval <= self._max_cycles:
                    break
        return fitting


def _size_problem(net: ConvNet) -> str | None:
    if len(net.parameters) > MAX_TRAINED_WEIGHTS:
        return (
            f"{len(net.parameters):,} weights are too many to train, as the limit is {MAX_TRAINED_WEIGHTS:,}"
        )
    largest = max(map(math.prod, zip(net.positions, net.design.filters, strict=True)), default=0)
    if largest > MAX_ELEMENTS:
        return f"a feature map of {largest:,} values is past the limit of {MAX_ELEMENTS:,}"
    return None


def fit_samples(
    dataset: SampleSet,
    name: str,
    hidden: tuple[int, ...] | None,
    target: Target,
    seed: int,
    rng: np.random.Generator,
) -> TrainingResult:
    """Train a network that fits `target`. `hidden` has the filters, or an autoencoder's hidden sizes."""
    shape = "x".join(map(str, dataset.raw.shape))
    log.info("Training on %s rows of %s, as %s.", f"{len(dataset.training):,}", shape, dataset.raw.stored)
    trainer = _Trainer(dataset, rng)
    designs = _Designs(dataset, trainer, name, hidden, target)
    poolings = [pooling for pooling in designs.poolings if designs.affordable(pooling)]
    if not poolings:
        raise _too_large_error(designs.ladder(designs.poolings[0])[0], target, hidden)
    usual = designs.affordable(poolings[0])[0].design
    augments = _augments(dataset, trainer, usual)
    weighted = with_class_weights(dataset, seed, _classifier_of(usual, augments=augments))
    if weighted is not dataset:
        dataset = weighted
        trainer = _Trainer(dataset, rng)
    candidates = _choose(trainer, [designs.affordable(pooling) for pooling in poolings], augments=augments)

    # Trained weights can need more room than random ones did, and then the next smaller design is taken.
    for candidate in candidates:
        log.info("  %s, %d-bit weights: training", candidate.design, candidate.widths.weights)
        result = _train_and_score(dataset, trainer, candidate, name, augments=augments)
        fit = target.fit(result.network) if target else None
        if isinstance(fit, CellFit):
            return replace(result, cells=fit.cells, multipliers=fit.multipliers)
        if isinstance(fit, BoardFit) or target is None:
            return replace(result, board=fit)
    raise _too_large_error(candidate.design, target, hidden)


def _too_large_error(design: ConvDesign, target: Target, hidden: tuple[int, ...] | None) -> HwnnError:
    assert target
    remedy = "give a smaller --hidden, or leave it out" if hidden else "use smaller rows, or allow more room"
    return HwnnError(f"with {design}, even with 4-bit weights, {target.reason}; {remedy}")


def _augments(dataset: SampleSet, trainer: _Trainer, design: ConvDesign) -> bool:
    """A small distortion keeps the class of an image or a sound, but a signal's level may be what matters."""
    if not dataset.classes or dataset.kind != "signal":
        return bool(dataset.classes)
    return trainer.validates and trainer.loss(design, True) < trainer.loss(design, False)


def _classifier_of(
    design: ConvDesign, *, augments: bool
) -> Callable[[SampleSet, np.random.Generator], Classifier]:
    def classifier(dataset: SampleSet, rng: np.random.Generator) -> Classifier:
        trainer = _Trainer(dataset, rng)
        return lambda training, rows, restart: trainer.outputs(
            trainer.trial(design, training, restart, augments=augments), rows
        )

    return classifier


def _choose(trainer: _Trainer, ladders: Sequence[list[_Candidate]], *, augments: bool) -> list[_Candidate]:
    """Return the best candidate, and those smaller than it."""
    ladder = ladders[0]
    if not trainer.validates:
        return ladder
    if len(ladders) > 1:
        ladder = min(ladders, key=lambda each: trainer.loss(each[0].design, augments))
    chosen = 0
    for index in range(1, len(ladder)):
        best = min(trainer.loss(candidate.design, augments) for candidate in ladder[:index])
        if not trainer.is_no_worse(trainer.loss(ladder[index].design, augments), best):
            break
        chosen = index
    return ladder[chosen:]


def _train_and_score(
    dataset: SampleSet, trainer: _Trainer, candidate: _Candidate, name: str, *, augments: bool
) -> TrainingResult:
    threshold = 1.0
    if dataset.labels:
        net, float_outputs = trainer.final(candidate, dataset.training, augments=augments)
        float_answers = dataset.answers(float_outputs)
    else:
        # The errors on rows that were learned would put the threshold too low.
        training, validation = trainer.splits[0]
        net, float_outputs = trainer.final(candidate, training, augments=False)
        whole = as_sample_network(net, dataset, name, for_scoring=True)
        errors = Model(whole)(_flat_codes(dataset, validation))[:, 0]
        threshold = math.ceil(_ALARM_MARGIN * np.quantile(errors, _ALARM_QUANTILE)) * ERROR_FORMAT.step
        float_answers = np.abs(float_outputs - dataset.targets(dataset.scored)).mean(axis=1, keepdims=True)
        dataset = replace(dataset, metric=_reconstruction_metric(dataset))

    # Scoring whole windows gives the answers of the streaming network, without those between them.
    whole = as_sample_network(net, dataset, name, threshold, for_scoring=True)
    codes = _flat_codes(dataset, dataset.scored)
    outputs = Model(whole)(codes)
    result = result_of(whole, dataset, outputs, float_answers, [0, *count_clamped(whole, codes)])
    network = as_sample_network(net, dataset, name, threshold)
    if any(label.is_scaled for label in network.data_labels):
        note("The labels' own units would need over 32 bits, so the outputs are scaled as `labels` says.")
    result = _for_network(result, network, dataset)
    if dataset.labels:
        return result
    alarms = outputs[:, 1]
    is_usable = alarms.mean() <= MAX_ALARM_RATE or alarms.sum() <= _CHANCE_ALARMS
    passed = result.passed and bool(is_usable)
    return replace(result, threshold=threshold, alarm_rate=float(alarms.mean()), passed=passed)


def _for_network(result: TrainingResult, network: Network, dataset: SampleSet) -> TrainingResult:
    """Return `result` with the names of the layers of `network`, and with rows as the data numbers them."""
    places = zip(format_rows(network), [dataset.saturation, *result.saturation[1:]], strict=True)
    return replace(
        result,
        network=network,
        saturation=tuple(counts._replace(place=place) for (place, _, _), counts in places),
        held_out=tuple(np.unique(dataset.origins[dataset.held_out]).tolist()),
    )


def _flat_codes(dataset: SampleSet, rows: Rows) -> Array:
    return dataset.raw.codes(rows).reshape(len(rows), -1)


def _reconstruction_metric(dataset: SampleSet) -> UnsupervisedMetric:
    def score(answers: Reals, rows: Rows) -> float:
        return float(answers[:, 0].mean())

    def baseline(rows: Rows) -> float:
        features = dataset.batch(rows)
        return float(np.abs(features - np.median(features, axis=(0, 1))).mean())

    return UnsupervisedMetric("reconstruction_error", score, baseline)
