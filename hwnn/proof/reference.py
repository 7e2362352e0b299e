"""The reference circuit: what a network's description says that it computes, in gates, layer by layer.

It shares no code with the compiler. It builds no large sum itself, but hands each to the prover as a proof
obligation. The prover may give back the design's own bits once it has proved them equal, and the reference
then goes on from those.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache, reduce, singledispatch
from itertools import islice
from typing import NamedTuple

import numpy as np

from hwnn.model.neurons import AccumulatingModel, DenseModel, DistanceModel
from hwnn.model.sliding import AveragePoolModel, FilterModel, MaxPoolModel
from hwnn.proof.activations import ActivationGates
from hwnn.proof.gates import Bits, GateGraph, Unprovable
from hwnn.proof.numbers import CONSTANT, ONE, BoundedSum, LinearForm, Number, at_least, width_for
from hwnn.spec import (
    Add,
    AveragePool,
    Conv,
    Dense,
    Distance,
    Format,
    Layer,
    Linear,
    MaxPool,
    Network,
    Products,
    Recurrent,
    Scale,
    Spiking,
    TemporalLayer,
    Winner,
)
from hwnn.spec.activations import exact
from hwnn.spec.formats import Quantiser
from hwnn.verify.native.graph import constant

# A design's adder is taken to be no wider than this, unless its operands need more.
_MAX_ADDER_WIDTH = 64


class Obligation(NamedTuple):
    """A proof obligation: a word of the reference, which is a function of one sum.

    Attributes
    ----------
    name : str
        What hwnn's Verilog calls the word, or "" if it has no name.
    inputs : sequence of Number
        The words that the sum is made from.
    total : BoundedSum
        The sum.
    finish : callable
        Builds the word in a gate graph, from the sum as a `Number`.
    """

    name: str
    inputs: Sequence[Number]
    total: BoundedSum
    finish: Callable[[GateGraph, Number], Bits]


# Returns bits that equal the word of each of some obligations, which all have the same inputs.
Discharge = Callable[[Sequence[Obligation]], list[Bits]]


def wire_names(network: Network) -> list[list[str]]:
    """Return what hwnn's Verilog calls each neuron's output, by layer."""
    sizes = map(len, network.formats[1:])
    return [[f"layer{layer}_neuron{neuron}" for neuron in range(size)] for layer, size in enumerate(sizes)]


def reference(
    logic: GateGraph, network: Network, inputs: Bits, discharge: Discharge, scan: bool = False
) -> Bits:
    """Build the reference for `network`, and return the bits of `o_data` for the bits `inputs` of `i_data`.

    A winner is found by a tournament, or with `scan` by a linear scan. The answer is the same, but a proof is
    quicker if it matches the design. Raises `Unprovable` for a kind of layer that has no reference.
    """
    bits = iter(inputs)
    tensors = [[_in_format(tuple(islice(bits, fmt.width)), fmt) for fmt in network.input_formats]]
    for index, (layer, names) in enumerate(zip(network.layers, wire_names(network), strict=True)):
        numbers = [number for source in network.sources[index] for number in tensors[source]]
        formats = network.operand_formats(index)
        context = ReferenceContext(logic, network, index, numbers, formats, names, discharge, scan)
        tensors.append(layer_reference(layer, context))
    return tuple(bit for number in tensors[-1] for bit in number.bits)


class ReferenceContext(NamedTuple):
    """What the reference of layer `layer_index` of `network` is built from.

    Attributes
    ----------
    inputs : list of Number
        The codes of the layer's operands, laid end to end.
    formats : tuple of Format
        The format of each of `inputs`.
    names : list of str
        The wire of each output.
    logic, discharge, scan
        As for `reference`.
    """

    logic: GateGraph
    network: Network
    layer_index: int
    inputs: list[Number]
    formats: tuple[Format, ...]
    names: list[str]
    discharge: Discharge
    scan: bool

    @property
    def output_formats(self) -> tuple[Format, ...]:
        """The format of each output."""
        return self.network.formats[self.layer_index + 1]

    def aligned(self, index: int, fraction_bits: int) -> Number:
        """Return input `index` with `fraction_bits`, which must be no fewer than its own."""
        return self.inputs[index].shifted(fraction_bits - self.formats[index].fraction_bits)

    def output(
        self, name: str, addends: Sequence[Number], fmt: Format, weights: Sequence[int] = ()
    ) -> Number:
        """Return the sum of `addends`, times any `weights`, as the output `name`. `fmt` must hold it."""
        total = BoundedSum.of(zip(weights, addends, strict=True)) if weights else _sum_of(addends)
        operands = list(map(_unscaled, addends))
        obligation = Obligation(name, operands, total, lambda _, number: number.resized(fmt.width))
        (bits,) = self.discharge([obligation])
        return _in_format(bits, fmt, (total.low, total.high))


@singledispatch
def layer_reference(layer: Layer, context: ReferenceContext) -> list[Number]:
    """Build a layer's reference, and return its output codes, each as wide as its format.

    Every kind of layer registers a reference, or declines.
    """
    raise NotImplementedError(f"no proof reference is registered for a {layer.kind} layer")


@layer_reference.register
def _no_reference(layer: Recurrent | Spiking | TemporalLayer, context: ReferenceContext) -> list[Number]:
    """Declined, as a reference is combinational. `prove` refuses such a network before it comes here."""
    raise Unprovable(f"a proof has no reference for a {type(layer).__name__} layer")


def _in_format(bits: Bits, fmt: Format, codes: tuple[int, int] | None = None) -> Number:
    """Return `bits` as a number in a format. `codes` is its range, if it is known to be narrower."""
    low, high = codes or (fmt.min_code, fmt.max_code)
    signed = fmt.min_code < 0
    form_low, form_high = Number(bits, signed, low, high).form.bounds
    return Number(bits, signed, max(low, form_low), min(high, form_high))


@layer_reference.register
def _neurons(layer: Dense | Distance, context: ReferenceContext) -> list[Number]:
    logic = context.logic
    inputs = context.inputs
    formats = context.formats
    discharge = context.discharge
    if isinstance(layer, Dense) and not layer.has_exact_sum:
        neurons = _AccumulatingReference(logic, AccumulatingModel(layer, formats), inputs, discharge)
        return [neurons.output(neuron, name) for neuron, name in enumerate(context.names)]
    model: DenseModel
    if isinstance(layer, Distance):
        model = DistanceModel(layer, formats)
        inputs, totals = _distances(logic, model, inputs, discharge)
    else:
        model = DenseModel(layer, formats)
        totals = [
            BoundedSum.of(zip(weights, inputs, strict=True), bias)
            for weights, bias in zip(model.weights, model.bias, strict=True)
        ]
    return _activated(context, model, inputs, totals)


def _activated(
    context: ReferenceContext, model: DenseModel, inputs: Sequence[Number], totals: Sequence[BoundedSum]
) -> list[Number]:
    """Return the layer's outputs for their sums, `totals`, which are made from `inputs`."""
    formats = context.output_formats
    activations = [
        ActivationGates(model.layer, fmt, model.sum_bits, total.low, total.high)
        for total, fmt in zip(totals, formats, strict=True)
    ]
    obligations = [
        Obligation(name, inputs, total, activation)
        for name, total, activation in zip(context.names, totals, activations, strict=True)
    ]
    outputs = zip(context.discharge(obligations), formats, activations, strict=True)
    return [_in_format(bits, fmt, activation.codes) for bits, fmt, activation in outputs]


