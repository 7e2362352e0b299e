"""Bit-blasting: a word-level design as single gates, unrolled over clock cycles."""

from collections.abc import Callable, Generator, Hashable, Sequence
from typing import NamedTuple

from hwnn.errors import HwnnError
from hwnn.proof.design import WordLevelDesign
from hwnn.proof.gates import Bits, GateGraph, LutFunction, Unprovable, build_lut
from hwnn.proof.numbers import LinearForm, build_sum, form_of
from hwnn.verify.native.graph import NODE_SHIFT, bits_of, invert, position, sources
from hwnn.verify.native.state import Memory
from hwnn.verify.packing import LIMB

# The levels at which some one-bit input ports are held, by name.
PortLevels = dict[str, int]
# The bits of each register, by its node. None is unknown.
TernaryState = dict[int, tuple[int | None, ...]]
# A word-level node, and a clock cycle.
_TimedNode = tuple[int, int]
# A coroutine that yields each word that it needs and returns its own, so that unrolling needs no recursion.
_Evaluation = Generator[_TimedNode, None, Bits]


class Addition(NamedTuple):
    """The fact that `bits` are the low bits of the sum of the `operands`."""

    operands: tuple[LinearForm, ...]
    bits: Bits


class BitBlaster:
    """Builds the gates for word-level operations in `logic`, and records the structure that a proof can use.

    Attributes
    ----------
    additions : list of Addition
        Each addition, subtraction and product with a constant that was built.
    luts : dict
        The truth tables that were built, by the node of their output.
    """

    def __init__(self, logic: GateGraph) -> None:
        self.logic = logic
        self.additions: list[Addition] = []
        self.luts: dict[int, list[LutFunction]] = {}

    def lut(self, table: int, inputs: Bits) -> int:
        """Build a LUT, and return its output."""
        output = build_lut(self.logic, table, inputs)
        self.luts.setdefault(output >> 1, []).append(LutFunction(output, inputs, table))
        return output

    def operate(self, operation: str, a: Bits, b: Bits = ()) -> Bits:
        """Build one of the native simulator's combinational operations, and return its result."""
        logic = self.logic
        match operation:
            case "and":
                return tuple(map(logic.and_, a, b))
            case "or":
                return tuple(map(logic.or_, a, b))
            case "xor":
                return tuple(map(logic.xor, a, b))
            case "add":
                return self.add(a, b)
            case "sub":
                return self._subtract(a, b)
            case "mul":
                return self._multiply(*sorted((a, b), key=_is_constant))
            case "udiv":
                return self._divide(a, b)[0]
            case "urem":
                return self._divide(a, b)[1]
            case "shl":
                return self._shift_right(a[::-1], b)[::-1]
            case "lshr":
                return self._shift_right(a, b)
            case "eq":
                return (logic.miter(a, b) ^ 1,)
            case "ult":
                return self._subtract((*a, 0), (*b, 0))[-1:]
            case "parity":
                return (logic.parity(a),)
        raise NotImplementedError(operation)

    def add(self, a: Bits, b: Bits, carry: int = 0) -> Bits:
        """Build `a + b + carry`, as wide as its operands."""
        return self._record(self._ripple_carry(a, b, carry), (1, a), (1, b), (1, (carry,)))

    def read_rom(self, memory: Memory, limb: int, width: int, address: Bits) -> Bits:
        """Build a multiplexer tree that reads one limb of a memory that is never written.

        The `address` is never past the last row. Bits with no initial value are free variables.
        """

        def contents(row: int) -> Bits:
            value = int(memory.initial[row, limb])
            defined = int(memory.defined[row, limb])
            free: Sequence[int] = self.logic.variables(width) if ~defined % (1 << width) else ()
            return tuple(value >> bit & 1 if defined >> bit & 1 else free[bit] for bit in range(width))

        def subtree(levels: int, first_row: int) -> Bits:
            """Choose among `2**levels` rows by the low bits of the address."""
            if not levels:
                return contents(first_row)
            bit = address[levels - 1]
            middle_row = first_row + (1 << (levels - 1))
            if bit == 0 or middle_row >= memory.depth:
                return subtree(levels - 1, first_row)
            upper = subtree(levels - 1, middle_row)
            return upper if bit == 1 else self.logic.mux_word(bit, upper, subtree(levels - 1, first_row))

        return subtree(len(address), 0)

    def _subtract(self, a: Bits, b: Bits) -> Bits:
        return self._record(self._ripple_carry(a, invert(b), 1), (1, a), (-1, b))

    def _record(self, result: Bits, *terms: tuple[int, Bits]) -> Bits:
        """Record that `result` is the sum of `terms`, each a factor and a word, and return it."""
        operands = tuple(LinearForm().add_form(form_of(word), factor) for factor, word in terms)
        self.additions.append(Addition(operands, result))
        return result

    def _ripple_carry(self, a: Bits, b: Bits, carry: int) -> Bits:
        sums = []
        for x, y in zip(a, b, strict=True):
            sums.append(self.logic.parity((x, y, carry)))
            carry = self.logic.majority(x, y, carry)
        return tuple(sums)

    def _multiply(self, a: Bits, b: Bits) -> Bits:
        """Build a product as wide as its operands. If either is constant, it must be `b`."""
        width = len(a)
        if _is_constant(b):
            # As a linear form, a sign extension is one term, and a negative constant takes no more rows.
            factor = sum(bit << shift for shift, bit in enumerate(b)) - (b[-1] << width)
            product = LinearForm().add_form(form_of(a, signed=True), factor)
            return self._record(build_sum(self.logic, product, width), (factor, a))
        total = (0,) * width
        for shift, b_bit in enumerate(b):
            row = (0,) * shift + tuple(self.logic.and_(b_bit, a_bit) for a_bit in a[: width - shift])
            total = self._ripple_carry(total, row, 0)
        return total

    def _divide(self, a: Bits, b: Bits) -> tuple[Bits, Bits]:
        """Build a restoring divider, and return the quotient and the remainder."""
        quotient: Bits = ()
        remainder = (0,) * len(a)
        for bit in reversed(a):
            *difference, _, borrow = self._ripple_carry((bit, *remainder, 0), invert((*b, 0, 0)), 1)
            remainder = self.logic.mux_word(borrow, (bit, *remainder[:-1]), difference)
            quotient = (borrow ^ 1, *quotient)
        return quotient, remainder

    def _shift_right(self, a: Bits, amount: Bits) -> Bits:
        for power, bit in enumerate(amount):
            kept = a[1 << power :]
            a = self.logic.mux_word(bit, kept + (0,) * (len(a) - len(kept)), a)
        return a


