"""The drivers, which play batches of vectors through a simulator and hand each trace to the scoreboard."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn._util.text import counted
from hwnn.model import Model
from hwnn.model.recurrent import RecurrentModel
from hwnn.spec import Network, Recurrent
from hwnn.verify.bench import (
    I_READY,
    I_VALID,
    LONE,
    MORE,
    OFFER,
    READY,
    REQUEST,
    RESET,
    Cycles,
    Requests,
    Stimulus,
    Trace,
)
from hwnn.verify.monitors import first_wrong_update, missing_steps
from hwnn.verify.packing import Limbs, limb_count
from hwnn.verify.scoreboard import Comparison, Fault, History, TimingRules
from hwnn.verify.simulators import Simulator
from hwnn.verify.stimulus.sequences import FILLS, fill_length, restarts, sequence_length
from hwnn.verify.stimulus.spike_trains import wanted_length
from hwnn.verify.stimulus.stall_patterns import (
    RANDOM_THROUGHPUT,
    StreamTiming,
    directed_script,
    random_script,
    sequence_script,
    smooth_script,
    soak_script,
    stress_script,
)
from hwnn.verify.stimulus.vectors import Batch, is_sequenced
from hwnn.verify.testbench import Testbench

# The longest wait for a first answer of unknown time, and the most limbs that a trace may hold meanwhile.
MAX_WAIT = 2**16
_MAX_TRACE_LIMBS = 2**24
# To measure its timing, each lane is sent this many vectors, and must show this many gaps between answers.
_TIMED_VECTORS = 16
_TIMED_GAPS = 3
# If filling a DUT's buffers could take more cycles than these, a run first finds how many vectors they hold.
_MAX_ASSUMED_FILL = 2**20
_FIRST_CAPACITY = 4
# With state, one vector in this many is sent again among random resets.
_SHUFFLED_EVERY = 4
# A full state is reset between these numbers of times, and then a few vectors follow.
_MIN_RESETS = 2
_MAX_RESETS = 16
_VECTORS_AFTER_RESET = 8
# One vector in this many of the first batch has its recurrent steps timed.
_STEPS_TIMED_EVERY = 16
_MAX_STATE_VALUES = 2**22
# After a reset, a core may take this long to clear its RAMs, and then some cycles for each neuron of a layer.
_CLEARING_CYCLES = 64
_CLEARING_CYCLES_PER_NEURON = 2
# Keys of independent random streams. `WeightPortDriver` has 4 and 5, and `LearningDriver` 8.
_TIMING_STREAM = 1
_SENDING_STREAM = 2
_SOAK_STREAM = 3
_SEQUENCE_STREAM = 6
_SETTLING_STREAM = 7
_LONE_STREAM = 9


@dataclass(frozen=True)
class WeightLoad:
    """Chained `requests` that take `cycles` in all, and give a core the weights of `network`."""

    network: Network
    requests: Requests
    cycles: int

    def before(self, stimulus: Stimulus) -> Stimulus:
        """Return `stimulus` with this load at the start of every lane."""
        lanes = len(stimulus.script)
        script = np.hstack(
            [directed_script(lanes, (RESET, 1), (REQUEST, 1), (READY, self.cycles)), stimulus.script]
        )
        requests = np.tile(self.requests, (lanes, 1))
        if stimulus.requests is not None:
            requests = np.hstack([requests, stimulus.requests])
        return replace(stimulus, script=script, requests=requests)


@dataclass(frozen=True)
class Round:
    """One simulation run from power-up, with all that is needed to explain its fault.

    Attributes
    ----------
    numbers : array or None
        The number of each vector, lane after lane. Vectors that have no numbers have an `origin`.
    expected : Limbs
        A row for each beat of each answer.
    load : WeightLoad or None
        The weights in force at the fault, if they had to be loaded.
    history : History or None
        The sequences that a network with state was sent.
    """

    numbers: NDArray[np.intp] | None
    stimulus: Stimulus
    expected: Limbs
    trace: Trace
    rules: TimingRules
    fault: Fault | None
    load: WeightLoad | None = None
    history: History | None = None
    origin: str = "a random vector under other weights"

    def longest_sequence(self, comparison: Comparison) -> int:
        """Return the most vectors that were compared with no reset among them, if the network has state."""
        return self.history.longest(comparison.compared) if self.history else 0

    def with_monitors(self, comparison: Comparison) -> "Round":
        """Return this run with any wrong neuron as its fault, if that came first. The monitors are freed."""
        if not (self.history and self.trace.monitored):
            return self
        faults = filter(None, [first_wrong_update(self.trace, self.history), self.fault])
        fault = min(faults, key=lambda each: each.cycle, default=None)
        fault = fault or missing_steps(self.trace, self.history, comparison.compared)
        self.trace.monitored.clear()
        return replace(self, fault=fault)

    def hung(self) -> "Round":
        """Return this run as a failure to make any progress."""
        return replace(self, fault=Fault("hang", 0, self.trace.last_cycle, 0))


@dataclass(frozen=True)
class BatchResult:
    """What one batch, or one other test, found.

    Attributes
    ----------
    compared, wrong : int
        The distinct vectors whose answers were compared, and those that differed.
    cycles : int
        The cycles simulated, in all lanes together.
    latency : int
        The longest that was timed.
    round : Round or None
        The run that failed, or else the first, if it was kept.
    words : int
        The other weights and biases that were tried.
    sequence : int
        With state, the most vectors that were compared with no reset among them.
    updates : int
        The samples that were learned.
    times : tuple of int
        The cycles that each row of the data took in an idle DUT, if they were timed.
    """

    compared: int
    wrong: int
    cycles: int
    latency: int
    round: Round | None
    words: int = 0
    sequence: int = 0
    updates: int = 0
    times: tuple[int, ...] = ()

    @property
    def failed(self) -> bool:
        return bool(self.round and self.round.fault)


@dataclass(frozen=True)
class Pace:
    """A DUT's measured `timing`, which sizes the scripts, and the `rules` that the scoreboard holds it to."""

    timing: StreamTiming
    rules: TimingRules


