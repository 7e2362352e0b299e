"""A design's hierarchy as one list of cells. Flattening here is far quicker than in Yosys."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from hwnn.errors import HwnnError
from hwnn.limits import MAX_INSTANCES, MAX_MODULE_NESTING
from hwnn.verify.netlist.design import Design, Instance, LocalBits, Module

# Nets 0 and 1 are those constants.
UNDEFINED = 2

_OUTPUTS = {"$memrd": "DATA", "$memrd_v2": "DATA"}
_BUFFER = Instance("$pos", {})
_INPUT = Instance("input", {})


class Scope(NamedTuple):
    """One instance of a module. `path` is empty or ends with a dot."""

    path: str
    module: Module
    nets: defaultdict[int | str, int]

    def wire(self, bits: LocalBits) -> list[int]:
        return list(map(self.nets.__getitem__, bits))


class FlatCell(NamedTuple):
    source: Instance
    scope: Scope
    inputs: dict[str, list[int]]
    output: list[int]

    def flag(self, parameter: str) -> bool:
        return "1" in self.source.parameters.get(parameter, "")

    @property
    def memory(self) -> str:
        return self.scope.path + self.source.parameters["MEMID"].removeprefix("\\")


class Netlist:
    """Cells joined by numbered nets of one bit. `drivers` gives the index of a net's cell."""

    def __init__(self, design: Design, top: str) -> None:
        _check_size(design, top)
        self.design = design
        self.cells: list[FlatCell] = []
        self.drivers: dict[int, int] = {}
        self.initial: dict[int, int] = {}
        self.memory_writers: defaultdict[str, list[FlatCell]] = defaultdict(list)
        self.scopes: dict[str, Scope] = {}
        self.new_net = count(UNDEFINED + 1).__next__
        self.top = self._enter("", design.modules[top], {})
        for port in self.top.module.ports.values():
            if port.direction == "input":
                self._add(FlatCell(_INPUT, self.top, {}, self.top.wire(port.bits)))
        unexpanded = [self.top]
        while unexpanded:
            unexpanded += self._expand(unexpanded.pop())

    def _expand(self, scope: Scope) -> list[Scope]:
        inner = []
        for wire in scope.module.netnames.values():
            if wire.attributes.init:
                digits = zip(scope.wire(wire.bits), reversed(wire.attributes.init), strict=False)
                self.initial.update((net, int(digit)) for net, digit in digits if digit in "01")
        for name, instance in scope.module.cells.items():
            ports = {port: scope.wire(bits) for port, bits in instance.connections.items()}
            module = None if instance.hide_name else self.design.modules.get(instance.type)
            if module and not module.attributes.blackbox:
                for port in sorted(ports.keys() - module.ports.keys()):
                    raise HwnnError(f"{self.design.place(instance.attributes)}{name} has no port {port}")
                inner.append(self._enter(f"{scope.path}{name}.", module, ports))
            elif not instance.hide_name:
                raise HwnnError(self.design.place(instance.attributes) + undefined_module(instance.type))
            elif instance.type.startswith(("$memwr", "$meminit")):
                cell = FlatCell(instance, scope, ports, [])
                self.memory_writers[cell.memory].append(cell)
            else:
                output = ports.pop(_OUTPUTS.get(instance.type, "Q" if "Q" in ports else "Y"), [])
                self._add(FlatCell(instance, scope, ports, output))
        return inner

    def _enter(self, path: str, module: Module, outside: dict[str, list[int]]) -> Scope:
        nets = defaultdict[int | str, int](self.new_net, {"0": 0, "1": 1, "x": UNDEFINED, "z": UNDEFINED})
        scope = self.scopes[path] = Scope(path, module, nets)
        for name, port in sorted(module.ports.items(), key=lambda item: item[1].direction != "input"):
            for bit, net in zip(port.bits, outside.get(name, ()), strict=False):
                if nets.setdefault(bit, net) != net:  # A constant, or the same net as another port's.
                    self._add(FlatCell(_BUFFER, scope, {"A": [nets[bit]]}, [net]))
        return scope

    def _add(self, cell: FlatCell) -> None:
        index = len(self.cells)
        self.cells.append(cell)
        for net in cell.output:
            if net <= UNDEFINED or net in self.drivers:
                raise HwnnError(f"{self.describe(cell, [net])} has more than one driver; leave it one")
            self.drivers[net] = index

    def named_nets(self, path: str) -> Iterator[tuple[str, int, int]]:
        """Each net within the instance `path`, as a name, a place and the net. Outer names come first."""
        seen = {0, 1, UNDEFINED}
        for scope in self.scopes.values():
            if scope.path.startswith(path):
                for name, wire in scope.module.netnames.items():
                    if not name.startswith("$"):
                        whole_name = scope.path[len(path) :] + name
                        for place, net in enumerate(scope.wire(wire.bits)):
                            if net not in seen:
                                seen.add(net)
                                yield whole_name, place, net

    def locate(self, name: str) -> tuple[Scope, str]:
        """The scope of a name such as `core.layer0.sum`, and the name within it."""
        cuts = [0, *(index + 1 for index, letter in enumerate(name) if letter == ".")]
        cut = max(cut for cut in cuts if name[:cut] in self.scopes)
        return self.scopes[name[:cut]], name[cut:]

    def describe(self, cell: FlatCell, nets: Sequence[int] = ()) -> str:
        """The place of a cell, and the name of a wire that holds `nets`, or else its output."""
        wanted = set(nets or cell.output) - {0, 1}
        local = {bit for bit, net in cell.scope.nets.items() if net in wanted}
        names = (
            name
            for name, wire in cell.scope.module.netnames.items()
            if not name.startswith("$") and not local.isdisjoint(wire.bits)
        )
        return self.design.place(cell.source.attributes) + next(names, "a signal")


def _check_size(design: Design, top: str) -> None:
    """Instances are counted before any is made, as a few lines can ask for billions."""
    level, total = Counter([top]), 0
    for _ in range(MAX_MODULE_NESTING + 1):
        outer, level = level, Counter[str]()
        for name, copies in outer.items():
            for instance in design.modules[name].cells.values():
                if not instance.hide_name and instance.type in design.modules:
                    level[instance.type] += copies
        total += level.total()
    if level or total > MAX_INSTANCES:
        raise HwnnError(
            f"the design passes the limit of {MAX_INSTANCES:,} instances or {MAX_MODULE_NESTING} levels; "
            "check that no module holds itself"
        )


def undefined_module(kind: str) -> str:
    if kind.startswith("$"):
        return f"the native simulator does not implement the {kind} cell; write it as Verilog"
    return (
        f"the module {kind} is not defined; give the file that holds its Verilog too, "
        "such as an export's tb/NAME_primitives.v"
    )
