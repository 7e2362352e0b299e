"""The check's bench on hwnn's own simulator, with Verilog's rules for x and for ending the run.

The check's bench on hwnn's own simulator.
"""

import threading
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError
from hwnn.verify.bench import (
    O_VALID,
    READY,
    REPLIED,
    UNKNOWN,
    UNKNOWN_REPLY,
    Stimulus,
    Trace,
    as_limbs,
    controls,
)
from hwnn.verify.limbs import LIMB
from hwnn.verify.native import Limbs, Program, Simulation, from_limbs
from hwnn.verify.reader.four_states import STOPPED, shadow_name, with_four_states
from hwnn.verify.simulators.base import Simulator
from hwnn.verify.testbench import BENCH

# Limbs to record at a time: few enough to stay in the processor's cache.
_STRETCH_LIMBS = 2**18


class Native(Simulator):
    # The same on every processor, so that a seed means the same everywhere.
    lanes = (64, 16, 1)
    default_vectors = 1_000_000
    default_cycles = 16_000_000
    least_beats = 2048

    @property
    def _memories(self) -> list[str]:
        return ["vectors", "requests"] if self.testbench.plan.requests else ["vectors"]

    def build(self, watch: Sequence[str] = (), lanes: int | None = None) -> None:
        self._program = Program(
            self.testbench.design(),
            BENCH,
            lanes=lanes or self.testbench.plan.lanes,
            watch=[*self._memories, *watch],
            toggles=self.testbench.scope,
        )
        self._merging = threading.Lock()

    def observe(self, stimulus: Stimulus, rng: np.random.Generator) -> Trace:
        return self.play(stimulus, rng, observe=True)

    def play(self, stimulus: Stimulus, rng: np.random.Generator, observe: bool = False) -> Trace:
        script, interface = stimulus.script, self.testbench.interface
        lanes, cycles = script.shape
        flags, sparse = np.empty_like(script), interface.pace > 2 or bool(interface.weights)
        o_data = np.empty((self._limbs("o_data"), lanes, 0 if sparse else cycles), np.uint32)
        answers, replies = _Record(cycles), _Record(cycles)
        for part, signals in self._run(stimulus, rng, observe):
            seen, data = signals["flags"][..., 0].astype(np.uint8), signals["o_data"]
            flags[:, part] = seen.T
            if not sparse:
                o_data[..., part] = data.T
                continue
            fresh = seen & O_VALID != 0
            held = fresh[:-1] & (script[:, part].T[:-1] & READY == 0)
            fresh[1:] &= ~held | (data[1:] != data[:-1]).any(axis=2)
            answers.add(part.start, fresh, data)
            if interface.weights:
                replies.add(part.start, seen & REPLIED != 0, signals["reply"])
        if not sparse:
            return Trace(script, flags, o_data.reshape(len(o_data), -1).T)
        words = replies.in_order()[0].view(np.uint64)[:, 0] if interface.weights else None
        return Trace(script, flags, *answers.in_order(), words)

    def record(self, stimulus: Stimulus, cycles: int, rng: np.random.Generator) -> dict[str, Limbs]:
        """The bench's outputs and the watched signals in the last `cycles` of the first lane."""
        parts = []
        for part, signals in self._run(stimulus, rng):
            if part.stop > stimulus.script.shape[1] - cycles:
                parts.append({name: limbs[:, 0] for name, limbs in signals.items()})
        return {name: np.concatenate([part[name] for part in parts])[-cycles:] for name in parts[0]}

    def _limbs(self, output: str) -> int:
        rows = self._program.layout.outputs[output]
        return int(rows.stop - rows.start)

    def _run(
        self, stimulus: Stimulus, rng: np.random.Generator, observe: bool = False
    ) -> Iterator[tuple[slice, dict[str, Limbs]]]:
        """A stretch of cycles at a time, with each output by cycle and lane."""
        simulation, layout = Simulation(self._program, rng, self._memories), self._program.layout
        (lanes, cycles), beats = stimulus.script.shape, self._beats(stimulus)
        for limb in range(beats.shape[2]):
            simulation["vectors"][:lanes, : beats.shape[1], limb] = beats[..., limb]
        if stimulus.requests is not None:
            simulation["requests"][:lanes, : stimulus.requests.shape[1]] = as_limbs(stimulus.requests)
        stretch = max(_STRETCH_LIMBS * 4 // len(layout.output_region), 16)
        for start in range(0, cycles, stretch):
            part = slice(start, min(start + stretch, cycles))
            control = controls(stimulus.script[:, part].T, stimulus.vectors.shape[1])[..., None]
            signals = simulation.run(len(control), {"control": control}, observe)
            yield part, {name: limbs[:, :lanes] for name, limbs in signals.items()}
        if observe:
            toggles = simulation.toggles(lanes)
            with self._merging:
                self.toggles = toggles | (self.toggles or toggles)


class _Record:
    """The values of one output at chosen moments."""

    def __init__(self, cycles: int) -> None:
        self._cycles = cycles
        self._moments: list[NDArray[np.intp]] = []
        self._values: list[Limbs] = []

    def add(self, start: int, chosen: NDArray[np.bool_], values: Limbs) -> None:
        cycles, lanes = np.divmod(np.flatnonzero(chosen), chosen.shape[1])
        self._moments.append(lanes * self._cycles + start + cycles)
        self._values.append(values[cycles, lanes])

    def in_order(self) -> tuple[Limbs, NDArray[np.intp]]:
        moments = np.concatenate(self._moments)
        order = np.argsort(moments, kind="stable")
        return np.concatenate(self._values)[order], moments[order]


CAUSE = (
    "Only a four-state simulator, such as Icarus, shows this. There a register or memory word is x until it "
    "is loaded, and so is a read out of range; x * 0 and x - x stay x, and `if (x)` takes its else. "
    "Reset the register, or choose the value with ?: or if"
)


class FourState(Native):
    """It marks unknown outputs as Icarus does. A statement that ends the run is an `HwnnError`."""

    def build(self, watch: Sequence[str] = (), lanes: int | None = None) -> None:
        design, self.stops = with_four_states(self.testbench.simulated_design(), BENCH)
        lanes = lanes or self.testbench.plan.lanes
        # Only a design that can stop gets all the vectors again.
        is_long_run = bool(self.stops)
        watch = [*self._memories, *watch]
        self._program = Program(design, BENCH, lanes=lanes, watch=watch, optimise=is_long_run)

    def _run(
        self, stimulus: Stimulus, rng: np.random.Generator, observe: bool = False
    ) -> Iterator[tuple[slice, dict[str, Limbs]]]:
        for part, signals in super()._run(stimulus, rng):
            self._check_running(signals[STOPPED], part.start)
            flags = signals["flags"]
            is_data_unknown = signals[shadow_name("o_data")].any(axis=2, keepdims=True)
            flags[is_data_unknown & (flags & O_VALID != 0)] |= UNKNOWN
            flags[signals[shadow_name("flags")] != 0] = UNKNOWN
            if "reply" in signals:
                signals["reply"][signals[shadow_name("reply")].any(axis=2), 1] |= UNKNOWN_REPLY >> LIMB
            yield part, signals

    def _check_running(self, stopped: Limbs, start: int) -> None:
        if stopped.any():
            cycle, lane, _ = np.argwhere(stopped)[0]
            (fired,) = from_limbs(stopped[cycle, lane][None])
            raise HwnnError(
                f"{self.stops[int(fired).bit_length() - 1]} ends the simulation in cycle {start + cycle}; "
                "correct what it tests, or remove it"
            )
