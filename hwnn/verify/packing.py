"""Rows of codes as the bits of a port, element 0 lowest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.spec import Beats, Format
from hwnn.verify.limbs import LIMB, Limbs, from_limbs, limb_count, to_limbs

# Rows at a time: few enough to stay in the processor's cache.
_BLOCK = 2**15


def pack(codes: NDArray[Any], layout: Beats | Sequence[Format], *, extend: bool = False) -> Limbs:
    """Limbs shaped (rows, limbs), in Fortran order, with the beats end to end. Formats are one tight beat.

    With `extend`, an element's sign fills its slot.
    """
    beats = _as_beats(layout)
    return _place(codes, beats, beats.offsets, limb_count(beats.count * beats.width), extend)


def pack_beats(codes: NDArray[Any], beats: Beats, limbs: int, *, extend: bool = False) -> Limbs:
    """As `pack`, but each beat takes `limbs` whole limbs."""
    offsets = [at // beats.width * limbs * LIMB + at % beats.width for at in beats.offsets]
    return _place(codes, beats, offsets, beats.count * limbs, extend)


def spare_bits(beats: Beats, limbs: int) -> Limbs:
    """One row like those of `pack_beats`, with ones where a beat holds no element."""
    filled = np.tile(to_limbs((1 << beats.width) - 1, limbs * LIMB), beats.count)
    return filled ^ pack_beats(np.full((1, len(beats.formats)), -1), beats, limbs)


def unpack(limbs: Limbs, layout: Beats | Sequence[Format]) -> list[int]:
    """The codes of one row from `pack`."""
    beats, bits = _as_beats(layout), from_limbs(limbs)
    return [_code(bits >> at, each) for at, each in zip(beats.offsets, beats.formats, strict=True)]


def unpack_beats(rows: Limbs, beats: Beats, first: int = 0) -> list[int]:
    """The codes in `rows`, which are beats from number `first` on."""
    words, start = from_limbs(rows), first * beats.elements
    chosen = slice(start, start + len(rows) * beats.elements)
    return [
        _code(words[at // beats.width - first] >> at % beats.width, each)
        for at, each in zip(beats.offsets[chosen], beats.formats[chosen], strict=True)
    ]


def _as_beats(layout: Beats | Sequence[Format]) -> Beats:
    return layout if isinstance(layout, Beats) else Beats.of(tuple(layout))


def _code(bits: int, stored: Format) -> int:
    return (bits - stored.min_code) % (1 << stored.width) + stored.min_code


def _place(codes: NDArray[Any], beats: Beats, offsets: Sequence[int], limbs: int, extend: bool) -> Limbs:
    packed = np.zeros((limbs, len(codes)), np.uint32)
    widths = [beats.slot if extend and beats.slot else each.width for each in beats.formats]
    for start in range(0, len(codes), _BLOCK):
        block = packed[:, start : start + _BLOCK]
        for column, position, width in zip(codes[start : start + _BLOCK].T, offsets, widths, strict=True):
            limb, shift = divmod(position, LIMB)
            field = column.astype(np.uint32)
            field &= (1 << width) - 1
            if shift + width > LIMB:
                block[limb + 1] |= field >> LIMB - shift
            field <<= shift
            block[limb] |= field
    return packed.T
