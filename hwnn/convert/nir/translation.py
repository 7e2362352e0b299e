"""A chain of synapses and `Lif` neurons as the nodes and edges of a NIR graph.

Where NIR can say a thing in several ways, this takes one that snnTorch reads rightly. It reads an IF node as
leaky, needs one threshold for a node, and needs a recurrent layer as a nested graph.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hwnn.convert.nir.comparison import Probe
from hwnn.convert.nir.linear_paths import Synapses, channels_last, per_channel
from hwnn.convert.nir.nodes import ENDLESS_STEPS, Shape
from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_IMPORTED_WEIGHTS
from hwnn.spec import AveragePool, Conv, Dense, Feedback, Lif, Linear, Network, Scale
from hwnn.spec.convolution import Filters
from hwnn.spec.sliding import Axis
from hwnn.train.arrays import Reals


class _Tap(NamedTuple):
    """One of a network's `tensors`, as it was `delay` steps ago. If it `is_later`, that closes a cycle."""

    tensor: int
    delay: int = 0
    is_later: bool = False


class Translation:
    """The NIR graph of `network`, made with the module `nir`.

    With `plain_reset`, neurons that subtract their threshold are written as if they were reset to 0.

    Attributes
    ----------
    graph : nir.NIRGraph
    probes : dict
        Where the network holds each population of the flattened graph, and its output.
    input_shape : tuple of int
    """

    def __init__(
        self, nir: Any, network: Network, dt: float, plain_reset: bool, first_layer: int = 0
    ) -> None:
        self._nir = nir
        self._network = network
        self._dt = dt
        self._plain_reset = plain_reset
        self._first_layer = first_layer
        self._shapes = _nir_shapes(network)
        self.input_shape = self._shapes[0]
        self.probes: dict[str, Probe] = {}
        self._nodes = {"input": nir.Input(np.array(self.input_shape))}
        # An edge starts at a node, or at all the nodes whose sum is a tensor.
        self._edges: list[tuple[str | int, str]] = []
        self._summands = {0: ["input"]}
        self._taps = [_Tap(0)]
        # The last layer's synapses. Neurons after them may still scale them, and add their bias.
        self._pending: dict[_Tap, Synapses] = {}
        for index, layer in enumerate(network.layers):
            with at(f"layers[{first_layer + index}] ({layer.kind})"):
                self._add_layer(index, layer)
        last = len(network.layers)
        if len(self._taps) > 1:
            raise HwnnError("the last layer is a feedback layer; follow it with a dense one")
        self._write_synapses(last)
        self._add("output", nir.Output(np.array(self._shapes[last])), last)
        self.probes["output"] = self._probe(last)
        edges = [
            (name, target)
            for source, target in self._edges
            for name in (self._summands[source] if isinstance(source, int) else [source])
        ]
        self.graph = nir.NIRGraph(self._nodes, edges, type_check=False)

    def _add(self, name: str, node: Any, source: str | int) -> str:
        self._nodes[name] = node
        self._edges.append((source, name))
        return name

    def _probe(self, tensor: int) -> Probe:
        return Probe(tensor, channels_last(self._shapes[tensor]))

    def _add_layer(self, index: int, layer: Any) -> None:
        if len(self._taps) > 1 and not isinstance(layer, Dense | Feedback):
            raise HwnnError(
                "it follows a feedback layer, but NIR cannot join vectors; put a dense layer between"
            )
        # NIR delays whichever edge closes a cycle, which is the right one only if it leads to neurons.
        if isinstance(layer, Feedback) and any(tap.is_later for tap in self._pending):
            raise HwnnError("NIR cannot delay the sums of recurrent synapses; put lif neurons before it")
        if not isinstance(layer, Lif):
            self._write_synapses(index)
        if isinstance(layer, Feedback):
            self._add_taps(index, layer)
            return
        if isinstance(layer, Lif):
            self._add_neurons(index, layer)
        elif isinstance(layer, Dense | Conv | Scale):
            if (
                layer.activation != Linear()
                or layer.overflow == "wrap"
                or not getattr(layer, "has_exact_sum", True)
            ):
                raise HwnnError(
                    'NIR has only linear synapses; give the activation "linear", and sums that never wrap'
                )
            self._pending = self._dense(layer) if isinstance(layer, Dense) else self._filters(index, layer)
        elif isinstance(layer, AveragePool):
            self._add_pool(index, layer)
        else:
            raise HwnnError(
                "NIR has no such node; export a network of synapses, average pools and lif neurons"
            )
        self._taps = [_Tap(index + 1)]

    def _add_taps(self, index: int, layer: Feedback) -> None:
        delays = range(layer.past_inputs + 1)
        self._taps = [tap._replace(delay=tap.delay + delay) for delay in delays for tap in self._taps]
        source = layer.source_among(self._network.layers)
        if source is not None:
            if not isinstance(self._network.layers[source], Lif):
                raise HwnnError("in NIR only neurons can be fed back exactly; give a lif layer as its source")
            self._taps += [_Tap(source + 1, delay + 1, is_later=True) for delay in range(layer.past_outputs)]

    def _dense(self, layer: Dense) -> dict[_Tap, Synapses]:
        ends = np.cumsum([self._network.tensors[tap.tensor].size for tap in self._taps])
        matrices: dict[_Tap, Reals] = {}
        for tap, block in zip(self._taps, np.hsplit(np.array(layer.weights), ends[:-1]), strict=True):
            if not matrices or block.any():
                matrices[tap] = matrices.get(tap, 0) + block[:, channels_last(self._shapes[tap.tensor])]
        bias = np.array(layer.bias)
        return {tap: Synapses(matrix, 0 * bias if tap.delay else bias) for tap, matrix in matrices.items()}

    def _filters(self, index: int, layer: Filters) -> dict[_Tap, Synapses]:
        shape = self._shapes[index]
        weights = np.array(layer.weights)
        bias = np.array(layer.bias)
        if isinstance(layer, Scale) and len(shape) == 1:
            return {_Tap(index): Synapses(np.diag(np.resize(weights, shape)), np.resize(bias, shape))}
        if len(shape) == 1 or layer.padding_value:
            raise HwnnError(
                "a NIR convolution pads a feature map with 0; give it an input_shape, and no pad_value"
            )
        axes = layer.geometry((*shape[1:], shape[0])).axes
        weights = np.moveaxis(weights.reshape(len(weights), *(axis.kernel for axis in axes), -1), -1, 1)
        return {_Tap(index): _plain_convolution(Synapses(weights, bias, axes, layer.group_count))}

    def _add_pool(self, index: int, layer: AveragePool) -> None:
        shape = self._shapes[index]
        before, after = self._network.tensors[index : index + 2]
        size = layer.window_size(before.shape)
        is_exact = size.bit_count() == 1 and after.formats[0].step * size <= before.formats[0].step
        if len(shape) == 1 or not is_exact:
            raise HwnnError(
                "it rounds its means, and NIR's pools do not; pool a feature map over a power of two of "
                "elements, into an output_format that has their fraction bits"
            )
        axes = layer.geometry(before.shape).axes
        if len(axes) == 2 and not any(axis.is_padded for axis in axes):
            sizes = np.array([[axis.kernel, axis.stride, 0] for axis in axes]).T
            self._summands[index + 1] = [
                self._add(self._name("pool", index), self._nir.AvgPool2d(*sizes), index)
            ]
        else:
            weights = np.full((shape[0], 1, *(axis.kernel for axis in axes)), 1 / size)
            self._pending = {
                _Tap(index): _plain_convolution(Synapses(weights, np.zeros(shape[0]), axes, shape[0]))
            }

    def _name(self, kind: str, index: int) -> str:
        """A file lists nodes by name, and snnTorch fails on a nested graph that precedes its input."""
        return f"layer{self._first_layer + index:02}_{kind}"

    def _write_synapses(self, tensor: int) -> None:
        """Add the nodes of the pending synapses, whose sum is `tensor`."""
        for number, (tap, synapses) in enumerate(self._pending.items()):
            suffix = str(number or "")
            shape = self._shapes[tap.tensor]
            source: str | int = tap.tensor
            # A cycle takes one step by itself.
            delay = tap.delay - 1 if tap.is_later else tap.delay
            if delay:
                source = self._add(
                    self._name(f"delay{suffix}", tensor - 1),
                    self._nir.Delay(np.full(shape, delay * self._dt)),
                    source,
                )
            if len(shape) > 1 and not synapses.axes:
                # Counted from the end, the axes are the same with and without one for the batch.
                source = self._add(
                    self._name(f"flatten{suffix}", tensor - 1),
                    self._nir.Flatten(np.array(shape), -len(shape), -1),
                    source,
                )
            name = self._name(f"synapses{suffix}", tensor - 1)
            self._summands.setdefault(tensor, []).append(self._add(name, self._node(synapses), source))
        self._pending = {}

    def _node(self, synapses: Synapses) -> Any:
        weights = _narrowed(synapses.weights)
        bias = _narrowed(synapses.bias)
        axes = synapses.axes
        if not axes:
            return self._nir.Affine(weights, bias) if bias.any() else self._nir.Linear(weights)
        rows = zip(*((axis.extent, axis.stride, axis.before, axis.dilation) for axis in axes), strict=True)
        extents, *geometry = (row if len(axes) == 2 else row[0] for row in rows)
        kind = self._nir.Conv2d if len(axes) == 2 else self._nir.Conv1d
        return kind(extents, weights, *geometry, 1, bias)

    def _add_neurons(self, index: int, layer: Lif) -> None:
        if layer.refractory or layer.adaptation:
            raise HwnnError("NIR's neurons have no refractory period and no adaptation; leave those out")
        shape = self._shapes[index]
        order = channels_last(shape)

        def each(value: Any) -> Reals:
            return np.resize(np.asarray(value or 0, float), len(order))[order].reshape(shape)

        subtracts = layer.reset == "subtract"
        threshold = each(layer.threshold)
        # Half way between two potentials, no rounding of a float decides whether a neuron fires.
        margin = layer.potential_q.step / (2**16 if subtracts and self._plain_reset else 2)
        level = threshold + margin if layer.strict else threshold - margin
        if layer.strict and subtracts and self._plain_reset:
            level = threshold
        gain = self._equalise(level) if layer.fires else np.ones(shape)
        level = np.full(shape, level.max()) if (gain != 1).any() else level
        bias = each(layer.bias) * gain
        if not layer.has_current and self._take_bias(bias):
            bias = np.zeros(shape)
        own_tap = _Tap(index + 1, 1, is_later=True)
        loop = self._pending.pop(own_tap, None)
        self._write_synapses(index)

        name = self._name("neurons", index)
        source: str | int = index
        leak = each(layer.leak)
        current_leak = each(layer.current_leak) if layer.has_current else None
        recurrence = [] if loop is None else [self._node(loop)]
        if subtracts and not self._plain_reset:
            # A current is never reset, so it stands for the potential. Each spike inhibits it by a threshold.
            if bias.any():
                raise HwnnError(
                    "NIR cannot subtract with this bias; move it to the synapses, or give --reset subtract"
                )
            if current_leak is not None:
                current = self._population(current_leak, None, bias)
                source = self._add(self._name("current", index), current, source)
                for node in recurrence:
                    self._edges.append((self._add(f"{name}_recurrent", node, name), source))
                loop = None
            subtracted = threshold if layer.reset_delay else (1 - leak) * threshold
            recurrence = [self._inhibition(-subtracted * gain, loop)]
            leak, current_leak = np.ones(shape), leak
        firing = {"v_threshold": level, "v_reset": each(layer.reset_potential) * gain} if layer.fires else {}
        node = self._population(leak, current_leak, bias, **firing)
        self._summands[index + 1] = [
            self._add(name, self._nested(node, recurrence[0]) if recurrence else node, source)
        ]
        self.probes[f"{name}.neurons" if recurrence else name] = self._probe(index + 1)

    def _for_synapses(self, values: Reals) -> Reals | None:
        """Of a value per neuron, one for each output of the pending synapses, if there is just one."""
        return per_channel(values) if self._pending else None

    def _equalise(self, thresholds: Reals) -> Reals:
        """Scale the pending synapses, if that can make all thresholds equal. Returns each neuron's gain."""
        if thresholds.min() <= 0 or (own := self._for_synapses(thresholds)) is None:
            return np.ones(thresholds.shape)
        self._pending = {tap: synapses.scaled(own.max() / own) for tap, synapses in self._pending.items()}
        return np.asarray(own.max() / thresholds)

    def _take_bias(self, bias: Reals) -> bool:
        """Add `bias` to that of the pending synapses, if they can hold it."""
        own = self._for_synapses(bias)
        if own is not None:
            tap, synapses = next(iter(self._pending.items()))
            self._pending[tap] = synapses._replace(bias=synapses.bias + own)
        return own is not None

    def _population(self, leak: Reals, current_leak: Reals | None, bias: Reals, **firing: Reals) -> Any:
        """Neurons that gain just their input and `bias` in each step."""
        steps = 1 / np.maximum(leak, 1 / ENDLESS_STEPS)
        if current_leak is None:
            kind = self._nir.LIF if firing else self._nir.LI
            return kind(steps * self._dt, steps, bias * steps, **firing)
        current_steps = 1 / np.maximum(current_leak, 1 / ENDLESS_STEPS)
        kind = self._nir.CubaLIF if firing else self._nir.CubaLI
        return kind(
            current_steps * self._dt, steps * self._dt, steps, bias * steps, w_in=current_steps, **firing
        )

    def _inhibition(self, gains: Reals, loop: Synapses | None) -> Any:
        """The node by which each neuron feeds back to itself with its gain, besides any recurrent `loop`."""
        own = per_channel(gains)
        if own is None or (own.size**2 > MAX_IMPORTED_WEIGHTS and loop is None):
            return self._nir.Scale(gains)
        axes = tuple(map(Axis, gains.shape[1:]))
        weights = np.diag(own).reshape(len(own), len(own), *[1] * len(axes))
        return self._node(Synapses(weights if loop is None else weights + loop.weights, 0 * own, axes))

    def _nested(self, neurons: Any, recurrent: Any) -> Any:
        shape = neurons.input_type["input"]
        nodes = {
            "input": self._nir.Input(shape),
            "neurons": neurons,
            "recurrent": recurrent,
            "output": self._nir.Output(shape),
        }
        edges = [
            ("input", "neurons"),
            ("neurons", "recurrent"),
            ("recurrent", "neurons"),
            ("neurons", "output"),
        ]
        return self._nir.NIRGraph(nodes, edges, type_check=False)


