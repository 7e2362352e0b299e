"""What the description says a network computes, in gates, one layer after another.

Each sum goes through `Settle`, which may give back the design's own bits once it has proved them equal.

The words that a reference asks a proof to settle.

What the description says a neuron makes of its sum, in gates.

Dense neurons that quantise their products or their running sum, in gates.

Each product or running sum that a design is likely to have as a word is settled by itself. No later part of
the proof then has to look through a multiplier or a saturation.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import cache, reduce
from itertools import islice, repeat
from math import ceil, lcm
from typing import NamedTuple, Protocol

import numpy as np

from hwnn.model.activations import RoundedCurve, RoundedLines
from hwnn.model.layers import AccumulatingModel, DenseModel, DistanceModel
from hwnn.model.rounding import Array
from hwnn.proof.gates import Bits, GateGraph, Unprovable
from hwnn.proof.numbers import CONSTANT, BoundedSum, LinearForm, Number, at_least, width_for
from hwnn.spec import Dense, Distance, Format, Linear, Network, Neurons, Piecewise, Products, Step, Winner
from hwnn.spec.formats import Quantiser
from hwnn.verify.native.graph import constant


class Obligation(NamedTuple):
    """A word to work out: `finish` of the sum `total`, over `inputs`. A design may call its wire `name`."""

    name: str
    inputs: Sequence[Number]
    total: BoundedSum
    finish: Callable[[GateGraph, Number], Bits]


class Settle(Protocol):
    def __call__(self, jobs: Sequence[Obligation]) -> list[Bits]:
        """The bits of jobs that have the same inputs."""


def stored_number(bits: Bits, stored: Format, codes: tuple[int, int] | None = None) -> Number:
    low, high = codes or (stored.min_code, stored.max_code)
    least, most = Number(bits, stored.min_code < 0, low, high).form.bounds
    return Number(bits, stored.min_code < 0, max(low, least), min(high, most))


MAX_STEPS = 2**18
# More lines than these are quicker to prove as a table.
_MAX_LINES = 4


class ActivationGates:
    """For sums from `low` to `high`, in steps of 2**-`sum_bits`. `codes` is the range of its output.

    Steps, and lines with binary slopes, are written as arithmetic. The rest are tables from the model.
    """

    def __init__(self, layer: Neurons, stored: Format, sum_bits: int, low: int, high: int) -> None:
        self._layer, self._stored, self._sum_step = layer, stored, Fraction(2) ** -sum_bits
        activation, scales = layer.activation, (sum_bits, stored.fraction_bits, layer.rounding)
        self._model: Callable[[Array], Array]
        knees: tuple[Fraction, ...] = (Fraction(0),)
        if isinstance(activation, Step):
            below, above = (int(level / stored.step) for level in (activation.low, activation.high))
            self._model = lambda sums: np.where(sums >= activation.strict, above, below)
        elif isinstance(activation, Piecewise):
            self._model = RoundedLines(activation, *scales, max(-low, high))
            knees = activation.pieces.knees
        else:
            self._model = RoundedCurve(activation, *scales)
        self._starts = [ceil(knee / self._sum_step) for knee in knees]
        # From one of these to the next, the output only rises or only falls.
        turns = {min(max(start + offset, low), high) for start in self._starts for offset in (-1, 0, 1)}
        self._turns = np.array(sorted({low, high, *turns}), object)
        self._at_turns = self._unwrapped(self._turns)
        least, most = int(self._at_turns.min()), int(self._at_turns.max())
        shift = (least - stored.min_code) >> stored.width << stored.width
        fits = most - shift <= stored.max_code
        self.codes = (least - shift, most - shift) if fits else (stored.min_code, stored.max_code)

    def _unwrapped(self, sums: Array) -> Array:
        whole = self._model(sums).astype(object)
        clamps = self._layer.overflow == "clamp"
        return whole.clip(self._stored.min_code, self._stored.max_code) if clamps else whole

    def __call__(self, logic: GateGraph, total: Number) -> Bits:
        activation, width = self._layer.activation, self._stored.width
        if self.codes[0] == self.codes[1]:
            return constant(self.codes[0], width)
        if isinstance(activation, Step):
            above, below = (constant(int(code), width) for code in self._model(np.array([1, -1])))
            return logic.select(at_least(logic, total, activation.strict), above, below)
        if isinstance(activation, Piecewise) and (lines := self._binary_lines(activation)):
            bits = self._line(logic, total, *lines[0])
            for start, line in zip(self._starts, lines[1:], strict=True):
                bits = logic.select(at_least(logic, total, start), self._line(logic, total, *line), bits)
            return bits
        return self._table(logic, total)

    def _binary_lines(self, activation: Piecewise) -> list[tuple[int, int, int]]:
        """Each line as (slope * sum + intercept) >> places, if they can all be."""
        lines, output_step = list[tuple[int, int, int]](), Fraction(self._stored.step)
        for line in activation.pieces.lines:
            slope, intercept = line.slope * self._sum_step / output_step, line.intercept / output_step
            unit = lcm(slope.denominator, intercept.denominator)
            if unit.bit_count() > 1 or len(lines) == _MAX_LINES:
                return []
            lines.append((int(slope * unit), int(intercept * unit), unit.bit_length() - 1))
        return lines

    def _line(self, logic: GateGraph, total: Number, slope: int, intercept: int, places: int) -> Bits:
        exact, stored = BoundedSum.of([(slope, total)], intercept).built(logic), self._stored
        *below, half = 0, *(bits := exact.resized(len(exact.bits) + places + 1))[:places]
        floor = Number(bits[places:], exact.signed, exact.low >> places, exact.high >> places)
        past, odd, negative = logic.any(below), floor.bits[0], bits[-1]
        upwards = {
            "nearest": half,
            "convergent": logic.and_(half, logic.or_(past, odd)),
            "out": logic.and_(half, logic.or_(past, negative ^ 1)),
            "down": 0,
            "up": logic.or_(half, past),
            "in": logic.and_(logic.or_(half, past), negative),
        }[self._layer.rounding]
        whole = BoundedSum.of([(1, floor), (1, Number((upwards,), False, 0, 1))]).built(logic)
        fitted = whole.resized(stored.width)
        if self._layer.overflow == "clamp":
            over, under = (
                at_least(logic, whole, stored.max_code + 1),
                at_least(logic, whole, stored.min_code) ^ 1,
            )
            fitted = logic.select(over, constant(stored.max_code, stored.width), fitted)
            fitted = logic.select(under, constant(stored.min_code, stored.width), fitted)
        return fitted

    def _table(self, logic: GateGraph, total: Number) -> Bits:
        starts, codes = self._steps()

        def choice(place: int, least: int) -> Bits:
            """For the sums that differ from `least` only in the bits below `place`."""
            first, last = (max(bisect_right(starts, end), 1) for end in (least, least + (1 << place) - 1))
            if first == last:
                return constant(codes[first - 1], self._stored.width)
            bit = total.bits[place - 1] ^ (total.signed and place == len(total.bits))
            return logic.select(bit, choice(place - 1, least + (1 << place - 1)), choice(place - 1, least))

        return choice(len(total.bits), -total.signed << len(total.bits) - 1)

    def _steps(self) -> tuple[list[int], list[int]]:
        """Where the output changes, and what to. Each stretch that holds a change is halved."""
        steps = {self._turns[0]: self._at_turns[0]}
        ends = np.array([self._turns[:-1], self._turns[1:], self._at_turns[:-1], self._at_turns[1:]])
        while (ends := ends[:, ends[2] != ends[3]]).size:
            if len(steps) + ends.shape[1] > MAX_STEPS:
                raise Unprovable(
                    f"an activation has more than {MAX_STEPS:,} steps, which is the limit for a proof"
                )
            narrow = ends[1] - ends[0] == 1
            steps.update(zip(ends[1, narrow], ends[3, narrow], strict=True))
            low, high, at_low, at_high = ends[:, ~narrow]
            middle = (low + high) // 2
            at_middle = self._unwrapped(middle) if middle.size else middle
            ends = np.hstack([[low, middle, at_low, at_middle], [middle, high, at_middle, at_high]])
        return sorted(steps), [steps[start] for start in sorted(steps)]


_WIDEST_ADDER = 64


class _Quantising:
    """A quantiser in gates, for the sum `total` in steps of 2**-`sum_bits`."""

    def __init__(self, quantiser: Quantiser, sum_bits: int, total: BoundedSum) -> None:
        self._stored, rounding, overflow = quantiser
        self._places = sum_bits - self._stored.fraction_bits
        identity = Dense(((1,),), Linear(), None, "Q1.0", rounding=rounding, overflow=overflow)
        self.gates = ActivationGates(identity, self._stored, sum_bits, total.low, total.high)
        self.bounds = [code << self._places for code in self.gates.codes]

    def number(self, bits: Bits) -> Number:
        """What the `bits` from `gates` stand for, in the sum's steps."""
        return stored_number(bits, self._stored, self.gates.codes).shifted(self._places)


