"""The multiply-accumulate neuron of a folded array: multipliers, an adder tree and an accumulator.

A multiplier is either a DSP block or rows of partial products in LUTs. The bits of one operand, the
*selector*, each enable a row of the other, the *multiplicand*. The top two bits of a signed selector are
recoded into one radix-4 (Booth) digit, which saves a row.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import ceil, prod
from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler.arithmetic import LinearCombination, square_range, square_terms
from hwnn.hdl.compiler.circuit import CONSTANT_CELLS, HANDSHAKE_CELLS, Circuit, choose
from hwnn.hdl.compiler.words import ZERO, Bit, Word, constant_bits
from hwnn.hdl.families import Resources
from hwnn.hdl.lib.circuit import NamedCircuit
from hwnn.hdl.lib.control import Block, Pipe
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.values import joined

# Yosys maps no narrower product to a DSP block.
_MIN_DSP_BITS = 11
# A DSP block has a register before its multiplier and one after.
_DSP_CYCLES = 2
# The cost of more lanes than this is extrapolated, with a margin for the wider adders.
_MAX_SAMPLED_LANES = 8
_EXTRAPOLATION_MARGIN = 1.04


@dataclass(frozen=True)
class Multiplier:
    """How an input is multiplied by a weight.

    Attributes
    ----------
    inputs, weights : ValueRange
        The ranges of the operands.
    dsp : bool
        Whether to use DSP blocks rather than LUTs.
    fixed : bool
        Whether the weights never change, so that the biases can cancel an `offset`.
    architecture : Architecture
        The FPGA family, clock and style.
    alignment : tuple of int, optional
        For a distance layer, the left shifts of the input and the weight. The result is then the square of
        their difference.
    """

    inputs: ValueRange
    weights: ValueRange
    dsp: bool
    fixed: bool
    architecture: Architecture
    alignment: tuple[int, int] | None = None

    @cached_property
    def factors(self) -> tuple[ValueRange, ValueRange]:
        """The ranges of the two numbers that are multiplied."""
        if self.alignment is None:
            return self.inputs, self.weights
        input_shift, weight_shift = self.alignment
        differences = ValueRange.holding(
            (x << input_shift) - (w << weight_shift) for x in self.inputs.bounds for w in self.weights.bounds
        )
        return differences, differences

    @property
    def suits_dsp(self) -> bool:
        """Whether the factors are wide enough for synthesis to use a DSP block."""
        widths = [factor.width for factor in self.factors]
        return min(widths) > 2 and sum(widths) >= _MIN_DSP_BITS

    @property
    def _weight_selects_rows(self) -> bool:
        """Whether each row is the input times some bits of the weight, and not the other way round."""
        return self.weights.width <= self.inputs.width

    @cached_property
    def offset(self) -> int:
        """The constant error in each product with a negative weight. The biases cancel it, for no logic."""
        if self.dsp or self.alignment or not self.fixed or not self._weight_selects_rows:
            return 0
        return _negation_error(self.weights, self.inputs)

    @cached_property
    def products(self) -> ValueRange:
        """The range of an exact product."""
        first, second = self.factors
        if self.alignment:
            return ValueRange.holding(square_range(first.low, first.high))
        return first.times(second)

    def terms(self, logic: NamedCircuit, lanes: int) -> Iterator[tuple[int, Word]]:
        """Add the input ports to `logic`, and yield (coefficient, word) terms whose sum is the products'."""
        if self.dsp:
            for product in logic.add_lanes("products", self.products, lanes):
                yield 1, product
            return
        inputs = logic.add_lanes("inputs", self.inputs, lanes)
        weights = logic.add_lanes("weights", self.weights, lanes)
        if self.alignment:
            scales = 1 << self.alignment[0], -1 << self.alignment[1]
            for operands in zip(inputs, weights, strict=True):
                difference = logic.arithmetic.value(LinearCombination.of(scales, operands), name="offset")
                yield from square_terms(logic.circuit, difference)
            return
        if self._weight_selects_rows:
            pairs = zip(weights, inputs, strict=True)
            error = _negation_error(self.weights, self.inputs) - self.offset
        else:
            pairs = zip(inputs, weights, strict=True)
            error = _negation_error(self.inputs, self.weights)
        for selector, multiplicand in pairs:
            yield from _partial_products(logic.circuit, selector, multiplicand)
            if error:
                yield -error, Word((selector.negative,), 0, 1)

    def cost(self, lanes: int) -> Resources:
        """Estimate the size of `lanes` multipliers with their adder tree."""
        sampled = min(lanes, _MAX_SAMPLED_LANES)
        cells = _dot_product_cells(self, sampled)
        if self.dsp and self.alignment:
            cells += sampled * self.factors[0].width
        margin = _EXTRAPOLATION_MARGIN if lanes > sampled else 1
        dsp_bits = self.architecture.target.dsp_bits
        dsps = prod(ceil(factor.width / dsp_bits) for factor in self.factors) if self.dsp else 0
        return Resources(ceil(cells * lanes / sampled * margin), dsps=dsps * lanes)


