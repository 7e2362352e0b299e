"""Counting the logic cells of answers and reference designs, by synthesis for an iCE40 with Yosys alone."""

import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hwnn._util.tools import run_yosys
from hwnn.fpga.devices import TOOLCHAINS
from hwnn.fpga.netlist import FLATTEN
from hwnn.labs.grading.marks import DesignSize
from hwnn.labs.task import Task
from hwnn.verify.netlist.design import yosys_json
from hwnn.verify.netlist.model import LocalBits, Module, decode_modules
from hwnn.verify.reader import read_user_design
from hwnn.verify.sources import Sources

_ICE40 = TOOLCHAINS["ice40"]
# Past so many cells, hwnn's own designs are slow to map, and its count of them is close.
_MAX_MAPPED_CELLS = 150
# The first and last parts of synth_ice40 want a single top, so they are spelt out. ABC's usual script
# also looks for equal nodes with a SAT solver, which takes seconds on a multiplier.
_MAP = f"""
    read_verilog -D ICE40_HX -lib -specify +/ice40/cells_sim.v
    scratchpad -set abc9.script "+&sweep;&dc2;&if,-W,250"
    synth_ice40 -run flatten:check
    blackbox =A:whitebox; {FLATTEN}
    json -o mapped.json top*
"""


def sizes_with_references(answers: Sequence[tuple[Task, Sources]]) -> list[tuple[DesignSize, DesignSize]]:
    """Return the size of each answer, and of hwnn's own design for its task."""
    estimates = [_estimate(task) for task, _ in answers]
    designs = []
    for (task, sources), estimate in zip(answers, estimates, strict=True):
        designs.append((sources, task.name))
        if not estimate:
            designs.append((Sources.of_text(task.reference_verilog()), task.name))
    sizes = iter(sizes_of(designs))
    return [(next(sizes), estimate or next(sizes)) for estimate in estimates]


def _estimate(task: Task) -> DesignSize | None:
    """Return the compiler's count for a large reference, unless it has DSP blocks, which `_MAP` lacks."""
    cost = task.reference_core.resources
    return DesignSize(cost.cells, cost.rams) if cost.cells > _MAX_MAPPED_CELLS and not cost.dsps else None


def sizes_of(designs: Sequence[tuple[Sources, str]]) -> list[DesignSize]:
    """Synthesise each named module, or else its sources' top one. One run loads Yosys's libraries once."""
    with tempfile.TemporaryDirectory(prefix="hwnn-") as temporary:
        folder = Path(temporary)
        script = []
        for index, (sources, name) in enumerate(designs):
            design = read_user_design(replace(sources, is_users=True), name)
            (folder / f"{index}.json").write_bytes(yosys_json(design))
            script += [
                f"read_json {index}.json",
                "hierarchy -top top",
                "flatten",
                f"design -stash design{index}",
            ]
        script += [f"design -import design{index} -as top{index}" for index in range(len(designs))]
        (folder / "map.ys").write_text("\n".join([*script, _MAP]))
        run_yosys("script map.ys", folder)
        modules = decode_modules((folder / "mapped.json").read_bytes())
    tops = [modules[f"top{index}"] for index in range(len(designs))]
    return [DesignSize(_logic_cells(top), len(_connections(top, _ICE40.rams))) for top in tops]


def _connections(module: Module, pattern: str) -> list[dict[str, LocalBits]]:
    """Return the connections of each cell whose type matches `pattern`."""
    return [cell.connections for cell in module.cells.values() if re.fullmatch(pattern, cell.type)]


def _logic_cells(module: Module) -> int:
    """Count logic cells as nextpnr would pack them.

    A cell holds a LUT, a carry on the LUT's middle inputs, and a flip-flop if the LUT feeds only that.
    """
    luts = _connections(module, "SB_LUT4")
    ports = [port.bits for port in module.ports.values()]
    pins = [nets for cell in module.cells.values() for nets in cell.connections.values()]
    uses = Counter(net for nets in [*ports, *pins] for net in nets)
    has_one_load = {lut["O"][0] for lut in luts if uses[lut["O"][0]] == 2}
    lone_flip_flops = sum(
        flop["D"][0] not in has_one_load for flop in _connections(module, _ICE40.flip_flops)
    )
    lone_carries = Counter((*carry["I0"], *carry["I1"]) for carry in _connections(module, "SB_CARRY"))
    lone_carries -= Counter((*lut["I1"], *lut["I2"]) for lut in luts)
    return len(luts) + lone_carries.total() + lone_flip_flops
