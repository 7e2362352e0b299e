"""Checking hardware against the model: stimuli, simulators, and the judge of what they record."""

from hwnn.verify.checker import check
from hwnn.verify.verdict import Failure, Verdict

__all__ = ["Failure", "Verdict", "check"]
