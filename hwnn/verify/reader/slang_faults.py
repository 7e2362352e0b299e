"""A check of the constants that slang works out itself, against two faults of slang 12.2.

It takes the value of a signed assignment pattern as unsigned, and so widens and shifts it wrongly. It numbers
the bits of a signed packed array's element down to 0, whatever their declaration. The reader's own evaluator
has neither fault, but slang alone settles parameters, ranges, counts and generate blocks.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from pyslang import SVInt
from pyslang.ast import (
    ASTContext,
    EvalContext,
    ExpressionKind,
    LookupLocation,
    RangeSelectionKind,
    StatementKind,
    SymbolKind,
)
from pyslang.syntax import SyntaxKind

from hwnn.errors import HwnnError
from hwnn.verify.reader.cells import NetlistBuilder, Unsupported
from hwnn.verify.reader.compilation import Compilation
from hwnn.verify.reader.constants import Type, constant_bits, fields_of
from hwnn.verify.reader.expressions import SLANG_MISREADS
from hwnn.verify.reader.queries import (
    NAMES,
    Expression,
    Node,
    Symbol,
    find,
    find_syntax,
    named_symbol,
    signals_in,
    with_subroutines,
)
from hwnn.verify.reader.selects import declared_range
from hwnn.verify.reader.statements import Interpreter
from hwnn.verify.reader.states import InitialState
from hwnn.verify.reader.variables import SymbolTable

_PATTERNS = (
    ExpressionKind.SimpleAssignmentPattern,
    ExpressionKind.StructuredAssignmentPattern,
    ExpressionKind.ReplicatedAssignmentPattern,
)
_VECTOR_TYPES = SyntaxKind.LogicType, SyntaxKind.RegType, SyntaxKind.BitType, SyntaxKind.ImplicitType
_SCOPES = (
    SymbolKind.CompilationUnit,
    SymbolKind.Package,
    SymbolKind.InstanceBody,
    SymbolKind.GenerateBlock,
    SymbolKind.Subroutine,
    SymbolKind.StatementBlock,
)
_RANGE_QUERIES = "$left", "$right", "$low", "$high", "$increment"


def check_slang_faults(compilation: Compilation) -> None:
    """Refuse a design in which either fault can change a constant."""
    vectors = find_syntax(compilation.syntax, *_VECTOR_TYPES)
    has_signed_array = any(
        len(each.dimensions) > 1 and each.signing.valueText == "signed" for each in vectors
    )
    if has_signed_array or find_syntax(compilation.syntax, SyntaxKind.AssignmentPatternExpression):
        _ConstantCheck(compilation).run()


class _ConstantCheck:
    """Evaluates each *suspect* constant again with the reader's evaluator, and compares the two values.

    A constant is suspect if it uses a construct that either fault affects. One that slang's tree leaves
    out cannot be evaluated again, and so is an error if it is suspect at all.
    """

    def __init__(self, compilation: Compilation) -> None:
        self._compilation = compilation
        self._root = compilation.top.parentScope.compilation.getRoot()
        self._interpreter = Interpreter(InitialState(SymbolTable(NetlistBuilder(), "")), compilation)
        # The parameters whose values lack the sign of their types.
        self._unsigned = {
            each for each in find(self._root, SymbolKind.Parameter) if _lacks_sign(each.value, each.type)
        }

    def run(self) -> None:
        bounds = list(self._bounds())
        for syntax in self._unbound_constants():
            if self._is_suspect_syntax(syntax):
                raise self._error(syntax)
        for node in self._root, *bounds:
            for misnumbered in _range_uses(node):
                raise self._error(misnumbered)
        for expression in self._initialisers():
            self._compare(expression, needs_sign=False)
        for expression in *bounds, *self._structural_constants():
            self._compare(expression, needs_sign=True)

    def _error(self, node: Any) -> HwnnError:
        return self._compilation.error(node.sourceRange.start, SLANG_MISREADS)

    def _is_suspect(self, node: Node) -> bool:
        for body in with_subroutines(node):
            if (
                any(pattern.type.isSigned for pattern in find(body, *_PATTERNS))
                or any(named_symbol(name) in self._unsigned for name in find(body, *NAMES))
                or any(map(_is_renumbered, find(body, ExpressionKind.ElementSelect)))
            ):
                return True
        return False

    def _compare(self, expression: Expression | None, needs_sign: bool) -> None:
        """Raise unless slang's value is right. One that names a loop's counter is compared in parts."""
        if expression is None or expression.bad or not self._is_suspect(expression):
            return
        if signals_in(expression) and expression.kind is ExpressionKind.BinaryOp:
            self._compare(expression.left, needs_sign=True)
            self._compare(expression.right, needs_sign=True)
            return
        value = expression.eval(EvalContext(self._compilation.top))
        try:
            is_right = self._interpreter.evaluate(expression) == constant_bits(value)
        except Unsupported:
            is_right = False
        if not is_right or (needs_sign and _lacks_sign(value, expression.type)):
            raise self._error(expression)

    def _initialisers(self) -> Iterator[Expression]:
        for each in find(self._root, SymbolKind.Parameter, SymbolKind.DefParam):
            yield each.initializer
        for member in find(self._root, SymbolKind.TransparentMember):
            if member.wrapped.kind is SymbolKind.EnumValue:
                yield member.wrapped.initializer

    def _structural_constants(self) -> Iterator[Expression]:
        """The constants that choose generate blocks, or give an expression its width."""
        root = self._root
        for block in find(root, SymbolKind.GenerateBlock):
            yield block.conditionExpression
            yield from block.caseItemExpressions
        for loop in find(root, SymbolKind.GenerateBlockArray):
            yield loop.initialExpression
            yield loop.stopExpression
            step = loop.iterExpression
            yield step.right if step is not None and step.kind is ExpressionKind.Assignment else step
        for each in find(root, ExpressionKind.Replication, ExpressionKind.ReplicatedAssignmentPattern):
            yield each.count
        for pattern in find(root, ExpressionKind.StructuredAssignmentPattern):
            yield from (setter.index for setter in pattern.indexSetters)
        for select in find(root, ExpressionKind.RangeSelect):
            yield select.right
            if select.selectionKind is RangeSelectionKind.Simple:
                yield select.left

    def _bounds(self) -> Iterator[Expression]:
        """The bounds of the dimensions that name a suspect. slang's tree keeps only their values."""
        dimensions = find_syntax(self._compilation.syntax, SyntaxKind.VariableDimension)
        for dimension in filter(self._is_suspect_syntax, dimensions):
            enclosing = dimension
            while enclosing is not None and enclosing not in self._scopes:
                enclosing = enclosing.parent
            for scope in self._scopes.get(enclosing, []):
                evaluated = ASTContext(scope, LookupLocation.max).evalDimension(dimension, False, False)
                yield from (each for each in (evaluated.leftExpr, evaluated.rightExpr) if each is not None)

    @cached_property
    def _scopes(self) -> dict[Any, list[Symbol]]:
        """The scopes that each piece of syntax makes."""
        scopes = defaultdict(list)
        for scope in find(self._root, *_SCOPES):
            scopes[scope.syntax].append(scope)
        return scopes

    def _unbound_constants(self) -> Iterator[Any]:
        """The syntax of the other constants that slang's tree leaves out."""
        syntax = self._compilation.syntax
        yield from (cast.left for cast in find_syntax(syntax, SyntaxKind.CastExpression))
        yield from find_syntax(syntax, SyntaxKind.TypeReference)
        for stream in find_syntax(syntax, SyntaxKind.StreamingConcatenationExpression):
            if stream.sliceSize is not None:
                yield stream.sliceSize
        for name in find(self._root, ExpressionKind.HierarchicalValue):
            for scoped in find_syntax(name.syntax, SyntaxKind.ScopedName) if name.syntax else ():
                yield from find_syntax(scoped.left, SyntaxKind.ElementSelect)

    def _is_suspect_syntax(self, syntax: Any) -> bool:
        names = find_syntax(syntax, SyntaxKind.IdentifierName, SyntaxKind.IdentifierSelectName)
        if any(name.identifier.valueText in self._suspect_names for name in names):
            return True
        return bool(find_syntax(syntax, SyntaxKind.AssignmentPatternExpression))

    @cached_property
    def _suspect_names(self) -> set[str]:
        values = find(self._root, SymbolKind.Parameter, SymbolKind.Variable, SymbolKind.Net)
        arrays = [each for each in values if _has_renumbered_element(each.type)]
        functions = [each for each in find(self._root, SymbolKind.Subroutine) if self._is_suspect(each.body)]
        return {each.name for each in (*self._unsigned, *arrays, *functions)}


