"""A parallel network with layers that loop: cores joined end to end, each taking a whole vector a beat."""

from itertools import groupby
from typing import Any

from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.core import Core, probe_name
from hwnn.hdl.families import Resources
from hwnn.hdl.lib.control import Stage, connect_in_turn
from hwnn.hdl.lib.probes import split_probes
from hwnn.hdl.parallel import ParallelCore
from hwnn.hdl.primitives import place_component
from hwnn.hdl.single import part_of, single_layer_core
from hwnn.hdl.values import joined
from hwnn.spec import Looping, Network


class ChainCore(Core):
    """`parts` are by their first layers. Neighbouring layers that do not loop share a parallel core."""

    def __init__(self, network: Network, architecture: Architecture) -> None:
        self.parts: dict[int, Core] = {}
        layers = range(len(network.layers))
        for loops, group in groupby(layers, lambda index: isinstance(network.layers[index], Looping)):
            run = list(group)
            if loops:
                self.parts |= {index: single_layer_core(network, index, architecture) for index in run}
            else:
                self.parts[run[0]] = ParallelCore(part_of(network, run[0], run[-1] + 1), architecture)
        cores = self.parts.values()
        # A quick vector may be followed by one that is slow in every part whose time varies.
        varying = sum(core.interval for core in cores if not core.exact_timing)
        steady = max((core.interval for core in cores if core.exact_timing and core.interval > 1), default=0)
        super().__init__(network, architecture, sum(core.latency for core in cores), steady + varying or 1)
        self.exact_timing = not varying
        for first, core in self.parts.items():
            for (layer, neuron), inner in core.probes.items():
                inner.name = probe_name(first + layer, neuron)
                self.probes[first + layer, neuron] = Signal(len(inner), name=inner.name)

    @property
    def resources(self) -> Resources:
        return sum((core.resources for core in self.parts.values()), Resources())

    def elaborate(self, platform: Any) -> Module:
        m, links = Module(), []
        for first, core in self.parts.items():
            links.append(link := place_component(m, platform, f"layer{first}_core", _Link(core)))
            split_probes(
                m, (self.probes[first + layer, neuron] for layer, neuron in core.probes), link.neurons
            )
        connect_in_turn(m, links)
        wiring.connect(m, wiring.flipped(self.i), links[0].i)
        wiring.connect(m, links[-1].o, wiring.flipped(self.o))
        return m


class _Link(Stage):
    """A core, with its probes on a port."""

    def __init__(self, core: Core) -> None:
        self._core = core
        bits = sum(map(len, core.probes.values()))
        super().__init__(core.input_beats.width, core.output_beats.width, neurons=Out(bits))

    def elaborate(self, platform: Any) -> Module:
        core = self._core
        m = core.elaborate(platform)
        wiring.connect(m, wiring.flipped(self.i), core.i)
        wiring.connect(m, core.o, wiring.flipped(self.o))
        m.d.comb += self.neurons.eq(joined(core.probes.values()))
        return m
