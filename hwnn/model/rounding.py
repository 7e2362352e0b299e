"""Rounding and overflow, for arrays of floats, 64-bit integers or Python integers alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn.spec import Format, Overflow, Rounding

Array = NDArray[Any]

# Number types from the fastest, each with the bits of the integers that it can safely hold.
_EXACT_TYPES = (np.float32, 24), (np.float64, 53), (np.int64, 62)


def exact_type(bound: float) -> Any:
    """The fastest number type that holds every integer of magnitude up to `bound`. It may be `object`."""
    return next((kind for kind, bits in _EXACT_TYPES if bound <= 1 << bits), object)


def column(values: Sequence[float]) -> Array:
    """`values` as one column, which broadcasts over the vectors of a block."""
    return np.array(values)[:, None]


def round_quotient(numerators: Array, unit: Any, rounding: Rounding) -> Array:
    """`numerators / unit`, rounded to whole numbers. Floats come ready divided, with a unit of 1."""
    whole: Array = np.floor(numerators) if numerators.dtype.kind == "f" else numerators // unit
    if rounding == "down":
        return whole
    # Doubling and comparing lose nothing, whereas a float's remainder can round.
    past_half = 2 * numerators > (2 * whole + 1) * unit
    on_half = 2 * numerators == (2 * whole + 1) * unit
    inexact = numerators != whole * unit
    match rounding:
        case "nearest":
            upwards = past_half | on_half
        case "convergent":
            upwards = past_half | on_half & (whole % 2 == 1)
        case "out":
            upwards = past_half | on_half & (whole >= 0)
        case "up":
            upwards = inexact
        case "in":
            upwards = inexact & (whole < 0)
    rounded: Array = whole + upwards
    return rounded


def fit_range(whole: Array, low: Any, high: Any, overflow: Overflow) -> Array:
    """Integers saturated or wrapped into `low` to `high`, inclusive. Saturation works in place."""
    fitted: Array
    if overflow == "clamp":
        fitted = whole.clip(low, high, out=whole)
    else:
        fitted = (whole - low) % (high - low + 1) + low
    return fitted


def to_codes(
    values: ArrayLike, formats: Sequence[Format], rounding: Rounding = "nearest", overflow: Overflow = "clamp"
) -> NDArray[np.int64]:
    """The codes for finite real `values`, whose last axis has one element for each of `formats`."""
    values = np.atleast_1d(np.asarray(values, float))
    if (rounding, overflow) == ("nearest", "clamp"):
        return nearest_codes(values, formats).astype(np.int64)
    step, low, high = _limits(formats)
    # Near the range, every sum below is exact. Neither step changes which code a value gets.
    if overflow == "clamp":
        values = values.clip(low * step, high * step)
    else:
        values = np.fmod(values, 2 * (high - low + 1) * step)
    return fit_range(round_quotient(values / step, 1, rounding), low, high, overflow).astype(np.int64)


def nearest_codes(values: Array, formats: Sequence[Format]) -> Array:
    """`to_codes` with its default modes, but twice as fast, as the codes stay in the narrowest floats."""
    step, low, high = _limits(formats)
    halves = values.clip(low * step, high * step)
    halves *= 2 / step  # Adding a half could itself round, whereas counting half steps cannot.
    halves = np.floor(halves, out=halves).astype(np.float32 if np.max(high) < 2**23 else float, copy=False)
    halves *= 0.5
    return np.asarray(np.ceil(halves, out=halves))


def to_values(codes: ArrayLike, formats: Sequence[Format]) -> NDArray[np.float64]:
    """The real values of `codes`, whose last axis has one element for each of `formats`."""
    values: NDArray[np.float64] = np.asarray(codes) * _limits(formats)[0]
    return values


def _limits(formats: Sequence[Format]) -> Array:
    """Steps, lowest codes and highest codes. Formats that are all alike give scalars, which are faster."""
    if formats.count(formats[0]) == len(formats):
        return np.array([formats[0].step, formats[0].min_code, formats[0].max_code])
    return np.array([(fmt.step, fmt.min_code, fmt.max_code) for fmt in formats]).T
