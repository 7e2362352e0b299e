"""Reading a design as synthesis sees it, and again for each tool that could see it otherwise.

Conditional compilation and `translate_off` can show each tool different source. That is harmless around
checks and messages, but not around logic. So the netlist for each such tool must be structurally
equivalent to that for synthesis, within the cone of influence of the outputs.
"""

import re
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import replace

from hwnn._util.garbage_collection import collecting_seldom
from hwnn.errors import HwnnError
from hwnn.verify.netlist.design import Design, with_models
from hwnn.verify.netlist.flatten import UNDEFINED, FlatCell, Netlist
from hwnn.verify.netlist.model import Attributes
from hwnn.verify.reader.compilation import PRAGMA_PREFIXES, PRAGMA_REGIONS, Compilation, Tool
from hwnn.verify.reader.hierarchy import Hierarchy
from hwnn.verify.reader.races import check_races
from hwnn.verify.reader.slang_faults import check_slang_faults
from hwnn.verify.sources import Sources

SYNTHESIS = Tool("synthesis", ("SYNTHESIS",), synthesises=True)
SIMULATOR = Tool("a simulator", (), synthesises=False)
ICARUS = Tool("Icarus", ("__ICARUS__",), synthesises=False)

_SIMULATOR_MACROS = {
    "VERILATOR": "Verilator",
    "verilator": "Verilator",
    "__ICARUS__": "Icarus",
    "MODEL_TECH": "Questa",
    "QUESTA": "Questa",
    "VCS": "VCS",
    "INCA": "Xcelium",
    "XCELIUM": "Xcelium",
    "XILINX_SIMULATOR": "Vivado's simulator",
}
_SYNTHESIS_MACROS = {"YOSYS": "Yosys", "ALTERA_RESERVED_QIS": "Quartus"}
_PRAGMA = rf"(?:{'|'.join(PRAGMA_PREFIXES)})\s+(?:{'|'.join(PRAGMA_REGIONS)})"
# Each tool, and the text which shows that it may read the source differently from `SYNTHESIS`.
_OTHER_TOOLS = {
    SIMULATOR: rf"`(?:ifn?def|elsif)\b\s*[^\n]*\bSYNTHESIS\b|`SYNTHESIS\b|{_PRAGMA}",
    **{
        Tool(name, (macro,), False): rf"`[^\n]*(?:def\s+|elsif\s+|\b){macro}\b"
        for macro, name in _SIMULATOR_MACROS.items()
    },
    **{
        Tool(name, ("SYNTHESIS", macro), True): rf"`[^\n]*(?:def\s+|elsif\s+|\b){macro}\b"
        for macro, name in _SYNTHESIS_MACROS.items()
    },
}
# Comments that some synthesis tools obey and others do not, with the remedy for each.
_UNCERTAIN_PRAGMAS = {
    r"synthesis\s+read_comments_as_HDL\s+on": (
        "Quartus builds the comments from here, and a simulator does not; remove it"
    ),
    rf"(?://|/\*)\s*(?!{_PRAGMA})(?i:(?:{'|'.join(PRAGMA_PREFIXES)})\s+translate[_ ]off)": (
        "only some tools obey this spelling; write it as `synthesis translate_off`"
    ),
}
# slang recurses once per term of a sum, and this package a few times per level of nesting.
_STACK_BYTES = 250 * 2**20
_RECURSION_LIMIT = 20_000


def read(sources: Sources, preferred_top: str | None) -> Design:
    """Read a user's Verilog or SystemVerilog, as `read_user_design` describes.

    The work is done on a thread with a large stack, which Ctrl-C need not wait for.
    """
    result: Future[Design] = Future()

    def work() -> None:
        try:
            result.set_result(_read_for_all_tools(with_models(sources), preferred_top))
        except BaseException as error:
            result.set_exception(error)

    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
    usual_size = threading.stack_size(_STACK_BYTES)
    try:
        threading.Thread(target=work, daemon=True).start()
    finally:
        threading.stack_size(usual_size)
    with collecting_seldom():
        return result.result()


