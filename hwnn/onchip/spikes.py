"""The task of the STDP rule: recordings of spikes, a new network that suits them, and its score.

No label moves a weight. With labels, a naive Bayes read-out afterwards names the class from the spikes. With
none, the score is how strongly the neurons prefer the data to the same spikes at random times.
"""

from dataclasses import replace as replace_fields
from functools import partial
from math import ceil, prod
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from hwnn.data import DataTable, Recordings, note, recordings_of
from hwnn.data.arrays import numbered_recordings
from hwnn.data.events import grouped_events, holds_events, with_expected_events
from hwnn.errors import HwnnError
from hwnn.limits import MAX_ARRAY_BYTES, MAX_SPIKING_STEPS
from hwnn.model import Learner
from hwnn.model.learnable import learnable
from hwnn.model.metrics import class_scores
from hwnn.model.rounding import Array
from hwnn.model.stdp import StdpLearner
from hwnn.onchip.task import LearningTask, TrainingOptions
from hwnn.spec import Dense, Feedback, Format, Label, Layer, Lif, Linear, Network, Readout, Winner
from hwnn.spec.spiking import SPIKE
from hwnn.train.arrays import Rows, one_hot
from hwnn.train.columns import find_labels, read_labels
from hwnn.train.dataset import labelled_rows
from hwnn.train.evaluation import Evaluation, classes_beat_constant
from hwnn.train.model_selection import check_weight_count
from hwnn.train.splitting import HELD_OUT_SHARE, SplitKind, Splitter, hold_out

_NEURONS = 8
_NEURONS_PER_CLASS = 4
# Recordings with no labels are cut into pieces of at most so many steps, which can be shuffled and held out.
_PIECE_STEPS = 250
_MIN_ROWS_TO_SPLIT = 5
# Each point of the learning curve runs at most about so many steps of the held-out and of the training rows.
_SCORED_STEPS = 20_000
_STANDARD_ERRORS = 2
# Added to both counts of a selectivity, so that a stray spike from a silent neuron does not score 100%.
_PRIOR_FIRING = 2
# Added to each class's count of a neuron's spikes, so that no count is impossible.
_PRIOR_SPIKES = 0.5
_SCORE_FORMAT = Format.parse("Q26.4")

# A new network's neurons. Its weights average a half, so the potential settles at twice the spikes per step.
_LEAK = 0.25
_REFRACTORY_STEPS = 4
# The threshold is well below that, so that every neuron fires at first, but above what one input can give.
_THRESHOLD_PER_SPIKE = 0.75
_THRESHOLD_MARGIN = 1.25
_INHIBITION_PER_THRESHOLD = 1 / 3
# Homeostasis: firing raises the threshold for a few hundred steps, which keeps neurons from falling silent.
_ADAPTATION_PER_THRESHOLD = 1 / 32
_RECOVERY = 1 / 256
_WEIGHT_LEVELS = 64
_POTENTIAL_FRACTION_BITS = 10


