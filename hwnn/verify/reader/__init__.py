"""The reader of users' Verilog, SystemVerilog and VHDL.

slang parses and elaborates the files as they are. This package executes the result symbolically, into the
cells that the simulator and the prover take. It refuses what a simulator and synthesis read differently.
"""

from dataclasses import replace

from hwnn._util.progress import step
from hwnn.errors import HwnnError
from hwnn.verify.netlist.design import Design, read_design
from hwnn.verify.sources import Sources

__all__ = ["read_user_design"]


@step("Reading the design")
def read_user_design(sources: Sources, preferred_top: str | None = None) -> Design:
    """The top module is that of `sources`, or else `preferred_top`, or else the only one that no other uses.

    A construct with no single meaning is an `HwnnError`, here or once an output is found to depend on it.
    """
    if not sources.is_users:
        assert preferred_top
        return replace(read_design(sources, [preferred_top]), top=preferred_top)
    from hwnn.verify.reader.reading import read  # pyslang has no wheel for Windows on ARM.
    from hwnn.verify.vhdl import is_vhdl, read_vhdl

    files = [path for path in sources.paths.values() if is_vhdl(path)]
    if not files:
        return read(sources, preferred_top)
    if len(files) < len(sources.roots):
        raise HwnnError(f"{files[0]}: VHDL and Verilog cannot be mixed; give the design in one language")
    return read_vhdl(sources, preferred_top, lambda verilog: read(verilog, None))
