"""A learning core in the check's bench, a few samples at a time. It knows nothing of the model.

A learning core's weights and biases, read from its simulated memories at no cost in cycles.
"""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError
from hwnn.spec import Format, Network, Neurons
from hwnn.verify import bench
from hwnn.verify.bench import I_READY, I_VALID, O_VALID, OFFER, PARTIAL, READY, REPLIED, REQUEST, RESET
from hwnn.verify.interface import CoreInterface
from hwnn.verify.limbs import LIMB
from hwnn.verify.native import Limbs, Program, Simulation, Toggles
from hwnn.verify.sources import Sources
from hwnn.verify.testbench import BENCH, BenchSize, Testbench

if TYPE_CHECKING:
    from hwnn.hdl.weights import WeightMap

# Within the bench, by the kind of table.
MEMORIES = {"weights": "stream.weights.rows", "bias": "stream.biases.rows"}


class MemoryView:
    """The `kind` of codes, weights or bias, of one `layer`. `read` gives them by neuron and input."""

    def __init__(
        self, network: Network, weight_map: "WeightMap", number: int, simulation: Simulation
    ) -> None:
        table = weight_map.tables[number]
        self.layer, self.kind, self.format = table.layer, table.kind, Format.parse(table.format)
        layer, memory = network.layers[table.layer], simulation[MEMORIES[table.kind]][0]
        assert isinstance(layer, Neurons)
        neurons, inputs = layer.weight_codes.shape
        addresses = table.addresses()[:neurons, :inputs]
        self.addresses = addresses if self.kind == "weights" else addresses[:, 0]
        first = min(each.base for each in weight_map.tables if each.kind == table.kind)
        rows, lanes = np.divmod(self.addresses - first, table.stride)
        width = self.format.width
        if (
            memory.ndim != 2
            or rows.max() >= len(memory)
            or (lanes.max() + 1) * width > memory.shape[1] * LIMB
        ):
            raise HwnnError(
                f"the memory of {table.kind} is not laid out as the weight map says; "
                "give the options of its export"
            )
        self._limbs: Limbs = memory.reshape(-1)
        self._places, shifts = np.divmod(rows * memory.shape[1] * LIMB + lanes * width, LIMB)
        self._straddles = bool((shifts + width > LIMB).any())
        # Each code goes to the top of a word, and comes down again with its sign.
        bits = LIMB << self._straddles
        self._up, self._down = (bits - shifts - width).astype(f"u{bits // 8}"), bits - width
        self._type = f"{'i' if self.format.signed else 'u'}{bits // 8}"

    def read(self) -> NDArray[np.integer]:
        words = self._limbs.take(self._places)
        if self._straddles:
            words = words | self._limbs.take(self._places + 1, mode="clip").astype(np.uint64) << LIMB
        words <<= self._up
        return np.asarray(words.view(self._type) >> self._down)


if TYPE_CHECKING:
    from hwnn.hdl.onchip import LearningCore

MAX_BURST, MAX_REQUESTS = 4, 4096
_ACCESS_CYCLES = 5
# A design that needs so many times the cycles that it should has hung.
_PATIENCE = 50
# The first so many samples meet no stalls, so that they can be timed.
_TIMED_SAMPLES = 4


class Mismatch(Exception):
    """The hardware was wrong in or just after `update`, counted from 1. `place` names what was wrong."""

    def __init__(self, update: int, place: str, detail: str) -> None:
        super().__init__(f"Mismatch at update {update:,}: {place} {detail}")
        self.update, self.place = update, place

    @classmethod
    def of_codes(
        cls, update: int, place: str, got: float, wanted: float, step: float, when: str = ""
    ) -> "Mismatch":
        detail = f"is {float(got) * step:.12g} in the hardware and {float(wanted) * step:.12g} in the model"
        return cls(update, place, detail + when)


class PortViolation(Exception):
    """A broken rule of the ports. Its arguments are a `Mismatch`'s place and detail."""


