"""Trials of a weight port: load other weights, read them back, and change some under traffic.

Lists of requests for a weight port, with the replies that they must get.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hwnn.model import Model
from hwnn.spec import code_limits
from hwnn.spec.feedback import memory_depth
from hwnn.verify.bench import (
    MORE,
    OFFER,
    READY,
    REQUEST,
    RESET,
    Cycles,
    Stimulus,
    Trace,
)
from hwnn.verify.driver import BatchResult, Load, Pace, Round
from hwnn.verify.interface import CoreInterface
from hwnn.verify.register_model import (
    ALIKE,
    KINDS,
    MILD,
    PERTURBED,
    Codes,
    RegisterModel,
    WeightWords,
    word_count,
)
from hwnn.verify.scoreboard import History, TimingRules, entries
from hwnn.verify.simulators import Simulator
from hwnn.verify.state_depth import FILLS
from hwnn.verify.stimulus.constrained_random import blend, random_vectors
from hwnn.verify.stimulus.stall_patterns import StreamTiming, scenes, traffic
from hwnn.verify.stimulus.vectors import Vectors, input_rows

# The longest that an empty core may take over a request, and about what hwnn's take.
MAX_REQUEST_CYCLES, _USUAL_CYCLES = 64, 6
_TIMED_TABLES, _MISUSES, _EDITS, _LEAST_WORDS = 8, 6, 5, 64
_SPARE_REQUESTS = 2 * _TIMED_TABLES + 3 * _MISUSES + 3 * _EDITS + 1
_LOADING, _JOSTLING = 4, 5
_JOSTLES = 8
# A small core's multipliers meet few weights in one set, so it gets more sets: up to so many, and words.
_MILD_SETS, _MILD_WORDS = 26, 20_000
_MILD_KINDS = MILD, ALIKE, PERTURBED
# Other weights meet one more vector for every so many that the network's own weights meet.
_OWN_VECTORS_PER_OTHER = 4


def _runs(lanes: int) -> int:
    return 2 if lanes < len(KINDS) else 1


def _changed_words(interface: CoreInterface, kind: type[Simulator], lanes: int) -> int:
    """All of them, unless the simulator has time for only some."""
    passes = _runs(lanes) * (1 + 1 / max(lanes // len(KINDS), 1))
    affordable = int(2 * kind.default_cycles / lanes / passes / _USUAL_CYCLES)
    return min(word_count(interface.weights), max(affordable, _LEAST_WORDS)) if interface.weights else 0


def request_count(interface: CoreInterface, kind: type[Simulator], lanes: int) -> int:
    """The most requests that a lane makes in one run."""
    if not interface.weights:
        return 0
    return (
        interface.weights.volatile * word_count(interface.weights)
        + 2 * _changed_words(interface, kind, lanes)
        + _SPARE_REQUESTS
    )


class Loader:
    def __init__(self, simulator: Simulator, seed: int) -> None:
        self._simulator, self._testbench, self._seed = simulator, simulator.testbench, seed
        self._interface, self._lanes = self._testbench.interface, self._testbench.plan.lanes
        assert self._interface.weights
        self._volatile = self._interface.weights.volatile
        self._words = WeightWords(self._testbench.network, self._interface.weights)
        self.request_cycles = MAX_REQUEST_CYCLES
        self.runs = _runs(self._lanes)

    def time(self) -> BatchResult:
        """Find how long a request takes, by writing a few words as they are and reading them."""
        rng, words = np.random.default_rng([self._seed, 0, _LOADING]), self._words
        indices = np.array([each[-1, -1] for each in words.indices[:_TIMED_TABLES]])
        ledger = RegisterModel(self._interface, words, words.built, rng)
        ledger.write(indices, words.built[indices], chained=False, known=not self._volatile)
        ledger.read(indices)
        script = scenes(1, (RESET, 1), (REQUEST | READY, 1), (READY, MAX_REQUEST_CYCLES * len(ledger)))
        outcome = self._play([ledger], [0], script, 1, TimingRules(script.size), rng, None)
        if outcome.round and not outcome.failed:
            self.request_cycles = (
                int(np.diff(outcome.round.trace.replies_by_lane()[0][0]).max())
                + self._interface.protocol.bus.responds
            )
        return outcome

    def first_load(self) -> Load | None:
        """What a volatile core needs before it can answer."""
        return self._load(self._words.built) if self._volatile else None

    def _load(self, codes: Codes) -> Load:
        ledger = RegisterModel(self._interface, self._words, codes, np.random.default_rng(0))
        indices = np.flatnonzero((codes != self._words.built) | self._volatile)
        ledger.write(indices, codes[indices], chained=False)
        return Load(self._words.network(codes), ledger.requests, (len(indices) + 2) * self.request_cycles)

    def try_others(self, run: int, pace: Pace, own: Vectors) -> BatchResult:
        """Lanes take turns at the kinds of weights. Those that share one each read a part of it back.

        `own` are the vectors that the network's own weights meet. They set the trial's length, and lend it
        their corners.
        """
        rng, words, lanes = np.random.default_rng([self._seed, run + 1, _LOADING]), self._words, self._lanes
        kinds = KINDS[run : run + 1] if lanes < len(KINDS) else KINDS
        changed = _changed_words(self._interface, type(self._simulator), lanes)
        sets = min(_MILD_SETS, _MILD_WORDS // changed, lanes - len(KINDS))
        kinds += tuple(_MILD_KINDS[turn % len(_MILD_KINDS)] for turn in range(sets))
        shares = lanes // len(kinds)
        ledgers, families = [], []
        for family, kind in enumerate(kinds):
            loaded, indices = (
                RegisterModel(self._interface, words, words.built, rng),
                rng.permutation(len(words.built))[:changed],
            )
            loaded.write(indices, words.variant(kind, rng)[indices], chained=False)
            if self._interface.protocol.bus.responds:
                loaded.add_illegal(_MISUSES)
            edits = [
                int(rng.choice(words.indices[index].ravel()))
                for index in rng.integers(len(words.indices), size=_EDITS)
            ]
            edits[0] = int(words.indices[-1][0, 0])  # The last biases are the surest to change an answer.
            milder = words.variant(kind, rng) if kind in _MILD_KINDS else None
            for share in range(len(range(family, lanes, len(kinds)))):
                ledger = loaded.fork()
                ledger.read(np.resize(indices[share % shares :: shares], -(-changed // shares)))
                loading = len(ledger)
                for index in edits:
                    code = (
                        words.furthest(index, int(ledger.codes[index])) if milder is None else milder[index]
                    )
                    ledger.write(np.array([index]), np.array([code]), chained=False)
                    ledger.read(np.array([index]), chained=bool(index % 2))
                ledgers.append(ledger)
                families.append(family)
        script, vectors = self._script(loading, self._stream_length(own.total), pace.timing, rng)
        rules = replace(pace.rules, timed="none")
        outcome = self._play(ledgers, families, script, vectors, rules, rng, self.first_load(), own.corners)
        return replace(outcome, words=changed * len(kinds))

    def jostle(self, pace: Pace) -> BatchResult:
        """Requests among stalls and resets. A reset may lose a write, so none changes a word."""
        rng, words, lanes = np.random.default_rng([self._seed, 0, _JOSTLING]), self._words, self._lanes
        ledger = RegisterModel(self._interface, words, words.built, rng)
        for index, other in rng.choice(np.concatenate(words.indices, axis=None), (_JOSTLES, 2, 1)):
            ledger.write(index, words.built[index], chained=False)
            ledger.read(index, chained=rng.random() < 0.5)
            # A reply that outlives a reset shows only if the next request is for another word.
            ledger.read(other)
        if self._interface.protocol.bus.responds:
            ledger.add_illegal(1)
        timing, serving = pace.timing, 2 * self.request_cycles
        # Bursts of requests with time for vectors between, so that each meets the other half done.
        steps = traffic(lanes, _JOSTLES, timing.timeout + 2 * serving, rng)
        at, asks = np.indices(steps.shape[:2]), rng.integers(timing.timeout, size=steps.shape[:2])
        steps[*at, asks] |= REQUEST
        for within in serving, 2 * serving:
            resets = np.uint8(RESET) * (rng.random(asks.shape) < 0.6)
            steps[*at, asks + rng.integers(within, size=asks.shape)] |= resets
        rest = timing.timeout + timing.fill_cycles + len(ledger) * serving
        script = np.hstack(
            [
                scenes(lanes, (RESET, 1)),
                steps.reshape(lanes, -1),
                scenes(lanes, (REQUEST | MORE | READY, rest)),
            ]
        )
        count, rules = steps[0].size // timing.interval + 1, replace(pace.rules, timed="none")
        return self._play([ledger] * lanes, [0] * lanes, script, count, rules, rng, self.first_load())

    def _stream_length(self, total: int) -> int:
        """The vectors that a lane sends with no stall after loading, in a check of `total` vectors."""
        share = total // (_OWN_VECTORS_PER_OTHER * self._lanes * self.runs)
        # A weight shows nothing while its tap is zero, so the state must fill.
        fill = min(memory_depth(self._testbench.network.layers), total // FILLS)
        return max(min(share, self._testbench.plan.depth), fill)

    def _script(
        self, loading: int, streamed: int, timing: StreamTiming, rng: np.random.Generator
    ) -> tuple[Cycles, int]:
        """A script that starts `loading` chained requests in a busy core, and the vectors that it uses."""
        lanes, long, drain = self._lanes, timing.timeout + 4, timing.timeout + timing.fill_cycles
        opening = scenes(
            lanes,
            (RESET, 1), (OFFER | READY, long // 2), (REQUEST | MORE, 1),
            (MORE | READY, drain + long + loading * self.request_cycles),
            (RESET, 1), (OFFER | READY, long + streamed * timing.interval),  # A reset keeps the weights.
        )  # fmt: skip
        steps = traffic(lanes, 2 * _EDITS, long, rng)
        steps[
            np.arange(lanes)[:, None], np.arange(2 * _EDITS), rng.integers(long, size=(lanes, 2 * _EDITS))
        ] |= REQUEST
        ending = scenes(
            lanes,
            (REQUEST | MORE | READY, drain + long + 4 * _EDITS * self.request_cycles),
            (OFFER | READY, long),
            (MORE | READY, drain),
        )
        vectors = (2 * _EDITS + 3) * long // timing.interval + 1 + streamed
        return np.hstack([opening, steps.reshape(lanes, -1), ending]), vectors

    def _play(
        self,
        ledgers: list[RegisterModel],
        families: list[int],
        script: Cycles,
        count: int,
        rules: TimingRules,
        rng: np.random.Generator,
        load: Load | None,
        corners: Codes | None = None,
    ) -> BatchResult:
        """Ledgers of one family have the same writes. A lane sends `count` vectors, half near `corners`."""
        lanes, network, interface = len(script), self._testbench.network, self._interface
        rows = (
            np.arange(lanes)[:, None] * self._testbench.plan.depth
            + np.arange(count) % self._testbench.plan.depth
        )
        kept, rows = np.unique(rows, return_inverse=True)
        codes = random_vectors(network.input_formats, len(kept), rng)[rng.permutation(len(kept))]
        if corners is not None and len(corners):
            blend(codes[::2], corners, rng)
        # Extreme weights give their extreme sums only with extreme inputs.
        low, high = code_limits(network.input_formats)
        codes[1::8] = high
        codes[5::8] = low
        vectors = input_rows(codes, interface, rng)[rows.ravel()].reshape(lanes, count, -1)
        stimulus = Stimulus(script, vectors, np.stack([each.requests for each in ledgers]))
        stimulus = load.before(stimulus) if load else stimulus
        trace = self._simulator.observe(stimulus, rng)

        skipped = len(load.requests) if load else 0
        replies = [(cycles[skipped:], words[skipped:]) for cycles, words in trace.replies_by_lane()]
        states = _writes_seen(trace, ledgers, [cycles for cycles, _ in replies], count)
        keys = (states * lanes + np.array(families)[:, None]).ravel()

        def model_of(key: int) -> Model:
            writes, family = divmod(key, lanes)
            return Model(self._words.network(ledgers[families.index(family)].after(writes)))

        history = History(trace, codes[rows.ravel()], model_of, keys)
        history, expected, judgement = history.judge(interface, replace(rules, beats=interface.outputs.count))

        end = trace.script.shape[1] - 1
        faults = [
            judgement.fault,
            *(each.fault(lane, *replies[lane], end) for lane, each in enumerate(ledgers)),
        ]
        fault = min(filter(None, faults), key=lambda each: each.cycle, default=None)
        if fault and fault.vector is not None:
            load = self._load(ledgers[fault.lane].after(int(states.ravel()[fault.vector])))
        played = Round(
            None, stimulus, expected, trace, rules, fault, load, history if network.has_state else None
        )
        return BatchResult(0, len(np.unique(judgement.wrong)), trace.script.size, 0, played)


def _writes_seen(
    trace: Trace, ledgers: list[RegisterModel], replies: list[NDArray[np.intp]], count: int
) -> NDArray[np.intp]:
    """By lane and vector, how many writes had been answered when it entered."""
    states = np.zeros((len(ledgers), count), np.intp)
    for lane, entering in enumerate(entries(trace)):
        answered = np.searchsorted(replies[lane], np.flatnonzero(entering), "right")
        states[lane, : len(answered)] = ledgers[lane].writes_among(answered)
    return states