def _read_for_all_tools(sources: Sources, preferred_top: str | None) -> Design:
    synthesised, texts = _read_for(SYNTHESIS, sources, preferred_top)
    sources = replace(sources, top=synthesised.top)
    contents = dict(synthesised.sources.contents)
    views = {SYNTHESIS: synthesised}
    while True:  # One tool may include a file that names another tool's macro.
        unread = [(tool, locations) for tool, locations in _other_tools(texts) if tool not in views]
        if not unread:
            break
        tool, locations = unread[0]
        other, other_texts = _read_for(tool, sources, None)
        _check_same_logic(synthesised, other, tool, locations)
        views[tool] = other
        texts |= other_texts
        contents |= other.sources.contents
    simulated = views.get(ICARUS) or views.get(SIMULATOR) or synthesised
    return replace(synthesised, sources=replace(synthesised.sources, contents=contents), simulated=simulated)


def _read_for(tool: Tool, sources: Sources, preferred_top: str | None) -> tuple[Design, dict[str, bytes]]:
    """The design, and the text of each source file that was read for it."""
    compilation = Compilation(sources, tool, preferred_top)
    try:
        check_slang_faults(compilation)
        hierarchy = Hierarchy(compilation)
    except RecursionError:
        raise compilation.error(compilation.top.location, "the design nests too deep; flatten it") from None
    design = Design(
        hierarchy.modules,
        compilation.sources,
        {},
        compilation.top.name,
        hierarchy.arrays,
        tuple(compilation.undefined),
    )
    check_races(design)
    return design, _texts_of(compilation)


def _other_tools(texts: dict[str, bytes]) -> Iterator[tuple[Tool, list[tuple[str, int]]]]:
    """Each tool that may read these files differently from synthesis, with the locations that show it."""
    for pattern, message in _UNCERTAIN_PRAGMAS.items():
        for name, line in _matching_lines(pattern, texts):
            raise HwnnError(f"{name}:{line}: {message}")
    for tool, pattern in _OTHER_TOOLS.items():
        locations = list(_matching_lines(pattern, texts))
        if locations:
            yield tool, locations


def _matching_lines(pattern: str, texts: dict[str, bytes]) -> Iterator[tuple[str, int]]:
    for name, text in texts.items():
        line = 1
        counted = 0
        for found in re.finditer(pattern.encode(), text):
            line += text.count(b"\n", counted, found.start())
            counted = found.start()
            yield name, line


def _texts_of(compilation: Compilation) -> dict[str, bytes]:
    """The source files that a compilation read, by the names that messages give them."""
    sources = compilation.sources
    return {sources.labels[name]: sources.contents[name] for name in sources.paths} | compilation.included


def _check_same_logic(
    synthesised: Design, other: Design, tool: Tool, locations: list[tuple[str, int]]
) -> None:
    """Raise unless the logic behind the outputs has the same structure in synthesis and for `tool`."""
    difference = _StructuralComparison(synthesised, other).first_difference()
    if difference is None:
        return
    lines = [synthesised.location(each).rpartition(":") for each in difference]
    # The directive to blame is the last one before the cells that differ.
    before = [
        (name, line) for name, line in locations for file, _, at in lines if file == name and line <= int(at)
    ]
    name, line = max(before, key=lambda location: location[1], default=locations[0])
    raise HwnnError(
        f"{name}:{line}: this `ifdef or translate_off gives {tool.name} different logic from other tools; "
        "keep only checks and messages under it"
    )


