"""What a network of two inputs answers, all over their plane."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch

from hwnn.model import to_codes, to_values
from hwnn.report.canvas import COLOURS, INK
from hwnn.report.page.parts import Picture, Section, card, short
from hwnn.report.page.trial import Meaning, Trial
from hwnn.spec import Network, code_limits

_PIXELS, _MOST_POINTS, _MOST_OUTPUTS = 256, 1000, 2
_MANY_COLOURS = colormaps["tab20"](np.r_[0:20:2, 1:20:2])


def regions_section(network: Network, trial: Trial | None) -> Section | None:
    """It spans the data, or with none, all that the inputs' formats hold."""
    columns, formats = [each for each in network.data_columns if not each.ignore], network.input_formats
    if network.inputs != 2 or network.has_state or any(each.categories for each in columns):
        return None
    meaning = trial.meaning if trial else Meaning.of(network)
    rows = slice(0) if trial is None else slice(None, None, -(-len(trial.inputs) // _MOST_POINTS))
    codes = trial.inputs.astype(np.int64) if trial else code_limits(formats)
    margin = np.maximum(np.ptp(codes, axis=0) / 20, 0.5)
    ends = to_values([codes.min(axis=0) - margin, codes.max(axis=0) + margin], formats)
    across, up = np.linspace(ends[0], ends[1], 2 * _PIXELS + 1)[1::2].T
    grid = to_codes(np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2), formats)
    answers = meaning.answers(network, grid).reshape(_PIXELS, _PIXELS, -1)

    offsets, scales = np.array([(each.offset, each.scale) for each in columns]).T
    left, right, bottom, top = (ends / scales + offsets).T.flat
    x, y = (to_values(codes[rows], formats) / scales + offsets).T
    pictures = []
    for output in range(min(answers.shape[2], _MOST_OUTPUTS)):
        figure, axes = card(3.9)
        placing: dict[str, Any] = {"origin": "lower", "extent": (left, right, bottom, top), "aspect": "auto"}
        truth = trial.truth[rows, output] if trial else np.empty(0)
        if names := meaning.classes:
            colours = to_rgba_array(COLOURS) if len(names) <= len(COLOURS) else _MANY_COLOURS
            shades = colours.take(answers[..., 0].astype(int), axis=0, mode="wrap")
            axes.imshow(shades, alpha=0.35, interpolation="none", **placing)
            dots = colours.take(np.nan_to_num(truth).astype(int), axis=0, mode="wrap")
            if len(names) <= len(colours):
                patches, labels = (
                    [Patch(color=each) for each in colours[: len(names)]],
                    list(map(short, names)),
                )
                per_row = max(48 // (max(map(len, labels)) + 7), 1)
                # A space keeps a name that starts with an underscore in the legend.
                labels = [f" {each}" for each in labels]
                figure.legend(patches, labels, loc="outside lower center", ncols=per_row, frameon=False)
            title, unknown = "The class at each point", ~(truth >= 0)
        else:
            figure.colorbar(image := axes.imshow(answers[..., output], interpolation="none", **placing))
            dots, unknown = np.asarray(image.to_rgba(truth)), np.isnan(truth)
            title = network.data_labels[output].name or f"Output {output}"
        dots[unknown] = 1
        axes.scatter(x, y, 50 if len(x) < 30 else 12, dots, edgecolors=INK, linewidths=0.4, rasterized=True)
        labels = [short(each.name or f"Input {place}") for place, each in enumerate(columns)]
        axes.set(xlabel=labels[0], ylabel=labels[1])
        pictures.append(Picture.of(figure, title))
    text = "The shading is the exact model's answer, so its edges show the inputs' steps."
    if trial:
        text += " Dots are rows of the data" + ", coloured by their labels" * bool(trial.labelled.any()) + "."
    return Section("Decision regions" if meaning.classes else "Response", text, pictures)
