"""The parallel neuron array: every neuron has its own logic, and a whole vector moves per cycle."""

from functools import cached_property
from typing import Any

from amaranth import Cat, Module, Signal

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler import Emitter, compile_network, logic_cells
from hwnn.hdl.core import Core, check_ports
from hwnn.hdl.families import Resources
from hwnn.hdl.lib.stage import probe_name
from hwnn.hdl.marks import Role, marked
from hwnn.hdl.verilog import buffered
from hwnn.spec import Beats, Network


class ParallelCore(Core):
    """A fully unrolled network, as a pipeline with an interval of one cycle.

    All stages advance together, unless the last holds an answer that is not taken. So `i.ready` follows
    `o.ready` combinationally. The latency is the number of stages, and with none the core is combinational.

    Parameters
    ----------
    network : Network
        One with no state and no iterative layer.
    architecture : Architecture
        Its `stages`, `mhz`, `family` and `plain` apply.

    Members
    -------
    i : In(stream.Signature(...))
        A whole input vector per transfer, element 0 lowest.
    o : Out(stream.Signature(...))
        A whole answer per transfer.

    Attributes
    ----------
    circuit : Circuit
        The compiled datapath.
    """

    def __init__(self, network: Network, architecture: Architecture) -> None:
        check_ports(Beats.of(network.input_formats), Beats.of(network.output_formats))
        self.circuit = compile_network(network, architecture)
        super().__init__(network, architecture, latency=self.circuit.stages, interval=1)
        self.probes = {
            (layer, neuron): Signal(len(bits), name=probe_name(layer, neuron))
            for (layer, neuron), bits in self.circuit.probes.items()
        }

    @cached_property
    def resources(self) -> Resources:
        return Resources(logic_cells(self.circuit))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        advance = Signal(name="advance")
        finish = Signal(name="finish")
        if self.clocked:
            # Only these flags need a reset: data that is not valid is never seen.
            stage_valid = Signal(self.latency, attrs=marked(Role.FLAG))
            arriving = Cat(self.i.valid, stage_valid[:-1])
            m.d.comb += [
                advance.eq(self.o.ready | ~self.o.valid),
                # The output takes only answers, so it never shows the other registers' initial values.
                finish.eq(advance & arriving[-1]),
                self.i.ready.eq(buffered(advance)),
                self.o.valid.eq(stage_valid[-1]),
            ]
            with m.If(advance):
                m.d.sync += stage_valid.eq(arriving)
        emitter = Emitter(m, platform, self.circuit, advance, finish, self.probes)
        m.d.comb += self.o.payload.eq(emitter.emit(self.i.payload))
        return m
