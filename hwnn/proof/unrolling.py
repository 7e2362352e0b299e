"""A design's signals as gates, cycle by cycle, from any state of its registers."""

from collections.abc import Callable, Generator, Hashable

from hwnn.errors import HwnnError
from hwnn.proof.blasting import Blaster
from hwnn.proof.hardware import Hardware
from hwnn.proof.limits import Unfit
from hwnn.proof.logic import Bits
from hwnn.verify.native.graph import NODE_SHIFT, bits_of, position, sources
from hwnn.verify.native.limbs import LIMB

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
        hardware: Hardware,
        blaster: Blaster,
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
                    raise Unfit(f"the memory {memory.name} can be written, and a proof takes only tables")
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


def from_state(hardware: Hardware, blaster: Blaster, state: State, sends: bool) -> Unrolling:
    """A run with no vector, or if it `sends`, with one in cycle 0."""
    registers: dict[Hashable, Bits] = {}
    for node, bits in state.items():
        variables = blaster.logic.variables(len(bits))
        registers[node] = tuple(
            free if bit is None else bit for bit, free in zip(bits, variables, strict=True)
        )
    return Unrolling(hardware, blaster, lambda cycle: flowing(sends and cycle == 0), registers)
