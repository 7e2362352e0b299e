"""The driver of a weight port: it loads other weights, reads them back, and changes some under traffic."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hwnn.model import Model
from hwnn.spec import code_limits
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
from hwnn.verify.driver import BatchResult, Pace, Round, WeightLoad, clearing_cycles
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
from hwnn.verify.scoreboard import History, TimingRules
from hwnn.verify.simulators import Simulator
from hwnn.verify.spiking_driver import worst_interval
from hwnn.verify.stimulus.constrained_random import blend, random_vectors
from hwnn.verify.stimulus.sequences import FILLS
from hwnn.verify.stimulus.spike_trains import SpikeTrains
from hwnn.verify.stimulus.stall_patterns import StreamTiming, directed_script, traffic
from hwnn.verify.stimulus.vectors import Vectors, input_rows, is_sequenced

# The longest that an empty core may take over a request, and about what hwnn's take.
MAX_REQUEST_CYCLES = 64
_USUAL_CYCLES = 6
_TIMED_TABLES = 8
_ILLEGAL_REQUESTS = 6
# The single words that are changed among vectors in flight.
_EDITS = 5
_MIN_WORDS = 64
_SPARE_REQUESTS = 2 * _TIMED_TABLES + 3 * _ILLEGAL_REQUESTS + 3 * _EDITS + 1
_BURSTS = 8
# Keys of independent random streams. The other drivers have their own.
_LOADING_STREAM = 4
_INTERLEAVING_STREAM = 5
# A small core's multipliers meet few weights in one set, so it gets more sets: up to so many, and words.
_MILD_SETS = 26
_MILD_WORDS = 20_000
_MILD_KINDS = MILD, ALIKE, PERTURBED
# Other weights meet one more vector for every so many that the network's own weights meet.
_OWN_VECTORS_PER_OTHER = 4
# Other weights may make every neuron fire. If an answer could then take longer, they stay near its own.
_MAX_WILD_CYCLES = 2**21


def _runs(lanes: int) -> int:
    return 2 if lanes < len(KINDS) else 1


def _changed_words(interface: CoreInterface, kind: type[Simulator], lanes: int) -> int:
    """How many words each set of other weights changes: all, unless the simulator has time for only some."""
    passes = _runs(lanes) * (1 + 1 / max(lanes // len(KINDS), 1))
    affordable = int(2 * kind.default_cycles / lanes / passes / _USUAL_CYCLES)
    return min(word_count(interface.weights), max(affordable, _MIN_WORDS)) if interface.weights else 0


def request_count(interface: CoreInterface, kind: type[Simulator], lanes: int) -> int:
    """Return the most requests that a lane makes in one run."""
    if not interface.weights:
        return 0
    loaded = word_count(interface.weights) if interface.weights.volatile else 0
    return loaded + 2 * _changed_words(interface, kind, lanes) + _SPARE_REQUESTS


class WeightPortDriver:
    """Tests a DUT's weight port against a `RegisterModel`, and its answers against the weights in force.

    Attributes
    ----------
    request_cycles : int
        The time that an idle DUT takes over one request, once `measure` has run.
    runs : int
        How many runs of `try_others` a check needs.
    """

    def __init__(self, simulator: Simulator, seed: int) -> None:
        self._simulator = simulator
        self._testbench = simulator.testbench
        self._seed = seed
        self._interface = self._testbench.interface
        self._lanes = self._testbench.size.lanes
        assert self._interface.weights
        self._volatile = self._interface.weights.volatile
        self._words = WeightWords(self._testbench.network, self._interface.weights)
        self.request_cycles = MAX_REQUEST_CYCLES
        self.runs = _runs(self._lanes)
        network = self._testbench.network
        self._kinds: tuple[str, ...] = KINDS
        self._clearing = 0
        self._trains = None
        if network.is_spiking or self._interface.event_driven:
            self._trains = SpikeTrains(network, self._interface.max_events)
        if self._interface.event_driven:
            self._clearing = clearing_cycles(network)
            if worst_interval(network, self._interface) > _MAX_WILD_CYCLES:
                self._kinds = (PERTURBED,)
                self.runs = 1

    def measure(self) -> BatchResult:
        """Find how long a request takes, by writing a few words as they are and reading them."""
        rng = np.random.default_rng([self._seed, 0, _LOADING_STREAM])
        words = self._words
        indices = np.array([each[-1, -1] for each in words.indices[:_TIMED_TABLES]])
        model = RegisterModel(self._interface, words, words.built, rng)
        model.write(indices, words.built[indices], chained=False, known=not self._volatile)
        model.read(indices)
        script = directed_script(
            1, (RESET, 1), (REQUEST | READY, 1), (READY, self._clearing + MAX_REQUEST_CYCLES * len(model))
        )
        result = self._play([model], [0], script, 1, TimingRules(script.size), rng, None)
        if result.round and not result.failed:
            cycles, _ = result.round.trace.replies_by_lane()[0]
            self.request_cycles = int(np.diff(cycles).max()) + int(self._interface.protocol.bus.responds)
        return result

    def first_load(self) -> WeightLoad | None:
        """Return the load of its own weights that a volatile core needs before it can answer."""
        return self._load(self._words.built) if self._volatile else None

    def _load(self, codes: Codes) -> WeightLoad:
        model = RegisterModel(self._interface, self._words, codes, np.random.default_rng(0))
        indices = np.flatnonzero((codes != self._words.built) | self._volatile)
        model.write(indices, codes[indices], chained=False)
        cycles = self._clearing + (len(indices) + 2) * self.request_cycles
        return WeightLoad(self._words.network(codes), model.requests, cycles)

    def try_others(self, run: int, pace: Pace, own: Vectors) -> BatchResult:
        """Load other weights, read them back, and compare the answers while single words are edited.

        Each lane gets one set of weights, and the lanes that share a set each read a part of it back. `own`
        are the vectors for the network's own weights, which set this test's length and supply its corners.
        """
        rng = np.random.default_rng([self._seed, run + 1, _LOADING_STREAM])
        words = self._words
        lanes = self._lanes
        kinds = self._kinds[run : run + 1] if lanes < len(KINDS) else self._kinds
        changed = _changed_words(self._interface, type(self._simulator), lanes)
        sets = min(_MILD_SETS, _MILD_WORDS // changed, lanes - len(KINDS)) if self._kinds == KINDS else 0
        kinds += tuple(_MILD_KINDS[turn % len(_MILD_KINDS)] for turn in range(sets))
        shares = lanes // len(kinds)
        models = []
        families = []
        for family, kind in enumerate(kinds):
            loaded = RegisterModel(self._interface, words, words.built, rng)
            indices = rng.permutation(len(words.built))[:changed]
            loaded.write(indices, words.variant(kind, rng)[indices], chained=False)
            if self._interface.protocol.bus.responds:
                loaded.add_illegal(_ILLEGAL_REQUESTS)
            edits = [
                int(rng.choice(words.indices[index].ravel()))
                for index in rng.integers(len(words.indices), size=_EDITS)
            ]
            edits[0] = int(words.indices[-1][0, 0])  # The last biases are the surest to change an answer.
            milder = words.variant(kind, rng) if kind in _MILD_KINDS else None
            for share in range(len(range(family, lanes, len(kinds)))):
                model = loaded.fork()
                model.read(np.resize(indices[share % shares :: shares], -(-changed // shares)))
                loading = len(model)
                for index in edits:
                    code = words.furthest(index, int(model.codes[index])) if milder is None else milder[index]
                    model.write(np.array([index]), np.array([code]), chained=False)
                    model.read(np.array([index]), chained=bool(index % 2))
                models.append(model)
                families.append(family)
        script, vectors = self._script(loading, self._stream_length(own.total), pace.timing, rng)
        rules = replace(pace.rules, timed="none")
        result = self._play(models, families, script, vectors, rules, rng, self.first_load(), own.corners)
        return replace(result, words=changed * len(kinds))

    def interleave(self, pace: Pace) -> BatchResult:
        """Make requests among stalls and resets. A reset may lose a write, so none changes a word."""
        rng = np.random.default_rng([self._seed, 0, _INTERLEAVING_STREAM])
        words = self._words
        lanes = self._lanes
        model = RegisterModel(self._interface, words, words.built, rng)
        for index, other in rng.choice(np.concatenate(words.indices, axis=None), (_BURSTS, 2, 1)):
            model.write(index, words.built[index], chained=False)
            model.read(index, chained=rng.random() < 0.5)
            # A reply that outlives a reset shows only if the next request is for another word.
            model.read(other)
        if self._interface.protocol.bus.responds:
            model.add_illegal(1)
        timing = pace.timing
        request_cycles = 2 * self.request_cycles
        # Bursts of requests with time for vectors between, so that each meets the other half done.
        controls = traffic(lanes, _BURSTS, timing.timeout + 2 * request_cycles, rng)
        phases = np.indices(controls.shape[:2])
        starts = rng.integers(timing.timeout, size=controls.shape[:2])
        controls[*phases, starts] |= REQUEST
        for within in request_cycles, 2 * request_cycles:
            resets = np.where(rng.random(starts.shape) < 0.6, np.uint8(RESET), np.uint8(0))
            controls[*phases, starts + rng.integers(within, size=starts.shape)] |= resets
        rest = 1 if pace.rules.drains else timing.timeout + timing.fill_cycles + len(model) * request_cycles
        script = np.hstack(
            [
                directed_script(lanes, (RESET, 1)),
                controls.reshape(lanes, -1),
                directed_script(lanes, (REQUEST | MORE | READY, rest)),
            ]
        )
        count = controls[0].size // timing.interval + 1
        rules = replace(pace.rules, timed="none")
        return self._play([model] * lanes, [0] * lanes, script, count, rules, rng, self.first_load())

    def _stream_length(self, total: int) -> int:
        """The vectors that a lane sends with no stall after loading, in a check of `total` vectors."""
        share = total // (_OWN_VECTORS_PER_OTHER * self._lanes * self.runs)
        # A weight shows nothing while its tap is zero, so the state must fill.
        fill = min(self._testbench.network.memory_depth, total // FILLS)
        return max(min(share, self._testbench.size.depth), fill)

    def _script(
        self, loading: int, streamed: int, timing: StreamTiming, rng: np.random.Generator
    ) -> tuple[Cycles, int]:
        """A script that starts `loading` chained requests in a busy core, and the vectors that it uses."""
        lanes = self._lanes
        long = timing.timeout + 4
        drain = timing.timeout + timing.fill_cycles
        parts = [(RESET, 1), (OFFER | READY, long // 2), (REQUEST | MORE, 1)]
        parts += [(MORE | READY, drain + long + loading * self.request_cycles)]
        if self._interface.event_driven:
            # There is no telling when its vectors end, so the next reset could cut a busy core's load short.
            parts = [(RESET, 1), (REQUEST, 1), (READY, self._clearing + (loading + 2) * self.request_cycles)]
        # A reset keeps the weights.
        parts += [(RESET, 1), (OFFER | READY, long + streamed * timing.interval)]
        opening = directed_script(lanes, *parts)
        controls = traffic(lanes, 2 * _EDITS, long, rng)
        starts = rng.integers(long, size=controls.shape[:2])
        controls[*np.indices(starts.shape), starts] |= REQUEST
        ending = directed_script(
            lanes,
            (REQUEST | MORE | READY, drain + long + 4 * _EDITS * self.request_cycles),
            (OFFER | READY, long),
            (MORE | READY, drain),
        )
        if self._interface.event_driven:
            ending = directed_script(lanes, (REQUEST | OFFER | READY, 1))
        vectors = (2 * _EDITS + 3) * long // timing.interval + 1 + streamed
        return np.hstack([opening, controls.reshape(lanes, -1), ending]), vectors

    def _play(
        self,
        models: list[RegisterModel],
        families: list[int],
        script: Cycles,
        count: int,
        rules: TimingRules,
        rng: np.random.Generator,
        load: WeightLoad | None,
        corners: Codes | None = None,
    ) -> BatchResult:
        """Run and score a lane for each of `models`, which sends `count` vectors, half near `corners`.

        `families` has a number for each lane, and lanes of the same number make the same writes.
        """
        lanes = len(script)
        network = self._testbench.network
        interface = self._interface
        depth = self._testbench.size.depth
        rows = np.arange(lanes)[:, None] * depth + np.arange(count) % depth
        kept, rows = np.unique(rows, return_inverse=True)
        codes = self._inputs(len(kept), corners, rng)
        vectors = input_rows(codes, interface, rng)[rows.ravel()].reshape(lanes, count, -1)
        stimulus = Stimulus(script, vectors, np.stack([each.requests for each in models]), rules.patience)
        stimulus = load.before(stimulus) if load else stimulus
        trace = self._simulator.observe(stimulus, rng)
        stimulus = replace(stimulus, script=trace.script)

        skipped = len(load.requests) if load else 0
        replies = [(cycles[skipped:], words[skipped:]) for cycles, words in trace.replies_by_lane()]
        states = _writes_seen(trace, models, [cycles for cycles, _ in replies], count)
        keys = (states * lanes + np.array(families)[:, None]).ravel()

        def model_of(key: int) -> Model:
            writes, family = divmod(key, lanes)
            return Model(self._words.network(models[families.index(family)].after(writes)))

        history = History(trace, codes[rows.ravel()], model_of, keys)
        history, expected, comparison = history.compare(
            interface, replace(rules, beats=interface.outputs.count)
        )

        faults = [comparison.fault]
        faults += [model.fault(lane, *replies[lane], trace.last_cycle) for lane, model in enumerate(models)]
        fault = min(filter(None, faults), key=lambda each: each.cycle, default=None)
        if fault and fault.vector is not None:
            load = self._load(models[fault.lane].after(int(states.ravel()[fault.vector])))
        sequences = history if is_sequenced(network, interface) else None
        played = Round(None, stimulus, expected, trace, rules, fault, load, sequences).with_monitors(
            comparison
        )
        return BatchResult(0, len(np.unique(comparison.wrong)), trace.script.size, 0, played)

    def _inputs(self, count: int, corners: Codes | None, rng: np.random.Generator) -> Codes:
        if self._trains:
            return self._trains.random(count, rng)
        formats = self._testbench.network.frame_formats
        codes = random_vectors(formats, count, rng)[rng.permutation(count)]
        if corners is not None and len(corners):
            blend(codes[::2], corners, rng)
        # Extreme weights give their extreme sums only with extreme inputs.
        low, high = code_limits(formats)
        codes[1::8] = high
        codes[5::8] = low
        return codes


def _writes_seen(
    trace: Trace, models: list[RegisterModel], replies: list[NDArray[np.intp]], count: int
) -> NDArray[np.intp]:
    """By lane and vector, how many writes had been answered when it entered."""
    states = np.zeros((len(models), count), np.intp)
    for lane, entering in enumerate(trace.entries()):
        answered = np.searchsorted(replies[lane], np.flatnonzero(entering), "right")
        states[lane, : len(answered)] = models[lane].writes_among(answered)
    return states
