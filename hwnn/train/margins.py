"""A safety margin around a class with very few rows, whose new rows will reach past those that were seen."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from hwnn.train.dataset import Dataset
from hwnn.train.scaling import Floats, Rows
from hwnn.train.splitting import Numbers

_SCARCE_ROWS = 100
# The margin reaches at least so many standard deviations from the class's mean score, unless that would take
# in more than this share of the other rows.
_DEVIATIONS, _FALSE_ALARMS = 4, 0.002
# The normal quantile of 99.9%.
_PREDICTION_DEVIATIONS = 3.09
# An input marks a class if so many random rows would lie as close together in it with less than this chance.
# Very few rows can reach only the later levels.
_SIGNIFICANCES = 0.01, 0.3


def scarce_classes(dataset: Dataset) -> Numbers:
    """The classes that have a weight, and too few rows to show how far they reach."""
    if dataset.class_weights is None:
        return np.empty(0, np.intp)
    counts = np.bincount(dataset.class_numbers[dataset.training], minlength=len(dataset.class_weights))
    return np.flatnonzero((dataset.class_weights > 1) & (counts < _SCARCE_ROWS))


def margin_biases(
    dataset: Dataset, scores: Floats, truth: Numbers, false_alarms: float = _FALSE_ALARMS
) -> NDArray[np.float64]:
    """What to add to each class's score, given the `scores` and the `truth` of training rows."""
    biases = np.zeros(scores.shape[1])
    for scarce in scarce_classes(dataset):
        leads = scores[:, scarce] - np.delete(scores, scarce, axis=1).max(axis=1)
        own = leads[truth == scarce]
        if len(own):
            limit = np.quantile(leads[truth != scarce], 1 - false_alarms)
            biases[scarce] = -min(max(_reach(own), limit), 0)
    # Of two classes, the first keeps a score of zero.
    return biases - biases[0] if len(biases) == 2 else biases


def _reach(own: Floats) -> float:
    """The lowest score that new rows of a class are likely to get, given those of its `own` training rows.

    A few rows often lie closer together than their class does, so this is Student's prediction interval.
    """
    rows = len(own)
    if rows < 3:
        return -np.inf
    # Wallace's approximation to a quantile of Student's t.
    degrees = rows - 1
    normal = _PREDICTION_DEVIATIONS * (8 * degrees + 3) / (8 * degrees + 1)
    student = np.sqrt(degrees * np.expm1(normal**2 / degrees))
    deviations = max(student * np.sqrt((rows + 1) / degrees), _DEVIATIONS)
    return float(own.mean() - deviations * own.std())


def augmented_inputs(dataset: Dataset, rows: Rows, rng: np.random.Generator) -> Iterator[Floats]:
    """The inputs of the oversampled `rows`, with other rows' values wherever a scarce class shows nothing.

    A few rows lie to one side in some inputs by chance, and a network would rely on that. Each further
    result leaves more inputs as they are. There is none if no class has inputs of both kinds.
    """
    oversampled = dataset.oversampled(rows)
    known = dataset.inputs[rows]
    scarce = scarce_classes(dataset)
    chances = np.array([_chances(known[dataset.class_numbers[rows] == each], known) for each in scarce])
    previous = np.zeros(chances.shape, bool)
    for significance in _SIGNIFICANCES:
        ignored = chances >= significance
        ignored[ignored.all(axis=1)] = False
        if not ignored.any() or (ignored == previous).all():
            continue
        previous = ignored
        inputs = dataset.inputs[oversampled]
        for each, columns in zip(scarce, ignored, strict=True):
            if columns.any():
                copies = np.flatnonzero(dataset.class_numbers[oversampled] == each)
                inputs[np.ix_(copies, columns)] = rng.choice(known, len(copies))[:, columns]
        yield inputs


def _chances(own: Floats, known: Floats) -> NDArray[np.float64]:
    """For each input, the chance that random `known` rows lie as close together as a class's `own`."""
    share_within = ((known >= own.min(axis=0)) & (known <= own.max(axis=0))).mean(axis=0)
    return np.asarray(len(own) * share_within ** (len(own) - 1))