def _has_booth_digit(selector: ValueRange | Word) -> bool:
    """Whether the selector is signed and has at least two bits."""
    return selector.low < 0 and (selector.low < -1 or selector.high > 0)


def _booth_row_width(selector: ValueRange | Word, multiplicand: ValueRange | Word) -> int:
    """The bits of the top row. A selector of -1, 0 or 1 never doubles the multiplicand."""
    width = ValueRange(multiplicand.low, multiplicand.high).width
    return width + 1 if selector.low < -1 or selector.high > 1 else width


def _negation_error(selector: ValueRange, multiplicand: ValueRange) -> int:
    """The error of `_partial_products` for a negative selector, as it negates by one's complement."""
    if not _has_booth_digit(selector):
        return 0
    all_ones = -1 if multiplicand.low < 0 else (1 << _booth_row_width(selector, multiplicand)) - 1
    return all_ones << (selector.width - 2)


def _partial_products(circuit: Circuit, selector: Word, multiplicand: Word) -> Iterator[tuple[int, Word]]:
    """Yield a row per bit of `selector`, but one for the top two if they form a digit of -2, -1, 0 or 1."""
    has_digit = _has_booth_digit(selector)
    plain_bits = selector.bits[:-2] if has_digit else selector.bits
    # A signed selector with no digit is a lone sign bit.
    sign = -1 if selector.signed and not has_digit else 1
    for position, bit in enumerate(plain_bits):
        row = circuit.select("row", [(bit, multiplicand.bits)], constant_bits(0, len(multiplicand.bits)))
        yield sign << position, multiplicand._replace(bits=row)
    if not has_digit:
        return
    width = _booth_row_width(selector, multiplicand)
    extended = multiplicand.resized(width)
    odd, negative = selector.bits[-2:]

    def row_bit(single: Bit, double: Bit) -> Bit:
        if width == len(multiplicand.bits):
            return circuit.logic("row", lambda o, n, x: o & (x ^ n), odd, negative, single)
        return circuit.logic(
            "row", lambda o, n, x, y: choose(o, x ^ n, n & ~y), odd, negative, single, double
        )

    low = -(1 << (width - 1)) if multiplicand.signed else 0
    bits = tuple(map(row_bit, extended, (ZERO, *extended)))
    yield 1 << len(plain_bits), Word(bits, low, low + (1 << width) - 1)


@lru_cache(maxsize=256)
def dot_product(multiplier: Multiplier, lanes: int) -> tuple[NamedCircuit, ValueRange]:
    """Return the circuit whose output `sum` adds `lanes` products, and the range of that sum."""
    logic = NamedCircuit(multiplier.architecture)
    coefficients, words = zip(*multiplier.terms(logic, lanes), strict=True)
    total = LinearCombination.of(coefficients, words)
    low = max(total.low, lanes * (multiplier.products.low + min(multiplier.offset, 0)))
    high = min(total.high, lanes * (multiplier.products.high + max(multiplier.offset, 0)))
    sums = ValueRange.holding((low, high))
    word = logic.arithmetic.value(LinearCombination(total.terms, low, high))
    logic.outputs["sum"] = word.resized(sums.width)
    return logic.finish(), sums


@lru_cache(maxsize=1024)
def _dot_product_cells(multiplier: Multiplier, lanes: int) -> int:
    """The circuit's cells, without the valid flags, constants and handshake that only a whole core has."""
    logic, _ = dot_product(multiplier, lanes)
    return max(logic.cells - logic.latency - CONSTANT_CELLS - HANDSHAKE_CELLS, 0)


