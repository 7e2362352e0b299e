"""Interval arithmetic on a model's stages."""

from typing import NamedTuple

import numpy as np

from hwnn.convert.stages import Reals, Stage
from hwnn.errors import HwnnError

_LARGEST = float(np.finfo(np.float32).max)
_EVEN_SAMPLES = 65
# Activations bend near 0, so they are sampled there too, however wide the range is.
_BENDS = np.linspace(-4, 4, 33)


class Interval(NamedTuple):
    """The lowest and highest value of each element."""

    low: Reals
    high: Reals

    @property
    def width(self) -> Reals:
        return self.high - self.low


def output_range(stage: Stage, sums: Interval) -> Interval:
    """The range of a stage's outputs. The activation is sampled, as it need not be monotonic."""
    if stage.activation is None:
        return sums
    values = stage.activation(sample_points(sums))
    if not (np.abs(values) < _LARGEST).all():
        raise HwnnError("the model overflows within the input range; check --input-scale and --input-range")
    return Interval(values.min(axis=0), values.max(axis=0))


def propagate(stage: Stage, inputs: Interval) -> Interval:
    """The range of a stage's sums, by interval arithmetic."""
    middle = stage.sums((inputs.low + inputs.high) / 2)
    radius = Stage(np.abs(stage.weights), np.zeros(1)).sums(inputs.width / 2)
    return Interval(middle - radius, middle + radius)


def sample_points(sums: Interval) -> Reals:
    """Points that cover each range, rising along a new first axis."""
    bends = np.moveaxis(np.clip(_BENDS, sums.low[..., None], sums.high[..., None]), -1, 0)
    return np.sort(np.concatenate([np.linspace(sums.low, sums.high, _EVEN_SAMPLES), bends]), axis=0)
