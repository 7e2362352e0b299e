"""Building the module hierarchy: each of slang's instances as a module of cells.

Instances with the same parameters share one module. This handles ports, instances and gate primitives,
hands each process to `Processes`, and finally replaces the variables' placeholder nets with their drivers.
"""

from collections.abc import Iterator
from functools import partial, reduce
from itertools import chain, product

from pyslang.ast import (
    ArgumentDirection,
    ExpressionKind,
    ProceduralBlockKind,
    SymbolKind,
)
from pyslang.syntax import SyntaxKind

from hwnn.errors import HwnnError
from hwnn.limits import MAX_INSTANCES
from hwnn.verify.netlist.model import REFUSAL, Attributes, Instance, LocalBits, Module, Port, Wire
from hwnn.verify.reader.cells import Bit, Bits, NetlistBuilder, Unsupported, split
from hwnn.verify.reader.compilation import Compilation
from hwnn.verify.reader.constants import constant_bits, dimensions_of, indices_of, width_of
from hwnn.verify.reader.operators import is_widened, unconverted
from hwnn.verify.reader.processes import Processes
from hwnn.verify.reader.queries import Expression, Symbol, events_of, find, is_edge, targets_of
from hwnn.verify.reader.statements import Interpreter
from hwnn.verify.reader.variables import SymbolTable, Variable

_DIRECTIONS = {
    ArgumentDirection.In: "input",
    ArgumentDirection.Out: "output",
    ArgumentDirection.InOut: "inout",
}
_GATE_CELLS = {"and": "$and", "or": "$or", "xor": "$xor", "nand": "$and", "nor": "$or", "xnor": "$xor"}
_INVERTING_GATES = "nand", "nor", "xnor", "not", "notif0", "notif1"
_UNDRIVEN_LEVELS = {"supply0": "0", "supply1": "1"}


class Hierarchy:
    """The modules of a compilation's top instance and of all that it instantiates.

    Attributes
    ----------
    modules : dict of str to Module
        The modules by name. The top keeps its own, and the others are numbered.
    arrays : dict
        The declared ranges of each of the top module's ports that is an unpacked array.
    is_flat : bool
        Whether everything is built as one module. That is so if any module reaches outside itself, through
        an interface, a hierarchical name or a global variable.
    """

    def __init__(self, compilation: Compilation) -> None:
        self.compilation = compilation
        self.modules: dict[str, Module] = {}
        self.arrays: dict[str, list[tuple[int, int]]] = {}
        self._names: dict[Symbol, str] = {}
        self.is_flat = compilation.has_global_variables() or _reaches_outside(compilation.top.body, set())
        self.module_of(compilation.top)

    def module_of(self, instance: Symbol) -> str:
        """Return the name of an instance's module, building it on first use."""
        body = instance.canonicalBody or instance.body
        if body not in self._names:
            name = f"{body.name}${len(self._names)}" if self._names else body.name
            self._names[body] = name
            self.modules[name] = _ModuleBuilder(self, body).build()
        return self._names[body]


def _members(scope: Symbol, flatten: bool = False) -> Iterator[Symbol]:
    """The members of a scope and of its generate blocks; with `flatten`, those of its instances too."""
    for member in scope.elements if scope.kind is SymbolKind.InstanceArray else scope:
        if member.kind in (SymbolKind.GenerateBlockArray, SymbolKind.InstanceArray):
            yield from _members(member, flatten)
        elif member.kind is SymbolKind.GenerateBlock:
            if not member.isUninstantiated:
                yield from _members(member, flatten)
        else:
            yield member
            if flatten and member.kind is SymbolKind.Instance:
                yield from _members(member.body, flatten)


def _connections(instance: Symbol) -> list[Expression]:
    if instance.kind is SymbolKind.PrimitiveInstance:
        return list(instance.portConnections)
    return [each.expression for each in instance.portConnections if each.expression is not None]


def _reaches_outside(body: Symbol, seen: set[Symbol]) -> bool:
    """Whether this module, or one below it, has an interface or names something in another module."""
    seen.add(body)
    for member in _members(body):
        is_instance = member.kind is SymbolKind.Instance
        if member.kind is SymbolKind.InterfacePort or (is_instance and member.isInterface):
            return True
        for node in _connections(member) if is_instance else [member]:
            for each in find(node, ExpressionKind.HierarchicalValue, ExpressionKind.Call):
                if each.kind is ExpressionKind.Call and each.isSystemCall:
                    continue
                symbol = each.subroutine if each.kind is ExpressionKind.Call else each.symbol
                owner = symbol.parentScope.containingInstance
                if owner is not None and owner != body:
                    return True
        if is_instance:
            inner = member.canonicalBody or member.body
            if inner not in seen and _reaches_outside(inner, seen):
                return True
    return False


