"""Guarding a very rare class against overfitting, by threshold moving and data augmentation.

A class is *scarce* if it has a class weight and under 100 training rows. Its new rows will lie beyond those
that were seen. So its decision boundary moves outwards after training, and training ignores the inputs in
which its rows agree only by chance.
"""

from collections.abc import Iterator

import numpy as np

from hwnn.train.arrays import Floats, Indices, Reals, Rows
from hwnn.train.dataset import Dataset, LabelledRows

_SCARCE_ROWS = 100
# The margin reaches at least this many standard deviations from the class's mean score, unless that would
# take in more than this share of the other rows.
_MIN_DEVIATIONS = 4
_MAX_FALSE_ALARMS = 0.002
# The 99.9% quantile of the normal distribution.
_NORMAL_QUANTILE = 3.09
# An input marks a class if its p-value is below the level. Very few rows can reach only the second level.
_SIGNIFICANCE_LEVELS = (0.01, 0.3)


def scarce_classes(dataset: LabelledRows) -> Indices:
    """Return the classes that have a class weight, and too few training rows to show their spread."""
    if dataset.class_weights is None:
        return np.empty(0, np.intp)
    counts = np.bincount(dataset.class_numbers[dataset.training], minlength=len(dataset.class_weights))
    return np.flatnonzero((dataset.class_weights > 1) & (counts < _SCARCE_ROWS))


def margin_biases(
    dataset: LabelledRows, scores: Floats, truth: Indices, false_alarms: float = _MAX_FALSE_ALARMS
) -> Reals:
    """Return what to add to each class's score, given the `scores` and true classes of training rows.

    No margin takes in more than the share `false_alarms` of the other classes' rows.
    """
    biases = np.zeros(scores.shape[1])
    for scarce in scarce_classes(dataset):
        margins = scores[:, scarce] - np.delete(scores, scarce, axis=1).max(axis=1)
        own = margins[truth == scarce]
        if len(own):
            limit = np.quantile(margins[truth != scarce], 1 - false_alarms)
            threshold = max(_lowest_likely(own), limit)
            biases[scarce] = -min(threshold, 0)
    # Of two classes, the first keeps a score of zero.
    return biases - biases[0] if len(biases) == 2 else biases


def _lowest_likely(scores: Floats) -> float:
    """Return the lowest score that new rows of a class are likely to get, given its training `scores`.

    A few rows often lie closer together than their class does, so this is Student's prediction interval.
    """
    rows = len(scores)
    if rows < 3:
        return -np.inf
    # Wallace's approximation to a quantile of Student's t.
    degrees = rows - 1
    normal = _NORMAL_QUANTILE * (8 * degrees + 3) / (8 * degrees + 1)
    student = np.sqrt(degrees * np.expm1(normal**2 / degrees))
    deviations = max(student * np.sqrt((rows + 1) / degrees), _MIN_DEVIATIONS)
    return float(scores.mean() - deviations * scores.std())


def augmented_inputs(dataset: Dataset, rows: Rows, rng: np.random.Generator) -> Iterator[Floats]:
    """Yield the inputs of the oversampled `rows`, with each scarce class's irrelevant inputs resampled.

    A few rows lie to one side in some inputs by chance, and a network would rely on that. Those inputs take
    the values of random rows. Each further result resamples fewer inputs. Nothing is yielded unless some
    class has both relevant and irrelevant inputs.
    """
    oversampled = dataset.oversampled(rows)
    known = dataset.inputs[rows]
    scarce = scarce_classes(dataset)
    p_values = np.array([_p_values(known[dataset.class_numbers[rows] == index], known) for index in scarce])
    previous = np.zeros(p_values.shape, bool)
    for level in _SIGNIFICANCE_LEVELS:
        irrelevant = p_values >= level
        irrelevant[irrelevant.all(axis=1)] = False
        if not irrelevant.any() or (irrelevant == previous).all():
            continue
        previous = irrelevant
        inputs = dataset.inputs[oversampled]
        for index, columns in zip(scarce, irrelevant, strict=True):
            if columns.any():
                copies = np.flatnonzero(dataset.class_numbers[oversampled] == index)
                inputs[np.ix_(copies, columns)] = rng.choice(known, len(copies))[:, columns]
        yield inputs


def _p_values(own: Floats, known: Floats) -> Reals:
    """For each input, bound the chance that random `known` rows lie as close together as a class's `own`."""
    share_within = ((known >= own.min(axis=0)) & (known <= own.max(axis=0))).mean(axis=0)
    return np.asarray(len(own) * share_within ** (len(own) - 1))
