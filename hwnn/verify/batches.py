"""Running the batches and the other tests of a check on a pool of threads.

Each has its own seed, and results are read in order, so the number of threads changes nothing.
"""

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
from hwnn.verify.driver import BatchResult, Driver, Pace, SettlingDriver, settling_layer
from hwnn.verify.interface import CoreInterface
from hwnn.verify.onchip.driver import LearningDriver
from hwnn.verify.simulators import Native, Simulator
from hwnn.verify.simulators.native import FOUR_STATE_CAUSE, FourState
from hwnn.verify.sizing import outruns_plan, stored_vectors, vector_bytes
from hwnn.verify.spiking_driver import driver_for
from hwnn.verify.stimulus.sequences import sequence_length
from hwnn.verify.stimulus.stall_patterns import RANDOM_THROUGHPUT
from hwnn.verify.stimulus.vectors import Batch, Vectors
from hwnn.verify.testbench import BenchSize
from hwnn.verify.weight_port import WeightPortDriver

log = logging.getLogger(__name__)

# Memory for all the batches that wait for the simulator to be built.
_WAITING_BYTES = 2**27
_MAX_WAITING = 64
# A slow DUT's vectors are divided among batches of about so many cycles, unless they are sequences.
_MAX_BATCH_CYCLES = 2**23
_MIN_BATCH_VECTORS = 16
_MIN_EVENT_BATCH_VECTORS = 4
# The soak test's length follows the count. With a million vectors, it outlasts a 16-bit counter.
_MAX_SOAK_CYCLES = 70_000
_VECTORS_PER_SOAK_BEAT = 14
# The four-state run of a DUT that cannot stop has vectors for so many cycles, or else this many.
_FOUR_STATE_CYCLES = 2**16
_FOUR_STATE_VECTORS = 2**10
_PROGRESS_SECONDS = 2
_Returned = TypeVar("_Returned")
_SKIPPED = BatchResult(0, 0, 0, 0, None)


class SlowDesign(Exception):
    """A DUT that states no interval takes `interval` cycles a vector, so its check needs another plan."""

    def __init__(self, interval: int) -> None:
        super().__init__(interval)
        self.interval = interval


def with_replanning(run: Callable[[CoreInterface, bool], _Returned], interface: CoreInterface) -> _Returned:
    """Call `run(interface, replan)`, and once more at the measured pace if that raises `SlowDesign`."""
    try:
        return run(interface, True)
    except SlowDesign as slow:
        return run(replace(interface, pace=slow.interval), False)


