"""How a finished network did: on which rows, by class or by label, and whether it beats a constant."""

from dataclasses import dataclass, field

import numpy as np

from hwnn.model.scores import LabelError, Recall, class_scores, label_scores, score_table
from hwnn.train.baseline import classes_beat_constant, values_beat_constant
from hwnn.train.dependence import Values, classes_may_be_drift, lag_correlation
from hwnn.train.problem import Problem
from hwnn.train.splitting import Kind, Mask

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


def _class_trials(problem: Problem, right: Mask) -> int:
    """How many independent trials the scored rows are, given which of them were answered `right`."""
    rows = problem.scored
    if problem.splitter.times is not None:
        in_order = right[problem.splitter.order(rows)]
        if not right.all() and lag_correlation(in_order.astype(float)) < _SCATTERED:
            return len(rows)
    return problem.splitter.independent_rows(rows, problem.class_numbers)


def evaluate_answers(problem: Problem, answers: Values) -> Evaluation:
    """The evaluation of `answers` to the scored rows, which are in the form of the problem's `truth`."""
    rows = problem.scored
    if problem.judge:
        gain = problem.score(answers, rows) - problem.baseline(rows)
        is_better = gain < 0 if problem.judge.figure == "distance" else gain > 0
        return Evaluation(passed=is_better and bool(np.ptp(answers)), split=problem.split_kind)
    return _evaluate_classes(problem, answers) if problem.classes else _evaluate_values(problem, answers)


def _evaluate_classes(problem: Problem, answers: Values) -> Evaluation:
    rows = problem.scored
    truth = problem.class_numbers[rows]
    chosen = answers[:, 0].astype(np.intp)
    trials = _class_trials(problem, chosen == truth)
    passed = classes_beat_constant(chosen, truth, trials)
    may_be_drift = passed and problem.split_kind == "time" and _may_be_drift(problem)
    per_class = class_scores(chosen, truth, problem.classes or ())
    return Evaluation(
        passed=passed and not may_be_drift,
        split=problem.split_kind,
        per_class=per_class,
        unlearned=tuple(name for name, score in per_class.items() if score.recall == 0),
        trials=trials if 2 * trials <= len(rows) else None,
        may_be_drift=may_be_drift,
    )


def _may_be_drift(problem: Problem) -> bool:
    rows = np.union1d(problem.training, problem.held_out)
    rows = rows[problem.splitter.order(rows)]
    return classes_may_be_drift(problem.inputs[rows], problem.class_numbers[rows])


def _evaluate_values(problem: Problem, answers: Values) -> Evaluation:
    truth = problem.truth[problem.scored]
    means = truth.mean(axis=0).clip(truth.min(axis=0), truth.max(axis=0))  # Exact for a constant label.
    per_label = label_scores(answers, truth, problem.labels, means)
    unusual_rows = dict(zip(per_label, (truth != np.median(truth, axis=0)).sum(axis=0), strict=True))
    order = problem.splitter.order(problem.scored)
    training_means = problem.truth[problem.training].mean(axis=0)
    columns = zip(per_label, answers[order].T, truth[order].T, training_means, strict=True)
    learned = {
        name: values_beat_constant(given, wanted, mean, _value_trials(problem, wanted - given))
        for name, given, wanted, mean in columns
    }
    missed = tuple(name for name in learned if unusual_rows[name] and not learned[name])
    # A label that leaves its usual value in only a few rows cannot show a gain, and fails no other.
    least = min(_LEAST_UNUSUAL_ROWS, _LEAST_UNUSUAL_SHARE * len(truth))
    passed = any(learned.values()) and all(unusual_rows[name] < least for name in missed)
    return Evaluation(passed=passed, split=problem.split_kind, per_label=per_label, unlearned=missed)


def _value_trials(problem: Problem, errors: Values) -> int | None:
    """How many independent trials the scored rows are, or None if each may depend on those before it."""
    may_be_log = problem.has_test_rows and lag_correlation(errors) > _SCATTERED
    if may_be_log or problem.splitter.kind != "random":
        return None
    return problem.splitter.independent_rows(problem.scored, problem.class_numbers)
