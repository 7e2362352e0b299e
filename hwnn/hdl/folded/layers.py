"""The logic that makes a finished sum into a neuron's output. An array's neurons take turns in it.

The numbers that an array needs for the layers that it computes.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler import finish_circuit, new_arithmetic
from hwnn.hdl.compiler.arithmetic import LinearCombination
from hwnn.hdl.compiler.layers import activate
from hwnn.hdl.compiler.words import Word
from hwnn.hdl.lib.formula import Formula
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.spec import UNSCALED, Dense, Distance, Format, Network, Neurons, Relu


def vector_span(network: Network, index: int) -> ValueRange:
    """For the inputs of layer `index`, or for the network's outputs."""
    span = ValueRange.of(network.formats[index])
    before = network.layers[index - 1] if index else None
    rectified = (
        isinstance(before, Dense | Distance) and before.activation == Relu() and before.overflow == "clamp"
    )
    return ValueRange.holding([span.high], span.fraction_bits) if rectified else span


class FoldedLayer:
    """A layer whose sums are whole numbers of steps of 2**-`sum_bits`.

    The accumulator counts in steps that are `sum_shift` bits coarser, and the biases `bias_shift` bits.
    Unless the layer is `fixed`, every range allows for any weights and biases that can be loaded. A
    learning core gives the spans that it keeps the inputs and outputs in.
    """

    def __init__(
        self,
        network: Network,
        index: int,
        layer: Neurons,
        *,
        fixed: bool,
        learns_in: tuple[ValueRange, ValueRange] | None = None,
    ) -> None:
        self.index, self.layer, self.fixed = index, layer, fixed
        self.neurons, self.size = layer.weight_codes.shape
        self.weight_count = self.neurons * self.size
        self.inputs, self.outputs = learns_in or (
            vector_span(network, index),
            vector_span(network, index + 1),
        )
        product_bits = self.inputs.fraction_bits + layer.weight_q.fraction_bits
        # For a distance, the shifts that bring an input and a weight to the same steps.
        self.alignment: tuple[int, int] | None = None
        if isinstance(layer, Distance):
            finest = max(self.inputs.fraction_bits, layer.weight_q.fraction_bits)
            self.alignment = finest - self.inputs.fraction_bits, finest - layer.weight_q.fraction_bits
            product_bits = 2 * finest
        self.sum_bits = max(product_bits, layer.bias_q.fraction_bits)
        self.sum_shift = self.sum_bits - product_bits
        codes = layer.weight_codes
        self.weights = (
            ValueRange.holding((codes.min(), codes.max())) if fixed else ValueRange.of([layer.weight_q])
        )
        self._low, self._high = self._product_sums(network.formats[index])
        self.bias_format = layer.bias_q if fixed or learns_in else self._any_threshold()
        self.bias_shift = 0 if fixed else self.sum_bits - self.bias_format.fraction_bits

    def _product_sums(self, formats: tuple[Format, ...]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The least and the most that each neuron's products add up to."""
        ends = np.array([(each.min_code, each.max_code) for each in formats], object)
        ends <<= np.array([[self.inputs.fraction_bits - each.fraction_bits] for each in formats], object)
        ends = np.maximum(ends, self.inputs.low)
        if self.alignment:
            return self._square_sums(ends << self.alignment[0], self.alignment[1])
        if not self.fixed:
            products = np.hstack([ends * weight for weight in self.weights[:2]])
            low, high = (sum(each) for each in (products.min(axis=1), products.max(axis=1)))
            return np.full(self.neurons, low, object), np.full(self.neurons, high, object)
        kind = np.int64 if self.inputs.width + self.weights.width + self.size.bit_length() < 62 else object
        codes, ends = self.layer.weight_codes.astype(kind), ends.astype(kind)
        sums = np.maximum(codes, 0) @ ends + np.minimum(codes, 0) @ ends[:, ::-1]
        return sums[:, 0].astype(object), sums[:, 1].astype(object)

    def _square_sums(self, ends: NDArray[Any], weight_shift: int) -> tuple[NDArray[Any], NDArray[Any]]:
        codes = self.layer.weight_codes.astype(object)
        least, most = (codes, codes) if self.fixed else (np.full_like(codes, end) for end in self.weights[:2])
        low, high = ends[:, 0] - (most << weight_shift), ends[:, 1] - (least << weight_shift)
        nearest, furthest = np.maximum(np.maximum(low, -high), 0), np.maximum(-low, high)
        return (nearest * nearest).sum(axis=1), (furthest * furthest).sum(axis=1)

    def _any_threshold(self) -> Format:
        """A format that holds the stated one, and a threshold anywhere among the sums, if there is one."""
        stated = self.layer.bias_q
        ends = [end << self.sum_bits - stated.fraction_bits for end in (stated.min_code, stated.max_code)]
        ends += [(-self._high[0] << self.sum_shift) - 1, (-self._low[0] << self.sum_shift) + 1]
        with suppress(HwnnError):
            return Format(True, ValueRange.holding(ends).width - self.sum_bits, self.sum_bits)
        return stated

    def head_start(self, stored: Format) -> int:
        """Half an output step, if fixed biases include it so that rounding needs no adder."""
        rounds = self.layer.activation in UNSCALED and self.layer.rounding == "nearest"
        drop = self.sum_bits - stored.fraction_bits
        return 1 << drop - 1 if self.fixed and rounds and drop > 0 else 0

    @cached_property
    def _biases(self) -> NDArray[Any]:
        shift = self.sum_bits - self.bias_shift - self.layer.bias_q.fraction_bits
        starts = np.array([self.head_start(each) for each in self.layer.output_formats], object)
        return np.asarray((self.layer.bias_codes.astype(object) << shift) + starts)

    @cached_property
    def _negatives(self) -> NDArray[Any]:
        return np.asarray((self.layer.weight_codes < 0).sum(axis=1).astype(object))

    def sums(self, surplus: int) -> ValueRange:
        """What an accumulator ends with, if each negative weight adds a `surplus`."""
        extra = surplus * self._negatives
        return ValueRange.holding((min(self._low + extra), max(self._high + extra)))

    def biases(self, surplus: int) -> NDArray[Any]:
        """As they are stored, making up for that."""
        return np.asarray(self._biases - (surplus * self._negatives << self.sum_shift))

    def bias_span(self, surplus: int) -> ValueRange:
        return ValueRange.holding(self.biases(surplus)) if self.fixed else ValueRange.of([self.bias_format])

    @cached_property
    def biased_sums(self) -> tuple[int, int]:
        """The least and the most that a sum can be with its bias."""
        low, high = self._low << self.sum_shift, self._high << self.sum_shift
        if self.fixed:
            return min(low + self._biases), max(high + self._biases)
        biases = self.bias_span(0)
        return low[0] + (biases.low << self.bias_shift), high[0] + (biases.high << self.bias_shift)


class Activations:
    """For the sums of `layers`. Each of the `variants` is a layer and one of its output formats."""

    def __init__(self, layers: Sequence[FoldedLayer], surplus: int, architecture: Architecture) -> None:
        self._architecture = architecture
        self.sums = ValueRange.union(layer.sums(surplus) for layer in layers)
        self.biases = ValueRange.union(layer.bias_span(surplus) for layer in layers)
        self.variants = [
            (layer, each) for layer in layers for each in dict.fromkeys(layer.layer.output_formats)
        ]
        self.choices = ValueRange.holding([len(self.variants) - 1])
        # Each output is in its own layer's steps, and is extended to serve as any layer's input.
        self.width = ValueRange.union(
            [layers[0].inputs][: len(layers) - 1] + [each.outputs for each in layers]
        ).width

    @cached_property
    def formula(self) -> Formula:
        arithmetic = new_arithmetic(self._architecture)
        circuit = arithmetic.circuit
        inputs = {"sum": self.sums, "bias": self.biases, "variant": self.choices}
        total, bias, choice = (span.input_to(circuit) for span in inputs.values())

        @lru_cache
        def biased(sum_shift: int, bias_shift: int) -> Word:
            return arithmetic.value(
                LinearCombination.of((1 << sum_shift, 1 << bias_shift), (total, bias)), name="biased"
            )

        cases = []
        for number, (layer, stored) in enumerate(self.variants):
            whole = LinearCombination.of(
                [1], [biased(layer.sum_shift, layer.bias_shift).within(*layer.biased_sums)]
            )
            code = activate(arithmetic, layer.layer, stored, -layer.head_start(stored), layer.sum_bits, whole)
            output = code.shifted(layer.outputs.fraction_bits - stored.fraction_bits).resized(self.width)
            cases.append((circuit.equals("chosen", choice.bits, number), output))
        circuit.outputs = circuit.select("result", cases[:-1], cases[-1][1])
        return Formula(finish_circuit(circuit, self._architecture), inputs)
