"""Bit-exact layers for models that are already quantised.

Such a model's integer weights are recovered from their float products. The scales, batch norm and quantiser
that follow each sum are collapsed into integer thresholds, as in FINN's streamlining.
"""

import math
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from hwnn.convert.source import Nonlinearity, SourceQuantiser, SourceStage, run
from hwnn.limits import MAX_TABLE_POINTS
from hwnn.spec import ROUNDINGS, Activation, Dense, Format, Linear, Ramp, Step, Table, code_limits
from hwnn.train.arrays import Reals

Integers = NDArray[np.int64]

MAX_CODE = 2**15
MAX_THRESHOLDS = 4095
_FEW_LEVELS = 64
# A float32's significand. A slope with more bits would only follow the source's own rounding.
FLOAT32_BITS = 24
# The bits in a typical sum of 8-bit products, by which a gain needs more fraction bits than its result.
_SUM_BITS = 15
# The relative error of a weight that was stored as a float32 product.
_WEIGHT_NOISE = 3e-7


def integer_weights(weights: Reals) -> tuple[Reals, Reals] | None:
    """Factor `weights` into integers and one scale per neuron. Returns None if they lie on no such grid."""
    shared = _grid_step(weights)
    if shared:
        scales = np.full(weights.shape[1], shared)
    else:
        scales = np.array([_grid_step(column) for column in weights.T])
        # Any scale would do for a neuron with no weights, but a large one would widen the next format.
        is_empty = ~weights.any(axis=0)
        scales[is_empty] = scales[~is_empty].min()
    return (np.rint(weights / scales), scales) if scales.all() else None


def _grid_step(weights: Reals) -> float:
    """Return the largest step of which all `weights` are multiples up to `MAX_CODE`, or 0 if none is."""
    magnitudes = np.unique(np.abs(weights[weights != 0]))
    if not magnitudes.size:
        return 1
    # The codes that the smallest weight could have. Each other weight rules out some of them.
    candidates = np.arange(1, int(MAX_CODE * (1 + _WEIGHT_NOISE) * magnitudes[0] / magnitudes[-1]) + 1)
    for ratio in magnitudes / magnitudes[0]:
        codes = candidates * ratio
        candidates = candidates[np.abs(codes - np.rint(codes)) <= _WEIGHT_NOISE * codes]
        if not candidates.size:
            return 0
    return float(magnitudes[0] / candidates[0])


def integer_format(low: int, high: int) -> Format:
    """Return an integer format that holds `low` to `high`."""
    if low < 0:
        return Format(True, max(high.bit_length(), (~low).bit_length()) + 1, 0)
    return Format(False, max(high.bit_length(), 1), 0)


def representable(values: Reals, bits: int = 30) -> Reals:
    """Round `values` so that one format of about this many `bits` holds them all."""
    step = 2.0 ** (math.frexp(max(np.abs(values).max(), 2.0**-30))[1] - bits)
    return np.asarray(np.rint(values / step) * step)


def quantiser_layer(weights: Any, bias: Any, quantiser: SourceQuantiser) -> Dense:
    """Return a layer that rounds and clips its sums as `quantiser` does. `weights` has a row per neuron."""
    low, high, rounding = quantiser
    output = integer_format(low, high)
    activation: Activation = Linear()
    if rounding == "away" and 0 < high - low < MAX_TABLE_POINTS:
        # No layer rounds away from 0, so a staircase steps up just past each integer from 0 on.
        levels = tuple(range(low, high + 1))
        starts = tuple(level if level <= 0 else level - 1 + 2.0**-FLOAT32_BITS for level in levels)
        activation = Table(starts, levels, interpolate=False)
    elif low == high:
        activation = Linear(slope=0, intercept=low)
    elif (low, high) != (output.min_code, output.max_code):
        activation = Ramp(limit=high) if low == -high else Table((low, high), (low, high))
    mode: Any = rounding if rounding in ROUNDINGS else "nearest"
    return Dense(weights, activation, bias, str(output), rounding=mode)


def needs_multiplier(activation: Nonlinearity | None) -> bool:
    """Whether this is a quantiser with so many levels that exact thresholds would take a very wide gain."""
    return isinstance(activation, SourceQuantiser) and activation.high - activation.low >= _FEW_LEVELS


def requantising_layer(
    stage: SourceStage, quantiser: SourceQuantiser, steps: Reals, typical: Reals, bits: int
) -> Dense:
    """Return the layer that gives an elementwise `stage`'s levels by a multiplier and a bias per channel.

    Each scaled sum is within about `2**-bits` of a level of the true one. The inputs have these `steps`, and
    the bias cancels the rounding error of the gain at their `typical` values.
    """
    gain_step = 2.0 ** -(bits + _SUM_BITS) / steps
    gains = representable(np.rint(stage.weights / gain_step) * gain_step)
    # Only the inputs that give an unclamped level matter.
    excess = stage.sums(typical) - stage.sums(typical).clip(quantiser.low, quantiser.high)
    centre = typical - np.divide(excess, stage.weights, out=np.zeros_like(excess), where=stage.weights != 0)
    bias = stage.bias + (stage.weights - gains) * centre
    # With scales that are powers of two, ties are common. Otherwise the cheapest rule for them does as well.
    is_exact = np.allclose(gains, stage.weights, rtol=1e-12, atol=0)
    layer = quantiser_layer(np.diag(gains), representable(np.rint(bias * 2**bits) / 2**bits), quantiser)
    return replace(layer, rounding="nearest") if layer.rounding == "convergent" and not is_exact else layer


