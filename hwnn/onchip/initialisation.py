"""The network that on-chip learning starts from: its input scaling, its size and its random weights."""

from collections.abc import Sequence
from itertools import pairwise
from math import ceil, frexp
from typing import Any, NamedTuple

import numpy as np

from hwnn.model import to_codes, to_values
from hwnn.model.rounding import Array
from hwnn.spec import (
    Activation,
    Column,
    Dense,
    Distance,
    Format,
    Layer,
    Linear,
    Relu,
    Sigmoid,
    Step,
    Tanh,
    Winner,
)
from hwnn.spec.learning import Rule
from hwnn.train.columns import standardisation
from hwnn.train.dataset import Dataset
from hwnn.train.rules.competitive import CLUSTERS, UNITS_A_CLASS, spread_rows
from hwnn.train.scaling import share_a_span

_PIXEL_BITS = 8
_STANDARDISED = Format.parse("Q3.5")
_WEIGHT_FORMAT = Format.parse("Q4.12")
_DISTANCE_BITS = 20


class _NeuronKind(NamedTuple):
    """`gain` scales LeCun's uniform initialisation, so that values keep their size from layer to layer."""

    activation: Activation
    output_format: str
    gain: float


HIDDEN = {
    "relu": _NeuronKind(Relu(), "UQ4.5", 1),
    "sigmoid": _NeuronKind(Sigmoid(1 / 16), "UQ1.8", 2),
    "tanh": _NeuronKind(Tanh(1 / 32), "Q2.7", 1),
}
_RANDOM_FEATURES = _NeuronKind(Step(low=-1), "Q2.0", 1)
_SCORES = _NeuronKind(Linear(), "Q6.6", 0.5)
_PROBABILITIES = HIDDEN["sigmoid"]._replace(gain=1)
_VALUES = _NeuronKind(Linear(), "Q4.8", 0.5)


def scaled_inputs(dataset: Dataset) -> tuple[Format, tuple[Column, ...]]:
    """Return the inputs' format and columns. All but pixels are standardised, as one rate serves them all."""
    scaling = dataset.scaling
    if share_a_span(scaling.spans):
        return scaling.formats(_PIXEL_BITS)[0], scaling.columns(_PIXEL_BITS)
    lows, steps = scaling.units()

    def standardise(index: int) -> tuple[float, float]:
        values = lows[index] + scaling.inputs[dataset.training, index].astype(float) * steps[index]
        return standardisation(values, 3)

    return _STANDARDISED, scaling.columns_with(standardise)


def default_hidden(rule: Rule, dataset: Dataset) -> tuple[int, ...]:
    """Choose the hidden layers' sizes, small enough for a cheap board's memory."""
    if rule == "competitive":
        units = UNITS_A_CLASS * len(dataset.classes) if dataset.classes else CLUSTERS
        return (max(min(units, len(dataset.training) // 2), 2),)
    if rule != "backprop":
        return ()
    inputs, outputs = dataset.sizes(())
    quarter = 4 * ceil((inputs + outputs) / 16)  # Rounded up to a multiple of 4.
    return (max(min(quarter, 32), 12, min(outputs, 64)),)


def random_layers(
    rule: Rule, sizes: Sequence[int], activation: str, rng: np.random.Generator, *, classes: bool
) -> list[Layer]:
    """Draw the layers of a multilayer perceptron. `sizes` counts its inputs and each layer's neurons.

    Under the perceptron and delta rules, hidden layers are step neurons that keep their random weights.
    """
    hidden = HIDDEN[activation] if rule == "backprop" else _RANDOM_FEATURES
    last = _SCORES if rule == "perceptron" else _VALUES
    if rule == "backprop" and classes:
        last = _PROBABILITIES
    kinds = [hidden] * (len(sizes) - 2) + [last]
    layers: list[Layer] = []
    for kind, (inputs, neurons) in zip(kinds, pairwise(sizes), strict=True):
        weights = rng.uniform(-1, 1, (neurons, inputs)) * kind.gain * np.sqrt(3 / inputs)
        bias = rng.uniform(-1, 1, neurons)
        if kind is _PROBABILITIES:  # Each class starts at a probability of 1 / neurons.
            bias[:] = -np.log(neurons - 1)
        elif kind is not _RANDOM_FEATURES:
            bias[:] = 0
        q = str(_WEIGHT_FORMAT)
        layers.append(Dense(_rounded(weights), kind.activation, _rounded(bias), kind.output_format, q, q))
    if classes:
        layers.append(Winner())
    return layers


def random_centres(rows: Array, q: Format, units: int, rng: np.random.Generator) -> list[Layer]:
    """Draw a competitive network, given `rows` of codes in the format `q`.

    The centres start on rows that lie far apart, so that none is out of every sample's reach.
    """
    centres = spread_rows(to_values(rows, [q]).astype(np.float32), units, rng)
    integer_bits = frexp(rows.shape[1] * 4.0**q.integer_bits)[1]
    distances = Format(False, integer_bits, _DISTANCE_BITS - integer_bits)
    weights: Any = np.resize(centres, (max(len(centres), 2), rows.shape[1]))
    return [Distance(weights, Linear(), None, str(distances), str(q)), Winner(lowest=True)]


def _rounded(values: Array) -> Any:
    return to_values(to_codes(values, [_WEIGHT_FORMAT]), [_WEIGHT_FORMAT])
