"""One neuron's sum, step by step, in `fixedpoint` values."""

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
from hwnn.model.network import Model, input_codes
from hwnn.spec import Dense, Distance, Format, Network
from hwnn.spec.base import whole
from hwnn.spec.formats import Quantiser


@dataclass(frozen=True)
class Term:
    """One weight times its input, or the square of their difference, and the sum up to and including it.

    The product and the sum are as the layer keeps them, after any rounding and overflow.
    """

    weight: FixedPoint
    input: FixedPoint
    product: FixedPoint
    total: FixedPoint


@dataclass(frozen=True)
class Explanation(Displayed):
    """How one neuron came to its output. `str()` gives a table."""

    layer: Dense | Distance
    bias: FixedPoint
    terms: tuple[Term, ...]
    sum: FixedPoint
    output: FixedPoint

    def __str__(self) -> str:
        heads = (
            ("centre", "input", "square")
            if isinstance(self.layer, Distance)
            else ("weight", "input", "product")
        )
        rows = [["", *heads, "sum"]]
        for index, term in enumerate(self.terms):
            rows.append([f"x{index}", *map(_shown, (term.weight, term.input, term.product, term.total))])
        if _bias_position(self.layer) == "first":
            rows.insert(1, ["bias", "", "", "", _shown(self.bias)])
        else:
            rows.append(["bias", "", "", _shown(self.bias), _shown(self.sum)])
        notes = [
            f"{name} ({each.rounding}, {each.overflow}): {each.format}"
            for name, each in zip(("products", "accumulator"), _quantisers(self.layer), strict=True)
            if each
        ]
        finish = f"{self.layer.activation.kind}, {self.layer.rounding}, {self.layer.overflow}"
        return "\n".join([*aligned(rows), *notes, f"output ({finish}): {_shown(self.output)}"])


def explain(network: Network, inputs: ArrayLike, layer: int = 0, neuron: int = 0) -> Explanation:
    """Work through one neuron of a dense or distance layer, for one vector of the network's real `inputs`.

    A network with state also takes a sequence from reset, whose last vector is explained.
    """
    codes = input_codes(network, inputs).reshape(-1, network.inputs)
    if not len(codes) or (len(codes) > 1 and not network.has_state):
        raise HwnnError(f"{len(codes)} vectors were given; explain one at a time")
    dense = network.layers[whole("layer", layer, 0, len(network.layers) - 1)]
    if not isinstance(dense, Dense | Distance):
        choices = [index for index, each in enumerate(network.layers) if isinstance(each, Dense | Distance)]
        remedy = f"choose from {choices}" if choices else "it has none to explain"
        raise HwnnError(f"layer {layer} is not a dense or distance layer of {network.name}; {remedy}")
    with at(f"layer {layer}"):
        whole("neuron", neuron, 0, len(dense.weights) - 1)
    before, after = (each[-1:] for each in [codes, *Model(network).trace(codes)][layer : layer + 2])

    multiplier, accumulator = _quantisers(dense)
    bias = _fixed(dense.bias_codes[neuron], dense.bias_q)
    if _bias_position(dense) == "first":
        total = bias = _quantised(bias, accumulator)
    else:
        total = _fixed(0, Format(False, 1, 0))
    terms = []
    for weight_code, code, input_format in zip(
        dense.weight_codes[neuron], before[0], network.formats[layer], strict=True
    ):
        weight, value = _fixed(weight_code, dense.weight_q), _fixed(code, input_format)
        product = _squared_difference(value, weight) if isinstance(dense, Distance) else weight * value
        product = _quantised(product, multiplier)
        total = _quantised(_added(total, product), accumulator)
        terms.append(Term(weight, value, product, total))
    if _bias_position(dense) != "first":
        total = _added(total, bias)
    if _bias_position(dense) == "last":
        total = _quantised(total, accumulator)
    output = _fixed(after[0, neuron], dense.output_formats[neuron])
    return Explanation(dense, bias, tuple(terms), total, output)


def _quantisers(layer: Dense | Distance) -> tuple[Quantiser | None, Quantiser | None]:
    return (layer.product, layer.accumulator) if isinstance(layer, Dense) else (None, None)


def _bias_position(layer: Dense | Distance) -> str:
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


def _fixed(code: int, stored: Format) -> FixedPoint:
    """`fixedpoint` has no negative m or n, so such a format is shown widened."""
    fraction_bits = max(stored.fraction_bits, 0)
    integer_bits = max(stored.integer_bits, stored.signed)
    bits = (int(code) << fraction_bits - stored.fraction_bits) % (1 << integer_bits + fraction_bits)
    return FixedPoint(hex(bits), stored.signed, integer_bits, fraction_bits, mismatch_alert="ignore")


def _squared_difference(one: FixedPoint, other: FixedPoint) -> FixedPoint:
    difference = _signed(one) - _signed(other)
    return _trimmed(difference * difference)


def _added(one: FixedPoint, other: FixedPoint) -> FixedPoint:
    return _trimmed(one + other if one.signed == other.signed else _signed(one) + _signed(other))


def _signed(value: FixedPoint) -> FixedPoint:
    """`fixedpoint` allows no sign bit for an unsigned operand, so its sums and differences can overflow."""
    return FixedPoint(hex(value.bits), True, value.m + (not value.signed), value.n, mismatch_alert="ignore")


def _trimmed(total: FixedPoint) -> FixedPoint:
    """Each addition adds an integer bit, needed or not."""
    total.trim(ints=True)
    return total


def _shown(value: FixedPoint) -> str:
    exact = Fraction(_code(value), 1 << value.n)
    places = exact.denominator.bit_length() - 1
    return f"{Decimal(f'{exact.numerator * 5**places}e-{places}'):f} ({value.qformat})"
