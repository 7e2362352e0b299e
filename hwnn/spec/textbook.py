"""Layers in the terms that a textbook gives them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_FORMAT_BITS
from hwnn.spec.activations import Linear, Radial, Step
from hwnn.spec.formats import Format, parse_formats
from hwnn.spec.layers import Dense, Distance, Winner, finite_array, format_holding


def threshold_layer(
    weights: ArrayLike, thresholds: ArrayLike, *, strict: bool = False, high: float = 1, low: float = 0
) -> Dense:
    """McCulloch-Pitts neurons: `high` when the sum is >= its threshold (> if `strict`), else `low`."""
    with at("thresholds"):
        bias: Any = -finite_array(thresholds, 1, "a list, with one for each neuron")
    with at("thresholds, negated"):
        format_holding(bias, None)
    rows: Any = weights
    return Dense(rows, Step(strict, high, low), bias)


def radial_layer(
    centres: ArrayLike, width: float, output_format: str | Format, *, grid: float | None = None
) -> Distance:
    """Radial-basis units: exp(-squared distance / `width`**2) from each row of `centres`."""
    return Distance(_centres(centres)[0], Radial(grid, width), output_format=str(output_format))


def competitive_layers(
    centres: ArrayLike, input_format: str | Format | Sequence[str | Format], one_hot: bool = True
) -> tuple[Distance, Winner]:
    """The unit whose centre is nearest outputs 1, and the others 0; or without `one_hot`, its index.

    No distance is rounded, so the first of the truly nearest wins.
    """
    rows, stored = _centres(centres)
    with at("input_format"):
        formats = parse_formats(input_format, rows.shape[1])
    ends = np.array([(each.min_code * each.step, each.max_code * each.step) for each in formats])
    fraction_bits = 2 * max(each.fraction_bits for each in (stored, *formats))
    furthest = np.square(rows[..., None] - ends).max(axis=2).sum(axis=1).max()
    width = int(furthest * 2.0**fraction_bits).bit_length()
    if width > MAX_FORMAT_BITS:
        raise HwnnError(
            f"squared distances need {width} bits, and a format has at most {MAX_FORMAT_BITS}; "
            "round the centres to fewer fraction bits, or use narrower inputs"
        )
    distances = str(Format(False, width - fraction_bits, fraction_bits))
    return Distance(rows, Linear(), output_format=distances), Winner(lowest=True, one_hot=one_hot)


def _centres(centres: ArrayLike) -> tuple[Any, Format]:
    with at("centres"):
        rows = finite_array(centres, 2, "one row of numbers a unit, all of one length")
        return rows, format_holding(rows, None)
