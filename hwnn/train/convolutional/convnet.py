"""The float convolutional network: an `Mlp` whose first layers take patches of their input (im2col).

A feature map is held as (channels, *positions, samples). With the samples last, every copy, sum and rounding
runs along long rows, which is what NumPy is quick at.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from hwnn.spec.sliding import Axis, Geometry
from hwnn.train.arrays import Floats
from hwnn.train.mlp import ForwardPass, LayerArrays, Mlp, rounded

Pooling = Literal["average", "max"] | None

# An axis shorter than this is not subsampled by the first layer, and one this long is by 4.
_MIN_STRIDED_EXTENT = 14
_LONG_EXTENT = 200
# A signal with more channels gets a shorter first kernel.
_FEW_CHANNELS = 4


class ConvDesign(NamedTuple):
    """The `filters` of each convolution, any global `pooling` after them, and the hidden `dense` layers."""

    filters: tuple[int, ...]
    pooling: Pooling = None
    dense: tuple[int, ...] = ()

    def geometries(self, shape: tuple[int, ...]) -> list[Geometry]:
        """How each convolution slides, from an input of `shape`. No element is left out."""
        geometries: list[Geometry] = []
        for filters in self.filters:
            *extents, channels = shape
            if geometries:
                axes = [_hidden_axis(extent, is_image=len(extents) > 1) for extent in extents]
            else:
                is_plain_signal = len(extents) == 1 and channels <= _FEW_CHANNELS
                axes = [_first_axis(extent, 4 if is_plain_signal else 2) for extent in extents]
            geometries.append(Geometry(tuple(axes), channels))
            shape = *geometries[-1].positions, filters
        return geometries

    def __str__(self) -> str:
        parts = [f"filters {','.join(map(str, self.filters))}"] if self.filters else []
        if self.pooling:
            parts.append(f"{self.pooling} pooling")
        if self.dense:
            parts.append(f"dense {','.join(map(str, self.dense))}")
        return ", ".join(parts) or "linear"


def _first_axis(extent: int, overlap: int) -> Axis:
    """There is no padding, as raw data has no neutral value. The kernel grows to reach the last element."""
    if extent < _MIN_STRIDED_EXTENT:
        return Axis(extent, min(3, extent))
    stride = 2 if extent < _LONG_EXTENT else 4
    return Axis(extent, overlap * stride + extent % stride, stride)


def _hidden_axis(extent: int, *, is_image: bool) -> Axis:
    if extent < 3:
        return Axis(extent, extent)
    if is_image:
        return Axis(extent, 3, 2, after=1 - extent % 2)
    # This halves the length, so a window of a power of two can be averaged with no multiplier.
    return Axis(extent, 5, 2, before=1 + extent % 2, after=2)


class ConvNet(Mlp):
    """A ReLU network of a `design`, with linear `outputs`. Inputs have the shape (samples, *`shape`).

    A layer's weights have a row for each tap and channel, in the order of `Conv` and `Dense`. Inputs are
    quickest if they lie in memory as a feature map does.
    """

    def __init__(self, shape: tuple[int, ...], design: ConvDesign, outputs: int) -> None:
        self.design = design
        self.geometries = design.geometries(shape)
        fan_ins = [prod(axis.kernel for axis in each.axes) * each.channels for each in self.geometries]
        self.positions = [prod(each.positions) for each in self.geometries]
        features = prod(shape)
        if design.filters:
            features = design.filters[-1] * (1 if design.pooling else self.positions[-1])
        fan_ins += [features, *design.dense]
        sizes = prod(shape), *design.filters, *design.dense, outputs
        super().__init__(sizes, "relu", np.zeros(fan_ins[0], np.float32), fan_ins)
        self._maps: list[Floats] = []

    @property
    def multiplications(self) -> int:
        """The products for one sample."""
        positions = self.positions + [1] * (self.depth - len(self.positions))
        return sum(weights.size * count for weights, count in zip(self.weights, positions, strict=True))

    def hidden_outputs(self, inputs: Floats) -> list[Floats]:
        self.forward(inputs)
        return [values.T for values in self._maps]

    def forward(self, inputs: Floats) -> ForwardPass:
        """A convolution's arrays have a row for each position and sample."""
        samples = len(inputs)
        layer_inputs = []
        layer_weights = []
        slopes = []
        self._maps = []
        values = inputs.swapaxes(0, -1)
        for index in range(self.depth):
            weights, bias = self.layer(index)
            patches = self._gather(index, values, samples)
            layer_inputs.append(patches.T)
            layer_weights.append(weights)
            values = weights.T @ patches
            values += bias[:, None]
            if index < self.depth - 1:
                values, slope = self.activate(index, values)
                slopes.append(slope.T)
                self._maps.append(values)
        return ForwardPass(layer_inputs, layer_weights, slopes, values.T)

    def backward(
        self, forward: ForwardPass, errors: Floats, gradients: Sequence[LayerArrays]
    ) -> list[Floats]:
        """`forward` must be the latest pass."""
        deltas = [errors]
        for index in reversed(range(self.depth)):
            weights, bias = gradients[index]
            np.matmul(forward.inputs[index].T, deltas[0], out=weights)
            np.add.reduce(deltas[0], axis=0, out=bias)
            if index:
                patches = forward.weights[index] @ deltas[0].T
                earlier = self._scatter(index, patches, len(errors)).T
                earlier *= forward.slopes[index - 1]
                deltas.insert(0, earlier)
        return deltas

    def _gather(self, index: int, values: Floats, samples: int) -> Floats:
        """Return the inputs of a layer, with a row per weight, from the `values` of the one before."""
        if index < len(self.geometries):
            return _patches(values, self.geometries[index], samples)
        if index > len(self.geometries):
            return values
        by_position = values.reshape(len(values), -1, samples)
        if self.design.pooling == "max":
            return np.asarray(by_position.max(axis=1))
        if self.design.pooling == "average":
            means = by_position.mean(axis=1)
            stored = self.formats and self.formats[index - 1].output
            return rounded(means, stored) if stored else means
        return by_position.swapaxes(0, 1).reshape(-1, samples)

    def _scatter(self, index: int, patches: Floats, samples: int) -> Floats:
        """Back-propagate through `_gather`."""
        if index < len(self.geometries):
            return _overlap_add(patches, self.geometries[index], samples)
        if index > len(self.geometries):
            return patches
        channels = self.design.filters[-1]
        if self.design.pooling == "max":
            by_position = self._maps[index - 1].reshape(channels, -1, samples)
            is_largest = by_position == by_position.max(axis=1, keepdims=True)
            shares = patches / is_largest.sum(axis=1, dtype=np.float32)
            spread = shares[:, None] * is_largest
        elif self.design.pooling == "average":
            spread = np.repeat(patches[:, None] / self.positions[-1], self.positions[-1], axis=1)
        else:
            spread = patches.reshape(-1, channels, samples).swapaxes(0, 1)
        return np.asarray(spread.reshape(channels, -1))


