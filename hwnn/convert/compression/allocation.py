"""The cost model of a parallel core, and the widths that minimise rounding noise + price * cells.

The compiler builds an adder, as wide as the input, for each signed digit of a weight. A rounding to a step
adds noise of variance step² / 12, which a value's sensitivity turns into loss.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from hwnn.convert.compression.least_squares import FloatChain, Linearisation
from hwnn.limits import MAX_FORMAT_BITS, MAX_SMOOTH_FRACTION_BITS
from hwnn.spec import Activation, Column, Dense, Format, Linear, Network, Relu
from hwnn.spec.activations import Logistic
from hwnn.train.arrays import Floats, Indices, Reals
from hwnn.train.scaling import Scaling

# A weight's later digits cost this share of its first, as the compiler shares some of their adders.
LATER_DIGIT_SHARE = 0.55
# The adders of a typical weight, before its digits are known.
TYPICAL_ADDERS = 1.7
_CELLS_PER_OUTPUT_BIT = 1.5
# The sums over which a sigmoid is steep.
_CURVE_SPAN = 4
_MAX_VALUE_BITS = 18
# The bits by which an input or a curve's grid may be finer than in the plain import.
SPARE_BITS = 3


def adder_cells(bits: Any) -> Any:
    """Return the cells that add one more operand of so many `bits` to a sum."""
    return bits + 1.0


def activation_cells(activation: Activation, bits: Any) -> Any:
    """Return the cells between a neuron's sum and its output of so many `bits`."""
    cells = _CELLS_PER_OUTPUT_BIT * bits
    return cells if isinstance(activation, Relu | Linear) else cells + _curve_cells(bits)


def _curve_cells(bits: Any) -> Any:
    """Return the part of a curve's cells that grows with the `bits` of its argument, or of its result."""
    return 2.8 * 2.0 ** (0.57 * bits)


def estimated_cells(network: Network) -> float:
    """Return a rough size, by which versions of one network can be ranked."""
    cells = 0.0
    for index, layer in enumerate(network.layers):
        if isinstance(layer, Dense):
            magnitudes = np.abs(layer.weight_codes)
            digits = np.bitwise_count(3 * magnitudes ^ magnitudes)
            adders = np.where(digits > 0, 1 + LATER_DIGIT_SHARE * (digits - 1.0), 0)
            bits = np.array([each.width for each in network.operand_formats(index)])
            outputs = np.array([each.width for each in layer.output_formats])[digits.any(axis=1)]
            cells += (adders @ adder_cells(bits)).sum() + activation_cells(layer.activation, outputs).sum()
    return cells


class WidthAllocation(NamedTuple):
    """By layer: each neuron's `fraction_bits`, the activation, and the `bits` that each output will take."""

    fraction_bits: list[Indices]
    activations: list[Activation]
    bits: list[Reals]


class WidthAllocator:
    """Chooses widths for versions of the `plain` import. What nothing depends on keeps its plain step."""

    def __init__(self, plain: Network, scaling: Scaling) -> None:
        self._layers = [layer for layer in plain.layers if isinstance(layer, Dense)]
        widest = min(max(each.width for each in plain.input_formats) + SPARE_BITS, MAX_FORMAT_BITS)
        self._encodings = [(plain.data_columns, plain.input_formats)]
        self._encodings += [
            (scaling.columns(bits), tuple(scaling.formats(bits))) for bits in range(1, widest + 1)
        ]
        self._input_bits = np.array([[each.width for each in formats] for _, formats in self._encodings])
        steps = np.array(
            [
                [stored.step / column.scale for column, stored in zip(*encoding, strict=True)]
                for encoding in self._encodings
            ]
        )
        is_exact = np.isclose(steps, 1) & [span.whole for span in scaling.spans]
        steps *= [column.scale for column in plain.data_columns]
        self._input_noise = np.where(is_exact, 0, steps**2 / 12)

    def inputs(
        self, chain: FloatChain, state: Linearisation, price: float
    ) -> tuple[tuple[Column, ...], tuple[Format, ...]]:
        """Return the best columns and input formats for a `chain` that takes the plain import's inputs."""
        totals = state.sensitivities[0] * self._input_noise + price * _adders(chain)[0] * self._input_bits
        chosen = [self._encodings[choice] for choice in totals.argmin(axis=0)]
        columns = tuple(columns[index] for index, (columns, _) in enumerate(chosen))
        return columns, tuple(formats[index] for index, (_, formats) in enumerate(chosen))

    def neurons(self, chain: FloatChain, state: Linearisation, price: float) -> WidthAllocation:
        """Return the best steps for the neurons of `chain`."""
        allocation = WidthAllocation([], [], [])
        ends = np.cumsum([len(layer) for layer in chain.matrices])
        layers = zip(self._layers, _adders(chain)[1:], np.split(state.deltas, ends[:-1]), strict=True)
        for index, (layer, adders, deltas) in enumerate(layers, 1):
            spans = state.spans[index]
            is_last = index == len(self._layers)  # A winner compares scores of one format.
            exponents = np.frexp(np.full_like(spans, spans.max()) if is_last else spans)[1]
            options = np.arange(1, _MAX_VALUE_BITS + 1)[:, None] - exponents
            if isinstance(layer.activation, Logistic):
                options = options.clip(1, MAX_SMOOTH_FRACTION_BITS)
            bits = np.log2(1 + spans * 2.0**options)
            cells = adders * bits + activation_cells(layer.activation, bits)
            # A curve's error at its ends is a constant half step, or for the last layer a whole one.
            noise = 4.0**-options / 12
            if isinstance(layer.activation, Logistic):
                noise *= 6 if is_last else 1.5
            totals = state.sensitivities[index] * noise + price * cells
            if is_last:
                totals = np.broadcast_to(totals.sum(axis=1, keepdims=True), totals.shape)
            best = totals.argmin(axis=0), np.arange(len(spans))
            is_used = (adders > 0) & (spans > 0) | is_last
            allocation.fraction_bits.append(
                np.where(is_used, options[best], layer.output_formats[0].fraction_bits)
            )
            allocation.bits.append(np.maximum(bits[best], 1))
            allocation.activations.append(_with_grid(layer.activation, deltas[is_used], price))
        return allocation


def _adders(chain: FloatChain) -> list[Reals]:
    """Return the adders that each input, and then each layer's outputs, will feed."""
    counts = [TYPICAL_ADDERS * np.count_nonzero(layer[:, :-1], axis=0) for layer in chain.matrices]
    return [*counts, np.ones(len(chain.matrices[-1]))]


def _with_grid(activation: Activation, deltas: Floats, price: float) -> Activation:
    """Return a logistic curve with the best grid for the neurons that have these `deltas`."""
    if not isinstance(activation, Logistic) or activation.grid is None or not len(deltas):
        return activation
    grids = 2.0 ** np.arange(math.log2(activation.grid) - SPARE_BITS, 2)
    # A sigmoid is a tanh that is stretched to twice the width.
    cells = len(deltas) * _curve_cells(np.log2(_CURVE_SPAN / (grids * float(activation.rate))))
    totals = float(np.square(deltas).sum()) * grids**2 / 12 + price * cells
    return replace(activation, grid=float(grids[totals.argmin()]))
