"""A NIR graph as one flat list of nodes, in the order in which a time step computes them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hwnn.convert.nir.nodes import (
    KINDS,
    NEURON_KINDS,
    SLIDING_AXES,
    NirNode,
    Shape,
    check_shape,
    make_node,
    text,
    whole_numbers,
)
from hwnn.data import note
from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_NIR_NESTING, MAX_NIR_NODES

Keys = Mapping[str, Any]
Edges = set[tuple[str, str]]


@dataclass(frozen=True, eq=False)
class NirGraph:
    """A flattened graph, with what its file leaves unsaid.

    Attributes
    ----------
    nodes : mapping
        By name, each after its `inputs`. A nested node's name is like "outer.inner".
    inputs, outputs : tuple of str
        The nodes whose values, laid end to end, are the graph's input and output.
    dt : float
        The length of a time step.
    subtracts : bool
        Whether firing subtracts the threshold, in place of setting `v_reset`.
    input_has_channels : bool
        Whether the input's first axis holds channels, which hwnn puts last.
    delays_reset : bool
        Whether neurons are reset in the step after they fire, as by snnTorch's `reset_delay`.
    """

    nodes: Mapping[str, NirNode]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    dt: float
    subtracts: bool
    input_has_channels: bool
    delays_reset: bool = False

    @property
    def subtracts_late(self) -> bool:
        """Whether the threshold is subtracted after the next step's leak."""
        return self.subtracts and self.delays_reset

    def is_refractory(self, node: NirNode) -> bool:
        """Whether a node's neurons lose the input of the step after a spike.

        With a delayed reset to zero, those of snnTorch's Synaptic, RSynaptic and RLeaky do, but not Leaky's.
        It writes an RLeaky as a nested graph of "lif" and "w_rec".
        """
        is_rleaky = node.name.endswith(".lif") and f"{node.name[:-3]}w_rec" in node.recurrent_inputs
        return self.delays_reset and not self.subtracts and (node.kind == "CubaLIF" or is_rleaky)

    @property
    def populations(self) -> list[NirNode]:
        return [node for node in self.nodes.values() if node.is_population]

    @property
    def input_shape(self) -> Shape:
        """The shape of the one input, or else the size of all."""
        if len(self.inputs) == 1:
            return self.nodes[self.inputs[0]].shape
        return (sum(self.nodes[name].size for name in self.inputs),)

    @property
    def output_size(self) -> int:
        return sum(self.nodes[name].size for name in self.outputs)


def flat_graph(description: Keys, dt: float, subtracts: bool, heads: Sequence[str] | None = None) -> NirGraph:
    """Check and order the nodes that the outputs depend on. `heads` names those, if not the graph's own."""
    keys: dict[str, Keys] = {}
    edges: Edges = set()
    if text(description.get("type")) != "NIRGraph":
        raise HwnnError("this is one node, not a graph; wrap it with nir.NIRGraph.from_list")
    _flatten(description, "", 0, keys, edges)
    for name in sorted({name for edge in edges for name in edge} - keys.keys()):
        raise HwnnError(f"an edge names {name!r:.60}, but no node has that name; correct the edge")
    successors = _neighbours(edges)
    predecessors = _neighbours((target, source) for source, target in edges)
    outputs = _outputs(keys, successors, heads)
    inputs = [name for name in _of_kind(keys, "Input") if not predecessors[name]]

    if not inputs:
        raise HwnnError("the graph has no Input node; add one")
    needed = set(_reverse_postorder(outputs, predecessors))
    # Neurons that no input reaches may still fire by their bias.
    populations = sorted(name for name in needed if text(keys[name].get("type")) in NEURON_KINDS)
    reached = _reverse_postorder([*inputs, *populations], successors)
    order = [name for name in reached if name in needed or name in inputs]
    for name in sorted(needed - set(order)):
        raise HwnnError(
            f"node {name!r:.60}: no path leads to it from an Input node; connect it, or remove it"
        )
    kinds = {name: text(keys[name].get("type")) for name in order}
    nodes: dict[str, NirNode] = {}
    for name in order:
        with at(f"node {name!r:.60}"):
            if kinds[name] not in KINDS:
                raise HwnnError(
                    f"hwnn does not know the type {kinds[name]!r:.40}; use the primitives of NIR 1.0.8"
                )
            earlier = tuple(source for source in predecessors[name] if source in nodes)
            later = tuple(source for source in predecessors[name] if source not in nodes)
            shape = nodes[earlier[0]].shape if earlier else _own_shape(keys[name], kinds.values())
            nodes[name] = replace(
                make_node(name, keys[name], shape, dt), inputs=earlier, recurrent_inputs=later
            )
    _check_edges(nodes)
    axes = len(nodes[inputs[0]].shape) if len(inputs) == 1 else 1
    has_channels = axes == 3 or (axes == 2 and any(node.axes for node in nodes.values()))
    return NirGraph(nodes, tuple(inputs), tuple(outputs), dt, subtracts, has_channels)


def with_input_channels(graph: NirGraph, shape: Shape) -> NirGraph:
    """The graph with its one flat input read as `shape`, which has channels first."""
    (name,) = graph.inputs
    node = replace(graph.nodes[name], input_shape=shape, shape=shape)
    return replace(graph, nodes={**graph.nodes, name: node}, input_has_channels=True)


