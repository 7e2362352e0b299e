"""The driver and the reference model for a core that learns.

Constrained-random samples are sent in *episodes*, each one lane of a run from power-up. An episode
writes other weights and registers, sends its samples, and reads the state back through the weight port. The
trace gives the order in which the DUT took samples and requests, and the model's `Learner` follows that
order, so the model takes no value from the hardware.
"""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hwnn.model.onchip import Learner
from hwnn.spec import Format, Learning, Network
from hwnn.verify import bench
from hwnn.verify.bench import MORE, OFFER, READY, REQUEST, RESET, Cycles, Stimulus, Trace
from hwnn.verify.driver import BatchResult, Round
from hwnn.verify.packing import unpack_beats
from hwnn.verify.register_model import KINDS, MILD, Codes, WeightWords, describe_reply, word_count
from hwnn.verify.scoreboard import Comparison, Fault, TimingRules
from hwnn.verify.simulators import Simulator
from hwnn.verify.stimulus.constrained_random import random_vectors
from hwnn.verify.stimulus.stall_patterns import directed_script
from hwnn.verify.stimulus.vectors import input_rows, output_rows

if TYPE_CHECKING:
    from hwnn.hdl.weights import WeightMap

# Random targets soon saturate a network, which then masks faults, so episodes are short.
EPISODE_SAMPLES = 12
# But a learner never forgets, so the last episode takes one sample in this many.
LONG_EPISODE_EVERY = 8
# This many of the first samples meet no stalls, so that they can be timed.
TIMED_SAMPLES = 4

_MIN_EPISODE_SAMPLES = 4
_LEARNED_SHARE = 0.9
_STALL_SHARE = 0.3
# With potentials and traces to clear, this share of the samples that are sent singly follow a reset.
_RESET_SHARE = 0.1
# Within an episode, at most this many weights are read back at a time. All are read at its end.
_MAX_WEIGHTS_READ = 256
_BURSTS = 5
_SLACK_CYCLES = 16
# A DUT that states no interval may be this many times as slow as hwnn's own core.
_MAX_SLOWDOWN = 64
# The key of an independent random stream. The other drivers have their own.
_LEARNING_STREAM = 8


def random_samples(formats: tuple[Format, ...], count: int, rng: np.random.Generator) -> Codes:
    """Return rows of codes in a learning core's sample `formats`. Most have the flag that says to learn."""
    samples = rng.permutation(random_vectors(formats, count, rng).astype(np.int64))
    samples[:, 0] = rng.random(count) < _LEARNED_SHARE
    return samples


def random_weights(words: WeightWords, rng: np.random.Generator) -> Codes:
    """Return the network's own codes, with none, some or all of them replaced by those of a variant."""
    # Weights at the ends of their range meet the clamps, if the others leave the neurons unsaturated.
    others = words.variant(rng.choice([*KINDS, "extreme", "random", MILD]), rng)
    shift = int(rng.integers(8))
    if rng.random() < 0.3:
        others >>= shift
    return np.where(rng.random(len(others)) < rng.choice([0, 0.15, 0.5, 1]), others, words.built)


def random_registers(learning: Learning, rng: np.random.Generator) -> dict[str, int]:
    """Return a word for each register. Each counter ends in a run of ones, so its next step tests a carry."""
    rate_q = learning.rate_q
    rate = int(rng.integers(rate_q.max_code + 1))
    shift = int(rng.integers(rate_q.width))
    if rng.integers(2):
        rate >>= shift
    words = {
        "rate": int(rng.choice([int(rate_q.codes(learning.rate)), rate_q.max_code, rate, rate])),
        "noise": int(rng.integers(1, 2**bench.WORD_BITS)),
    }
    for counter in "updates", "errors":
        count = int(rng.integers(2**bench.WORD_BITS))
        words[counter] = count | ((1 << int(rng.integers(bench.WORD_BITS + 1))) - 1)
    return words


def max_requests(weights: "WeightMap") -> int:
    """Return the most requests that one episode makes, and one more for the empty request that ends them."""
    words = word_count(weights)
    per_sample = min(words, _MAX_WEIGHTS_READ) + len(weights.registers)
    return 2 * (words + len(weights.registers)) + (EPISODE_SAMPLES + 1) * per_sample + 1


