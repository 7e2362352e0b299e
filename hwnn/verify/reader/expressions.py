"""Symbolic execution of expressions: a value is a tuple of nets and constants, and an operator adds cells.

`Evaluator` handles each kind of node in slang's tree. Whatever has no cells, such as most system
functions, is handed back to slang, which works only if its operands are constant.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from pyslang.ast import (
    BinaryOperator,
    ConversionKind,
    EvalContext,
    EvalFlags,
    ExpressionKind,
    SymbolKind,
    TimingControlKind,
    UnaryOperator,
)

from hwnn.verify.reader import operators
from hwnn.verify.reader.cells import (
    MIN_ROM_WORDS,
    Bit,
    Bits,
    Unsupported,
    concatenate,
    constant,
    resize,
    split,
    text_of,
    undefined,
    value_of,
)
from hwnn.verify.reader.constants import (
    REAL_FUNCTIONS,
    REAL_OPERATORS,
    apply_to_reals,
    constant_bits,
    constant_value,
    integer_bits,
    real_bits,
    width_of,
)
from hwnn.verify.reader.queries import (
    CONSTANTS,
    INCREMENTS,
    NAMES,
    SELECTS,
    Expression,
    Symbol,
    is_local,
    named_symbol,
    signals_in,
    writes_in,
)
from hwnn.verify.reader.selects import Selection, alias_any_word, word_address, wrap_index
from hwnn.verify.reader.states import InitialState, ProcessState
from hwnn.verify.reader.variables import Variable

# For each operator that may skip its second operand, the first operand that makes it do so, and the result.
_SHORT_CIRCUITS = {
    BinaryOperator.LogicalAnd: ("0", "0"),
    BinaryOperator.LogicalOr: ("1", "1"),
    BinaryOperator.LogicalImplication: ("0", "1"),
}
SLANG_MISREADS = (
    "slang misreads this constant, as it loses the sign of a signed '{...} pattern, or the numbering of a "
    "signed packed array's element; write the pattern as a concatenation, or give the element a typedef"
)
_RANDOM_FUNCTIONS = "$random", "$urandom", "$urandom_range"
_REDUCTION_METHODS = {
    "sum": BinaryOperator.Add,
    "product": BinaryOperator.Multiply,
    "and": BinaryOperator.BinaryAnd,
    "or": BinaryOperator.BinaryOr,
    "xor": BinaryOperator.BinaryXor,
}


class Evaluator(ABC):
    """Evaluates expressions, including assignments, on the variables of one process.

    Whatever cannot be synthesised, or differs between tools, raises `Unsupported`. The abstract methods
    need statements, and are supplied by `Interpreter`.

    Parameters
    ----------
    state : ProcessState
        What the process has assigned so far.
    scope : Symbol
        The scope in which slang evaluates constants.

    Attributes
    ----------
    locals : dict
        The local variables that are in scope, by symbol.
    suspended : bool
        Set once a delay or a wait has been passed. After that, assigning a module's variable is
        unsupported.
    random_digit : str
        What each bit of `$random` is taken to be in an `initial` block.
    """

    def __init__(self, state: ProcessState, scope: Symbol) -> None:
        self.state = state
        self.table = state.table
        self.builder = state.builder
        self.locals: dict[Symbol, Variable] = {}
        self.suspended = False
        self.random_digit = "x"
        self._scope = scope
        # What slang's placeholders stand for: the left side of `+=` and the like, and an output's value.
        self._target: Expression = None
        self._output: Bits = ()

    @abstractmethod
    def call(self, call: Expression) -> Bits:
        """Execute a user's function or task, and return its result."""

    @abstractmethod
    def initialise(self, variable: Variable, initialiser: Expression) -> None:
        """Set a static variable's initial value."""

    @abstractmethod
    def note_undefined(self, cause: str) -> None:
        """Record why the current statement can leave a value undefined."""

    def variable(self, symbol: Symbol) -> Variable:
        """The variable of a symbol. A static one is declared when it is first named."""
        variable = self.locals.get(symbol) or self.table.static.get(symbol)
        if variable:
            return variable
        variable = self.table.declare(symbol)
        if symbol.kind in CONSTANTS:
            variable.set_initial(0, text_of(self._parameter(symbol)) or "")
        elif symbol.kind is SymbolKind.Variable and symbol.initializer is not None:
            self.initialise(variable, symbol.initializer)
        return variable

    def evaluate(self, expression: Expression) -> Bits:
        """Return an expression's value, and carry out its side effects."""
        return _EVALUATORS.get(expression.kind, Evaluator.evaluate_by_slang)(self, expression)

    def condition(self, expression: Expression) -> Bit:
        """Return the bit that tells whether an expression is not zero."""
        return self.builder.any(self.evaluate(expression))

    def evaluate_if(self, condition: Callable[[], Bit], expression: Expression) -> Bits:
        """The value of an expression whose side effects happen only if the `condition` holds."""
        if isinstance(self.state, InitialState):
            return self.evaluate(expression)
        self.state.begin_branch(condition)
        try:
            return self.evaluate(expression)
        finally:
            changes = self.state.end_branch()
            if changes:
                self.state.merge([condition()], [changes, {}])

    def evaluate_narrowly(self, expression: Expression) -> Bits:
        """Return the value as Yosys has it in some contexts: at its self-determined width, then extended."""
        width = operators.self_determined_width(expression)
        inner = expression
        while inner.kind is ExpressionKind.Conversion and inner.conversionKind is ConversionKind.Implicit:
            inner = inner.operand
        return resize(self._at_width(inner, width), width_of(expression.type), inner.type.isSigned)

    def _at_width(self, expression: Expression, width: int) -> Bits:
        operands = [self._at_width(each, width) for each in operators.widened_operands(expression)]
        if not operands:
            return self.evaluate(expression)[:width]
        if expression.kind is ExpressionKind.UnaryOp:
            return operators.unary(self.builder, expression.op, *operands)
        if expression.kind is ExpressionKind.ConditionalOp:
            return self.builder.mux(self.condition(sole_condition(expression)), *operands)
        right = operands[1] if len(operands) > 1 else self.evaluate(expression.right)
        left_signed = expression.left.type.isSigned
        right_signed = expression.right.type.isSigned
        return operators.binary(self.builder, expression.op, operands[0], left_signed, right, right_signed)

    def evaluate_for_yosys(self, expression: Expression, bits: Bits) -> Bits:
        """`bits`, which are the expression's value, with x in each that differs from `evaluate_narrowly`."""
        if not operators.is_widened(expression):
            return bits
        differences = self.builder.bitwise("$xor", bits, self.evaluate_narrowly(expression))
        if value_of(differences) != 0:
            self.note_undefined(
                f"Yosys does not widen these operands to {len(bits)} bits; use a wire of that width"
            )
        flips = self.builder.bitwise("$and", differences, undefined(len(bits)))
        return self.builder.bitwise("$xor", bits, flips)

    def evaluate_by_slang(self, expression: Expression) -> Bits:
        """Whatever slang can evaluate, given the variables that are constant by now."""
        context = EvalContext(self._scope, EvalFlags.IsScript)
        context.pushEmptyFrame()
        for symbol in signals_in(expression):
            variable = self.locals.get(symbol) or self.table.static.get(symbol)
            if variable and not variable.dimensions:
                try:
                    value = constant_value(self.state.read(variable, 0, variable.width), symbol.type)
                except Unsupported:
                    continue
                if value is not None:
                    context.createLocal(symbol, value)
        bits = constant_bits(expression.eval(context))
        if bits is not None and expression.kind is ExpressionKind.Call:
            self._check_arguments(expression, context)
        if bits is None:
            name = expression.subroutineName if expression.kind is ExpressionKind.Call else "this expression"
            raise Unsupported(
                f"{name} cannot be synthesised; use it only on constants, or in simulation alone"
            )
        return bits

    def _check_arguments(self, call: Expression, context: EvalContext) -> None:
        """Raise `Unsupported` if slang has misread an argument of a system function that it evaluated."""
        if call.subroutineName == "$bits":
            return
        for argument in call.arguments:
            bits = constant_bits(argument.eval(context)) if argument.type.isIntegral else None
            if bits is not None and bits != self.evaluate(argument):
                raise Unsupported(SLANG_MISREADS)

    def _parameter(self, symbol: Symbol) -> Bits:
        bits = constant_bits(symbol.value)
        if bits is None:
            raise Unsupported(
                f"the parameter {symbol.name} cannot be synthesised; give it a type of fixed size"
            )
        return bits

    def _name(self, name: Expression) -> Bits:
        symbol = named_symbol(name)
        if symbol.kind in CONSTANTS:
            return self._parameter(symbol)
        if symbol.kind is SymbolKind.ModportPort:
            return self.evaluate(symbol.explicitConnection)
        variable = self.variable(symbol)
        return self._read(variable, 0, variable.width)

    def _read(self, variable: Variable, offset: int, width: int) -> Bits:
        bits = self.state.read(variable, offset, width)
        if variable.keeps_value and bits == undefined(width) and not isinstance(self.state, InitialState):
            message = (
                f"{variable.name} is static and is read before it is assigned, so a simulator keeps its "
                "value from the last call, and synthesis does not; assign it first, "
                "or make the function automatic"
            )
            return self.builder.refusal(width, message)
        return bits

    def _path(self, expression: Expression) -> tuple[Expression, Variable | None, list[Selection]]:
        """The root of a chain of selects, its variable if it is one, and the selects from the outermost."""
        chain = []
        while expression.kind in SELECTS:
            chain.append(expression)
            expression = expression.value
        selects = [Selection.of(self.builder, each, self.evaluate) for each in reversed(chain)]
        if expression.kind in NAMES and named_symbol(expression).kind is not SymbolKind.ModportPort:
            return expression, self.variable(named_symbol(expression)), selects
        return expression, None, selects

    def _select(self, expression: Expression) -> Bits:
        root, variable, selects = self._path(expression)
        if variable is None:
            bits = self.evaluate(root)
        elif _reads_memory(variable, selects):
            count = len(variable.dimensions)
            bits = self.state.read_word(variable, word_address(self.builder, selects[:count]))
            selects = selects[count:]
        else:
            offset, width, selects = _constant_part(variable, selects)
            bits = self._read(variable, offset, width)
        for select in selects:
            bits = select.read(self.builder, bits)
        is_table = variable is not None and (variable.is_memory or variable.is_constant)
        can_be_out_of_range = bool(selects) or is_table
        if can_be_out_of_range and not expression.type.isFourState:
            return self.builder.two_state(bits)
        return bits

    def assign(self, target: Expression, bits: Bits, blocking: bool = True) -> None:
        """Assign `bits` to a variable, a select of one, a concatenation or a stream."""
        if target.kind is ExpressionKind.Concatenation:
            self._assign_parts(list(target.operands), bits, blocking)
            return
        if target.kind is ExpressionKind.Streaming:
            bits = bits[len(bits) - target.bitstreamWidth :]
            if target.sliceSize:
                bits = operators.restore_slices(bits, target.sliceSize)
            self._assign_parts([each.operand for each in target.streams], bits, blocking)
            return
        root, variable, selects = self._path(target)
        if variable is None:
            if root.kind in NAMES and not selects:
                self.assign(named_symbol(root).explicitConnection, bits, blocking)
                return
            raise Unsupported("this cannot be assigned in synthesis; assign each variable by itself")
        if self.suspended and not variable.is_local:
            raise Unsupported(
                f"{variable.name} is assigned after a delay or a wait, which a simulator obeys and synthesis "
                "ignores; remove it"
            )
        if variable.dimensions and not isinstance(self.state, InitialState):
            bits = self._alias_address(variable, selects[: len(variable.dimensions)], bits)
        if variable.is_memory and not isinstance(self.state, InitialState):
            count = len(variable.dimensions)
            data, mask = self._widen(selects[count:], bits)
            self.state.write_word(variable, word_address(self.builder, selects[:count]), data, mask)
            return
        offset, _, selects = _constant_part(variable, selects)
        if selects:
            data, mask = self._widen(selects, bits)
            self.state.write(variable, offset, data, blocking, mask)
        else:
            self.state.write(variable, offset, bits, blocking)

    def _alias_address(self, array: Variable, indices: list[Selection], bits: Bits) -> Bits:
        """The data of a write, whose `indices` are changed to those that synthesis may decode.

        Out of range, a simulator skips the write and hardware may not, so the word becomes undefined.
        """
        if all(each.offset is not None for each in indices) or not all(each.index for each in indices):
            return bits
        if len(indices) > 1:
            is_aliased = alias_any_word(self.builder, indices)
        else:
            lowest = 0 if self.table.is_ram(array) else max(array.dimensions[0].lower, 0)
            is_aliased = wrap_index(self.builder, indices[0], lowest)
        if is_aliased != "0":
            self.note_undefined("a write past the end of this array wraps round in synthesis")
        return self.builder.mux(is_aliased, undefined(len(bits)), bits)

    def _assign_parts(self, targets: list[Expression], bits: Bits, blocking: bool) -> None:
        for target in reversed(targets):
            is_stream = target.kind is ExpressionKind.Streaming
            width = target.bitstreamWidth if is_stream else width_of(target.type)
            self.assign(target, bits[:width], blocking)
            bits = bits[width:]

    def _widen(self, selects: list[Selection], data: Bits) -> tuple[Bits, Bits]:
        """Return the data and mask, as wide as what `selects` start from, that write `data` through them."""
        mask: Bits = ("1",) * len(data)
        for select in reversed(selects):
            data, mask = select.widen(self.builder, data, mask)
        return data, self.builder.two_state(mask)  # A write at an unknown index does nothing.

    def assign_output(self, connection: Expression, bits: Bits) -> None:
        """Give `bits` to what an output port or argument is connected to, with slang's conversions."""
        self._output = bits
        self.evaluate(connection)

    def _assignment(self, assignment: Expression) -> Bits:
        blocking = not assignment.isNonBlocking
        timing = assignment.timingControl
        if timing is not None:
            is_transport_delay = not blocking and timing.kind is TimingControlKind.Delay
            self.suspended |= isinstance(self.state, InitialState) or not is_transport_delay
        reads_own_select = assignment.isCompound and assignment.left.kind in SELECTS
        if reads_own_select and self._has_side_effect(assignment.left):
            raise Unsupported(
                "tools differ in how often they evaluate this index; change it in its own statement"
            )
        outer_target = self._target
        self._target = assignment.left
        bits = self.evaluate(assignment.right)
        self._target = outer_target
        if not blocking:
            bits = self._check_partial_write(assignment, bits)
        self.assign(assignment.left, bits, blocking)
        return bits

    def _has_side_effect(self, expression: Expression) -> bool:
        return any(each.symbol in self.locals or not is_local(each.symbol) for each in writes_in(expression))

    def _check_partial_write(self, assignment: Expression, bits: Bits) -> Bits:
        """Return the bits to write. Yosys 0.71 does not widen operands for a slice of a memory's word."""
        target = assignment.left
        if target.kind is not ExpressionKind.RangeSelect or not target.type.isIntegral:
            return bits
        _, variable, selects = self._path(target)
        if variable is None or not self.table.has_computed_address(variable) or selects[-1].offset is None:
            return bits
        width = operators.self_determined_width(assignment.right)
        if bits != resize(bits[:width], len(bits)):
            raise Unsupported(
                f"Yosys does not widen this value's operands to the {len(bits)} bits that it writes to "
                f"{variable.name}, as a simulator does; assign it to a wire of that width first"
            )
        return self.evaluate_for_yosys(assignment.right, bits)

    def _unary(self, expression: Expression) -> Bits:
        operand = expression.operand
        bits = self.evaluate(operand)
        if operand.type.isFloating:
            if expression.op not in (UnaryOperator.Minus, UnaryOperator.Plus):
                raise Unsupported("this operator cannot be synthesised for a real; use +, -, * or /")
            function = operator.neg if expression.op is UnaryOperator.Minus else operator.pos
            return apply_to_reals(function, [(bits, operand.type)], expression.type)
        if expression.op not in INCREMENTS:
            return resize(operators.unary(self.builder, expression.op, bits), width_of(expression.type))
        changed = self.builder.arithmetic("$add", bits, constant(INCREMENTS[expression.op], len(bits)))
        self.assign(operand, changed)
        return changed if expression.op in (UnaryOperator.Preincrement, UnaryOperator.Predecrement) else bits

    def _binary(self, expression: Expression) -> Bits:
        chain = []  # A long sum leans to the left, and is too deep to recurse into.
        while expression.kind is ExpressionKind.BinaryOp:
            chain.append(expression)
            expression = expression.left
        bits = self.evaluate(expression)
        for each in reversed(chain):
            bits = resize(self._apply(each, bits), width_of(each.type))
        return bits

    def _apply(self, expression: Expression, left: Bits) -> Bits:
        """A binary operator, given the value of its left operand."""
        kind = expression.op
        if kind in _SHORT_CIRCUITS:
            skipping, result = _SHORT_CIRCUITS[kind]
            first = self.builder.any(left)
            if first == skipping:
                return (result,)
            needed = first if skipping == "0" else self.builder.not_(first)
            second = self.builder.any(self.evaluate_if(lambda: needed, expression.right))
            if kind is BinaryOperator.LogicalImplication:
                first = self.builder.not_(first)
            return self.builder.bitwise("$and" if result == "0" else "$or", (first,), (second,))
        left_type = expression.left.type
        right_type = expression.right.type
        right = self.evaluate(expression.right)
        if left_type.isFloating or right_type.isFloating:
            return apply_to_reals(
                REAL_OPERATORS[kind], [(left, left_type), (right, right_type)], expression.type
            )
        try:
            return operators.binary(self.builder, kind, left, left_type.isSigned, right, right_type.isSigned)
        except Unsupported:
            if signals_in(expression):
                raise
            return self.evaluate_by_slang(expression)  # Parameters may be compared with x.

    def _conditional(self, expression: Expression) -> Bits:
        """A chain of `?:` is followed in a loop, as it can be too long to recurse into."""
        choices: list[tuple[Bit, Bits]] = []

        def none_chosen() -> Bit:
            return self.builder.not_(self.builder.any(tuple(condition for condition, _ in choices)))

        def chosen(condition: Bit) -> Bit:
            return self.builder.all((condition, none_chosen()))

        while expression.kind is ExpressionKind.ConditionalOp:
            condition = self.builder.any(self.evaluate_if(none_chosen, sole_condition(expression)))
            if condition == "1":
                expression = expression.left
                continue
            if condition != "0":
                choices.append((condition, self.evaluate_if(partial(chosen, condition), expression.left)))
            expression = expression.right
        bits = self.evaluate_if(none_chosen, expression)
        for condition, value in reversed(choices):
            bits = self.builder.mux(condition, value, bits)
        return bits

    def is_member(self, bits: Bits, signed: bool, item: Expression) -> Bit:
        """Whether `bits` match one item of an `inside` list: a value, a range or an array."""
        if item.kind is ExpressionKind.ValueRange:
            outside = []
            if item.left.kind is not ExpressionKind.UnboundedLiteral:
                outside.append(self.builder.less(bits, self.evaluate(item.left), signed))
            if item.right.kind is not ExpressionKind.UnboundedLiteral:
                outside.append(self.builder.less(self.evaluate(item.right), bits, signed))
            return self.builder.not_(self.builder.any(tuple(outside)))
        element = item.type
        while element.isUnpackedArray:
            element = element.arrayElementType
        values = split(self.evaluate(item), width_of(element))
        patterns = [resize(each, len(bits), signed) for each in values]
        return self.builder.any(
            tuple(operators.matches(self.builder, bits, each, "", "xz") for each in patterns)
        )

    def _inside(self, expression: Expression) -> Bits:
        bits = self.evaluate(expression.left)
        signed = expression.left.type.isSigned
        found = tuple(self.is_member(bits, signed, item) for item in expression.rangeList)
        return resize((self.builder.any(found),), width_of(expression.type))

    def _join(self, parts: Any) -> Bits:
        """The concatenation of expressions, of which the first is most significant."""
        values = [self.evaluate(part) for part in parts]
        return concatenate(reversed(values))

    def _concatenation(self, expression: Expression) -> Bits:
        if expression.type.isString:
            return self.evaluate_by_slang(expression)
        return self._join(each for each in expression.operands if not each.type.isVoid)

    def _replication(self, expression: Expression) -> Bits:
        if expression.type.isString:
            return self.evaluate_by_slang(expression)
        return _repeated(self.evaluate(expression.concat), width_of(expression.type))

    def _pattern(self, expression: Expression) -> Bits:
        return _repeated(self._join(expression.elements), width_of(expression.type))

    def _stream(self, expression: Expression) -> Bits:
        if any(each.withExpr is not None for each in expression.streams):
            raise Unsupported("a stream with `with` cannot be synthesised; select the elements first")
        bits = self._join(each.operand for each in expression.streams)
        return operators.reverse_slices(bits, expression.sliceSize) if expression.sliceSize else bits

    def _conversion(self, expression: Expression) -> Bits:
        operand = expression.operand
        bits = self.evaluate(operand)
        if expression.conversionKind is ConversionKind.StreamingConcat:
            return constant(0, width_of(expression.type) - len(bits)) + bits
        if operand.type.isFloating or expression.type.isFloating:
            return apply_to_reals(operator.pos, [(bits, operand.type)], expression.type)
        if operand.type.isFourState and not expression.type.isFourState:
            bits = self.builder.two_state(bits)
        # An operand takes the sign of its expression before it is extended.
        signed_as = expression if expression.conversionKind is ConversionKind.Propagated else operand
        signed = signed_as.type.isSigned and not expression.type.isString
        return resize(bits, width_of(expression.type), signed)

    def _call(self, call: Expression) -> Bits:
        if not call.isSystemCall:
            return self.call(call)
        name = call.subroutineName
        arguments = list(call.arguments)
        width = width_of(call.type)
        if name in ("$signed", "$unsigned", "$realtobits", "$bitstoreal"):
            return self.evaluate(arguments[0])
        if name in REAL_FUNCTIONS:
            operands = [(self.evaluate(each), each.type) for each in arguments]
            return apply_to_reals(REAL_FUNCTIONS[name], operands, call.type)
        if name in _RANDOM_FUNCTIONS and isinstance(self.state, InitialState):
            return (self.random_digit,) * width
        if name == "$isunknown" and signals_in(call):
            is_unknown = self.builder.is_unknown(self.evaluate(arguments[0]))
            return (operators.only_in_simulation(self.builder, is_unknown),)
        if name in ("$countones", "$onehot", "$onehot0"):
            count = operators.count_ones(self.builder, self.evaluate(arguments[0]), 32)
            if name == "$onehot":
                return (self.builder.equal(count, constant(1, 32)),)
            return count if name == "$countones" else (self.builder.less(count, constant(2, 32), False),)
        if name in ("next", "prev") and len(arguments) == 1 and call.type.isEnum:
            return self._neighbour(arguments[0], 1 if name == "next" else -1)
        if name in _REDUCTION_METHODS and call.syntax is not None and "with" not in str(call.syntax):
            total, *words = split(self.evaluate(arguments[0]), width)
            for word in words:
                total = operators.binary(self.builder, _REDUCTION_METHODS[name], total, False, word, False)
            return total
        return self.evaluate_by_slang(call)

    def _neighbour(self, value: Expression, step: int) -> Bits:
        """The next or the previous member of an enumeration, which wraps round."""
        bits = self.evaluate(value)
        members = [self._parameter(each) for each in value.type.canonicalType]
        result = undefined(len(bits))
        for index, member in enumerate(members):
            neighbour = members[(index + step) % len(members)]
            result = self.builder.mux(self.builder.equal(bits, member), neighbour, result)
        return result


