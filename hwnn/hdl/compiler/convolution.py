"""The parallel circuits of convolutions, scales and average pools: a neuron for every output.

All positions go through the adder-graph compiler together, so those that overlap share their adders.
"""

from collections.abc import Sequence
from fractions import Fraction
from itertools import count, product
from math import ceil

import numpy as np

from hwnn.hdl.compiler.arithmetic import LinearCombination
from hwnn.hdl.compiler.layers import LayerContext, LayerSums, build_neurons, layer_circuit
from hwnn.hdl.compiler.words import Word
from hwnn.spec import AveragePool, Conv, Linear, Scale
from hwnn.spec.sliding import Geometry
from hwnn.spec.structure import OutputStage


def taps_under(geometry: Geometry, position: int, channels: Sequence[int]) -> list[int | None]:
    """The index of each input under the kernel at a `position`, by tap and channel. Padding is None."""
    along = []
    for axis, output in zip(geometry.axes, np.unravel_index(position, geometry.positions or 1), strict=False):
        start = int(output) * axis.stride - axis.before
        along.append(range(start, start + axis.span, axis.dilation))
    indices: list[int | None] = []
    for place in product(*along):
        pixel = 0
        is_inside = True
        for axis, coordinate in zip(geometry.axes, place, strict=True):
            pixel = pixel * axis.extent + coordinate
            is_inside &= 0 <= coordinate < axis.extent
        indices += [pixel * geometry.channels + channel if is_inside else None for channel in channels]
    return indices


def _aligned_inputs(context: LayerContext) -> tuple[list[int], int]:
    """The factor that gives each input the finest of their steps, and the fraction bits of that."""
    finest = max(fmt.fraction_bits for fmt in context.formats)
    return [1 << finest - fmt.fraction_bits for fmt in context.formats], finest


def _combination(
    context: LayerContext, factors: Sequence[int], weights: Sequence[int], taps: Sequence[int | None]
) -> LinearCombination:
    inside = [(weight, tap) for weight, tap in zip(weights, taps, strict=True) if tap is not None]
    scaled = [weight * factors[tap] for weight, tap in inside]
    return LinearCombination.of(scaled, [context.inputs[tap] for _, tap in inside])


@layer_circuit.register
def _filter_circuit(layer: Conv | Scale, context: LayerContext) -> dict[int, Word]:
    network = context.network
    geometry = layer.geometry(network.operands(context.layer_index)[0].shape)
    factors, input_bits = _aligned_inputs(context)
    padding = int(Fraction(layer.padding_value) * Fraction(2) ** input_bits)
    product_bits = input_bits + layer.weight_q.fraction_bits
    sums = LayerSums((), {}, {}, {}, max(product_bits, layer.bias_q.fraction_bits))
    filters = len(layer.weights)
    per_group = geometry.channels // layer.group_count
    for neuron in context.wanted:
        position, row = divmod(neuron, filters)
        first = row * layer.group_count // filters * per_group
        taps = taps_under(geometry, position, range(first, first + per_group))
        weights = [code << sums.sum_bits - product_bits for code in layer.weight_codes[row].tolist()]
        sums.totals[neuron] = _combination(context, factors, weights, taps)
        padded = sum(weight for weight, tap in zip(weights, taps, strict=True) if tap is None)
        bias = int(layer.bias_codes[row]) << sums.sum_bits - layer.bias_q.fraction_bits
        sums.biases[neuron] = bias + padded * padding
    stage = layer.output_stage._replace(formats=network.formats[context.layer_index + 1])
    return build_neurons(context.arithmetic, stage, sums)


@layer_circuit.register
def _average_pool_circuit(layer: AveragePool, context: LayerContext) -> dict[int, Word]:
    network = context.network
    geometry = layer.geometry(network.operands(context.layer_index)[0].shape)
    formats = network.formats[context.layer_index + 1]
    factors, input_bits = _aligned_inputs(context)
    stage = OutputStage(Linear(), formats, "nearest", "clamp")
    outputs: dict[int, Word] = {}
    for neuron in context.wanted:
        position, channel = divmod(neuron, geometry.channels)
        taps = taps_under(geometry, position, [channel])
        total = _combination(context, factors, [1] * len(taps), taps)
        finer_bits = max(formats[neuron].fraction_bits - input_bits, 0)
        scale, shift, bias = reciprocal(len(taps), total.low, total.high, finer_bits)
        if scale > 1:
            with context.arithmetic.circuit.scope(f"neuron{neuron}"):
                total = LinearCombination.of([scale], [context.arithmetic.value(total, name="total")])
        sums = LayerSums((), {}, {neuron: total}, {neuron: bias}, input_bits + shift)
        outputs |= build_neurons(context.arithmetic, stage, sums)
    return outputs


def reciprocal(divisor: int, low: int, high: int, fraction_bits: int) -> tuple[int, int, int]:
    """Division by a constant: (sum * scale + bias) / 2**shift rounds as sum / `divisor` does.

    That holds for sums from `low` to `high`, to the nearest step of up to `fraction_bits`, with ties up. The
    error is never negative, and is less than any quotient's distance below a tie. Returns scale, shift, bias.
    """
    for shift in count():
        scale = ceil(Fraction(1 << shift, divisor))
        excess = scale - Fraction(1 << shift, divisor)
        bias = ceil(-low * excess)
        if high * excess + bias < Fraction(1 << shift, divisor << fraction_bits + 1):
            break
    return scale, shift, bias
