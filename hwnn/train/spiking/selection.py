"""Choosing a spiking network's encoding and size, training it, and scoring its exact model."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from hwnn.errors import HwnnError
from hwnn.limits import MAX_TRAINED_WEIGHTS
from hwnn.model.activity import count_activity
from hwnn.spec import Lif, Network
from hwnn.train.arrays import Floats, Rows
from hwnn.train.boards import BoardTarget
from hwnn.train.class_weights import with_class_weights
from hwnn.train.dataset import LabelledRows
from hwnn.train.mlp import count_weights
from hwnn.train.model_selection import MANY_ROWS, check_weight_count
from hwnn.train.quantise import Widths
from hwnn.train.result import TrainingResult
from hwnn.train.spiking.encoding import Encoding, encodings_for
from hwnn.train.spiking.lowering import spiking_layers
from hwnn.train.spiking.options import SpikingOptions
from hwnn.train.spiking.snn import NEURONS, SpikingNet
from hwnn.train.spiking.sources import MAX_BLOCK_VALUES, Source
from hwnn.train.trials import DesignTrainer
from hwnn.train.width_search import bisect_first

log = logging.getLogger(__name__)

_NEURONS = 8, 16, 32, 48, 64, 80, 96, 128, 160, 192, 256
# Unless it is small, the hidden layer has at most a neuron per so many training rows, and so many updates
# per answer, as training slows with those.
_ROWS_PER_NEURON = 8
_MAX_UPDATES = 12_000
_SMALL_LAYER = 32
# An input vector may take a mean of this many cycles, which is 100 us on an iCE40UP5K, or so many per value
# if that is more. With no board, a cycle stands for one neuron's update, or for 16 synapses.
_CYCLES_PER_VECTOR = 2700
_CYCLES_PER_VALUE = 3
_SYNAPSES_PER_CYCLE = 16
# A user who asks for more steps than this gets more cycles, and not fewer neurons.
_STEPS_PER_VECTOR = 4
# The bits of a weight: for values, for classes, and for classes in a network of many weights.
_VALUE_BITS = 8
_CLASS_BITS = 6
_NARROW_BITS = 4
_MANY_WEIGHTS = 4096

# What the loss gains if every neuron fires in every step: for classes, and for values.
_SPIKE_PENALTIES = {True: 0.05, False: 0.001}
# A table of fewer training rows is soon classified without error, and the full penalty would then silence all
# but a few neurons. It gets its share of the penalty, but no less than this.
_FULL_PENALTY_ROWS = 2000
_MIN_PENALTY_SHARE = 0.1
# Few neurons fire, so without a gain, confident scores would need weights that take long to grow.
_SCORE_GAIN = 4
# Each neuron's sum starts with this mean and standard deviation, so that all fire, and none all the time.
_START_BIAS = 0.2
_START_DEVIATION = 0.5
# In training, a neuron's step takes as long as so many multiplications, and an input's as long as so many.
_NEURON_COST = 150
_INPUT_COST = 30
_MIN_BATCHES = 150
_MIN_BATCH_ROWS = 8
_ACTIVITY_ROWS = 2000
_CALIBRATION_ROWS = 256


class SpikingDesign(NamedTuple):
    """An encoding, and the sizes of the hidden layers."""

    encoding: Encoding
    hidden: tuple[int, ...]

    def __str__(self) -> str:
        neurons = ",".join(map(str, self.hidden))
        return f"{neurons} neurons, {self.encoding.steps:,} steps of {self.encoding.name} input"


class _MeanActivity(NamedTuple):
    """Means per answer: the events in each tensor, the neurons' spikes, and the synaptic operations."""

    events: list[float]
    spikes: float
    synaptic_operations: float


