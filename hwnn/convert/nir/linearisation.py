"""A NIR graph as a chain of stages in floating point, each of delay lines, synapses and neurons.

Populations of equal depth lie side by side in one stage. Whatever a later stage needs passes through the ones
between on relay neurons, which take no time.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hwnn.convert.nir.graph import NirGraph
from hwnn.convert.nir.linear_paths import (
    ONE,
    LinearPaths,
    Pooling,
    Synapses,
    channels_last,
    per_channel,
    sliding_layers,
    too_large,
)
from hwnn.convert.nir.nodes import NirNode, Shape
from hwnn.errors import HwnnError
from hwnn.limits import MAX_IMPORTED_LAYERS, MAX_IMPORTED_WEIGHTS
from hwnn.train.arrays import Reals


class Layout(NamedTuple):
    """Where a vector holds the nodes' values.

    `positions` gives, for each node, the index of each of its elements. If the vector is a feature map with
    its channels last, `map_shape` is NIR's shape for it.
    """

    positions: Mapping[str, Any]
    map_shape: Shape | None = None

    @property
    def size(self) -> int:
        return sum(map(len, self.positions.values()))


class NeuronParameters(NamedTuple):
    """The parameters of a `Lif` layer, each with an element per neuron. `gain` scales a neuron's input."""

    gain: Reals
    threshold: Reals
    leak: Reals
    current_leak: Reals
    bias: Reals
    reset_potential: Reals
    refractory: Reals


class Taps(NamedTuple):
    """A delay line that holds `depth` past outputs of the stage `source`."""

    source: int
    depth: int


@dataclass(frozen=True, eq=False)
class ChainStage:
    """Layers that follow one another. A last stage may have no `neurons`, and then gives its sums.

    Attributes
    ----------
    layout : Layout
        That of its output.
    populations, relays : tuple of str
        The nodes whose neurons it holds, and the sources for which it holds relays.
    synapses : list
        They take the stage's input, then its `past_inputs`, and then each of `past_outputs`.
    """

    layout: Layout
    populations: tuple[str, ...]
    synapses: Sequence[Pooling | Synapses]
    neurons: NeuronParameters | None = None
    fires: bool = False
    relays: tuple[str, ...] = ()
    past_inputs: int = 0
    past_outputs: tuple[Taps, ...] = ()


class _Plan(NamedTuple):
    """What a stage holds: its own populations, and relays for earlier sources."""

    populations: list[str]
    relays: list[str]
    fires: bool


def input_layout(graph: NirGraph) -> Layout:
    """How the network's input holds the graph's."""
    if graph.input_has_channels:
        return Layout({graph.inputs[0]: channels_last(graph.input_shape)}, graph.input_shape)
    return _end_to_end({name: graph.nodes[name].size for name in graph.inputs})


def linearise(graph: NirGraph, inputs_are_spikes: bool) -> list[ChainStage]:
    """The chain of stages that computes `graph`. The last one's layout has the graph's outputs."""
    return _Lineariser(graph).stages(inputs_are_spikes)


