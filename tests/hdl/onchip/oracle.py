"""One update in exact fractions, as docs/learning.md states it, and seeded networks that learn."""

import math
from fractions import Fraction

import numpy as np
from msgspec.structs import replace

from hwnn import (
    Dense,
    Distance,
    Format,
    Learning,
    Linear,
    Network,
    Recurrent,
    Relu,
    Sigmoid,
    Step,
    Tanh,
    Winner,
)
from hwnn.model import Model
from tests.model.oracle import HALF, store, to_values
from tests.networks import pick, random_codes, random_format, random_formats


def next_noise(noise):
    noise ^= noise << 13 & 0xFFFFFFFF
    noise ^= noise >> 17
    return noise ^ noise << 5 & 0xFFFFFFFF


def slope(layer, output):
    kind, step = type(layer.activation), Fraction(layer.output_formats[0].step) / 4
    if kind in (Sigmoid, Tanh):
        return math.floor((output * (1 - output) if kind is Sigmoid else 1 - output**2) / step + HALF) * step
    return int(output > 0) if kind is Relu else 1


def update(network, inputs, targets, noise, rate):
    """The network after it has learned one sample of codes."""
    learning, layers = network.learning, list(network.layers)
    codes = [inputs, *(each[0].tolist() for each in Model(network).trace(np.array([inputs])))]
    vectors = [to_values(*each) for each in zip(codes, network.formats, strict=True)]
    has_winner = isinstance(layers[-1], Winner)
    last = len(layers) - 1 - has_winner
    winner, outputs = (
        codes[-1].index(1) if has_winner and layers[-1].one_hot else codes[-1][0],
        vectors[last + 1],
    )

    def rounded(value, fmt, field):
        nudge = Fraction(2 * (noise >> 10 * field & 1023) + 1, 2048) * Fraction(fmt.step)
        return store(value + nudge, fmt, "down", "clamp") * Fraction(fmt.step)

    if learning.rule == "hebb":
        step = layers[0].activation
        errors = vectors[0] = [
            Fraction(step.high if 2 * each > step.high + step.low else step.low) for each in vectors[0]
        ]
    elif learning.rule == "competitive":
        errors = [int(k == winner) for k in range(len(outputs))]
    elif not has_winner:
        errors = [
            want - got for want, got in zip(to_values(targets, network.output_formats), outputs, strict=True)
        ]
    elif learning.rule == "perceptron":
        errors = [(k == targets[0]) - (k == winner) for k in range(len(outputs))]
    else:
        errors = [Fraction(learning.targets[k == targets[0]]) - got for k, got in enumerate(outputs)]
    errors = [Fraction(rate) * each for each in errors]
    for index in range(last, -1, -1) if learning.rule == "backprop" else [last]:
        layer, deltas = layers[index], [rounded(each, learning.delta_q, 0) for each in errors]
        if learning.rule == "backprop":
            pairs = zip(deltas, vectors[index + 1], strict=True)
            deltas = [rounded(each * slope(layer, output), learning.delta_q, 1) for each, output in pairs]
        old = np.vectorize(Fraction)(layer.weights)
        errors, changes = (
            np.array(deltas) @ old,
            np.array(deltas)[:, None] * (vectors[index] - old * isinstance(layer, Distance)),
        )
        if learning.rule == "hebb":
            np.fill_diagonal(changes, 0)
        new = {
            "weights": [[float(rounded(each, layer.weight_q, 2)) for each in row] for row in old + changes]
        }
        if learning.learn_bias and learning.rule not in ("hebb", "competitive"):
            new["bias"] = [
                float(rounded(Fraction(b) + d, layer.bias_q, 2))
                for b, d in zip(layer.bias, deltas, strict=True)
            ]
        layers[index] = type(layer)(
            **{**{key: getattr(layer, key) for key in layer.__struct_fields__}, **new}
        )
    return replace(network, layers=tuple(layers))


def random_learner(seed, max_neurons=5):
    rng = np.random.default_rng(seed)
    rule = ["backprop", "perceptron", "backprop", "delta", "hebb", "competitive"][seed % 6]
    inputs = int(rng.integers(1 + (rule == "hebb"), max_neurons + 2))
    input_formats = formats = random_formats(rng, inputs, 6, integer_bits=(-1, 3))
    weight_q, bias_q = (random_format(rng, pick(rng, [4, 12]), (-1, 3)) for _ in range(2))

    def neurons(kind, count, activation, fmt, **options):
        weights = random_codes(rng, [weight_q] * len(formats), count) * weight_q.step
        bias = random_codes(rng, [bias_q], count)[:, 0] * bias_q.step
        return kind(weights, activation, bias, fmt, weight_q, bias_q, **options)

    layers, step = [], pick(rng, [Step(), Step(True, 1, -1)])
    if rule == "hebb":
        layers = [neurons(Recurrent, inputs, step, None, steps=int(rng.integers(1, 5)))]
    elif rule == "competitive":
        layers = [
            neurons(Distance, int(rng.integers(2, 6)), Linear(), "Q8.10"),
            Winner(True, rng.random() < 0.5),
        ]
    else:
        depth, has_winner = int(rng.integers(1, 4)), rng.random() < 0.5
        for index in range(depth):
            activation, count = (
                pick(rng, [Linear(), Relu(), Sigmoid(), Tanh(0.25)]),
                int(rng.integers(1 + has_winner, max_neurons + 1)),
            )
            if index == depth - 1 and rule != "backprop":
                activation = Linear() if rule == "delta" or has_winner else step
            layers.append(
                neurons(
                    Dense, count, activation, Format(True, int(rng.integers(2, 4)), int(rng.integers(2, 6)))
                )
            )
            formats = layers[-1].output_formats
        layers += [Winner()] * has_winner
    rate_q, delta_q = (
        Format(False, 1, int(rng.integers(0, 8))),
        Format(True, int(rng.integers(1, 4)), int(rng.integers(0, 12))),
    )
    rate = int(rng.integers(1, rate_q.max_code + 1)) * rate_q.step
    learning = Learning(
        rule, rate, rate_q, delta_q, pick(rng, [(0, 1), (-0.75, 0.75)]), rng.random() < 0.8, seed
    )
    return Network(f"learner{seed}", inputs, input_formats, layers, learning=learning)
