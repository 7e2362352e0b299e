"""Static queries on slang's abstract syntax tree: which variables a piece of it names and assigns.

They are answered without executing anything, so they cover every branch, and code that cannot be executed.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pyslang.ast import (
    ArgumentDirection,
    EdgeKind,
    ExpressionKind,
    StatementKind,
    SubroutineKind,
    SymbolKind,
    TimingControlKind,
    UnaryOperator,
    VariableFlags,
    VariableLifetime,
)
from pyslang.syntax import SyntaxKind

# Nodes of slang's tree, which has no usable type stubs.
Node = Any
Symbol = Any
Expression = Any
Statement = Any

NAMES = ExpressionKind.NamedValue, ExpressionKind.HierarchicalValue
SELECTS = ExpressionKind.ElementSelect, ExpressionKind.RangeSelect, ExpressionKind.MemberAccess
_EDGES = EdgeKind.PosEdge, EdgeKind.NegEdge, EdgeKind.BothEdges
CONSTANTS = SymbolKind.Parameter, SymbolKind.EnumValue, SymbolKind.Specparam
# Built-in functions and methods that change their first argument in place.
_CHANGE_FIRST_ARGUMENT = "reverse", "sort", "rsort", "shuffle", "putc", "randomize", "$random", "$urandom"
# The system tasks that end a simulation. After $error, it goes on.
STOPS = "$finish", "$stop", "$fatal", "$exit"
INCREMENTS = {
    UnaryOperator.Preincrement: 1,
    UnaryOperator.Postincrement: 1,
    UnaryOperator.Predecrement: -1,
    UnaryOperator.Postdecrement: -1,
}


class Write(NamedTuple):
    """An assignment to `target`, which is `symbol` or a part of it."""

    symbol: Symbol
    target: Expression
    blocking: bool


def named_symbol(expression: Expression) -> Symbol:
    """What a name refers to. A modport's port stands for the interface's own signal."""
    symbol = expression.symbol
    if symbol.kind is SymbolKind.ModportPort and symbol.internalSymbol is not None:
        return symbol.internalSymbol
    return symbol


def find(node: Node, *kinds: Any) -> list[Any]:
    """The nodes of these kinds within `node`."""
    found: list[Any] = []
    declarations: list[Statement] = []
    actions = dict.fromkeys(kinds, found.append)
    node.visit(lookup_table=actions | {StatementKind.VariableDeclaration: declarations.append})
    for each in declarations:  # slang does not visit their initialisers.
        if each.symbol.initializer is not None:
            each.symbol.initializer.visit(lookup_table=actions)
    return found


def find_syntax(syntax: Any, *kinds: SyntaxKind) -> list[Any]:
    """The nodes of these kinds within a piece of the syntax tree."""
    found: list[Any] = []
    syntax.visit(lookup_table=dict.fromkeys(kinds, found.append))
    return found


def signals_in(node: Node) -> set[Symbol]:
    """The variables and nets that `node` names, apart from those within the subroutines that it calls."""
    symbols = map(named_symbol, find(node, *NAMES))
    return {symbol for symbol in symbols if symbol.kind not in CONSTANTS}


def with_subroutines(node: Node, tasks: bool = True) -> list[Node]:
    """`node`, and the body of each function, and with `tasks` each task, that it calls, directly or not."""
    bodies = [node]
    seen = set()
    for body in bodies:
        for call in find(body, ExpressionKind.Call):
            if call.isSystemCall or call.subroutine in seen:
                continue
            if tasks or call.subroutineKind is SubroutineKind.Function:
                seen.add(call.subroutine)
                bodies.append(call.subroutine.body)
    return bodies


def stops_in(node: Node) -> list[str]:
    """Those of `STOPS` that `node` and its subroutines call."""
    calls = (call for body in with_subroutines(node) for call in find(body, ExpressionKind.Call))
    return [call.subroutineName for call in calls if call.subroutineName in STOPS]


def writes_in(node: Node) -> list[Write]:
    """The assignments within `node` and the subroutines that it calls."""
    writes: list[Write] = []
    for body in with_subroutines(node):
        for each in find(body, ExpressionKind.Assignment, ExpressionKind.UnaryOp, ExpressionKind.Call):
            if each.kind is ExpressionKind.Assignment:
                writes += targets_of(each.left, not each.isNonBlocking)
            elif each.kind is ExpressionKind.Call:
                writes += [write for argument in _references(each) for write in targets_of(argument, True)]
            elif each.op in INCREMENTS:
                writes += targets_of(each.operand, True)
    return writes


def _references(call: Expression) -> list[Expression]:
    """The arguments that a call can change in place. slang shows an output argument as an assignment."""
    if call.isSystemCall:
        return list(call.arguments)[:1] if call.subroutineName in _CHANGE_FIRST_ARGUMENT else []
    return [
        actual
        for formal, actual in zip(call.subroutine.arguments, call.arguments, strict=False)
        if formal.direction is ArgumentDirection.Ref and not formal.flags & VariableFlags.Const
    ]


def targets_of(target: Expression, blocking: bool) -> Iterator[Write]:
    """The writes of an assignment to `target`."""
    root = target
    while root.kind in SELECTS:
        root = root.value
    if root.kind in NAMES:
        symbol = named_symbol(root)
        if symbol.kind is SymbolKind.ModportPort:
            yield from targets_of(symbol.explicitConnection, blocking)
        else:
            yield Write(symbol, target, blocking)
    elif root.kind is ExpressionKind.Concatenation:
        for operand in root.operands:
            yield from targets_of(operand, blocking)
    elif root.kind is ExpressionKind.Streaming:
        for stream in root.streams:
            yield from targets_of(stream.operand, blocking)


def literal_assignment(statement: Statement) -> tuple[Symbol, int, int] | None:
    """The array, index and value of a statement `array[index] = value;`, if those are unsigned numbers."""
    if statement.kind is not StatementKind.ExpressionStatement:
        return None
    assignment = statement.expr
    if assignment.kind is not ExpressionKind.Assignment:
        return None
    target = assignment.left
    is_plain = not assignment.isNonBlocking and assignment.timingControl is None
    if not is_plain or target.kind is not ExpressionKind.ElementSelect:
        return None
    array = target.value
    index = _number(target.selector)
    value = _number(assignment.right)
    if array.kind is not ExpressionKind.NamedValue or index is None or value is None:
        return None
    return array.symbol, index, value


def _number(expression: Expression) -> int | None:
    """The value of a literal that is known and not negative, which only slang's own casts may surround."""
    while expression.kind is ExpressionKind.Conversion and expression.isImplicit:
        if not expression.type.isIntegral:
            return None
        expression = expression.operand
    if expression.kind is not ExpressionKind.IntegerLiteral:
        return None
    value = expression.value
    return None if value.hasUnknown or value.isNegative() else int(value)


