"""How every figure is styled and saved."""

import io
from collections.abc import Sequence

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart. Shapes and dashes differ as well.
COLOURS = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"
MARKERS = "o", "^", "s", "D", "v", "P"
DASHES = "-", "--", "-.", ":"
INK, GREY = "#222222", "#999999"
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def panels(
    title: str, widths: Sequence[float] = (1,), size: tuple[float, float] = (8, 4.8)
) -> tuple[Figure, list[Axes]]:
    """A figure of `size` inches, and a row of panels with these relative `widths`."""
    figure = Figure(figsize=size, dpi=130, layout="constrained")
    figure.suptitle(title, fontweight="bold", wrap=True)
    row = list(figure.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0])
    for axes in row:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, row


def render(figure: Figure, kind: str = "png") -> bytes:
    """The figure as a png, svg or pdf file, which is the same on every run."""
    file = io.BytesIO()
    with rc_context({"svg.hashsalt": "hwnn"}):
        figure.savefig(file, format=kind, metadata=_UNDATED.get(kind))
    return file.getvalue()


def legend_below(figure: Figure, columns: int = 4) -> None:
    """One legend for all panels, where it hides nothing."""
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False)