class AccumulatingNeurons:
    def __init__(
        self, logic: GateGraph, model: AccumulatingModel, inputs: Sequence[Number], settle: Settle
    ) -> None:
        self._logic = logic
        self._model = model
        self._layer = model.layer
        self._inputs = inputs
        self._settle = settle
        self._first_values = model.accumulator.first_value(model.bias)

    def output(self, neuron: int, name: str) -> Number:
        layer, model = self._layer, self._model
        pairs = [pair for pair in zip(model.weights[neuron], self._inputs, strict=True) if pair[0]]
        offset = self._first_values[neuron]
        if model.accumulator.adds_in_any_order:
            operands = [self._addend(*pair) for pair in pairs]
        else:
            operands = []
            for weight, number in pairs:
                operands = [self._add(operands, offset, weight, number)]
                offset = 0
        if layer.bias_position == "after" and model.accumulator.adds_in_any_order:
            operands = [self._quantised(layer.accumulator, _sum_of(operands), operands)]
        if layer.bias_position != "first":
            offset = model.bias[neuron]
        total = _sum_of(operands, offset)

        # The last quantiser belongs to the neuron's job, as a design may use only some of its bits.
        last = None
        if layer.accumulator and layer.bias_position != "after":
            last = _Quantising(layer.accumulator, model.sum_bits, total)
        low, high = last.bounds if last else (total.low, total.high)
        stored = layer.output_formats[neuron]
        activation = ActivationGates(layer, stored, model.sum_bits, low, high)

        def finish(logic: GateGraph, number: Number) -> Bits:
            return activation(logic, last.number(last.gates(logic, number)) if last else number)

        (bits,) = self._settle([Obligation(name, list(map(_unscaled, operands)), total, finish)])
        return stored_number(bits, stored, activation.codes)

    def _product(self, weight: int, number: Number) -> Number:
        exact = BoundedSum.of([(weight, number)])
        if self._layer.product is None:
            return exact.built(self._logic)
        quantising = _Quantising(self._layer.product, self._model.sum_bits, exact)
        return quantising.number(quantising.gates(self._logic, exact.built(self._logic)))

    def _addend(self, weight: int, number: Number) -> Number:
        """A product as an adder takes it, if the order of the additions does not matter."""
        accumulator = self._layer.accumulator
        product = _sum_of([self._product(weight, number)])
        if accumulator and self._model.accumulator.register_overflows:
            return self._quantised(accumulator, product, [number])
        # The design's adder may be of any width, and all the bits of its operand should be settled.
        stored = self._layer.product or accumulator
        assert stored
        places = self._model.sum_bits - stored.format.fraction_bits
        width = max(_WIDEST_ADDER, width_for(product.low, product.high) + 1)

        def extended(logic: GateGraph, exact: Number) -> Bits:
            return exact.resized(places + width)[places:]

        (bits,) = self._settle([Obligation("", [number], product, extended)])
        return Number((0,) * places + bits, True, product.low, product.high)

    def _add(self, running: list[Number], offset: int, weight: int, number: Number) -> Number:
        """The accumulator after one more product. It held `running`, if any, plus `offset`."""
        total = _sum_of([*running, self._product(weight, number)], offset)
        return self._quantised(self._layer.accumulator, total, [*running, number])

    def _quantised(
        self, quantiser: Quantiser | None, total: BoundedSum, operands: Sequence[Number]
    ) -> Number:
        assert quantiser
        quantising = _Quantising(quantiser, self._model.sum_bits, total)
        (bits,) = self._settle([Obligation("", list(map(_unscaled, operands)), total, quantising.gates)])
        return quantising.number(bits)