class FoldedNeuron(Block):
    """A multiply-accumulate unit that adds `lanes` products per cycle.

    Products reach the accumulator `product_delay` cycles after their operands, counting cycles with
    `advance`. The flags apply to them there, and `sum` is complete one cycle after the last. Without an
    accumulator, the flags are ignored and `sum` is the products' own sum.

    Parameters
    ----------
    multiplier : Multiplier
        The kind of multiplier in each lane.
    lanes : int
        The number of multipliers.
    sums : ValueRange
        The range of a complete sum.
    accumulates : bool
        Whether a sum takes more than one step, and so needs the accumulator.
    multiplies : bool
        If not, the multipliers are outside, and `products` replaces `inputs` and `weights`.

    Members
    -------
    inputs, weights, products : In(lanes * width)
        A number per lane, lane 0 lowest.
    advance : In(1)
        The clock enable of the multipliers and the adder tree.
    add : In(1)
        Adds the products that have reached the accumulator.
    first, last : In(1)
        High with a sum's first and last products.
    sum : Out(sums.width)
        The sum.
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
        self._multiplier = multiplier
        self._lanes = lanes
        self._accumulates = accumulates
        self._multiplies = multiplies
        operands = {"inputs": multiplier.inputs, "weights": multiplier.weights}
        if not multiplies:
            operands = {"products": multiplier.products}
        members = {name: In(lanes * value_range.width) for name, value_range in operands.items()}
        flags = dict.fromkeys(("advance", "add", "first", "last"), In(1))
        super().__init__({**members, **flags, "sum": Out(sums.width)})

    @staticmethod
    def product_delay(multiplier: Multiplier, lanes: int) -> int:
        """Return the cycles from the operands to the accumulator's input."""
        if multiplier.dsp and lanes == 1:
            return _DSP_CYCLES
        tree, _ = dot_product(multiplier, lanes)
        return tree.latency + (_DSP_CYCLES if multiplier.dsp else 0)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        products = self._sum_products(m, platform)
        if not self._accumulates:
            m.d.comb += self.sum.eq(products)
            return m
        total = Signal(len(self.sum), reset_less=True)
        m.d.comb += self.sum.eq(total)
        with m.If(self.add):
            if self._multiplier.architecture.target.inverts_sums:
                # The multiplexer fits in the adder's own LUTs.
                m.d.sync += total.eq(Mux(self.first, products, total + products))
            else:
                # A second set of flip-flops is free, and so is clearing them.
                partial = Signal(len(self.sum))
                added = partial + products
                m.d.sync += [total.eq(added), partial.eq(Mux(self.last, 0, added))]
        return m

    def _sum_products(self, m: Module, platform: Any) -> Signal:
        multiplier = self._multiplier
        tree, sums = dot_product(multiplier, self._lanes)
        if not self._multiplies:
            operands = {"products": self.products}
        elif multiplier.dsp:
            operands = {"products": self._dsp_products(m)}
        else:
            operands = {"inputs": self.inputs, "weights": self.weights}
        added = Signal(sums.shape)
        if self._multiplies and multiplier.dsp and self._lanes == 1:
            # Yosys can drop an iCE40 DSP whose product goes through two registers in a row.
            m.d.comb += added.eq(operands["products"])
        else:
            m.d.comb += added.eq(tree.emit(m, platform, self.advance, operands)["sum"])
        return added

    def _dsp_products(self, m: Module) -> Value:
        """Multiply between two registers, which synthesis moves into the DSP blocks."""
        multiplier = self._multiplier
        pipe = Pipe(m, self.advance)
        inputs = multiplier.inputs.lanes(self.inputs)
        weights = multiplier.weights.lanes(self.weights)
        products = []
        for lane, (x, w) in enumerate(zip(inputs, weights, strict=True)):
            if multiplier.alignment:
                input_shift, weight_shift = multiplier.alignment
                difference = x.shift_left(input_shift) - w.shift_left(weight_shift)
                difference = pipe.delay(f"offset{lane}_", multiplier.factors[0].read(difference))
                product = difference * difference
            else:
                product = pipe.delay(f"input{lane}_", x) * pipe.delay(f"weight{lane}_", w)
            products.append(pipe.delay(f"product{lane}_", product)[: multiplier.products.width])
        return joined(products)
