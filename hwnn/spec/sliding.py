"""The geometry of a kernel that slides over a tensor, which convolutions and pools share."""

from collections.abc import Sequence
from math import ceil
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError
from hwnn.limits import MAX_ELEMENTS
from hwnn.spec.base import whole

# One number for every axis, or one for each.
PerAxis = int | tuple[int, ...]
# For each axis, the padding of both ends, or that before and that after.
Padding = int | Literal["same", "valid"] | tuple[int | tuple[int, int], ...]


class Axis(NamedTuple):
    """A kernel's path along an axis of `extent` elements, which is padded `before` and `after`.

    Tap k of output n reads element `n * stride + k * dilation - before`.
    """

    extent: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        """The elements from the kernel's first tap to its last."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def is_padded(self) -> bool:
        return bool(self.before or self.after)

    @property
    def outputs(self) -> int:
        """The kernel's positions. Elements after the last whole one are dropped."""
        return (self.before + self.extent + self.after - self.span) // self.stride + 1


class Geometry(NamedTuple):
    """The `axes` along which a kernel slides, and the `channels` of the tensor under it."""

    axes: tuple[Axis, ...]
    channels: int

    @property
    def shape(self) -> tuple[int, ...]:
        """The input's shape, with its channels."""
        return *(axis.extent for axis in self.axes), self.channels

    @property
    def positions(self) -> tuple[int, ...]:
        """The output's shape, without its channels."""
        return tuple(axis.outputs for axis in self.axes)

    def covered(self, wanted: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """A flat mask of the inputs under the kernel, for a mask of `positions` by input channel."""
        for number, axis in enumerate(self.axes):
            along = np.moveaxis(wanted, number, 0)
            padded = np.zeros((axis.before + axis.extent + axis.after, *along.shape[1:]), bool)
            for tap in range(0, axis.span, axis.dilation):
                padded[tap :: axis.stride][: axis.outputs] |= along
            wanted = np.moveaxis(padded[axis.before :][: axis.extent], 0, number)
        return wanted.ravel()


def per_axis(key: str, value: Any) -> PerAxis:
    """`value` as a count for every axis, or as a tuple of one for each."""
    if isinstance(value, list | tuple):
        return tuple(whole(key, each, 1, MAX_ELEMENTS) for each in value)
    return whole(key, value, 1, MAX_ELEMENTS)


def checked_padding(padding: Any) -> Padding:
    """`padding` in canonical form, in which "valid" is 0."""
    if isinstance(padding, str):
        if padding.lower() not in ("same", "valid"):
            raise HwnnError(f'padding is {padding!r:.40}; give "same", "valid", a number, or one per axis')
        return "same" if padding.lower() == "same" else 0
    if not isinstance(padding, list | tuple):
        return whole("padding", padding, 0, MAX_ELEMENTS)
    axes: list[int | tuple[int, int]] = []
    for ends in padding:
        pair = ends if isinstance(ends, list | tuple) else (ends, ends)
        if len(pair) != 2:
            raise HwnnError("padding: give each axis one number, or two: before and after")
        before, after = (whole("padding", end, 0, MAX_ELEMENTS) for end in pair)
        axes.append(before if before == after else (before, after))
    return tuple(axes) if any(axes) else 0


def geometry_of(
    shape: tuple[int, ...], kernel: PerAxis, stride: PerAxis, dilation: PerAxis, padding: Padding
) -> Geometry:
    """The geometry on an input of `shape`, whose last axis is its channels. A flat vector is one channel.

    Raises `HwnnError` if they do not fit together.
    """
    *extents, channels = shape if len(shape) > 1 else (*shape, 1)
    settings = {"size": kernel, "stride": stride, "dilation": dilation, "padding": padding}
    columns = [_for_each_axis(key, value, shape, len(extents)) for key, value in settings.items()]
    axes = [_padded(Axis(*sizes), ends) for *sizes, ends in zip(extents, *columns, strict=True)]
    spans = [axis.span for axis in axes]
    if any(axis.outputs < 1 for axis in axes):
        hint = ", or put the channels last in input_shape" if len(shape) > 1 else ""
        raise HwnnError(f"a window of {spans} does not fit the shape {list(shape)}; lower the size{hint}")
    if any(max(axis.before, axis.after) >= axis.span for axis in axes):
        raise HwnnError(f"its padding fills a whole window of {spans}; pad each end by less than that")
    return Geometry(tuple(axes), channels)


def _for_each_axis(key: str, value: Any, shape: tuple[int, ...], axes: int) -> Sequence[Any]:
    if not isinstance(value, tuple):
        return (value,) * axes
    if len(value) != axes:
        raise HwnnError(
            f"{key} lists {len(value)} axes, but the shape {list(shape)} has {axes} besides its channels; "
            f"give one {key} for each, and an input_shape with channels last, such as [28, 28, 1]"
        )
    return value


def _padded(axis: Axis, ends: str | int | tuple[int, int]) -> Axis:
    """As in Keras and TFLite, "same" gives an output per stride, and puts any odd element after."""
    if isinstance(ends, str):
        total = max((ceil(axis.extent / axis.stride) - 1) * axis.stride + axis.span - axis.extent, 0)
        ends = total // 2, total - total // 2
    before, after = ends if isinstance(ends, tuple) else (ends, ends)
    return axis._replace(before=before, after=after)
