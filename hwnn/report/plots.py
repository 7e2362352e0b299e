"""Matplotlib plots in one style, for reports, demos and labs.

`panels` makes a figure and `render` saves it. The other functions each draw on the axes that they are given:
curves, bars, rasters and images; networks of two inputs, in the plane of their raw data; and graph cuts.
"""

import io
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.colors import PowerNorm, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

from hwnn.model import predict
from hwnn.spec import Network, Neurons

# Okabe and Ito's colours, which colour-blind readers can tell apart. Shapes and dashes differ as well.
COLOURS = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"
MARKERS = "o", "^", "s", "D", "v", "P"
DASHES = "-", "--", "-.", ":"
INK = "#222222"
GREY = "#999999"
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_MAX_MARKED_POINTS = 20
# The side of a map of decision regions.
_PIXELS = 300
# About the height of a raster's axes.
_RASTER_POINTS = 120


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


def curves(axes: Axes, x: ArrayLike, lines: Mapping[str, ArrayLike]) -> None:
    """A named line for each of `lines`. If there are few points, they are marked."""
    markers = MARKERS if np.size(x) <= _MAX_MARKED_POINTS else ("",)
    styles = zip(cycle(COLOURS), cycle(DASHES), cycle(markers))
    for (label, y), (colour, dashes, marker) in zip(lines.items(), styles, strict=False):
        axes.plot(x, y, color=colour, linestyle=dashes, marker=marker, linewidth=2, label=label)
    axes.grid(alpha=0.3)


def raster(axes: Axes, spikes: NDArray[Any]) -> None:
    """A mark for each non-zero value of `spikes`, which has a row per step and a column per neuron."""
    steps, neurons = spikes.shape
    height = np.clip(_RASTER_POINTS / neurons, 1.2, 10)
    for is_shown, colour in (spikes > 0, COLOURS[0]), (spikes < 0, COLOURS[1]):
        width = np.clip(_RASTER_POINTS / 2 / steps, 0.7, 12)
        style: dict[str, Any] = {"marker": "|", "linewidths": width, "rasterized": True}
        times, owners = np.nonzero(is_shown)
        axes.scatter(times, owners, s=height**2, color=colour, **style)
    axes.set(xlabel="Step", ylabel="Neuron", xlim=(-0.5, steps - 0.5), ylim=(neurons - 0.5, -0.5))
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))


def level(axes: Axes, y: float, label: str) -> None:
    """A horizontal reference line."""
    axes.axhline(y, color=COLOURS[1], linestyle=DASHES[1], label=label)


def bars(axes: Axes, x: ArrayLike, heights: Mapping[str, ArrayLike]) -> None:
    """At each whole number `x`, a bar for each of `heights`."""
    width = 0.8 / len(heights)
    for index, ((label, y), colour) in enumerate(zip(heights.items(), cycle(COLOURS))):
        shift = (index - (len(heights) - 1) / 2) * width
        axes.bar(
            np.add(x, shift), y, width, color=colour, hatch="///" * index, edgecolor="white", label=label
        )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def percent(*axes: Axis) -> None:
    """Show shares as percentages on each axis."""
    for axis in axes:
        axis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")


def tiles(axes: Axes, rows: Mapping[str, ArrayLike], width: int, columns: Sequence[str] = ()) -> None:
    """Named rows of small images, each flat and `width` pixels wide. The highest value is black."""
    images = np.array(list(rows.values()), float)
    images = images.reshape(*images.shape[:2], -1, width)
    framed = np.pad(images, ((0, 0), (0, 0), (1, 1), (1, 1)), constant_values=np.nan)
    low = images.min()
    high = images.max()
    sheet = np.vstack([np.hstack(list(row)) for row in framed])
    edges = -0.5, images.shape[1] - 0.5, len(rows) - 0.5, -0.5
    # The lowest value is a light grey, so that each image stands out from the page.
    axes.imshow(sheet, "Greys", vmin=low - (high - low) / 7, vmax=high, extent=edges, interpolation="nearest")
    axes.set_aspect(framed.shape[2] / framed.shape[3])
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_xticks(range(len(columns)), columns)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def confusion(axes: Axes, truth: ArrayLike, answers: ArrayLike, names: Sequence[str]) -> None:
    """A confusion matrix. `truth` and `answers` are indices into `names`."""
    counts: Any = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (np.asarray(truth, int), np.asarray(answers, int)), 1)
    axes.imshow(counts, "Blues", norm=PowerNorm(0.5))
    for row, column in np.argwhere(counts):
        colour = "white" if counts[row, column] > counts.max() / 3 else "black"
        axes.text(column, row, counts[row, column], color=colour, ha="center", va="center")
    axes.set_xticks(range(len(names)), names)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="The network's answer", ylabel="True class")


