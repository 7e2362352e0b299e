"""The testbench around a DUT, in the form that each simulator and the prover need."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from hwnn.spec import Events, Network
from hwnn.verify import bench
from hwnn.verify.dut import Dut, read_dut
from hwnn.verify.interface import CoreInterface
from hwnn.verify.native import Design, read_design
from hwnn.verify.ports.adapter import STREAM, adapter, stream_module
from hwnn.verify.ports.matching import PortMismatch, match
from hwnn.verify.ports.options import PortOptions
from hwnn.verify.ports.signals import DATA, DutPort
from hwnn.verify.ports.wiring import Wiring
from hwnn.verify.reader.four_states import needs_four_states
from hwnn.verify.sources import Sources

if TYPE_CHECKING:
    from hwnn.hdl import Core

BENCH = "hwnn_check_bench"

# A user's design is read apart from the testbench, which knows it by this name.
_DESIGN = "hwnn_check_design"


@dataclass(frozen=True)
class BenchSize:
    """The size of a testbench: each of its `lanes` holds `depth` vectors, and `requests` for the weight port.

    A `brief` check has random stalls and resets, but no directed handshake scenarios. One that `drains` can
    run on after a script, until the DUT is done.
    """

    lanes: int
    depth: int
    requests: int = 0
    brief: bool = False
    drains: bool = False


@dataclass(frozen=True)
class Testbench:
    """A DUT with the testbench that drives it. Nothing is read or elaborated until it is needed.

    Attributes
    ----------
    network : Network
        What the DUT must compute.
    interface : CoreInterface
    size : BenchSize
    core : Core or None
        The DUT, if it is one of hwnn's own.
    files : Sources, Dut or None
        Otherwise the DUT's files, which may have been read already.
    stages : int or None
        A latency that overrides any that the files state.
    """

    network: Network
    interface: CoreInterface
    size: BenchSize
    core: "Core | None" = None
    files: Sources | Dut | None = None
    stages: int | None = None

    @cached_property
    def sources(self) -> Sources:
        if self.core:
            text = self.core.verilog() + self.core.simulation_models()
            return Sources.of_text(text, f"{self.network.name}.v")
        return self._dut.sources

    @cached_property
    def _dut(self) -> Dut:
        if isinstance(self.files, Dut):
            return self.files
        if self.core is None:
            return read_dut(self.files or Sources(), self.network.name)
        # A core's ports are known beforehand, so one run of Yosys reads it and its testbench.
        design = read_design(self.benched_sources(), [self.network.name, BENCH])
        return Dut(self.sources, design, self.network.name)

    @property
    def top(self) -> str:
        return self.network.name if self.core else self._dut.top

    @cached_property
    def wiring(self) -> Wiring:
        """The connections of the DUT's ports. Raises `HwnnError` if it lacks those of the interface."""
        if self.interface.wiring:
            return self.interface.wiring
        ports = self._core_ports(self.core) if self.core else self._dut.ports
        try:
            wiring = match(self.interface, ports, PortOptions()).wiring
        except PortMismatch as mismatch:
            raise self._dut.error(mismatch) from None
        assert wiring
        return wiring

    def _core_ports(self, core: "Core") -> dict[str, DutPort]:
        ports = {name: DutPort(*shape) for name, shape in self.interface.ports.items()}
        ports |= dict.fromkeys(self.interface.protocol.extra_outputs, DutPort("output", 1))
        return ports if core.clocked else {name: ports[name] for name in DATA}

    @property
    def clocked(self) -> bool:
        return self.wiring.clocked

    @cached_property
    def latency(self) -> int | None:
        """The latency that the design must have, if any is stated."""
        if self.core:
            return int(self.core.latency)
        return self._dut.latency if self.stages is None else self.stages

    @property
    def undefined(self) -> tuple[str, ...]:
        """The source location and cause of each construct whose result synthesis may leave undefined."""
        return self._dut.design.undefined if self.files else ()

    @property
    def scope(self) -> str:
        """The path of the top module's instance within the testbench, with its final dot."""
        return f"{bench.DUT}."

    def design(self) -> Design:
        """The design with its testbench, for the native simulator."""
        return self._design

    @cached_property
    def _design(self) -> Design:
        return self._dut.design if self.core else self._linked(self._bench(_DESIGN, None), BENCH)

    @cached_property
    def needs_four_states(self) -> bool:
        """Whether a simulator could run a user's Verilog unlike the hardware, by an x or a $finish."""
        simulated = self._dut.design.simulated if self.files else None
        return simulated is not None and needs_four_states(simulated)

    def simulated_design(self) -> Design:
        """As `design`, but with a user's Verilog read as a simulator reads it, and not as synthesis does."""
        simulated = self._dut.design.simulated
        assert simulated
        linked = {BENCH: self._design.modules[BENCH], _DESIGN: simulated.modules[self.top]}
        return replace(simulated, modules=simulated.modules | linked)

    def stream_design(self) -> tuple[Design, str]:
        """A design and its top module, which has the ports of a parallel core, for a proof."""
        if self.wiring.is_direct:
            return self._dut.design, self.top
        text = stream_module(self.interface, self.wiring, self.latency, _DESIGN)
        return self._linked(text, STREAM), STREAM

    def _linked(self, text: str, top: str) -> Design:
        """The design, and the module `top` of `text` around it."""
        outer = read_design(Sources.of_text(text, "hwnn's bench"), [top]).modules[top]
        design = self._dut.design
        return replace(design, modules=design.modules | {top: outer, _DESIGN: self._dut.module})

    def benched_sources(self) -> Sources:
        """The design with its testbench, for other simulators."""
        # The Verilog that GHDL makes of VHDL is a netlist, and no file of the user's.
        parameters = self.sources.parameters if self.sources.paths else None
        return self.sources.plus(self._bench(self.top, parameters), "hwnn's bench")

    def _bench(self, module: str, parameters: dict[str, str] | None) -> str:
        interface = self.interface
        beats = interface.inputs
        counts_beats = interface.frame_beats > 1 or interface.protocol.drops_bad_packets
        macros = {
            "IN": beats.width,
            "SHOWN": interface.output_width,
            "ROWS": self.size.depth * interface.frame_beats,
            "BEATS": beats.count if counts_beats else 0,
            "FRAME": interface.frame_beats,
            "STEPS": interface.hop if isinstance(beats, Events) else 0,
            "DRAINS": interface.outputs.count if self.size.drains else 0,
            "MARKER": 0 if interface.marker is None else interface.marker + 1,
            "DROPPED": int("dropped" in self.wiring.fields),
            "REQUESTS": self.size.requests,
            "ADDRESS": max(interface.address_bits, 1),
            "WORD": interface.data_bits,
        }
        return bench.source(macros, adapter(interface, self.wiring, self.latency, module, parameters))

    def unwrapped(self) -> "Testbench":
        """Return a testbench for the parallel core inside a wrapper, or this one if there is none.

        Its neurons' wires show a vector only while that is held at its own ports.
        """
        inner = self._inner()
        if inner is None:
            return self
        try:
            interface = match(CoreInterface.plain(self.network), inner.ports, PortOptions())
        except PortMismatch:
            return self
        return Testbench(self.network, interface, BenchSize(1, self.size.depth), files=inner)

    def _inner(self) -> Dut | None:
        dut = self._dut
        instance = self.interface.protocol.inner_instance
        cell = dut.module.cells.get(instance) if instance else None
        return replace(dut, top=cell.type) if cell and cell.type in dut.design.modules else None

    @cached_property
    def wires(self) -> dict[str, tuple[int, str]]:
        """By name, the width and the path within the testbench of each wire that is named for a layer."""
        inner = self._inner()
        path = f"{self.scope}{self.interface.protocol.inner_instance}." if inner else self.scope
        wires = (inner or self._dut).module.netnames
        return {
            name: (len(wire.bits), path + name) for name, wire in wires.items() if name.startswith("layer")
        }

    def probes(self) -> dict[tuple[int, int], str]:
        """The path within the testbench of each neuron's wire, by layer and neuron."""
        paths = {}
        for layer, formats in enumerate(self.network.formats[1:]):
            for neuron, stored in enumerate(formats):
                width, path = self.wires.get(f"layer{layer}_neuron{neuron}", (0, ""))
                if width == stored.width:
                    paths[layer, neuron] = path
        return paths
