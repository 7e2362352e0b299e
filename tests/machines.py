"""Networks with state, and their answers in exact fractions."""

import numpy as np

from hwnn import Dense, Feedback, Network, Products, Winner
from tests.model import oracle

COUNTER = Network(
    "counter", 1, "Q3.0", [Feedback(), Dense([[1, 1]], "linear", None, "Q6.0", overflow="wrap")]
)


def dense(inputs, neurons, activation="linear", output_format="Q2.3", weight_format="Q1.3"):
    rng = np.random.default_rng([inputs, neurons])
    weights = rng.integers(-5 * (weight_format[0] == "Q"), 6, (neurons, inputs)) / 8
    return Dense(weights, activation, rng.integers(-2, 3, neurons) / 8, output_format, weight_format)


PLANT = Network(
    "plant", 1, "Q2.4", [Feedback(2, 1), dense(4, 4, "relu", "UQ2.3"), dense(4, 1, "linear", "Q2.4")]
)
DELAYS = Network("delays", 2, "Q2.2", [Feedback(0, 2), dense(6, 2)])
# Its loop is in the middle, and its parts' words differ in width and sign.
INNER = Network(
    "inner",
    3,
    ("Q2.3", "UQ1.1", "Q3.0"),
    [
        dense(3, 2, weight_format="UQ9.3"),
        Feedback(1, 1, source=2),
        dense(6, 2),
        dense(2, 3, weight_format="Q13.3"),
    ],
)
NESTED = Network(
    "nested",
    2,
    "Q2.2",
    [Feedback(), dense(3, 2), Feedback(1, 0, 4), Products([[0], [1, 2], [3]]), dense(3, 2), Winner()],
)
LAST = Network("last", 1, "Q2.2", [dense(1, 2), Feedback(0, 2)])
MACHINES = COUNTER, PLANT, DELAYS, INNER, NESTED, LAST


def answers(network, codes):
    """The output codes of a sequence from reset, with each past looked up in a list of all that happened."""
    steps = []
    for vector in codes:
        blocks = [[int(code) for code in vector]]
        for index, layer in enumerate(network.layers):
            if not isinstance(layer, Feedback):
                alone = Network("alone", len(blocks[-1]), network.formats[index], [layer])
                blocks += oracle.trace(alone, blocks[-1])
                continue
            source = len(network.layers) if layer.source is None else layer.source + 1
            taps = list(blocks[-1])
            for block, past in (index, layer.past_inputs), (source, layer.past_outputs):
                for delay in range(1, past + 1):
                    taps += steps[-delay][block] if delay <= len(steps) else [0] * len(network.formats[block])
            blocks.append(taps)
        steps.append(blocks)
    return [blocks[-1] for blocks in steps]


def window(samples, name="window"):
    """A filter over so many samples, in which every tap counts."""
    weights = np.random.default_rng(samples).choice([-3, -2, -1, 1, 2, 3], (1, samples))
    return Network(name, 1, "Q4.0", [Feedback(0, samples - 1), Dense(weights, "linear", None, "Q14.0")])
