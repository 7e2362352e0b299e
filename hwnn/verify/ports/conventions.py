"""The conventions by which a DUT's ports are understood with no options.

AXI4-Stream ports are recognised by their names, under any prefix and in either letter case. The layout of a
vector in the data ports follows from their widths.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from hwnn.errors import HwnnError
from hwnn.limits import MAX_FORMAT_BITS
from hwnn.spec import Beats, Format, port_width
from hwnn.verify.ports.options import PortOptions
from hwnn.verify.ports.protocols import DIRECTIONS
from hwnn.verify.ports.signals import Bits, PortField, Ports, numbered_families

# The keys of `--map` that give a prefix, with the testbench's prefix and the direction of the data.
AXI_SIDES = {"s_axis": ("i", "input"), "m_axis": ("o", "output")}

# The pattern of each signal's port, and whether it is inverted.
_CLOCKING = {"clk": (r"(.*[_.])?aclk", ""), "rst": (r"(.*[_.])?aresetn", "~")}
# Every byte is a data byte, and there is one stream.
_SIDEBAND = {"keep": -1, "strb": -1, "user": 0, "id": 0, "dest": 0}

Formats = tuple[Format, ...]
# The beats that the testbench sends or records, and the DUT's bits for each element of a beat.
DataLayout = tuple[Beats, tuple[PortField, ...]]


def axi_options(ports: Ports, given: PortOptions) -> PortOptions:
    """Return the maps and ties that follow from AXI's names, on each side whose streams are unambiguous."""
    by_lower = {name.lower(): name for name in ports}
    found = PortOptions()
    for key, (side, direction) in AXI_SIDES.items():
        stems = [prefix.lower() + "t" for prefix in _streams(ports, given, key)]
        if f"{side}_data" in ports:
            continue
        for suffix in "data", "valid", "ready", "last", *_SIDEBAND:
            names = tuple(by_lower[stem + suffix] for stem in stems if stem + suffix in by_lower)
            if suffix in _SIDEBAND and direction == "input":
                found.tie.update(dict.fromkeys(names, (_SIDEBAND[suffix],)))
            elif names and f"{side}_{suffix}" in DIRECTIONS:
                found.map[f"{side}_{suffix}"] = names
    for signal, (pattern, inversion) in _CLOCKING.items():
        names = tuple(inversion + name for name in ports if re.fullmatch(pattern, name, re.IGNORECASE))
        if names and signal not in ports:
            found.map[signal] = names
    has_ready = "o_ready" in found.map or "o_ready" in given.map or "o_ready" in ports
    has_no_ready = "o_data" in found.map and not has_ready
    return replace(found, handshake="valid") if has_no_ready else found


def _streams(ports: Ports, given: PortOptions, key: str) -> list[str]:
    """The prefixes that `given` has for one side, or else its only stream or series of numbered streams."""
    direction = AXI_SIDES[key][1]
    lowered = {name.lower() for name in ports}
    streams = []
    for name, port in ports.items():
        has_valid = name.lower().removesuffix("data") + "valid" in lowered
        if port.direction == direction and name.lower().endswith("tdata") and has_valid:
            streams.append(name[: -len("tdata")])
    if key not in given.map:
        families = numbered_families(streams)
        return families[0] if len(families) == 1 else []
    by_stem = {prefix.lower().rstrip("_."): prefix for prefix in streams}
    try:
        return [by_stem[prefix.lower().rstrip("_.")] for prefix in given.map[key]]
    except KeyError:
        known = f"choose from {', '.join(streams)}" if streams else "it has no such stream"
        raise HwnnError(f"map {key}: no {direction} TDATA and TVALID have that prefix; {known}") from None


def arrange(pieces: Sequence[Bits], formats: Formats, beat: int | None, reverse: bool) -> DataLayout | None:
    """Return the layout of `formats` in the selected `pieces` of ports, or None if their widths suit none.

    `beat` is the number of equal slots in a single piece, if the user has said. With `reverse`, element 0 is
    the highest in that piece.
    """
    widths = [each.width for each in formats]
    joined = tuple(bit for piece in pieces for bit in piece)
    spare: list[PortField] = []
    if len(pieces) == 1:
        slots = _slots(len(joined), formats, beat)
        if slots is None:
            return None
        pieces = _split(joined, slots, reverse)
        spare = [PortField(bits, 0) for bits in pieces[len(formats) :]]
        pieces = pieces[: len(formats)]
    elif len(joined) == sum(widths) and not _holds(pieces, widths):
        pieces = _split(joined, widths, reverse)
    if _holds(pieces, widths):
        fields = (
            PortField(bits, each.width, each.signed) for bits, each in zip(pieces, formats, strict=True)
        )
        return Beats.of(formats), (*fields, *spare)
    if 0 < len(pieces) < len(formats) and min(len(bits) for bits in pieces) >= max(widths):
        return _in_beats(pieces, formats)
    return None


def output_beat(width: int, formats: Formats, beat: int | None, input_width: int) -> int | None:
    """Return the slots in one output port of `width` bits, given the user's `beat` for the input."""
    if beat is None:
        return None
    fits_beat = width % beat == 0 and width // beat >= max(each.width for each in formats)
    if width < port_width(formats):
        return beat if fits_beat else 1
    return beat if fits_beat and width == input_width else len(formats)


def _slots(width: int, formats: Formats, beat: int | None) -> list[int] | None:
    """The widths into which one port divides. Without `beat`, only a division that is unambiguous."""
    count = len(formats)
    widths = [each.width for each in formats]
    if width == sum(widths) and (beat is None or beat >= count):
        return widths
    if beat is not None:
        return None if width % beat else [width // beat] * beat
    widest = max(widths)
    slot, spare = divmod(width, count)
    is_usual_slot = slot == widest or slot % 8 == 0 or count == 1
    if not spare and slot >= widest and is_usual_slot:
        return [slot] * count
    if width < sum(widths) and width in (widest, whole_bytes(widest)):
        return [width]
    return None


def whole_bytes(bits: int) -> int:
    """Return `bits`, rounded up to a multiple of 8."""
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


def _in_beats(pieces: Sequence[Bits], formats: Formats) -> DataLayout:
    """A slot carries elements of several formats in turn, so the testbench extends each to one width."""
    signed = any(each.signed for each in formats)
    needed = max(each.width + 1 if signed and not each.signed else each.width for each in formats)
    slot = min(needed, MAX_FORMAT_BITS, *(len(bits) for bits in pieces))
    extended = tuple(replace(each, integer_bits=slot - each.fraction_bits) for each in formats)
    return Beats(extended, len(pieces), slot), tuple(PortField(bits, slot, signed) for bits in pieces)
