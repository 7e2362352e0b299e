"""Whether answers are better than a constant, by more than luck would make them.

A gain counts if it is over two standard errors. Few rows cannot show that, so a large gain always counts.
Where many rows amount to few trials, a few lucky ones give a large gain, so it must be a near-perfect score.
"""

from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from hwnn.train.dependence import lag_correlation
from hwnn.train.splitting import Numbers

_STANDARD_ERRORS = 2
# Gains that always count: in the share of right answers, and as a share of the constant's squared error.
_LARGE_GAIN, _LARGE_ERROR_SHARE = 0.2, 0.1
_NEAR_PERFECT = 0.9
_NEAR_PERFECT_ERROR_SHARE = 0.7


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


def values_beat_constant(
    answers: NDArray[np.float64],
    truth: NDArray[np.float64],
    means: NDArray[np.float64],
    trials: int | None,
) -> NDArray[np.bool_]:
    """For each label, whether the squared error is less than that of answering its training mean.

    With `trials` None, the rows are in order and depend on their neighbours, as in a log.
    """
    baselines = np.square(truth - means)
    gains = baselines - np.square(truth - answers)
    # Each further label is another chance to be lucky (Bonferroni's correction).
    normal = NormalDist()
    standard_errors = -normal.inv_cdf(normal.cdf(-_STANDARD_ERRORS) / len(means))
    large = np.full(len(means), _LARGE_ERROR_SHARE * (standard_errors / _STANDARD_ERRORS) ** 2)
    if trials is None:
        correlations = np.array([lag_correlation(errors) for errors in (truth - answers).T]).clip(0)
        effective = len(truth) * (1 - correlations) / (1 + correlations)
        # Answers that are unrelated to the truth can explain this share of its variance.
        by_chance = np.minimum(standard_errors**2 / effective, _NEAR_PERFECT_ERROR_SHARE)
        large = np.where(2 * effective < len(truth), np.maximum(large, by_chance), large)
    else:
        effective = np.full(len(means), float(trials))
    luck = standard_errors * np.sqrt(np.square(gains).mean(axis=0) / effective)
    needed = np.minimum(luck, large * baselines.mean(axis=0))
    # A constant that is a little off the mean can gain surely, but only by that offset.
    varies = (np.ptp(answers, axis=0) > 0) | (np.ptp(truth, axis=0) == 0)
    return np.asarray(varies & (gains.mean(axis=0) > needed))


def _is_gain(gain: float, variance: float, large: float) -> bool:
    return bool(gain > min(_STANDARD_ERRORS * np.sqrt(variance), large) + 1e-12)
