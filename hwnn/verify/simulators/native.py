"""The testbench on hwnn's own compiled simulator, in two states or in four."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError
from hwnn.verify import bench
from hwnn.verify.bench import O_VALID, READY, REPLIED, UNKNOWN, UNKNOWN_REPLY, Stimulus, Trace
from hwnn.verify.monitors import Monitor, MonitorRecord, find_monitors
from hwnn.verify.native import Limbs, Program, Simulation, from_limbs
from hwnn.verify.packing import LIMB
from hwnn.verify.reader.four_states import STOPPED, shadow_name, with_four_states
from hwnn.verify.simulators.base import Simulator
from hwnn.verify.testbench import BENCH

FOUR_STATE_CAUSE = (
    "Only a four-state simulator, such as Icarus, shows this. There a register or memory word is x until it "
    "is loaded, and so is a read out of range; x * 0 and x - x stay x, and `if (x)` takes its else. "
    "Reset the register, or choose the value with ?: or if"
)

# The outputs that are recorded at a time: few enough to stay in the processor's cache.
_CHUNK_BYTES = 2**20
_MIN_CHUNK_CYCLES = 16
_MIN_DRAIN_CYCLES = 256
_MAX_UNOPTIMISED_PACE = 2**10

# Some consecutive cycles of a run, and each output in them, by cycle and lane.
_Chunk = tuple[slice, dict[str, Limbs]]


class Native(Simulator):
    """The two-state simulator of `hwnn.verify.native`, which runs its lanes side by side."""

    # They are the same on every processor, so that a seed means the same everywhere.
    lanes = (64, 16, 1)
    default_vectors = 1_000_000
    default_cycles = 16_000_000
    min_beats = 2048
    _monitors: Sequence[Monitor] = ()

    def build(self, watch: Sequence[str] = (), lanes: int | None = None) -> None:
        """Compile the testbench, keeping the signals at the paths `watch` for `record`."""
        self._monitors = find_monitors(self.testbench)
        monitored = [path for monitor in self._monitors for path in monitor.paths]
        self._program = Program(
            self.testbench.design(),
            BENCH,
            lanes=lanes or self.testbench.size.lanes,
            watch=list(dict.fromkeys([*self._memories, *monitored, *watch])),
            toggles=self.testbench.scope,
        )
        self._lock = threading.Lock()

    def observe(self, stimulus: Stimulus, rng: np.random.Generator) -> Trace:
        return self.play(stimulus, rng, observe=True)

    def play(self, stimulus: Stimulus, rng: np.random.Generator, observe: bool = False) -> Trace:
        interface = self.testbench.interface
        chunks = self._run(stimulus, rng, observe)
        records = [MonitorRecord(monitor, self.testbench.network, stimulus) for monitor in self._monitors]

        def monitored() -> Iterator[_Chunk]:
            for span, signals in chunks:
                for record in records:
                    record.add(bench.extended(stimulus.script, span), span.start, signals)
                yield span, signals

        is_sparse = interface.pace > 2 or interface.weights or stimulus.patience
        trace = (self._sparse_trace if is_sparse else self._dense_trace)(stimulus.script, monitored())
        steps = {record.layer: record.steps() for record in records}
        shown = {layer for layer, lanes in steps.items() if any(lane.shows_neurons for lane in lanes)}
        if shown:
            with self._lock:
                self.monitored = tuple(sorted({*self.monitored, *shown}))
        return replace(trace, monitored=steps)

    def record(self, stimulus: Stimulus, cycles: int, rng: np.random.Generator) -> dict[str, Limbs]:
        """Return the testbench's outputs and the watched signals in the last `cycles` of the first lane."""
        kept = []
        for span, signals in self._run(stimulus, rng):
            if span.stop > stimulus.script.shape[1] - cycles:
                kept.append({name: limbs[:, 0] for name, limbs in signals.items()})
        return {name: np.concatenate([chunk[name] for chunk in kept])[-cycles:] for name in kept[0]}

    @property
    def _memories(self) -> list[str]:
        return ["vectors", "requests"] if self.testbench.size.requests else ["vectors"]

    def _dense_trace(self, script: bench.Cycles, chunks: Iterator[_Chunk]) -> Trace:
        """A trace with `o_data` in every cycle."""
        rows = self._program.layout.outputs["o_data"]
        flags = np.empty_like(script)
        o_data = np.empty((rows.stop - rows.start, *script.shape), np.uint32)
        for span, signals in chunks:
            flags[:, span] = signals["flags"][..., 0].astype(np.uint8).T
            o_data[..., span] = signals["o_data"].T
        return Trace(script, flags, o_data.reshape(len(o_data), -1).T)

    def _sparse_trace(self, script: bench.Cycles, chunks: Iterator[_Chunk]) -> Trace:
        """A trace with `o_data` only where a new beat is on offer, which saves memory on a slow DUT."""
        has_replies = bool(self.testbench.interface.weights)
        pieces = []
        answers = _SparseRecord()
        replies = _SparseRecord()
        for span, signals in chunks:
            chunk_flags = signals["flags"][..., 0].astype(np.uint8)
            data = signals["o_data"]
            pieces.append(np.ascontiguousarray(chunk_flags.T))
            is_new = chunk_flags & O_VALID != 0
            is_held = is_new[:-1] & (bench.extended(script, span).T[:-1] & READY == 0)
            is_new[1:] &= ~is_held | (data[1:] != data[:-1]).any(axis=2)
            answers.add(span.start, is_new, data)
            if has_replies:
                replies.add(span.start, chunk_flags & REPLIED != 0, signals["reply"])
        flags = np.hstack(pieces)
        cycles = flags.shape[1]
        words = replies.in_order(cycles)[0].view(np.uint64)[:, 0] if has_replies else None
        return Trace(bench.extended(script, slice(0, cycles)), flags, *answers.in_order(cycles), words)

    def _run(self, stimulus: Stimulus, rng: np.random.Generator, observe: bool = False) -> Iterator[_Chunk]:
        simulation = Simulation(self._program, rng, self._memories)
        lanes, cycles = stimulus.script.shape
        beats = self._beats(stimulus)
        for limb in range(beats.shape[2]):
            simulation["vectors"][:lanes, : beats.shape[1], limb] = beats[..., limb]
        if stimulus.requests is not None:
            requests = bench.request_limbs(stimulus.requests)
            simulation["requests"][:lanes, : requests.shape[1]] = requests
        chunk_cycles = max(_CHUNK_BYTES // len(self._program.layout.output_region), _MIN_CHUNK_CYCLES)
        if self.testbench.size.drains:
            simulation["patience"][:] = stimulus.patience
        start = 0
        is_busy = False
        while start < cycles or is_busy:
            # A drain begins with short chunks, as it is often short.
            length = min(cycles - start if start < cycles else start + _MIN_DRAIN_CYCLES, chunk_cycles)
            script = bench.extended(stimulus.script, slice(start, start + length))
            control = bench.controls(script.T, stimulus.vectors.shape[1])[..., None]
            if 1 < lanes < self._program.layout.lanes:  # The spare lanes idle. A single lane is broadcast.
                control = np.pad(control, ((0, 0), (0, self._program.layout.lanes - lanes), (0, 0)))
            signals = simulation.run(len(control), {"control": control}, observe)
            if stimulus.patience:
                idle = np.flatnonzero(~signals["busy"][:, :lanes, 0].any(axis=1))
                if start >= cycles and len(idle):
                    length = int(idle[0]) + 1
                is_busy = length - 1 not in idle
            span = slice(start, start + length)
            yield span, {name: limbs[:length, :lanes] for name, limbs in signals.items()}
            start = span.stop
        if observe:
            toggles = simulation.toggles(lanes)
            with self._lock:
                self.toggles = toggles | (self.toggles or toggles)


class FourState(Native):
    """The native simulator with Verilog's rules for x, which marks unknown outputs as Icarus does.

    `stops` describes each statement, such as $finish, that can end a run. One that does is an `HwnnError`.
    """

    def build(self, watch: Sequence[str] = (), lanes: int | None = None) -> None:
        design, self.stops = with_four_states(self.testbench.simulated_design(), BENCH)
        self._program = Program(
            design,
            BENCH,
            lanes=lanes or self.testbench.size.lanes,
            watch=[*self._memories, *watch],
            # The run is short, unless the DUT is slow, or can stop and so gets all the vectors again.
            optimise=bool(self.stops) or self.testbench.interface.pace > _MAX_UNOPTIMISED_PACE,
        )

    def _run(self, stimulus: Stimulus, rng: np.random.Generator, observe: bool = False) -> Iterator[_Chunk]:
        for span, signals in super()._run(stimulus, rng):
            self._check_running(signals[STOPPED], span.start)
            flags = signals["flags"]
            is_data_unknown = signals[shadow_name("o_data")].any(axis=2, keepdims=True)
            flags[is_data_unknown & (flags & O_VALID != 0)] |= UNKNOWN
            flags[signals[shadow_name("flags")] != 0] = UNKNOWN
            if "reply" in signals:
                signals["reply"][signals[shadow_name("reply")].any(axis=2), 1] |= UNKNOWN_REPLY >> LIMB
            yield span, signals

    def _check_running(self, stopped: Limbs, start: int) -> None:
        if stopped.any():
            cycle, lane, _ = np.argwhere(stopped)[0]
            (fired,) = from_limbs(stopped[cycle, lane][None])
            raise HwnnError(
                f"{self.stops[int(fired).bit_length() - 1]} ends the simulation in cycle {start + cycle}; "
                "correct what it tests, or remove it"
            )


class _SparseRecord:
    """The values of one output at chosen times of a run."""

    def __init__(self) -> None:
        self._lanes: list[NDArray[np.intp]] = []
        self._cycles: list[NDArray[np.intp]] = []
        self._values: list[Limbs] = []

    def add(self, start: int, chosen: NDArray[np.bool_], values: Limbs) -> None:
        """Keep the `chosen` of `values`. Both are by cycle, from `start`, and by lane."""
        cycles, lanes = np.divmod(np.flatnonzero(chosen), chosen.shape[1])
        self._lanes.append(lanes)
        self._cycles.append(start + cycles)
        self._values.append(values[cycles, lanes])

    def in_order(self, cycles: int) -> tuple[Limbs, NDArray[np.intp]]:
        """Return the values and their times, lane after lane, in a run that lasted `cycles`."""
        times = np.concatenate(self._lanes) * cycles + np.concatenate(self._cycles)
        order = np.argsort(times, kind="stable")
        return np.concatenate(self._values)[order], times[order]
