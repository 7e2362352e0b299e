"""Preparing a network for a learning core, and sending random samples through a `LockStep`."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from hwnn.model.learnable import learnable
from hwnn.spec import Network, Neurons
from hwnn.spec.network import learning_of
from hwnn.verify.onchip.driver import (
    EPISODE_SAMPLES,
    LONG_EPISODE_EVERY,
    random_registers,
    random_samples,
    random_weights,
)
from hwnn.verify.onchip.lockstep import MAX_BURST, MAX_REQUESTS, Hdl, LockStep
from hwnn.verify.register_model import Codes, WeightWords

if TYPE_CHECKING:
    from hwnn.hdl import Core

log = logging.getLogger(__name__)

# Samples are drawn this many at a time.
_BLOCK_SAMPLES = 1024


def widened_for(network: Network, architecture: Mapping[str, Any]) -> Network:
    """Return a network that can learn, if the `architecture` asks for one. It does not depend on any data."""
    if not architecture.get("learn") or not isinstance(network, Network) or network.learning:
        return network
    wider = learnable(network)
    learning = learning_of(wider)
    first = wider.layers[0]
    assert isinstance(first, Neurons)
    log.info(
        "%s is widened to learn by the %s rule, with weights in %s and a rate of %.3g.",
        *(network.name, learning.rule, first.weight_format, learning.rate),
    )
    return wider


def check_learning(
    core: "Core", hdl: Hdl = None, *, samples: int = 1000, stalls: float = 0.3, seed: int = 0
) -> LockStep:
    """Send random samples through a `LockStep`: alone and back to back, among resets and other weights.

    Parameters
    ----------
    core, hdl, stalls, seed
        As for `LockStep`.
    samples : int
        How many to send.

    Returns
    -------
    LockStep
        The hardware and the model, as the last sample left them.

    Raises
    ------
    Mismatch
        At the first difference.
    """
    pair = LockStep(core, hdl, stalls=stalls, seed=seed)
    send_at_random(pair, samples, np.random.default_rng(seed))
    return pair


def send_at_random(pair: LockStep, count: int, rng: np.random.Generator) -> None:
    """Send `count` random samples, in episodes that each start from other weights and registers."""
    assert pair.core.weight_map
    words = WeightWords(pair.core.network, pair.core.weight_map)
    last_start = count - count // LONG_EPISODE_EVERY
    for start in range(0, count, _BLOCK_SAMPLES):
        samples = random_samples(pair.core.input_beats.formats, min(count - start, _BLOCK_SAMPLES), rng)
        for episode in np.split(samples, range(EPISODE_SAMPLES, len(samples), EPISODE_SAMPLES)):
            if 0 < pair.samples <= last_start:
                _start_episode(pair, words, episode[0], rng)
            # Lone samples come first, as only they can show which update went wrong.
            size = 1 if 2 * pair.samples < count else int(rng.integers(1, MAX_BURST + 1))
            for burst in np.split(episode, range(size, len(episode), size)):
                pair.feed(burst)


def _start_episode(pair: LockStep, words: WeightWords, sample: Codes, rng: np.random.Generator) -> None:
    chance = rng.random()
    if chance < 0.5:
        pair.interrupt(sample)
    elif chance < 0.7:
        pair.reset()
    codes = random_weights(words, rng)
    pair.write_weights(words, rng.permutation(len(codes))[:MAX_REQUESTS], codes)
    registers = random_registers(pair.model.learning, rng)
    pair.set_rate(registers.pop("rate") * pair.model.learning.rate_q.step)
    pair.set_registers(**registers)
