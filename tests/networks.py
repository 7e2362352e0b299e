"""Networks for tests: XOR, and seeded random ones with odd formats."""

import numpy as np
from msgspec.structs import replace

from hwnn import (
    Abs,
    Add,
    Dense,
    Distance,
    Format,
    Gaussian,
    Linear,
    Log,
    MaxPool,
    Network,
    Products,
    Radial,
    Ramp,
    Relu,
    Sigmoid,
    Spline,
    Step,
    SymmetricSigmoid,
    Table,
    Tanh,
    Winner,
    threshold_layer,
)
from hwnn.spec import OVERFLOWS, ROUNDINGS, Neurons, TensorType

XOR = Network(
    "xor_net", 2, "UQ1.0", [threshold_layer([[1, -1], [-1, 1]], [0.5, 0.5]), threshold_layer([[1, 1]], [0.5])]
)


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_format(rng, max_width=8, integer_bits=(-2, 6)):
    width, integer = int(rng.integers(1, max_width + 1)), int(rng.integers(*integer_bits))
    return Format(bool(rng.random() < 0.6), integer, width - integer)


def random_formats(rng, count, max_width, **options):
    if rng.random() < 0.6:
        return [random_format(rng, max_width, **options)] * count
    return [random_format(rng, max_width, **options) for _ in range(count)]


def random_codes(rng, formats, rows):
    """Uniform codes, a fifth of them moved to an end of their range."""
    low, high = np.array([(each.min_code, each.max_code) for each in formats]).T
    codes = rng.integers(low, high + 1, (rows, len(formats)))
    return np.where(rng.random(codes.shape) < 0.2, np.where(rng.random(codes.shape) < 0.5, low, high), codes)


def random_dense(rng, input_formats, neurons, max_width=8, kind=None, layer=Dense):
    kind = kind or pick(rng, [Step, Linear, Relu, Relu, Sigmoid, Tanh])
    weight_format = random_format(rng, max_width, integer_bits=(-1, 3))
    bias_format = random_format(rng, max_width, integer_bits=(-3, 3))
    weights = random_codes(rng, [weight_format] * len(input_formats), neurons) * weight_format.step
    weights *= rng.random(weights.shape) < pick(rng, [1, 1, 0.7, 0.3])
    bias = random_codes(rng, [bias_format], neurons)[:, 0] * bias_format.step
    if kind is Step:
        high, low = pick(rng, [(1, 0), (1, 0), (1, -1), (0.75, -2.5), (-1, 3)])
        activation, formats = Step(rng.random() < 0.5, high, low), pick(rng, [None, None, "Q4.3"])
    elif kind in (Sigmoid, Tanh):
        activation = kind(pick(rng, [None, None, 2.0 ** -int(rng.integers(0, 6))]))
        formats = random_formats(rng, neurons, min(max_width, 6), integer_bits=(-1, 3))
    else:
        activation, formats = kind(), random_formats(rng, neurons, max_width)
    rounding, overflow = pick(rng, ROUNDINGS), pick(rng, ["clamp", *OVERFLOWS])
    return layer(weights, activation, bias, formats, weight_format, bias_format, rounding, overflow)


def random_network(seed, max_width=8, max_neurons=6, max_layers=3):
    """Any mix of activations, roundings and formats. `max_width=32` gives sums past 64 bits."""
    rng = np.random.default_rng(seed)
    inputs = int(rng.integers(1, max_neurons + 2))
    input_formats = formats = random_formats(rng, inputs, pick(rng, [1, 2, max_width, max_width, max_width]))
    layers = []
    for _ in range(rng.integers(1, max_layers + 1)):
        layers.append(random_dense(rng, formats, int(rng.integers(1, max_neurons + 1)), max_width))
        formats = layers[-1].output_formats
    if len(formats) > 1 and rng.random() < 0.25:
        layers.append(Winner())
    return Network(f"random{seed}", inputs, input_formats, layers)


def random_stack(seed, max_width=8, max_neurons=5):
    """Like `random_network`, with every kind of layer that has no state, in any order."""
    rng = np.random.default_rng(seed)
    inputs = int(rng.integers(1, max_neurons + 2))
    input_formats = formats = random_formats(rng, inputs, pick(rng, [1, 2, max_width, max_width]))
    layers = []
    for _ in range(rng.integers(1, 4)):
        kind, count = (
            pick(rng, [Dense, Distance, Distance, Products, Winner]),
            int(rng.integers(1, max_neurons + 1)),
        )
        if kind is Winner and len(formats) > 1:
            layers.append(Winner(rng.random() < 0.5, rng.random() < 0.5))
        elif kind is Products and max(each.width for each in formats) <= 8:
            layers.append(
                Products([rng.integers(len(formats), size=rng.integers(1, 4)).tolist() for _ in range(count)])
            )
        else:
            layers.append(
                random_dense(rng, formats, count, max_width, layer=Dense if kind is Dense else Distance)
            )
        formats = layers[-1].output_type(TensorType.vector(formats)).formats
    return Network(f"stack{seed}", inputs, input_formats, layers)