def _sum_of(numbers: Sequence[Number], offset: int = 0) -> BoundedSum:
    return BoundedSum.of([(1, number) for number in numbers], offset)


def _unscaled(number: Number) -> Number:
    """Without its low zeros, so that a design's operand is a whole multiple of it at any binary point."""
    zeros = next((place for place, bit in enumerate(number.bits) if bit), 0)
    return Number(number.bits[zeros:], number.signed, number.low >> zeros, number.high >> zeros)


def wire_names(network: Network) -> list[list[str]]:
    """By layer, what hwnn's Verilog calls each neuron's output."""
    sizes = map(len, network.formats[1:])
    return [[f"layer{layer}_neuron{neuron}" for neuron in range(size)] for layer, size in enumerate(sizes)]


def reference(logic: GateGraph, network: Network, inputs: Bits, settle: Settle, scan: bool = False) -> Bits:
    """The bits of `o_data` for the bits `inputs` of `i_data`. `scan` changes only how a winner is found."""
    bits = iter(inputs)
    numbers = [stored_number(tuple(islice(bits, each.width)), each) for each in network.input_formats]
    for index, (layer, names) in enumerate(zip(network.layers, wire_names(network), strict=True)):
        formats, outputs = network.formats[index : index + 2]
        if isinstance(layer, Winner):
            won = zip(_winner(logic, layer, numbers, formats, settle, scan), outputs, strict=True)
            numbers = [
                stored_number(each.resized(stored.width), stored, (0, each.high)) for each, stored in won
            ]
        elif isinstance(layer, Products):
            numbers = list(_products(logic, layer, numbers, names, outputs, settle))
        elif isinstance(layer, Dense | Distance):
            numbers = _neurons(logic, layer, numbers, formats, names, settle)
        else:
            raise Unprovable(f"a proof has no reference for a {type(layer).__name__} layer")
    return tuple(bit for number in numbers for bit in number.bits)


