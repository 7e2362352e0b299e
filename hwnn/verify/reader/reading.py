"""Reading a design as synthesis sees it, and again for each tool that could see it otherwise."""

import sys
import threading
from concurrent.futures import Future
from dataclasses import replace

from hwnn.collector import collecting_seldom
from hwnn.errors import HwnnError
from hwnn.verify.native.design import Design
from hwnn.verify.native.models import with_models
from hwnn.verify.reader.compilation import Compilation, Tool
from hwnn.verify.reader.hierarchy import Hierarchy
from hwnn.verify.reader.races import check_races
from hwnn.verify.reader.slang_faults import check_slang_faults
from hwnn.verify.reader.visibility import (
    ICARUS,
    SIMULATOR,
    SYNTHESIS,
    check_same_logic,
    other_tools,
    texts_of,
)
from hwnn.verify.sources import Sources

# slang recurses once per term of a sum, and this package a few times per level of nesting.
_STACK_BYTES = 250 * 2**20
_RECURSION_LIMIT = 20_000


def read(sources: Sources, preferred_top: str | None) -> Design:
    """The work is done on a thread with a large stack, which Ctrl-C need not wait for."""
    result: Future[Design] = Future()

    def work() -> None:
        try:
            result.set_result(_read_for_all_tools(with_models(sources), preferred_top))
        except BaseException as error:
            result.set_exception(error)

    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
    usual_size = threading.stack_size(_STACK_BYTES)
    try:
        threading.Thread(target=work, daemon=True).start()
    finally:
        threading.stack_size(usual_size)
    with collecting_seldom():
        return result.result()


def _read_for_all_tools(sources: Sources, preferred_top: str | None) -> Design:
    built, texts = _read_for(SYNTHESIS, sources, preferred_top)
    sources = replace(sources, top=built.top)
    contents = dict(built.sources.contents)
    views = {SYNTHESIS: built}
    while unread := [each for each in other_tools(texts) if each[0] not in views]:
        tool, places = unread[0]
        seen, seen_texts = _read_for(tool, sources, None)
        check_same_logic(built, seen, tool, places)
        views[tool] = seen
        texts |= seen_texts
        contents |= seen.sources.contents
    simulated = views.get(ICARUS) or views.get(SIMULATOR) or built
    return replace(built, sources=replace(built.sources, contents=contents), simulated=simulated)


def _read_for(tool: Tool, sources: Sources, preferred_top: str | None) -> tuple[Design, dict[str, bytes]]:
    """The design, and the text of each source file that was read for it."""
    compilation = Compilation(sources, tool, preferred_top)
    try:
        check_slang_faults(compilation)
        hierarchy = Hierarchy(compilation)
    except RecursionError:
        raise HwnnError(
            f"{compilation.place(compilation.top.location)}the design nests too deep; flatten it"
        ) from None
    design = Design(
        hierarchy.modules,
        compilation.sources,
        {},
        compilation.top.name,
        hierarchy.arrays,
        tuple(compilation.undefined),
    )
    check_races(design)
    return design, texts_of(compilation)
