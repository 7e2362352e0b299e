"""Checking hardware against the model: stimulus, drivers, simulators and a scoreboard."""

from hwnn.verify.checker import check
from hwnn.verify.verdict import Failure, Verdict

__all__ = ["Failure", "Verdict", "check"]
