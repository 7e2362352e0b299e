"""The hardware to check: one of hwnn's cores, or a user's Verilog."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from hwnn.errors import HwnnError
from hwnn.spec import Network
from hwnn.verify import bench
from hwnn.verify.contract import Contract
from hwnn.verify.native import Design, read_design
from hwnn.verify.native.design import Module
from hwnn.verify.sources import Sources

if TYPE_CHECKING:
    from hwnn.hdl import Core

BENCH = "hwnn_check_bench"

_ADAPTER, _STREAM, _DESIGN = "hwnn_check_adapter", "hwnn_check_stream", "hwnn_check_design"
_DATA = ("i_data", "o_data")
_LATENCY = re.compile(rb"^\s*// Latency: (?:at most )?(\d{1,9}) cycles?\b", re.MULTILINE)


@dataclass(frozen=True)
class Plan:
    """The size of a bench: its `lanes` each hold `depth` vectors, and `requests` for the weight port.

    A `brief` check has random stalls and resets, but no set scenes.
    """

    lanes: int
    depth: int
    requests: int = 0
    brief: bool = False


@dataclass(frozen=True)
class Subject:
    """A `core`, or else the Verilog `files`, in a bench. Work is done on demand."""

    network: Network
    contract: Contract
    plan: Plan
    core: "Core | None" = None
    files: Sources | None = None
    stages: int | None = None
    module: str | None = None

    @cached_property
    def sources(self) -> Sources:
        if self.core is None:
            return self.files or Sources()
        return Sources.of_text(self.core.verilog() + self.core.simulation_models(), f"{self.network.name}.v")

    @property
    def _name(self) -> str:
        return self.module or self.network.name

    @cached_property
    def _parsed(self) -> Design:
        declaration = re.compile(rb"^\s*module\s+%b[\s(#;]" % self._name.encode(), re.MULTILINE)
        named = any(map(declaration.search, self.sources.contents.values()))
        # The bench names stand-ins, so one run of Yosys does for both before the ports are known.
        return read_design(
            self._with_bench(_STREAM, _DESIGN, self.contract.axis),
            [self._name, BENCH, _ADAPTER] if named else [],
        )

    @cached_property
    def top(self) -> str:
        if self.core or self._name in self._parsed.modules:
            return self._name
        tops = [name for name in self._parsed.tops() if name not in (BENCH, _ADAPTER)]
        if len(tops) != 1:
            found = f"any of {', '.join(tops[:8])} could be the top" if tops else "there is no top module"
            first = self.sources.labels[self.sources.roots[0]]
            raise HwnnError(f"{first}: {found}; name the module to check {self.network.name}")
        return tops[0]

    @cached_property
    def ports(self) -> dict[str, tuple[str, int]]:
        """The direction and width of each port of the top module."""
        return _ports(self._parsed.modules[self.top])

    @cached_property
    def clocked(self) -> bool:
        """Whether the design has stream ports. A wrong set of ports is an error."""
        if self.core:
            return bool(self.core.clocked)
        module, found = self._parsed.modules[self.top], self.ports
        wanted = self.contract.ports
        if not (clocked := not self.contract.is_plain or bool(found.keys() & wanted.keys() - _DATA)):
            wanted = {name: wanted[name] for name in _DATA}
        place = f"{self._parsed.place(module.attributes)}{self.top}"
        for name, (direction, width) in wanted.items():
            if found.get(name) != (direction, width):
                has = (
                    "{0} as a {2}-bit {1}".format(name, *found[name]) if name in found else f"no port {name}"
                )
                remedy = f"for this network, make it a {width}-bit {direction}"
                if "s_axis_tdata" in found.keys() - wanted.keys():
                    remedy = "give --interface axis"
                elif name == "rst" and self.contract.is_plain and "i_valid" not in found:
                    remedy = "give it all the stream ports, or no clk if it is combinational"
                raise HwnnError(f"{place} has {has}; {remedy}")
        for name, (direction, _) in found.items():
            if name not in wanted and direction != "output":
                remedy = "give the options of its export" if "w_valid" in found else "remove it"
                raise HwnnError(f"{place} has the {direction} {name}, which a check cannot drive; {remedy}")
        return clocked

    @cached_property
    def latency(self) -> int | None:
        """The latency that the design must have, if any is stated."""
        if self.core:
            return int(self.core.latency)
        if self.stages is not None:
            return self.stages
        file = self._parsed.modules[self.top].attributes.src.partition(":")[0]
        stated = _LATENCY.search(self.sources.contents.get(file, b""))
        return int(stated[1]) if stated else None

    @property
    def scope(self) -> str:
        """The path of the top module's instance within the bench, with its final dot."""
        return "stream." if self.clocked else "stream.inner."

    def design(self) -> Design:
        """The design with its bench, for the native simulator."""
        if self.contract.axis and not self._tells_drops:  # The bench was read with that port.
            return read_design(self.benched_sources(), [BENCH])
        modules = self._parsed.modules
        stream = modules[self.top if self.clocked else _ADAPTER]
        return replace(self._parsed, modules=modules | {_STREAM: stream, _DESIGN: modules[self.top]})

    def benched_sources(self) -> Sources:
        """The design with its bench, for other simulators."""
        top = f"\\{self.top} /**/"  # Any name may be written in the escaped form, which a space ends.
        stream, combinational = (top, None) if self.clocked else (_ADAPTER, top)
        return self._with_bench(stream, combinational, self._tells_drops)

    @property
    def _tells_drops(self) -> bool:
        return (
            self.contract.axis
            and self.clocked
            and bool(self.core or self.ports.get("dropped") == ("output", 1))
        )

    def unwrapped(self) -> "Subject":
        """The parallel core inside an AXI wrapper, whose wires show a vector only while it is held there."""
        inner, plain = self._inner(), Contract.plain(self.network)
        if inner and _ports(inner[1]) in (
            plain.ports,
            {name: plain.ports[name] for name in _DATA},
        ):
            return Subject(self.network, plain, Plan(1, self.plan.depth), files=self.sources, module=inner[0])
        return self

    def _inner(self) -> tuple[str, Module] | None:
        modules = self._parsed.modules
        cell = modules[self.top].cells.get("core") if self.contract.axis else None
        return (cell.type, modules[cell.type]) if cell and cell.type in modules else None

    def probes(self) -> dict[tuple[int, int], str]:
        """The path within the bench of each neuron's wire, by layer and neuron."""
        inner = self._inner()
        wires = (inner[1] if inner else self._parsed.modules[self.top]).netnames
        path = "core." if inner else "" if self.clocked else "inner."
        return {
            (layer, neuron): f"stream.{path}{name}"
            for layer, formats in enumerate(self.network.formats[1:])
            for neuron, each in enumerate(formats)
            if (name := f"layer{layer}_neuron{neuron}") in wires and len(wires[name].bits) == each.width
        }

    def _with_bench(self, stream: str, combinational: str | None, dropped: bool) -> Sources:
        contract, beats = self.contract, self.contract.inputs
        macros = {
            "IN": beats.width,
            "SHOWN": contract.output_width,
            "ROWS": self.plan.depth * beats.count,
            "BEATS": (beats.count > 1 or contract.axis) * beats.count,
            "AXIS": int(contract.axis),
            "DROPPED": int(dropped),
            "REQUESTS": self.plan.requests,
            "ADDRESS": max(contract.address_bits, 1),
            "WORD": contract.data_bits,
            "STREAM": stream,
            "COMBINATIONAL": combinational,
        }
        # A macro of the same name in the design's files must not change the bench.
        defines = "".join(f"`undef HWNN_{name}\n" for name in macros)
        defines += "".join(f"`define HWNN_{name} {value}\n" for name, value in macros.items() if value)
        return self.sources.plus(defines + bench.text("source.v"), "hwnn's bench")


def _ports(module: Module) -> dict[str, tuple[str, int]]:
    return {name: (port.direction, len(port.bits)) for name, port in module.ports.items()}
