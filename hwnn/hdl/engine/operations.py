"""Lowering: each layer that an engine can run, as one kind of operation, with range analysis.

At each position of a kernel, an operation's filters each accumulate products, or take a maximum. Each result
is multiplied by its filter's scale, and then gets a bias, an activation and one rounding. A `Scale` layer is
fused with the layer before it, if that rounds nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, singledispatch
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError, at
from hwnn.hdl.compiler.convolution import reciprocal
from hwnn.hdl.folded.layers import NeuronSums, vector_range
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.spec import Add, AveragePool, Conv, Dense, Layer, Linear, MaxPool, Network, Scale
from hwnn.spec.formats import common_format
from hwnn.spec.layers import Neurons
from hwnn.spec.sliding import Axis, Geometry
from hwnn.spec.structure import OutputStage, Parameter

# Python's integers, which cannot overflow.
Integers = NDArray[Any]


class Loadable(NamedTuple):
    """Which parameters are on the weight port: the filters' `weights`, and all the `others`."""

    weights: bool = False
    others: bool = False


@dataclass(frozen=True, eq=False)
class Operation:
    """One pass of a kernel over a feature map.

    Attributes
    ----------
    layers : range
        The layers that it computes. It is empty if it only copies its source.
    sources : tuple of int
        The tensors that it reads. If there are two, each is one tap of the kernel.
    rows, columns : Axis
        The kernel's path. A signal has one column.
    channels, filters, groups : int
        The channels that it reads and writes, and the groups into which both are divided.
    inputs, outputs : ValueRange
        The range of an element that it reads, with the padding, and of one that it writes.
    weights : Parameter or None
        A row per filter. With none, the first tap and the others have the two `gains`.
    takes_maximum : bool
        Whether a filter takes the largest of its inputs, and not their sum.
    padding : int
        What is read outside the feature map.
    scales : ndarray or None
        The integer that multiplies each filter's sum.
    product_bits : int
        The fraction bits of a scaled sum.
    biases : ndarray
        Each filter's, with `bias_bits` fraction bits.
    stage : OutputStage
        It has a format per filter.
    loadable : Loadable
    scaled_by, biased_by : Neurons or None
        The layers whose weights are the scales, and whose biases are the biases.
    """

    layers: range
    sources: tuple[int, ...]
    rows: Axis
    columns: Axis
    channels: int
    filters: int
    groups: int
    inputs: ValueRange
    outputs: ValueRange
    product_bits: int
    biases: Integers
    bias_bits: int
    stage: OutputStage
    weights: Parameter | None = None
    gains: tuple[int, int] = (1, 1)
    takes_maximum: bool = False
    padding: int = 0
    scales: Integers | None = None
    loadable: Loadable = Loadable()  # noqa: RUF009
    scaled_by: Neurons | None = None
    biased_by: Neurons | None = None

    @property
    def target(self) -> int:
        """The tensor that it writes."""
        return self.layers.stop if self.layers else self.sources[0]

    @property
    def steps(self) -> int:
        """The inputs of one filter at one position."""
        taps = self.rows.kernel * self.columns.kernel * len(self.sources)
        return taps * self.channels // self.groups

    @property
    def row_size(self) -> int:
        """The elements in a row of its input."""
        return self.columns.extent * self.channels

    @property
    def input_size(self) -> int:
        return self.rows.extent * self.row_size

    @property
    def output_size(self) -> int:
        return self.rows.outputs * self.columns.outputs * self.filters

    @property
    def is_depthwise(self) -> bool:
        """Whether each filter reads just its own channel."""
        return self.filters == self.groups == self.channels

    def loaded_from(self, bank: str) -> Neurons | None:
        """The layer whose parameters on the weight port are its "scales" or its "biases", if any."""
        layer = {"scales": self.scaled_by, "biases": self.biased_by}.get(bank)
        return layer if self.loadable.others else None

    @cached_property
    def weight_range(self) -> ValueRange:
        if self.weights is None:
            return ValueRange.holding(self.gains)
        if self.loadable.weights:
            return ValueRange.holding((self.weights.format.min_code, self.weights.format.max_code))
        return ValueRange.holding((self.weights.codes.min(), self.weights.codes.max()))

    @cached_property
    def scale_range(self) -> ValueRange:
        layer = self.loaded_from("scales")
        if layer:
            return ValueRange.holding((layer.weight_q.min_code, layer.weight_q.max_code))
        return ValueRange.holding([1] if self.scales is None else self.scales)

    @cached_property
    def sum_bounds(self) -> tuple[Integers, Integers]:
        """The least and the greatest sum of each filter, before it is scaled."""
        if self.weights is not None and self.loadable.weights:
            ends = self.inputs.times(self.weight_range, self.steps).bounds
            return np.full(self.filters, ends[0], object), np.full(self.filters, ends[1], object)
        if self.weights is not None:
            codes = self.weights.codes
        else:
            taps = 1 if self.takes_maximum else self.steps
            codes = np.array([[self.gains[0], self.gains[1] * (taps - 1)]] * self.filters, object)
        positive = np.maximum(codes, 0).sum(axis=1).astype(object)
        negative = np.minimum(codes, 0).sum(axis=1).astype(object)
        low, high = self.inputs.bounds
        return positive * low + negative * high, positive * high + negative * low

    @property
    def sum_range(self) -> ValueRange:
        low, high = self.sum_bounds
        return ValueRange.holding((min(low), max(high)))

    @cached_property
    def scaled_sums(self) -> "ScaledSums":
        return ScaledSums(self)


