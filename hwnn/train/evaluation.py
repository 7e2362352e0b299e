"""How a finished network did: on which rows, by class or by label, and whether it beats a constant.

Whether answers are better than a constant, by more than luck would make them.

A gain counts if it is over two standard errors. Few rows cannot show that, so a large gain always counts.
Where many rows amount to few trials, a few lucky ones give a large gain, so it must be a near-perfect score.

What the reports of training, importing and learning have in common.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hwnn._util.text import aligned
from hwnn.model.metrics import LabelError, Recall, class_scores, label_scores, score_table
from hwnn.spec import Network, Neurons
from hwnn.spec.formats import format_summary
from hwnn.train.dataset import Dataset
from hwnn.train.splitting import (
    Kind,
    Mask,
    Numbers,
    Values,
    classes_may_be_drift,
    effective_rows,
    lag_correlation,
)

_STANDARD_ERRORS = 2
# Gains that always count: in the share of right answers, and as a share of the constant's squared error.
_LARGE_GAIN, _LARGE_ERROR_SHARE = 0.2, 0.1
_NEAR_PERFECT = 0.9
# The share of the training mean's squared error that is allowed where the label stands still.
_NEAR_PERFECT_ERROR_SHARE = 0.01
# Any two smooth trends correlate almost perfectly, and amount to fewer independent rows than this.
_LEAST_EFFECTIVE_ROWS = 6


def classes_beat_constant(answers: Numbers, truth: Numbers, trials: int) -> bool:
    """Whether the accuracy, or the classes' mean recall, beats answers that ignore the inputs.

    The rows amount to so many independent `trials`. Mean recall credits a rare class that costs accuracy.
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
    # Answers that ignore the inputs find each class as often as they name it.
    rates = np.bincount(answers, minlength=len(counts))[present] / len(truth)
    recalls = np.bincount(truth, right, len(counts))[present] / counts[present]
    variances = rates * (1 - rates) / (counts[present] * trials / len(truth))
    if recalls.mean() >= _NEAR_PERFECT:
        return True
    return _is_gain((recalls - rates).mean(), variances.mean() / present.sum(), large)


def values_beat_constant(answers: Values, truth: Values, training_mean: float, trials: int | None) -> bool:
    """Whether one label's answers beat the best constant for these rows, which is the rows' own mean.

    With `trials` None, the rows are in order and may depend on their neighbours, as in a log. The answers
    must then correlate with the truth too. A label that is constant on these rows is compared with the
    `training_mean` instead.
    """
    errors = np.square(truth - answers)
    baselines = np.square(truth - truth.mean())
    if not np.ptp(truth):
        stale_baseline = np.square(truth - training_mean).mean()
        return bool(errors.mean() < _NEAR_PERFECT_ERROR_SHARE * stale_baseline)
    if trials is None:
        if errors.mean() < baselines.mean() and _follows(answers, truth):
            return True
        trials = effective_rows(answers, truth)
        if 2 * trials <= len(truth):
            return False
    gains = (baselines - errors) / baselines.mean()
    return _is_gain(gains.mean(), np.square(gains).mean() / trials, _LARGE_ERROR_SHARE)


def _follows(answers: Values, truth: Values) -> bool:
    """Whether two series correlate by more than luck, in their levels or in their steps.

    Unrelated random walks often correlate in their levels, which amount to few trials, but not in steps.
    """
    scores = _fisher_z(answers, truth), _fisher_z(np.diff(answers), np.diff(truth))
    return max(scores) > _STANDARD_ERRORS


def _fisher_z(first: Values, second: Values) -> float:
    """The correlation of two series, in standard errors."""
    rows = effective_rows(first, second)
    if rows < _LEAST_EFFECTIVE_ROWS or not (np.ptp(first) and np.ptp(second)):
        return 0
    correlation = np.corrcoef(first, second)[0, 1].clip(-0.999999, 0.999999)
    return float(np.arctanh(correlation) * np.sqrt(rows - 3))


def _is_gain(gain: float, variance: float, large: float) -> bool:
    return bool(gain > min(_STANDARD_ERRORS * np.sqrt(variance), large) + 1e-12)


class Metric(NamedTuple):
    """A measure of how good a network is at its `task`. `baseline` names what it is compared with."""

    task: str
    title: str
    baseline: str
    is_share: bool

    def show(self, value: float) -> str:
        return format(value, ".2%" if self.is_share else ".4g")

    def table(self, title: str, reference: str, *values: Any) -> list[str]:
        """The `values` of a `reference` model, of the network, and of the baseline."""
        rows = [("", reference, "fixed point", self.baseline), (title, *map(self.show, values))]
        return aligned(rows, left=1)


FIGURES = {
    "accuracy": Metric("classes", "accuracy", "commonest class", True),
    "rmse": Metric("values", "RMSE", "the mean", False),
    "distance": Metric("clusters", "mean distance", "one centre", False),
    "reward": Metric("actions", "mean reward", "one action", False),
    "recall": Metric("patterns", "recall", "no network", True),
}


def neuron_layers(network: Network) -> list[Neurons]:
    return [layer for layer in network.layers if isinstance(layer, Neurons)]


def nonzero_weights(network: Network) -> int:
    return sum(int(np.count_nonzero(layer.weight_codes)) for layer in neuron_layers(network))


def name_and_shape(network: Network) -> str:
    sizes = [network.inputs, *(len(layer.weights) for layer in neuron_layers(network))]
    return f"{network.name}: {shape(sizes)}"


def heading(network: Network, task: str) -> str:
    predicts = f"{len(network.classes)} {task}" if network.classes else task
    return f"{name_and_shape(network)}, {nonzero_weights(network):,} non-zero weights, predicts {predicts}"


