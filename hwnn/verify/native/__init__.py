"""A cycle-based, two-state simulator for synthesisable designs with one clock, JIT-compiled by LLVM.

`read_design` parses Verilog, `Program` compiles it, and a `Simulation` runs it. One simulation holds several
independent copies of the design, its *lanes*, which run together in the elements of SIMD registers.

Compiling takes these steps, none of which changes a value that the design defines:

1. `lowering` turns the flat netlist into a `graph` of operations on machine words. It takes combinational
   cells from `cells` and `arithmetic`, and registers and memories from `state`. For a user's design,
   `unknowns` first finds the nets that are always x.
2. `schedule` orders the graph and drops the bits that nothing demands, and `sums` folds its adder trees.
3. `codegen` lays out the state in memory, and has `llvm` write the instructions for each node.
4. `jit` joins those into an LLVM module, and compiles it to machine code.

Start at `simulation`, which drives these steps and runs the result. `toggles` measures toggle coverage.
Values are passed as *limbs*: 32-bit pieces, least significant first.
"""

from hwnn.verify.native.simulation import Program, Simulation
from hwnn.verify.native.toggles import Toggles
from hwnn.verify.netlist.design import Design, read_design
from hwnn.verify.packing import Limbs, from_limbs, to_limbs

__all__ = ["Design", "Limbs", "Program", "Simulation", "Toggles", "from_limbs", "read_design", "to_limbs"]
