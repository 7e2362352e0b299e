"""The models of the layers whose neurons each make one sum over all inputs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hwnn.model.accumulator import Accumulator
from hwnn.model.activations import ActivationModel
from hwnn.model.rounding import Array, column, exact_type, fit_range, round_quotient
from hwnn.spec import (
    UNSCALED,
    Abs,
    Conv,
    Dense,
    Format,
    Linear,
    Neurons,
    Relu,
    Scale,
    Step,
    code_limits,
)


class DenseModel:
    """A dense layer, computed in the fastest number type in which no partial sum can be inexact.

    Attributes
    ----------
    layer : Neurons
    sum_bits : int
        Each neuron's sum is an integer number of steps of 2**-`sum_bits`.
    weights, bias : ndarray of Python integers
        Scaled so that `weights @ operands(codes) + bias` is that integer.
    reach : ndarray of Python integers
        The greatest magnitude of each operand.
    dtype
        The number type of the computation.
    """

    def __init__(self, layer: Neurons, input_formats: Sequence[Format]) -> None:
        self.layer = layer
        self.reach = self._set_sums(input_formats)
        self._rounding = layer.rounding
        formats = layer.output_formats
        weights, bias, reach = self._affine_part()

        # For a plain linear, ReLU or abs neuron, the output code is the sum over `unit`, rounded.
        unit = np.ones_like(bias)
        self._is_absolute = isinstance(layer.activation, Abs)
        is_unscaled = layer.activation in UNSCALED or self._is_absolute
        if is_unscaled:
            dropped_bits = (self.sum_bits - column([fmt.fraction_bits for fmt in formats])).astype(object)
            weights = weights << np.maximum(-dropped_bits, 0)
            bias = bias << np.maximum(-dropped_bits, 0)
            unit = unit << np.maximum(dropped_bits, 0)
            # Half a step in the bias saves a pass over the sums.
            if layer.rounding == "nearest" and not self._is_absolute:
                bias = bias + unit // 2
                self._rounding = "down"

        is_whole = layer.activation == Linear() and (unit == 1).all()
        sum_bound = (abs(weights) @ reach[:, None] + abs(bias) + unit).max()
        bound = max(sum_bound, reach.max())
        # A limit that is too large to be exact is also one that no sum reaches.
        if not is_unscaled or layer.overflow != "clamp":
            bound = max(bound, *(1 << fmt.width for fmt in formats))
        headroom = 0 if self._rounding == "down" and layer.overflow == "clamp" else 2
        self.dtype = exact_type(bound << headroom)
        if np.dtype(self.dtype).kind == "f":  # Floats divide by a power of two exactly, so do it in advance.
            weights = weights / unit
            bias = bias / unit
            unit = np.ones_like(unit)
        self._weights = weights.astype(self.dtype)
        self._bias = bias.astype(self.dtype)
        self._unit = unit.astype(self.dtype)
        self._low = self._per_neuron([fmt.min_code for fmt in formats])
        self._high = self._per_neuron([fmt.max_code for fmt in formats])

        self._has_bias = bool(bias.any())
        self._sums_are_outputs = is_whole and self._holds_every_sum(input_formats)
        self._activation: ActivationModel | None = None
        if isinstance(layer.activation, Step):
            self._step_high = self._per_neuron([int(layer.activation.high / fmt.step) for fmt in formats])
            self._step_low = self._per_neuron([int(layer.activation.low / fmt.step) for fmt in formats])
        elif not is_unscaled:
            self._activation = ActivationModel(layer, layer.activation, self.sum_bits, int(sum_bound))

    def _holds_every_sum(self, input_formats: Sequence[Format]) -> bool:
        """Whether no plain weighted sum of these inputs lies outside its output's format."""
        if self._weights.dtype.kind != "f" or not isinstance(self.layer, Dense | Conv | Scale):
            return False
        if isinstance(self.layer, Dense) and not self.layer.has_exact_sum:
            return False
        low, high = code_limits(input_formats)[..., None]
        excitatory = np.maximum(self._weights, 0)
        inhibitory = np.minimum(self._weights, 0)
        least = excitatory @ low + inhibitory @ high + self._bias
        greatest = excitatory @ high + inhibitory @ low + self._bias
        return bool((least >= self._low).all() and (greatest <= self._high).all())

    def _set_sums(self, input_formats: Sequence[Format]) -> Array:
        """Set `sum_bits`, `weights` and `bias`, and return `reach`."""
        layer = self.layer
        input_bits = np.array([fmt.fraction_bits for fmt in input_formats])
        product_bits = input_bits + layer.weight_q.fraction_bits
        self.sum_bits = max(int(product_bits.max()), self._finest_bits())
        self.weights = layer.weight_codes.astype(object) << (self.sum_bits - product_bits).astype(object)
        self.bias = layer.bias_codes.astype(object) << self.sum_bits - layer.bias_q.fraction_bits
        return _max_magnitudes(input_formats)

    def _finest_bits(self) -> int:
        """The most fraction bits of any number in a sum, besides the products."""
        return self.layer.bias_q.fraction_bits

    def _affine_part(self) -> tuple[Array, Array, Array]:
        """The matrix of `_weighted`, the column that is added after it, and its operands' `reach`."""
        return self.weights, self.bias[:, None], self.reach

    def _weighted(self, codes: Array) -> Array:
        if self.dtype is object:
            codes = codes.astype(np.int64)  # Floats would stay floats.
        sums: Array = self._weights @ self.operands(codes.astype(self.dtype, copy=False))
        return sums

    def lattice(self, neuron: int) -> tuple[int, int]:
        """An offset and a spacing such that each sum of `neuron` is the offset plus a multiple of it."""
        return self.bias[neuron], math.gcd(*self.weights[neuron])

    def _per_neuron(self, values: list[int]) -> Any:
        """A column of values, or one scalar for all, with which NumPy is several times as quick."""
        numbers = np.array(values, self.dtype)[:, None]
        return numbers[0, 0] if len(set(values)) == 1 else numbers

    def operands(self, codes: Array) -> Array:
        """What the weights multiply."""
        return codes

    def __call__(self, codes: Array) -> Array:
        sums = self._weighted(codes)
        if self._has_bias:
            sums += self._bias
        return self.activated(sums)

    @property
    def coefficients(self) -> tuple[Array, Array]:
        """The weights, and the column of biases, that make the sums which `activated` takes."""
        return self._weights, self._bias

    def activated(self, sums: Array) -> Array:
        """The output codes for `sums`, which it may overwrite."""
        if self._sums_are_outputs:
            return sums
        if self._activation:
            return self._activation(sums)
        activation = self.layer.activation
        if isinstance(activation, Step):
            fired = sums > 0 if activation.strict else sums >= 0
            levels: Array = fired.astype(self.dtype) * (self._step_high - self._step_low) + self._step_low
            return levels
        if self._is_absolute:
            sums = np.abs(sums, out=sums)
        overflow = self.layer.overflow
        low = self._low
        rounded = round_quotient(sums, self._unit, self._rounding)
        if isinstance(activation, Relu):  # Rounding is monotonic and keeps zero, so ReLU can follow it.
            if overflow == "clamp":
                low = 0
            else:
                rounded = np.maximum(rounded, 0)
        return fit_range(rounded, low, self._high, overflow)


