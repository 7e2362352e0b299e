"""Formal proofs: that parallel Verilog is equivalent to a network, and that a core keeps the stream rules.

Start at `proving`, which runs these steps and has the simulator replay any counterexample:

1. `design` reads the Verilog as a word-level graph, which `bit_blasting` unrolls into `gates`.
2. `handshakes` proves the flow control, which leaves one combinational `circuit` from a vector to its answer.
3. `reference` builds the network in the same gates, from `numbers` and `activations`.
4. `equivalence` proves the two equal, a neuron at a time: its sum by `range_analysis` and `algebraic`
   rewriting, and its activation by `sat`.

The stream rules have a prover of their own, in `streams`.
"""

from hwnn.proof.proving import Proof, prove

__all__ = ["Proof", "prove"]
