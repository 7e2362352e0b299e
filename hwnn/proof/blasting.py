"""The gates for each word-level operation of the native simulator's graph."""

from collections.abc import Sequence
from typing import NamedTuple

from hwnn.proof.logic import Bits, Logic
from hwnn.proof.luts import Lut, build_lut
from hwnn.proof.numbers import Form, add_up, form_of
from hwnn.verify.native.graph import invert
from hwnn.verify.native.state import Memory


class Addition(NamedTuple):
    """`bits` are the lowest of the sum of the `operands`."""

    operands: tuple[Form, ...]
    bits: Bits


class Blaster:
    """It notes the `additions` that it makes, and by node the `luts`, as a proof can use what they mean."""

    def __init__(self, logic: Logic) -> None:
        self.logic = logic
        self.additions: list[Addition] = []
        self.luts: dict[int, list[Lut]] = {}

    def look_up(self, table: int, inputs: Bits) -> int:
        output = build_lut(self.logic, table, inputs)
        self.luts.setdefault(output >> 1, []).append(Lut(output, inputs, table))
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
            Addition(tuple(Form().include(form_of(word), factor) for factor, word in terms), bits)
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
            product = Form().include(form_of(a, signed=True), factor)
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
