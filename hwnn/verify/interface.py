"""The interface of a DUT: how vectors and weights reach it, and how fast.

It comes from a core, from the JSON record in the header of an export, or from the DUT's ports.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_INTERVAL
from hwnn.spec import Beats, Events, Format, Network, TensorType, Winner
from hwnn.spec.network import learning_of
from hwnn.verify.bench import MAX_ADDRESS_BITS, WORD_BITS, Cycles
from hwnn.verify.packing import limb_count
from hwnn.verify.ports.buses import PortShapes
from hwnn.verify.ports.protocols import DIRECTIONS, INTERFACES, PortProtocol, Stream, protocol_of
from hwnn.verify.ports.wiring import Wiring
from hwnn.verify.sources import Sources

if TYPE_CHECKING:
    from hwnn.hdl import Core
    from hwnn.hdl.weights import WeightMap, WeightTable

Layout = Beats | Events

_STREAM = Stream()
_RECORD = re.compile(rb"^// hwnn-interface: (.*)", re.MULTILINE)
_MAX_SLOT_BITS = 32
_MAX_WORD_ADDRESS_BITS = 24
_MAX_TILE = 2**16
_REGISTERS = {"rate", "noise", "updates", "errors"}
_REMEDY = "give the network that it was exported from, and leave the header as it was"


class BeatsRecord(msgspec.Struct, frozen=True):
    """A vector is so many `beats` of so many `elements`, in slots of `slot` bits or else packed tightly.

    If it is address-`events`, those are the most beats that it can have.
    """

    beats: int
    elements: int = 1
    slot: int | None = None
    events: bool = False

    def layout_of(self, tensor: TensorType, side: str) -> Layout:
        """Return this layout for `tensor`. Raise `HwnnError` if that does not fit it."""
        formats = tensor.formats
        if self.events and self.beats == Events(tensor).count:
            return Events(tensor)
        if self.events:
            fits = False
        elif self.slot is None:
            fits = self.elements == len(formats)
        else:
            fits = max(each.width for each in formats) <= self.slot <= _MAX_SLOT_BITS
        if fits and 0 < self.elements <= len(formats):
            beats = Beats(formats, self.elements, self.slot)
            if beats.count == self.beats:
                return beats
        raise HwnnError(
            f"its header gives {self.beats} x {self.elements} (beats x elements), which does not suit this "
            f"network's {len(formats)} {side}s; give the network that it was exported from"
        )


class InterfaceRecord(msgspec.Struct, frozen=True):
    """The record that `hwnn.hdl.core.header` writes. docs/hdl.md describes its keys."""

    version: Literal[1]
    interface: Literal["stream", "axis"]
    parallel: bool
    input: BeatsRecord
    output: BeatsRecord
    latency: Annotated[int, msgspec.Meta(ge=0, lt=10**15)]
    interval: Annotated[int, msgspec.Meta(ge=1, lt=10**15)]
    exact_timing: bool
    learns: bool
    # Decoding a `WeightMap` loads Amaranth, so that waits until it is needed.
    weights: dict[str, Any] | None

    @classmethod
    def read(cls, text: bytes) -> "InterfaceRecord | None":
        """Return the record above the first module of a file, if any. Raise `HwnnError` if it is damaged."""
        found = _RECORD.search(text.partition(b"\nmodule ")[0])
        if not found:
            return None
        try:
            return msgspec.json.decode(found[1], type=cls)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise HwnnError(
                f"the interface record in its header is damaged ({error}); export it again"
            ) from None

    @classmethod
    def find(cls, sources: Sources) -> "InterfaceRecord | None":
        """Return the first record among the files that is not a plain parallel core's, or else the first."""
        records = [record for _, record in _records(sources)]
        return min(records, key=lambda record: record.is_plain, default=None)

    @property
    def is_plain(self) -> bool:
        """Whether its ports say all that a check needs, so that it is connected as a user's design is."""
        return self.parallel and self.interface == "stream"


def _records(sources: Sources) -> Iterator[tuple[str, InterfaceRecord]]:
    for name in sources.roots:
        with at(sources.labels[name]):
            record = InterfaceRecord.read(sources.contents[name])
        if record:
            yield sources.labels[name], record