class BatchRunner:
    """Makes the vectors and their answers in the background while the simulator is built, then sends them.

    `count` is at least the number of vectors. A batch gives each lane the testbench's depth of them. For a
    learning core, `learning` has the arguments of `LearningDriver.send`.
    """

    def __init__(
        self,
        interface: CoreInterface,
        plan: BenchSize,
        kind: type[Simulator],
        make_vectors: Callable[[], Vectors],
        count: int,
        learning: tuple[NDArray[Any], int] | None = None,
        has_state: bool = False,
    ) -> None:
        self._learning = learning
        soak_cycles = min(count // _VECTORS_PER_SOAK_BEAT * interface.pace, _MAX_SOAK_CYCLES)
        batch_cycles = plan.depth * interface.pace / RANDOM_THROUGHPUT
        self._soak_cycles = soak_cycles if soak_cycles > batch_cycles else 0
        size = plan.depth * plan.lanes
        if not has_state:
            fewest = _MIN_EVENT_BATCH_VECTORS if interface.event_driven else _MIN_BATCH_VECTORS
            size = min(size, max(_MAX_BATCH_CYCLES // interface.pace, fewest * plan.lanes))
        if interface.pace > 1:  # Equal batches keep the threads equally busy.
            batches = -(-count // size)
            size = -(-count // batches)
        self._size = size
        self._threads = min(core_count(), kind.threads)
        self._pool = ThreadPoolExecutor(self._threads, "hwnn-check")
        self._failed: list[int] = []
        self._vectors = self._pool.submit(make_vectors)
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
        while self._made:
            batch = self._made.popleft().result()
            if batch is None:
                return
            yield batch
            self._made.extend(islice(self._unmade, max(self._threads + 1 - len(self._made), 0)))

    def _send(self, driver: Driver, batch: Batch, pace: Pace) -> BatchResult:
        """Nothing after a failed batch is read, so none of it is run."""
        if any(start < batch.start for start in self._failed):
            return _SKIPPED
        result = driver.send(batch, pace)
        if result.failed:
            self._failed.append(batch.start)
        return result

    def _try(self, test: Callable[[], BatchResult]) -> BatchResult:
        return _SKIPPED if self._failed else test()

    def send(
        self, simulator: Simulator, seed: int, replan: bool = False
    ) -> tuple[int | None, list[BatchResult]]:
        """Run everything until one part fails, and return the measured interval and each part's result.

        Any learning test comes first, then the batches, and then the other tests. If the caller can `replan`,
        a DUT that is far slower than was planned for raises `SlowDesign`. A user's Verilog that passes in the
        native simulator is run again in four states, if that may differ.
        """
        interval, results = self._send_all(simulator, seed, replan)
        testbench = simulator.testbench
        if results[-1].failed or not (isinstance(simulator, Native) and testbench.needs_four_states):
            return interval, results
        with FourState(testbench) as four_state:
            four_state.build()
            if not four_state.stops:
                self._size = min(self._size, max(_FOUR_STATE_CYCLES // (interval or 1), _FOUR_STATE_VECTORS))
                self._starts = range(1)
                self._soak_cycles = 0
            self._make_batches(self._threads)
            _, again = self._send_all(four_state, seed, replan=False)
        played = again[-1].round
        if not (played and played.fault):
            return interval, results
        played = replace(played, fault=replace(played.fault, cause=FOUR_STATE_CAUSE))
        return interval, [*again[:-1], replace(again[-1], round=played)]

    def _send_all(
        self, simulator: Simulator, seed: int, replan: bool
    ) -> tuple[int | None, list[BatchResult]]:
        testbench = simulator.testbench
        network = testbench.network
        interface = testbench.interface
        port_driver = WeightPortDriver(simulator, seed) if interface.weights else None
        if port_driver:
            timed = port_driver.measure()
            if timed.failed:
                return None, [timed]
        results: list[BatchResult] = []
        if port_driver and self._learning:
            results.append(LearningDriver(simulator, seed, port_driver.request_cycles).send(*self._learning))
            if results[-1].failed:
                return None, results
        driver = driver_for(testbench)(simulator, seed, port_driver.first_load() if port_driver else None)
        batches = self._batches()
        first = next(batches)
        pace, timed = driver.measure(first)
        interval = pace.timing.interval
        if timed.failed:
            return interval, [*results, timed]
        total = self.vectors.total
        is_slower = replan and interval > interface.pace and not interface.event_driven
        if is_slower and outruns_plan(network, testbench.size, type(simulator), total, interval):
            raise SlowDesign(interval)
        running = deque([self._pool.submit(self._send, driver, first, pace)])
        tests = self._other_tests(simulator, seed, driver, port_driver, first, pace)
        queued = [self._pool.submit(self._try, test) for test in tests]
        reported = time.monotonic()
        sent = 0
        while running:
            for batch in islice(batches, self._threads + 1 - len(running)):
                running.append(self._pool.submit(self._send, driver, batch, pace))
            result = running.popleft().result()
            results.append(replace(result, latency=max(result.latency, timed.latency)))
            if result.failed:
                return interval, results
            sent += self._size
            if running and time.monotonic() > reported + _PROGRESS_SECONDS:
                log.info(f"Compared {sent:,} of {total:,} vectors")
                reported = time.monotonic()
        for test in queued:
            results.append(test.result())
            if results[-1].failed:
                break
        return interval, results

    def _other_tests(
        self,
        simulator: Simulator,
        seed: int,
        driver: Driver,
        port_driver: WeightPortDriver | None,
        batch: Batch,
        pace: Pace,
    ) -> Iterator[Callable[[], BatchResult]]:
        """The tests that follow the batches: of a weight port, of a recurrent layer's steps, and the soak."""
        testbench = simulator.testbench
        if port_driver:
            for run in range(port_driver.runs):
                yield partial(port_driver.try_others, run, pace, self.vectors)
            if not testbench.size.brief:
                yield partial(port_driver.interleave, pace)
        settling = settling_layer(testbench)
        if settling is not None:
            yield partial(SettlingDriver(simulator, seed).time_steps, batch, pace, settling)
        cycles = max(self._soak_cycles, _cycles_to_fill(simulator, self.vectors.total, pace.timing.interval))
        if cycles:
            yield partial(driver.soak, batch, pace, cycles)


def _cycles_to_fill(simulator: Simulator, count: int, interval: int) -> int:
    """The cycles that fill a user's design's storage twice, within the budget; 0 if `count` vectors do."""
    testbench = simulator.testbench
    plan = testbench.size
    if count < sequence_length(testbench.network):  # The check is undecided, whatever else is run.
        return 0
    cycles = min(2 * stored_vectors(testbench) * interval, simulator.default_cycles // plan.lanes)
    return cycles if cycles > min(count // plan.lanes, plan.depth) * interval else 0
