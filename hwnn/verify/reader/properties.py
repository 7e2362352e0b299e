"""Concurrent assertions whose failure ends a simulation: a condition, or one that implies another."""

from typing import Any

from pyslang.ast import (
    AssertionExprKind,
    AssertionKind,
    BinaryAssertionOperator,
    EdgeKind,
    ExpressionKind,
)
from pyslang.syntax import SyntaxKind

from hwnn.verify.reader import operators
from hwnn.verify.reader.cells import Bit, Bits, Unsupported
from hwnn.verify.reader.statements import IN_ASSERTION, Interpreter
from hwnn.verify.reader.usage import Expression, Statement, find_syntax, is_edge, stops_in, writes_in

_IMPLICATIONS = (
    BinaryAssertionOperator.OverlappedImplication,
    BinaryAssertionOperator.NonOverlappedImplication,
)


class PropertyChecker(Interpreter):
    """Any other form of property is `Unsupported`."""

    def check(self, assertion: Statement) -> None:
        """Run the assertion's `else` action in each cycle in which it fails."""
        builder = self.builder
        spec = _unnamed(assertion.propertySpec)
        if (
            assertion.assertionKind not in (AssertionKind.Assert, AssertionKind.Assume)
            or (assertion.ifTrue is not None and stops_in(assertion.ifTrue))
            or writes_in(assertion)
            or spec.kind is not AssertionExprKind.Clocking
            or not is_edge(spec.clocking)
            or spec.clocking.edge is not EdgeKind.PosEdge
            or spec.clocking.iffCondition is not None
        ):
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
        self.state.is_awake = lambda: fails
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
        """The functions of sampled values are worked out here."""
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
