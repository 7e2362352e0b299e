"""Lock-step co-simulation of a learning core and its model, on samples that the caller gives one by one.

`hwnn.check` plays whole runs and scores them afterwards. Training cannot, so here one native simulation is
advanced a sample at a time, and the weights are compared by backdoor access to its memories, at no cost in
cycles.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn._util.files import StrPath
from hwnn.errors import HwnnError, check_seed
from hwnn.limits import MAX_LEARNING_SAMPLES
from hwnn.model.onchip import Learner, with_codes
from hwnn.spec import Format, Network, Neurons, code_limits
from hwnn.verify import bench
from hwnn.verify.bench import I_READY, I_VALID, O_VALID, OFFER, PARTIAL, READY, REPLIED, REQUEST, RESET
from hwnn.verify.interface import CoreInterface
from hwnn.verify.native import Limbs, Program, Simulation
from hwnn.verify.onchip.driver import (
    EPISODE_SAMPLES,
    LONG_EPISODE_EVERY,
    TIMED_SAMPLES,
    difference,
    random_registers,
    random_samples,
    random_weights,
    request_chain,
)
from hwnn.verify.packing import LIMB, unpack
from hwnn.verify.register_model import Codes, WeightWords
from hwnn.verify.sources import Sources, listed
from hwnn.verify.testbench import BENCH, BenchSize, Testbench

if TYPE_CHECKING:
    from hwnn.hdl import Core
    from hwnn.hdl.weights import WeightMap

Hdl = str | Path | Sequence[StrPath] | None

MAX_BURST = 4
MAX_REQUESTS = 4096

# The path of each kind of table's memory within the testbench.
_MEMORIES = {"weights": "stream.weights.rows", "bias": "stream.biases.rows"}
_REQUEST_CYCLES = 5
# A DUT that needs this many times the cycles that it should has hung.
_MAX_SLOWDOWN = 50
# Random samples are drawn this many at a time.
_BLOCK_SAMPLES = 1024


class Mismatch(Exception):
    """A learning core differed from its model.

    Attributes
    ----------
    update : int
        The update, counted from 1, in or just after which the hardware was wrong.
    place : str
        What was wrong, such as ``layers[0].weights[3][1]``.
    """

    def __init__(self, update: int, place: str, detail: str) -> None:
        super().__init__(f"Mismatch at update {update:,}: {place} {detail}")
        self.update = update
        self.place = place

    @classmethod
    def of_codes(
        cls, update: int, place: str, got: float, wanted: float, step: float, when: str = ""
    ) -> "Mismatch":
        """Report that the hardware has the code `got` where the model has `wanted`."""
        return cls(update, place, difference(got, wanted, step) + when)


class LockStep:
    """A learning core's simulated Verilog and its model, which learn side by side.

    Every method that finds a difference raises `Mismatch`.

    Parameters
    ----------
    core : Core
        A core from ``build_core(network, learn=True)``.
    hdl : str, path or list of paths, optional
        Verilog text or files to simulate in place of the core's own. Its ports and its two memories must be
        the core's.
    stalls : float
        The share of cycles, from 0 to 0.9, in which each side of the streams stalls.
    seed : int
        Sets the stalls and the contents at power-up.

    Attributes
    ----------
    model : Learner
    samples, updates, cycles : int
        The samples sent, those of them that were learned, and the cycles simulated.
    sample_cycles : int
        Those of the cycles that the samples took, from the offer of each until its answer had left.
    """

    def __init__(self, core: "Core", hdl: Hdl = None, *, stalls: float = 0, seed: int = 0) -> None:
        from hwnn.hdl.onchip import LearningCore, StdpCore  # Loading this package must not wait for Amaranth.

        if not isinstance(core, LearningCore | StdpCore):
            raise HwnnError(
                "expected a learning core with stream ports; make one with build_core(learn=True)"
            )
        if not 0 <= stalls <= 0.9:
            raise HwnnError(f"stalls is {stalls!r:.40}; give a share from 0 to 0.9")
        check_seed(seed)
        weight_map = core.weight_map
        assert weight_map
        self.core = core
        self.model = Learner(core.network)
        self.samples = 0
        self.updates = 0
        self.cycles = 0
        self.sample_cycles = 0
        self._stalls = stalls
        self._rng = np.random.default_rng(seed)
        self._low, self._high = code_limits(core.input_beats.formats)
        self._sent = 0
        self._requested = 0

        files = _sources(hdl)
        self._is_timed = files is None
        size = BenchSize(1, MAX_BURST, MAX_REQUESTS + 1)
        testbench = Testbench(core.network, CoreInterface.of_core(core), size, None if files else core, files)
        program = Program(testbench.design(), BENCH, watch=["vectors", "requests", *_MEMORIES.values()])
        self._simulation = Simulation(program, self._rng, ["vectors", "requests"])
        self._vectors = self._simulation["vectors"][0].reshape(MAX_BURST, core.input_beats.count)
        self._requests = self._simulation["requests"][0].view("<u8")[:, 0]
        self._registers = dict(weight_map.registers)
        addresses = np.array(list(self._registers.values()))
        self._register_reads = request_chain(addresses)
        self._tables = [
            _MemoryView(core.network, weight_map, index, self._simulation)
            for index in range(len(weight_map.tables))
        ]
        self._run(np.array([RESET], np.uint8))
        self._compare(" at power-up")

    @property
    def network(self) -> Network:
        """The network whose weights and biases are in the hardware's memories."""
        codes = [table.read() for table in self._tables]
        return with_codes(self.core.network, list(zip(codes[::2], codes[1::2], strict=True)))

    def read_network(self) -> Network:
        """Return `network`, as a connection to a board does."""
        return self.network

    def feed(self, samples: ArrayLike) -> NDArray[np.int64]:
        """Send one sample of codes, as `Learner.feed` takes it, compare everything, and return its answer.

        Up to four rows of samples go back to back, and then only the state after the last is compared.
        """
        given = np.asarray(samples, np.int64)
        rows = np.atleast_2d(given)
        count = len(self._low)
        if not 1 <= len(rows) <= MAX_BURST or rows.shape[1:] != (count,):
            raise HwnnError(f"give 1 to {MAX_BURST} samples of {count} codes: the flag, targets and inputs")
        if ((rows < self._low) | (rows > self._high)).any():
            raise HwnnError("a code is outside its format; give samples in Learning.sample_formats")
        if self.samples + len(rows) > MAX_LEARNING_SAMPLES:
            raise HwnnError(f"one simulation takes at most {MAX_LEARNING_SAMPLES:,} samples; start another")
        self.samples += len(rows)
        formats = self.core.network.output_formats
        when = f" (with {len(rows)} samples back to back)" if len(rows) > 1 else ""
        answers = []
        for row, limbs in zip(rows, self._send(rows), strict=True):
            answers.append(self.model.feed(row))
            self.updates += int(row[0])
            for index, (actual, expected) in enumerate(zip(unpack(limbs, formats), answers[-1], strict=True)):
                if actual != expected:
                    step = formats[index].step
                    raise Mismatch.of_codes(self.updates, f"output {index}", actual, expected, step, when)
        self._compare(when)
        return np.array(answers) if given.ndim == 2 else answers[0]

    def feed_each(self, samples: NDArray[np.int64]) -> NDArray[np.int64]:
        """Send any number of samples, compare everything after each, and return their answers."""
        return np.array([self.feed(sample) for sample in samples])

    def set_rate(self, rate: float) -> None:
        """Write the learning rate through the weight port."""
        self._compare_registers("", rate=int(self.model.learning.rate_q.codes(rate)))
        self.model.rate = rate
        self._compare(" after the rate was written")

    def set_registers(self, **words: int) -> None:
        """Write any of `noise`, `updates` and `errors` through the weight port."""
        self._compare_registers("", **words)
        vars(self.model).update(words)
        self._compare(" after the registers were written")

    def write_weights(self, words: WeightWords, indices: NDArray[np.intp], codes: Codes) -> None:
        """Write those of `codes` that are at `indices`, at most `MAX_REQUESTS`, through the weight port."""
        self._request(request_chain(words.addresses[indices], codes[indices]))
        for table, own in zip(self._tables, words.indices, strict=True):
            held = self._model_codes(table)
            own = own.reshape(held.shape)
            held[...] = np.where(np.isin(own, indices), codes[own], held)
        self._compare(" after weights were written")

    def interrupt(self, sample: NDArray[np.int64]) -> None:
        """Reset the core at a random time while it works on `sample`, which does not count.

        An update may be left part done, so the model goes on from what the core then holds.
        """
        self._queue(sample)
        offers = np.full(len(sample), OFFER, np.uint8)
        for _ in range(_MAX_SLOWDOWN * self.core.interval):
            if _entering(self._run(offers)["flags"]).any():
                break
            offers = offers[:1]
        else:
            raise Mismatch(self.updates, "the sample", "is not taken")
        script = np.zeros(2 * self.core.latency, np.uint8)
        script[self._rng.integers(self.core.latency)] = RESET
        self._run(script)
        self.model.reset()
        registers = self._read_registers()
        del registers["rate"]
        vars(self.model).update(registers)
        for table in self._tables:
            self._model_codes(table)[...] = table.read()

    def reset(self) -> None:
        """Reset the idle core, which must keep all that it has learned, but no potential or trace."""
        self._run(np.array([RESET], np.uint8))
        self.model.reset()
        self._compare(" after a reset")

    def _model_codes(self, table: "_MemoryView") -> Codes:
        return self.model.stored(table.layer, table.kind)

    def _compare(self, when: str) -> None:
        for table in self._tables:
            actual = table.read()
            expected = self._model_codes(table)
            differs = actual != expected
            if differs.any():
                first = tuple(np.argwhere(differs)[0])
                name = f"layers[{table.layer}].{table.kind}" + "".join(f"[{index}]" for index in first)
                step = table.format.step
                raise Mismatch.of_codes(self.updates, name, actual[first], expected[first], step, when)
        self._compare_registers(when)

    def _compare_registers(self, when: str, **written: int) -> None:
        for name, actual in self._read_registers(**written).items():
            step = self.model.learning.rate_q.step if name == "rate" else 1
            expected = getattr(self.model, name) / step
            if actual != expected:
                raise Mismatch.of_codes(self.updates, f"the register {name}", actual, expected, step, when)

    def _send(self, samples: Codes) -> Limbs:
        """Send samples with no pause between them, and return their answers."""
        core = self.core
        update = self.updates + 1
        stalls = 0 if self._is_timed and self._sent < TIMED_SAMPLES else self._stalls
        for sample in samples:
            self._queue(sample)
        # An idle core has already fetched its first instruction, so these cycles are enough.
        cycles = sum(core.interval - self._cycles_saved(sample) for sample in samples)
        script = np.empty(0, np.uint8)
        flags = np.empty(0, np.uint32)
        data = None
        for _ in range(int(_MAX_SLOWDOWN / (1 - stalls))):
            more = self._script(cycles, stalls)
            signals = self._run(more)
            script = np.append(script, more)
            flags = np.append(flags, signals["flags"])
            data = signals["o_data"][:, 0] if data is None else np.vstack([data, signals["o_data"][:, 0]])
            offered = np.flatnonzero(flags & O_VALID)
            taken = offered[script[offered] & READY != 0]
            if len(taken) < len(offered) and not _is_held(np.setdiff1d(offered, taken), flags, data):
                raise Mismatch(update, "the answer", "is not held while o_ready is low")
            if len(taken) > len(samples):
                raise Mismatch(update, "o_valid", "is high with no sample to answer")
            if len(taken) == len(samples):
                if self._is_timed and not stalls:
                    self._check_latency(samples[0], flags, taken)
                self.sample_cycles += int(taken[-1]) + 1
                return np.asarray(data[taken])
        raise Mismatch(update, "the answer", f"has not come after {len(script):,} cycles")

    def _cycles_saved(self, sample: Codes) -> int:
        return 0 if sample[0] else getattr(self.core, "saved_by_inferring", 0)

    def _queue(self, sample: Codes) -> None:
        self._vectors[self._sent % MAX_BURST] = sample & ((1 << self.core.input_beats.width) - 1)
        self._sent += 1

    def _script(self, cycles: int, stalls: float) -> bench.Cycles:
        if not stalls:
            return np.full(cycles, OFFER | READY, np.uint8)
        offers, takes = self._rng.random((2, cycles)) >= stalls
        return (np.where(offers, OFFER, 0) | np.where(takes, READY, 0)).astype(np.uint8)

    def _check_latency(self, first: Codes, flags: Limbs, taken: NDArray[np.intp]) -> None:
        entered = np.flatnonzero(_entering(flags))
        if len(entered) < len(taken):
            raise Mismatch(self.updates + 1, "the answer", "came before the end of its sample")
        stated = self.core.latency - self._cycles_saved(first)
        took = taken[0] - entered[0]
        is_bound = self.core.network.is_spiking  # The time then follows the spikes.
        if took > stated or (took < stated and not is_bound):
            raise Mismatch(self.updates + 1, "the latency", f"is {took} cycles, but the core states {stated}")

    def _read_registers(self, **written: int) -> dict[str, int]:
        """Read every register through the weight port. Those that are `written` give their old words."""
        requests = self._register_reads
        if written:
            options = np.array([bench.WRITE if name in written else 0 for name in self._registers])
            words = np.array([written.get(name, 0) for name in self._registers])
            requests = requests | bench.pack_requests(options, np.zeros_like(words), words)
        return dict(zip(self._registers, self._request(requests), strict=True))

    def _request(self, requests: bench.Requests) -> list[int]:
        """Return the replies. The testbench's memory of requests is circular, and an empty one ends it."""
        rows = np.arange(self._requested, self._requested + len(requests) + 1) % len(self._requests)
        self._requests[rows[:-1]] = requests
        self._requests[rows[-1]] = 0
        self._requested += len(requests)
        script = np.zeros(_REQUEST_CYCLES * len(requests), np.uint8)
        script[0] = REQUEST
        words = []
        for _ in range(_MAX_SLOWDOWN):
            signals = self._run(script)
            script[0] = 0
            if (signals["flags"] & O_VALID).any():
                raise Mismatch(self.updates, "o_valid", "is high with no sample to answer")
            words += signals["reply"][signals["flags"][:, 0, 0] & REPLIED != 0, 0, 0].tolist()
            if len(words) == len(requests):
                return words
        raise Mismatch(self.updates, "the weight port", "does not answer")

    def _run(self, script: bench.Cycles) -> dict[str, Limbs]:
        self.cycles += len(script)
        control = bench.controls(script, self._sent)[:, None, None]
        return self._simulation.run(len(script), {"control": control})


