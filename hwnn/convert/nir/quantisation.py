"""Fixed-point formats for the stages of a linearised NIR graph.

Values keep the graph's own units. Sums are exact, so only parameters and decays are rounded.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hwnn.convert.nir.graph import NirGraph
from hwnn.convert.nir.linear_paths import Pooling, Synapses
from hwnn.convert.nir.linearisation import ChainStage, NeuronParameters
from hwnn.errors import at
from hwnn.limits import MAX_DECAY_BITS, MAX_FORMAT_BITS, MAX_POTENTIAL_BITS
from hwnn.spec import AveragePool, Conv, Dense, Feedback, Format, Layer, Lif, Linear
from hwnn.spec.formats import WideFormat
from hwnn.spec.spiking import SPIKE
from hwnn.train.arrays import Reals
from hwnn.train.mlp import rounded

# The bits of a potential times a decay.
_MAX_PRODUCT_BITS = MAX_POTENTIAL_BITS + 12
# A sum keeps at most this many of an input's bits below its leading one, or below 1 if that is lower.
_INPUT_BITS = 8
# A decay rounds down, which lowers a potential by half a step over the leak. Up to so many bits offset that.
_MAX_GUARD_BITS = 8
# No parameter smaller than this decides a format.
_SMALLEST = 2.0**-24


class SpikingPrecision(NamedTuple):
    """The choices that fix every format.

    Attributes
    ----------
    bits : int
        The width of the weights, and the significant bits of the other parameters.
    margin : float
        Potentials reach this many times the peak of the reference, unless they provably need less.
    thresholds : float
        The potentials of firing neurons saturate beyond about this many times their threshold.
    """

    bits: int
    margin: float
    thresholds: float = math.inf


class Quantised(NamedTuple):
    """The `layers` for a chain of stages, and the index of each stage's last one."""

    layers: tuple[Layer, ...]
    ends: tuple[int, ...]


def quantise(
    stages: Sequence[ChainStage],
    input_format: Format,
    peaks: Mapping[str, float],
    graph: NirGraph,
    precision: SpikingPrecision,
) -> Quantised:
    """Round a graph's `stages`. `peaks` has the largest magnitude of each input and population."""
    sizes = [
        len(_delay_lines(stage, {})) + len(stage.synapses) + (stage.neurons is not None) for stage in stages
    ]
    ends = tuple((np.cumsum(sizes) - 1).tolist())
    layers: list[Layer] = []
    fmt = input_format
    for stage in stages:
        names = stage.populations or tuple(stage.layout.positions)
        with at(f"node {names[0]!r:.60}"):
            layers += _delay_lines(stage, dict(enumerate(ends)))
            # A potential that is fed back has no format yet, so its peak stands in.
            fed_back = [stages[taps.source] for taps in stage.past_outputs]
            formats = [fmt, *(_estimated_format(source, peaks, precision) for source in fed_back)]
            own = _stage_layers(stage, formats, _peak(stage, peaks), graph, precision)
        layers += own
        last: Any = own[-1]
        fmt = (
            SPIKE
            if stage.fires
            else Format.parse(getattr(last, "potential_format", None) or last.output_format)
        )
    return Quantised(tuple(layers), ends)


def _delay_lines(stage: ChainStage, ends: Mapping[int, int]) -> list[Feedback]:
    if not stage.past_outputs:
        return [Feedback(0, stage.past_inputs)] if stage.past_inputs else []
    return [
        Feedback(taps.depth, 0 if number else stage.past_inputs, ends.get(taps.source))
        for number, taps in enumerate(stage.past_outputs)
    ]


def _peak(stage: ChainStage, peaks: Mapping[str, float]) -> float:
    """The largest potential of a stage, with those that it relays."""
    relayed = [1 if stage.fires else max(peaks.get(name, 0), 1) for name in stage.relays]
    return max([_SMALLEST, *relayed, *(peaks[name] for name in stage.populations)])


def _estimated_format(stage: ChainStage, peaks: Mapping[str, float], precision: SpikingPrecision) -> Format:
    if stage.fires:
        return SPIKE
    integer_bits = _exponent(_peak(stage, peaks) * precision.margin) + 1
    return Format(True, integer_bits, MAX_FORMAT_BITS - integer_bits)


def _stage_layers(
    stage: ChainStage, formats: Sequence[Format], peak: float, graph: NirGraph, precision: SpikingPrecision
) -> list[Layer]:
    """The synapses and neurons of a stage, whose inputs have these `formats`."""
    layers: list[Layer] = []
    for synapses in stage.synapses:
        if isinstance(synapses, Pooling):
            (fmt,) = formats
            bits = min(math.prod(synapses.size).bit_length() - 1, MAX_FORMAT_BITS - fmt.width)
            formats = [Format(fmt.signed, fmt.integer_bits, fmt.fraction_bits + bits)]
            layers.append(AveragePool(synapses.size, output_format=str(formats[0])))
        else:
            layer, resolution = _weighted_layer(synapses, formats, precision.bits)
            formats = layer.output_formats[:1]
            layers.append(layer)
    if stage.neurons is not None:
        layers.append(_lif(stage.neurons, stage.fires, formats[0], resolution, peak, graph, precision))
    return layers


