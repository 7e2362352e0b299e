"""The folded core: a chain of arrays, each of which works on a different vector."""

from math import ceil
from typing import Any

from amaranth import Const, Module

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.core import Core, check_ports
from hwnn.hdl.families import Resources
from hwnn.hdl.folded.array import FoldedArray
from hwnn.hdl.folded.layers import vector_range
from hwnn.hdl.folded.planning import ArrayPlan, StagePlan, plan_core
from hwnn.hdl.folded.stages import RunningWinner, UnfoldedPlan, UnfoldedStage
from hwnn.hdl.folded.weight_port import map_weights, place_weight_port
from hwnn.hdl.lib.control import Stage, connect_in_turn
from hwnn.hdl.lib.converters import Aligner, Deserialiser
from hwnn.hdl.lib.probes import drive_probes, new_probes
from hwnn.hdl.primitives import place_component
from hwnn.hdl.values import joined
from hwnn.hdl.weights import MemoryImage
from hwnn.spec import Beats, Network


class FoldedCore(Core):
    def __init__(self, network: Network, architecture: Architecture) -> None:
        check_ports(Beats.of(network.output_formats))
        self.plan = plan = plan_core(network, architecture)
        beats = Beats.of(network.input_formats, plan.stages[0].beat)
        check_ports(beats)
        self._aligns = beats.count > 1 and len(set(beats.formats)) > 1
        latency = self._aligns + sum(stage.delay(plan.interval) for stage in plan.stages) + 1
        tilings = {array.name: array.tiling for array in plan.arrays}
        weight_map, self._bases = map_weights(tilings, volatile=plan.resources.big_rams > 0)
        varying = [
            each for each in plan.stages if isinstance(each, UnfoldedPlan) and not each.core.exact_timing
        ]
        # A quick vector may be followed by one that is slow in every stage whose time varies.
        steady = max([plan.beats, *(each.least_interval for each in plan.stages if each not in varying)])
        interval = (
            steady + sum(each.core.interval + each.beats for each in varying) if varying else plan.interval
        )
        super().__init__(network, architecture, latency, interval, beats, weight_map)
        self.multipliers = plan.multipliers
        self.exact_timing = not varying
        if plan.arrays:
            layers = [layer for array in plan.arrays for layer in array.tiling.group.layers]
            self.busy = sum(each.weight_count for each in layers) / self.multipliers / self.interval
        self.probes = new_probes(
            network.formats[1:], [vector_range(network, k + 1) for k in range(len(network.layers))]
        )

    @property
    def resources(self) -> Resources:
        return self.plan.resources

    def images(self) -> list[MemoryImage]:
        return [image for array in self.plan.arrays for image in array.tiling.images(array.name)]

    def elaborate(self, platform: Any) -> Module:
        m, network = Module(), self.network
        blocks = [place_component(m, platform, each.name, self._block(each)) for each in self.plan.stages]
        for plan, block in zip(self.plan.stages, blocks, strict=True):
            self._probe_stage(m, plan, block)
        beats = ceil(network.outputs / self.plan.stages[-1].output_beat)
        collector = place_component(m, platform, "collector", Deserialiser(len(blocks[-1].o.payload), beats))
        chain, elements = [*blocks, collector], self.i.payload
        if self._aligns:
            chain.insert(0, place_component(m, platform, "aligner", Aligner(self.input_beats)))
        elif self.input_beats.count == 1:
            elements = joined(vector_range(network, 0).from_codes(elements, self.input_beats))
        connect_in_turn(m, chain)
        admits, outputs = Const(1), vector_range(network, len(network.layers))
        if self.weight_map:
            # No register holds more than one vector, and no buffer more than two.
            capacity = ceil(self.latency / self.interval) + 4 * len(network.layers) + 2
            accesses = [block.access for block in blocks if isinstance(block, FoldedArray)]
            admits = place_weight_port(m, platform, self, accesses, capacity)
        m.d.comb += [
            chain[0].i.payload.eq(elements),
            chain[0].i.valid.eq(self.i.valid & admits),
            self.i.ready.eq(chain[0].i.ready & admits),
            self.o.payload.eq(joined(outputs.to_codes(collector.o.payload, network.output_formats))),
            self.o.valid.eq(collector.o.valid),
            collector.o.ready.eq(self.o.ready),
        ]
        return m

    def _block(self, plan: StagePlan) -> Stage:
        if isinstance(plan, ArrayPlan):
            return FoldedArray(plan, self.plan.interval, self.weight_map, self._bases[plan.name])
        return UnfoldedStage(plan) if isinstance(plan, UnfoldedPlan) else RunningWinner(plan)

    def _probe_stage(self, m: Module, plan: StagePlan, block: Stage) -> None:
        for turn, layer in enumerate(plan.layers):
            span, results, made = vector_range(self.network, layer + 1), block.o.payload, block.o.valid
            if isinstance(block, FoldedArray):
                results, made = block.result, block.result_of[turn]
            starts = range(0, len(results), len(results) // plan.output_beat)
            beat = joined(results[start:][: span.width] for start in starts)
            drive_probes(m, self.probes, layer, self.network.formats[layer + 1], span, beat, made)
