"""Amaranth components made from a network, and their Verilog."""

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.core import Core, network_of
from hwnn.hdl.estimate import quick_estimate
from hwnn.hdl.parallel import ParallelCore, build_core

__all__ = ["Architecture", "Core", "ParallelCore", "build_core", "network_of", "quick_estimate"]
