"""Knowledge distillation, with the source model as the teacher.

`distil` trains a new, smaller student for a budget of logic cells. `fine_tuned` keeps the model's own layers,
and uses quantisation-aware training to narrow them further than rounding alone can.
"""

import dataclasses
import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from hwnn.convert.agreement import Agreement, AgreementCheck
from hwnn.convert.bounds import propagate
from hwnn.convert.calibration import Samples, in_blocks
from hwnn.convert.source import RELU, SIGMOID, TANH, Box, SourceStage, is_convolutional, run
from hwnn.data import note
from hwnn.errors import HwnnError
from hwnn.limits import MAX_FORMAT_BITS
from hwnn.model import to_values
from hwnn.spec import Format, Linear, Network, Relu, code_limits
from hwnn.spec.encoding import offsets_and_scales
from hwnn.train.arrays import Floats
from hwnn.train.class_weights import with_class_weights
from hwnn.train.dataset import Dataset
from hwnn.train.distillation import fine_tune
from hwnn.train.evaluation import neuron_layers
from hwnn.train.mlp import Mlp, softmax
from hwnn.train.model_selection import ModelSelection
from hwnn.train.pruning import train_for_size
from hwnn.train.quantise import NARROWEST, Widths, as_network, quantised
from hwnn.train.result import TrainingResult
from hwnn.train.width_search import lower_field, narrow

log = logging.getLogger(__name__)

_SYNTHETIC_ROWS = 4000
# Scores that spread further than this are not logits, and would teach only the winner.
_MAX_LOGIT_SPREAD = 8


def distil(
    stages: Sequence[SourceStage],
    samples: Samples,
    name: str,
    max_cells: int,
    seed: int,
    rng: np.random.Generator,
) -> TrainingResult:
    """Train a student of at most `max_cells`. Classes that the teacher seldom gives are weighted up."""
    dataset = samples.dataset
    if dataset.classes:
        answers = np.zeros_like(dataset.truth)
        answers[samples.rows] = samples.answers
        # The teacher answers rows with no label too.
        training = np.setdiff1d(samples.rows, dataset.held_out)
        dataset = with_class_weights(dataclasses.replace(dataset, truth=answers, training=training), seed)
    return train_for_size(dataset, name, max_cells, rng, teacher=_teacher_outputs(stages, dataset))


def _teacher_outputs(stages: Sequence[SourceStage], dataset: Dataset) -> Floats:
    """Return the model's outputs for every row: standardised values, or logits at a usable temperature."""
    outputs = in_blocks(lambda rows: run(stages, rows), dataset.fields, np.arange(len(dataset.truth)))
    if not dataset.classes:
        return dataset.scaled(outputs)
    outputs -= outputs.mean(axis=1, keepdims=True)
    scores = np.sort(outputs[dataset.training], axis=1)
    margin = np.sqrt(np.mean((scores[:, -1] - scores[:, -2]) ** 2))
    # A class that is nearly always far behind must not shrink the differences between the others.
    spread = min(scores.std(), margin) or 1
    wanted_spread = np.clip(spread, _MAX_LOGIT_SPREAD / 4, _MAX_LOGIT_SPREAD)
    return np.asarray(outputs * wanted_spread / spread, np.float32)


def check_tunable(stages: Sequence[SourceStage]) -> None:
    """Raise `HwnnError` unless the model is a multilayer perceptron of a kind that hwnn can train."""
    if is_convolutional(stages):
        raise HwnnError("--fine-tune cannot train convolutions or pools; leave it out")
    activations = {stage.activation for stage in stages[:-1]}
    if len(activations) > 1 or not activations <= {RELU, SIGMOID, TANH} or stages[-1].elementwise:
        raise HwnnError(
            "--fine-tune needs hidden layers that are all ReLU, all sigmoid or all tanh, and a linear last "
            "layer; leave it out"
        )


