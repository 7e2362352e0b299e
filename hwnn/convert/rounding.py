"""Rounding one float stage to a layer, given what reaches it on the calibration rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from hwnn.convert.source import SIGMOID, TANH, Curve, Levels, Reals, SourceLayer
from hwnn.convert.thresholds import held, level_layer
from hwnn.limits import MAX_SMOOTH_FRACTION_BITS, MAX_TABLE_POINTS
from hwnn.spec import Activation, Dense, Format, Linear, Ramp, Sigmoid, Table, Tanh
from hwnn.train.mlp import rounded
from hwnn.train.partial_networks import dense
from hwnn.train.quantise import best_format, covering_format

_BLOCK = 1024
_DAMPING = 0.02
# Rounded weights can take a sum a little past the source's.
_HEADROOM = 1.05
_MOSTLY_BIAS = 4


class CalibrationData:
    """What reaches a layer: `codes` on the calibration rows, in `formats`."""

    def __init__(self, codes: Any, formats: tuple[Format, ...]) -> None:
        self.codes, self.formats = codes, formats
        self.steps = np.array([each.step for each in formats])
        self.mean = codes.mean(axis=0) * self.steps
        self._shares: dict[int, Reals] = {}

    def rounded(self, weights: Reals, stored: Format) -> Reals:
        """Round input by input, letting later weights make up for earlier errors. Zeros stay zero.

        This is the method of GPTQ (Frantar and others, 2022), on blocks of inputs.
        """
        result, errors = np.empty_like(weights), np.empty_like(weights)
        for start in range(0, len(weights), _BLOCK):
            shares = self._error_shares(start)
            for place, row in enumerate(range(start, start + len(shares))):
                wanted: Any = weights[row] - shares[place, :place] @ errors[start:row]
                result[row] = rounded(wanted, stored) * (weights[row] != 0)
                errors[row] = wanted - result[row]
        return result

    def _error_shares(self, start: int) -> Reals:
        if start not in self._shares:
            block = slice(start, start + _BLOCK)
            centred = (self.codes[:, block] * self.steps[block] - self.mean[block]).astype(np.float32)
            spread = (centred.T @ centred).astype(float)
            spread += np.eye(len(spread)) * (_DAMPING * spread.diagonal().mean() or 1)
            factor = np.linalg.cholesky(np.linalg.inv(spread))
            self._shares[start] = factor / factor.diagonal()
        return self._shares[start]


class SumStatistics(NamedTuple):
    """The source's sums in a stage: each neuron's `mean`, and the range that its format must cover."""

    mean: Reals
    low: Reals
    high: Reals


class Rounding(NamedTuple):
    """The bits of a layer's `weights` and `values`. Unless `alike`, each neuron may have its own units."""

    weights: int
    values: int
    alike: bool


def round_stage(
    stage: SourceLayer, feed: CalibrationData, sums: SumStatistics, bits: Rounding
) -> tuple[Dense, Reals]:
    """A layer for a `stage` that takes the feed's real values, and the unit of each of its outputs."""
    curve, weights = stage.activation, stage.matrix
    units, stored = np.ones(len(stage.bias)), Format(True, 1, bits.weights - 1)
    if isinstance(curve, Curve) and curve.relu:
        units, output = _relu_units(stage, curve, feed, sums, bits)
    elif curve is None:
        units = _filling_units(stage, bits)
    else:
        stored = best_format(weights.astype(np.float32), bits.weights, signed=True)
    if stage.elementwise:  # Its largest weight is then 1, which needs no adder.
        stored = Format(True, stored.integer_bits + 1, stored.fraction_bits)
    weights = feed.rounded(weights / units, stored)
    # The bias makes up for the mean of all errors so far.
    bias = sums.mean / units - feed.mean @ weights
    finest = feed.steps.min() * stored.step

    if isinstance(curve, Levels):
        return level_layer(weights.T, _on_step(bias, finest / 2), curve), units
    activation: Activation
    if curve is None:
        step = 2.0 ** (_exponent(((sums.high - sums.low) / units).max()) - bits.values)
        step = max(step, finest / 2)
        activation, output = Linear(), covering_format(weights, bias, feed.formats, step)
    elif curve.relu:
        activation = curve.relu
    else:
        activation, output = _curve(curve, sums, bits.values)
    return dense(weights, _on_step(bias, output.step / 4), activation, output), units


