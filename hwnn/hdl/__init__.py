"""Amaranth components made from a network, and their Verilog."""

from hwnn.hdl import weightless as weightless  # It registers its layers.
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.capacity import size_warning
from hwnn.hdl.core import Core, network_of
from hwnn.hdl.families import Resources
from hwnn.hdl.parallel import ParallelCore
from hwnn.hdl.selection import build_core, quick_estimate

__all__ = [
    "Architecture",
    "Core",
    "ParallelCore",
    "Resources",
    "build_core",
    "network_of",
    "quick_estimate",
    "size_warning",
]
