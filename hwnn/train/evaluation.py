"""Evaluating a finished network: is it significantly better than a constant answer?

A gain counts if it exceeds two standard errors. Few rows cannot show that, so a large gain also counts. But
where many rows amount to few independent trials, luck can give a large gain, and the score must be nearly
perfect instead. The scores by class and by label come from `hwnn.model.metrics`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hwnn._util.text import aligned
from hwnn.model.metrics import LabelError, Recall, class_scores, label_scores, score_table
from hwnn.spec import Lif, Network, Neurons, Scale, TensorType
from hwnn.spec.formats import format_summary
from hwnn.train.arrays import Indices, Mask, Reals
from hwnn.train.dataset import LabelledRows
from hwnn.train.dependence import classes_may_be_drift, effective_rows, lag_correlation
from hwnn.train.splitting import SplitKind

_STANDARD_ERRORS = 2
# Large gains: in the share of right answers, and as a share of the constant's squared error.
_LARGE_GAIN = 0.2
_LARGE_ERROR_SHARE = 0.1
_NEAR_PERFECT_RECALL = 0.9
# Where a label is constant on the scored rows, this share of the training mean's squared error is allowed.
_NEAR_PERFECT_ERROR_SHARE = 0.01
# Any two smooth trends correlate almost perfectly, and amount to fewer independent rows than this.
_MIN_EFFECTIVE_ROWS = 6
# A log's rows count as independent if the autocorrelation of the mistakes is below this.
_MAX_INDEPENDENT_CORRELATION = 0.2
# A label cannot show a gain if it leaves its median in fewer rows than both of these.
_MIN_UNUSUAL_ROWS = 10
_MIN_UNUSUAL_SHARE = 0.05

_SPLIT_PHRASES = {
    "random": "held out at random",
    "time": "held out by time",
    "group": "held out in whole groups",
    "given": "held out as the data's test rows",
}


class Metric(NamedTuple):
    """How a report presents one kind of score.

    Attributes
    ----------
    task : str
        What the network predicts.
    title, baseline : str
        The names of the score, and of the trivial answer that it is compared with.
    is_share : bool
        Whether it is shown as a percentage.
    """

    task: str
    title: str
    baseline: str
    is_share: bool

    def show(self, value: float) -> str:
        """Return a score as text."""
        return format(value, ".2%" if self.is_share else ".4g")

    def table(self, title: str, reference: str, *values: Any) -> list[str]:
        """Return a table of three scores: of the model named `reference`, the network, and the baseline."""
        rows = [("", reference, "fixed point", self.baseline), (title, *map(self.show, values))]
        return aligned(rows, left=1)


# By the name of the result's attribute that holds the score.
METRICS = {
    "accuracy": Metric("classes", "accuracy", "commonest class", True),
    "rmse": Metric("values", "RMSE", "the mean", False),
    "distance": Metric("clusters", "mean distance", "one centre", False),
    "reward": Metric("actions", "mean reward", "one action", False),
    "reconstruction_error": Metric("anomalies", "reconstruction error", "a constant", False),
    "recall": Metric("patterns", "recall", "no network", True),
    "selectivity": Metric("spike patterns", "selectivity", "no pattern", True),
}


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The base of the results of `fit` and `learn`. `bool()` of it is `passed`.

    Attributes
    ----------
    passed : bool
        False if the network is no better than a constant, for any one of its labels. It is then not saved.
    split : {"random", "time", "group", "given"} or None
        How rows were held out, or None if none were.
    per_class : dict of str to Recall
        The scores of each class, by name.
    per_label : dict of str to LabelError
        The scores of each label, by name.
    notes : tuple of str
        What was left out, filled in or assumed.
    unlearned : tuple of str
        The classes that were never found, or the labels that are no better than their mean.
    trials : int or None
        The effective sample size of a classifier's scored rows, if that is half their number or less.
    may_be_drift : bool
        Whether it failed because a log's classes differ no more than its inputs drift.
    """

    passed: bool = True
    split: SplitKind | None = None
    per_class: dict[str, Recall] = field(default_factory=dict, repr=False)
    per_label: dict[str, LabelError] = field(default_factory=dict, repr=False)
    notes: tuple[str, ...] = ()
    unlearned: tuple[str, ...] = ()
    trials: int | None = None
    may_be_drift: bool = False

    def __bool__(self) -> bool:
        return self.passed

    def _held_out_phrase(self, rows: int) -> str:
        return f"{rows:,} {_SPLIT_PHRASES[self.split]}" if self.split else "none could be spared to hold out"

    def _breakdown(self) -> list[str]:
        """Return the lines of a report that follow the overall score."""
        rows = "held-out" if self.split else "training"
        lines = score_table(self.per_class, self.per_label)
        if lines:
            lines = ["", f"On the {rows} rows:", *lines]
        if self.trials:
            lines.append(
                f"These rows are much alike: the scores are as uncertain as on {self.trials:,} row(s)."
            )
        names = ", ".join(f"{name!r:.40}" for name in self.unlearned)
        if self.passed:
            return [*lines, f"Not learned: {names:.200}."] if self.unlearned else lines
        failure = f"on the {rows} rows, the network is no better than a constant answer"
        if self.may_be_drift:
            failure = "the inputs drift, and change no more when the class does than at other times"
            advice = "The score could come from drift alone. Record each class at least twice, in turns."
        elif 0 < len(self.unlearned) < len(self.per_label):
            failure += f" for {names:.200}"
            advice = "Leave out each such label, or give more data or other inputs."
        else:
            advice = "Any gain could be luck. Check the label, or give more data or other inputs."
        return [*lines, "", f"FAIL: {failure}.", advice]


