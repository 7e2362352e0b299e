"""The check on Amaranth's simulator, which runs a core's Python description and not its Verilog."""

from typing import Any

import numpy as np

from hwnn.errors import HwnnError
from hwnn.verify.bench import I_READY, O_VALID, READY, RESET, Stimulus, Trace
from hwnn.verify.bench.stream_source import StreamSource
from hwnn.verify.native import from_limbs, to_limbs
from hwnn.verify.simulators.base import Simulator

# Amaranth's simulator fails on signals of 15,000 bits.
_MAX_PORT_BITS = 14_000


class Amaranth(Simulator):
    threads = 1
    default_vectors = 100
    default_cycles = 2000
    least_beats = 64

    def build(self) -> None:
        from amaranth import hdl, sim  # Checking Verilog has no need to wait for this.

        core = self.testbench.core
        if core is None:
            raise HwnnError("Amaranth's simulator does not run Verilog; choose another simulator")
        if max(core.input_beats.width, core.output_beats.width) > _MAX_PORT_BITS:
            raise HwnnError(
                f"Amaranth's simulator takes ports of {_MAX_PORT_BITS:,} bits at most; choose another"
            )
        top = hdl.Module()
        top.domains.sync = self._domain = hdl.ClockDomain()
        top.submodules.core = self._core = core
        self._simulator = sim.Simulator(top)
        self._simulator.add_testbench(self._bench)
        self._used = False

    def play(self, stimulus: Stimulus, rng: np.random.Generator) -> Trace:
        interface, requests = self.testbench.interface, stimulus.requests
        self._script = stimulus.script[0].tolist()
        self._source = StreamSource(
            interface, [*from_limbs(stimulus.vectors[0].reshape(-1, interface.input_limbs))]
        )
        self._master = interface.protocol.bus.master([] if requests is None else requests[0].tolist())
        self._seen: list[tuple[int, int]] = []
        if self._used:
            self._simulator.reset()
        self._used = True
        self._simulator.run()
        flags, o_data = zip(*self._seen, strict=True)
        return Trace(
            stimulus.script,
            np.array([flags], np.uint8),
            to_limbs(o_data, interface.output_width),
            replies=np.array(self._master.replies, np.uint64),
        )

    async def _bench(self, context: Any) -> None:
        core, interface, source = self._core, self.testbench.interface, self._source
        for step in self._script:
            flags = source.drive(context, core, step)
            i_ready, o_valid = bool(step & READY), source.valid
            if core.clocked:
                context.set(self._domain.rst, bool(step & RESET))
                context.set(core.o.ready, bool(step & READY))
                flags |= self._master.drive(context, core, step) if interface.weights else 0
                i_ready, o_valid = context.get(core.i.ready), context.get(core.o.valid)
            last = context.get(core.o_last) << interface.outputs.width if interface.marks_last else 0
            self._seen.append(
                (flags | i_ready * I_READY | o_valid * O_VALID, context.get(core.o.payload) | last)
            )
            context.set(self._domain.clk, 1)
            context.set(self._domain.clk, 0)
            source.tick(i_ready, bool(step & RESET))
