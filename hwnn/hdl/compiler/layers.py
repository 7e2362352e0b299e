"""The parallel circuit of a layer, in terms of an `Arithmetic`, and those of dense and distance neurons.

`hwnn.hdl.weightless` has the circuits of the layers without weights.
"""

from collections.abc import Callable, Sequence
from functools import partial, singledispatch
from typing import NamedTuple

from hwnn.errors import HwnnError
from hwnn.hdl.compiler.arithmetic import (
    Arithmetic,
    LinearCombination,
    fit_format,
    round_sum,
    square_range,
    sum_of_squares,
)
from hwnn.hdl.compiler.curves import build_staircase, curve_staircase, step_staircase
from hwnn.hdl.compiler.logarithm import build_log, log_staircase
from hwnn.hdl.compiler.piecewise import build_piecewise
from hwnn.hdl.compiler.readable import add_array
from hwnn.hdl.compiler.words import ONE, Bit, Bits, Word
from hwnn.spec import (
    UNSCALED,
    Dense,
    Distance,
    Format,
    Layer,
    Log,
    Network,
    Neurons,
    Piecewise,
    Recurrent,
    Relu,
    Spiking,
    Step,
    TemporalLayer,
)
from hwnn.spec.structure import OutputStage

# A neuron with up to so many more input bits than a LUT takes is also tried as one table.
_EXTRA_TABLE_BITS = 4


class LayerContext(NamedTuple):
    """What the circuit of layer `layer_index` of `network` is built from.

    Attributes
    ----------
    arithmetic : Arithmetic
        Builds its operations.
    inputs : sequence of Word
        The codes of the layer's operands, laid end to end.
    wanted : sequence of int
        The outputs to build.
    as_array : bool
        Whether any weighted sums and thresholds are to be those of a `NeuronArray`.
    """

    arithmetic: Arithmetic
    network: Network
    layer_index: int
    inputs: Sequence[Word]
    wanted: Sequence[int]
    as_array: bool

    @property
    def formats(self) -> tuple[Format, ...]:
        """The format of each of `inputs`."""
        return self.network.operand_formats(self.layer_index)


@singledispatch
def layer_circuit(layer: Layer, context: LayerContext) -> dict[int, Word]:
    """Build a layer's parallel circuit, and return the code of each output that is wanted.

    Every kind of layer registers a circuit, or declines.
    """
    raise NotImplementedError(f"no circuit is registered for a {layer.kind} layer")


@layer_circuit.register
def _dense_circuit(layer: Dense, context: LayerContext) -> dict[int, Word]:
    sums = _weighted_sums(layer, context.inputs, context.formats, context.wanted)
    return (_build_array if context.as_array else build_neurons)(context.arithmetic, layer.output_stage, sums)


@layer_circuit.register
def _distance_circuit(layer: Distance, context: LayerContext) -> dict[int, Word]:
    sums = _distances(context.arithmetic, layer, context.inputs, context.formats, context.wanted)
    return (_build_array if context.as_array else build_neurons)(context.arithmetic, layer.output_stage, sums)


@layer_circuit.register
def _no_circuit(layer: Recurrent | Spiking | TemporalLayer, context: LayerContext) -> dict[int, Word]:
    """Declined. `build_core` gives each of these layers a core of its own."""
    raise HwnnError(f"a {layer.kind} layer is not combinational, so it has no circuit; use build_core")


class LayerSums(NamedTuple):
    """Each neuron's sum, as `totals[neuron]` + `biases[neuron]`, in steps of 2**-`sum_bits`.

    A total is the dot product of `weights[neuron]` and `operands`.
    """

    operands: Sequence[Word]
    weights: dict[int, list[int]]
    totals: dict[int, LinearCombination]
    biases: dict[int, int]
    sum_bits: int


def _bias(layer: Neurons, neuron: int, sum_bits: int) -> int:
    return int(layer.bias_codes[neuron]) << (sum_bits - layer.bias_q.fraction_bits)


