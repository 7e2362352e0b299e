"""Reading VHDL, by having GHDL synthesise it to Verilog for the HDL reader.

`ghdl` runs GHDL and repairs its Verilog. `mismatches` refuses VHDL that a simulator runs differently from
the synthesised logic, and `cosimulation` compares that logic with GHDL's own simulation.
"""

import re
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from hwnn._util.progress import step
from hwnn.errors import HwnnError, at
from hwnn.verify.netlist.design import Design
from hwnn.verify.sources import Sources
from hwnn.verify.vhdl.cosimulation import Cosimulation
from hwnn.verify.vhdl.ghdl import Ghdl, repaired, require_ghdl, without_comments
from hwnn.verify.vhdl.mismatches import check_mismatches

_ENTITY = re.compile(r"\bentity\s+(\w+)\s+is\b")
_INSTANCE = re.compile(r"\bcomponent\s+(\w+)|:\s*(?:entity\s+\w+\.(\w+)|(\w+)\s+(?:generic|port)\s+map)")


def is_vhdl(path: Path) -> bool:
    """Return whether a file's suffix is that of VHDL."""
    return path.suffix.lower() in (".vhd", ".vhdl")


@step("Running GHDL")
def read_vhdl(sources: Sources, preferred_top: str | None, read: Callable[[Sources], Design]) -> Design:
    """Return the design that `read` makes of GHDL's Verilog, which is the first root of its sources.

    The top is that of `sources`, or else `preferred_top`, or else the only entity that no other uses. VHDL
    that a simulator would run differently from that Verilog raises `HwnnError`.
    """
    texts = {path: sources.contents[name].decode("latin-1") for name, path in sources.paths.items()}
    require_ghdl(next(iter(texts)))
    top = sources.top or _only_top(texts, preferred_top)
    with tempfile.TemporaryDirectory(prefix="hwnn-") as library:
        ghdl = Ghdl(Path(library), list(texts), top, sources.parameters)
        verilog = ghdl.netlist("verilog")
        declaring = [path for path in texts if top.lower() in _entities(texts[path])]
        top_file = declaring[-1] if declaring else next(iter(texts))
        used = {
            name: path for name, path in ghdl.files.items() if f"/* {name}:" in verilog or path == top_file
        }
        tree = ElementTree.fromstring(ghdl.syntax_tree(list(used)))
        check_mismatches(tree, {name: (path, texts[path]) for name, path in used.items()})
        module = re.findall(r"^module (\S+)", verilog, re.MULTILINE)[-1]
        with at(top_file):
            verilog = repaired(verilog, ghdl.netlist, tree)
        design = read(Sources(is_users=True, top=module).plus(verilog, str(top_file)))
        cosimulation = Cosimulation(ghdl, tree, top_file, texts[top_file], design)
    cosimulation.check()
    return replace(design, arrays=cosimulation.arrays, simulated=None)


def _entities(text: str) -> list[str]:
    return list(dict.fromkeys(_ENTITY.findall(without_comments(text).lower())))


def _only_top(texts: dict[Path, str], preferred: str | None) -> str:
    code = without_comments("\n".join(texts.values())).lower()
    entities = _entities(code)
    if preferred and preferred.lower() in entities:
        return preferred
    used = {name for names in _INSTANCE.findall(code) for name in names}
    tops = [name for name in entities if name not in used]
    if len(tops) != 1:
        found = f"any of {', '.join(tops[:8])} could be the top" if tops else "there is no top entity"
        raise HwnnError(f"{next(iter(texts))}: {found}; choose one with --top")
    return str(tops[0])
