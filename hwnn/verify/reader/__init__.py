"""The HDL reader, which turns a user's Verilog, SystemVerilog or VHDL into a netlist of word-level cells.

slang parses and elaborates the files as they are, and this package executes the result symbolically. VHDL
is first turned into Verilog by `hwnn.verify.vhdl`.

A design must not pass a check if a simulator and synthesis would read it differently. So a construct with
such a simulation-synthesis mismatch, or one that cannot be synthesised, raises `Unsupported`, and the
values that it assigns become a *refusal*: a cell that is an error only if an output depends on it. Code
that only checks or prints may therefore use any part of the language.

From the top down:

- `reading` reads the design once per tool that could see it differently, and `races` checks the result.
- `compilation` runs slang, and `slang_faults` guards against its known faults.
- `hierarchy` builds each module, and `processes` each of its blocks and continuous assignments.
- `statements`, `expressions`, `operators` and `selects` do the symbolic execution, on a state from `states`.
- `variables` is the symbol table, `cells` builds the cells, and `queries` and `constants` read slang's tree.

Afterwards, `four_states` can add X-propagation to the netlist.
"""

from dataclasses import replace

from hwnn._util.progress import step
from hwnn.errors import HwnnError
from hwnn.verify.netlist.design import Design, read_design
from hwnn.verify.sources import Sources

__all__ = ["read_user_design"]


@step("Reading the design")
def read_user_design(sources: Sources, preferred_top: str | None = None) -> Design:
    """Read a user's Verilog, SystemVerilog or VHDL, for the native simulator or a prover.

    Parameters
    ----------
    sources : Sources
        The files, from `Sources.of_files`. Any other sources are hwnn's own, and go to `read_design`.
    preferred_top : str, optional
        The top module, unless `sources` names one. If there is no such module, the top is the only one
        that no other instantiates.

    Returns
    -------
    Design
        Its `top` is the name of the top module.

    Raises
    ------
    HwnnError
        If the files are not valid, or if a simulator and synthesis would read them differently. Most such
        mismatches are raised later, by `Program`, and only if an output depends on them.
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
