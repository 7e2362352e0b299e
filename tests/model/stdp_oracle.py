"""STDP in exact fractions, a synapse at a time, as docs/learning.md states it; and seeded networks for it."""

import math
from fractions import Fraction

import numpy as np

from hwnn import Dense, Feedback, Format, Learning, Network
from tests.hdl.onchip.oracle import next_noise
from tests.model.oracle import store
from tests.model.spiking_oracle import _integrate
from tests.networks import pick
from tests.spiking import random_neurons


class StdpOracle:
    def __init__(self, network):
        self.network = network
        self.weights = [list(map(Fraction, row)) for row in network.layers[-2].weights]
        self.rate = network.learning.rate
        self.noise = network.learning.first_noise
        self.reset()

    def reset(self):
        self.pre = [0] * self.network.inputs
        self.post = [0] * self.network.outputs
        self.fired = [0] * self.network.outputs
        self.states = [{} for _ in self.post]

    def _trace(self, value):
        fmt = self.network.learning.delta_q
        step = Fraction(fmt.step)
        return min(value // step, fmt.max_code) * step

    def feed(self, sample):
        learns, *spikes = map(int, sample)
        learning = self.network.learning
        synapses, neurons = self.network.layers[-2:]
        sources = spikes + self.fired
        for neuron, row in enumerate(self.weights):
            total = Fraction(synapses.bias[neuron]) + sum(w * x for w, x in zip(row, sources, strict=False))
            fmt = synapses.output_formats[0]
            current = store(total, fmt, synapses.rounding, synapses.overflow) * Fraction(fmt.step)
            self.fired[neuron] = _integrate(neurons, neuron, self.states[neuron], current)

        gain = Fraction(self.rate)
        decayed = [self._trace(trace * (1 - Fraction(learning.pre_leak))) for trace in self.pre]
        self.pre = [self._trace(trace + gain * spike) for trace, spike in zip(decayed, spikes, strict=True)]
        self.post = [self._trace(trace * (1 - Fraction(learning.post_leak))) for trace in self.post]
        if learns:
            self._update(spikes)
        gain *= Fraction(learning.depression)
        self.post = [self._trace(trace + gain * y) for trace, y in zip(self.post, self.fired, strict=True)]
        return list(self.fired)

    def _update(self, spikes):
        step = Fraction(self.network.layers[-2].weight_q.step)
        low, high = map(Fraction, self.network.learning.bounds)
        dither = Fraction(2 * (self.noise >> 20 & 1023) + 1, 2048)
        for row, fired, post in zip(self.weights, self.fired, self.post, strict=True):
            for source, (spike, pre) in enumerate(zip(spikes, self.pre, strict=True)):
                if fired or spike:
                    changed = math.floor((row[source] + fired * pre - spike * post) / step + dither) * step
                    row[source] = min(max(changed, low), high)
        self.noise = next_noise(self.noise)


def random_stdp_network(seed):
    rng = np.random.default_rng(seed)
    inputs = pick(rng, [1, 2, 5, 8, 13])
    neurons = pick(rng, [1, 2, 3, 5, 8])
    weight = Format.parse(pick(rng, ["Q3.3", "Q4.12", "UQ1.7", "Q2.6", "Q8.24"]))
    low, high = pick(rng, [(0, 1), (0.25, 1.5), *([(-1, 1), (-2, 0.5)] if weight.signed else [])])
    weights = rng.integers(8 * low, 8 * high + 1, (neurons, inputs)) / 8
    layers = []
    if rng.random() < 0.6:
        layers.append(Feedback())
        weights = np.hstack([weights, rng.integers(-16 * weight.signed, 4, (neurons, neurons)) / 8])
    bias = pick(rng, [None, rng.integers(-1, 4, neurons) / 8])
    output = pick(rng, ["Q12.8", "Q8.16", "Q3.1"])
    layers.append(
        Dense(weights, "linear", bias, output, str(weight), rounding=pick(rng, ["nearest", "down"]))
    )
    layers.append(random_neurons(rng, (neurons,)))
    learning = Learning(
        "stdp",
        rate=pick(rng, [0.0625, 0.1875, 0.75]),
        rate_format=pick(rng, ["UQ1.11", "UQ0.4", "UQ2.30"]),
        delta_format=pick(rng, ["Q2.14", "Q1.5", "Q4.4", "Q2.30"]),
        depression=pick(rng, [0.75, 0.75, 1, 2.3125, 0]),
        pre_leak=pick(rng, [0.125, 0.125, 0.34375, 0, 1]),
        post_leak=pick(rng, [0.0625, 0.0625, 0.5 + 2**-16, 0, 1]),
        bounds=(low, high),
        seed=seed,
    )
    return Network("net", inputs, "UQ1.0", layers, learning=learning)


def random_steps(network, count, rng):
    """Samples whose share of spikes varies. Most are learned."""
    spikes = rng.random((count, network.inputs)) < rng.random((count, 1))
    return np.column_stack([rng.random(count) < 0.8, spikes]).astype(np.int64)
