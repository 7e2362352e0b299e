"""Values of any width, as arrays whose last axis holds 32 bits at a time, lowest first."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

LIMB = 32
Limbs = NDArray[np.uint32]


def limb_count(width: int) -> int:
    return -(-width // LIMB)


def to_limbs(values: ArrayLike, width: int) -> Limbs:
    """Whole numbers of any size, cut to `width` bits in two's complement."""
    whole = np.array(values, object)[..., None] & (1 << width) - 1
    limbs: Limbs = (whole >> np.arange(0, width, LIMB).astype(object) & (1 << LIMB) - 1).astype(np.uint32)
    return limbs


def from_limbs(limbs: Limbs) -> Any:
    """Unsigned Python integers, in an array with one axis fewer."""
    return (limbs.astype(object) << LIMB * np.arange(limbs.shape[-1]).astype(object)).sum(axis=-1)
