"""A check of the constants that slang works out from signed assignment patterns.

slang 12.2 takes the value of such a pattern as unsigned, and so widens and shifts it wrongly.
"""

from pyslang.ast import ExpressionKind, SymbolKind

from hwnn.errors import HwnnError
from hwnn.verify.reader.cells import CellBuilder, Unsupported, value_of
from hwnn.verify.reader.compilation import Compilation
from hwnn.verify.reader.statements import Interpreter
from hwnn.verify.reader.states import InitialState
from hwnn.verify.reader.usage import Expression, Node, find
from hwnn.verify.reader.variables import SymbolTable

_PATTERNS = (
    ExpressionKind.SimpleAssignmentPattern,
    ExpressionKind.StructuredAssignmentPattern,
    ExpressionKind.ReplicatedAssignmentPattern,
)


def check_signed_patterns(compilation: Compilation) -> None:
    """Refuse a parameter, enumeration member or generate condition whose value slang has wrong."""
    if not compilation.has_patterns():
        return
    root = compilation.top.parentScope.compilation.getRoot()
    if not any(pattern.type.isSigned for pattern in find(root, *_PATTERNS)):
        return
    interpreter = Interpreter(InitialState(SymbolTable(CellBuilder(), "")), compilation)
    for expression in _constant_expressions(root):
        try:
            right = interpreter.evaluate(expression)
            is_wrong = value_of(right) is not None and right != interpreter.evaluate_by_slang(expression)
        except Unsupported:  # Such as a constant of a type that has no bits.
            continue
        if is_wrong:
            raise HwnnError(
                f"{compilation.place(expression.sourceRange.start)}slang misreads this constant, as it loses "
                "the sign of a signed '{...} pattern; write that pattern as a concatenation or a number"
            )


def _constant_expressions(root: Node) -> list[Expression]:
    expressions = [each.initializer for each in find(root, SymbolKind.Parameter, SymbolKind.DefParam)]
    for member in find(root, SymbolKind.TransparentMember):
        if member.wrapped.kind is SymbolKind.EnumValue:
            expressions.append(member.wrapped.initializer)
    for block in find(root, SymbolKind.GenerateBlock):
        expressions += [block.conditionExpression, *block.caseItemExpressions]
    expressions += [loop.initialExpression for loop in find(root, SymbolKind.GenerateBlockArray)]
    return [each for each in expressions if each is not None and not each.bad]
