"""Correctly rounded activations, from integer sums to output codes.

Both curves and lines follow Ziv's strategy: compute in float64, and redo in exact or high-precision
arithmetic the few results that lie too near a rounding boundary. Once enough sums have been seen to pay for
it, a lookup table takes over.
"""

import math
from decimal import Decimal, localcontext
from fractions import Fraction
from functools import lru_cache

import numpy as np

from hwnn.model.rounding import Array, exact_type, fit_range, round_quotient
from hwnn.spec import Curve, Format, Gaussian, Log, Logistic, Neurons, Piecewise, Radial, Rounding
from hwnn.spec.activations import exact

# Within this of zero, an exponent takes a curve past no half step but the one that zero itself may lie on.
_MIN_EXPONENT = 2.0**-19
# In steps of 4 or more, every value of a curve rounds as it does in steps of 4.
_MIN_FRACTION_BITS = -2
# A result this near a half step is recomputed. Both margins are far above float64's error, and rarely met.
_CURVE_MARGIN = 2.0**-30  # In output steps, at up to 16 fraction bits.
_LINE_MARGIN = 2.0**-48  # Relative to the numbers that are added.
# Lines are computed in int64 below the first magnitude, and approximated in float64 below the second.
_INT64_BOUND = 2**60
_FLOAT_BOUND = 2**40
_MAX_TABLE_ENTRIES = 2**20


class RoundedCurve:
    """A smooth activation, from sums in steps of 2**-`sum_bits` to integers in steps of 2**-`output_bits`.

    Attributes
    ----------
    ignored_bits : int
        The number of low bits of a sum that have no effect, because of the curve's grid.
    span : (int, int)
        The sums outside which the result is constant.
    """

    def __init__(self, curve: Curve, sum_bits: int, output_bits: int, rounding: Rounding) -> None:
        self._curve = curve
        self._rounding = rounding
        self._output_bits = max(output_bits, _MIN_FRACTION_BITS)
        self._rate = curve.rate
        step = Fraction(2) ** -sum_bits
        cell = Fraction(curve.grid or step)
        self.ignored_bits = max(int(cell / step).bit_length() - 1, 0)
        # With its ignored bits dropped, a sum stands for the point sum * spacing + offset.
        self._spacing = max(step, cell)
        self._offset = cell / 2 if curve.grid else Fraction(0)
        # Beyond this exponent, the curve is within a quarter of a step of its limit.
        self._max_exponent = (max(output_bits, 0) + 3) * math.log(2)
        max_point = self._max_exponent / self._rate
        if isinstance(curve, Gaussian):
            max_point = math.sqrt(max_point)
        end = math.ceil((max_point + cell) / step) + 1
        self.span = -1 if isinstance(curve, Radial) else -end, end

    def __call__(self, sums: Array) -> Array:
        curve = self._curve
        if self.ignored_bits:
            if self.ignored_bits >= 62:  # The divisor would not fit in int64.
                sums = sums.astype(object)
            sums = sums // 2**self.ignored_bits
        points = sums.astype(float) * float(self._spacing) + float(self._offset)
        if isinstance(curve, Gaussian):
            points = points * points
        elif isinstance(curve, Radial):
            points = np.maximum(points, 0)
        # In the tails and beside zero, a sum moves to where float64 shows which side of a half step it is on.
        magnitudes = np.abs(points * float(self._rate)).clip(_MIN_EXPONENT, self._max_exponent)
        heights = np.exp(-np.sign(points) * magnitudes)
        if isinstance(curve, Logistic):
            heights = (1 + curve.floor * heights) / (1 + heights)
        steps = heights * 2.0**self._output_bits
        too_close = np.abs(2 * steps - np.rint(2 * steps)) < _CURVE_MARGIN
        too_close &= points != 0  # At zero, the float is exact.
        if too_close.any():
            steps[too_close] = [
                _precise_steps(curve, int(total) * self._spacing + self._offset, self._output_bits)
                for total in sums[too_close]
            ]
        return round_quotient(steps, 1, self._rounding).astype(np.int64)


