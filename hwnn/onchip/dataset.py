"""A table's rows as patterns, for a Hopfield net to store by Hebb's rule.

A table as samples for a learning core, with the network that starts on them and a way to score it.
"""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from hwnn.data import Table, note
from hwnn.data.cells import match_words
from hwnn.errors import HwnnError
from hwnn.model import Learner, Prediction, encode_fields, to_codes, to_values
from hwnn.model.encoding import match_fields
from hwnn.model.learnable import learnable
from hwnn.model.rounding import Array
from hwnn.onchip.initialisation import random_centres, random_layers, scaled_inputs, usual_hidden
from hwnn.spec import Column, Format, Label, Network, Recurrent, Step, Winner
from hwnn.spec.encoding import offsets_and_scales
from hwnn.spec.learning import Rule
from hwnn.train.class_weights import with_class_weights
from hwnn.train.columns import LabelChoice, choose_task, find_labels
from hwnn.train.dataset import Dataset, prepare
from hwnn.train.evaluation import Evaluation, evaluate_answers
from hwnn.train.hopfield import noisy_copies, pattern_fields, pattern_levels
from hwnn.train.model_selection import check_size
from hwnn.train.partial_networks import encoded, naming_layers
from hwnn.train.rules.catalogue import choose_label
from hwnn.train.rules.updates import one_hot
from hwnn.train.scaling import Rows

_TYPICAL_ROWS = 2000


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


@dataclass(frozen=True)
class OnchipDataset:
    """`inputs` and `targets` are the codes of an epoch's samples, in which rows of rare classes repeat.

    `score` gives a learner's `figure`, and `evaluate` its scores by class or label and its verdict.
    `finish` makes the network to save out of the one that has learned.
    """

    network: Network
    inputs: Array
    targets: Array
    training_rows: int
    held_out_rows: int
    figure: str
    score: Callable[[Learner], float]
    evaluate: Callable[[Learner], Evaluation]
    finish: Callable[[Network], Network] = lambda network: network
    notes: tuple[str, ...] = ()