@dataclass(frozen=True)
class CoreInterface:
    """All that a testbench must know to drive a DUT.

    Attributes
    ----------
    inputs, outputs : Beats or Events
        How a vector and an answer lie in the beats of the two streams.
    protocol : PortProtocol
    weights : WeightMap or None
        The addresses of any weight port.
    interval : int or None
        The cycles between answers that the DUT must keep to, if it states any.
    pace : int
        The cycles per vector for which a check is sized.
    bounded : bool
        Whether the interval and the latency are only upper bounds.
    wiring : Wiring or None
        The connections of the DUT's own ports. With none, it has exactly the `ports`.
    hop : int
        The vectors per answer. A check sends whole frames of so many, and counts each as one vector.
    event_driven : bool
        Whether the time may follow the number of events. The worst case may then be far beyond the `pace`.
    max_events : int or None
        The most inputs that are not zero in any frame of the check, if that is limited.
    """

    inputs: Layout
    outputs: Layout
    protocol: PortProtocol = _STREAM
    weights: "WeightMap | None" = None
    interval: int | None = None
    pace: int = 1
    bounded: bool = False
    wiring: Wiring | None = None
    hop: int = 1
    event_driven: bool = False
    max_events: int | None = None

    @classmethod
    def plain(cls, network: Network) -> "CoreInterface":
        """Return the interface with one tightly packed beat each way."""
        inputs = Beats.of(network.input_formats)
        return cls(inputs, Beats.of(network.output_formats), pace=network.hop, hop=network.hop)

    @classmethod
    def of_events(cls, network: Network) -> "CoreInterface":
        """Return the interface with address-events each way, but for a winner's answer, which is one beat."""
        outputs: Layout = Events(network.tensors[-1])
        if isinstance(network.layers[-1], Winner):
            outputs = Beats.of(network.output_formats)
        return cls(Events(network.tensors[0]), outputs, bounded=True, hop=network.hop, event_driven=True)

    @classmethod
    def of_core(cls, core: "Core") -> "CoreInterface":
        event_driven = _is_event_driven(core.network, core.input_beats, core.exact_timing)
        return cls(
            core.input_beats,
            core.output_beats,
            protocol_of(core),
            core.weight_map,
            interval=core.interval,
            pace=min(core.interval, MAX_INTERVAL) if event_driven else core.interval,
            bounded=not core.exact_timing,
            hop=core.network.hop,
            event_driven=event_driven,
        )

    @classmethod
    def of_header(cls, network: Network, sources: Sources) -> "CoreInterface | None":
        """Return the interface in the first record among the files that is not a plain parallel core's.

        Raise `HwnnError` if it does not suit `network`.
        """
        for label, record in _records(sources):
            if not record.is_plain:
                with at(label):
                    return cls._of_record(network, record)
        return None

    @classmethod
    def _of_record(cls, network: Network, record: InterfaceRecord) -> "CoreInterface":
        sample = network.tensors[0]
        if record.learns:
            sample = TensorType.vector(learning_of(network).sample_formats(network.formats))
        inputs = record.input.layout_of(sample, "input")
        outputs = record.output.layout_of(network.tensors[-1], "output")
        event_driven = _is_event_driven(network, inputs, record.exact_timing)
        pace = max(record.interval, network.hop * inputs.count, outputs.count)
        return cls(
            inputs,
            outputs,
            INTERFACES[record.interface],
            _weight_map(record, network) if record.weights or record.learns else None,
            interval=record.interval,
            pace=min(pace, MAX_INTERVAL) if event_driven else pace,
            bounded=not record.exact_timing,
            hop=network.hop,
            event_driven=event_driven,
        )

    def __post_init__(self) -> None:
        if self.pace > MAX_INTERVAL:
            raise HwnnError(
                f"an interval of {self.pace:,} cycles is past the limit of {MAX_INTERVAL:,} for a check; "
                "use more multipliers"
            )
        if self.address_bits > MAX_ADDRESS_BITS:
            raise HwnnError(f"a check drives at most {MAX_ADDRESS_BITS} address bits; use fewer weights")

    @property
    def frame_beats(self) -> int:
        """The input beats per answer, or for address-events the most."""
        if isinstance(self.inputs, Events) and self.max_events is not None:
            return self.hop + self.max_events
        return self.hop * self.inputs.count

    @property
    def marker(self) -> int | None:
        """The bit of an output beat that ends an answer, if answers are address-events."""
        return self.outputs.width - 1 if isinstance(self.outputs, Events) else None

    @property
    def is_plain(self) -> bool:
        """Whether a vector and its answer are one beat each, with nothing else to send."""
        is_one_beat = self.frame_beats == self.outputs.count == 1
        return is_one_beat and not self.protocol.drops_bad_packets and not self.weights

    @property
    def learns(self) -> bool:
        """Whether the DUT is a learning core, which is the only kind with registers."""
        return bool(self.weights and self.weights.registers)

    @property
    def input_limbs(self) -> int:
        return limb_count(self.inputs.width)

    @property
    def marks_last(self) -> bool:
        """Whether the DUT has a TLAST for its answers."""
        return "o_last" in (self.wiring.fields if self.wiring else self.protocol.required)

    @property
    def output_width(self) -> int:
        """The bits that are recorded of a beat: its own, one for each assertion, and any TLAST."""
        assertions = len(self.wiring.assertions) if self.wiring else 0
        return self.outputs.width + assertions + int(self.marks_last)

    @property
    def address_bits(self) -> int:
        return self.protocol.bus.address_bits(self.weights) if self.weights else 0

    @property
    def data_bits(self) -> int:
        return self.protocol.bus.data_bits(self.weights) if self.weights else WORD_BITS

    @property
    def bus_ports(self) -> PortShapes:
        return self.protocol.bus.signature(self.weights) if self.weights else {}

    @property
    def ports(self) -> PortShapes:
        """The direction and width of each port of a clocked DUT that needs no options."""
        streams = {
            self.protocol.port_name(signal): (DIRECTIONS[signal], self.width_of(signal))
            for signal in self.protocol.required
        }
        return streams | self.bus_ports

    def width_of(self, signal: str) -> int:
        """Return the bits that the testbench gives a signal of the streams or of the weight bus."""
        widths = {name: width for name, (_, width) in self.bus_ports.items()}
        widths |= {"i_data": self.inputs.width, "o_data": self.outputs.width}
        return widths.get(signal, 1)

    def script(self, script: Cycles) -> Cycles:
        """Restrict a script for a stream to the stalls and resets that this DUT can be given."""
        return self.wiring.script(script) if self.wiring else script


