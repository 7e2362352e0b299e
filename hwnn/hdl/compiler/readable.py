"""Cells for `--plain`: a `NeuronArray` for a layer's neurons, and Verilog's own operators around it.

The operators are quick to build, so they also serve the draft that finds a network's constant neurons.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import add, ge, sub
from typing import Any

from amaranth import Const, Value

from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination
from hwnn.hdl.compiler.cells import Cell, CellBuilder, Ripple, Rom
from hwnn.hdl.compiler.circuit import Circuit
from hwnn.hdl.compiler.subexpressions import digit_count
from hwnn.hdl.compiler.words import Bit, Bits, Word, signed_digits, width_for
from hwnn.hdl.families import Family
from hwnn.hdl.reference import NeuronArray, shape_of
from hwnn.hdl.verilog import buffered

# Amaranth's simulator fails on ports not much wider.
_MAX_PORT_BITS = 12_000


@dataclass(eq=False)
class ArrayCell(Cell):
    """A `NeuronArray` on `words`. Its outputs are the lowest `widths[n]` bits of each neuron's `y`."""

    words: Sequence[Word]
    weights: Sequence[Sequence[int]]
    biases: Sequence[int]
    threshold: int | None
    widths: Sequence[int]

    def __post_init__(self) -> None:
        self.shape = shape_of(min(word.low for word in self.words), max(word.high for word in self.words))
        self._width: int = self.shape.width
        # The rows that each neuron adds up: its bias, and one per signed digit of each weight.
        self._rows = [1 + sum(map(digit_count, row)) for row in self.weights]
        self._inputs = tuple(bit for word in self.words for bit in word.resized(self._width))

    @property
    def inputs(self) -> Bits:
        return self._inputs

    def cost(self, family: Family) -> int:
        # Yosys adds a row of two LUTs per bit for each digit of a weight.
        return sum(self._rows) * (2 * self._width + 1)

    def delay(self, family: Family) -> float:
        levels = max(self._rows).bit_length() + (self.threshold is not None)
        return levels * family.chain_delay + (self._width + levels) * family.carry_delay

    def build(self, builder: CellBuilder) -> None:
        array = NeuronArray(self.shape, self.weights, self.biases, self.threshold)
        builder.m.submodules[builder.name] = array
        array.x.as_value().name = f"{builder.name}_x"
        array.y.as_value().name = f"{builder.name}_y"
        builder.m.d.comb += array.x.eq(buffered(builder.read(self.inputs)))
        outputs = iter(self.outputs)
        port = "weighted_sum" if self.threshold is None else "fired"
        for neuron, width in enumerate(self.widths):
            bits = tuple(islice(outputs, width))
            builder.drive(buffered(array.y[neuron][:width]), f"_neuron{neuron}_{port}", bits)


def add_array(
    circuit: Circuit,
    words: Sequence[Word],
    weights: Sequence[Sequence[int]],
    biases: Sequence[int],
    threshold: int | None,
    ranges: Sequence[tuple[int, int]],
) -> list[Word] | None:
    """The outputs of a new `NeuronArray`, which lie in `ranges`; or None if its ports would be too wide."""
    widths = [shape_of(low, high).width for low, high in ranges]
    cell = ArrayCell("", words, weights, biases, threshold, widths)
    if max(len(cell.inputs), len(widths) * max(widths)) > _MAX_PORT_BITS:
        return None
    bits = iter(circuit.add(cell, sum(widths)))
    return [
        Word.narrowed(tuple(islice(bits, width)), *ends) for width, ends in zip(widths, ranges, strict=True)
    ]


@dataclass(eq=False)
class OperatorCell(Ripple):
    """`left` + `right`, `left` - `right`, or `left` >= `right`."""

    operator: Callable[[Any, Any], Any]
    left: Word
    right: Word

    @property
    def inputs(self) -> Bits:
        return self.left.bits + self.right.bits

    @property
    def columns(self) -> Sequence[Bits]:
        width = len(self.left.bits) if self.operator is ge else len(self.outputs)
        return list(zip(self.left.resized(width), self.right.resized(width), strict=True))

    def cost(self, family: Family) -> int:
        return family.chain_cells(sum(any(bits) for bits in self.columns), False, False)

    def build(self, builder: CellBuilder) -> None:
        def number(word: Word) -> Value:
            if word.is_constant:
                return Const(word.low)
            return builder.read(word.bits).as_signed() if word.signed else builder.read(word.bits)

        builder.drive(self.operator(number(self.left), number(self.right)))


class OperatorArithmetic(Arithmetic):
    """Sums as trees of `+` and `-` on shifted words, comparisons as `>=`, and tables as ROMs."""

    def _value(self, total: LinearCombination, constant: int, drop: int, keep: int | None, name: str) -> Word:
        addends: deque[tuple[int, Word]] = deque()
        offset = constant
        for weight, word in total.terms:
            if word.is_constant:
                offset += weight * word.low
            else:
                addends += [(sign, word.shifted(shift)) for shift, sign in signed_digits(weight)]
        if offset or all(sign < 0 for sign, _ in addends):
            addends.append((1, Word.constant(offset)))
        while len(addends) > 1:
            pair = addends.popleft(), addends.popleft()
            (sign, left), (right_sign, right) = sorted(pair, key=lambda addend: -addend[0])
            partial = LinearCombination.of((1, sign * right_sign), (left, right))
            # The whole sum's range is exact, though its parts share inputs.
            low = partial.low if addends else max(partial.low, total.low + constant)
            high = partial.high if addends else min(partial.high, total.high + constant)
            cell = OperatorCell(
                "partial" if addends else name, add if sign == right_sign else sub, left, right
            )
            addends.append((sign, Word.narrowed(self.circuit.add(cell, width_for(low, high)), low, high)))
        return addends[0][1].shifted(-drop)

    def _reaches(self, total: LinearCombination, threshold: int, name: str) -> Bit:
        return self.at_least(self.value(total), threshold, name)

    def _at_least(self, word: Word, threshold: int, name: str) -> Bit:
        if (word.low, word.high) == (0, 1):
            return word.bits[0]
        return self.circuit.add(OperatorCell(name, ge, word, Word.constant(threshold)), 1)[0]

    def look_up(self, address: Bits, entries: Sequence[int], width: int, name: str) -> Bits:
        return self.circuit.add(Rom(name, address, tuple(entries)), width)
