"""Pictures, and the HTML report.

`plots` has the matplotlib plots that reports, demos and labs share, `diagrams` draws block and timing
diagrams, and `page` is `hwnn report`. Importing this takes half a second for matplotlib, but no display.
"""

from hwnn.report.plots import (
    COLOURS,
    GREY,
    INK,
    bars,
    boundaries,
    centres,
    confusion,
    curves,
    cut,
    legend_below,
    level,
    panels,
    percent,
    points,
    raster,
    regions,
    render,
    tiles,
)

__all__ = [
    "COLOURS",
    "GREY",
    "INK",
    "bars",
    "boundaries",
    "centres",
    "confusion",
    "curves",
    "cut",
    "legend_below",
    "level",
    "panels",
    "percent",
    "points",
    "raster",
    "regions",
    "render",
    "tiles",
]