def _lacks_sign(value: Any, kind: Type) -> bool:
    """Whether a constant, or any element or field of it, is unsigned where its type is signed."""
    held = value.value
    if isinstance(held, SVInt):
        return bool(kind.isSigned and not held.isSigned)
    if not isinstance(held, list):
        return False
    if kind.isUnpackedStruct:
        return any(_lacks_sign(each, field.type) for each, field in zip(held, fields_of(kind), strict=True))
    return any(_lacks_sign(each, kind.arrayElementType) for each in held)


def _has_renumbered_element(kind: Type) -> bool:
    """Whether slang renumbers the elements of this type, or of any array or struct within it."""
    if kind.isStruct:
        return any(_has_renumbered_element(each.type) for each in fields_of(kind))
    if not kind.isArray:
        return False
    element = kind.arrayElementType
    if kind.isPackedArray and element.isPackedArray and element.isSigned:
        declared = element.fixedRange
        return bool(declared.right != 0 or declared.left < 0)
    return _has_renumbered_element(element)


def _is_renumbered(expression: Expression) -> bool:
    return bool(expression.type.isPackedArray and declared_range(expression) != expression.type.fixedRange)


def _range_uses(node: Node) -> Iterator[Node]:
    """The queries, loops and keyed patterns that take the indices of a renumbered element from slang."""
    for call in find(node, ExpressionKind.Call):
        if call.subroutineName in _RANGE_QUERIES and _is_renumbered(call.arguments[0]):
            yield call
    for loop in find(node, StatementKind.ForeachLoop):
        if _is_renumbered(loop.arrayRef):
            yield loop
    for assignment in find(node, ExpressionKind.Assignment):
        if _is_renumbered(assignment.left):
            patterns = find(assignment.right, ExpressionKind.StructuredAssignmentPattern)
            yield from (each for each in patterns if each.indexSetters)
