"""A learning core's task: its samples as codes, the network that it starts from, and its metric.

`table_task` serves the supervised and competitive rules, from the `Dataset` that `fit` would use.
`pattern_task` serves Hebb's rule. The functions at the end initialise a new network.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import ceil, frexp
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from hwnn.data import DataTable, note
from hwnn.data.cells import match_words
from hwnn.errors import HwnnError
from hwnn.model import Learner, Prediction, encode_fields, to_codes, to_values
from hwnn.model.encoding import match_fields
from hwnn.model.learnable import learnable
from hwnn.model.metrics import accuracy, rmse
from hwnn.model.rounding import Array
from hwnn.spec import (
    Activation,
    Column,
    Dense,
    Distance,
    Format,
    Label,
    Layer,
    Linear,
    Network,
    Recurrent,
    Relu,
    Sigmoid,
    Step,
    Tanh,
    Winner,
)
from hwnn.spec.encoding import offsets_and_scales
from hwnn.spec.learning import Rule
from hwnn.train.arrays import Rows, one_hot
from hwnn.train.class_weights import with_class_weights
from hwnn.train.columns import LabelChoice, choose_task, find_labels, standardisation
from hwnn.train.dataset import Dataset, prepare
from hwnn.train.evaluation import Evaluation, evaluate_answers
from hwnn.train.hopfield import noisy_copies, pattern_fields, pattern_levels
from hwnn.train.model_selection import check_weight_count
from hwnn.train.quantise import encoded, labelling_layers
from hwnn.train.rules.catalogue import choose_label
from hwnn.train.rules.competitive import CLUSTERS, UNITS_PER_CLASS, kmeans_seeds
from hwnn.train.scaling import look_like_pixels

# The learning rate and the first centres are chosen from at most this many rows.
_TYPICAL_ROWS = 2000
_RECALL_STEPS = 4
_MAX_SCORED_PATTERNS = 500

# The formats of a new network.
_PIXEL_BITS = 8
_STANDARDISED = Format.parse("Q3.5")
_WEIGHT_FORMAT = Format.parse("Q4.12")
_DISTANCE_BITS = 20


class TrainingOptions(NamedTuple):
    """The arguments of `learn` that shape the network."""

    rule: Rule
    name: str
    start: Network | None
    hidden: tuple[int, ...] | None
    activation: str
    rate: float | None
    label: LabelChoice
    task: str | None
    seed: int
    group: str | int | None = None
    bin: float | None = None


@dataclass(frozen=True)
class LearningTask:
    """What a learning core trains on, and how it is scored.

    Attributes
    ----------
    network : Network
        The network to start from, with its learning rule.
    inputs, targets : array of int
        The codes of an epoch's samples, one per row. Rows of rare classes are repeated. Under STDP, each
        row of `inputs` is a recording, with a row per time step.
    training_rows, held_out_rows : int
        The numbers of the table's rows.
    metric : str
        The score's key in `METRICS`.
    score, evaluate : callable
        Each takes a learner. They return its score, and its comparison with a constant answer.
    finish : callable
        Takes the trained network, and returns the one to save.
    notes : tuple of str
        What was assumed or left out in reading the table.
    """

    network: Network
    inputs: Array
    targets: Array
    training_rows: int
    held_out_rows: int
    metric: str
    score: Callable[[Learner], float]
    evaluate: Callable[[Learner], Evaluation]
    finish: Callable[[Network], Network] = lambda network: network
    notes: tuple[str, ...] = ()

    @property
    def updates(self) -> int:
        """The samples in an epoch."""
        return self.inputs[..., 0].size

    def sequences(self, rows: Rows) -> Iterator[Array]:
        """Yield the samples that learn these `rows`: each recording's, or else those of all together."""
        if self.inputs.ndim == 2:
            yield np.column_stack([np.ones_like(rows), self.targets[rows], self.inputs[rows]])
        else:
            yield from (np.insert(self.inputs[row].astype(np.int64), 0, 1, axis=1) for row in rows)


