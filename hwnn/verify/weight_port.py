"""Trials of a weight port: load other weights, read them back, and change some under traffic.

Lists of requests for a weight port, with the replies that they must get.
"""

import copy
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn.model import Model
from hwnn.spec import code_limits
from hwnn.spec.feedback import memory_depth
from hwnn.verify import bench
from hwnn.verify.bench import (
    CHAINED,
    MORE,
    OFFER,
    PRESENT,
    READY,
    REFUSED,
    REPLIED,
    REQUEST,
    RESET,
    WRITE,
    Cycles,
    Requests,
    Stimulus,
    Trace,
)
from hwnn.verify.driver import BatchResult, Load, Pace, Round
from hwnn.verify.interface import CoreInterface
from hwnn.verify.scoreboard import Fault, History, TimingRules, entries
from hwnn.verify.simulators import Simulator
from hwnn.verify.state_depth import FILLS
from hwnn.verify.stimulus.constrained_random import blend, random_vectors
from hwnn.verify.stimulus.stall_patterns import StreamTiming, scenes, traffic
from hwnn.verify.stimulus.vectors import Vectors, input_rows
from hwnn.verify.weight_words import ALIKE, KINDS, MILD, PERTURBED, Codes, WeightWords, word_count

_ANY_WORD = -1


@dataclass
class RegisterModel:
    """Requests in order, for a core that holds `codes` before them. It follows the writes that it adds."""

    interface: CoreInterface
    words: WeightWords
    codes: Codes
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self._start, self.codes = self.codes, self.codes.copy()
        # A column a request: its marks, address, word, reply, and the place that it changes, or -1.
        self._table = np.empty((5, 0), np.int64)

    def __len__(self) -> int:
        return int(self._table.shape[1])

    def read(self, places: NDArray[np.intp], *, chained: bool = True) -> None:
        noise = self.rng.integers(0, 2**32, len(places))
        self._add(0, self.words.addresses[places], noise, self._word(self.codes[places]), -1, chained)

    def write(
        self, places: NDArray[np.intp], codes: Codes, *, chained: bool = True, known: bool = True
    ) -> None:
        """Only the plain port replies with the old word, and that is not `known` in a volatile core."""
        old = (
            self._word(self.codes[places])
            if known and not self.interface.protocol.bus.responds
            else _ANY_WORD
        )
        self._add(WRITE, self.words.addresses[places], codes, old, places, chained)
        self.codes[places] = codes

    def misuse(self, count: int) -> None:
        """What AXI4-Lite must refuse: addresses in no table, and writes of only some bytes."""
        addresses, size = self.words.addresses, 1 << self.interface.address_bits - 2
        beside = np.concatenate([addresses - 1, addresses + 1, self.rng.integers(size, size=count)])
        if len(unmapped := np.setdiff1d(beside % size, addresses)):
            for marks in WRITE, 0:
                self._add(marks, self.rng.choice(unmapped, count), -1, REFUSED, -1, True)
        places = self.rng.integers(len(addresses), size=count)
        self._add(WRITE | bench.SOME_BYTES, addresses[places], ~self.codes[places], REFUSED, -1, True)

    def _word(self, codes: Codes) -> Codes:
        return codes % (1 << self.interface.weights.data_bits) if self.interface.weights else codes

    def _add(
        self,
        marks: int,
        addresses: Codes,
        codes: ArrayLike,
        replies: ArrayLike,
        places: ArrayLike,
        chained: bool,
    ) -> None:
        late = self.rng.choice([0, 0, bench.LATE_ADDRESS, bench.LATE_WORD], len(addresses))
        columns = np.array(
            np.broadcast_arrays(marks | PRESENT | CHAINED | late, addresses, codes, replies, places)
        )
        columns[0, :1] ^= CHAINED * (not chained)
        self._table = np.hstack([self._table, columns])

    @property
    def requests(self) -> Requests:
        marks, addresses, codes, *_ = self._table
        shift = self.interface.protocol.bus.address_shift  # The address bits below a word are to be ignored.
        addresses = addresses << shift | np.arange(len(self)) // 3 % (1 << shift)
        return bench.pack_requests(marks, addresses, codes % 2**32)

    def writes_among(self, counts: NDArray[np.intp]) -> NDArray[np.intp]:
        """How many of the first so many requests change a word."""
        return np.asarray(np.searchsorted(np.flatnonzero(self._table[4] >= 0), counts))

    def after(self, writes: int) -> Codes:
        """The contents after so many of its writes."""
        codes, done = self._start.copy(), self._table[:, self._table[4] >= 0][:, :writes]
        codes[done[4]] = done[2]
        return codes

    def fault(
        self, lane: int, cycles: NDArray[np.intp], replies: NDArray[np.uint64], end: int
    ) -> Fault | None:
        """The first of a lane's `replies` that is wrong or missing. They came in these `cycles`."""
        marks, addresses, _, wanted, _ = self._table
        seen, due = replies.astype(np.int64), wanted[: len(replies)]
        wrong = np.where(due == _ANY_WORD, seen & REFUSED != 0, seen != due)
        index = int(wrong.argmax()) if wrong.any() else len(replies)
        if index == len(self):
            return None
        address = int(addresses[index])
        what = "partial " * bool(marks[index] & bench.SOME_BYTES) + (
            "write" if marks[index] & WRITE else "read"
        )
        shift = self.interface.protocol.bus.address_shift
        request = f"a {what} of address {address << shift:#x} ({self.words.describe(address)})"
        if index == len(replies):
            return Fault("request", lane, end, None, detail=request)
        detail = f"{request} got {_reply(int(seen[index]))}, expected {_reply(int(wanted[index]))}"
        return Fault("weight", lane, int(cycles[index]), None, detail=detail)


