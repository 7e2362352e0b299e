"""Proofs that parallel Verilog computes a network, and that any core keeps the stream rules."""

from hwnn.proof.proving import Proof, prove

__all__ = ["Proof", "prove"]
