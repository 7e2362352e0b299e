"""Arithmetic as a textbook draws it: shifted inputs, a tree of adders, and a comparator."""

from collections import deque
from collections.abc import Sequence

from hwnn.hdl.compiler.arithmetic import Arithmetic, Total
from hwnn.hdl.compiler.cells import Add, Compare, Rom
from hwnn.hdl.compiler.words import Bit, Bits, Word, signed_digits, width_for


class PlainArithmetic(Arithmetic):
    def _value(self, total: Total, constant: int, drop: int, keep: int | None, name: str) -> Word:
        exact_low, exact_high = total.low + constant, total.high + constant
        addends: deque[tuple[int, Word]] = deque()
        for weight, word in total.terms:
            if word.is_constant:
                constant += weight * word.low
            else:
                addends += [(sign, word.shifted(place)) for place, sign in signed_digits(weight)]
        if constant or all(sign < 0 for sign, _ in addends):
            addends.append((1, Word.constant(constant)))
        while len(addends) > 1:
            (right_sign, right), (sign, left) = sorted(
                (addends.popleft(), addends.popleft()), key=lambda each: each[0]
            )
            subtract = sign != right_sign
            low, high = (-right.high, -right.low) if subtract else (right.low, right.high)
            low, high = left.low + low, left.high + high
            if not addends:  # The whole sum's range is exact, though its parts share inputs.
                low, high = max(low, exact_low), min(high, exact_high)
            cell = Add("partial" if addends else name, left, right, subtract)
            addends.append((sign, Word.narrowed(self.circuit.add(cell, width_for(low, high)), low, high)))
        return addends[0][1].shifted(-drop)

    def _reaches(self, total: Total, threshold: int, name: str) -> Bit:
        return self._at_least(self.value(total), threshold, name)

    def _at_least(self, word: Word, threshold: int, name: str) -> Bit:
        return self.circuit.add(Compare(name, word, threshold), 1)[0]

    def look_up(self, address: Bits, entries: Sequence[int], width: int, name: str) -> Bits:
        return self.circuit.add(Rom(name, address, tuple(entries)), width)
