"""The circuit of each kind of layer.

From a neuron's sum to its output code.

The circuits of dense and distance layers.

The circuit that picks the best of its inputs.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination
from hwnn.hdl.compiler.curves import climb, curve_staircase, step_staircase
from hwnn.hdl.compiler.piecewise import follow_lines
from hwnn.hdl.compiler.products import build_products, square_range, sum_of_squares
from hwnn.hdl.compiler.rounding import fit_format, round_sum
from hwnn.hdl.compiler.words import ONE, Bit, Bits, Word, width_for
from hwnn.spec import (
    UNSCALED,
    Dense,
    Distance,
    Format,
    Layer,
    Neurons,
    Piecewise,
    Products,
    Relu,
    Step,
    Winner,
)


def activate(
    arithmetic: Arithmetic, layer: Neurons, stored: Format, bias: int, sum_bits: int, total: LinearCombination
) -> Word:
    """A neuron's output code, where `total` + `bias` is its sum in steps of 2**-`sum_bits`."""
    match activation := layer.activation:
        case Step():
            return climb(arithmetic, total, bias, step_staircase(activation, stored))
        case Piecewise() if activation in UNSCALED:
            rectified, drop = isinstance(activation, Relu), sum_bits - stored.fraction_bits
            keep = stored.width - (stored.signed and layer.overflow == "clamp")
            rounded = round_sum(arithmetic, total, bias, drop, keep, layer.rounding, rectified=rectified)
            return fit_format(arithmetic, rounded, stored, layer.overflow, rectified=rectified)
        case Piecewise():
            return follow_lines(arithmetic, layer, activation, stored, bias, sum_bits, total)
        case _:
            staircase = curve_staircase(activation, sum_bits, stored, layer.rounding, layer.overflow)
            return climb(arithmetic, total, bias, staircase)


# A neuron with up to so many more input bits than a LUT takes is also tried as one table.
_MORE_TABLE_BITS = 4


class LayerSums(NamedTuple):
    """By neuron, what its sum adds to its bias, in steps of 2**-`sum_bits`."""

    totals: dict[int, LinearCombination]
    constants: dict[int, int]
    sum_bits: int


def weighted_sums(
    layer: Neurons, inputs: Sequence[Word], formats: Sequence[Format], wanted: Sequence[int]
) -> LayerSums:
    product_bits = [layer.weight_q.fraction_bits + each.fraction_bits for each in formats]
    sum_bits = max(*product_bits, layer.bias_q.fraction_bits)
    totals = {}
    for neuron in wanted:
        row = zip(layer.weight_codes[neuron].tolist(), product_bits, strict=True)
        totals[neuron] = LinearCombination.of([code << sum_bits - bits for code, bits in row], inputs)
    return LayerSums(totals, dict.fromkeys(wanted, 0), sum_bits)


def distances(
    arithmetic: Arithmetic,
    layer: Distance,
    inputs: Sequence[Word],
    formats: Sequence[Format],
    wanted: Sequence[int],
) -> LayerSums:
    """The inputs are squared once for all neurons, which then need only their constants' products."""
    bits = max(layer.weight_q.fraction_bits, *(each.fraction_bits for each in formats))
    sum_bits = max(2 * bits, layer.bias_q.fraction_bits)
    unit, totals, constants = 1 << sum_bits - 2 * bits, {}, {}
    words = [word.shifted(bits - each.fraction_bits) for word, each in zip(inputs, formats, strict=True)]
    squares = sum_of_squares(arithmetic, words)
    for neuron in wanted:
        centre = [code << bits - layer.weight_q.fraction_bits for code in layer.weight_codes[neuron].tolist()]
        ends = [square_range(word.low - at, word.high - at) for word, at in zip(words, centre, strict=True)]
        constants[neuron] = unit * sum(at * at for at in centre)
        terms = LinearCombination.of([unit, *(-2 * unit * at for at in centre)], [squares, *words]).terms
        totals[neuron] = LinearCombination(
            terms, *(unit * sum(end) - constants[neuron] for end in zip(*ends, strict=True))
        )
    return LayerSums(totals, constants, sum_bits)


def build_neurons(
    arithmetic: Arithmetic,
    layer: Neurons,
    totals: dict[int, LinearCombination],
    constants: dict[int, int],
    sum_bits: int,
) -> dict[int, Word]:
    circuit, wanted, biases = arithmetic.circuit, list(totals), {}
    for neuron in wanted:
        bias = int(layer.bias_codes[neuron]) << sum_bits - layer.bias_q.fraction_bits
        biases[neuron] = bias + constants[neuron]
        if arithmetic.optimises and isinstance(step := layer.activation, Step):
            totals[neuron], threshold = totals[neuron].for_threshold(step.strict - biases[neuron])
            biases[neuron] = step.strict - threshold
    # What fits in one LUT a bit gains nothing by sharing.
    large = [neuron for neuron in wanted if _input_bits(totals[neuron], circuit.family.lut_inputs) is None]
    totals.update(zip(large, arithmetic.share([totals[neuron] for neuron in large]), strict=True))
    outputs = {}
    for neuron, total in totals.items():
        output = partial(activate, arithmetic, layer, layer.output_formats[neuron], biases[neuron], sum_bits)
        build = partial(output, total)
        with circuit.scope(f"neuron{neuron}"):
            if arithmetic.optimises and (
                address := _input_bits(total, circuit.family.lut_inputs + _MORE_TABLE_BITS)
            ):
                build = min(
                    partial(_as_table, arithmetic, total, address, output), build, key=circuit.cost_of
                )
            outputs[neuron] = build()
    return outputs


