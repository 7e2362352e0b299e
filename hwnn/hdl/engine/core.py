"""The folded core of a network with convolutions: a chain of engines."""

from functools import cached_property
from itertools import groupby
from typing import Any

from amaranth import Module, Value

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.core import check_ports
from hwnn.hdl.engine.operations import runs_on_engine
from hwnn.hdl.engine.planning import plan_engines
from hwnn.hdl.engine.schedule import schedule, unstalled_pace
from hwnn.hdl.engine.stage import Engine
from hwnn.hdl.families import Resources
from hwnn.hdl.folded.layers import vector_range
from hwnn.hdl.folded.stages import LayerSite, layer_stages
from hwnn.hdl.folded.weight_port import PORT_CELLS, map_weights, place_weight_port
from hwnn.hdl.lib.converters import Deserialiser, Serialiser
from hwnn.hdl.lib.stage import AlignedBeats, Stage
from hwnn.hdl.sequential import Sequential
from hwnn.limits import MAX_PORT_BITS
from hwnn.spec import Beats, Network, Winner, port_width


def engine_runs(network: Network) -> list[range]:
    """Cut the layers into runs that an `EngineCore` takes, and runs of other kinds.

    Raises `HwnnError` if a skip connection would join two runs.
    """
    layers = network.layers

    def is_taken(index: int) -> bool:
        follows_engine = index > 0 and runs_on_engine(layers[index - 1])
        is_final_winner = index == len(layers) - 1 and isinstance(layers[index], Winner)
        return runs_on_engine(layers[index]) or (is_final_winner and follows_engine)

    runs = [list(run) for _, run in groupby(range(len(layers)), is_taken)]
    for run in runs:
        for index in run:
            if min(network.sources[index]) < run[0]:
                raise HwnnError(
                    f"layers[{index}]: in a folded core with convolutions, a skip connection can pass only "
                    "dense, conv, scale, pool and add layers; remove it, or use --arch parallel"
                )
    return [range(run[0], run[-1] + 1) for run in runs]


def _check_answer(network: Network) -> None:
    bits = port_width(network.output_formats)
    if bits > MAX_PORT_BITS:
        raise HwnnError(
            f"layers[{len(network.layers) - 1}]: its outputs leave together, in {bits:,} bits, past the "
            f"limit of {MAX_PORT_BITS:,}; follow it with a pool or a dense layer, or use fewer filters"
        )


class EngineCore(Sequential):
    """A core of engines, as `plan` says, and of any final winner.

    Its latency and interval are upper bounds: the time of one input alone. With several engines, inputs
    overlap and answers come more often than that.

    Members
    -------
    i : In(stream)
        The inputs, by default one per beat.
    o : Out(stream)
        A whole answer per beat.
    w : In(weight_map.signature)
        Only if the weights are loadable, or in SPRAM.
    """

    def __init__(self, network: Network, architecture: Architecture) -> None:
        family = architecture.target
        beats = Beats.of(network.input_formats, architecture.beat or 1)
        check_ports(beats)
        _check_answer(network)
        before: list[Stage] = []
        if beats.elements > 1:
            aligned = AlignedBeats(beats.formats, beats.elements, vector_range(network, 0))
            before.append(Serialiser("serialiser", aligned))
        count = sum(map(runs_on_engine, network.layers))
        scores = AlignedBeats(network.formats[count], 1, vector_range(network, count))
        after: list[Stage] = []
        if count < len(network.layers):
            after += layer_stages(network.layers[count], LayerSite(network, count, architecture), scores)
        after.append(Deserialiser("collector", after[-1].output_beats if after else scores, family))
        self._overhead = sum((stage.resources for stage in before + after), Resources(PORT_CELLS))

        self.plan = plan_engines(network, range(count), architecture, self._overhead)
        volatile = any(design.is_volatile for design in self.plan)
        weight_map, bases = map_weights(
            {design.tiling.name: design.tiling for design in self.plan}, volatile=volatile
        )
        self._engines = [
            Engine(network, design, weight_map, bases[design.tiling.name]) for design in self.plan
        ]
        super().__init__(network, architecture, [*before, *self._engines, *after], beats, weight_map)
        # An answer may find the engines still flushing the input before it.
        others = sum(stage.latency for stage in self.children if not isinstance(stage, Engine))
        self.interval = schedule(self.plan).cycles + others + max(design.flush_cycles for design in self.plan)
        self.latency = self.interval - beats.count + 1

    @cached_property
    def input_stall(self) -> int:  # type: ignore[override]
        return unstalled_pace(self.plan) * self.input_beats.elements - 1

    @property
    def resources(self) -> Resources:
        return sum((design.resources for design in self.plan), self._overhead)

    def _serve_weights(self, m: Module, platform: Any) -> Value:
        accesses = [engine.access for engine in self._engines if engine.is_loadable]
        return place_weight_port(m, platform, self, accesses, self.backlog + len(self.children) + 2)
