"""The benchmarks' networks: four that the compiler was tuned on, and others from public data and fixed seeds.

Run alone, it writes the others as network files.
"""

import argparse
from pathlib import Path

import numpy as np
from measuring import print_heading, print_row

import hwnn
from hwnn import Dense, Format, Network, Winner, threshold_layer

GIVEN = "wine", "digits", "thresholds", "jet"


def given(inputs, names=None):
    """The tuning networks of these `names`, or else any that are in `inputs`. They are not public."""
    folder = inputs / "networks"
    names = names or [name for name in GIVEN if (folder / f"{name}.json").exists()]
    return [hwnn.load(folder / f"{name}.json") for name in names]


def fresh(inputs):
    data = inputs / "data"
    return [
        hwnn.fit(data / "banknote_authentication.csv", hidden=(16, 8), name="banknote", seed=1).network,
        hwnn.fit(data / "winequality-red.csv", task="values", hidden=12, name="quality", seed=2).network,
        _ternary(np.random.default_rng(3)),
        _regression(np.random.default_rng(4)),
        _sparse(np.random.default_rng(5)),
    ]


def pruned():
    """16-64-32-32-5, the shape of hls4ml's jet tagger, with a quarter of its hidden layers' weights."""
    rng = np.random.default_rng(7)
    layers = [
        _dense(rng, inputs, neurons, "Q1.4", "relu", "UQ3.3", density=0.25, rounding="down")
        for inputs, neurons in ((16, 64), (64, 32), (32, 32))
    ]
    scores = _dense(rng, 32, 5, "Q1.4", "linear", "Q6.7", density=0.5)
    return Network("pruned", 16, "Q4.4", [*layers, scores])


def wide():
    """784-64-10, for timing the compiler."""
    return classifier("wide", np.random.default_rng(6), 784, 64, 10)


def classifier(name, rng, inputs, hidden, classes):
    """Two dense layers of 4-bit weights, and a winner."""
    first = _dense(rng, inputs, hidden, "Q1.3", "relu", "UQ4.2")
    scores = _dense(rng, hidden, classes, "Q1.3", "linear", "Q7.3")
    return Network(name, inputs, "UQ0.4", [first, scores, Winner()])


def shape(network):
    return "-".join(
        str(len(each)) for each in network.formats[: -1 if isinstance(network.layers[-1], Winner) else None]
    )


def _ternary(rng):
    """Two layers of threshold neurons, each of which fires for about half of all inputs."""
    layers = []
    for inputs, neurons in (48, 24), (24, 8):
        weights = rng.choice([-1, 0, 1], (neurons, inputs), p=[0.35, 0.3, 0.35])
        layers.append(threshold_layer(weights, weights.sum(axis=1) // 2 + rng.integers(-1, 3, neurons)))
    return Network("ternary", 48, "UQ1.0", layers)


def _regression(rng):
    """8-bit weights and values throughout."""
    layers = _dense(rng, 6, 8, "Q1.7", "relu", "UQ1.7"), _dense(rng, 8, 2, "Q1.7", "linear", "Q2.8")
    return Network("regression", 6, "Q1.7", layers)


def _sparse(rng):
    """A pruned classifier that truncates its hidden values."""
    hidden = _dense(rng, 40, 24, "Q1.4", "relu", "UQ1.4", density=0.15, rounding="down")
    scores = _dense(rng, 24, 6, "Q1.4", "linear", "Q3.4", density=0.35, rounding="down")
    return Network("sparse", 40, "UQ0.5", [hidden, scores, Winner()])


def _dense(rng, inputs, neurons, weight_format, activation, output_format, density=1, **options):
    """Weights and biases that are bell-shaped, as trained ones are."""
    stored = Format.parse(weight_format)
    codes = np.rint(rng.normal(0, stored.max_code / 2.5, (neurons, inputs + 1)))
    values = codes.clip(stored.min_code, stored.max_code) * stored.step
    weights = values[:, 1:] * (rng.random((neurons, inputs)) < density)
    return Dense(weights, activation, values[:, 0], output_format, weight_format, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", type=Path, help="a folder that holds data/")
    parser.add_argument("output", type=Path, help="the folder to write")
    arguments = parser.parse_args()
    print_heading("Network", "Shape", "File")
    for network in *fresh(arguments.inputs), pruned():
        path = arguments.output / f"{network.name}.json"
        hwnn.save(network, path)
        print_row(network.name, shape(network), path)


if __name__ == "__main__":
    main()
