"""From a trained ReLU network to one that spikes."""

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

# The percentile of a layer's outputs that should still not fire in every step.
_BUSIEST = 99.5
# A bias keeps so many more fraction bits than the weights have.
_BIAS_BITS = 2


def to_spiking(network: Network, data: Data, *, label: str | int | None = None, steps: int = 64) -> Network:
    """`network`, with `Spiking` layers whose rates stand for its ReLU outputs and its classes' scores.

    Each keeps its weights, and gets the threshold that suits `data`'s training rows. More `steps`, a power
    of two, follow the original more closely. A last layer that gives values stays dense.
    """
    check_network(network)
    if whole("steps", steps, 2, MAX_SPIKING_STEPS).bit_count() != 1:
        raise HwnnError(f"steps is {steps}; give a power of two, such as 64")
    check_exact_sums(network.layers, "a spiking copy")
    classifies = network.layers[-1] == Winner()
    table = read_all_for(network, data)
    with at(table.source):
        codes = encode_fields(network, match_fields(network, table, label)[0])[0][: table.test_start]
    outputs = map(to_values, Model(network).trace(codes), network.formats[1:])
    formats, inputs = network.input_formats, to_values(codes, network.input_formats)
    negative = np.flatnonzero([each.signed for each in formats])
    layers: list[Layer] = [_both_signs(formats)] if len(negative) else []
    # The next layer's inputs spike in every step at `full_scale`, which stands for the value `peak`.
    peak = full_scale = max(_power_of_two(np.abs(inputs).max()), *(each.step for each in formats))
    dense = network.layers[: len(network.layers) - classifies]
    for index, (layer, values) in enumerate(zip(dense, outputs, strict=False)):
        last = index == len(dense) - 1
        with at(f"layers[{index}]"):
            allowed = UNSCALED if last else (Relu(),)
            if (
                not isinstance(layer, Dense)
                or layer.activation not in allowed
                or (last and not index and not classifies)
            ):
                raise HwnnError(
                    "only dense ReLU layers convert, followed by scores or values; train with relu"
                )
        weights: Any = np.array(layer.weights)
        bias: Any = np.array(layer.bias)
        if last and not classifies:
            layers.append(replace(layer, weights=weights * peak / full_scale, weight_format=None))
            break
        if not index:
            weights = np.hstack([weights, -weights[:, negative]])
        if last:  # Only the best score must be told from the others, so the rates are spent on its range.
            values = values.max(axis=1)
            floor = values.min() - values.std()
            values, bias = values - floor, bias - floor
        top = _power_of_two(max(np.percentile(values, _BUSIEST), values.max() / 4, layer.weight_q.step))
        bias_step = layer.weight_q.step / 2**_BIAS_BITS
        bias = np.rint(bias / peak / bias_step) * bias_step
        layers.append(Spiking(weights, top / peak, steps, bias, full_scale))
        peak, full_scale = top, steps
    return replace(network, layers=(*layers, *network.layers[len(dense) :]))


def _both_signs(formats: tuple[Format, ...]) -> Dense:
    """Each input, then minus each signed one. A negative number sends no spikes, so the two make it up."""
    signed = [index for index, each in enumerate(formats) if each.signed]
    rows: Any = np.vstack([np.eye(len(formats)), -np.eye(len(formats))[signed]])
    unsigned = [f"UQ{each.integer_bits}.{each.fraction_bits}" for each in formats]
    return Dense(rows, Relu(), output_format=(*unsigned, *(unsigned[index] for index in signed)))


def _power_of_two(value: float) -> float:
    """The least that is no smaller."""
    return float(2.0 ** np.ceil(np.log2(value))) if value else 0.0
