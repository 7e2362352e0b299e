"""On-chip learning: training in a learning core, in a simulator or on a board.

`task` turns a table into the core's samples and its starting network, and `training` feeds them to the core.
That runs in lock-step with the bit-exact model, and beside the same training in floating point. `result`
reports the scores. The core is in `hwnn.hdl.onchip`, and its model in `hwnn.model.onchip`.
"""

from hwnn.onchip.result import LearningResult
from hwnn.onchip.training import learn

__all__ = ["LearningResult", "learn"]
