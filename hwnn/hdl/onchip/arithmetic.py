"""The circuits of the learning rules: a neuron's delta, and a weight's update, with stochastic rounding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination, fit_format, multiply, square_terms
from hwnn.hdl.compiler.words import ONE, Word
from hwnn.hdl.lib.circuit import NamedCircuit
from hwnn.hdl.lib.ranges import BIT, ValueRange
from hwnn.spec import Format, Learning, Network, Neurons, Relu, Sigmoid, Tanh, Winner
from hwnn.spec.learning import NOISE_FIELD_BITS, SLOPE_EXTRA_BITS

NOISE = ValueRange(0, (1 << NOISE_FIELD_BITS) - 1)


def add_dithered(
    arithmetic: Arithmetic,
    terms: Sequence[tuple[int, Word]],
    fraction_bits: int,
    noise: Word,
    fmt: Format,
    addend: Word | None = None,
) -> Word:
    """Add `noise` of less than a step of `fmt` to a sum of `terms`, round down to that step, add `addend`."""
    dropped_bits = fraction_bits - fmt.fraction_bits
    coefficients = [sign << max(-dropped_bits, 0) for sign, _ in terms]
    words = [word for _, word in terms]
    if addend:
        coefficients.append(1 << max(dropped_bits, 0))
        words.append(addend)
    if dropped_bits > 0:
        # The middle of the noise's own step, so that its mean is exactly a half.
        centred = Word((ONE, *noise.bits), 1, 2 * noise.high + 1)
        coefficients.append(1)
        words.append(centred.shifted(dropped_bits - NOISE_FIELD_BITS - 1))
    return arithmetic.value(LinearCombination.of(coefficients, words), 0, max(dropped_bits, 0))


def _round_stochastically(
    arithmetic: Arithmetic,
    word: Word,
    fraction_bits: int,
    noise: Word,
    fmt: Format,
    addend: Word | None = None,
) -> Word:
    """Round `word` into `fmt` with `noise`, add `addend` and saturate."""
    total = add_dithered(arithmetic, [(1, word)], fraction_bits, noise, fmt, addend)
    return fit_format(arithmetic, total, fmt, "clamp", rectified=False)


def update_circuit(fmt: Format, changes: ValueRange, architecture: Architecture) -> NamedCircuit:
    """Return the circuit whose `result` is a `code` of `fmt` plus a `change`, rounded with `noise`."""
    logic = NamedCircuit(architecture)
    code = logic.add_input("code", ValueRange.of([fmt]))
    change = logic.add_input("change", changes)
    noise = logic.add_input("noise", NOISE)
    updated = _round_stochastically(logic.arithmetic, change, changes.fraction_bits, noise, fmt, code)
    logic.outputs["result"] = updated.resized(fmt.width)
    return logic.finish()


@dataclass(frozen=True)
class DeltaUnit:
    """The logic that computes a neuron's delta, which includes the learning rate.

    Attributes
    ----------
    network : Network
    learning : Learning
    values : ValueRange
        The range of outputs and targets.
    back_errors : ValueRange
        The range of the error that is backpropagated to a hidden neuron.
    architecture : Architecture
    """

    network: Network
    learning: Learning
    values: ValueRange
    back_errors: ValueRange
    architecture: Architecture

    @property
    def _layers(self) -> list[Neurons]:
        return [layer for layer in self.network.layers if isinstance(layer, Neurons)]

    def circuit(self) -> NamedCircuit:
        """Build the circuit, whose `result` is one neuron's delta as a code of `learning.delta_q`.

        Its inputs are the neuron's output `value`, its `layer` and the learning `rate`. An output neuron
        also has a `target`, or flags that it `is_class` of the sample and `is_winner`. A hidden neuron has
        its backpropagated error, `back`. `noise` rounds the error, and `slope_noise` its product with the
        activation's derivative.
        """
        logic = NamedCircuit(self.architecture)
        arithmetic = logic.arithmetic
        learning = self.learning
        last_layer = len(self._layers) - 1
        ranges = {
            "value": self.values,
            "target": self.values,
            "is_class": BIT,
            "is_winner": BIT,
            "rate": ValueRange.of([learning.rate_q]),
            "back": self.back_errors,
            "layer": ValueRange.holding([last_layer]),
            "noise": NOISE,
            "slope_noise": NOISE,
        }
        inputs = {name: logic.add_input(name, value_range) for name, value_range in ranges.items()}

        def to_delta(word: Word, fraction_bits: int, noise: str = "noise") -> Word:
            return _round_stochastically(arithmetic, word, fraction_bits, inputs[noise], learning.delta_q)

        error, error_bits = self._output_error(arithmetic, inputs)
        scaled = multiply(arithmetic, error, inputs["rate"])
        delta = to_delta(scaled, error_bits + learning.rate_q.fraction_bits)
        if learning.rule == "backprop":
            if last_layer:
                is_last = logic.circuit.equals("is_last", inputs["layer"].bits, last_layer)
                hidden = to_delta(inputs["back"], self.back_errors.fraction_bits)
                delta = logic.circuit.mux("error", is_last, delta, hidden)
            slope, slope_bits = self._select_derivative(arithmetic, inputs["value"], inputs["layer"])
            product = multiply(arithmetic, delta, slope)
            delta = to_delta(product, slope_bits + learning.delta_q.fraction_bits, "slope_noise")
        logic.outputs["result"] = delta.resized(learning.delta_q.width)
        return logic.finish()

    def _code(self, value: Word, layer: Neurons) -> Word:
        """`value` as a code of the layer's output format."""
        fmt = layer.output_formats[0]
        code = value.shifted(fmt.fraction_bits - self.values.fraction_bits)
        return code.within(fmt.min_code, fmt.max_code)

    def _output_error(self, arithmetic: Arithmetic, inputs: Mapping[str, Word]) -> tuple[Word, int]:
        """An output neuron's error, and its fraction bits."""
        rule = self.learning.rule
        layer = self._layers[-1]
        fmt = layer.output_formats[0]
        output = self._code(inputs["value"], layer)
        if rule == "hebb":
            return output, fmt.fraction_bits
        if rule == "competitive":
            return inputs["is_winner"], 0
        if not isinstance(self.network.layers[-1], Winner):
            target = self._code(inputs["target"], layer)
        elif rule == "perceptron":
            difference = LinearCombination.of((1, -1), (inputs["is_class"], inputs["is_winner"]))
            return arithmetic.value(difference), 0
        else:
            low, high = map(Word.constant, fmt.codes(self.learning.targets).tolist())
            target = arithmetic.circuit.mux("wanted", inputs["is_class"].bits[0], high, low)
        error = arithmetic.value(LinearCombination.of((1, -1), (target, output)), name="error")
        return error, fmt.fraction_bits

    def _select_derivative(self, arithmetic: Arithmetic, value: Word, layer_index: Word) -> tuple[Word, int]:
        """The derivative of the activation of layer `layer_index`, and its fraction bits."""
        # Layers with the same activation and format share their logic.
        kinds = [(type(layer.activation), layer.output_formats[0]) for layer in self._layers]
        examples = dict(zip(kinds, self._layers, strict=True))
        by_kind = {kind: self._derivative(arithmetic, value, layer) for kind, layer in examples.items()}
        finest = max(bits for _, bits in by_kind.values())
        slopes = [slope.shifted(finest - bits) for slope, bits in (by_kind[kind] for kind in kinds)]
        selected = slopes[-1]
        for index, slope in enumerate(slopes):
            if slope != slopes[-1]:
                is_layer = arithmetic.circuit.equals("is_layer", layer_index.bits, index)
                selected = arithmetic.circuit.mux("slope", is_layer, slope, selected)
        return selected, finest

    def _derivative(self, arithmetic: Arithmetic, value: Word, layer: Neurons) -> tuple[Word, int]:
        """In terms of the output y, it is y - y * y for a sigmoid and 1 - y * y for tanh."""
        output = self._code(value, layer)
        if isinstance(layer.activation, Relu):
            return Word.of_bit(arithmetic.at_least(output, 1, "active")), 0
        if not isinstance(layer.activation, Sigmoid | Tanh):
            return Word.constant(1), 0
        is_sigmoid = isinstance(layer.activation, Sigmoid)
        bits = layer.output_formats[0].fraction_bits
        one = 1 << bits
        output = output.within(max(output.low, 0 if is_sigmoid else -one), min(output.high, one))
        terms = [(-weight, word) for weight, word in square_terms(arithmetic.circuit, output) if weight]
        terms.append((one, output if is_sigmoid else Word.constant(one)))
        exact = LinearCombination(tuple(terms), 0, ceil(one * one / 4) if is_sigmoid else one * one)
        dropped_bits = bits - SLOPE_EXTRA_BITS
        half = (1 << dropped_bits) // 2
        return arithmetic.value(exact, half, dropped_bits, name="slope"), bits + SLOPE_EXTRA_BITS
