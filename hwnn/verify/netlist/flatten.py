"""Flattening: a design's hierarchy as one list of cells. It is far quicker here than in Yosys."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from hwnn.errors import HwnnError
from hwnn.limits import MAX_INSTANCES, MAX_MODULE_NESTING
from hwnn.verify.netlist.design import Design
from hwnn.verify.netlist.model import Instance, LocalBits, MemoryDeclaration, Module

# The net that stands for x and z. Nets 0 and 1 are those constants, and all others are above it.
UNDEFINED = 2

# The output port of any other cell is Q if it has one, and otherwise Y.
_OUTPUT_PORTS = {"$memrd": "DATA", "$memrd_v2": "DATA"}
_BUFFER = Instance("$pos", {})
_INPUT = Instance("input", {})


class Scope(NamedTuple):
    """One instance of a module.

    Attributes
    ----------
    path : str
        The prefix of its hierarchical names. That is empty for the top, and otherwise ends with a dot.
    module : Module
        What it is an instance of.
    nets : dict
        The flat net for each of the module's own bits, which is numbered when it is first looked up.
    """

    path: str
    module: Module
    nets: defaultdict[int | str, int]

    def wire(self, bits: LocalBits) -> list[int]:
        """Return the flat nets of some of the module's own bits."""
        return list(map(self.nets.__getitem__, bits))

    def port(self, name: str) -> list[int]:
        """Return the flat nets of one of the module's ports."""
        return self.wire(self.module.ports[name].bits)


class FlatCell(NamedTuple):
    """A primitive cell of a flat netlist.

    Attributes
    ----------
    source : Instance
        The cell within its module, which has its type, parameters and attributes.
    scope : Scope
        The instance that holds it.
    inputs : dict of str to list of int
        The flat nets at each input port.
    output : list of int
        The flat nets that it drives.
    """

    source: Instance
    scope: Scope
    inputs: dict[str, list[int]]
    output: list[int]

    def flag(self, parameter: str) -> bool:
        """Return whether a numeric parameter is present and not zero."""
        return "1" in self.source.parameters.get(parameter, "")

    def input_nets(self) -> list[int]:
        """Return the nets at all the input ports."""
        return [net for nets in self.inputs.values() for net in nets]

    @property
    def memory(self) -> str:
        """The hierarchical name of the memory that this cell reads, writes or initialises."""
        return self.scope.path + self.source.parameters["MEMID"].removeprefix("\\")

    @property
    def memory_declaration(self) -> MemoryDeclaration:
        """The shape of that memory."""
        return self.scope.module.memories[self.source.parameters["MEMID"].removeprefix("\\")]


