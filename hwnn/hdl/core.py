"""The core: a stage that computes a whole network, with named ports and Verilog."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import msgspec
from amaranth import Signal
from amaranth.lib import stream

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.lib.stage import Stage, StreamLayout
from hwnn.hdl.marks import without_marks
from hwnn.hdl.primitives import ADDERS, primitive_models
from hwnn.hdl.verilog import to_verilog
from hwnn.hdl.weights import WeightMap
from hwnn.limits import MAX_PORT_BITS
from hwnn.spec import Beats, Events, Format, Network, check_network


class Core(Stage):
    """A network as an Amaranth component. `build_core` makes one.

    Reset is synchronous. It drops the vectors in flight, clears any state, and keeps the weights.

    Attributes
    ----------
    network : Network
        What it computes.
    architecture : Architecture
        How it does so.
    input_beats, output_beats : Beats or Events
        How vectors lie in the payloads.
    latency : int
        The cycles from a vector's last beat entering an empty core until its answer is valid. If it is 0, the
        core is combinational, and both streams are always valid and ready.
    interval : int
        The cycles between answers, as long as nothing stalls. An answer takes `network.hop` vectors.
    input_stall : int
        The longest that a beat may wait once all earlier answers have left, if beats come no faster.
    exact_timing : bool
        If false, the timing depends on the data, and `latency` and `interval` are upper bounds.
    multipliers : int
        The number of multipliers; 0 if the weights are built into the logic.
    weight_map : WeightMap or None
        The addresses of the weights, if they can be loaded.
    resources : Resources
        The estimated size on the architecture's FPGA family.
    probes : dict of (int, int) to Signal
        By layer and neuron, the output code of each neuron that can affect the answer.

    Members
    -------
    i : In(stream.Signature(input_beats.width))
        The input vectors.
    o : Out(stream.Signature(output_beats.width))
        The answers, in the same order.
    w : In(weight_map.signature)
        Reads and writes the weights. Only with a `weight_map`.
    """

    input_beats: Beats | Events
    output_beats: Beats | Events
    input_stall = 0

    def __init__(
        self,
        network: Network,
        architecture: Architecture,
        latency: int,
        interval: int,
        input_beats: Beats | Events | None = None,
        weight_map: WeightMap | None = None,
        output_beats: Beats | Events | None = None,
    ) -> None:
        self.network = network
        self.architecture = architecture
        self.latency = latency
        self.weight_map = weight_map
        input_beats = input_beats or Beats.of(network.input_formats)
        output_beats = output_beats or Beats.of(network.output_formats)
        super().__init__(network.name, range(len(network.layers)), input_beats, output_beats)
        self.interval = interval
        self.probes = {}
        for name, signal in self._named_ports().items():
            signal.name = name

    def _stream(self, beats: StreamLayout) -> stream.Signature:
        return stream.Signature(beats.width, always_valid=not self.clocked, always_ready=not self.clocked)

    def _named_ports(self) -> dict[str, Signal]:
        ports = {}
        for prefix, port in ("i", self.i), ("o", self.o):
            ports[f"{prefix}_data"] = port.payload
            if self.clocked:
                ports |= {f"{prefix}_valid": port.valid, f"{prefix}_ready": port.ready}
        if self.weight_map:
            ports |= {f"w_{name}": getattr(self.w, name) for name in self.w.signature.members}
        return ports

    @property
    def frame_beats(self) -> int:
        """The input beats per answer."""
        return self.network.hop * self.input_beats.count

    @property
    def sample_interval(self) -> int:
        """The cycles between input vectors at which each is taken before the next, if answers are taken."""
        return self.interval

    @property
    def clocked(self) -> bool:
        """Whether the core has registers, and so a clock, a reset and handshakes."""
        return self.latency > 0

    @property
    def busy(self) -> float | None:
        """The multipliers' utilisation: the share of cycles in which they do useful work, or None."""
        return self.multiplications / self.multipliers / self.interval if self.multipliers else None

    @property
    def estimated_cells(self) -> int:
        """The logic cells of `resources`."""
        return self.resources.cells

    @property
    def ports(self) -> list[Signal]:
        """The Verilog's ports after `clk` and `rst`, in order."""
        return list(self._named_ports().values())

    def verilog(self) -> str:
        """Return Verilog-2005 with all of the core's modules, under a comment that describes its ports."""
        return header(self) + without_marks(self.modules)

    def simulation_models(self) -> str:
        """Return Verilog models of the vendor primitives that `verilog()` uses."""
        return primitive_models(self.modules)

    @cached_property
    def modules(self) -> str:
        """The Verilog without its header, and with the stream prover's marks."""
        return self._write_modules()

    def _write_modules(self) -> str:
        return to_verilog(self, self.network.name, self.ports)


def network_of(given: Network | Core, architecture: Mapping[str, Any]) -> Network:
    """Return `given`, or its network. A core is already built, so it refuses any `architecture` options."""
    if not isinstance(given, Core):
        check_network(given)
        return given
    if architecture:
        raise HwnnError(f"a core already has its architecture; leave out {', '.join(architecture)}")
    return given.network


def check_ports(*ports: Beats) -> None:
    """Raise `HwnnError` if a beat of any of `ports` is wider than the limit."""
    bits = max(port.width for port in ports)
    if bits > MAX_PORT_BITS:
        raise HwnnError(
            f"a port would have {bits:,} bits, past the limit of {MAX_PORT_BITS:,}; "
            "use narrower formats, or for many inputs a folded core (--arch folded)"
        )


