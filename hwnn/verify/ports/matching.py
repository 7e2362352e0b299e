"""Finding the design's port for each of the bench's signals, from its names and the user's options.

Recognising AXI4-Stream ports under any prefix, in either letter case.

Where the elements of a vector lie in a design's data ports.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_FORMAT_BITS
from hwnn.spec import Beats, Format, Network, port_width
from hwnn.verify.interface import CoreInterface
from hwnn.verify.ports.options import PortOptions
from hwnn.verify.ports.protocols import DIRECTIONS, HANDSHAKES, Combinational, PortProtocol, Reset
from hwnn.verify.ports.signals import (
    DATA,
    REVERSED,
    Bit,
    Bits,
    DutPort,
    PortField,
    Ports,
    describe,
    listing,
    numbered_families,
    select,
)
from hwnn.verify.ports.wiring import Wiring

# The keys of `--map` that give a prefix, with the bench's prefix and the direction of the data.
SIDES = {"s_axis": ("i", "input"), "m_axis": ("o", "output")}

_CLOCKING = {"clk": (r"(.*[_.])?aclk", ""), "rst": (r"(.*[_.])?aresetn", "~")}
# Every byte is a data byte, and there is one stream.
_SIDEBAND = {"keep": -1, "strb": -1, "user": 0, "id": 0, "dest": 0}


def prefixes(ports: Ports, direction: str) -> list[str]:
    """Of each stream whose data goes in this direction."""
    lowered = {name.lower() for name in ports}
    return [
        name[: -len("tdata")]
        for name, port in ports.items()
        if port.direction == direction
        and name.lower().endswith("tdata")
        and name.lower().removesuffix("data") + "valid" in lowered
    ]


def standard_names(ports: Ports, given: PortOptions) -> PortOptions:
    """The maps and ties that follow from AXI's names, on each side whose streams are not in doubt."""
    by_lower = {name.lower(): name for name in ports}
    found = PortOptions()
    for key, (side, direction) in SIDES.items():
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
    has_no_ready = "o_data" in found.map and "o_ready" not in found.map | given.map and "o_ready" not in ports
    return replace(found, handshake="valid") if has_no_ready else found


def _streams(ports: Ports, given: PortOptions, key: str) -> list[str]:
    """The prefixes that `given` has for one side, or else its only stream or series of numbered streams."""
    direction = SIDES[key][1]
    streams = prefixes(ports, direction)
    if key not in given.map:
        families = numbered_families(streams)
        return families[0] if len(families) == 1 else []
    by_stem = {prefix.lower().rstrip("_."): prefix for prefix in streams}
    try:
        return [by_stem[prefix.lower().rstrip("_.")] for prefix in given.map[key]]
    except KeyError:
        known = f"choose from {', '.join(streams)}" if streams else "it has no such stream"
        raise HwnnError(f"map {key}: no {direction} TDATA and TVALID have that prefix; {known}") from None


Formats = tuple[Format, ...]
# The beats that the bench sends or records, and the design's bits for each element of a beat.
Layout = tuple[Beats, tuple[PortField, ...]]


