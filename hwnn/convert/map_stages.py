"""The stages of a source model that work on feature maps: convolutions, pools and residual sums.

A `MapStage` is an ordinary stage that is applied at every position of a kernel, so whatever rounds or bounds
a stage serves it too. As in a network, a feature map is a flat row with its channels last.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Literal

import numpy as np

from hwnn.convert.source import SourceStage
from hwnn.spec.sliding import Axis, Geometry
from hwnn.train.arrays import Mask, Reals


@dataclass(frozen=True, eq=False)
class Gathering:
    """How a `MapStage` gets its inputs at one position, from the elements under a sliding kernel.

    Attributes
    ----------
    operation : {"patch", "max", "mean", "add"}
        A patch is all the elements, tap by tap. The others give one value per channel: the largest, the mean,
        or the sum of two feature maps times their `gains`.
    geometry : Geometry
    groups : int
        The groups of a convolution. Its weights are a full matrix, with zeros between different groups.
    padding : float or array
        What a patch holds outside the feature map, for all channels or for each. A mean has no padding.
    gains : (float, float)
    """

    operation: Literal["patch", "max", "mean", "add"]
    geometry: Geometry
    groups: int = 1
    padding: Any = 0.0
    gains: tuple[float, float] = (1.0, 1.0)

    @classmethod
    def pointwise(cls, shape: Sequence[int]) -> "Gathering":
        """Return the patch that is just the channels at each position of a feature map."""
        return cls("patch", Geometry(tuple(map(Axis, shape[:-1])), shape[-1]))

    @property
    def taps(self) -> int:
        return prod(axis.kernel for axis in self.geometry.axes)

    @property
    def positions(self) -> int:
        return prod(self.geometry.positions)

    @property
    def is_pointwise(self) -> bool:
        """Whether it gives just the channels at each position of one feature map."""
        return self.operation == "patch" and all(axis == Axis(axis.extent) for axis in self.geometry.axes)

    @property
    def pads_with_values(self) -> bool:
        """Whether any patch holds some of the `padding`."""
        return self.operation == "patch" and any(axis.is_padded for axis in self.geometry.axes)

    def connections(self, filters: int) -> Mask:
        """Return which values of a patch each filter reads, with a row per filter."""
        channels = self.geometry.channels
        channel_groups = np.tile(np.arange(channels) * self.groups // channels, self.taps)
        filter_groups = np.arange(filters) * self.groups // filters
        return np.asarray(filter_groups[:, None] == channel_groups)

    def __call__(self, *operands: Reals) -> Reals:
        """Return an array of (rows, positions, values), given the rows of each operand."""
        if self.operation == "add":
            total = sum(gain * operand for gain, operand in zip(self.gains, operands, strict=True))
            return np.reshape(total, (len(operands[0]), self.positions, -1))
        taps = self._taps(operands[0])
        if self.operation == "patch":
            values = np.concatenate(taps, axis=-1)
        else:
            values = np.max(taps, axis=0) if self.operation == "max" else np.mean(taps, axis=0)
        return np.reshape(values, (len(values), self.positions, -1))

    def backward(self, gradient: Reals, *operands: Reals) -> list[Reals]:
        """Turn a gradient with respect to the result into one with respect to each operand."""
        rows = len(gradient)
        if self.operation == "add":
            return [gain * gradient.reshape(rows, -1) for gain in self.gains]
        gradient = gradient.reshape(rows, *self.geometry.positions, -1)
        if self.operation == "patch":
            parts = np.split(gradient, self.taps, axis=-1)
        elif self.operation == "mean":
            parts = [gradient / self.taps] * self.taps
        else:
            largest = np.argmax(self._taps(operands[0]), axis=0)
            parts = [np.where(largest == tap, gradient, 0) for tap in range(self.taps)]
        padded = np.zeros((rows, *self._padded_shape))
        for index, part in zip(self._tap_indices(), parts, strict=True):
            padded[index] += part
        return [padded[self._inside].reshape(rows, -1)]

    def _taps(self, rows: Reals) -> list[Reals]:
        """For each tap, return the element that it reads at each position."""
        maps = rows.reshape(len(rows), *self.geometry.shape)
        if self._padded_shape != self.geometry.shape:
            padded = np.full((len(rows), *self._padded_shape), -np.inf if self.operation == "max" else 0.0)
            padded += self.padding
            padded[self._inside] = maps
            maps = padded
        return [maps[index] for index in self._tap_indices()]

    @property
    def _padded_shape(self) -> tuple[int, ...]:
        return *(
            axis.before + axis.extent + axis.after for axis in self.geometry.axes
        ), self.geometry.channels

    @property
    def _inside(self) -> tuple[slice, ...]:
        return slice(None), *(slice(axis.before, axis.before + axis.extent) for axis in self.geometry.axes)

    def _tap_indices(self) -> Iterator[tuple[slice, ...]]:
        axes = self.geometry.axes
        for tap in np.ndindex(*(axis.kernel for axis in axes)):
            starts = (number * axis.dilation for number, axis in zip(tap, axes, strict=True))
            along = zip(starts, axes, strict=True)
            yield slice(None), *(slice(s, s + (a.outputs - 1) * a.stride + 1, a.stride) for s, a in along)


@dataclass(frozen=True, eq=False, kw_only=True)
class MapStage(SourceStage):
    """A stage whose weights, biases and activation are applied at every position, to what it gathers there.

    Its neurons are the channels of its output. `sources` are the indices of the stages that it reads.
    """

    gathering: Gathering
    sources: tuple[int, ...]

    @property
    def kernel(self) -> SourceStage:
        """The stage at one position."""
        return SourceStage(self.weights, self.bias, self.activation)

    @property
    def positions(self) -> int:
        return self.gathering.positions

    def reads(self, index: int) -> tuple[int, ...]:
        return self.sources

    def sums(self, inputs: Any, *others: Any) -> Reals:
        gathered = self.gathering(inputs, *others)
        return self.kernel.sums(gathered.reshape(-1, gathered.shape[-1])).reshape(len(gathered), -1)

    def backward(self, gradient: Reals, *operands: Reals) -> list[Reals]:
        (gathered,) = self.kernel.backward(gradient.reshape(-1, len(self.bias)))
        return self.gathering.backward(gathered.reshape(len(gradient), self.positions, -1), *operands)
