"""The learning core: a microprogrammed neuron that also backpropagates errors and updates its own weights."""

from hwnn.hdl.onchip.core import LearningCore

__all__ = ["LearningCore"]