class Netlist:
    """The module `top` of a design, flattened into primitive cells that are joined by numbered one-bit nets.

    Attributes
    ----------
    cells : list of FlatCell
        The cells that have outputs, and the reader's stops. Each input port is a cell of the type "input".
    drivers : dict of int to int
        The index in `cells` of the cell that drives each net. Constants and floating nets have none.
    initial : dict of int to int
        The value at power-up of each net that has one.
    memory_writers : dict of str to list of FlatCell
        The write ports and initial contents of each memory, by its hierarchical name.
    scopes : dict of str to Scope
        Every instance by its path, each after its parent. `top` is the first.
    new_net : callable
        Returns the number of a net that is not in use.

    Raises
    ------
    HwnnError
        If a module or port is missing, a net has several drivers, or the hierarchy passes a limit.
    """

    def __init__(self, design: Design, top: str) -> None:
        _check_size(design, top)
        self.design = design
        self.cells: list[FlatCell] = []
        self.drivers: dict[int, int] = {}
        self.initial: dict[int, int] = {}
        self.memory_writers: defaultdict[str, list[FlatCell]] = defaultdict(list)
        self.scopes: dict[str, Scope] = {}
        self.new_net = count(UNDEFINED + 1).__next__
        self.top = self._add_scope("", design.modules[top], {})
        for port in self.top.module.ports.values():
            if port.direction == "input":
                self._add_cell(FlatCell(_INPUT, self.top, {}, self.top.wire(port.bits)))
        unexpanded = [self.top]
        while unexpanded:
            unexpanded += self._expand(unexpanded.pop())

    def _expand(self, scope: Scope) -> list[Scope]:
        """Add a scope's own cells and initial values, and return its children."""
        for wire in scope.module.netnames.values():
            if "init" in wire.attributes:
                digits = zip(scope.wire(wire.bits), reversed(wire.attributes.init), strict=False)
                self.initial.update((net, int(digit)) for net, digit in digits if digit in "01")
        children = []
        for name, instance in scope.module.cells.items():
            ports = {port: scope.wire(bits) for port, bits in instance.connections.items()}
            if not instance.hide_name:
                children.append(
                    self._add_scope(f"{scope.path}{name}.", self._module_of(name, instance), ports)
                )
            elif instance.type.startswith(("$memwr", "$meminit")):
                cell = FlatCell(instance, scope, ports, [])
                self.memory_writers[cell.memory].append(cell)
            else:
                output = ports.pop(_OUTPUT_PORTS.get(instance.type, "Q" if "Q" in ports else "Y"), [])
                self._add_cell(FlatCell(instance, scope, ports, output))
        return children

    def _module_of(self, name: str, instance: Instance) -> Module:
        module = self.design.modules.get(instance.type)
        if module is None or module.attributes.get("blackbox"):
            raise HwnnError(self.design.message_prefix(instance.attributes) + undefined_module(instance.type))
        unknown_ports = instance.connections.keys() - module.ports.keys()
        if unknown_ports:
            raise HwnnError(
                f"{self.design.message_prefix(instance.attributes)}{name} has no port {min(unknown_ports)}"
            )
        return module

    def _add_scope(self, path: str, module: Module, connections: dict[str, list[int]]) -> Scope:
        """Make a scope whose ports are the parent's nets `connections`."""
        nets = defaultdict[int | str, int](self.new_net, {"0": 0, "1": 1, "x": UNDEFINED, "z": UNDEFINED})
        scope = Scope(path, module, nets)
        self.scopes[path] = scope
        inputs_first = sorted(module.ports.items(), key=lambda item: item[1].direction != "input")
        for name, port in inputs_first:
            for bit, net in zip(port.bits, connections.get(name, ()), strict=False):
                if nets.setdefault(bit, net) != net:  # It is a constant, or the same net as another port's.
                    self._add_cell(FlatCell(_BUFFER, scope, {"A": [nets[bit]]}, [net]))
        return scope

    def _add_cell(self, cell: FlatCell) -> None:
        index = len(self.cells)
        self.cells.append(cell)
        for net in cell.output:
            if net <= UNDEFINED or net in self.drivers:
                raise HwnnError(f"{self.describe(cell, [net])} has more than one driver; leave it one")
            self.drivers[net] = index

    def add_overriding(self, cell: FlatCell) -> None:
        """Add a cell that takes over its output nets from any cells that drive them."""
        self.drivers.update(dict.fromkeys(cell.output, len(self.cells)))
        self.cells.append(cell)

    def write_ports(self, memory: str) -> list[FlatCell]:
        """Return the clocked write ports of the memory with this hierarchical name."""
        return [cell for cell in self.memory_writers[memory] if "CLK" in cell.inputs]

    def initial_digits(self, memory: str) -> str:
        """Return a memory's initial contents as the HDL reader gives them, or "" if it gives none."""
        return "".join(cell.source.parameters.get("CONTENTS", "") for cell in self.memory_writers[memory])

    def named_nets(self, path: str) -> Iterator[tuple[str, int, int]]:
        """Yield each named net within the instance `path` once, as a wire's name, a bit position and the net.

        Names are relative to `path`, and those of outer instances are preferred.
        """
        seen = {0, 1, UNDEFINED}
        for scope in self.scopes.values():
            if not scope.path.startswith(path):
                continue
            for name, wire in scope.module.netnames.items():
                if name.startswith("$"):
                    continue
                relative_name = scope.path[len(path) :] + name
                for position, net in enumerate(scope.wire(wire.bits)):
                    if net not in seen:
                        seen.add(net)
                        yield relative_name, position, net

    def locate(self, name: str) -> tuple[Scope, str]:
        """Split a hierarchical name, such as `core.layer0.sum`, into its scope and the name within that."""
        after_dots = [index + 1 for index, letter in enumerate(name) if letter == "."]
        length = max((length for length in after_dots if name[:length] in self.scopes), default=0)
        return self.scopes[name[:length]], name[length:]

    def describe(self, cell: FlatCell, nets: Sequence[int] = ()) -> str:
        """Return `file:line: name` for a message about a cell's output, or else about `nets`."""
        return self.design.message_prefix(cell.source.attributes) + self.wire_name(cell, nets)

    def wire_name(self, cell: FlatCell, nets: Sequence[int] = ()) -> str:
        """Return the name of a wire in a cell's module that holds its output, or else any of `nets`."""
        wanted = set(nets or cell.output) - {0, 1}
        local = {bit for bit, net in cell.scope.nets.items() if net in wanted}
        names = (
            name
            for name, wire in cell.scope.module.netnames.items()
            if not name.startswith("$") and not local.isdisjoint(wire.bits)
        )
        return next(names, "a signal")


def _check_size(design: Design, top: str) -> None:
    """Count the instances, level by level, before any is made, as a few lines can ask for billions."""
    level = Counter([top])
    total = 0
    for _ in range(MAX_MODULE_NESTING + 1):
        children = Counter[str]()
        for name, copies in level.items():
            for instance in design.modules[name].cells.values():
                if not instance.hide_name and instance.type in design.modules:
                    children[instance.type] += copies
        total += children.total()
        level = children
    if level or total > MAX_INSTANCES:
        raise HwnnError(
            f"the design passes the limit of {MAX_INSTANCES:,} instances or {MAX_MODULE_NESTING} levels; "
            "check that no module holds itself"
        )


def undefined_module(kind: str) -> str:
    """Return the message for an instance of a module or cell type that has no definition."""
    if kind.startswith("$"):
        return f"the native simulator does not implement the {kind} cell; write it as Verilog"
    return (
        f"the module {kind} is not defined; give the file that holds its Verilog too, "
        "such as an export's tb/NAME_primitives.v"
    )
