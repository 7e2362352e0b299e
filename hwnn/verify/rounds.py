"""Sending a batch through a simulator, in as many runs as it takes to compare every vector."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hwnn.verify.bench import Cycles, Trace
from hwnn.verify.judge import Fault, Judgement, Rules
from hwnn.verify.native import Limbs
from hwnn.verify.native.limbs import limb_count
from hwnn.verify.scripts import ROUGH_SPEED, rough_script, smooth_script, unbroken_script
from hwnn.verify.simulators import Simulator
from hwnn.verify.vectors import Batch

# The longest wait for a first answer, and the most limbs that a trace may hold while waiting.
MAX_WAIT = 2**16
_MAX_TRACE_LIMBS = 2**24
_TIMED_BEATS = 16
# Streams of random numbers, apart from those of the vectors.
_TIMING, _SENDING, _ENDURING = 1, 2, 3


@dataclass(frozen=True)
class Round:
    """One run. `numbers`, `inputs` and `expected` have a row for each vector, lane after lane."""

    numbers: NDArray[np.intp]
    inputs: Limbs
    expected: Limbs
    trace: Trace
    rules: Rules
    fault: Fault | None


@dataclass(frozen=True)
class Outcome:
    """Counts of distinct vectors, and the `round` that failed, or else the first."""

    compared: int
    wrong: int
    cycles: int
    latency: int
    round: Round | None


@dataclass(frozen=True)
class Pace:
    interval: int
    rules: Rules


class Sender:
    def __init__(self, simulator: Simulator, seed: int) -> None:
        self._simulator, self._subject, self._seed = simulator, simulator.subject, seed
        self._lanes = simulator.lanes

    def time(self, batch: Batch) -> tuple[Pace, Outcome]:
        """Find the design's pace with a few beats and no stalls, waiting longer and longer for them."""
        rng, subject = np.random.default_rng([self._seed, 0, _TIMING]), self._subject
        rows = np.arange(self._lanes * _TIMED_BEATS) % len(batch.inputs)
        longest = min(MAX_WAIT, _MAX_TRACE_LIMBS // self._lanes // limb_count(subject.output_width))
        cycles = 2 * _TIMED_BEATS + min(subject.latency or 0, longest)
        while True:
            rules = Rules(cycles // 2 if cycles >= longest else cycles, subject.latency)
            played, judgement = self._play(batch, rows, smooth_script(self._lanes, cycles), rules, rng)
            lanes, exits = np.divmod(judgement.left, cycles)
            gaps = np.diff(exits)[np.diff(lanes) == 0]
            if played.fault or len(gaps) >= 3 * self._lanes or cycles >= longest:
                break
            cycles = min(8 * cycles, longest)
        interval = int(gaps.max(initial=1))
        if not played.fault and subject.core and interval != subject.core.interval:
            played = replace(played, fault=Fault("interval", 0, int(exits.max(initial=0)), None, interval))
        wait = int(exits[np.diff(lanes, prepend=-1) != 0].max(initial=0)) + interval
        # A design that states no latency may have one that varies.
        patience = 2 * wait + 16 if subject.latency is not None else 4 * wait + 64
        compared, wrong = (
            len(np.unique(rows.take(each, mode="clip"))) for each in (judgement.compared, judgement.wrong)
        )
        outcome = Outcome(compared, wrong, self._lanes * cycles, judgement.latency, played)
        return Pace(interval, Rules(patience, subject.latency, interval == 1)), outcome

    def send(self, batch: Batch, pace: Pace) -> Outcome:
        """Those that a reset destroys, or that a run has no time for, are sent again."""
        rng, lanes, depth = (
            np.random.default_rng([self._seed, batch.start, _SENDING]),
            self._lanes,
            self._subject.depth,
        )
        size, patience = len(batch.inputs), pace.rules.patience
        compared, wrong = np.zeros(size, bool), np.zeros(size, bool)
        rows, cycles, latency, rough, kept = np.arange(size), 0, 0, True, None
        while len(rows):
            least = self._simulator.least_beats if batch.start == cycles == 0 else 1
            count = min(max(-(-len(rows) // lanes), least), max(depth // pace.interval, 4))
            rows = np.append(
                rows[: lanes * count], rng.integers(size, size=max(lanes * count - len(rows), 0))
            )
            if rough:
                script = rough_script(lanes, int(count * pace.interval / ROUGH_SPEED), patience, rng)
            else:
                script = smooth_script(lanes, count * pace.interval + 2 * patience)
            played, judgement = self._play(batch, rows, script, pace.rules, rng)
            compared[rows.take(judgement.compared, mode="clip")] = True
            wrong[rows.take(judgement.wrong, mode="clip")] = True
            cycles, latency = cycles + script.size, max(latency, judgement.latency)
            if not played.fault and not rough and not len(judgement.compared):
                played = replace(played, fault=Fault("hang", 0, script.shape[1] - 1, 0))
            if played.fault or (kept is None and batch.start == 0):
                kept = played
            if played.fault:
                break
            rows = np.flatnonzero(~compared)
            rough = 2 * len(rows) > lanes * count and len(judgement.compared) > 0 and count > 4
        return Outcome(int(compared.sum()), int(wrong.sum()), cycles, latency, kept)

    def endure(self, batch: Batch, pace: Pace, beats: int) -> Outcome:
        """Send some of the batch round and round one lane, with no reset, and count none of it."""
        rng, subject = np.random.default_rng([self._seed, 0, _ENDURING]), self._subject
        beats = min(beats, _MAX_TRACE_LIMBS // limb_count(subject.input_width + subject.output_width))
        rows = np.arange(max(beats // pace.interval, 1)) % subject.depth % len(batch.inputs)
        script = unbroken_script(int(beats / ROUGH_SPEED), pace.rules.patience, rng)
        played, judgement = self._play(batch, rows, script, pace.rules, rng)
        return Outcome(0, 0, script.size, judgement.latency, played)

    def _play(
        self, batch: Batch, rows: NDArray[np.intp], script: Cycles, rules: Rules, rng: np.random.Generator
    ) -> tuple[Round, Judgement]:
        inputs, expected = (each.T.take(rows, axis=1).T for each in (batch.inputs, batch.expected))
        trace = self._simulator.play(script, inputs.reshape(len(script), -1, inputs.shape[1]), rng)
        judgement = Judgement(trace, expected, rules)
        return Round(batch.start + rows, inputs, expected, trace, rules, judgement.fault), judgement
