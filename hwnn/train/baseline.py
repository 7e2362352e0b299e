"""Whether answers are better than a constant, by more than luck would make them.

A gain counts if it is over two standard errors. Few rows cannot show that, so a large gain always counts.
Where many rows amount to few trials, a few lucky ones give a large gain, so it must be a near-perfect score.
"""

import numpy as np
from numpy.typing import NDArray

from hwnn.train.splitting import Numbers

_STANDARD_ERRORS = 2
# Gains that always count: in the share of right answers, and as a share of the constant's squared error.
_LARGE_GAIN, _LARGE_ERROR_SHARE = 0.2, 0.1
_NEAR_PERFECT = 0.9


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
    answers: NDArray[np.float64], truth: NDArray[np.float64], means: NDArray[np.float64], trials: int
) -> NDArray[np.bool_]:
    """For each label, whether the squared error is less than that of answering its training mean."""
    baselines = np.square(truth - means)
    gains = baselines - np.square(truth - answers)
    luck = _STANDARD_ERRORS * gains.std(axis=0) / np.sqrt(trials)
    # A constant that is a little off the mean can gain surely, but only by that offset.
    varies = (np.ptp(answers, axis=0) > 0) | (np.ptp(truth, axis=0) == 0)
    return np.asarray(
        varies & (gains.mean(axis=0) > np.minimum(luck, _LARGE_ERROR_SHARE * baselines.mean(axis=0)))
    )


def _is_gain(gain: float, variance: float, large: float) -> bool:
    return bool(gain > min(_STANDARD_ERRORS * np.sqrt(variance), large) + 1e-12)
