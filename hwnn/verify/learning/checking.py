"""`check` for a core that learns."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from hwnn.errors import HwnnError
from hwnn.model.widening import learnable
from hwnn.outputs import StrPath
from hwnn.spec import Network, Neurons
from hwnn.spec.network import learning_of
from hwnn.verify.contract import Contract
from hwnn.verify.coverage import Coverage
from hwnn.verify.depth import StateCoverage
from hwnn.verify.learning.lockstep import LockStep
from hwnn.verify.learning.rig import MAX_SAMPLES, Mismatch
from hwnn.verify.learning.samples import send_at_random
from hwnn.verify.sources import Sources
from hwnn.verify.verdict import Failure, Verdict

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
    if sources and Contract.header_learns(sources) is False:
        raise HwnnError("this Verilog was not exported with --learn; leave that out")
    stated = Contract.of_header(network, sources, samples) if sources else None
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
    if samples > MAX_SAMPLES:
        raise HwnnError(f"a learning core's check takes at most {MAX_SAMPLES:,} vectors; ask for fewer")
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
    state = StateCoverage(depth=0, recursive=True, needed=1, longest=longest, limit=MAX_SAMPLES)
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