class _StructuralComparison:
    """Walks the design as synthesis reads it, and as another tool does, in step from their outputs."""

    def __init__(self, synthesised: Design, other: Design) -> None:
        self._netlists = Netlist(synthesised, synthesised.top), Netlist(other, other.top)
        self._paired_inputs: dict[int, int] = {}
        self._paired_cells: set[tuple[int, int]] = set()
        self._waiting: list[tuple[int, int, list[Attributes]]] = []

    def first_difference(self) -> list[Attributes] | None:
        """The locations of the cells at which they differ, or None if they do not."""
        synthesised, other = (each.top for each in self._netlists)
        extra = [port for name, port in other.module.ports.items() if name not in synthesised.module.ports]
        lacks_port = synthesised.module.ports.keys() - other.module.ports
        if lacks_port or any(port.direction != "output" for port in extra):
            return []
        for name, port in synthesised.module.ports.items():
            other_port = other.module.ports[name]
            if (port.direction, len(port.bits)) != (other_port.direction, len(other_port.bits)):
                return []
            pairs = zip(synthesised.port(name), other.port(name), strict=True)
            if port.direction == "input":
                self._paired_inputs.update(pairs)
            else:
                self._waiting += [(*pair, []) for pair in pairs]
        while self._waiting:
            first, second, readers = self._waiting.pop()
            first, first_cell = _past_buffers(self._netlists[0], first)
            second, second_cell = _past_buffers(self._netlists[1], second)
            if not self._are_alike(first, first_cell, second, second_cell):
                return [cell.source.attributes for cell in (first_cell, second_cell) if cell] or readers
        return None

    def _are_alike(
        self, first: int, first_cell: FlatCell | None, second: int, second_cell: FlatCell | None
    ) -> bool:
        if first_cell is None or second_cell is None:
            return first_cell is second_cell and min(first, UNDEFINED) == min(second, UNDEFINED)
        if first_cell.source.type == "input":
            return self._paired_inputs[first] == second
        synthesised, other = self._netlists
        # Where synthesis gives no initial value, the check tries random ones, which stand for a simulator's.
        if first in synthesised.initial and synthesised.initial[first] != other.initial.get(second):
            return False
        if first_cell.output.index(first) != second_cell.output.index(second):
            return False
        return self._pair(first_cell, second_cell)

    def _pair(self, first: FlatCell, second: FlatCell) -> bool:
        """Whether two cells are of one kind. If so, their inputs are compared later."""
        if (id(first), id(second)) in self._paired_cells:
            return True
        self._paired_cells.add((id(first), id(second)))
        if _signature(first) != _signature(second):
            return False
        readers = [first.source.attributes, second.source.attributes]
        for port, nets in first.inputs.items():
            self._waiting += [(*pair, readers) for pair in zip(nets, second.inputs[port], strict=True)]
        if first.source.type != "$memrd_v2":
            return True
        synthesised, other = self._netlists
        synthesised_contents = synthesised.initial_digits(first.memory)
        other_contents = other.initial_digits(second.memory)
        if synthesised_contents and not (other_contents and _covers(other_contents, synthesised_contents)):
            return False
        ports = synthesised.write_ports(first.memory)
        other_ports = other.write_ports(second.memory)
        return len(ports) == len(other_ports) and all(map(self._pair, ports, other_ports))


def _past_buffers(netlist: Netlist, net: int) -> tuple[int, FlatCell | None]:
    """The net and its driver, past any buffers."""
    for _ in netlist.cells:
        if net not in netlist.drivers:
            break
        cell = netlist.cells[netlist.drivers[net]]
        if cell.source.type != "$pos" or "DELAYED" in cell.source.parameters:
            return net, cell
        net = cell.inputs["A"][cell.output.index(net)]
    return net, None


def _signature(cell: FlatCell) -> object:
    """Return what must be equal in two paired cells, apart from the drivers of their inputs."""
    parameters = {
        name: value for name, value in cell.source.parameters.items() if name not in ("MEMID", "PORTID")
    }
    widths = {port: len(nets) for port, nets in cell.inputs.items()}
    memory = cell.memory_declaration if "MEMID" in cell.source.parameters else None
    return cell.source.type, parameters, widths, len(cell.output), memory


def _covers(other: str, synthesised: str) -> bool:
    """Whether each digit that synthesis defines is the same in the other contents."""
    pairs = zip(synthesised, other, strict=True)
    return other == synthesised or all(digit in (other_digit, "x") for digit, other_digit in pairs)
