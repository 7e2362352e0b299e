"""One neuron of an array: some multipliers, an adder tree and an accumulator."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import ceil, prod
from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler import Emitter, finish_circuit, logic_cells, new_arithmetic
from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination
from hwnn.hdl.compiler.circuit import Circuit, choose
from hwnn.hdl.compiler.products import square_range, square_terms
from hwnn.hdl.compiler.words import ZERO, Bit, Word, constant_bits
from hwnn.hdl.families import Resources
from hwnn.hdl.lib.control import Block, Pipe
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.values import joined

# Yosys gives a DSP block no product of fewer bits.
_LEAST_DSP_BITS = 11
_SAMPLE_LANES = 8


@dataclass(frozen=True)
class Multiplier:
    """Weight times input: written as a product for a `dsp`, or else as rows of LUTs.

    To save logic, it may add `surplus` to the product of each negative weight. Weights that are `fixed`
    let the biases make up for that. With an `alignment`, it shifts the two and squares their difference.
    """

    inputs: ValueRange
    weights: ValueRange
    dsp: bool
    fixed: bool
    architecture: Architecture
    alignment: tuple[int, int] | None = None

    @cached_property
    def factors(self) -> tuple[ValueRange, ValueRange]:
        if self.alignment is None:
            return self.inputs, self.weights
        inputs, weights = self.alignment
        span = ValueRange.holding(
            (x << inputs) - (w << weights) for x in self.inputs[:2] for w in self.weights[:2]
        )
        return span, span

    @property
    def is_wide(self) -> bool:
        widths = [each.width for each in self.factors]
        return min(widths) > 2 and sum(widths) >= _LEAST_DSP_BITS

    @property
    def _weight_chooses(self) -> bool:
        """Whether each row is the input times some bits of the weight, and not the other way round."""
        return self.weights.width <= self.inputs.width

    @cached_property
    def surplus(self) -> int:
        if self.dsp or self.alignment or not self.fixed or not self._weight_chooses:
            return 0
        return _surplus(self.weights, self.inputs)

    @cached_property
    def products(self) -> ValueRange:
        first, second = self.factors
        if self.alignment:
            return ValueRange.holding(square_range(first.low, first.high))
        return first.times(second)

    def terms(self, arithmetic: Arithmetic, lanes: int) -> Iterator[tuple[int, Word]]:
        """Give the circuit its inputs, and return terms that add up to the products."""
        circuit = arithmetic.circuit
        if self.dsp:
            yield from ((1, self.products.input_to(circuit)) for _ in range(lanes))
            return
        inputs, weights = (
            [span.input_to(circuit) for _ in range(lanes)] for span in (self.inputs, self.weights)
        )
        if self.alignment:
            scales = 1 << self.alignment[0], -1 << self.alignment[1]
            for operands in zip(inputs, weights, strict=True):
                yield from square_terms(
                    circuit, arithmetic.value(LinearCombination.of(scales, operands), name="offset")
                )
            return
        spans = (self.weights, self.inputs)[:: 1 if self._weight_chooses else -1]
        for pair in zip(weights, inputs, strict=True):
            chooser, other = pair if self._weight_chooses else pair[::-1]
            yield from _rows(circuit, chooser, other)
            if unwanted := _surplus(*spans) - self.surplus:
                yield -unwanted, Word((chooser.negative,), 0, 1)

    def cost(self, lanes: int) -> Resources:
        """Of so many, with their adder tree. Larger trees are judged from a small one."""
        sample = min(lanes, _SAMPLE_LANES)
        cells, bits = _cells(self, sample), self.architecture.target.dsp_bits
        blocks = prod(ceil(each.width / bits) for each in self.factors)
        cells += sample * self.factors[0].width * bool(self.dsp and self.alignment)
        return Resources(
            ceil(cells * lanes / sample * (1 + 0.04 * (lanes > sample))), dsps=self.dsp * blocks * lanes
        )


def _has_digit(chooser: ValueRange | Word) -> bool:
    return chooser.low < 0 and (chooser.low < -1 or chooser.high > 0)


def _digit_width(chooser: ValueRange | Word, other: ValueRange | Word) -> int:
    """The bits of the top row. A chooser of -1, 0 or 1 never doubles it."""
    return ValueRange(other.low, other.high).width + (chooser.low < -1 or chooser.high > 1)


def _surplus(chooser: ValueRange, other: ValueRange) -> int:
    """What `_rows` adds when the chooser is negative, as it negates by inverting."""
    if not _has_digit(chooser):
        return 0
    return (-1 if other.low < 0 else (1 << _digit_width(chooser, other)) - 1) << chooser.width - 2


def _rows(circuit: Circuit, chooser: Word, other: Word) -> Iterator[tuple[int, Word]]:
    """A row for each bit of `chooser`, but one for the top two if they count -2, -1, 0 or 1 times."""
    singles = len(chooser.bits) - 2 * _has_digit(chooser)
    for place, bit in enumerate(chooser.bits[:singles]):
        row = circuit.select("row", [(bit, other.bits)], constant_bits(0, len(other.bits)))
        yield (
            (-1 if chooser.signed and singles == len(chooser.bits) else 1) << place,
            other._replace(bits=row),
        )
    if singles == len(chooser.bits):
        return
    width = _digit_width(chooser, other)
    once, (odd, negative) = other.resized(width), chooser.bits[singles:]

    def digit(single: Bit, double: Bit) -> Bit:
        if width == len(other.bits):
            return circuit.logic("row", lambda o, n, x: o & (x ^ n), odd, negative, single)
        return circuit.logic(
            "row", lambda o, n, x, y: choose(o, x ^ n, n & ~y), odd, negative, single, double
        )

    low = -(1 << width - 1) * other.signed
    yield 1 << singles, Word(tuple(map(digit, once, (ZERO, *once))), low, low + (1 << width) - 1)


@lru_cache(maxsize=256)
def dot_product(multiplier: Multiplier, lanes: int) -> tuple[Circuit, ValueRange]:
    """The circuit that adds `lanes` products, and the range of its answer."""
    arithmetic = new_arithmetic(multiplier.architecture)
    weights, words = zip(*multiplier.terms(arithmetic, lanes), strict=True)
    total, products, surplus = LinearCombination.of(weights, words), multiplier.products, multiplier.surplus
    low = max(total.low, lanes * (products.low + min(surplus, 0)))
    high = min(total.high, lanes * (products.high + max(surplus, 0)))
    span = ValueRange.holding((low, high))
    arithmetic.circuit.outputs = arithmetic.value(LinearCombination(total.terms, low, high)).resized(
        span.width
    )
    return finish_circuit(arithmetic.circuit, multiplier.architecture), span


@lru_cache(maxsize=1024)
def _cells(multiplier: Multiplier, lanes: int) -> int:
    circuit, _ = dot_product(multiplier, lanes)
    return max(logic_cells(circuit) - circuit.stages - 4, 0)


class FoldedNeuron(Block):
    """Adds up `inputs` times `weights`, `lanes` at a time.

    The products reach the accumulator after `product_delay` cycles with `advance`. There, those with
    `add` count, and `first` and `last` mark a sum's ends. A neuron whose sums take a single step has no
    accumulator, and ignores the three. One that does not multiply takes the `products` of DSP blocks.
    """

    def __init__(
        self,
        multiplier: Multiplier,
        lanes: int,
        sums: ValueRange,
        *,
        accumulates: bool,
        multiplies: bool = True,
    ) -> None:
        self._multiplier, self._lanes, self._accumulates = multiplier, lanes, accumulates
        operands = {"inputs": multiplier.inputs, "weights": multiplier.weights}
        if not multiplies:
            operands = {"products": multiplier.products}
        members = {name: In(lanes * span.width) for name, span in operands.items()}
        flags = dict.fromkeys(("advance", "add", "first", "last"), In(1))
        super().__init__({**members, **flags, "sum": Out(sums.width)})

    @staticmethod
    def product_delay(multiplier: Multiplier, lanes: int) -> int:
        adds = lanes > 1 or not multiplier.dsp
        return adds * dot_product(multiplier, lanes)[0].stages + 2 * multiplier.dsp

    def elaborate(self, platform: Any) -> Module:
        m, multiplier = Module(), self._multiplier
        circuit, span = dot_product(multiplier, self._lanes)
        given, products = "products" in self.signature.members, Signal(span.shape, name="added")
        if given:
            operands = self.products
        else:
            operands = self._products(m) if multiplier.dsp else joined([self.inputs, self.weights])
        # Yosys can drop an iCE40 DSP whose product goes through two registers in a row.
        if given or self._lanes > 1 or not multiplier.dsp:
            operands = Emitter(m, platform, circuit, self.advance).emit(operands)
        m.d.comb += products.eq(operands)
        if not self._accumulates:
            m.d.comb += self.sum.eq(products)
            return m
        total = Signal(len(self.sum), reset_less=True)
        m.d.comb += self.sum.eq(total)
        with m.If(self.add):
            if circuit.family.inverts_sums:  # The choice fits in the adder's own LUTs.
                m.d.sync += total.eq(Mux(self.first, products, total + products))
            else:  # A second set of flip-flops is free, and so is clearing them.
                partial = Signal(len(self.sum))
                m.d.sync += [total.eq(added := partial + products), partial.eq(Mux(self.last, 0, added))]
        return m

    def _products(self, m: Module) -> Value:
        """Registers on both sides go into the DSP blocks."""
        pipe, multiplier = Pipe(m, self.advance), self._multiplier
        pairs = zip(multiplier.inputs.lanes(self.inputs), multiplier.weights.lanes(self.weights), strict=True)
        products = []
        for lane, (x, w) in enumerate(pairs):
            if shifts := multiplier.alignment:
                offset = multiplier.factors[0].read(x.shift_left(shifts[0]) - w.shift_left(shifts[1]))
                x = w = pipe.data(f"offset{lane}_", offset)
            else:
                x, w = pipe.data(f"input{lane}_", x), pipe.data(f"weight{lane}_", w)
            products.append(pipe.data(f"product{lane}_", x * w)[: multiplier.products.width])
        return joined(products)