def _is_constant(word: Bits) -> bool:
    return max(word) < 2


def unstalled(valid: bool | None = None) -> PortLevels:
    """Return the levels for a cycle with no reset and no stall. `i_valid` is free if `valid` is None."""
    levels = {"rst": 0, "o_ready": 1}
    if valid is not None:
        levels["i_valid"] = int(valid)
    return levels


class Unrolling:
    """A time-frame expansion of a design: each of its signals, in each cycle, as literals of a gate graph.

    The registers in cycle 0 are free variables. Gates are built only on demand, and never for the arm of a
    multiplexer that a constant condition rules out.

    Parameters
    ----------
    hardware : WordLevelDesign
    blaster : BitBlaster
        Builds the gates.
    levels : callable
        Gives the input ports that are fixed in a cycle. All other inputs are free variables.
    free : dict, optional
        The free variables so far, which it adds to. Unrollings that share it use the same variables for the
        same things. A register's initial bits are under its node.

    Attributes
    ----------
    undefined : list of int
        The nodes of the variables that stand for an x.
    """

    def __init__(
        self,
        hardware: WordLevelDesign,
        blaster: BitBlaster,
        levels: Callable[[int], PortLevels],
        free: dict[Hashable, Bits] | None = None,
    ) -> None:
        self._hardware = hardware
        self._nodes = hardware.nodes
        self._blaster = blaster
        self._logic = blaster.logic
        self._levels = levels
        self._free = {} if free is None else free
        self._words: dict[_TimedNode, Bits] = {}
        self._first_cycles: dict[int, int] = {}
        self.undefined: list[int] = []

    @classmethod
    def from_state(
        cls, hardware: WordLevelDesign, blaster: BitBlaster, state: TernaryState, *, sends: bool
    ) -> "Unrolling":
        """Start from `state`, and never stall. No vector is offered, except in cycle 0 if it `sends`."""
        registers: dict[Hashable, Bits] = {}
        for node, bits in state.items():
            pairs = zip(bits, blaster.logic.variables(len(bits)), strict=True)
            registers[node] = tuple(variable if bit is None else bit for bit, variable in pairs)
        return cls(hardware, blaster, lambda cycle: unstalled(sends and cycle == 0), registers)

    def port(self, name: str, cycle: int) -> Bits:
        """Return the literals of an input or output port in a cycle."""
        if name not in self._hardware.inputs:
            return self.literals(self._hardware.outputs[name], cycle)
        level = self._levels(cycle).get(name)
        if level is not None:
            return (level,)
        return self._variables((name, cycle), self._hardware.inputs[name])

    def register(self, number: int, cycle: int) -> Bits:
        """Return the literals of the register with this node number in a cycle."""
        return self.literals(bits_of(number, self._nodes[number].width), cycle)

    def literals(self, bits: Bits, cycle: int) -> Bits:
        """Return the literals of some `bits` of the word-level graph in a cycle."""
        stack: list[tuple[_TimedNode | None, _Evaluation]] = [(None, self._read(bits, cycle))]
        while True:
            timed_node, evaluation = stack[-1]
            try:
                needed = next(evaluation)
                stack.append((needed, self._evaluate(*needed)))
            except StopIteration as done:
                word: Bits = done.value
                if timed_node is None:
                    return word
                stack.pop()
                self._logic.deadline.check()
                self._words[timed_node] = word
                self._first_cycles.setdefault(*timed_node)

    def cycle_of(self, bits: Bits) -> int | None:
        """Return the cycle for which the latest of the built nodes of `bits` was first built, if any was."""
        built = [node for node in sources((bits,)) if node in self._first_cycles]
        return self._first_cycles[max(built)] if built else None

    def existing_literal(self, bit: int) -> int | None:
        """Return a bit's literal in the cycle for which it was first built, or None if it never was."""
        if bit < 2:
            return bit
        cycle = self.cycle_of((bit,))
        return None if cycle is None else self.literals((bit,), cycle)[0]

    def nearest_literal(self, bit: int) -> int:
        """As `existing_literal`, but build a new bit too, in the cycle of the nearest built one behind it."""
        frontier = [bit >> NODE_SHIFT]
        seen: set[int] = set()
        while frontier:
            cycles = [self._first_cycles[node] for node in frontier if node in self._first_cycles]
            if cycles:
                break
            operands = {operand for node in frontier for operand in sources(self._nodes[node].operands)}
            frontier = list(operands - seen)
            seen.update(frontier)
        return self.literals((bit,), max(cycles, default=0))[0]

    def _variables(self, key: Hashable, count: int) -> Bits:
        if key not in self._free:
            self._free[key] = self._logic.variables(count)
        return self._free[key]

    def _read(self, bits: Bits, cycle: int) -> _Evaluation:
        words = self._words
        for bit in bits:
            if bit > 1 and (bit >> NODE_SHIFT, cycle) not in words:
                yield bit >> NODE_SHIFT, cycle
        return tuple(
            [bit if bit < 2 else words[bit >> NODE_SHIFT, cycle][position(bit)] ^ (bit & 1) for bit in bits]
        )

    def _evaluate(self, number: int, cycle: int) -> _Evaluation:
        operation, width, operands, detail = self._nodes[number]
        lut = self._hardware.luts.get(number)
        if lut:
            inputs = yield from self._read(lut.inputs, cycle)
            return (self._blaster.lut(lut.table, inputs),)
        match operation:
            case "refused":
                raise HwnnError(detail())
            case "input":
                port, limb = detail
                if port is None:
                    (bit,) = self._variables((number, cycle), 1)
                    self.undefined.append(bit >> 1)
                    return (bit,)
                return self.port(port, cycle)[limb * LIMB :][:width]
            case "register" if cycle == 0:
                return self._variables(number, width)
            case "register":
                held = bits_of(number, width)
                return (yield from self._mux((detail.enable,), detail.next, held, cycle - 1))
            case "select":
                return (yield from self._mux(operands[2], operands[0], operands[1], cycle))
            case "read":
                memory, limb = detail
                if any(any(mask) for *_, mask in memory.writes):
                    raise Unprovable(
                        f"the memory {memory.name} can be written, and a proof takes only tables"
                    )
                address = yield from self._read(operands[0], cycle)
                return self._blaster.read_rom(memory, limb, width, address)
        with_carry = self._with_carry_in(*operands) if operation == "add" else None
        words = []
        for operand in with_carry or operands:
            words.append((yield from self._read(operand, cycle)))
        if with_carry:
            a, b, (carry,) = words
            return self._blaster.add(a, b, carry)
        return self._blaster.operate(operation, *words)

    def _mux(self, condition: Bits, if_true: Bits, if_false: Bits, cycle: int) -> _Evaluation:
        (select,) = yield from self._read(condition, cycle)
        if select < 2:
            return (yield from self._read(if_true if select else if_false, cycle))
        true_word = yield from self._read(if_true, cycle)
        false_word = yield from self._read(if_false, cycle)
        return self._logic.mux_word(select, true_word, false_word)

    def _with_carry_in(self, total: Bits, carry: Bits) -> tuple[Bits, Bits, Bits] | None:
        """Return the operands of `a + b + carry`: two additions in Verilog, but one row of full adders."""
        number = total[0] >> NODE_SHIFT
        inner = self._nodes[number]
        if inner.operation != "add" or any(carry[1:]):
            return None
        a, b = inner.operands
        width = len(total)
        padding = (0,) * (width - inner.width)
        may_overflow = padding and (a[-1] or b[-1])
        if total != bits_of(number, inner.width)[:width] + padding or may_overflow:
            return None
        return a[:width] + padding, b[:width] + padding, carry[:1]
