"""A design as a graph of words, read as the native simulator reads it.

The native simulator's reading of a design, with nothing assumed where tools may differ.
"""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from hwnn.proof.gates import LutGates, counting
from hwnn.verify.native import Design
from hwnn.verify.native.graph import NODE_SHIFT, Bits, is_pending, sources
from hwnn.verify.native.lowering import Lowering
from hwnn.verify.native.state import StateElements
from hwnn.verify.netlist.flatten import Netlist, Scope
from hwnn.verify.netlist.model import Module


class _FreeState(StateElements):
    """Each x is an input of its own, as noise that repeats could hide a fault from a proof."""

    def noise(self, width: int) -> Bits:
        return tuple(self.graph.node("input", 1, detail=(None, object()))[0] for _ in range(width))


class XAwareLowering(Lowering):
    def __init__(self, netlist: Netlist, watch: Sequence[str]) -> None:
        super().__init__(netlist, "clk", watch, _FreeState())


_MAX_LUT_INPUTS = 6
_MAX_BLOCK_INPUTS = 100
_GATES = {"$and", "$or", "$xor", "$xnor", "$not", "$mux"}


class ModuleInstance(NamedTuple):
    """An instance of a module with one output port."""

    module: str
    inputs: list[Bits]
    output: Bits


class WordLevelDesign:
    """The module `top`: what its outputs depend on, and those of the `wires` that it has.

    A design with none of those wires is not hwnn's, and its `blocks` say more about it.
    """

    def __init__(self, design: Design, top: str, wires: Sequence[str] = ()) -> None:
        self.design, self._netlist = design, Netlist(design, top)
        scopes = list(self._netlist.scopes.values())
        watched = [name for name in wires if name in scopes[0].module.netnames]
        inner = [scope for scope in scopes[1:] if _may_add(scope.module)] if wires and not watched else []
        watched += [scope.path + name for scope in inner for name in scope.module.ports]
        self._lowering = XAwareLowering(self._netlist, watched)
        self.nodes = self._lowering.graph.nodes
        self.inputs, self.outputs = self._lowering.inputs, self._lowering.outputs
        names = {id(module): name for name, module in design.modules.items()}
        self.blocks = [
            ModuleInstance(
                names[id(scope.module)], self._ports(scope, "input"), *self._ports(scope, "output")
            )
            for scope in inner
        ]

    def _ports(self, scope: Scope, direction: str) -> list[Bits]:
        ports = scope.module.ports.values()
        return [
            self._lowering.lowered(scope.wire(port.bits)) for port in ports if port.direction == direction
        ]

    def registers_behind(self, *ports: str) -> list[int]:
        """The nodes of the registers that these outputs depend on, after any number of cycles."""
        waiting, seen = list(sources(tuple(self.outputs[port] for port in ports))), set[int]()
        while waiting:
            if (number := waiting.pop()) not in seen:
                seen.add(number)
                operation, _, operands, detail = self.nodes[number]
                waiting += sources((detail.next, (detail.enable,)) if operation == "register" else operands)
        return [number for number in sorted(seen) if self.nodes[number].operation == "register"]

    def named_wires(self) -> Iterator[Bits]:
        for scope in self._netlist.scopes.values():
            for name, wire in scope.module.netnames.items():
                if not name.startswith("$"):
                    yield self._lowering.lowered(scope.wire(wire.bits))

    def addends(self) -> Iterator[Bits]:
        for node in self.nodes:
            if node.operation in ("add", "sub"):
                yield from node.operands

    @cached_property
    def luts(self) -> dict[int, LutGates]:
        """By node, the gates that are the output of a small module, each as a table of its inputs."""
        found = {}
        for scope in self._netlist.scopes.values():
            if not _is_small(scope.module):
                continue
            inputs, outputs = (sum(self._ports(scope, way), ()) for way in ("input", "output"))
            for output in () if any(map(is_pending, inputs)) else outputs:
                if (
                    output >> NODE_SHIFT > max(inputs) >> NODE_SHIFT
                    and (table := self._table(output, inputs)) is not None
                ):
                    found[output >> NODE_SHIFT] = LutGates(output & ~1, inputs, table)
        return found

    def _table(self, output: int, inputs: Bits) -> int | None:
        """None unless single gates lead from the inputs, and from nothing else, to the output."""
        columns = {
            bit & ~1: column ^ -(bit & 1) for bit, column in zip(inputs, counting(len(inputs)), strict=True)
        }

        @cache
        def column(bit: int) -> int:
            if bit < 2:
                return -bit
            if bit & ~1 in columns:
                return columns[bit & ~1] ^ -(bit & 1)
            operation, width, operands, _ = self.nodes[bit >> NODE_SHIFT]
            if width > 1 or bit < min(inputs) or operation not in ("and", "or", "xor", "select"):
                raise LookupError
            a, b, *rest = (column(each) for (each,) in operands)
            value = b ^ rest[0] & (a ^ b) if rest else {"and": a & b, "or": a | b, "xor": a ^ b}[operation]
            return value ^ -(bit & 1)

        try:
            return column(output & ~1) & (1 << (1 << len(inputs))) - 1
        except LookupError:
            return None


def _widths(module: Module, direction: str) -> list[int]:
    return [len(port.bits) for port in module.ports.values() if port.direction == direction]


def _may_add(module: Module) -> bool:
    inputs, outputs = _widths(module, "input"), _widths(module, "output")
    plain = len(outputs) == 1 and len(inputs) + 1 == len(module.ports) and "clk" not in module.ports
    return plain and outputs[0] > 1 and sum(inputs) <= _MAX_BLOCK_INPUTS


def _is_small(module: Module) -> bool:
    gates = len(module.cells) < 200 and all(cell.type in _GATES for cell in module.cells.values())
    return gates and 2 <= sum(_widths(module, "input")) <= _MAX_LUT_INPUTS
