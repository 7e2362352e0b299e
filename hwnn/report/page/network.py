"""The sections on what a network is: its layers and formats, its weights, and its activations."""

from collections import defaultdict
from collections.abc import Iterator
from math import ceil, prod, sqrt

import msgspec
import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from hwnn._util.text import counted
from hwnn.model import evaluate
from hwnn.report.page.parts import Grid, Picture, Section, card, listed
from hwnn.report.plots import COLOURS, GREY, INK
from hwnn.spec import (
    Activation,
    Column,
    Conv,
    DeltaEncoder,
    Dense,
    Format,
    Gaussian,
    Layer,
    Lif,
    Linear,
    Log,
    Logistic,
    Network,
    Piecewise,
    Scale,
    Step,
    TensorType,
)
from hwnn.spec.base import Description
from hwnn.spec.formats import format_summary

# A logarithm is drawn up to this multiple of its offset.
_LOG_REACH = 50
_MAX_PICTURES = 8
_MAX_LISTED_COLUMNS = 20
# A heat map of more weights is resampled.
_MAX_PIXELS = 2**16
# A mosaic of kernels has up to so many filters, and so many channels.
_MAX_TILES = 12
# Up to so many neurons and inputs, each weight is written out.
_MAX_WRITTEN_NEURONS = 10
_MAX_WRITTEN_INPUTS = 7
# An activation is drawn at so many sums, of so many bits.
_POINTS = 700
_SUM_BITS = 24
# These fields have columns or pictures of their own.
_SHOWN_APART = {"weights", "bias", "activation", "weight_format", "bias_format", "output_format"}
# These short lists are written out. Of any other, only the length is given.
_LISTED = {"inputs", "size", "kernel", "stride", "dilation", "padding", "gains"}


def kind(layer: Layer) -> str:
    """The layer's kind and any activation, such as "dense, relu"."""
    stage = layer.output_stage
    return f"{layer.kind}, {stage.activation.kind}" if stage else layer.kind


def network_section(network: Network) -> Section:
    """Tables of the layers, and of how the data's columns become inputs."""
    text = "Qm.n is a signed format and UQm.n an unsigned one: m + n bits, in steps of 2⁻ⁿ."
    if network.classes:
        text += f" The answer is one of {len(network.classes):,} classes: {listed(network.classes)}."
    if network.answer_formats != network.output_formats:
        text += " The score of each class follows the winner."
    if network.is_spiking and max(network.vector_counts) > 1:
        text += f" An answer takes {max(network.vector_counts):,} time steps."
    if network.dt:
        text += f" A step stands for {network.dt:g} s."
    if network.bin:
        text += f" Events are counted in steps of {network.bin:g} of their own unit of time."
    columns = [column for column in network.columns or () if not column.ignore]
    grids = [layer_grid(network)]
    if any(column.name for column in columns):
        rows = [[str(column.name), _scaling(column)] for column in columns[:_MAX_LISTED_COLUMNS]]
        if len(columns) > _MAX_LISTED_COLUMNS:
            rows.append([f"and {len(columns) - _MAX_LISTED_COLUMNS:,} more", ""])
        grids.append(Grid(["Column of the data", "Input"], rows))
    return Section("Network", text, grids=grids)


def layer_grid(network: Network) -> Grid:
    """A row for the inputs and one per layer, without any column that is empty."""
    head = ["Layer", "Kind", "Values", "Format", "Weights", "Biases", "Products", "Settings"]
    rows = [["inputs", "", *_tensor(network.tensors[0]), "", "", "", ""]]
    for index, layer in enumerate(network.layers):
        settings = _settings(layer)
        if layer.output_stage:
            settings += _settings(layer.output_stage.activation)
        values = _tensor(network.tensors[index + 1])
        # Without shared weights, this count only repeats that of the weights.
        products = layer.multiplications(*network.operands(index)) if network.slides else 0
        counts = *_parameters(layer), f"{products:,}" if products else ""
        rows.append([str(index), kind(layer), *values, *counts, ", ".join(settings)])
    used = [column for column in range(len(head)) if any(row[column] for row in rows)]
    return Grid([head[column] for column in used], [[row[column] for column in used] for row in rows])


def _parameters(layer: Layer) -> tuple[str, str]:
    """The layer's weights and its biases, in a few words each."""
    if not layer.parameters:
        return "", ""
    codes, stored = layer.parameters["weights"]
    weights = f"{codes.size:,} in {stored}"
    if not codes.all():
        weights += f", {np.count_nonzero(codes):,} not zero"
    bias = layer.parameters["bias"]
    return weights, str(bias.format) if bias.codes.any() else "none"


def _tensor(tensor: TensorType) -> tuple[str, str]:
    """The tensor's shape and its formats, in a few words each."""
    return " x ".join(f"{size:,}" for size in tensor.shape), format_summary(tensor.formats)


