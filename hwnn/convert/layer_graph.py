"""The layers of a network that is being assembled, and the calibration codes that pass between them.

Stages are rounded to dense layers. For a feature map, such a layer describes one position, and is turned
into a `Conv` or a `Scale` here.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec.structs import fields, replace

from hwnn.convert.map_stages import Gathering
from hwnn.convert.thresholds import representable
from hwnn.errors import HwnnError
from hwnn.limits import MAX_FORMAT_BITS
from hwnn.model import Model
from hwnn.spec import Add, AveragePool, Conv, Dense, Format, Layer, Linear, MaxPool, Network, Products, Scale
from hwnn.spec.formats import common_format, name_formats
from hwnn.spec.layers import Neurons
from hwnn.spec.structure import NETWORK_INPUT, TensorType
from hwnn.train.arrays import Indices, Reals
from hwnn.train.error_compensation import CalibrationData
from hwnn.train.quantise import covering_format

# An addition's gains may always have this many bits, which an 8-bit multiplier takes.
_MIN_GAIN_BITS = 7
# Concatenated values are rounded to this width, as each addition widens their formats by a bit.
_MAX_CONCAT_BITS = 24


class Tensor(NamedTuple):
    """The output of a `layer`, by its index. The source model's value is `gain * value + shift`.

    The gain and the shift are one number, or one per channel, or for a vector one per element.
    """

    layer: int | Literal["input"]
    data: CalibrationData
    shape: tuple[int, ...]
    gain: Any = 1
    shift: Any = 0

    @property
    def format(self) -> Format:
        """The format of a feature map, which all its elements share."""
        return self.data.formats[0]

    def per_channel(self, values: Any) -> Reals:
        """Return a gain or a shift with one value per channel."""
        return np.resize(np.asarray(values, float), self.shape[-1])

    def per_element(self, values: Any) -> Any:
        """Return a gain or a shift that suits the tensor as a vector."""
        return np.resize(values, len(self.data.formats)) if np.ndim(values) else values

    def sampled(self, gathering: Gathering, samples: Indices | slice) -> CalibrationData:
        """Return what a `gathering` takes at some `samples` among the positions of all rows."""
        step = self.format.step
        gathered = gathering(self.data.codes * step)
        codes = np.rint(gathered.reshape(-1, gathered.shape[-1])[samples] / step)
        return CalibrationData(codes, (self.format,) * codes.shape[1])


class LayerGraph:
    """Collects `layers`. Each method that adds some returns the tensor that the last one gives."""

    def __init__(self) -> None:
        self.layers: list[Layer] = []

    def add(self, layer: Layer, operand: Tensor, *, is_last: bool = False) -> Tensor:
        """Add a layer with one operand. The last layer is not run on the calibration rows."""
        is_next = operand.layer == (len(self.layers) - 1 if self.layers else NETWORK_INPUT)
        self.layers.append(layer if is_next else replace(layer, inputs=[operand.layer]))
        if is_last:
            return operand
        formats = operand.data.formats
        part = Network("part", len(formats), name_formats(formats), (layer,), input_shape=operand.shape)
        data = CalibrationData(Model(part)(operand.data.codes), part.output_formats)
        return Tensor(len(self.layers) - 1, data, part.tensors[-1].shape)

    def add_sum(self, first: Tensor, second: Tensor, gains: tuple[float, float], bits: int) -> Tensor:
        """Add two feature maps times `gains`. Their ratio becomes a fraction, exact to about `bits`."""
        terms = [self.with_one_gain(term, bits) for term in (first, second)]
        first, second = terms
        factors = np.multiply(gains, [term.per_channel(term.gain)[0] for term in terms])
        largest = np.abs(factors).max()
        spare_bits = MAX_FORMAT_BITS - common_format(term.format for term in terms).width - 2
        ratio = np.abs(factors).min() / largest
        limit = 2 ** min(max(bits // 2, _MIN_GAIN_BITS), max(spare_bits, 0))
        fraction = max(Fraction(ratio).limit_denominator(max(limit - 1, 1)), Fraction(1, limit))
        magnitudes = np.where(np.abs(factors) == largest, fraction.denominator, fraction.numerator)
        layer = Add(inputs=(first.layer, second.layer), gains=tuple(np.sign(factors) * magnitudes))
        self.layers.append(layer)

        (output,) = layer.output_type(*(TensorType.vector([term.format]) for term in terms)).formats
        total = np.tensordot(layer.gains, [term.data.codes * term.format.step for term in terms], 1)
        data = CalibrationData(total / output.step, (output,) * total.shape[1])
        shift = np.dot(gains, [term.per_channel(term.shift) for term in terms])
        return Tensor(len(self.layers) - 1, data, first.shape, largest / fraction.denominator, shift)

    def add_concat(self, parts: Sequence[Tensor], places: Sequence[Indices]) -> Tensor:
        """Put each vector's elements at its `places` in a longer one, by padding with zeros and adding."""
        order = np.argsort(np.concatenate(places))
        formats = [_at_most(_MAX_CONCAT_BITS, stored) for part in parts for stored in part.data.formats]
        formats = [formats[index] for index in order]
        zeros = [Format(False, 1 - stored.fraction_bits, stored.fraction_bits) for stored in formats]
        padded = []
        for part, indices in zip(parts, places, strict=True):
            weights: Any = np.eye(len(order))[:, indices]
            outputs = [formats[index] if index in indices else zero for index, zero in enumerate(zeros)]
            padded.append(self.add(Dense(weights, Linear(), output_format=name_formats(outputs)), part))

        total, *others = padded
        for other in others:
            layer = Add(inputs=(total.layer, other.layer))
            self.layers.append(layer)
            sums = layer.output_type(*(TensorType.vector(term.data.formats) for term in (total, other)))
            data = CalibrationData(np.add(total.data.codes, other.data.codes, dtype=np.int64), sums.formats)
            total = Tensor(len(self.layers) - 1, data, sums.shape)
        gain = np.concatenate([part.per_channel(part.gain) for part in parts])
        shift = np.concatenate([part.per_channel(part.shift) for part in parts])
        return total._replace(gain=gain[order], shift=shift[order])

    def add_squares(self, operand: Tensor) -> Tensor:
        """Square each element of a vector that has no shift."""
        terms = tuple((index, index) for index in range(len(operand.data.formats)))
        return self.add(Products(terms), operand)._replace(gain=np.square(operand.gain))

    def with_one_gain(self, operand: Tensor, bits: int) -> Tensor:
        """Give a feature map's channels one positive gain, by weights of `bits` if that takes a layer."""
        gains = operand.per_channel(operand.gain)
        largest = np.abs(gains).max()
        if np.allclose(gains, largest, rtol=1e-9, atol=0):
            return operand
        weights: Any = np.rint(gains / largest * 2**bits) / 2**bits
        stored = operand.format
        output = covering_format(weights[None], np.zeros(1), [stored], stored.step / 2)
        scaled = self.add(Scale(weights, Linear(), None, str(output)), operand)
        return scaled._replace(gain=largest, shift=operand.shift)

    def add_pool(self, gathering: Gathering, operand: Tensor, extra_bits: int) -> Tensor:
        """Add a pool. A mean gets up to `extra_bits` more fraction bits than its inputs have."""
        axes = gathering.geometry.axes
        window: dict[str, Any] = {"size": "global"}
        if any(axis.kernel != axis.extent or axis.is_padded for axis in axes):
            window = {"size": [axis.kernel for axis in axes], **_path(gathering, "stride")}
        if gathering.operation == "max":
            layer: Layer = MaxPool(**window)
        else:
            stored = operand.format
            if gathering.taps.bit_count() == 1:
                extra_bits = min(extra_bits, gathering.taps.bit_length() - 1)
            extra_bits = min(extra_bits, MAX_FORMAT_BITS - stored.width)
            output = Format(stored.signed, stored.integer_bits, stored.fraction_bits + extra_bits)
            layer = AveragePool(**window, output_format=str(output) if extra_bits else None)
        return self.add(layer, operand)._replace(gain=operand.gain, shift=operand.shift)

    def add_offsets(self, offsets: Reals, operand: Tensor, extra_bits: int) -> Tensor:
        """Subtract an offset from each channel, to a precision of `extra_bits` beyond the input's step."""
        stored = operand.format
        step = stored.step / 2**extra_bits
        bias = representable(np.rint(-offsets / step) * step)
        output = covering_format(np.ones((1, len(bias))), bias, [stored], step)
        moved = self.add(Scale(np.ones(len(bias)), Linear(), bias, str(output)), operand)  # type: ignore[arg-type]
        gain = operand.per_channel(operand.gain)
        return moved._replace(gain=gain, shift=operand.per_channel(operand.shift) - gain * bias)

    def share_scale_formats(self) -> None:
        """Give the layers that requantise wide sums the same formats, so that they can share their logic."""
        indices = [
            index
            for index, layer in enumerate(self.layers)
            if isinstance(layer, Scale) and np.abs(layer.weights).max() < 1
        ]
        scales: list[Any] = [self.layers[index] for index in indices]
        if not scales:
            return
        try:
            weight_format = common_format(layer.weight_q for layer in scales)
            bias_format = common_format(layer.bias_q for layer in scales)
        except HwnnError:  # No one format holds them all.
            return
        for index, layer in zip(indices, scales, strict=True):
            self.layers[index] = replace(
                layer, weight_format=str(weight_format), bias_format=str(bias_format)
            )


