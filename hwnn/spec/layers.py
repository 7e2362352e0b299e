"""The layers of neurons with weights: `Dense` and `Distance`.

Their outputs depend on one input tensor alone, which they take as a flat vector. Weights and biases are real
values, not codes.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_ELEMENTS
from hwnn.spec.activations import Activation, Step, as_activation
from hwnn.spec.base import check_choice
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
from hwnn.spec.structure import BaseLayer, OutputStage, Parameter, TensorType, Timing

BiasPosition = Literal["first", "last", "after"]


class Neurons(BaseLayer, frozen=True):
    """The base of layers whose neurons each make a sum, apply an activation, and round once.

    `Dense` describes the fields. On construction, arrays and lists become tuples, formats become their names,
    and any bias or format that was left out is filled in.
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
        super().__post_init__()
        with at("weights"):
            weights = finite_array(self.weights, 2, "one row of numbers per neuron, all of one length")
            weight_format = format_holding(weights, self.weight_format)
        with at("bias"):
            bias = np.zeros(len(weights)) if self.bias is None else finite_array(self.bias, 1, "a list")
            if len(bias) != len(weights):
                raise HwnnError(f"{len(bias)} values are listed for {len(weights)} neurons; give one each")
            bias_format = format_holding(bias, self.bias_format)
        check_choice("rounding", self.rounding, ROUNDINGS)
        check_choice("overflow", self.overflow, OVERFLOWS)
        activation = as_activation(self.activation)
        with at("output_format"):
            stated = _default_output_format(activation) if self.output_format is None else self.output_format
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
        """The format of each neuron's output."""
        return parse_formats(self.output_format or (), len(self.weights))

    @cached_property
    def weight_codes(self) -> NDArray[np.int64]:
        """The weights as codes of `weight_q`, in a read-only array with one row per neuron."""
        return _read_only(self.weight_q.codes(self.weights))

    @cached_property
    def bias_codes(self) -> NDArray[np.int64]:
        """The biases as codes of `bias_q`, in a read-only array."""
        return _read_only(self.bias_q.codes(self.bias or ()))

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        return {
            "weights": Parameter(self.weight_codes, self.weight_q),
            "bias": Parameter(self.bias_codes, self.bias_q),
        }

    @property
    def output_stage(self) -> OutputStage:
        return OutputStage(self.activation, self.output_formats, self.rounding, self.overflow)

    def output_type(self, *operands: TensorType) -> TensorType:
        if operands[0].size != len(self.weights[0]):
            raise HwnnError(
                f"each row has {len(self.weights[0])} weights, but {operands[0].size} values reach "
                "this layer; give one row per neuron and one weight per input"
            )
        return TensorType.vector(self.output_formats)

    def additions(self, *operands: TensorType) -> int:
        return int(np.count_nonzero(self.weight_codes))


