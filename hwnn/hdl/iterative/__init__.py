"""Layers that take many steps per vector. Each kind describes a `Loop`, and one core runs any loop."""

from hwnn.hdl.iterative.core import IterativeCore

__all__ = ["IterativeCore"]
