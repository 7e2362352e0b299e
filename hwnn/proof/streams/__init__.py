"""Model checking of the stream rules on a core's Verilog, from any power-up state and under any stalls.

Start at `rules`. `graph` divides the netlist into datapath and control. `control` turns the control, and a
monitor at the ports, into a state machine, whose reachable states `bdd` finds. `taint` then follows data
through the datapath, to show that no answer holds another sample's.
"""

from hwnn.proof.streams.rules import Rule, StreamProof, prove_streams

__all__ = ["Rule", "StreamProof", "prove_streams"]