def check_learning(
    core: "Core", hdl: Hdl = None, *, samples: int = 1000, stalls: float = 0.3, seed: int = 0
) -> LockStep:
    """Send random samples through a `LockStep`: alone and back to back, among resets and other weights.

    Parameters
    ----------
    core, hdl, stalls, seed
        As for `LockStep`.
    samples : int
        How many to send.

    Returns
    -------
    LockStep
        The hardware and the model, as the last sample left them.

    Raises
    ------
    Mismatch
        At the first difference.
    """
    pair = LockStep(core, hdl, stalls=stalls, seed=seed)
    send_at_random(pair, samples, np.random.default_rng(seed))
    return pair


def send_at_random(pair: LockStep, count: int, rng: np.random.Generator) -> None:
    """Send `count` random samples, in episodes that each start from other weights and registers."""
    assert pair.core.weight_map
    words = WeightWords(pair.core.network, pair.core.weight_map)
    last_start = count - count // LONG_EPISODE_EVERY
    for start in range(0, count, _BLOCK_SAMPLES):
        samples = random_samples(pair.core.input_beats.formats, min(count - start, _BLOCK_SAMPLES), rng)
        for episode in np.split(samples, range(EPISODE_SAMPLES, len(samples), EPISODE_SAMPLES)):
            if 0 < pair.samples <= last_start:
                _start_episode(pair, words, episode[0], rng)
            # Samples that are sent singly come first, as only they can show which update went wrong.
            size = 1 if 2 * pair.samples < count else int(rng.integers(1, MAX_BURST + 1))
            for burst in np.split(episode, range(size, len(episode), size)):
                pair.feed(burst)


