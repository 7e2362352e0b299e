"""One neuron's sum, worked through term by term in `fixedpoint.FixedPoint` values."""

from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

import numpy as np
from fixedpoint import FixedPoint
from numpy.typing import ArrayLike

from hwnn._util.notebook import Displayed
from hwnn._util.text import aligned
from hwnn.errors import HwnnError, at
from hwnn.model.accumulator import ScaledQuantiser
from hwnn.model.network import Model, as_frames, input_codes
from hwnn.model.rounding import Array
from hwnn.model.sliding import FilterModel
from hwnn.spec import Conv, Dense, Distance, Format, Network, Scale
from hwnn.spec.base import whole
from hwnn.spec.formats import Quantiser

_Explained = Dense | Distance | Conv | Scale


@dataclass(frozen=True)
class ExplainedTerm:
    """One input's part in a neuron's sum.

    Attributes
    ----------
    weight, input : FixedPoint
        The operands.
    product : FixedPoint
        Their product, or in a distance layer the square of their difference, after any quantisation.
    total : FixedPoint
        The running sum up to and including this term, after any quantisation.
    index : int or None
        Which of the layer's inputs it is. It is None for a convolution's padding.
    """

    weight: FixedPoint
    input: FixedPoint
    product: FixedPoint
    total: FixedPoint
    index: int | None = None


@dataclass(frozen=True)
class Explanation(Displayed):
    """How one neuron came to its output. `str()` gives a table.

    `fixedpoint` has no negative m or n, so numbers in such formats are widened.

    Attributes
    ----------
    layer : Dense, Distance, Conv or Scale
        The neuron's layer.
    bias : FixedPoint
        Its bias, after the accumulator's quantisation if it is the first value there.
    terms : tuple of ExplainedTerm
        One per weight, in order.
    sum : FixedPoint
        What the activation is applied to.
    output : FixedPoint
        The result, after rounding and overflow.
    """

    layer: Dense | Distance | Conv | Scale
    bias: FixedPoint
    terms: tuple[ExplainedTerm, ...]
    sum: FixedPoint
    output: FixedPoint

    def __str__(self) -> str:
        headings = (
            ("centre", "input", "square")
            if isinstance(self.layer, Distance)
            else ("weight", "input", "product")
        )
        rows = [["", *headings, "sum"]]
        for term in self.terms:
            name = "pad" if term.index is None else f"x{term.index}"
            rows.append([name, *map(_shown, (term.weight, term.input, term.product, term.total))])
        if _bias_position(self.layer) == "first":
            rows.insert(1, ["bias", "", "", "", _shown(self.bias)])
        else:
            rows.append(["bias", "", "", _shown(self.bias), _shown(self.sum)])
        notes = [
            f"{name} ({quantiser.rounding}, {quantiser.overflow}): {quantiser.format}"
            for name, quantiser in zip(("products", "accumulator"), _quantisers(self.layer), strict=True)
            if quantiser
        ]
        modes = f"{self.layer.activation.kind}, {self.layer.rounding}, {self.layer.overflow}"
        return "\n".join([*aligned(rows), *notes, f"output ({modes}): {_shown(self.output)}"])


