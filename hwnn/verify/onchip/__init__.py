"""Checking a core that learns, with the model's `Learner` as the reference.

`driver` is the part of `hwnn.check` that sends samples: it plays whole runs in any simulator, and reads the
weights through the weight port. `lockstep` serves training, where the caller chooses each sample in turn.
"""

from hwnn.verify.onchip.lockstep import LockStep, Mismatch, check_learning

__all__ = ["LockStep", "Mismatch", "check_learning"]
