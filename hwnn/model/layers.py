"""The models of the feed-forward layers, and the choice of a model for any layer.

A layer's model is a function on blocks of codes, which have one row per element and one column per vector.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce, singledispatch
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from hwnn.model.accumulator import Accumulator
from hwnn.model.activations import ActivationModel
from hwnn.model.feedback import FeedbackModel
from hwnn.model.multirate import RepeatModel, WindowModel
from hwnn.model.recurrent import RecurrentModel
from hwnn.model.rounding import Array, exact_type, fit_range, round_quotient
from hwnn.model.spiking import SpikingModel
from hwnn.spec import (
    UNSCALED,
    Add,
    AveragePool,
    Conv,
    Dense,
    Distance,
    Feedback,
    Format,
    Layer,
    MaxPool,
    Network,
    Neurons,
    Products,
    Recurrent,
    Relu,
    Repeat,
    Scale,
    Spiking,
    Step,
    TensorType,
    Window,
    Winner,
    code_limits,
)
from hwnn.spec.convolution import Filters
from hwnn.spec.formats import common_format
from hwnn.spec.sliding import Geometry

LayerModel = Callable[[Array], Array]


class DenseModel:
    """A dense layer, computed in the fastest number type in which no partial sum can be inexact.

    Attributes
    ----------
    layer : Neurons
    sum_bits : int
        Each neuron's sum is an integer number of steps of 2**-`sum_bits`.
    weights, bias : ndarray of Python integers
        Scaled so that `weights @ operands(codes) + bias` is that integer.
    reach : ndarray of Python integers
        The greatest magnitude of each operand.
    dtype
        The number type of the computation.
    """

    def __init__(self, layer: Neurons, input_formats: Sequence[Format]) -> None:
        self.layer = layer
        self.reach = self._set_sums(input_formats)
        self._rounding = layer.rounding
        formats = layer.output_formats
        weights, bias, reach = self._affine_part()

        # For a plain linear or ReLU neuron, the output code is the sum divided by `unit`, and rounded.
        unit = np.ones_like(bias)
        if layer.activation in UNSCALED:
            dropped_bits = (self.sum_bits - _column([fmt.fraction_bits for fmt in formats])).astype(object)
            weights = weights << np.maximum(-dropped_bits, 0)
            bias = bias << np.maximum(-dropped_bits, 0)
            unit = unit << np.maximum(dropped_bits, 0)
            if layer.rounding == "nearest":  # Half a step in the bias saves a pass over the sums.
                bias = bias + unit // 2
                self._rounding = "down"

        sum_bound = (abs(weights) @ reach[:, None] + abs(bias) + unit).max()
        bound = max(sum_bound, reach.max(), max(1 << fmt.width for fmt in formats))
        headroom = 0 if self._rounding == "down" and layer.overflow == "clamp" else 2
        self.dtype = exact_type(bound << headroom)
        if np.dtype(self.dtype).kind == "f":  # Floats divide by a power of two exactly, so do it in advance.
            weights = weights / unit
            bias = bias / unit
            unit = np.ones_like(unit)
        self._weights = weights.astype(self.dtype)
        self._bias = bias.astype(self.dtype)
        self._unit = unit.astype(self.dtype)
        self._low = self._per_neuron([fmt.min_code for fmt in formats])
        self._high = self._per_neuron([fmt.max_code for fmt in formats])

        self._activation: ActivationModel | None = None
        if isinstance(layer.activation, Step):
            self._step_high = self._per_neuron([int(layer.activation.high / fmt.step) for fmt in formats])
            self._step_low = self._per_neuron([int(layer.activation.low / fmt.step) for fmt in formats])
        elif layer.activation not in UNSCALED:
            self._activation = ActivationModel(layer, layer.activation, self.sum_bits, int(sum_bound))

    def _set_sums(self, input_formats: Sequence[Format]) -> Array:
        """Set `sum_bits`, `weights` and `bias`, and return `reach`."""
        layer = self.layer
        input_bits = np.array([fmt.fraction_bits for fmt in input_formats])
        product_bits = input_bits + layer.weight_q.fraction_bits
        self.sum_bits = max(int(product_bits.max()), self._finest_bits())
        self.weights = layer.weight_codes.astype(object) << (self.sum_bits - product_bits).astype(object)
        self.bias = layer.bias_codes.astype(object) << self.sum_bits - layer.bias_q.fraction_bits
        return _max_magnitudes(input_formats)

    def _finest_bits(self) -> int:
        """The most fraction bits of any number in a sum, besides the products."""
        return self.layer.bias_q.fraction_bits

    def _affine_part(self) -> tuple[Array, Array, Array]:
        """The matrix of `_weighted`, the column that is added after it, and its operands' `reach`."""
        return self.weights, self.bias[:, None], self.reach

    def _weighted(self, codes: Array) -> Array:
        if self.dtype is object:
            codes = codes.astype(np.int64)  # Floats would stay floats.
        sums: Array = self._weights @ self.operands(codes.astype(self.dtype, copy=False))
        return sums

    def lattice(self, neuron: int) -> tuple[int, int]:
        """An offset and a spacing such that each sum of `neuron` is the offset plus a multiple of it."""
        return self.bias[neuron], math.gcd(*self.weights[neuron])

    def _per_neuron(self, values: list[int]) -> Any:
        """A column of values, or one scalar for all, with which NumPy is several times as quick."""
        column = np.array(values, self.dtype)[:, None]
        return column[0, 0] if len(set(values)) == 1 else column

    def operands(self, codes: Array) -> Array:
        """What the weights multiply."""
        return codes

    def __call__(self, codes: Array) -> Array:
        sums = self._weighted(codes)
        sums += self._bias
        if self._activation:
            return self._activation(sums)
        activation = self.layer.activation
        if isinstance(activation, Step):
            fired = sums > 0 if activation.strict else sums >= 0
            levels: Array = fired.astype(self.dtype) * (self._step_high - self._step_low) + self._step_low
            return levels
        overflow = self.layer.overflow
        low = self._low
        rounded = round_quotient(sums, self._unit, self._rounding)
        if isinstance(activation, Relu):  # Rounding is monotonic and keeps zero, so ReLU can follow it.
            if overflow == "clamp":
                low = 0
            else:
                rounded = np.maximum(rounded, 0)
        return fit_range(rounded, low, self._high, overflow)