def _neurons(
    logic: GateGraph,
    layer: Dense | Distance,
    inputs: list[Number],
    formats: Sequence[Format],
    names: list[str],
    settle: Settle,
) -> list[Number]:
    if isinstance(layer, Dense) and not layer.has_exact_sum:
        neurons = AccumulatingNeurons(logic, AccumulatingModel(layer, formats), inputs, settle)
        return [neurons.output(neuron, name) for neuron, name in enumerate(names)]
    if isinstance(layer, Distance):
        model: DenseModel = (distances := DistanceModel(layer, formats))
        inputs, totals = _distances(logic, distances, inputs, settle)
    else:
        model = DenseModel(layer, formats)
        totals = [
            BoundedSum.of(zip(row, inputs, strict=True), bias)
            for row, bias in zip(model.weights, model.bias, strict=True)
        ]
    activations = [
        ActivationGates(layer, stored, model.sum_bits, total.low, total.high)
        for total, stored in zip(totals, layer.output_formats, strict=True)
    ]
    jobs = list(map(Obligation, names, repeat(inputs), totals, activations))
    return list(map(stored_number, settle(jobs), layer.output_formats, (each.codes for each in activations)))


def _distances(
    logic: GateGraph, model: DistanceModel, inputs: list[Number], settle: Settle
) -> tuple[list[Number], list[BoundedSum]]:
    """The inputs with the sum of their squares, and each neuron's sum over those."""
    squares, low, high = LinearForm(), 0, 0
    for scale, number in zip(model.square_scales, inputs, strict=True):
        square = _product(logic, number, number)
        squares.include(square.form, scale)
        low, high = low + scale * square.low, high + scale * square.high
    width = high.bit_length() or 1
    (bits,) = settle(
        [Obligation("", inputs, BoundedSum(squares, low, high), lambda _, number: number.resized(width))]
    )
    operands, totals = [*inputs, Number(bits, False, low, high)], []
    for (*row, unit), bias in zip(model.weights, model.bias, strict=True):
        parts = list(map(_parabola, unit * model.square_scales, row, inputs))
        least, most = (bias + sum(ends) for ends in zip(*parts, strict=True))
        totals.append(
            BoundedSum(BoundedSum.of(zip((*row, unit), operands, strict=True), bias).form, least, most)
        )
    return operands, totals


