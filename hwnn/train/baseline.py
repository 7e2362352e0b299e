"""Whether answers are better than a constant, by more than luck would make them.

A gain counts if it is over two standard errors. Few rows cannot show that, so a large gain always counts.
Where many rows amount to few trials, a few lucky ones give a large gain, so it must be a near-perfect score.
"""

import numpy as np

from hwnn.train.dependence import Values, effective_rows
from hwnn.train.splitting import Numbers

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
