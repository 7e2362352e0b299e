"""From a quantised `ConvNet` to a `Network` that takes the data's own numbers, and answers in its units."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec.structs import replace

from hwnn.errors import HwnnError
from hwnn.spec import (
    Abs,
    Add,
    AveragePool,
    Column,
    Conv,
    Dense,
    Format,
    Label,
    Layer,
    Linear,
    MaxPool,
    Network,
    Relu,
    Scale,
    Window,
    Winner,
)
from hwnn.spec.encoding import offsets_and_scales
from hwnn.spec.formats import name_formats
from hwnn.spec.sliding import Axis
from hwnn.spec.structure import NETWORK_INPUT
from hwnn.train.arrays import Reals
from hwnn.train.convolutional.convnet import ConvNet
from hwnn.train.convolutional.samples import SampleSet
from hwnn.train.quantise import BIT, covering_format, dense

# A reconstruction error is measured in standard deviations.
ERROR_FORMAT = Format(False, 6, 12)
_ANOMALY_LABELS = Label("reconstruction_error"), Label("alarm")
# In standard deviations of a label.
_FINEST_VALUE_STEP = 2**-10
# The bits of the factor that turns a sum of errors into their mean.
_MEAN_BITS = 7


def as_sample_network(
    net: ConvNet, dataset: SampleSet, name: str, threshold: float = 1, *, for_scoring: bool = False
) -> Network:
    """Return the network of `net`. An autoencoder raises the alarm above the `threshold`.

    With a hop, it takes one sample at a time. One `for_scoring` gives the same answer to the `raw` codes.
    """
    raw = dataset.raw
    bank = dataset.bank
    hop = None if for_scoring else dataset.hop
    layers: list[Layer] = list(bank.layers) if bank else []
    if hop and bank:
        layers = [*bank.streaming_layers(), Window(dataset.features.length, hop // bank.hop)]
    elif hop:
        layers = [Window(raw.length, hop)]
    source: Any = len(layers) - 1 if layers else NETWORK_INPUT

    hidden, weights, bias = _hidden_layers(net, dataset, has_spare_axis=bool(hop and bank))
    layers += hidden
    assert net.formats
    stored = net.formats[-2].output if net.depth > 1 else dataset.features.stored
    assert stored
    input_formats = [stored] * len(weights)
    step = net.formats[-1].bias_step
    labels: Sequence[Label] = dataset.labels
    if dataset.classes:
        layers += [
            dense(weights, bias, Linear(), covering_format(weights, bias, input_formats, step)),
            Winner(scores=dataset.gives_scores),
        ]
    elif labels:
        last, labels = _regression(weights, bias, input_formats, step, labels)
        layers.append(last)
    else:
        layers.append(_reconstruction(weights, bias, step, dataset))
        layers += _alarm(Add(inputs=(source, len(layers) - 1), gains=(1, -1)), threshold, dataset)
        is_name_taken = {label.name for label in _ANOMALY_LABELS} & {each.name for each in dataset.columns}
        labels = () if is_name_taken else _ANOMALY_LABELS

    return sample_network(dataset, name, layers, labels, streams=bool(hop), for_scoring=for_scoring)


def sample_network(
    dataset: SampleSet,
    name: str,
    layers: Sequence[Layer],
    labels: Sequence[Label],
    *,
    streams: bool,
    for_scoring: bool = False,
) -> Network:
    """Return the network of `layers` that takes a whole row, or one sample at a time if it `streams`."""
    raw = dataset.raw
    shape = raw.shape[1:] if streams or dataset.kind == "table" else raw.shape
    columns = dataset.columns
    if for_scoring:
        columns = ()
    elif streams and sum(column.inputs for column in columns) > shape[-1]:
        columns = tuple(replace(column, name=None) for column in columns if column.inputs)[: shape[-1]]
    if len(columns) != len(dataset.columns):
        labels = [replace(label, position=None) for label in labels]
    return Network(
        name,
        math.prod(shape),
        str(raw.stored) if for_scoring else name_formats(dataset.formats),
        tuple(layers),
        dataset.classes,
        columns if set(columns) - {Column()} else None,
        tuple(labels) or None,
        input_shape=shape,
    )


def _hidden_layers(
    net: ConvNet, dataset: SampleSet, *, has_spare_axis: bool
) -> tuple[list[Layer], Reals, Reals]:
    """Return the layers before the last, and its weights and biases. The first takes unscaled features.

    With a spare axis, the features have the shape (time, 1, channels).
    """
    layers: list[Layer] = []
    for index, formats in enumerate(net.formats or ()):
        weights, bias = (array.astype(float) for array in net.layer(index))
        if index == 0:
            weights *= np.resize(dataset.scaling.scales, len(weights))[:, None]
            bias -= np.resize(dataset.scaling.centres, len(weights)) @ weights
            bias = _on_grid(bias, formats.bias_step)
        if formats.output is None:
            break
        if index >= len(net.geometries):
            layers.append(dense(weights, bias, Relu(), formats.output))
            continue
        axes = net.geometries[index].axes + (Axis(1),) * has_spare_axis
        layers.append(_convolution(weights, bias, axes, formats.output))
        if index == len(net.geometries) - 1 and net.design.pooling:
            layers.append(MaxPool("global") if net.design.pooling == "max" else AveragePool("global"))
    return layers, weights, bias


def _convolution(weights: Reals, bias: Reals, axes: Sequence[Axis], output: Format) -> Conv:
    rows: Any = weights.T
    biases: Any = bias
    return Conv(
        rows,
        Relu(),
        biases,
        str(output),
        kernel=tuple(axis.kernel for axis in axes),
        stride=tuple(axis.stride for axis in axes),
        padding=tuple((axis.before, axis.after) for axis in axes),
    )


def _regression(
    weights: Reals, bias: Reals, input_formats: Sequence[Format], step: float, labels: Sequence[Label]
) -> tuple[Dense, Sequence[Label]]:
    """Return the last layer and its labels. They stay scaled only if 32 bits cannot hold their own units."""
    step = max(step, _FINEST_VALUE_STEP)
    with suppress(HwnnError):
        offsets, scales = offsets_and_scales(labels)
        own_weights = weights / scales
        own_bias = _on_grid(bias / scales + offsets, step / scales)
        outputs = [
            covering_format(own_weights[:, [index]], own_bias[[index]], input_formats, step / scale)
            for index, scale in enumerate(scales)
        ]
        if [output.step for output in outputs] == list(step / scales):
            layer = dense(own_weights, own_bias, Linear(), outputs[0])
            unscaled = [replace(label, offset=0, scale=1) for label in labels]
            return replace(layer, output_format=name_formats(outputs)), unscaled
    return dense(weights, bias, Linear(), covering_format(weights, bias, input_formats, step)), labels


def _reconstruction(weights: Reals, bias: Reals, step: float, dataset: SampleSet) -> Dense:
    """Return an autoencoder's last layer, which gives features in their own format."""
    stored = dataset.features.stored
    scales = np.resize(dataset.scaling.scales, len(bias))
    centres = np.resize(dataset.scaling.centres, len(bias))
    own_bias = _on_grid(bias / scales + centres, np.maximum(step / scales, stored.step / 4))
    return dense(weights / scales, own_bias, Linear(), stored)


def _alarm(difference: Add, threshold: float, dataset: SampleSet) -> list[Layer]:
    """Return the layers that give the mean magnitude of the scaled `difference`, and the alarm."""
    stored = dataset.features.stored
    magnitude = Format(False, stored.integer_bits, stored.fraction_bits)
    gains: Any = np.ones(len(dataset.scaling.scales))
    count = dataset.outputs
    share = _on_grid(np.array(1 / count), 2.0 ** -(count.bit_length() + _MEAN_BITS - 1))
    weights: Any = [np.resize(dataset.scaling.scales, count) * share] * 2
    # Rounded up into one bit, any excess over the threshold is 1, and anything else saturates at 0.
    outputs = str(ERROR_FORMAT), str(BIT)
    return [
        difference,
        Scale(gains, Abs(), None, str(magnitude)),
        Dense(weights, Linear(), (0, -threshold), outputs, rounding="up"),
    ]


def _on_grid(values: Reals, step: Reals | float) -> Reals:
    return np.asarray(np.rint(values / step) * step)