def evaluate_answers(dataset: LabelledRows, answers: Reals) -> Evaluation:
    """Evaluate `answers` to the data set's scored rows. They have the form of its `truth`."""
    if dataset.metric:
        gain = dataset.score(answers, dataset.scored) - dataset.baseline(dataset.scored)
        is_better = gain > 0 if dataset.metric.name == "reward" else gain < 0
        return Evaluation(passed=is_better and bool(np.ptp(answers)), split=dataset.split_kind)
    return _evaluate_classes(dataset, answers) if dataset.classes else _evaluate_values(dataset, answers)


def _evaluate_classes(dataset: LabelledRows, answers: Reals) -> Evaluation:
    rows = dataset.scored
    truth = dataset.class_numbers[rows]
    chosen = answers[:, 0].astype(np.intp)
    trials = _class_trials(dataset, chosen == truth)
    passed = classes_beat_constant(chosen, truth, trials)
    may_be_drift = passed and dataset.split_kind == "time" and _may_be_drift(dataset)
    per_class = class_scores(chosen, truth, dataset.classes or ())
    return Evaluation(
        passed=passed and not may_be_drift,
        split=dataset.split_kind,
        per_class=per_class,
        unlearned=tuple(name for name, score in per_class.items() if score.recall == 0),
        trials=trials if 2 * trials <= len(rows) else None,
        may_be_drift=may_be_drift,
    )


def _class_trials(dataset: LabelledRows, right: Mask) -> int:
    """Return how many independent trials the scored rows are, given which of them were answered `right`."""
    rows = dataset.scored
    if dataset.splitter.times is not None and not right.all():
        in_order = right[dataset.splitter.order(rows)]
        if lag_correlation(in_order.astype(float)) < _MAX_INDEPENDENT_CORRELATION:
            return len(rows)
    return dataset.splitter.independent_rows(rows, dataset.class_numbers)


def _may_be_drift(dataset: LabelledRows) -> bool:
    rows = np.union1d(dataset.training, dataset.held_out)
    rows = rows[dataset.splitter.order(rows)]
    return classes_may_be_drift(dataset.inputs[rows], dataset.class_numbers[rows])


def _evaluate_values(dataset: LabelledRows, answers: Reals) -> Evaluation:
    truth = dataset.truth[dataset.scored]
    means = truth.mean(axis=0).clip(truth.min(axis=0), truth.max(axis=0))  # Exact for a constant label.
    per_label = label_scores(answers, truth, dataset.labels, means)
    unusual_rows = dict(zip(per_label, (truth != np.median(truth, axis=0)).sum(axis=0), strict=True))
    order = dataset.splitter.order(dataset.scored)
    training_means = dataset.truth[dataset.training].mean(axis=0)
    columns = zip(per_label, answers[order].T, truth[order].T, training_means, strict=True)
    learned = {
        name: values_beat_constant(given, wanted, mean, _value_trials(dataset, wanted - given))
        for name, given, wanted, mean in columns
    }
    unlearned = tuple(name for name in learned if unusual_rows[name] and not learned[name])
    # A label that cannot show a gain does not make the others fail.
    min_rows = min(_MIN_UNUSUAL_ROWS, _MIN_UNUSUAL_SHARE * len(truth))
    passed = any(learned.values()) and all(unusual_rows[name] < min_rows for name in unlearned)
    return Evaluation(passed=passed, split=dataset.split_kind, per_label=per_label, unlearned=unlearned)


def _value_trials(dataset: LabelledRows, errors: Reals) -> int | None:
    """Return how many independent trials the scored rows are, or None if they may be autocorrelated."""
    may_be_log = dataset.has_test_rows and lag_correlation(errors) > _MAX_INDEPENDENT_CORRELATION
    if may_be_log or dataset.splitter.kind != "random":
        return None
    return dataset.splitter.independent_rows(dataset.scored, dataset.class_numbers)


def classes_beat_constant(answers: Indices, truth: Indices, trials: int) -> bool:
    """Whether the accuracy, or the classes' mean recall, beats answers that ignore the inputs.

    The rows amount to `trials` independent ones. Mean recall credits a rare class that costs accuracy.
    """
    right = answers == truth
    counts = np.bincount(truth, minlength=answers.max() + 1)
    present = counts > 0
    if right.all() or present.sum() == 1:
        return bool(right.mean() > 0.5)
    commonest = counts.max() / len(truth)
    large = _LARGE_GAIN if 2 * trials > len(truth) else np.inf
    if _is_gain(right.mean() - commonest, commonest * (1 - commonest) / trials, large):
        return True
    recalls = np.bincount(truth, right, len(counts))[present] / counts[present]
    if recalls.mean() >= _NEAR_PERFECT_RECALL:
        return True
    # Answers that ignore the inputs find each class as often as they name it.
    rates = np.bincount(answers, minlength=len(counts))[present] / len(truth)
    variances = rates * (1 - rates) / (counts[present] * trials / len(truth))
    return _is_gain((recalls - rates).mean(), variances.mean() / present.sum(), large)