@lru_cache(maxsize=4096)
def _precise_steps(curve: Curve, point: Fraction, output_bits: int) -> float:
    """A float that lies between the same two half steps as the curve's true value, in output steps."""
    exponent = curve.rate * (point * point if isinstance(curve, Gaussian) else point)
    with localcontext(prec=60 + exponent.denominator.bit_length()):
        height = (Decimal(-exponent.numerator) / exponent.denominator).exp()
        if isinstance(curve, Logistic):
            height = (1 + curve.floor * height) / (1 + height)
        return int((height * Decimal(2) ** (output_bits + 1)).to_integral_value("ROUND_FLOOR")) / 2 + 0.25


class RoundedLog:
    """A logarithm, with the units and attributes of `RoundedCurve`. No sum may exceed `bound`."""

    ignored_bits = 0

    def __init__(self, log: Log, sum_bits: int, output_bits: int, rounding: Rounding, bound: int) -> None:
        self._log = log
        self._step = Fraction(2) ** -sum_bits
        self._output_bits = output_bits
        self._rounding = rounding
        self.span = 0, bound

    def __call__(self, sums: Array) -> Array:
        sums = np.maximum(sums, 0)
        if self._log.precision is None:
            points = sums.astype(float)
        else:
            sums = points = _cell_middles(sums, self._log.precision)
        heights = np.log(points * float(self._step) + float(exact(self._log.offset)))
        steps = heights * 2.0**self._output_bits
        too_close = np.abs(2 * steps - np.rint(2 * steps)) < _CURVE_MARGIN
        if too_close.any():
            distinct, inverse = np.unique(sums[too_close], return_inverse=True)
            steps[too_close] = np.array([self._precise_steps(total) for total in distinct.tolist()])[inverse]
        return round_quotient(steps, 1, self._rounding).astype(np.int64)

    def _precise_steps(self, total: float) -> float:
        """A float that lies between the same two half steps as the true value, in output steps."""
        argument = Fraction(total) * self._step + exact(self._log.offset)
        if argument == 1:  # No other fraction has a rational logarithm.
            return 0
        with localcontext(prec=60 + argument.numerator.bit_length()):
            height = (Decimal(argument.numerator) / argument.denominator).ln()
            return math.floor(height * Decimal(2) ** (self._output_bits + 1)) / 2 + 0.25


def _cell_middles(sums: Array, precision: int) -> Array:
    """For each sum above 0, the middle of the numbers that have the same `precision` leading bits."""
    if sums.max(initial=0) >= 2**53:  # As a float, such a sum could round up into the next cell.
        low_bits = np.frompyfunc(lambda total: max(int(total).bit_length() - precision, 0), 1, 1)(sums)
        sums = sums.astype(object) >> low_bits << low_bits
    mantissas, exponents = np.frexp(sums.astype(float))
    middles = np.ldexp(np.floor(np.ldexp(mantissas, precision)) + 0.5, exponents - precision)
    return np.where(mantissas > 0, middles, 0)


