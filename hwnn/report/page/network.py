"""Each activation as the exact model rounds it, against the true curve.

The sections on what a network is: its layers and formats, and its weights.
"""

from collections import defaultdict
from collections.abc import Iterator

import msgspec
import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from hwnn.model import evaluate
from hwnn.report.page.parts import Grid, Picture, Section, card, listed
from hwnn.report.plots import COLOURS, INK
from hwnn.spec import (
    Activation,
    Column,
    Dense,
    Format,
    Gaussian,
    Layer,
    Logistic,
    Network,
    Neurons,
    Piecewise,
    Step,
)
from hwnn.spec.base import Description
from hwnn.spec.formats import format_summary

MOST_DRAWN = 8
_MOST_PIXELS, _MOST_COLUMNS = 2**16, 20
# Up to so many neurons and inputs, each weight is written out.
_WRITTEN_NEURONS, _WRITTEN_INPUTS = 10, 7
# These have columns or pictures of their own.
_SHOWN_APART = {"weights", "bias", "activation", "weight_format", "bias_format", "output_format"}


def synapses(layer: Layer) -> Neurons | None:
    """What holds a layer's weights and their formats, if it has any."""
    return layer if isinstance(layer, Neurons) else getattr(layer, "synapses", None)


def kind(layer: Layer) -> str:
    name = type(layer).__name__.lower()
    return f"{name}, {layer.activation.kind}" if isinstance(layer, Neurons) else name


def settings(described: Description) -> str:
    """The fields that differ from their defaults, by their keys in the network file."""
    found = []
    for field in msgspec.structs.fields(described):
        if field.name not in _SHOWN_APART and (value := getattr(described, field.name)) != field.default:
            if isinstance(value, tuple):
                found.append(f"{len(value):,} {'rows of ' * (field.name == 'delays')}{field.name}")
            else:
                shown = f"{value:.6g}" if isinstance(value, float) else value
                found.append(field.name if value is True else f"{field.name} {shown}")
    return ", ".join(found)


def layer_grid(network: Network) -> Grid:
    rows = [["inputs", "", f"{network.inputs:,}", format_summary(network.input_formats), "", "", ""]]
    for index, (layer, outputs) in enumerate(zip(network.layers, network.formats[1:], strict=True)):
        stored = ["", ""]
        if held := synapses(layer):
            live, codes = np.count_nonzero(held.weight_codes), held.weight_codes
            stored = [
                f"{codes.size:,} in {held.weight_format}" + f", {live:,} not zero" * int(live < codes.size)
            ]
            stored.append(str(held.bias_format) if held.bias_codes.any() else "none")
        described = [layer, layer.activation] if isinstance(layer, Neurons) else [layer]
        choices = ", ".join(filter(None, map(settings, described)))
        rows.append([str(index), kind(layer), f"{len(outputs):,}", format_summary(outputs), *stored, choices])
    head = ["Layer", "Kind", "Values", "Format", "Weights", "Biases", "Settings"]
    return Grid(*_without_empty_columns(head, rows))


def network_section(network: Network) -> Section:
    text = "Qm.n is a signed format and UQm.n an unsigned one: m + n bits, in steps of 2⁻ⁿ."
    if network.classes:
        text += f" The answer is one of {len(network.classes):,} classes: {listed(network.classes)}."
    columns = [column for column in network.columns or () if not column.ignore]
    grids = [layer_grid(network)]
    if any(column.name for column in columns):
        rows = [[str(column.name), _scaling(column)] for column in columns[:_MOST_COLUMNS]]
        more = [[f"and {len(columns) - _MOST_COLUMNS:,} more", ""]] * (len(columns) > _MOST_COLUMNS)
        grids.append(Grid(["Column of the data", "Input"], rows + more))
    return Section("Network", text, grids=grids)


def _scaling(column: Column) -> str:
    if column.categories:
        return f"one for each of {listed(column.categories)}"
    moved = (
        f"(value {'+' if column.offset < 0 else '-'} {abs(column.offset):.6g})" if column.offset else "value"
    )
    return moved + f" * {column.scale:.6g}" * (column.scale != 1)


def weights_section(network: Network) -> Section | None:
    if not (count := sum(synapses(layer) is not None for layer in network.layers)):
        return None
    text = (
        "A row is a neuron, and a column is one of its inputs. Blue is positive, red negative and white zero."
    )
    text += f" The first {MOST_DRAWN} of {count} layers are drawn." * (count > MOST_DRAWN)
    return Section("Weights", text, list(weight_pictures(network, MOST_DRAWN)))


def weight_pictures(network: Network, most: int) -> Iterator[Picture]:
    weighted = [(index, held) for index, layer in enumerate(network.layers) if (held := synapses(layer))]
    for index, held in weighted[:most]:
        weights = np.array(held.weights)
        (neurons, inputs), reach = weights.shape, np.abs(weights).max() or 1
        figure, axes = card(min(1.2 + 0.4 * neurons, 3))
        detail = "none" if weights.size <= _MOST_PIXELS else "nearest"
        image = axes.imshow(weights, "RdBu", vmin=-reach, vmax=reach, aspect="auto", interpolation=detail)
        if neurons <= _WRITTEN_NEURONS and inputs <= _WRITTEN_INPUTS:
            for (row, column), weight in np.ndenumerate(weights):
                colour = "white" if abs(weight) > 0.6 * reach else "black"
                axes.text(column, row, f"{weight:.3g}", color=colour, ha="center", va="center", size=8)
        else:
            figure.colorbar(image)
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
        axes.set(xlabel="Input", ylabel="Neuron")
        axes.spines[:].set_visible(True)
        caption = f"Weights: {_span(weights)}. Biases: {_span(np.array(held.bias))}."
        yield Picture.of(figure, f"Layer {index}: {kind(network.layers[index])}", caption)