def random_graph(seed, max_width=6, max_extent=7):
    """Pools, dense layers and residual connections, on an input of one to four axes."""
    rng = np.random.default_rng(seed)
    shape = [int(rng.integers(2, max_extent + 1)) for _ in range(pick(rng, [1, 1, 2, 2, 3]))]
    shape = [pick(rng, [2, 3])] * 3 if len(shape) == 3 else shape
    if len(shape) > 1 or rng.random() < 0.5:
        shape.append(int(rng.integers(1, 4)))
    formats = random_formats(rng, pick(rng, [shape[-1], int(np.prod(shape))]), max_width)
    layers = []

    def network():
        return Network(f"graph{seed}", int(np.prod(shape)), formats, layers, input_shape=shape)

    tensor = TensorType.of(tuple(shape), formats)
    for _ in range(rng.integers(1, 4)):
        kind = pick(rng, [MaxPool, MaxPool, Add, Add, Dense])
        if kind is MaxPool:
            axes = tensor.shape[:-1] or tensor.shape
            layers.append(MaxPool([int(rng.integers(1, min(extent, 4) + 1)) for extent in axes]))
        elif kind is Add and tensor.size <= 24:
            skipped = len(layers) - 1 if layers else "input"
            branch = tensor.formats
            for neurons in [int(rng.integers(1, 6)), int(rng.integers(1, 6)), tensor.size][rng.integers(3) :]:
                layers.append(random_dense(rng, branch, neurons, max_width))
                branch = layers[-1].output_formats
            layers.append(Add(inputs=[skipped, len(layers) - 1][:: pick(rng, [1, -1])]))
        else:
            layers.append(random_dense(rng, tensor.formats, int(rng.integers(2, 9)), max_width))
        tensor = network().tensors[-1]
    if tensor.size > 1 and rng.random() < 0.2:
        layers.append(Winner())
    return network()


def random_dag(seed, max_width=4):
    """Layers that each take any earlier tensors, so branches fork, cross and rejoin at unequal rates."""
    rng = np.random.default_rng(seed)
    shape = pick(rng, [[2], [4], [6], [12], [4, 2], [6, 2], [4, 3, 1], [2, 4, 2]])
    formats = random_formats(rng, shape[-1], max_width)
    tensors = {"input": TensorType.of(tuple(shape), formats)}
    layers = []
    unused = ["input"]

    def append(layer, *sources):
        layers.append(replace(layer, inputs=sources))
        index = len(layers) - 1
        tensors[index] = layer.output_type(*(tensors[source] for source in sources))
        unused[:] = [*(name for name in unused if name not in sources), index]
        return index

    def join(first, second):
        if tensors[first].shape != tensors[second].shape:
            first = append(random_dense(rng, tensors[first].formats, tensors[second].size, max_width), first)
        append(Add(inputs=[first, second]), *[first, second][:: pick(rng, [1, -1])])

    for _ in range(rng.integers(2, 6)):
        source = pick(rng, list(tensors))
        tensor = tensors[source]
        kind = pick(rng, [MaxPool, MaxPool, Add, Dense, Dense, Dense, Distance, Products, Winner])
        if kind is MaxPool:
            axes = tensor.shape[:-1] or tensor.shape
            append(MaxPool([int(rng.integers(1, min(extent, 3) + 1)) for extent in axes]), source)
        elif kind is Winner and tensor.size > 1:
            append(Winner(one_hot=rng.random() < 0.5), source)
        elif kind is Products and max(each.width for each in tensor.formats) <= 8:
            append(Products(rng.integers(tensor.size, size=(2, 2)).tolist()), source)
        elif kind in (Dense, Distance):
            append(random_dense(rng, tensor.formats, pick(rng, [2, 3, 4, 6]), max_width, layer=kind), source)
        else:
            join(source, pick(rng, list(tensors)))
    while len(unused) > 1:
        join(*unused[:2])
    return Network(f"dag{seed}", tensors["input"].size, formats, layers, input_shape=shape)


def random_activation(rng):
    """One with parameters, of the kinds of number that people type."""

    def size():
        return pick(rng, [1, 2, 0.5, 0.125, 0.75, 3, 0.01, 0.3, 1.7, 1 / 3, 10 / 7, 2**0.5])

    def number():
        return size() * pick(rng, [1, 1, 1, -1, -1, 0])

    grid, count = pick(rng, [None, None, 2.0 ** -int(rng.integers(0, 8))]), pick(rng, [2, 3, 6, 17])
    gaps = pick(rng, [[0.5] * count, [1 / 3] * count, rng.choice([0.001, 0.25, 0.3, 1], count)])
    sums = (np.cumsum(gaps) - pick(rng, [0, 1, 3])).round(14)
    values = pick(rng, [[number() for _ in sums], np.sin(sums), np.abs(sums - sums.mean()).round(3)])
    knots = sorted(pick(rng, [[*sums[:2], sums[-1]], [-1, 0, 1], [0.25, 1, 1.75], sums[:2]]))
    lines = [Linear(number(), number()), Relu(number()), Ramp(size(), size()), Spline(knots)]
    curves = [kind(grid, size()) for kind in (Sigmoid, Tanh, SymmetricSigmoid, Gaussian, Radial)]
    curves += [Abs(), Log(size(), pick(rng, [None, 1, 3, 6]))]
    return pick(rng, [*lines, *lines, *curves, *(Table(sums, values, each) for each in (True, True, False))])


def with_random_activations(network, rng):
    """The same weights and formats. Layers whose formats are too fine for a curve stay as they are."""
    layers = [
        replace(layer, activation=random_activation(rng))
        if isinstance(layer, Neurons) and max(each.fraction_bits for each in layer.output_formats) <= 12
        else layer
        for layer in network.layers
    ]
    return replace(network, layers=tuple(layers))
