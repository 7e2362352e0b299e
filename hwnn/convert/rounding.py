"""Quantising one float stage to a layer, with GPTQ-style error compensation and bias correction.

Weights are rounded one input at a time, and the weights of later inputs compensate for the error so far
(Frantar and others, 2022). The bias then cancels the mean error that is left on the calibration rows.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hwnn.convert.source import LINEAR, SIGMOID, TANH, SourceActivation, SourceQuantiser, SourceStage
from hwnn.convert.thresholds import quantiser_layer, representable
from hwnn.limits import MAX_SMOOTH_FRACTION_BITS, MAX_TABLE_POINTS
from hwnn.spec import Activation, Dense, Format, Linear, Ramp, Sigmoid, Table, Tanh
from hwnn.train.arrays import Reals
from hwnn.train.error_compensation import CalibrationData
from hwnn.train.quantise import best_format, covering_format, dense

# Rounded weights can take a sum a little past the source's.
_HEADROOM = 1.05
# A neuron whose range is this many times all that its weights can add is mostly bias.
_MOSTLY_BIAS = 4
# A table covers at least -1 to 1, unless its sums stay below this, and would fall between a few of its knots.
_SMALL_SUMS = 1 / 16


class SumStatistics(NamedTuple):
    """For each neuron of a stage, its `mean` sum in the source model, and the range that it must cover."""

    mean: Reals
    low: Reals
    high: Reals


class LayerPrecision(NamedTuple):
    """A layer's bit widths. With `per_tensor` its neurons share one scale, and otherwise each has its own.

    With `keeps_units` too, a ReLU's or a linear feature map's scale is 1, so that two add up with no gains.
    """

    weight_bits: int
    value_bits: int
    per_tensor: bool
    keeps_units: bool = False


def round_stage(
    stage: SourceStage, inputs: CalibrationData, sums: SumStatistics, precision: LayerPrecision
) -> tuple[Dense, Reals]:
    """Quantise a `stage`. Returns the layer, and the scales by which its outputs become the stage's."""
    function = stage.activation
    scales = np.ones(len(stage.bias))
    weight_format = Format(True, 1, precision.weight_bits - 1)
    if isinstance(function, SourceActivation) and (function.relu or function is LINEAR):
        scales, output = _relu_scales(stage, function, inputs, sums, precision)
        if precision.keeps_units:
            integer_bits = _exponent(_weight_scales(stage, precision).max()) + (0 if stage.elementwise else 1)
            weight_format = Format(True, integer_bits, precision.weight_bits - integer_bits)
    elif function is None:
        scales = _weight_scales(stage, precision)
    else:
        weight_format = best_format(stage.matrix.astype(np.float32), precision.weight_bits, signed=True)
    if stage.elementwise:  # Its largest weight is then 1, which needs no adder.
        weight_format = Format(True, weight_format.integer_bits + 1, weight_format.fraction_bits)
    weights = inputs.rounded(stage.matrix / scales, weight_format)
    # Bias correction: the layer's mean sums become the source's, whatever errors came before.
    bias = sums.mean / scales - inputs.mean @ weights
    product_step = inputs.steps.min() * weight_format.step

    if isinstance(function, SourceQuantiser):
        return quantiser_layer(weights.T, _round_to(bias, product_step / 2), function), scales
    activation: Activation
    if function is None:
        step = 2.0 ** (_exponent(((sums.high - sums.low) / scales).max()) - precision.value_bits)
        activation = Linear()
        output = covering_format(weights, bias, inputs.formats, max(step, product_step / 2))
    elif function.relu or function is LINEAR:
        activation = function.relu or Linear()
    else:
        activation, output = _fixed_activation(function, sums, precision.value_bits)
    return dense(weights, _round_to(bias, output.step / 4), activation, output), scales


def _weight_scales(stage: SourceStage, precision: LayerPrecision) -> Reals:
    """Return each neuron's scale, such that the largest weight fills its format."""
    largest = np.abs(stage.matrix).max(axis=0)
    has_own_scale = (largest > 0) & (not precision.per_tensor)
    largest = np.where(has_own_scale, largest, largest.max() or 1)
    return largest if stage.elementwise else largest / (1 - 2.0 ** (1 - precision.weight_bits))