@layer_reference.register
def _filters(layer: Conv | Scale, context: ReferenceContext) -> list[Number]:
    (operand,) = context.network.operands(context.layer_index)
    return _filtered(context, FilterModel(layer, operand, layer.geometry(operand.shape), layer.padding_value))


@layer_reference.register
def _average_pool(layer: AveragePool, context: ReferenceContext) -> list[Number]:
    (operand,) = context.network.operands(context.layer_index)
    taps = layer.window_size(operand.shape)
    if exact(1 / taps) != Fraction(1, taps):
        raise Unprovable(f"a proof cannot divide by the {taps:,} elements of a pool's window")
    model = AveragePoolModel(layer, operand, context.network.tensors[context.layer_index + 1])
    return _filtered(context, model.as_filters)


def _filtered(context: ReferenceContext, model: FilterModel) -> list[Number]:
    """All positions are discharged together, as a design may share adders between them."""
    totals = []
    for output in range(len(context.names)):
        inputs, weights, offset = model.terms(output)
        numbers = [context.inputs[index] for index in inputs]
        totals.append(BoundedSum.of(zip(weights, numbers, strict=True), offset))
    return _activated(context, model, context.inputs, totals)


def _distances(
    logic: GateGraph, model: DistanceModel, inputs: list[Number], discharge: Discharge
) -> tuple[list[Number], list[BoundedSum]]:
    """Return the inputs followed by the sum of their squares, and each neuron's sum over those."""
    form = LinearForm()
    low = 0
    high = 0
    for scale, number in zip(model.square_scales, inputs, strict=True):
        square = _multiply(logic, number, number)
        form.add_form(square.form, scale)
        low += scale * square.low
        high += scale * square.high
    width = high.bit_length() or 1
    squares = BoundedSum(form, low, high)
    (bits,) = discharge([Obligation("", inputs, squares, lambda _, number: number.resized(width))])
    operands = [*inputs, Number(bits, False, low, high)]

    totals = []
    for weights, bias in zip(model.weights, model.bias, strict=True):
        *linear_weights, square_weight = weights
        # Each input and its square are bounded together, which is tighter than interval arithmetic.
        lows, highs = zip(
            *map(_parabola_range, square_weight * model.square_scales, linear_weights, inputs), strict=True
        )
        form = BoundedSum.of(zip(weights, operands, strict=True), bias).form
        totals.append(BoundedSum(form, bias + sum(lows), bias + sum(highs)))
    return operands, totals


