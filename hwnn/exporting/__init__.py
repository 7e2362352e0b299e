"""Exporting a core: its Verilog, a self-checking testbench, memory images and a README."""

from hwnn.exporting.folder import Export, export

__all__ = ["Export", "export"]