class ScaledSums(NeuronSums):
    """An operation's scaled sums, as the activation unit takes them."""

    def __init__(self, operation: Operation) -> None:
        self.stage = operation.stage
        self.inputs = operation.outputs
        self.outputs = operation.outputs
        self.sum_bits = max(operation.product_bits, operation.bias_bits)
        self.sum_shift = self.sum_bits - operation.product_bits
        self._bias_codes = operation.biases
        self._bias_bits = operation.bias_bits
        self._negative_weights = np.zeros(operation.filters, object)

        factors: Sequence[Any] = [1 if operation.scales is None else operation.scales]
        if operation.loaded_from("scales"):
            factors = operation.scale_range.bounds
        corners = np.array([bound * factor for bound in operation.sum_bounds for factor in factors], object)
        self._min_sums = corners.min(axis=0)
        self._max_sums = corners.max(axis=0)

        self.fixed = not operation.loaded_from("biases")
        self.bias_shift = self.sum_bits - operation.bias_bits
        if operation.biased_by and not self.fixed:
            self.bias_format = operation.biased_by.bias_q
        # Low bits that are zero in every bias are not stored.
        for constant in filter(None, map(self.rounding_constant, set(self.stage.formats))):
            self.bias_shift = min(self.bias_shift, constant.bit_length() - 1)


def needs_engine(network: Network) -> bool:
    """Whether a core with multipliers needs an engine, for a layer that no other stage runs."""
    has_arrays = any(layer.has_weighted_sums for layer in network.layers)
    for index, layer in enumerate(network.layers):
        if has_arrays and isinstance(layer, Scale) and len(layer.weights) == 1:
            continue
        overlaps = isinstance(layer, MaxPool) and not layer.tile(network.operands(index)[0].shape)
        if overlaps or isinstance(layer, Conv | Scale | AveragePool):
            return True
    return False


def runs_on_engine(layer: Layer) -> bool:
    """Whether `lower` takes this kind of layer."""
    return type(layer) in _lowered.registry


def lower(network: Network, layers: range, loadable: Loadable) -> Iterator[Operation]:
    """Yield the operations that compute these `layers` of `network`."""
    index = layers.start
    while index < layers.stop:
        with at(f"layers[{index}]"):
            operation = replace(_lowered(network.layers[index], network, index), loadable=loadable)
        operation = _without_unit_scales(operation)
        following = network.layers[index + 1] if index + 1 < layers.stop else None
        if isinstance(following, Scale) and _can_fuse(operation, following, network):
            operation = _without_unit_scales(_scaled(operation, following, network, index + 1))
        yield operation
        index = operation.layers.stop


def _without_unit_scales(operation: Operation) -> Operation:
    """`operation`, with no scales if they are fixed at 1, so that it needs no multiplier for them."""
    if operation.scales is None or operation.loaded_from("scales") or (operation.scales != 1).any():
        return operation
    return replace(operation, scales=None)


def copy_of(network: Network, tensor: int) -> Operation:
    """The operation that writes `tensor` unchanged."""
    return _unweighted(network, range(0), (tensor,), tensor, _pointwise(network.tensors[tensor].shape))


def _pointwise(shape: tuple[int, ...]) -> Geometry:
    """The geometry of an element-wise operation."""
    *extents, channels = shape
    return Geometry((Axis(prod(extents[:1])), Axis(prod(extents[1:]))), channels)


def _unweighted(
    network: Network, layers: range, sources: tuple[int, ...], target: int, geometry: Geometry
) -> Operation:
    """The exact sum of each channel's taps."""
    if len(geometry.axes) > 2:
        raise HwnnError("a folded core slides a window along one or two axes; use fewer, or --arch parallel")
    rows, columns, *_ = *geometry.axes, Axis(1), Axis(1)
    channels = geometry.channels
    inputs = ValueRange.union(vector_range(network, source) for source in sources)
    product_bits = vector_range(network, sources[0]).fraction_bits
    formats = (common_format(network.formats[target]),) * channels
    return Operation(
        layers,
        sources,
        rows,
        columns,
        channels=channels,
        filters=channels,
        groups=channels,
        inputs=inputs,
        outputs=vector_range(network, target),
        product_bits=product_bits,
        biases=np.zeros(channels, object),
        bias_bits=product_bits,
        stage=OutputStage(Linear(), formats, "down", "clamp"),
    )


def _of_layer(network: Network, index: int, geometry: Geometry) -> Operation:
    return _unweighted(network, range(index, index + 1), network.sources[index], index + 1, geometry)


