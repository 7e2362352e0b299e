"""Sigmoid and tanh, correctly rounded."""

from decimal import Decimal, localcontext
from functools import lru_cache

import numpy as np

from hwnn.model.rounding import Array, round_quotient
from hwnn.spec import Rounding, Sigmoid, Smooth

# Beyond this, both curves are far nearer to their limits than the finest output step.
_FLAT_BEYOND = 15.0
# Within this of zero, they pass no half step but the one that zero itself may lie on.
_LEVEL_WITHIN = 2.0**-20
# In steps of 4 or more, every height rounds as it does in steps of 4.
_COARSEST_BITS = -2
# In output steps: far above float64's error at 16 fraction bits, and rarely met.
_DOUBT = 2.0**-30


def round_curve(curve: Smooth, sums: Array, sum_bits: Array, output_bits: Array, rounding: Rounding) -> Array:
    """The curve at `sums * 2**-sum_bits`, as a whole number of steps of `2**-output_bits`."""
    if curve.grid is not None:
        grid_bits = -int(np.log2(curve.grid))
        finer, coarser = (np.maximum(0, sign * (sum_bits - grid_bits)).astype(object) for sign in (1, -1))
        if sums.dtype.kind == "f":
            cells = np.floor(sums * 2.0 ** (grid_bits - sum_bits))
        else:
            cells = (sums.astype(object) << coarser) >> finer
        reach = int(2 * _FLAT_BEYOND / curve.grid) + 1
        sums, sum_bits = (
            2 * cells.clip(-reach, reach).astype(float) + 1,
            np.full_like(sum_bits, grid_bits + 1),
        )
    output_bits = np.maximum(output_bits, _COARSEST_BITS)
    # In the tails and beside zero, a sum moves to where float64 shows which side of a half step it is on.
    flat = (np.maximum(output_bits, 0) + 3) * np.log(2) / (1 if isinstance(curve, Sigmoid) else 2)
    points = sums.astype(float) * 2.0**-sum_bits
    points = np.sign(points) * np.abs(points).clip(_LEVEL_WITHIN, flat)
    heights = 1 / (1 + np.exp(-points)) if isinstance(curve, Sigmoid) else np.tanh(points)
    steps = heights * 2.0**output_bits
    doubtful = (np.abs(2 * steps - np.rint(2 * steps)) < _DOUBT) & (points != 0)  # At zero it is exact.
    for neuron, row in np.argwhere(doubtful):
        steps[neuron, row] = _precise_steps(
            curve, int(sums[neuron, row]), int(sum_bits[neuron, 0]), int(output_bits[neuron, 0])
        )
    return round_quotient(steps, 1, rounding)


@lru_cache(maxsize=4096)
def _precise_steps(curve: Smooth, total: int, sum_bits: int, output_bits: int) -> float:
    """A stand-in for the curve's height that lies between the same two half steps."""
    with localcontext(prec=60 + max(sum_bits, 0)):
        point = Decimal(total) * Decimal(2) ** -sum_bits
        height = 1 / (1 + (-point).exp()) if isinstance(curve, Sigmoid) else 1 - 2 / (1 + (2 * point).exp())
        return int((height * Decimal(2) ** (output_bits + 1)).to_integral_value("ROUND_FLOOR")) / 2 + 0.25
