"""On-chip learning: training in a learning core, in a simulator or on a board.

`task` turns a table into the core's samples and its starting network, as `spikes` does for STDP, and
`training` feeds them to the core. That runs in lock-step with the bit-exact model, and beside the same
training in floating point. `result` reports the scores. The cores are in `hwnn.hdl.onchip`, and their models
in `hwnn.model.onchip` and `hwnn.model.stdp`.
"""

from hwnn.onchip.result import LearningResult
from hwnn.onchip.training import learn

__all__ = ["LearningResult", "learn"]
