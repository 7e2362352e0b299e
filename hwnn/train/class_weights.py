"""Class weights, so that a rare class is not given up for a better average.

One float network learns with every rare class oversampled in full. Shifting a class's score by the logarithm
of a factor then shows, on validation rows, what that much less weight would do.
"""

import math
from dataclasses import replace

import numpy as np

from hwnn.data import note
from hwnn.train.dataset import Dataset
from hwnn.train.model_selection import ModelSelection
from hwnn.train.scaling import Floats
from hwnn.train.splitting import Numbers

# A class is rare if the commonest has this many times its rows.
_RARE_FACTOR = 4
# The share of all rows that may go wrong to give a class a safer margin.
_SPARE_ACCURACY = 0.0025
# Weights that find this much of the class are preferred.
_FAIR_RECALL = 0.6
_MARGINS = 3 ** np.arange(1, 7)
# A weight that costs more must find this share of the class, and this many of its validation rows.
_LEAST_RECALL, _LEAST_FOUND = 1 / 3, 6
# Validation is repeated, up to so many times, until each rare class has had this many trials.
_MOST_SPLITS, _ENOUGH_TRIALS = 3, 8
_VALIDATION_SHARE, _PENALTY, _MOST_STEPS, _LEAST_NEURONS = 0.3, 3, 2000, 16


def with_class_weights(dataset: Dataset, seed: int) -> Dataset:
    """The `dataset` with a weight for each rare class that can be learned. Only training rows decide."""
    if not dataset.classes or not dataset.labels:
        return dataset
    classes = dataset.class_numbers
    counts = np.bincount(classes[dataset.training], minlength=len(dataset.classes))
    # No class grows past the mean size, so the rows at most double.
    full = np.rint(counts.mean() / counts.clip(1)).astype(np.intp).clip(1)
    full[(counts == 0) | (counts * _RARE_FACTOR > counts.max())] = 1
    if full.max() == 1:
        return dataset

    scores, truth, splits = _validation_scores(
        replace(dataset, class_weights=full), np.random.default_rng(seed)
    )
    scores -= np.log(full, dtype=np.float32)
    weights = np.ones_like(full)
    for rare in np.flatnonzero(full > 1):
        weights[rare] = _best_weight(scores, truth, int(rare), int(full[rare]), splits)
        scores[:, rare] += np.log(weights[rare])
    if weights.max() == 1 and np.count_nonzero(counts) == 2:
        weights = full  # To give up one of two classes is to give a constant.
    if weights.max() == 1:
        return dataset
    listed = ", ".join(
        f"{dataset.classes[each]!r:.40} {weights[each]:,} times" for each in np.flatnonzero(weights > 1)
    )
    note(f"Rows of rare classes count for more in training: {listed:.300}.")
    return replace(dataset, class_weights=weights)


def _validation_scores(dataset: Dataset, rng: np.random.Generator) -> tuple[Floats, Numbers, int]:
    """A float network's scores on validation rows, those rows' classes, and the number of splits pooled."""
    classes, search = dataset.class_numbers, ModelSelection(dataset, "relu", rng)
    neurons = int(np.clip(2 * len(dataset.classes or ()), _LEAST_NEURONS, 128))
    fewest = np.unique(classes[dataset.training], return_counts=True)[1].min()
    splits = min(math.ceil(_ENOUGH_TRIALS / (fewest * _VALIDATION_SHARE)), _MOST_SPLITS)
    if dataset.splitter.kind == "group":
        splits = _MOST_SPLITS
    scores, truth = [], []
    for start in range(splits):
        learned, validation = dataset.split(dataset.training, _VALIDATION_SHARE, rng)
        schedule = search.schedule(_PENALTY, len(learned))
        net = search.train(
            [neurons], replace(schedule, steps=min(schedule.steps, _MOST_STEPS)), learned, start
        )
        # A class with no row to spare is judged on those that were learned.
        judged = np.concatenate([validation, learned[~np.isin(classes[learned], classes[validation])]])
        scores.append(net(dataset.inputs[judged]))
        truth.append(classes[judged])
    return np.concatenate(scores), np.concatenate(truth), splits


def _best_weight(scores: Floats, truth: Numbers, rare: int, most: int, splits: int) -> int:
    """The weight, up to `most`, for the class `rare`, given the `scores` of an unweighted network.

    The largest is taken that finds most of the class and costs next to no accuracy. One that costs more must
    raise the classes' mean recall by more than it lowers the accuracy.
    """
    # Those past `most` stand for the margin that a scarce class gets after training.
    weights = np.unique(np.rint([*np.geomspace(1, most, 12), *most * _MARGINS]).astype(int))
    others = scores.copy()
    others[:, rare] = -np.inf
    gaps = others.max(axis=1) - scores[:, rare]
    right = np.where(np.log(weights)[:, None] > gaps, rare, others.argmax(axis=1)) == truth
    counts = np.bincount(truth)
    classes = np.count_nonzero(counts)
    accuracy = right.mean(axis=1)
    recall = right[:, truth == rare].mean(axis=1)
    worth = accuracy + (right / counts[truth]).sum(axis=1) / classes

    cheap = (accuracy >= accuracy.max() - _SPARE_ACCURACY) & (recall > 0.5)
    chosen = int(np.flatnonzero(cheap)[-1]) if cheap.any() else 0
    trials = counts[rare] / splits
    # Where the class is found already, the gain must also be over a standard error.
    gained = (recall - recall[chosen]).clip(0)
    luck = np.sqrt(gained / trials) / classes if recall[chosen] > 0.5 else 0
    finds_enough = recall >= max(_LEAST_RECALL, _LEAST_FOUND / trials)
    better = (weights <= most) & finds_enough & (gained > 0) & (worth - worth[chosen] > luck)
    if (better & (recall >= _FAIR_RECALL)).any():
        better &= recall >= _FAIR_RECALL
    if better.any():
        chosen = int(np.where(better, worth, -np.inf).argmax())
    return min(int(weights[chosen]), most)
