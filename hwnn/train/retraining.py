"""`fit` with `like`: training a new network that loads into a deployed network's core.

It starts from random weights. The deployed ones may have seen the held-out rows, and would flatter the score.
"""

from typing import Any

import numpy as np

from hwnn.data import DataTable, Field, note
from hwnn.errors import HwnnError
from hwnn.model.encoding import encode_fields, match_fields
from hwnn.spec import Column, Linear, Network
from hwnn.spec.activations import as_activation
from hwnn.spec.encoding import offsets_and_scales
from hwnn.train.arrays import Reals
from hwnn.train.class_weights import with_class_weights
from hwnn.train.columns import LabelChoice
from hwnn.train.dataset import Dataset, class_indices, describe_labels, labelled_rows
from hwnn.train.deployed import Deployed, FloatLayer
from hwnn.train.mlp import Mlp
from hwnn.train.model_selection import train_float
from hwnn.train.options import HIDDEN_ACTIVATIONS
from hwnn.train.result import TrainingResult, measure
from hwnn.train.scaling import Scaling
from hwnn.train.splitting import choose_hold_out, find_log

# The quantised network imitates the float one on at most so many rows, and on so many blends of them.
_MAX_ROWS = 20_000
_BLENDS = 4000


def fit_like(
    deployed: Deployed, table: DataTable, label: LabelChoice, name: str, seed: int, rng: np.random.Generator
) -> TrainingResult:
    """Train a float network of the deployed one's shape, and quantise it to the deployed formats."""
    activation = _hidden_activation(deployed)
    dataset = with_class_weights(_prepare(deployed, table, label, rng), seed)
    net = train_float(dataset, deployed.sizes[1:-1], activation, rng).net
    rows = dataset.inputs[rng.permutation(dataset.oversampled(dataset.training))[:_MAX_ROWS]]
    rows = np.concatenate([rows, dataset.scaling.blends(rows, _BLENDS, rng)])
    low, unit = dataset.scaling.units()
    limits = np.array([(stored.min_code, stored.max_code) for stored in deployed.input_formats]).T
    codes = np.rint(low + rows * unit).clip(*limits).astype(np.int64)
    *_, network = deployed.updates(_teacher(net, dataset, deployed), codes, name, rng)
    return measure(network, dataset, dataset.answers(net(dataset.inputs[dataset.scored])))


def _hidden_activation(deployed: Deployed) -> str:
    *hidden, last = (layer.activation for layer in deployed.layers)
    kinds = {activation.kind for activation in hidden} or {"relu"}
    if len(kinds) > 1 or not kinds <= set(HIDDEN_ACTIVATIONS) or last != Linear():
        raise HwnnError(
            "training --like needs hidden layers that are all ReLU, all sigmoid or all tanh, and a linear "
            f"last layer, which {deployed.network.name} lacks; retrain its model, and use import --like"
        )
    return kinds.pop()


def _prepare(deployed: Deployed, table: DataTable, label: LabelChoice, rng: np.random.Generator) -> Dataset:
    """Return a data set of the deployed columns and classes. Its inputs are scaled from the core's codes."""
    network = deployed.network
    fields, label_fields = match_fields(network, table, label)
    if len(label_fields) != (1 if network.classes else deployed.sizes[-1]):
        names = ", ".join(repr(each.name) for each in network.data_labels if each.name)
        raise HwnnError(
            f"it lacks the label column(s) {names:.100}{' ' if names else ''}that {network.name} predicts; "
            "add them, or choose them with --label"
        )
    unused = [field for field in table.fields if field not in (*fields, *label_fields, table.group)]
    if unused:
        note(f"The deployed {network.name} does not take {', '.join(map(str, unused)):.200}.")
    truth = _truth(deployed, label_fields)
    classes = class_indices(truth, network.classes)
    used = (column for column in network.data_columns if not column.ignore)
    inputs = dict(zip(fields, used, strict=True))
    times, _ = find_log(table, label_fields, inputs, classes)
    rows = labelled_rows(truth, label_fields)
    splitter, training, held_out = choose_hold_out(table, inputs, times, rows, classes, rng)
    _check_classes_present(network, classes[training])
    codes = deployed.scaled(encode_fields(network, fields)[0])
    coded = [Field(None, position, column) for position, column in enumerate(codes.T.astype(float), 1)]
    return Dataset(
        describe_labels(table, label_fields, network.classes, truth[training]),
        network.classes,
        truth,
        training,
        held_out,
        splitter=splitter,
        has_test_rows=table.test_start is not None,
        fields=fields,
        scaling=Scaling([Column()] * len(coded), coded, training, classes=classes[training]),
    )


def _truth(deployed: Deployed, labels: list[Field]) -> Reals:
    classes = deployed.network.classes
    if not classes:
        return np.column_stack([field.numbers() for field in labels])
    indices, present = labels[0].indices_among(classes)
    unknown = present & (indices < 0)
    if unknown.any():
        row = int(unknown.argmax())
        raise deployed.error(
            f"{labels[0].place(row)} has the class {labels[0].cell(row)!r:.40}",
            f"has only {', '.join(classes):.100}",
        )
    return np.where(present, indices, np.nan)[:, None]


def _check_classes_present(network: Network, trained: Any) -> None:
    absent = [name for index, name in enumerate(network.classes or ()) if index not in trained]
    if absent:
        raise HwnnError(
            f"no training row has the class {', '.join(absent):.100}, which the deployed {network.name} "
            "would then never give; add such rows, as training starts afresh"
        )


def _teacher(net: Mlp, dataset: Dataset, deployed: Deployed) -> list[FloatLayer]:
    """Return `net` as a function from the core's input values to class scores, or to its output values."""
    activations = [*[as_activation(net.activation).value] * (net.depth - 1), Linear().value]
    layers = []
    for index, activation in enumerate(activations):
        weights, bias = net.layer(index)
        layers.append(FloatLayer(weights.astype(float), bias.astype(float), activation))
    low, unit = dataset.scaling.units()
    steps = np.array([stored.step for stored in deployed.input_formats])
    layers[0] = layers[0].after(1 / (steps * unit), -low / unit)
    if not dataset.classes:
        offsets, scales = offsets_and_scales(dataset.labels)
        core_offsets, core_scales = offsets_and_scales(deployed.network.data_labels)
        layers[-1] = layers[-1].with_sums(core_scales / scales, (offsets - core_offsets) * core_scales)
    return layers
