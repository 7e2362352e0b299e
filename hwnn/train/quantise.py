"""Quantisation: choosing fixed-point formats for a float network, and turning the result into layers.

The helpers at the end build and run layers before there is a whole network. Importing and on-chip learning
use them too.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from hwnn.data import Field
from hwnn.limits import MAX_FORMAT_BITS
from hwnn.model import Model, encode_fields, to_values
from hwnn.spec import (
    Activation,
    Column,
    Dense,
    Format,
    Layer,
    Linear,
    Network,
    Relu,
    Sigmoid,
    Tanh,
    Winner,
    code_limits,
)
from hwnn.spec.formats import name_formats
from hwnn.train.arrays import Floats, Reals
from hwnn.train.dataset import Dataset
from hwnn.train.mlp import LayerFormats, Mlp, rounded

# A format may have up to this many fewer integer bits than its largest value needs.
_MAX_CLAMPED_BITS = 3

BIT = Format(False, 1, 0)


class Widths(NamedTuple):
    """The number of bits in each input, each weight, and each hidden neuron's output."""

    inputs: int
    weights: int
    hidden: int


NARROWEST = Widths(1, 2, 2)


class InputScaling(Protocol):
    """What `quantised` needs to know of a network's inputs. `Scaling` describes the two methods."""

    def formats(self, bits: int) -> list[Format]: ...

    def gains(self, bits: int) -> Floats: ...


def quantised(
    source: Mlp, scaling: InputScaling, widths: Widths, samples: Floats, small_layer_bits: int = 0
) -> Mlp:
    """Return a copy of `source` that rounds to `widths`, in formats calibrated on the inputs `samples`.

    The copy takes inputs from `scaling.rounded`. A layer with under a quarter of the largest one's weights
    saves little by being narrow, so its weights keep at least `small_layer_bits`.
    """
    gains = scaling.gains(widths.inputs)
    net = Mlp(source.sizes, source.activation, source.centre * gains)
    net.parameters[:] = source.parameters
    net.weights[0] /= gains[:, None]
    input_step = min(stored.step for stored in scaling.formats(widths.inputs))
    net.formats = calibrated(net, source.hidden_outputs(samples), input_step, widths, small_layer_bits)
    return net


def calibrated(
    net: Mlp, hidden_outputs: Sequence[Floats], input_step: float, widths: Widths, small_layer_bits: int = 0
) -> list[LayerFormats]:
    """Return formats of `widths` for the weights of `net`, and for these samples of its `hidden_outputs`."""
    largest = max(weights.size for weights in net.weights)
    weight_formats = []
    for weights in net.weights:
        bits = max(widths.weights, small_layer_bits) if weights.size < largest / 4 else widths.weights
        weight_formats.append(best_format(weights, bits, signed=True))

    formats = []
    for weight_format, outputs in zip(weight_formats[:-1], hidden_outputs, strict=True):
        output, grid = _hidden_format(net.activation, outputs, widths.hidden)
        bias_step = max(input_step * weight_format.step, (grid or output.step) / 4)
        formats.append(LayerFormats(weight_format, bias_step, output, grid))
        input_step = output.step
    bias_step = max(input_step * weight_formats[-1].step, 2.0 ** -(widths.hidden + 2))
    return [*formats, LayerFormats(weight_formats[-1], bias_step, None)]


def _hidden_format(activation: str, outputs: Floats, width: int) -> tuple[Format, float | None]:
    """Return a hidden layer's output format, and the grid of its lookup table if it has one."""
    if activation == "relu":
        return best_format(outputs, width, signed=False), None
    # The grid adds an error of at most half a step, and rounding adds the other half.
    if activation == "sigmoid":
        output = Format(False, 0, width)
        return output, 4 * output.step
    output = Format(True, 1, width - 1)
    return output, output.step


def best_format(values: Floats, width: int, *, signed: bool) -> Format:
    """Return the format of `width` bits with the least squared error. It may clamp the largest `values`."""
    _, needed = math.frexp(max(float(np.abs(values).max()), 2.0**-4))
    if signed:
        needed += 1
    integer_bits = range(needed, needed - _MAX_CLAMPED_BITS - 1, -1)
    choices = [Format(signed, bits, width - bits) for bits in integer_bits]
    return min(choices, key=lambda choice: float(np.square(rounded(values, choice) - values).sum()))


