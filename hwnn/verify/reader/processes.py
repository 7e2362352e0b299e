"""Processes: `always` and `initial` blocks and continuous assignments, as drivers of a module's variables.

This is where registers, asynchronous resets and write ports are inferred. It is also where most
simulation-synthesis mismatches are found, such as an incomplete sensitivity list, a read before a blocking
assignment, or a delay. The variables that they affect become refusals.
"""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from pyslang.ast import (
    AssertionExprKind,
    AssertionKind,
    BinaryAssertionOperator,
    EdgeKind,
    ExpressionKind,
    ProceduralBlockKind,
    StatementKind,
    SymbolKind,
    TimingControlKind,
)
from pyslang.syntax import SyntaxKind

from hwnn.verify.netlist.model import Attributes, LateRead
from hwnn.verify.reader import operators
from hwnn.verify.reader.cells import (
    ROM_PREFIX,
    Bit,
    Bits,
    Unsupported,
    concatenate,
    resize,
    text_of,
    undefined,
)
from hwnn.verify.reader.compilation import Compilation
from hwnn.verify.reader.queries import (
    Expression,
    Node,
    Statement,
    Symbol,
    events_of,
    find,
    find_syntax,
    is_edge,
    is_local,
    loop_variables,
    signals_in,
    stops_in,
    with_subroutines,
    writes_in,
)
from hwnn.verify.reader.statements import IN_ASSERTION, Interpreter, MissedEvents
from hwnn.verify.reader.states import ClockedState, InitialState, ProcessState, WritePort
from hwnn.verify.reader.variables import SymbolTable, Variable

_IMPLICATIONS = (
    BinaryAssertionOperator.OverlappedImplication,
    BinaryAssertionOperator.NonOverlappedImplication,
)
_ALWAYS_COMB = ProceduralBlockKind.AlwaysComb, ProceduralBlockKind.AlwaysLatch
_WAITS = "a simulator obeys this delay or wait, and synthesis ignores it; remove it"
_NOT_LISTED = (
    "the sensitivity list lacks {0}, so a simulator keeps an old value where synthesis does not; "
    "use always @*"
)
_NOT_AN_ARGUMENT = (
    "a function or task reads {0}, which is not its argument, "
    "so a simulator keeps an old value where synthesis does not; pass it as an argument"
)
_RESET_TO_SIGNAL = (
    "{0} takes a signal's value in an asynchronous reset, which a simulator does only at an edge; "
    "check the reset's polarity, and reset it to a constant"
)
# What a process assigns to one word: the variable, the placeholder nets assigned, and their values.
_Result = tuple[Variable, Bits, Bits]


