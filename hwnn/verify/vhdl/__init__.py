"""VHDL as Verilog, through GHDL's synthesis."""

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
from hwnn.verify.vhdl.mismatches import check_one_meaning

_ENTITY = re.compile(r"\bentity\s+(\w+)\s+is\b")
_INSTANCE = re.compile(r"\bcomponent\s+(\w+)|:\s*(?:entity\s+\w+\.(\w+)|(\w+)\s+(?:generic|port)\s+map)")


def is_vhdl(path: Path) -> bool:
    return path.suffix.lower() in (".vhd", ".vhdl")


@step("Running GHDL")
def read_vhdl(sources: Sources, preferred_top: str | None, read: Callable[[Sources], Design]) -> Design:
    """The design that `read` makes of GHDL's Verilog, which is the first root of its sources.

    The top is that of `sources`, `preferred_top`, or the only entity unused.
    VHDL that a simulator would run differently from that Verilog is an error.
    """
    texts = {path: sources.contents[name].decode("latin-1") for name, path in sources.paths.items()}
    require_ghdl(next(iter(texts)))
    top = sources.top or _only_top(texts, preferred_top)
    with tempfile.TemporaryDirectory(prefix="hwnn-") as library:
        ghdl = Ghdl(Path(library), list(texts), top, sources.parameters)
        verilog = ghdl.netlist("verilog")
        homes = [path for path in texts if top.lower() in _entities(texts[path])]
        home = homes[-1] if homes else next(iter(texts))
        used = {name: path for name, path in ghdl.files.items() if f"/* {name}:" in verilog or path == home}
        tree = ElementTree.fromstring(ghdl.syntax_tree(list(used)))
        check_one_meaning(tree, {name: (path, texts[path]) for name, path in used.items()})
        module = re.findall(r"^module (\S+)", verilog, re.MULTILINE)[-1]
        with at(home):
            verilog = repaired(verilog, ghdl.netlist, tree)
        design = read(Sources(is_users=True, top=module).plus(verilog, str(home)))
        cosimulation = Cosimulation(ghdl, tree, home, texts[home], design)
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
