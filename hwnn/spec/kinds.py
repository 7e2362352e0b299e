"""The products, winner and add layers, and `Layer`, the union of all kinds."""

from collections.abc import Sequence
from functools import cache, cached_property, partial, reduce
from itertools import combinations
from math import comb
from typing import ClassVar

import numpy as np
from msgspec.structs import fields
from numpy.typing import NDArray

from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_ELEMENTS, MAX_FORMAT_BITS
from hwnn.spec.base import flag, whole
from hwnn.spec.convolution import Conv, Scale
from hwnn.spec.feedback import Feedback
from hwnn.spec.formats import Format, code_range, exact_format
from hwnn.spec.iterative import Recurrent, Spiking
from hwnn.spec.layers import Dense, Distance, finite_array, format_holding
from hwnn.spec.pooling import AveragePool, MaxPool
from hwnn.spec.resampling import Repeat, Window
from hwnn.spec.spiking import DeltaEncoder, LatencyEncoder, Lif, RateEncoder, Readout
from hwnn.spec.structure import BaseLayer, Parameter, TensorType, Timing


class Products(BaseLayer, frozen=True):
    """A layer of exact products of its inputs. Dense neurons after it are higher-order (sigma-pi) neurons.

    Each output has the narrowest format that holds it, which can have at most 32 bits.

    Parameters
    ----------
    terms : sequence of sequences of int
        For each output, the indices, from 0, of the inputs to multiply. So `[[0], [1], [0, 1], [1, 1]]` gives
        x0, x1, x0 * x1 and x1**2.
    """

    timing: ClassVar[Timing] = "combinational"

    terms: tuple[tuple[int, ...], ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not _is_filled_sequence(self.terms) or not all(map(_is_filled_sequence, self.terms)):
            raise HwnnError("terms: expected lists of inputs' numbers, such as [[0], [1], [0, 1]]")
        terms = [
            tuple(whole("a term's input", index, 0, MAX_ELEMENTS - 1) for index in term)
            for term in self.terms
        ]
        self._set_fields(terms=tuple(terms))

    @classmethod
    def up_to(cls, inputs: int, order: int) -> "Products":
        """The layer that gives each of `inputs` inputs, and each product of up to `order` different ones."""
        inputs = whole("inputs", inputs, 1)
        order = whole("order", order, 1, MAX_FORMAT_BITS)
        sizes = range(1, order + 1)
        count = sum(comb(inputs, size) for size in sizes)
        if count > MAX_ELEMENTS:
            raise HwnnError(f"{count:,} products are past the limit of {MAX_ELEMENTS:,}; lower the order")
        return cls(tuple(term for size in sizes for term in combinations(range(inputs), size)))

    def output_type(self, *operands: TensorType) -> TensorType:
        input_formats = operands[0].formats
        formats = []
        for number, term in enumerate(self.terms):
            with at(f"terms[{number}]"):
                if max(term) >= len(input_formats):
                    raise HwnnError(
                        f"there is no input {max(term)}; they count from 0 to {len(input_formats) - 1}"
                    )
                formats.append(reduce(_product_format, (input_formats[index] for index in term)))
        return TensorType.vector(formats)

    def fan_in(self, outputs: Sequence[int], *operands: TensorType) -> NDArray[np.bool_]:
        factors = [factor for output in outputs for factor in self.terms[output]]
        return np.isin(np.arange(operands[0].size), factors)

    def additions(self, *operands: TensorType) -> int:
        return sum(operands[0].formats[term[-1]].width for term in self.terms if len(term) > 1)


class Winner(BaseLayer, frozen=True):
    """The argmax, or winner-take-all, layer. It gives the index, from 0, of its largest input.

    Inputs are compared by value, whatever their formats. Of equal inputs, the one with the lower index wins.

    Parameters
    ----------
    lowest : bool, default False
        If true, the lowest input wins.
    one_hot : bool, default False
        If true, there is a 1-bit output per input: 1 for the winner, and 0 for the others.
    scores : bool, default False
        If true, the inputs follow as further outputs, unchanged.
    """

    timing: ClassVar[Timing] = "combinational"

    lowest: bool = False
    one_hot: bool = False
    scores: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_fields(
            lowest=flag("lowest", self.lowest),
            one_hot=flag("one_hot", self.one_hot),
            scores=flag("scores", self.scores),
        )

    def output_type(self, *operands: TensorType) -> TensorType:
        scores = operands[0].size
        if scores < 2:
            raise HwnnError("a winner needs two or more scores to choose from; remove it, or add neurons")
        index = Format(False, (scores - 1).bit_length(), 0)
        winner = [Format(False, 1, 0)] * scores if self.one_hot else [index]
        return TensorType.vector([*winner, *operands[0].formats] if self.scores else winner)


class Add(BaseLayer, frozen=True):
    """The element-wise sum of two tensors of one shape, as in a residual connection.

    The sums are exact. Each has the narrowest format that holds it, which can have at most 32 bits.

    Parameters
    ----------
    inputs : pair of int or "input"
        The earlier layers, counted from 0, whose outputs are added. "input" is the network's input. So
        `Add(inputs=["input", 1])` goes round the first two layers.
    gains : pair of float, default (1, 1)
        What each input is multiplied by. They must be binary fractions. (1, -1) subtracts.
    """

    arity: ClassVar[int] = 2
    timing: ClassVar[Timing] = "combinational"

    gains: tuple[float, float] = (1, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        with at("gains"):
            gains = finite_array(self.gains, 1, "two numbers, such as [1, -1]")
            if len(gains) != 2 or not gains.all():
                raise HwnnError("give two numbers other than 0, such as [1, -1]")
            format_holding(gains, None)
        # `msgspec` leaves a default out of the file only if it is the very same object.
        (default,) = (field.default for field in fields(self) if field.name == "gains")
        self._set_fields(gains=default if tuple(gains) == default else tuple(gains.tolist()))

    @cached_property
    def gain_codes(self) -> Parameter:
        """`gains`, in the narrowest format that holds them."""
        fmt = Format.narrowest(self.gains)
        return Parameter(fmt.codes(self.gains), fmt)

    def output_type(self, *operands: TensorType) -> TensorType:
        """A flat vector, such as a dense layer gives, takes the shape of the other operand."""
        first, second = operands
        shapes = {operand.shape for operand in operands if len(operand.shape) > 1}
        if first.size != second.size or len(shapes) > 1:
            raise HwnnError(
                f"its inputs have the shapes {list(first.shape)} and {list(second.shape)}; "
                "add two of one shape"
            )
        formats = map(cache(partial(_sum_format, self.gain_codes)), first.formats, second.formats)
        return TensorType(max(first.shape, second.shape, key=len), tuple(formats))

    def fan_in(self, outputs: Sequence[int], *operands: TensorType) -> NDArray[np.bool_]:
        return np.tile(np.isin(np.arange(operands[0].size), outputs), 2)

    def additions(self, *operands: TensorType) -> int:
        return operands[0].size


# The layers whose outputs do not follow from one vector alone.
TemporalLayer = Feedback | Window | Repeat | Lif | DeltaEncoder | RateEncoder | LatencyEncoder | Readout
Layer = (
    Dense | Distance | Products | Winner | MaxPool | Add | Recurrent | Spiking | Conv | Scale | AveragePool
    | TemporalLayer
)  # fmt: skip


def _is_filled_sequence(value: object) -> bool:
    return isinstance(value, Sequence) and len(value) > 0


def _product_format(first: Format, second: Format) -> Format:
    ends = [a * b for a in (first.min_code, first.max_code) for b in (second.min_code, second.max_code)]
    return exact_format("product", ends, first.fraction_bits + second.fraction_bits)


def _sum_format(gains: Parameter, *formats: Format) -> Format:
    """The narrowest format that holds every sum of values in `formats` times their `gains`."""
    finest = max(fmt.fraction_bits for fmt in formats)
    low = 0
    high = 0
    for gain, fmt in zip(gains.codes.tolist(), formats, strict=True):
        ends = [gain * end for end in code_range(fmt, finest)]
        low += min(ends)
        high += max(ends)
    return exact_format("sum", [low, high], finest + gains.format.fraction_bits)
