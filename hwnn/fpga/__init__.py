"""Getting a core onto an FPGA."""

from hwnn.fpga.folder import Export, export

__all__ = ["Export", "export"]