def table_task(table: DataTable, options: TrainingOptions, rng: np.random.Generator) -> LearningTask:
    """Split the rows as `fit` does, so that its network from the same seed never saw those held out."""
    prepare_network = _given_network if options.start else _new_network
    dataset, network, codes = prepare_network(table, options, rng)
    rows = dataset.oversampled(dataset.training)
    training = codes[rows]
    scored = codes[dataset.scored]
    typical = training[:: ceil(len(training) / _TYPICAL_ROWS)]
    class_targets = None if options.start else (0.0, 1.0)
    learning = learnable(
        network, options.rule, rate=options.rate, targets=class_targets, inputs=typical, seed=options.seed
    )
    task_with = partial(
        LearningTask,
        learning,
        training,
        training_rows=len(dataset.training),
        held_out_rows=len(dataset.held_out),
    )

    if options.rule == "competitive":
        unsupervised = partial(task_with, np.empty((len(training), 0), np.int64))
        if dataset.classes:
            labelling = _ClusterLabelling(dataset, training, scored)
            return unsupervised(
                metric="accuracy", score=labelling.score, evaluate=labelling.evaluate, finish=labelling.finish
            )

        def evaluate_clusters(learner: Learner) -> Evaluation:
            return Evaluation(passed=bool(np.ptp(_winners(learner, scored))), split=dataset.split_kind)

        distance = partial(_mean_distance, network.input_formats, scored)
        return unsupervised(metric="distance", score=distance, evaluate=evaluate_clusters)

    truth = _truth(dataset, network)
    offsets, scales = offsets_and_scales(network.data_labels)
    targets = to_codes((truth[rows] - offsets) * scales, learning.output_formats)
    is_choice = bool(
        network.classes or options.rule == "perceptron" or isinstance(learning.layers[-1], Winner)
    )

    # The network may have more classes than the table, in another order.
    renumbered = dataclasses.replace(dataset, truth=truth, classes=network.classes)

    def answers(learner: Learner) -> Array:
        return Prediction(learning, learner.answer(scored)).values

    def score(learner: Learner) -> float:
        measure = accuracy if is_choice else rmse
        return measure(answers(learner), truth[dataset.scored])

    def evaluate(learner: Learner) -> Evaluation:
        return evaluate_answers(renumbered, answers(learner))

    return task_with(targets, metric="accuracy" if is_choice else "rmse", score=score, evaluate=evaluate)


def _new_network(
    table: DataTable, options: TrainingOptions, rng: np.random.Generator
) -> tuple[Dataset, Network, Array]:
    """Return the data set, a network with random weights, and every row's input codes."""
    rule = options.rule
    dataset = prepare(table, choose_label(rule, table, options.label, options.task), options.task, rng)
    if rule == "perceptron" and not dataset.classes:
        raise HwnnError("the perceptron rule learns classes; use --task classes, or --rule delta for values")
    dataset = with_class_weights(dataset, options.seed)
    hidden = _default_hidden(rule, dataset) if options.hidden is None else options.hidden
    check_weight_count(dataset.sizes(hidden))
    input_format, columns = _scaled_inputs(dataset)
    inputs = dataset.inputs.shape[1]
    codes = encoded(dataset.fields, columns, [input_format] * inputs)
    network = partial(Network, options.name, inputs, str(input_format), columns=columns)
    if rule == "competitive":
        rows = codes[rng.permutation(dataset.oversampled(dataset.training))[:_TYPICAL_ROWS]]
        return dataset, network(tuple(_random_centres(rows, input_format, hidden[0], rng))), codes
    layers = _random_layers(
        rule, dataset.sizes(hidden), options.activation, rng, classes=bool(dataset.classes)
    )
    return dataset, network(tuple(layers), classes=dataset.classes, labels=dataset.labels), codes


