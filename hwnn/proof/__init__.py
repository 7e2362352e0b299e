"""Formal proofs: that parallel Verilog is equivalent to a network, and that a core keeps the stream rules."""

from hwnn.proof.proving import Proof, prove

__all__ = ["Proof", "prove"]
