"""The same training with nothing rounded and nothing saturated, to measure fixed point against."""

from typing import Any

import numpy as np

from hwnn.model.onchip import Learner, LearningLayer
from hwnn.model.rounding import Array
from hwnn.spec import Format, Linear, Relu, Sigmoid, Tanh

# A run that diverges stays finite, so that it still has a score.
_HUGE = 1e12


class _FloatLayer(LearningLayer):
    def activate(self, sums: Array) -> Array:
        match activation := self.layer.activation:
            case Sigmoid() | Tanh():
                height = 0.5 + 0.5 * np.tanh(sums * (float(activation.rate) / 2))
                return np.asarray(activation.floor + (1 - activation.floor) * height)
            case Relu(leak=0):
                return np.maximum(sums, 0)
            case Linear(slope=1, intercept=0):
                return sums
        return super().activate(sums)

    def round_slopes(self, slopes: Array) -> Array:
        return slopes


class FloatLearner(Learner):
    """Its weights and answers count in their formats' steps, but need not be whole numbers of them."""

    layer_type = _FloatLayer

    def _number_type(self) -> Any:
        return float

    def _codes(self, steps: Array) -> Array:
        return steps

    def _dither(self, steps: Array, field: int) -> Array:
        return steps

    def _saturate(self, codes: Array, stored: Format) -> Array:
        return np.asarray(codes.clip(-_HUGE, _HUGE, out=codes))
