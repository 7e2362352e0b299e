"""What the description says a network computes, in gates, one layer after another.

Each sum goes through `Settle`, which may give back the design's own bits once it has proved them equal.
"""

from collections.abc import Iterator, Sequence
from functools import cache, reduce
from itertools import islice, repeat
from typing import NamedTuple

from hwnn.model.layers import AccumulatingModel, DenseModel, DistanceModel
from hwnn.proof.accumulators import AccumulatingNeurons
from hwnn.proof.activations import Activation
from hwnn.proof.jobs import Job, Settle, stored_number
from hwnn.proof.limits import Unfit
from hwnn.proof.logic import Bits, Logic
from hwnn.proof.numbers import CONSTANT, Form, Number, Sum, at_least, width_for
from hwnn.spec import Dense, Distance, Format, Network, Products, Winner
from hwnn.verify.native.graph import constant


def wire_names(network: Network) -> list[list[str]]:
    """By layer, what hwnn's Verilog calls each neuron's output."""
    sizes = map(len, network.formats[1:])
    return [[f"layer{layer}_neuron{neuron}" for neuron in range(size)] for layer, size in enumerate(sizes)]


def reference(logic: Logic, network: Network, inputs: Bits, settle: Settle, scan: bool = False) -> Bits:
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
            raise Unfit(f"a proof has no reference for a {type(layer).__name__} layer")
    return tuple(bit for number in numbers for bit in number.bits)


def _neurons(
    logic: Logic,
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
            Sum.of(zip(row, inputs, strict=True), bias)
            for row, bias in zip(model.weights, model.bias, strict=True)
        ]
    activations = [
        Activation(layer, stored, model.sum_bits, total.low, total.high)
        for total, stored in zip(totals, layer.output_formats, strict=True)
    ]
    jobs = list(map(Job, names, repeat(inputs), totals, activations))
    return list(map(stored_number, settle(jobs), layer.output_formats, (each.codes for each in activations)))


def _distances(
    logic: Logic, model: DistanceModel, inputs: list[Number], settle: Settle
) -> tuple[list[Number], list[Sum]]:
    """The inputs with the sum of their squares, and each neuron's sum over those."""
    squares, low, high = Form(), 0, 0
    for scale, number in zip(model.square_scales, inputs, strict=True):
        square = _product(logic, number, number)
        squares.include(square.form, scale)
        low, high = low + scale * square.low, high + scale * square.high
    width = high.bit_length() or 1
    (bits,) = settle([Job("", inputs, Sum(squares, low, high), lambda _, number: number.resized(width))])
    operands, totals = [*inputs, Number(bits, False, low, high)], []
    for (*row, unit), bias in zip(model.weights, model.bias, strict=True):
        parts = list(map(_parabola, unit * model.square_scales, row, inputs))
        least, most = (bias + sum(ends) for ends in zip(*parts, strict=True))
        totals.append(Sum(Sum.of(zip((*row, unit), operands, strict=True), bias).form, least, most))
    return operands, totals


def _parabola(a: int, b: int, number: Number) -> tuple[int, int]:
    """The range of a * x**2 + b * x, where `a` is positive."""
    near = [min(max(-b // (2 * a) + offset, number.low), number.high) for offset in (0, 1)]
    values = [a * x * x + b * x for x in (number.low, number.high, *near)]
    return min(values), max(values)


def _product(logic: Logic, a: Number, b: Number) -> Sum:
    def literal(node: int) -> int:
        return 1 if node == CONSTANT else node << 1

    form = Form.of(
        (logic.and_(literal(x), literal(y)), u * v) for x, u in a.form.items() for y, v in b.form.items()
    )
    ends = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    return Sum(form, *(_parabola(1, 0, a) if a == b else (min(ends), max(ends))))


def _products(
    logic: Logic,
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
        (bits,) = settle([Job(name, [a, b], total, lambda _, number: number.resized(width))])
        return Number(bits, stored.min_code < 0 if stored else total.low < 0, total.low, total.high)

    for term, name, stored in zip(layer.terms, names, outputs, strict=True):
        *factors, last = (inputs[index] for index in term)
        rest = reduce(lambda a, b: times(a, b, "", None), factors) if factors else Number((1,), False, 1, 1)
        yield times(rest, last, name, stored)


class _Entrant(NamedTuple):
    score: Number
    place: Bits


def _winner(
    logic: Logic, layer: Winner, inputs: list[Number], formats: Sequence[Format], settle: Settle, scan: bool
) -> list[Number]:
    """By knock-out, or with `scan` by setting each against the best so far. Equal scores give the first."""

    def match(one: _Entrant, other: _Entrant) -> _Entrant:
        a, b = one.score, other.score
        sign, best = (-1, min) if layer.lowest else (1, max)
        lead = Sum.of([(sign, a), (-sign, b)])
        ((holds,),) = settle([Job("", [a, b], lead, lambda logic, number: (at_least(logic, number, 0),))])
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
