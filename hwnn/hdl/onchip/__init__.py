"""The learning cores: a microprogrammed neuron that backpropagates errors, and spiking neurons with STDP."""

from hwnn.hdl.onchip.core import LearningCore
from hwnn.hdl.onchip.stdp import StdpCore

__all__ = ["LearningCore", "StdpCore"]