class AccumulatingModel(DenseModel):
    """A dense layer that quantises its products or its running sum.

    The sums come from `accumulator`. `weights` and `bias` give what they would be if they were exact.
    """

    layer: Dense

    def _set_sums(self, input_formats: Sequence[Format]) -> Array:
        reach = super()._set_sums(input_formats)
        self.accumulator = Accumulator(self.layer, input_formats, self.weights, self.bias, self.sum_bits)
        return reach

    def _finest_bits(self) -> int:
        formats = [
            quantiser.format for quantiser in (self.layer.product, self.layer.accumulator) if quantiser
        ]
        return max(fmt.fraction_bits for fmt in (self.layer.bias_q, *formats))

    def _affine_part(self) -> tuple[Array, Array, Array]:
        ones = np.ones((len(self.bias), 1), object)
        return ones, 0 * ones, np.array([self.accumulator.bound], object)

    def _weighted(self, codes: Array) -> Array:
        sums: Array = self._weights * self.accumulator.sums(codes).astype(self.dtype)
        return sums

    def lattice(self, neuron: int) -> tuple[int, int]:
        return self.accumulator.lattice(neuron)


class DistanceModel(DenseModel):
    """A distance layer, as a dense layer with one more operand.

    Since (x - w)**2 is x**2 - 2wx + w**2, that operand is the sum of the inputs' squares. `square_scales`
    brings the square of each input's code to a common step.
    """

    def _set_sums(self, input_formats: Sequence[Format]) -> Array:
        layer = self.layer
        centre_bits = layer.weight_q.fraction_bits
        bits = max(centre_bits, *(fmt.fraction_bits for fmt in input_formats))
        scales = np.array([1 << bits - fmt.fraction_bits for fmt in input_formats], object)
        self.sum_bits = max(2 * bits, layer.bias_q.fraction_bits)
        unit = 1 << self.sum_bits - 2 * bits
        centres = layer.weight_codes.astype(object) << bits - centre_bits
        self.weights = unit * np.hstack([-2 * centres * scales, np.ones((len(centres), 1), object)])
        self.bias = layer.bias_codes.astype(object) << self.sum_bits - layer.bias_q.fraction_bits
        self.bias += unit * (centres * centres).sum(axis=1)
        self.square_scales = scales * scales
        reach = _max_magnitudes(input_formats)
        return np.array([*reach, self.square_scales @ (reach * reach)], object)

    def operands(self, codes: Array) -> Array:
        return np.vstack([codes, self.square_scales.astype(codes.dtype) @ (codes * codes)])


class ProductsModel:
    """A products layer. Each product has at most 32 bits, so int64 holds it."""

    def __init__(self, layer: Products) -> None:
        # Shorter terms are filled up with the row after the inputs, which holds ones.
        self._factors = np.array(list(zip_longest(*layer.terms, fillvalue=-1)))

    def __call__(self, codes: Array) -> Array:
        rows = np.vstack([codes.astype(np.int64), np.ones(codes.shape[1], np.int64)])
        products: Array = reduce(np.multiply, (rows[indices] for indices in self._factors))
        return products


