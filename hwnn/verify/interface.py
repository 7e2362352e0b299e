"""How vectors and weights reach a design, as a core or the header of its Verilog states it."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_INTERVAL
from hwnn.spec import Beats, Format, Network
from hwnn.spec.layers import Neurons
from hwnn.verify.bench import MAX_ADDRESS_BITS, Cycles
from hwnn.verify.limbs import limb_count
from hwnn.verify.ports.buses import PortShapes
from hwnn.verify.ports.protocols import DIRECTIONS, INTERFACES, PortProtocol, Stream
from hwnn.verify.ports.wiring import Wiring
from hwnn.verify.sources import Sources

if TYPE_CHECKING:
    from hwnn.hdl import Core
    from hwnn.hdl.weights import WeightMap

_STREAM = Stream()
_LINE = re.compile(rb"^// (Interface|Input|Output|Interval|Weight map): (.*?)\s*$", re.MULTILINE)
_BEATS = re.compile(
    r"(\d{1,6}) x (\d{1,6}) \(beats x elements\), (?:packed tightly|in slots of (\d\d?) bits)"
)


@dataclass(frozen=True)
class CoreInterface:
    """The design must keep its `interval`, if it states one. A check is sized for `pace` cycles a vector.

    If its timing is `bounded`, it may be quicker than its interval and its latency. Without a `wiring`, it
    has exactly the `ports`.
    """

    inputs: Beats
    outputs: Beats
    protocol: PortProtocol = _STREAM
    weights: "WeightMap | None" = None
    interval: int | None = None
    pace: int = 1
    bounded: bool = False
    wiring: Wiring | None = None

    @classmethod
    def plain(cls, network: Network) -> "CoreInterface":
        return cls(Beats.of(network.input_formats), Beats.of(network.output_formats))

    @classmethod
    def of_core(cls, core: "Core") -> "CoreInterface":
        protocol = INTERFACES[core.architecture.interface]
        timing = core.interval, core.interval, not core.exact_timing
        return cls(core.input_beats, core.output_beats, protocol, core.weight_map, *timing)

    @classmethod
    def of_header(
        cls, network: Network, sources: Sources, inputs: tuple[Format, ...] | None = None
    ) -> "CoreInterface | None":
        """What the first of the files that hwnn exported with beats or weights says of itself."""
        for name in sources.roots:
            head = sources.contents[name].partition(b"\nmodule ")[0]
            lines = {key.decode(): value.decode(errors="replace") for key, value in _LINE.findall(head)}
            if {"Interface", "Input", "Output"} <= lines.keys():
                with at(sources.labels[name]):
                    return cls._of_lines(network, lines, inputs or network.input_formats)
        return None

    @staticmethod
    def header_learns(sources: Sources) -> bool | None:
        """Whether the files hold a learning core, if any has hwnn's header."""
        heads = [sources.contents[name].partition(b"\nmodule ")[0] for name in sources.roots]
        own = [head for head in heads if b", written by hwnn." in head]
        return any(b'"registers":[[' in head for head in own) if own else None

    @classmethod
    def _of_lines(
        cls, network: Network, lines: dict[str, str], formats: tuple[Format, ...]
    ) -> "CoreInterface":
        inputs = _beats("Input", lines["Input"], formats)
        outputs = _beats("Output", lines["Output"], network.output_formats)
        stated = re.match(r"(at most )?([1-9]\d{0,11})\b", lines.get("Interval", ""))
        interval = int(stated[2]) if stated else None
        weights = _weight_map(lines["Weight map"], network) if "Weight map" in lines else None
        pace = max(interval or 1, inputs.count, outputs.count)
        bounded = bool(stated and stated[1])
        protocol = INTERFACES.get(lines["Interface"], _STREAM)
        return cls(inputs, outputs, protocol, weights, interval, pace, bounded)

    def __post_init__(self) -> None:
        if self.pace > MAX_INTERVAL:
            raise HwnnError(
                f"an interval of {self.pace:,} cycles is past the limit of {MAX_INTERVAL:,} for a check; "
                "use more multipliers"
            )
        if self.address_bits > MAX_ADDRESS_BITS:
            raise HwnnError(f"a check drives at most {MAX_ADDRESS_BITS} address bits; use fewer weights")

    @property
    def is_plain(self) -> bool:
        """Whether a vector and its answer are one beat each, with nothing else to send."""
        is_one_beat = self.inputs.count == self.outputs.count == 1
        return is_one_beat and not self.protocol.drops_bad_packets and not self.weights

    @property
    def input_limbs(self) -> int:
        return limb_count(self.inputs.width)

    @property
    def marks_last(self) -> bool:
        """Whether the design has a TLAST for its answers."""
        return "o_last" in (self.wiring.fields if self.wiring else self.protocol.required)

    @property
    def output_width(self) -> int:
        """The bits that are recorded of a beat: its own, one for each rule of the wiring, and any TLAST."""
        return self.outputs.width + len(self.wiring.rules if self.wiring else ()) + self.marks_last

    @property
    def address_bits(self) -> int:
        return self.protocol.bus.address_bits(self.weights) if self.weights else 0

    @property
    def data_bits(self) -> int:
        return self.protocol.bus.data_bits(self.weights) if self.weights else 32

    @property
    def bus_ports(self) -> PortShapes:
        return self.protocol.bus.signature(self.weights) if self.weights else {}

    @property
    def ports(self) -> PortShapes:
        """The direction and width of each port of a clocked design that needs no options."""
        streams = {
            self.protocol.port_name(signal): (DIRECTIONS[signal], self.width_of(signal))
            for signal in self.protocol.required
        }
        return streams | self.bus_ports

    def width_of(self, signal: str) -> int:
        """The bits that the bench gives a signal of the streams or of the weight bus."""
        widths = {name: width for name, (_, width) in self.bus_ports.items()}
        widths |= {"i_data": self.inputs.width, "o_data": self.outputs.width}
        return widths.get(signal, 1)

    def script(self, script: Cycles) -> Cycles:
        """A script for a stream, with the stalls and resets that this design can be given."""
        return self.wiring.script(script) if self.wiring else script


