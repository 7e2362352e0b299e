"""Class weights for imbalanced data, so that a rare class is not given up for a better average.

One float network is trained with every rare class fully oversampled. Shifting a class's score by the
logarithm of a factor (logit adjustment) then shows, on validation rows, what any other weight would do.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from hwnn.data import note
from hwnn.train.arrays import Floats, Indices, Rows
from hwnn.train.dataset import Dataset, LabelledRows
from hwnn.train.model_selection import ModelSelection

D = TypeVar("D", bound=LabelledRows)
# Trains a network on the first rows, as a numbered restart, and gives its scores for the second.
Classifier = Callable[[Rows, Rows, int], Floats]

# A class is rare if the commonest has this many times its rows.
_RARE_FACTOR = 4
# The share of all rows that may go wrong to give a class a safer margin.
_SPARE_ACCURACY = 0.0025
# A weight that costs more accuracy must find this share of the class, and this many of its validation rows.
_MIN_RECALL = 1 / 3
_MIN_FOUND = 6
# Weights that reach this recall are preferred.
_FAIR_RECALL = 0.6
# These multiples of the largest weight stand for the margin that `margins` adds after training.
_MARGIN_FACTORS = 3 ** np.arange(1, 7)

# Validation is repeated, up to this many times, until it has seen enough rows of each rare class.
_MAX_SPLITS = 3
_ENOUGH_ROWS = 8
_VALIDATION_SHARE = 0.3
# The network that is validated.
_PENALTY = 3
_MAX_STEPS = 2000
_MIN_NEURONS = 16
_MAX_NEURONS = 128


def _dense_classifier(dataset: Dataset, rng: np.random.Generator) -> Classifier:
    selection = ModelSelection(dataset, "relu", rng)
    neurons = int(np.clip(2 * len(dataset.classes or ()), _MIN_NEURONS, _MAX_NEURONS))

    def scores(training: Rows, rows: Rows, restart: int) -> Floats:
        schedule = selection.schedule(_PENALTY, len(training))
        schedule = replace(schedule, steps=min(schedule.steps, _MAX_STEPS))
        return selection.train([neurons], schedule, training, restart)(dataset.inputs[rows])

    return scores


def with_class_weights(
    dataset: D, seed: int, classifier: Callable[[Any, np.random.Generator], Classifier] = _dense_classifier
) -> D:
    """Return `dataset` with a weight for each rare class that can be learned. Only training rows decide.

    `classifier` is given the fully weighted data set.
    """
    if not dataset.classes or not dataset.labels:
        return dataset
    counts = np.bincount(dataset.class_numbers[dataset.training], minlength=len(dataset.classes))
    # No class grows past the mean size, so the number of rows at most doubles.
    is_rare = (counts > 0) & (counts * _RARE_FACTOR <= counts.max())
    full = np.rint(counts.mean() / counts.clip(1)).astype(np.intp).clip(1)
    full[~is_rare] = 1
    if full.max() == 1:
        return dataset

    balanced = replace(dataset, class_weights=full)
    rng = np.random.default_rng(seed)
    scores, truth, splits = _validation_scores(balanced, classifier(balanced, rng), rng)
    scores -= np.log(full, dtype=np.float32)
    weights = np.ones_like(full)
    for rare in np.flatnonzero(full > 1):
        weights[rare] = _best_weight(scores, truth, int(rare), int(full[rare]), splits)
        scores[:, rare] += np.log(weights[rare])
    if weights.max() == 1 and np.count_nonzero(counts) == 2:
        weights = full  # Giving up one of two classes would leave a constant.
    if weights.max() == 1:
        return dataset
    listed = ", ".join(
        f"{dataset.classes[index]!r:.40} {weights[index]:,} times" for index in np.flatnonzero(weights > 1)
    )
    note(f"Rows of rare classes count for more in training: {listed:.300}.")
    return replace(dataset, class_weights=weights)


def _validation_scores(
    dataset: LabelledRows, classify: Classifier, rng: np.random.Generator
) -> tuple[Floats, Indices, int]:
    """Return a float network's scores on validation rows, their classes, and the number of splits pooled."""
    classes = dataset.class_numbers
    _, counts = np.unique(classes[dataset.training], return_counts=True)
    splits = min(math.ceil(_ENOUGH_ROWS / (counts.min() * _VALIDATION_SHARE)), _MAX_SPLITS)
    if dataset.splitter.kind == "group":
        splits = _MAX_SPLITS
    scores = []
    truth = []
    for restart in range(splits):
        training, validation = dataset.split(dataset.training, _VALIDATION_SHARE, rng)
        # A class with no validation row is scored on its training rows.
        unvalidated = training[~np.isin(classes[training], classes[validation])]
        rows = np.concatenate([validation, unvalidated])
        scores.append(classify(training, rows, restart))
        truth.append(classes[rows])
    return np.concatenate(scores), np.concatenate(truth), splits


def _best_weight(scores: Floats, truth: Indices, rare: int, max_weight: int, splits: int) -> int:
    """Choose the weight of the class `rare`, given the `scores` of an unweighted network.

    It is the largest that finds most of the class and costs next to no accuracy. One that costs more must
    raise the classes' mean recall by more than it lowers the accuracy.
    """
    factors = np.concatenate([np.geomspace(1, max_weight, 12), max_weight * _MARGIN_FACTORS])
    weights = np.unique(np.rint(factors).astype(int))
    others = scores.copy()
    others[:, rare] = -np.inf
    gaps = others.max(axis=1) - scores[:, rare]
    # One row per weight, and one column per validation row.
    answers = np.where(np.log(weights)[:, None] > gaps, rare, others.argmax(axis=1))
    right = answers == truth
    counts = np.bincount(truth)
    classes = np.count_nonzero(counts)
    accuracy = right.mean(axis=1)
    recall = right[:, truth == rare].mean(axis=1)
    mean_recall = (right / counts[truth]).sum(axis=1) / classes
    merit = accuracy + mean_recall

    cheap = (accuracy >= accuracy.max() - _SPARE_ACCURACY) & (recall > 0.5)
    chosen = int(np.flatnonzero(cheap)[-1]) if cheap.any() else 0
    trials = counts[rare] / splits
    gained = (recall - recall[chosen]).clip(0)
    # Where the class is found already, the gain must also exceed a standard error.
    min_gain = np.sqrt(gained / trials) / classes if recall[chosen] > 0.5 else 0
    finds_enough = recall >= max(_MIN_RECALL, _MIN_FOUND / trials)
    better = (weights <= max_weight) & finds_enough & (gained > 0) & (merit - merit[chosen] > min_gain)
    if (better & (recall >= _FAIR_RECALL)).any():
        better &= recall >= _FAIR_RECALL
    if better.any():
        chosen = int(np.where(better, merit, -np.inf).argmax())
    return min(int(weights[chosen]), max_weight)
