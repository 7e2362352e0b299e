"""Exporting a core: its Verilog, a self-checking testbench, memory images and a README.

Start at `folder.export`, which writes the files that `testbench`, `memory_images` and `readme` make.
"""

from hwnn.exporting.folder import Export, export

__all__ = ["Export", "export"]
