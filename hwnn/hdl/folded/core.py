"""The folded core: a layer pipeline of arrays and other stages, as its plan lays them out."""

from math import ceil
from typing import Any

from amaranth import Module, Value

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.core import check_ports
from hwnn.hdl.families import Resources
from hwnn.hdl.folded.array import FoldedArray
from hwnn.hdl.folded.planning import ArrayPlan, plan_core
from hwnn.hdl.folded.weight_port import map_weights, place_weight_port
from hwnn.hdl.lib.converters import Deserialiser
from hwnn.hdl.lib.stage import Stage
from hwnn.hdl.sequential import Sequential
from hwnn.spec import Beats, Network


class FoldedCore(Sequential):
    """A core that keeps its weights in memories and shares its multipliers over time, as `plan` says.

    The latency is that of the longest path through its stages, of which the last is an output register.

    Members
    -------
    i : In(stream)
        The inputs, in as many beats as the first stage needs.
    o : Out(stream)
        A whole answer per beat.
    w : In(weight_map.signature)
        Only if the weights are loadable, or in SPRAM.
    """

    def __init__(self, network: Network, architecture: Architecture) -> None:
        check_ports(Beats.of(network.output_formats))
        self.plan = plan_core(network, architecture)
        beats = Beats.of(network.input_formats, self.plan.stages[0].beat)
        check_ports(beats)
        tilings = {array.name: array.tiling for array in self.plan.arrays}
        weight_map, bases = map_weights(tilings, volatile=self.plan.resources.big_rams > 0)
        stages: list[Stage] = []
        for part in self.plan.stages:
            if isinstance(part, ArrayPlan):
                stages.append(FoldedArray(network, part, self.plan.interval, weight_map, bases[part.name]))
            else:
                stages += part.stages
        stages.append(Deserialiser("collector", stages[-1].output_beats, architecture.target))
        super().__init__(network, architecture, stages, beats, weight_map)

    @property
    def resources(self) -> Resources:
        return self.plan.resources

    def _serve_weights(self, m: Module, platform: Any) -> Value:
        """All arrays share one bus, which costs less than a port each."""
        # No register holds more than one vector, and no buffer but a FIFO more than two.
        capacity = ceil(self.latency / self.interval) + 4 * len(self.layers) + self.backlog + 2
        accesses = [stage.access for stage in self.children if isinstance(stage, FoldedArray)]
        return place_weight_port(m, platform, self, accesses, capacity)