def stdp_network(
    name: str, shape: tuple[int, ...], neurons: int, spikes_per_step: float, rng: np.random.Generator
) -> Network:
    """Return `neurons` that inhibit each other, with random weights from inputs of this `shape`."""
    inputs = prod(shape)
    check_weight_count((inputs + neurons, neurons))
    threshold = round(4 * (_THRESHOLD_PER_SPIKE * spikes_per_step + _THRESHOLD_MARGIN)) / 4
    inhibition = round(4 * _INHIBITION_PER_THRESHOLD * threshold) / 4
    weights: Any = rng.integers(_WEIGHT_LEVELS // 4, 3 * _WEIGHT_LEVELS // 4 + 1, (neurons, inputs))
    weights = weights / _WEIGHT_LEVELS
    if neurons > 1:
        weights = np.hstack([weights, inhibition * (np.eye(neurons) - 1)])
    fmt = str(Format(True, ceil(3 * threshold).bit_length() + 1, _POTENTIAL_FRACTION_BITS))
    layers: tuple[Layer, ...] = (
        *([Feedback()] if neurons > 1 else []),
        Dense(weights, Linear(), output_format=fmt, rounding="down"),
        Lif(
            threshold,
            _LEAK,
            refractory=_REFRACTORY_STEPS,
            adaptation=_ADAPTATION_PER_THRESHOLD * threshold,
            recovery=_RECOVERY,
            potential_format=fmt,
        ),
    )
    return Network(name, inputs, str(SPIKE), layers, input_shape=shape)


def spike_task(table: DataTable, options: TrainingOptions, rng: np.random.Generator) -> LearningTask:
    """Treat each recording as a sequence from rest. A plain table is one recording, with a row per step."""
    start = options.start
    table, recordings = _recordings(table, options)
    fields = find_labels(table, options.label) if options.label or table.labels else ()
    classes, truth = read_labels(fields, "classes", "") if fields else (None, np.zeros((len(table), 1)))
    spikes, owners = _spike_trains(recordings, may_cut=not classes)
    rows = labelled_rows(truth, fields) if classes else np.arange(len(spikes))
    numbers = np.nan_to_num(truth[owners, 0]).astype(np.intp)
    split, training, held_out = _split(table, owners, rows, numbers, rng)

    per_step = spikes[training].sum(axis=2)
    if not per_step.any():
        raise HwnnError("it has no spikes to learn from; check the data")
    if start is None:
        neurons = _NEURONS_PER_CLASS * len(classes) if classes else _NEURONS
        # Silent steps say nothing of how large a potential gets, so each step counts once for each spike.
        usual = float(np.square(per_step, dtype=float).sum() / per_step.sum()) - 1
        start = stdp_network(options.name, recordings.shape, (options.hidden or (neurons,))[0], usual, rng)
    network = replace(learnable(start, "stdp", rate=options.rate, seed=options.seed), bin=recordings.bin)

    def some(chosen: Rows) -> Rows:
        return rng.permutation(chosen)[: max(_SCORED_STEPS // spikes.shape[1], 10 * len(classes or "-"))]

    scored = some(held_out if len(held_out) else training)
    no_targets = np.empty((len(training), 0), np.int64)
    task_with = partial(LearningTask, network, spikes[training], no_targets, len(training), len(held_out))
    if classes:
        labels = None if table.labels else (Label(fields[0].name),)
        readout = _NaiveBayes(spikes, numbers, some(training), scored, classes, labels, split)
        return task_with("accuracy", readout.score, readout.evaluate, readout.finish)
    selectivity = _Selectivity(spikes[some(training)], spikes[scored], split, rng)
    return task_with("selectivity", selectivity.score, selectivity.evaluate)


def _recordings(table: DataTable, options: TrainingOptions) -> tuple[DataTable, Recordings]:
    start = options.start
    bin = start.bin if start and options.bin is None else options.bin
    if holds_events(table, is_expected=bin is not None):
        table = grouped_events(table)
    table = with_expected_events(table, options.bin)
    if not table.recordings and len(table.sample_shape) < 2:
        if options.label or table.labels:
            raise HwnnError("a table is one recording, which has no labels; give (recordings, steps, inputs)")
        steps = np.column_stack([field.parse().values for field in table.fields])
        for row, column in np.argwhere((steps != 0) & (steps != 1))[:1]:
            field = table.fields[column]
            raise HwnnError(
                f"{field.place(row)}: {field.cell(row)!r:.40} is not a spike; the stdp rule takes a row of "
                "0s and 1s per time step, an array of (recordings, steps, inputs), or events with --bin"
            )
        parts = np.split(steps, [table.test_start] if table.test_start else [])
        whole = DataTable(table.source, (), test_start=1 if table.test_start else None)
        table = numbered_recordings(whole, tuple(part.astype(np.uint8) for part in parts))
    table = table.grouped_by(options.group)
    return table, recordings_of(table, bin, start.tensors[0].shape if start else None)


def _spike_trains(recordings: Recordings, may_cut: bool) -> tuple[Array, Rows]:
    """Return an array of (rows, steps, inputs), and the recording that each row is, or is a piece of."""
    longest = int(recordings.lengths.max())
    if longest == 1 and recordings.bin:
        raise HwnnError("all events fall into one time step; give a shorter --bin, in the unit of their t")
    steps = ceil(longest / ceil(longest / _PIECE_STEPS)) if may_cut else min(longest, MAX_SPIKING_STEPS)
    if not may_cut:
        recordings.note_lengths(steps)
    pieces = -(-recordings.lengths // steps) if may_cut else np.ones(len(recordings), int)
    if pieces.sum() * steps * prod(recordings.shape) * recordings.dtype.itemsize > MAX_ARRAY_BYTES:
        raise HwnnError(
            f"its {pieces.sum() * steps:,} steps take over {MAX_ARRAY_BYTES >> 30} GiB; "
            f"give fewer recordings{', or a longer --bin' if recordings.bin else ''}"
        )
    blocks = [recordings.take([row], count * steps) for row, count in enumerate(pieces.tolist())]
    counts = np.concatenate(blocks, axis=1).reshape(-1, steps, prod(recordings.shape))
    if counts.min() < 0 or (counts.dtype.kind == "f" and (counts % 1).any()):
        raise HwnnError(
            "it has negative or fractional values, but the stdp rule takes spikes; give 0s and 1s"
        )
    merged = np.count_nonzero(counts > 1)
    if merged:
        note(f"{merged:,} time(s), an input has several spikes in one step. They count as one.")
    return (counts > 0).view(np.uint8), np.repeat(np.arange(len(recordings)), pieces)


def _split(
    table: DataTable, owners: Rows, rows: Rows, classes: Rows, rng: np.random.Generator
) -> tuple[SplitKind | None, Rows, Rows]:
    """Hold out whole recordings, or the last pieces if there are only a few recordings."""
    if table.test_start is None and not table.group and len(table) < _MIN_ROWS_TO_SPLIT:
        if len(owners) < _MIN_ROWS_TO_SPLIT:
            return None, rows, rows[:0]
        cut = round(len(rows) * (1 - HELD_OUT_SHARE))
        return "time", rows[:cut], rows[cut:]
    splitter = (
        Splitter("group", table.group.words().indices[owners]) if table.group else Splitter(units=owners)
    )
    if table.test_start is not None:
        table = replace_fields(table, test_start=int(np.searchsorted(owners, table.test_start)))
    training, held_out = hold_out(table, splitter, rows, classes, rng)
    kind: SplitKind = splitter.kind if table.test_start is None else "given"
    return kind if len(held_out) else None, training, held_out


def _counts(learner: Learner, recordings: Array) -> Array:
    """Each neuron's spikes in each recording."""
    assert isinstance(learner, StdpLearner)
    return np.asarray(learner.responses(recordings).sum(axis=1))


class _Selectivity:
    """Compares a neuron's firing on data with that on a surrogate, in which each input's steps are shuffled.

    The neuron is the one whose firing differs most significantly on the `training` recordings.
    """

    def __init__(
        self, training: Array, scored: Array, split: SplitKind | None, rng: np.random.Generator
    ) -> None:
        def with_surrogate(recordings: Array) -> Array:
            shuffled = rng.permuted(recordings.reshape(-1, recordings.shape[2]), axis=0)
            return np.concatenate([recordings, shuffled.reshape(recordings.shape)])

        self._recordings = np.concatenate([with_surrogate(training), with_surrogate(scored)])
        self._starts = np.cumsum([0, len(training), len(training), len(scored)])
        self._split = split

    def _firing(self, learner: Learner) -> tuple[int, int]:
        """That neuron's spikes on the scored data, and on their surrogate."""
        *training, real, shuffled = np.add.reduceat(_counts(learner, self._recordings), self._starts)
        neuron = _standard_score(*training).argmax()
        return int(real[neuron]), int(shuffled[neuron])

    def score(self, learner: Learner) -> float:
        """The data's share of those spikes, which is a half if the neurons have found nothing."""
        real, shuffled = self._firing(learner)
        return (real + _PRIOR_FIRING) / (real + shuffled + 2 * _PRIOR_FIRING)

    def evaluate(self, learner: Learner) -> Evaluation:
        is_significant = _standard_score(*self._firing(learner)) > _STANDARD_ERRORS
        return Evaluation(passed=bool(is_significant), split=self._split)


def _standard_score(first: ArrayLike, second: ArrayLike) -> Array:
    """The difference between two Poisson counts, in standard errors."""
    return np.asarray(np.subtract(first, second) / np.sqrt(np.maximum(np.add(first, second), 1)))


class _NaiveBayes:
    """Names a recording's class from the neurons' spike counts, as Poisson ones with the `training` means."""

    def __init__(
        self,
        spikes: Array,
        numbers: Rows,
        training: Rows,
        scored: Rows,
        classes: tuple[str, ...],
        labels: tuple[Label, ...] | None,
        split: SplitKind | None,
    ) -> None:
        self._training = spikes[training]
        self._members = one_hot(numbers[training], len(classes))
        self._scored = spikes[scored]
        self._truth = numbers[scored]
        self._classes = classes
        self._labels = labels
        self._split = split

    def _scores_layer(self, learner: Learner) -> Dense:
        """The layer from the neurons' counts to each class's log-likelihood, but for a common term."""
        totals = self._members.T @ _counts(learner, self._training)
        means = (totals + _PRIOR_SPIKES) / np.maximum(self._members.sum(axis=0), 1)[:, None]
        means[~self._members.any(axis=0)] = self._scored.shape[1]  # A class that was never seen never wins.
        step = _SCORE_FORMAT.step
        weights, bias = (np.rint(values / step) * step for values in (np.log(means), -means.sum(axis=1)))
        return Dense(weights, Linear(), bias, str(_SCORE_FORMAT))

    def _answers(self, learner: Learner) -> Rows:
        layer = self._scores_layer(learner)
        return np.asarray(
            (_counts(learner, self._scored) @ np.transpose(layer.weights) + layer.bias).argmax(axis=1)
        )

    def score(self, learner: Learner) -> float:
        return float(np.mean(self._answers(learner) == self._truth))

    def evaluate(self, learner: Learner) -> Evaluation:
        answers = self._answers(learner)
        per_class = class_scores(answers, self._truth, self._classes)
        return Evaluation(
            passed=classes_beat_constant(answers, self._truth, len(answers)),
            split=self._split,
            per_class=per_class,
            unlearned=tuple(name for name, score in per_class.items() if score.recall == 0),
        )

    def finish(self, network: Network) -> Network:
        """Append the layers that count the spikes and name the class."""
        readout = Readout(self._scored.shape[1]), self._scores_layer(Learner(network)), Winner()
        *spiking, neurons = network.layers
        if isinstance(spiking[0], Feedback):
            spiking[0] = Feedback(source=len(spiking))
        layers = (*spiking, neurons, *readout)
        return replace(network, layers=layers, classes=self._classes, labels=self._labels, learning=None)