def covering_format(weights: Reals, bias: Reals, input_formats: Sequence[Format], step: float) -> Format:
    """Return a format that holds a layer's sums for all inputs, so that scores never clamp into a tie.

    `weights` has one column per neuron. The format has this `step`, unless it would then be too wide.
    """
    ends = to_values(code_limits(input_formats), input_formats)
    products = ends[:, :, None] * weights
    lowest = products.min(axis=0).sum(axis=0) + bias
    highest = products.max(axis=0).sum(axis=0) + bias
    integer_bits = math.frexp(max(-lowest.min(), highest.max(), step) + step)[1] + 1
    return Format(True, integer_bits, min(-round(math.log2(step)), MAX_FORMAT_BITS - integer_bits))


def as_network(net: Mlp, dataset: Dataset, name: str, input_bits: int) -> Network:
    """Return a `quantised` network as a `Network` that takes raw rows. A classifier ends in a `Winner`."""
    layers = as_layers(net, dataset.scaling.formats(input_bits))
    return dataset.network(name, [*layers, Winner()] if dataset.classes else layers, input_bits)


def as_layers(net: Mlp, input_formats: Sequence[Format]) -> list[Dense]:
    """Return the layers of a `quantised` network, without the neurons that do not affect its outputs."""
    parameters = [net.layer(index) for index in range(net.depth)]
    matrices = [weights.astype(float) for weights, _ in parameters]
    biases = [bias.astype(float) for _, bias in parameters]
    for index in reversed(range(net.depth - 1)):
        used = np.asarray(matrices[index + 1].any(axis=1))
        if net.activation == "relu":
            used &= matrices[index].any(axis=0) | (biases[index] > 0)
        if not used.any():
            used[0] = True
        matrices[index] = matrices[index][:, used]
        biases[index] = biases[index][used]
        matrices[index + 1] = matrices[index + 1][used]

    layers = []
    for weights, bias, formats in zip(matrices, biases, net.formats or (), strict=True):
        activation: Activation
        if formats.output is None:
            activation = Linear()
        elif net.activation == "relu":
            activation = Relu()
        else:
            activation = Sigmoid(formats.grid) if net.activation == "sigmoid" else Tanh(formats.grid)
        output = formats.output or covering_format(weights, bias, input_formats, formats.bias_step)
        layers.append(dense(weights, bias, activation, output))
        input_formats = layers[-1].output_formats
    return layers


def dense(weights: Reals, bias: Reals, activation: Activation, output: Format) -> Dense:
    """Return a `Dense` layer from `weights` with one column per neuron."""
    rows: Any = weights.T
    biases: Any = bias
    return Dense(rows, activation, biases, str(output))


def labelling_layers(classes: NDArray[Any]) -> list[Layer]:
    """Return the layers from distances to the nearest unit's class. `classes` has a one-hot row per unit."""
    names = dense(classes.astype(float), np.zeros(classes.shape[1]), Linear(), BIT)
    return [Winner(lowest=True, one_hot=True), names, Winner()]


def model_of(layers: Sequence[Layer], formats: Sequence[Format]) -> Model:
    """Return the exact model of `layers` that take codes of `formats`."""
    return Model(Network("part", len(formats), name_formats(formats), tuple(layers)))


def placeholder_network(
    formats: Sequence[Format], columns: tuple[Column, ...] | None, outputs: int = 1
) -> Network:
    """Return a network of zero weights, for `match_fields` and `encode_fields` before the real one exists."""
    layer = dense(np.zeros((len(formats), outputs)), np.zeros(outputs), Linear(), BIT)
    return Network("model", len(formats), name_formats(formats), (layer,), columns=columns)


def encoded(fields: Sequence[Field], columns: tuple[Column, ...], formats: Sequence[Format]) -> NDArray[Any]:
    """Return the input codes that a network with these `columns` and `formats` will make of `fields`."""
    return encode_fields(placeholder_network(formats, columns), fields)[0]