def sole_condition(choice: Any) -> Expression:
    """The condition of an `if` or a `?:`."""
    first, *others = choice.conditions
    if others or first.pattern is not None:
        raise Unsupported("pattern matching cannot be synthesised; use a plain condition")
    return first.expr


def _repeated(bits: Bits, width: int) -> Bits:
    return bits * (width // len(bits))


def _reads_memory(variable: Variable, selects: list[Selection]) -> bool:
    """Whether the selects choose one word of a memory, or of a table of constants, by a signal."""
    if not (variable.is_memory or (variable.is_constant and variable.depth >= MIN_ROM_WORDS)):
        return False
    indices = selects[: len(variable.dimensions)]
    is_word = len(indices) == len(variable.dimensions) and all(each.index for each in indices)
    return is_word and any(each.offset is None for each in indices)


def _constant_part(variable: Variable, selects: list[Selection]) -> tuple[int, int, list[Selection]]:
    """The offset and width that the leading constant selects give, and the selects that remain."""
    offset = 0
    width = variable.width
    for position, select in enumerate(selects):
        if select.offset is None:
            return offset, width, selects[position:]
        offset += select.offset
        width = select.width
    return offset, width, []


_EVALUATORS: dict[ExpressionKind, Callable[[Evaluator, Expression], Bits]] = {
    ExpressionKind.IntegerLiteral: lambda _, literal: integer_bits(literal.value),
    ExpressionKind.UnbasedUnsizedIntegerLiteral: lambda _, literal: integer_bits(literal.value),
    ExpressionKind.RealLiteral: lambda _, literal: real_bits(literal.value),
    ExpressionKind.NamedValue: Evaluator._name,
    ExpressionKind.HierarchicalValue: Evaluator._name,
    ExpressionKind.ElementSelect: Evaluator._select,
    ExpressionKind.RangeSelect: Evaluator._select,
    ExpressionKind.MemberAccess: Evaluator._select,
    ExpressionKind.UnaryOp: Evaluator._unary,
    ExpressionKind.BinaryOp: Evaluator._binary,
    ExpressionKind.ConditionalOp: Evaluator._conditional,
    ExpressionKind.Inside: Evaluator._inside,
    ExpressionKind.Assignment: Evaluator._assignment,
    ExpressionKind.LValueReference: lambda self, _: self.evaluate(self._target),
    ExpressionKind.EmptyArgument: lambda self, _: self._output,
    ExpressionKind.Concatenation: Evaluator._concatenation,
    ExpressionKind.Replication: Evaluator._replication,
    ExpressionKind.SimpleAssignmentPattern: Evaluator._pattern,
    ExpressionKind.StructuredAssignmentPattern: Evaluator._pattern,
    ExpressionKind.ReplicatedAssignmentPattern: Evaluator._pattern,
    ExpressionKind.Streaming: Evaluator._stream,
    ExpressionKind.Conversion: Evaluator._conversion,
    ExpressionKind.Call: Evaluator._call,
    ExpressionKind.MinTypMax: lambda self, delays: self.evaluate(delays.selected),
}