def values_beat_constant(answers: Reals, truth: Reals, training_mean: float, trials: int | None) -> bool:
    """Whether one label's answers beat the best constant for these rows, which is the rows' own mean.

    With `trials` None, the rows are in order and may depend on their neighbours, as in a log. Unless they
    prove mostly independent, the answers must then correlate with the truth too. A label that is constant on
    these rows is compared with the `training_mean` instead.
    """
    errors = np.square(truth - answers)
    baselines = np.square(truth - truth.mean())
    if not np.ptp(truth):
        training_baseline = np.square(truth - training_mean).mean()
        return bool(errors.mean() < _NEAR_PERFECT_ERROR_SHARE * training_baseline)
    if trials is None:
        if errors.mean() < baselines.mean() and _are_correlated(answers, truth):
            return True
        trials = effective_rows(answers, truth)
        if 2 * trials <= len(truth):
            return False
    gains = (baselines - errors) / baselines.mean()
    return _is_gain(gains.mean(), np.square(gains).mean() / trials, _LARGE_ERROR_SHARE)


def _are_correlated(answers: Reals, truth: Reals) -> bool:
    """Whether two series correlate significantly, in their levels or in their first differences.

    Unrelated random walks often correlate in their levels, which amount to few trials, but not in steps.
    """
    return max(_fisher_z(answers, truth), _fisher_z(np.diff(answers), np.diff(truth))) > _STANDARD_ERRORS


def _fisher_z(first: Reals, second: Reals) -> float:
    """Return the correlation of two series, in standard errors."""
    rows = effective_rows(first, second)
    if rows < _MIN_EFFECTIVE_ROWS or not (np.ptp(first) and np.ptp(second)):
        return 0
    correlation = np.corrcoef(first, second)[0, 1].clip(-0.999999, 0.999999)
    return float(np.arctanh(correlation) * np.sqrt(rows - 3))


def _is_gain(gain: float, variance: float, large: float) -> bool:
    """Whether `gain`, which has this `variance`, is significant or else above `large`."""
    return bool(gain > min(_STANDARD_ERRORS * np.sqrt(variance), large) + 1e-12)


def neuron_layers(network: Network) -> list[Neurons]:
    """Return the layers of `network` that are `Neurons`, in order."""
    return [layer for layer in network.layers if isinstance(layer, Neurons)]


def nonzero_weights(network: Network) -> int:
    """Count the weights in `neuron_layers` that are not zero."""
    return sum(int(np.count_nonzero(layer.weight_codes)) for layer in neuron_layers(network))


def layer_sizes(network: Network) -> list[int]:
    """Return the number of inputs, and of the outputs of each of the `neuron_layers`."""
    return [tensor.size for tensor in _neuron_tensors(network)]


def _neuron_tensors(network: Network) -> list[TensorType]:
    outputs = zip(network.layers, network.tensors[1:], strict=True)
    return [network.tensors[0], *(tensor for layer, tensor in outputs if isinstance(layer, Neurons))]


def shape(sizes: Sequence[int | str]) -> str:
    """Return layer sizes as text, such as "4-8-3"."""
    return "-".join(map(str, sizes))


def name_and_shape(network: Network) -> str:
    """Return text such as "iris: 4-8-3", or "digits: 8x8x1-6x6x4-10"."""
    # A scale layer would only repeat the shape before it.
    pairs = zip([None, *neuron_layers(network)], _neuron_tensors(network), strict=True)
    sizes = ["x".join(map(str, tensor.shape)) for layer, tensor in pairs if not isinstance(layer, Scale)]
    return f"{network.name}: {shape(sizes)}"


def heading(network: Network, task: str) -> str:
    """Return the first line of a report on `network`, which predicts `task`."""
    predicts = f"{len(network.classes)} {task}" if network.classes else task
    return f"{name_and_shape(network)}, {nonzero_weights(network):,} non-zero weights, predicts {predicts}"


def format_rows(network: Network, *, potentials: bool = False) -> list[tuple[str, str, str]]:
    """For the inputs and each layer of neurons, return its name and the formats of its weights and values.

    With `potentials`, each `Lif` layer has a row too.
    """
    rows = [("inputs", "", format_summary(network.input_formats))]
    for index, layer in enumerate(network.layers):
        if isinstance(layer, Neurons):
            name = f"layer {index} ({layer.activation.kind})"
            rows.append((name, str(layer.weight_format), format_summary(layer.output_formats)))
        elif potentials and isinstance(layer, Lif):
            rows.append((f"layer {index} (potentials)", "", layer.potential_format))
    return rows
