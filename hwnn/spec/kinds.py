"""The layers that have no weights, and `Layer`, the union of all kinds."""

from collections.abc import Sequence
from functools import cache, reduce
from itertools import combinations
from math import comb, prod
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_ELEMENTS, MAX_FORMAT_BITS, MAX_FORMAT_EXPONENT
from hwnn.spec.base import flag, whole
from hwnn.spec.feedback import Feedback
from hwnn.spec.formats import Format
from hwnn.spec.iterative import Recurrent, Spiking
from hwnn.spec.layers import Dense, Distance
from hwnn.spec.resampling import Repeat, Window
from hwnn.spec.structure import BaseLayer, TensorType, Timing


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
    """

    timing: ClassVar[Timing] = "combinational"

    lowest: bool = False
    one_hot: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_fields(lowest=flag("lowest", self.lowest), one_hot=flag("one_hot", self.one_hot))

    def output_type(self, *operands: TensorType) -> TensorType:
        scores = operands[0].size
        if scores < 2:
            raise HwnnError("a winner needs two or more scores to choose from; remove it, or add neurons")
        if self.one_hot:
            return TensorType.vector([Format(False, 1, 0)] * scores)
        return TensorType.vector([Format(False, (scores - 1).bit_length(), 0)])


class MaxPool(BaseLayer, frozen=True):
    """Max pooling: the largest value in each window of each channel. Windows lie side by side.

    The last axis of the input's shape holds the channels, and the others are pooled. A flat vector is one
    channel. Elements after the last whole window are dropped, as in PyTorch and Keras. Nothing is rounded:
    a channel's outputs have the narrowest format that holds all of its inputs.

    Parameters
    ----------
    size : int or sequence of int, default 2
        The window's extent along every pooled axis, or along each.
    """

    timing: ClassVar[Timing] = "combinational"

    size: int | tuple[int, ...] = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.size, list | tuple):
            self._set_fields(size=tuple(whole("size", size, 1, MAX_ELEMENTS) for size in self.size))
        else:
            self._set_fields(size=whole("size", self.size, 1, MAX_ELEMENTS))

    def window(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The window's extent along each axis of an input of `shape`. It is 1 along the channels."""
        pooled = shape[:-1] or shape
        sizes = self.size if isinstance(self.size, tuple) else (self.size,) * len(pooled)
        if len(sizes) != len(pooled):
            raise HwnnError(
                f"size lists {len(sizes)} axes, but the shape {list(shape)} has {len(pooled)} to pool; "
                "give one size for each, and an input_shape with channels last, such as [28, 28, 1]"
            )
        if any(size > extent for size, extent in zip(sizes, pooled, strict=True)):
            hint = ", or put the channels last in input_shape" if len(shape) > 1 else ""
            raise HwnnError(
                f"a window of {list(sizes)} does not fit the shape {list(shape)}; lower the size{hint}"
            )
        return sizes + (1,) * (len(shape) - len(pooled))

    def output_type(self, *operands: TensorType) -> TensorType:
        shape = operands[0].shape
        channels = shape[-1] if len(shape) > 1 else 1
        distinct = (frozenset(operands[0].formats[channel::channels]) for channel in range(channels))
        formats = tuple(map(cache(_common_format), distinct))
        pooled = tuple(extent // size for extent, size in zip(shape, self.window(shape), strict=True))
        return TensorType(pooled, formats * (prod(pooled) // channels))

    def fan_in(self, outputs: Sequence[int], *operands: TensorType) -> NDArray[np.bool_]:
        shape = operands[0].shape
        wanted = np.zeros(self.output_type(*operands).shape, bool)
        wanted.flat[list(outputs)] = True
        covered = np.kron(wanted, np.ones(self.window(shape), bool))
        mask = np.zeros(shape, bool)
        mask[tuple(map(slice, covered.shape))] = covered
        return mask.ravel()

    def additions(self, *operands: TensorType) -> int:
        return self.output_type(*operands).size * (prod(self.window(operands[0].shape)) - 1)


class Add(BaseLayer, frozen=True):
    """The element-wise sum of two tensors of one shape, as in a residual connection.

    The sums are exact. Each has the narrowest format that holds it, which can have at most 32 bits.

    Parameters
    ----------
    inputs : pair of int or "input"
        The earlier layers, counted from 0, whose outputs are added. "input" is the network's input. So
        `Add(inputs=["input", 1])` goes round the first two layers.
    """

    arity: ClassVar[int] = 2
    timing: ClassVar[Timing] = "combinational"

    def output_type(self, *operands: TensorType) -> TensorType:
        """A flat vector, such as a dense layer gives, takes the shape of the other operand."""
        first, second = operands
        shapes = {operand.shape for operand in operands if len(operand.shape) > 1}
        if first.size != second.size or len(shapes) > 1:
            raise HwnnError(
                f"its inputs have the shapes {list(first.shape)} and {list(second.shape)}; "
                "add two of one shape"
            )
        formats = map(cache(_sum_format), first.formats, second.formats)
        return TensorType(max(first.shape, second.shape, key=len), tuple(formats))

    def fan_in(self, outputs: Sequence[int], *operands: TensorType) -> NDArray[np.bool_]:
        return np.tile(np.isin(np.arange(operands[0].size), outputs), 2)

    def additions(self, *operands: TensorType) -> int:
        return operands[0].size


Layer = (
    Dense | Distance | Products | Winner | MaxPool | Add | Recurrent | Spiking | Feedback | Window | Repeat
)


def _is_filled_sequence(value: object) -> bool:
    return isinstance(value, Sequence) and len(value) > 0


def _product_format(first: Format, second: Format) -> Format:
    ends = [a * b for a in (first.min_code, first.max_code) for b in (second.min_code, second.max_code)]
    return _exact_format("product", ends, first.fraction_bits + second.fraction_bits)


def _sum_format(first: Format, second: Format) -> Format:
    finest = max(first.fraction_bits, second.fraction_bits)
    ends = [a + b for a, b in zip(_ends(first, finest), _ends(second, finest), strict=True)]
    return _exact_format("sum", ends, finest)


def _common_format(formats: frozenset[Format]) -> Format:
    finest = max(fmt.fraction_bits for fmt in formats)
    return _exact_format("maximum", [end for fmt in formats for end in _ends(fmt, finest)], finest)


def _ends(fmt: Format, fraction_bits: int) -> tuple[int, int]:
    """The lowest and the highest value of `fmt`, as codes with `fraction_bits`."""
    shift = fraction_bits - fmt.fraction_bits
    return fmt.min_code << shift, fmt.max_code << shift


def _exact_format(result: str, codes: Sequence[int], fraction_bits: int) -> Format:
    """The narrowest format of `fraction_bits` that holds `codes`. An error calls the value its `result`."""
    signed = min(codes) < 0
    magnitude_bits = max(*codes, ~min(codes)).bit_length()
    width = magnitude_bits + signed
    if width > MAX_FORMAT_BITS:
        raise HwnnError(f"the {result} needs more than {MAX_FORMAT_BITS} bits; use fewer or narrower inputs")
    integer_bits = width - fraction_bits
    if max(abs(integer_bits), abs(fraction_bits)) > MAX_FORMAT_EXPONENT:
        raise HwnnError(
            f"the {result} needs Q{integer_bits}.{fraction_bits}, but m and n must each lie in "
            f"-{MAX_FORMAT_EXPONENT} to {MAX_FORMAT_EXPONENT}; scale its inputs nearer to 1"
        )
    return Format(signed, integer_bits, fraction_bits)
