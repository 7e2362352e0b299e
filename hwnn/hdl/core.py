"""What every core has: two streams, stated timing, and Verilog.

The comment at the top of a core's Verilog. `hwnn verify --hdl` reads its layout, timing and weight map.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import msgspec
from amaranth import Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.families import Resources
from hwnn.hdl.primitives import ADDERS, primitive_models
from hwnn.hdl.verilog import to_verilog
from hwnn.hdl.weights import MemoryImage, WeightMap
from hwnn.limits import MAX_PORT_BITS
from hwnn.spec import Beats, Format, Network, check_network


def header(core: "Core") -> str:
    """Formats and timing. It holds none of the user's text but the network's name."""
    network, architecture = core.network, core.architecture
    lines = [
        f"Network {network.name}, {network.shape}, written by hwnn.",
        "",
    ]
    for port, beats in (core.i.payload.name, core.input_beats), (core.o.payload.name, core.output_beats):
        lines += _elements(port, beats.formats) if beats.slot is None else _slots(port, beats)
    lines += ["Qm.n is two's complement and UQm.n unsigned, with m + n bits in steps of 2^-n.", ""]
    is_pipeline = core.interval == 1 and not (architecture.has_multipliers or network.has_state)
    if architecture.interface == "axis" or not is_pipeline:
        lines += [f"Interface: {architecture.interface}", _layout("Input", core.input_beats)]
        lines.append(_layout("Output", core.output_beats))
    bound = "at most " * (not core.exact_timing)
    lines.append(f"Latency: {bound}{core.latency} cycles")
    if core.latency:
        lines += [
            f"Interval: {bound}{core.interval} {'cycle' if core.interval == 1 else 'cycles'}",
            "A beat moves on a rising edge of clk with valid and ready both high.",
            "rst is synchronous and active high, and drops the vectors in flight.",
        ]
    else:
        lines.append("The core is combinational.")
    if network.has_state:
        lines.append("An answer depends on the vectors since the last reset, which clears the state.")
    if architecture.learn:
        lines.append(
            "The core learns. A vector is a flag that says to learn it, any targets, and the inputs."
        )
    if core.input_beats.count > 1:
        lines.append("The latency counts from a vector's last beat.")
    if core.weight_map:
        lines += [
            "",
            "The export's README describes the port for the weights, which a reset leaves as they are.",
        ]
        lines += ["The core has no weights until they are all written."] * core.weight_map.volatile
        lines.append(f"Weight map: {msgspec.json.encode(core.weight_map).decode()}")
    lines += ["", "The wire layerL_neuronN is the output of that neuron, unless it cannot affect the answer."]
    if not architecture.plain:
        family = architecture.target.name
        style = "with its primitives" if family in ADDERS else "and is portable"
        lines.append(f"The logic is optimised for {family}, {style}.")
        if not architecture.has_multipliers:
            lines.append("Export with --plain for a module a neuron, which is larger and easier to read.")
    return "".join(f"// {line}".rstrip() + "\n" for line in lines) + "\n"


def _layout(side: str, beats: Beats) -> str:
    slots = "packed tightly" if beats.slot is None else f"in slots of {beats.slot} bits"
    return f"{side}: {beats.count} x {beats.elements} (beats x elements), {slots}"


def _runs(formats: Sequence[Format]) -> Iterator[tuple[str, int, Format]]:
    element = 0
    for stored, run in groupby(formats):
        count = len(list(run))
        last = element + count - 1
        yield (
            f"element {element}" if count == 1 else f"elements {element} to {last}, lowest first",
            count,
            stored,
        )
        element += count


def _elements(port: str, formats: Sequence[Format]) -> Iterator[str]:
    bit = 0
    for which, count, stored in _runs(formats):
        yield f"{port}[{bit + count * stored.width - 1}:{bit}]: {which}, in {stored}"
        bit += count * stored.width


def _slots(port: str, beats: Beats) -> Iterator[str]:
    for which, _, stored in _runs(beats.formats):
        yield f"{port}, low {stored.width} bits of a slot: {which}, in {stored}"


class Core(wiring.Component):
    """A network as hardware, with the streams `i` and `o`, and the port `w` if it has a `weight_map`.

    `input_beats` and `output_beats` say how vectors lie in the payloads. An answer is valid `latency`
    cycles after its vector's last beat entered an empty core, and answers follow each other every
    `interval` cycles, as long as nothing stalls. With a latency of 0 the core is combinational, and
    both streams are always valid and ready. Reset drops the vectors in flight, and keeps the weights.

    `probes[layer, neuron]` is the output code of each neuron that can affect the answer.
    """

    # A core is also made just to ask its size or latency, which Amaranth would warn about.
    _MustUse__silence = True

    # How many multipliers it has, and in what share of the cycles they work on a weight.
    multipliers = 0
    busy: float | None = None
    # If not, the time depends on the data, and `latency` and `interval` are the most that it takes.
    exact_timing = True

    def __init__(
        self,
        network: Network,
        architecture: Architecture,
        latency: int,
        interval: int,
        input_beats: Beats | None = None,
        weight_map: WeightMap | None = None,
        output_beats: Beats | None = None,
    ) -> None:
        self.network, self.architecture = network, architecture
        self.latency, self.interval = latency, interval
        self.input_beats = input_beats or Beats.of(network.input_formats)
        self.output_beats = output_beats or Beats.of(network.output_formats)
        self.weight_map = weight_map
        self.probes: dict[tuple[int, int], Signal] = {}
        super().__init__(self._members())
        for name, signal in self._named_ports().items():
            signal.name = name

    def _members(self) -> dict[str, wiring.Member]:
        members = {"i": In(self._stream(self.input_beats)), "o": Out(self._stream(self.output_beats))}
        return members | ({"w": In(self.weight_map.signature)} if self.weight_map else {})

    def _named_ports(self) -> dict[str, Signal]:
        ports = {}
        for prefix, port in ("i", self.i), ("o", self.o):
            ports[f"{prefix}_data"] = port.payload
            if self.clocked:
                ports |= {f"{prefix}_valid": port.valid, f"{prefix}_ready": port.ready}
        for name in self.w.signature.members if self.weight_map else ():
            ports[f"w_{name}"] = getattr(self.w, name)
        return ports

    def _stream(self, beats: Beats) -> stream.Signature:
        return stream.Signature(beats.width, always_valid=not self.clocked, always_ready=not self.clocked)

    @property
    def clocked(self) -> bool:
        return self.latency > 0

    @property
    def resources(self) -> Resources:
        """What the core should take on its family, without running any tool."""
        raise NotImplementedError

    @property
    def estimated_cells(self) -> int:
        return self.resources.cells

    @property
    def ports(self) -> list[Signal]:
        """The Verilog's ports after `clk` and `rst`, in order."""
        return list(self._named_ports().values())

    def images(self) -> list[MemoryImage]:
        """The contents of its memories of weights and biases."""
        return []

    def verilog(self) -> str:
        """Verilog-2005 with all of the core's modules."""
        return header(self) + self.modules

    def simulation_models(self) -> str:
        """Verilog models of the vendor primitives that `verilog()` uses."""
        return primitive_models(self.modules)

    @cached_property
    def modules(self) -> str:
        """The Verilog below its header."""
        return self._write_modules()

    def _write_modules(self) -> str:
        return to_verilog(self, self.network.name, self.ports)


def probe_name(layer: int, neuron: int) -> str:
    return f"layer{layer}_neuron{neuron}"


def timing_words(latency: int, interval: int, exact: bool) -> str:
    bound = "at most " * (not exact)
    return f"latency {bound}{latency:,}, interval {bound}{interval:,}" if latency else "combinational"


def check_ports(*ports: Beats) -> None:
    if (bits := max(each.width for each in ports)) > MAX_PORT_BITS:
        raise HwnnError(
            f"a port would have {bits:,} bits, past the limit of {MAX_PORT_BITS:,}; use narrower formats"
        )


def network_of(given: Network | Core, architecture: Mapping[str, Any]) -> Network:
    """The network of either. Only a network can be given an `architecture`."""
    if not isinstance(given, Core):
        check_network(given)
        return given
    if architecture:
        raise HwnnError(f"a core already has its architecture; leave out {', '.join(architecture)}")
    return given.network