class RoundedLines:
    """A piecewise-linear activation, with the units and attributes of `RoundedCurve`.

    No sum may have a greater magnitude than `bound`.
    """

    ignored_bits = 0

    def __init__(
        self, activation: Piecewise, sum_bits: int, output_bits: int, rounding: Rounding, bound: int
    ) -> None:
        self._rounding = rounding
        knees, lines = activation.pieces
        sum_step = Fraction(2) ** -sum_bits
        output_step = Fraction(2) ** -output_bits
        starts = [min(max(math.ceil(knee / sum_step), -bound), bound + 1) for knee in knees]
        self._starts = np.array(starts, np.int64 if bound < _INT64_BOUND else object)
        self.span = (
            -bound if lines[0].slope or not starts else starts[0] - 1,
            bound if lines[-1].slope or not starts else starts[-1],
        )

        # Each line is (slope * sum + intercept) / denominator, in integers.
        rows = []
        for line in lines:
            slope = line.slope * sum_step / output_step
            intercept = line.intercept / output_step
            denominator = math.lcm(slope.denominator, intercept.denominator)
            rows.append((int(slope * denominator), int(intercept * denominator), denominator))
        table = np.array(rows, object).T
        slopes, intercepts, denominators = table
        # A flat line is rounded now, which keeps its numbers small.
        flat = slopes == 0
        intercepts[flat] = round_quotient(intercepts[flat], denominators[flat], rounding)
        denominators[flat] = 1

        magnitudes = abs(slopes) * bound + abs(intercepts)
        fits_int64 = max(bound, *(magnitudes + denominators)) < _INT64_BOUND
        self._exact = table.astype(np.int64 if fits_int64 else object)
        self._approximate: Array | None = None
        if not fits_int64 and max(magnitudes // denominators) < _FLOAT_BOUND:
            numerators = np.array([slopes, intercepts, np.where(flat, 0, magnitudes)])
            self._approximate = (numerators / denominators).astype(float)

    def __call__(self, sums: Array) -> Array:
        pieces = np.searchsorted(self._starts, sums.astype(self._starts.dtype, copy=False), "right")
        if self._approximate is None:
            return self._exactly(sums, pieces)
        slopes, intercepts, magnitudes = (row[pieces] for row in self._approximate)
        steps = slopes * sums.astype(float) + intercepts
        too_close = np.abs(2 * steps - np.rint(2 * steps)) < _LINE_MARGIN * magnitudes
        rounded = round_quotient(steps, 1, self._rounding).astype(np.int64)
        rounded[too_close] = self._exactly(sums[too_close], pieces[too_close])
        return rounded

    def _exactly(self, sums: Array, pieces: Array) -> Array:
        slopes, intercepts, denominators = (row[pieces] for row in self._exact)
        numerators = slopes * sums.astype(slopes.dtype, copy=False) + intercepts
        return round_quotient(numerators, denominators, self._rounding)


def rounded_activation(
    activation: Curve | Log | Piecewise, sum_bits: int, output_bits: int, rounding: Rounding, bound: int
) -> RoundedCurve | RoundedLog | RoundedLines:
    """The function from sums of magnitude up to `bound` to integers, before any clamping or wrapping."""
    if isinstance(activation, Piecewise):
        return RoundedLines(activation, sum_bits, output_bits, rounding, bound)
    if isinstance(activation, Log):
        return RoundedLog(activation, sum_bits, output_bits, rounding, bound)
    return RoundedCurve(activation, sum_bits, output_bits, rounding)


class ActivationModel:
    """A layer's activation, rounding and overflow, from sums to output codes.

    Sums are integers in steps of 2**-`sum_bits`, of magnitude up to `bound`, with one row per neuron.
    They may be a stack of such blocks.
    """

    def __init__(
        self, layer: Neurons, activation: Curve | Log | Piecewise, sum_bits: int, bound: int
    ) -> None:
        rows: dict[Format, list[int]] = {}
        for neuron, fmt in enumerate(layer.output_formats):
            rows.setdefault(fmt, []).append(neuron)
        self._groups = [
            (rows[fmt], _TabulatedActivation(layer, activation, sum_bits, bound, fmt)) for fmt in rows
        ]

    def __call__(self, sums: Array) -> Array:
        if len(self._groups) == 1:
            return self._groups[0][1](sums)
        codes = np.empty(sums.shape, np.int64)
        for rows, group in self._groups:
            codes[..., rows, :] = group(sums[..., rows, :])
        return codes


class _TabulatedActivation:
    """`ActivationModel` for one output format. It builds a table after computing as many sums as that has."""

    def __init__(
        self, layer: Neurons, activation: Curve | Log | Piecewise, sum_bits: int, bound: int, fmt: Format
    ) -> None:
        self._format = fmt
        self._overflow = layer.overflow
        self._rounded = rounded_activation(activation, sum_bits, fmt.fraction_bits, layer.rounding, bound)
        self._shift = self._rounded.ignored_bits
        self._first, self._last = (min(max(end, -bound), bound) >> self._shift for end in self._rounded.span)
        self._can_tabulate = self._last - self._first < _MAX_TABLE_ENTRIES and bound << self._shift < 2**62
        self._table: Array | None = None
        self._sums_seen = 0

    def __call__(self, sums: Array) -> Array:
        if sums.dtype.kind == "f":
            sums = sums.astype(np.int64)
        if self._table is None:
            self._sums_seen += sums.size
            if not self._can_tabulate or self._sums_seen <= self._last - self._first:
                return self._compute(sums)
            codes = self._compute(np.arange(self._first, self._last + 1) << self._shift)
            self._table = codes.astype(np.float32) if exact_type(np.abs(codes).max()) is np.float32 else codes
        entries = (sums >> self._shift if self._shift else sums) - self._first
        return self._table.take(entries.astype(np.int64, copy=False), mode="clip")

    def _compute(self, sums: Array) -> Array:
        codes = fit_range(self._rounded(sums), self._format.min_code, self._format.max_code, self._overflow)
        return codes.astype(np.int64)
