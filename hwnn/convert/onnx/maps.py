"""The tracing rules for feature maps: convolutions, pools, residual sums, and what moves their elements.

A network keeps the channels last, whatever the file does. So Transpose, Reshape and Pad only change a
tensor's *layout*, which says where each element is, and a convolution checks that it finds them in order.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.convert.feature_maps import FeatureMap
from hwnn.convert.onnx.operators import OnnxNode, Rule, TracedTensor, rearranged, shared
from hwnn.convert.onnx.sliding import sliding_axes
from hwnn.convert.simplification import StageChain
from hwnn.convert.source import check_weights
from hwnn.errors import HwnnError
from hwnn.spec.sliding import Axis, geometry_of
from hwnn.train.arrays import Reals

# In a layout, this marks an element that a Pad added.
_PADDING = -1


class NotPerChannel(Exception):
    """A node does not treat all positions of a `TracedMap` alike, so that must first be `demoted`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class TracedMap(TracedTensor):
    """A tensor whose elements are those of a feature map, in any order. Its chain is that of one position.

    Attributes
    ----------
    layout : array of int
        Of the tensor's shape. It holds the index of each element in the feature map.
    feature_map : FeatureMap or None
        None stands for a vector, in which each element is a channel.
    fill : float
        The value of any padding.
    """

    layout: NDArray[np.intp]
    feature_map: FeatureMap | None = None
    fill: float = 0

    @classmethod
    def of(cls, feature_map: FeatureMap, layout: NDArray[np.intp]) -> "TracedMap":
        return cls(feature_map.chain, layout.shape, layout=layout, feature_map=feature_map)

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def is_padded(self) -> bool:
        return bool(self.layout.min() == _PADDING)

    def moved(self, layout: NDArray[np.intp]) -> "TracedMap":
        return replace(self, shape=layout.shape, layout=layout)

    def with_chain(self, chain: StageChain, shape: Sequence[int] | None = None) -> "TracedMap":
        feature_map = self.feature_map and replace(self.feature_map, chain=chain)
        return replace(self, chain=chain, feature_map=feature_map).moved(
            self.layout.reshape(shape or self.shape)
        )

    def broadcast(self, shape: Sequence[int]) -> StageChain:
        if math.prod(shape) != self.size:
            raise NotPerChannel
        return self.chain

    def per_element(self, constant: Any, axis: int | None = None) -> Reals:
        """Broadcast a `constant` to one value per channel."""
        values = super().per_element(constant, axis)
        channels = self.layout.ravel() % self.chain.size
        per_channel = np.empty(self.chain.size)
        per_channel[channels] = values
        if not np.array_equal(per_channel[channels], values, equal_nan=True):
            raise NotPerChannel
        return per_channel

    def weighted(self, weights: Reals, shape: Sequence[int]) -> TracedTensor:
        in_order = weights[np.argsort(self.layout.ravel())]
        return TracedTensor(self.vector.weighted(in_order), tuple(shape))

    @property
    def vector(self) -> StageChain:
        """All the elements, with the channels last."""
        if self.is_padded:
            raise HwnnError("it follows a Pad; only a convolution or a pool can")
        return self.feature_map.flattened if self.feature_map else self.chain

    def demoted(self) -> TracedTensor:
        """Return a feature map as a vector with the same layout, and such a vector as a plain tensor."""
        if self.feature_map:
            return replace(self, chain=self.vector, feature_map=None)
        return TracedTensor(self.vector.gathered(self.layout.ravel()), self.shape)


def input_layout(node: OnnxNode) -> tuple[tuple[int, ...], NDArray[np.intp]]:
    """Given the first convolution or pool, return the shape of the model's input with its channels last.

    The second result has the index in that shape of each element of the input.
    """
    operand = node.operand
    if not isinstance(operand, TracedMap):
        raise _no_feature_map()
    inside = _without_padding(_channels_last(operand))[0]
    extents = [extent for extent in inside.shape[:-1] if extent > 1] or [1]
    return (*extents, inside.shape[-1]), np.argsort(inside.ravel())


def _no_feature_map() -> HwnnError:
    return HwnnError(
        "its input is no feature map, as it follows a dense layer, a selection, a join, or constants that "
        "differ between positions; export the model with its convolutions and pools first"
    )


def _channels_last(operand: TracedMap) -> NDArray[np.intp]:
    if len(operand.shape) not in (3, 4) or operand.shape[0] != 1:
        raise HwnnError(
            f"its input has the shape {list(operand.shape)}; only 1-D and 2-D kernels are supported"
        )
    return np.moveaxis(operand.layout.reshape(operand.shape[1:]), 0, -1)