def arrange(pieces: Sequence[Bits], formats: Formats, beat: int | None, reverse: bool) -> Layout | None:
    """The layout of `formats` in the selected `pieces` of ports, or None if their widths suit none.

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
    slot = min(needed, MAX_FORMAT_BITS, *(len(bits) for bits in pieces))
    extended = tuple(replace(each, integer_bits=slot - each.fraction_bits) for each in formats)
    return Beats(extended, len(pieces), slot), tuple(PortField(bits, slot, signed) for bits in pieces)


# A design's port of such a name may mean anything, so it is connected only by an option or by AXI's names.
_ONLY_BY_CHOICE = ("i_last", "o_last", "o_keep")
# A design may have a bit of these for each element.
_ONE_PER_ELEMENT = ("i_valid", "i_ready", "o_valid", "o_ready")


class PortMismatch(HwnnError):
    """The ports are not those that are needed. The message follows the name of the module."""


def match(
    interface: CoreInterface, ports: Ports, options: PortOptions, network: Network | None = None
) -> CoreInterface:
    """The contract with its `wiring` to these ports.

    With the `network`, the design is the user's own: AXI's names are recognised, and the widths of the data
    ports decide the beats. Without, the design must have the contract's beats.
    """
    return _Matcher(interface, ports, options, network).match()


class _Matcher:
    def __init__(
        self, interface: CoreInterface, ports: Ports, options: PortOptions, network: Network | None
    ) -> None:
        self._interface = interface
        self._ports = ports
        self._options = options
        self._network = network
        self._directions = DIRECTIONS | {name: way for name, (way, _) in interface.bus_ports.items()}
        self._pieces: dict[str, list[Bits]] = {}
        self._ties: dict[Bit, int] = {}
        # The option or signal that drives each input bit.
        self._drivers: dict[Bit, str] = {}

    def match(self) -> CoreInterface:
        interface, options = self._interface, self._options
        standard = standard_names(self._ports, options) if self._network else PortOptions()
        protocol = self._protocol(options.handshake or standard.handshake)
        signals = [*protocol.required, *protocol.optional, *interface.bus_ports]
        self._follow_options(protocol, signals)
        self._follow_names(protocol, signals, standard)
        is_timeless = options.handshake in (None, "stream", "fixed") and interface.is_plain
        if is_timeless and not self._pieces.keys() - DATA:
            protocol = Combinational()
        has_reset = options.map.get("rst") != ()
        reset = Reset(options.reset_cycles, options.reset_wait, has_reset, options.reset_quiet)
        self._check_present(protocol, reset)

        fields = {signal: self._copies(signal) for signal in self._pieces if signal not in DATA}
        inputs, fields["i_data"] = self._layout("i_data", interface.inputs)
        outputs, fields["o_data"] = self._layout("o_data", interface.outputs)
        if isinstance(protocol, Combinational):
            reset = Reset()
        if interface.weights and reset != Reset():
            raise HwnnError("a design with a weight port needs a reset of one cycle; leave out those options")
        self._check_driven()
        in_last_beat = (len(outputs.formats) - 1) % outputs.elements + 1
        kept = self._keeps(fields["o_data"][:in_last_beat])
        kept_until_last = tuple(bit for bit in self._keeps(fields["o_data"]) if bit not in kept)
        burst = options.burst and inputs.count > 1
        wiring = Wiring(protocol, reset, self._ports, fields, self._ties, kept, kept_until_last, burst)
        pace = max(interface.pace, inputs.count, outputs.count)
        return replace(interface, inputs=inputs, outputs=outputs, protocol=protocol, pace=pace, wiring=wiring)

    def _protocol(self, handshake: str | None) -> PortProtocol:
        interface = self._interface
        if handshake in (None, "stream"):
            return interface.protocol
        if interface.weights or interface.protocol.drops_bad_packets:
            raise HwnnError("an export with AXI or a weight port has streams; leave out --handshake")
        return HANDSHAKES[handshake]

    def _follow_options(self, protocol: PortProtocol, signals: list[str]) -> None:
        for signal, selections in self._options.map.items():
            if signal in SIDES or (signal in self._directions and not selections):
                continue
            with at(f"map {signal:.60}"):
                if signal not in signals:
                    swapped = "write OURS=THEIRS, where OURS is one of" if signal in self._ports else "it has"
                    raise HwnnError(
                        f"the handshake {protocol.name} has no such signal; {swapped} {', '.join(signals)}"
                    )
                try:
                    self._connect(signal, selections)
                except PortMismatch as mismatch:
                    raise HwnnError(f"the design {mismatch}") from None
        for selection, values in self._options.tie.items():
            with at(f"tie {selection:.60}"):
                self._tie(selection, values)

    def _follow_names(self, protocol: PortProtocol, signals: list[str], standard: PortOptions) -> None:
        """Connect what the options leave, to ports that they do not mention."""
        mentioned = {bit.port for pieces in self._pieces.values() for bits in pieces for bit in bits}
        mentioned |= {bit.port for bit in self._ties}
        free = self._ports.keys() - mentioned
        for signal in signals:
            name = protocol.port_name(signal)
            has_name = name in free and (signal in protocol.required or signal not in _ONLY_BY_CHOICE)
            selections = [name] if has_name else standard.map.get(signal, ())
            selections = [each for each in selections if each.removeprefix("~") in free]
            if selections and signal not in self._options.map:
                self._connect(signal, tuple(selections))
        for name, values in standard.tie.items():
            if name in free:
                self._tie(name, values)

    def _connect(self, signal: str, selections: tuple[str, ...]) -> None:
        direction = self._directions[signal]
        pieces: list[Bits] = []
        for selection in selections:
            is_reversed = selection.endswith(REVERSED) and signal in DATA and len(selections) == 1
            selected = select(selection.removesuffix(REVERSED) if is_reversed else selection, self._ports)
            pieces += reversed(selected) if is_reversed else selected
        for bits in pieces:
            name = bits[0].port
            if self._ports[name].direction != direction:
                raise PortMismatch(f"has {name} as {self._ports[name]}; {signal} must be an {direction}")
            if signal == "clk" and bits[0].inverted:
                raise HwnnError("a check has only rising edges; give a clock that is not inverted")
            if direction == "input":
                self._claim(bits, signal)
        self._pieces[signal] = pieces

    def _tie(self, selection: str, values: tuple[int, ...]) -> None:
        pieces = select(selection, self._ports)
        name = pieces[0][0].port
        if self._ports[name].direction != "input":
            raise HwnnError(f"{name} is {self._ports[name]}; tie only inputs")
        if len(values) == 1:
            values *= len(pieces)
        elif len(pieces) == 1 and values and len(pieces[0]) % len(values) == 0:
            size = len(pieces[0]) // len(values)
            pieces = [pieces[0][start : start + size] for start in range(0, len(pieces[0]), size)]
        if len(values) != len(pieces):
            raise HwnnError(
                f"{len(values):,} values do not divide {self._ports[name]}; give one, or one for each element"
            )
        for bits, value in zip(pieces, values, strict=True):
            if (value if value >= 0 else 2 * ~value + 1).bit_length() > len(bits):
                raise HwnnError(f"a value does not fit its {len(bits)}-bit place; give a smaller one")
            self._claim(bits, "a tie")
            for position, bit in enumerate(bits):
                self._ties[Bit(bit.port, bit.position)] = (value >> position & 1) ^ bit.inverted

    def _claim(self, bits: Bits, driver: str) -> None:
        for bit in bits:
            plain = Bit(bit.port, bit.position)
            if plain in self._drivers:
                (name,) = describe([plain], self._ports)
                raise HwnnError(f"{name} is driven by both {self._drivers[plain]} and {driver}; choose one")
            self._drivers[plain] = driver

    def _check_present(self, protocol: PortProtocol, reset: Reset) -> None:
        for signal in *protocol.required, *self._interface.bus_ports:
            if signal in self._pieces or (signal == "rst" and not reset.present):
                continue
            wanted = DutPort(self._directions[signal], self._interface.width_of(signal))
            remedy = f"for this network, make it {wanted}"
            if signal == "rst" and protocol.stalls and "i_valid" not in self._pieces:
                remedy = "give it all the stream ports, or no clk if it is combinational"
            raise PortMismatch(f"has no port {protocol.port_name(signal)}; {remedy}")

    def _copies(self, signal: str) -> tuple[PortField, ...]:
        """The fields of a signal other than data. An input or a handshake may have several ports."""
        pieces = self._pieces[signal]
        width = len(pieces[0]) if signal == "o_keep" else self._interface.width_of(signal)
        may_be_several = signal in _ONE_PER_ELEMENT or self._directions[signal] == "input"
        if signal in _ONE_PER_ELEMENT and signal in self._options.map:
            pieces = [(bit,) for bits in pieces for bit in bits]
        elif len(pieces) > 1 and not may_be_several:
            raise HwnnError(f"map {signal}: it comes from one port; give just one")
        for bits in pieces:
            if len(bits) != width:
                raise self._wrong_width(signal, bits, f"make it {DutPort(self._directions[signal], width)}")
        return tuple(PortField(bits, width) for bits in pieces)

    def _layout(self, signal: str, beats: Beats) -> Layout:
        pieces = self._pieces[signal]
        joined = tuple(bit for bits in pieces for bit in bits)
        remedy = f"for this network, make it {DutPort(self._directions[signal], beats.width)}"
        if self._network is None:
            if len(joined) != beats.width:
                raise self._wrong_width(signal, joined, remedy)
            return beats, (PortField(joined, beats.width),)
        formats, beat = self._network.input_formats, self._options.beat
        if signal == "o_data":
            formats = self._network.output_formats
            beat = output_beat(len(joined), formats, beat, sum(len(bits) for bits in self._pieces["i_data"]))
        is_reversed = any(each.endswith(REVERSED) for each in self._options.map.get(signal, ()))
        layout = arrange(pieces, formats, beat, is_reversed and len(pieces) == 1)
        has_clock = "clk" in self._pieces
        if layout is None or (layout[0].count > 1 and not has_clock):
            remedy = (
                f"for {_elements(formats)}, make it {DutPort(self._directions[signal], port_width(formats))}"
            )
            raise self._wrong_width(signal, joined, remedy)
        return layout

    def _wrong_width(self, signal: str, bits: Bits, remedy: str) -> PortMismatch:
        names = listing(describe(bits, self._ports), most=4)
        return PortMismatch(f"has {names} as {DutPort(self._directions[signal], len(bits))}; {remedy}")

    def _check_driven(self) -> None:
        for name, port in self._ports.items():
            if port.direction == "output":
                continue
            bits = (Bit(name, position) for position in range(port.width))
            if undriven := [bit for bit in bits if bit not in self._drivers]:
                names = listing(describe(undriven, self._ports), most=4)
                raise PortMismatch(f"has the {port.direction} {names}, which a check cannot drive; remove it")

    def _keeps(self, fields: tuple[PortField, ...]) -> Bits:
        """The bits of TKEEP for the bytes that hold these elements."""
        if "o_keep" not in self._pieces:
            return ()
        keep = self._pieces["o_keep"][0]
        octets = {bit.position // 8 for field in fields for bit in field.bits[: field.width]}
        return tuple(bit for octet, bit in enumerate(keep) if octet in octets)


def _elements(formats: tuple[Format, ...]) -> str:
    widths = sorted({each.width for each in formats})
    bits = str(widths[0]) if len(widths) == 1 else f"{widths[0]} to {widths[-1]}"
    return f"this network's {len(formats):,} x {bits} bits"
