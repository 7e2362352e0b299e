"""Training with the source model as the teacher: for narrower formats, or for a number of cells."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from hwnn.convert.agreement import Agreement, AgreementCheck
from hwnn.convert.calibration import Samples, in_blocks
from hwnn.convert.source import RELU, SIGMOID, TANH, Box, SourceLayer, propagate, run
from hwnn.data.notes import note
from hwnn.errors import HwnnError
from hwnn.limits import MAX_FORMAT_BITS
from hwnn.spec import Format, Linear, Network, Relu
from hwnn.spec.encoding import offsets_and_scales
from hwnn.train.class_weights import with_class_weights
from hwnn.train.dataset import Dataset
from hwnn.train.distillation import fine_tune
from hwnn.train.evaluation import neuron_layers
from hwnn.train.mlp import Mlp, softmax
from hwnn.train.model_selection import ModelSelection
from hwnn.train.pruning import train_for_size
from hwnn.train.quantise import NARROWEST, Widths, as_network, quantised
from hwnn.train.result import TrainingResult
from hwnn.train.scaling import Floats

log = logging.getLogger(__name__)

_MADE_UP_ROWS = 4000
# Scores that stray further from their mean are not logits, and would teach only the winner.
_LOGIT_SPREAD = 8


def imitation(
    stages: Sequence[SourceLayer],
    samples: Samples,
    name: str,
    max_cells: int,
    seed: int,
    rng: np.random.Generator,
) -> TrainingResult:
    """A new network of at most `max_cells`. Classes that the source seldom gives count for more."""
    dataset = samples.dataset
    if dataset.classes:
        answers = np.zeros_like(dataset.truth)
        answers[samples.rows] = samples.answers
        # The source answers rows with no label too.
        training = np.setdiff1d(samples.rows, dataset.held_out)
        dataset = with_class_weights(dataclasses.replace(dataset, truth=answers, training=training), seed)
    return train_for_size(dataset, name, max_cells, rng, teacher=_teacher_outputs(stages, dataset))


def _teacher_outputs(stages: Sequence[SourceLayer], dataset: Dataset) -> Floats:
    """The model's outputs for every row, in the form of the problem's targets."""
    outputs = in_blocks(lambda rows: run(stages, rows), dataset.fields, np.arange(len(dataset.truth)))
    if not dataset.classes:
        return dataset.scaled(outputs)
    outputs -= outputs.mean(axis=1, keepdims=True)
    scores = np.sort(outputs[dataset.training], axis=1)
    lead = np.sqrt(np.mean((scores[:, -1] - scores[:, -2]) ** 2))
    # A class that is nearly always far behind must not shrink the differences between the others.
    spread = min(scores.std(), lead) or 1
    return np.asarray(outputs * np.clip(spread, _LOGIT_SPREAD / 4, _LOGIT_SPREAD) / spread, np.float32)


def check_tunable(stages: Sequence[SourceLayer]) -> None:
    curves = {stage.activation for stage in stages[:-1]}
    if len(curves) > 1 or not curves <= {RELU, SIGMOID, TANH} or stages[-1].elementwise:
        raise HwnnError(
            "--fine-tune needs hidden layers that are all ReLU, all sigmoid or all tanh, and a linear last "
            "layer; leave it out"
        )


def fine_tuned(
    start: Network,
    stages: Sequence[SourceLayer],
    samples: Samples,
    check: AgreementCheck,
    rng: np.random.Generator,
) -> tuple[Network, Agreement] | None:
    """A network with narrower weights than `start` that keeps the model's answers, if training finds one."""
    dataset = samples.dataset
    best = None
    allowed = np.maximum(check.limit, list(check.estimates(start)))
    teacher = _as_perceptrons(stages, dataset)
    lessons = dataset.inputs[dataset.training]
    if len(lessons) < 2 * _MADE_UP_ROWS:
        lessons = np.concatenate([lessons, dataset.scaling.blends(lessons, _MADE_UP_ROWS, rng)])
    targets = softmax(teacher(lessons)) if dataset.classes else teacher(lessons)
    schedule = ModelSelection(dataset, teacher.activation, rng).schedule(0, len(lessons))
    layers = neuron_layers(start)
    largest = max(layers, key=lambda layer: layer.weight_codes.size)
    hidden = max((layer.output_formats[0].width for layer in layers[:-1]), default=NARROWEST.hidden)
    widths = Widths(max(each.width for each in start.input_formats), largest.weight_q.width, hidden + 1)
    spared = max(layer.weight_q.width for layer in layers)
    for kind, least in ("weights", NARROWEST.weights), ("inputs", NARROWEST.inputs):
        while (bits := getattr(widths, kind) - 1) >= least:
            narrower = widths._replace(**{kind: bits})
            net = quantised(teacher, dataset.scaling, narrower, lessons[:_MADE_UP_ROWS], spared)
            inputs = dataset.scaling.rounded(lessons, narrower.inputs)
            fine_tune(net, inputs, targets, schedule, rng, classes=bool(dataset.classes))
            network = _without_clamping(as_network(net, dataset, start.name, narrower.inputs))
            agreement = check.agreement(network)
            log.info("  fine-tuned with %d-bit %s: disagreement %.2f%%", bits, kind, 100 * agreement.loss)
            if agreement.loss > check.limit or (list(check.estimates(network)) > allowed).any():
                break
            best = network, agreement
            widths = narrower
    if best is None:
        note("Fine-tuning found no narrower formats, so the plain import is kept.")
    return best


def _without_clamping(network: Network) -> Network:
    """Training picks formats for its rows alone. These keep the steps, and hold all that inputs reach."""
    layers: list[Any] = list(network.layers)
    values = Box(
        *np.array(
            [(each.min_code * each.step, each.max_code * each.step) for each in network.input_formats]
        ).T
    )
    for index, layer in enumerate(neuron_layers(network)):
        sums = propagate(SourceLayer(np.array(layer.weights).T, np.array(layer.bias)), values)
        if not isinstance(layer.activation, Relu | Linear):
            return network
        signed = isinstance(layer.activation, Linear)
        values = sums if signed else Box(RELU(sums.low), RELU(sums.high))
        stored = layer.output_formats[0]
        integer_bits = math.frexp(np.abs(values).max() + stored.step)[1] + signed
        fraction_bits = min(stored.fraction_bits, MAX_FORMAT_BITS - integer_bits)
        layers[index] = replace(layer, output_format=str(Format(signed, integer_bits, fraction_bits)))
    return replace(network, layers=tuple(layers))


def _as_perceptrons(stages: Sequence[SourceLayer], dataset: Dataset) -> Mlp:
    """The same function, from the problem's inputs to its targets."""
    low, step = dataset.scaling.units()
    stages = [stages[0].after(step, low), *stages[1:]]
    last = stages[-1]
    if dataset.classes:
        stages[-1] = SourceLayer(
            last.weights - last.weights[:, :1] * (len(last.bias) == 2), last.bias - last.bias[0]
        )
    else:
        offsets, scales = offsets_and_scales(dataset.labels)
        stages[-1] = SourceLayer(last.weights * scales, (last.bias - offsets) * scales)
    curve: Any = stages[0].activation or RELU
    centre = dataset.inputs[dataset.training].mean(axis=0)
    net = Mlp([len(low), *(len(stage.bias) for stage in stages)], curve.kind, centre)
    for weights, bias, stage in zip(net.weights, net.biases, stages, strict=True):
        weights[:], bias[:] = stage.matrix, stage.bias
    net.biases[0] += centre @ net.weights[0]
    return net
