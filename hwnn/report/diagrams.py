"""Block and timing diagrams. They are apart from the plots so that those need not load schemdraw."""

import re
from typing import Any

import schemdraw
from schemdraw.logic import TimingDiagram

from hwnn.report.plots import INK


def drawing() -> schemdraw.Drawing:
    """An empty SVG sheet in hwnn's style."""
    return schemdraw.Drawing(canvas="svg", show=False, fontsize=10, lw=1.2, color=INK)


def timing_diagram(wavejson: dict[str, Any]) -> bytes:
    """The SVG of a diagram in WaveDrom's WaveJSON, which is the same on every run."""
    sheet = drawing()
    sheet.add(TimingDiagram(wavejson, fontsize=10, datafontsize=8.5, namecolor=INK, risetime=0.08, ygap=0.2))
    # schemdraw numbers clip paths through the life of the process, so a second report would differ.
    numbers: dict[bytes, int] = {}
    return re.sub(
        rb'(?<=["#])clip\d+',
        lambda name: b"clip%d" % numbers.setdefault(name[0], len(numbers)),
        sheet.get_imagedata("svg"),
    )
