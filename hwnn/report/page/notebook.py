"""The tables and pictures that follow a network's or a result's text in Jupyter. Nothing is simulated.

It is apart from the page's own module so that showing a network loads neither Amaranth nor the checker.
"""

from dataclasses import replace

from matplotlib.figure import Figure

from hwnn.model import Prediction, SpikeRecord
from hwnn.report.page.network import layer_grid, weight_pictures
from hwnn.report.page.parts import TEMPLATES, Grid, Picture, page_style
from hwnn.report.page.spikes import spike_pictures
from hwnn.report.plots import render
from hwnn.spec import Network

_MAX_LAYERS = 4
_MAX_ROWS = 10
_MAX_OUTPUTS = 10


def illustrate(shown: object) -> str:
    """HTML for a network, a prediction, spikes, or a result with a `figure`, `picture()` or `network`."""
    pictures, grids = _parts(shown)
    return TEMPLATES.get_template("notebook.html.jinja").render(pictures=pictures, grids=grids)


def _parts(shown: object) -> tuple[list[Picture], list[Grid]]:
    if isinstance(shown, Prediction):
        return [], [_first_rows(shown)]
    if isinstance(shown, SpikeRecord):
        with page_style():
            return list(spike_pictures(shown, range(len(shown.outputs)))), []
    figure = getattr(shown, "figure", None)
    if isinstance(figure, Figure):
        return [Picture(render(figure, "svg"), "")], []
    draw = getattr(shown, "picture", None)
    if callable(draw):
        return [Picture(draw("svg"), "")], []
    network = getattr(shown, "network", shown)
    if not isinstance(network, Network):
        return [], []
    with page_style():
        pictures = list(weight_pictures(network, _MAX_LAYERS))
    return pictures, [layer_grid(network)] if network is shown else []


def _first_rows(prediction: Prediction) -> Grid:
    first = replace(prediction, codes=prediction.codes[:_MAX_ROWS])
    labels = prediction.network.data_labels
    if first.classes:
        head = [labels[0].name or "class"]
        rows = [[name] for name in first.classes]
    else:
        head = [label.name or f"y{index}" for index, label in enumerate(labels[:_MAX_OUTPUTS])]
        rows = [[f"{value:.6g}" for value in row[:_MAX_OUTPUTS]] for row in first.values]
    more = ["…"] if len(labels) > _MAX_OUTPUTS else []
    numbered = [[str(number), *row, *more] for number, row in enumerate(rows)]
    if len(prediction) > _MAX_ROWS:
        numbered.append(["…"])
    return Grid(["row", *head, *more], numbered)