def threshold_layer(stage: SourceStage, quantiser: SourceQuantiser, formats: tuple[Format, ...]) -> Dense:
    """Return the layer that gives the same level as an elementwise `stage` does, for every input code.

    The stage takes the codes of inputs in `formats`. A batch norm's division and square root end up in
    integer thresholds, which become a comparison or the shortest line that steps up at each of them.
    """
    steps = np.array([stored.step for stored in formats])
    signs = np.sign(stage.weights)
    if 0 < quantiser.high - quantiser.low <= MAX_THRESHOLDS:
        # An input with a negative weight is negated, so that every level rises with its input.
        ends = np.sort((code_limits(formats) * signs).T).astype(np.int64)
        slopes = np.abs(stage.weights)
        thresholds = _thresholds(slopes, stage.bias, quantiser, ends)
        if (thresholds == thresholds[:, :1]).all():
            weights: Any = np.diag(signs / steps)
            negated: Any = -thresholds[:, 0]
            return Dense(weights, Step(high=quantiser.high, low=quantiser.low), negated)
        lines = [_line(*neuron, quantiser.low) for neuron in zip(thresholds, slopes, ends, strict=True)]
        if None not in lines:
            gains, bias = np.array(lines, float).T
            weights = np.diag(representable(gains * signs / steps))
            return quantiser_layer(weights, representable(bias), quantiser._replace(rounding="down"))
    # Ties to even fit no line that is rounded down, so the layer rounds as the quantiser does.
    weights = np.diag(representable(stage.weights / steps, FLOAT32_BITS))
    return quantiser_layer(weights, representable(stage.bias), quantiser)


def _thresholds(slopes: Reals, bias: Reals, quantiser: SourceQuantiser, ends: Integers) -> Integers:
    """Bisect for each neuron's smallest input that reaches each level above the lowest.

    The result has the shape (neurons, levels - 1). A level that is never reached gets one past the `ends`.
    """
    levels = np.arange(quantiser.low + 1, quantiser.high + 1)
    low = np.repeat(ends[:, :1], len(levels), axis=1)
    high = np.repeat(ends[:, 1:] + 1, len(levels), axis=1)
    while (low < high).any():
        middle = (low + high) >> 1
        reached = quantiser(middle * slopes[:, None] + bias[:, None]) >= levels
        low = np.where((low < high) & ~reached, middle + 1, low)
        high = np.where(reached, middle, high)
    return low


def _line(thresholds: Integers, slope: float, ends: Integers, lowest: int) -> tuple[float, float] | None:
    """Find the gain and bias with the fewest bits for which floor(gain * x + bias) steps at `thresholds`.

    x lies within `ends`, `lowest` is the first level, and `slope` is the gain that the source has.
    """
    levels = np.arange(len(thresholds)) + lowest + 1
    can_reach = thresholds <= ends[1]
    can_miss = thresholds > ends[0]
    inside = thresholds[can_reach & can_miss]
    if not inside.size:
        return 0, lowest + int(can_reach.sum())
    mean_slope = max(len(inside) - 1, 1) / max(int(np.ptp(inside)), 0.5)
    for bits in range(FLOAT32_BITS + 17):
        gains = {round(guess * 2**bits) + change for guess in (slope, mean_slope) for change in (-1, 0, 1)}
        for gain in sorted(gain for gain in gains if 0 < gain <= 2**FLOAT32_BITS):
            # The bias must reach each level at its threshold, and miss it one code before.
            needed = (levels << bits) - gain * thresholds
            min_bias = int(needed[can_reach].max())
            end_bias = int(needed[can_miss].min()) + gain
            for zeros in range(bits, -1, -1) if min_bias < end_bias else ():
                bias = -(-min_bias >> zeros) << zeros  # Rounded up to so many trailing zeros.
                if bias < end_bias:
                    return gain / 2**bits, bias / 2**bits
    return None


def lookup_layer(
    stage: SourceStage, following: SourceStage, formats: tuple[Format, ...], shift: int
) -> Dense | None:
    """Return one exact look-up table for an activation and a `following` quantiser, if few codes reach it.

    Its outputs are the levels less `shift`.
    """
    stored = formats[0]
    quantiser = following.activation
    has_few_codes = len(set(formats)) == 1 and stored.step == 1 and 2**stored.width <= MAX_TABLE_POINTS
    if not (has_few_codes and stage.uniform and following.uniform and isinstance(quantiser, SourceQuantiser)):
        return None
    codes = np.arange(stored.min_code, stored.max_code + 1.0)
    one_element = [SourceStage(s.weights[:1], s.bias[:1], s.activation) for s in (stage, following)]
    table = Table(tuple(codes.tolist()), tuple((run(one_element, codes) - shift).tolist()), interpolate=False)
    identity: Any = np.eye(len(formats))
    return Dense(
        identity, table, output_format=str(integer_format(quantiser.low - shift, quantiser.high - shift))
    )


def ordering_bias(bias: Reals) -> Reals:
    """Return biases of few bits that put integer scores in the same order as `bias` does."""
    integers, fractions = np.divmod(np.round(bias - bias.min(), 9), 1)
    distinct, ranks = np.unique(np.round(fractions, 9), return_inverse=True)
    return np.asarray(integers + ranks / 2 ** (len(distinct) - 1).bit_length())
