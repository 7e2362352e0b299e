"""Symbolic execution of statements: loops are unrolled, calls inlined, and branches become multiplexers.

A jump, such as `break` or `return`, sets a flag, and the statements after it are a branch on that flag.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count, product
from typing import Any

from pyslang.ast import (
    ArgumentDirection,
    CaseStatementCondition,
    ExpressionKind,
    StatementBlockKind,
    StatementKind,
    TimingControlKind,
    UniquePriorityCheck,
    VariableLifetime,
)

from hwnn.limits import MAX_CALL_DEPTH, MAX_ITERATIONS, MAX_UNROLLED_ITERATIONS
from hwnn.verify.reader import operators
from hwnn.verify.reader.cells import MIN_ROM_WORDS, Bit, Bits, Unsupported, constant, resize, value_of
from hwnn.verify.reader.compilation import Compilation
from hwnn.verify.reader.constants import indices_of, string_of
from hwnn.verify.reader.expressions import Evaluator, sole_condition
from hwnn.verify.reader.queries import (
    NAMES,
    STOPS,
    Expression,
    Node,
    Statement,
    Symbol,
    find,
    is_local,
    literal_assignment,
    named_symbol,
    signals_in,
    stops_in,
    writes_in,
)
from hwnn.verify.reader.states import Changes, ClockedState, InitialState, ProcessState, TruthTables
from hwnn.verify.reader.variables import Variable, load_memory

_EXITS = StatementKind.Return, StatementKind.Break, StatementKind.Continue, StatementKind.Disable
_WILDCARDS = {CaseStatementCondition.WildcardXOrZ: "xz", CaseStatementCondition.WildcardJustZ: "z"}
_PRAGMA = re.compile(rb"\b(?:synopsys|synthesis|pragma)\b.*")
_PARALLEL_CHECKS = UniquePriorityCheck.Unique, UniquePriorityCheck.Unique0
_FULL_CHECKS = UniquePriorityCheck.Unique, UniquePriorityCheck.Priority
# A loop's counter is watched for wrapping round through this many values.
_MAX_COUNTER_VALUES = 2**12
IN_ASSERTION = "an assertion assigns this, and synthesis ignores assertions; assign it outside"
# Returns a branch's condition. Its argument returns the bit that tells whether all earlier tests failed.
_BranchTest = Callable[[Callable[[], Bit]], Bit]


class MissedEvents(Exception):
    """A process waits in its body, so a simulator misses some of the events that start it."""


class Interpreter(Evaluator):
    """Executes the statements of one process, or one initialiser, on its `state`.

    Where a statement raises `Unsupported`, each variable that it assigns becomes a refusal, and execution
    goes on. So code that only checks or prints does no harm, whatever it uses. `has_called` tells whether
    a function or task has been called, which may read signals that are missing from a sensitivity list.
    """

    def __init__(self, state: ProcessState, compilation: Compilation) -> None:
        super().__init__(state, compilation.top)
        self.compilation = compilation
        if not compilation.tool.synthesises:  # A simulator's $random is known, whatever its value.
            self.random_digit = "0"
        self.has_called = False
        # The blocks, loops and subroutine that a jump can leave, each with a flag that is set once it has.
        self._frames: list[tuple[object, Variable]] = []
        self._subroutines: list[Symbol] = []

    def initialise(self, variable: Variable, initialiser: Expression) -> None:
        interpreter = Interpreter(InitialState(self.table), self.compilation)
        current = self.builder.attributes
        self.builder.attributes = self.compilation.attributes(initialiser.sourceRange.start)
        try:
            interpreter.state.write(variable, 0, interpreter.evaluate(initialiser), blocking=True)
        except Unsupported as error:
            self.table.refuse(variable, str(error))
        self.builder.attributes = current

    def note_undefined(self, cause: str) -> None:
        self.compilation.note_undefined(self.builder.attributes, cause)

    def execute(self, statement: Statement) -> None:
        """Execute one statement."""
        location = self.compilation.attributes(statement.sourceRange.start)
        self.builder.attributes = location
        try:
            _EXECUTORS.get(statement.kind, Interpreter._unsupported)(self, statement)
        except Unsupported as error:
            if self._frames and find(statement, *_EXITS):
                raise
            self.refuse(statement, str(error))

    def refuse(self, node: Node, message: str) -> None:
        """Make a refusal of each variable that `node` assigns, and of whether it ends a simulation."""
        for name in stops_in(node)[:1]:
            reason = f"hwnn cannot tell whether {name} ends the simulation here; use $error in its place"
            self.state.add_stop(name, *self.builder.refusal(1, reason))
        self._refuse_writes(node, message)

    def _refuse_writes(self, node: Node, message: str) -> None:
        for symbol in dict.fromkeys(write.symbol for write in writes_in(node)):
            if symbol in self.locals or not is_local(symbol):
                try:
                    variable = self.variable(symbol)
                except Unsupported:  # Nor can anything read a variable of its type.
                    continue
                self.state.refuse(variable, message)

    def _unsupported(self, statement: Statement) -> None:
        if statement.kind is StatementKind.Invalid:
            raise self.compilation.invalid_source()
        if statement.kind in (StatementKind.ProceduralAssign, StatementKind.ProceduralDeassign):
            raise Unsupported("synthesis ignores force, and assign within a block; use a plain assignment")
        if statement.kind is StatementKind.ConcurrentAssertion:
            raise Unsupported(IN_ASSERTION)
        if statement.kind is not StatementKind.EventTrigger:
            self._wait(is_delay=False)
        raise Unsupported("this statement cannot be synthesised; write it another way")

    def _assertion(self, assertion: Statement) -> None:
        """Execute an immediate assertion's actions, but only if one can end a simulation."""
        if stops_in(assertion):
            passing = partial(self._test, assertion.cond), assertion.ifTrue
            self._choose([passing], assertion.ifFalse, parallel=False, full=False)
        self._refuse_writes(assertion, IN_ASSERTION)

    def _timed(self, statement: Statement) -> None:
        timing = statement.timing
        is_delay = timing.kind is TimingControlKind.Delay
        # High-level synthesis tools write each initial value after a #0.
        is_at_start = (
            is_delay and isinstance(self.state, InitialState) and value_of(self.evaluate(timing.expr)) == 0
        )
        if not is_at_start:
            self._wait(is_delay)
        self.execute(statement.stmt)

    def _wait(self, is_delay: bool) -> None:
        """Pass a delay or a wait. A delay in a clocked process is taken to be shorter than a cycle."""
        self.suspended = True
        if not (isinstance(self.state, InitialState) or (is_delay and isinstance(self.state, ClockedState))):
            raise MissedEvents

    def _expression(self, statement: Statement) -> None:
        expression = statement.expr
        while expression.kind is ExpressionKind.Conversion:  # A cast to void.
            expression = expression.operand
        if expression.kind is not ExpressionKind.Call or not expression.isSystemCall:
            self.evaluate(expression)
            return
        name = expression.subroutineName
        if name in ("$readmemh", "$readmemb"):
            self._read_memory(expression)
        elif name in STOPS and not isinstance(self.state, InitialState):
            self.state.add_stop(name)
        elif name in STOPS:
            remedy = (
                "check the parameters" if name == "$fatal" else "give the design alone, with no test bench"
            )
            raise self.compilation.error(statement.sourceRange.start, f"{name} ends the run; {remedy}")
        else:
            raise Unsupported(f"synthesis ignores {name}, and what it assigns; use a plain assignment")

    def _read_memory(self, call: Expression) -> None:
        name, target, *bounds = call.arguments
        if not isinstance(self.state, InitialState) or self.suspended:
            raise Unsupported(
                f"synthesis runs {call.subroutineName} only at the start; move it to an initial block"
            )
        if target.left.kind not in NAMES:
            raise Unsupported(f"{call.subroutineName} fills part of an array here; give it a whole array")
        addresses = [value_of(self.evaluate(each), each.type.isSigned) for each in bounds]
        path, data = self.compilation.read_data(string_of(self.evaluate(name)), call.sourceRange.start)
        memory = self.variable(named_symbol(target.left))
        load_memory(memory, path, data, 16 if call.subroutineName == "$readmemh" else 2, addresses)

    def _declaration(self, statement: Statement) -> None:
        symbol = statement.symbol
        if symbol.lifetime is VariableLifetime.Automatic:
            self._declare(symbol)
            if symbol.initializer is not None:
                self.state.write(self.locals[symbol], 0, self.evaluate(symbol.initializer), blocking=True)
        elif self._subroutines and symbol in self.compilation.assigned_in(self._subroutines[-1]):
            self._declare(symbol)

    def _declare(self, symbol: Symbol) -> Variable:
        if symbol in self.locals:
            self.state.forget(self.locals[symbol])
        variable = self.table.declare_local(symbol)
        self.locals[symbol] = variable
        variable.keeps_value = symbol.lifetime is VariableLifetime.Static
        start = "x" if variable.keeps_value or symbol.type.isFourState else "0"
        self.state.write(variable, 0, (start,) * variable.width, blocking=True)
        return variable

    def call(self, call: Expression) -> Bits:
        """Inline a function or task. Arguments are copied in and out, and it has its own locals."""
        subroutine = call.subroutine
        is_foreign = subroutine.syntax is None or subroutine.syntax.kind.name == "DPIImport"
        if is_foreign or call.thisClass is not None:
            raise Unsupported(
                f"{subroutine.name} is not a plain function or task, so it cannot be synthesised"
            )
        if len(self._subroutines) >= MAX_CALL_DEPTH:
            raise self.compilation.error(
                call.sourceRange.start,
                f"calls of {subroutine.name} nest over "
                f"{MAX_CALL_DEPTH} deep; let a constant end the recursion",
            )
        if subroutine.defaultLifetime is VariableLifetime.Static and subroutine in self._subroutines:
            raise Unsupported(
                f"{subroutine.name} calls itself, and in a simulator all its calls share their variables; "
                "declare it automatic"
            )
        self.has_called = True
        arguments = list(zip(subroutine.arguments, call.arguments, strict=True))
        given = [self._argument(formal, actual) for formal, actual in arguments]
        caller_locals = self.locals
        caller_frames = self._frames
        location = self.builder.attributes
        self.locals = {}
        self._frames = []
        self._subroutines.append(subroutine)
        try:
            for (formal, _), bits in zip(arguments, given, strict=True):
                variable = self._declare(formal)
                if bits is not None:
                    variable.keeps_value = False
                    self.state.write(variable, 0, resize(bits, variable.width), blocking=True)
            has_result = subroutine.returnValVar is not None and not subroutine.returnType.isVoid
            result = self._declare(subroutine.returnValVar) if has_result else None
            with self._frame(subroutine):
                self.execute(subroutine.body)
            outputs = [
                self.state.read(self.locals[formal], 0, self.locals[formal].width) for formal, _ in arguments
            ]
            value = self.state.read(result, 0, result.width) if result else ()
        finally:
            for variable in self.locals.values():
                self.state.forget(variable)
            self._subroutines.pop()
            self.locals = caller_locals
            self._frames = caller_frames
        self.builder.attributes = location
        for (formal, actual), bits in zip(arguments, outputs, strict=True):
            is_reference = formal.direction is ArgumentDirection.Ref
            if actual.kind is ExpressionKind.Assignment and actual.isLValueArg:
                self.assign_output(actual, bits)
            elif is_reference and formal in self.compilation.assigned_in(subroutine):
                self.assign(actual, bits)
        return value

    def _argument(self, formal: Symbol, actual: Expression) -> Bits | None:
        """The value that goes in, if any."""
        if formal.direction is ArgumentDirection.Out:
            return None
        if formal.direction is ArgumentDirection.InOut:
            return resize(self.evaluate(actual.left), formal.type.bitstreamWidth, actual.left.type.isSigned)
        return self.evaluate(actual)

    @contextmanager
    def _frame(self, target: object) -> Iterator[None]:
        """Let a jump leave `target`: a named block, a subroutine, or the kind of a loop's jump."""
        flag = self.table.declare_flag()
        self.state.write(flag, 0, ("0",), blocking=True)
        self._frames.append((target, flag))
        try:
            yield
        finally:
            self._frames.pop()
            self.state.forget(flag)

    def _jump(self, statement: Statement) -> None:
        target: object = statement.kind
        if statement.kind is StatementKind.Return:
            target = self._subroutines[-1]
            if statement.expr is not None:
                result = self.locals[self._subroutines[-1].returnValVar]
                self.state.write(result, 0, self.evaluate(statement.expr), blocking=True)
        elif statement.kind is StatementKind.Disable:
            target = statement.target.symbol
        if all(each is not target for each, _ in self._frames):
            raise self.compilation.error(
                statement.sourceRange.start,
                "this disables a block that it is not in, which cannot be synthesised; remove it",
            )
        for each, flag in reversed(self._frames):
            self.state.write(flag, 0, ("1",), blocking=True)
            if each is target:
                break

    def _run_in_order(self, steps: Iterable[Callable[[], None]]) -> None:
        """Run each step under the path condition that no earlier step has jumped out."""
        jumps: list[Bit] = []
        try:
            for step in steps:
                step()
                (jumped,) = self.state.read(self._frames[-1][1], 0, 1) if self._frames else ("0",)
                if jumped == "1":
                    break
                if jumped != "0":
                    self.state.begin_branch(partial(self.builder.not_, jumped))
                    jumps.append(jumped)
                    for _, flag in self._frames:
                        self.state.write(flag, 0, ("0",), blocking=True)
        finally:
            for jumped in reversed(jumps):
                self.state.merge([jumped], [{}, self.state.end_branch()])

    def _list(self, statement: Statement) -> None:
        is_initial = isinstance(self.state, InitialState)
        execute = self._fill_or_execute if is_initial else self.execute
        self._run_in_order(partial(execute, each) for each in statement.list)

    def _fill_or_execute(self, statement: Statement) -> None:
        """A short cut for `memory[address] = word` with two literals, of which a ROM can have millions."""
        found = None if self.suspended else literal_assignment(statement)
        if found:
            symbol, index, value = found
            memory = self.table.static.get(symbol)
            if memory and memory.fill(index, value):
                return
        self.execute(statement)

    def _block(self, block: Statement) -> None:
        if block.blockKind is not StatementBlockKind.Sequential:
            raise Unsupported("fork cannot be synthesised; use begin and end")
        if block.blockSymbol is None or not block.blockSymbol.name:
            self.execute(block.body)
            return
        with self._frame(block.blockSymbol):
            self.execute(block.body)

    def _loop(self, loop: Statement) -> None:
        if self.suspended and loop.kind is not StatementKind.ForLoop:
            raise Unsupported("this loop follows a delay or a wait, which synthesis ignores; remove it")
        location = self.builder.attributes
        has_continue = bool(find(loop.body, StatementKind.Continue))

        def run_body() -> None:
            if has_continue:
                with self._frame(StatementKind.Continue):
                    self.execute(loop.body)
            else:
                self.execute(loop.body)
            self.builder.attributes = location

        with self._frame(StatementKind.Break):
            self._run_in_order(run_body for _ in self._limited(loop))

    def _limited(self, loop: Statement) -> Iterator[None]:
        """The loop's iterations, within the limits. One in an `initial` block may be longer."""
        max_iterations = MAX_ITERATIONS if isinstance(self.state, InitialState) else MAX_UNROLLED_ITERATIONS
        for index, _ in enumerate(self._iterations(loop)):
            self.compilation.iterations += 1
            if index >= max_iterations or self.compilation.iterations > MAX_ITERATIONS:
                limit = (
                    f"{max_iterations:,} iterations"
                    if index >= max_iterations
                    else f"{MAX_ITERATIONS:,} iterations in all"
                )
                raise self.compilation.error(
                    loop.sourceRange.start, f"this loop passes the limit of {limit}; check that it ends"
                )
            yield None

    def _iterations(self, loop: Statement) -> Iterator[object]:
        """Execute a loop's header, and yield once before each iteration."""
        match loop.kind:
            case StatementKind.ForLoop:
                yield from self._for_iterations(loop)
            case StatementKind.ForeachLoop:
                yield from self._foreach_iterations(loop)
            case StatementKind.RepeatLoop:
                times = value_of(self.evaluate(loop.count), loop.count.type.isSigned)
                if times is None:
                    raise Unsupported(
                        "this loop's count is not constant, so it cannot be synthesised; bound it"
                    )
                yield from range(times)
            case StatementKind.ForeverLoop:
                if not find(loop.body, *_EXITS):
                    self._wait(is_delay=False)
                    raise Unsupported(
                        "this loop never ends, so it cannot be synthesised; use an always block"
                    )
                yield from count()
            case _:
                if loop.kind is StatementKind.DoWhileLoop:
                    yield None
                while self._continues(loop.cond):
                    yield None

    def _for_iterations(self, loop: Statement) -> Iterator[object]:
        for each in loop.initializers:
            self.evaluate(each)
        counters = {write.symbol for step in loop.steps for write in writes_in(step)}
        ends_on_counters = loop.stopExpr is not None and signals_in(loop.stopExpr) <= counters
        seen: set[tuple[Bits, ...]] = set()
        while loop.stopExpr is None or self._continues(loop.stopExpr):
            yield None
            values = tuple(self.evaluate(step) for step in loop.steps)
            if ends_on_counters and values in seen and not find(loop.body, *_EXITS):
                raise Unsupported("this loop never ends, as its counter wraps round; make the counter wider")
            if len(seen) < _MAX_COUNTER_VALUES:
                seen.add(values)

    def _foreach_iterations(self, loop: Statement) -> Iterator[object]:
        dimensions = [each for each in loop.loopDims if each.loopVar is not None]
        if any(each.range is None for each in dimensions):
            raise Unsupported("an array of changing size cannot be synthesised; give it a fixed size")
        counters = [self._declare(each.loopVar) for each in dimensions]
        for indices in product(*(indices_of(each.range) for each in dimensions)):
            for counter, index in zip(counters, indices, strict=True):
                self.state.write(counter, 0, constant(index, counter.width), blocking=True)
            yield None

    def _continues(self, condition: Expression) -> bool:
        bit = self.condition(condition)
        if bit not in ("0", "1"):
            raise Unsupported(
                "this loop's end depends on a signal, so it cannot be synthesised; loop to a constant, "
                "and test the signal inside"
            )
        return bit == "1"

    def _if(self, statement: Statement) -> None:
        check = statement.check
        branches: list[tuple[_BranchTest, Statement]] = []
        while statement is not None and statement.kind is StatementKind.Conditional:
            if branches and statement.check in (*_PARALLEL_CHECKS, *_FULL_CHECKS):
                break
            branches.append((partial(self._test, sole_condition(statement)), statement.ifTrue))
            statement = statement.ifFalse
        self._choose(branches, statement, check in _PARALLEL_CHECKS, check in _FULL_CHECKS)

    def _test(self, condition: Expression, is_reached: Callable[[], Bit]) -> Bit:
        self.builder.attributes = self.compilation.attributes(condition.sourceRange.start)
        return self.builder.holds(self.builder.any(self.evaluate_if(is_reached, condition)))

    def _case(self, case: Statement) -> None:
        selector = self.evaluate(case.expr)
        wildcards = _WILDCARDS.get(case.condition, "")
        if set(selector) == {"x"}:  # So that it picks a branch at random, as an undefined signal does.
            selector = self.builder.cell("$pos", len(selector), A=selector)

        def test(labels: list[Expression], is_reached: Callable[[], Bit]) -> Bit:
            found = []
            for label in labels:
                self.builder.attributes = self.compilation.attributes(label.sourceRange.start)
                if case.condition is CaseStatementCondition.Inside:
                    found.append(self.is_member(selector, case.expr.type.isSigned, label))
                else:
                    pattern = self.evaluate_if(is_reached, label)
                    found.append(operators.matches(self.builder, selector, pattern, wildcards, wildcards))
            matched = self.builder.any(tuple(found))
            if "x" in wildcards:  # In casex, an x in the selector matches too.
                return self.builder.not_(self.builder.holds(self.builder.not_(matched)))
            return self.builder.holds(matched)

        pragmas = self._pragmas(case)
        branches = [(partial(test, list(item.expressions)), item.stmt) for item in case.items]
        parallel = case.check in _PARALLEL_CHECKS or b"parallel_case" in pragmas
        full = case.check in _FULL_CHECKS or b"full_case" in pragmas
        self._choose(branches, case.defaultCase, parallel, full)

    def _pragmas(self, case: Statement) -> bytes:
        """The names of a case statement's attributes, and its comments for synthesis tools."""
        names = [
            each.name.encode() for each in self.compilation.attributes_of(case) if not each.value.isFalse()
        ]
        for trivia in case.syntax.items[0].getFirstToken().trivia:
            try:
                comment = trivia.getRawText().encode()
            except UnicodeDecodeError as error:
                comment = bytes(error.object)
            names += _PRAGMA.findall(comment)
        return b" ".join(names)

    def _choose(
        self,
        branches: Iterable[tuple[_BranchTest, Statement]],
        default: Statement,
        parallel: bool,
        full: bool,
    ) -> None:
        """Run the first branch whose test holds, or else the default.

        Synthesis may do anything where `parallel` tests overlap, or where `full` ones all fail, so the
        variables are undefined there.
        """
        conditions: list[Bit] = []
        bodies = []

        def is_chosen(index: int) -> Bit:
            none_earlier = self.builder.not_(self.builder.any(tuple(conditions[:index])))
            own = conditions[index : index + 1]  # The default, and a test that is still to be run, have none.
            return self.builder.all((none_earlier, *own))

        for test, body in branches:
            condition = test(partial(is_chosen, len(conditions)))
            if condition == "1" and not parallel:
                default = body
                break
            if condition != "0":
                conditions.append(condition)
                bodies.append(body)
        can_overlap = len(conditions) > 1 and not isinstance(self.state, InitialState)
        if conditions[:1] == ["1"] and not can_overlap:
            default = bodies[0]
            conditions = []
        if not conditions:
            if default is not None:
                self.execute(default)
            return
        location = self.builder.attributes
        is_simple = len(conditions) == 1 or (default is not None and len(conditions) < MIN_ROM_WORDS)
        tables = None if is_simple and not parallel else TruthTables.of(self.builder, conditions)
        changes: list[Changes] = [
            self._branch(partial(is_chosen, index), body) for index, body in enumerate([*bodies, default])
        ]
        self.builder.attributes = location
        if full and default is None and not (tables and tables.exhaustive):
            changes[-1] = None
            self.note_undefined("synthesis leaves this undefined if no branch is taken")
        if parallel and len(conditions) > 1 and not (tables and tables.exclusive):
            self.note_undefined("synthesis leaves this undefined if two branches overlap")
            if tables and tables.exhaustive:
                changes[-1] = changes[-2]
            self.state.merge([self._more_than_one(conditions), *conditions], [None, *changes])
        else:
            self.state.merge(conditions, changes, tables)

    def _branch(self, condition: Callable[[], Bit], body: Statement) -> dict[int, Bit]:
        """Execute `body` on the path where `condition` holds, undo it, and return what it assigned."""
        self.state.begin_branch(condition)
        try:
            if body is not None:
                self.execute(body)
        finally:
            changes = self.state.end_branch()
        return changes

    def _more_than_one(self, conditions: list[Bit]) -> Bit:
        one: Bit = "0"
        more: Bit = "0"
        for condition in conditions:
            more = self.builder.any((more, self.builder.all((one, condition))))
            one = self.builder.any((one, condition))
        return more


_EXECUTORS: dict[StatementKind, Callable[[Interpreter, Any], None]] = {
    StatementKind.Empty: lambda _, __: None,
    StatementKind.List: Interpreter._list,
    StatementKind.Block: Interpreter._block,
    StatementKind.ExpressionStatement: Interpreter._expression,
    StatementKind.VariableDeclaration: Interpreter._declaration,
    StatementKind.Conditional: Interpreter._if,
    StatementKind.Case: Interpreter._case,
    StatementKind.ImmediateAssertion: Interpreter._assertion,
    StatementKind.Timed: Interpreter._timed,
    **dict.fromkeys(_EXITS, Interpreter._jump),
    **{kind: Interpreter._loop for kind in StatementKind if kind.name.endswith("Loop")},
}