def _patches(values: Floats, geometry: Geometry, samples: int) -> Floats:
    """Return a row for each tap and channel, and a column for each position and sample."""
    values = values.reshape(geometry.channels, *geometry.shape[:-1], samples)
    taps = list(_taps(geometry))
    is_padded = any(axis.is_padded for axis in geometry.axes)
    allocate = np.zeros if is_padded else np.empty
    patches = allocate((len(taps), geometry.channels, *geometry.positions, samples), np.float32)
    for patch, (positions, elements) in zip(patches, taps, strict=True):
        patch[positions] = values[elements]
    return patches.reshape(len(taps) * geometry.channels, -1)


def _overlap_add(patches: Floats, geometry: Geometry, samples: int) -> Floats:
    """The transpose of `_patches` (col2im)."""
    patches = patches.reshape(-1, geometry.channels, *geometry.positions, samples)
    values = np.zeros((geometry.channels, *geometry.shape[:-1], samples), np.float32)
    for patch, (positions, elements) in zip(patches, _taps(geometry), strict=True):
        values[elements] += patch[positions]
    return values.reshape(geometry.channels, -1)


def _taps(geometry: Geometry) -> Iterator[tuple[tuple[slice, ...], tuple[slice, ...]]]:
    """For each tap, yield the positions at which it lies inside a feature map, and the elements under it."""
    by_axis = [[_tap_slices(axis, tap) for tap in range(axis.kernel)] for axis in geometry.axes]
    for tap in product(*by_axis):
        positions, elements = zip(*tap, strict=True)
        yield (slice(None), *positions), (slice(None), *elements)


def _tap_slices(axis: Axis, tap: int) -> tuple[slice, slice]:
    offset = tap - axis.before
    first = max(-(offset // axis.stride), 0)
    stop = min((axis.extent - 1 - offset) // axis.stride + 1, axis.outputs)
    start = first * axis.stride + offset
    return slice(first, stop), slice(start, start + (stop - first) * axis.stride, axis.stride)