class Processes:
    """Executes each process of one module, adds its cells, and drives the variables of `table`.

    Add the `initial` blocks and call `finish_initial`, and then add everything else and call `finish`.
    """

    def __init__(self, table: SymbolTable, compilation: Compilation) -> None:
        self._table = table
        self._builder = table.builder
        self._compilation = compilation
        self._clocked_count = 0
        self._declared_values: dict[Variable, bytes] = {}
        self._initial_races: list[tuple[Variable, Attributes]] = []
        # Each write port, with its clock and whether the edge is the rising one.
        self._ports: list[tuple[WritePort, Bit, bool]] = []

    def interpreter(self, state: ProcessState | None = None) -> Interpreter:
        """Return an interpreter on `state`, or on a new combinational state."""
        return Interpreter(state or ProcessState(self._table), self._compilation)

    def add_initial(self, process: Symbol) -> None:
        """Run an `initial` block, and note a race if it changes a bit that an earlier one has set."""
        self._table.overwritten.clear()
        state = InitialState(self._table)
        self.interpreter(state).execute(process.body)
        state.finish()
        for variable, before in self._table.overwritten.items():
            declared = self._declared_values.setdefault(variable, before)
            if before != declared and variable.initial and _conflicts(declared, before, variable.initial):
                self._initial_races.append((variable, self._compilation.attributes(process.location)))

    def finish_initial(self) -> None:
        """Refuse the variables with races. This comes last, as blocks may share a loop's counter."""
        for variable, location in self._initial_races:
            self._builder.attributes = location
            message = (
                f"two initial blocks set {variable.name}, which is a race in a simulator; join them into one"
            )
            self._table.refuse(variable, message)

    def add_always(self, process: Symbol) -> None:
        """Add an `always` block of any kind as combinational logic or registers, or else refuse it."""
        location = self._compilation.attributes(process.location)
        self._builder.attributes = location
        events = events_of(process)
        if _never_waits(process):
            raise self._compilation.error(
                process.location,
                "this block never waits, so a simulator hangs; start it with @* or with a clock edge",
            )
        try:
            if process.procedureKind in _ALWAYS_COMB or process.body.kind is StatementKind.ImmediateAssertion:
                self._add_combinational(process.body, None, location)
            elif process.body.kind is StatementKind.ConcurrentAssertion and stops_in(process.body):
                PropertyChecker(ProcessState(self._table), self._compilation).check(process.body)
            elif not events or any(map(_is_unsynthesisable, events)):
                raise Unsupported(
                    "synthesis needs this block to start with @* or with a clock edge; start it so"
                )
            elif all(map(is_edge, events)):
                self._add_clocked(process.body.stmt, events, location)
            elif any(map(is_edge, events)):
                raise Unsupported(
                    "this block waits for both edges and levels, which cannot be synthesised; use edges"
                )
            else:
                self._add_combinational(process.body.stmt, events, location)
        except MissedEvents:
            self._refuse(process.body, _WAITS)
        except Unsupported as error:
            self._refuse(process.body, str(error))

    def add_continuous(self, node: Node, run: Callable[[Interpreter], object], delayed: bool = False) -> None:
        """Add a continuous assignment. `run` makes it, and `node` holds all that it names."""
        location = self._builder.attributes
        interpreter = self.interpreter()
        try:
            run(interpreter)
        except MissedEvents:
            self._refuse(node, _WAITS)
            return
        except Unsupported as error:
            self._refuse(node, str(error))
            return
        results = interpreter.state.results()
        self._builder.attributes = location
        if interpreter.has_called:
            results = self._check_sensitivity(results, *self._named_in(node), _NOT_AN_ARGUMENT)
        for variable, nets, bits in results:
            is_delayed = delayed or _has_delay(variable)
            self._table.drive(variable, nets, self._delayed(bits) if is_delayed else bits)

    def continuous_value(
        self, expression: Expression, width: int, delayed: bool = False, is_port: bool = False
    ) -> Bits:
        """The value of `expression`, as the right side of a continuous assignment, or at an input port."""
        location = self._builder.attributes
        interpreter = self.interpreter()
        try:
            bits = interpreter.evaluate(expression)
            if is_port:
                bits = interpreter.evaluate_for_yosys(expression, bits)
        except MissedEvents:
            return self._builder.refusal(width, _WAITS)
        except Unsupported as error:
            return self._builder.refusal(width, str(error))
        self._builder.attributes = location
        if interpreter.has_called:
            for result in interpreter.state.results():
                self._table.drive(*result)
            bits = self._guard_sensitivity(bits, *self._named_in(expression), _NOT_AN_ARGUMENT)
        return self._delayed(bits) if delayed else bits

    def _refuse(self, node: Node, message: str) -> None:
        self.interpreter().refuse(node, message)

    def _delayed(self, bits: Bits) -> Bits:
        """A copy that a simulator makes later in the time step, or after it. That matters only to a clock."""
        if len(bits) > 1:
            return bits
        copy = tuple(self._builder.nets(1))
        self._builder.add("$pos", {"DELAYED": "1"}, A=bits, Y=copy)
        return copy

    def _add_combinational(self, body: Statement, events: list[Any] | None, location: Attributes) -> None:
        """Add a combinational block and check its sensitivity. `events` is None for `always_comb`."""
        interpreter = self.interpreter()
        is_implicit = events is not None and events[0].kind is TimingControlKind.ImplicitEvent
        triggers = [body] if is_implicit else [each.expr for each in events or ()]
        interpreter.state.is_triggered = partial(self._has_started, body, triggers)
        interpreter.execute(body)
        self._builder.attributes = location
        if interpreter.suspended:
            raise MissedEvents
        state = interpreter.state
        results = state.results()
        if events is None:
            # Its sensitivity list leaves out whatever it assigns.
            written = {net for _, nets, _ in results for net in nets}
            results = self._check_reads(results, written.__contains__)
            if interpreter.has_called:
                listed = self._named_in(*with_subroutines(body, tasks=False))
                results = self._check_sensitivity(results, *listed, _NOT_AN_ARGUMENT)
        else:
            results = self._check_reads(results, state.is_blocking)
            if self._never_starts(body, triggers, results):
                raise Unsupported(
                    "this block waits for no signal that changes, so a simulator never runs it; "
                    "use assign or always_comb"
                )
            if not is_implicit:
                results = self._check_sensitivity(results, *self._listed(events), _NOT_LISTED)
            elif interpreter.has_called:
                results = self._check_sensitivity(results, *self._named_in(body), _NOT_AN_ARGUMENT)
            results = self._unknown_until_started(results, self._trigger_variables(body, triggers))
        for variable, nets, bits in results:
            self._table.drive(variable, nets, bits if state.is_blocking(nets[0]) else self._delayed(bits))

    def _trigger_variables(self, body: Statement, triggers: list[Node]) -> set[Variable]:
        """The variables of `_trigger_symbols`, or none if one of them is a memory or a constant."""
        symbols = _trigger_symbols(body, triggers)
        variables = {self._table.static[each] for each in symbols if each in self._table.static}
        return variables if all(each.nets for each in variables) else set()

    def _has_started(self, body: Statement, triggers: list[Node]) -> Bit:
        """Whether a simulator has run the block yet. It first does once a signal in its list has left x."""
        nets = sorted(net for each in self._trigger_variables(body, triggers) for net in each.nets)
        return self._builder.not_(self._builder.was_never_known(tuple(nets)))

    def _unknown_until_started(self, results: list[_Result], triggers: set[Variable]) -> list[_Result]:
        """Make the results x in a simulator until one of the `triggers` has left x.

        This is done only if each word depends on all of those, so that it adds no loop.
        """
        guarded = []
        for variable, nets, bits in results:
            leaves = [
                net for net in self._builder.support(bits)[0] if self._table.owner(int(net)) in triggers
            ]
            if not triggers or {self._table.owner(int(net)) for net in leaves} != triggers:
                return results
            is_waiting = self._builder.was_never_known(tuple(sorted(leaves)))
            guarded.append((variable, nets, self._builder.mux(is_waiting, undefined(len(bits)), bits)))
        return guarded

    def _never_starts(self, body: Statement, triggers: list[Node], results: list[_Result]) -> bool:
        """Whether no signal named in `triggers` can ever start the block."""
        if any(text_of(bits) is None for _, _, bits in results):
            return False
        for symbol in _trigger_symbols(body, triggers):
            variable = self._table.static.get(symbol)
            is_declared_constant = variable and variable.is_constant and symbol.initializer is not None
            # Only in SystemVerilog does a declaration's initial value come before every block.
            if not is_declared_constant or self._compilation.is_verilog(symbol.location):
                return False
        return True

    def _check_reads(self, results: list[_Result], is_own: Callable[[Bit], bool]) -> list[_Result]:
        """Refuse the words that depend on a value which the block's own last run left."""
        leaves, _ = self._builder.support(concatenate(bits for _, _, bits in results))
        if not any(map(is_own, leaves)):
            return results
        checked = []
        for variable, nets, bits in results:
            stale = sorted(filter(is_own, self._builder.support(bits)[0]))
            if stale:
                message = (
                    f"this block reads {self._name_of(stale[0])} before its assignment takes effect, "
                    "which is a combinational loop or an old value in a simulator; assign it first, with ="
                )
                bits = self._builder.refusal(len(bits), message)
            checked.append((variable, nets, bits))
        return checked

    def _listed(self, events: list[Any]) -> tuple[set[Bit], set[str]]:
        """The nets and memories of a sensitivity list."""
        interpreter = self.interpreter()
        nets: set[Bit] = set()
        memories: set[str] = set()
        for event in events:
            bits = interpreter.evaluate(event.expr)
            nets.update(bits)
            if event.expr.kind is ExpressionKind.NamedValue:
                memories.add(interpreter.variable(event.expr.symbol).name)
        return nets, memories

    def _named_in(self, *nodes: Node) -> tuple[set[Bit], set[str]]:
        """The nets and memories of an implicit sensitivity list."""
        symbols = {symbol for node in nodes for symbol in signals_in(node)}
        variables = [self._table.static[each] for each in symbols if each in self._table.static]
        return {net for each in variables for net in each.nets}, {each.name for each in variables}

    def _check_sensitivity(
        self, results: list[_Result], nets: set[Bit], memories: set[str], message: str
    ) -> list[_Result]:
        """Guard the words that depend on something outside the list of `nets` and `memories`."""
        every_bit = concatenate(bits for _, _, bits in results)
        if not any(self._unlisted(every_bit, nets, memories)):
            return results
        return [
            (variable, own, self._guard_sensitivity(bits, nets, memories, message))
            for variable, own, bits in results
        ]

    def _guard_sensitivity(self, bits: Bits, nets: set[Bit], memories: set[str], message: str) -> Bits:
        """Return `bits`, guarded so that they are a refusal unless all that the list lacks is constant.

        Only the whole design shows which signals are constant.
        """
        unlisted_nets, unlisted_memories = self._unlisted(bits, nets, memories)
        if unlisted_memories:
            return self._builder.refusal(len(bits), message.format(unlisted_memories[0]))
        names = list(dict.fromkeys(map(self._name_of, unlisted_nets)))
        return self._builder.guard(bits, tuple(unlisted_nets), message.format(", ".join(names[:4])))

    def _unlisted(self, bits: Bits, nets: set[Bit], memories: set[str]) -> tuple[list[Bit], list[str]]:
        leaves, read = self._builder.support(bits, listed=nets)
        return sorted(leaves), sorted(name for name in read - memories if not name.startswith(ROM_PREFIX))

    def _name_of(self, net: Bit) -> str:
        return self._table.owner(int(net)).name

    def _add_clocked(self, body: Statement, events: list[Any], location: Attributes) -> None:
        """Execute the block with every reset inactive, and again with each one active, and add registers."""
        clock, resets = _clock_and_resets(body, events)
        interpreter = self.interpreter()
        clock_bit = interpreter.evaluate(clock.expr)[0]
        rising = clock.edge is EdgeKind.PosEdge
        inactive: dict[Bit, Bit] = {}
        for event in resets:
            inactive[interpreter.evaluate(event.expr)[0]] = "0" if event.edge is EdgeKind.PosEdge else "1"
        run = partial(self._run_clocked, body, clock_bit if rising else self._builder.not_(clock_bit))
        state = run(inactive)
        loads = self._reset_values(run, inactive, location)
        self._clocked_count += 1
        self._builder.attributes = Attributes(location, process=self._clocked_count)
        active = tuple(self._builder.not_(net) if level == "1" else net for net, level in inactive.items())
        in_reset = self._builder.holds(self._builder.any(active))
        next_values = state.final_values()
        for variable, nets in state.words(next_values.keys() | loads.keys()):
            parameters = {"CLK_POLARITY": str(int(rising)), "ALOAD_POLARITY": "1"}
            if any(map(state.is_blocking, nets)):
                parameters["BLOCKING"] = variable.name
            if not variable.symbol.type.isFourState:
                parameters["TWO_STATE"] = "1"
            reset = tuple(net for net in nets if net in loads)
            if reset:
                load = tuple(loads[net] for net in reset)
                load = self._builder.guard(load, load, _RESET_TO_SIGNAL.format(variable.name))
                data = tuple(next_values.get(net, net) for net in reset)
                ports = {"CLK": (clock_bit,), "ALOAD": (in_reset,), "AD": load, "D": data}
                self._add_register("$aldff", parameters, variable, reset, ports)
            held = tuple(net for net in nets if net not in loads)
            if held:
                data = self._builder.mux(in_reset, held, tuple(next_values[net] for net in held))
                self._add_register("$dff", parameters, variable, held, {"CLK": (clock_bit,), "D": data})
        running = self._builder.not_(in_reset)
        for port in state.ports:
            enables = self._builder.bitwise("$and", port.enables, (running,) * len(port.enables))
            attributes = Attributes(port.attributes, process=self._clocked_count)
            self._ports.append((port._replace(enables=enables, attributes=attributes), clock_bit, rising))
        for bits, assigned, attributes in state.late_reads:
            self._builder.module.late_reads.append(LateRead(list(bits), list(assigned), attributes))

    def _add_register(
        self, kind: str, parameters: dict[str, str], variable: Variable, nets: Bits, ports: dict[str, Bits]
    ) -> None:
        output = tuple(self._builder.nets(len(nets)))
        self._builder.add(kind, parameters, **ports, Q=output)
        self._table.drive(variable, nets, output)
        self._table.registers.update(nets)

    def _run_clocked(self, body: Statement, clock: Bit, levels: dict[Bit, Bit]) -> ClockedState:
        """Execute a clocked block once, with its asynchronous resets held at these `levels`."""
        state = ClockedState(self._table, levels, loop_variables(body))
        state.clock = (clock,)
        self.interpreter(state).execute(body)
        return state

    def _reset_values(
        self, run: Callable[[dict[Bit, Bit]], ClockedState], inactive: dict[Bit, Bit], location: Attributes
    ) -> dict[int, Bit]:
        """What the block assigns to each net while an asynchronous reset is active."""
        outcomes = []
        for net, level in inactive.items():
            state = run(inactive | {net: "1" if level == "0" else "0"})
            self._builder.attributes = location
            if state.ports:
                raise Unsupported(
                    f"the memory {state.ports[0].memory.name} is written in an asynchronous reset; "
                    "move that out"
                )
            outcomes.append({own: bit for own, bit in state.final_values().items() if own != bit})
        if any(each != outcomes[0] for each in outcomes):
            raise Unsupported(
                "this block has two asynchronous controls with different values, "
                "and a simulator misses the end of one while the other is active; keep one"
            )
        return outcomes[0] if outcomes else {}

    def finish(self) -> None:
        """Add the memories' write ports in order. A word that two processes write at once is undefined."""
        ports = list(self._ports)
        if self._clocked_count > 1:
            for (first, clock, rising), (second, _, _) in combinations(self._ports, 2):
                collision = self._collision(first, second)
                if collision:
                    ports.append((collision, clock, rising))
        for index, (port, clock, rising) in enumerate(ports):
            self._builder.attributes = port.attributes
            parameters = {
                "MEMID": f"\\{self._table.memory_name(port.memory)}",
                "PORTID": f"{index + 1:b}",
                "CLK_POLARITY": str(int(rising)),
            }
            self._builder.add(
                "$memwr_v2", parameters, CLK=(clock,), ADDR=port.address, DATA=port.data, EN=port.enables
            )

    def _collision(self, first: WritePort, second: WritePort) -> WritePort | None:
        """Return a port that writes x wherever the ports of two processes write at once, if they can."""
        if first.memory is not second.memory or first.attributes.process == second.attributes.process:
            return None
        self._builder.attributes = second.attributes
        size = max(len(first.address), len(second.address))
        same = self._builder.equal(resize(first.address, size), resize(second.address, size))
        both = zip(first.enables, second.enables, strict=True)
        enables = tuple(self._builder.all((same, x, y)) for x, y in both)
        if set(enables) == {"0"}:
            return None
        self._compilation.note_undefined(second.attributes, "two blocks can write this word at once")
        return second._replace(data=undefined(len(enables)), enables=enables)