def with_input_scale(graph: NirGraph, scale: float) -> NirGraph:
    """The graph with a Scale node after each input."""
    nodes = {}
    for name in graph.inputs:
        node = graph.nodes[name]
        raw = f"{name} (unscaled)"
        nodes[raw] = replace(node, name=raw)
        nodes[name] = replace(
            node, kind="Scale", parameters={"scale": np.full(node.shape, scale)}, inputs=(raw,)
        )
    inputs = tuple(name for name, node in nodes.items() if not node.inputs)
    others = {name: node for name, node in graph.nodes.items() if name not in nodes}
    return replace(graph, nodes=nodes | others, inputs=inputs)


def with_flat_outputs(graph: NirGraph) -> NirGraph:
    """The graph with a Flatten node after each output whose order would change if its channels were last."""
    nodes = dict(graph.nodes)
    outputs = []
    for name in graph.outputs:
        node = graph.nodes[name]
        if 1 < node.shape[0] < node.size:
            node = NirNode(f"{name} (flat)", "Flatten", node.shape, (node.size,), inputs=(name,))
            nodes[node.name] = node
        outputs.append(node.name)
    return replace(graph, nodes=nodes, outputs=tuple(outputs))


def _flatten(graph: Keys, prefix: str, depth: int, keys: dict[str, Keys], edges: Edges) -> None:
    """Add the nodes and edges of `graph`. The Input and Output of a nested graph just pass values on."""
    if depth > MAX_NIR_NESTING:
        raise HwnnError(f"graphs are nested more than {MAX_NIR_NESTING} deep; flatten them")
    members = graph.get("nodes")
    pairs = np.asarray(graph.get("edges"), object)
    has_nodes = isinstance(members, Mapping) and all(isinstance(each, Mapping) for each in members.values())
    if members is None or not has_nodes or (pairs.size and pairs.shape[1:] != (2,)):
        raise HwnnError("a graph needs nodes, and edges that are pairs of names; export it again")
    if len(keys) + len(members) > MAX_NIR_NODES or len(edges) + len(pairs) > 8 * MAX_NIR_NODES:
        raise HwnnError(
            f"the graph has more than {MAX_NIR_NODES:,} nodes or {8 * MAX_NIR_NODES:,} edges; "
            "import a smaller one"
        )
    for name, member in members.items():
        if text(member.get("type")) == "NIRGraph":
            _flatten(member, f"{prefix}{name}.", depth + 1, keys, edges)
        elif keys.setdefault(f"{prefix}{name}", member) is not member:
            raise HwnnError(f"two nodes are named {prefix + name!r:.60}; rename one")

    def end(name: str, port: str) -> str:
        if text(members.get(name, {}).get("type")) != "NIRGraph":
            return prefix + name
        ports = _of_kind(members[name]["nodes"], port)
        if len(ports) != 1:
            raise HwnnError(
                f"node {prefix + name!r:.60}: it has {len(ports)} {port} nodes; "
                f"give it one, or name one in the edge, as in '{name:.60}.{port.lower()}'"
            )
        return f"{prefix}{name}.{ports[0]}"

    edges.update((end(text(source), "Output"), end(text(target), "Input")) for source, target in pairs)


def _of_kind(keys: Mapping[str, Keys], kind: str) -> list[str]:
    return sorted(name for name, node in keys.items() if text(node.get("type")) == kind)


def _neighbours(edges: Iterable[tuple[str, str]]) -> Mapping[str, list[str]]:
    """The targets of each source, sorted so that the order of a file's edges has no effect."""
    neighbours = defaultdict(list)
    for source, target in sorted(edges):
        neighbours[source].append(target)
    return neighbours


def _reverse_postorder(roots: Sequence[str], successors: Mapping[str, list[str]]) -> list[str]:
    """The nodes that a depth-first search reaches. Only an edge that closes a cycle runs backwards."""
    seen: set[str] = set()
    finished = []
    stack = [("", iter(roots))]
    while stack:
        name, rest = stack[-1]
        following = next((each for each in rest if each not in seen), None)
        if following is None:
            finished.append(name)
            stack.pop()
        else:
            seen.add(following)
            stack.append((following, iter(successors[following])))
    return finished[-2::-1]


def _outputs(
    keys: Mapping[str, Keys], successors: Mapping[str, list[str]], heads: Sequence[str] | None
) -> list[str]:
    for head in heads or ():
        if head not in keys:
            raise HwnnError(f"--head {head!r:.60} names no node; give one of {', '.join(sorted(keys)):.200}")
    ends = [name for name in _of_kind(keys, "Output") or sorted(keys) if not successors[name]]
    outermost = [name for name in ends if "." not in name]
    outputs = list(heads or outermost or ends)
    if not outputs:
        raise HwnnError("the graph has no Output node; add one, or name a node with --head")
    if len(outputs) > 1 and not heads:
        note(f"The outputs are {', '.join(outputs):.200}, end to end; --head keeps one.")
    return outputs


def _own_shape(keys: Keys, kinds: Iterable[str]) -> Shape:
    """The shape of a node that none precedes, without any leading axes of 1 for the batch and for time."""
    is_input = text(keys.get("type")) == "Input"
    shape = whole_numbers(keys, "shape") if is_input else np.shape(keys.get("r", 0)) or (1,)
    check_shape(shape)
    axes = 1 + max(SLIDING_AXES.get(kind, 0) for kind in kinds)
    while len(shape) > axes and shape[0] == 1:
        shape = shape[1:]
    return shape


def _check_edges(nodes: Mapping[str, NirNode]) -> None:
    for node in nodes.values():
        for source in node.predecessors:
            if nodes[source].size != np.prod(node.input_shape):
                raise HwnnError(
                    f"node {node.name!r:.60}: it takes {list(node.input_shape)}, but {source!r:.60} gives "
                    f"{list(nodes[source].shape)}; edges into a node add, so give them one shape"
                )
