"""Batches on a pool of threads. Each has its own seed and is read in turn, so threads change nothing."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from numpy.typing import NDArray

from hwnn._util.tools import core_count
from hwnn.verify.driver import BatchResult, Driver, Pace, SettlingDriver, StatefulDriver, settling_layer
from hwnn.verify.interface import CoreInterface
from hwnn.verify.onchip.driver import LearningDriver
from hwnn.verify.simulators import Native, Simulator
from hwnn.verify.simulators.native import FOUR_STATE_CAUSE, FourState
from hwnn.verify.sizing import outruns_plan, stored_vectors, vector_bytes
from hwnn.verify.state_depth import sequence_length
from hwnn.verify.stimulus.stall_patterns import RANDOM_THROUGHPUT
from hwnn.verify.stimulus.vectors import Batch, Vectors
from hwnn.verify.testbench import BenchSize
from hwnn.verify.weight_port import Loader

log = logging.getLogger(__name__)

# Memory for all the batches that wait for the simulator to be built.
_WAITING_BYTES = 2**27
_MAX_WAITING = 64
# The run without a reset outlasts a 16-bit counter, if the count is a million. Its cost follows the count.
_MAX_UNBROKEN, _VECTORS_A_BEAT = 70_000, 14
# The four-state run of a design that cannot stop has vectors for so many cycles, or else this many.
_FOUR_STATE_CYCLES = 2**16
_FOUR_STATE_VECTORS = 2**10
_PROGRESS_SECONDS = 2
_Result = TypeVar("_Result")
_SKIPPED = BatchResult(0, 0, 0, 0, None)


class SlowDesign(Exception):
    """A design that states no interval takes `interval` cycles a vector, so its check needs another plan."""

    def __init__(self, interval: int) -> None:
        super().__init__(interval)
        self.interval = interval


def with_replanning(run: Callable[[CoreInterface, bool], _Result], interface: CoreInterface) -> _Result:
    """`run(interface, replan)`, and once more at the measured pace if that raises `SlowDesign`."""
    try:
        return run(interface, True)
    except SlowDesign as slow:
        return run(replace(interface, pace=slow.interval), False)


class BatchRunner:
    """It starts on the vectors and their answers at once, so that they overlap the hardware's build.

    `count` is at least the number of vectors. A batch gives each lane the plan's depth of them.
    """

    def __init__(
        self,
        interface: CoreInterface,
        plan: BenchSize,
        kind: type[Simulator],
        choose: Callable[[], Vectors],
        count: int,
        learning: tuple[NDArray[Any], int] | None = None,
    ) -> None:
        self._learning = learning
        unbroken = min(count // _VECTORS_A_BEAT * interface.pace, _MAX_UNBROKEN)
        self._unbroken = unbroken * (unbroken > plan.depth * interface.pace / RANDOM_THROUGHPUT)
        # Equal batches keep the threads equally busy.
        self._size = size = plan.depth * plan.lanes
        if interface.pace > 1:
            self._size = size = -(-count // -(-count // size))
        self._threads = min(core_count(), kind.threads)
        self._pool = ThreadPoolExecutor(self._threads, "hwnn-check")
        self._failed: list[int] = []
        self._vectors = self._pool.submit(choose)
        self._starts = range(0, count, size)
        self._make_batches(min(_WAITING_BYTES // (size * vector_bytes(interface)) + 1, _MAX_WAITING))

    def _make_batches(self, ahead: int) -> None:
        self._unmade = (self._pool.submit(self._make, start) for start in self._starts)
        self._made = deque(islice(self._unmade, ahead))

    @property
    def vectors(self) -> Vectors:
        return self._vectors.result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _make(self, start: int) -> Batch | None:
        return self.vectors.batch(start, self._size) if start < self.vectors.total else None

    def _batches(self) -> Iterator[Batch]:
        while self._made and (batch := self._made.popleft().result()):
            yield batch
            self._made.extend(islice(self._unmade, max(self._threads + 1 - len(self._made), 0)))

    def _send(self, sender: Driver, batch: Batch, pace: Pace) -> BatchResult:
        """Nothing after a failed batch is read, so none of it is run."""
        if any(start < batch.start for start in self._failed):
            return _SKIPPED
        outcome = sender.send(batch, pace)
        if outcome.failed:
            self._failed.append(batch.start)
        return outcome

    def _try(self, trial: Callable[[], BatchResult]) -> BatchResult:
        return _SKIPPED if self._failed else trial()

    def send(
        self, simulator: Simulator, seed: int, replan: bool = False
    ) -> tuple[int | None, list[BatchResult]]:
        """The interval, and the outcomes of the batches and then of other trials, until one fails.

        If the caller can `replan`, a design that is far slower than was planned for raises `SlowDesign`.
        A user's Verilog that passes in the native simulator is run again in four states, if that may differ.
        """
        interval, outcomes = self._send_all(simulator, seed, replan)
        testbench = simulator.testbench
        if outcomes[-1].failed or not (isinstance(simulator, Native) and testbench.needs_four_states):
            return interval, outcomes
        with FourState(testbench) as four_state:
            four_state.build()
            if not four_state.stops:
                self._size = min(self._size, max(_FOUR_STATE_CYCLES // (interval or 1), _FOUR_STATE_VECTORS))
                self._starts = range(1)
                self._unbroken = 0
            self._make_batches(self._threads)
            _, again = self._send_all(four_state, seed, replan=False)
        played = again[-1].round
        if not (played and played.fault):
            return interval, outcomes
        played = replace(played, fault=replace(played.fault, cause=FOUR_STATE_CAUSE))
        return interval, [*again[:-1], replace(again[-1], round=played)]

    def _send_all(
        self, simulator: Simulator, seed: int, replan: bool
    ) -> tuple[int | None, list[BatchResult]]:
        testbench = simulator.testbench
        network, interface = testbench.network, testbench.interface
        loader = Loader(simulator, seed) if interface.weights else None
        if loader and (timed := loader.time()).failed:
            return None, [timed]
        outcomes: list[BatchResult] = []
        if loader and self._learning:
            outcomes.append(LearningDriver(simulator, seed, loader.request_cycles).send(*self._learning))
            if outcomes[-1].failed:
                return None, outcomes
        kind = StatefulDriver if network.has_state else Driver
        sender = kind(simulator, seed, loader.first_load() if loader else None)
        batches = self._batches()
        first = next(batches)
        pace, timed = sender.time(first)
        if timed.failed:
            return pace.timing.interval, [*outcomes, timed]
        interval, total = pace.timing.interval, self.vectors.total
        is_slower = replan and interval > interface.pace
        if is_slower and outruns_plan(network, testbench.plan, type(simulator), total, interval):
            raise SlowDesign(interval)
        running = deque([self._pool.submit(self._send, sender, first, pace)])
        others: list[Callable[[], BatchResult]] = []
        if loader:
            others += [partial(loader.try_others, run, pace, self.vectors) for run in range(loader.runs)]
            others += [partial(loader.jostle, pace)] if not testbench.plan.brief else []
        if (settling := settling_layer(testbench)) is not None:
            others.append(partial(SettlingDriver(simulator, seed).time_steps, first, pace, settling))
        if unbroken := max(self._unbroken, _cycles_to_fill(simulator, total, interval)):
            others.append(partial(sender.endure, first, pace, unbroken))
        trials = [self._pool.submit(self._try, each) for each in others]
        reported = time.monotonic()
        while running:
            for batch in islice(batches, self._threads + 1 - len(running)):
                running.append(self._pool.submit(self._send, sender, batch, pace))
            outcome = running.popleft().result()
            outcomes.append(replace(outcome, latency=max(outcome.latency, timed.latency)))
            if outcome.failed:
                return pace.timing.interval, outcomes
            if running and time.monotonic() > reported + _PROGRESS_SECONDS:
                log.info(f"Compared {len(outcomes) * self._size:,} of {self.vectors.total:,} vectors")
                reported = time.monotonic()
        for trial in trials:
            outcomes.append(trial.result())
            if outcomes[-1].failed:
                break
        return pace.timing.interval, outcomes


def _cycles_to_fill(simulator: Simulator, count: int, interval: int) -> int:
    """A run that fills a user's design twice, if the budget allows, or 0 if `count` vectors do that."""
    testbench = simulator.testbench
    plan = testbench.plan
    if count < sequence_length(testbench.network):  # The check is undecided, whatever else is run.
        return 0
    cycles = min(2 * stored_vectors(testbench) * interval, simulator.default_cycles // plan.lanes)
    return cycles if cycles > min(count // plan.lanes, plan.depth) * interval else 0