def request_chain(addresses: Codes, words: Codes | None = None) -> bench.Requests:
    """Return requests that one REQUEST starts: writes of `words`, or else reads."""
    options = np.full(len(addresses), bench.PRESENT if words is None else bench.PRESENT | bench.WRITE)
    options[1:] |= bench.CHAINED
    return bench.pack_requests(options, addresses, np.zeros_like(addresses) if words is None else words)


def difference(actual: float, expected: float, step: float) -> str:
    """Say how two codes differ, as real values."""
    return f"is {float(actual) * step:.12g} in the hardware and {float(expected) * step:.12g} in the model"


class LearnerState:
    """A `Learner` whose weights, biases and registers are one array of `codes`, as the weight port sees them.

    Attributes
    ----------
    addresses, codes : array
        The address and the code of each word of `words`, and then of each register.
    weights : array
        The indices of the weights and biases, without the tables' padding.
    registers : dict of str to int
        The index of each register.
    """

    def __init__(self, network: Network, weight_map: "WeightMap") -> None:
        self.words = WeightWords(network, weight_map)
        self.learner = Learner(network)
        self._tables = list(zip(weight_map.tables, self.words.indices, strict=True))
        self._rate_step = self.learner.learning.rate_q.step
        names, addresses = zip(*weight_map.registers, strict=True)
        self.addresses = np.append(self.words.addresses, addresses)
        self.weights = np.concatenate(self.words.indices, axis=None)
        self.registers = {name: index for index, name in enumerate(names, len(self.words.built))}
        self.codes = np.zeros(len(self.addresses), np.int64)
        self._store()
        self._initial = self.codes.copy()

    def power_up(self) -> None:
        self.codes = self._initial.copy()
        self.learner.reset()

    def feed(self, sample: Codes) -> Codes:
        """Answer one sample, and learn it if its flag says so."""
        for table, indices in self._tables:
            held = self.learner.stored(table.layer, table.kind)
            held[...] = self.codes[indices].reshape(held.shape)
        for name, index in self.registers.items():
            code = int(self.codes[index])
            setattr(self.learner, name, code * self._rate_step if name == "rate" else code)
        answer = self.learner.feed(sample)
        self._store()
        return answer

    def describe(self, index: int) -> str:
        """Name the word at `index`."""
        for table, indices in self._tables:
            for neuron, source in np.argwhere(indices == index):
                column = f"[{source}]" if table.kind == "weights" else ""
                return f"layers[{table.layer}].{table.kind}[{neuron}]{column}"
        return next(f"the register {name}" for name, own in self.registers.items() if own == index)

    def difference(self, index: int, reply: int, expected: int) -> str:
        """Say how a `reply` from the word at `index` differs from the `expected` word."""
        if reply >= bench.REFUSED:
            return f"is {describe_reply(reply)}"
        for table, indices in self._tables:
            if index in indices:
                actual_code, expected_code = np.array([reply, expected], np.uint32).view(np.int32).tolist()
                return difference(actual_code, expected_code, Format.parse(table.format).step)
        return difference(reply, expected, self._rate_step if index == self.registers["rate"] else 1)

    def _store(self) -> None:
        for table, indices in self._tables:
            held = self.learner.stored(table.layer, table.kind)
            self.codes[indices] = held.reshape(indices.shape)
        for name, index in self.registers.items():
            value = getattr(self.learner, name)
            self.codes[index] = value / self._rate_step if name == "rate" else value


@dataclass
class _Episode:
    """The stimulus of one lane. Each access is a chain of requests: its words' indices, and any new codes."""

    script: list[Cycles] = field(default_factory=list)
    accesses: list[tuple[NDArray[np.intp], Codes | None]] = field(default_factory=list)

    def hold(self, *parts: tuple[int, int]) -> None:
        self.script.append(directed_script(1, *parts)[0])

    def requests(self, addresses: Codes) -> bench.Requests:
        return np.concatenate([request_chain(addresses[indices], codes) for indices, codes in self.accesses])


