"""Curves and lines as a layer's output codes: from a table, once one pays for itself.

Sigmoids and bells, correctly rounded.

Straight lines, exactly rounded.
"""

import math
from decimal import Decimal, localcontext
from fractions import Fraction
from functools import lru_cache

import numpy as np

from hwnn.model.rounding import Array, exact_type, fit_range, round_quotient
from hwnn.spec import Curve, Format, Gaussian, Logistic, Neurons, Piecewise, Radial, Rounding

# Within this of zero, an exponent takes a curve past no half step but the one that zero itself may lie on.
_LEVEL_WITHIN = 2.0**-19
# In steps of 4 or more, every height rounds as it does in steps of 4.
_COARSEST_BITS = -2
# In output steps: far above float64's error at 16 fraction bits, and rarely met.
_CURVE_DOUBT = 2.0**-30


class RoundedCurve:
    """A curve in whole steps of 2**-`output_bits`, at sums in steps of 2**-`sum_bits`.

    It ignores the lowest `ignored_bits` of a sum, and is level outside `span`.
    """

    def __init__(self, curve: Curve, sum_bits: int, output_bits: int, rounding: Rounding) -> None:
        self._curve, self._rounding, self._output_bits = curve, rounding, max(output_bits, _COARSEST_BITS)
        step = Fraction(2) ** -sum_bits
        cell = Fraction(curve.grid or step)
        self.ignored_bits = max(int(cell / step).bit_length() - 1, 0)
        # With its ignored bits dropped, a sum stands for the point sum * spacing + offset.
        self._spacing, self._offset = max(step, cell), cell / 2 if curve.grid else Fraction(0)
        self._rate = curve.rate
        # The exponent beyond which the curve is within a quarter of a step of its limit.
        self._flat = (max(output_bits, 0) + 3) * math.log(2)
        reach = self._flat / self._rate
        end = math.ceil(((math.sqrt(reach) if isinstance(curve, Gaussian) else reach) + cell) / step) + 1
        self.span = -1 if isinstance(curve, Radial) else -end, end

    def __call__(self, sums: Array) -> Array:
        if self.ignored_bits:
            size = 2**self.ignored_bits
            sums = (sums.astype(object) if size >> 62 else sums) // size
        curve, points = self._curve, sums.astype(float) * float(self._spacing) + float(self._offset)
        if not isinstance(curve, Logistic):
            points = points * points if isinstance(curve, Gaussian) else np.maximum(points, 0)
        # In the tails and beside zero, a sum moves to where float64 shows which side of a half step it is on.
        exponents = np.sign(points) * np.abs(points * float(self._rate)).clip(_LEVEL_WITHIN, self._flat)
        heights = np.exp(-exponents)
        if isinstance(curve, Logistic):
            heights = (1 + curve.floor * heights) / (1 + heights)
        steps = heights * 2.0**self._output_bits
        doubtful = (np.abs(2 * steps - np.rint(2 * steps)) < _CURVE_DOUBT) & (
            points != 0
        )  # At zero it is exact.
        if doubtful.any():
            steps[doubtful] = [
                _precise_steps(curve, int(total) * self._spacing + self._offset, self._output_bits)
                for total in sums[doubtful]
            ]
        return round_quotient(steps, 1, self._rounding).astype(np.int64)


@lru_cache(maxsize=4096)
def _precise_steps(curve: Curve, point: Fraction, output_bits: int) -> float:
    """A stand-in for the curve's height that lies between the same two half steps."""
    exponent = curve.rate * (point * point if isinstance(curve, Gaussian) else point)
    with localcontext(prec=60 + exponent.denominator.bit_length()):
        height = (Decimal(-exponent.numerator) / exponent.denominator).exp()
        if isinstance(curve, Logistic):
            height = (1 + curve.floor * height) / (1 + height)
        return int((height * Decimal(2) ** (output_bits + 1)).to_integral_value("ROUND_FLOOR")) / 2 + 0.25


_INT64_BOUND = 2**60
# As a share of the numbers added: far above float64's error, and rarely met.
_DOUBT = 2.0**-48