def _given_network(
    table: DataTable, options: TrainingOptions, rng: np.random.Generator
) -> tuple[Dataset, Network, Array]:
    """Return the data set, the network to start from, and every row's input codes."""
    network = options.start
    assert network
    given = options.label
    fields, labels = match_fields(network, table, given or None)
    if options.rule == "competitive" and not labels and given is None:
        # A board's network has lost the layers that name its winner, and with them its label's name.
        known = {column.name for column in network.data_columns}
        unused = [field for field in table.fields if field not in fields and field.name not in known]
        labels = unused if len(unused) == 1 and choose_task(unused)[0] == "classes" else []
    label: LabelChoice = None
    if given or not table.labels:
        label = [field.position for field in labels] or False
    if label is False and options.rule != "competitive":
        raise HwnnError(f"it has no labels for {network.name} to learn; add them, or name them with --label")
    task = None if options.rule == "competitive" else "values"
    if network.classes:
        task = "classes"
    dataset = prepare(table, False if given is False else label, task, rng)
    if len(dataset.held_out):
        note(
            f"If {network.name} has learned this data before, give the same --seed to hold out the same rows."
        )
    return with_class_weights(dataset, options.seed), network, encode_fields(network, fields)[0]


def _truth(dataset: Dataset, network: Network) -> Array:
    """Return what the `network` should answer for each row. It may number the classes in another way."""
    if not dataset.classes:
        if dataset.truth.shape[1] != network.outputs:
            raise HwnnError(f"{network.name} needs {network.outputs} column(s) of labels; check --label")
        return dataset.truth
    numbers = match_words(dataset.classes, network.classes or ())
    if -1 in numbers:
        name = dataset.classes[numbers.index(-1)]
        raise HwnnError(f"{name!r:.40} is not a class of {network.name}; correct it, or leave out --start")
    return np.array(numbers, float)[dataset.class_numbers, None]


def _winners(learner: Learner, codes: Array) -> Rows:
    answers = learner.answer(codes)
    return answers[:, 0] if answers.shape[1] == 1 else answers.argmax(axis=1)


def _mean_distance(formats: Sequence[Format], codes: Array, learner: Learner) -> float:
    """Return the mean Euclidean distance from each row to the centre that wins it."""
    layer = learner.layers[0]
    centres = (layer.weights * layer.weight_step).astype(float)[_winners(learner, codes)]
    return float(np.linalg.norm(to_values(codes, formats) - centres, axis=1).mean())


class _ClusterLabelling:
    """Gives each competitive unit the majority class of the rows that it wins. Labels move no centre."""

    def __init__(self, dataset: Dataset, training: Array, scored: Array) -> None:
        self._dataset = dataset
        self._training = training
        self._scored = scored

    def _unit_classes(self, learner: Learner) -> Rows:
        dataset = self._dataset
        votes = np.zeros((len(learner.layers[0].bias), len(dataset.classes or ())), int)
        classes = dataset.class_numbers[dataset.oversampled(dataset.training)]
        np.add.at(votes, (_winners(learner, self._training), classes), 1)
        return np.asarray(votes.argmax(axis=1))

    def _answers(self, learner: Learner) -> Array:
        return self._unit_classes(learner)[_winners(learner, self._scored)][:, None].astype(float)

    def score(self, learner: Learner) -> float:
        return self._dataset.score(self._answers(learner), self._dataset.scored)

    def evaluate(self, learner: Learner) -> Evaluation:
        return evaluate_answers(self._dataset, self._answers(learner))

    def finish(self, network: Network) -> Network:
        """Append the layers that map the winning unit to its class."""
        dataset = self._dataset
        classes = self._unit_classes(Learner(network))
        layers = network.layers[0], *labelling_layers(one_hot(classes, len(dataset.classes or ())))
        return replace(network, layers=layers, classes=dataset.classes, labels=dataset.labels, learning=None)