def table_lesson(table: Table, wishes: TrainingOptions, rng: np.random.Generator) -> OnchipDataset:
    """The rows are split as in `fit`, so a network from there with the same seed never saw those held out."""
    dataset, network, codes = (_resumed if wishes.start else _begun)(table, wishes, rng)
    rows = dataset.oversampled(dataset.training)
    training, scored = codes[rows], codes[dataset.scored]
    typical = training[:: -(-len(training) // _TYPICAL_ROWS)]
    scores = None if wishes.start else (0.0, 1.0)
    chosen = learnable(
        network, wishes.rule, rate=wishes.rate, targets=scores, inputs=typical, seed=wishes.seed
    )
    lesson = partial(
        OnchipDataset,
        chosen,
        training,
        training_rows=len(dataset.training),
        held_out_rows=len(dataset.held_out),
    )
    if wishes.rule == "competitive":
        none = np.empty((len(training), 0), np.int64)
        if not dataset.classes:
            distance = partial(_distance, network.input_formats, scored)

            def evaluate_clusters(learner: Learner) -> Evaluation:
                return Evaluation(passed=bool(np.ptp(_winners(learner, scored))), split=dataset.split_kind)

            return lesson(none, figure="distance", score=distance, evaluate=evaluate_clusters)
        naming = _Naming(dataset, training, scored)
        return lesson(
            none, figure="accuracy", score=naming.score, evaluate=naming.evaluate, finish=naming.finish
        )
    truth = _truth(dataset, network)
    offsets, scales = offsets_and_scales(network.data_labels)
    targets = to_codes((truth[rows] - offsets) * scales, chosen.output_formats)
    is_choice = bool(network.classes or wishes.rule == "perceptron" or isinstance(chosen.layers[-1], Winner))

    def score(learner: Learner) -> float:
        errors = Prediction(chosen, learner.answer(scored)).values - truth[dataset.scored]
        return float((errors == 0).all(axis=1).mean() if is_choice else np.sqrt(np.mean(errors**2)))

    # The network may have more classes than the table, in another order.
    judged = dataclasses.replace(dataset, truth=truth, classes=network.classes)

    def evaluate(learner: Learner) -> Evaluation:
        return evaluate_answers(judged, Prediction(chosen, learner.answer(scored)).values)

    return lesson(targets, figure="accuracy" if is_choice else "rmse", score=score, evaluate=evaluate)


def _begun(table: Table, wishes: TrainingOptions, rng: np.random.Generator) -> tuple[Dataset, Network, Array]:
    rule = wishes.rule
    dataset = prepare(table, choose_label(rule, table, wishes.label, wishes.task), wishes.task, rng)
    if rule == "perceptron" and not dataset.classes:
        raise HwnnError("the perceptron rule learns classes; use --task classes, or --rule delta for values")
    dataset = with_class_weights(dataset, wishes.seed)
    hidden = usual_hidden(rule, dataset) if wishes.hidden is None else wishes.hidden
    check_size(dataset.sizes(hidden))
    stored, columns = scaled_inputs(dataset)
    inputs = dataset.inputs.shape[1]
    codes = encoded(dataset.fields, columns, [stored] * inputs)
    network = partial(Network, wishes.name, inputs, str(stored), columns=columns)
    if rule == "competitive":
        rows = codes[rng.permutation(dataset.oversampled(dataset.training))[:_TYPICAL_ROWS]]
        return dataset, network(tuple(random_centres(rows, stored, hidden[0], rng))), codes
    layers = random_layers(rule, dataset.sizes(hidden), wishes.activation, rng, classes=bool(dataset.classes))
    return dataset, network(tuple(layers), classes=dataset.classes, labels=dataset.labels), codes


def _resumed(
    table: Table, wishes: TrainingOptions, rng: np.random.Generator
) -> tuple[Dataset, Network, Array]:
    network, given = wishes.start, wishes.label
    assert network
    fields, labels = match_fields(network, table, given or None)
    if wishes.rule == "competitive" and not labels and given is None:
        # A board's network has lost the layers that name its winner, and with them its label's name.
        known = {column.name for column in network.data_columns}
        spare = [each for each in table.fields if each not in fields and each.name not in known]
        labels = spare if len(spare) == 1 and choose_task(spare)[0] == "classes" else []
    label: LabelChoice = None if table.labels and not given else [each.position for each in labels] or False
    if label is False and wishes.rule != "competitive":
        raise HwnnError(f"it has no labels for {network.name} to learn; add them, or name them with --label")
    task = "classes" if network.classes else None if wishes.rule == "competitive" else "values"
    dataset = prepare(table, False if given is False else label, task, rng)
    if len(dataset.held_out):
        note(
            f"If {network.name} has learned this data before, give the same --seed to hold out the same rows."
        )
    return with_class_weights(dataset, wishes.seed), network, encode_fields(network, fields)[0]


def _truth(dataset: Dataset, network: Network) -> Array:
    """What the `network` should answer for each row. It may number the classes in another way."""
    if not dataset.classes:
        if dataset.truth.shape[1] != network.outputs:
            raise HwnnError(f"{network.name} needs {network.outputs} column(s) of labels; check --label")
        return dataset.truth
    numbers = match_words(dataset.classes, network.classes or ())
    if -1 in numbers:
        name = dataset.classes[numbers.index(-1)]
        raise HwnnError(f"{name!r:.40} is not a class of {network.name}; correct it, or leave out --start")
    return np.array(numbers, float).take(np.nan_to_num(dataset.truth).astype(int))


def _winners(learner: Learner, codes: Array) -> Rows:
    answers = learner.answer(codes)
    return answers[:, 0] if answers.shape[1] == 1 else answers.argmax(axis=1)


def _distance(formats: Sequence[Format], codes: Array, learner: Learner) -> float:
    layer = learner.layers[0]
    centres = (layer.weights * layer.weight_step).astype(float)[_winners(learner, codes)]
    return float(np.linalg.norm(to_values(codes, formats) - centres, axis=1).mean())


class _Naming:
    """Labels move no centre. Each unit is then named by the commonest class of the rows that it wins."""

    def __init__(self, dataset: Dataset, training: Array, scored: Array) -> None:
        self._dataset, self._training, self._scored = dataset, training, scored

    def _names(self, learner: Learner) -> Rows:
        dataset = self._dataset
        votes = np.zeros((len(learner.layers[0].bias), len(dataset.classes or ())), int)
        classes = dataset.class_numbers[dataset.oversampled(dataset.training)]
        np.add.at(votes, (_winners(learner, self._training), classes), 1)
        return np.asarray(votes.argmax(axis=1))

    def _answers(self, learner: Learner) -> Array:
        return self._names(learner)[_winners(learner, self._scored)][:, None].astype(float)

    def score(self, learner: Learner) -> float:
        return self._dataset.score(self._answers(learner), self._dataset.scored)

    def evaluate(self, learner: Learner) -> Evaluation:
        return evaluate_answers(self._dataset, self._answers(learner))

    def finish(self, network: Network) -> Network:
        dataset, names = self._dataset, self._names(Learner(network))
        layers = network.layers[0], *naming_layers(one_hot(names, len(dataset.classes or ())))
        return replace(network, layers=layers, classes=dataset.classes, labels=dataset.labels, learning=None)


_RECALL_STEPS = 4
_MOST_SCORED = 500


def pattern_lesson(table: Table, wishes: TrainingOptions, rng: np.random.Generator) -> OnchipDataset:
    """The figure is the share of patterns that are recalled exactly after a tenth of their bits flip."""
    network = learnable(
        wishes.start or _empty_memory(table, wishes), "hebb", rate=wishes.rate, seed=wishes.seed
    )
    label = wishes.label or None
    codes = encode_fields(network, match_fields(network, table, label)[0])[0][: table.test_start]
    step = network.layers[0].activation if isinstance(network.layers[0], Recurrent) else None
    assert isinstance(step, Step)
    is_high = 2 * to_values(codes, network.input_formats) > step.high + step.low
    patterns = np.unique(np.where(is_high, 1, -1), axis=0)
    if len(patterns) > network.inputs / 4:
        note(
            f"{len(patterns):,} patterns are more than {network.inputs:,} neurons can keep apart; "
            "--rule competitive may suit."
        )
    probes, noisy = noisy_copies(rng.permutation(patterns)[:_MOST_SCORED], rng)
    stored, given = (
        to_codes(np.where(each > 0, step.high, step.low), network.input_formats) for each in (patterns, noisy)
    )
    wanted = to_codes(np.where(probes > 0, step.high, step.low), network.output_formats)

    def recall(learner: Learner) -> float:
        return float((learner.answer(given) == wanted).all(axis=1).mean())

    def evaluate(learner: Learner) -> Evaluation:
        return Evaluation(passed=recall(learner) > 0)

    return OnchipDataset(
        network, stored, np.empty((len(stored), 0), np.int64), len(stored), 0, "recall", recall, evaluate
    )


def _empty_memory(table: Table, wishes: TrainingOptions) -> Network:
    """A table of two values has them as -1 and 1. In any other, each column is split at its mean."""
    label, numbers = wishes.label, np.concatenate([field.parse()[0] for field in table.fields])
    if label is None and not table.labels and len(np.unique(numbers[~np.isnan(numbers)])) > 2:
        usual = find_labels(table, None)
        label = usual[0].position if choose_task(usual)[0] == "classes" else None
    fields = pattern_fields(table, label)
    check_size((len(fields), len(fields)))
    values = np.ma.masked_invalid([field.numbers()[: table.test_start] for field in fields])
    levels = pattern_levels(values.compressed())[0]
    if len(levels) == 2:
        middles, spreads = np.full(len(fields), levels.mean()), np.full(len(fields), np.ptp(levels) / 2)
    else:
        note("There are more than two values, so each counts as above its column's mean or not.")
        middles, spreads = (each.filled(0) for each in (values.mean(axis=1), values.std(axis=1)))
    labels = {
        field: Label(None, float(middle), 1 / (float(spread) or 1))
        for field, middle, spread in zip(fields, middles, spreads, strict=True)
    }
    columns = tuple(
        Column(field.name or None, each.offset, each.scale, each.offset)
        if (each := labels.get(field))
        else Column(field.name or None, ignore=True)
        for field in table.fields
    )
    # No weight can saturate, even if all the rows agree on it.
    weight_format = f"Q{values.shape[1].bit_length() + 1}.0"
    zeros = ((0,) * len(fields),) * len(fields)
    layer = Recurrent(zeros, Step(low=-1), weight_format=weight_format, steps=_RECALL_STEPS)
    stored = "Q2.0" if len(levels) == 2 else "Q2.6"
    return Network(wishes.name, len(fields), stored, (layer,), None, columns, tuple(labels.values()))
