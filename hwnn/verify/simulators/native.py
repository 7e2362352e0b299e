"""The check's bench on hwnn's own simulator."""

from collections.abc import Sequence

import numpy as np

from hwnn.verify.bench import Cycles, Trace, controls
from hwnn.verify.native import Limbs, Program, Simulation
from hwnn.verify.simulators.base import Simulator
from hwnn.verify.subject import BENCH

# Cycles at a time, so that the records of spare lanes never pile up.
_STRETCH = 2**10


class Native(Simulator):
    # The same on every processor, so that a seed means the same everywhere.
    lanes = 64
    default_vectors = 1_000_000
    least_beats = 2048

    def build(self, watch: Sequence[str] = (), lanes: int = lanes) -> None:
        self._program = Program(self.subject.design(), BENCH, lanes=lanes, watch=["vectors", *watch])

    def play(self, script: Cycles, vectors: Limbs, rng: np.random.Generator) -> Trace:
        signals = self.record(script, vectors, rng)
        flags = np.ascontiguousarray(signals["flags"][..., 0].astype(np.uint8).T)
        return Trace(script, flags, signals["o_data"].swapaxes(0, 1))

    def record(self, script: Cycles, vectors: Limbs, rng: np.random.Generator) -> dict[str, Limbs]:
        """The bench's outputs and the watched signals, by cycle and lane."""
        simulation, (lanes, count, limbs) = Simulation(self._program, rng), vectors.shape
        for limb in range(limbs):
            simulation["vectors"][:lanes, :count, limb] = vectors[:, : self.subject.depth, limb]
        control = controls(script.T, count)[..., None]
        if lanes == self._program.layout.lanes:
            return simulation.run(len(control), {"control": control})
        parts = [
            {
                name: limbs[:, :lanes].copy()
                for name, limbs in simulation.run(len(part), {"control": part}).items()
            }
            for part in np.array_split(control, -(-len(control) // _STRETCH))
        ]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
