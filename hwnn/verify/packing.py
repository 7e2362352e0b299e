"""The bits of a port as NumPy arrays, the form in which simulators take and give values of any width.

The last axis of an array holds one value as 32-bit *limbs*, least significant first. A row of codes is packed
into one such value with element 0 lowest.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn.spec import Beats, Events, Format

# The bits in one limb.
LIMB = 32
Limbs = NDArray[np.uint32]

# The rows that are packed at a time: few enough to stay in the processor's cache.
_BLOCK_ROWS = 2**15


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


def pack(codes: NDArray[Any], layout: Beats | Sequence[Format], *, extend: bool = False) -> Limbs:
    """Return limbs shaped (rows, limbs), in Fortran order, with each row's beats end to end.

    A sequence of formats stands for one tightly packed beat. With `extend`, an element's sign fills its slot.
    """
    beats = _as_beats(layout)
    return _pack_at(codes, beats, beats.offsets, limb_count(beats.count * beats.width), extend)


def pack_beats(codes: NDArray[Any], beats: Beats, limbs: int, *, extend: bool = False) -> Limbs:
    """Pack as `pack` does, but give each beat so many whole `limbs`."""
    offsets = [offset // beats.width * limbs * LIMB + offset % beats.width for offset in beats.offsets]
    return _pack_at(codes, beats, offsets, beats.count * limbs, extend)


def padding_mask(beats: Beats, limbs: int) -> Limbs:
    """Return one row like those of `pack_beats`, with ones where a beat holds no element."""
    port_bits = np.tile(to_limbs((1 << beats.width) - 1, limbs * LIMB), beats.count)
    element_bits: Limbs = pack_beats(np.full((1, len(beats.formats)), -1), beats, limbs)[0]
    return port_bits ^ element_bits


def unpack(limbs: Limbs, layout: Beats | Sequence[Format]) -> list[int]:
    """Return the codes of one row from `pack`."""
    beats = _as_beats(layout)
    bits = from_limbs(limbs)
    return [
        _code(bits >> offset, stored) for offset, stored in zip(beats.offsets, beats.formats, strict=True)
    ]


def unpack_beats(rows: Limbs, beats: Beats | Events, first: int = 0) -> list[int]:
    """Return the codes in `rows`, which are a vector's beats from number `first` on, or all its events."""
    words = from_limbs(rows)
    if isinstance(beats, Events):
        values = dict(unpack_event(word, beats) for word in words)
        return [int(values.get(element, 0) / stored.step) for element, stored in enumerate(beats.formats)]
    elements = slice(first * beats.elements, (first + len(rows)) * beats.elements)
    codes = []
    for offset, stored in zip(beats.offsets[elements], beats.formats[elements], strict=True):
        beat, shift = divmod(offset, beats.width)
        codes.append(_code(words[beat - first] >> shift, stored))
    return codes


def pack_events(
    codes: NDArray[Any], events: Events, room: int, rng: np.random.Generator | None = None
) -> Limbs:
    """Return address-events shaped (rows, `room` beats, limbs), for rows of one or more whole vectors.

    Markers fill the spare room. With `rng`, they have junk in their other bits, and half of the vectors have
    their events shuffled and a quarter reversed.
    """
    vectors = codes.reshape(-1, events.tensor.size)
    steps = codes.shape[1] // events.tensor.size
    vector, element = np.nonzero(vectors)
    marker = 1 << events.width - 1
    words = np.full((len(codes), room), marker, np.int64)
    if rng:
        words |= rng.integers(marker, size=words.shape)
        order = rng.integers(4, size=len(vectors))[vector]
        within = np.select([order == 0, order == 1], [element, -element], rng.permutation(len(element)))
        element = element[np.lexsort((within, vector))]
    values = vectors[vector, element].astype(np.int64) << events.value_shifts[element]
    row, step = np.divmod(vector, steps)
    earlier_events = np.arange(len(row)) - np.searchsorted(row, row)
    fields = events.addresses[element] | (values & (1 << events.value_bits) - 1) << events.address_bits
    words[row, earlier_events + step] = fields
    return words[..., None].astype("<i8").view("<u4")[..., : limb_count(events.width)]


def unpack_event(word: int, events: Events) -> tuple[int | None, float]:
    """Return a beat's element, or None if it has none, and its value. A marker follows the last."""
    if word >> events.width - 1 & 1:
        return events.tensor.size, 0
    code, address = divmod(word, 1 << events.address_bits)
    value = _code(code, events.value_format) if events.value_bits else 1
    elements = np.flatnonzero(events.addresses == address).tolist()
    return elements[0] if elements else None, value * events.value_format.step


def fields(limbs: Limbs, width: int, count: int) -> NDArray[Any]:
    """Return the lowest `count` fields of each row of `limbs`. Their `width` is at most 57 bits."""
    if not len(limbs):
        return np.empty((0, count), np.uint64)
    if count == 1 and width <= LIMB:
        return limbs[:, :1].astype(np.uint64)
    octets = np.pad(np.ascontiguousarray(limbs, "<u4").view(np.uint8), ((0, 0), (0, 8)))
    starts, shifts = np.divmod(np.arange(count, dtype=np.uint64) * np.uint64(width), np.uint64(8))
    # The eight bytes from each byte of a row on, as one number.
    words = np.ndarray((len(octets), octets.shape[1] - 7), "<u8", octets, strides=(octets.shape[1], 1))
    return np.asarray(words[:, starts] >> shifts & (1 << width) - 1)


def _as_beats(layout: Beats | Sequence[Format]) -> Beats:
    return layout if isinstance(layout, Beats) else Beats.of(tuple(layout))


def _code(bits: int, stored: Format) -> int:
    """The code in the lowest of these bits."""
    return (bits - stored.min_code) % (1 << stored.width) + stored.min_code


def _pack_at(codes: NDArray[Any], beats: Beats, offsets: Sequence[int], limbs: int, extend: bool) -> Limbs:
    packed = np.zeros((limbs, len(codes)), np.uint32)
    widths = [beats.slot if extend and beats.slot else each.width for each in beats.formats]
    for start in range(0, len(codes), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        for column, offset, width in zip(codes[rows].T, offsets, widths, strict=True):
            limb, shift = divmod(offset, LIMB)
            field = column.astype(np.uint32)
            field &= (1 << width) - 1
            if shift + width > LIMB:
                packed[limb + 1, rows] |= field >> (LIMB - shift)
            field <<= shift
            packed[limb, rows] |= field
    return packed.T