class _Trainer(DesignTrainer[SpikingDesign, SpikingNet]):
    """Every design gets as many batches as the `largest` can, so that a small one has no advantage."""

    def __init__(
        self,
        source: Source,
        dataset: LabelledRows,
        options: SpikingOptions,
        largest: SpikingDesign,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(dataset, rng)
        self._source = source
        self._options = options
        self._spike_penalty = options.spike_penalty * _SPIKE_PENALTIES[self._classes]
        if self._classes and source.kind == "table":
            share = len(source.dataset.training) / _FULL_PENALTY_ROWS
            self._spike_penalty *= min(max(share, _MIN_PENALTY_SHARE), 1)
        self._samples = source.frames(_calibration_rows(source, options))
        inputs, *neurons = sizes = _sizes(largest, dataset)
        steps = largest.encoding.steps
        weights = count_weights(sizes) + _recurrent_weights(largest.hidden, options)
        self._row_cost = steps * (weights + _INPUT_COST * inputs + _NEURON_COST * sum(neurons))
        usual_rows = 128 if len(dataset.training) >= MANY_ROWS and not source.length else 64
        self.batch_rows = int(np.clip(MAX_BLOCK_VALUES // (steps * sum(sizes)), _MIN_BATCH_ROWS, usual_rows))

    def untrained(self, design: SpikingDesign, rng: np.random.Generator) -> SpikingNet:
        options = self._options
        encoding = design.encoding
        inputs = encoding(self._samples)
        neuron = NEURONS[options.neuron]
        net = SpikingNet(
            _sizes(design, self._labelled),
            inputs.mean(axis=(0, 1)),
            neuron,
            encoding.steps,
            recurrent=options.recurrent,
            spike_penalty=self._spike_penalty,
            gain=_SCORE_GAIN if self._classes else 1,
        )
        net.randomise(rng)
        forward = net.weights[0][: encoding.size]
        deviation = (inputs.reshape(-1, encoding.size) @ forward).std(axis=0).mean()
        forward *= _START_DEVIATION / (deviation or 1)
        for weights, bias in zip(net.weights[:-1], net.biases[:-1], strict=True):
            # A lasting current adds up, so the same drive takes smaller sums.
            weights *= neuron.current_leak
            bias[:] = _START_BIAS * neuron.current_leak
        return net

    def quantise(self, net: SpikingNet, widths: Widths) -> None:
        net.quantise(widths.weights)

    def batch(
        self, design: SpikingDesign, rows: Rows, distortion: np.random.Generator | None = None
    ) -> Floats:
        frames = self._source.distorted(rows, distortion) if distortion else self._source.frames(rows)
        return design.encoding(frames)

    def step_count(self, net: SpikingNet, wanted: int, limits: tuple[int, int], products: int) -> int:
        affordable = max(products // (self.batch_rows * self._row_cost), _MIN_BATCHES)
        return int(min(np.clip(wanted, *limits), affordable))


class _Designs:
    """The designs that suit a source, and that its `target` can hold."""

    def __init__(
        self, source: Source, options: SpikingOptions, name: str, target: BoardTarget | None
    ) -> None:
        self._source = source
        self._options = options
        self._name = name
        self._target = target
        self._rows = _calibration_rows(source, options)
        per_vector = max(_CYCLES_PER_VECTOR, _CYCLES_PER_VALUE * source.vector.size)
        self._max_cycles = per_vector * (source.length or max((options.steps or 0) / _STEPS_PER_VECTOR, 1))
        self._cycles = cache(self._mean_cycles)

    def ladders(self, hidden: tuple[int, ...] | None) -> list[list[SpikingDesign]]:
        """For each encoding, return the largest design that is quick enough, and then its halves.

        A small layer, or the `hidden` ones, may take as long as they must. Raises `HwnnError` if none fits.
        """
        encodings = encodings_for(self._source, self._options, self._source.frames(self._rows))
        most = min(len(self._source.dataset.training) // _ROWS_PER_NEURON, _MAX_UPDATES // encodings[0].steps)
        sizes = [hidden] if hidden else [(size,) for size in _NEURONS if size <= max(most, _SMALL_LAYER)]
        small = hidden or (_SMALL_LAYER,)
        sizes_of_small = _sizes(SpikingDesign(encodings[0], small), self._source.dataset)
        check_weight_count(sizes_of_small, _recurrent_weights(small, self._options))
        needed = min(self._cycles(SpikingDesign(encoding, small)) for encoding in encodings)

        def is_ruled_out(design: SpikingDesign) -> bool:
            return self._cycles(design) == math.inf or self._cycles(design) > max(self._max_cycles, needed)

        ladders = []
        for encoding in encodings:
            designs = [SpikingDesign(encoding, size) for size in sizes]
            allowed = designs[: bisect_first(designs, is_ruled_out)]
            if allowed:
                ladders.append(_halves(allowed))
        if not ladders:
            raise self.too_large_error(designs[0], hidden)
        return ladders

    def widths(self, design: SpikingDesign) -> Widths:
        """Return the widths for `design`, of which only the weights' is free."""
        dataset = self._source.dataset
        bits = _CLASS_BITS if count_weights(_sizes(design, dataset)) < _MANY_WEIGHTS else _NARROW_BITS
        return Widths(design.encoding.stored.width, bits if dataset.classes else _VALUE_BITS, 1)

    def network(self, design: SpikingDesign, net: SpikingNet) -> Network:
        """Return the network of a quantised `net`."""
        layers = spiking_layers(net, design.encoding, classes=bool(self._source.dataset.classes))
        return self._source.network(self._name, layers)

    def too_large_error(self, design: SpikingDesign, hidden: tuple[int, ...] | None) -> HwnnError:
        """Return the error for a `design` that the target has just rejected."""
        assert self._target
        remedy = (
            "give a smaller --hidden, or leave it out" if hidden else "use fewer inputs, or a larger board"
        )
        return HwnnError(f"with {design}, {self._target.reason}; {remedy}")

    def _mean_cycles(self, design: SpikingDesign) -> float:
        """Return the mean cycles of an untrained network's answers, which are infinite if it does not fit."""
        dataset = self._source.dataset
        if count_weights(_sizes(design, dataset)) > MAX_TRAINED_WEIGHTS:
            return math.inf
        rng = np.random.default_rng(0)
        net = _Trainer(self._source, dataset, self._options, design, rng).untrained(design, rng)
        net.quantise(self.widths(design).weights)
        network = self.network(design, net)
        activity = _mean_activity(network, self._source, self._rows)
        if self._target is None:
            # The first layer has the most to do.
            inputs = activity.events[len(design.encoding.layers)] * (1 + design.encoding.delays)
            return (inputs / _SYNAPSES_PER_CYCLE + net.steps) * design.hidden[0]
        fit = self._target.fit(network, activity.events)
        return (fit.mean_cycles or fit.interval) if fit else math.inf


def _halves(rising: Sequence[SpikingDesign]) -> list[SpikingDesign]:
    """Return the last design, and then each that has at most half the neurons of the one before."""
    ladder = [rising[-1]]
    for design in reversed(rising):
        if 2 * design.hidden[0] <= ladder[-1].hidden[0]:
            ladder.append(design)
    return ladder


def _sizes(design: SpikingDesign, dataset: LabelledRows) -> tuple[int, ...]:
    return design.encoding.size, *design.hidden, len(dataset.classes or dataset.labels)


def _recurrent_weights(hidden: tuple[int, ...], options: SpikingOptions) -> int:
    return sum(size**2 for size in hidden) if options.recurrent else 0


def _calibration_rows(source: Source, options: SpikingOptions) -> Rows:
    repeats = 1 if source.length else options.steps or 1
    count = min(source.rows_within(MAX_BLOCK_VALUES // repeats), _CALIBRATION_ROWS)
    return np.random.default_rng(0).permutation(source.dataset.training)[:count]


def _mean_activity(network: Network, source: Source, rows: Rows) -> _MeanActivity:
    blocks = [count_activity(network, frames) for frames in source.blocks(network, rows)]
    events, operations = (np.concatenate(counts).mean(axis=0) for counts in zip(*blocks, strict=True))
    fires = [isinstance(layer, Lif) and layer.fires for layer in network.layers]
    return _MeanActivity(events.tolist(), float(events[1:][fires].sum()), float(operations.sum()))


def fit_spiking(
    source: Source,
    options: SpikingOptions,
    name: str,
    hidden: tuple[int, ...] | None,
    target: BoardTarget | None,
    seed: int,
    rng: np.random.Generator,
) -> TrainingResult:
    """Train a spiking network that fits `target`, with these `hidden` sizes if they are given."""
    dataset = source.dataset
    if target:
        target.allow_spram()
    designs = _Designs(source, options, name, target)
    ladders = designs.ladders(hidden)
    log.info("Training on %s rows of %s input(s).", f"{len(dataset.training):,}", f"{source.vector.size:,}")
    usual = ladders[0][0]
    largest = max((ladder[0] for ladder in ladders), key=lambda design: design.hidden)

    def trainer_of(rows: LabelledRows, rng: np.random.Generator) -> _Trainer:
        return _Trainer(source, rows, options, largest, rng)

    trainer = trainer_of(dataset, rng)
    augments = source.can_distort and trainer.augments(usual, is_safe=source.kind != "signal")
    weighted = with_class_weights(
        dataset, seed, lambda balanced, rng: trainer_of(balanced, rng).classifier(usual, augments=augments)
    )
    if weighted is not dataset:
        dataset = weighted
        trainer = trainer_of(dataset, rng)
    number, first = trainer.choose(ladders, augments=augments)

    # Trained weights can need more room than random ones did, and then the next smaller design is taken.
    for design in ladders[number][first:]:
        widths = designs.widths(design)
        log.info("  %s, %d-bit weights: training", design, widths.weights)
        net, float_outputs = trainer.final(design, widths, dataset.training, augments=augments)
        result = source.score(designs.network(design, net), dataset.answers(float_outputs))
        rows = dataset.scored[:: len(dataset.scored) // _ACTIVITY_ROWS + 1]
        activity = _mean_activity(result.network, source, rows)
        board = target.fit(result.network, activity.events) if target else None
        if board or not target:
            operations = activity.synaptic_operations
            return replace(result, spikes=activity.spikes, synaptic_operations=operations, board=board)
    raise designs.too_large_error(design, hidden)
