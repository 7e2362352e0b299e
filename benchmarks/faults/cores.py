"""Every kind of core, each with a network drawn from a seed. Weights are scaled as training leaves them."""

import numpy as np

import hwnn
from hwnn import Dense, Distance, Feedback, Format, Network, Products, Recurrent, Spiking, Winner
from hwnn.model.learnable import learnable


def _values(rng, shape, stored, spread):
    stored = Format.parse(stored)
    codes = np.rint(rng.normal(0, spread, shape) / stored.step)
    return codes.clip(stored.min_code, stored.max_code) * stored.step


def _dense(rng, inputs, neurons, activation, output, stored="Q2.4", **options):
    weights = _values(rng, (neurons, inputs), stored, 1.5 / inputs**0.5)
    bias = _values(rng, neurons, stored, 0.3)
    return Dense(weights, activation, bias, output, stored, **options)


def _classifier(rng, inputs=8, hidden=6, classes=4):
    layers = _dense(rng, inputs, hidden, "relu", "UQ2.3"), _dense(rng, hidden, classes, "linear", "Q3.3")
    return Network("net", inputs, "Q1.5", [*layers, Winner()])


def _curves(rng):
    first = _dense(rng, 5, 4, "tanh", "Q1.5", rounding="convergent")
    second = _dense(rng, 4, 3, "sigmoid", "UQ0.6")
    return Network("net", 5, "Q2.4", [first, second, _dense(rng, 3, 2, hwnn.Relu(0.125), "Q2.5")])


