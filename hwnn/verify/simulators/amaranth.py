"""The check on Amaranth's simulator, which runs a core's Python description and not its Verilog."""

from typing import Any

import numpy as np

from hwnn.errors import HwnnError
from hwnn.verify.bench import I_READY, I_VALID, O_VALID, OFFER, READY, RESET, Cycles, Trace
from hwnn.verify.native import Limbs, from_limbs, to_limbs
from hwnn.verify.simulators.base import Simulator

# Amaranth's simulator fails on signals of 15,000 bits.
_MAX_PORT_BITS = 14_000


class Amaranth(Simulator):
    threads = 1
    default_vectors = 100
    least_beats = 64

    def build(self) -> None:
        from amaranth import hdl, sim  # Checking Verilog has no need to wait for this.

        core = self.subject.core
        if core is None:
            raise HwnnError("Amaranth's simulator does not run Verilog; choose another simulator")
        if max(self.subject.input_width, self.subject.output_width) > _MAX_PORT_BITS:
            raise HwnnError(
                f"Amaranth's simulator takes ports of {_MAX_PORT_BITS:,} bits at most; choose another"
            )
        top = hdl.Module()
        top.domains.sync = self._domain = hdl.ClockDomain()
        top.submodules.core = self._core = core
        self._simulator = sim.Simulator(top)
        self._simulator.add_testbench(self._bench)
        self._used = False

    def play(self, script: Cycles, vectors: Limbs, rng: np.random.Generator) -> Trace:
        self._script, self._vectors = script[0].tolist(), [*from_limbs(vectors[0]), 0]
        self._seen: list[tuple[int, int]] = []
        if self._used:
            self._simulator.reset()
        self._used = True
        self._simulator.run()
        flags, o_data = zip(*self._seen, strict=True)
        return Trace(script, np.array([flags], np.uint8), to_limbs([o_data], self.subject.output_width))

    async def _bench(self, context: Any) -> None:
        core, sent, waiting = self._core, 0, False
        for step in self._script:
            i_valid = waiting or bool(step & OFFER and sent < len(self._vectors) - 1)
            context.set(core.i.payload, self._vectors[sent] if i_valid else ~self._vectors[sent])
            i_ready, o_valid = bool(step & READY), i_valid
            if core.clocked:
                context.set(self._domain.rst, bool(step & RESET))
                context.set(core.i.valid, i_valid)
                context.set(core.o.ready, bool(step & READY))
                i_ready, o_valid = context.get(core.i.ready), context.get(core.o.valid)
            self._seen.append(
                (i_valid * I_VALID | i_ready * I_READY | o_valid * O_VALID, context.get(core.o.payload))
            )
            context.set(self._domain.clk, 1)
            context.set(self._domain.clk, 0)
            waiting = i_valid and not i_ready and not step & RESET
            sent += bool(i_valid and i_ready and not step & RESET)
