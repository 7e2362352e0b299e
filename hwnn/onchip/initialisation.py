"""A network with random weights, shaped and scaled to suit the data and the rule."""

from collections.abc import Sequence
from itertools import pairwise
from math import ceil, frexp
from typing import Any

import numpy as np

from hwnn.model import to_codes, to_values
from hwnn.model.rounding import Array
from hwnn.spec import Column, Dense, Distance, Format, Layer, Linear, Relu, Sigmoid, Step, Tanh, Winner
from hwnn.spec.learning import Rule
from hwnn.train.columns import standardisation
from hwnn.train.dataset import Dataset
from hwnn.train.rules.competitive import CLUSTERS, UNITS_A_CLASS, spread_rows
from hwnn.train.scaling import share_a_span

_INPUT_BITS, _STANDARD, _WEIGHT = 8, Format.parse("Q3.5"), Format.parse("Q4.12")
_DISTANCE_BITS = 20
# Each activation, its format, and the spread of weights that keeps values the same size from layer to layer.
HIDDEN: dict[str, tuple[Any, str, float]] = {
    "relu": (Relu(), "UQ4.5", 1),
    "sigmoid": (Sigmoid(1 / 16), "UQ1.8", 2),
    "tanh": (Tanh(1 / 32), "Q2.7", 1),
}
_STEPS, _SCORES, _VALUES = (Step(low=-1), "Q2.0", 1), (Linear(), "Q6.6", 0.5), (Linear(), "Q4.8", 0.5)


def scaled_inputs(dataset: Dataset) -> tuple[Format, tuple[Column, ...]]:
    """Pixels keep their scale. Other numbers get a mean of 0 and a spread of 1, as one rate serves all."""
    scaling = dataset.scaling
    if share_a_span(scaling.spans):
        return scaling.formats(_INPUT_BITS)[0], scaling.columns(_INPUT_BITS)
    lows, steps = scaling.units()
    return _STANDARD, scaling.columns_with(
        lambda at: standardisation(
            lows[at] + scaling.inputs[dataset.training, at].astype(float) * steps[at], 3
        )
    )


def usual_hidden(rule: Rule, dataset: Dataset) -> tuple[int, ...]:
    """Small enough for a cheap board's memory."""
    if rule == "competitive":
        units = UNITS_A_CLASS * len(dataset.classes) if dataset.classes else CLUSTERS
        return (max(min(units, len(dataset.training) // 2), 2),)
    if rule != "backprop":
        return ()
    inputs, outputs = dataset.sizes(())
    return (max(min(4 * ceil((inputs + outputs) / 16), 32), 12, min(outputs, 64)),)


def random_layers(
    rule: Rule, sizes: Sequence[int], activation: str, rng: np.random.Generator, *, classes: bool
) -> list[Layer]:
    """Under the perceptron and delta rules, hidden layers are step neurons that stay as they start."""
    hidden = HIDDEN[activation] if rule == "backprop" else _STEPS
    last = _SCORES if rule == "perceptron" else _VALUES
    if rule == "backprop" and classes:
        last = *HIDDEN["sigmoid"][:2], 1
    layers: list[Layer] = []
    for index, (inputs, neurons) in enumerate(pairwise(sizes), 2):
        kind, stored, spread = last if index == len(sizes) else hidden
        weights = rng.uniform(-1, 1, (neurons, inputs)) * spread * np.sqrt(3 / inputs)
        bias = rng.uniform(-1, 1, neurons) * isinstance(kind, Step)
        if isinstance(kind, Sigmoid) and index == len(sizes):  # Each class starts at its share of the rows.
            bias -= np.log(neurons - 1)
        layers.append(Dense(_held(weights), kind, _held(bias), stored, str(_WEIGHT), str(_WEIGHT)))
    return layers + [Winner()] * classes


def random_centres(rows: Array, stored: Format, units: int, rng: np.random.Generator) -> list[Layer]:
    """Centres start on `rows` of codes that lie far apart, so that none is out of every sample's reach."""
    centres = spread_rows(to_values(rows, [stored]).astype(np.float32), units, rng)
    whole_bits = frexp(rows.shape[1] * 4.0**stored.integer_bits)[1]
    distances = Format(False, whole_bits, _DISTANCE_BITS - whole_bits)
    weights: Any = np.resize(centres, (max(len(centres), 2), rows.shape[1]))
    return [Distance(weights, Linear(), None, str(distances), str(stored)), Winner(lowest=True)]


def _held(values: Array) -> Any:
    return to_values(to_codes(values, [_WEIGHT]), [_WEIGHT])