def _without_padding(layout: NDArray[np.intp]) -> tuple[NDArray[np.intp], list[tuple[int, int]]]:
    """Return the part of a layout that is not padding, and the padding at both ends of each axis."""
    kept = np.argwhere(layout != _PADDING)
    starts = kept.min(axis=0).tolist()
    stops = (kept.max(axis=0) + 1).tolist()
    ends = [(start, extent - stop) for start, stop, extent in zip(starts, stops, layout.shape, strict=True)]
    if any(ends[-1]):
        raise HwnnError("a Pad before it adds channels; pad only in time or space")
    return layout[tuple(map(slice, starts, stops))], ends[:-1]


@dataclass(frozen=True)
class _Sliding:
    """A node's kernel on a `feature_map`.

    `axes` are the feature map's, and include any Pad before the node. `positions` is the shape of the node's
    own output, and `fill` the value of the padding. `own_axes` are those of the node alone.
    """

    feature_map: FeatureMap
    axes: tuple[Axis, ...]
    positions: tuple[int, ...]
    fill: float
    own_axes: Sequence[Axis]

    @classmethod
    def of(cls, node: OnnxNode, kernel: Sequence[int]) -> "_Sliding":
        operand = node.operand
        if not isinstance(operand, TracedMap) or operand.feature_map is None:
            raise _no_feature_map()
        inside, pads = _without_padding(_channels_last(operand))
        own_axes = list(map(_trimmed, sliding_axes(operand.shape[2:], kernel, node.attributes)))
        axes = [
            _trimmed(axis._replace(extent=extent, before=axis.before + before, after=axis.after + after))
            for axis, extent, (before, after) in zip(own_axes, inside.shape, pads, strict=False)
        ]
        shape = operand.feature_map.shape
        fitted = _fitted(axes, shape[:-1])
        if not fitted or inside.shape[-1] != shape[-1] or (inside.ravel() != np.arange(inside.size)).any():
            raise HwnnError(
                f"it takes a feature map of {list(shape)} that has been reshaped or transposed to "
                f"{list(inside.shape)}; a network keeps each map's axes, so export the model without that"
            )
        if operand.fill and any(axis.is_padded for axis in own_axes) and node.proto.op_type != "MaxPool":
            raise HwnnError(f"it pads with 0 around a Pad of {operand.fill:g}; use one value")
        kernels, strides, dilations = (tuple(axis[field] for axis in fitted) for field in (1, 2, 3))
        geometry_of(shape, kernels, strides, dilations, tuple((axis.before, axis.after) for axis in fitted))
        return cls(operand.feature_map, fitted, tuple(axis.outputs for axis in axes), operand.fill, own_axes)

    def output(self, feature_map: FeatureMap) -> TracedMap:
        indices = np.arange(math.prod(feature_map.shape)).reshape(*self.positions, -1)
        return TracedMap.of(feature_map, np.moveaxis(indices, -1, 0)[None])


def _trimmed(axis: Axis) -> Axis:
    """Drop the padding that no window reaches."""
    reached = (axis.outputs - 1) * axis.stride + axis.span - axis.before - axis.extent
    return axis._replace(after=min(axis.after, max(reached, 0)))


def _fitted(axes: Sequence[Axis], extents: Sequence[int]) -> tuple[Axis, ...] | None:
    """Match a kernel's axes to a feature map's. Exporters add axes of one element, to make 1-D into 2-D."""
    if [axis.extent for axis in axes] == list(extents):
        return tuple(axes)
    remaining = [axis for axis in axes if (axis.extent, axis.kernel) != (1, 1)]
    fitted = []
    for extent in extents:
        is_next = remaining and remaining[0].extent == extent
        fitted.append(remaining.pop(0) if is_next else Axis(1))
    return tuple(fitted) if not remaining and [axis.extent for axis in fitted] == list(extents) else None


def _conv(node: OnnxNode) -> TracedTensor:
    node.operand  # noqa: B018  It raises if the weights vary.
    weights = node.inputs[1].astype(float)
    sliding = _Sliding.of(node, weights.shape[2:])
    filters = np.moveaxis(weights, 1, -1)
    result = sliding.output(
        sliding.feature_map.convolved(sliding.axes, filters, node.get("group"), sliding.fill)
    )
    return result.with_chain(result.chain.scaled(1, np.asarray(node.constant(2, 0), float)))


def _pool(node: OnnxNode) -> TracedTensor:
    sliding = _Sliding.of(node, node.get("kernel_shape"))
    feature_map = sliding.feature_map
    if any(axis.dilation > 1 for axis in sliding.axes):
        raise HwnnError("a pool cannot be dilated; export the model without that")
    if node.proto.op_type == "MaxPool":
        if node.inputs[0].is_padded and not feature_map.is_at_least(sliding.fill):
            raise HwnnError("the Pad before it can hold the maximum; use the pool's own padding")
        return sliding.output(feature_map.pooled("max", sliding.axes))
    if not any(axis.is_padded for axis in sliding.axes):
        return sliding.output(feature_map.pooled("mean", sliding.axes))
    if any(axis.is_padded for axis in sliding.own_axes) and (
        node.get("ceil_mode") or not node.get("count_include_pad")
    ):
        raise HwnnError(
            "its windows at the edges average fewer values; use no padding, or padding that counts as zeros"
        )
    # A network's pool pads with the code 0, which need not be the model's zero.
    taps = math.prod(axis.kernel for axis in sliding.axes)
    channels = feature_map.chain.size
    filters = np.full((channels, taps, 1), 1 / taps)
    return sliding.output(feature_map.convolved(sliding.axes, filters, channels, sliding.fill))


