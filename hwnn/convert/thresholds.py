"""Exact layers for quantised models: their own whole-number weights, and quantisers as thresholds."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.convert.source import Levels, Reals, SourceLayer, run
from hwnn.limits import MAX_TABLE_POINTS
from hwnn.spec import ROUNDINGS, Activation, Dense, Format, Linear, Ramp, Step, Table

Wholes = NDArray[np.int64]

MAX_CODE = 2**15
MAX_THRESHOLDS = 4095
# A float32 has no more, so a finer slope would follow the source's own noise.
_SLOPE_BITS = 24
_NOISE = 3e-7


def on_grid(weights: Reals) -> tuple[Reals, Reals] | None:
    """Whole numbers, and one unit a neuron, whose products are the `weights`. None if there are none."""
    if unit := _unit(weights):
        units = np.full(weights.shape[1], unit)
    else:
        units, silent = np.array([_unit(column) for column in weights.T]), ~weights.any(axis=0)
        # Any unit would do for those, but a large one would widen the next format.
        units[silent] = units[~silent].min()
    return (np.rint(weights / units), units) if units.all() else None


def _unit(weights: Reals) -> float:
    sizes = np.unique(np.abs(weights[weights != 0]))
    if not sizes.size:
        return 1
    smallest_codes = np.arange(1, int(MAX_CODE * (1 + _NOISE) * sizes[0] / sizes[-1]) + 1)
    for ratio in sizes / sizes[0]:
        codes = smallest_codes * ratio
        if not (smallest_codes := smallest_codes[np.abs(codes - np.rint(codes)) <= _NOISE * codes]).size:
            return 0
    return float(sizes[0] / smallest_codes[0])


def whole_format(low: int, high: int) -> Format:
    return Format(low < 0, max(high.bit_length(), (~low).bit_length() * (low < 0), low >= 0) + (low < 0), 0)


def level_layer(weights: Any, bias: Any, levels: Levels) -> Dense:
    """A layer that rounds its sums to `levels`. `weights` has one row a neuron."""
    low, high, rounding = levels
    stored = whole_format(low, high)
    activation: Activation = Linear()
    if rounding == "away" and 0 < high - low < MAX_TABLE_POINTS:
        # No layer rounds away from 0, so a staircase steps up just past each whole number from 0 on.
        values = tuple(range(low, high + 1))
        starts = tuple(each if each <= 0 else each - 1 + 2.0**-_SLOPE_BITS for each in values)
        activation = Table(starts, values, interpolate=False)
    elif low == high:
        activation = Linear(slope=0, intercept=low)
    elif (low, high) != (stored.min_code, stored.max_code):
        activation = Ramp(limit=high) if low == -high else Table((low, high), (low, high))
    known: Any = next((each for each in ROUNDINGS if each == rounding), "nearest")
    return Dense(weights, activation, bias, str(stored), rounding=known)


def threshold_layer(stage: SourceLayer, levels: Levels, formats: tuple[Format, ...]) -> Dense:
    """The layer that gives the same levels as an elementwise `stage` does, for every input code.

    The stage takes codes. A batch norm's division and square root end up as whole-number thresholds.
    """
    steps, signs = np.array([each.step for each in formats]), np.sign(stage.weights)
    if 0 < levels.high - levels.low <= MAX_THRESHOLDS:
        ends = np.sort(np.array([(each.min_code, each.max_code) for each in formats]) * signs[:, None])
        ends, slopes = ends.astype(np.int64), np.abs(stage.weights)
        thresholds = _thresholds(slopes, stage.bias, levels, ends)
        if (thresholds == thresholds[:, :1]).all():
            step = Step(high=levels.high, low=levels.low)
            return _diagonal(signs / steps, -thresholds[:, 0], step)
        lines = [_line(*each, levels.low) for each in zip(thresholds, slopes, ends, strict=True)]
        if None not in lines:
            gains, bias = np.array(lines, float).T
            return level_layer(
                np.diag(held(gains * signs / steps)), held(bias), levels._replace(rounding="down")
            )
    # Ties to even fit no line that is rounded down, so the layer rounds as the quantiser does.
    return level_layer(np.diag(held(stage.weights / steps, _SLOPE_BITS)), held(stage.bias), levels)


def lookup_layer(curve: SourceLayer, quantiser: SourceLayer, formats: tuple[Format, ...]) -> Dense | None:
    """One exact table for a curve and the quantiser after it, if the curve takes only a few levels."""
    stored = formats[0]
    levels = quantiser.activation
    takes_levels = len(set(formats)) == 1 and stored.step == 1 and 2**stored.width <= MAX_TABLE_POINTS
    if not (takes_levels and curve.uniform and quantiser.uniform and isinstance(levels, Levels)):
        return None
    codes = np.arange(stored.min_code, stored.max_code + 1.0)
    values = run(
        [SourceLayer(each.weights[:1], each.bias[:1], each.activation) for each in (curve, quantiser)], codes
    )
    table = Table(tuple(codes.tolist()), tuple(values.tolist()), interpolate=False)
    identity: Any = np.eye(len(formats))
    return Dense(identity, table, output_format=str(whole_format(levels.low, levels.high)))


def _diagonal(gains: Any, bias: Any, activation: Activation) -> Dense:
    weights: Any = np.diag(gains)
    return Dense(weights, activation, bias)


def held(values: Reals, bits: int = 30) -> Reals:
    """The nearest values that one format of about this many `bits` holds."""
    step = 2.0 ** (math.frexp(max(np.abs(values).max(), 2.0**-30))[1] - bits)
    return np.asarray(np.rint(values / step) * step)


def _thresholds(slopes: Reals, bias: Reals, levels: Levels, ends: Wholes) -> Wholes:
    """For each neuron, the least input that reaches each level above the lowest, or one past the `ends`."""
    wanted = np.arange(levels.low + 1, levels.high + 1)
    low, high = (np.repeat(each[:, None], len(wanted), axis=1) for each in (ends[:, 0], ends[:, 1] + 1))
    while (undecided := low < high).any():
        middle = (low + high) >> 1
        reached = levels(middle * slopes[:, None] + bias[:, None]) >= wanted
        low, high = np.where(undecided & ~reached, middle + 1, low), np.where(reached, middle, high)
    return low


def _line(thresholds: Wholes, slope: float, ends: Wholes, lowest: int) -> tuple[float, float] | None:
    """The shortest gain and bias for which floor(gain * input + bias) steps up at just these thresholds."""
    wanted = np.arange(len(thresholds)) + lowest + 1
    can_reach, can_miss = thresholds <= ends[1], thresholds > ends[0]
    if not (inside := thresholds[can_reach & can_miss]).size:
        return 0, lowest + int(can_reach.sum())
    spacing = max(len(inside) - 1, 1) / max(int(np.ptp(inside)), 0.5)
    for bits in range(_SLOPE_BITS + 17):
        guesses = {round(each * 2**bits) + change for each in (slope, spacing) for change in (-1, 0, 1)}
        for gain in sorted(each for each in guesses if 0 < each <= 2**_SLOPE_BITS):
            needed = (wanted << bits) - gain * thresholds
            least, past = int(needed[can_reach].max()), int(needed[can_miss].min()) + gain
            if least < past:
                roundest = (-(-least >> shift) << shift for shift in range(bits, -1, -1))
                return gain / 2**bits, next(each for each in roundest if each < past) / 2**bits
    return None


def ordering_bias(bias: Reals) -> Reals:
    """Short numbers that put whole-number scores in the same order as `bias` does."""
    whole, part = np.divmod(np.round(bias - bias.min(), 9), 1)
    parts, ranks = np.unique(np.round(part, 9), return_inverse=True)
    return np.asarray(whole + ranks / 2 ** (len(parts) - 1).bit_length())
