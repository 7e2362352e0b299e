"""Range analysis of the layers that an array computes, and the activation unit that their neurons share."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from operator import or_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler.arithmetic import LinearCombination
from hwnn.hdl.compiler.layers import activate
from hwnn.hdl.compiler.words import Word
from hwnn.hdl.lib.circuit import NamedCircuit
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.spec import UNSCALED, Dense, Distance, Format, Network, Neurons, Relu
from hwnn.spec.convolution import Filters
from hwnn.spec.structure import OutputStage

# Wider sums are computed in Python's integers rather than in int64.
_MAX_INT64_BITS = 61


def vector_range(network: Network, index: int) -> ValueRange:
    """Return the range of the elements of `network.tensors[index]`."""
    whole = ValueRange.of(network.formats[index])
    source = network.layers[index - 1] if index else None
    if (
        isinstance(source, Dense | Distance | Filters)
        and source.activation == Relu()
        and source.overflow == "clamp"
    ):
        return ValueRange.holding([whole.high], whole.fraction_bits)
    return whole


class NeuronSums:
    """The ranges and scales of some neurons' sums and biases, as an `ActivationUnit` takes them.

    A subclass sets the attributes.

    Attributes
    ----------
    stage : OutputStage
    fixed : bool
        Whether the biases never change. If not, they may be any of `bias_format`.
    inputs, outputs : ValueRange
        The ranges of an input and an output.
    sum_bits : int
        The fraction bits of a sum with its bias.
    sum_shift, bias_shift : int
        The left shifts that bring the accumulator and a stored bias to `sum_bits`.
    bias_format : Format
        The format of a bias on the weight port.
    """

    stage: OutputStage
    fixed: bool
    inputs: ValueRange
    outputs: ValueRange
    sum_bits: int
    sum_shift: int
    bias_shift: int
    bias_format: Format
    # The fraction bits of `_bias_codes`. That and the other arrays have a Python integer per neuron.
    _bias_bits: int
    _bias_codes: NDArray[Any]
    _min_sums: NDArray[Any]
    _max_sums: NDArray[Any]
    _negative_weights: NDArray[Any]

    def rounding_constant(self, output_format: Format) -> int:
        """Return half an output step if fixed biases include it, so that rounding needs no adder; else 0."""
        rounds = self.stage.activation in UNSCALED and self.stage.rounding == "nearest"
        dropped_bits = self.sum_bits - output_format.fraction_bits
        return 1 << (dropped_bits - 1) if self.fixed and rounds and dropped_bits > 0 else 0

    @cached_property
    def _biases(self) -> NDArray[Any]:
        shift = self.sum_bits - self.bias_shift - self._bias_bits
        constants = np.array([self.rounding_constant(fmt) for fmt in self.stage.formats], object)
        return np.asarray((self._bias_codes << shift) + (constants >> self.bias_shift))

    def sums(self, offset: int) -> ValueRange:
        """Return the range of the accumulator's final value, if each negative weight adds `offset` to it."""
        errors = offset * self._negative_weights
        return ValueRange.holding((min(self._min_sums + errors), max(self._max_sums + errors)))

    def biases(self, offset: int) -> NDArray[Any]:
        """Return the biases as they are stored, which cancel the `offset` of each negative weight."""
        return np.asarray(self._biases - (offset * self._negative_weights << self.sum_shift))

    def bias_range(self, offset: int) -> ValueRange:
        """Return the range of the stored biases."""
        return ValueRange.holding(self.biases(offset)) if self.fixed else ValueRange.of([self.bias_format])

    @cached_property
    def biased_sums(self) -> tuple[int, int]:
        """The minimum and the maximum of a sum with its bias."""
        low = self._min_sums << self.sum_shift
        high = self._max_sums << self.sum_shift
        if self.fixed:
            constants = self._biases << self.bias_shift
            return min(low + constants), max(high + constants)
        biases = self.bias_range(0)
        return min(low) + (biases.low << self.bias_shift), max(high) + (biases.high << self.bias_shift)