def _weighted_sums(
    layer: Dense, inputs: Sequence[Word], formats: Sequence[Format], wanted: Sequence[int]
) -> LayerSums:
    product_bits = [layer.weight_q.fraction_bits + fmt.fraction_bits for fmt in formats]
    sums = LayerSums(inputs, {}, {}, {}, max(*product_bits, layer.bias_q.fraction_bits))
    for neuron in wanted:
        row = zip(layer.weight_codes[neuron].tolist(), product_bits, strict=True)
        sums.weights[neuron] = [code << (sums.sum_bits - bits) for code, bits in row]
        sums.totals[neuron] = LinearCombination.of(sums.weights[neuron], inputs)
        sums.biases[neuron] = _bias(layer, neuron, sums.sum_bits)
    return sums


def _distances(
    arithmetic: Arithmetic,
    layer: Distance,
    inputs: Sequence[Word],
    formats: Sequence[Format],
    wanted: Sequence[int],
) -> LayerSums:
    """As |x - c|² = |x|² - 2 c·x + |c|², so that the inputs are squared once for all neurons."""
    bits = max(layer.weight_q.fraction_bits, *(fmt.fraction_bits for fmt in formats))
    words = [word.shifted(bits - fmt.fraction_bits) for word, fmt in zip(inputs, formats, strict=True)]
    operands = [sum_of_squares(arithmetic, words), *words]
    sums = LayerSums(operands, {}, {}, {}, max(2 * bits, layer.bias_q.fraction_bits))
    unit = 1 << (sums.sum_bits - 2 * bits)
    for neuron in wanted:
        centre = [
            code << (bits - layer.weight_q.fraction_bits) for code in layer.weight_codes[neuron].tolist()
        ]
        constant = unit * sum(c * c for c in centre)
        sums.weights[neuron] = [unit, *(-2 * unit * c for c in centre)]
        ranges = [square_range(word.low - c, word.high - c) for word, c in zip(words, centre, strict=True)]
        sums.totals[neuron] = LinearCombination(
            LinearCombination.of(sums.weights[neuron], operands).terms,
            unit * sum(low for low, _ in ranges) - constant,
            unit * sum(high for _, high in ranges) - constant,
        )
        sums.biases[neuron] = _bias(layer, neuron, sums.sum_bits) + constant
    return sums


def build_neurons(arithmetic: Arithmetic, layer: OutputStage, sums: LayerSums) -> dict[int, Word]:
    """Build each neuron's output code, from shared adders or as one table, whichever is smaller."""
    circuit = arithmetic.circuit
    lut_inputs = circuit.family.lut_inputs
    _, _, totals, biases, sum_bits = sums
    if arithmetic.optimises and isinstance(layer.activation, Step):
        strict = layer.activation.strict
        for neuron, total in totals.items():
            totals[neuron], threshold = total.for_threshold(strict - biases[neuron])
            biases[neuron] = strict - threshold
    # What fits in one LUT per output bit gains nothing by sharing.
    large = [neuron for neuron, total in totals.items() if _support(total, lut_inputs) is None]
    totals.update(zip(large, arithmetic.share([totals[neuron] for neuron in large]), strict=True))
    outputs = {}
    for neuron, total in totals.items():
        output = partial(activate, arithmetic, layer, layer.formats[neuron], biases[neuron], sum_bits)
        build = partial(output, total)
        address = _support(total, lut_inputs + _EXTRA_TABLE_BITS) if arithmetic.optimises else None
        with circuit.scope(f"neuron{neuron}"):
            if address:
                as_table = partial(_as_table, arithmetic, total, address, output)
                build = min(as_table, build, key=circuit.cost_of)
            outputs[neuron] = build()
    return outputs