def _parabola(a: int, b: int, number: Number) -> tuple[int, int]:
    """The range of a * x**2 + b * x, where `a` is positive."""
    near = [min(max(-b // (2 * a) + offset, number.low), number.high) for offset in (0, 1)]
    values = [a * x * x + b * x for x in (number.low, number.high, *near)]
    return min(values), max(values)


def _product(logic: GateGraph, a: Number, b: Number) -> BoundedSum:
    def literal(node: int) -> int:
        return 1 if node == CONSTANT else node << 1

    form = LinearForm.of(
        (logic.and_(literal(x), literal(y)), u * v) for x, u in a.form.items() for y, v in b.form.items()
    )
    ends = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    return BoundedSum(form, *(_parabola(1, 0, a) if a == b else (min(ends), max(ends))))


def _products(
    logic: GateGraph,
    layer: Products,
    inputs: list[Number],
    names: list[str],
    outputs: Sequence[Format],
    settle: Settle,
) -> Iterator[Number]:
    @cache
    def times(a: Number, b: Number, name: str, stored: Format | None) -> Number:
        total = _product(logic, a, b)
        width = stored.width if stored else width_for(total.low, total.high)
        (bits,) = settle([Obligation(name, [a, b], total, lambda _, number: number.resized(width))])
        return Number(bits, stored.min_code < 0 if stored else total.low < 0, total.low, total.high)

    for term, name, stored in zip(layer.terms, names, outputs, strict=True):
        *factors, last = (inputs[index] for index in term)
        rest = reduce(lambda a, b: times(a, b, "", None), factors) if factors else Number((1,), False, 1, 1)
        yield times(rest, last, name, stored)


class _Entrant(NamedTuple):
    score: Number
    place: Bits


def _winner(
    logic: GateGraph,
    layer: Winner,
    inputs: list[Number],
    formats: Sequence[Format],
    settle: Settle,
    scan: bool,
) -> list[Number]:
    """By knock-out, or with `scan` by setting each against the best so far. Equal scores give the first."""

    def match(one: _Entrant, other: _Entrant) -> _Entrant:
        a, b = one.score, other.score
        sign, best = (-1, min) if layer.lowest else (1, max)
        lead = BoundedSum.of([(sign, a), (-sign, b)])
        ((holds,),) = settle(
            [Obligation("", [a, b], lead, lambda logic, number: (at_least(logic, number, 0),))]
        )
        width = max(len(a.bits), len(b.bits)) + 1
        bits = logic.select(holds, a.resized(width), b.resized(width))
        score = Number(bits, True, best(a.low, b.low), best(a.high, b.high))
        return _Entrant(score, logic.select(holds, one.place, other.place))

    finest, places = max(each.fraction_bits for each in formats), len(inputs).bit_length()
    field = [
        _Entrant(number.shifted(finest - stored.fraction_bits), constant(place, places))
        for place, (number, stored) in enumerate(zip(inputs, formats, strict=True))
    ]
    while len(field) > 1 and not scan:
        field = [reduce(match, field[first : first + 2]) for first in range(0, len(field), 2)]
    place = reduce(match, field).place
    if layer.one_hot:
        return [
            Number((logic.differ(place, constant(each, places)) ^ 1,), False, 0, 1)
            for each in range(len(inputs))
        ]
    return [Number(place, False, 0, len(inputs) - 1)]