def _global_pool(node: OnnxNode) -> TracedTensor:
    """A global pool, or a reduction over all positions."""
    operand = _feature_map_operand(node)
    feature_map = operand.feature_map
    assert feature_map is not None
    operator = node.proto.op_type
    is_global = operator.startswith("Global")
    reduced = tuple(range(2, len(operand.shape)) if is_global else node.constant(1, np.array([])).tolist())
    channels = operand.layout % operand.chain.size
    keeps_axes = is_global or bool(node.get("keepdims"))
    layout = channels.max(axis=reduced, keepdims=keeps_axes)
    if layout.size != operand.chain.size or np.ptp(channels, axis=reduced).any():
        raise NotPerChannel
    axes = tuple(Axis(extent, extent, extent) for extent in feature_map.shape[:-1])
    result = TracedMap.of(feature_map.pooled("max" if "Max" in operator else "mean", axes), layout)
    count = operand.size // layout.size
    return result.with_chain(result.chain.scaled(count)) if operator == "ReduceSum" else result


def _feature_map_operand(node: OnnxNode) -> TracedMap:
    operand = node.traced_inputs[0]
    if not isinstance(operand, TracedMap) or operand.feature_map is None or operand.is_padded:
        raise NotPerChannel
    return operand


def _pad(node: OnnxNode) -> TracedTensor:
    operand = node.operand
    fill = float(np.ravel(node.constant(2, 0))[0])
    if node.get("mode") != "constant" or node.inputs[1].min() < 0:
        raise HwnnError("it crops, or pads with copies of the data; pad with a constant, such as zeros")
    if not isinstance(operand, TracedMap) or (operand.is_padded and operand.fill != fill):
        raise NotPerChannel
    layout = node.evaluate([operand.layout, node.inputs[1], np.array(_PADDING), *node.inputs[3:]])
    return replace(operand, fill=fill if layout.min() == _PADDING else 0).moved(layout)


def _move(node: OnnxNode) -> TracedTensor:
    operand = node.operand
    assert isinstance(operand, TracedMap)
    return operand.moved(rearranged(node, operand.layout))


def _pointwise_product(node: OnnxNode) -> TracedTensor:
    """A MatMul over the channels at each position, such as Keras makes of a Dense layer on a sequence."""
    operand = _feature_map_operand(node)
    weights = node.inputs[1]
    channels = operand.chain.size
    is_in_order = operand.shape[-1] == channels and (operand.layout.ravel() == np.arange(operand.size)).all()
    if node.traced_index or weights.ndim != 2 or len(weights) != channels or not is_in_order:
        raise NotPerChannel
    assert operand.feature_map is not None
    if operand.size == channels:
        raise NotPerChannel
    check_weights(weights.size)
    axes = tuple(map(Axis, operand.feature_map.shape[:-1]))
    result = operand.feature_map.convolved(axes, weights.T.astype(float), 1, 0)
    return TracedMap.of(result, np.arange(math.prod(result.shape)).reshape(*operand.shape[:-1], -1))


def residual_sum(node: OnnxNode) -> TracedTensor:
    """Add, Sum or Sub of feature maps."""
    total = _feature_map_operand(node)
    for term in node.inputs[1:]:
        first = total.feature_map
        second = term.feature_map if isinstance(term, TracedMap) else None
        if not (first and second and isinstance(node.inputs[0], TracedMap)):
            raise NotPerChannel
        if first.shape != second.shape or not np.array_equal(term.layout, total.layout):
            raise HwnnError(
                f"it adds feature maps of {list(total.shape)} and {list(term.shape)}; "
                "add two of one shape, with their axes in the same order"
            )
        total = TracedMap.of(first.added(second, -1 if node.proto.op_type == "Sub" else 1), total.layout)
    return total


SLIDING: dict[str, Rule] = {"Conv": _conv, **shared("MaxPool AveragePool", _pool)}
GLOBAL_POOLS = shared("GlobalAveragePool GlobalMaxPool ReduceMean ReduceSum ReduceMax", _global_pool)
# These rules may raise `NotPerChannel`.
MAP_OPERATORS: dict[str, Rule] = {
    **SLIDING,
    **GLOBAL_POOLS,
    **shared("Reshape Flatten Squeeze Unsqueeze Transpose Identity", _move),
    "Pad": _pad,
    "MatMul": _pointwise_product,
}
