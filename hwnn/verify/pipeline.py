"""Batches on a pool of threads. Each has its own seed and is read in turn, so threads change nothing."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from hwnn.spec import Network, port_width
from hwnn.verify.rounds import Outcome, Pace, Sender
from hwnn.verify.simulators import Simulator
from hwnn.verify.vectors import Batch, Vectors

log = logging.getLogger(__name__)

# Memory for one batch at work, and for all those that wait for the simulator to be built.
_BATCH_BYTES, _WAITING_BYTES = 2**26, 2**27
_MAX_WAITING = 64
_MIN_DEPTH, _MAX_DEPTH = 16, 8192
# The run without a reset outlasts a 16-bit counter, if the count is a million. Its cost follows the count.
_MAX_UNBROKEN, _VECTORS_A_BEAT = 70_000, 14
_PROGRESS_SECONDS = 2


class Pipeline:
    """It starts on the vectors and their answers at once, so that they overlap the hardware's build.

    `count` is at least the number of vectors. A batch gives each lane `depth` of them.
    """

    def __init__(
        self, network: Network, kind: type[Simulator], choose: Callable[[], Vectors], count: int
    ) -> None:
        port_bytes = (port_width(network.input_formats) + port_width(network.output_formats)) // 8 + 8
        vector_bytes = 2 * network.inputs + 8 * network.outputs + 4 * port_bytes + 64
        self.depth = min(max(_BATCH_BYTES // kind.lanes // vector_bytes, _MIN_DEPTH), _MAX_DEPTH)
        self._unbroken = min(count // _VECTORS_A_BEAT, _MAX_UNBROKEN)
        self._size = self.depth * kind.lanes
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._threads = min(cores, kind.threads)
        self._pool = ThreadPoolExecutor(self._threads, "hwnn-check")
        self._vectors = self._pool.submit(choose)
        self._unmade = (self._pool.submit(self._make, start) for start in range(0, count, self._size))
        self._made = deque(
            islice(self._unmade, min(_WAITING_BYTES // (self._size * port_bytes) + 1, _MAX_WAITING))
        )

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

    def send(self, sender: Sender) -> tuple[Pace, list[Outcome]]:
        """The outcomes of the batches in order, and then of a long run, up to the first that fails."""
        batches = self._batches()
        first = next(batches)
        pace, timed = sender.time(first)
        if timed.round and timed.round.fault:
            return pace, [timed]
        running, outcomes = deque([self._pool.submit(sender.send, first, pace)]), []
        long_run = None
        if self._unbroken > self.depth:
            long_run = self._pool.submit(sender.endure, first, pace, self._unbroken)
        reported = time.monotonic()
        while running:
            for batch in islice(batches, self._threads + 1 - len(running)):
                running.append(self._pool.submit(sender.send, batch, pace))
            outcomes.append(outcome := running.popleft().result())
            if outcome.round and outcome.round.fault:
                return pace, outcomes
            if running and time.monotonic() > reported + _PROGRESS_SECONDS:
                log.info(f"Compared {len(outcomes) * self._size:,} of {self.vectors.total:,} vectors")
                reported = time.monotonic()
        return pace, [*outcomes, long_run.result()] if long_run else outcomes
