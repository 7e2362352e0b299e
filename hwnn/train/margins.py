"""A safety margin around a class with very few rows, whose new rows will reach past those that were seen."""

import numpy as np
from numpy.typing import NDArray

from hwnn.train.problem import Problem
from hwnn.train.scaling import Floats, Rows
from hwnn.train.splitting import Numbers

_SCARCE_ROWS = 100
# The margin reaches so many standard deviations from the class's mean score, unless that would take in more
# than this share of the other rows.
_DEVIATIONS, _FALSE_ALARMS = 4, 0.002
# An input marks a class if so many random rows would lie as close together in it with less than this chance.
_SIGNIFICANCE = 0.01


def scarce_classes(problem: Problem) -> Numbers:
    """The classes that have a weight, and too few rows to show how far they reach."""
    if problem.class_weights is None:
        return np.empty(0, np.intp)
    counts = np.bincount(problem.class_numbers[problem.training], minlength=len(problem.class_weights))
    return np.flatnonzero((problem.class_weights > 1) & (counts < _SCARCE_ROWS))


def margin_biases(
    problem: Problem, scores: Floats, truth: Numbers, false_alarms: float = _FALSE_ALARMS
) -> NDArray[np.float64]:
    """What to add to each class's score, given the `scores` and the `truth` of training rows."""
    biases = np.zeros(scores.shape[1])
    for scarce in scarce_classes(problem):
        leads = scores[:, scarce] - np.delete(scores, scarce, axis=1).max(axis=1)
        own = leads[truth == scarce]
        if len(own):
            reach = own.mean() - _DEVIATIONS * own.std() if len(own) > 2 else -np.inf
            biases[scarce] = -min(max(reach, np.quantile(leads[truth != scarce], 1 - false_alarms)), 0)
    # Of two classes, the first keeps a score of zero.
    return biases - biases[0] if len(biases) == 2 else biases


def augmented_inputs(problem: Problem, rows: Rows, rng: np.random.Generator) -> Floats | None:
    """The inputs of the oversampled `rows`, with other rows' values wherever a scarce class shows nothing.

    A few rows lie to one side in some inputs by chance, and a network would rely on that. The result is None
    if no class has inputs of both kinds.
    """
    oversampled = problem.oversampled(rows)
    inputs = problem.inputs[oversampled]
    known = problem.inputs[rows]
    is_changed = False
    for scarce in scarce_classes(problem):
        own = known[problem.class_numbers[rows] == scarce]
        share_within = ((known >= own.min(axis=0)) & (known <= own.max(axis=0))).mean(axis=0)
        marks = len(own) * share_within ** (len(own) - 1) < _SIGNIFICANCE
        if marks.any() and not marks.all():
            copies = np.flatnonzero(problem.class_numbers[oversampled] == scarce)
            inputs[np.ix_(copies, ~marks)] = rng.choice(known, len(copies))[:, ~marks]
            is_changed = True
    return inputs if is_changed else None
