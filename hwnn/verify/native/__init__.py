"""A cycle simulator for synthesisable Verilog with one clock, made of Yosys and LLVM.

`read_design` parses, `Program` compiles, and each `Simulation` holds the state of all its lanes.
"""

from hwnn.verify.limbs import Limbs, from_limbs, to_limbs
from hwnn.verify.native.simulation import Program, Simulation
from hwnn.verify.native.toggles import Toggles
from hwnn.verify.netlist.design import Design, read_design

__all__ = ["Design", "Limbs", "Program", "Simulation", "Toggles", "from_limbs", "read_design", "to_limbs"]
