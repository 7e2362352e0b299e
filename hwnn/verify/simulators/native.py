"""The check's bench on hwnn's own simulator."""

from collections.abc import Sequence

import numpy as np

from hwnn.verify.bench import Cycles, Trace, controls
from hwnn.verify.native import Limbs, Program, Simulation
from hwnn.verify.simulators.base import Simulator
from hwnn.verify.subject import BENCH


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
        simulation, count = Simulation(self._program, rng), vectors.shape[1]
        for limb in range(vectors.shape[2]):
            simulation["vectors"][:, :count, limb] = vectors[..., limb]
        return simulation.run(script.shape[1], {"control": controls(script.T, count)[..., None]})