def _weighted_layer(synapses: Synapses, formats: Sequence[Format], bits: int) -> tuple[Dense | Conv, int]:
    """The layer, and the fraction bits that its sums would have if the weights used all of theirs."""
    weight_format = _weight_format(synapses.weights, bits)
    weights: Any = rounded(synapses.weights.astype(float), weight_format)
    input_bits = max(
        min(fmt.fraction_bits, max(bits, _INPUT_BITS) - min(fmt.integer_bits, 0)) for fmt in formats
    )
    resolution = weight_format.fraction_bits + input_bits
    fraction_bits = Format.narrowest(weights).fraction_bits + max(fmt.fraction_bits for fmt in formats)
    fraction_bits = max(min(fraction_bits, resolution), _fraction_bits(synapses.bias, bits, resolution + 2))

    ends = [code * fmt.step for fmt in formats for code in (fmt.min_code, fmt.max_code)]
    products = np.multiply.outer([min(ends), max(ends)], weights.reshape(len(weights), -1))
    reach = np.maximum(products.max(axis=0).sum(axis=1), -products.min(axis=0).sum(axis=1))
    integer_bits = _exponent((reach + abs(synapses.bias)).max() + 2.0**-fraction_bits) + 1
    output = Format(True, integer_bits, min(fraction_bits, MAX_FORMAT_BITS - integer_bits))
    bias: Any = rounded(synapses.bias.astype(float), output)
    if not synapses.axes:
        return Dense(weights, Linear(), bias, str(output)), resolution
    filters: Any = np.moveaxis(weights, 1, -1)
    layer = Conv(
        filters,
        Linear(),
        bias,
        str(output),
        stride=_per_axis([axis.stride for axis in synapses.axes]),
        dilation=_per_axis([axis.dilation for axis in synapses.axes]),
        padding=tuple((axis.before, axis.after) for axis in synapses.axes),
        groups=synapses.groups,
    )
    return layer, resolution


def _per_axis(values: Sequence[int]) -> int | tuple[int, ...]:
    return values[0] if len(set(values)) == 1 else tuple(values)


def _weight_format(weights: Reals, bits: int) -> Format:
    """Of the format that holds every weight and the one of half its range, that of less squared error."""
    needed = _exponent(abs(weights).max()) + 1
    choices = [Format(True, integer_bits, bits - integer_bits) for integer_bits in (needed, needed - 1)]
    return min(choices, key=lambda fmt: float(np.square(rounded(weights.astype(float), fmt) - weights).sum()))


def _lif(
    neurons: NeuronParameters,
    fires: bool,
    sums: Format,
    resolution: int,
    peak: float,
    graph: NirGraph,
    precision: SpikingPrecision,
) -> Lif:
    threshold = neurons.threshold if fires else np.zeros(1)
    levels = [threshold, neurons.bias, neurons.reset_potential]
    decays = np.concatenate([neurons.leak, neurons.current_leak])
    slowest = decays[decays >= _SMALLEST].min(initial=1)
    decay_bits = _fraction_bits(decays, precision.bits + _exponent(1 / slowest) - 1, MAX_DECAY_BITS)

    fraction_bits = max(
        sums.fraction_bits, *(_fraction_bits(each, precision.bits, resolution + 8) for each in levels)
    )
    if slowest < 1:
        fraction_bits = max(fraction_bits, resolution + min(_exponent(1 / slowest) - 1, _MAX_GUARD_BITS))
    highest_level = max(abs(each).max() for each in levels)
    reach = min(peak * precision.margin, _provable_peak(neurons, sums) + highest_level)
    if fires and highest_level:
        reach = min(reach, precision.thresholds * highest_level * (1 - _SMALLEST))
    integer_bits = _exponent(max(reach, 1.5 * highest_level)) + 1
    max_width = min(MAX_POTENTIAL_BITS if fires else MAX_FORMAT_BITS, _MAX_PRODUCT_BITS - decay_bits)
    fmt = WideFormat(True, integer_bits, max(min(fraction_bits, max_width - integer_bits), 2 - integer_bits))

    def on_grid(values: Reals, bits: int) -> Any:
        return np.ldexp(np.rint(np.ldexp(values, bits)), -bits)

    # A potential on the grid is above a threshold just if it is above the threshold rounded down.
    lowered: Any = np.floor(threshold / fmt.step) * fmt.step
    # With no leak, a delay changes nothing.
    is_delayed = bool(fires and graph.subtracts_late and neurons.leak.any())
    subtracts = is_delayed or (fires and graph.subtracts and (neurons.leak < 1).any())
    return Lif(
        lowered if fires else None,
        on_grid(neurons.leak, decay_bits),
        on_grid(neurons.current_leak, decay_bits),
        on_grid(neurons.bias, fmt.fraction_bits),
        "subtract" if subtracts else "zero",
        on_grid(neurons.reset_potential, fmt.fraction_bits),
        tuple(neurons.refractory.astype(int).tolist()),
        potential_format=str(fmt),
        reset_delay=is_delayed,
    )


def _provable_peak(neurons: NeuronParameters, sums: Format) -> float:
    """A bound on potentials and currents whatever the input, from the sum of a geometric series."""
    current = 2.0 ** (sums.integer_bits - 1) / max(neurons.current_leak.min(), _SMALLEST)
    return float((current + abs(neurons.bias).max()) / max(neurons.leak.min(), _SMALLEST))


def _fraction_bits(values: Reals, bits: int, most: int) -> int:
    """The fraction bits that give the largest of `values` so many significant `bits`, less any that are 0."""
    if abs(values).max() < _SMALLEST:
        return -MAX_FORMAT_BITS
    wanted = min(bits - _exponent(abs(values).max()), most)
    codes = int(np.bitwise_or.reduce(np.rint(np.ldexp(abs(values), wanted)).astype(np.int64)))
    return wanted - (codes & -codes).bit_length() + 1 if codes else -MAX_FORMAT_BITS


def _exponent(magnitude: float) -> int:
    """The smallest n for which `2**n` is above `magnitude`."""
    return math.frexp(max(float(magnitude), _SMALLEST))[1]