class FoldedLayer(NeuronSums):
    """The fixed-point ranges and scales of a dense or distance layer on an array.

    Parameters
    ----------
    network, index, layer
        The layer, and where it is.
    fixed : bool
        Whether the weights never change. If not, every range allows for any that can be loaded.
    learning_ranges : tuple of ValueRange, optional
        The ranges in which a learning core keeps the inputs and the outputs.

    Attributes
    ----------
    neurons, size : int
        The numbers of neurons and of inputs.
    weights : ValueRange
        The range of a weight.
    alignment : tuple of int or None
        For a distance layer, the left shifts that give an input and a weight the same binary point.
    """

    def __init__(
        self,
        network: Network,
        index: int,
        layer: Neurons,
        *,
        fixed: bool,
        learning_ranges: tuple[ValueRange, ValueRange] | None = None,
    ) -> None:
        self.index = index
        self.layer = layer
        self.stage = layer.output_stage
        self.fixed = fixed
        self._bias_bits = layer.bias_q.fraction_bits
        self._bias_codes = layer.bias_codes.astype(object)
        self._negative_weights = (layer.weight_codes < 0).sum(axis=1).astype(object)
        self.neurons, self.size = layer.weight_codes.shape
        self.weight_count = self.neurons * self.size
        (source,) = network.sources[index]
        ranges = learning_ranges or (vector_range(network, source), vector_range(network, index + 1))
        self.inputs, self.outputs = ranges
        if fixed:
            self.weights = ValueRange.holding((layer.weight_codes.min(), layer.weight_codes.max()))
        else:
            self.weights = ValueRange.of([layer.weight_q])

        input_bits = self.inputs.fraction_bits
        weight_bits = layer.weight_q.fraction_bits
        product_bits = input_bits + weight_bits
        self.alignment: tuple[int, int] | None = None
        if isinstance(layer, Distance):
            finest = max(input_bits, weight_bits)
            self.alignment = finest - input_bits, finest - weight_bits
            product_bits = 2 * finest
        self.sum_bits = max(product_bits, layer.bias_q.fraction_bits)
        self.sum_shift = self.sum_bits - product_bits
        self._min_sums, self._max_sums = self._sum_bounds(network.formats[source])
        self.bias_format = layer.bias_q if fixed or learning_ranges else self._loadable_bias_format()
        self.bias_shift = 0 if fixed else self.sum_bits - self.bias_format.fraction_bits

    def _sum_bounds(self, formats: tuple[Format, ...]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The minimum and the maximum of each neuron's sum of products."""
        bounds = np.array([(fmt.min_code, fmt.max_code) for fmt in formats], object)
        bounds <<= np.array([[self.inputs.fraction_bits - fmt.fraction_bits] for fmt in formats], object)
        bounds = np.maximum(bounds, self.inputs.low)
        if self.alignment:
            return self._distance_bounds(bounds << self.alignment[0], self.alignment[1])
        if not self.fixed:
            products = np.hstack([bounds * weight for weight in self.weights.bounds])
            low = sum(products.min(axis=1))
            high = sum(products.max(axis=1))
            return np.full(self.neurons, low, object), np.full(self.neurons, high, object)
        sum_width = self.inputs.width + self.weights.width + self.size.bit_length()
        dtype = np.int64 if sum_width <= _MAX_INT64_BITS else object
        weights = self.layer.weight_codes.astype(dtype)
        bounds = bounds.astype(dtype)
        sums = np.maximum(weights, 0) @ bounds + np.minimum(weights, 0) @ bounds[:, ::-1]
        return sums[:, 0].astype(object), sums[:, 1].astype(object)

    def _distance_bounds(self, bounds: NDArray[Any], weight_shift: int) -> tuple[NDArray[Any], NDArray[Any]]:
        weights = self.layer.weight_codes.astype(object)
        min_weights = weights if self.fixed else np.full_like(weights, self.weights.low)
        max_weights = weights if self.fixed else np.full_like(weights, self.weights.high)
        low = bounds[:, 0] - (max_weights << weight_shift)
        high = bounds[:, 1] - (min_weights << weight_shift)
        nearest = np.maximum(np.maximum(low, -high), 0)
        furthest = np.maximum(-low, high)
        return (nearest * nearest).sum(axis=1), (furthest * furthest).sum(axis=1)

    def _loadable_bias_format(self) -> Format:
        """The stated format, widened if possible to put a threshold anywhere in the range of the sums."""
        stated = self.layer.bias_q
        shift = self.sum_bits - stated.fraction_bits
        bounds = (
            stated.min_code << shift,
            stated.max_code << shift,
            (-self._max_sums[0] << self.sum_shift) - 1,
            (-self._min_sums[0] << self.sum_shift) + 1,
        )
        try:
            return Format(True, ValueRange.holding(bounds).width - self.sum_bits, self.sum_bits)
        except HwnnError:
            return stated


class ActivationUnit:
    """The logic that adds a bias to a sum, applies the activation and rounds, for any neuron of `layers`.

    `offset` is the `Multiplier.offset` in the sums, which the biases cancel.

    Attributes
    ----------
    sums, biases : ValueRange
        The ranges of these inputs.
    variants : list of (NeuronSums, Format)
        Each pair of a layer and an output format that the unit serves.
    variant_indices : ValueRange
        The range of the input that selects one of them.
    width : int
        The bits of the result. It keeps its own layer's binary point, and is extended to serve as any
        layer's input.
    """

    def __init__(self, layers: Sequence[NeuronSums], offset: int, architecture: Architecture) -> None:
        self._architecture = architecture
        self.sums = ValueRange.union(layer.sums(offset) for layer in layers)
        self.biases = ValueRange.union(layer.bias_range(offset) for layer in layers)
        self.variants = [(layer, fmt) for layer in layers for fmt in dict.fromkeys(layer.stage.formats)]
        self.variant_indices = ValueRange.holding([len(self.variants) - 1])
        results = [layer.outputs for layer in layers]
        if len(layers) > 1:
            results.append(layers[0].inputs)
        self.width = ValueRange.union(results).width

    @cached_property
    def circuit(self) -> NamedCircuit:
        """The circuit from `sum`, `bias` and `variant` to `result`."""
        logic = NamedCircuit(self._architecture)
        total = logic.add_input("sum", self.sums)
        bias = logic.add_input("bias", self.biases)
        variant = logic.add_input("variant", self.variant_indices)

        @lru_cache
        def add_bias(sum_shift: int, bias_shift: int) -> Word:
            terms = LinearCombination.of((1 << sum_shift, 1 << bias_shift), (total, bias))
            return logic.arithmetic.value(terms, name="biased")

        # Variants that differ only in their ranges share their logic.
        alike: dict[object, list[int]] = defaultdict(list)
        for index, (layer, fmt) in enumerate(self.variants):
            shifts = layer.sum_bits, layer.sum_shift, layer.bias_shift, layer.outputs.fraction_bits
            alike[layer.stage._replace(formats=(fmt,)), shifts, layer.fixed].append(index)
        cases = []
        for indices in alike.values():
            layer, fmt = self.variants[indices[0]]
            lows, highs = zip(*(self.variants[index][0].biased_sums for index in indices), strict=True)
            biased = add_bias(layer.sum_shift, layer.bias_shift).within(min(lows), max(highs))
            terms = LinearCombination.of([1], [biased])
            constant = -layer.rounding_constant(fmt)
            code = activate(logic.arithmetic, layer.stage, fmt, constant, layer.sum_bits, terms)
            output = code.shifted(layer.outputs.fraction_bits - fmt.fraction_bits).resized(self.width)
            chosen = [logic.circuit.equals("chosen", variant.bits, index) for index in indices]
            cases.append((logic.circuit.gate("chosen", or_, chosen), output))
        logic.outputs["result"] = logic.circuit.select("result", cases[:-1], cases[-1][1])
        return logic.finish()
