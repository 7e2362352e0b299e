"""Random samples for a learning core, in episodes that each start from other weights and registers."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hwnn.verify.learning.lockstep import Hdl, LockStep
from hwnn.verify.learning.rig import MAX_BURST, MAX_REQUESTS
from hwnn.verify.stimuli import random_vectors
from hwnn.verify.words import KINDS, MILD, Words

if TYPE_CHECKING:
    from hwnn.hdl import Core

# Random targets soon drive a network into a corner, where it shows little, so episodes are short.
_EPISODE = 12
# But a learner never forgets, so the last episode takes one sample in so many.
_LONG_EPISODE_EVERY = 8
_BLOCK = 1024
_COUNTER_BITS = 32


def check_learning(
    core: "Core", hdl: Hdl = None, *, samples: int = 1000, stalls: float = 0.3, seed: int = 0
) -> LockStep:
    """Try random samples, alone and back to back, with resets, and with other weights, rates and counts.

    Raises `Mismatch`.
    """
    pair = LockStep(core, hdl, stalls=stalls, seed=seed)
    send_at_random(pair, samples, np.random.default_rng(seed), np.empty((0, core.network.inputs), np.int64))
    return pair


def send_at_random(pair: LockStep, samples: int, rng: np.random.Generator, inputs: NDArray[np.int64]) -> int:
    """The first samples have these `inputs`. Returns the length of the longest episode."""
    assert pair.core.weight_map
    words, first_rate = Words(pair.core.network, pair.core.weight_map), pair.model.rate
    formats = pair.core.input_beats.formats
    began = 0
    longest = samples // _LONG_EPISODE_EVERY
    for start in range(0, samples, _BLOCK):
        count = min(samples - start, _BLOCK)
        rows = rng.permutation(random_vectors(formats, count, rng).astype(np.int64))
        rows[:, 0] = rng.random(count) < 0.9
        given = inputs[start : start + count]
        rows[: len(given), -inputs.shape[1] :] = given
        for episode in np.split(rows, range(_EPISODE, count, _EPISODE)):
            if 0 < pair.samples <= samples - longest:
                _start_again(pair, words, first_rate, episode[0], rng)
                began = pair.samples
            # Lone samples come first, as only they can show which weight went wrong first.
            burst = 1 if 2 * pair.samples < samples else int(rng.integers(1, MAX_BURST + 1))
            for some in np.split(episode, range(burst, len(episode), burst)):
                pair.feed(some)
    return max(samples - began, min(samples, _EPISODE))


def _start_again(
    pair: LockStep, words: Words, first_rate: float, sample: NDArray[np.int64], rng: np.random.Generator
) -> None:
    if (chance := rng.random()) < 0.5:
        pair.interrupt(sample)
    elif chance < 0.7:
        pair.reset()
    # Weights at the ends of their range meet the clamps, if the others leave the neurons alive.
    others = words.variant(rng.choice([*KINDS, "extreme", "random", MILD]), rng)
    others >>= int(rng.integers(8)) * (rng.random() < 0.3)
    codes = np.where(rng.random(len(others)) < rng.choice([0, 0.15, 0.5, 1]), others, words.built)
    pair.write_weights(words, rng.permutation(len(codes))[:MAX_REQUESTS], codes)

    rate_q = pair.model.learning.rate_q
    rate = rng.integers(rate_q.max_code + 1) >> rng.integers(rate_q.width) * rng.integers(2)
    pair.set_rate(float(rng.choice([first_rate, rate_q.max_code * rate_q.step, *[rate * rate_q.step] * 2])))
    pair.set_registers(noise=int(rng.integers(1, 2**32)), updates=_carrying(rng), errors=_carrying(rng))


def _carrying(rng: np.random.Generator) -> int:
    """A count whose next step carries as far as a random place."""
    return int(rng.integers(2**_COUNTER_BITS)) | (1 << int(rng.integers(_COUNTER_BITS + 1))) - 1
