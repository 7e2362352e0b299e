"""The design under proof as a graph of word-level operations, as the native simulator reads it.

A *bit* here is a bit of that graph (see `hwnn.verify.native.graph`), not a literal of the gate graph.
"""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from hwnn.proof.gates import LutFunction, exhaustive_patterns, table_mask
from hwnn.verify.native import Design
from hwnn.verify.native.graph import NODE_SHIFT, Bits, is_pending, sources
from hwnn.verify.native.lowering import Lowering
from hwnn.verify.native.state import StateElements
from hwnn.verify.netlist.flatten import Netlist, Scope
from hwnn.verify.netlist.model import Module

# The limits on a module that is taken for a LUT, and on one that is tried as an adder.
_MAX_LUT_INPUTS = 6
_MAX_LUT_CELLS = 199
_LUT_CELL_TYPES = {"$and", "$or", "$xor", "$xnor", "$not", "$mux"}
_MAX_ADDER_INPUTS = 100


class _FreeUndefinedBits(StateElements):
    """Makes each x a free input. The simulator's noise repeats, which could hide a fault from a proof."""

    def noise(self, width: int) -> Bits:
        return tuple(self.graph.node("input", 1, detail=(None, object()))[0] for _ in range(width))


class AdderCandidate(NamedTuple):
    """An instance of a `module` with one output port, which may turn out to add its inputs."""

    module: str
    inputs: list[Bits]
    output: Bits


class WordLevelDesign:
    """The logic behind the outputs of the module `top`, and behind those of the named `wires` that it has.

    Attributes
    ----------
    design : Design
        The parsed Verilog.
    nodes : list
        The word-level operations, by number.
    inputs : dict
        The width of each input port.
    outputs : dict
        The bits of each output port, and of each of the `wires` that exists.
    adder_candidates : list of AdderCandidate
        Instances that may be adders. They are listed only if `wires` were asked for and none exists, which
        shows that the design is not hwnn's.
    """

    def __init__(self, design: Design, top: str, wires: Sequence[str] = ()) -> None:
        self.design = design
        self._netlist = Netlist(design, top)
        top_scope, *inner_scopes = self._netlist.scopes.values()
        watched = [name for name in wires if name in top_scope.module.netnames]
        candidates = []
        if wires and not watched:
            candidates = [scope for scope in inner_scopes if _may_be_adder(scope.module)]
        watched += [scope.path + name for scope in candidates for name in scope.module.ports]
        self._lowering = Lowering(self._netlist, "clk", watched, _FreeUndefinedBits())
        self.nodes = self._lowering.graph.nodes
        self.inputs = self._lowering.inputs
        self.outputs = self._lowering.outputs

        module_names = {id(module): name for name, module in design.modules.items()}
        self.adder_candidates = []
        for scope in candidates:
            inputs = self._ports(scope, "input")
            (output,) = self._ports(scope, "output")
            self.adder_candidates.append(AdderCandidate(module_names[id(scope.module)], inputs, output))

    def registers_behind(self, *ports: str) -> list[int]:
        """Return the nodes of the registers in the cone of influence of these output `ports`."""
        pending = list(sources(tuple(self.outputs[port] for port in ports)))
        seen: set[int] = set()
        while pending:
            number = pending.pop()
            if number not in seen:
                seen.add(number)
                operation, _, operands, detail = self.nodes[number]
                pending += sources((detail.next, (detail.enable,)) if operation == "register" else operands)
        return [number for number in sorted(seen) if self.nodes[number].operation == "register"]

    def named_wires(self) -> Iterator[Bits]:
        """Yield the bits of each wire, in any module, that has a name in the source."""
        for scope in self._netlist.scopes.values():
            for name, wire in scope.module.netnames.items():
                if not name.startswith("$"):
                    yield self._lowering.lowered(scope.wire(wire.bits))

    def addends(self) -> Iterator[Bits]:
        """Yield the operands of each addition and subtraction."""
        for node in self.nodes:
            if node.operation in ("add", "sub"):
                yield from node.operands

    @cached_property
    def luts(self) -> dict[int, LutFunction]:
        """The truth table of each output of each small module of gates, by the output's node."""
        luts = {}
        for scope in self._netlist.scopes.values():
            if not _is_lut(scope.module):
                continue
            inputs = sum(self._ports(scope, "input"), ())
            outputs = sum(self._ports(scope, "output"), ())
            if any(map(is_pending, inputs)):
                continue
            for output in outputs:
                if output >> NODE_SHIFT > max(inputs) >> NODE_SHIFT:
                    table = self._truth_table(output, inputs)
                    if table is not None:
                        luts[output >> NODE_SHIFT] = LutFunction(output & ~1, inputs, table)
        return luts

    def _ports(self, scope: Scope, direction: str) -> list[Bits]:
        ports = [port for port in scope.module.ports.values() if port.direction == direction]
        return [self._lowering.lowered(scope.wire(port.bits)) for port in ports]

    def _truth_table(self, output: int, inputs: Bits) -> int | None:
        """Return None unless one-bit gates lead from the `inputs`, and from nothing else, to `output`."""
        patterns = zip(inputs, exhaustive_patterns(len(inputs)), strict=True)
        input_values = {bit & ~1: value ^ -(bit & 1) for bit, value in patterns}

        @cache
        def simulate(bit: int) -> int:
            if bit < 2:
                return -bit
            if bit & ~1 in input_values:
                return input_values[bit & ~1] ^ -(bit & 1)
            operation, width, operands, _ = self.nodes[bit >> NODE_SHIFT]
            if width > 1 or bit < min(inputs) or operation not in ("and", "or", "xor", "select"):
                raise LookupError
            a, b, *rest = (simulate(operand) for (operand,) in operands)
            if operation == "select":
                value = b ^ (rest[0] & (a ^ b))
            else:
                value = {"and": a & b, "or": a | b, "xor": a ^ b}[operation]
            return value ^ -(bit & 1)

        try:
            return simulate(output & ~1) & table_mask(len(inputs))
        except LookupError:
            return None


def _port_widths(module: Module, direction: str) -> list[int]:
    return [len(port.bits) for port in module.ports.values() if port.direction == direction]


def _may_be_adder(module: Module) -> bool:
    inputs = _port_widths(module, "input")
    outputs = _port_widths(module, "output")
    is_function = len(outputs) == 1 and len(inputs) + 1 == len(module.ports) and "clk" not in module.ports
    return is_function and outputs[0] > 1 and sum(inputs) <= _MAX_ADDER_INPUTS


def _is_lut(module: Module) -> bool:
    cells = module.cells.values()
    is_gates = len(cells) <= _MAX_LUT_CELLS and all(cell.type in _LUT_CELL_TYPES for cell in cells)
    return is_gates and 2 <= sum(_port_widths(module, "input")) <= _MAX_LUT_INPUTS
