"""Getting a core onto an FPGA."""

from hwnn.fpga.synthesis import Measurement, Synthesis, measure, synthesise

__all__ = ["Measurement", "Synthesis", "measure", "synthesise"]
