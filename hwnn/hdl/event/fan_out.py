"""Where an event goes: which rows of weights it reads, and which rows of sums they are added to.

A row holds several *lanes*, for neighbouring channels at one position. Along each axis of its address, an
event reaches evenly spaced rows, so nested counters can visit them all.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.hdl.event.grouping import Group
from hwnn.hdl.event.streams import value_range
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.spec import AveragePool, Dense, Events, Neurons
from hwnn.spec.convolution import Filters
from hwnn.spec.sliding import Axis, Geometry

# The most channels that share a flag of activity, unless a row has more.
_BLOCK_CHANNELS = 16
# Fewer neurons than this, or a shorter period, leave too little to skip.
_MIN_SKIPPED_NEURONS = 64
_MIN_SKIPPED_STEPS = 8


class Reach(NamedTuple):
    """The `count` of rows that an index reaches, and what it adds to the first of `weights` and `sums`."""

    count: int  # type: ignore[assignment]
    weights: int
    sums: int


class AxisFanOut(NamedTuple):
    """The `reaches` of each index along an axis, and the steps from one of its rows to the next."""

    reaches: list[Reach]
    weight_step: int
    sum_step: int


@dataclass(frozen=True)
class Connectivity:
    """The synapses of `group`, whatever the lanes. Where it has none, each weight is 1."""

    group: Group

    @cached_property
    def layer(self) -> Neurons | None:
        layer = self.group.synapses.layer if self.group.synapses else None
        return layer if isinstance(layer, Neurons) else None

    @cached_property
    def events(self) -> Events:
        return Events(self.group.first.operand)

    @cached_property
    def geometry(self) -> Geometry | None:
        """How filters slide over the pooled input, or None if the synapses are dense."""
        shape = self.group.pooled.shape
        if isinstance(self.layer, Dense):
            return None
        if isinstance(self.layer, Filters):
            return self.layer.geometry(shape)
        return Geometry(tuple(map(Axis, shape[:-1])), shape[-1])

    @cached_property
    def codes(self) -> NDArray[np.int64]:
        """The weights, with a row per channel of the output."""
        return self.layer.weight_codes if self.layer else np.ones((self.group.pooled.shape[-1], 1), np.int64)

    @property
    def channels(self) -> int:
        return len(self.codes)

    @property
    def positions(self) -> tuple[int, ...]:
        return self.geometry.positions if self.geometry else ()

    @property
    def neurons(self) -> int:
        return math.prod(self.positions) * self.channels

    @property
    def groups(self) -> int:
        """The groups into which the channels of the input, and of the output, are divided."""
        if isinstance(self.layer, Filters):
            return self.layer.group_count
        return 1 if self.layer else self.channels

    @property
    def skips_neurons(self) -> bool:
        """Whether to flag the neurons that are not at rest, and update only those."""
        is_large = self.neurons >= _MIN_SKIPPED_NEURONS and self.channels > 1
        return is_large and (self.group.period or math.inf) >= _MIN_SKIPPED_STEPS

    def lane_options(self, most: int) -> list[int]:
        """The powers of two up to `most` for which no row spans two groups."""
        powers = [1 << bits for bits in range(most.bit_length()) if 1 << bits < 2 * self.channels]
        return [lanes for lanes in powers if self.groups == 1 or self.channels // self.groups % lanes == 0]

    @cached_property
    def pooled_indices(self) -> list[list[int | None]]:
        """For each axis of the input, where each index is after the pools, or None if they drop it."""
        indices: list[list[int | None]] = [list(range(extent)) for extent in self.events.tensor.shape]
        for site in self.group.pools:
            assert isinstance(site.layer, AveragePool)
            for number, axis in enumerate(site.layer.geometry(site.operand.shape).axes):
                kept = axis.outputs * axis.kernel
                indices[number] = [
                    None if index is None or index >= kept else index // axis.kernel
                    for index in indices[number]
                ]
        return indices

    def weight_range(self, *, loadable: bool) -> ValueRange:
        """The range of a weight: that of its format if other weights can be loaded."""
        if not self.layer:
            return ValueRange(0, 1)
        if loadable:
            return ValueRange.of([self.layer.weight_q])
        return ValueRange.holding([self.codes.min(), self.codes.max()], self.layer.weight_q.fraction_bits)

    def sum_bounds(self, *, loadable: bool) -> tuple[list[int], list[int], int]:
        """Each channel's lowest and highest sum of one step, with no bias, and their fraction bits."""
        values = value_range(self.events)
        weights = self.weight_range(loadable=loadable)
        pooled = math.prod(
            site.layer.window_size(site.operand.shape)
            for site in self.group.pools
            if isinstance(site.layer, AveragePool)
        )
        fraction_bits = values.fraction_bits + weights.fraction_bits + pooled.bit_length() - 1
        if loadable:
            total = weights.times(values, pooled * self.codes.shape[1])
            return [total.low] * self.channels, [total.high] * self.channels, fraction_bits
        positive = np.maximum(self.codes, 0).sum(axis=1).astype(object) * pooled
        negative = np.minimum(self.codes, 0).sum(axis=1).astype(object) * pooled
        lows = positive * values.low + negative * values.high
        highs = positive * values.high + negative * values.low
        return lows.tolist(), highs.tolist(), fraction_bits


