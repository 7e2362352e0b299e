"""Trials of a weight port: load other weights, read them back, and change some under traffic."""

import copy
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hwnn.model import Model
from hwnn.spec import code_limits
from hwnn.spec.feedback import memory_depth
from hwnn.verify.bench import ASK, MORE, OFFER, READY, RESET, Cycles, Stimulus, Trace
from hwnn.verify.contract import Contract
from hwnn.verify.depth import FILLS
from hwnn.verify.history import History
from hwnn.verify.judge import Rules, entries
from hwnn.verify.requests import Ledger, replies_by_lane
from hwnn.verify.rounds import Load, Outcome, Pace, Round
from hwnn.verify.scripts import Tempo, scenes, traffic
from hwnn.verify.simulators import Simulator
from hwnn.verify.stimuli import blend, random_vectors
from hwnn.verify.vectors import Vectors, input_rows
from hwnn.verify.words import ALIKE, KINDS, MILD, PERTURBED, Codes, Words, word_count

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


def _changed_words(contract: Contract, kind: type[Simulator], lanes: int) -> int:
    """All of them, unless the simulator has time for only some."""
    passes = _runs(lanes) * (1 + 1 / max(lanes // len(KINDS), 1))
    affordable = int(2 * kind.default_cycles / lanes / passes / _USUAL_CYCLES)
    return min(word_count(contract.weights), max(affordable, _LEAST_WORDS)) if contract.weights else 0


def request_count(contract: Contract, kind: type[Simulator], lanes: int) -> int:
    """The most requests that a lane makes in one run."""
    if not contract.weights:
        return 0
    return (
        contract.weights.volatile * word_count(contract.weights)
        + 2 * _changed_words(contract, kind, lanes)
        + _SPARE_REQUESTS
    )


class Loader:
    def __init__(self, simulator: Simulator, seed: int) -> None:
        self._simulator, self._subject, self._seed = simulator, simulator.subject, seed
        self._contract, self._lanes = self._subject.contract, self._subject.plan.lanes
        assert self._contract.weights
        self._volatile = self._contract.weights.volatile
        self._words = Words(self._subject.network, self._contract.weights)
        self._cycles = MAX_REQUEST_CYCLES
        self.runs = _runs(self._lanes)

    def time(self) -> Outcome:
        """Find how long a request takes, by writing a few words as they are and reading them."""
        rng, words = np.random.default_rng([self._seed, 0, _LOADING]), self._words
        places = np.array([each[-1, -1] for each in words.places[:_TIMED_TABLES]])
        ledger = Ledger(self._contract, words, words.built, rng)
        ledger.write(places, words.built[places], chained=False, known=not self._volatile)
        ledger.read(places)
        script = scenes(1, (RESET, 1), (ASK | READY, 1), (READY, MAX_REQUEST_CYCLES * len(ledger)))
        outcome = self._play([ledger], [0], script, 1, Rules(script.size), rng, None)
        if outcome.round and not outcome.failed:
            self._cycles = (
                int(np.diff(replies_by_lane(outcome.round.trace)[0][0]).max())
                + self._contract.protocol.bus.responds
            )
        return outcome

    def first_load(self) -> Load | None:
        """What a volatile core needs before it can answer."""
        return self._load(self._words.built) if self._volatile else None

    def _load(self, codes: Codes) -> Load:
        ledger = Ledger(self._contract, self._words, codes, np.random.default_rng(0))
        places = np.flatnonzero((codes != self._words.built) | self._volatile)
        ledger.write(places, codes[places], chained=False)
        return Load(self._words.network(codes), ledger.requests, (len(places) + 2) * self._cycles)

    def try_others(self, run: int, pace: Pace, own: Vectors) -> Outcome:
        """Lanes take turns at the kinds of weights. Those that share one each read a part of it back.

        `own` are the vectors that the network's own weights meet. They set the trial's length, and lend it
        their corners.
        """
        rng, words, lanes = np.random.default_rng([self._seed, run + 1, _LOADING]), self._words, self._lanes
        kinds = KINDS[run : run + 1] if lanes < len(KINDS) else KINDS
        changed = _changed_words(self._contract, type(self._simulator), lanes)
        sets = min(_MILD_SETS, _MILD_WORDS // changed, lanes - len(KINDS))
        kinds += tuple(_MILD_KINDS[turn % len(_MILD_KINDS)] for turn in range(sets))
        shares = lanes // len(kinds)
        ledgers, families = [], []
        for family, kind in enumerate(kinds):
            loaded, places = (
                Ledger(self._contract, words, words.built, rng),
                rng.permutation(len(words.built))[:changed],
            )
            loaded.write(places, words.variant(kind, rng)[places], chained=False)
            if self._contract.protocol.bus.responds:
                loaded.misuse(_MISUSES)
            edits = [
                int(rng.choice(words.places[index].ravel()))
                for index in rng.integers(len(words.places), size=_EDITS)
            ]
            edits[0] = int(words.places[-1][0, 0])  # The last biases are the surest to change an answer.
            milder = words.variant(kind, rng) if kind in _MILD_KINDS else None
            for share in range(len(range(family, lanes, len(kinds)))):
                ledger = copy.copy(loaded)
                ledger.codes = loaded.codes.copy()
                ledger.read(np.resize(places[share % shares :: shares], -(-changed // shares)))
                loading = len(ledger)
                for place in edits:
                    code = (
                        words.furthest(place, int(ledger.codes[place])) if milder is None else milder[place]
                    )
                    ledger.write(np.array([place]), np.array([code]), chained=False)
                    ledger.read(np.array([place]), chained=bool(place % 2))
                ledgers.append(ledger)
                families.append(family)
        script, vectors = self._script(loading, self._stream_length(own.total), pace.tempo, rng)
        rules = replace(pace.rules, timed="none")
        outcome = self._play(ledgers, families, script, vectors, rules, rng, self.first_load(), own.corners)
        return replace(outcome, words=changed * len(kinds))

    def jostle(self, pace: Pace) -> Outcome:
        """Requests among stalls and resets. A reset may lose a write, so none changes a word."""
        rng, words, lanes = np.random.default_rng([self._seed, 0, _JOSTLING]), self._words, self._lanes
        ledger = Ledger(self._contract, words, words.built, rng)
        for place, other in rng.choice(np.concatenate(words.places, axis=None), (_JOSTLES, 2, 1)):
            ledger.write(place, words.built[place], chained=False)
            ledger.read(place, chained=rng.random() < 0.5)
            # A reply that outlives a reset shows only if the next request is for another word.
            ledger.read(other)
        if self._contract.protocol.bus.responds:
            ledger.misuse(1)
        tempo, serving = pace.tempo, 2 * self._cycles
        # Bursts of requests with time for vectors between, so that each meets the other half done.
        steps = traffic(lanes, _JOSTLES, tempo.patience + 2 * serving, rng)
        at, asks = np.indices(steps.shape[:2]), rng.integers(tempo.patience, size=steps.shape[:2])
        steps[*at, asks] |= ASK
        for within in serving, 2 * serving:
            resets = np.uint8(RESET) * (rng.random(asks.shape) < 0.6)
            steps[*at, asks + rng.integers(within, size=asks.shape)] |= resets
        rest = tempo.patience + tempo.filling + len(ledger) * serving
        script = np.hstack(
            [scenes(lanes, (RESET, 1)), steps.reshape(lanes, -1), scenes(lanes, (ASK | MORE | READY, rest))]
        )
        count, rules = steps[0].size // tempo.interval + 1, replace(pace.rules, timed="none")
        return self._play([ledger] * lanes, [0] * lanes, script, count, rules, rng, self.first_load())

    def _stream_length(self, total: int) -> int:
        """The vectors that a lane sends with no stall after loading, in a check of `total` vectors."""
        share = total // (_OWN_VECTORS_PER_OTHER * self._lanes * self.runs)
        # A weight shows nothing while its tap is zero, so the state must fill.
        fill = min(memory_depth(self._subject.network.layers), total // FILLS)
        return max(min(share, self._subject.plan.depth), fill)

    def _script(
        self, loading: int, streamed: int, tempo: Tempo, rng: np.random.Generator
    ) -> tuple[Cycles, int]:
        """A script that starts `loading` chained requests in a busy core, and the vectors that it uses."""
        lanes, long, drain = self._lanes, tempo.patience + 4, tempo.patience + tempo.filling
        opening = scenes(
            lanes,
            (RESET, 1), (OFFER | READY, long // 2), (ASK | MORE, 1),
            (MORE | READY, drain + long + loading * self._cycles),
            (RESET, 1), (OFFER | READY, long + streamed * tempo.interval),  # A reset keeps the weights.
        )  # fmt: skip
        steps = traffic(lanes, 2 * _EDITS, long, rng)
        steps[
            np.arange(lanes)[:, None], np.arange(2 * _EDITS), rng.integers(long, size=(lanes, 2 * _EDITS))
        ] |= ASK
        ending = scenes(
            lanes,
            (ASK | MORE | READY, drain + long + 4 * _EDITS * self._cycles),
            (OFFER | READY, long),
            (MORE | READY, drain),
        )
        vectors = (2 * _EDITS + 3) * long // tempo.interval + 1 + streamed
        return np.hstack([opening, steps.reshape(lanes, -1), ending]), vectors

    def _play(
        self,
        ledgers: list[Ledger],
        families: list[int],
        script: Cycles,
        count: int,
        rules: Rules,
        rng: np.random.Generator,
        load: Load | None,
        corners: Codes | None = None,
    ) -> Outcome:
        """Ledgers of one family have the same writes. A lane sends `count` vectors, half near `corners`."""
        lanes, network, contract = len(script), self._subject.network, self._contract
        rows = (
            np.arange(lanes)[:, None] * self._subject.plan.depth + np.arange(count) % self._subject.plan.depth
        )
        kept, rows = np.unique(rows, return_inverse=True)
        codes = random_vectors(network.input_formats, len(kept), rng)[rng.permutation(len(kept))]
        if corners is not None and len(corners):
            blend(codes[::2], corners, rng)
        # Extreme weights give their extreme sums only with extreme inputs.
        low, high = code_limits(network.input_formats)
        codes[1::8] = high
        codes[5::8] = low
        vectors = input_rows(codes, contract, rng)[rows.ravel()].reshape(lanes, count, -1)
        stimulus = Stimulus(script, vectors, np.stack([each.requests for each in ledgers]))
        stimulus = load.before(stimulus) if load else stimulus
        trace = self._simulator.observe(stimulus, rng)

        skipped = len(load.requests) if load else 0
        replies = [(cycles[skipped:], words[skipped:]) for cycles, words in replies_by_lane(trace)]
        states = _writes_seen(trace, ledgers, [cycles for cycles, _ in replies], count)
        keys = (states * lanes + np.array(families)[:, None]).ravel()

        def model_of(key: int) -> Model:
            writes, family = divmod(key, lanes)
            return Model(self._words.network(ledgers[families.index(family)].after(writes)))

        history = History(trace, codes[rows.ravel()], model_of, keys)
        history, expected, judgement = history.judge(contract, replace(rules, beats=contract.outputs.count))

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
        return Outcome(0, len(np.unique(judgement.wrong)), trace.script.size, 0, played)


def _writes_seen(
    trace: Trace, ledgers: list[Ledger], replies: list[NDArray[np.intp]], count: int
) -> NDArray[np.intp]:
    """By lane and vector, how many writes had been answered when it entered."""
    states = np.zeros((len(ledgers), count), np.intp)
    for lane, entering in enumerate(entries(trace)):
        answered = np.searchsorted(replies[lane], np.flatnonzero(entering), "right")
        states[lane, : len(answered)] = ledgers[lane].writes_among(answered)
    return states