def _settings(described: Description) -> list[str]:
    """The fields that differ from their defaults, by their keys in the network file."""
    found = []
    for field in msgspec.structs.fields(described):
        value = getattr(described, field.name)
        if field.name in _SHOWN_APART or value == field.default:
            continue
        if field.name in _LISTED and isinstance(value, tuple):
            found.append(f"{field.name} [{', '.join(map(_short, value))}]")
        elif isinstance(value, tuple) and isinstance(described, Lif | DeltaEncoder):
            found.append(f"{field.name} {_range_text(np.array(value))}")
        elif value is None:
            found.append(f"no {field.name}")
        elif isinstance(value, tuple):
            items = "rows of delays" if field.name == "delays" else field.name
            found.append(f"{len(value):,} {items}")
        elif value is True:
            found.append(field.name)
        elif isinstance(value, float):
            found.append(f"{field.name} {value:.6g}")
        else:
            found.append(f"{field.name} {value}")
    return found


def _short(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _scaling(column: Column) -> str:
    if column.categories:
        return f"one for each of {listed(column.categories)}"
    formula = "value"
    if column.offset:
        formula = f"(value {'+' if column.offset < 0 else '-'} {abs(column.offset):.6g})"
    if column.scale != 1:
        formula += f" * {column.scale:.6g}"
    return formula


def weights_section(network: Network) -> Section | None:
    """Heat maps of the weights, or None if there are none."""
    count = sum("weights" in layer.parameters for layer in network.layers)
    if not count:
        return None
    text = (
        "A row is a neuron, and a column is one of its inputs. Blue is positive, red negative and white zero."
    )
    if any(isinstance(layer, Conv) for layer in network.layers):
        text += " A convolution's neurons are its filters, and a 2-D kernel is drawn as a tile."
    if count > _MAX_PICTURES:
        has_scales = any(isinstance(layer, Scale) for layer in network.layers)
        text += f" The first {_MAX_PICTURES} of {count} layers are drawn"
        text += ", with scales counted last." if has_scales else "."
    return Section("Weights", text, list(weight_pictures(network, _MAX_PICTURES)))


def weight_pictures(network: Network, limit: int) -> Iterator[Picture]:
    """A picture of each of the first `limit` layers that have weights. Scales get what room is left."""
    weighted = [index for index, layer in enumerate(network.layers) if "weights" in layer.parameters]
    weighted.sort(key=lambda index: isinstance(network.layers[index], Scale))
    for index in sorted(weighted[:limit]):
        layer = network.layers[index]
        weights = layer.parameters["weights"].values
        caption = f"Weights: {_range_text(weights)}. Biases: {_range_text(layer.parameters['bias'].values)}."
        if isinstance(layer, Scale):
            figure = _gains(weights[:, 0])
        elif isinstance(layer, Conv) and len(layer.taps) == 2 and prod(layer.taps) > 1:
            figure, which = _kernels(weights.reshape(len(weights), *layer.taps, -1))
            caption += f" {which}"
        else:
            figure = _heat_map(weights)
            if isinstance(layer, Conv):
                figure.axes[0].set(xlabel="Tap, and channel within it", ylabel="Filter")
        yield Picture.of(figure, f"Layer {index}: {kind(layer)}", caption)


def _heat_map(weights: NDArray[np.float64]) -> Figure:
    neurons, inputs = weights.shape
    largest = np.abs(weights).max() or 1
    figure, axes = card(min(1.2 + 0.4 * neurons, 3))
    resampling = "none" if weights.size <= _MAX_PIXELS else "nearest"
    image = axes.imshow(weights, "RdBu", vmin=-largest, vmax=largest, aspect="auto", interpolation=resampling)
    if neurons <= _MAX_WRITTEN_NEURONS and inputs <= _MAX_WRITTEN_INPUTS:
        for (row, column), weight in np.ndenumerate(weights):
            colour = "white" if abs(weight) > 0.6 * largest else "black"
            axes.text(column, row, f"{weight:.3g}", color=colour, ha="center", va="center", size=8)
    else:
        figure.colorbar(image)
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
    axes.set(xlabel="Input", ylabel="Neuron")
    axes.spines[:].set_visible(True)
    return figure


def _gains(gains: NDArray[np.float64]) -> Figure:
    figure, axes = card(2)
    axes.stairs(gains, np.arange(len(gains) + 1) - 0.5, fill=True, color=COLOURS[0])
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
    axes.set(xlabel="Channel", ylabel="Gain")
    return figure


def _kernels(weights: NDArray[np.float64]) -> tuple[Figure, str]:
    """A mosaic of weights that are by filter, row, column and channel; and a sentence on its layout."""
    filters, height, width, channels = weights.shape
    kernels = np.moveaxis(weights, 3, 1)
    if channels == 1:
        kernels = kernels[: _MAX_TILES**2]
        across = min(ceil(sqrt(1.5 * len(kernels) * (height + 1) / (width + 1))), len(kernels))
        text = f"The kernels of {len(kernels):,} of {counted(filters, 'filter')}, in reading order."
    else:
        kernels = kernels[:_MAX_TILES, :_MAX_TILES]
        across = kernels.shape[1]
        text = (
            f"Rows are {len(kernels)} of {filters:,} filters, and columns {across} of {channels:,} channels."
        )
    tiles = kernels.reshape(-1, height, width)
    tiles = np.pad(tiles, ((0, -len(tiles) % across), (0, 1), (0, 1)), constant_values=np.nan)
    mosaic = tiles.reshape(-1, across, height + 1, width + 1).swapaxes(1, 2).reshape(-1, across * (width + 1))
    largest = np.abs(weights).max() or 1
    figure, axes = card(3)
    colours = colormaps["RdBu"].with_extremes(bad=GREY)
    mosaic = np.pad(mosaic, (1, 0), constant_values=np.nan)
    figure.colorbar(axes.imshow(mosaic, colours, vmin=-largest, vmax=largest, interpolation="nearest"))
    axes.set_axis_off()
    return figure, text


def _range_text(values: NDArray[np.float64]) -> str:
    low = values.min()
    high = values.max()
    return f"{low:.4g}" if low == high else f"{low:.4g} to {high:.4g}"


def activations_section(network: Network) -> Section | None:
    """Each activation as the exact model rounds it, against the true curve. Like layers share a picture."""
    layers_by_neuron: dict[Dense, list[str]] = defaultdict(list)
    for index, layer in enumerate(network.layers):
        if layer.output_stage and not _is_synapses(network, index):
            activation, formats, rounding, overflow = layer.output_stage
            coarsest = min(formats, key=lambda stored: (stored.fraction_bits, stored.width))
            neuron = Dense(((1,),), activation, None, str(coarsest), rounding=rounding, overflow=overflow)
            layers_by_neuron[neuron].append(str(index))
    if not layers_by_neuron:
        return None
    text = "What a neuron gives for each sum, once rounded into its format, against the true function."
    if any(isinstance(getattr(layer, "output_format", ""), tuple) for layer in network.layers):
        text += " Where a layer's neurons differ in format, the coarsest is drawn."
    if len(layers_by_neuron) > _MAX_PICTURES:
        text += f" The first {_MAX_PICTURES} of {len(layers_by_neuron)} are drawn."
    drawn = list(layers_by_neuron.items())[:_MAX_PICTURES]
    return Section("Activations", text, [_activation_picture(neuron, layers) for neuron, layers in drawn])


def _is_synapses(network: Network, index: int) -> bool:
    """Whether a layer only passes its sums to spiking neurons."""
    stage = network.layers[index].output_stage
    readers = [network.layers[reader] for reader in network.readers(index + 1)]
    return (
        stage is not None and stage.activation == Linear() and any(isinstance(each, Lif) for each in readers)
    )


def _plotted_range(activation: Activation, stored: Format) -> tuple[float, float]:
    """The sums between which the output changes."""
    if isinstance(activation, Step):
        return -1, 1
    if isinstance(activation, Piecewise):
        knees, lines = activation.pieces
        limits = np.array([stored.min_code, stored.max_code]) * stored.step
        ends = [float(knee) for knee in knees]
        for line, side in (lines[0], -1), (lines[-1], 1):
            if line.slope:  # An outer line runs until it leaves the format's range.
                ends.append(side * max(side * (limits - float(line.intercept)) / float(line.slope)))
        low = min(ends, default=0)
        high = max(ends, default=0)
        return (low, high) if low < high else (low - 1, high + 1)
    if isinstance(activation, Log):
        return 0, activation.offset * _LOG_REACH
    reach = 5 / float(activation.rate)
    if isinstance(activation, Gaussian):
        return -(reach**0.5), reach**0.5
    return (-reach if isinstance(activation, Logistic) else 0), reach


def _activation_picture(neuron: Dense, layers: list[str]) -> Picture:
    activation = neuron.activation
    (stored,) = neuron.output_formats
    low, high = _plotted_range(activation, stored)
    margin = (high - low) / 5
    low -= margin
    high += margin
    integer_bits = int(np.clip(np.ceil(np.log2(max(-low, high))) + 1, -32, 64))
    grid = Format(True, integer_bits, _SUM_BITS - integer_bits)
    sums = np.unique(np.rint(np.linspace(low, high, _POINTS) / grid.step)) * grid.step
    fixed = evaluate(Network("neuron", 1, str(grid), (neuron,)), sums[:, None])[:, 0]
    true = activation.value(sums)

    figure, axes = card(2.6)
    axes.plot(sums, fixed, color=COLOURS[5], linewidth=2.6, label=f"in {stored}")
    axes.plot(sums, true, color=INK, linewidth=1, linestyle="--", label="true")
    axes.set(xlabel="Sum", ylabel="Output")
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    inside = (stored.min_code * stored.step <= true) & (true <= stored.max_code * stored.step)
    error = np.abs(fixed - true)[inside].max(initial=0)
    caption = "Exact within the format's range."
    if error:
        caption = f"Within the format's range, the error is up to {error:.2g}."
    if not inside.all():
        caption += f" Beyond it, the output {neuron.overflow}s."
    noun = "Layers" if len(layers) > 1 else "Layer"
    return Picture.of(figure, f"{noun} {listed(layers, 6)}: {activation.kind}", caption)