@dataclass(frozen=True)
class FanOut:
    """The layout of `wiring` in rows of so many `lanes`.

    A *slot* numbers a neuron in its memories. Slots go by position and then by channel, and each position
    has a whole number of *blocks*, which are skipped or updated as one.
    """

    wiring: Connectivity
    lanes: int

    @cached_property
    def block_size(self) -> int:
        if not self.wiring.skips_neurons:
            return self.lanes
        return max(self.lanes, min(_BLOCK_CHANNELS, 1 << (self.wiring.channels - 1).bit_length()))

    @property
    def blocks_per_position(self) -> int:
        return math.ceil(self.wiring.channels / self.block_size)

    @property
    def blocks(self) -> int:
        return math.prod(self.wiring.positions) * self.blocks_per_position

    @property
    def slots(self) -> int:
        return self.blocks * self.block_size

    @property
    def sum_rows(self) -> int:
        return self.slots // self.lanes

    @property
    def channel_rows(self) -> int:
        """The rows that the channels of one position fill."""
        return math.ceil(self.wiring.channels / self.lanes)

    @property
    def weight_rows(self) -> int:
        return self.channel_rows * len(self.wiring.codes[0])

    def weight_codes(self) -> NDArray[np.int64]:
        """The weights by row and lane. The rows go by the channels of the output, and then by input."""
        codes = self.wiring.codes
        padded = np.pad(codes, ((0, -len(codes) % self.lanes), (0, 0)))
        return padded.reshape(self.channel_rows, self.lanes, -1).transpose(0, 2, 1).reshape(-1, self.lanes)

    def by_slot(self, values: NDArray[np.int64]) -> NDArray[np.int64]:
        """An element per neuron as an element per slot."""
        by_position = values.reshape(-1, self.wiring.channels)
        return np.pad(by_position, ((0, 0), (0, -self.wiring.channels % self.block_size))).ravel()

    @cached_property
    def axes(self) -> list[AxisFanOut]:
        """The fan-out along each axis of an address, and of one channel if the input has no axis for that."""
        unpooled: Iterator[AxisFanOut] = (
            self._dense_axes() if self.wiring.geometry is None else self._sliding_axes(self.wiring.geometry)
        )
        all_indices: list[Sequence[int | None]] = [*self.wiring.pooled_indices, [0]]
        return [
            axis._replace(
                reaches=[Reach(0, 0, 0) if index is None else axis.reaches[index] for index in indices]
            )
            for axis, indices in zip(unpooled, all_indices, strict=False)
        ]

    def _dense_axes(self) -> Iterator[AxisFanOut]:
        shape = self.wiring.group.pooled.shape
        for number, extent in enumerate(shape):
            count = self.channel_rows if number == len(shape) - 1 else 1
            stride = math.prod(shape[number + 1 :])
            yield AxisFanOut(
                [Reach(count, index * stride, 0) for index in range(extent)], math.prod(shape), 1
            )

    def _sliding_axes(self, geometry: Geometry) -> Iterator[AxisFanOut]:
        columns = self.wiring.codes.shape[1]
        tap_rows = columns
        position_rows = self.sum_rows
        for axis in geometry.axes:
            tap_rows //= axis.kernel
            position_rows //= axis.outputs
            common = math.gcd(axis.stride, axis.dilation)
            reaches = [_reach(axis, index, tap_rows, position_rows) for index in range(axis.extent)]
            yield AxisFanOut(
                reaches, axis.stride // common * tap_rows, -axis.dilation // common * position_rows
            )
        rows = self.channel_rows // self.wiring.groups
        places = (divmod(channel, tap_rows) for channel in range(geometry.channels))
        yield AxisFanOut(
            [Reach(rows, group * rows * columns + index, group * rows) for group, index in places], columns, 1
        )

    @cached_property
    def most_rows(self) -> int:
        """The most rows that an event reaches."""
        return math.prod(max(reach.count for reach in axis.reaches) for axis in self.axes)

    @cached_property
    def mean_rows(self) -> float:
        return math.prod(float(np.mean([reach.count for reach in axis.reaches])) for axis in self.axes)


def _reach(axis: Axis, index: int, tap_rows: int, position_rows: int) -> Reach:
    """The reach of an input at `index`, from the first tap of the kernel that ever reads it."""
    pairs = []
    for tap in range(axis.kernel):
        position, remainder = divmod(index + axis.before - tap * axis.dilation, axis.stride)
        if not remainder and 0 <= position < axis.outputs:
            pairs.append((tap * tap_rows, position * position_rows))
    return Reach(len(pairs), *pairs[0]) if pairs else Reach(0, 0, 0)