def _at_most(width: int, stored: Format) -> Format:
    """Return a format without the fraction bits that make it wider than `width`."""
    return Format(stored.signed, stored.integer_bits, min(stored.fraction_bits, width - stored.integer_bits))


def as_scale(layer: Dense) -> Scale:
    """Return the `Scale` that does what a dense layer with diagonal weights does."""
    return Scale(np.diag(np.array(layer.weights)), **_neuron_fields(layer))  # type: ignore[arg-type]


def as_conv(layer: Dense, gathering: Gathering) -> Conv:
    """Return the `Conv` that applies a dense layer to each patch."""
    filters = len(layer.weights)
    axes = gathering.geometry.axes
    return Conv(
        np.array(layer.weights)[gathering.connections(filters)].reshape(filters, -1),  # type: ignore[arg-type]
        kernel=tuple(axis.kernel for axis in axes),
        groups=gathering.groups,
        pad_value=gathering.padding,
        **_path(gathering, "stride", "dilation"),
        **_neuron_fields(layer),
    )


def _neuron_fields(layer: Dense) -> dict[str, Any]:
    names = {field.name for field in fields(Neurons)} - {"weights", "weight_format", "inputs"}
    return {name: getattr(layer, name) for name in names}


def _path(gathering: Gathering, *names: str) -> dict[str, Any]:
    """Return a layer's padding and other named settings. One number stands for all axes if it can."""
    axes = gathering.geometry.axes
    settings: dict[str, Any] = {"padding": [(axis.before, axis.after) for axis in axes]}
    for name in names:
        values = [getattr(axis, name) for axis in axes]
        settings[name] = values[0] if len(set(values)) == 1 else values
    return settings