class WinnerModel:
    """A winner layer: the argmax or argmin of the inputs' values. The first of equals wins."""

    def __init__(self, layer: Winner, input_formats: Sequence[Format]) -> None:
        self._layer = layer
        self._steps = _column([fmt.step for fmt in input_formats])
        self._same_steps = len(np.unique(self._steps)) == 1

    def __call__(self, codes: Array) -> Array:
        values = codes if self._same_steps else codes.astype(float) * self._steps
        winners: Array = (values.argmin(axis=0) if self._layer.lowest else values.argmax(axis=0))[None]
        if self._layer.one_hot:
            winners = (winners == _column(range(len(codes)))).astype(np.int8)
        return np.vstack([winners, codes.astype(np.int64)]) if self._layer.scores else winners


class FilterModel(DenseModel):
    """A convolution or a scale, as a dense layer on each patch of the input (im2col).

    `DenseModel`'s attributes are those of one position, with a neuron per filter and `input_format` for all
    of its inputs.

    Attributes
    ----------
    patches : ndarray of int, shape (groups, weights per filter, positions)
        The index of the input that each weight meets. The index after the last input is the padding.
    """

    def __init__(self, layer: Filters, operand: TensorType) -> None:
        geometry = layer.geometry(operand.shape)
        self.input_format = common_format(operand.formats)
        super().__init__(layer, [self.input_format] * len(layer.weights[0]))
        self._scales = _scales_to(self.input_format.fraction_bits, operand.formats)
        self._padding = int(self.input_format.codes(layer.padding_value))
        groups = layer.group_count
        by_group = window_indices(geometry).reshape(
            math.prod(geometry.positions), -1, groups, geometry.channels // groups
        )
        self.patches = by_group.transpose(2, 1, 3, 0).reshape(groups, len(layer.weights[0]), -1)

    def _weighted(self, codes: Array) -> Array:
        groups = len(self.patches)
        sums: Array = self._weights.reshape(groups, -1, self._weights.shape[1]) @ codes
        return sums.reshape(len(self._weights), -1)

    def __call__(self, codes: Array) -> Array:
        aligned = codes if self._scales is None else codes.astype(np.int64) * self._scales
        padded = np.full((len(codes) + 1, codes.shape[1]), self._padding, self.dtype)
        padded[:-1] = aligned.astype(np.int64) if self.dtype is object else aligned
        groups, taps, positions = self.patches.shape
        outputs = super().__call__(padded[self.patches].reshape(groups, taps, -1))
        by_position = outputs.reshape(len(self._weights), positions, -1).swapaxes(0, 1)
        return by_position.reshape(positions * len(self._weights), -1)


class MaxPoolModel:
    """A max-pooling layer.

    Attributes
    ----------
    windows : ndarray of int
        For each output, a row of the indices of the inputs in its window. Padding repeats one of them.
    scales : ndarray of int
        For each of those, what its code is multiplied by to have the output's step.
    """

    def __init__(self, layer: MaxPool, operand: TensorType, output: TensorType) -> None:
        windows = window_indices(layer.geometry(operand.shape)).swapaxes(1, 2).reshape(output.size, -1)
        self.windows = np.where(windows == operand.size, windows.min(axis=1, keepdims=True), windows)
        input_bits = np.array([fmt.fraction_bits for fmt in operand.formats])
        output_bits = _column([fmt.fraction_bits for fmt in output.formats])
        self.scales = 1 << (output_bits - input_bits[self.windows])
        self._same_steps = (self.scales == 1).all()

    def __call__(self, codes: Array) -> Array:
        values = codes[self.windows]
        if not self._same_steps:
            values = values.astype(np.int64) * self.scales[..., None]
        maxima: Array = values.max(axis=1)
        return maxima


class AveragePoolModel:
    """An average-pooling layer, by integer division.

    Attributes
    ----------
    windows : ndarray of int
        For each output, a row of the indices of its inputs. The index after the last input is the padding.
    """

    def __init__(self, layer: AveragePool, operand: TensorType, output: TensorType) -> None:
        self.windows = window_indices(layer.geometry(operand.shape)).swapaxes(1, 2).reshape(output.size, -1)
        common = common_format(operand.formats)
        self._scales = _scales_to(common.fraction_bits, operand.formats)
        # The mean, in output steps, is the sum times `gain` over `divisor`.
        shifts = _column([fmt.fraction_bits - common.fraction_bits for fmt in output.formats]).astype(object)
        gain = 1 << np.maximum(shifts, 0)
        divisor = self.windows.shape[1] << np.maximum(-shifts, 0)
        bound = 4 * (self.windows.shape[1] << common.width) * gain.max() + 2 * divisor.max()
        self._dtype = np.int64 if bound < 2**63 else object
        self._gain = gain.astype(self._dtype)
        self._divisor = divisor.astype(self._dtype)
        self._low, self._high = code_limits(output.formats)[..., None]

    def __call__(self, codes: Array) -> Array:
        padded = np.pad(codes.astype(np.int64), ((0, 1), (0, 0)))
        if self._scales is not None:
            padded[:-1] *= self._scales
        sums = padded[self.windows].sum(axis=1).astype(self._dtype)
        means: Array = (2 * self._gain * sums + self._divisor) // (2 * self._divisor)
        return means.clip(self._low, self._high).astype(np.int64)


