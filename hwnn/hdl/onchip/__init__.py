"""The learning core: a folded array that also sends errors back and updates its own weights."""

from hwnn.hdl.onchip.core import LearningCore

__all__ = ["LearningCore"]
