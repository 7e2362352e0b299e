"""The whole check: stimuli, model and simulator working side by side, and one verdict."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import threadpool_limits

from hwnn.errors import HwnnError, check_seed
from hwnn.model import encode_data
from hwnn.outputs import StrPath, check_not_input, check_replaceable, write_files
from hwnn.spec import Network
from hwnn.spec.base import whole
from hwnn.verify.diagnosis import Probes, diagnose
from hwnn.verify.pipeline import Pipeline
from hwnn.verify.rounds import Sender
from hwnn.verify.simulators import SIMULATORS, Simulator
from hwnn.verify.subject import Subject
from hwnn.verify.vectors import Vectors
from hwnn.verify.verdict import Failure, Verdict
from hwnn.verify.waveform import waveform

if TYPE_CHECKING:
    from hwnn.data import Data
    from hwnn.hdl import Core

# The default count is for networks of up to this many weights, and shrinks for larger ones.
_USUAL_WEIGHTS = 20_000


def check(
    network: "Network | Core",
    *,
    data: "Data | None" = None,
    label: str | int | None = None,
    vectors: int | None = None,
    simulator: str = "native",
    hdl: StrPath | Sequence[StrPath] = (),
    vcd: StrPath | None = None,
    seed: int = 0,
    force: bool = False,
    **architecture: Any,
) -> Verdict:
    """Simulate a network's hardware, or the Verilog files `hdl`, and compare every bit with the model.

    It sends `data`, corners and random vectors, `vectors` in all, under random stalls and resets.
    `vcd` is a file for the waveform of the first failure. A verdict is true if the check passed.
    """
    if simulator not in SIMULATORS:
        raise HwnnError(f"there is no simulator {simulator!r:.40}; choose from {', '.join(SIMULATORS)}")
    vectors = None if vectors is None else whole("vectors", vectors, 0)
    check_seed(seed)
    kind, files = SIMULATORS[simulator], [hdl] if isinstance(hdl, str | os.PathLike) else list(hdl)
    if vcd is not None:
        check_not_input(vcd, data, *files)
        check_replaceable([vcd], "waveform", force=force)
    core, network = (None, network) if isinstance(network, Network) else (network, _network_of(network))
    if core is not None and (files or architecture):
        raise HwnnError("a core is hardware already; give its network to use `hdl` or an architecture")
    rows = np.empty((0, network.inputs), np.int64) if data is None else encode_data(network, data, label)
    if vectors == 0:
        empty = Failure("empty", "No vector was compared, so nothing is shown; ask for at least one")
        return Verdict(network.name, simulator, int(seed), vectors=0, mismatches=1, origins={}, failure=empty)
    count = int(vectors or _default_count(network, kind, len(rows)))
    choose = partial(Vectors, network, rows, count, vectors is not None, seed)

    # The pipeline closes first, as its threads use the simulator.
    with (
        threadpool_limits(1),
        ExitStack() as stack,
        closing(Pipeline(network, kind, choose, count)) as pipeline,
    ):
        subject = _subject(network, pipeline.depth, core, files, architecture)
        engine = stack.enter_context(kind(subject))
        engine.build()
        pace, outcomes = pipeline.send(Sender(engine, seed))

    played, probes = outcomes[-1].round, Probes(subject, seed)
    failure = (
        diagnose(subject, pipeline.vectors, played, played.fault, probes) if played and played.fault else None
    )
    if vcd is not None and (shown := played if failure else outcomes[0].round):
        write_files({Path(vcd): waveform(subject, shown, probes)}, "waveform", force=force)
    return Verdict(
        subject.top,
        simulator,
        int(seed),
        vectors=sum(each.compared for each in outcomes),
        mismatches=max(sum(each.wrong for each in outcomes), int(failure is not None)),
        origins=pipeline.vectors.counts,
        cycles=sum(each.cycles for each in outcomes),
        latency=max(each.latency for each in outcomes),
        interval=pace.interval,
        failure=failure,
    )


def _network_of(core: "Core") -> Network:
    from hwnn.hdl import network_of  # Checking Verilog has no need to wait for Amaranth.

    return network_of(core, {})


def _subject(
    network: Network, depth: int, core: "Core | None", files: list[StrPath], architecture: dict[str, Any]
) -> Subject:
    stages = None
    if core is None and (architecture or not files):
        from hwnn.hdl import Architecture, build_core  # Checking Verilog has no need to wait for Amaranth.

        stages = Architecture(**architecture).stages
        core = None if files else build_core(network, **architecture)
    return Subject(network, depth, core, files, stages)


def _default_count(network: Network, kind: type[Simulator], data_rows: int) -> int:
    weights = sum(len(before) * len(after) for before, after in pairwise(network.formats))
    count = max(
        kind.default_vectors * _USUAL_WEIGHTS // max(weights, _USUAL_WEIGHTS), kind.default_vectors // 20
    )
    # Data takes at most half of a default count. Only the native simulator has time for any amount.
    return max(count, 2 * data_rows) if kind.lanes > 1 else count
