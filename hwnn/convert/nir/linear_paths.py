"""The linear paths into a node of a NIR graph: as one matrix per source and delay, or as convolutions.

A *source* is an input, a population, or `ONE`.
"""

import graphlib
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.convert.nir.graph import NirGraph
from hwnn.convert.nir.nodes import NirNode, Shape
from hwnn.errors import HwnnError
from hwnn.limits import MAX_IMPORTED_WEIGHTS
from hwnn.spec.sliding import Axis
from hwnn.train.arrays import Reals

# The source that gives 1 in every step, through which biases enter. No node of a file has this name.
ONE = "\0one"
# The most values that the responses to one source may take.
_MAX_RESPONSE_VALUES = 16 * MAX_IMPORTED_WEIGHTS

# For each delay in steps, a matrix with a row per element of a value and a column per element of a source.
Response = dict[int, Reals]


class Synapses(NamedTuple):
    """A float layer: a convolution if it has `axes`, and otherwise dense.

    `weights` has the shape (neurons, inputs), or (filters, channels per group, *kernel).
    """

    weights: Reals
    bias: Reals
    axes: tuple[Axis, ...] = ()
    groups: int = 1

    def scaled(self, gains: Reals) -> "Synapses":
        """These synapses with each output multiplied by its gain."""
        return self._replace(weights=(self.weights.T * gains).T, bias=self.bias * gains)


class Pooling(NamedTuple):
    """An average over windows that tile, whose `size` is a power of two. It needs no weights or rounding."""

    size: Shape


class LinearPaths:
    """The paths of a graph that pass only through linear nodes and delays."""

    def __init__(self, graph: NirGraph) -> None:
        self._nodes = graph.nodes
        linear = {name: node for name, node in graph.nodes.items() if node.inputs and not node.is_population}
        sorter = graphlib.TopologicalSorter({name: node.predecessors for name, node in linear.items()})
        try:
            self._order = [name for name in sorter.static_order() if name in linear]
        except graphlib.CycleError as error:
            raise HwnnError(
                f"node {error.args[1][0]!r:.60}: it is on a cycle with no neurons; put an LI node on it"
            ) from None
        self._sources = {name: {name} for name in graph.nodes.keys() - linear.keys()}
        for name in self._order:
            self._sources[name] = self.sources(linear[name])

    def sources(self, node: NirNode) -> set[str]:
        """The inputs and populations that have a path into `node`."""
        return {source for name in node.predecessors for source in self._sources[name]}

    def response(self, target: NirNode, source: str) -> Response:
        """What reaches `target` from a `source`, by sending an impulse from each of its elements."""
        wanted = set(target.predecessors)
        path = []
        for name in reversed(self._order):
            if name in wanted and (source == ONE or source in self._sources[name]):
                wanted.update(self._nodes[name].predecessors)
                path.append(self._nodes[name])
        columns = 1 if source == ONE else self._nodes[source].size
        _check_values(target, columns * columns)
        responses = {} if source == ONE else {source: {0: np.eye(columns)}}
        values = 0
        for node in reversed(path):
            arriving = _arriving(node, responses, source)
            copies = len(np.unique(node.parameters.get("delay", 0)))
            values += len(arriving) * copies * columns * node.size
            _check_values(target, values)
            responses[node.name] = _through(node, arriving)
            if source == ONE:
                responses[node.name][0] = responses[node.name].get(0, 0) + node.bias.reshape(-1, 1)
        arriving = _arriving(target, responses, source)
        return {delay: matrix for delay, matrix in arriving.items() if matrix.any()}

    def chain(self, target: NirNode) -> list[NirNode] | None:
        """The nodes from a source up to `target`, if just one path leads there and it takes no time."""
        chain = [target]
        while len(chain) == 1 or (chain[0].inputs and not chain[0].is_population):
            if len(chain[0].inputs) != 1 or chain[0].recurrent_inputs or chain[0].kind == "Delay":
                return None
            chain.insert(0, self._nodes[chain[0].inputs[0]])
        return chain[:-1]


def _check_values(target: NirNode, values: int) -> None:
    if values > _MAX_RESPONSE_VALUES:
        raise too_large(target.name)


def too_large(name: str) -> HwnnError:
    """The error for a node whose synapses make too large a matrix."""
    return HwnnError(
        f"node {name!r:.60}: as one matrix, its synapses need over {MAX_IMPORTED_WEIGHTS:,} weights; use "
        "fewer neurons or delays, and put no skip, delay or cycle around a large convolution"
    )


def _arriving(node: NirNode, responses: Mapping[str, Response], source: str) -> Response:
    total: Response = {}
    for name in node.predecessors:
        for delay, matrix in responses.get(name, {}).items():
            # A bias is there from the start, so a recurrent edge already carries it in the first step.
            is_late = name in node.recurrent_inputs and (source != ONE or delay > 0)
            later = delay + 1 if is_late else delay
            total[later] = total.get(later, 0) + matrix
    return total


def _through(node: NirNode, arriving: Response) -> Response:
    if node.kind != "Delay":
        return {delay: _multiplied(node, matrix) for delay, matrix in arriving.items()}
    steps = node.parameters["delay"].reshape(-1, 1).astype(int)
    total: Response = {}
    for delay, matrix in arriving.items():
        for more in np.unique(steps).tolist():
            total[delay + more] = total.get(delay + more, 0) + np.where(steps == more, matrix, 0)
    return total


