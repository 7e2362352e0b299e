"""A design's signals as gates, cycle by cycle, from any state of its registers.

The gates for each word-level operation of the native simulator's graph.
"""

from collections.abc import Callable, Generator, Hashable, Sequence
from typing import NamedTuple

from hwnn.errors import HwnnError
from hwnn.proof.design import WordLevelDesign
from hwnn.proof.gates import Bits, GateGraph, LutGates, Unprovable, build_lut
from hwnn.proof.numbers import LinearForm, add_up, form_of
from hwnn.verify.limbs import LIMB
from hwnn.verify.native.graph import NODE_SHIFT, bits_of, invert, position, sources
from hwnn.verify.native.state import Memory


class Addition(NamedTuple):
    """`bits` are the lowest of the sum of the `operands`."""

    operands: tuple[LinearForm, ...]
    bits: Bits


class BitBlaster:
    """It notes the `additions` that it makes, and by node the `luts`, as a proof can use what they mean."""

    def __init__(self, logic: GateGraph) -> None:
        self.logic = logic
        self.additions: list[Addition] = []
        self.luts: dict[int, list[LutGates]] = {}

    def look_up(self, table: int, inputs: Bits) -> int:
        output = build_lut(self.logic, table, inputs)
        self.luts.setdefault(output >> 1, []).append(LutGates(output, inputs, table))
        return output

    def operate(self, operation: str, a: Bits, b: Bits = ()) -> Bits:
        logic = self.logic
        match operation:
            case "and" | "or" | "xor":
                return tuple(map({"and": logic.and_, "or": logic.or_, "xor": logic.xor}[operation], a, b))
            case "add":
                return self.add(a, b)
            case "sub":
                return self._subtract(a, b)
            case "mul":
                return self._multiply(*sorted((a, b), key=lambda word: max(word) < 2))
            case "udiv" | "urem":
                return self._divide(a, b)[operation == "urem"]
            case "shl":
                return self._shift_down(a[::-1], b)[::-1]
            case "lshr":
                return self._shift_down(a, b)
            case "eq":
                return (logic.differ(a, b) ^ 1,)
            case "ult":
                return self._subtract((*a, 0), (*b, 0))[-1:]
            case "parity":
                return (logic.parity(a),)
        raise NotImplementedError(operation)

    def add(self, a: Bits, b: Bits, carry: int = 0) -> Bits:
        return self._noted(self._ripple(a, b, carry), (1, a), (1, b), (1, (carry,)))

    def _subtract(self, a: Bits, b: Bits) -> Bits:
        return self._noted(self._ripple(a, invert(b), 1), (1, a), (-1, b))

    def _noted(self, bits: Bits, *terms: tuple[int, Bits]) -> Bits:
        self.additions.append(
            Addition(tuple(LinearForm().include(form_of(word), factor) for factor, word in terms), bits)
        )
        return bits

    def _ripple(self, a: Bits, b: Bits, carry: int) -> Bits:
        sums = []
        for x, y in zip(a, b, strict=True):
            sums.append(self.logic.parity((x, y, carry)))
            carry = self.logic.majority(x, y, carry)
        return tuple(sums)

    def _multiply(self, a: Bits, b: Bits) -> Bits:
        width, total = len(a), (0,) * len(a)
        if max(b) < 2:
            # As a linear form, a sign extension is one term, and a negative constant takes no more rows.
            factor = sum(bit << place for place, bit in enumerate(b)) - (b[-1] << width)
            product = LinearForm().include(form_of(a, signed=True), factor)
            return self._noted(add_up(self.logic, product, width), (factor, a))
        for place, bit in enumerate(b):
            row = (0,) * place + tuple(self.logic.and_(bit, each) for each in a[: width - place])
            total = self._ripple(total, row, 0)
        return total

    def _divide(self, a: Bits, b: Bits) -> tuple[Bits, Bits]:
        quotient: Bits = ()
        remainder = (0,) * len(a)
        for bit in reversed(a):
            *trial, _, short = self._ripple((bit, *remainder, 0), invert((*b, 0, 0)), 1)
            remainder = self.logic.select(short, (bit, *remainder[:-1]), trial)
            quotient = (short ^ 1, *quotient)
        return quotient, remainder

    def _shift_down(self, a: Bits, amount: Bits) -> Bits:
        for power, bit in enumerate(amount):
            kept = a[1 << power :]
            a = self.logic.select(bit, kept + (0,) * (len(a) - len(kept)), a)
        return a

    def read(self, memory: Memory, limb: int, width: int, index: Bits) -> Bits:
        """One limb of a memory that is never written. Bits with no first value may be anything."""

        def word(row: int) -> Bits:
            value, defined = int(memory.initial[row, limb]), int(memory.defined[row, limb])
            anything: Sequence[int] = self.logic.variables(width) if ~defined % (1 << width) else ()
            return tuple(value >> at & 1 if defined >> at & 1 else anything[at] for at in range(width))

        def choice(place: int, row: int) -> Bits:
            """Among the rows that differ from `row` only below `place`. The index is never past the last."""
            if not place:
                return word(row)
            bit, upper = index[place - 1], row + (1 << place - 1)
            if bit == 0 or upper >= memory.depth:
                return choice(place - 1, row)
            high = choice(place - 1, upper)
            return high if bit == 1 else self.logic.select(bit, high, choice(place - 1, row))

        return choice(len(index), 0)


