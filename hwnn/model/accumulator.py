"""The multiply-accumulate of a dense layer that quantises its products or its running sum."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hwnn.model.rounding import Array, exact_type
from hwnn.spec import Dense, Format, code_limits
from hwnn.spec.formats import Quantiser

# Products made at once: few enough to stay in the processor's cache.
_BLOCK_VALUES = 2**16


class ScaledQuantiser:
    """A `Quantiser` for integers in steps of 2**-`bits`, which leaves its results in those steps.

    Attributes
    ----------
    unit : int
        The step of the quantiser's format, in those steps.
    low, high : int
        Its lowest and highest values, likewise.
    """

    def __init__(self, quantiser: Quantiser, bits: int) -> None:
        fmt, self.rounding, self.overflow = quantiser
        self._dropped_bits = bits - fmt.fraction_bits
        self.unit = 1 << self._dropped_bits
        self.low = fmt.min_code * self.unit
        self.high = fmt.max_code * self.unit

    def __call__(self, values: Array) -> Array:
        """`round`, and then `fit`."""
        return self.fit(self.round(values))

    def round(self, values: Array) -> Array:
        """Round `values` to multiples of `unit`, in place."""
        if self.unit > 1:
            if self.rounding != "down":
                values += self._rounding_offsets(values)
            values &= -self.unit
        return values

    def _rounding_offsets(self, values: Array) -> Any:
        """What to add to each value so that rounding down gives the wanted rounding."""
        half = self.unit // 2
        if self.rounding == "nearest":
            return half
        if self.rounding == "up":
            return self.unit - 1
        if self.rounding == "convergent":
            return (values >> self._dropped_bits & 1) + (half - 1)
        negative = (values < 0).astype(np.int8).astype(values.dtype)
        return half - negative if self.rounding == "out" else -negative & self.unit - 1

    def fit(self, values: Array) -> Array:
        """Saturate or wrap rounded `values` into the range, in place."""
        if self.overflow == "clamp":
            return values.clip(self.low, self.high, out=values)
        values -= self.low
        values &= self.high - self.low + self.unit - 1
        values += self.low
        return values

    def holds(self, values: Array) -> bool:
        """Whether all `values` lie within the range."""
        return bool(self.low <= values.min() and values.max() <= self.high)


class Accumulator:
    """The sums of a layer's neurons, as integers in steps of 2**-`bits`.

    `weights` and `bias` are Python integers on that scale. The `codes` that methods take have one row per
    input and one column per vector. Their `neurons` give one neuron's index per vector.

    Attributes
    ----------
    product, register : ScaledQuantiser or None
        The quantisers of the products and of the running sum.
    products_overflow, register_overflows : bool
        Whether, by interval arithmetic, a value can fall outside that quantiser's range.
    adds_in_any_order : bool
        Whether addition is associative: it never rounds or saturates. The products are then summed at once.
    bound : int
        No sum has a greater magnitude.
    dtype
        An integer type that holds every intermediate value.
    """

    def __init__(
        self, layer: Dense, input_formats: Sequence[Format], weights: Array, bias: Array, bits: int
    ) -> None:
        self.product = ScaledQuantiser(layer.product, bits) if layer.product else None
        self.register = ScaledQuantiser(layer.accumulator, bits) if layer.accumulator else None
        self._bias_position = layer.bias_position
        self._quantisers = [quantiser for quantiser in (self.product, self.register) if quantiser]

        code_ends = code_limits(input_formats).astype(object)
        exact_ends = weights * code_ends[:, None]
        ends = self.product.round(exact_ends.copy()) if self.product else exact_ends
        self.products_overflow = self.product is not None and not self.product.holds(ends)
        if self.product and self.products_overflow:
            ends[0] = self.product.low
            ends[1] = self.product.high

        product_unit = self.product.unit if self.product else math.gcd(*weights.ravel())
        additions_round = self.register is not None and product_unit % self.register.unit != 0
        # Each rounding, the bias's included, moves the running sum by less than a unit.
        roundings = len(input_formats) + 1 if additions_round else 1
        drift = roundings * self.register.unit if self.register else 0
        min_sums = ends.min(axis=0).sum(axis=1) + np.minimum(bias, 0) - drift
        max_sums = ends.max(axis=0).sum(axis=1) + np.maximum(bias, 0) + drift
        self.bound = int(max(-min_sums.min(), max_sums.max()))
        self.register_overflows = False
        self.adds_in_any_order = not additions_round
        if self.register and not self.register.holds(np.array([min_sums, max_sums])):
            self.register_overflows = True
            self.adds_in_any_order &= self.register.overflow == "wrap"
            self.bound += self.register.high - self.register.low

        spans = [quantiser.high - quantiser.low + quantiser.unit for quantiser in self._quantisers]
        largest = 2 * max(self.bound, abs(exact_ends).max(), abs(weights).max(), abs(code_ends).max(), *spans)
        self.dtype = _integer_type(largest)
        self._weights = weights.astype(self.dtype)
        self._bias = bias.astype(self.dtype)
        self._matrix = None if self.product else weights.astype(exact_type(self.bound))

    def sums(self, codes: Array, neurons: Array | None = None) -> Array:
        """A row of sums per neuron, or with `neurons`, one row that has each vector's chosen neuron."""
        bias = self._bias[:, None] if neurons is None else self._bias[neurons][None]
        total = self.first_value(bias) + np.zeros(codes.shape[1], self.dtype)
        if self.adds_in_any_order:
            total += self._sum_of_products(codes, neurons)
            if self.register:
                self.register.fit(total)
        else:
            assert self.register
            for block in self._products(codes, neurons):
                for products in block:
                    total += products
                    self.register(total)
        if self._bias_position != "first":
            total += bias
        if self._bias_position == "last" and self.register:
            self.register(total)
        return total

    def additions(self, codes: Array, neurons: Array) -> Array:
        """The result of each addition of the chosen `neurons`, before it saturates or wraps.

        There is a row per input, and one more if the bias is added last.
        """
        assert self.register
        bias = self._bias[neurons][None]
        terms = [products for block in self._products(codes, neurons) for products in block]
        if self._bias_position == "last":
            terms.append(bias)
        total = self.first_value(bias) + np.zeros(codes.shape[1], self.dtype)
        results = []
        for term in terms:
            results.append(self.register.round(total + term))
            total = self.register.fit(results[-1].copy())
        return np.vstack(results)

    def rounded_products(self, codes: Array, neurons: Array, inputs: Array) -> Array:
        """For each vector, the product of its chosen neuron and input, before it saturates or wraps."""
        assert self.product
        operands = codes[inputs, np.arange(len(inputs))].astype(np.int64).astype(self.dtype)
        return self.product.round(self._weights[neurons, inputs] * operands)

    def lattice(self, neuron: int) -> tuple[int, int]:
        """An offset and a spacing such that each sum of `neuron` is the offset plus a multiple of it."""
        is_rounded = self.register and self._bias_position != "after"
        return 0 if is_rounded else int(self._bias[neuron]), self._quantisers[-1].unit

    def first_value(self, bias: Array) -> Array:
        """The running sum before any product, for each of `bias`."""
        if self._bias_position != "first":
            return np.zeros_like(bias)
        return self.register(bias.copy()) if self.register else bias

    def _sum_of_products(self, codes: Array, neurons: Array | None) -> Any:
        if self._matrix is None or neurons is not None:
            return sum(block.sum(axis=0, dtype=self.dtype) for block in self._products(codes, neurons))
        sums = self._matrix @ codes.astype(np.int64).astype(self._matrix.dtype)
        return (sums.astype(np.int64) if sums.dtype.kind == "f" else sums).astype(self.dtype)

    def _products(self, codes: Array, neurons: Array | None) -> Iterator[Array]:
        """Blocks of quantised products in input order, each indexed by input, neuron and vector."""
        operands = codes.astype(np.int64).astype(self.dtype, order="C")[:, None]
        weights = self._weights.T[..., None] if neurons is None else self._weights[neurons].T[:, None]
        count = max(_BLOCK_VALUES // max(weights.shape[1] * codes.shape[1], 1), 1)
        for start in range(0, len(codes), count):
            block = weights[start : start + count] * operands[start : start + count]
            if self.product:
                self.product.round(block)
                if self.products_overflow:
                    self.product.fit(block)
            yield block


def _integer_type(bound: int) -> Any:
    if bound < 2**31:
        return np.int32
    return np.int64 if bound < 2**63 else object
