"""Checking a core that learns: `driver` for `hwnn.check`, and `lockstep` for one sample at a time."""

from hwnn.verify.onchip.lockstep import LockStep, Mismatch, check_learning

__all__ = ["LockStep", "Mismatch", "check_learning"]
