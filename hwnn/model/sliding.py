"""The models of the layers that slide a kernel over a tensor: convolutions, scales and pools.

A *pixel* is all the channels at one place. These models view a block as (pixels, channels, vectors), and
gather the pixels under the kernel (im2col) for a few positions at a time.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hwnn.model.neurons import DenseModel
from hwnn.model.rounding import Array, column
from hwnn.spec import AveragePool, Dense, Format, Linear, MaxPool, Neurons, TensorType, code_limits
from hwnn.spec.formats import common_format
from hwnn.spec.sliding import Geometry

# The values that are gathered at once: few enough to stay in the processor's cache.
_GATHERED_VALUES = 2**17


class Patches:
    """Which inputs lie under a kernel. The pixel after the last, and so the input, stands for all padding.

    Attributes
    ----------
    geometry : Geometry
    positions, taps, pixel_count, channels : int
        How many there are of each.
    coordinates : ndarray of int
        For each axis, a row of every position's index along it.
    """

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        axes = geometry.axes
        self.positions = math.prod(geometry.positions)
        self.taps = math.prod(axis.kernel for axis in axes)
        self.pixel_count = math.prod(axis.extent for axis in axes)
        self.channels = geometry.channels
        self.coordinates = np.indices(geometry.positions).reshape(len(axes), self.positions)
        self._taps = np.indices([axis.kernel for axis in axes]).reshape(len(axes), self.taps)

    def pixels(self, positions: slice | Array) -> NDArray[np.intp]:
        """For each of `positions`, a row of the pixel under each tap."""
        outputs = self.coordinates[:, positions]
        pixels = np.zeros((outputs.shape[1], self.taps), np.intp)
        is_padding = np.zeros(pixels.shape, bool)
        for axis, output, tap in zip(self.geometry.axes, outputs, self._taps, strict=True):
            along = (output * axis.stride - axis.before)[:, None] + tap * axis.dilation
            is_padding |= (along < 0) | (along >= axis.extent)
            pixels = pixels * axis.extent + along
        pixels[is_padding] = self.pixel_count
        return pixels

    def inputs(self, positions: Array, channels: Array) -> NDArray[np.intp]:
        """For each of `positions`, a row of the input at each tap and each in its row of `channels`."""
        indices = self.pixels(positions)[:, :, None] * self.channels + channels[:, None]
        rows = indices.reshape(len(indices), self.taps * channels.shape[1])
        return np.minimum(rows, self.pixel_count * self.channels)

    def chunks(self, vectors: int) -> Iterator[slice]:
        """Runs of positions whose patches, for so many vectors, are small enough to gather at once."""
        length = max(_GATHERED_VALUES // max(self.taps * self.channels * vectors, 1), 1)
        return (slice(start, start + length) for start in range(0, self.positions, length))

    def reduced(self, codes: Array, padding: int, reduce: Callable[[Array], Array]) -> Array:
        """The results of `reduce`, by position. It takes patches as (positions, taps, channels, vectors)."""
        vectors = codes.shape[1]
        image = codes.reshape(self.pixel_count, self.channels, vectors)
        if self.taps == 1 and all(axis.stride == 1 for axis in self.geometry.axes):
            return reduce(image[:, None])
        image = np.concatenate([image, np.full((1, self.channels, vectors), padding, codes.dtype)])
        return np.concatenate([reduce(image.take(self.pixels(run), axis=0)) for run in self.chunks(vectors)])


class FilterModel(DenseModel):
    """The neurons of `layer` as filters, at every position of `geometry`, with a real `padding` value.

    `DenseModel`'s attributes are those of one position, with `input_format` for all of its inputs.

    Attributes
    ----------
    patches : Patches
    groups : int
        The groups into which the channels and the filters are divided.
    input_format : Format
        The narrowest format that holds every input.
    scales : ndarray of int
        A column of what each input's code is multiplied by to have that format's step.
    padding : int
        The padding's code in that format.
    """

    def __init__(self, layer: Neurons, operand: TensorType, geometry: Geometry, padding: float) -> None:
        self.patches = Patches(geometry)
        self.input_format = common_format(operand.formats)
        super().__init__(layer, [self.input_format] * len(layer.weights[0]))
        self.groups = self.patches.taps * geometry.channels // len(layer.weights[0])
        self.scales = _scales_to(self.input_format.fraction_bits, operand.formats)
        self.padding = int(self.input_format.codes(padding))
        self._same_steps = (self.scales == 1).all()

    def inputs_of(self, outputs: Array) -> NDArray[np.intp]:
        """For each of `outputs`, a row of the input that each weight meets, as in `Patches.inputs`."""
        positions, filters = np.divmod(outputs, len(self.weights))
        per_group = self.patches.channels // self.groups
        firsts = filters * self.groups // len(self.weights) * per_group
        return self.patches.inputs(positions, firsts[:, None] + np.arange(per_group))

    def terms(self, output: int) -> tuple[NDArray[np.intp], Array, int]:
        """An output's sum, as the inputs that it reads, the weights of their own codes, and a constant."""
        (inputs,) = self.inputs_of(np.array([output]))
        row = output % len(self.weights)
        is_inside = inputs < len(self.scales)
        constant = self.bias[row] + self.padding * sum(self.weights[row, ~is_inside])
        inputs = inputs[is_inside]
        return inputs, self.weights[row, is_inside] * self.scales[inputs, 0].astype(object), constant

    def lattice(self, neuron: int) -> tuple[int, int]:
        """As for a dense layer, but `neuron` is any output."""
        _, weights, constant = self.terms(neuron)
        return constant, math.gcd(*weights)

    def products(self, weights: Array, codes: Array) -> Array:
        """The weighted sums as (positions, filters, vectors), in the number type of `weights`."""
        if weights.dtype == object or not self._same_steps:  # Floats would stay floats.
            codes = codes.astype(np.int64) * self.scales
        filters, fan_in = weights.shape
        by_group = weights.reshape(self.groups, filters // self.groups, fan_in)

        def weighted(patches: Array) -> Array:
            positions, taps, channels, vectors = patches.shape
            sums: Array
            if fan_in == 1:
                sums = by_group * patches.swapaxes(1, 2)
            elif channels == self.groups > 1:
                sums = np.einsum("gft,ptgv->pgfv", by_group, patches)
            else:
                grouped = patches.reshape(positions, taps, self.groups, fan_in // taps, vectors).swapaxes(
                    1, 2
                )
                sums = by_group @ grouped.reshape(positions, self.groups, fan_in, vectors)
            return sums.reshape(positions, filters, vectors)

        return self.patches.reduced(codes.astype(weights.dtype, copy=False), self.padding, weighted)

    def _weighted(self, codes: Array) -> Array:
        return self.products(self._weights, codes)

    def __call__(self, codes: Array) -> Array:
        return _as_block(super().__call__(codes))


class MaxPoolModel:
    """A max-pooling layer.

    Attributes
    ----------
    patches : Patches
    scales : ndarray of int
        A column of what each input's code is multiplied by to have the step of its channel's outputs.
    """

    def __init__(self, layer: MaxPool, operand: TensorType, output: TensorType) -> None:
        self.patches = Patches(layer.geometry(operand.shape))
        formats = output.formats[: self.patches.channels]
        output_bits = np.tile([fmt.fraction_bits for fmt in formats], self.patches.pixel_count)
        self.scales = _scales_to(output_bits, operand.formats)
        self._same_steps = (self.scales == 1).all()

    def windows(self, outputs: Array) -> NDArray[np.intp]:
        """For each of `outputs`, a row of the inputs in its window. Padding repeats one of them."""
        positions, channels = np.divmod(outputs, self.patches.channels)
        inputs = self.patches.inputs(positions, channels[:, None])
        return np.where(inputs == len(self.scales), inputs.min(axis=1, keepdims=True), inputs)

    def __call__(self, codes: Array) -> Array:
        if not self._same_steps:
            codes = codes.astype(np.int64) * self.scales
        least = codes.min(initial=0)
        return _as_block(self.patches.reduced(codes, least, lambda patches: patches.max(axis=1)))


class AveragePoolModel:
    """An average-pooling layer, by integer division.

    Attributes
    ----------
    patches : Patches
    exact_weight : int or None
        If every output is just its inputs' sum times one whole number, which a float32 holds, that number.
    """

    def __init__(self, layer: AveragePool, operand: TensorType, output: TensorType) -> None:
        self._operand = operand
        self.patches = Patches(layer.geometry(operand.shape))
        self._formats = output.formats[: self.patches.channels]
        common = common_format(operand.formats)
        self._scales = _scales_to(common.fraction_bits, operand.formats)
        # The mean, in output steps, is the sum times `gain` over `divisor`.
        shifts = column([fmt.fraction_bits - common.fraction_bits for fmt in self._formats]).astype(object)
        gain = 1 << np.maximum(shifts, 0)
        divisor = self.patches.taps << np.maximum(-shifts, 0)
        bound = 4 * (self.patches.taps << common.width) * gain.max() + 2 * divisor.max()
        self._dtype = np.int64 if bound < 2**63 else object
        self._gain = gain.astype(self._dtype)
        self._divisor = divisor.astype(self._dtype)
        self._low, self._high = code_limits(self._formats)[..., None]

        weight, spare = divmod(gain.max(), divisor.max())
        extremes = weight * self.patches.taps * np.array([common.min_code, common.max_code], object)
        fits = max(self._low.max(), -(2**24)) <= extremes[0] and extremes[1] <= min(self._high.min(), 2**24)
        is_uniform = (shifts == shifts[0]).all() and (self._scales == 1).all()
        self.exact_weight = weight if fits and is_uniform and not spare else None

    @cached_property
    def as_filters(self) -> FilterModel:
        """The pool as a depthwise convolution, whose activation divides by the taps as `exact` allows."""
        taps = self.patches.taps
        neurons = Dense(
            ((1,) * taps,) * len(self._formats), Linear(1 / taps), None, tuple(map(str, self._formats))
        )
        return FilterModel(neurons, self._operand, self.patches.geometry, 0)

    def __call__(self, codes: Array) -> Array:
        aligned = codes.astype(np.int64) * self._scales
        sums = self.patches.reduced(aligned, 0, lambda patches: patches.sum(axis=1)).astype(self._dtype)
        means: Array = (2 * self._gain * sums + self._divisor) // (2 * self._divisor)
        return _as_block(means.clip(self._low, self._high).astype(np.int64))


def _as_block(image: Array) -> Array:
    positions, channels, vectors = image.shape
    return image.reshape(positions * channels, vectors)


def _scales_to(fraction_bits: int | Array, formats: Sequence[Format]) -> Array:
    """A column of what each code is multiplied by to have `fraction_bits`."""
    shifts = fraction_bits - np.array([fmt.fraction_bits for fmt in formats])
    return np.asarray(1 << shifts[:, None])
