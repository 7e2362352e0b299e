"""Where the elements of a vector lie in a design's data ports."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from hwnn.spec import Beats, Format, port_width
from hwnn.spec.formats import MAX_WIDTH
from hwnn.verify.ports.signals import Bits, Field

Formats = tuple[Format, ...]
# The beats that the bench sends or records, and the design's bits for each element of a beat.
Layout = tuple[Beats, tuple[Field, ...]]


def arrange(pieces: Sequence[Bits], formats: Formats, beat: int | None, reverse: bool) -> Layout | None:
    """The layout of `formats` in the selected `pieces` of ports, or None if their widths suit none.

    `beat` is the number of equal slots in a single piece, if the user has said. With `reverse`, element 0 is
    the highest in that piece.
    """
    widths = [each.width for each in formats]
    joined = tuple(bit for piece in pieces for bit in piece)
    spare: list[Field] = []
    if len(pieces) == 1:
        slots = _slots(len(joined), formats, beat)
        if slots is None:
            return None
        pieces = _split(joined, slots, reverse)
        spare = [Field(bits, 0) for bits in pieces[len(formats) :]]
        pieces = pieces[: len(formats)]
    elif len(joined) == sum(widths) and not _holds(pieces, widths):
        pieces = _split(joined, widths, reverse)
    if _holds(pieces, widths):
        fields = (Field(bits, each.width, each.signed) for bits, each in zip(pieces, formats, strict=True))
        return Beats.of(formats), (*fields, *spare)
    if 0 < len(pieces) < len(formats) and min(len(bits) for bits in pieces) >= max(widths):
        return _in_beats(pieces, formats)
    return None


def output_beat(width: int, formats: Formats, beat: int | None, input_width: int) -> int | None:
    """The slots in one output port of `width` bits, given the user's `beat` for the input."""
    if beat is None:
        return None
    fits_beat = width % beat == 0 and width // beat >= max(each.width for each in formats)
    if width < port_width(formats):
        return beat if fits_beat else 1
    return beat if fits_beat and width == input_width else len(formats)


def _slots(width: int, formats: Formats, beat: int | None) -> list[int] | None:
    """The widths into which one port divides. Without `beat`, only a division that is not in doubt."""
    count = len(formats)
    widths = [each.width for each in formats]
    if width == sum(widths) and (beat is None or beat >= count):
        return widths
    if beat is not None:
        return None if width % beat else [width // beat] * beat
    widest = max(widths)
    slot, spare = divmod(width, count)
    if not spare and slot >= widest and (slot == widest or slot % 8 == 0 or count == 1):
        return [slot] * count
    if width < sum(widths) and width in (widest, whole_bytes(widest)):
        return [width]
    return None


def whole_bytes(bits: int) -> int:
    """The bits, rounded up to a multiple of 8."""
    return -(-bits // 8) * 8


def _split(bits: Bits, widths: Sequence[int], reverse: bool) -> list[Bits]:
    ends = accumulate(widths)
    if reverse:
        return [bits[len(bits) - end :][:width] for end, width in zip(ends, widths, strict=True)]
    return [bits[end - width : end] for end, width in zip(ends, widths, strict=True)]


def _holds(pieces: Sequence[Bits], widths: Sequence[int]) -> bool:
    """Whether there is a piece for each element, and each is wide enough."""
    return len(pieces) == len(widths) and all(
        len(bits) >= width for bits, width in zip(pieces, widths, strict=True)
    )


def _in_beats(pieces: Sequence[Bits], formats: Formats) -> Layout:
    """A slot carries elements of several formats in turn, so the bench extends each to one width."""
    signed = any(each.signed for each in formats)
    needed = max(each.width + 1 if signed and not each.signed else each.width for each in formats)
    slot = min(needed, MAX_WIDTH, *(len(bits) for bits in pieces))
    extended = tuple(replace(each, integer_bits=slot - each.fraction_bits) for each in formats)
    return Beats(extended, len(pieces), slot), tuple(Field(bits, slot, signed) for bits in pieces)