def _filling_units(stage: SourceLayer, bits: Rounding) -> Reals:
    """Units in which the weights fill their format."""
    largest = np.abs(stage.matrix).max(axis=0)
    has_own_units = (largest > 0) & (not bits.alike)
    largest = np.where(has_own_units, largest, largest.max() or 1)
    return largest if stage.elementwise else largest / (1 - 2.0 ** (1 - bits.weights))


def _relu_units(
    stage: SourceLayer, curve: Curve, feed: CalibrationData, sums: SumStatistics, bits: Rounding
) -> tuple[Reals, Format]:
    """A ReLU passes any scale on to the next layer, so each neuron can suit the layer's two formats."""
    units, ends = _filling_units(stage, bits), curve(np.array([sums.low, sums.high]))
    reach, signed = np.abs(ends).max(axis=0) * _HEADROOM / units, bool(curve.ends is None)
    # A neuron that reaches far past all that weights can add is mostly bias, and does not set the format.
    capped = np.minimum(reach, _MOSTLY_BIAS * sum(2.0**each.integer_bits for each in feed.formats))
    usual = reach.max() if bits.alike or not reach.any() else np.median(capped[reach > 0])
    integer_bits = _exponent(usual) + signed
    output = Format(signed, integer_bits, bits.values - integer_bits)
    return units * (1 if bits.alike else np.maximum(reach / 2.0 ** (integer_bits - signed), 1)), output


def _curve(curve: Curve, sums: SumStatistics, bits: int) -> tuple[Activation, Format]:
    if curve is SIGMOID:
        return Sigmoid(2.0 ** (2 - bits)), Format(False, 0, min(bits, MAX_SMOOTH_FRACTION_BITS))
    if curve is TANH:
        return Tanh(2.0 ** (1 - bits)), Format(True, 1, min(bits - 1, MAX_SMOOTH_FRACTION_BITS))
    if curve.ends:
        return Ramp(), Format(True, 2, bits - 1)
    # A straight line's error falls with the square of its length.
    return _table(curve, sums, bits, bits // 2 + 2)


def _table(curve: Curve, sums: SumStatistics, bits: int, grid_bits: int) -> tuple[Table, Format]:
    """Straight segments whose ends lie on a grid that has about 2 ** `grid_bits` points over the sums."""
    low = min(sums.low.min(), -1) * _HEADROOM
    high = max(sums.high.max(), 1) * _HEADROOM
    gap = 2.0 ** (_exponent(high - low) - grid_bits)
    points = np.arange(np.floor(low / gap), np.ceil(high / gap) + 1) * gap
    values = curve(points)
    integer_bits = _exponent(np.abs(values).max()) + 1
    output = Format(True, integer_bits, bits - integer_bits)
    knots = [*_knots(values, 0, len(points) - 1, output.step / 4), len(points) - 1]
    if len(knots) > MAX_TABLE_POINTS:
        return _table(curve, sums, bits, grid_bits - 1)
    heights = _on_step(values[knots], output.step / 2)
    return Table(tuple(points[knots].tolist()), tuple(heights.tolist())), output


def _knots(values: Reals, first: int, last: int, tolerance: float) -> list[int]:
    """Where straight segments begin. Each spans a power of two of the points, which keeps its slope short."""
    length = last - first
    line = np.linspace(values[first], values[last], length + 1)
    if length == 1 or (
        length.bit_count() == 1 and np.abs(line - values[first : last + 1]).max() <= tolerance
    ):
        return [first]
    middle = first + 2 ** ((length - 1).bit_length() - 1)
    return _knots(values, first, middle, tolerance) + _knots(values, middle, last, tolerance)


def _exponent(size: Any) -> int:
    """The least whole number of bits that reach past `size`."""
    return math.frexp(max(float(size), 2.0**-20))[1]


def _on_step(values: Reals, step: float) -> Reals:
    return held(np.rint(values / step) * step)
