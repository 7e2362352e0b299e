"""Rounding a recurrent model's float layers to `Dense`, `Products`, `Feedback` and `Readout` layers.

A dense layer has one activation, but a cell's layers mix sigmoids, tanhs and copies. Such a layer gets one
`Table` that holds those functions side by side, and each neuron's bias moves its sums to its own function.
The sums are bounded by interval arithmetic over the formats, so none can reach another function.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from hwnn.convert.recurrent.steps import NeuronLayer, Pooling, ProductLayer, StepBlock, pooled
from hwnn.convert.rounding import knots
from hwnn.convert.source import LINEAR, SIGMOID, TANH, Box, SourceActivation
from hwnn.convert.thresholds import representable
from hwnn.limits import MAX_FORMAT_BITS
from hwnn.spec import (
    Activation,
    Dense,
    Feedback,
    Format,
    Layer,
    Linear,
    Products,
    Readout,
    Sigmoid,
    Table,
    Tanh,
)
from hwnn.spec.formats import code_limits, name_formats
from hwnn.spec.structure import TensorType
from hwnn.train.arrays import Reals
from hwnn.train.error_compensation import CalibrationData

# Two values of this width have a product that a format can hold.
MAX_BITS = MAX_FORMAT_BITS // 2
# Values may pass those of the calibration by this factor before they clamp.
_HEADROOM = 1.25
# Beyond this sum, a sigmoid or a tanh is flat to `MAX_BITS`.
_SATURATION = 16
_MAX_GRID_BITS = 10
_CALIBRATION_ROWS = 8192
_WHOLE = Format(True, MAX_FORMAT_BITS, 0)


class RecurrentPrecision(NamedTuple):
    """Something with a number of bits: a block's weights, its sigmoids and tanhs, or its other values."""

    kind: Literal["inputs", "weights", "curves", "values"]
    block: int = 0


class _Statistics(NamedTuple):
    """A layer's `inputs` on the calibration sequences, each output's peak, and their least `spread`."""

    inputs: CalibrationData
    peaks: Reals
    spread: float


class ChainQuantiser:
    """Builds the layers for any precisions.

    Parameters
    ----------
    blocks : sequence of Block
        The last is the head, which follows the `pooling` of `steps` vectors.
    typical : array of (sequences, steps, inputs)
        The sequences on which rounding errors are compensated.
    extremes : sequence of such arrays
        Formats cover the values on these too.
    """

    def __init__(
        self,
        blocks: Sequence[StepBlock],
        pooling: Pooling | None,
        steps: int,
        typical: Reals,
        extremes: Sequence[Reals],
    ) -> None:
        self._blocks = blocks
        self._pooling = pooling
        self._steps = steps
        self._statistics = []
        for usual, *unusual in zip(*map(self._traces, [typical, *extremes]), strict=True):
            own = []
            for inputs, *outputs in zip(usual, usual[1:], *(each[1:] for each in unusual), strict=False):
                rows = inputs[np.linspace(0, len(inputs) - 1, min(len(inputs), _CALIBRATION_ROWS), dtype=int)]
                peaks = np.abs(np.vstack(outputs)).max(axis=0)
                spreads = np.ptp(outputs[0], axis=0)
                spread = float(spreads[spreads > 0].min()) if spreads.any() else 1
                own.append(_Statistics(CalibrationData(rows, (_WHOLE,) * rows.shape[1]), peaks, spread))
            self._statistics.append(own)

    def _traces(self, sequences: Reals) -> list[list[Reals]]:
        """For each block, return its inputs and each layer's outputs, with a row per step."""
        traces = []
        for block in self._blocks:
            if block is self._blocks[-1]:
                sequences = pooled(sequences, self._pooling)[:, None]
            kept: list[list[Reals]] = []
            sequences = block.run(sequences, kept)
            traces.append([np.vstack(steps) for steps in zip(*kept, strict=True)])
        return traces

    def layers(self, formats: tuple[Format, ...], bits: Mapping[RecurrentPrecision, int]) -> list[Layer]:
        """Return the layers, which take `formats`. Only the `bits` that affect them are looked up."""
        layers: list[Layer] = []
        for index, block in enumerate(self._blocks):
            if self._pooling and block is self._blocks[-1]:
                layers.append(Readout(self._steps, "potential" if self._pooling == "last" else "count"))
                formats = layers[-1].output_type(TensorType.vector(formats)).formats
            if block.state_size:
                layers.append(Feedback(source=len(layers) + len(block.layers)))
                formats += self._state_formats(index, bits)
            for position, layer in enumerate(block.layers):
                if isinstance(layer, ProductLayer):
                    pairs = zip(layer.first.tolist(), layer.second.tolist(), strict=True)
                    layers.append(Products(tuple((a,) if b < 0 else (a, b) for a, b in pairs)))
                else:
                    layers.append(self._dense(layer, index, position, formats, bits))
                formats = layers[-1].output_type(TensorType.vector(formats)).formats
        return layers

    def _state_formats(self, index: int, bits: Mapping[RecurrentPrecision, int]) -> tuple[Format, ...]:
        last: Any = self._blocks[index].layers[-1]
        return tuple(_own_formats(last, self._statistics[index][-1].peaks, index, bits))

    def _dense(
        self,
        layer: NeuronLayer,
        index: int,
        position: int,
        formats: Sequence[Format],
        bits: Mapping[Any, int],
    ) -> Dense:
        block = self._blocks[index]
        inputs, peaks, spread = self._statistics[index][position]
        is_last = position == len(block.layers) - 1
        is_answer = is_last and block is self._blocks[-1]
        # Inputs and states lie within about 1, but a head may have weights of any size.
        unit = 0 if block.state_size else min(_exponent(np.abs(layer.weights).max()), 0)
        fraction_bits = bits[RecurrentPrecision("weights", index)] - unit
        integer_bits = min(max(_exponent(np.abs(layer.weights).max()), 0) + 2, MAX_FORMAT_BITS - 1)
        weight_format = Format(True, integer_bits, min(fraction_bits, MAX_FORMAT_BITS - integer_bits))
        weights = inputs.rounded(layer.weights, weight_format)
        outputs = _own_formats(layer, peaks, index, bits)
        step = min(fmt.step for fmt in outputs) / 2
        if is_answer:
            step = 2.0 ** (_exponent(spread) - bits[RecurrentPrecision("values", index)] - 1)
        bias = np.rint((layer.bias + inputs.mean @ (layer.weights - weights)) / step) * step

        ends = (code_limits(formats) * [fmt.step for fmt in formats])[:, :, None] * weights
        sums = Box(ends.min(axis=0).sum(axis=0) + bias, ends.max(axis=0).sum(axis=0) + bias)
        if is_answer:  # Scores must not clamp into a tie.
            integer_bits = _exponent(np.abs(sums).max() + 2 * step) + 1
            fraction_bits = min(-_exponent(step), MAX_FORMAT_BITS - integer_bits)
            outputs = [Format(True, integer_bits, max(fraction_bits, 1 - integer_bits))] * len(outputs)
        elif not is_last:
            outputs = _narrowed(layer, outputs, formats, sums)
        activation, offsets = _activation(layer, sums, outputs)
        rows: Any = weights.T
        biases: Any = representable(bias + offsets)
        return Dense(rows, activation, biases, name_formats(outputs))


