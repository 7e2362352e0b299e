"""The folded core: arrays of multiply-accumulate neurons, time-multiplexed over the network's weights."""

from hwnn.hdl.folded import scaling as scaling  # It registers its layer.
from hwnn.hdl.folded.core import FoldedCore

__all__ = ["FoldedCore"]
