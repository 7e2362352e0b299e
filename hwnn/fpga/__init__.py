"""Getting a core onto an FPGA: synthesis, place and route, board builds and the host link.

`synthesis` measures a design. It takes a part from `devices`, maps the design with Yosys (`netlist`), routes
it with `nextpnr`, and reads its `timing`. `boards` goes on to a bitstream, and simulates the mapped cells
with `gate_level`. `link` is how a computer talks to the programmed board.
"""

from hwnn.fpga.synthesis import Measurement, Synthesis, measure, synthesise

__all__ = ["Measurement", "Synthesis", "measure", "synthesise"]
