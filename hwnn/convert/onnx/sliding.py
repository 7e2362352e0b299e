"""ONNX's convolutions and pools: their attributes as axes, and their arithmetic for the reference run.

The onnx package's own versions loop over every element, and would take hours on a data set of images.
"""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx.reference.op_run import OpRun

from hwnn.errors import HwnnError
from hwnn.spec.sliding import Axis

# Padding may enlarge a feature map this many times, or to this many positions, which bounds the memory used.
_MAX_PADDING_FACTOR = 16
_SMALL_MAP = 1024


def sliding_axes(extents: Sequence[int], kernel: Sequence[int], attributes: Mapping[str, Any]) -> list[Axis]:
    """Return a kernel's path along each axis. Under `ceil_mode`, the last window is padded out."""
    count = len(extents)
    strides = attributes.get("strides") or [1] * count
    dilations = attributes.get("dilations") or [1] * count
    pads = attributes.get("pads") or [0] * 2 * count
    if not len(kernel) == len(strides) == len(dilations) == len(pads) / 2 == count:
        raise HwnnError(f"its kernel of {list(kernel)} does not suit {count} axes; export the model again")
    if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
        raise HwnnError(
            "a size, stride or dilation is below 1, or its padding below 0; export the model again"
        )
    mode = attributes.get("auto_pad") or "NOTSET"
    axes = []
    for sizes in zip(extents, kernel, strides, dilations, pads[:count], pads[count:], strict=True):
        axis = Axis(*map(int, sizes))
        if mode.startswith("SAME"):
            outputs = -(-axis.extent // axis.stride)
            total = max((outputs - 1) * axis.stride + axis.span - axis.extent, 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            axis = axis._replace(before=before, after=total - before)
        elif attributes.get("ceil_mode"):
            missing = -(axis.before + axis.extent + axis.after - axis.span) % axis.stride
            starts_inside = axis.outputs * axis.stride < axis.before + axis.extent
            axis = axis._replace(after=axis.after + missing) if starts_inside else axis
        axes.append(axis)
    padded = [axis.before + axis.extent + axis.after for axis in axes]
    if prod(padded) > max(_MAX_PADDING_FACTOR * prod(extents), _SMALL_MAP):
        raise HwnnError(f"it pads {list(extents)} to {padded}; use less padding or dilation")
    return axes


def _windows(values: Any, axes: Sequence[Axis], padding: float) -> Any:
    """Return an array of (batch, channels, *positions, *kernel)."""
    ends = [(0, 0), (0, 0), *((axis.before, axis.after) for axis in axes)]
    padded = np.pad(values, ends, constant_values=padding)
    views = sliding_window_view(padded, [axis.span for axis in axes], range(2, values.ndim))  # type: ignore[call-overload]
    strides = (slice(None, None, axis.stride) for axis in axes)
    dilations = (slice(None, None, axis.dilation) for axis in axes)
    return views[(..., *strides, *dilations)]


def _conv(_: OpRun, values: Any, weights: Any, bias: Any = None, **attributes: Any) -> tuple[Any]:
    """It sums in float64, so that a row's result does not depend on its batch."""
    axes = sliding_axes(values.shape[2:], weights.shape[2:], attributes)
    groups = attributes["group"]
    windows = _windows(values.astype(float), axes, 0)
    positions = windows.shape[2 : values.ndim]
    taps_first = np.moveaxis(windows, range(2, values.ndim), range(-len(axes), 0))
    patches = taps_first.reshape(len(values), groups, weights[0].size, -1)
    sums = weights.astype(float).reshape(groups, -1, weights[0].size) @ patches
    sums = sums.reshape(len(values), len(weights), -1) + (0 if bias is None else bias[:, None])
    return (sums.reshape(len(values), -1, *positions).astype(values.dtype),)


def _max_pool(_: OpRun, values: Any, **attributes: Any) -> tuple[Any]:
    kernel = attributes["kernel_shape"]
    windows = _windows(values.astype(float), sliding_axes(values.shape[2:], kernel, attributes), -np.inf)
    taps = [windows[(..., *tap)] for tap in np.ndindex(*kernel)]
    return (np.max(taps, axis=0).astype(values.dtype),)


def _average_pool(_: OpRun, values: Any, **attributes: Any) -> tuple[Any]:
    kernel = attributes["kernel_shape"]
    axes = sliding_axes(values.shape[2:], kernel, attributes)
    taps = tuple(range(-len(axes), 0))
    counted = np.ones((1, 1, *values.shape[2:]))
    counted_axes = axes
    if attributes["count_include_pad"]:  # What `ceil_mode` adds is still not counted.
        stated = sliding_axes(values.shape[2:], kernel, {**attributes, "ceil_mode": 0})
        counted = np.pad(counted, [(0, 0), (0, 0), *(axis[-2:] for axis in stated)], constant_values=1)
        counted_axes = [
            a._replace(before=0, after=a.after - s.after) for a, s in zip(axes, stated, strict=True)
        ]
    sums = _windows(values.astype(float), axes, 0).sum(axis=taps)
    return ((sums / _windows(counted, counted_axes, 0).sum(axis=taps)).astype(values.dtype),)


SLIDING_OPERATORS = [
    type(name, (OpRun,), {"op_domain": "", "_run": function})
    for name, function in [("Conv", _conv), ("MaxPool", _max_pool), ("AveragePool", _average_pool)]
]
