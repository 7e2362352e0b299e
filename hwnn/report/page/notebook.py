"""The tables and pictures that follow a network's or a result's text in Jupyter. Nothing is simulated."""

from dataclasses import replace

from matplotlib.figure import Figure

from hwnn.model import Prediction
from hwnn.report.page.network import layer_grid, weight_pictures
from hwnn.report.page.parts import TEMPLATES, Grid, Picture, page_style
from hwnn.report.plots import render
from hwnn.spec import Network

_MOST_LAYERS, _MOST_ROWS, _MOST_OUTPUTS = 4, 10, 10


def illustrate(shown: object) -> str:
    """HTML for a network, a prediction, or a result that has a `figure`, a `picture()` or a `network`."""
    pictures, grids = [], []
    if isinstance(shown, Prediction):
        grids = [_first_rows(shown)]
    elif isinstance(figure := getattr(shown, "figure", None), Figure):
        pictures = [Picture(render(figure, "svg"), "")]
    elif callable(draw := getattr(shown, "picture", None)):
        pictures = [Picture(draw("svg"), "")]
    elif isinstance(network := getattr(shown, "network", shown), Network):
        with page_style():
            pictures = list(weight_pictures(network, _MOST_LAYERS))
        grids = [layer_grid(network)] * (network is shown)
    return TEMPLATES.get_template("notebook.html.jinja").render(pictures=pictures, grids=grids)


def _first_rows(prediction: Prediction) -> Grid:
    first, labels = replace(prediction, codes=prediction.codes[:_MOST_ROWS]), prediction.network.data_labels
    if first.classes:
        head, rows = [labels[0].name or "class"], [[name] for name in first.classes]
    else:
        head = [each.name or f"y{place}" for place, each in enumerate(labels[:_MOST_OUTPUTS])]
        rows = [[f"{value:.6g}" for value in row[:_MOST_OUTPUTS]] for row in first.values]
    more = ["…"] * (len(labels) > _MOST_OUTPUTS)
    numbered = [[str(number), *row, *more] for number, row in enumerate(rows)]
    return Grid(["row", *head, *more], numbered + [["…"]] * (len(prediction) > _MOST_ROWS))
