"""Class weights, so that a rare class is not given up for a better average.

One float network learns with every rare class oversampled in full. Shifting a class's score by the logarithm
of a factor then shows, on validation rows, what that much less weight would do.
"""

from dataclasses import replace

import numpy as np

from hwnn.data import note
from hwnn.train.problem import Problem
from hwnn.train.scaling import Floats
from hwnn.train.sizing import Search
from hwnn.train.splitting import Numbers

# A class is rare if the commonest has this many times its rows.
_RARE_FACTOR = 4
# The share of all rows that may go wrong to give a class a safer margin.
_SPARE_ACCURACY = 0.0025
# A weight that costs more must find this share of the class, and this many of its validation rows.
_LEAST_RECALL, _LEAST_FOUND = 1 / 3, 6
_VALIDATION_SHARE, _PENALTY, _MOST_STEPS, _LEAST_NEURONS = 0.3, 3, 2000, 16


def with_class_weights(problem: Problem, seed: int) -> Problem:
    """The `problem` with a weight for each rare class that can be learned. Only training rows decide."""
    if not problem.classes or not problem.labels:
        return problem
    classes = problem.class_numbers
    counts = np.bincount(classes[problem.training], minlength=len(problem.classes))
    # No class grows past the mean size, so the rows at most double.
    full = np.rint(counts.mean() / counts.clip(1)).astype(np.intp).clip(1)
    full[(counts == 0) | (counts * _RARE_FACTOR > counts.max())] = 1
    if full.max() == 1:
        return problem

    rng = np.random.default_rng(seed)
    learned, validation = problem.split(problem.training, _VALIDATION_SHARE, rng)
    search = Search(replace(problem, class_weights=full), "relu", rng)
    schedule = search.schedule(_PENALTY, len(learned))
    schedule = replace(schedule, steps=min(schedule.steps, _MOST_STEPS))
    net = search.train([max(_LEAST_NEURONS, min(2 * len(counts), 128))], schedule, learned)
    # A class with no row to spare is judged on those that were learned.
    judged = np.concatenate([validation, learned[~np.isin(classes[learned], classes[validation])]])
    scores = net(problem.inputs[judged]) - np.log(full, dtype=np.float32)

    weights = np.ones_like(full)
    for rare in np.flatnonzero(full > 1):
        weights[rare] = _best_weight(scores, classes[judged], int(rare), int(full[rare]))
        scores[:, rare] += np.log(weights[rare])
    if weights.max() == 1:
        return problem
    listed = ", ".join(
        f"{problem.classes[each]!r:.40} {weights[each]:,} times" for each in np.flatnonzero(weights > 1)
    )
    note(f"Rows of rare classes count for more in training: {listed:.300}.")
    return replace(problem, class_weights=weights)


def _best_weight(scores: Floats, truth: Numbers, rare: int, most: int) -> int:
    """The weight, up to `most`, for the class `rare`, given the `scores` of an unweighted network.

    The largest is taken that finds most of the class and costs next to no accuracy. One that costs more must
    raise the classes' mean recall by more than it lowers the accuracy.
    """
    weights = np.unique(np.rint(np.geomspace(1, most, 12)).astype(int))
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
    # Where the class is found already, the gain must also be over a standard error.
    gained = (recall - recall[chosen]).clip(0)
    luck = np.sqrt(gained / counts[rare]) / classes if recall[chosen] > 0.5 else 0
    finds_enough = recall >= max(_LEAST_RECALL, _LEAST_FOUND / counts[rare])
    better = finds_enough & (gained > 0) & (worth - worth[chosen] > luck)
    if better.any():
        chosen = int(np.where(better, worth, -np.inf).argmax())
    return int(weights[chosen])