class Driver:
    """Sends vectors to a DUT whose network has no state. A volatile core gets its `load` before every run."""

    def __init__(self, simulator: Simulator, seed: int, load: WeightLoad | None = None) -> None:
        self._simulator = simulator
        self._testbench = simulator.testbench
        self._seed = seed
        self._load = load
        self._lanes = self._testbench.size.lanes
        self._interface = self._testbench.interface
        network = self._testbench.network
        self._model = Model(network) if is_sequenced(network, self._interface) else None
        # Buffers before and within a layer each hold a vector, and the FIFOs where paths join hold more.
        joins = sum(layer.arity > 1 for layer in network.layers)
        self._capacity = 2 * len(network.layers) + 6 * joins + 2

    def measure(self, batch: Batch) -> tuple[Pace, BatchResult]:
        """Measure the DUT's timing with a few vectors and no stalls, waiting longer and longer for them."""
        rng = np.random.default_rng([self._seed, 0, _TIMING_STREAM])
        interface = self._interface
        stated = self._testbench.latency
        rows = np.arange(self._lanes * _TIMED_VECTORS) % len(batch.inputs)
        max_cycles = min(MAX_WAIT, _MAX_TRACE_LIMBS // self._lanes // limb_count(interface.output_width))
        latency = min(stated or 0, max_cycles + self._capacity * interface.pace)
        intervals = 4 if self._testbench.size.brief else min(self._capacity, 8) + 1
        cycles = 2 * _TIMED_VECTORS + latency + (interface.pace - 1) * intervals
        max_cycles = max(max_cycles, 2 * cycles)
        rules = TimingRules(0, stated, beats=interface.outputs.count, bounded=interface.bounded)
        if not interface.is_plain or interface.pace > 2:
            rules = replace(rules, timed="first")

        while True:
            is_last = cycles >= max_cycles
            rules = replace(rules, timeout=cycles // 2 if is_last else cycles)
            played, comparison = self._play(batch, rows, smooth_script(self._lanes, cycles), rules, rng)
            lanes, exits = np.divmod(comparison.left, played.trace.script.shape[1])
            follows = np.diff(lanes, prepend=-1) == 0  # Whether an answer is not its lane's first.
            gaps = np.diff(exits, prepend=0)[follows]
            if played.fault or len(gaps) >= _TIMED_GAPS * self._lanes or is_last:
                break
            cycles = min(8 * cycles, max_cycles)
        if not played.fault:
            played = replace(played, fault=self._interval_fault(lanes[follows], exits[follows], gaps))

        loading = played.trace.script.shape[1] - cycles
        timing = self._timing(int(exits[~follows].max(initial=loading)) - loading, gaps)
        rules = replace(rules, timeout=timing.timeout, pipelined=timing.interval == 1)
        compared = len(np.unique(rows.take(comparison.compared, mode="clip")))
        wrong = len(np.unique(rows.take(comparison.wrong, mode="clip")))
        result = BatchResult(compared, wrong, played.trace.script.size, comparison.latency, played)
        pace = Pace(timing, rules)
        if timing.fill_cycles > _MAX_ASSUMED_FILL and not (played.fault or self._testbench.size.brief):
            return self._measure_capacity(batch, pace, result, rng)
        return pace, result

    def _measure_capacity(
        self, batch: Batch, pace: Pace, result: BatchResult, rng: np.random.Generator
    ) -> tuple[Pace, BatchResult]:
        """Take no answer until the DUT has refused beats for a whole timeout, and size the scripts by that.

        An engine runs many layers with one set of buffers, so it holds far fewer vectors than is assumed.
        """
        timing = pace.timing
        held = _FIRST_CAPACITY
        while 2 * held < self._capacity:
            rows = np.arange(self._lanes * self._capacity) % len(batch.inputs)
            script = directed_script(
                self._lanes, (RESET, 1), (OFFER, held * timing.interval + timing.timeout)
            )
            played, comparison = self._play(batch, rows, np.array(script), pace.rules, rng)
            if played.fault:
                return pace, replace(result, wrong=len(comparison.wrong), round=played)
            latest = played.trace.flags[:, -timing.timeout :]
            if (latest & (I_VALID | I_READY) == I_VALID).all():
                spare = max(self._capacity - int(played.trace.entries().sum(axis=1).max()) - 2, 0)
                timing = replace(timing, fill_cycles=timing.fill_cycles - spare * timing.interval)
                break
            held *= 2
        return replace(pace, timing=timing), result

    def send(self, batch: Batch, pace: Pace) -> BatchResult:
        """Compare every vector. One that a reset destroys, or that a run has no time for, is sent again."""
        rng = np.random.default_rng([self._seed, batch.start, _SENDING_STREAM])
        lanes = self._lanes
        timing = pace.timing
        size = len(batch.inputs)
        tally = _BatchTally(batch)
        pending = np.arange(size)
        with_stalls = True
        while len(pending):
            is_first = batch.start == 0 and tally.cycles == 0 and not self._testbench.size.brief
            count = self._vectors_per_lane(len(pending), timing, is_first)
            filler = rng.integers(size, size=max(lanes * count - len(pending), 0))
            rows = np.append(pending[: lanes * count], filler)
            if with_stalls:
                script, rules = self._stalling_script(count, pace, is_first, rng)
            else:
                script = smooth_script(lanes, count * timing.interval + timing.timeout + 16)
                rules = pace.rules
            played, comparison = self._play(batch, rows, script, rules, rng)
            progressed = len(comparison.compared) > 0
            if not (played.fault or with_stalls or progressed):
                played = played.hung()
            tally.add(played, comparison)
            if played.fault:
                break
            pending = np.flatnonzero(~tally.compared)
            # The last few vectors go without stalls and resets, so that one more run finishes them.
            many_remain = 2 * len(pending) > lanes * count and count > 4
            with_stalls = progressed and many_remain
        if not played.fault and self._times_data(batch):
            played, comparison, tally.times = self.time_rows(batch, batch.data, pace.rules)
            tally.add(played, comparison)
        return tally.result()

    def time_rows(
        self, batch: Batch, rows: range, rules: TimingRules
    ) -> tuple[Round, Comparison, tuple[int, ...]]:
        """Send each of `rows` to an idle DUT with no stall, and count from its first beat in to its last out.

        Each lane takes a run of consecutive rows after one reset. The testbench must be one that drains.
        """
        rng = np.random.default_rng([self._seed, batch.start, _LONE_STREAM])
        network = self._testbench.network
        fewest = 1 if network.memory_depth else min(sequence_length(network), self._testbench.size.depth)
        count = max(-(-len(rows) // self._lanes), fewest)
        sent = np.resize(rows, self._lanes * count)
        waits = (RESET, 1), (READY, clearing_cycles(network))
        script = np.array(directed_script(self._lanes, *waits, (OFFER | READY | LONE, 1)))
        played, comparison = self._play(batch, sent, script, replace(rules, timed="none", drains=True), rng)
        if played.fault:
            return played, comparison, ()
        if len(comparison.finished) < len(sent):
            return played.hung(), comparison, ()
        cycles = comparison.finished - played.trace.beginnings()
        return played, comparison, tuple(cycles[: len(rows)].tolist())

    def _times_data(self, batch: Batch) -> bool:
        return bool(batch.data) and self._testbench.size.drains and "i_valid" in self._testbench.wiring.fields

    def soak(self, batch: Batch, pace: Pace, cycles: int) -> BatchResult:
        """Send some of the batch again and again in one lane, with no reset, and count none of it."""
        rng = np.random.default_rng([self._seed, 0, _SOAK_STREAM])
        interface = self._interface
        cycles = min(cycles, _MAX_TRACE_LIMBS // limb_count(interface.inputs.width + interface.output_width))
        count = max(cycles // pace.timing.interval, 1)
        rows = np.arange(count) % self._testbench.size.depth % len(batch.inputs)
        script = soak_script(int(cycles / RANDOM_THROUGHPUT), pace.timing, rng)
        played, comparison = self._play(batch, rows, script, pace.rules, rng)
        sequence = played.longest_sequence(comparison)
        return BatchResult(0, 0, script.size, comparison.latency, played, sequence=sequence)

    def _interval_fault(
        self, lanes: NDArray[np.intp], cycles: NDArray[np.intp], gaps: NDArray[np.intp]
    ) -> Fault | None:
        """The first of the `gaps` between answers that breaks a stated interval."""
        interface = self._interface
        if not interface.interval:
            return None
        if not len(gaps) and interface.interval > 1:
            return Fault("interval", 0, 0, None, 0)
        wrong = np.flatnonzero(gaps > interface.pace if interface.bounded else gaps != interface.interval)
        if not len(wrong):
            return None
        first = wrong[0]
        return Fault("interval", int(lanes[first]), int(cycles[first]), None, int(gaps[first]))

    def _timing(self, first_answer: int, gaps: NDArray[np.intp]) -> StreamTiming:
        """The timing of a DUT that gave its `first_answer` in that cycle, and others after these `gaps`."""
        interface = self._interface
        stated = self._testbench.latency
        interval = int(gaps.max(initial=1))
        wait = first_answer + interval
        if interface.bounded and len(gaps):  # Runs are sized for the usual time, and no answer may be late.
            interval = int(np.ceil(gaps.mean()))
            latest = stated or 4 * wait
            timeout = 1 + (max(latest, interface.pace) if interface.is_plain else latest + interface.pace)
        elif stated is None:  # Its latency may vary.
            timeout = 4 * wait + 64
        elif interface.interval and interval > 2:
            timeout = wait + interval + 16
        else:
            timeout = 2 * wait + 16
        fill_cycles = wait + self._capacity * interval if interface.pace > 1 else 0
        packets = interface.protocol.drops_bad_packets
        return StreamTiming(timeout, interval, fill_cycles, packets, interface.outputs.count)

    def _vectors_per_lane(self, vectors: int, timing: StreamTiming, is_first: bool) -> int:
        """How many of so many `vectors` a lane takes in one run. A check's first run needs some to spare."""
        depth = self._testbench.size.depth
        minimum = 1
        if is_first:
            minimum = max(self._simulator.min_beats // self._interface.pace, _scenario_vectors(timing))
        # The testbench is sized for the stated interval. A slower DUT takes fewer vectors per run.
        maximum = min(max(depth * self._interface.pace // timing.interval, 4), depth)
        return min(max(-(-vectors // self._lanes), minimum), maximum)

    def _stalling_script(
        self, count: int, pace: Pace, is_first: bool, rng: np.random.Generator
    ) -> tuple[Cycles, TimingRules]:
        """A script of stalls and resets with time for about `count` vectors, and the rules for its trace."""
        timing = pace.timing
        if timing.fill_cycles and not is_first:  # A slow DUT's directed scenarios are too long to repeat.
            script = random_script(self._lanes, int(count * timing.interval / RANDOM_THROUGHPUT), timing, rng)
            return script, replace(pace.rules, timed="none")
        remaining = max(count - _scenario_vectors(timing) // 2, 1)
        cycles = int(remaining * timing.interval / RANDOM_THROUGHPUT)
        return stress_script(self._lanes, cycles, timing, rng), pace.rules

    def _play(
        self,
        batch: Batch,
        rows: NDArray[np.intp],
        script: Cycles,
        rules: TimingRules,
        rng: np.random.Generator,
    ) -> tuple[Round, Comparison]:
        """Send these `rows` of the batch, lane after lane, and score the trace."""
        # The arrays are in Fortran order, so their transposes are the faster to index.
        inputs = batch.inputs.T.take(rows, axis=1).T
        expected = batch.expected.T.take(rows, axis=1).T
        vectors = inputs.reshape(len(script), -1, inputs.shape[1])
        stimulus = Stimulus(self._interface.script(script), vectors, patience=rules.patience)
        if self._load:
            stimulus = self._load.before(stimulus)
        play = self._simulator.observe if batch.counts_toggles else self._simulator.play
        trace = play(stimulus, rng)
        stimulus = replace(stimulus, script=trace.script)
        model = self._model
        history = None
        if model:
            history = History(trace, expected, lambda _: model)
            history, expected, comparison = history.compare(self._interface, rules)
        else:
            expected = expected.reshape(len(rows) * rules.beats, -1)
            comparison = Comparison(trace, expected, rules)
        numbers = batch.start + rows
        played = Round(numbers, stimulus, expected, trace, rules, comparison.fault, self._load, history)
        return played.with_monitors(comparison), comparison


def clearing_cycles(network: Network) -> int:
    """Return the cycles that a core is allowed for clearing its state after a reset."""
    return _CLEARING_CYCLES + _CLEARING_CYCLES_PER_NEURON * max(tensor.size for tensor in network.tensors)


def _scenario_vectors(timing: StreamTiming) -> int:
    """The most vectors that the directed scenarios for a DUT with buffers can use up."""
    return (2 * timing.fill_cycles + timing.timeout) // timing.interval if timing.fill_cycles else 0


class _BatchTally:
    """Adds up the runs of one batch."""

    def __init__(self, batch: Batch) -> None:
        self.compared = np.zeros(len(batch.inputs), bool)
        self.cycles = 0
        self.times: tuple[int, ...] = ()
        self._start = batch.start
        self._wrong = np.zeros_like(self.compared)
        self._latency = 0
        self._sequence = 0
        self._kept: Round | None = None

    def add(self, played: Round, comparison: Comparison, counts: bool = True) -> None:
        """Add a run. Its wrong vectors are always tallied, and its compared ones only if it `counts`."""
        assert played.numbers is not None
        rows = played.numbers - self._start
        if counts:
            self.compared[rows.take(comparison.compared, mode="clip")] = True
            self._sequence = max(self._sequence, played.longest_sequence(comparison))
        self._wrong[rows.take(comparison.wrong, mode="clip")] = True
        self.cycles += played.trace.script.size
        self._latency = max(self._latency, comparison.latency)
        if played.fault or (self._kept is None and self._start == 0):
            self._kept = played

    def result(self) -> BatchResult:
        compared = int(self.compared.sum())
        wrong = int(self._wrong.sum())
        return BatchResult(
            compared, wrong, self.cycles, self._latency, self._kept, sequence=self._sequence, times=self.times
        )


class StatefulDriver(Driver):
    """Sends vectors to a DUT whose network has state: in long sequences, and with resets of a full state."""

    def send(self, batch: Batch, pace: Pace) -> BatchResult:
        """A vector counts once it is compared in a sequence, after those that precede it in the batch."""
        rng = np.random.default_rng([self._seed, batch.start, _SEQUENCE_STREAM])
        tally = _BatchTally(batch)
        for played, comparison, in_order in self._runs(batch, pace, rng):
            tally.add(played, comparison, counts=in_order or bool(played.fault))
            if played.fault:
                return tally.result()
        if self._times_data(batch):
            played, comparison, tally.times = self.time_rows(batch, batch.data, pace.rules)
            tally.add(played, comparison)
        return tally.result()

    def _runs(
        self, batch: Batch, pace: Pace, rng: np.random.Generator
    ) -> Iterator[tuple[Round, Comparison, bool]]:
        """Each run, and whether it kept the batch's order. The short ones come first."""
        size = len(batch.inputs)
        is_first = batch.start == 0 and not self._testbench.size.brief
        count = self._vectors_per_lane(size // _SHUFFLED_EVERY + 1, pace.timing, is_first)
        script, rules = self._stalling_script(count, pace, is_first, rng)
        yield *self._play(batch, rng.integers(size, size=self._lanes * count), script, rules, rng), False
        if batch.start == 0:
            yield *self._reset_when_full(batch, pace, rng), False
        for first in batch.firsts[:: self._lanes]:
            firsts = np.resize(np.arange(first, batch.firsts.stop, batch.firsts.step), (self._lanes, 1))
            rows = firsts + np.arange(min(batch.firsts.step, self._testbench.size.depth))
            yield *self._play_whole(batch, rows, pace, rng), False
        for rows in self._sequences(batch):
            yield *self._play_whole(batch, rows, pace, rng), True

    def _sequences(self, batch: Batch) -> Iterator[NDArray[np.intp]]:
        """The rows of each run, by lane. A lane first repeats enough earlier vectors to fill the state."""
        network = self._testbench.network
        size = len(batch.inputs)
        max_length = min(self._testbench.size.depth, size)
        overlap = min(fill_length(network) - 1, max_length // 2)
        min_length = wanted_length(network) if batch.start == 0 else 1
        covered = 0
        if restarts(network) and self._times_data(batch) and not batch.data.start:
            covered = batch.data.stop  # They are compared as they are timed.
        while covered < size:
            first = max(covered - overlap, 0)
            stride = min(-(-(size - first - overlap) // self._lanes), max_length - overlap)
            starts = first + stride * np.arange(self._lanes)
            length = min(max(stride + overlap, min_length), max_length)
            yield (starts[:, None] + np.arange(length)) % size
            covered = int(starts[-1]) + length
            min_length = 1

    def _play_whole(
        self, batch: Batch, rows: NDArray[np.intp], pace: Pace, rng: np.random.Generator
    ) -> tuple[Round, Comparison]:
        """Run until every lane has answered all of its `rows`, which takes longer if the timing varies."""
        cycles = rows.shape[1] * pace.timing.interval
        if pace.rules.drains:  # The drain takes as long as the rest needs.
            cycles = cycles // 2 + 1
        answered = 0
        while True:
            script = sequence_script(self._lanes, cycles, pace.timing, rng)
            played, comparison = self._play(batch, rows.ravel(), script, pace.rules, rng)
            if played.fault or len(comparison.compared) == rows.size:
                return played, comparison
            if len(comparison.compared) <= answered or pace.rules.drains:
                return played.hung(), comparison
            answered = len(comparison.compared)
            cycles *= 2

    def _reset_when_full(
        self, batch: Batch, pace: Pace, rng: np.random.Generator
    ) -> tuple[Round, Comparison]:
        """Fill the state and reset it, a few times.

        The first lane fills it with the highest vector and then the lowest, which between them set every bit.
        """
        timing = pace.timing
        size = len(batch.inputs)
        depth = self._testbench.size.depth
        fill = max(min(fill_length(self._testbench.network), min(size, depth) // FILLS), 1)
        resets = min(max(size // self._lanes // fill // FILLS, _MIN_RESETS), _MAX_RESETS)
        rows = rng.integers(size, size=(self._lanes, min(resets * fill + _VECTORS_AFTER_RESET, depth)))
        sums = batch.expected.sum(axis=1, dtype=np.int64)
        rows[0, :fill] = sums.argmax()
        rows[0, fill : 2 * fill] = sums.argmin()
        parts = resets * [(RESET, 1), (OFFER | READY, fill * timing.interval)]
        parts += [(RESET, 1), (OFFER | READY, _VECTORS_AFTER_RESET * timing.interval)]
        parts += [(MORE | READY, timing.timeout)]
        return self._play(
            batch, rows.ravel(), np.array(directed_script(self._lanes, *parts)), pace.rules, rng
        )


class SettlingDriver(Driver):
    """Checks that hwnn's own core stops a recurrent layer just when the model does.

    A fault in the test for a settled state seldom changes an answer. The core takes a step too few or too
    many, which is still within the latency that it states.
    """

    def time_steps(self, batch: Batch, pace: Pace, index: int) -> BatchResult:
        """Send the first vectors one at a time, and compare their times with the steps of layer `index`."""
        size = len(batch.inputs)
        count = min(size // _STEPS_TIMED_EVERY // self._lanes + 1, self._testbench.size.depth)
        rows = np.arange(self._lanes * count) % size
        lone_vectors = count * [(OFFER | READY, 1), (READY, pace.timing.timeout)]
        script = np.array(directed_script(self._lanes, (RESET, 1), *lone_vectors))
        rng = np.random.default_rng([self._seed, 0, _SETTLING_STREAM])
        played, comparison = self._play(batch, rows, script, pace.rules, rng)
        if not played.fault:
            assert batch.codes is not None
            latencies = comparison.left - np.flatnonzero(played.trace.entries())
            steps = _steps_taken(Model(self._testbench.network), index, batch.codes[rows])
            mistimed = _first_mistimed(steps, latencies)
            if mistimed:
                vector, detail = mistimed
                lane, cycle = divmod(int(comparison.left[vector]), script.shape[1])
                played = replace(played, fault=Fault("steps", lane, cycle, vector, detail=detail))
        return BatchResult(0, 0, script.size, 0, played)


def settling_layer(testbench: Testbench) -> int | None:
    """Return the index of the layer whose steps decide the time of a lone vector, if just one does."""
    core = testbench.core
    network = testbench.network
    if not core or core.exact_timing:
        return None
    if core.architecture.has_multipliers or network.has_state:
        return None
    recurrent = {index: layer for index, layer in enumerate(network.layers) if isinstance(layer, Recurrent)}
    if len(recurrent) != 1 or not testbench.interface.is_plain:
        return None
    index, layer = recurrent.popitem()
    return None if layer.temperatures else index


def _steps_taken(model: Model, index: int, codes: NDArray[Any]) -> NDArray[np.intp]:
    """For each row of inputs, the steps of layer `index`, up to the first that changes nothing."""
    layer = model.network.layers[index]
    neurons = model.layers[index]
    assert isinstance(layer, Recurrent)
    assert isinstance(neurons, RecurrentModel)
    max_steps = layer.steps + 1 if layer.settled or layer.energy else layer.steps
    inputs = model.operands(index, model.tensors([codes.T], index))
    blocks = min(inputs.size * max_steps // _MAX_STATE_VALUES + 1, len(codes))
    steps = []
    for block in np.array_split(inputs, blocks, axis=1):
        changes = np.diff(neurons.states(block, max_steps - 1), axis=0).any(axis=1)
        steps.append(1 + changes.sum(axis=0))
    return np.concatenate(steps)


def _first_mistimed(steps: NDArray[np.intp], latencies: NDArray[np.intp]) -> tuple[int, str] | None:
    """The first vector whose latency does not follow from its steps, and how, if there is one.

    Equal steps must take equal times, and more steps longer.
    """
    counts, groups = np.unique(steps, return_inverse=True)
    usual = np.array([np.bincount(latencies[steps == count]).argmax() for count in counts])
    others = groups
    wrong = np.flatnonzero(latencies != usual[groups])
    if not len(wrong):
        others = groups - 1
        wrong = np.flatnonzero((groups > 0) & (latencies <= usual[others]))
    if not len(wrong):
        return None
    vector = int(wrong[0])
    other = others[vector]
    return vector, (
        f"it stops after {counted(int(steps[vector]), 'step')} in the model, and took "
        f"{counted(int(latencies[vector]), 'cycle')}; others of {counted(int(counts[other]), 'step')} "
        f"take {usual[other]:,}"
    )
