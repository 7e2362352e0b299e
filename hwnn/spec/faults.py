"""Fault injection: bit flips in the weights, and stuck-at faults in neurons.

The result is an ordinary network, with a model and hardware of its own.
"""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
from msgspec.structs import replace

from hwnn.errors import HwnnError, check_seed
from hwnn.spec.activations import Linear
from hwnn.spec.base import finite, whole
from hwnn.spec.kinds import Layer
from hwnn.spec.layers import Dense
from hwnn.spec.network import Network, check_network, spliced


def flip_bits(network: Network, chance: float, *, seed: int = 0) -> Network:
    """A copy of a network with random bit errors in the weights of its dense and distance layers.

    Parameters
    ----------
    network : Network
        It must have at least one such layer.
    chance : float
        The probability, from 0 to 1, with which each stored bit of each weight flips. Biases do not change.
    seed : int, default 0
        Chooses the bits.

    Returns
    -------
    Network
    """
    check_network(network)
    check_seed(seed)
    if not 0 <= finite("chance", chance) <= 1:
        raise HwnnError(f"chance is {chance}; give a number from 0 to 1, such as 0.01")
    if not any(layer.has_weighted_sums for layer in network.layers):
        raise HwnnError(f"{network.name} has no dense or distance layer; give a network that has one")
    rng = np.random.default_rng(seed)
    layers = [
        _with_flipped_bits(layer, chance, rng) if layer.has_weighted_sums else layer
        for layer in network.layers
    ]
    return replace(network, layers=layers)


def _with_flipped_bits(layer: Layer, chance: float, rng: np.random.Generator) -> Layer:
    codes, fmt = layer.parameters["weights"]
    codes = codes.copy()
    for bit in range(fmt.width):
        # A sign bit stands for all the bits above it too.
        is_sign = fmt.signed and bit == fmt.width - 1
        mask = -1 << bit if is_sign else 1 << bit
        codes[rng.random(codes.shape) < chance] ^= mask
    return replace(layer, weights=codes * fmt.step)


def stick_neurons(network: Network, layer: int, neurons: Iterable[int], value: float = 0) -> Network:
    """A copy of a network in which some neurons are stuck at a constant output.

    Parameters
    ----------
    network : Network
    layer : int
        The index, from 0, of a dense or distance layer.
    neurons : iterable of int
        The indices, from 0, of the faulty neurons in that layer.
    value : float, default 0
        Their output. It goes to the nearest value that a neuron's format holds, so infinity is the highest.

    Returns
    -------
    Network
        It has one more layer, just after the faulty one, and no learning rule.
    """
    check_network(network)
    index = whole("layer", layer, 0, len(network.layers) - 1)
    if not network.layers[index].has_weighted_sums:
        raise HwnnError(f"layer {index} is not a dense or distance layer; choose one that is")
    if not isinstance(neurons, Iterable):
        raise HwnnError(f"neurons is {neurons!r:.40}; give a list of their numbers, such as [0, 3]")
    if not isinstance(value, Real) or np.isnan(value):
        raise HwnnError(f"value is {value!r:.40}; give a number")
    output = network.tensors[index + 1]
    formats = output.formats
    weights: Any = np.eye(len(formats))
    bias: Any = np.zeros(len(formats))
    for neuron in neurons:
        fmt = formats[whole("a neuron", neuron, 0, len(formats) - 1)]
        code = np.clip(np.floor(value / fmt.step + 0.5), fmt.min_code, fmt.max_code)
        weights[neuron] = 0
        bias[neuron] = code * fmt.step
    fault = Dense(weights, Linear(), bias, output.format_names)
    layers = spliced(network.layers, {index: [network.layers[index], fault]})
    return replace(network, layers=layers, learning=None)