class _ModuleBuilder:
    """Builds the module for one instance's `body`."""

    def __init__(self, hierarchy: Hierarchy, body: Symbol) -> None:
        self._hierarchy = hierarchy
        self._compilation = hierarchy.compilation
        self._body = body
        self._builder = NetlistBuilder()
        self._module = self._builder.module
        self._table = SymbolTable(self._builder, body.hierarchicalPath)
        self._processes = Processes(self._table, self._compilation)

    def build(self) -> Module:
        """Note all the writes, declare the variables, run the `initial` blocks, and then add the logic."""
        members = self._list_members()
        for member in members:
            self._note_writes(member)
        ports = [signal for port in self._body.portList for signal in self._signals_of(port)]
        for _, symbol, direction in ports:
            if direction is not ArgumentDirection.Out:
                self._table.note_driven(symbol)
        interpreter = self._processes.interpreter()
        for member in members:
            if member.kind in (SymbolKind.Variable, SymbolKind.Net):
                self._declare(interpreter, member)
        for member in members:
            if member.kind is SymbolKind.Port and _initialises_variable(member):
                interpreter.initialise(interpreter.variable(member.internalSymbol), member.initializer)
        # Initial values come first, so that a variable which nothing else assigns reads as a constant.
        for member in members:
            is_block = member.kind is SymbolKind.ProceduralBlock
            if is_block and member.procedureKind is ProceduralBlockKind.Initial:
                self._processes.add_initial(member)
        self._processes.finish_initial()
        for member in members:
            self._add(member)
        for port in ports:
            self._add_port(*port)
        self._processes.finish()
        self._finish_variables()
        self._module.attributes = self._compilation.attributes(self._body.definition.location)
        return self._module

    def _error(self, symbol: Symbol, message: str) -> HwnnError:
        return self._compilation.error(symbol.location, message)

    def _list_members(self) -> list[Symbol]:
        members = []
        instances = 0
        interfaces = [
            self._interface_of(port)[0]
            for port in self._body.portList
            if port.kind is SymbolKind.InterfacePort
        ]
        scopes = [self._body, *(each.body for each in interfaces)]
        for member in chain.from_iterable(_members(scope, self._hierarchy.is_flat) for scope in scopes):
            members.append(member)
            if member.kind is SymbolKind.Instance:
                instances += 1
            if instances > MAX_INSTANCES:
                raise self._error(
                    member, f"the design passes the limit of {MAX_INSTANCES:,} instances; check it in parts"
                )
        return members

    def _declare(self, interpreter: Interpreter, symbol: Symbol) -> None:
        self._builder.attributes = self._compilation.attributes(symbol.location)
        try:
            interpreter.variable(symbol)
        except Unsupported:  # Its type has no bits. That matters only where it is read.
            return
        except HwnnError as error:
            raise self._error(symbol, str(error)) from None

    def _note_writes(self, member: Symbol) -> None:
        if member.kind is SymbolKind.ProceduralBlock and member.body.bad:
            raise self._compilation.invalid_source()
        match member.kind:
            case SymbolKind.ProceduralBlock:
                if member.procedureKind not in (ProceduralBlockKind.Initial, ProceduralBlockKind.Final):
                    self._table.note_writes(member.body, sum(map(is_edge, events_of(member))))
            case SymbolKind.ContinuousAssign:
                self._note_continuous(member, member.assignment)
            case SymbolKind.Instance | SymbolKind.PrimitiveInstance:
                for connection in _connections(member):
                    self._note_continuous(member, connection)
            case SymbolKind.Port if member.internalSymbol and member.direction is not ArgumentDirection.Out:
                self._table.note_driven(member.internalSymbol)

    def _note_continuous(self, member: Symbol, expression: Expression) -> None:
        self._table.note_writes(expression)
        if expression.kind is not ExpressionKind.Assignment:
            return
        for write in targets_of(expression.left, blocking=True):
            symbol = write.symbol
            if symbol.kind is not SymbolKind.Variable:
                continue
            if self._compilation.is_verilog(symbol.location):
                raise self._error(
                    member,
                    f"{symbol.name} is a reg, which Verilog lets only an always block assign; "
                    "declare it as a wire, or end the file's name in .sv",
                )
            if symbol.initializer is not None:
                raise self._error(
                    member, f"{symbol.name} has an initial value and a continuous driver; leave it one"
                )

    def _add(self, member: Symbol) -> None:
        match member.kind:
            case SymbolKind.ProceduralBlock:
                if member.procedureKind not in (ProceduralBlockKind.Initial, ProceduralBlockKind.Final):
                    self._processes.add_always(member)
            case SymbolKind.ContinuousAssign:
                self._builder.attributes = self._compilation.attributes(member.assignment.sourceRange.start)
                assignment = member.assignment
                self._processes.add_continuous(
                    assignment, lambda interpreter: interpreter.evaluate(assignment), member.delay is not None
                )
            case SymbolKind.Net if member.initializer is not None:
                self._drive(member, member.initializer, member.delay is not None)
            case SymbolKind.Instance:
                self._add_instance(member)
            case SymbolKind.PrimitiveInstance:
                self._add_gate(member)
            case SymbolKind.Parameter if member.initializer is not None and member.type.isIntegral:
                self._check_parameter(member)
            case SymbolKind.NetAlias:
                raise self._error(member, "alias cannot be synthesised; use assign")

    def _check_parameter(self, parameter: Symbol) -> None:
        """Refuse a value that Yosys 0.71 works out differently from a simulator."""
        given = parameter.initializer
        value = constant_bits(parameter.value) or ()
        declared = parameter.declaredType.typeSyntax
        is_unsized = (
            declared is not None and declared.kind is SyntaxKind.ImplicitType and not declared.dimensions
        )
        is_negative = parameter.type.isSigned and value[-1:] == ("1",)
        if is_unsized and is_negative and not unconverted(given).type.isSigned:
            raise self._error(
                parameter,
                f"{parameter.name} is negative in a simulator, and positive in Yosys; give it a range",
            )
        if parameter.isOverridden and is_widened(given):
            try:
                narrow = self._processes.interpreter().evaluate_narrowly(given)
            except Unsupported:
                return
            if narrow != value:
                raise self._compilation.error(
                    given.sourceRange.start,
                    "Yosys does not widen this value's "
                    f"operands to the {len(value)} bits of {parameter.name}, as a simulator does; "
                    "give them that width",
                )

    def _drive(
        self, symbol: Symbol, expression: Expression, delayed: bool = False, is_port: bool = False
    ) -> None:
        self._builder.attributes = self._compilation.attributes(expression.sourceRange.start)
        variable = self._table.static.get(symbol)
        if variable:
            bits = self._processes.continuous_value(expression, variable.width, delayed, is_port)
            self._table.drive(variable, tuple(variable.nets), bits)

    def _interface_of(self, port: Symbol) -> tuple[Symbol, Symbol]:
        """The instance that slang makes for an interface port of the top module, and its modport if any."""
        instance, modport = port.connection
        if instance is None or instance.kind is not SymbolKind.Instance:
            raise self._error(
                port, f"the port {port.name} is not one named interface; give a top with plain ports"
            )
        return instance, modport

    def _signals_of(self, port: Symbol) -> list[tuple[str, Symbol, ArgumentDirection]]:
        """The name, variable or net, and direction of a port, or of each signal of an interface port."""
        if port.kind is not SymbolKind.InterfacePort:
            is_null = port.kind is SymbolKind.Port and port.isNullPort
            return [] if is_null else [(port.name, self._port_symbol(port), port.direction)]
        instance, modport = self._interface_of(port)
        if modport is not None:
            members = [each for each in modport if each.kind is SymbolKind.ModportPort]
            return [(f"{port.name}.{each.name}", self._port_symbol(each), each.direction) for each in members]
        signals = []
        for each in instance.body:
            if each.kind in (SymbolKind.Variable, SymbolKind.Net):
                is_driven = self._table.is_assigned(each) or each.initializer is not None
                direction = ArgumentDirection.Out if is_driven else ArgumentDirection.In
                signals.append((f"{port.name}.{each.name}", each, direction))
        return signals

    def _port_symbol(self, port: Symbol) -> Symbol:
        """The variable or net inside a port."""
        is_plain = port.kind is SymbolKind.ModportPort or (
            port.kind is SymbolKind.Port and port.internalExpr is None
        )
        if not is_plain or port.direction not in _DIRECTIONS or port.internalSymbol is None:
            raise self._error(
                port, f"the port {port.name} cannot be synthesised; make it a plain input or output"
            )
        return port.internalSymbol

    def _port_variable(self, symbol: Symbol) -> Variable:
        if symbol not in self._table.static:
            raise self._error(
                symbol, f"the port {symbol.name} cannot be synthesised; give it a type of fixed size"
            )
        return self._table.static[symbol]

    def _add_port(self, name: str, symbol: Symbol, direction: ArgumentDirection) -> None:
        variable = self._port_variable(symbol)
        self._builder.attributes = self._compilation.attributes(symbol.location)
        bits = self._table.read(variable, 0, variable.width)
        if direction is ArgumentDirection.In:
            bits = tuple(self._builder.nets(variable.width))
            self._table.drive(variable, tuple(variable.nets), bits)
        self._module.ports[name] = Port(_DIRECTIONS[direction], list(bits))
        ranges = dimensions_of(symbol.type)
        if ranges and self._body is self._compilation.top.body:
            self._hierarchy.arrays[name] = [(each.left, each.right) for each in ranges]

    def _add_instance(self, instance: Symbol) -> None:
        if any(each.name == "blackbox" for each in self._compilation.attributes_of(instance.definition)):
            raise self._error(
                instance,
                f"synthesis leaves {instance.definition.name} empty, as a blackbox; remove that attribute",
            )
        location = self._compilation.attributes(instance.location)
        ports: dict[str, LocalBits] = {}
        for connection in instance.portConnections:
            port = connection.port
            expression = connection.expression
            self._builder.attributes = location
            if expression is None or port.kind is SymbolKind.InterfacePort:
                continue
            is_output = port.direction is ArgumentDirection.Out
            if is_output and expression.kind is not ExpressionKind.Assignment:
                continue  # It is unconnected, and this is its initial value.
            if port.direction is ArgumentDirection.InOut and expression.kind is ExpressionKind.Assignment:
                expression = expression.left
            if self._hierarchy.is_flat:
                variable = self._port_variable(self._port_symbol(port))
                if is_output:
                    self._connect_output(expression, self._table.read(variable, 0, variable.width))
                else:
                    self._drive(variable.symbol, expression, is_port=True)
                continue
            try:
                width = width_of(port.type)
            except Unsupported as error:
                raise self._error(port, str(error)) from None
            if is_output:
                bits: Bits = tuple(self._builder.nets(width))
                self._connect_output(expression, bits)
            else:
                bits = self._processes.continuous_value(expression, width, is_port=True)
            ports[port.name] = list(bits)
        if not self._hierarchy.is_flat:
            cell = Instance(self._hierarchy.module_of(instance), ports, {}, location, hide_name=0)
            self._module.cells[self._table.name_of(instance)] = cell

    def _connect_output(self, connection: Expression, bits: Bits, delayed: bool = False) -> None:
        self._processes.add_continuous(
            connection, lambda interpreter: interpreter.assign_output(connection, bits), delayed
        )

    def _add_gate(self, gate: Symbol) -> None:
        self._builder.attributes = self._compilation.attributes(gate.location)
        name = gate.primitiveType.name
        terminals = list(gate.portConnections)
        outputs = [each for each in terminals if each.kind is ExpressionKind.Assignment]
        inputs = [
            self._processes.continuous_value(each, 1)[:1]
            for each in terminals
            if each.kind is not ExpressionKind.Assignment
        ]
        if name in _GATE_CELLS:
            bits = reduce(partial(self._builder.bitwise, _GATE_CELLS[name]), inputs)
        elif name in ("buf", "not"):
            bits = inputs[0]
        elif name.startswith(("bufif", "notif")) and gate.primitiveType.syntax is None:
            enable = self._builder.equal(inputs[1], (name[-1],))
            bits = self._builder.mux(enable, inputs[0], ("z",))
        else:
            bits = self._builder.refusal(
                1, f"the primitive {name} cannot be synthesised; use gates or assign"
            )
        if name in _INVERTING_GATES:
            bits = self._builder.invert(bits)
        for output in outputs:
            self._connect_output(output, bits, gate.delay is not None)

    def _finish_variables(self) -> None:
        """Give every variable's nets their drivers' bits, throughout the module."""
        variables = [each for each in self._table.static.values() if each.nets]
        for variable in variables:
            self._finish_drivers(variable)
        for variable in self._table.static.values():
            if variable.is_memory and variable.fault:
                self._refuse_reads(variable)
        aliases = self._resolved_aliases()

        def resolved(bits: LocalBits) -> LocalBits:
            return list(map(aliases.get, bits, bits))

        for cell in self._module.cells.values():
            cell.connections = {port: resolved(bits) for port, bits in cell.connections.items()}
        for port in self._module.ports.values():
            port.bits = resolved(port.bits)
        for read in self._module.late_reads:
            read.bits = resolved(read.bits)
            read.assigned = resolved(read.assigned)
        for variable in variables:
            for name, nets, attributes in self._wires(variable):
                self._module.netnames[name] = Wire(resolved(list(nets)), attributes)
        for name, port in self._module.ports.items():
            self._module.netnames.setdefault(name, Wire(port.bits))

    def _finish_drivers(self, variable: Variable) -> None:
        """Give a variable's nets its fault, or else give those with no driver their constant values."""
        aliases = self._table.aliases
        symbol = variable.symbol
        is_net = symbol.kind is SymbolKind.Net
        if variable.fault and variable.has_several_drivers and is_net:
            location, message = variable.fault
            raise HwnnError(f"{self._compilation.sources.relabel(location.src)}: {message}")
        if variable.fault:
            aliases.update(zip(variable.nets, self._table.refusal(variable, variable.width), strict=True))
        elif variable.initial is not None:
            for net, digit in zip(variable.nets, variable.initial.decode(), strict=True):
                aliases.setdefault(net, digit)
        elif is_net and symbol.netType.name in _UNDRIVEN_LEVELS:
            aliases.update(dict.fromkeys(variable.nets, _UNDRIVEN_LEVELS[symbol.netType.name]))

    def _refuse_reads(self, memory: Variable) -> None:
        assert memory.fault
        location, message = memory.fault
        for name, cell in self._module.cells.items():
            if cell.type == "$memrd_v2" and cell.parameters["MEMID"] == f"\\{memory.name}":
                self._module.cells[name] = Instance(
                    REFUSAL, {"Y": cell.connections["DATA"]}, {"MESSAGE": message}, location
                )

    def _resolved_aliases(self) -> dict[Bit, Bit]:
        """The constant, port or cell output behind each variable's net."""
        aliases = self._table.aliases
        resolved: dict[Bit, Bit] = {}
        for net, bit in aliases.items():
            if bit not in aliases:
                resolved[net] = bit
                continue
            path = {net: None}
            while bit in aliases and bit not in resolved and bit not in path:
                path[bit] = None
                bit = aliases[bit]
            if bit in path:
                variable = self._table.owner(int(bit))
                self._builder.attributes = self._compilation.attributes(variable.symbol.location)
                message = f"{variable.name} is part of a combinational loop; break the loop with a register"
                (bit,) = self._builder.refusal(1, message)
            resolved.update(dict.fromkeys(path, resolved.get(bit, bit)))
        return resolved

    def _wires(self, variable: Variable) -> Iterator[tuple[str, Bits, Attributes]]:
        """The name, nets and attributes of each word of a variable."""
        indices = [[f"[{index}]" for index in reversed(indices_of(each))] for each in variable.dimensions]
        words = split(tuple(variable.nets), variable.word_width)
        for suffix, nets in zip(product(*indices), words, strict=True):
            attributes = Attributes()
            if variable.initial is not None and not variable.fault:
                start = int(nets[0]) - variable.nets.start
                pairs = zip(nets, variable.initial_bits(start, len(nets)), strict=True)
                digits = [str(digit) if net in self._table.registers else "x" for net, digit in pairs]
                attributes = Attributes(init="".join(reversed(digits)))
            yield variable.name + "".join(suffix), nets, attributes


def _initialises_variable(port: Symbol) -> bool:
    """Whether a port's `= value` is an initial value, and not the default of an input."""
    is_variable = port.internalSymbol is not None and port.internalSymbol.kind is SymbolKind.Variable
    return is_variable and port.direction is ArgumentDirection.Out and port.initializer is not None