def _parabola_range(a: int, b: int, number: Number) -> tuple[int, int]:
    """Return the range of `a * x**2 + b * x` over the range of `number`. `a` must be positive."""
    near_vertex = [min(max(-b // (2 * a) + offset, number.low), number.high) for offset in (0, 1)]
    values = [a * x * x + b * x for x in (number.low, number.high, *near_vertex)]
    return min(values), max(values)


def _multiply(logic: GateGraph, a: Number, b: Number) -> BoundedSum:
    """Build the partial products of `a * b`, and return their sum."""

    def terms(number: Number) -> list[tuple[int, int]]:
        return [(1 if node == CONSTANT else node << 1, weight) for node, weight in number.form.items()]

    form = LinearForm.of((logic.and_(x, y), u * v) for x, u in terms(a) for y, v in terms(b))
    if a == b:
        return BoundedSum(form, *_parabola_range(1, 0, a))
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    return BoundedSum(form, min(corners), max(corners))


@layer_reference.register
def _products(layer: Products, context: ReferenceContext) -> list[Number]:
    @cache
    def times(a: Number, b: Number, name: str, fmt: Format | None) -> Number:
        total = _multiply(context.logic, a, b)
        width = fmt.width if fmt else width_for(total.low, total.high)
        signed = fmt.min_code < 0 if fmt else total.low < 0
        obligation = Obligation(name, [a, b], total, lambda _, number: number.resized(width))
        (bits,) = context.discharge([obligation])
        return Number(bits, signed, total.low, total.high)

    outputs = []
    for term, name, fmt in zip(layer.terms, context.names, context.output_formats, strict=True):
        *factors, last = (context.inputs[index] for index in term)
        rest = reduce(lambda a, b: times(a, b, "", None), factors) if factors else ONE
        outputs.append(times(rest, last, name, fmt))
    return outputs


class _IndexedScore(NamedTuple):
    score: Number
    index_bits: Bits


def _best(context: ReferenceContext, scores: Sequence[Number], *, lowest: bool) -> _IndexedScore:
    """Build the highest or the `lowest` of `scores`, and the index of its first occurrence."""
    logic = context.logic
    sign = -1 if lowest else 1
    best = min if lowest else max

    def is_not_negative(logic: GateGraph, number: Number) -> Bits:
        return (at_least(logic, number, 0),)

    def better(first: _IndexedScore, second: _IndexedScore) -> _IndexedScore:
        a = first.score
        b = second.score
        lead = BoundedSum.of([(sign, a), (-sign, b)])
        ((first_wins,),) = context.discharge([Obligation("", [a, b], lead, is_not_negative)])
        width = max(len(a.bits), len(b.bits)) + 1
        bits = logic.mux_word(first_wins, a.resized(width), b.resized(width))
        score = Number(bits, True, best(a.low, b.low), best(a.high, b.high))
        return _IndexedScore(score, logic.mux_word(first_wins, first.index_bits, second.index_bits))

    index_width = len(scores).bit_length()
    candidates = [_IndexedScore(score, constant(index, index_width)) for index, score in enumerate(scores)]
    while len(candidates) > 1 and not context.scan:
        candidates = [reduce(better, candidates[first : first + 2]) for first in range(0, len(candidates), 2)]
    return reduce(better, candidates)


@layer_reference.register
def _winner(layer: Winner, context: ReferenceContext) -> list[Number]:
    count = len(context.inputs)
    fraction_bits = max(fmt.fraction_bits for fmt in context.formats)
    scores = [context.aligned(index, fraction_bits) for index in range(count)]
    _, winner = _best(context, scores, lowest=layer.lowest)
    if layer.one_hot:
        differs = [context.logic.miter(winner, constant(index, len(winner))) for index in range(count)]
        outputs = [Number.flag(bit ^ 1) for bit in differs]
    else:
        outputs = [Number(winner, False, 0, count - 1)]
    winner_outputs = [
        _in_format(output.resized(fmt.width), fmt, (0, output.high))
        for output, fmt in zip(outputs, context.output_formats[: len(outputs)], strict=True)
    ]
    return [*winner_outputs, *context.inputs] if layer.scores else winner_outputs


@layer_reference.register
def _max_pool(layer: MaxPool, context: ReferenceContext) -> list[Number]:
    (operand,) = context.network.operands(context.layer_index)
    model = MaxPoolModel(layer, operand, context.network.tensors[context.layer_index + 1])
    outputs = []
    windows = model.windows(np.arange(len(context.names)))
    for window, name, fmt in zip(windows, context.names, context.output_formats, strict=True):
        scores = [context.aligned(index, fmt.fraction_bits) for index in dict.fromkeys(window)]
        largest, _ = _best(context, scores, lowest=False)
        outputs.append(context.output(name, [largest], fmt))
    return outputs


@layer_reference.register
def _add(layer: Add, context: ReferenceContext) -> list[Number]:
    gains = layer.gain_codes
    size = len(context.names)
    outputs = []
    for index, (name, fmt) in enumerate(zip(context.names, context.output_formats, strict=True)):
        fraction_bits = fmt.fraction_bits - gains.format.fraction_bits
        addends = [context.aligned(element, fraction_bits) for element in (index, size + index)]
        outputs.append(context.output(name, addends, fmt, gains.codes.tolist()))
    return outputs


class _QuantiserGates:
    """A quantiser in `gates`, for the sum `total`, which has `sum_bits` fraction bits.

    `bounds` is the range of its output, on the sum's scale.
    """

    def __init__(self, quantiser: Quantiser, sum_bits: int, total: BoundedSum) -> None:
        self._format, rounding, overflow = quantiser
        self._shift = sum_bits - self._format.fraction_bits
        identity = Dense(((1,),), Linear(), None, "Q1.0", rounding=rounding, overflow=overflow)
        self.gates = ActivationGates(identity, self._format, sum_bits, total.low, total.high)
        self.bounds = [code << self._shift for code in self.gates.codes]

    def rescaled(self, bits: Bits) -> Number:
        """Return the output `bits` of `gates` as a number on the sum's scale."""
        return _in_format(bits, self._format, self.gates.codes).shifted(self._shift)


class _AccumulatingReference:
    """The reference for dense neurons that quantise their products or their running sum.

    Each product or running sum that a design is likely to have as a word is an obligation of its own. No
    later part of the proof then has to look through a multiplier or a saturation.
    """

    def __init__(
        self, logic: GateGraph, model: AccumulatingModel, inputs: Sequence[Number], discharge: Discharge
    ) -> None:
        self._logic = logic
        self._model = model
        self._layer = model.layer
        self._inputs = inputs
        self._discharge = discharge
        self._first_values = model.accumulator.first_value(model.bias)

    def output(self, neuron: int, name: str) -> Number:
        """Build one neuron, whose output is the wire `name`."""
        layer = self._layer
        model = self._model
        weighted = zip(model.weights[neuron], self._inputs, strict=True)
        terms = [(weight, number) for weight, number in weighted if weight]
        offset = self._first_values[neuron]
        if model.accumulator.adds_in_any_order:
            operands = [self._addend(weight, number) for weight, number in terms]
        else:
            operands = []
            for weight, number in terms:
                operands = [self._accumulate(operands, offset, weight, number)]
                offset = 0
        if layer.bias_position == "after" and model.accumulator.adds_in_any_order:
            operands = [self._quantised(layer.accumulator, _sum_of(operands), operands)]
        if layer.bias_position != "first":
            offset = model.bias[neuron]
        total = _sum_of(operands, offset)

        # The last quantiser belongs to the neuron's obligation, as a design may use only some of its bits.
        last = None
        if layer.accumulator and layer.bias_position != "after":
            last = _QuantiserGates(layer.accumulator, model.sum_bits, total)
        low, high = last.bounds if last else (total.low, total.high)
        fmt = layer.output_formats[neuron]
        activation = ActivationGates(layer, fmt, model.sum_bits, low, high)

        def finish(logic: GateGraph, number: Number) -> Bits:
            return activation(logic, last.rescaled(last.gates(logic, number)) if last else number)

        (bits,) = self._discharge([Obligation(name, list(map(_unscaled, operands)), total, finish)])
        return _in_format(bits, fmt, activation.codes)

    def _product(self, weight: int, number: Number) -> Number:
        exact = BoundedSum.of([(weight, number)])
        if self._layer.product is None:
            return exact.built(self._logic)
        quantiser = _QuantiserGates(self._layer.product, self._model.sum_bits, exact)
        return quantiser.rescaled(quantiser.gates(self._logic, exact.built(self._logic)))

    def _addend(self, weight: int, number: Number) -> Number:
        """Return a product as an adder takes it, if the order of the additions does not matter."""
        accumulator = self._layer.accumulator
        product = _sum_of([self._product(weight, number)])
        if accumulator and self._model.accumulator.register_overflows:
            return self._quantised(accumulator, product, [number])
        # The design's adder may be of any width, and all the bits of its operand should be proved.
        quantiser = self._layer.product or accumulator
        assert quantiser
        shift = self._model.sum_bits - quantiser.format.fraction_bits
        width = max(_MAX_ADDER_WIDTH, width_for(product.low, product.high) + 1)

        def extended(logic: GateGraph, exact: Number) -> Bits:
            return exact.resized(shift + width)[shift:]

        (bits,) = self._discharge([Obligation("", [number], product, extended)])
        return Number((0,) * shift + bits, True, product.low, product.high)

    def _accumulate(self, running: list[Number], offset: int, weight: int, number: Number) -> Number:
        """Return the accumulator after one more product. It held `running`, if any, plus `offset`."""
        total = _sum_of([*running, self._product(weight, number)], offset)
        return self._quantised(self._layer.accumulator, total, [*running, number])

    def _quantised(
        self, quantiser: Quantiser | None, total: BoundedSum, operands: Sequence[Number]
    ) -> Number:
        assert quantiser
        built = _QuantiserGates(quantiser, self._model.sum_bits, total)
        (bits,) = self._discharge([Obligation("", list(map(_unscaled, operands)), total, built.gates)])
        return built.rescaled(bits)


def _sum_of(numbers: Sequence[Number], offset: int = 0) -> BoundedSum:
    return BoundedSum.of([(1, number) for number in numbers], offset)


def _unscaled(number: Number) -> Number:
    """Drop a number's low zeros, so that a design's operand is a whole multiple of it at any binary point."""
    zeros = next((position for position, bit in enumerate(number.bits) if bit), 0)
    return Number(number.bits[zeros:], number.signed, number.low >> zeros, number.high >> zeros)
