"""Converting a trained ReLU network into a rate-coded spiking network, by threshold balancing."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from hwnn.data import Data
from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_SPIKING_STEPS
from hwnn.model import Model, encode_fields, to_values
from hwnn.model.encoding import match_fields, read_all_for
from hwnn.spec import UNSCALED, Dense, Format, Layer, Network, Relu, Spiking, Winner, check_network
from hwnn.spec.base import whole
from hwnn.spec.layers import check_exact_sums
from hwnn.spec.network import check_chain

# Outputs up to this percentile of a layer's must fit within a rate of one spike per step.
_PERCENTILE = 99.5
# A bias keeps this many more fraction bits than the weights have.
_BIAS_BITS = 2


def to_spiking(network: Network, data: Data, *, label: str | int | None = None, steps: int = 64) -> Network:
    """Convert a ReLU network to `Spiking` layers, whose firing rates stand for its outputs and class scores.

    Each layer keeps its weights, and gets the threshold that suits its outputs on `data`. A last layer that
    gives values stays dense.

    Parameters
    ----------
    network : Network
        Dense ReLU layers, followed by values, or by scores and a `Winner`.
    data : path, array, pair of arrays, or mapping of arrays
        Typical rows. If they came split, only the training rows are used.
    label : str or int, optional
        A column of `data` that is not an input.
    steps : int, default 64
        The time steps per answer, a power of two. More steps follow the original more closely.

    Returns
    -------
    Network
        A network with the same inputs, and the same classes or labels.

    Raises
    ------
    HwnnError
        If `network` has other layers, `data` does not match it, or `steps` is not allowed.
    """
    check_network(network)
    if whole("steps", steps, 2, MAX_SPIKING_STEPS).bit_count() != 1:
        raise HwnnError(f"steps is {steps}; give a power of two, such as 64")
    check_chain(network, "a spiking copy")
    check_exact_sums(network.layers, "a spiking copy")
    if network.is_spiking:
        raise HwnnError(f"{network.name} is a spiking network already; give one of dense ReLU layers")
    if network.is_multirate:
        raise HwnnError(
            f"{network.name} has a window, but only dense ReLU layers convert; give it plain inputs"
        )
    table = read_all_for(network, data)
    with at(table.source):
        fields, _ = match_fields(network, table, label)
        codes = encode_fields(network, fields)[0][: table.test_start]
    outputs = map(to_values, Model(network).trace(codes), network.formats[1:])
    formats = network.input_formats
    signed = [index for index, stored in enumerate(formats) if stored.signed]
    layers: list[Layer] = [_split_signs(formats, signed)] if signed else []

    # The next layer's inputs spike in every step at `full_scale`, which stands for the value `peak`.
    peak = _next_power_of_two(np.abs(to_values(codes, formats)).max())
    peak = max(peak, *(stored.step for stored in formats))
    full_scale = peak
    classifies = network.layers[-1] == Winner()
    dense = network.layers[:-1] if classifies else network.layers
    for index, (layer, values) in enumerate(zip(dense, outputs, strict=False)):
        is_last = index == len(dense) - 1
        stays_dense = is_last and not classifies
        allowed = UNSCALED if is_last else (Relu(),)
        is_only_layer = stays_dense and index == 0
        if not isinstance(layer, Dense) or layer.activation not in allowed or is_only_layer:
            raise HwnnError(
                f"layers[{index}]: only dense ReLU layers convert, followed by scores or values; "
                "train with relu"
            )
        weights: Any = np.array(layer.weights)
        bias: Any = np.array(layer.bias)
        if stays_dense:
            layers.append(replace(layer, weights=weights * peak / full_scale, weight_format=None))
            break
        if index == 0:
            weights = np.hstack([weights, -weights[:, signed]])
        if is_last:  # Only the best score must be told from the others, so the rates cover its range.
            values = values.max(axis=1)
            floor = values.min() - values.std()
            values = values - floor
            bias = bias - floor
        weight_step = layer.weight_q.step
        output_peak = _next_power_of_two(
            max(np.percentile(values, _PERCENTILE), values.max() / 4, weight_step)
        )
        bias_step = weight_step / 2**_BIAS_BITS
        bias = np.rint(bias / peak / bias_step) * bias_step
        layers.append(Spiking(weights, output_peak / peak, steps, bias, full_scale))
        peak = output_peak
        full_scale = steps
    return replace(network, layers=(*layers, *network.layers[len(dense) :]))


def _split_signs(formats: tuple[Format, ...], signed: list[int]) -> Dense:
    """Return a layer of each input, and then each `signed` one negated: a negative number sends no spikes."""
    identity = np.eye(len(formats))
    weights: Any = np.vstack([identity, -identity[signed]])
    unsigned = [f"UQ{stored.integer_bits}.{stored.fraction_bits}" for stored in formats]
    return Dense(weights, Relu(), output_format=(*unsigned, *(unsigned[index] for index in signed)))


def _next_power_of_two(value: float) -> float:
    """Return the least power of two that is at least `value`, or 0 for 0."""
    return float(2.0 ** np.ceil(np.log2(value))) if value else 0.0
