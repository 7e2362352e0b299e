"""A design as Yosys maps it to a family's cells."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hwnn._util.tools import run_yosys

_UNKEEP = "setattr -mod -unset keep_hierarchy; setattr -unset keep_hierarchy"
FLATTEN = f"{_UNKEEP}; flatten; opt_clean -purge"
# Simulators are many times slower on wide wires that are driven a bit at a time.
_WRITE_VERILOG = "splitnets; opt_clean -purge; write_verilog -noattr netlist.v"
_XILINX_LUTS = r"LUT\d|INV|SRL.*"


@dataclass(frozen=True)
class MappedNetlist:
    """One flat `module` in Yosys's JSON format, where a net is a number and a constant is a string.

    `parts` are some of the modules that were flattened into it, by name.
    """

    module: dict[str, Any]
    verilog: str | None = None
    parts: Mapping[str, "MappedNetlist"] = field(default_factory=dict)

    def cells(self, pattern: str) -> list[dict[str, Any]]:
        """Those whose type matches `pattern`."""
        matches = re.compile(pattern).fullmatch
        return [cell for cell in self.module["cells"].values() if matches(cell["type"])]

    def nets(self, direction: str, pattern: str = ".*") -> set[int]:
        """The nets on the inputs, or the outputs, of the cells whose type matches `pattern`."""
        return {
            net
            for cell in self.cells(pattern)
            for port, nets in cell["connections"].items()
            if cell["port_directions"][port] == direction
            for net in nets
            if isinstance(net, int)
        }

    def xilinx_cells(self) -> int:
        """LUTs, and the places of carry chains that take a LUT's site only to pass a signal in."""
        from_luts = self.nets("output", _XILINX_LUTS)
        places = [net for chain in self.cells("CARRY4") for net in chain["connections"]["S"]]
        passed = sum(isinstance(net, int) and net not in from_luts for net in places)
        return len(self.cells(_XILINX_LUTS)) + passed

    def write(self, path: Path) -> None:
        path.write_text(json.dumps({"modules": {"top": self.module}}))


def map_design(
    verilog: str,
    top: str,
    script: str,
    folder: Path,
    *,
    keep_verilog: bool = False,
    parts: Sequence[str] = (),
) -> MappedNetlist:
    """Run the synthesis `script`, and then flatten the modules that it kept apart, which changes no cell.

    The modules named in `parts` are among those, so that each can be simulated through its own ports.
    """
    steps = ["read_verilog -sv design.v", script]
    if parts:
        # In the text, as Yosys forgets an attribute that was set later when it elaborates a module again.
        verilog = re.sub(rf"^(?=module ({'|'.join(parts)}) \()", "(* keep_hierarchy *) ", verilog, flags=re.M)
        names = " ".join(parts)
        steps += [_UNKEEP, f"setattr -mod -set keep_hierarchy 1 {names}", "flatten", "delete t:$scopeinfo"]
        steps.append(f"json -o parts.json {names}")
    steps += [FLATTEN, f"json -o design.json {top}", *[_WRITE_VERILOG] * keep_verilog]
    (folder / "design.v").write_text(verilog, "utf-8")
    run_yosys("; ".join(steps), folder)
    return MappedNetlist(
        _modules(folder / "design.json")[top],
        (folder / "netlist.v").read_text("utf-8") if keep_verilog else None,
        {name: MappedNetlist(each) for name, each in _modules(folder / "parts.json").items()}
        if parts
        else {},
    )


def _modules(path: Path) -> Any:
    return json.loads(path.read_bytes())["modules"]
