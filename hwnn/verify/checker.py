"""The whole check: stimuli, model and simulator working side by side, and one verdict."""

import logging
import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import threadpool_limits

from hwnn.errors import HwnnError
from hwnn.model import encode_data
from hwnn.outputs import StrPath, check_replaceable, write_files
from hwnn.spec import Network
from hwnn.verify.diagnosis import Probes, diagnose
from hwnn.verify.packing import port_width
from hwnn.verify.rounds import Outcome, Pace, Sender
from hwnn.verify.simulators import SIMULATORS, Simulator
from hwnn.verify.subject import Subject
from hwnn.verify.vectors import Batch, Vectors
from hwnn.verify.verdict import Failure, Verdict
from hwnn.verify.waveform import waveform

if TYPE_CHECKING:
    from hwnn.data import Data
    from hwnn.hdl import Core

log = logging.getLogger(__name__)

# Memory for one batch at work, and for all those that wait for the simulator to be built.
_BATCH_BYTES, _WAITING_BYTES = 2**26, 2**27
_MIN_DEPTH, _MAX_DEPTH = 16, 8192
# The default count is for networks of up to this many weights, and shrinks for larger ones.
_USUAL_WEIGHTS = 20_000
_PROGRESS_SECONDS = 2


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
    for name, value in (("vectors", vectors or 0), ("seed", seed)):
        if not isinstance(value, int | np.integer) or value < 0:
            raise HwnnError(f"{name} is {value!r:.40}; give a whole number, 0 or more")
    if vcd is not None:
        check_replaceable([vcd], "waveform", force=force)
    kind, files = SIMULATORS[simulator], [hdl] if isinstance(hdl, str | os.PathLike) else list(hdl)
    core, network = (None, network) if isinstance(network, Network) else (network, network.network)
    if core is not None and (files or architecture):
        raise HwnnError("a core is hardware already; give its network to use `hdl` or an architecture")
    rows = np.empty((0, network.inputs), np.int64) if data is None else encode_data(network, data, label)
    if vectors == 0:
        failure = Failure("empty", "No vector was compared, so nothing is shown; ask for at least one")
        return Verdict(network.name, simulator, seed, 0, 1, {}, failure=failure)
    count = int(vectors or _default_count(network, kind, len(rows)))

    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1))
        run = _Run(network, kind, stack)
        # The stimuli and their answers are made while the hardware is being built.
        sequence = run.pool.submit(Vectors, network, rows, count, vectors is not None, seed)
        run.prepare(sequence, count)
        subject = _subject(network, run.depth, core, files, architecture)
        engine = stack.enter_context(kind(subject))
        stack.callback(run.stop)
        engine.build()
        pace, outcomes = run.send(Sender(engine, seed), sequence)

    played, probes, failure = outcomes[-1].round, Probes(subject, seed), None
    if played and played.fault:
        failure = diagnose(subject, sequence.result(), played, played.fault, probes)
    if vcd is not None and (shown := played if failure else outcomes[0].round):
        write_files({Path(vcd): waveform(subject, shown, probes)}, "waveform", force=force)
    compared, wrong = sum(each.compared for each in outcomes), sum(each.wrong for each in outcomes)
    return Verdict(
        subject.top, simulator, seed, compared, max(wrong, int(failure is not None)), sequence.result().counts,
        sum(each.cycles for each in outcomes), max(each.latency for each in outcomes), pace.interval, failure,
    )  # fmt: skip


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


class _Run:
    """Batches on a pool of threads. Each has its own seed and is read in turn, so threads change nothing."""

    def __init__(self, network: Network, kind: type[Simulator], stack: ExitStack) -> None:
        port_bytes = (port_width(network.input_formats) + port_width(network.output_formats)) // 8 + 8
        vector_bytes = 2 * network.inputs + 8 * network.outputs + 4 * port_bytes + 64
        self.depth = min(max(_BATCH_BYTES // kind.lanes // vector_bytes, _MIN_DEPTH), _MAX_DEPTH)
        self._size = self.depth * kind.lanes
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._threads = min(cores, kind.threads)
        self._ahead = min(max(_WAITING_BYTES // (self._size * port_bytes), 1), 64)
        self.pool = ThreadPoolExecutor(self._threads, "hwnn-check")
        stack.callback(self.stop)

    def stop(self) -> None:
        self.pool.shutdown(cancel_futures=True)

    def prepare(self, sequence: Future[Vectors], count: int) -> None:
        def make(start: int) -> Batch | None:
            return sequence.result().batch(start, self._size) if start < sequence.result().total else None

        self._unmade = (self.pool.submit(make, start) for start in range(0, count, self._size))
        self._made = deque(batch for _, batch in zip(range(self._ahead), self._unmade, strict=False))

    def _batches(self) -> Iterator[Batch]:
        while self._made and (batch := self._made.popleft().result()):
            yield batch
            if len(self._made) <= self._threads and (later := next(self._unmade, None)):
                self._made.append(later)

    def send(self, sender: Sender, sequence: Future[Vectors]) -> tuple[Pace, list[Outcome]]:
        """The outcomes of the batches in order, up to the first that fails."""
        batches = self._batches()
        first = next(batches)
        pace, timed = sender.time(first)
        if timed.round and timed.round.fault:
            return pace, [timed]
        running, outcomes = deque([self.pool.submit(sender.send, first, pace)]), []
        reported = time.monotonic()
        while running:
            while len(running) <= self._threads and (batch := next(batches, None)):
                running.append(self.pool.submit(sender.send, batch, pace))
            outcomes.append(outcome := running.popleft().result())
            if outcome.round and outcome.round.fault:
                break
            if running and time.monotonic() > reported + _PROGRESS_SECONDS:
                log.info(
                    "Compared %s of %s vectors",
                    f"{len(outcomes) * self._size:,}",
                    f"{sequence.result().total:,}",
                )
                reported = time.monotonic()
        return pace, outcomes