# The levels of some one-bit ports.
Held = dict[str, int]
# The bits of each register, by its node. None is unknown.
State = dict[int, tuple[int | None, ...]]
# A node of the graph in one cycle.
Moment = tuple[int, int]
# It yields each moment that it needs, and so runs without recursion.
Work = Generator[Moment, None, Bits]


def flowing(valid: bool | None = None) -> Held:
    """The ports of a stream that is not stalled. With None, a vector may be offered or not."""
    return {"rst": 0, "o_ready": 1} | ({} if valid is None else {"i_valid": int(valid)})


class Unrolling:
    """`held` gives the one-bit ports that are fixed in a cycle. All other inputs are free variables.

    So are the registers in cycle 0. Unrollings that share `free` have the same variables for the same things.
    Gates are made only as they are asked for, and never for the side of a choice that is not taken.
    """

    def __init__(
        self,
        hardware: WordLevelDesign,
        blaster: BitBlaster,
        held: Callable[[int], Held],
        free: dict[Hashable, Bits] | None = None,
    ) -> None:
        self._hardware, self._nodes = hardware, hardware.nodes
        self._blaster, self._logic = blaster, blaster.logic
        self._held, self._free = held, {} if free is None else free
        self._words: dict[Moment, Bits] = {}
        self._cycles: dict[int, int] = {}
        # The nodes that stand for an x.
        self.undefined: list[int] = []

    def port(self, name: str, cycle: int) -> Bits:
        if name not in self._hardware.inputs:
            return self.bits(self._hardware.outputs[name], cycle)
        if (level := self._held(cycle).get(name)) is not None:
            return (level,)
        return self._variables((name, cycle), self._hardware.inputs[name])

    def _variables(self, key: Hashable, count: int) -> Bits:
        if key not in self._free:
            self._free[key] = self._logic.variables(count)
        return self._free[key]

    def bits(self, bits: Bits, cycle: int) -> Bits:
        """The literals for bits of the graph."""
        stack: list[tuple[Moment | None, Work]] = [(None, self._read(bits, cycle))]
        while True:
            moment, work = stack[-1]
            try:
                needed = next(work)
                stack.append((needed, self._compute(*needed)))
            except StopIteration as done:
                word: Bits = done.value
                if moment is None:
                    return word
                stack.pop()
                self._logic.deadline.check()
                self._words[moment] = word
                self._cycles.setdefault(*moment)

    def register(self, number: int, cycle: int) -> Bits:
        return self.bits(bits_of(number, self._nodes[number].width), cycle)

    def cycle_of(self, bits: Bits) -> int | None:
        """The first cycle that has needed the last computed of `bits`, of those that any has."""
        needed = [node for node in sources((bits,)) if node in self._cycles]
        return self._cycles[max(needed)] if needed else None

    def made(self, bit: int) -> int | None:
        """A bit's literal in the first cycle that has needed it, if any has."""
        cycle = self.cycle_of((bit,))
        return bit if bit < 2 else None if cycle is None else self.bits((bit,), cycle)[0]

    def make(self, bit: int) -> int:
        """As `made`. A bit that nothing has needed takes the cycle of the nearest one before it that has."""
        nodes, seen = [bit >> NODE_SHIFT], set[int]()
        while nodes and not (cycles := [self._cycles[node] for node in nodes if node in self._cycles]):
            nodes = list({each for node in nodes for each in sources(self._nodes[node].operands)} - seen)
            seen.update(nodes)
        return self.bits((bit,), max(cycles, default=0))[0]

    def _read(self, bits: Bits, cycle: int) -> Work:
        words = self._words
        for bit in bits:
            if bit > 1 and (bit >> NODE_SHIFT, cycle) not in words:
                yield bit >> NODE_SHIFT, cycle
        return tuple(
            [bit if bit < 2 else words[bit >> NODE_SHIFT, cycle][position(bit)] ^ bit & 1 for bit in bits]
        )

    def _compute(self, number: int, cycle: int) -> Work:
        operation, width, operands, detail = self._nodes[number]
        if lut := self._hardware.luts.get(number):
            return (self._blaster.look_up(lut.table, (yield from self._read(lut.inputs, cycle))),)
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
                return (yield from self._choice((detail.enable,), detail.next, held, cycle - 1))
            case "select":
                return (yield from self._choice(operands[2], operands[0], operands[1], cycle))
            case "read":
                memory, limb = detail
                if any(any(mask) for *_, mask in memory.writes):
                    raise Unprovable(
                        f"the memory {memory.name} can be written, and a proof takes only tables"
                    )
                return self._blaster.read(memory, limb, width, (yield from self._read(operands[0], cycle)))
        if operation == "add" and (three := self._with_carry(*operands)):
            a, b = (yield from self._read(three[0], cycle)), (yield from self._read(three[1], cycle))
            return self._blaster.add(a, b, *(yield from self._read(three[2], cycle)))
        words = []
        for operand in operands:
            words.append((yield from self._read(operand, cycle)))
        return self._blaster.operate(operation, *words)

    def _choice(self, condition: Bits, chosen: Bits, otherwise: Bits, cycle: int) -> Work:
        (taken,) = yield from self._read(condition, cycle)
        if taken < 2:
            return (yield from self._read(chosen if taken else otherwise, cycle))
        one, other = (yield from self._read(chosen, cycle)), (yield from self._read(otherwise, cycle))
        return self._logic.select(taken, one, other)

    def _with_carry(self, total: Bits, carry: Bits) -> tuple[Bits, Bits, Bits] | None:
        """The operands of `a + b + carry`, which is two additions in Verilog but one row of full adders."""
        number = total[0] >> NODE_SHIFT
        inner, width = self._nodes[number], len(total)
        if inner.operation != "add" or any(carry[1:]):
            return None
        a, b = inner.operands
        padding = (0,) * (width - inner.width)
        if total != bits_of(number, inner.width)[:width] + padding or (padding and (a[-1] or b[-1])):
            return None
        return a[:width] + padding, b[:width] + padding, carry[:1]


def from_state(hardware: WordLevelDesign, blaster: BitBlaster, state: State, sends: bool) -> Unrolling:
    """A run with no vector, or if it `sends`, with one in cycle 0."""
    registers: dict[Hashable, Bits] = {}
    for node, bits in state.items():
        variables = blaster.logic.variables(len(bits))
        registers[node] = tuple(
            free if bit is None else bit for bit, free in zip(bits, variables, strict=True)
        )
    return Unrolling(hardware, blaster, lambda cycle: flowing(sends and cycle == 0), registers)