def pattern_task(table: DataTable, options: TrainingOptions, rng: np.random.Generator) -> LearningTask:
    """Treat each row as a pattern for a Hopfield net. The metric is exact recall from noisy copies."""
    network = learnable(
        options.start or _empty_memory(table, options), "hebb", rate=options.rate, seed=options.seed
    )
    label = options.label or None
    fields, _ = match_fields(network, table, label)
    codes, _ = encode_fields(network, fields)
    codes = codes[: table.test_start]
    step = network.layers[0].activation if isinstance(network.layers[0], Recurrent) else None
    assert isinstance(step, Step)
    is_high = 2 * to_values(codes, network.input_formats) > step.high + step.low
    patterns = np.unique(np.where(is_high, 1, -1), axis=0)
    if len(patterns) > network.inputs / 4:
        note(
            f"{len(patterns):,} patterns are more than {network.inputs:,} neurons can keep apart; "
            "--rule competitive may suit."
        )
    copies, noisy = noisy_copies(rng.permutation(patterns)[:_MAX_SCORED_PATTERNS], rng)
    stored = to_codes(np.where(patterns > 0, step.high, step.low), network.input_formats)
    probes = to_codes(np.where(noisy > 0, step.high, step.low), network.input_formats)
    wanted = to_codes(np.where(copies > 0, step.high, step.low), network.output_formats)

    def recall(learner: Learner) -> float:
        return accuracy(learner.answer(probes), wanted)

    def evaluate(learner: Learner) -> Evaluation:
        return Evaluation(passed=recall(learner) > 0)

    return LearningTask(
        network, stored, np.empty((len(stored), 0), np.int64), len(stored), 0, "recall", recall, evaluate
    )


def _empty_memory(table: DataTable, options: TrainingOptions) -> Network:
    """Return a Hopfield net with no weights, and the columns that make the table's rows bipolar.

    A table of two values has them as -1 and 1. In any other, each column is split at its mean.
    """
    label = options.label
    numbers = np.concatenate([field.parse().values for field in table.fields])
    if label is None and not table.labels and len(np.unique(numbers[~np.isnan(numbers)])) > 2:
        usual = find_labels(table, None)
        label = usual[0].position if choose_task(usual)[0] == "classes" else None
    fields = pattern_fields(table, label)
    check_weight_count((len(fields), len(fields)))
    values = np.ma.masked_invalid([field.numbers()[: table.test_start] for field in fields])
    levels = pattern_levels(values.compressed())[0]
    if len(levels) == 2:
        middles = np.full(len(fields), levels.mean())
        spreads = np.full(len(fields), np.ptp(levels) / 2)
    else:
        note("There are more than two values, so each counts as above its column's mean or not.")
        middles = values.mean(axis=1).filled(0)
        spreads = values.std(axis=1).filled(0)
    labels = {
        field: Label(None, float(middle), 1 / (float(spread) or 1))
        for field, middle, spread in zip(fields, middles, spreads, strict=True)
    }
    columns = []
    for field in table.fields:
        if field in labels:
            output = labels[field]
            columns.append(Column(field.name or None, output.offset, output.scale, output.offset))
        else:
            columns.append(Column(field.name or None, ignore=True))
    # No weight can saturate, even if all the rows agree on it.
    weight_format = f"Q{values.shape[1].bit_length() + 1}.0"
    zeros = ((0,) * len(fields),) * len(fields)
    layer = Recurrent(zeros, Step(low=-1), weight_format=weight_format, steps=_RECALL_STEPS)
    input_format = "Q2.0" if len(levels) == 2 else "Q2.6"
    return Network(
        options.name, len(fields), input_format, (layer,), None, tuple(columns), tuple(labels.values())
    )


class _NeuronKind(NamedTuple):
    """`gain` scales LeCun's uniform initialisation, so that values keep their size from layer to layer."""

    activation: Activation
    output_format: str
    gain: float