def _own_formats(
    layer: NeuronLayer, peaks: Reals, block: int, bits: Mapping[RecurrentPrecision, int]
) -> list[Format]:
    """Return each neuron's format, from its function and its `peaks`."""
    formats = []
    for part, function in layer.parts:
        count = part.stop - part.start
        if function in (SIGMOID, TANH):
            signed = function is TANH
            formats += [
                Format(signed, int(signed), bits[RecurrentPrecision("curves", block)] - signed)
            ] * count
            continue
        signed = function.clip is None or function.clip[0] < 0
        # Products of gates and tanhs cannot pass 1, and so need no headroom.
        magnitudes = [0 if peak <= 1 else _exponent(peak * _HEADROOM) for peak in peaks[part]]
        precision = bits[RecurrentPrecision("values", block)] - min(_exponent(peaks[part].max() or 1), 0)
        for magnitude in magnitudes:
            integer_bits = magnitude + signed
            formats.append(Format(signed, integer_bits, min(precision, MAX_BITS - integer_bits)))
    return formats


def _narrowed(layer: NeuronLayer, outputs: list[Format], inputs: Sequence[Format], sums: Box) -> list[Format]:
    """Return `outputs`, but a copy keeps its input's format unless that is wider."""
    narrowed = list(outputs)
    copies = layer.copies
    for part, function in layer.parts:
        for neuron in range(part.start, part.stop) if function is LINEAR else ():
            source = inputs[int(layer.weights[:, neuron].argmax())]
            own = outputs[neuron]
            if sums.low[neuron] >= 0 and own.width > 1:
                narrowed[neuron] = Format(False, own.integer_bits - 1, own.fraction_bits)
            if copies[neuron] and source.width <= own.width:
                narrowed[neuron] = source
    return narrowed


def _activation(layer: NeuronLayer, sums: Box, outputs: Sequence[Format]) -> tuple[Activation, Reals]:
    """Return a layer's one activation, and what to add to each neuron's bias."""
    offsets = np.zeros(len(outputs))
    neurons: dict[SourceActivation, list[int]] = {}
    for part, function in layer.parts:
        neurons.setdefault(function, []).extend(range(part.start, part.stop))
    if len(neurons) == 1:
        (function,) = neurons
        if function is LINEAR or function.relu:
            return function.relu or Linear(), offsets
        if function in (SIGMOID, TANH):
            return Sigmoid(4 * outputs[0].step) if function is SIGMOID else Tanh(outputs[0].step), offsets

    # Each function has an interval of one length, a power of two, so a sum's upper bits choose among them.
    reach = 2.0 ** _exponent(max(np.abs(sums).max(), _SATURATION))
    points: list[float] = []
    values: list[float] = []
    for index, (function, own) in enumerate(neurons.items()):
        offsets[own] = 4 * reach * index
        own_points, own_values = _segments(function, reach, min(outputs[neuron].step for neuron in own))
        points += (own_points + offsets[own[0]]).tolist()
        values += own_values.tolist()
    return Table(tuple(points), tuple(values)), offsets


def _segments(function: SourceActivation, reach: float, step: float) -> tuple[Reals, Reals]:
    """Return the points and values of straight segments that follow `function` from -`reach` to `reach`."""
    if function is LINEAR:
        return np.array([-reach, reach]), np.array([-reach, reach])
    end = _SATURATION if function.saturates else reach
    grid = np.linspace(-end, end, 2**_MAX_GRID_BITS + 1)
    points = grid[[*knots(function(grid), 0, len(grid) - 1, step / 2), -1]]
    points = np.union1d(points, [-reach, reach])
    return points, np.rint(function(points) / step * 2) * step / 2


def _exponent(magnitude: Any) -> int:
    """Return the smallest n, from -19 up, for which `2**n` is above `magnitude`."""
    return math.frexp(max(float(magnitude), 2.0**-20))[1]