def _trigger_symbols(body: Statement, triggers: list[Node]) -> set[Symbol]:
    """The signals in a block's sensitivity list, apart from those that its `body` assigns."""
    symbols = {symbol for node in triggers for symbol in signals_in(node) if not is_local(symbol)}
    return symbols - {write.symbol for write in writes_in(body)}


def _never_waits(process: Symbol) -> bool:
    assertions = StatementKind.ImmediateAssertion, StatementKind.ConcurrentAssertion
    if process.procedureKind is not ProceduralBlockKind.Always or events_of(process):
        return False
    kinds = *assertions, StatementKind.Wait, TimingControlKind.Delay, TimingControlKind.SignalEvent
    return not any(find(body, StatementKind.Timed, *kinds) for body in with_subroutines(process.body))


def _has_delay(variable: Variable) -> bool:
    return variable.symbol.kind is SymbolKind.Net and variable.symbol.delay is not None


def _conflicts(declared: bytes, before: bytes, after: bytearray) -> bool:
    """Whether a block has changed a digit that an earlier block had set."""
    first, old, new = (np.frombuffer(bytes(digits), np.uint8) for digits in (declared, before, after))
    return bool(((old != first) & (old != new)).any())


def _is_unsynthesisable(event: Any) -> bool:
    if event.kind is TimingControlKind.SignalEvent:
        return event.iffCondition is not None or event.edge is EdgeKind.BothEdges
    return event.kind is not TimingControlKind.ImplicitEvent