def _multiplied(node: NirNode, matrix: Reals) -> Reals:
    """A block of columns at a time, as a convolution copies its input for each tap."""
    blocks = np.array_split(matrix, math.ceil(matrix.shape[1] / 64), axis=1)
    return np.hstack([node.multiply(block).reshape(node.size, -1) for block in blocks])


def channels_last(shape: Shape) -> NDArray[np.intp]:
    """For each element of a NIR value of `shape`, its index once the channels are last."""
    indices = np.arange(math.prod(shape)).reshape(*shape[1:], shape[0])
    return np.moveaxis(indices, -1, 0).ravel()


def sliding_layers(shape: Shape, chain: list[NirNode], target: NirNode) -> list[Pooling | Synapses] | None:
    """A `chain` of linear nodes from a feature map of `shape`, as layers that keep their shared weights.

    Any dense node is merged with all but the pools that come first. The last layer has weights. The result is
    None if the chain is neither dense nor made of convolutions.
    """
    nodes = [node for node in chain if node.parameters]
    pools: list[Pooling | Synapses] = []
    gains = np.ones(shape[0])
    while nodes and nodes[0].input_shape == shape:
        if _tiles(nodes[0]):
            pools.append(Pooling(nodes[0].parameters["weight"].shape[2:]))
            gains = gains * nodes[0].parameters["weight"][0].sum()
        elif nodes[0].kind == "Scale" and (scales := per_channel(nodes[0].parameters["scale"])) is not None:
            gains = gains * scales
        else:
            break
        shape = nodes.pop(0).shape
    if any(node.kind in ("Linear", "Affine") for node in nodes):
        return [*pools, _dense_layer(shape, gains, nodes, target)]
    convolutions = _convolutions(shape, gains, nodes)
    return None if convolutions is None else [*pools, *convolutions]


def per_channel(values: Reals) -> Reals | None:
    """The value for each channel of a NIR feature map, or None if one has several."""
    rows = values.reshape(len(values), -1)
    return None if np.ptp(rows, axis=1).any() else rows[:, 0]


def _tiles(node: NirNode) -> bool:
    is_tiling = all(axis.stride == axis.kernel and not axis.is_padded for axis in node.axes)
    return "Pool" in node.kind and is_tiling and node.parameters["weight"][0].size.bit_count() == 1


def _dense_layer(shape: Shape, gains: Reals, nodes: list[NirNode], target: NirNode) -> Synapses:
    size = math.prod(shape)
    _check_values(target, size * max(node.size for node in nodes))
    columns = []
    for block in np.array_split(np.argsort(channels_last(shape)), math.ceil(size / 64)):
        impulses = np.zeros((size, len(block)))
        impulses[block, np.arange(len(block))] = gains[block // (size // len(gains))]
        for node in nodes:
            impulses = node.multiply(impulses)
        columns.append(impulses.reshape(-1, len(block)))
    bias = np.zeros((size, 1))
    for node in nodes:
        bias = node.multiply(bias) + node.bias
    return Synapses(np.hstack(columns), bias.ravel())


def _convolutions(shape: Shape, gains: Reals, nodes: list[NirNode]) -> list[Synapses] | None:
    layers: list[Synapses] = []
    if not nodes or not nodes[0].axes:
        pointwise = np.ones((shape[0], *[1] * len(shape)))
        layers.append(Synapses(pointwise, np.zeros(shape[0]), tuple(map(Axis, shape[1:])), shape[0]))
    for node in nodes:
        if node.input_shape != shape:
            return None
        shape = node.shape
        if node.kind == "Scale":
            scales = per_channel(node.parameters["scale"])
            if scales is None:
                return None
            layers[-1] = layers[-1].scaled(scales)
        elif layers and "Pool" in node.kind and not any(axis.is_padded for axis in node.axes):
            layers[-1] = _then_pooled(layers[-1], node)
        else:
            layers.append(
                Synapses(node.parameters["weight"], node.parameters["bias"], node.axes, node.groups)
            )
    first = layers[0]
    input_gains = gains.reshape(first.groups, -1).repeat(len(first.weights) // first.groups, axis=0)
    layers[0] = first._replace(weights=(first.weights.T * input_gains.T).T)
    return layers


def _then_pooled(first: Synapses, pool: NirNode) -> Synapses:
    """One convolution for a convolution and a pool after it."""
    pairs = list(zip(first.axes, pool.axes, strict=True))
    axes = tuple(
        own._replace(
            kernel=own.span + (other.kernel - 1) * own.stride, stride=own.stride * other.stride, dilation=1
        )
        for own, other in pairs
    )
    window = pool.parameters["weight"][0, 0]
    weights = np.zeros((*first.weights.shape[:2], *(axis.kernel for axis in axes)))
    for taps in np.ndindex(window.shape):
        shifted = (
            slice(tap * own.stride, tap * own.stride + own.span, own.dilation)
            for tap, own in zip(taps, first.axes, strict=True)
        )
        weights[:, :, *shifted] += window[taps] * first.weights
    return Synapses(weights, first.bias * window.sum(), axes, first.groups)
