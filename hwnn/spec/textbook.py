"""Constructors of layers from a textbook's terms: thresholds, centres and widths."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_FORMAT_BITS
from hwnn.spec.activations import Linear, Radial, Step
from hwnn.spec.formats import Format, parse_formats
from hwnn.spec.kinds import Winner
from hwnn.spec.layers import Dense, Distance, finite_array, format_holding


def threshold_layer(
    weights: ArrayLike, thresholds: ArrayLike, *, strict: bool = False, high: float = 1, low: float = 0
) -> Dense:
    """A layer of McCulloch-Pitts neurons, which fire when their weighted sum reaches a threshold.

    Parameters
    ----------
    weights : array_like, shape (neurons, inputs)
        Real values, which must be binary fractions such as 0.25.
    thresholds : array_like, shape (neurons,)
        Likewise. Each becomes a bias of the opposite sign.
    strict : bool, default False
        If true, a neuron fires only when its sum is above its threshold.
    high, low : float, default 1 and 0
        The outputs of a neuron that fires, and of one that does not. Bipolar neurons have `low=-1`.

    Returns
    -------
    Dense
    """
    with at("thresholds"):
        bias: Any = -finite_array(thresholds, 1, "a list, with one for each neuron")
    with at("thresholds, negated"):
        format_holding(bias, None)
    rows: Any = weights
    return Dense(rows, Step(strict, high, low), bias)


def radial_layer(
    centres: ArrayLike, width: float, output_format: str | Format, *, grid: float | None = None
) -> Distance:
    """A layer of Gaussian radial basis functions, each of which gives `exp(-distance**2 / width**2)`.

    Parameters
    ----------
    centres : array_like, shape (units, inputs)
        Real values in the inputs' units, which must be binary fractions.
    width : float
        The distance from a centre at which the output has fallen to 1/e.
    output_format : str or Format
        Such as "UQ1.7", which holds the peak of 1.
    grid : float, optional
        A power of two to which the squared distance is first coarsened, for smaller hardware.

    Returns
    -------
    Distance
    """
    rows, _ = _centres(centres)
    return Distance(rows, Radial(grid, width), output_format=str(output_format))


def competitive_layers(
    centres: ArrayLike, input_format: str | Format | Sequence[str | Format], one_hot: bool = True
) -> tuple[Distance, Winner]:
    """Two layers that find the centre nearest to the input, as in a winner-take-all network.

    No distance is rounded, so the first of the truly nearest centres wins.

    Parameters
    ----------
    centres : array_like, shape (units, inputs)
        Real values in the inputs' units, which must be binary fractions.
    input_format : str, Format, or a sequence of them
        The format of all inputs, or of each. It sets the width of the squared distances.
    one_hot : bool, default True
        If true, the nearest unit outputs 1 and the others 0. If false, the one output is its index.

    Returns
    -------
    tuple of Distance and Winner
    """
    rows, centre_format = _centres(centres)
    with at("input_format"):
        formats = parse_formats(input_format, rows.shape[1])
    ends = np.array([(fmt.min_code * fmt.step, fmt.max_code * fmt.step) for fmt in formats])
    fraction_bits = 2 * max(fmt.fraction_bits for fmt in (centre_format, *formats))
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
    """The centres as an array, and the narrowest format that holds them."""
    with at("centres"):
        rows = finite_array(centres, 2, "one row of numbers per unit, all of one length")
        return rows, format_holding(rows, None)
