"""Model checking of the stream rules on a core's Verilog, from any power-up state and under any stalls."""

from hwnn.proof.streams.rules import Rule, StreamProof, prove_streams

__all__ = ["Rule", "StreamProof", "prove_streams"]
