"""Sending a batch through a simulator, in as many runs as it takes to compare every vector."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hwnn.model import Model
from hwnn.spec import Network
from hwnn.verify.bench import ASK, READY, RESET, Cycles, Requests, Stimulus, Trace
from hwnn.verify.history import History
from hwnn.verify.judge import Fault, Judgement, Rules
from hwnn.verify.native import Limbs
from hwnn.verify.native.limbs import limb_count
from hwnn.verify.scripts import (
    ROUGH_SPEED,
    Tempo,
    random_script,
    rough_script,
    scenes,
    smooth_script,
    unbroken_script,
)
from hwnn.verify.simulators import Simulator
from hwnn.verify.vectors import Batch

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
        script = np.hstack([scenes(lanes, (RESET, 1), (ASK, 1), (READY, self.cycles)), stimulus.script])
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
    rules: Rules
    fault: Fault | None
    load: Load | None = None
    history: History | None = None

    def longest_sequence(self, judgement: Judgement) -> int:
        """The most vectors that were compared with no reset among them, if the network has state."""
        return self.history.longest(judgement.compared) if self.history else 0


@dataclass(frozen=True)
class Outcome:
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

    @property
    def failed(self) -> bool:
        return bool(self.round and self.round.fault)


@dataclass(frozen=True)
class Pace:
    tempo: Tempo
    rules: Rules


class Sender:
    """A volatile core has a `load` before every run."""

    def __init__(self, simulator: Simulator, seed: int, load: Load | None = None) -> None:
        self._simulator, self._subject, self._seed, self._load = simulator, simulator.subject, seed, load
        self._lanes, self._contract = self._subject.plan.lanes, self._subject.contract
        self._model = Model(self._subject.network) if self._subject.network.has_state else None

    def time(self, batch: Batch) -> tuple[Pace, Outcome]:
        """Find the design's pace with a few vectors and no stalls, waiting longer and longer for them."""
        rng, subject, contract = (
            np.random.default_rng([self._seed, 0, _TIMING]),
            self._subject,
            self._contract,
        )
        rows = np.arange(self._lanes * _TIMED_VECTORS) % len(batch.inputs)
        longest = min(MAX_WAIT, _MAX_TRACE_LIMBS // self._lanes // limb_count(contract.output_width))
        # A buffer before and within each layer may hold a vector.
        held = 2 * len(subject.network.layers) + 2
        latency = min(subject.latency or 0, longest + held * contract.pace)
        cycles = (
            2 * _TIMED_VECTORS
            + latency
            + (contract.pace - 1) * (4 if subject.plan.brief else min(held, 8) + 1)
        )
        longest = max(longest, 2 * cycles)
        timed = Rules(0, subject.latency, beats=contract.outputs.count, bounded=contract.bounded)
        if not contract.is_plain or contract.pace > 2:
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
        odd = np.flatnonzero(gaps > contract.pace if contract.bounded else gaps != contract.interval)
        if not played.fault and contract.interval and (len(odd) or (not len(gaps) and contract.interval > 1)):
            lane, cycle, gap = (
                int(each[odd[0]]) if len(odd) else 0 for each in (lanes[following], exits[following], gaps)
            )
            played = replace(played, fault=Fault("interval", lane, cycle, None, gap))
        loading = played.trace.script.shape[1] - cycles
        wait = int(exits[~following].max(initial=loading)) - loading + interval
        # A design that states no latency may have one that varies.
        patience = 2 * wait + 16 if subject.latency is not None else 4 * wait + 64
        if subject.latency is not None and contract.interval and interval > 2:
            patience = wait + interval + 16
        if contract.bounded and len(gaps):  # Runs are sized for the usual time, and no answer may be late.
            interval, latest = -int(-gaps.mean() // 1), subject.latency or 4 * wait
            patience = 1 + (max(latest, contract.pace) if contract.is_plain else latest + contract.pace)
        compared, wrong = (
            len(np.unique(rows.take(each, mode="clip"))) for each in (judgement.compared, judgement.wrong)
        )
        outcome = Outcome(compared, wrong, played.trace.script.size, judgement.latency, played)
        filling = (wait + held * interval) * (contract.pace > 1)
        rules = replace(timed, patience=patience, pipelined=interval == 1)
        tempo = Tempo(patience, interval, filling, contract.protocol.drops_bad_packets, rules.beats)
        return Pace(tempo, rules), outcome

    def send(self, batch: Batch, pace: Pace) -> Outcome:
        """Those that a reset destroys, or that a run has no time for, are sent again."""
        rng = np.random.default_rng([self._seed, batch.start, _SENDING])
        lanes, tempo, size = self._lanes, pace.tempo, len(batch.inputs)
        compared, wrong = np.zeros(size, bool), np.zeros(size, bool)
        rows, cycles, latency, rough, kept = np.arange(size), 0, 0, True, None
        while len(rows):
            opening = batch.start == cycles == 0 and not self._subject.plan.brief
            count = self._lane_count(len(rows), tempo, opening)
            rows = np.append(
                rows[: lanes * count], rng.integers(size, size=max(lanes * count - len(rows), 0))
            )
            rules = pace.rules
            if rough:
                script, rules = self._rough(count, pace, opening, rng)
            else:
                script = smooth_script(lanes, count * tempo.interval + tempo.patience + 16)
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
        return Outcome(int(compared.sum()), int(wrong.sum()), cycles, latency, kept)

    def _lane_count(self, vectors: int, tempo: Tempo, opening: bool) -> int:
        """How many of so many `vectors` a lane takes in one run. The `opening` run needs some to spare."""
        depth = self._subject.plan.depth
        least = 1
        if opening:
            least = max(self._simulator.least_beats // self._contract.pace, self._scenes_take(tempo))
        # The plan allows for the stated interval. A slower design takes fewer vectors a run.
        most = min(max(depth * self._contract.pace // tempo.interval, 4), depth)
        return min(max(-(-vectors // self._lanes), least), most)

    def _rough(self, count: int, pace: Pace, opening: bool, rng: np.random.Generator) -> tuple[Cycles, Rules]:
        """A script of stalls and resets with time for about `count` vectors, and the rules to judge it by."""
        tempo = pace.tempo
        if tempo.filling and not opening:  # Such scenes are too long to repeat.
            script = random_script(self._lanes, int(count * tempo.interval / ROUGH_SPEED), tempo, rng)
            return script, replace(pace.rules, timed="none")
        left = max(count - self._scenes_take(tempo) // 2, 1)
        return rough_script(self._lanes, int(left * tempo.interval / ROUGH_SPEED), tempo, rng), pace.rules

    @staticmethod
    def _scenes_take(tempo: Tempo) -> int:
        """The most vectors that the scenes for a design with buffers can use up."""
        return (2 * tempo.filling + tempo.patience) // tempo.interval if tempo.filling else 0

    def endure(self, batch: Batch, pace: Pace, cycles: int) -> Outcome:
        """Send some of the batch round and round one lane, with no reset, and count none of it."""
        rng, contract = np.random.default_rng([self._seed, 0, _ENDURING]), self._contract
        cycles = min(cycles, _MAX_TRACE_LIMBS // limb_count(contract.inputs.width + contract.output_width))
        rows = np.arange(max(cycles // pace.tempo.interval, 1)) % self._subject.plan.depth % len(batch.inputs)
        script = unbroken_script(int(cycles / ROUGH_SPEED), pace.tempo, rng)
        played, judgement = self._play(batch, rows, script, pace.rules, rng)
        return Outcome(
            0, 0, script.size, judgement.latency, played, sequence=played.longest_sequence(judgement)
        )

    def _play(
        self, batch: Batch, rows: NDArray[np.intp], script: Cycles, rules: Rules, rng: np.random.Generator
    ) -> tuple[Round, Judgement]:
        inputs, expected = (each.T.take(rows, axis=1).T for each in (batch.inputs, batch.expected))
        stimulus = Stimulus(self._contract.script(script), inputs.reshape(len(script), -1, inputs.shape[1]))
        stimulus = self._load.before(stimulus) if self._load else stimulus
        play = self._simulator.observe if batch.observed else self._simulator.play
        trace, history = play(stimulus, rng), None
        if model := self._model:
            history = History(trace, expected, lambda _: model)
            history, expected, judgement = history.judge(self._contract, rules)
        else:
            expected = expected.reshape(len(rows) * rules.beats, -1)
            judgement = Judgement(trace, expected, rules)
        return Round(
            batch.start + rows, stimulus, expected, trace, rules, judgement.fault, self._load, history
        ), judgement