def explain(network: Network, inputs: ArrayLike, layer: int = 0, neuron: int = 0) -> Explanation:
    """Work through the sum of one neuron of a dense, distance, conv or scale layer, for one input vector.

    Parameters
    ----------
    network : Network
    inputs : array_like, shape (inputs,)
        Real values for the network's inputs, as for `evaluate`. A network with state also takes a sequence
        from reset, with one row per vector, of which the last is explained.
    layer, neuron : int, default 0
        The indices, from 0, of the layer and of the neuron in it. In a conv or scale layer, each output
        is a neuron, in row-major order.

    Returns
    -------
    Explanation
    """
    vectors = input_codes(network, inputs).reshape(-1, network.inputs)
    if len(vectors) % network.hop:
        raise HwnnError(
            f"{network.name} answers once per {network.hop:,} vectors, so the last of {len(vectors):,} "
            "has no answer to explain; give a multiple of that"
        )
    codes = as_frames(network, vectors)
    if not len(codes) or (len(codes) > 1 and not network.has_state):
        raise HwnnError(f"{len(codes)} vectors were given; explain one at a time")
    dense = network.layers[whole("layer", layer, 0, len(network.layers) - 1)]
    if not isinstance(dense, _Explained):
        choices = [index for index, other in enumerate(network.layers) if isinstance(other, _Explained)]
        remedy = f"choose from {choices}" if choices else "it has none to explain"
        raise HwnnError(
            f"layer {layer} is not a dense, distance, conv or scale layer of {network.name}; {remedy}"
        )
    with at(f"layer {layer}"):
        whole("neuron", neuron, 0, network.tensors[layer + 1].size - 1)
    model = Model(network)
    trace = [codes[:, -network.inputs :], *model.trace(codes)]
    (source,) = network.sources[layer]
    operands = _operands(model, layer, neuron, trace[source][-1])
    row = neuron % len(dense.weights)

    multiplier, accumulator = _quantisers(dense)
    bias = _fixed(dense.bias_codes[row], dense.bias_q)
    if _bias_position(dense) == "first":
        bias = _quantised(bias, accumulator)
        total = bias
    else:
        total = _fixed(0, Format(False, 1, 0))
    terms = []
    for weight_code, (index, value) in zip(dense.weight_codes[row], operands, strict=True):
        weight = _fixed(weight_code, dense.weight_q)
        product = _squared_difference(value, weight) if isinstance(dense, Distance) else weight * value
        product = _quantised(product, multiplier)
        total = _quantised(_added(total, product), accumulator)
        terms.append(ExplainedTerm(weight, value, product, total, index))
    if _bias_position(dense) != "first":
        total = _added(total, bias)
    if _bias_position(dense) == "last":
        total = _quantised(total, accumulator)
    output = _fixed(trace[layer + 1][-1, neuron], dense.output_formats[row])
    return Explanation(dense, bias, tuple(terms), total, output)


def _operands(model: Model, layer: int, neuron: int, codes: Array) -> list[tuple[int | None, FixedPoint]]:
    """The index and the value of the input that each of a neuron's weights meets."""
    formats = model.network.operand_formats(layer)
    filters = model.layers[layer]
    if not isinstance(filters, FilterModel):
        return list(enumerate(map(_fixed, codes, formats)))
    padding = None, _fixed(filters.padding, filters.input_format)
    (indices,) = filters.inputs_of(np.array([neuron])).tolist()
    return [
        (index, _fixed(codes[index], formats[index])) if index < len(codes) else padding for index in indices
    ]


def _quantisers(layer: _Explained) -> tuple[Quantiser | None, Quantiser | None]:
    return (layer.product, layer.accumulator) if isinstance(layer, Dense) else (None, None)


def _bias_position(layer: _Explained) -> str:
    return layer.bias_position if isinstance(layer, Dense) else "first"


def _quantised(value: FixedPoint, quantiser: Quantiser | None) -> FixedPoint:
    if quantiser is None:
        return value
    bits = max(value.n, quantiser.format.fraction_bits)
    scaled = ScaledQuantiser(quantiser, bits)
    (result,) = scaled(np.array([_code(value) << bits - value.n], object))
    return _fixed(result // scaled.unit, quantiser.format)


def _code(value: FixedPoint) -> int:
    return int(value.bits) - (1 << len(value) if value < 0 else 0)


def _fixed(code: int, fmt: Format) -> FixedPoint:
    """A code as a `FixedPoint`. That has no negative m or n, so such a format is widened."""
    fraction_bits = max(fmt.fraction_bits, 0)
    integer_bits = max(fmt.integer_bits, fmt.signed)
    bits = (int(code) << fraction_bits - fmt.fraction_bits) % (1 << integer_bits + fraction_bits)
    return FixedPoint(hex(bits), fmt.signed, integer_bits, fraction_bits, mismatch_alert="ignore")


def _squared_difference(one: FixedPoint, other: FixedPoint) -> FixedPoint:
    difference = _signed(one) - _signed(other)
    return _trimmed(difference * difference)


def _added(one: FixedPoint, other: FixedPoint) -> FixedPoint:
    return _trimmed(one + other if one.signed == other.signed else _signed(one) + _signed(other))


def _signed(value: FixedPoint) -> FixedPoint:
    """`value` with a sign bit. Without one, `fixedpoint` lets a sum or a difference overflow."""
    return FixedPoint(hex(value.bits), True, value.m + (not value.signed), value.n, mismatch_alert="ignore")


def _trimmed(total: FixedPoint) -> FixedPoint:
    """`total` without the unneeded integer bits that each addition adds."""
    total.trim(ints=True)
    return total


def _shown(value: FixedPoint) -> str:
    """The exact decimal value, and its format."""
    exact = Fraction(_code(value), 1 << value.n)
    decimals = exact.denominator.bit_length() - 1
    return f"{Decimal(f'{exact.numerator * 5**decimals}e-{decimals}'):f} ({value.qformat})"