def fine_tuned(
    start: Network,
    stages: Sequence[SourceStage],
    samples: Samples,
    check: AgreementCheck,
    rng: np.random.Generator,
) -> tuple[Network, Agreement] | None:
    """Narrow the weights of `start`, and then its inputs, with training at each width.

    Returns the narrowest network that passes the `check` and its agreement, or None if none does.
    """
    dataset = samples.dataset
    tolerances = np.maximum(check.limit, list(check.estimates(start)))
    teacher = _as_mlp(stages, dataset)
    rows = dataset.inputs[dataset.training]
    if len(rows) < 2 * _SYNTHETIC_ROWS:
        rows = np.concatenate([rows, dataset.scaling.blends(rows, _SYNTHETIC_ROWS, rng)])
    targets = softmax(teacher(rows)) if dataset.classes else teacher(rows)
    schedule = ModelSelection(dataset, teacher.activation, rng).schedule(0, len(rows))

    layers = neuron_layers(start)
    input_bits = max(input_format.width for input_format in start.input_formats)
    weight_bits = max(layers, key=lambda layer: layer.weight_codes.size).weight_q.width
    max_weight_bits = max(layer.weight_q.width for layer in layers)
    hidden_bits = max((layer.output_formats[0].width for layer in layers[:-1]), default=NARROWEST.hidden)
    accepted: dict[Widths, tuple[Network, Agreement]] = {}

    def accept(widths: Widths) -> bool:
        student = quantised(teacher, dataset.scaling, widths, rows[:_SYNTHETIC_ROWS], max_weight_bits)
        inputs = dataset.scaling.rounded(rows, widths.inputs)
        fine_tune(student, inputs, targets, schedule, rng, classes=bool(dataset.classes))
        network = _without_clamping(as_network(student, dataset, start.name, widths.inputs))
        agreement = check.agreement(network)
        message = "  fine-tuned with %d-bit weights and %d-bit inputs: disagreement %.2f%%"
        log.info(message, widths.weights, widths.inputs, 100 * agreement.loss)
        if agreement.loss > check.limit or (list(check.estimates(network)) > tolerances).any():
            return False
        accepted[widths] = network, agreement
        return True

    moves = [
        lower_field("weights", range(NARROWEST.weights, weight_bits)),
        lower_field("inputs", range(NARROWEST.inputs, input_bits)),
    ]
    best = narrow(Widths(input_bits, weight_bits, hidden_bits + 1), accept, moves)
    if not accepted:
        note("Fine-tuning found no narrower formats, so the plain import is kept.")
    return accepted.get(best)


def _without_clamping(network: Network) -> Network:
    """Widen the output formats, which training chose for its own rows, so that no input makes one clamp."""
    layers: list[Any] = list(network.layers)
    values = Box(*to_values(code_limits(network.input_formats), network.input_formats))
    for index, layer in enumerate(neuron_layers(network)):
        if not isinstance(layer.activation, Relu | Linear):
            return network
        sums = propagate(SourceStage(np.array(layer.weights).T, np.array(layer.bias)), values)
        signed = isinstance(layer.activation, Linear)
        values = sums if signed else Box(RELU(sums.low), RELU(sums.high))
        trained = layer.output_formats[0]
        _, magnitude_bits = math.frexp(np.abs(values).max() + trained.step)
        integer_bits = magnitude_bits + 1 if signed else magnitude_bits
        fraction_bits = min(trained.fraction_bits, MAX_FORMAT_BITS - integer_bits)
        layers[index] = replace(layer, output_format=str(Format(signed, integer_bits, fraction_bits)))
    return replace(network, layers=tuple(layers))


def _as_mlp(stages: Sequence[SourceStage], dataset: Dataset) -> Mlp:
    """Return the same function as a trainable network, from the data set's scaled inputs to its targets."""
    low, step = dataset.scaling.units()
    stages = [stages[0].after(step, low), *stages[1:]]
    last = stages[-1]
    if dataset.classes:
        # Only differences between scores matter, so of two classes the first needs no weights.
        weights = last.weights - last.weights[:, :1] if len(last.bias) == 2 else last.weights
        stages[-1] = SourceStage(weights, last.bias - last.bias[0])
    else:
        offsets, scales = offsets_and_scales(dataset.labels)
        stages[-1] = SourceStage(last.weights * scales, (last.bias - offsets) * scales)
    activation: Any = stages[0].activation or RELU
    centre = dataset.inputs[dataset.training].mean(axis=0)
    return Mlp.from_layers([(stage.matrix, stage.bias) for stage in stages], activation.kind, centre)
