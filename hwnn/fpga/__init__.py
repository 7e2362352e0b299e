"""Getting a core onto an FPGA."""

from hwnn.fpga.folder import Export, export
from hwnn.fpga.measurement import Measurement, measure
from hwnn.fpga.synthesis import Synthesis, synthesise

__all__ = ["Export", "Measurement", "Synthesis", "export", "measure", "synthesise"]