def _input_bits(total: LinearCombination, most: int) -> Bits | None:
    """The bits that `total` depends on, unless there are more than `most`."""
    bits: set[Bit] = set()
    for _, word in total.terms:
        bits.update(bit & ~1 for bit in word.bits if bit > ONE)
        if len(bits) > most:
            return None
    return tuple(bits)


def _as_table(
    arithmetic: Arithmetic,
    total: LinearCombination,
    address: Bits,
    output: Callable[[LinearCombination], Word],
) -> Word:
    """The whole neuron as one table. Its circuit for a constant sum is a constant: the entry."""
    weights, start = dict.fromkeys(address, 0), 0
    for weight, word in total.terms:
        parts, constant = word.by_bit()
        start += weight * constant
        for bit, part in parts.items():
            start += weight * part * (bit & 1)
            weights[bit & ~1] += -weight * part if bit & 1 else weight * part
    address, sums = tuple(sorted(address, key=lambda bit: (abs(weights[bit]), bit))), [start]
    for bit in address:
        sums += [each + weights[bit] for each in sums]
    # Some patterns of bits lie outside their numbers' ranges, and never occur.
    sums = [min(max(each, total.low), total.high) for each in sums]
    codes = {each: output(LinearCombination((), each, each)).low for each in set(sums)}
    return arithmetic.table(address, [codes[each] for each in sums], "table")


def build_winner(
    arithmetic: Arithmetic, layer: Winner, inputs: Sequence[Word], formats: Sequence[Format]
) -> dict[int, Word]:
    finest, circuit = max(each.fraction_bits for each in formats), arithmetic.circuit
    scores = [word.shifted(finest - each.fraction_bits) for word, each in zip(inputs, formats, strict=True)]
    with circuit.scope("neuron0"):
        _, index = tournament(arithmetic, [each.complement() for each in scores] if layer.lowest else scores)
        if not layer.one_hot:
            return {0: index}
        bits = [
            circuit.equals("wins", index.resized(len(inputs).bit_length()), k) for k in range(len(inputs))
        ]
    return {neuron: Word.of_bit(bit) for neuron, bit in enumerate(bits)}


def tournament(arithmetic: Arithmetic, scores: Sequence[Word]) -> tuple[Word, Word]:
    """The best score and its index, by knock-out. The lower index wins a draw."""
    field = [(score, Word.constant(index)) for index, score in enumerate(scores)]
    while len(field) > 1:
        pairs = [field[start : start + 2] for start in range(0, len(field), 2)]
        field = [_match(arithmetic, *pair) if len(pair) == 2 else pair[0] for pair in pairs]
    return field[0]


def _match(arithmetic: Arithmetic, first: tuple[Word, Word], second: tuple[Word, Word]) -> tuple[Word, Word]:
    holds = arithmetic.reaches(LinearCombination.of((1, -1), (first[0], second[0])), 0)
    if holds <= 1:
        return first if holds else second

    def chosen(name: str, one: Word, other: Word, low: int) -> Word:
        high = max(one.high, other.high)
        width = width_for(low, high)
        return Word.narrowed(
            arithmetic.circuit.select(name, [(holds, one.resized(width))], other.resized(width)), low, high
        )

    best = chosen("best", first[0], second[0], max(first[0].low, second[0].low))
    return best, chosen("index", first[1], second[1], first[1].low)


def build_layer(
    arithmetic: Arithmetic,
    layer: Layer,
    inputs: Sequence[Word],
    formats: Sequence[Format],
    wanted: Sequence[int],
) -> dict[int, Word]:
    """The output codes of the neurons that are `wanted`."""
    match layer:
        case Dense():
            return build_neurons(arithmetic, layer, *weighted_sums(layer, inputs, formats, wanted))
        case Distance():
            return build_neurons(arithmetic, layer, *distances(arithmetic, layer, inputs, formats, wanted))
        case Products():
            return build_products(arithmetic, layer, inputs, wanted)
        case Winner():
            return build_winner(arithmetic, layer, inputs, formats) if wanted else {}
    raise AssertionError(f"a {type(layer).__name__} layer has state, and needs a core of its own")


def heard_by(layer: Layer, neurons: Sequence[int], inputs: int) -> NDArray[np.bool_]:
    """Which of its inputs those outputs of a layer depend on."""
    match layer:
        case Dense():
            return np.asarray(layer.weight_codes[neurons].any(axis=0))
        case Products():
            return np.isin(np.arange(inputs), [each for neuron in neurons for each in layer.terms[neuron]])
    return np.full(inputs, bool(neurons))
