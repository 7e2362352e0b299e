"""`check` for a core that learns.

Random samples for a learning core, in episodes that each start from other weights and registers.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from hwnn._util.files import StrPath
from hwnn.errors import HwnnError
from hwnn.limits import MAX_LEARNING_SAMPLES
from hwnn.model.learnable import learnable
from hwnn.spec import Network, Neurons
from hwnn.spec.network import learning_of
from hwnn.verify.interface import CoreInterface
from hwnn.verify.onchip.lockstep import Hdl, LockStep
from hwnn.verify.onchip.testbench import MAX_BURST, MAX_REQUESTS, Mismatch
from hwnn.verify.sources import Sources
from hwnn.verify.state_depth import StateCoverage
from hwnn.verify.stimulus.constrained_random import random_vectors
from hwnn.verify.verdict import Coverage, Failure, Verdict
from hwnn.verify.weight_words import KINDS, MILD, WeightWords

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
    words, first_rate = WeightWords(pair.core.network, pair.core.weight_map), pair.model.rate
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
    pair: LockStep, words: WeightWords, first_rate: float, sample: NDArray[np.int64], rng: np.random.Generator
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


if TYPE_CHECKING:
    from hwnn.hdl import Core

log = logging.getLogger(__name__)

# Unless they are given, the samples take about so many cycles, within these numbers.
_CYCLES, _LEAST_SAMPLES, _MOST_SAMPLES = 1_000_000, 100, 2000
_STALLS = 0.3


def widened_for(network: Network, architecture: Mapping[str, Any]) -> Network:
    """An ordinary network is made one that learns, if the `architecture` asks for that. No data sways it."""
    if not architecture.get("learn") or not isinstance(network, Network) or network.learning:
        return network
    wider = learnable(network)
    learning, first = learning_of(wider), wider.layers[0]
    assert isinstance(first, Neurons)
    log.info(
        "%s is widened to learn by the %s rule, with weights in %s and a rate of %.3g.",
        *(network.name, learning.rule, first.weight_format, learning.rate),
    )
    return wider


def learning_core(network: Network, sources: Sources | None, architecture: Mapping[str, Any]) -> "Core":
    """Its weights lie as the header of any `sources` says, whatever options they were exported with."""
    from hwnn.hdl import build_core  # Loading this package must not wait for Amaranth.

    options = {**architecture, "learn": True}
    network = widened_for(network, options)
    samples = learning_of(network).sample_formats(network.formats)
    if sources and CoreInterface.header_learns(sources) is False:
        raise HwnnError("this Verilog was not exported with --learn; leave that out")
    stated = CoreInterface.of_header(network, sources, samples) if sources else None
    if not (stated and stated.weights):
        return build_core(network, **options)
    core = build_core(network, **options | {"multipliers": stated.weights.tables[0].inputs})
    if core.weight_map != stated.weights:
        raise HwnnError("its header has another weight map; give the network that it was exported from")
    return core


def learning_verdict(
    core: "Core",
    files: list[StrPath],
    rows: NDArray[Any],
    samples: int | None,
    seed: int,
    memories: bool = True,
) -> Verdict:
    """Some of the input codes in `rows` go first, with random targets."""
    if samples is None:
        samples = min(max(_CYCLES // core.interval, _LEAST_SAMPLES), _MOST_SAMPLES)
    if samples > MAX_LEARNING_SAMPLES:
        raise HwnnError(
            f"a learning core's check takes at most {MAX_LEARNING_SAMPLES:,} vectors; ask for fewer"
        )
    rng, pair, failure = np.random.default_rng(seed), None, None
    longest = 0
    rows = rows[rng.permutation(len(rows))[: samples // 2]]
    try:
        with threadpool_limits(1):
            pair = LockStep(core, files or None, stalls=_STALLS, seed=seed, memories=memories, observed=True)
            longest = send_at_random(pair, samples, rng, rows)
    except Mismatch as found:
        failure = Failure("update", str(found))
    origins = {"data": len(rows), "random": samples - len(rows)}
    verdict = Verdict(core.network.name, "native", int(seed), 0, int(bool(failure)), origins, failure=failure)
    if pair is None:
        return verdict
    toggles = None if failure else Coverage.of(pair.rig.toggles())
    state = StateCoverage(depth=0, recursive=True, needed=1, longest=longest, limit=MAX_LEARNING_SAMPLES)
    return replace(
        verdict, vectors=pair.samples, cycles=pair.cycles, updates=pair.updates, toggles=toggles, state=state
    )


def with_answers(learned: Verdict, answered: Verdict) -> Verdict:
    """A verdict on learning, with that on the same core as one that only answers."""
    if not (learned.toggles and answered.toggles):
        return answered
    return replace(
        learned,
        cycles=learned.cycles + answered.cycles,
        weights_loaded=answered.weights_loaded,
        answered=answered.vectors,
        toggles=learned.toggles | answered.toggles,
    )