def _relu_scales(
    stage: SourceStage,
    relu: SourceActivation,
    inputs: CalibrationData,
    sums: SumStatistics,
    precision: LayerPrecision,
) -> tuple[Reals, Format]:
    """Return each neuron's scale and the output format, by cross-layer equalisation.

    A ReLU passes any scale on to the next layer, so each neuron can be scaled to suit both formats.
    """
    scales = np.ones(len(stage.bias)) if precision.keeps_units else _weight_scales(stage, precision)
    peaks = np.abs(relu(np.array([sums.low, sums.high]))).max(axis=0) * _HEADROOM / scales
    if precision.per_tensor or not peaks.any():
        typical_peak = peaks.max()
    else:  # A neuron that is mostly bias does not set the format.
        capped = np.minimum(peaks, _MOSTLY_BIAS * sum(2.0**stored.integer_bits for stored in inputs.formats))
        typical_peak = np.median(capped[peaks > 0])
    magnitude_bits = _exponent(typical_peak)
    signed = relu.clip is None
    integer_bits = magnitude_bits + 1 if signed else magnitude_bits
    if not precision.per_tensor:
        scales = scales * np.maximum(peaks / 2.0**magnitude_bits, 1)
    return scales, Format(signed, integer_bits, precision.value_bits - integer_bits)


def _fixed_activation(
    function: SourceActivation, sums: SumStatistics, bits: int
) -> tuple[Activation, Format]:
    """Return a fixed-point activation that approximates `function` to about `bits`, and its output format."""
    if function is SIGMOID:
        return Sigmoid(2.0 ** (2 - bits)), Format(False, 0, min(bits, MAX_SMOOTH_FRACTION_BITS))
    if function is TANH:
        return Tanh(2.0 ** (1 - bits)), Format(True, 1, min(bits - 1, MAX_SMOOTH_FRACTION_BITS))
    if function.clip:
        return Ramp(), Format(True, 2, bits - 1)
    # A straight segment's error falls with the square of its length.
    return _piecewise_linear(function, sums, bits, bits // 2 + 2)


def _piecewise_linear(
    function: SourceActivation, sums: SumStatistics, bits: int, grid_bits: int
) -> tuple[Table, Format]:
    """Fit straight segments, whose knots lie on a grid of about `2**grid_bits` points over the sums."""
    largest = np.abs([sums.low, sums.high]).max()
    radius = largest if 0 < largest < _SMALL_SUMS else 1
    low = min(sums.low.min(), -radius) * _HEADROOM
    high = max(sums.high.max(), radius) * _HEADROOM
    spacing = 2.0 ** (_exponent(high - low) - grid_bits)
    points = np.arange(np.floor(low / spacing), np.ceil(high / spacing) + 1) * spacing
    values = _without_poles(function, points, sums)
    integer_bits = _exponent(np.abs(values).max()) + 1
    output = Format(True, integer_bits, bits - integer_bits)
    ends = [*knots(values, 0, len(points) - 1, output.step / 4), len(points) - 1]
    if len(ends) > MAX_TABLE_POINTS:
        return _piecewise_linear(function, sums, bits, grid_bits - 1)
    heights = _round_to(values[ends], output.step / 2)
    return Table(tuple(points[ends].tolist()), tuple(heights.tolist())), output


def _without_poles(function: SourceActivation, points: Reals, sums: SumStatistics) -> Reals:
    """Return a function's values, limited beyond the sums' range, where one such as 1 / x may be infinite."""
    reached = function(np.clip(points, sums.low.min(), sums.high.max()))
    margin = np.ptp(reached)
    return np.clip(function(points), reached.min() - margin, reached.max() + margin)


def knots(values: Reals, first: int, last: int, tolerance: float) -> list[int]:
    """Return where segments begin, by bisection. A length that is a power of two keeps a slope short."""
    length = last - first
    line = np.linspace(values[first], values[last], length + 1)
    fits = length.bit_count() == 1 and np.abs(line - values[first : last + 1]).max() <= tolerance
    if length == 1 or fits:
        return [first]
    middle = first + 2 ** ((length - 1).bit_length() - 1)
    return knots(values, first, middle, tolerance) + knots(values, middle, last, tolerance)


def _exponent(magnitude: Any) -> int:
    """Return the smallest n, from -19 up, for which `2**n` is above `magnitude`."""
    return math.frexp(max(float(magnitude), 2.0**-20))[1]


def _round_to(values: Reals, step: float) -> Reals:
    return representable(np.rint(values / step) * step)
