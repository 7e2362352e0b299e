"""Scores of answers against labels: accuracy and RMSE, and the same by class and by label."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn._util.text import aligned
from hwnn.spec import Label

_MAX_LISTED = 30


class Recall(NamedTuple):
    """The counts of one class in a confusion matrix.

    Attributes
    ----------
    found : int
        True positives: the rows of this class that were given it.
    rows : int
        The support: all rows of this class.
    false_alarms : int
        False positives: the other rows that were given it.
    """

    found: int
    rows: int
    false_alarms: int

    @property
    def recall(self) -> float | None:
        """The share that was found, or None if there are no rows."""
        return self.found / self.rows if self.rows else None


class LabelError(NamedTuple):
    """A label's root-mean-square error, and the `baseline` error of always answering its mean."""

    rmse: float
    baseline: float

    @property
    def ratio(self) -> float:
        """The error as a share of the baseline's, or 0 for a label that never changes."""
        return self.rmse / self.baseline if self.baseline else 0


def accuracy(answers: NDArray[Any], truth: NDArray[Any]) -> float:
    """The share of rows in which every column of `answers` equals the `truth`."""
    return float((answers == truth).all(axis=1).mean())


def rmse(answers: NDArray[Any], truth: NDArray[Any]) -> float:
    """The root-mean-square error over all rows and columns."""
    return float(np.sqrt(np.mean((answers - truth) ** 2)))


def column_rmse(answers: NDArray[Any], truth: NDArray[Any]) -> NDArray[Any]:
    """The root-mean-square error of each column."""
    return np.asarray(np.sqrt(np.mean((answers - truth) ** 2, axis=0)))


def class_scores(answers: NDArray[Any], truth: NDArray[Any], names: Sequence[str]) -> dict[str, Recall]:
    """Each class's counts, by name. `answers` and `truth` are indices into `names`, or -1 for none."""
    answers = answers.ravel().astype(int)
    truth = truth.ravel().astype(int)
    right = answers == truth

    def count(classes: NDArray[Any]) -> list[int]:
        return list(np.bincount(classes[classes >= 0], minlength=len(names)).tolist())

    return dict(
        zip(names, map(Recall, count(truth[right]), count(truth), count(answers[~right])), strict=False)
    )


def label_scores(
    answers: NDArray[Any], truth: NDArray[Any], labels: Sequence[Label], means: NDArray[Any]
) -> dict[str, LabelError]:
    """Each label's error in its own units, under its name or else as y0, y1 and so on."""
    errors = column_rmse(answers, truth).tolist()
    baselines = column_rmse(means, truth).tolist()
    return {
        label.name or f"y{index}": LabelError(errors[index], baselines[index])
        for index, label in enumerate(labels)
    }


def score_table(classes: Mapping[str, Recall], labels: Mapping[str, LabelError]) -> list[str]:
    """The `score_rows` as lines of text."""
    return aligned(score_rows(classes, labels), left=1)


def score_rows(classes: Mapping[str, Recall], labels: Mapping[str, LabelError]) -> list[list[str]]:
    """A header, and a row for each class, or each of several labels. Of very many, the worst are listed."""
    if classes:
        header = ["class", "recall", "found", "false alarms"]
        worst = sorted(classes, key=lambda name: (not classes[name].rows, classes[name].recall))
        cells = {name: _class_cells(score) for name, score in classes.items()}
    elif len(labels) > 1:
        header = ["label", "RMSE", "the mean"]
        worst = sorted(labels, key=lambda name: -labels[name].ratio)
        cells = {name: [f"{score.rmse:.4g}", f"{score.baseline:.4g}"] for name, score in labels.items()}
    else:
        return []
    listed = worst[:_MAX_LISTED]
    if len(cells) > len(listed):
        header[0] += f" (worst {len(listed)} of {len(cells):,})"
    return [header, *([f"{name:.40}", *row] for name, row in cells.items() if name in listed)]


def score_facts(classes: Mapping[str, Recall], labels: Mapping[str, LabelError]) -> dict[str, Any]:
    """The same scores for --json."""
    if classes:
        return {
            "per_class": {
                name: {"recall": score.recall, **score._asdict()} for name, score in classes.items()
            }
        }
    return {"per_label": {name: score._asdict() for name, score in labels.items()}} if labels else {}


def _class_cells(score: Recall) -> list[str]:
    recall = "untested" if score.recall is None else f"{score.recall:.2%}"
    return [recall, f"{score.found:,} of {score.rows:,}", f"{score.false_alarms:,}"]
