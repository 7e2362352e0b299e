"""Source that some tools see and others do not, and whether the outputs depend on it."""

import re
from collections.abc import Iterator

from hwnn.errors import HwnnError
from hwnn.verify.native.design import Attributes, Design
from hwnn.verify.native.netlist import UNDEFINED, Cell, Netlist
from hwnn.verify.reader.compilation import PRAGMA_PREFIXES, PRAGMA_REGIONS, Compilation, Tool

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


def other_tools(texts: dict[str, bytes]) -> Iterator[tuple[Tool, list[tuple[str, int]]]]:
    """Each tool that may read these files differently from synthesis, with the places that show it."""
    for pattern, message in _UNCERTAIN_PRAGMAS.items():
        for name, line in _places(pattern, texts):
            raise HwnnError(f"{name}:{line}: {message}")
    for tool, pattern in _OTHER_TOOLS.items():
        places = list(_places(pattern, texts))
        if places:
            yield tool, places


def _places(pattern: str, texts: dict[str, bytes]) -> Iterator[tuple[str, int]]:
    for name, text in texts.items():
        line = 1
        counted = 0
        for found in re.finditer(pattern.encode(), text):
            line += text.count(b"\n", counted, found.start())
            counted = found.start()
            yield name, line


def texts_of(compilation: Compilation) -> dict[str, bytes]:
    """The source files that a compilation read, by the names that messages give them."""
    sources = compilation.sources
    return {sources.labels[name]: sources.contents[name] for name in sources.paths} | compilation.included


def check_same_logic(built: Design, seen: Design, tool: Tool, places: list[tuple[str, int]]) -> None:
    """Raise unless the logic behind the outputs has the same structure in synthesis and for `tool`."""
    difference = _Comparison(built, seen).first_difference()
    if difference is None:
        return
    lines = [built.place(each).removesuffix(": ").rpartition(":") for each in difference]
    before = [
        (name, line) for name, line in places for file, _, at in lines if file == name and line <= int(at)
    ]
    name, line = max(before, key=lambda place: place[1], default=places[0])
    raise HwnnError(
        f"{name}:{line}: this `ifdef or translate_off gives {tool.name} different logic from other tools; "
        "keep only checks and messages under it"
    )


class _Comparison:
    """Walks two netlists together, backwards from their outputs."""

    def __init__(self, built: Design, seen: Design) -> None:
        self._netlists = Netlist(built, built.top), Netlist(seen, seen.top)
        self._partners: dict[int, int] = {}
        self._paired_cells: set[tuple[int, int]] = set()
        self._waiting: list[tuple[int, int, list[Attributes]]] = []

    def first_difference(self) -> list[Attributes] | None:
        """The places of the cells at which they differ, or None if they do not."""
        built, seen = (each.top for each in self._netlists)
        extra = [port for name, port in seen.module.ports.items() if name not in built.module.ports]
        if built.module.ports.keys() - seen.module.ports or any(port.direction != "output" for port in extra):
            return []
        for name, port in built.module.ports.items():
            other = seen.module.ports[name]
            if (port.direction, len(port.bits)) != (other.direction, len(other.bits)):
                return []
            pairs = zip(built.wire(port.bits), seen.wire(other.bits), strict=True)
            if port.direction == "input":
                self._partners.update(pairs)
            else:
                self._waiting += [(*pair, []) for pair in pairs]
        while self._waiting:
            first, second, readers = self._waiting.pop()
            first, first_cell = _source(self._netlists[0], first)
            second, second_cell = _source(self._netlists[1], second)
            if not self._are_alike(first, first_cell, second, second_cell):
                return [cell.source.attributes for cell in (first_cell, second_cell) if cell] or readers
        return None

    def _are_alike(self, first: int, first_cell: Cell | None, second: int, second_cell: Cell | None) -> bool:
        if first_cell is None or second_cell is None:
            return first_cell is second_cell and min(first, UNDEFINED) == min(second, UNDEFINED)
        if first_cell.source.type == "input":
            return self._partners[first] == second
        built, seen = self._netlists
        # Where synthesis gives no initial value, the check tries random ones, which stand for a simulator's.
        if first in built.initial and built.initial[first] != seen.initial.get(second):
            return False
        if first_cell.output.index(first) != second_cell.output.index(second):
            return False
        return self._pair(first_cell, second_cell)

    def _pair(self, first: Cell, second: Cell) -> bool:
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
        built_contents, built_ports = _writers(self._netlists[0], first)
        seen_contents, seen_ports = _writers(self._netlists[1], second)
        if built_contents and not (seen_contents and _covers(seen_contents, built_contents)):
            return False
        return len(built_ports) == len(seen_ports) and all(map(self._pair, built_ports, seen_ports))


def _source(netlist: Netlist, net: int) -> tuple[int, Cell | None]:
    """The net and its driver, past any buffers."""
    for _ in netlist.cells:
        if net not in netlist.drivers:
            break
        cell = netlist.cells[netlist.drivers[net]]
        if cell.source.type != "$pos" or "DELAYED" in cell.source.parameters:
            return net, cell
        net = cell.inputs["A"][cell.output.index(net)]
    return net, None


def _signature(cell: Cell) -> object:
    parameters = {
        name: value for name, value in cell.source.parameters.items() if name not in ("MEMID", "PORTID")
    }
    widths = {port: len(nets) for port, nets in cell.inputs.items()}
    memory = (
        cell.scope.module.memories[cell.memory[len(cell.scope.path) :]]
        if "MEMID" in cell.source.parameters
        else None
    )
    return cell.source.type, parameters, widths, len(cell.output), memory


def _writers(netlist: Netlist, read: Cell) -> tuple[str, list[Cell]]:
    """The initial contents and the write ports of the memory that a cell reads."""
    writers = netlist.memory_writers[read.memory]
    contents = "".join(each.source.parameters.get("CONTENTS", "") for each in writers)
    return contents, [each for each in writers if "CLK" in each.inputs]


def _covers(seen: str, built: str) -> bool:
    """Whether each digit that synthesis defines is the same in the other contents."""
    return seen == built or all(given in (other, "x") for given, other in zip(built, seen, strict=True))