class Dense(Neurons, frozen=True):
    """A fully connected layer. Each neuron gives `activation(bias + sum(weight * input))`, rounded once.

    The sum is exact by default. The last seven parameters describe a hand-written design that drops bits:
    each product is quantised, and then the running sum after each addition, in input order. Their default
    rounding and overflow are those of a Verilog part-select. hwnn checks such designs, but does not generate
    them.

    Parameters
    ----------
    weights : array_like, shape (neurons, inputs)
        Real values. They must be binary fractions, such as 0.25 or 0.1875.
    activation : Activation or str
        An activation, or the name of a kind such as "relu", for its default parameters.
    bias : array_like, shape (neurons,), optional
        Added to each sum. A threshold T is a bias of -T. The default is zeros.
    output_format : str, Format, or a sequence of them
        The format of all outputs, or of each. Only a step layer can leave it out, and then has the narrowest
        format that holds its two levels.
    weight_format, bias_format : str or Format, optional
        Formats that hold every weight, and every bias, exactly. The defaults are the narrowest that do.
    rounding : {"nearest", "convergent", "out", "down", "up", "in"}, default "nearest"
        How the activation's value is rounded to the output's step. The first three go to the nearest step,
        with ties up, to even, and away from zero. The others are the floor, the ceiling, and towards zero.
    overflow : {"clamp", "wrap"}, default "clamp"
        Whether a rounded value outside the output's range saturates or wraps.
    product_format : str or Format, optional
        The format of each product, as wide as Q64.64. By default, products are exact.
    product_rounding : str, default "down"
        How a product is rounded into it, with the choices of `rounding`.
    product_overflow : {"wrap", "clamp"}, default "wrap"
        What happens to a product outside its range.
    accumulator_format : str or Format, optional
        The format of the running sum, as wide as Q64.64. By default, it is exact.
    accumulator_rounding : str, default "down"
        How the result of each addition is rounded into it.
    accumulator_overflow : {"wrap", "clamp"}, default "wrap"
        What happens to a running sum outside its range.
    bias_position : {"first", "last", "after"}, default "first"
        Whether the bias is the accumulator's first value, is its last addition, or is added exactly after it.
    """

    timing: ClassVar[Timing] = "combinational"

    product_format: str | None = None
    product_rounding: Rounding = "down"
    product_overflow: Overflow = "wrap"
    accumulator_format: str | None = None
    accumulator_rounding: Rounding = "down"
    accumulator_overflow: Overflow = "wrap"
    bias_position: BiasPosition = "first"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("bias_position", self.bias_position, get_args(BiasPosition))
        if self.product:
            self._set_fields(product_format=str(self.product.format))
        if self.accumulator:
            self._set_fields(accumulator_format=str(self.accumulator.format))
        elif self.bias_position != "first":
            raise HwnnError("bias_position has no effect without accumulator_format; give that too")

    @cached_property
    def product(self) -> Quantiser | None:
        """The quantiser of each product, or None if products are exact."""
        return _quantiser("product", self.product_format, self.product_rounding, self.product_overflow)

    @cached_property
    def accumulator(self) -> Quantiser | None:
        """The quantiser of the running sum, or None if additions are exact."""
        return _quantiser(
            "accumulator", self.accumulator_format, self.accumulator_rounding, self.accumulator_overflow
        )

    @property
    def has_exact_sum(self) -> bool:
        """Whether nothing is rounded or saturated before the activation."""
        return self.product is None and self.accumulator is None

    def fan_in(self, outputs: Sequence[int], *operands: TensorType) -> NDArray[np.bool_]:
        return np.asarray(self.weight_codes[list(outputs)].any(axis=0))


class Distance(Neurons, frozen=True):
    """A layer whose neurons each give `activation(bias + sum((input - weight)**2))`, rounded once.

    The sum is the exact squared Euclidean distance from a centre. With `Radial`, the neurons are radial basis
    functions. With `Linear` and then a lowest `Winner`, they find the nearest centre.

    Parameters
    ----------
    weights : array_like, shape (neurons, inputs)
        Each neuron's centre, in the inputs' units. The values must be binary fractions.
    activation, bias, output_format, weight_format, bias_format, rounding, overflow
        As for `Dense`.
    """

    timing: ClassVar[Timing] = "combinational"

    def additions(self, *operands: TensorType) -> int:
        # The inputs are squared once for all neurons, and a squarer has half the rows of a multiplier.
        return super().additions(*operands) + sum(fmt.width // 2 for fmt in operands[0].formats)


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
    """Raise `HwnnError` if a layer cannot have `count` outputs."""
    if count > MAX_ELEMENTS:
        raise HwnnError(f"{count:,} outputs are too many for a layer; use at most {MAX_ELEMENTS:,}")


def finite_array(values: Any, dimensions: int, expected: str) -> NDArray[np.float64]:
    """`values` as a non-empty float array. `expected` describes its shape in an error message."""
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
    """The format `name`, or if that is None the narrowest one. It must hold all `values` exactly."""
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


def _quantiser(prefix: str, name: str | None, rounding: Rounding, overflow: Overflow) -> Quantiser | None:
    check_choice(f"{prefix}_rounding", rounding, ROUNDINGS)
    check_choice(f"{prefix}_overflow", overflow, OVERFLOWS)
    if name is not None:
        with at(f"{prefix}_format"):
            return Quantiser(WideFormat.parse(name), rounding, overflow)
    if (rounding, overflow) != ("down", "wrap"):
        key = f"{prefix}_overflow" if rounding == "down" else f"{prefix}_rounding"
        raise HwnnError(f"{key} has no effect without {prefix}_format; give that too, such as Q8.8")
    return None


def _default_output_format(activation: Activation) -> Format:
    if not isinstance(activation, Step):
        raise HwnnError(f"a {activation.kind} layer needs one, such as Q4.4")
    return Format.narrowest([activation.high, activation.low])


def _read_only(array: NDArray[np.int64]) -> NDArray[np.int64]:
    array.flags.writeable = False
    return array
