"""Networks with convolutions, pools and scales."""

from contextlib import suppress
from math import prod

import numpy as np

from hwnn import Add, AveragePool, Conv, Dense, HwnnError, Linear, MaxPool, Network, Scale, Winner
from hwnn.spec.formats import common_format
from tests.networks import pick, random_dense, random_formats


def conv(filters, *shape, activation="relu", output_format="UQ2.4", **options):
    """A convolution with 4-bit weights, whose `shape` is the kernel's and then the channels per group."""
    rng = np.random.default_rng([filters, *shape])
    weights = rng.integers(-8, 8, (filters, *shape)) / 2 ** (2 + prod(shape).bit_length() // 2)
    return Conv(weights, activation, rng.integers(-2, 6, filters) / 8, output_format, **options)


def image_network(name, shape, input_format, *layers):
    return Network(name, prod(shape), input_format, layers, input_shape=shape)


def scores(neurons, inputs):
    weights = np.random.default_rng([neurons, inputs]).integers(-8, 8, (neurons, inputs)) / 16
    return Dense(weights, "linear", None, "Q5.6")


SIGNAL = image_network(
    "signal", (24, 2), "Q2.4", conv(3, 5, 2, stride=2, padding="same"), MaxPool(2), scores(2, 18)
)
IMAGE = image_network(
    "image",
    (7, 6, 1),
    "UQ1.5",
    conv(4, 3, 3, 1, padding=1),
    conv(4, 3, 3, 1, groups=4, padding="same", activation="linear", output_format="Q10.14"),
    Scale([0.75, 1.25, -0.5, 1], "linear", [0, 0.25, 0.5, 0], "Q3.3"),
    Add(inputs=[0, 2], gains=[1, -0.5]),
    AveragePool(3, stride=2),
    scores(3, 24),
    Winner(),
)


def random_convolutional(seed, max_width=6, max_extent=9):
    """A few random layers on a signal or an image. Those that do not fit are drawn again."""
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(2, max_extent + 1, rng.integers(1, 3)).tolist(), pick(rng, [1, 2, 3, 4]))
    formats = random_formats(rng, shape[-1], max_width, integer_bits=(0, 3))
    layers = []
    network = image_network("random", shape, formats, MaxPool(1))
    wanted = int(rng.integers(1, 6))
    while len(layers) < wanted:
        with suppress(HwnnError):
            longer = [*layers, *_random_layers(rng, network.tensors[len(layers)], len(layers), max_width)]
            network = image_network("random", shape, formats, *longer)
            layers = longer
    if network.outputs > 1 and rng.random() < 0.2:
        return image_network("random", shape, formats, *layers, Winner())
    return network


def _random_layers(rng, tensor, index, max_width):
    axes = max(len(tensor.shape) - 1, 1)
    channels = tensor.shape[-1] if len(tensor.shape) > 1 else 1

    def sizes(most):
        return rng.integers(1, most + 1, axes).tolist()

    def neurons(layer, count, inputs, kind=None):
        return random_dense(rng, [None] * inputs, count, max_width, kind, layer)

    def convolution(filters, groups, kind=None, **geometry):
        kernel = sizes(3)
        common = common_format(tensor.formats)
        pad_value = pick(rng, [0, 0, common.min_code * common.step, common.max_code * common.step])

        def layer(*fields):
            return Conv(*fields, kernel=kernel, groups=groups, pad_value=pad_value, **geometry)

        return neurons(layer, filters, prod(kernel) * channels // groups, kind)

    padding = pick(rng, [0, "same", rng.integers(0, 2, (axes, 2)).tolist()])
    groups = pick(rng, [count for count in (1, 1, 2, channels) if channels % count == 0])
    filters = groups * int(rng.integers(1, 6 if groups == 1 else 3))
    match rng.integers(9) if index else pick(rng, [0, 1, 2, 3, 4, 5, 6]):
        case 0 | 1:
            return [convolution(filters, groups, stride=sizes(3), dilation=sizes(2), padding=padding)]
        case 2:
            exact = convolution(filters, groups, Linear, padding=padding)
            exact = Conv(exact.weights, "linear", exact.bias, "Q14.18", kernel=exact.kernel, groups=groups)
            return [exact, neurons(Scale, filters, 1)]
        case 3:
            skipped = index - 1 if index else "input"
            add = Add(inputs=[skipped, index], gains=pick(rng, [(1, 1), (1, -1), (0.75, 2)]))
            return [convolution(channels, groups, padding="same"), add]
        case 4:
            return [neurons(Scale, tensor.shape[-1], 1)]
        case 5:
            formats = pick(rng, [None, random_formats(rng, channels, max_width + 2, integer_bits=(0, 3))])
            return [
                pick(rng, [AveragePool("global"), *[AveragePool(sizes(3), sizes(3), padding, formats)] * 3])
            ]
        case 6:
            return [MaxPool(sizes(3), sizes(3), padding)]
        case 7:
            return [MaxPool(sizes(2))]
    return [neurons(Dense, int(rng.integers(1, 7)), tensor.size)]