def _nir_shapes(network: Network) -> list[Shape]:
    """The shape of each tensor in NIR: a feature map with its channels first, or else flat."""
    shape = network.tensors[0].shape
    sliding = next((layer for layer in network.layers if isinstance(layer, Conv | AveragePool | Dense)), None)
    if isinstance(sliding, Conv | AveragePool):
        shape = sliding.geometry(shape).shape
    elif len(shape) != 3 or shape[-1] == 1:
        shape = (math.prod(shape),)
    shapes = [(shape[-1], *shape[:-1])]
    for layer, tensor in zip(network.layers, network.tensors[1:], strict=True):
        if isinstance(layer, Lif | Scale):
            shapes.append(shapes[-1])
        else:
            shapes.append((tensor.shape[-1], *tensor.shape[:-1]))
    return shapes


def _plain_convolution(synapses: Synapses) -> Synapses:
    """The same convolution with one group, no dilation, and equal padding at both ends, by taps of 0."""
    weights = synapses.weights
    filters = len(weights) // synapses.groups
    channels = weights.shape[1]
    axes = tuple(
        Axis(axis.extent, axis.span + abs(axis.before - axis.after), axis.stride, 1, *[max(axis[-2:])] * 2)
        for axis in synapses.axes
    )
    taps = [
        slice(new.before - old.before, new.before - old.before + old.span, old.dilation)
        for old, new in zip(synapses.axes, axes, strict=True)
    ]
    plain = np.zeros((len(weights), channels * synapses.groups, *(axis.kernel for axis in axes)))
    for group in range(synapses.groups):
        rows = slice(group * filters, (group + 1) * filters)
        plain[rows, group * channels : (group + 1) * channels, *taps] = weights[rows]
    return Synapses(plain, synapses.bias, axes)


def _narrowed(values: Reals) -> Any:
    """`values` in the 32 bits that most tools use, if those hold them."""
    narrow = values.astype(np.float32)
    return narrow if (narrow == values).all() else values
