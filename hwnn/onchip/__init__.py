"""On-chip learning: training in a learning core, in a simulator or on a board.

The core runs in lock-step with the bit-exact model, and beside the same training in floating point.
"""

from hwnn.onchip.result import LearningResult
from hwnn.onchip.training import learn

__all__ = ["LearningResult", "learn"]
