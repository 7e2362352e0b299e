"""`import_model` with `like`: giving a model the columns, classes and formats of a deployed network."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from hwnn.convert.agreement import Agreement, AgreementCheck
from hwnn.convert.calibration import CALIBRATION_ROWS, Samples
from hwnn.convert.source import LINEAR, Box, SourceModel, SourceStage, is_convolutional
from hwnn.convert.task import OutputTask
from hwnn.data import DataTable, note
from hwnn.errors import HwnnError
from hwnn.model import Model, Prediction, encode_fields, to_values
from hwnn.spec import Column, Network, Relu, code_limits
from hwnn.spec.encoding import offsets_and_scales
from hwnn.train.arrays import Indices, Reals
from hwnn.train.dataset import Dataset
from hwnn.train.deployed import Deployed, FloatLayer
from hwnn.train.scaling import InputRange, Scaling

# A model is suspect if it and the deployed network give different classes on over this share of the rows,
# or if its values differ from that one's by more than this share of their deviation.
_SUSPECT_CHANGED_SHARE = 0.25
_SUSPECT_DEVIATION = 0.5


def with_deployed_names(source: SourceModel, deployed: Deployed, table: DataTable | None) -> SourceModel:
    """Return `source` with the deployed columns' names. Raises `HwnnError` if it cannot take their place."""
    network = deployed.network
    if source.quantised or is_convolutional(source.stages):
        raise HwnnError("--like takes a float model with a chain of dense layers; give that, or leave it out")
    if any(column.categories for column in network.data_columns):
        raise HwnnError(f"{network.name} has columns of words, which a model cannot take; use train --like")
    sizes = [source.inputs, *(len(stage.bias) for stage in source.stages if not stage.elementwise)]
    outputs = max(source.outputs, 2) if network.classes else source.outputs
    if (source.inputs, outputs) != (network.inputs, deployed.sizes[-1]):
        raise deployed.shape_error(sizes)
    if source.is_classifier and not network.classes:
        raise deployed.error("the model chooses a class", "gives values")
    names = tuple(column.name for column in _columns(network) if column.name)
    taken = source.input_names
    subject = "the model takes"
    if taken is None and table:
        in_table = tuple(field.name or "" for field in table.fields if field.name in names)
        taken = in_table if len(in_table) == len(names) else None
        subject = "the model takes its inputs in the data's order,"
    if names and taken not in (None, names):
        raise deployed.error(f"{subject} {', '.join(taken or ()):.100}", f"takes {', '.join(names):.100}")
    return dataclasses.replace(source, input_names=names) if names and table and table.has_header else source


def assumed_classes(source: SourceModel, deployed: Deployed) -> list[str] | None:
    """Return the deployed classes, if the model names none and so is taken to have their order."""
    classes = deployed.network.classes
    return list(classes) if classes and not source.classes else None


def _columns(network: Network) -> list[Column]:
    return [column for column in network.data_columns if not column.ignore]


def input_range(deployed: Deployed) -> Box:
    """Return the values, in the data's units, that the core takes without clamping them."""
    gain, shift = _input_map(deployed)
    gain = np.where(gain != 0, gain, np.nan)
    network = deployed.network
    offsets, scales = offsets_and_scales(_columns(network))
    on_wires = to_values(code_limits(network.input_formats), network.input_formats) / scales + offsets
    inside = (to_values(code_limits(deployed.input_formats), deployed.input_formats) - shift) / gain
    return Box(
        np.fmax(on_wires.min(axis=0), inside.min(axis=0)), np.fmin(on_wires.max(axis=0), inside.max(axis=0))
    )


def with_whole_numbers(rows: Reals, deployed: Deployed) -> Reals:
    """Round synthetic `rows` in the columns where the deployed network takes only whole numbers."""
    return np.where([column.whole for column in _columns(deployed.network)], np.rint(rows), rows)


def _input_map(deployed: Deployed) -> tuple[Reals, Reals]:
    """Return the gain and shift from the data's units to the values that the first dense layer takes."""
    offsets, gain = offsets_and_scales(_columns(deployed.network))
    shift = -offsets * gain
    for layer in deployed.gains:
        gains = np.resize(np.sum(layer.weights, axis=1), len(gain))
        shift = shift * gains + np.resize(layer.bias, len(gain))
        gain = gain * gains
    return gain, shift


@dataclass(frozen=True, eq=False)
class _ReorderedTask(OutputTask):
    """A classifier whose class k is the model's class `order[k]`."""

    order: Any = None

    @property
    def stages(self) -> tuple[SourceStage, ...]:
        *hidden, last = super().stages
        return *hidden, SourceStage(last.matrix[:, self.order], last.bias[self.order])

    def answers(self, rows: Reals) -> Reals:
        return _renumbered(super().answers(rows), self.order)


def _renumbered(answers: Reals, order: Indices) -> Reals:
    return np.asarray(np.argsort(order)[answers.astype(int)], float)


def _within(dataset: Dataset, inputs: Box) -> Scaling:
    """Return the data's scaling, with each range cut to that of `inputs`."""
    spans = []
    for span, low, high in zip(dataset.scaling.spans, *inputs, strict=True):
        ends = np.clip([span.low, span.high], low, high)
        if span.whole:
            ends = np.array([np.ceil(ends[0] - 0.5), np.floor(ends[1] + 0.5)])
        spans.append(InputRange(float(ends[0]), float(ends[1]), span.whole, span.integer_bits))
    return Scaling([Column(field.name) for field in dataset.fields], dataset.fields, dataset.training, spans)