def points(axes: Axes, xy: ArrayLike, classes: ArrayLike, names: Sequence[str], size: float = 16) -> None:
    """A scatter plot of `xy`, in the colour and shape of their `classes`, which are indices into `names`."""
    for index, (name, colour, marker) in enumerate(zip(names, cycle(COLOURS), cycle(MARKERS))):
        x, y = np.asarray(xy)[np.equal(classes, index)].T
        axes.scatter(x, y, size, colour, marker=marker, edgecolors=INK, linewidths=0.4, label=name, zorder=3)


def regions(
    axes: Axes, network: Network, x: tuple[float, float], y: tuple[float, float], output: int = 0
) -> None:
    """Decision regions: shade the ranges `x` and `y` by the class that the network's `output` gives."""
    grid = np.stack(np.meshgrid(np.linspace(*x, _PIXELS), np.linspace(*y, _PIXELS)), axis=-1)
    classes = predict(network, grid.reshape(-1, 2)).codes[:, output].reshape(_PIXELS, _PIXELS)
    shades = to_rgba_array(COLOURS, 0.25)[classes % len(COLOURS)]
    axes.imshow(shades, origin="lower", extent=(*x, *y), aspect="auto")
    across, up = (column.name or f"x{index}" for index, column in enumerate(network.data_columns))
    axes.set(xlim=x, ylim=y, xlabel=across, ylabel=up, box_aspect=1)


def boundaries(axes: Axes, network: Network, label: str, widths: ArrayLike = 1) -> None:
    """The decision boundary of each neuron in a dense first layer. `widths` are those of the lines."""
    layer = _first_layer(network)
    offsets, scales = _scaling(network)
    line_widths = np.broadcast_to(widths, len(layer.weights))
    for weights, bias, width in zip(np.array(layer.weights), layer.bias or (), line_widths, strict=True):
        if weights.any():
            nearest_to_origin = -bias * weights / (weights @ weights)
            direction = weights[::-1] * (1, -1)
            ends = [
                tuple(end / scales + offsets) for end in (nearest_to_origin, nearest_to_origin + direction)
            ]
            axes.axline(*ends, color=INK, alpha=0.7, linewidth=width, label=label)


def centres(axes: Axes, network: Network, label: str) -> None:
    """The centres of a first layer of distances."""
    offsets, scales = _scaling(network)
    x, y = (np.array(_first_layer(network).weights) / scales + offsets).T
    axes.scatter(x, y, 90, INK, marker="X", edgecolors="white", label=label, zorder=4)


def cut(axes: Axes, links: ArrayLike, sides: ArrayLike) -> None:
    """A cut of the graph with the adjacency matrix `links`: its nodes in two arcs, by `sides` of 0 and 1."""
    side = np.asarray(sides, int)
    xy = np.empty((len(side), 2))
    for half, sign in enumerate((-1, 1)):
        angles = np.linspace(1.2, -1.2, np.count_nonzero(side == half))
        xy[side == half] = np.column_stack([sign * np.cos(angles), np.sin(angles)])
    pairs = np.argwhere(np.triu(links))
    crosses = side[pairs[:, 0]] != side[pairs[:, 1]]
    for chosen, label, colour, width in (crosses, "cut", GREY, 0.8), (~crosses, "not cut", COLOURS[4], 2.2):
        name = f"{chosen.sum()} links {label}"
        axes.add_collection(
            LineCollection(list(xy[pairs[chosen]]), colors=colour, linewidths=width, label=name)
        )
    axes.scatter(xy[:, 0], xy[:, 1], 130, np.where(side, INK, "white").tolist(), edgecolors=INK, zorder=3)
    axes.set_axis_off()


def _first_layer(network: Network) -> Neurons:
    return next(layer for layer in network.layers if isinstance(layer, Neurons))


def _scaling(network: Network) -> NDArray[np.float64]:
    return np.array([(column.offset, column.scale) for column in network.data_columns]).T