class _Lineariser:
    def __init__(self, graph: NirGraph) -> None:
        self._graph = graph
        self._paths = LinearPaths(graph)
        self._sizes = {ONE: 1} | {name: node.size for name, node in graph.nodes.items()}
        # What the last stage gives is the input of these nodes, as if they followed the graph's outputs.
        shapes = {name: graph.nodes[name].shape for name in graph.outputs}
        self._outputs = [
            NirNode(name, "Output", shape, shape, inputs=(name,)) for name, shape in shapes.items()
        ]
        targets = [*graph.populations, *self._outputs]
        self._sources = {target: self._paths.sources(target) for target in targets}
        self._biases = {target: self._paths.response(target, ONE) for target in targets}
        for target in targets:
            if self._biases[target].keys() - {0}:
                self._sources[target].add(ONE)
        self._layouts = [input_layout(graph)]
        self._stage_of: dict[str, int] = {}

    def stages(self, inputs_are_spikes: bool) -> list[ChainStage]:
        plans = self._plans(inputs_are_spikes)
        self._stage_of = {name: index for index, plan in enumerate(plans) for name in plan.populations}
        stages = [self._stage(plan, index) for index, plan in enumerate(plans)]
        # Only now is the layout of each stage that is fed back known.
        for index, plan in enumerate(plans):
            if not stages[index].synapses:
                stages[index] = self._with_matrix(stages[index], index, self._targets(plan), plan.relays)
        stages = [_with_gains(stage) for stage in stages]
        layout = self._output_layout() if stages else None
        if layout is not None:
            return [*stages[:-1], replace(stages[-1], layout=_merged(stages[-1].layout, layout))]
        last = ChainStage(_end_to_end({node.name: node.size for node in self._outputs}), (), ())
        shared = self._shared_synapses(self._outputs[0], len(plans)) if len(self._outputs) == 1 else None
        if shared:
            return [*stages, replace(last, layout=shared[0], synapses=shared[1])]
        return [*stages, self._with_matrix(last, len(plans), self._outputs, [])]

    def _plans(self, inputs_are_spikes: bool) -> list[_Plan]:
        """Place each population in the first stage that follows all of its sources, other than by a cycle."""
        nodes = self._graph.nodes
        ranks = {name: rank for rank, name in enumerate(nodes)}
        spiking = {ONE, *(name for name, node in nodes.items() if node.fires)}
        spiking.update(self._graph.inputs if inputs_are_spikes else ())
        waiting = self._graph.populations
        placed = list(self._graph.inputs)
        one = [ONE] if any(ONE in sources for sources in self._sources.values()) else []
        plans: list[_Plan] = []
        while waiting or one:
            if len(plans) == MAX_IMPORTED_LAYERS:
                raise HwnnError(f"it has more than {MAX_IMPORTED_LAYERS} layers of neurons; import fewer")
            ready = [
                node
                for node in waiting
                if all(
                    name in placed or ranks.get(name, math.inf) >= ranks[node.name]
                    for name in self._sources[node]
                )
            ]
            options = []
            for fires in True, False:
                chosen = [node for node in ready if node.fires == fires]
                later = [node for node in (*waiting, *self._outputs) if node not in chosen]
                relays = [name for name in placed if any(name in self._sources[node] for node in later)]
                if chosen or not (waiting or fires):
                    options.append(_Plan([*(node.name for node in chosen), *one], relays, fires))
            possible = [plan for plan in options if not plan.fires or spiking.issuperset(plan.relays)]
            if not possible:
                blocked = next(name for name in options[0].relays if name not in spiking)
                raise HwnnError(
                    f"node {blocked!r:.60}: its values must pass the spiking node "
                    f"{options[0].populations[0]!r:.60}, which only spikes can; remove that connection, "
                    "or send spikes along it"
                )
            plans.append(possible[0])
            placed += possible[0].populations
            waiting = [node for node in waiting if node.name not in placed]
            one = []
        return plans

    def _targets(self, plan: _Plan) -> list[NirNode]:
        return [self._graph.nodes[name] for name in plan.populations if name != ONE]

    def _stage(self, plan: _Plan, index: int) -> ChainStage:
        """A stage with its neurons, and with its synapses if they keep a convolution or a pool."""
        members = [*plan.populations, *plan.relays]
        targets = self._targets(plan)
        is_fed_back = any(
            members[0] in self._sources[node] and self._stage_of[node.name] <= index
            for node in self._graph.populations
        )
        is_alone = len(members) == len(targets) == 1
        shared = self._shared_synapses(targets[0], index) if is_alone and not is_fed_back else None
        layout, synapses = shared or (_end_to_end({name: self._sizes[name] for name in members}), [])
        self._layouts.append(layout)
        parts = [_neurons(node, self._graph) for node in targets]
        # A delayed subtraction would give a relay a memory, unless it subtracts nothing.
        threshold = 0 if self._graph.subtracts_late else 0.5
        parts += [_relays(1, threshold, bias=1)] if ONE in plan.populations else []
        parts += [_relays(self._sizes[name], threshold, bias=0) for name in plan.relays]
        order = np.argsort(np.concatenate(list(layout.positions.values())))
        neurons = NeuronParameters(*(np.concatenate(values)[order] for values in zip(*parts, strict=True)))
        names = tuple(node.name for node in targets)
        return ChainStage(layout, names, synapses, neurons, plan.fires, tuple(members[len(names) :]))

    def _shared_synapses(self, target: NirNode, index: int) -> tuple[Layout, list[Pooling | Synapses]] | None:
        """The layout and synapses of a stage that only follows a feature map, if they can share weights."""
        shape = self._layouts[index].map_shape
        chain = self._paths.chain(target)
        layers = sliding_layers(shape, chain[1:], target) if shape and chain else None
        if not layers:
            return None
        last: Any = layers[-1]
        if not last.axes:
            return _end_to_end({target.name: target.size}), layers
        shape = (len(last.weights), *(axis.outputs for axis in last.axes))
        if target.is_population:
            can_share = per_channel(_neurons(target, self._graph).gain.reshape(shape)) is not None
        else:
            can_share = target.shape == shape
        return (Layout({target.name: channels_last(shape)}, shape), layers) if can_share else None

    def _with_matrix(
        self, stage: ChainStage, index: int, targets: Sequence[NirNode], relays: Sequence[str]
    ) -> ChainStage:
        """The stage with one dense layer for all paths into its `targets`, and with its delay lines."""
        before = self._layouts[index]
        blocks = []
        bias = np.zeros(stage.layout.size)
        # The depth of the delay line on each vector: the stage's input, and the outputs of later stages.
        depths = {index: 0}
        for target in targets:
            rows = stage.layout.positions[target.name]
            if len(rows) * before.size > MAX_IMPORTED_WEIGHTS:
                raise too_large(target.name)
            for source in sorted(self._sources[target] | {ONE}):
                vector = max(index, self._stage_of.get(source, -1) + 1)
                for delay, matrix in self._paths.response(target, source).items():
                    if source == ONE and not delay:
                        bias[rows] = matrix[:, 0]
                    else:
                        depths[vector] = max(depths.get(vector, 0), delay)
                        blocks.append((rows, vector, delay, self._layouts[vector].positions[source], matrix))
        lines = [
            (vector, delay)
            for vector in sorted(depths)
            for delay in range(vector > index, depths[vector] + 1)
        ]
        *starts, columns = np.cumsum([0, *(self._layouts[vector].size for vector, _ in lines)]).tolist()
        if columns * len(bias) > MAX_IMPORTED_WEIGHTS:
            raise too_large(targets[0].name if targets else relays[0])
        weights = np.zeros((len(bias), columns))
        for rows, vector, delay, positions, matrix in blocks:
            weights[np.ix_(rows, starts[lines.index((vector, delay))] + positions)] = matrix
        for name in relays:
            weights[stage.layout.positions[name], before.positions[name]] = 1
        taps = tuple(Taps(vector - 1, depths[vector]) for vector in sorted(depths) if vector > index)
        return replace(
            stage, synapses=[Synapses(weights, bias)], past_inputs=depths[index], past_outputs=taps
        )

    def _output_layout(self) -> Layout | None:
        """The layout of the graph's outputs, if the last stage gives just those already."""
        last = self._layouts[-1]
        positions = {}
        for output in self._outputs:
            source, *between = self._paths.chain(output) or [output]
            if source is output or any(node.parameters for node in between):
                return None
            positions[output.name] = last.positions[source.name]
        is_in_order = np.array_equal(np.concatenate(list(positions.values())), np.arange(last.size))
        is_map = [output.shape for output in self._outputs] == [last.map_shape]
        return Layout(positions, last.map_shape) if is_in_order or is_map else None


