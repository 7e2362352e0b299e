"""Networks for tests: XOR, and seeded random ones with odd formats."""

import numpy as np
from msgspec.structs import replace

from hwnn import (
    Dense,
    Distance,
    Format,
    Gaussian,
    Linear,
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
