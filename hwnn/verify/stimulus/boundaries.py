"""Pairs of nearly equal inputs on the two sides of a decision boundary, found by bisection.

A class shows almost nothing of a large network's feature maps, and a slow core has time for few vectors. But
a fault that moves the scores at all, in either direction, takes one input of such a pair across the boundary.
Vectors are the columns of an array of floats.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from hwnn.model.rounding import Array
from hwnn.spec import Format, Network, Winner, code_limits, port_width
from hwnn.verify.stimulus.constrained_random import random_vectors

# An answer of no more bits than these hides most faults.
_MAX_MASKING_BITS = 8
# The effort is counted in multiplications.
_WORK = 2**34
_MAX_PAIRS = 256
_MIN_PAIRS = 8
_MIN_STARTS = 96
_STARTS_PER_PAIR = 4
_STEPS_PER_PAIR = 24


def masks_faults(network: Network) -> bool:
    """Whether the network has feature maps, and reduces them to a decision."""
    is_narrow = port_width(network.output_formats) <= _MAX_MASKING_BITS
    last = network.layers[-1]
    return network.slides and (is_narrow or (isinstance(last, Winner) and not last.scores))


def pair_count(most: int, work: int) -> int:
    """How many pairs to seek, of at `most` so many, if one answer takes `work` multiplications."""
    return min(most, max(_WORK // work // _STEPS_PER_PAIR, _MIN_PAIRS), _MAX_PAIRS)


def boundary_pairs(
    answers: Callable[[Array], Array],
    shape: tuple[int, ...],
    formats: Sequence[Format],
    known: Array,
    count: int,
    rng: np.random.Generator,
) -> Array:
    """Return `count` pairs of adjacent columns whose `answers` differ, or none if all that it tries agree.

    Each lies on a path between two starts, which are `known` vectors, noise and patterns of this `shape`.
    Every answer that a start gives is as likely to be at an end.
    """
    each = max(_STARTS_PER_PAIR * count, _MIN_STARTS) // 3
    kept = known[:, rng.permutation(known.shape[1])[:each]]
    starts = np.hstack([kept, random_vectors(formats, each, rng).T, patterns(shape, formats, each, rng)])
    distinct, classes = np.unique(answers(starts), axis=1, return_inverse=True)
    if distinct.shape[1] < 2 or not count:
        return starts[:, :0]
    members = [np.flatnonzero(classes.ravel() == index) for index in range(distinct.shape[1])]
    chosen = np.array([rng.choice(len(members), 2, replace=False) for _ in range(count)]).T
    first, last = (starts[:, [rng.choice(members[index]) for index in row]] for row in chosen)

    # On half of the paths the elements move together. On the others they take turns, to keep contrast.
    delays = rng.random(first.shape) * np.where(np.arange(count) % 2, len(first), 0)
    dither = rng.random(first.shape)

    def along(shares: Array) -> Array:
        progress = (shares * (delays.max(axis=0) + 1) - delays).clip(0, 1)
        return np.asarray(first + np.floor((last - first) * progress + dither))

    before = np.zeros(count)
    after = np.ones(count)
    for _ in range(math.ceil(math.log2(abs(last - first).sum(axis=0).max())) + 2):
        middle = (before + after) / 2
        is_same = (answers(along(middle)) == distinct[:, chosen[0]]).all(axis=0)
        before = np.where(is_same, middle, before)
        after = np.where(is_same, after, middle)
    return np.stack([along(before), along(after)], axis=2).reshape(len(first), -1)


def patterns(
    shape: tuple[int, ...], formats: Sequence[Format], count: int, rng: np.random.Generator
) -> Array:
    """Return noisy tones and blocks of every scale. Pooling makes all white noise look much the same."""
    low, high = code_limits(formats).astype(float)
    places = np.indices(shape).reshape(len(shape), -1)
    vectors = np.empty((len(low), count))
    for index in range(count):
        periods = 2 * np.array(shape) ** rng.random(len(shape))
        if index % 2:
            blocks = (places / periods[:, None] * 2).astype(int)
            levels = rng.uniform(-1, 1, blocks.max(axis=1) + 1)[*blocks]
        else:
            levels = np.sin(2 * np.pi * ((1 / periods) @ places + rng.random()))
        levels += rng.uniform(-1, 1, len(low)) * 2 ** rng.uniform(-5, 0)
        levels = levels * 2 ** rng.uniform(-4, 1) + rng.choice([0, rng.uniform(-1, 1)])
        vectors[:, index] = np.rint((low + high + levels * (high - low)) / 2).clip(low, high)
    return vectors