def replies_by_lane(trace: Trace) -> list[tuple[NDArray[np.intp], NDArray[np.uint64]]]:
    """The cycles and words of each lane's replies."""
    cycles = [np.flatnonzero(flags & REPLIED != 0) for flags in trace.flags]
    words = np.empty(0, np.uint64) if trace.replies is None else trace.replies
    return list(
        zip(cycles, np.split(words, np.cumsum([len(each) for each in cycles[:-1]], dtype=int)), strict=True)
    )


def _reply(reply: int) -> str:
    if reply == _ANY_WORD:
        return "OKAY"
    if reply >= bench.UNKNOWN_REPLY:
        return "X or Z"
    if reply > REFUSED:
        return f"an error with the word {reply - REFUSED:#x}"
    return "an error" if reply == REFUSED else f"the word {reply:#x}"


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
        self._cycles = MAX_REQUEST_CYCLES
        self.runs = _runs(self._lanes)

    def time(self) -> BatchResult:
        """Find how long a request takes, by writing a few words as they are and reading them."""
        rng, words = np.random.default_rng([self._seed, 0, _LOADING]), self._words
        places = np.array([each[-1, -1] for each in words.places[:_TIMED_TABLES]])
        ledger = RegisterModel(self._interface, words, words.built, rng)
        ledger.write(places, words.built[places], chained=False, known=not self._volatile)
        ledger.read(places)
        script = scenes(1, (RESET, 1), (REQUEST | READY, 1), (READY, MAX_REQUEST_CYCLES * len(ledger)))
        outcome = self._play([ledger], [0], script, 1, TimingRules(script.size), rng, None)
        if outcome.round and not outcome.failed:
            self._cycles = (
                int(np.diff(replies_by_lane(outcome.round.trace)[0][0]).max())
                + self._interface.protocol.bus.responds
            )
        return outcome

    def first_load(self) -> Load | None:
        """What a volatile core needs before it can answer."""
        return self._load(self._words.built) if self._volatile else None

    def _load(self, codes: Codes) -> Load:
        ledger = RegisterModel(self._interface, self._words, codes, np.random.default_rng(0))
        places = np.flatnonzero((codes != self._words.built) | self._volatile)
        ledger.write(places, codes[places], chained=False)
        return Load(self._words.network(codes), ledger.requests, (len(places) + 2) * self._cycles)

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
            loaded, places = (
                RegisterModel(self._interface, words, words.built, rng),
                rng.permutation(len(words.built))[:changed],
            )
            loaded.write(places, words.variant(kind, rng)[places], chained=False)
            if self._interface.protocol.bus.responds:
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
        script, vectors = self._script(loading, self._stream_length(own.total), pace.timing, rng)
        rules = replace(pace.rules, timed="none")
        outcome = self._play(ledgers, families, script, vectors, rules, rng, self.first_load(), own.corners)
        return replace(outcome, words=changed * len(kinds))

    def jostle(self, pace: Pace) -> BatchResult:
        """Requests among stalls and resets. A reset may lose a write, so none changes a word."""
        rng, words, lanes = np.random.default_rng([self._seed, 0, _JOSTLING]), self._words, self._lanes
        ledger = RegisterModel(self._interface, words, words.built, rng)
        for place, other in rng.choice(np.concatenate(words.places, axis=None), (_JOSTLES, 2, 1)):
            ledger.write(place, words.built[place], chained=False)
            ledger.read(place, chained=rng.random() < 0.5)
            # A reply that outlives a reset shows only if the next request is for another word.
            ledger.read(other)
        if self._interface.protocol.bus.responds:
            ledger.misuse(1)
        timing, serving = pace.timing, 2 * self._cycles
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
            (MORE | READY, drain + long + loading * self._cycles),
            (RESET, 1), (OFFER | READY, long + streamed * timing.interval),  # A reset keeps the weights.
        )  # fmt: skip
        steps = traffic(lanes, 2 * _EDITS, long, rng)
        steps[
            np.arange(lanes)[:, None], np.arange(2 * _EDITS), rng.integers(long, size=(lanes, 2 * _EDITS))
        ] |= REQUEST
        ending = scenes(
            lanes,
            (REQUEST | MORE | READY, drain + long + 4 * _EDITS * self._cycles),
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
        replies = [(cycles[skipped:], words[skipped:]) for cycles, words in replies_by_lane(trace)]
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
