"""The check that hwnn's own core stops a recurrent layer just when the model does.

A fault in the test for a settled state seldom changes an answer. The core takes a step too few or too many,
which is still within the most that it states.

Sending a batch through a simulator, in as many runs as it takes to compare every vector.

Sending a batch to a design with state: in long sequences, and with resets that meet a full state.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.model import Model
from hwnn.model.recurrent import RecurrentModel
from hwnn.spec import Network, Recurrent
from hwnn.verify.bench import MORE, OFFER, READY, REQUEST, RESET, Cycles, Requests, Stimulus, Trace
from hwnn.verify.limbs import limb_count
from hwnn.verify.native import Limbs
from hwnn.verify.scoreboard import Comparison, Fault, History, TimingRules, entries
from hwnn.verify.simulators import Simulator
from hwnn.verify.state_depth import FILLS, fill_length, sequence_length
from hwnn.verify.stimulus.stall_patterns import (
    RANDOM_THROUGHPUT,
    StreamTiming,
    random_script,
    scenes,
    sequence_script,
    smooth_script,
    soak_script,
    stress_script,
)
from hwnn.verify.stimulus.vectors import Batch
from hwnn.verify.testbench import Testbench
from hwnn.verify.verdict import counted

# The longest wait for a first answer of unknown time, and the most limbs that a trace may hold meanwhile.
MAX_WAIT = 2**16
_MAX_TRACE_LIMBS = 2**24
_TIMED_VECTORS, _TIMED_GAPS = 16, 3
# Streams of random numbers, apart from those of the vectors.
_TIMING, _SENDING, _ENDURING = 1, 2, 3


@dataclass(frozen=True)
class Load:
    """Chained `requests` that take `cycles` in all, and give a core the weights of `network`."""

    network: Network
    requests: Requests
    cycles: int

    def before(self, stimulus: Stimulus) -> Stimulus:
        lanes = len(stimulus.script)
        script = np.hstack([scenes(lanes, (RESET, 1), (REQUEST, 1), (READY, self.cycles)), stimulus.script])
        own = [] if stimulus.requests is None else [stimulus.requests]
        return Stimulus(script, stimulus.vectors, np.hstack([np.tile(self.requests, (lanes, 1)), *own]))


@dataclass(frozen=True)
class Round:
    """One run. `numbers` has a row for each vector, lane after lane, and `expected` for each answer's beat.

    Vectors that try other weights have no numbers. `load` gives the weights that the fault met.
    A network with state has a `history`.
    """

    numbers: NDArray[np.intp] | None
    stimulus: Stimulus
    expected: Limbs
    trace: Trace
    rules: TimingRules
    fault: Fault | None
    load: Load | None = None
    history: History | None = None
    origin: str = "a random vector under other weights"

    def longest_sequence(self, judgement: Comparison) -> int:
        """The most vectors that were compared with no reset among them, if the network has state."""
        return self.history.longest(judgement.compared) if self.history else 0


@dataclass(frozen=True)
class BatchResult:
    """Counts of distinct vectors and of weights' words, and the `round` that failed, or else the first.

    With state, `sequence` is the most vectors that were compared with no reset among them.
    """

    compared: int
    wrong: int
    cycles: int
    latency: int
    round: Round | None
    words: int = 0
    sequence: int = 0
    updates: int = 0

    @property
    def failed(self) -> bool:
        return bool(self.round and self.round.fault)


@dataclass(frozen=True)
class Pace:
    timing: StreamTiming
    rules: TimingRules


class Driver:
    """A volatile core has a `load` before every run."""

    def __init__(self, simulator: Simulator, seed: int, load: Load | None = None) -> None:
        self._simulator, self._testbench, self._seed, self._load = simulator, simulator.testbench, seed, load
        self._lanes, self._interface = self._testbench.plan.lanes, self._testbench.interface
        self._model = Model(self._testbench.network) if self._testbench.network.has_state else None

    def time(self, batch: Batch) -> tuple[Pace, BatchResult]:
        """Find the design's pace with a few vectors and no stalls, waiting longer and longer for them."""
        rng, testbench, interface = (
            np.random.default_rng([self._seed, 0, _TIMING]),
            self._testbench,
            self._interface,
        )
        rows = np.arange(self._lanes * _TIMED_VECTORS) % len(batch.inputs)
        longest = min(MAX_WAIT, _MAX_TRACE_LIMBS // self._lanes // limb_count(interface.output_width))
        # A buffer before and within each layer may hold a vector.
        held = 2 * len(testbench.network.layers) + 2
        latency = min(testbench.latency or 0, longest + held * interface.pace)
        cycles = (
            2 * _TIMED_VECTORS
            + latency
            + (interface.pace - 1) * (4 if testbench.plan.brief else min(held, 8) + 1)
        )
        longest = max(longest, 2 * cycles)
        timed = TimingRules(0, testbench.latency, beats=interface.outputs.count, bounded=interface.bounded)
        if not interface.is_plain or interface.pace > 2:
            timed = replace(timed, timed="first")
        while True:
            rules = replace(timed, patience=cycles // 2 if cycles >= longest else cycles)
            played, judgement = self._play(batch, rows, smooth_script(self._lanes, cycles), rules, rng)
            lanes, exits = np.divmod(judgement.left, played.trace.script.shape[1])
            following = np.diff(lanes, prepend=-1) == 0
            gaps = np.diff(exits, prepend=0)[following]
            if played.fault or len(gaps) >= _TIMED_GAPS * self._lanes or cycles >= longest:
                break
            cycles = min(8 * cycles, longest)
        interval = int(gaps.max(initial=1))
        odd = np.flatnonzero(gaps > interface.pace if interface.bounded else gaps != interface.interval)
        if (
            not played.fault
            and interface.interval
            and (len(odd) or (not len(gaps) and interface.interval > 1))
        ):
            lane, cycle, gap = (
                int(each[odd[0]]) if len(odd) else 0 for each in (lanes[following], exits[following], gaps)
            )
            played = replace(played, fault=Fault("interval", lane, cycle, None, gap))
        loading = played.trace.script.shape[1] - cycles
        wait = int(exits[~following].max(initial=loading)) - loading + interval
        # A design that states no latency may have one that varies.
        patience = 2 * wait + 16 if testbench.latency is not None else 4 * wait + 64
        if testbench.latency is not None and interface.interval and interval > 2:
            patience = wait + interval + 16
        if interface.bounded and len(gaps):  # Runs are sized for the usual time, and no answer may be late.
            interval, latest = -int(-gaps.mean() // 1), testbench.latency or 4 * wait
            patience = 1 + (max(latest, interface.pace) if interface.is_plain else latest + interface.pace)
        compared, wrong = (
            len(np.unique(rows.take(each, mode="clip"))) for each in (judgement.compared, judgement.wrong)
        )
        outcome = BatchResult(compared, wrong, played.trace.script.size, judgement.latency, played)
        filling = (wait + held * interval) * (interface.pace > 1)
        rules = replace(timed, patience=patience, pipelined=interval == 1)
        timing = StreamTiming(patience, interval, filling, interface.protocol.drops_bad_packets, rules.beats)
        return Pace(timing, rules), outcome

    def send(self, batch: Batch, pace: Pace) -> BatchResult:
        """Those that a reset destroys, or that a run has no time for, are sent again."""
        rng = np.random.default_rng([self._seed, batch.start, _SENDING])
        lanes, timing, size = self._lanes, pace.timing, len(batch.inputs)
        compared, wrong = np.zeros(size, bool), np.zeros(size, bool)
        rows, cycles, latency, rough, kept = np.arange(size), 0, 0, True, None
        while len(rows):
            opening = batch.start == cycles == 0 and not self._testbench.plan.brief
            count = self._lane_count(len(rows), timing, opening)
            rows = np.append(
                rows[: lanes * count], rng.integers(size, size=max(lanes * count - len(rows), 0))
            )
            rules = pace.rules
            if rough:
                script, rules = self._rough(count, pace, opening, rng)
            else:
                script = smooth_script(lanes, count * timing.interval + timing.timeout + 16)
            played, judgement = self._play(batch, rows, script, rules, rng)
            compared[rows.take(judgement.compared, mode="clip")] = True
            wrong[rows.take(judgement.wrong, mode="clip")] = True
            cycles, latency = cycles + played.trace.script.size, max(latency, judgement.latency)
            if not played.fault and not rough and not len(judgement.compared):
                played = replace(played, fault=Fault("hang", 0, played.trace.script.shape[1] - 1, 0))
            if played.fault or (kept is None and batch.start == 0):
                kept = played
            if played.fault:
                break
            rows = np.flatnonzero(~compared)
            rough = 2 * len(rows) > lanes * count and len(judgement.compared) > 0 and count > 4
        return BatchResult(int(compared.sum()), int(wrong.sum()), cycles, latency, kept)

    def _lane_count(self, vectors: int, timing: StreamTiming, opening: bool) -> int:
        """How many of so many `vectors` a lane takes in one run. The `opening` run needs some to spare."""
        depth = self._testbench.plan.depth
        least = 1
        if opening:
            least = max(self._simulator.min_beats // self._interface.pace, self._scenes_take(timing))
        # The plan allows for the stated interval. A slower design takes fewer vectors a run.
        most = min(max(depth * self._interface.pace // timing.interval, 4), depth)
        return min(max(-(-vectors // self._lanes), least), most)

    def _rough(
        self, count: int, pace: Pace, opening: bool, rng: np.random.Generator
    ) -> tuple[Cycles, TimingRules]:
        """A script of stalls and resets with time for about `count` vectors, and the rules to judge it by."""
        timing = pace.timing
        if timing.fill_cycles and not opening:  # Such scenes are too long to repeat.
            script = random_script(self._lanes, int(count * timing.interval / RANDOM_THROUGHPUT), timing, rng)
            return script, replace(pace.rules, timed="none")
        left = max(count - self._scenes_take(timing) // 2, 1)
        return stress_script(
            self._lanes, int(left * timing.interval / RANDOM_THROUGHPUT), timing, rng
        ), pace.rules

    @staticmethod
    def _scenes_take(timing: StreamTiming) -> int:
        """The most vectors that the scenes for a design with buffers can use up."""
        return (2 * timing.fill_cycles + timing.timeout) // timing.interval if timing.fill_cycles else 0

    def endure(self, batch: Batch, pace: Pace, cycles: int) -> BatchResult:
        """Send some of the batch round and round one lane, with no reset, and count none of it."""
        rng, interface = np.random.default_rng([self._seed, 0, _ENDURING]), self._interface
        cycles = min(cycles, _MAX_TRACE_LIMBS // limb_count(interface.inputs.width + interface.output_width))
        rows = (
            np.arange(max(cycles // pace.timing.interval, 1)) % self._testbench.plan.depth % len(batch.inputs)
        )
        script = soak_script(int(cycles / RANDOM_THROUGHPUT), pace.timing, rng)
        played, judgement = self._play(batch, rows, script, pace.rules, rng)
        return BatchResult(
            0, 0, script.size, judgement.latency, played, sequence=played.longest_sequence(judgement)
        )

    def _play(
        self,
        batch: Batch,
        rows: NDArray[np.intp],
        script: Cycles,
        rules: TimingRules,
        rng: np.random.Generator,
    ) -> tuple[Round, Comparison]:
        inputs, expected = (each.T.take(rows, axis=1).T for each in (batch.inputs, batch.expected))
        stimulus = Stimulus(self._interface.script(script), inputs.reshape(len(script), -1, inputs.shape[1]))
        stimulus = self._load.before(stimulus) if self._load else stimulus
        play = self._simulator.observe if batch.counts_toggles else self._simulator.play
        trace, history = play(stimulus, rng), None
        if model := self._model:
            history = History(trace, expected, lambda _: model)
            history, expected, judgement = history.judge(self._interface, rules)
        else:
            expected = expected.reshape(len(rows) * rules.beats, -1)
            judgement = Comparison(trace, expected, rules)
        return Round(
            batch.start + rows, stimulus, expected, trace, rules, judgement.fault, self._load, history
        ), judgement


# A stream of random numbers, apart from those of rounds.py.
_SEQUENCING = 6
# One vector in so many is sent again, among random resets.
_SHUFFLED_EVERY = 4
# The vectors that follow the last reset of a full state.
_AFTER_RESET = 8
_MIN_RESETS, _MAX_RESETS = 2, 16


class StatefulDriver(Driver):
    def send(self, batch: Batch, pace: Pace) -> BatchResult:
        """A vector counts once it is compared in a sequence, after those that precede it in the batch."""
        rng = np.random.default_rng([self._seed, batch.start, _SEQUENCING])
        compared = np.zeros(len(batch.inputs), bool)
        wrong = np.zeros_like(compared)
        cycles = latency = longest = 0
        kept = None
        for played, judgement, in_order in self._runs(batch, pace, rng):
            assert played.numbers is not None
            rows = played.numbers - batch.start
            if in_order or played.fault:
                compared[rows.take(judgement.compared, mode="clip")] = True
                longest = max(longest, played.longest_sequence(judgement))
            wrong[rows.take(judgement.wrong, mode="clip")] = True
            cycles += played.trace.script.size
            latency = max(latency, judgement.latency)
            if played.fault or (kept is None and batch.start == 0):
                kept = played
            if played.fault:
                break
        return BatchResult(int(compared.sum()), int(wrong.sum()), cycles, latency, kept, sequence=longest)

    def _runs(
        self, batch: Batch, pace: Pace, rng: np.random.Generator
    ) -> Iterator[tuple[Round, Comparison, bool]]:
        """Each run, and whether it kept the batch's order. The short ones come first."""
        size = len(batch.inputs)
        opening = batch.start == 0 and not self._testbench.plan.brief
        count = self._lane_count(size // _SHUFFLED_EVERY + 1, pace.timing, opening)
        script, rules = self._rough(count, pace, opening, rng)
        yield *self._play(batch, rng.integers(size, size=self._lanes * count), script, rules, rng), False
        if batch.start == 0:
            yield *self._reset_when_full(batch, pace, rng), False
        for rows in self._sequences(batch):
            yield *self._play_whole(batch, rows, pace, rng), True

    def _sequences(self, batch: Batch) -> Iterator[NDArray[np.intp]]:
        """The rows of each run, by lane. A lane first repeats enough earlier vectors to fill the state."""
        network = self._testbench.network
        size = len(batch.inputs)
        most = min(self._testbench.plan.depth, size)
        overlap = min(fill_length(network) - 1, most // 2)
        least = sequence_length(network) if batch.start == 0 else 1
        covered = 0
        while covered < size:
            first = max(covered - overlap, 0)
            stride = min(-(-(size - first - overlap) // self._lanes), most - overlap)
            starts = first + stride * np.arange(self._lanes)
            count = min(max(stride + overlap, least), most)
            yield (starts[:, None] + np.arange(count)) % size
            covered = int(starts[-1]) + count
            least = 1

    def _play_whole(
        self, batch: Batch, rows: NDArray[np.intp], pace: Pace, rng: np.random.Generator
    ) -> tuple[Round, Comparison]:
        """Run until every lane has answered all of its `rows`, which takes longer if the pace varies."""
        timing = pace.timing
        cycles = rows.shape[1] * timing.interval
        answered = 0
        while True:
            script = sequence_script(self._lanes, cycles, timing, rng)
            played, judgement = self._play(batch, rows.ravel(), script, pace.rules, rng)
            if played.fault or len(judgement.compared) == rows.size:
                return played, judgement
            if len(judgement.compared) <= answered:
                return replace(played, fault=Fault("hang", 0, played.trace.script.shape[1] - 1, 0)), judgement
            answered = len(judgement.compared)
            cycles *= 2

    def _reset_when_full(
        self, batch: Batch, pace: Pace, rng: np.random.Generator
    ) -> tuple[Round, Comparison]:
        """Fill the state and reset it, a few times.

        The first lane fills it with the highest vector and then the lowest, which between them set every bit.
        """
        timing = pace.timing
        size = len(batch.inputs)
        depth = self._testbench.plan.depth
        fill = max(min(fill_length(self._testbench.network), min(size, depth) // FILLS), 1)
        resets = min(max(size // self._lanes // fill // FILLS, _MIN_RESETS), _MAX_RESETS)
        rows = rng.integers(size, size=(self._lanes, min(resets * fill + _AFTER_RESET, depth)))
        sums = batch.expected.sum(axis=1, dtype=np.int64)
        rows[0, :fill] = sums.argmax()
        rows[0, fill : 2 * fill] = sums.argmin()
        filling = [(RESET, 1), (OFFER | READY, fill * timing.interval)]
        ending = [
            (RESET, 1),
            (OFFER | READY, _AFTER_RESET * timing.interval),
            (MORE | READY, timing.timeout),
        ]
        script = np.array(scenes(self._lanes, *filling * resets, *ending))
        return self._play(batch, rows.ravel(), script, pace.rules, rng)


# The most values of states to hold at a time.
_BLOCK_VALUES = 2**22
# One vector in so many of the first batch is timed.
_TIMED_EVERY = 16
# A stream of random numbers, apart from those of rounds.py.
_SETTLING = 7


class SettlingDriver(Driver):
    def time_steps(self, batch: Batch, pace: Pace, index: int) -> BatchResult:
        """Send the first vectors one at a time, and compare their times with the steps of layer `index`."""
        testbench, size = self._testbench, len(batch.inputs)
        count = min(size // _TIMED_EVERY // self._lanes + 1, testbench.plan.depth)
        rows = np.arange(self._lanes * count) % size
        alone = [(OFFER | READY, 1), (READY, pace.timing.timeout)]
        script = np.array(scenes(self._lanes, (RESET, 1), *alone * count))
        rng = np.random.default_rng([self._seed, 0, _SETTLING])
        played, judgement = self._play(batch, rows, script, pace.rules, rng)
        if not played.fault:
            assert batch.codes is not None
            lanes, cycles = np.divmod(judgement.left, script.shape[1])
            latencies = judgement.left - np.flatnonzero(entries(played.trace))
            steps = steps_taken(Model(testbench.network), index, batch.codes[rows])
            if found := mistimed(steps, latencies):
                vector, detail = found
                fault = Fault("steps", int(lanes[vector]), int(cycles[vector]), vector, detail=detail)
                played = replace(played, fault=fault)
        return BatchResult(0, 0, script.size, 0, played)


def settling_layer(testbench: Testbench) -> int | None:
    """The index of the layer whose steps decide the time of a lone vector, if just one does."""
    core, network = testbench.core, testbench.network
    if not core or core.exact_timing or core.architecture.has_multipliers or network.has_state:
        return None
    recurrent = {index: layer for index, layer in enumerate(network.layers) if isinstance(layer, Recurrent)}
    if len(recurrent) != 1 or not testbench.interface.is_plain:
        return None
    ((index, layer),) = recurrent.items()
    return None if layer.temperatures else index


def steps_taken(model: Model, index: int, codes: NDArray[Any]) -> NDArray[np.intp]:
    """For each row of inputs, the steps of layer `index`, up to the first that changes nothing."""
    layer, neurons = model.network.layers[index], model.layers[index]
    assert isinstance(layer, Recurrent)
    assert isinstance(neurons, RecurrentModel)
    most = layer.steps + (layer.settled or layer.energy)
    inputs = codes.T
    for earlier in model.layers[:index]:
        inputs = earlier(inputs)
    steps = []
    for block in np.array_split(inputs, min(inputs.size * most // _BLOCK_VALUES + 1, len(codes)), axis=1):
        changes = np.diff(neurons.states(block, most - 1), axis=0).any(axis=1)
        steps.append(1 + changes.sum(axis=0))
    return np.concatenate(steps)


def mistimed(steps: NDArray[np.intp], latencies: NDArray[np.intp]) -> tuple[int, str] | None:
    """The first vector whose latency does not follow from its steps, and how, if there is one.

    Equal steps must take equal times, and more steps longer.
    """
    counts, groups = np.unique(steps, return_inverse=True)
    usual = np.array([np.bincount(latencies[steps == each]).argmax() for each in counts])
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