class LearnerTestbench:
    """Each side of the streams is held back in a share of the cycles: `stalls`."""

    def __init__(
        self,
        core: "LearningCore",
        files: Sources | None,
        stalls: float,
        rng: np.random.Generator,
        memories: bool,
        observed: bool,
    ) -> None:
        assert core.weight_map
        self._core, self._stalls, self._rng, self._sent = core, stalls, rng, 0
        self._is_timed = files is None
        self._observed = observed
        self._asked = 0
        self._registers = dict(core.weight_map.registers)
        plan = BenchSize(1, MAX_BURST, MAX_REQUESTS + 1)
        testbench = Testbench(core.network, CoreInterface.of_core(core), plan, None if files else core, files)
        watch = ["vectors", "requests", *[*MEMORIES.values()] * memories]
        program = Program(testbench.design(), BENCH, watch=watch, toggles="stream." if observed else None)
        self._simulation = simulation = Simulation(program, rng, ["vectors", "requests"])
        self._vectors = simulation["vectors"][0].reshape(MAX_BURST, core.input_beats.count)
        self._requests = simulation["requests"][0].view("<u8")[:, 0]
        addresses = np.array(list(self._registers.values()))
        self._reads = _chain(addresses, 0 * addresses)
        self.tables = [
            MemoryView(core.network, core.weight_map, number, simulation)
            for number in range(len(core.weight_map.tables) * memories)
        ]
        self.cycles = 0
        self.reset()

    def reset(self) -> None:
        self._run(np.array([RESET], np.uint8))

    def play(self, samples: NDArray[np.int64]) -> Limbs:
        """Send up to `MAX_BURST` samples with no pause between them, and return their answers."""
        core = self._core
        stalls = 0 if self._is_timed and self._sent < _TIMED_SAMPLES else self._stalls
        for sample in samples:
            self._queue(sample)
        # An idle core has already fetched its first instruction, so these cycles are enough.
        cycles = sum(core.interval - core.saved_by_inferring * (not each[0]) for each in samples)
        script, flags, data = np.empty(0, np.uint8), np.empty(0, np.uint32), None
        for _ in range(int(_PATIENCE / (1 - stalls))):
            more = self._script(cycles, stalls)
            seen = self._run(more)
            script, flags = np.append(script, more), np.append(flags, seen["flags"])
            data = seen["o_data"][:, 0] if data is None else np.vstack([data, seen["o_data"][:, 0]])
            shown = np.flatnonzero(flags & O_VALID)
            taken = shown[script[shown] & READY != 0]
            if len(taken) < len(shown):
                _check_held(np.setdiff1d(shown, taken), flags, data)
            if len(taken) > len(samples):
                raise PortViolation("o_valid", "is high with no sample to answer")
            if len(taken) == len(samples):
                if self._is_timed and not stalls:
                    self._check_latency(samples, flags, taken)
                return np.asarray(data[taken])
        raise PortViolation("the answer", f"has not come after {len(script):,} cycles")

    def interrupt(self, sample: NDArray[np.int64]) -> None:
        """Send `sample`, and reset the core at a random time before its answer is taken."""
        self._queue(sample)
        offers = np.full(len(sample), OFFER, np.uint8)
        for turn in range(_PATIENCE * self._core.interval):
            if _entering(self._run(offers[:1] if turn else offers)["flags"]).any():
                script = np.zeros(2 * self._core.latency, np.uint8)
                script[self._rng.integers(self._core.latency)] = RESET
                self._run(script)
                return
        raise PortViolation("the sample", "is not taken")

    def _queue(self, sample: NDArray[np.int64]) -> None:
        self._vectors[self._sent % MAX_BURST] = sample & (1 << self._core.input_beats.width) - 1
        self._sent += 1

    def _script(self, cycles: int, stalls: float) -> NDArray[np.uint8]:
        if not stalls:
            return np.full(cycles, OFFER | READY, np.uint8)
        offers, takes = self._rng.random((2, cycles)) >= stalls
        return np.asarray(offers * OFFER | takes * READY, np.uint8)

    def _check_latency(self, samples: NDArray[np.int64], flags: Limbs, taken: NDArray[np.intp]) -> None:
        core, entered = self._core, np.flatnonzero(_entering(flags))
        if len(entered) < len(taken):
            raise PortViolation("the answer", "came before the end of its sample")
        stated = core.latency - core.saved_by_inferring * (not samples[0, 0])
        if (took := taken[0] - entered[0]) != stated:
            raise PortViolation("the latency", f"is {took} cycles, but the core states {stated}")

    def registers(self, **written: int) -> dict[str, int]:
        """Read every register through the weight port. Those that are `written` give their old words."""
        requests = self._reads
        if written:
            writes = [(bench.WRITE * (name in written), 0, written.get(name, 0)) for name in self._registers]
            requests = requests | bench.pack_requests(*np.array(writes).T)
        return dict(zip(self._registers, self._ask(requests), strict=True))

    def write(self, addresses: NDArray[np.int64], codes: NDArray[np.int64]) -> None:
        """At most `MAX_REQUESTS` words."""
        self._ask(_chain(addresses, codes % 2**32, bench.WRITE))

    def toggles(self) -> Toggles:
        return self._simulation.toggles()

    def _ask(self, requests: bench.Requests) -> list[int]:
        """The bench goes round its memory of requests, and stops at an empty one."""
        places = np.arange(self._asked, self._asked + len(requests) + 1) % len(self._requests)
        self._requests[places[:-1]], self._requests[places[-1]] = requests, 0
        self._asked += len(requests)
        script, words = np.zeros(_ACCESS_CYCLES * len(requests), np.uint8), []
        for turn in range(_PATIENCE):
            script[0] = REQUEST * (turn == 0)
            seen = self._run(script)
            if (seen["flags"] & O_VALID).any():
                raise PortViolation("o_valid", "is high with no sample to answer")
            words += seen["reply"][seen["flags"][:, 0, 0] & REPLIED != 0, 0, 0].tolist()
            if len(words) == len(requests):
                return words
        raise PortViolation("the weight port", "does not answer")

    def _run(self, script: NDArray[np.uint8]) -> dict[str, Limbs]:
        self.cycles += len(script)
        control = bench.controls(script, self._sent)[:, None, None]
        return self._simulation.run(len(script), {"control": control}, self._observed)


def _chain(addresses: NDArray[np.int64], words: NDArray[np.int64], marks: int = 0) -> bench.Requests:
    """Requests that one REQUEST sets off."""
    chained = bench.CHAINED * (np.arange(len(addresses)) > 0)
    return bench.pack_requests(marks | bench.PRESENT | chained, addresses, words)


def _entering(flags: Limbs) -> NDArray[np.bool_]:
    return np.asarray(flags & (I_VALID | I_READY | PARTIAL) == I_VALID | I_READY)


def _check_held(waits: NDArray[np.intp], flags: Limbs, data: Limbs) -> None:
    waits = waits[waits < len(flags) - 1]
    if not (flags[waits + 1] & O_VALID).all() or (data[waits + 1] != data[waits]).any():
        raise PortViolation("the answer", "is not held while o_ready is low")
