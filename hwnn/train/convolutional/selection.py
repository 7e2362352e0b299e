"""Choosing and training a convolutional network, or an autoencoder, and scoring its exact model.

`trials` compares the designs, and trains the chosen one.
"""

import logging
import math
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
from hwnn.train.class_weights import with_class_weights
from hwnn.train.convolutional.augmentation import distort_images, distort_signals, distort_spectrograms
from hwnn.train.convolutional.budget import CellBudget, CellFit
from hwnn.train.convolutional.convnet import ConvDesign, ConvNet, Pooling
from hwnn.train.convolutional.lowering import ERROR_FORMAT, as_sample_network
from hwnn.train.convolutional.samples import SampleSet
from hwnn.train.dataset import UnsupervisedMetric
from hwnn.train.evaluation import format_rows
from hwnn.train.quantise import Widths, calibrated
from hwnn.train.result import MAX_ALARM_RATE, TrainingResult, count_clamped, result_of
from hwnn.train.trials import DesignTrainer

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

_DISTORTIONS = {"image": distort_images, "signal": distort_signals, "audio": distort_spectrograms}
_CALIBRATION_ROWS = 512

# The alarm's threshold is this multiple of this quantile of the errors on validation rows.
_ALARM_MARGIN = 1.1
_ALARM_QUANTILE = 0.995
# Among few held-out rows, so many alarms can come by chance.
_CHANCE_ALARMS = 3


class _Candidate(NamedTuple):
    design: ConvDesign
    widths: Widths


class _Trainer(DesignTrainer[ConvDesign, ConvNet]):
    def __init__(self, dataset: SampleSet, rng: np.random.Generator) -> None:
        super().__init__(dataset, rng)
        self._dataset = dataset
        self._calibration = dataset.batch(rng.permutation(dataset.training)[:_CALIBRATION_ROWS])

    def untrained(self, design: ConvDesign, rng: np.random.Generator) -> ConvNet:
        net = ConvNet(self._dataset.features.shape, design, self._dataset.outputs)
        net.randomise(rng)
        if not self._dataset.labels:  # A bottleneck has no neuron to spare, so each starts active.
            for index in range(1, net.depth):
                net.biases[index - 1] += _BOTTLENECK_BIAS
                net.biases[index] -= _BOTTLENECK_BIAS * net.weights[index].sum(axis=0)
        return net

    def quantise(self, net: ConvNet, widths: Widths) -> None:
        input_step = self._dataset.features.stored.step * self._dataset.scaling.scales.min()
        net.formats = calibrated(net, net.hidden_outputs(self._calibration), input_step, widths)

    def batch(self, design: ConvDesign, rows: Rows, distortion: np.random.Generator | None = None) -> Floats:
        inputs = self._dataset.batch(rows)
        return _DISTORTIONS[self._dataset.kind](inputs, distortion) if distortion else inputs

    def step_count(self, net: ConvNet, wanted: int, limits: tuple[int, int], products: int) -> int:
        return int(np.clip(min(wanted, products // (self.batch_rows * net.multiplications)), *limits))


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
    # A small distortion keeps the class of an image or a sound, but a signal's level may be what matters.
    augments = trainer.augments(usual, is_safe=dataset.kind != "signal")
    weighted = with_class_weights(
        dataset, seed, lambda balanced, rng: _Trainer(balanced, rng).classifier(usual, augments=augments)
    )
    if weighted is not dataset:
        dataset = weighted
        trainer = _Trainer(dataset, rng)
    ladders = [designs.affordable(pooling) for pooling in poolings]
    number, first = trainer.choose(
        [[each.design for each in ladder] for ladder in ladders], augments=augments
    )

    # Trained weights can need more room than random ones did, and then the next smaller design is taken.
    for candidate in ladders[number][first:]:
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


def _train_and_score(
    dataset: SampleSet, trainer: _Trainer, candidate: _Candidate, name: str, *, augments: bool
) -> TrainingResult:
    threshold = 1.0
    if dataset.labels:
        net, float_outputs = trainer.final(*candidate, dataset.training, augments=augments)
        float_answers = dataset.answers(float_outputs)
    else:
        # The errors on rows that were learned would put the threshold too low.
        training, validation = trainer.splits[0]
        net, float_outputs = trainer.final(*candidate, training, augments=False)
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
    result = for_samples(result, network, dataset)
    if dataset.labels:
        return result
    alarms = outputs[:, 1]
    is_usable = alarms.mean() <= MAX_ALARM_RATE or alarms.sum() <= _CHANCE_ALARMS
    passed = result.passed and bool(is_usable)
    return replace(result, threshold=threshold, alarm_rate=float(alarms.mean()), passed=passed)


def for_samples(result: TrainingResult, network: Network, dataset: SampleSet) -> TrainingResult:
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
