"""The layers whose weights are shared by every position in time or space: `Conv` and `Scale`."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from math import prod
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_ELEMENTS
from hwnn.spec.base import finite, whole
from hwnn.spec.formats import common_format
from hwnn.spec.layers import Neurons
from hwnn.spec.sliding import Axis, Geometry, Padding, PerAxis, checked_padding, geometry_of, per_axis
from hwnn.spec.structure import TensorType, Timing


class Filters(Neurons, frozen=True):
    """The base of layers that apply each neuron, or *filter*, at every position. It gives one channel."""

    timing: ClassVar[Timing] = "combinational"
    shares_weights: ClassVar[bool] = True
    slides: ClassVar[bool] = True

    def geometry(self, shape: tuple[int, ...]) -> Geometry:
        """How the filters slide over an input of `shape`. Raises `HwnnError` if they do not fit it."""
        raise NotImplementedError

    @property
    def group_count(self) -> int:
        """The equal groups into which the channels and the filters are divided. Each filter reads its own."""
        raise NotImplementedError

    @property
    def padding_value(self) -> float:
        """What a filter reads outside the input."""
        return 0

    def output_type(self, *operands: TensorType) -> TensorType:
        positions = self.geometry(operands[0].shape).positions
        outputs = prod(positions) * len(self.weights)
        if outputs > MAX_ELEMENTS:
            raise HwnnError(
                f"{len(self.weights):,} filters at {prod(positions):,} positions give {outputs:,} outputs, "
                f"and a layer has at most {MAX_ELEMENTS:,}; use fewer filters, a stride or a smaller input"
            )
        common = common_format(operands[0].formats)
        with at("pad_value"):
            common.codes(self.padding_value)
        return TensorType((*positions, len(self.weights)), self.output_formats * prod(positions))

    def fan_in(self, outputs: Sequence[int], *operands: TensorType) -> NDArray[np.bool_]:
        geometry = self.geometry(operands[0].shape)
        wanted = np.zeros(
            (*geometry.positions, self.group_count, len(self.weights) // self.group_count), bool
        )
        wanted.flat[list(outputs)] = True
        return geometry.covered(wanted.any(axis=-1).repeat(geometry.channels // self.group_count, axis=-1))

    def additions(self, *operands: TensorType) -> int:
        return super().additions(*operands) * prod(self.geometry(operands[0].shape).positions)

    def multiplications(self, *operands: TensorType) -> int:
        return self.weight_count * prod(self.geometry(operands[0].shape).positions)


class Conv(Filters, frozen=True):
    """A 1-D or 2-D convolution. At each position, each filter gives `activation(bias + sum(weight * input))`.

    The sum is exact, and is rounded once. As in PyTorch and Keras, the kernel is not flipped. The input's
    last axis holds its channels, and a flat vector is one channel. The output has a channel per filter.

    Parameters
    ----------
    weights : array_like, shape (filters, *kernel, channels per group)
        Real values. Each filter may also be one flat row, in that order, if `kernel` is given.
    activation, bias, output_format, weight_format, bias_format, rounding, overflow
        As for `Dense`, with a filter for a neuron.
    kernel : int or sequence of int, optional
        The taps along each axis. One number makes a 1-D convolution.
    stride, dilation : int or sequence of int, default 1
        The step from one position to the next, and from one tap to the next.
    padding : "valid", "same", int or sequence, default "valid"
        The elements added at both ends of every axis. A sequence has a number for each axis, or a pair for
        before and after. "same" pads as Keras does.
    groups : int, default 1
        Each filter reads only its own group of channels. One group per channel is a depthwise convolution.
    pad_value : float, default 0
        The value of the padding, such as a quantised model's zero point.
    """

    kernel: PerAxis | None = None
    stride: PerAxis = 1
    dilation: PerAxis = 1
    padding: Padding = 0
    groups: int = 1
    pad_value: float = 0

    def __post_init__(self) -> None:
        shape: tuple[int, ...] = ()
        with suppress(TypeError, ValueError, OverflowError):  # `Neurons` says what is wrong then.
            weights = np.asarray(self.weights, float)
            if weights.ndim > 2:
                shape = weights.shape[1:-1]
                self._set_fields(weights=weights.reshape(len(weights), -1))
        super().__post_init__()
        if shape and self.kernel is None:
            self._set_fields(kernel=shape)
        if self.kernel is None:
            raise HwnnError("kernel: give the taps along each axis, such as [3, 3]")
        kernel = per_axis("kernel", self.kernel)
        self._set_fields(
            kernel=kernel if isinstance(kernel, tuple) else (kernel,),
            stride=per_axis("stride", self.stride),
            dilation=per_axis("dilation", self.dilation),
            padding=checked_padding(self.padding),
            groups=whole("groups", self.groups, 1, MAX_ELEMENTS),
            pad_value=finite("pad_value", self.pad_value),
        )
        if shape and shape != self.taps:
            raise HwnnError(
                f"kernel is {list(self.taps)}, but the weights' is {list(shape)}; leave it out, and give "
                "weights the shape (filters, *kernel, channels per group)"
            )
        if len(self.taps) not in (1, 2):
            raise HwnnError(
                f"the kernel has {len(self.taps)} axes; give one or two, so that weights have the shape "
                "(filters, *kernel, channels per group)"
            )
        if len(self.weights[0]) % prod(self.taps):
            raise HwnnError(
                f"each filter has {len(self.weights[0]):,} weights, but a kernel of {list(self.taps)} needs "
                f"{prod(self.taps):,} per channel; correct one of them"
            )
        if len(self.weights) % self.groups:
            raise HwnnError(
                f"{len(self.weights):,} filters do not divide into {self.groups:,} groups; change one"
            )

    @cached_property
    def taps(self) -> tuple[int, ...]:
        """`kernel`, as a size for each axis."""
        assert isinstance(self.kernel, tuple)
        return self.kernel

    @property
    def group_count(self) -> int:
        return self.groups

    @property
    def padding_value(self) -> float:
        return self.pad_value

    def geometry(self, shape: tuple[int, ...]) -> Geometry:
        channels = len(self.weights[0]) // prod(self.taps) * self.groups
        if len(shape) == len(self.taps) and channels == 1:
            shape = *shape, 1
        if len(shape) != len(self.taps) + 1 or shape[-1] != channels:
            wanted = ", ".join(["any"] * len(self.taps))
            raise HwnnError(
                f"its filters take the shape [{wanted}, {channels}], but {list(shape)} reaches it; "
                "correct its weights or groups, or give an input_shape with channels last"
            )
        return geometry_of(shape, self.taps, self.stride, self.dilation, self.padding)


class Scale(Filters, frozen=True):
    """A gain and an offset per channel. Each element gives `activation(bias + weight * input)`, rounded once.

    It serves for batch normalisation, for requantisation, and for an activation by itself. The last axis
    holds the channels, so each element of a flat vector is one.

    Parameters
    ----------
    weights : array_like, shape (channels,) or (channels, 1)
        The gains, as real values.
    activation, bias, output_format, weight_format, bias_format, rounding, overflow
        As for `Dense`, with a channel for a neuron.
    """

    def __post_init__(self) -> None:
        with suppress(TypeError, ValueError, OverflowError):  # `Neurons` says what is wrong then.
            weights = np.asarray(self.weights, float)
            self._set_fields(weights=weights.reshape(-1, 1) if weights.ndim < 2 else weights)
        super().__post_init__()
        if len(self.weights[0]) != 1:
            raise HwnnError("weights: give one gain per channel, such as [[0.5], [2]]")

    @property
    def group_count(self) -> int:
        return len(self.weights)

    def geometry(self, shape: tuple[int, ...]) -> Geometry:
        if shape[-1] != len(self.weights):
            raise HwnnError(
                f"it has {len(self.weights):,} gains, but the shape {list(shape)} has {shape[-1]:,} "
                "channels; give one for each"
            )
        return Geometry(tuple(map(Axis, shape[:-1])), shape[-1])