def _clock_and_resets(body: Statement, events: list[Any]) -> tuple[Any, list[Any]]:
    """Of several edges, the clock is the one that no `if` or `?:` tests."""
    if len(events) == 1:
        return events[0], []
    choices = find(body, StatementKind.Conditional, ExpressionKind.ConditionalOp)
    tests = [signals_in(condition.expr) for each in choices for condition in each.conditions]
    tested = set[Symbol]().union(*tests)
    clocks = [event for event in events if tested.isdisjoint(signals_in(event.expr))]
    if len(clocks) != 1:
        raise Unsupported(
            "synthesis cannot tell this block's clock from its asynchronous reset; "
            "test each edge but the clock's in an if at its start"
        )
    edges = {symbol for event in events for symbol in signals_in(event.expr)}
    first = next(each for each in tests if each & edges)
    others = sorted(symbol.name for symbol in first - edges)
    if others:
        raise Unsupported(
            f"this block tests {others[0]} together with its asynchronous reset, so synthesis refuses it or "
            "makes it asynchronous too; test it in an else if"
        )
    return clocks[0], [event for event in events if event is not clocks[0]]


class PropertyChecker(Interpreter):
    """Executes a concurrent assertion whose failure can end a simulation.

    The property may be a condition, or one that implies another. Any other form is `Unsupported`.
    """

    def check(self, assertion: Statement) -> None:
        """Run the assertion's `else` action in each cycle in which it fails."""
        builder = self.builder
        spec = _unnamed(assertion.propertySpec)
        is_check = assertion.assertionKind in (AssertionKind.Assert, AssertionKind.Assume)
        stops_on_pass = assertion.ifTrue is not None and stops_in(assertion.ifTrue)
        if not is_check or stops_on_pass or writes_in(assertion) or not _is_on_rising_edge(spec):
            raise Unsupported(IN_ASSERTION)
        self.state.clock = self.evaluate(spec.clocking.expr)[:1]
        spec = _unnamed(spec.expr)
        enabled: Bit = "1"
        if spec.kind is AssertionExprKind.DisableIff:
            enabled = builder.not_(builder.holds(self.condition(spec.condition)))
            spec = _unnamed(spec.expr)
        elif find_syntax(self.compilation.syntax, SyntaxKind.DefaultDisableDeclaration):
            raise Unsupported(IN_ASSERTION)
        started = enabled
        if spec.kind is AssertionExprKind.Binary and spec.op in _IMPLICATIONS:
            started = builder.all((enabled, self._holds(spec.left)))
            if spec.op is BinaryAssertionOperator.NonOverlappedImplication:
                started = builder.holds(*self._past((started,)))
            spec = spec.right
        fails = builder.all((enabled, started, builder.not_(self._holds(spec))))
        self.state.is_triggered = lambda: fails
        self.execute(assertion.ifFalse)

    def _holds(self, spec: Any) -> Bit:
        spec = _unnamed(spec)
        if spec.kind is not AssertionExprKind.Simple or spec.repetition is not None:
            raise Unsupported(IN_ASSERTION)
        return self.builder.holds(self.condition(spec.expr))

    def _past(self, bits: Bits) -> Bits:
        earlier = tuple(self.builder.nets(len(bits)))
        self.builder.add("$dff", {"CLK_POLARITY": "1"}, CLK=self.state.clock, D=bits, Q=earlier)
        return earlier

    def evaluate_by_slang(self, expression: Expression) -> Bits:
        """Evaluate a sampled value function, such as `$past`, and hand anything else to slang."""
        is_unary = expression.kind is ExpressionKind.Call and len(expression.arguments) == 1
        name = expression.subroutineName if is_unary else ""
        if name not in ("$past", "$stable", "$changed", "$rose", "$fell"):
            return super().evaluate_by_slang(expression)
        builder = self.builder
        now = self.evaluate(expression.arguments[0])
        before = self._past(now)
        if name == "$past":
            return before
        if name in ("$stable", "$changed"):
            is_stable = operators.identical(builder, now, before)
            return (is_stable if name == "$stable" else builder.not_(is_stable),)
        levels = now[0], before[0]
        is_there, was_there = builder.two_state(levels if name == "$rose" else builder.invert(levels))
        return (builder.all((is_there, builder.not_(was_there))),)


def _is_on_rising_edge(spec: Any) -> bool:
    if spec.kind is not AssertionExprKind.Clocking or not is_edge(spec.clocking):
        return False
    return spec.clocking.edge is EdgeKind.PosEdge and spec.clocking.iffCondition is None


def _unnamed(spec: Any) -> Any:
    """The body of a named property or sequence, or else `spec` itself."""
    while (
        spec.kind is AssertionExprKind.Simple
        and spec.repetition is None
        and spec.expr.kind is ExpressionKind.AssertionInstance
        and not spec.expr.isRecursiveProperty
    ):
        spec = spec.expr.body
    return spec
