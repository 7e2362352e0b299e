"""Damaged copies of a network. Each is an ordinary network, with a model and hardware of its own."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
from msgspec.structs import replace

from hwnn.errors import HwnnError, check_seed
from hwnn.spec.activations import Linear
from hwnn.spec.base import finite, whole
from hwnn.spec.feedback import Feedback
from hwnn.spec.kinds import Layer
from hwnn.spec.layers import Dense, Distance, Neurons
from hwnn.spec.network import Network, check_network


def flip_bits(network: Network, chance: float, *, seed: int = 0) -> Network:
    """`network`, in which each stored bit of a dense or distance layer's weights flips with this `chance`."""
    check_network(network)
    check_seed(seed)
    if not 0 <= finite("chance", chance) <= 1:
        raise HwnnError(f"chance is {chance}; give a number from 0 to 1, such as 0.01")
    if not any(isinstance(layer, Dense | Distance) for layer in network.layers):
        raise HwnnError(f"{network.name} has no dense or distance layer; give a network that has one")
    rng = np.random.default_rng(seed)

    def damaged(layer: Neurons) -> Any:
        stored, codes = layer.weight_q, layer.weight_codes.copy()
        for bit in range(stored.width):
            # A sign bit stands for all the bits above it too.
            mask = (-1 if stored.signed and bit == stored.width - 1 else 1) << bit
            codes[rng.random(codes.shape) < chance] ^= mask
        return replace(layer, weights=codes * stored.step)

    layers = [damaged(each) if isinstance(each, Dense | Distance) else each for each in network.layers]
    return replace(network, layers=layers)


def stick_neurons(network: Network, layer: int, neurons: Iterable[int], value: float = 0) -> Network:
    """`network`, in which these `neurons` of a dense or distance `layer` always give `value`.

    Both count from 0. The value goes to the nearest that a neuron's format holds, so infinity is its highest.
    The fault is one more layer, just after that one.
    """
    check_network(network)
    index = whole("layer", layer, 0, len(network.layers) - 1)
    if not isinstance(faulty := network.layers[index], Dense | Distance):
        raise HwnnError(f"layer {index} is not a dense or distance layer; choose one that is")
    if not isinstance(neurons, Iterable):
        raise HwnnError(f"neurons is {neurons!r:.40}; give a list of their numbers, such as [0, 3]")
    if not isinstance(value, Real) or np.isnan(value):
        raise HwnnError(f"value is {value!r:.40}; give a number")
    formats = faulty.output_formats
    passed: Any = np.eye(len(formats))
    held: Any = np.zeros(len(formats))
    for neuron in neurons:
        stored = formats[whole("a neuron", neuron, 0, len(formats) - 1)]
        code = np.clip(np.floor(value / stored.step + 0.5), stored.min_code, stored.max_code)
        passed[neuron], held[neuron] = 0, code * stored.step
    layers = [_renumbered(each, index) for each in network.layers]
    layers.insert(index + 1, Dense(passed, Linear(), held, faulty.output_format))
    return replace(network, layers=layers, learning=None)


def _renumbered(layer: Layer, faulty: int) -> Layer:
    if isinstance(layer, Feedback) and layer.source is not None and layer.source >= faulty:
        return replace(layer, source=layer.source + 1)
    return layer
