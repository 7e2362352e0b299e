"""A design as modules of word-level cells, in Yosys's `write_json` format, and hwnn's own Verilog read so."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from hwnn._util.tools import ToolError, run_yosys
from hwnn.errors import HwnnError
from hwnn.verify.netlist.yosys_text import Contents, set_aside, with_models
from hwnn.verify.sources import Sources

_ROOT = "hwnn_tops"
# Yosys keeps just one of two constants that drive a wire. Once each is a cell, they can be seen to meet.
_LIST_TIES = "hilomap -singleton -hicell hwnn_1 Y -locell hwnn_0 Y; json -o ties.json t:hwnn_1 t:hwnn_0"

# Two cells that are not Yosys's. An output of the design must not depend on a REFUSAL's output Y, or its
# MESSAGE is an error. A GUARD passes A to Y if B is constant, and is otherwise a refusal.
REFUSAL = "$refusal"
GUARD = "$guard"
# These matter only to a four-state simulator. IS_UNKNOWN tells whether A holds an x, or has held only x
# SINCE_POWER_UP, so in hardware it is 0. A STOP, which has no output, ends the run if A is set,
# at a rise of its CLK if it has one.
IS_UNKNOWN = "$isunknown"
STOP = "$stop"

# A net's number within its module, or "0", "1", "x" or "z".
LocalBits = list[int | str]


class Attributes(msgspec.Struct, frozen=True, gc=False):
    src: str = ""
    init: str = ""
    blackbox: str = ""
    parallel_case: str = ""
    # For a flip-flop or a write port, the number of its clocked process within the module.
    process: int = 0

    @property
    def line(self) -> str:
        """`file:line`."""
        file, _, span = self.src.partition(":")
        return f"{file}:{span.partition('.')[0]}"


class Port(msgspec.Struct, gc=False):
    direction: str
    bits: LocalBits


class Wire(msgspec.Struct, gc=False):
    bits: LocalBits
    attributes: Attributes = Attributes()


class Instance(msgspec.Struct, gc=False):
    """A cell that Yosys made, if `hide_name` is set, or else an instance of a module."""

    type: str
    connections: dict[str, LocalBits]
    parameters: dict[str, str] = {}
    attributes: Attributes = Attributes()
    hide_name: int = 1


class MemoryDeclaration(msgspec.Struct, gc=False):
    width: int
    start_offset: int
    size: int


class LateRead(msgspec.Struct, gc=False):
    """A clocked process reads `bits` after it has made blocking assignments to the nets `assigned`."""

    bits: LocalBits
    assigned: LocalBits
    attributes: Attributes


class Module(msgspec.Struct, gc=False):
    ports: dict[str, Port] = {}
    cells: dict[str, Instance] = {}
    netnames: dict[str, Wire] = {}
    memories: dict[str, MemoryDeclaration] = {}
    late_reads: list[LateRead] = []
    attributes: Attributes = Attributes()


class _File(msgspec.Struct):
    modules: dict[str, Module]


@dataclass(frozen=True)
class Design:
    """For a user's design, `top` is its top module. `arrays` has the (left, right) range of each dimension of
    the top's unpacked array ports, whose rightmost element is least significant in the flat port.
    `undefined` has a `file:line: cause` for each construct whose result synthesis may leave undefined.
    `simulated` is a user's Verilog as a simulator reads it, with what it hides from synthesis.
    """

    modules: dict[str, Module]
    sources: Sources
    contents: Contents
    top: str = ""
    arrays: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    undefined: tuple[str, ...] = ()
    simulated: "Design | None" = None

    def place(self, attributes: Attributes) -> str:
        """`file:line: ` for a message, if Yosys knows it."""
        found = re.match(r".+?:[1-9]\d*", attributes.src)
        return f"{self.sources.relabel(found[0])}: " if found else ""


def read_design(sources: Sources, tops: Sequence[str] = ()) -> Design:
    """Read Verilog-2005 text with Yosys, as synthesis does. Users' files go through `read_user_design`.

    Elaborate every module, or only what `tops` need, which saves minutes on a vendor's cell library.
    Nothing is optimised, as Yosys would take x for any value that suits it.
    """
    sources = with_models(sources)
    shortened, contents = set_aside(sources)
    modules = _parse(shortened, tops)
    fills = (cell for each in modules.values() for cell in each.cells.values() if "meminit" in cell.type)
    if contents.keys() - {cell.attributes.line for cell in fills}:  # Yosys made registers of one, perhaps.
        return Design(_parse(sources, tops), sources, {})
    return Design(modules, sources, contents)


def _parse(sources: Sources, tops: Sequence[str]) -> dict[str, Module]:
    read, elaborate = "read_verilog -noblackbox", "hierarchy"
    if tops:
        instances = "".join(f"\\{name} top{index} ();" for index, name in enumerate(tops))
        sources = sources.plus(f"module {_ROOT}; {instances} endmodule", "hwnn's list of tops")
        read, elaborate = f"{read} -defer", f"{elaborate} -top {_ROOT}"
    reads = [f"{read} {name}" for name in sources.roots]
    with tempfile.TemporaryDirectory(prefix="hwnn-") as temporary:
        folder = Path(temporary)
        sources.write(folder)
        try:
            steps = [*reads, elaborate, "proc -noopt", "write_json design.json", _LIST_TIES]
            run_yosys("; ".join(steps), folder)
        except ToolError as error:
            raise HwnnError(sources.relabel(re.sub("ERROR: ?", "", error.first_error))) from None
        texts = [(folder / name).read_text("utf-8", "replace") for name in ("design.json", "ties.json")]
    modules, ties = (msgspec.json.decode(text, type=_File).modules for text in texts)
    for name, tied in ties.items():
        nets = [cell.connections["Y"] for cell in tied.cells.values() if cell.hide_name]
        if len(nets) == 2 and nets[0] == nets[1]:  # As a cell, it is refused only if the module is used.
            modules[name].cells["$tie"] = Instance("$pos", {"A": ["0"], "Y": ["1"]}, {}, tied.attributes)
    return modules