@singledispatch
def _lowered(layer: Layer, network: Network, index: int) -> Operation:
    raise NotImplementedError(f"an engine cannot run a {layer.kind} layer")


@_lowered.register
def _dense(layer: Dense, network: Network, index: int) -> Operation:
    return _weighted(layer, network, index, Geometry((), len(layer.weights[0])))


@_lowered.register
def _conv(layer: Conv, network: Network, index: int) -> Operation:
    operation = _weighted(layer, network, index, layer.geometry(network.operands(index)[0].shape))
    input_bits = operation.product_bits - layer.weight_q.fraction_bits
    padding = int(Fraction(layer.pad_value) * Fraction(2) ** input_bits)
    inputs = ValueRange.holding((*operation.inputs.bounds, padding))
    return replace(operation, groups=layer.groups, padding=padding, inputs=inputs)


def _weighted(layer: Neurons, network: Network, index: int, geometry: Geometry) -> Operation:
    operation = _of_layer(network, index, geometry)
    return replace(
        operation,
        filters=len(layer.weights),
        groups=1,
        weights=layer.parameters["weights"],
        product_bits=operation.product_bits + layer.weight_q.fraction_bits,
        biases=layer.bias_codes.astype(object),
        bias_bits=layer.bias_q.fraction_bits,
        stage=layer.output_stage,
        biased_by=layer,
    )


@_lowered.register
def _scale(layer: Scale, network: Network, index: int) -> Operation:
    operation = _of_layer(network, index, _pointwise(network.operands(index)[0].shape))
    return _scaled(operation, layer, network, index)


@_lowered.register
def _add(layer: Add, network: Network, index: int) -> Operation:
    operation = _of_layer(network, index, _pointwise(network.tensors[index + 1].shape))
    steps = [vector_range(network, source).fraction_bits for source in operation.sources]
    codes, fmt = layer.gain_codes
    first, second = (int(code) << max(steps) - bits for code, bits in zip(codes, steps, strict=True))
    product_bits = max(steps) + fmt.fraction_bits
    return replace(operation, gains=(first, second), product_bits=product_bits, bias_bits=product_bits)


@_lowered.register
def _max_pool(layer: MaxPool, network: Network, index: int) -> Operation:
    operation = _of_layer(network, index, layer.geometry(network.operands(index)[0].shape))
    return replace(operation, takes_maximum=True, padding=operation.inputs.low)


@_lowered.register
def _average_pool(layer: AveragePool, network: Network, index: int) -> Operation:
    (operand,) = network.operands(index)
    operation = _of_layer(network, index, layer.geometry(operand.shape))
    formats = layer.channel_formats(operand)
    finer_bits = max(max(fmt.fraction_bits for fmt in formats) - operation.product_bits, 0)
    scale, shift, bias = reciprocal(operation.steps, *operation.sum_range.bounds, finer_bits)
    return replace(
        operation,
        scales=np.full(operation.filters, scale, object),
        product_bits=operation.product_bits + shift,
        biases=np.full(operation.filters, bias, object),
        bias_bits=operation.product_bits + shift,
        stage=OutputStage(Linear(), formats, "nearest", "clamp"),
    )


def _can_fuse(operation: Operation, scale: Scale, network: Network) -> bool:
    """Whether `scale` alone reads the operation's outputs, which are its sums and biases exactly."""
    target = operation.target
    if network.readers(target) != [target] or len(scale.weights) != operation.filters:
        return False
    if operation.scales is not None or operation.stage.activation != Linear():
        return False
    has_biases = operation.biases.any()
    if has_biases and operation.loadable.others:  # They would have to change with the scales.
        return False
    exact_bits = max(operation.product_bits, operation.bias_bits) if has_biases else operation.product_bits
    biases = operation.biases * Fraction(2) ** -operation.bias_bits
    lows, highs = (bound * Fraction(2) ** -operation.product_bits + biases for bound in operation.sum_bounds)
    return all(
        fmt.fraction_bits >= exact_bits and fmt.min_code * fmt.step <= low and high <= fmt.max_code * fmt.step
        for fmt, low, high in zip(operation.stage.formats, lows, highs, strict=True)
    )


def _scaled(operation: Operation, layer: Scale, network: Network, index: int) -> Operation:
    """`operation`, whose results are exact, followed by `layer`, which is layer `index`."""
    scales = layer.weight_codes[:, 0].astype(object)
    scale_bits = layer.weight_q.fraction_bits
    biases = layer.bias_codes.astype(object)
    bias_bits = layer.bias_q.fraction_bits
    if operation.biases.any():
        earlier_bits = operation.bias_bits + scale_bits
        finest = max(bias_bits, earlier_bits)
        biases = (biases << finest - bias_bits) + (operation.biases * scales << finest - earlier_bits)
        bias_bits = finest
    return replace(
        operation,
        layers=range(operation.layers.start, index + 1),
        outputs=vector_range(network, index + 1),
        scales=scales,
        product_bits=operation.product_bits + scale_bits,
        biases=biases,
        bias_bits=bias_bits,
        stage=layer.output_stage,
        scaled_by=layer,
        biased_by=layer,
    )