def _span(values: NDArray[np.float64]) -> str:
    low, high = values.min(), values.max()
    return f"{low:.4g}" if low == high else f"{low:.4g} to {high:.4g}"


def _without_empty_columns(head: list[str], rows: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    kept = [place for place in range(len(head)) if any(row[place] for row in rows)]
    return [head[place] for place in kept], [[row[place] for place in kept] for row in rows]


Values = NDArray[np.float64]

_SUM_BITS, _POINTS = 24, 700


def activations_section(network: Network) -> Section | None:
    """Layers that are alike share a picture. Of formats that differ in a layer, it shows the coarsest."""
    alike: dict[Dense, list[str]] = defaultdict(list)
    for index, layer in enumerate(network.layers):
        if isinstance(layer, Neurons):
            stored = min(layer.output_formats, key=lambda each: (each.fraction_bits, each.width))
            neuron = Dense(
                ((1,),),
                layer.activation,
                output_format=str(stored),
                rounding=layer.rounding,
                overflow=layer.overflow,
            )
            alike[neuron].append(str(index))
    if not alike:
        return None
    text = "What a neuron gives for each sum, once rounded into its format, against the true function."
    if any(isinstance(getattr(layer, "output_format", ""), tuple) for layer in network.layers):
        text += " Where a layer's neurons differ in format, the coarsest is drawn."
    text += f" The first {MOST_DRAWN} of {len(alike)} are drawn." * (len(alike) > MOST_DRAWN)
    return Section("Activations", text, [_picture(*each) for each in list(alike.items())[:MOST_DRAWN]])


def true_curve(activation: Activation, sums: Values) -> Values:
    if isinstance(activation, Step):
        return np.where(sums > 0 if activation.strict else sums >= 0, activation.high, activation.low)
    if isinstance(activation, Piecewise):
        knees, lines = (np.array(each, float) for each in activation.pieces)
        slopes, intercepts = lines[np.searchsorted(knees, sums, "right")].T
        return np.asarray(slopes * sums + intercepts)
    rate = float(activation.rate)
    if isinstance(activation, Logistic):
        return np.asarray(activation.floor + (1 - activation.floor) * (1 + np.tanh(rate * sums / 2)) / 2)
    return np.exp(-rate * (sums**2 if isinstance(activation, Gaussian) else np.maximum(sums, 0)))


def _plotted_range(activation: Activation, stored: Format) -> tuple[float, float]:
    """The sums between which the output changes."""
    if isinstance(activation, Step):
        return -1, 1
    if isinstance(activation, Piecewise):
        (knees, lines), limits = activation.pieces, np.array([stored.min_code, stored.max_code]) * stored.step
        ends = [float(knee) for knee in knees]
        for line, side in (lines[0], -1), (lines[-1], 1):
            if line.slope:
                ends.append(side * max(side * (limits - float(line.intercept)) / float(line.slope)))
        return (
            (min(ends), max(ends))
            if len(set(ends)) > 1
            else (min(ends, default=0) - 1, max(ends, default=0) + 1)
        )
    reach = 5 / float(activation.rate)
    if isinstance(activation, Gaussian):
        return -(reach**0.5), reach**0.5
    return (-reach if isinstance(activation, Logistic) else 0), reach


def _picture(neuron: Dense, layers: list[str]) -> Picture:
    activation, (stored,) = neuron.activation, neuron.output_formats
    low, high = _plotted_range(activation, stored)
    low, high = low - (high - low) / 5, high + (high - low) / 5
    integer_bits = int(np.clip(np.ceil(np.log2(max(-low, high))) + 1, -32, 64))
    grid = Format(True, integer_bits, _SUM_BITS - integer_bits)
    sums = np.unique(np.rint(np.linspace(low, high, _POINTS) / grid.step)) * grid.step
    fixed = evaluate(Network("neuron", 1, str(grid), (neuron,)), sums[:, None])[:, 0]
    true = true_curve(activation, sums)

    figure, axes = card(2.6)
    axes.plot(sums, fixed, color=COLOURS[5], linewidth=2.6, label=f"in {stored}")
    axes.plot(sums, true, color=INK, linewidth=1, linestyle="--", label="true")
    axes.set(xlabel="Sum", ylabel="Output")
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    inside = (stored.min_code * stored.step <= true) & (true <= stored.max_code * stored.step)
    error = np.abs(fixed - true)[inside].max(initial=0)
    caption = (
        f"Within the format's range, the error is up to {error:.2g}."
        if error
        else "Exact within the format's range."
    )
    if not inside.all():
        caption += f" Beyond it, the output {neuron.overflow}s."
    return Picture.of(
        figure, f"Layer{'s' * (len(layers) > 1)} {listed(layers, 6)}: {activation.kind}", caption
    )