def _build_array(arithmetic: Arithmetic, layer: OutputStage, sums: LayerSums) -> dict[int, Word]:
    """A step's comparators are in the array. Any other activation follows it."""
    threshold = int(layer.activation.strict) if isinstance(layer.activation, Step) else None
    weights = list(sums.weights.values())
    biases = list(sums.biases.values())
    ranges = [(0, 1)] * len(biases)
    if threshold is None:
        totals = zip(sums.totals.values(), biases, strict=True)
        ranges = [(total.low + bias, total.high + bias) for total, bias in totals]
    outputs = add_array(arithmetic.circuit, sums.operands, weights, biases, threshold, ranges)
    if outputs is not None:
        for neuron, output in enumerate(outputs):
            sums.totals[neuron] = LinearCombination.of([1], [output])
            # With this bias, a comparator's bit reaches the threshold just when it is set.
            sums.biases[neuron] = 0 if threshold is None else threshold - 1
    return build_neurons(arithmetic, layer, sums)


def activate(
    arithmetic: Arithmetic,
    layer: Neurons | OutputStage,
    fmt: Format,
    bias: int,
    sum_bits: int,
    total: LinearCombination,
) -> Word:
    """A neuron's output code in `fmt`, where `total` + `bias` is its sum in steps of 2**-`sum_bits`."""
    activation = layer.activation
    match activation:
        case Step():
            return build_staircase(arithmetic, total, bias, step_staircase(activation, fmt))
        case Piecewise() if activation in UNSCALED:
            rectified = isinstance(activation, Relu)
            drop = sum_bits - fmt.fraction_bits
            # Saturation replaces the sign bit.
            keep = fmt.width - 1 if fmt.signed and layer.overflow == "clamp" else fmt.width
            rounded = round_sum(arithmetic, total, bias, drop, keep, layer.rounding, rectified=rectified)
            return fit_format(arithmetic, rounded, fmt, layer.overflow, rectified=rectified)
        case Piecewise():
            return build_piecewise(arithmetic, layer, activation, fmt, bias, sum_bits, total)
        case Log():
            width = max(total.high + bias, 0).bit_length()
            staircase = log_staircase(activation, sum_bits, width, fmt, layer.rounding, layer.overflow)
            return build_log(arithmetic, total, bias, staircase, activation.precision)
        case _:
            staircase = curve_staircase(activation, sum_bits, fmt, layer.rounding, layer.overflow)
            return build_staircase(arithmetic, total, bias, staircase)


def _support(total: LinearCombination, max_bits: int) -> Bits | None:
    """The bits that `total` depends on, or None if there are more than `max_bits`."""
    bits: set[Bit] = set()
    for _, word in total.terms:
        bits.update(bit & ~1 for bit in word.bits if bit > ONE)
        if len(bits) > max_bits:
            return None
    return tuple(bits)


def _as_table(
    arithmetic: Arithmetic,
    total: LinearCombination,
    address: Bits,
    output: Callable[[LinearCombination], Word],
) -> Word:
    """The whole neuron as one table. Each entry is what its `output` circuit folds to for a constant sum."""
    weights = dict.fromkeys(address, 0)
    start = 0
    for weight, word in total.terms:
        bit_weights, constant = word.by_bit()
        start += weight * constant
        for bit, bit_weight in bit_weights.items():
            if bit & 1:  # w * ~x = w - w * x
                start += weight * bit_weight
                weights[bit ^ 1] -= weight * bit_weight
            else:
                weights[bit] += weight * bit_weight
    address = tuple(sorted(address, key=lambda bit: (abs(weights[bit]), bit)))
    sums = [start]
    for bit in address:
        sums += [value + weights[bit] for value in sums]
    # Some patterns of bits lie outside their words' ranges, and never occur.
    sums = [min(max(value, total.low), total.high) for value in sums]
    codes = {value: output(LinearCombination((), value, value)).low for value in set(sums)}
    return arithmetic.table(address, [codes[value] for value in sums], "table")
