"""Reuse of work between overlapping windows, as in streaming inference.

A layer that slides along time without padding gives the same output wherever the same samples lie in a
window. So the first such layers after a window need to run only on the newest samples. A second window then
keeps their outputs for the layers that follow. Those would be stale if their weights changed, so they cannot.
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from hwnn.hdl.compiler.network import constant_outputs
from hwnn.hdl.parts import CorePart
from hwnn.spec import Network, Window
from hwnn.spec.convolution import Filters
from hwnn.spec.pooling import Pool
from hwnn.spec.sliding import Axis

# Reuse takes another core, so it must leave no more than this share of the multiplications.
_MAX_WORK_SHARE = 0.7
# The shortest first window is chosen of those that take up to so many times the least work.
_TOLERANCE = 1.1
# The outputs of one block wait in a register, so a block of several rows has at most so many.
_MAX_BLOCK_OUTPUTS = 64


class Overlap(NamedTuple):
    """A window and the layers after it, as two windows and two parts.

    Attributes
    ----------
    samples : Window
        The window of samples for one block of new rows.
    sliding : CorePart
        The layers that compute a block.
    kept : Window
        The window of their output elements that `rest` takes.
    rest : CorePart
    """

    samples: Window
    sliding: CorePart
    kept: Window
    rest: CorePart

    @property
    def multiplications(self) -> int:
        return self.sliding.multiplications + self.rest.multiplications

    def first_row(self) -> list[int]:
        """The codes of a row of `kept` from before the first sample: the outputs for zeros."""
        network = self.sliding.network
        return constant_outputs(network, [0] * network.inputs)[: network.tensors[-1].shape[-1]]


def find_overlap(network: Network, segment: range) -> Overlap | None:
    """Return the best way to reuse work in the `segment` that follows a window, if any saves enough."""
    window = network.layers[segment.start - 1]
    if not segment.start or not isinstance(window, Window) or len(network.tensors[segment.start].shape) != 2:
        return None
    options = list(_overlaps(network, window, segment))
    least = min((option.multiplications for option in options), default=0)
    if not 0 < least <= _MAX_WORK_SHARE * CorePart.of(network, segment).multiplications:
        return None
    near_least = (option for option in options if option.multiplications <= _TOLERANCE * least)
    return min(near_least, key=lambda option: option.kept.size + option.sliding.network.inputs)


def _overlaps(network: Network, window: Window, segment: range) -> Iterator[Overlap]:
    """Each cut after a sliding layer, with each size of block."""
    channels = network.tensors[segment.start].shape[-1]
    stride = 1
    for index in segment[:-1]:
        axis = _time_axis(network, index)
        if axis is None or window.hop % (stride * axis.stride):
            return
        stride *= axis.stride
        tensor = network.tensors[index + 1]
        rest = range(index + 1, segment.stop)
        is_cut = all(min(network.sources[later]) >= rest.start for later in rest)
        new_rows = window.hop // stride
        if not is_cut or len(set(tensor.formats)) > 1 or new_rows >= axis.outputs:
            continue
        layers = range(segment.start, rest.start)
        row_size = prod(tensor.shape[1:])
        for block in range(1, max(_MAX_BLOCK_OUTPUTS // row_size, 1) + 1):
            if new_rows % block:
                continue
            size = window.size - (axis.outputs - block) * stride
            formats = network.tensors[segment.start].format_names
            own = network.layers[layers.start : layers.stop]
            shortened = Network(network.name, size * channels, formats, own, input_shape=(size, channels))
            count = network.vector_counts[segment.start] * new_rows // block
            yield Overlap(
                Window(size, block * stride),
                CorePart(shortened, layers, count, channels, is_fixed=True),
                Window(tensor.size, new_rows * row_size),
                CorePart.of(network, rest, 1),
            )


def _time_axis(network: Network, index: int) -> Axis | None:
    """How layer `index` slides along time, if it takes the layer before and does the same at every place."""
    layer = network.layers[index]
    if layer.inputs or not isinstance(layer, Filters | Pool):
        return None
    operand = network.tensors[index]
    axes = layer.geometry(operand.shape).axes
    is_global = isinstance(layer, Pool) and layer.size == "global"
    is_signal = len(axes) == 1 and len(operand.shape) == 2
    return axes[0] if is_signal and not (is_global or axes[0].is_padded) else None
