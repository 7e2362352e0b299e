"""Getting a core onto an FPGA: synthesis, place and route, board builds and the host link."""

from hwnn.fpga.synthesis import Measurement, Synthesis, measure, synthesise

__all__ = ["Measurement", "Synthesis", "measure", "synthesise"]