def _merged(layout: Layout, other: Layout) -> Layout:
    return layout._replace(positions={**layout.positions, **other.positions})


def _end_to_end(sizes: Mapping[str, int]) -> Layout:
    ends = np.cumsum(list(sizes.values()))
    return Layout(dict(zip(sizes, np.split(np.arange(ends[-1]), ends[:-1]), strict=True)))


def _with_gains(stage: ChainStage) -> ChainStage:
    """The stage with its neurons' gains in its last synapses. Channels are last, so the first gains serve."""
    *earlier, last = stage.synapses
    assert isinstance(last, Synapses) and stage.neurons is not None
    return replace(stage, synapses=[*earlier, last.scaled(stage.neurons.gain[: len(last.bias)])])


def _neurons(node: NirNode, graph: NirGraph) -> NeuronParameters:
    """A population's equations in discrete time. The current is kept in units of the potential."""
    given = {key: values.ravel() for key, values in node.parameters.items()}
    ones = np.ones(node.size)
    leak = gain = current_leak = ones
    if "tau" in given:
        leak = graph.dt / given["tau"]
        gain = leak * given["r"]
    elif "r" in given:
        leak = np.zeros(node.size)
        gain = graph.dt * given["r"]
    if "tau_syn" in given:
        current_leak = graph.dt / given["tau_syn"]
        gain = gain * current_leak * given["w_in"]
    reset_potential = 0 if graph.subtracts else given.get("v_reset", 0)
    threshold = given.get("v_threshold", 0) * ones
    bias = given.get("v_leak", 0) * leak
    if node.kind == "Threshold" and graph.subtracts_late:  # It has no memory, so it must subtract nothing.
        bias = -threshold
        threshold = np.zeros(node.size)
    return NeuronParameters(
        gain,
        threshold,
        np.minimum(leak, 1),
        np.minimum(current_leak, 1),
        bias,
        reset_potential * ones,
        np.full(node.size, float(graph.is_refractory(node))),
    )


def _relays(count: int, threshold: float, bias: float) -> NeuronParameters:
    """Neurons that give their input plus `bias` in the same step. If they fire, it must be 0 or 1."""
    return NeuronParameters(*(np.full(count, value, float) for value in (1, threshold, 1, 1, bias, 0, 0)))
