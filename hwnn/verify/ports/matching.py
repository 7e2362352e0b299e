"""Finding the DUT's port for each of the testbench's signals, from its names and the user's options."""

from dataclasses import replace

from hwnn.errors import HwnnError, at
from hwnn.spec import Events, Format, Network, port_width
from hwnn.verify.interface import CoreInterface, Layout
from hwnn.verify.ports.conventions import AXI_SIDES, arrange, axi_options, output_beat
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
    select,
)
from hwnn.verify.ports.wiring import Wiring

# A DUT's port of such a name may mean anything, so it is connected only by an option or by AXI's names.
_NEVER_BY_NAME = ("i_last", "o_last", "o_keep")
# A DUT may have a bit of these for each element.
_ONE_PER_ELEMENT = ("i_valid", "i_ready", "o_valid", "o_ready")


class PortMismatch(HwnnError):
    """The ports are not those that are needed. The message follows the name of the module."""


def match(
    interface: CoreInterface, ports: Ports, options: PortOptions, network: Network | None = None
) -> CoreInterface:
    """Return the `interface` with its `wiring` to these ports.

    With the `network`, the DUT is the user's own design: AXI's names are recognised, and the widths of the
    data ports decide the beats. Without, the DUT must have the interface's beats.

    Raises
    ------
    PortMismatch
        If a port is missing, spare, or of the wrong width or direction.
    HwnnError
        If the options contradict each other or the ports.
    """
    return _Matcher(interface, ports, options, network).match()


class _Matcher:
    """Connects signals to ports: first as the options say, and then by name."""

    def __init__(
        self, interface: CoreInterface, ports: Ports, options: PortOptions, network: Network | None
    ) -> None:
        self._interface = interface
        self._ports = ports
        self._options = options
        self._network = network
        self._directions = DIRECTIONS | {
            name: direction for name, (direction, _) in interface.bus_ports.items()
        }
        # The selected bits of each signal that is connected, with an item per port or array element.
        self._pieces: dict[str, list[Bits]] = {}
        self._ties: dict[Bit, int] = {}
        # The option or signal that drives each input bit.
        self._drivers: dict[Bit, str] = {}

    def match(self) -> CoreInterface:
        interface = self._interface
        options = self._options
        standard = axi_options(self._ports, options) if self._network else PortOptions()
        protocol = self._protocol(options.handshake or standard.handshake)
        signals = [*protocol.required, *protocol.optional, *interface.bus_ports]
        self._follow_options(protocol, signals)
        self._follow_names(protocol, signals, standard)
        may_be_combinational = options.handshake in (None, "stream", "fixed") and interface.is_plain
        if may_be_combinational and not self._pieces.keys() - DATA:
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
        in_last_beat = 1 if isinstance(outputs, Events) else (len(outputs.formats) - 1) % outputs.elements + 1
        kept = self._keep_bits(fields["o_data"][:in_last_beat])
        kept_until_last = tuple(bit for bit in self._keep_bits(fields["o_data"]) if bit not in kept)
        frame_beats = interface.hop * inputs.count
        burst = options.burst and frame_beats > 1
        wiring = Wiring(protocol, reset, self._ports, fields, self._ties, kept, kept_until_last, burst)
        pace = interface.pace if interface.event_driven else max(interface.pace, frame_beats, outputs.count)
        return replace(interface, inputs=inputs, outputs=outputs, protocol=protocol, pace=pace, wiring=wiring)

    def _protocol(self, handshake: str | None) -> PortProtocol:
        interface = self._interface
        if handshake in (None, "stream"):
            return interface.protocol
        if interface.weights or interface.protocol.drops_bad_packets:
            raise HwnnError("an export with AXI or a weight port has streams; leave out --handshake")
        if isinstance(interface.inputs, Events) and handshake != "valid":
            raise HwnnError("address-events need a valid for each beat; give --handshake stream or valid")
        return HANDSHAKES[handshake]

    def _follow_options(self, protocol: PortProtocol, signals: list[str]) -> None:
        for signal, selections in self._options.map.items():
            if signal in AXI_SIDES or (signal in self._directions and not selections):
                continue
            with at(f"map {signal:.60}"):
                if signal not in signals:
                    lead_in = "write OURS=THEIRS, where OURS is one of" if signal in self._ports else "it has"
                    raise HwnnError(
                        f"the handshake {protocol.name} has no such signal; {lead_in} {', '.join(signals)}"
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
            has_name = name in free and (signal in protocol.required or signal not in _NEVER_BY_NAME)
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
            needed = value.bit_length() if value >= 0 else (~value).bit_length() + 1
            if needed > len(bits):
                raise HwnnError(f"a value does not fit its {len(bits)}-bit field; give a smaller one")
            self._claim(bits, "a tie")
            for position, bit in enumerate(bits):
                self._ties[Bit(bit.port, bit.position)] = ((value >> position) & 1) ^ bit.inverted

    def _claim(self, bits: Bits, driver: str) -> None:
        """Record the `driver` of these input bits, which must have no other."""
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

    def _layout(self, signal: str, beats: Layout) -> tuple[Layout, tuple[PortField, ...]]:
        pieces = self._pieces[signal]
        joined = tuple(bit for bits in pieces for bit in bits)
        remedy = f"for this network, make it {DutPort(self._directions[signal], beats.width)}"
        if self._network is None:
            if len(joined) != beats.width:
                raise self._wrong_width(signal, joined, remedy)
            return beats, (PortField(joined, beats.width),)
        formats = self._network.input_formats
        beat = self._options.beat
        if signal == "o_data":
            formats = self._network.output_formats
            input_width = sum(len(bits) for bits in self._pieces["i_data"])
            beat = output_beat(len(joined), formats, beat, input_width)
        is_reversed = any(each.endswith(REVERSED) for each in self._options.map.get(signal, ()))
        layout = arrange(pieces, formats, beat, is_reversed and len(pieces) == 1)
        has_clock = "clk" in self._pieces
        if layout is None or (layout[0].count > 1 and not has_clock):
            remedy = (
                f"for {_sizes(formats)}, make it {DutPort(self._directions[signal], port_width(formats))}"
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
            undriven = [bit for bit in bits if bit not in self._drivers]
            if undriven:
                names = listing(describe(undriven, self._ports), most=4)
                raise PortMismatch(f"has the {port.direction} {names}, which a check cannot drive; remove it")

    def _keep_bits(self, fields: tuple[PortField, ...]) -> Bits:
        """The bits of TKEEP for the bytes that hold these elements."""
        if "o_keep" not in self._pieces:
            return ()
        keep = self._pieces["o_keep"][0]
        octets = {bit.position // 8 for field in fields for bit in field.bits[: field.width]}
        return tuple(bit for octet, bit in enumerate(keep) if octet in octets)


def _sizes(formats: tuple[Format, ...]) -> str:
    widths = sorted({each.width for each in formats})
    bits = str(widths[0]) if len(widths) == 1 else f"{widths[0]} to {widths[-1]}"
    return f"this network's {len(formats):,} x {bits} bits"
