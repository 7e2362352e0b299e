"""The layer that picks one of its inputs.

Layers of neurons that have no state.

The layer that multiplies its inputs together.
"""

from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import combinations
from math import comb
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_ELEMENTS, MAX_FORMAT_BITS
from hwnn.spec.activations import Activation, Step, as_activation
from hwnn.spec.base import Description, flag, whole
from hwnn.spec.formats import (
    OVERFLOWS,
    ROUNDINGS,
    Format,
    Overflow,
    Quantiser,
    Rounding,
    WideFormat,
    name_formats,
    parse_formats,
)

BiasPosition = Literal["first", "last", "after"]


class BaseLayer(Description, frozen=True, tag_field="kind", tag=str.lower):
    def outputs_for(self, input_formats: Sequence[Format]) -> tuple[Format, ...]:
        """The formats of this layer's outputs. Raises if the layer cannot take these inputs."""
        raise NotImplementedError


class Neurons(BaseLayer, frozen=True):
    """Neurons that each make a sum from their weights and the inputs, activate, then round once.

    `weights` has one row a neuron. Weights and biases are real values that their formats hold
    exactly; a format left out is the narrowest that does. `output_format` is one format, or one
    a neuron, and only a step layer can leave it out. Arrays and lists serve for tuples, and a
    kind's name for an activation.
    """

    weights: tuple[tuple[float, ...], ...]
    activation: Activation
    bias: tuple[float, ...] | None = None
    output_format: str | tuple[str, ...] | None = None
    weight_format: str | None = None
    bias_format: str | None = None
    rounding: Rounding = "nearest"
    overflow: Overflow = "clamp"

    def __post_init__(self) -> None:
        with at("weights"):
            weights = finite_array(self.weights, 2, "one row of numbers a neuron, all of one length")
            weight_format = format_holding(weights, self.weight_format)
        with at("bias"):
            bias = np.zeros(len(weights)) if self.bias is None else finite_array(self.bias, 1, "a list")
            if len(bias) != len(weights):
                raise HwnnError(f"{len(bias)} values are listed for {len(weights)} neurons; give one each")
            bias_format = format_holding(bias, self.bias_format)
        _check_choice("rounding", self.rounding, ROUNDINGS)
        _check_choice("overflow", self.overflow, OVERFLOWS)
        activation = as_activation(self.activation)
        with at("output_format"):
            stated = _own_format(activation) if self.output_format is None else self.output_format
            formats = parse_formats(stated, len(weights))
            for output_format in dict.fromkeys(formats):
                activation.check_output(output_format)
        self._set_fields(
            weights=tuple(map(tuple, weights.tolist())),
            weight_format=str(weight_format),
            bias=tuple(bias.tolist()),
            bias_format=str(bias_format),
            activation=activation,
            output_format=name_formats(formats),
        )

    @cached_property
    def weight_q(self) -> Format:
        """`weight_format`, parsed."""
        return Format.parse(str(self.weight_format))

    @cached_property
    def bias_q(self) -> Format:
        """`bias_format`, parsed."""
        return Format.parse(str(self.bias_format))

    @cached_property
    def output_formats(self) -> tuple[Format, ...]:
        return parse_formats(self.output_format or (), len(self.weights))

    @cached_property
    def weight_codes(self) -> NDArray[np.int64]:
        return _read_only(self.weight_q.codes(self.weights))

    @cached_property
    def bias_codes(self) -> NDArray[np.int64]:
        return _read_only(self.bias_q.codes(self.bias or ()))

    def outputs_for(self, input_formats: Sequence[Format]) -> tuple[Format, ...]:
        if len(input_formats) != len(self.weights[0]):
            raise HwnnError(
                f"each row has {len(self.weights[0])} weights, but {len(input_formats)} values reach "
                "this layer; give one row a neuron and one weight an input"
            )
        return self.output_formats


class Dense(Neurons, frozen=True):
    """`Neurons` whose sum is the bias plus each weight * input.

    The sum is exact, unless it is to match a hand-written design. Then each product is quantised to
    `product_format`, and the running sum to `accumulator_format` after each addition, in input order.
    The default rounding and overflow of both drop bits, as a part-select does. The bias is the
    accumulator's "first" value, or its "last" addition, or is added exactly "after" it.
    """

    product_format: str | None = None
    product_rounding: Rounding = "down"
    product_overflow: Overflow = "wrap"
    accumulator_format: str | None = None
    accumulator_rounding: Rounding = "down"
    accumulator_overflow: Overflow = "wrap"
    bias_position: BiasPosition = "first"

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_choice("bias_position", self.bias_position, get_args(BiasPosition))
        if self.product:
            self._set_fields(product_format=str(self.product.format))
        if self.accumulator:
            self._set_fields(accumulator_format=str(self.accumulator.format))
        elif self.bias_position != "first":
            raise HwnnError("bias_position has no effect without accumulator_format; give that too")

    @cached_property
    def product(self) -> Quantiser | None:
        return _quantiser("product", self.product_format, self.product_rounding, self.product_overflow)

    @cached_property
    def accumulator(self) -> Quantiser | None:
        return _quantiser(
            "accumulator", self.accumulator_format, self.accumulator_rounding, self.accumulator_overflow
        )

    @property
    def has_exact_sum(self) -> bool:
        return self.product is None and self.accumulator is None


class Distance(Neurons, frozen=True):
    """`Neurons` whose sum is the bias plus each (input - weight) squared. A row of weights is a centre."""


