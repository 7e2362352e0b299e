"""The pooling layers, which reduce each window of each channel to its maximum or its mean."""

from collections.abc import Sequence
from functools import cache
from math import prod
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError, at
from hwnn.spec.formats import Format, common_format, name_formats, parse_formats
from hwnn.spec.sliding import Geometry, Padding, PerAxis, checked_padding, geometry_of, per_axis
from hwnn.spec.structure import BaseLayer, TensorType, Timing


class Pool(BaseLayer, frozen=True):
    """The base of the pooling layers. `MaxPool` describes the fields."""

    timing: ClassVar[Timing] = "combinational"
    slides: ClassVar[bool] = True

    size: PerAxis | Literal["global"] = 2
    stride: PerAxis | None = None
    padding: Padding = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        is_global = isinstance(self.size, str) and self.size.lower() == "global"
        size = "global" if is_global else per_axis("size", self.size)
        stride = None if self.stride is None else per_axis("stride", self.stride)
        self._set_fields(size=size, stride=None if stride == size else stride)
        self._set_fields(padding=checked_padding(self.padding))
        if is_global and (self.stride or self.padding):
            raise HwnnError("a global pool has one window; leave out its stride and padding")

    def geometry(self, shape: tuple[int, ...]) -> Geometry:
        """How the window slides over an input of `shape`. Raises `HwnnError` if it does not fit that."""
        size = (shape[:-1] or shape) if self.size == "global" else self.size
        return geometry_of(shape, size, self.stride or size, 1, self.padding)

    def window_size(self, shape: tuple[int, ...]) -> int:
        """The elements in a window, with any padding."""
        return prod(axis.kernel for axis in self.geometry(shape).axes)

    def channel_formats(self, operand: TensorType) -> tuple[Format, ...]:
        """The format of each channel's outputs. By default, it is the narrowest that holds its inputs."""
        channels = self.geometry(operand.shape).channels
        distinct = (frozenset(operand.formats[channel::channels]) for channel in range(channels))
        return tuple(map(cache(common_format), distinct))

    def output_type(self, *operands: TensorType) -> TensorType:
        (operand,) = operands
        geometry = self.geometry(operand.shape)
        shape = (*geometry.positions, geometry.channels)[: len(operand.shape)]
        return TensorType(shape, self.channel_formats(operand) * prod(geometry.positions))

    def fan_in(self, outputs: Sequence[int], *operands: TensorType) -> NDArray[np.bool_]:
        geometry = self.geometry(operands[0].shape)
        wanted = np.zeros((*geometry.positions, geometry.channels), bool)
        wanted.flat[list(outputs)] = True
        return geometry.covered(wanted)

    def additions(self, *operands: TensorType) -> int:
        return self.output_type(*operands).size * (self.window_size(operands[0].shape) - 1)


class MaxPool(Pool, frozen=True):
    """Max pooling: the largest value in each window of each channel.

    The last axis of the input's shape holds the channels, and the others are pooled. A flat vector is one
    channel. Elements after the last whole window are dropped, as in PyTorch and Keras. Nothing is rounded:
    a channel's outputs have the narrowest format that holds all of its inputs.

    Parameters
    ----------
    size : int, sequence of int or "global", default 2
        The window's extent along every pooled axis, or along each. A global window is the whole input.
    stride : int or sequence of int, optional
        The step from one window to the next. By default, windows lie side by side.
    padding : optional
        As for `Conv`. Padding never holds the maximum.
    """

    def tile(self, shape: tuple[int, ...]) -> tuple[int, ...] | None:
        """The window's extent along each axis of `shape`, with 1 for channels, if windows just touch."""
        axes = self.geometry(shape).axes
        if any(axis.stride != axis.kernel or axis.is_padded for axis in axes):
            return None
        return (*(axis.kernel for axis in axes), 1)[: len(shape)]


class AveragePool(Pool, frozen=True):
    """Average pooling: the exact mean of each window of each channel, rounded once to the nearest step.

    Ties go up, and a mean outside the output's range saturates.

    Parameters
    ----------
    size, stride, padding
        As for `MaxPool`, but padding counts as zeros.
    output_format : str, Format, or a sequence of them, optional
        The format of all outputs, or of each channel. By default it is the input's.
    """

    output_format: str | tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.output_format is not None:
            count = len(self.output_format) if isinstance(self.output_format, list | tuple) else 1
            with at("output_format"):
                self._set_fields(output_format=name_formats(parse_formats(self.output_format, count)))

    def channel_formats(self, operand: TensorType) -> tuple[Format, ...]:
        common_format(operand.formats)  # One format must hold all inputs, as the channels share their adders.
        if self.output_format is None:
            return super().channel_formats(operand)
        with at("output_format"):
            return parse_formats(self.output_format, self.geometry(operand.shape).channels)
