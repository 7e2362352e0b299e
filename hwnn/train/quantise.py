"""Giving a float network fixed-point formats, and describing the result as layers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.spec import Activation, Dense, Format, Linear, Network, Relu, Sigmoid, Tanh, Winner
from hwnn.train.dataset import Dataset
from hwnn.train.mlp import LayerFormats, Mlp, rounded
from hwnn.train.partial_networks import dense
from hwnn.train.scaling import Floats, Scaling


class Widths(NamedTuple):
    """The bits of each input, each weight, and each hidden neuron's output."""

    inputs: int
    weights: int
    hidden: int


NARROWEST = Widths(1, 2, 2)


def quantised(source: Mlp, scaling: Scaling, widths: Widths, samples: Floats, spared: int = 0) -> Mlp:
    """A copy of `source` that rounds to `widths`, in formats that suit its values on `samples`.

    Layers with a small share of the weights save little by being narrow, and keep at least `spared` bits.
    """
    gains = scaling.gains(widths.inputs)
    net = Mlp(source.sizes, source.activation, source.centre * gains)
    net.parameters[:] = source.parameters
    net.weights[0] /= gains[:, None]
    input_step = min(each.step for each in scaling.formats(widths.inputs))
    small = max(each.size for each in net.weights) / 4
    weight_formats = [
        best_format(each, max(widths.weights, spared * (each.size < small)), signed=True)
        for each in net.weights
    ]
    formats = []
    for weight_format, outputs in zip(weight_formats[:-1], source.trace(samples)[0][1:-1], strict=True):
        # Within a cell of the grid a curve moves by at most half a step, and rounding adds the other half.
        if net.activation == "relu":
            output, grid = best_format(outputs, widths.hidden, signed=False), None
        elif net.activation == "sigmoid":
            output = Format(False, 0, widths.hidden)
            grid = 4 * output.step
        else:
            output = Format(True, 1, widths.hidden - 1)
            grid = output.step
        bias_step = max(input_step * weight_format.step, (grid or output.step) / 4)
        formats.append(LayerFormats(weight_format, bias_step, output, grid))
        input_step = output.step
    weight_format = weight_formats[-1]
    bias_step = max(input_step * weight_format.step, 2.0 ** -(widths.hidden + 2))
    net.formats = [*formats, LayerFormats(weight_format, bias_step, None)]
    return net


def best_format(values: Floats, width: int, *, signed: bool) -> Format:
    """The format of `width` bits with the least squared error. A few large values may be worth clamping."""
    enough = math.frexp(max(float(np.abs(values).max()), 2.0**-4))[1] + signed
    choices = [Format(signed, bits, width - bits) for bits in range(enough, enough - 4, -1)]
    return min(choices, key=lambda choice: float(np.square(rounded(values, choice) - values).sum()))


def as_network(net: Mlp, dataset: Dataset, name: str, input_bits: int) -> Network:
    """A rounding network with its winner, if it has classes, and the scaling from raw rows."""
    layers = describe(net, dataset.scaling.formats(input_bits))
    return dataset.network(name, [*layers, Winner()] if dataset.classes else layers, input_bits)


def describe(net: Mlp, input_formats: Sequence[Format]) -> list[Dense]:
    """The layers of a rounding network, without the neurons that change nothing."""
    formats = net.formats or ()
    matrices, biases = (
        [each.astype(float) for each in part]
        for part in zip(*map(net.layer, range(len(formats))), strict=True)
    )
    for index in reversed(range(len(formats) - 1)):
        heard = matrices[index + 1].any(axis=1)
        if net.activation == "relu":
            heard &= matrices[index].any(axis=0) | (biases[index] > 0)
        heard[0] |= not heard.any()
        matrices[index], biases[index] = matrices[index][:, heard], biases[index][heard]
        matrices[index + 1] = matrices[index + 1][heard]

    layers = []
    for weights, bias, stored in zip(matrices, biases, formats, strict=True):
        curves: dict[str, Activation] = {
            "relu": Relu(),
            "sigmoid": Sigmoid(stored.grid),
            "tanh": Tanh(stored.grid),
        }
        activation = curves[net.activation] if stored.output else Linear()
        output = stored.output or covering_format(weights, bias, input_formats, stored.bias_step)
        layers.append(dense(weights, bias, activation, output))
        input_formats = layers[-1].output_formats
    return layers


def covering_format(
    weights: NDArray[np.float64], bias: NDArray[np.float64], input_formats: Sequence[Format], step: float
) -> Format:
    """A format of this `step` that holds the sums for all inputs, so that scores never clamp into a tie."""
    ends = np.array([(each.min_code * each.step, each.max_code * each.step) for each in input_formats])
    products = ends.T[:, :, None] * weights
    lowest, highest = products.min(axis=0).sum(axis=0) + bias, products.max(axis=0).sum(axis=0) + bias
    integer_bits = math.frexp(max(-lowest.min(), highest.max(), step) + step)[1] + 1
    return Format(True, integer_bits, min(-round(math.log2(step)), 32 - integer_bits))
