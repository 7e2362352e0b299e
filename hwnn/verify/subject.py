"""The hardware to check: one of hwnn's cores, or a user's Verilog."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from hwnn.errors import HwnnError
from hwnn.outputs import StrPath
from hwnn.spec import Network, port_width
from hwnn.verify import bench
from hwnn.verify.native import Design, read_design
from hwnn.verify.sources import Sources

if TYPE_CHECKING:
    from hwnn.hdl import Core

BENCH = "hwnn_check_bench"

_ADAPTER, _STREAM, _DESIGN = "hwnn_check_adapter", "hwnn_check_stream", "hwnn_check_design"
_HANDSHAKE = {
    "clk": "input", "rst": "input", "i_valid": "input", "o_ready": "input",
    "i_ready": "output", "o_valid": "output",
}  # fmt: skip
_LATENCY = re.compile(rb"^\s*// Latency: (\d{1,9}) cycles?\b", re.MULTILINE)


class Subject:
    """A `core`, or else Verilog `files`, in a bench that holds `depth` vectors. Work is done on demand."""

    def __init__(
        self, network: Network, depth: int, core: "Core | None", files: Sequence[StrPath], stages: int | None
    ) -> None:
        self.network, self.depth, self.core = network, depth, core
        self.input_width = port_width(network.input_formats)
        self.output_width = port_width(network.output_formats)
        self._files, self._stages = files, stages

    @cached_property
    def sources(self) -> Sources:
        if self.core is None:
            return Sources.of_files(self._files)
        return Sources.of_text(self.core.verilog() + self.core.simulation_models(), f"{self.network.name}.v")

    @cached_property
    def _parsed(self) -> Design:
        declaration = re.compile(rb"^\s*module\s+%b[\s(#;]" % self.network.name.encode(), re.MULTILINE)
        named = any(map(declaration.search, self.sources.contents.values()))
        # The bench names stand-ins, so one run of Yosys does for both before the ports are known.
        return read_design(
            self._with_bench(_STREAM, _DESIGN), [self.network.name, BENCH, _ADAPTER] if named else []
        )

    @cached_property
    def top(self) -> str:
        if self.core or self.network.name in self._parsed.modules:
            return self.network.name
        tops = [name for name in self._parsed.tops() if name not in (BENCH, _ADAPTER)]
        if len(tops) != 1:
            found = f"any of {', '.join(tops[:8])} could be the top" if tops else "there is no top module"
            raise HwnnError(f"{self._files[0]}: {found}; name the module to check {self.network.name}")
        return tops[0]

    @cached_property
    def clocked(self) -> bool:
        """Whether the design has stream ports. A wrong set of ports is an error."""
        if self.core:
            return bool(self.core.clocked)
        module = self._parsed.modules[self.top]
        found = {name: (port.direction, len(port.bits)) for name, port in module.ports.items()}
        wanted = {"i_data": ("input", self.input_width), "o_data": ("output", self.output_width)}
        if clocked := not _HANDSHAKE.keys().isdisjoint(found):
            wanted |= {name: (direction, 1) for name, direction in _HANDSHAKE.items()}
        place = f"{self._parsed.place(module.attributes)}{self.top}"
        for name, (direction, width) in wanted.items():
            if found.get(name) != (direction, width):
                has = (
                    "{0} as a {2}-bit {1}".format(name, *found[name]) if name in found else f"no port {name}"
                )
                raise HwnnError(f"{place} has {has}; for this network, make it a {width}-bit {direction}")
        for name, (direction, _) in found.items():
            if name not in wanted and direction != "output":
                raise HwnnError(f"{place} has the {direction} {name}, which a check cannot drive; remove it")
        return clocked

    @cached_property
    def latency(self) -> int | None:
        """The latency that the design must have, if any is stated."""
        if self.core:
            return int(self.core.latency)
        if self._stages is not None:
            return self._stages
        file = self._parsed.modules[self.top].attributes.src.partition(":")[0]
        stated = _LATENCY.search(self.sources.contents.get(file, b""))
        return int(stated[1]) if stated else None

    def design(self) -> Design:
        """The design with its bench, for the native simulator."""
        modules = self._parsed.modules
        stream = modules[self.top if self.clocked else _ADAPTER]
        return replace(self._parsed, modules=modules | {_STREAM: stream, _DESIGN: modules[self.top]})

    def benched_sources(self) -> Sources:
        """The design with its bench, for other simulators."""
        top = f"\\{self.top} /**/"  # Any name may be written in the escaped form, which a space ends.
        return self._with_bench(top, None) if self.clocked else self._with_bench(_ADAPTER, top)

    def probes(self) -> dict[tuple[int, int], str]:
        """The path within the bench of each neuron's wire, by layer and neuron."""
        wires = self._parsed.modules[self.top].netnames
        return {
            (layer, neuron): f"stream.{'' if self.clocked else 'inner.'}{name}"
            for layer, formats in enumerate(self.network.formats[1:])
            for neuron, each in enumerate(formats)
            if (name := f"layer{layer}_neuron{neuron}") in wires and len(wires[name].bits) == each.width
        }

    def _with_bench(self, stream: str, combinational: str | None) -> Sources:
        macros = {"IN": self.input_width, "OUT": self.output_width, "ROWS": self.depth}
        modules = {"STREAM": stream, "COMBINATIONAL": combinational}
        defines = "".join(
            f"`define HWNN_{name} {value}\n" for name, value in (macros | modules).items() if value
        )
        return self.sources.plus(defines + bench.text("source.v"), "hwnn's bench")
