"""Training in simulated hardware, in lock-step with the model and beside a run in floating point."""

from hwnn.onchip.result import LearningResult
from hwnn.onchip.training import learn

__all__ = ["LearningResult", "learn"]
