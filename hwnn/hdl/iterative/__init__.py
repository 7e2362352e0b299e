"""Layers that take many steps over one vector. Each describes a `Loop`, and one core runs them all."""

from hwnn.hdl.iterative.core import IterativeCore

__all__ = ["IterativeCore"]
