"""What every core has: two streams, stated timing, and Verilog."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from amaranth import Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.header import header
from hwnn.hdl.parts import primitive_models
from hwnn.hdl.verilog import to_verilog
from hwnn.spec import Format, Network, check_network, port_width

MAX_PORT_BITS = 32_768


class Core(wiring.Component):
    """A network as hardware, with the streams `i` and `o`.

    A payload packs its elements tightly in two's complement, element 0 in the lowest bits. An
    answer is valid `latency` cycles after its vector entered, and a vector can enter every
    `interval` cycles, as long as `o` does not stall. With a latency of 0 the core is
    combinational, and both streams are always valid and ready. Reset drops the vectors in flight.

    `probes[layer, neuron]` is the output code of each neuron that can affect the answer.
    """

    # A core is also made just to ask its size or latency, which Amaranth would warn about.
    _MustUse__silence = True

    def __init__(self, network: Network, architecture: Architecture, latency: int, interval: int) -> None:
        self.network, self.architecture = network, architecture
        self.latency, self.interval = latency, interval
        self.probes: dict[tuple[int, int], Signal] = {}
        super().__init__(
            {"i": In(self._stream(network.input_formats)), "o": Out(self._stream(network.output_formats))}
        )
        for prefix, port in ("i", self.i), ("o", self.o):
            port.payload.name = f"{prefix}_data"
            if self.clocked:
                port.valid.name, port.ready.name = f"{prefix}_valid", f"{prefix}_ready"

    def _stream(self, formats: Sequence[Format]) -> stream.Signature:
        return stream.Signature(
            port_width(formats), always_valid=not self.clocked, always_ready=not self.clocked
        )

    @property
    def clocked(self) -> bool:
        return self.latency > 0

    @property
    def estimated_cells(self) -> int:
        """The logic cells that the core should take on its family, without running any tool."""
        raise NotImplementedError

    def verilog(self) -> str:
        """Verilog-2005 with all of the core's modules."""
        return self._verilog

    def simulation_models(self) -> str:
        """Verilog models of the vendor primitives that `verilog()` uses."""
        return primitive_models(self.verilog())

    @cached_property
    def _verilog(self) -> str:
        ports = [self.i.payload, self.o.payload]
        if self.clocked:
            ports = [self.i.payload, self.i.valid, self.i.ready, self.o.payload, self.o.valid, self.o.ready]
        return header(self.network, self.architecture, self.latency, self.interval) + to_verilog(
            self, self.network.name, ports
        )


def check_ports(network: Network) -> None:
    if (bits := max(map(port_width, (network.input_formats, network.output_formats)))) > MAX_PORT_BITS:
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