class RoundedLines:
    """Lines in whole steps of 2**-`output_bits`, at sums in steps of 2**-`sum_bits` that lie within `bound`.

    They are level outside `span`.
    """

    ignored_bits = 0

    def __init__(
        self, activation: Piecewise, sum_bits: int, output_bits: int, rounding: Rounding, bound: int
    ) -> None:
        knees, lines = activation.pieces
        sum_step, output_step = Fraction(2) ** -sum_bits, Fraction(2) ** -output_bits
        starts = [min(max(math.ceil(knee / sum_step), -bound), bound + 1) for knee in knees]
        self.span = (
            -bound if lines[0].slope or not starts else starts[0] - 1,
            bound if lines[-1].slope or not starts else starts[-1],
        )
        # Each line is (slope * sum + intercept) / unit, in whole numbers.
        rows = []
        for line in lines:
            slope, intercept = line.slope * sum_step / output_step, line.intercept / output_step
            unit = math.lcm(slope.denominator, intercept.denominator)
            rows.append((int(slope * unit), int(intercept * unit), unit))
        slopes, intercepts, units = table = np.array(rows, object).T
        level = slopes == 0
        intercepts[level], units[level] = round_quotient(intercepts[level], units[level], rounding), 1
        sizes = abs(slopes) * bound + abs(intercepts)
        self._starts = np.array(starts, np.int64 if bound < _INT64_BOUND else object)
        self._exact = table.astype(np.int64 if max(bound, *(sizes + units)) < _INT64_BOUND else object)
        self._rounding, self._rough = rounding, None
        if self._exact.dtype == object and max(sizes // units) < 2**40:
            self._rough = (np.array([slopes, intercepts, sizes * ~level]) / units).astype(float)

    def __call__(self, sums: Array) -> Array:
        pieces = np.searchsorted(self._starts, sums.astype(self._starts.dtype, copy=False), "right")
        if self._rough is None:
            return self._exactly(sums, pieces)
        slopes, intercepts, sizes = (row[pieces] for row in self._rough)
        steps = slopes * sums.astype(float) + intercepts
        doubtful = np.abs(2 * steps - np.rint(2 * steps)) < _DOUBT * sizes
        whole = round_quotient(steps, 1, self._rounding).astype(np.int64)
        whole[doubtful] = self._exactly(sums[doubtful], pieces[doubtful])
        return whole

    def _exactly(self, sums: Array, pieces: Array) -> Array:
        slopes, intercepts, units = (row[pieces] for row in self._exact)
        return round_quotient(
            slopes * sums.astype(slopes.dtype, copy=False) + intercepts, units, self._rounding
        )


_MAX_TABLE = 2**20


class ActivationModel:
    """Output codes from sums in steps of 2**-`sum_bits`, which lie within `bound` and have a row a neuron."""

    def __init__(self, layer: Neurons, activation: Curve | Piecewise, sum_bits: int, bound: int) -> None:
        rows: dict[Format, list[int]] = {}
        for neuron, stored in enumerate(layer.output_formats):
            rows.setdefault(stored, []).append(neuron)
        self._groups = [(rows[each], _Codes(layer, activation, sum_bits, bound, each)) for each in rows]

    def __call__(self, sums: Array) -> Array:
        if len(self._groups) == 1:
            return self._groups[0][1](sums)
        codes = np.empty(sums.shape, np.int64)
        for rows, group in self._groups:
            codes[rows] = group(sums[rows])
        return codes


class _Codes:
    """The same, for one output format."""

    def __init__(
        self, layer: Neurons, activation: Curve | Piecewise, sum_bits: int, bound: int, stored: Format
    ) -> None:
        self._stored, self._overflow = stored, layer.overflow
        scales = sum_bits, stored.fraction_bits, layer.rounding
        self._rounded = (
            RoundedLines(activation, *scales, bound)
            if isinstance(activation, Piecewise)
            else RoundedCurve(activation, *scales)
        )
        self._shift = self._rounded.ignored_bits
        self._first, self._last = (min(max(end, -bound), bound) >> self._shift for end in self._rounded.span)
        self._tabulates = self._last - self._first < _MAX_TABLE and bound << self._shift < 2**62
        self._table: Array | None = None
        self._served = 0

    def __call__(self, sums: Array) -> Array:
        if sums.dtype.kind == "f":
            sums = sums.astype(np.int64)
        if self._table is None:
            self._served += sums.size
            if not self._tabulates or self._served <= self._last - self._first:
                return self._computed(sums)
            codes = self._computed(np.arange(self._first, self._last + 1) << self._shift)
            self._table = codes.astype(np.float32) if exact_type(np.abs(codes).max()) is np.float32 else codes
        entries = (sums >> self._shift if self._shift else sums) - self._first
        return self._table.take(entries.astype(np.int64, copy=False), mode="clip")

    def _computed(self, sums: Array) -> Array:
        stored = self._stored
        return fit_range(self._rounded(sums), stored.min_code, stored.max_code, self._overflow).astype(
            np.int64
        )
