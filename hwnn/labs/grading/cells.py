"""The sizes of designs on an iCE40, from Yosys alone."""

import json
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hwnn.fpga.devices import TOOLCHAINS
from hwnn.fpga.netlist import FLATTEN, Netlist
from hwnn.labs.grading.marks import Size
from hwnn.labs.task import Task
from hwnn.tools import run_yosys
from hwnn.verify.reader import read_user_design
from hwnn.verify.reader.yosys import yosys_json
from hwnn.verify.sources import Sources

_ICE40 = TOOLCHAINS["ice40"]
# Past so many cells, hwnn's own designs are slow to map, and its count of them is close.
_MOST_MAPPED = 150
# The first and last parts of synth_ice40 want a single top, so they are spelt out. ABC's usual script
# also looks for equal nodes with a SAT solver, which takes seconds on a multiplier.
_MAP = f"""
    read_verilog -D ICE40_HX -lib -specify +/ice40/cells_sim.v
    scratchpad -set abc9.script "+&sweep;&dc2;&if,-W,250"
    synth_ice40 -run flatten:check
    blackbox =A:whitebox; {FLATTEN}
    json -o mapped.json top*
"""


def beside_references(answers: Sequence[tuple[Task, Sources]]) -> list[tuple[Size, Size]]:
    """The size of each answer, and of hwnn's own design for its task."""
    estimates = [_estimate(task) for task, _ in answers]
    designs = []
    for (task, sources), estimate in zip(answers, estimates, strict=True):
        designs.append((sources, task.name))
        if not estimate:
            designs.append((Sources.of_text(task.reference_verilog()), task.name))
    sizes = iter(sizes_of(designs))
    return [(next(sizes), estimate or next(sizes)) for estimate in estimates]


def _estimate(task: Task) -> Size | None:
    """The compiler's count, where it can stand in for synthesis. That would make multipliers of logic."""
    cost = task.reference_core.resources
    return Size(cost.cells, cost.rams) if cost.cells > _MOST_MAPPED and not cost.dsps else None


def sizes_of(designs: Sequence[tuple[Sources, str]]) -> list[Size]:
    """Of each named module, or else of its sources' top one. They share the work on Yosys's libraries."""
    with tempfile.TemporaryDirectory(prefix="hwnn-") as temporary:
        folder, script = Path(temporary), []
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
        modules = json.loads((folder / "mapped.json").read_text("utf-8", "replace"))["modules"]
    netlists = [Netlist(modules[f"top{index}"]) for index in range(len(designs))]
    return [Size(_logic_cells(each), len(each.cells(_ICE40.rams))) for each in netlists]


def _logic_cells(netlist: Netlist) -> int:
    """A cell holds a LUT, a carry on the LUT's middle inputs, and a flip-flop if the LUT feeds only that."""
    luts, carries, registers = (
        [cell["connections"] for cell in netlist.cells(pattern)]
        for pattern in ("SB_LUT4", "SB_CARRY", _ICE40.flip_flops)
    )
    ports = [port["bits"] for port in netlist.module["ports"].values()]
    pins = [nets for cell in netlist.cells(".*") for nets in cell["connections"].values()]
    uses = Counter(net for nets in [*ports, *pins] for net in nets)
    private = {lut["O"][0] for lut in luts if uses[lut["O"][0]] == 2}
    lone_carries = Counter((*each["I0"], *each["I1"]) for each in carries)
    lone_carries -= Counter((*each["I1"], *each["I2"]) for each in luts)
    return len(luts) + lone_carries.total() + sum(each["D"][0] not in private for each in registers)
