"""Rows of codes as the bits of a port, element 0 lowest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.spec import Format, port_width
from hwnn.verify.native.limbs import LIMB, Limbs, from_limbs, limb_count

# Rows at a time: few enough to stay in the processor's cache.
_BLOCK = 2**15


def pack(codes: NDArray[Any], formats: Sequence[Format]) -> Limbs:
    """Limbs shaped (rows, limbs), in Fortran order."""
    packed = np.zeros((limb_count(port_width(formats)), len(codes)), np.uint32)
    for start in range(0, len(codes), _BLOCK):
        limbs, position = packed[:, start : start + _BLOCK], 0
        for column, each in zip(codes[start : start + _BLOCK].T, formats, strict=True):
            limb, shift = divmod(position, LIMB)
            field = column.astype(np.uint32)
            field &= (1 << each.width) - 1
            if shift + each.width > LIMB:
                limbs[limb + 1] |= field >> LIMB - shift
            field <<= shift
            limbs[limb] |= field
            position += each.width
    return packed.T


def unpack(limbs: Limbs, formats: Sequence[Format]) -> list[int]:
    """The codes of one row."""
    bits, codes = from_limbs(limbs), []
    for each in formats:
        codes.append((bits - each.min_code) % (1 << each.width) + each.min_code)
        bits >>= each.width
    return codes