def _thresholds(rng):
    sizes = (24, 12), (12, 8), (8, 4)
    weights = [rng.integers(-3, 4, (neurons, inputs)) for inputs, neurons in sizes]
    layers = [
        hwnn.threshold_layer(each, each.sum(axis=1) // 2 + rng.integers(-2, 4, len(each))) for each in weights
    ]
    return Network("net", 24, "UQ1.0", layers)


def _radial(rng):
    centres = Distance(_values(rng, (4, 4), "Q1.4", 0.5), hwnn.Radial(), None, "UQ1.5", "Q1.4")
    products = Products([[0], [1], [2], [3], [0, 1], [2, 3]])
    return Network("net", 4, "Q1.5", [centres, products, _dense(rng, 6, 2, hwnn.Ramp(1, 1), "Q2.5")])


def _nearest(rng):
    centres = Distance(_values(rng, (5, 5), "Q1.4", 0.5), "linear", None, "UQ4.6", "Q1.4")
    return Network("net", 5, "Q1.4", [centres, Winner(lowest=True)])


def _regression(rng):
    layers = _dense(rng, 5, 6, "relu", "UQ2.4"), _dense(rng, 6, 3, "linear", "Q2.5", rounding="out")
    return Network("net", 5, "Q1.6", layers)


def _hopfield(rng, neurons=24, **options):
    patterns = rng.choice([-1, 1], (3, neurons))
    weights = patterns.T @ patterns * (1 - np.eye(neurons, dtype=int))
    return Network("net", neurons, "Q2.0", [Recurrent(weights, hwnn.Step(False, 1, -1), steps=6, **options)])


def _spiking(rng):
    weights = _values(rng, (4, 6), "Q2.3", 0.5) + 0.125
    delays = rng.integers(3, size=(4, 6)).tolist()
    options = {"leak": 0.125, "refractory": 1, "adaptation": 0.25, "recovery": 0.25}
    return Network("net", 6, "UQ0.4", [Spiking(weights, 1, 16, delays=delays, **options)])


def _plant(rng):
    layers = _dense(rng, 8, 5, "relu", "UQ2.3"), _dense(rng, 5, 1, "linear", "Q2.4")
    return Network("net", 2, "Q2.4", [Feedback(2, 2), *layers])


def _large(rng):
    layers = _dense(rng, 196, 32, "relu", "UQ2.4", "Q0.5"), _dense(rng, 32, 10, "linear", "Q4.4", "Q1.5")
    return Network("net", 196, "UQ0.4", [*layers, Winner()])


def _window(rng):
    layers = _dense(rng, 256, 4, "relu", "UQ2.4", "Q0.6"), _dense(rng, 4, 2, "linear", "Q2.5")
    return Network("net", 1, "Q1.6", [Feedback(0, 255), *layers])


def _conv(rng, filters, *shape, activation="relu", output="UQ2.4", **options):
    weights = _values(rng, (filters, *shape), "Q2.4", 1.5 / np.prod(shape) ** 0.5)
    return hwnn.Conv(weights, activation, _values(rng, filters, "Q2.4", 0.2), output, "Q2.4", **options)


def _signal(rng):
    layers = _conv(rng, 2, 3, 1, activation="abs", stride=2, padding=1), hwnn.AveragePool(3, 2)
    return Network("net", 10, "Q1.4", [*layers, hwnn.Scale([5, 3], hwnn.Log(precision=3), None, "UQ2.3")])


def _image(rng):
    layers = [
        _conv(rng, 4, 3, 3, 1, stride=2, padding="same", pad_value=-0.5),
        _conv(rng, 4, 3, 3, 1, activation="linear", output="Q8.8", groups=4, padding=1),
        hwnn.Scale(_values(rng, 4, "Q2.4", 0.3) + 1, "linear", None, "Q3.3"),
        hwnn.Add(inputs=[0, 2], gains=[1, -0.5]),
        hwnn.MaxPool(3, 2, 1),
    ]
    scores = _dense(rng, 24, 4, "linear", "Q4.4")
    return Network("net", 63, "Q1.5", [*layers, scores, Winner()], input_shape=(9, 7, 1))


def _chain(rng):
    layers = _conv(rng, 4, 3, 3, 1, padding=1), _conv(rng, 4, 3, 2, 4, stride=2, padding="same")
    scores = _dense(rng, 48, 3, "linear", "Q4.4")
    return Network("net", 48, "Q1.5", [*layers, scores, Winner()], input_shape=(8, 6, 1))


def _stream(rng):
    layers = _conv(rng, 3, 4, 2, dilation=2, stride=2, padding="same"), hwnn.AveragePool(2)
    return Network(
        "net", 2, "Q1.5", [hwnn.Window(12, 4), *layers, _dense(rng, 9, 3, "linear", "Q3.5"), Winner()]
    )


def _synapses(rng, inputs, neurons):
    return Dense(_values(rng, (neurons, inputs), "Q2.3", 1 / inputs**0.5) + 0.125, "linear", None, "Q8.3")


def _recurrent_spikes(rng):
    hidden = hwnn.Lif(1, 0.125, 0.5, reset="subtract", refractory=2, potential_format="Q4.4")
    last = hwnn.Lif(0.5, 0.25, adaptation=0.25, recovery=0.25, potential_format="Q4.4")
    return Network(
        "net", 6, "UQ1.0", [Feedback(1, 0, 2), _synapses(rng, 11, 5), hidden, _synapses(rng, 5, 3), last]
    )


def _spiking_classifier(rng):
    hidden = _synapses(rng, 12, 8), hwnn.Lif(1.5, 0.125, potential_format="Q4.4")
    scores = _synapses(rng, 8, 4), hwnn.Lif(1, 0.25, reset="subtract", potential_format="Q5.4")
    return Network("net", 12, "UQ0.4", [hwnn.RateEncoder(8), *hidden, *scores, hwnn.Readout(8), Winner()])


def _spiking_maps(rng):
    weights = _values(rng, (4, 3, 3, 2), "Q2.3", 0.3) + 0.125
    maps = hwnn.Conv(weights, "linear", None, "Q8.3", padding=1), hwnn.Lif(2, potential_format="Q4.3")
    pool = hwnn.AveragePool(2, output_format="UQ1.2")
    scores = _synapses(rng, 24, 3), hwnn.Lif(None, 0.125, potential_format="Q7.3")
    layers = [*maps, pool, *scores, hwnn.Readout(6, "potential"), Winner()]
    return Network("net", 48, "UQ1.0", layers, input_shape=(6, 4, 2))


SPIKING_NETWORKS = {
    "recurrent spikes": _recurrent_spikes,
    "rates to a class": _spiking_classifier,
    "convolution to a class": _spiking_maps,
}

# By name: what makes the network, and the architecture.
CORES = {
    "combinational, ReLU and winner": (_classifier, {"stages": 0}),
    "combinational, three layers of steps": (_thresholds, {"stages": 0}),
    "combinational, radial and products": (_radial, {"stages": 0}),
    "combinational, 64-16-10": (lambda rng: _classifier(rng, 64, 16, 10), {"stages": 0}),
    "pipelined, curves": (_curves, {"stages": 3}),
    "pipelined, distance and winner": (_nearest, {"stages": 2}),
    "folded": (_regression, {"multipliers": 3}),
    "folded, 196-32-10": (_large, {"multipliers": 32}),
    "loadable": (_classifier, {"multipliers": 4, "loadable": True}),
    "Hopfield, synchronous": (lambda rng: _hopfield(rng, settled=True), {}),
    "Hopfield, asynchronous": (lambda rng: _hopfield(rng, update="asynchronous", energy=True), {}),
    "spiking": (_spiking, {}),
    "feedback": (_plant, {}),
    "learning, back-propagation": (
        lambda rng: learnable(_classifier(rng, 4, 3, 3)),
        {"learn": True, "multipliers": 2},
    ),
    "learning, competitive": (lambda rng: learnable(_nearest(rng)), {"learn": True, "multipliers": 2}),
    "AXI, pipelined": (_regression, {"stages": 2, "interface": "axis", "beat": 2}),
    "AXI, loadable": (_regression, {"multipliers": 2, "loadable": True, "interface": "axis"}),
    "window of 256, 1 multiplier": (_window, {"multipliers": 1}),
    "window of 256, 4 multipliers": (_window, {"multipliers": 4}),
    "window of 256, 64 multipliers": (_window, {"multipliers": 64}),
    "convolution, parallel": (_signal, {"arch": "parallel", "stages": 0}),
    "convolution, one engine": (_image, {"multipliers": 2}),
    "convolution, several engines": (_chain, {"multipliers": 12}),
    "convolution, behind a window": (_stream, {"multipliers": 3}),
    "spikes, recurrent, parallel": (_recurrent_spikes, {"arch": "parallel"}),
    "spikes, recurrent, event-driven": (_recurrent_spikes, {"arch": "event"}),
    "spikes, rates to a class, event-driven": (_spiking_classifier, {"arch": "event"}),
    "spikes, convolution to a class, event-driven": (_spiking_maps, {"arch": "event"}),
}


def build(name, seed):
    make, architecture = CORES[name]
    return hwnn.build_core(make(np.random.default_rng([seed, list(CORES).index(name)])), **architecture)