def as_deployed(task: OutputTask, samples: Samples, deployed: Deployed) -> tuple[OutputTask, Samples]:
    """Return the task with the deployed order of classes, and samples that draw rows which the core takes.

    A range that the user stated is kept whole, so that the check counts what the core clamps within it.
    """
    network = deployed.network
    dataset = samples.dataset
    if not samples.has_stated_range:
        dataset = dataclasses.replace(dataset, scaling=_within(dataset, input_range(deployed)))
    if bool(task.classes) != bool(network.classes):
        kinds = ("chooses a class", "gives values")[:: 1 if task.classes else -1]
        raise deployed.error(f"the model {kinds[0]}", kinds[1])
    if task.classes and network.classes and task.classes != network.classes:
        if set(task.classes) != set(network.classes):
            raise deployed.error(
                f"the model has the classes {', '.join(task.classes):.100}",
                f"has {', '.join(network.classes):.100}",
            )
        order = np.array([task.classes.index(name) for name in network.classes])
        task = _ReorderedTask(task.source, task.offset, task.scale, network.classes, task.threshold, order)
        dataset = dataclasses.replace(
            dataset, classes=network.classes, truth=_renumbered(dataset.truth, order)
        )
        samples = dataclasses.replace(samples, answers=_renumbered(samples.answers, order))
    return task, dataclasses.replace(samples, dataset=dataset)


def quantise_like(
    deployed: Deployed,
    task: OutputTask,
    samples: Samples,
    check: AgreementCheck,
    name: str,
    rng: np.random.Generator,
    *,
    fine_tune: bool,
) -> tuple[Network, Agreement, list[str]]:
    """Return the network in the deployed formats that does best in the `check`, its agreement, and warnings.

    Without `fine_tune`, the weights are only rounded.
    """
    rows = samples.calibration(rng)
    rows = np.vstack([rows, samples.interpolated(rng.choice(samples.rows, CALIBRATION_ROWS // 2), rng)])
    if not task.classes:
        rows = np.vstack([rows, samples.extreme(CALIBRATION_ROWS // 5, rng)])
    network = _taking_fractions(deployed.network)
    codes = deployed.scaled(encode_fields(network, samples.fields(rows), np.int64)[0])
    clamped = encode_fields(network, samples.table_fields(samples.rows))[1].astype(bool).sum()
    if clamped:
        note(f"{clamped:,} row(s) have a value beyond the deployed input range, which is clamped.")
    results = []
    for network in deployed.updates(_teacher(task.stages, deployed, rows), codes, name, rng):
        agreement = check.agreement(_taking_fractions(network))
        # The network was fitted to the table's rows, so only the estimates show how it does on others.
        loss = max(agreement.loss, *check.estimates(_taking_fractions(network)))
        results.append((network, agreement, loss))
        if not (loss and fine_tune):
            break
    network, agreement, loss = min(results, key=lambda result: (result[1].loss > check.limit, result[2]))
    warnings = []
    if agreement.loss <= check.limit < loss:
        warnings.append(
            f"On synthetic rows the network disagrees by {loss:.2%}, which is more than --max-loss. "
            "Check it on more rows, or leave out --like and build a new core."
        )
    if _is_unlike(deployed.network, samples):
        warnings.append(
            f"The model's answers are far from those of the deployed {deployed.network.name}. "
            "Check the order of its inputs and classes, and give any --input-scale and --input-offset again."
        )
    return network, agreement, warnings


def _is_unlike(deployed: Network, samples: Samples) -> bool:
    """Whether the model answers so unlike the `deployed` network that it may mean something else."""
    network = _taking_fractions(deployed)
    codes, _ = encode_fields(network, samples.table_fields(samples.rows))
    answers = Prediction(network, Model(network)(codes)).values
    if network.classes:
        return bool(np.mean(answers[:, 0] != samples.answers[:, 0]) > _SUSPECT_CHANGED_SHARE)
    differences = np.sqrt(np.mean((answers - samples.answers) ** 2, axis=0))
    deviations = answers.std(axis=0)
    return bool((differences > _SUSPECT_DEVIATION * deviations)[deviations > 0].any())


def _taking_fractions(network: Network) -> Network:
    """The same network, but that no column refuses the fractions in synthetic rows."""
    if not network.columns:
        return network
    return replace(network, columns=tuple(replace(column, whole=False) for column in network.columns))


def _teacher(stages: Sequence[SourceStage], deployed: Deployed, rows: Reals) -> list[FloatLayer]:
    """Return the stages as a function from the core's input values to class scores, or its output values."""
    layers = [FloatLayer(stage.matrix, stage.bias, stage.activation or LINEAR) for stage in stages]
    gain, shift = _input_map(deployed)
    inverse = np.divide(1, gain, out=np.zeros(len(gain)), where=gain != 0)
    layers[0] = layers[0].after(inverse, np.where(gain != 0, -shift * inverse, rows.mean(axis=0)))
    if deployed.network.classes:
        return layers
    offsets, scales = offsets_and_scales(deployed.network.data_labels)
    if len(stages) > max(len(deployed.layers), 1) and stages[-1].elementwise:
        # The labels hold the scale of what follows a last activation, and any by which a ReLU was rescaled.
        is_rescaled = isinstance(deployed.layers[-1].activation, Relu)
        return [*layers[:-2], layers[-2].with_sums(stages[-1].weights * scales if is_rescaled else 1)]
    return [*layers[:-1], layers[-1].with_sums(scales, -offsets * scales)]
