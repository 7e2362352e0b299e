"""The floating-point baseline: the same training as the core's, with nothing rounded or saturated."""

from typing import Any

import numpy as np

from hwnn.model.onchip import Learner, LearningLayer
from hwnn.model.rounding import Array
from hwnn.spec import Format

# A run that diverges stays finite, so that it still has a score.
_HUGE = 1e12


class _FloatLayer(LearningLayer):
    def activate(self, sums: Array) -> Array:
        return self.layer.activation.value(sums)

    def round_slopes(self, slopes: Array) -> Array:
        return slopes


class FloatLearner(Learner):
    """A learner whose weights and answers count in their formats' steps, but need not be integers."""

    layer_type = _FloatLayer

    def _number_type(self) -> Any:
        return float

    def _codes(self, steps: Array) -> Array:
        return steps

    def _dither(self, steps: Array, field: int) -> Array:
        return steps

    def _saturate(self, codes: Array, stored: Format) -> Array:
        return np.asarray(codes.clip(-_HUGE, _HUGE, out=codes))