def _is_event_driven(network: Network, inputs: Layout, exact_timing: bool) -> bool:
    return isinstance(inputs, Events) or (network.is_spiking and not exact_timing)


def _weight_map(record: InterfaceRecord, network: Network) -> "WeightMap":
    from hwnn.hdl.weights import WeightMap  # Most checks of Verilog have no need to wait for Amaranth.

    try:
        weights = msgspec.convert(record.weights, WeightMap)
    except msgspec.ValidationError as error:
        raise HwnnError(f"the weight map in its header is damaged ({error}); {_REMEDY}") from None
    for table in weights.tables:
        if not _suits(table, weights, network, record.learns):
            raise HwnnError(f"the weight map in its header does not suit layer {table.layer}; {_REMEDY}")
    registers = dict(weights.registers)
    is_whole = bool(weights.tables) and registers.keys() == (_REGISTERS if record.learns else set())
    if not is_whole or not all(0 <= address < 1 << weights.address_bits for address in registers.values()):
        raise HwnnError(f"the weight map in its header is damaged; {_REMEDY}")
    return weights


def _suits(table: "WeightTable", weights: "WeightMap", network: Network, learns: bool) -> bool:
    """Whether a table's tiles cover a layer of the network, and lie within the port's addresses and words."""
    layer = network.layers[table.layer] if 0 <= table.layer < len(network.layers) else None
    if not layer or table.kind not in layer.parameters:
        return False
    codes, stored = layer.parameters[table.kind]
    neurons, inputs = codes.reshape(len(codes), -1).shape
    for size, tile, tiles in (neurons, table.neurons, table.down), (inputs, table.inputs, table.across):
        is_bounded = 0 < tile <= _MAX_TILE and tiles <= size + _MAX_TILE
        if not is_bounded or tile * tiles < size:
            return False
    if learns and Format.parse(table.format) != stored:  # The formats decide what is learned.
        return False
    fits_address = 0 <= weights.address_bits <= _MAX_WORD_ADDRESS_BITS
    fits_word = Format.parse(table.format).width <= weights.data_bits <= WORD_BITS
    return fits_address and fits_word and 0 <= table.base < table.end <= 1 << weights.address_bits