def loop_variables(node: Node) -> set[Symbol]:
    """The variables that `node`'s loops count with."""
    variables: set[Symbol] = set()
    for body in with_subroutines(node):
        for loop in find(body, StatementKind.ForLoop, StatementKind.ForeachLoop):
            if loop.kind is StatementKind.ForeachLoop:
                variables.update(dimension.loopVar for dimension in loop.loopDims)
            else:
                variables.update(write.symbol for step in loop.steps for write in writes_in(step))
    return variables


def events_of(process: Symbol) -> list[Any]:
    """The entries of the event control with which an `always` block starts."""
    if process.body.kind is not StatementKind.Timed:
        return []
    timing = process.body.timing
    return list(timing.events) if timing.kind is TimingControlKind.EventList else [timing]


def is_edge(event: Any) -> bool:
    """Return whether an entry of an event control waits for an edge, and not for any change."""
    return event.kind is TimingControlKind.SignalEvent and event.edge in _EDGES


def is_local(symbol: Symbol) -> bool:
    """Whether a variable is automatic, or belongs to a function or task."""
    if symbol.kind is SymbolKind.Net:
        return False
    if symbol.kind is not SymbolKind.Variable or symbol.lifetime is VariableLifetime.Automatic:
        return True
    syntax = symbol.syntax
    while syntax is not None:
        if syntax.kind in (SyntaxKind.FunctionDeclaration, SyntaxKind.TaskDeclaration):
            return True
        syntax = syntax.parent
    return bool(symbol.flags & VariableFlags.CompilerGenerated)