class AccumulatingModel(DenseModel):
    """A dense layer that quantises its products or its running sum.

    The sums come from `accumulator`. `weights` and `bias` give what they would be if they were exact.
    """

    layer: Dense

    def _set_sums(self, input_formats: Sequence[Format]) -> Array:
        reach = super()._set_sums(input_formats)
        self.accumulator = Accumulator(self.layer, input_formats, self.weights, self.bias, self.sum_bits)
        return reach

    def _finest_bits(self) -> int:
        formats = [
            quantiser.format for quantiser in (self.layer.product, self.layer.accumulator) if quantiser
        ]
        return max(fmt.fraction_bits for fmt in (self.layer.bias_q, *formats))

    def _affine_part(self) -> tuple[Array, Array, Array]:
        ones = np.ones((len(self.bias), 1), object)
        return ones, 0 * ones, np.array([self.accumulator.bound], object)

    def _weighted(self, codes: Array) -> Array:
        sums: Array = self._weights * self.accumulator.sums(codes).astype(self.dtype)
        return sums

    def lattice(self, neuron: int) -> tuple[int, int]:
        return self.accumulator.lattice(neuron)


class DistanceModel(DenseModel):
    """A distance layer, as a dense layer with one more operand.

    Since (x - w)**2 is x**2 - 2wx + w**2, that operand is the sum of the inputs' squares. `square_scales`
    brings the square of each input's code to a common step.
    """

    def _set_sums(self, input_formats: Sequence[Format]) -> Array:
        layer = self.layer
        centre_bits = layer.weight_q.fraction_bits
        bits = max(centre_bits, *(fmt.fraction_bits for fmt in input_formats))
        scales = np.array([1 << bits - fmt.fraction_bits for fmt in input_formats], object)
        self.sum_bits = max(2 * bits, layer.bias_q.fraction_bits)
        unit = 1 << self.sum_bits - 2 * bits
        centres = layer.weight_codes.astype(object) << bits - centre_bits
        self.weights = unit * np.hstack([-2 * centres * scales, np.ones((len(centres), 1), object)])
        self.bias = layer.bias_codes.astype(object) << self.sum_bits - layer.bias_q.fraction_bits
        self.bias += unit * (centres * centres).sum(axis=1)
        self.square_scales = scales * scales
        reach = _max_magnitudes(input_formats)
        return np.array([*reach, self.square_scales @ (reach * reach)], object)

    def operands(self, codes: Array) -> Array:
        return np.vstack([codes, self.square_scales.astype(codes.dtype) @ (codes * codes)])


def _max_magnitudes(formats: Sequence[Format]) -> Array:
    return np.array([max(-fmt.min_code, fmt.max_code) for fmt in formats], object)