def format_rows(network: Network) -> list[tuple[str, str, str]]:
    """For the inputs and each layer of neurons: its name, and the formats of its weights and its values."""
    return [("inputs", "", format_summary(network.input_formats))] + [
        (
            f"layer {index} ({each.activation.kind})",
            str(each.weight_format),
            format_summary(each.output_formats),
        )
        for index, each in enumerate(network.layers)
        if isinstance(each, Neurons)
    ]


def shape(sizes: Sequence[int]) -> str:
    return "-".join(map(str, sizes))


# A log's rows count as independent if its mistakes are correlated less than this with the row before.
_SCATTERED = 0.2
_LEAST_UNUSUAL_ROWS, _LEAST_UNUSUAL_SHARE = 10, 0.05
_HELD_OUT = {
    "random": "held out at random",
    "time": "held out by time",
    "group": "held out in whole groups",
    "given": "held out as the data's test rows",
}


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """What the results of `fit` and `learn` share.

    `passed` is False if the network is no better than a constant, for any of its labels; it is then not
    saved, and the result is false. `may_be_drift` says that it failed because a log's classes differ no
    more than its inputs drift.
    `split` says how rows were held out: "random", "time", "group", "given", or None if none were.
    `per_class` and `per_label` have the scores by name. `unlearned` names the classes that were never found,
    or the labels that are no better than their mean. `notes` say what was left out, filled in or assumed.
    `trials` is how many independent answers a classifier's scored rows amount to, if that is half or fewer.
    """

    passed: bool = True
    split: Kind | None = None
    per_class: dict[str, Recall] = field(default_factory=dict, repr=False)
    per_label: dict[str, LabelError] = field(default_factory=dict, repr=False)
    notes: tuple[str, ...] = ()
    unlearned: tuple[str, ...] = ()
    trials: int | None = None
    may_be_drift: bool = False

    def __bool__(self) -> bool:
        return self.passed

    def _held_out(self, rows: int) -> str:
        return f"{rows:,} {_HELD_OUT[self.split]}" if self.split else "none could be spared to hold out"

    def _breakdown(self) -> list[str]:
        """The lines that follow the overall score."""
        rows = "held-out" if self.split else "training"
        lines = score_table(self.per_class, self.per_label)
        if lines:
            lines = ["", f"On the {rows} rows:", *lines]
        if self.trials:
            lines.append(
                f"These rows are much alike: the scores are as uncertain as on {self.trials:,} row(s)."
            )
        names = ", ".join(f"{name!r:.40}" for name in self.unlearned)
        failure = f"FAIL: on the {rows} rows, the network is no better than a constant answer"
        if self.passed:
            if self.unlearned:
                lines.append(f"Not learned: {names:.200}.")
        elif self.may_be_drift:
            lines += [
                "",
                "FAIL: the inputs drift, and change no more when the class does than at other times.",
            ]
            lines.append("The score could come from drift alone. Record each class at least twice, in turns.")
        elif 0 < len(self.unlearned) < len(self.per_label):
            lines += ["", f"{failure} for {names:.200}."]
            lines.append("Leave out each such label, or give more data or other inputs.")
        else:
            lines += ["", f"{failure}."]
            lines.append("Any gain could be luck. Check the label, or give more data or other inputs.")
        return lines


def _class_trials(dataset: Dataset, right: Mask) -> int:
    """How many independent trials the scored rows are, given which of them were answered `right`."""
    rows = dataset.scored
    if dataset.splitter.times is not None:
        in_order = right[dataset.splitter.order(rows)]
        if not right.all() and lag_correlation(in_order.astype(float)) < _SCATTERED:
            return len(rows)
    return dataset.splitter.independent_rows(rows, dataset.class_numbers)


def evaluate_answers(dataset: Dataset, answers: Values) -> Evaluation:
    """The evaluation of `answers` to the scored rows, which are in the form of the problem's `truth`."""
    rows = dataset.scored
    if dataset.judge:
        gain = dataset.score(answers, rows) - dataset.baseline(rows)
        is_better = gain < 0 if dataset.judge.figure == "distance" else gain > 0
        return Evaluation(passed=is_better and bool(np.ptp(answers)), split=dataset.split_kind)
    return _evaluate_classes(dataset, answers) if dataset.classes else _evaluate_values(dataset, answers)


def _evaluate_classes(dataset: Dataset, answers: Values) -> Evaluation:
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


def _may_be_drift(dataset: Dataset) -> bool:
    rows = np.union1d(dataset.training, dataset.held_out)
    rows = rows[dataset.splitter.order(rows)]
    return classes_may_be_drift(dataset.inputs[rows], dataset.class_numbers[rows])


def _evaluate_values(dataset: Dataset, answers: Values) -> Evaluation:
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
    missed = tuple(name for name in learned if unusual_rows[name] and not learned[name])
    # A label that leaves its usual value in only a few rows cannot show a gain, and fails no other.
    least = min(_LEAST_UNUSUAL_ROWS, _LEAST_UNUSUAL_SHARE * len(truth))
    passed = any(learned.values()) and all(unusual_rows[name] < least for name in missed)
    return Evaluation(passed=passed, split=dataset.split_kind, per_label=per_label, unlearned=missed)


def _value_trials(dataset: Dataset, errors: Values) -> int | None:
    """How many independent trials the scored rows are, or None if each may depend on those before it."""
    may_be_log = dataset.has_test_rows and lag_correlation(errors) > _SCATTERED
    if may_be_log or dataset.splitter.kind != "random":
        return None
    return dataset.splitter.independent_rows(dataset.scored, dataset.class_numbers)