def window_indices(geometry: Geometry) -> NDArray[np.intp]:
    """By position, tap and channel, the index of each input under a kernel. For padding, it is the size."""
    size = math.prod(geometry.shape)
    axes = geometry.axes
    ends = [*((axis.before, axis.after) for axis in axes), (0, 0)]
    padded = np.pad(np.arange(size).reshape(geometry.shape), ends, constant_values=size)
    views = sliding_window_view(padded, (*(axis.span for axis in axes), geometry.channels))
    strides = (slice(None, None, axis.stride) for axis in axes)
    dilations = (slice(None, None, axis.dilation) for axis in axes)
    chosen: tuple[slice | int, ...] = *strides, 0, *dilations
    return views[chosen].reshape(math.prod(geometry.positions), -1, geometry.channels)


def _scales_to(fraction_bits: int, formats: Sequence[Format]) -> Array | None:
    """A column of what each code is multiplied by to have `fraction_bits`, unless all have them already."""
    scales = _column([1 << fraction_bits - fmt.fraction_bits for fmt in formats])
    return scales if (scales != 1).any() else None


class AddModel:
    """An add layer. Multiplied by the column `scales`, each input's code has its gain and its sum's step."""

    def __init__(self, layer: Add, input_formats: Sequence[Format], output_formats: Sequence[Format]) -> None:
        pairs = zip(input_formats, [*output_formats] * 2, strict=True)
        ratios = _column([fmt.step / output.step for fmt, output in pairs])
        self.scales = (ratios * np.repeat(layer.gains, len(output_formats))[:, None]).astype(np.int64)

    def __call__(self, codes: Array) -> Array:
        first, second = np.split(codes.astype(np.int64) * self.scales, 2)
        sums: Array = first + second
        return sums


@singledispatch
def layer_model(layer: Layer, network: Network, index: int) -> LayerModel:
    """The model of `layer`, which is layer `index` of `network`. Every kind of layer registers one."""
    raise NotImplementedError(f"no model is registered for a {layer.kind} layer")


@layer_model.register
def _dense_model(layer: Dense, network: Network, index: int) -> LayerModel:
    model = DenseModel if layer.has_exact_sum else AccumulatingModel
    return model(layer, network.operand_formats(index))


@layer_model.register
def _distance_model(layer: Distance, network: Network, index: int) -> LayerModel:
    return DistanceModel(layer, network.operand_formats(index))


@layer_model.register
def _products_model(layer: Products, network: Network, index: int) -> LayerModel:
    return ProductsModel(layer)


@layer_model.register
def _winner_model(layer: Winner, network: Network, index: int) -> LayerModel:
    return WinnerModel(layer, network.operand_formats(index))


@layer_model.register
def _max_pool_model(layer: MaxPool, network: Network, index: int) -> LayerModel:
    return MaxPoolModel(layer, network.operands(index)[0], network.tensors[index + 1])


@layer_model.register
def _average_pool_model(layer: AveragePool, network: Network, index: int) -> LayerModel:
    return AveragePoolModel(layer, network.operands(index)[0], network.tensors[index + 1])


@layer_model.register
def _filter_model(layer: Conv | Scale, network: Network, index: int) -> LayerModel:
    return FilterModel(layer, network.operands(index)[0])


@layer_model.register
def _add_model(layer: Add, network: Network, index: int) -> LayerModel:
    return AddModel(layer, network.operand_formats(index), network.formats[index + 1])


@layer_model.register
def _recurrent_model(layer: Recurrent, network: Network, index: int) -> LayerModel:
    return RecurrentModel(layer, network.operand_formats(index), DenseModel)


@layer_model.register
def _spiking_model(layer: Spiking, network: Network, index: int) -> LayerModel:
    return SpikingModel(layer, network.operand_formats(index))


@layer_model.register
def _feedback_model(layer: Feedback, network: Network, index: int) -> LayerModel:
    return FeedbackModel(network.tensors[index + 1].size)


@layer_model.register
def _window_model(layer: Window, network: Network, index: int) -> LayerModel:
    return WindowModel(layer, network.tensors[index].size)


@layer_model.register
def _repeat_model(layer: Repeat, network: Network, index: int) -> LayerModel:
    return RepeatModel(layer)


def _max_magnitudes(formats: Sequence[Format]) -> Array:
    return np.array([max(-fmt.min_code, fmt.max_code) for fmt in formats], object)


def _column(values: Sequence[float]) -> Array:
    return np.array(values)[:, None]
