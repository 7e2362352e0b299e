"""A learning core's Verilog in lock-step with the model."""

from hwnn.verify.onchip.checking import check_learning
from hwnn.verify.onchip.lockstep import LockStep
from hwnn.verify.onchip.testbench import Mismatch

__all__ = ["LockStep", "Mismatch", "check_learning"]