class LearningDriver:
    """Sends samples to a learning core, and compares every answer, weight, bias and register with the model.

    `request_cycles` is the time that the idle DUT takes over one request on its weight port.
    """

    def __init__(self, simulator: Simulator, seed: int, request_cycles: int) -> None:
        self._simulator = simulator
        self._testbench = simulator.testbench
        self._interface = self._testbench.interface
        assert self._interface.weights
        self._state = LearnerState(self._testbench.network, self._interface.weights)
        self._registers = np.array(list(self._state.registers.values()))
        self._all_words = np.append(self._state.weights, self._registers)
        self._rng = np.random.default_rng([seed, 0, _LEARNING_STREAM])
        self._request_cycles = request_cycles
        self._pace = self._interface.pace

    def send(self, data: NDArray[Any], count: int) -> BatchResult:
        """Send `count` samples with random targets. The first have the inputs in the rows of `data`."""
        samples = random_samples(self._interface.inputs.formats, count, self._rng)
        samples[: len(data), -data.shape[1] :] = data
        long_samples = min(count // LONG_EPISODE_EVERY, self._testbench.size.depth - 1)
        # Samples that are sent singly come first, as only they can show which update went wrong.
        lone, bursts, long = np.split(np.arange(count), [-(-count // 2), count - long_samples])
        # Lanes run side by side, so filling them with shorter episodes tries more states at no cost.
        lanes = self._testbench.size.lanes
        short = min(max(-(-len(lone) // lanes), _MIN_EPISODE_SAMPLES), EPISODE_SAMPLES)
        phases = [(lone, short, False), (bursts, short, True), (long, long_samples, True)]

        compared = np.zeros(count, bool)
        result = BatchResult(0, 0, 0, 0, None)
        for pending, length, in_bursts in phases:
            while len(pending) and not result.failed:
                lanes = min(-(-len(pending) // length), self._testbench.size.lanes)
                rows = np.resize(pending, (lanes, min(length, len(pending))))
                # Each episode starts with a spare sample, which a reset may destroy.
                rows = np.column_stack([self._rng.integers(count, size=lanes), rows])
                played, answered = self._run(samples[rows], in_bursts, is_first=result.round is None)
                counted = answered[answered % rows.shape[1] > 0]
                compared[rows.take(counted, mode="clip")] = True
                if not played.fault and not len(counted):
                    played = replace(played, fault=Fault("hang", 0, played.trace.last_cycle, None))
                longest = int(np.bincount(counted // rows.shape[1], minlength=1).max())
                result = replace(
                    result,
                    cycles=result.cycles + played.trace.script.size,
                    round=played if played.fault else result.round or played,
                    sequence=max(result.sequence, longest),
                )
                pending = pending[~compared[pending]]
        return replace(result, compared=int(compared.sum()), updates=int(samples[compared, 0].sum()))

    def _run(self, samples: Codes, in_bursts: bool, is_first: bool) -> tuple[Round, NDArray[np.intp]]:
        """Play an episode for each lane of `samples`. Also return the samples whose answers were taken."""
        while True:
            played, answered = self._play(samples, in_bursts, is_first)
            timed_out = played.fault is not None and played.fault.kind in ("request", "missing", "hang")
            may_be_slower = not self._interface.interval and self._pace < _MAX_SLOWDOWN * self._interface.pace
            if not (timed_out and may_be_slower):
                return played, answered
            self._pace *= 4

    def _episode(self, count: int, in_bursts: bool, is_first: bool) -> _Episode:
        """The first episode keeps the DUT's own weights, and reads them all before any sample."""
        episode = _Episode()
        episode.hold((RESET, 1))
        if is_first:
            self._access(episode, self._all_words)
        else:
            self._write_other_state(episode)

        for step in range(_BURSTS if in_bursts else count):
            if in_bursts:
                traffic = self._traffic(OFFER, 3 * count * self._pace // (2 * _BURSTS) + self._pace)
            else:
                stalls = 0 if is_first and step < TIMED_SAMPLES else _STALL_SHARE
                cycles = self._pace + self._interface.inputs.count + _SLACK_CYCLES
                traffic = self._traffic(MORE, cycles, stalls)
                traffic[0] |= OFFER
                if self._testbench.network.has_state and self._rng.random() < _RESET_SHARE:
                    episode.hold((RESET, 1))
            episode.script.append(traffic)
            weights = self._state.weights
            if len(weights) > _MAX_WEIGHTS_READ:
                weights = np.sort(self._rng.choice(weights, _MAX_WEIGHTS_READ, replace=False))
            # The requests wait for the samples in flight, of which a burst leaves up to three.
            self._access(episode, np.append(weights, self._registers), in_flight=3 if in_bursts else 1)

        if self._rng.random() < 0.5:  # A reset keeps all that was learned.
            episode.hold((RESET, 1))
        self._access(episode, self._all_words)
        return episode

    def _write_other_state(self, episode: _Episode) -> None:
        state = self._state
        registers = random_registers(state.learner.learning, self._rng)
        codes = np.append(
            random_weights(state.words, self._rng), [registers[name] for name in state.registers]
        )
        weights = state.weights
        if self._rng.random() < 0.5:
            # A reset may leave the spare sample's update part done, so every word is then written.
            delay = int(self._rng.integers(self._pace))
            episode.hold((OFFER, 1), (MORE, delay), (RESET, 1), (0, self._pace))
        else:
            weights = weights[codes[weights] != state.words.built[weights]]
        indices = np.append(self._rng.permutation(weights), self._registers)
        self._access(episode, indices, codes[indices])

    def _access(
        self, episode: _Episode, indices: NDArray[np.intp], codes: Codes | None = None, in_flight: int = 0
    ) -> None:
        """Read the words at `indices`, or write `codes` to them, and allow the time for that."""
        episode.accesses.append((indices, codes))
        cycles = in_flight * self._pace + len(indices) * self._request_cycles + _SLACK_CYCLES
        episode.hold((REQUEST | MORE | READY, 1), (MORE | READY, cycles))

    def _traffic(self, offer: int, cycles: int, stalls: float = _STALL_SHARE) -> Cycles:
        """A script with the bits `offer` and READY, each missing from a random share `stalls` of cycles."""
        offers, takes = self._rng.random((2, cycles), np.float32) >= stalls
        return (np.where(offers, offer, 0) | np.where(takes, READY, 0)).astype(np.uint8)

    def _play(self, samples: Codes, in_bursts: bool, is_first: bool) -> tuple[Round, NDArray[np.intp]]:
        interface = self._interface
        lanes, count, _ = samples.shape
        episodes = [self._episode(count, in_bursts, is_first and lane == 0) for lane in range(lanes)]
        script = _padded([np.concatenate(episode.script) for episode in episodes], READY)
        requests = _padded([episode.requests(self._state.addresses) for episode in episodes], 0)
        vectors = input_rows(samples.reshape(lanes * count, -1), interface, self._rng)
        stimulus = Stimulus(script, vectors.reshape(lanes, count, -1), requests)
        trace = self._simulator.observe(stimulus, self._rng)

        entries = trace.entries()
        answers = np.zeros((lanes, count, self._testbench.network.outputs), np.int64)
        faults = []
        for lane, replies in enumerate(trace.replies_by_lane()):
            reference = _Reference(self._state, samples[lane], answers[lane], trace, lane, entries[lane])
            faults.append(reference.follow(episodes[lane], *replies))
        expected = output_rows(answers.reshape(lanes * count, -1), interface)
        latency = self._testbench.latency
        rules = TimingRules(2 * self._pace + _SLACK_CYCLES, latency, timed="first", bounded=True)
        comparison = Comparison(trace, expected, rules)
        faults.insert(0, self._as_mismatch(comparison.fault, trace, samples, answers))
        if is_first and not any(faults):
            faults.append(self._latency_fault(samples[0], np.flatnonzero(entries[0]), comparison.left))
        fault = min(filter(None, faults), key=lambda fault: fault.cycle, default=None)
        played = Round(None, stimulus, expected, trace, rules, fault, origin="a sample of the learning test")
        return played, comparison.compared

    def _as_mismatch(self, fault: Fault | None, trace: Trace, samples: Codes, answers: Codes) -> Fault | None:
        """A wrong answer is reported with its update, as the weights that it met may be the cause."""
        if not fault or fault.vector is None or fault.kind not in ("value", "dropped", "repeated"):
            return fault
        outputs = self._interface.outputs
        lane, index = divmod(fault.vector, samples.shape[1])
        actual = unpack_beats(
            trace.data(np.array([fault.lane * trace.script.shape[1] + fault.cycle])), outputs
        )
        expected = answers[lane, index]
        output = int(np.argmax(actual != expected))
        wrong = difference(actual[output], expected[output], outputs.formats[output].step)
        detail = f"Mismatch at update {samples[lane, : index + 1, 0].sum():,}: output {output} {wrong}"
        return replace(fault, kind="update", detail=detail)

    def _latency_fault(
        self, samples: Codes, entered: NDArray[np.intp], left: NDArray[np.intp]
    ) -> Fault | None:
        """hwnn's own core states an exact latency for a sample that is learned, and for one that is not.

        Under STDP it states only a bound, which the scoreboard checks.
        """
        core: Any = self._testbench.core
        if core is None or core.network.is_spiking:
            return None
        for index in range(min(TIMED_SAMPLES, len(entered), len(left))):
            stated = core.latency if samples[index, 0] else core.latency - core.saved_by_inferring
            took = int(left[index] - entered[index])
            if took != stated:
                detail = f"the latency is {took} cycles, but the core states {stated}"
                return Fault("update", 0, int(left[index]), index, detail=detail)
        return None


class _Reference:
    """Takes the model through one lane's samples and requests, in the order of the trace.

    It fills in `answers`. `entries` says in which cycles a sample entered.
    """

    def __init__(
        self,
        state: LearnerState,
        samples: Codes,
        answers: Codes,
        trace: Trace,
        lane: int,
        entries: NDArray[np.bool_],
    ) -> None:
        state.power_up()
        self._state = state
        self._samples = samples
        self._answers = answers
        self._lane = lane
        self._last_cycle = trace.last_cycle
        self._entered = np.flatnonzero(entries)
        self._resets = np.flatnonzero(trace.script[lane] & RESET)
        self._answering = np.flatnonzero(trace.flags[lane] & bench.O_VALID)
        self._fed = 0
        self._updates = 0
        self._is_known = np.ones(len(state.codes), bool)
        # For each word, the count of updates when it was last read or written.
        self._accessed_at = np.zeros(len(state.codes), int)

    def follow(
        self, episode: _Episode, cycles: NDArray[np.intp], replies: NDArray[np.uint64]
    ) -> Fault | None:
        """Return the first wrong or missing reply. The `replies` came in these `cycles`."""
        samples_before = np.searchsorted(self._entered, cycles)
        first_fault = None
        start = 0
        for indices, codes in episode.accesses:
            done = min(len(indices), len(replies) - start)
            before = samples_before[start : start + done]
            for count in np.unique(before).tolist():
                self._feed_until(count)
                part = np.flatnonzero(before == count)
                fault = self._compare(indices[part], cycles[start + part], replies[start + part])
                first_fault = first_fault or fault
                if codes is not None:
                    self._state.codes[indices[part]] = codes[part]
                    self._is_known[indices[part]] = True
            start += done
            if done < len(indices):
                request = f"a request for {self._state.describe(indices[done])}"
                first_fault = first_fault or Fault(
                    "request", self._lane, self._last_cycle, None, detail=request
                )
                break
        self._feed_until(len(self._entered))
        return first_fault

    def _feed_until(self, count: int) -> None:
        for index in range(self._fed, count):
            if index and self._next(self._resets, index - 1) < self._entered[index]:
                self._state.learner.reset()
            self._answers[index] = self._state.feed(self._samples[index])
            if not self._samples[index, 0]:
                continue
            self._updates += 1
            if self._next(self._resets, index) < self._next(self._answering, index):
                # The reset left this update part done. Only the rate must be as it was.
                self._is_known[:] = False
                self._is_known[self._state.registers["rate"]] = True
        self._fed = count

    def _next(self, cycles: NDArray[np.intp], sample: int) -> int:
        """The first of these cycles after a sample entered, or else the end of the run."""
        index = np.searchsorted(cycles, self._entered[sample])
        return int(cycles[index]) if index < len(cycles) else self._last_cycle

    def _compare(
        self, indices: NDArray[np.intp], cycles: NDArray[np.intp], replies: NDArray[np.uint64]
    ) -> Fault | None:
        """A write replies with the old word, so it is compared as a read is."""
        expected = self._state.codes[indices] % 2**bench.WORD_BITS
        wrong = np.flatnonzero(self._is_known[indices] & (replies.astype(np.int64) != expected))
        unseen_updates = self._updates - self._accessed_at[indices]
        self._accessed_at[indices] = self._updates
        if not len(wrong):
            return None
        first = wrong[0]
        index = int(indices[first])
        how = self._state.difference(index, int(replies[first]), int(expected[first]))
        detail = f"{self._state.describe(index)} {how}"
        if not unseen_updates[first]:
            return Fault("weight", self._lane, int(cycles[first]), None, detail=detail)
        if unseen_updates[first] > 1:
            detail += f" (it was last compared {unseen_updates[first]} updates before)"
        detail = f"Mismatch at update {self._updates:,}: {detail}"
        return Fault("update", self._lane, int(cycles[first]), None, detail=detail)


def _padded(rows: list[NDArray[Any]], filler: int) -> NDArray[Any]:
    longest = max(map(len, rows))
    return np.stack([np.pad(row, (0, longest - len(row)), constant_values=filler) for row in rows])
