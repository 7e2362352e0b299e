"""How a finished network did: on which rows, by class or by label, and whether it beats a constant."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hwnn.model.scores import LabelError, Recall, class_scores, label_scores, score_table
from hwnn.train.baseline import classes_beat_constant, values_beat_constant
from hwnn.train.dependence import lag_correlation
from hwnn.train.problem import Problem
from hwnn.train.splitting import Kind, Mask

# A log's rows count as independent if its mistakes are correlated less than this with the row before.
_SCATTERED = 0.2
_HELD_OUT = {
    "random": "held out at random",
    "time": "held out by time",
    "group": "held out in whole groups",
    "given": "held out as the data's test rows",
}


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """What the results of `fit` and `learn` share.

    `passed` is False if the network is no better than a constant; it is then not saved, and the result is
    false. `split` says how rows were held out: "random", "time", "group", "given", or None if none were.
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
        if not self.passed:
            lines += ["", f"FAIL: on the {rows} rows, the network is no better than a constant answer."]
            lines.append("Any gain could be luck. Check the label, or give more data or other inputs.")
        elif self.unlearned:
            names = ", ".join(f"{name!r:.40}" for name in self.unlearned)
            lines.append(f"Not learned: {names:.200}.")
        return lines


def _class_trials(problem: Problem, right: Mask) -> int:
    """How many independent trials the scored rows are, given which of them were answered `right`."""
    rows = problem.scored
    if problem.splitter.times is not None:
        in_order = right[problem.splitter.order(rows)]
        if not right.all() and lag_correlation(in_order.astype(float)) < _SCATTERED:
            return len(rows)
    return problem.splitter.independent_rows(rows, problem.class_numbers)


def evaluate_answers(problem: Problem, answers: NDArray[np.float64]) -> Evaluation:
    """The evaluation of `answers` to the scored rows, which are in the form of the problem's `truth`."""
    rows = problem.scored
    split = problem.split_kind
    if problem.judge:
        gain = problem.score(answers, rows) - problem.baseline(rows)
        is_better = gain < 0 if problem.judge.figure == "distance" else gain > 0
        return Evaluation(passed=is_better and bool(np.ptp(answers)), split=split)
    truth = problem.truth[rows]
    if problem.classes:
        trials = _class_trials(problem, answers[:, 0] == truth[:, 0])
        passed = classes_beat_constant(answers[:, 0].astype(np.intp), truth[:, 0].astype(np.intp), trials)
        per_class = class_scores(answers, truth, problem.classes)
        missed = tuple(name for name, score in per_class.items() if score.recall == 0)
        few = trials if 2 * trials <= len(rows) else None
        return Evaluation(passed=passed, split=split, per_class=per_class, unlearned=missed, trials=few)
    means = problem.truth[problem.training].mean(axis=0)
    splitter = problem.splitter
    order = splitter.order(rows)
    independent = (
        splitter.independent_rows(rows, problem.class_numbers) if splitter.kind == "random" else None
    )
    learned = values_beat_constant(answers[order], truth[order], means, independent)
    per_label = label_scores(answers, truth, problem.labels, means)
    missed = tuple(
        name for name, beats in zip(per_label, learned, strict=True) if not beats and per_label[name].rmse
    )
    return Evaluation(passed=bool(learned.any()), split=split, per_label=per_label, unlearned=missed)