def describe_timing(latency: int, interval: int, exact: bool) -> str:
    """Return a core's timing as a phrase, such as "latency 2, interval 1"."""
    bound = "" if exact else "at most "
    return f"latency {bound}{latency:,}, interval {bound}{interval:,}" if latency else "combinational"


def header(core: Core) -> str:
    """Return the comment at the top of a core's Verilog: a summary, and then the interface record.

    It holds none of the user's text but the network's name, which is an identifier.
    """
    architecture = core.architecture
    lines = [f"Network {core.network.name}, {core.network.shape}, written by hwnn.", ""]
    lines += _describe_payload(core.i.payload.name, core.input_beats)
    lines += _describe_payload(core.o.payload.name, core.output_beats)
    lines += ["Qm.n is two's complement and UQm.n unsigned, with m + n bits in steps of 2^-n.", ""]
    lines += _describe_streams(core)
    if core.weight_map:
        lines.append("")
        lines.append(
            "The export's README describes the port for the weights, which a reset leaves as they are."
        )
        if core.weight_map.volatile:
            lines.append("The core has no weights until they are all written.")
    lines.append("")
    if architecture.is_event_driven:
        lines.append("The wires layerL_monitor_* show each update of that layer's spiking neurons.")
    else:
        lines.append(
            "The wire layerL_neuronN is the output of that neuron, unless it cannot affect the answer."
        )
    if not architecture.plain:
        family = architecture.target.name
        style = "with its primitives" if family in ADDERS else "and is portable"
        lines.append(f"The logic is optimised for {family}, {style}.")
        if not architecture.has_multipliers:
            lines.append("Export with --plain for a module a neuron, which is larger and easier to read.")
    lines += ["", f"hwnn-interface: {_interface_record(core)}"]
    return "".join(f"// {line}".rstrip() + "\n" for line in lines) + "\n"


def _interface_record(core: Core) -> str:
    """The line of JSON that `hwnn.verify.interface.InterfaceRecord` reads."""
    record: dict[str, Any] = {"version": 1, "interface": core.architecture.interface}
    record["parallel"] = _is_parallel(core)
    for side, beats in ("input", core.input_beats), ("output", core.output_beats):
        record[side] = {"beats": beats.count, "elements": beats.elements, "slot": beats.slot}
        if isinstance(beats, Events):
            record[side]["events"] = True
    record["latency"] = int(core.latency)
    record["interval"] = int(core.interval)
    record["exact_timing"] = core.exact_timing
    record["learns"] = bool(core.architecture.learn)
    record["weights"] = core.weight_map
    return msgspec.json.encode(record).decode()


def _is_parallel(core: Core) -> bool:
    return core.interval == 1 and not (core.architecture.has_multipliers or core.network.has_state)


def _describe_payload(port: str, beats: Beats | Events) -> Iterator[str]:
    if isinstance(beats, Events):
        yield from _describe_events(port, beats)
        return
    for first, last, fmt in _format_runs(beats.formats):
        elements = f"element {first}" if first == last else f"elements {first} to {last}, lowest first"
        if beats.slot is None:
            top_bit = beats.offsets[last] + fmt.width - 1
            yield f"{port}[{top_bit}:{beats.offsets[first]}]: {elements}, in {fmt}"
        else:
            yield f"{port}, low {fmt.width} bits of a slot: {elements}, in {fmt}"


def _describe_events(port: str, events: Events) -> Iterator[str]:
    axes = zip(events.axis_offsets, events.axis_bits, events.tensor.shape, strict=True)
    for axis, (offset, bits, extent) in reversed(list(enumerate(axes))):
        if bits:
            yield f"{port}[{offset + bits - 1}:{offset}]: {events.axis_names[axis]}, below {extent}"
    if events.value_bits:
        yield f"{port}[{events.width - 2}:{events.address_bits}]: its value, in {events.value_format}"
    yield f"{port}[{events.width - 1}]: 1 for the marker that ends a vector, whose other bits mean nothing"


def _format_runs(formats: Sequence[Format]) -> Iterator[tuple[int, int, Format]]:
    """The first and last index of each run of equal formats, and that format."""
    first = 0
    for fmt, run in groupby(formats):
        end = first + len(list(run))
        yield first, end - 1, fmt
        first = end


def _describe_streams(core: Core) -> Iterator[str]:
    architecture = core.architecture
    if architecture.interface == "axis" or not _is_parallel(core):
        yield f"Interface: {architecture.interface}"
        for side, beats in ("Input", core.input_beats), ("Output", core.output_beats):
            if isinstance(beats, Events):
                yield f"{side}: an event for each element that is not zero, and then a marker"
                continue
            slots = "packed tightly" if beats.slot is None else f"in slots of {beats.slot} bits"
            yield f"{side}: {beats.count} x {beats.elements} (beats x elements), {slots}"
    bound = "" if core.exact_timing else "at most "
    yield f"Latency: {bound}{core.latency} {'cycle' if core.latency == 1 else 'cycles'}"
    if core.clocked:
        yield f"Interval: {bound}{core.interval} {'cycle' if core.interval == 1 else 'cycles'}"
        yield "A beat moves on a rising edge of clk with valid and ready both high."
        yield "rst is synchronous and active high, and drops the vectors in flight."
    else:
        yield "The core is combinational."
    if core.network.has_state:
        yield "An answer depends on the vectors since the last reset, which clears the state."
    if core.network.hop > 1:
        yield f"An answer follows every {core.network.hop} vectors. The latency counts from the last of them."
    if architecture.learn:
        yield "The core learns. A vector is a flag that says to learn it, any targets, and the inputs."
    if core.input_beats.count > 1:
        yield "The latency counts from a vector's last beat."
