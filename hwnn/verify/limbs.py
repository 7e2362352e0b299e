"""Multi-word integers in NumPy arrays, the form in which simulators take and give values of any width.

The last axis of an array holds one value as 32-bit *limbs*, least significant first.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

# The bits in one limb.
LIMB = 32
Limbs = NDArray[np.uint32]


def limb_count(width: int) -> int:
    """Return the number of limbs that hold `width` bits."""
    return -(-width // LIMB)


def to_limbs(values: ArrayLike, width: int) -> Limbs:
    """Split integers into limbs.

    Parameters
    ----------
    values : array_like of int
        Integers of any size and sign. Each is truncated to `width` bits of two's complement.
    width : int
        The bits in each value.

    Returns
    -------
    ndarray of uint32
        The shape of `values`, with a further axis of `limb_count(width)` limbs.
    """
    truncated = np.array(values, object)[..., None] & ((1 << width) - 1)
    shifts = np.arange(0, width, LIMB).astype(object)
    limbs: Limbs = ((truncated >> shifts) & ((1 << LIMB) - 1)).astype(np.uint32)
    return limbs


def from_limbs(limbs: Limbs) -> Any:
    """Join the last axis of `limbs` into unsigned Python integers, in an array with one axis fewer."""
    shifts = LIMB * np.arange(limbs.shape[-1]).astype(object)
    return (limbs.astype(object) << shifts).sum(axis=-1)