def _beats(side: str, text: str, formats: tuple[Format, ...]) -> Beats:
    if found := _BEATS.fullmatch(text):
        count, elements, slot = int(found[1]), int(found[2]), int(found[3]) if found[3] else None
        fits = max(each.width for each in formats) <= slot <= 32 if slot else elements == len(formats)
        if fits and 0 < elements <= len(formats) and (beats := Beats(formats, elements, slot)).count == count:
            return beats
    raise HwnnError(
        f"its header says `{side}: {text:.60}`, which does not suit this network's {len(formats)} "
        f"{side.lower()}s; give the network that it was exported from"
    )


def _weight_map(text: str, network: Network) -> "WeightMap":
    from hwnn.hdl.weights import WeightMap  # Most checks of Verilog have no need to wait for Amaranth.

    remedy = "give the network that it was exported from, and leave the header as it was"
    try:
        weights = msgspec.json.decode(text, type=WeightMap)
    except msgspec.DecodeError as error:
        raise HwnnError(f"the weight map in its header is damaged ({error}); {remedy}") from None
    shapes: dict[tuple[int, str], tuple[int, ...]] = {}
    for index, layer in enumerate(network.layers):
        if isinstance(layer, Neurons):
            shapes |= {(index, "weights"): layer.weight_codes.shape, (index, "bias"): (len(layer.weights), 1)}
    for table in weights.tables:
        neurons, inputs = shapes.get((table.layer, table.kind), (0, 0))
        covers = all(
            0 < size <= tile * tiles and 0 < tile <= 2**16 and tiles <= size + 2**16
            for size, tile, tiles in (
                (neurons, table.neurons, table.down),
                (inputs, table.inputs, table.across),
            )
        )
        end = table.base + table.stride * table.across * table.down
        sized = (
            0 <= weights.address_bits <= 24 and Format.parse(table.format).width <= weights.data_bits <= 32
        )
        if not (covers and sized and 0 <= table.base < end <= 1 << weights.address_bits):
            raise HwnnError(f"the weight map in its header does not suit layer {table.layer}; {remedy}")
    return weights