def check_exact_sums(layers: Sequence[BaseLayer], user: str, remedy: str = "") -> None:
    """Raise if a layer quantises its products or its accumulator, which `user` cannot do."""
    for index, layer in enumerate(layers):
        if isinstance(layer, Dense) and not layer.has_exact_sum:
            keys = [key for key in ("product_format", "accumulator_format") if getattr(layer, key)]
            raise HwnnError(
                f"layers[{index}] has {' and '.join(keys)}, but {user} needs exact sums; "
                f"remove the layer's product and accumulator keys{remedy}"
            )


def check_elements(count: int) -> None:
    if count > MAX_ELEMENTS:
        raise HwnnError(f"{count:,} outputs are too many for a layer; use at most {MAX_ELEMENTS:,}")


def finite_array(values: Any, dimensions: int, expected: str) -> NDArray[np.float64]:
    try:
        array = np.array(values, float)
    except (TypeError, ValueError, OverflowError):
        array = np.empty(0)
    if array.ndim != dimensions or not array.size:
        raise HwnnError(f"expected {expected}")
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        raise HwnnError(
            f"{array[tuple(index)]} at {''.join(f'[{i}]' for i in index)} must be a finite number"
        )
    return np.asarray(array + 0.0)  # Without negative zeros, equal layers save alike.


def format_holding(values: NDArray[np.float64], name: str | None) -> Format:
    if name is None:
        try:
            return Format.narrowest(values)
        except HwnnError as error:
            raise HwnnError(
                f"{error}, but short binary fractions such as 0.25 or 0.1875 make smaller hardware"
            ) from None
    stated = Format.parse(name)
    stated.codes(values)
    return stated


def _check_choice(key: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise HwnnError(f"{key} is {value!r:.40}; choose from {', '.join(choices)}")


def _quantiser(prefix: str, name: str | None, rounding: Rounding, overflow: Overflow) -> Quantiser | None:
    _check_choice(f"{prefix}_rounding", rounding, ROUNDINGS)
    _check_choice(f"{prefix}_overflow", overflow, OVERFLOWS)
    if name is not None:
        with at(f"{prefix}_format"):
            return Quantiser(WideFormat.parse(name), rounding, overflow)
    if (rounding, overflow) != ("down", "wrap"):
        key = f"{prefix}_overflow" if rounding == "down" else f"{prefix}_rounding"
        raise HwnnError(f"{key} has no effect without {prefix}_format; give that too, such as Q8.8")
    return None


def _own_format(activation: Activation) -> Format:
    if not isinstance(activation, Step):
        raise HwnnError(f"a {activation.kind} layer needs one, such as Q4.4")
    return Format.narrowest([activation.high, activation.low])


def _read_only(array: NDArray[np.int64]) -> NDArray[np.int64]:
    array.flags.writeable = False
    return array


class Products(BaseLayer, frozen=True):
    """An output for each of `terms`: the exact product of the inputs that it lists, counted from 0.

    Dense neurons after it are of higher order.
    """

    terms: tuple[tuple[int, ...], ...]

    def __post_init__(self) -> None:
        terms: Any = self.terms
        if (
            not isinstance(terms, Sequence)
            or not terms
            or not all(isinstance(each, Sequence) and each for each in terms)
        ):
            raise HwnnError("terms: expected lists of inputs' numbers, such as [[0], [1], [0, 1]]")
        last = MAX_ELEMENTS - 1
        self._set_fields(
            terms=tuple(tuple(whole("a term's input", each, 0, last) for each in term) for term in terms)
        )

    @classmethod
    def up_to(cls, inputs: int, order: int) -> "Products":
        """Each input, and each product of up to `order` different ones."""
        inputs, order = whole("inputs", inputs, 1), whole("order", order, 1, MAX_FORMAT_BITS)
        if (count := sum(comb(inputs, size) for size in range(1, order + 1))) > MAX_ELEMENTS:
            raise HwnnError(f"{count:,} products are past the limit of {MAX_ELEMENTS:,}; lower the order")
        return cls(tuple(term for size in range(order) for term in combinations(range(inputs), size + 1)))

    def outputs_for(self, input_formats: Sequence[Format]) -> tuple[Format, ...]:
        formats = []
        for number, term in enumerate(self.terms):
            with at(f"terms[{number}]"):
                if max(term) >= len(input_formats):
                    raise HwnnError(
                        f"there is no input {max(term)}; they count from 0 to {len(input_formats) - 1}"
                    )
                formats.append(reduce(_product_format, (input_formats[each] for each in term)))
        return tuple(formats)


def _product_format(first: Format, second: Format) -> Format:
    ends = [a * b for a in (first.min_code, first.max_code) for b in (second.min_code, second.max_code)]
    signed, fraction_bits = min(ends) < 0, first.fraction_bits + second.fraction_bits
    width = max(*ends, ~min(ends)).bit_length() + signed
    if width > MAX_FORMAT_BITS:
        raise HwnnError(f"the product needs more than {MAX_FORMAT_BITS} bits; use fewer or narrower inputs")
    return Format(signed, width - fraction_bits, fraction_bits)


class Winner(BaseLayer, frozen=True):
    """The index of the largest input, or of the `lowest`, from 0. Equal inputs give the lower index.

    With `one_hot`, there is an output for each input: 1 for the winner, and 0 for the others.
    """

    lowest: bool = False
    one_hot: bool = False

    def __post_init__(self) -> None:
        self._set_fields(lowest=flag("lowest", self.lowest), one_hot=flag("one_hot", self.one_hot))

    def outputs_for(self, input_formats: Sequence[Format]) -> tuple[Format, ...]:
        if len(input_formats) < 2:
            raise HwnnError("a winner needs two or more scores to choose from; remove it, or add neurons")
        if self.one_hot:
            return (Format(False, 1, 0),) * len(input_formats)
        return (Format(False, (len(input_formats) - 1).bit_length(), 0),)
