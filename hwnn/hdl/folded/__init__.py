"""The folded core: arrays of multiply-accumulate neurons, time-multiplexed over the network's weights."""

from hwnn.hdl.folded.core import FoldedCore

__all__ = ["FoldedCore"]
