"""Dense neurons that quantise their products or their running sum, in gates.

Each product or running sum that a design is likely to have as a word is settled by itself. No later part of
the proof then has to look through a multiplier or a saturation.
"""

from collections.abc import Sequence

from hwnn.model.layers import AccumulatingModel
from hwnn.proof.activations import Activation
from hwnn.proof.jobs import Job, Settle, stored_number
from hwnn.proof.logic import Bits, Logic
from hwnn.proof.numbers import Number, Sum, width_for
from hwnn.spec import Dense, Linear
from hwnn.spec.formats import Quantiser

_WIDEST_ADDER = 64


class _Quantising:
    """A quantiser in gates, for the sum `total` in steps of 2**-`sum_bits`."""

    def __init__(self, quantiser: Quantiser, sum_bits: int, total: Sum) -> None:
        self._stored, rounding, overflow = quantiser
        self._places = sum_bits - self._stored.fraction_bits
        identity = Dense(((1,),), Linear(), None, "Q1.0", rounding=rounding, overflow=overflow)
        self.gates = Activation(identity, self._stored, sum_bits, total.low, total.high)
        self.bounds = [code << self._places for code in self.gates.codes]

    def number(self, bits: Bits) -> Number:
        """What the `bits` from `gates` stand for, in the sum's steps."""
        return stored_number(bits, self._stored, self.gates.codes).shifted(self._places)


class AccumulatingNeurons:
    def __init__(
        self, logic: Logic, model: AccumulatingModel, inputs: Sequence[Number], settle: Settle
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
        activation = Activation(layer, stored, model.sum_bits, low, high)

        def finish(logic: Logic, number: Number) -> Bits:
            return activation(logic, last.number(last.gates(logic, number)) if last else number)

        (bits,) = self._settle([Job(name, list(map(_unscaled, operands)), total, finish)])
        return stored_number(bits, stored, activation.codes)

    def _product(self, weight: int, number: Number) -> Number:
        exact = Sum.of([(weight, number)])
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

        def extended(logic: Logic, exact: Number) -> Bits:
            return exact.resized(places + width)[places:]

        (bits,) = self._settle([Job("", [number], product, extended)])
        return Number((0,) * places + bits, True, product.low, product.high)

    def _add(self, running: list[Number], offset: int, weight: int, number: Number) -> Number:
        """The accumulator after one more product. It held `running`, if any, plus `offset`."""
        total = _sum_of([*running, self._product(weight, number)], offset)
        return self._quantised(self._layer.accumulator, total, [*running, number])

    def _quantised(self, quantiser: Quantiser | None, total: Sum, operands: Sequence[Number]) -> Number:
        assert quantiser
        quantising = _Quantising(quantiser, self._model.sum_bits, total)
        (bits,) = self._settle([Job("", list(map(_unscaled, operands)), total, quantising.gates)])
        return quantising.number(bits)


def _sum_of(numbers: Sequence[Number], offset: int = 0) -> Sum:
    return Sum.of([(1, number) for number in numbers], offset)


def _unscaled(number: Number) -> Number:
    """Without its low zeros, so that a design's operand is a whole multiple of it at any binary point."""
    zeros = next((place for place, bit in enumerate(number.bits) if bit), 0)
    return Number(number.bits[zeros:], number.signed, number.low >> zeros, number.high >> zeros)