_HIDDEN_KINDS = {
    "relu": _NeuronKind(Relu(), "UQ4.5", 1),
    "sigmoid": _NeuronKind(Sigmoid(1 / 16), "UQ1.8", 2),
    "tanh": _NeuronKind(Tanh(1 / 32), "Q2.7", 1),
}
_RANDOM_FEATURES = _NeuronKind(Step(low=-1), "Q2.0", 1)
_SCORES = _NeuronKind(Linear(), "Q6.6", 0.5)
_PROBABILITIES = _HIDDEN_KINDS["sigmoid"]._replace(gain=1)
_VALUES = _NeuronKind(Linear(), "Q4.8", 0.5)


def _scaled_inputs(dataset: Dataset) -> tuple[Format, tuple[Column, ...]]:
    """Return the inputs' format and columns. All but pixels are standardised, as one rate serves them all."""
    scaling = dataset.scaling
    if look_like_pixels(scaling.spans):
        return scaling.formats(_PIXEL_BITS)[0], scaling.columns(_PIXEL_BITS)
    lows, steps = scaling.units()

    def standardise(index: int) -> tuple[float, float]:
        values = lows[index] + scaling.inputs[dataset.training, index].astype(float) * steps[index]
        return standardisation(values, 3)

    return _STANDARDISED, scaling.columns_with(standardise)


def _default_hidden(rule: Rule, dataset: Dataset) -> tuple[int, ...]:
    """Choose the hidden layers' sizes, small enough for a cheap board's memory."""
    if rule == "competitive":
        units = UNITS_PER_CLASS * len(dataset.classes) if dataset.classes else CLUSTERS
        return (max(min(units, len(dataset.training) // 2), 2),)
    if rule != "backprop":
        return ()
    inputs, outputs = dataset.sizes(())
    quarter = 4 * ceil((inputs + outputs) / 16)  # Rounded up to a multiple of 4.
    return (max(min(quarter, 32), 12, min(outputs, 64)),)


def _random_layers(
    rule: Rule, sizes: Sequence[int], activation: str, rng: np.random.Generator, *, classes: bool
) -> list[Layer]:
    """Draw the layers of a multilayer perceptron. `sizes` counts its inputs and each layer's neurons.

    Under the perceptron and delta rules, hidden layers are step neurons that keep their random weights.
    """
    hidden = _HIDDEN_KINDS[activation] if rule == "backprop" else _RANDOM_FEATURES
    last = _SCORES if rule == "perceptron" else _VALUES
    if rule == "backprop" and classes:
        last = _PROBABILITIES
    kinds = [hidden] * (len(sizes) - 2) + [last]
    layers: list[Layer] = []
    for kind, (inputs, neurons) in zip(kinds, pairwise(sizes), strict=True):
        weights = rng.uniform(-1, 1, (neurons, inputs)) * kind.gain * np.sqrt(3 / inputs)
        bias = rng.uniform(-1, 1, neurons)
        if kind is _PROBABILITIES:  # Each class starts at a probability of 1 / neurons.
            bias[:] = -np.log(neurons - 1)
        elif kind is not _RANDOM_FEATURES:
            bias[:] = 0
        stored = str(_WEIGHT_FORMAT)
        layers.append(
            Dense(_rounded(weights), kind.activation, _rounded(bias), kind.output_format, stored, stored)
        )
    if classes:
        layers.append(Winner())
    return layers


def _random_centres(rows: Array, input_format: Format, units: int, rng: np.random.Generator) -> list[Layer]:
    """Draw a competitive network, given `rows` of codes in the format `input_format`.

    The centres start on rows that lie far apart, so that none is out of every sample's reach.
    """
    centres = kmeans_seeds(to_values(rows, [input_format]).astype(np.float32), units, rng)
    integer_bits = frexp(rows.shape[1] * 4.0**input_format.integer_bits)[1]
    distances = Format(False, integer_bits, _DISTANCE_BITS - integer_bits)
    weights: Any = np.resize(centres, (max(len(centres), 2), rows.shape[1]))
    return [Distance(weights, Linear(), None, str(distances), str(input_format)), Winner(lowest=True)]


def _rounded(values: Array) -> Any:
    return to_values(to_codes(values, [_WEIGHT_FORMAT]), [_WEIGHT_FORMAT])