def _start_episode(pair: LockStep, words: WeightWords, sample: Codes, rng: np.random.Generator) -> None:
    chance = rng.random()
    if chance < 0.5:
        pair.interrupt(sample)
    elif chance < 0.7:
        pair.reset()
    codes = random_weights(words, rng)
    pair.write_weights(words, rng.permutation(len(codes))[:MAX_REQUESTS], codes)
    registers = random_registers(pair.model.learning, rng)
    pair.set_rate(registers.pop("rate") * pair.model.learning.rate_q.step)
    pair.set_registers(**registers)


class _MemoryView:
    """Backdoor access to one table of a weight map: the `kind` of codes, weights or bias, of one `layer`."""

    def __init__(self, network: Network, weight_map: "WeightMap", index: int, simulation: Simulation) -> None:
        table = weight_map.tables[index]
        self.layer = table.layer
        self.kind = table.kind
        self.format = Format.parse(table.format)
        layer = network.layers[table.layer]
        assert isinstance(layer, Neurons)
        neurons, inputs = layer.weight_codes.shape
        addresses = table.addresses()[:neurons, :inputs]
        if self.kind != "weights":
            addresses = addresses[:, 0]
        base = min(other.base for other in weight_map.tables if other.kind == table.kind)
        rows, lanes = np.divmod(addresses - base, table.stride)
        width = self.format.width
        memory = simulation[_MEMORIES[table.kind]][0]
        row_bits = memory.shape[-1] * LIMB
        if memory.ndim != 2 or rows.max() >= len(memory) or (lanes.max() + 1) * width > row_bits:
            raise HwnnError(
                f"the memory of {table.kind} is not laid out as the weight map says; "
                "give the options of its export"
            )
        self._limbs: Limbs = memory.reshape(-1)
        self._indices, shifts = np.divmod(rows * row_bits + lanes * width, LIMB)
        self._straddles = bool((shifts + width > LIMB).any())
        # Each code is shifted to the top of a word, and then down again, which extends its sign.
        bits = 2 * LIMB if self._straddles else LIMB
        self._left_shifts = (bits - shifts - width).astype(f"u{bits // 8}")
        self._right_shift = bits - width
        self._type = f"{'i' if self.format.signed else 'u'}{bits // 8}"

    def read(self) -> NDArray[np.integer]:
        """Return the codes, by neuron and input."""
        words = self._limbs.take(self._indices)
        if self._straddles:
            words = words | self._limbs.take(self._indices + 1, mode="clip").astype(np.uint64) << LIMB
        words <<= self._left_shifts
        return np.asarray(words.view(self._type) >> self._right_shift)


def _sources(hdl: Hdl) -> Sources | None:
    if hdl is None:
        return None
    if isinstance(hdl, str) and "\n" in hdl:
        return Sources(is_users=True).plus(hdl, "design.v")
    return Sources.of_files(listed(hdl))


def _entering(flags: Limbs) -> NDArray[np.bool_]:
    return np.asarray(flags & (I_VALID | I_READY | PARTIAL) == I_VALID | I_READY)


def _is_held(stalled: NDArray[np.intp], flags: Limbs, data: Limbs) -> bool:
    """Whether the answer on offer in each `stalled` cycle is still there in the next."""
    stalled = stalled[stalled < len(flags) - 1]
    return bool((flags[stalled + 1] & O_VALID).all() and (data[stalled + 1] == data[stalled]).all())
