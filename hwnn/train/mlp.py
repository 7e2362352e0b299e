"""Back-propagation, in floats or through the roundings of fixed-point formats."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from hwnn.spec import Format
from hwnn.train.scaling import Floats

# Each activation, and its slope in terms of its output.
ACTIVATIONS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "relu": (lambda sums: np.maximum(sums, 0), lambda outputs: outputs > 0),
    "sigmoid": (lambda sums: np.tanh(sums / 2) / 2 + 0.5, lambda outputs: outputs * (1 - outputs)),
    "tanh": (np.tanh, lambda outputs: 1 - outputs * outputs),
}


@dataclass(frozen=True)
class LayerFormats:
    """The roundings in a layer. `output` is None for the last one, whose range is never cut."""

    weights: Format
    bias_step: float
    output: Format | None
    grid: float | None = None


class Mlp:
    """Dense layers of the given `sizes`, inputs first. The last layer is linear.

    `weights` (one column a neuron) and `biases` are views of the one vector `parameters`. The first
    layer measures its inputs from `centre`, which makes learning quicker and ends up in its bias.
    With `formats`, every pass rounds as the hardware will, and gradients go straight through.
    """

    def __init__(self, sizes: Sequence[int], activation: str, centre: Floats) -> None:
        self.sizes, self.activation, self.centre = tuple(sizes), activation, centre
        self.formats: Sequence[LayerFormats] | None = None
        self.parameters = np.zeros(
            sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes)), np.float32
        )
        self.weights, self.biases = self.views(self.parameters)

    def randomise(self, rng: np.random.Generator, spread: float = 1) -> None:
        """Draw weights that make each layer's sums about `spread` times as large as its inputs."""
        for weights in self.weights:
            weights[:] = rng.normal(0, spread / np.sqrt(len(weights)), weights.shape)

    def views(self, vector: Floats) -> tuple[list[Floats], list[Floats]]:
        """Each layer's weights and biases within a vector laid out like `parameters`."""
        weights, biases, start = [], [], 0
        for inputs, outputs in pairwise(self.sizes):
            block = vector[start : start + (inputs + 1) * outputs].reshape(inputs + 1, outputs)
            weights.append(block[:-1])
            biases.append(block[-1])
            start += block.size
        return weights, biases

    def layer(self, index: int) -> tuple[Floats, Floats]:
        """The weights and biases that a pass uses."""
        weights, bias = self.weights[index], self.biases[index]
        if self.formats:
            weights = rounded(weights, self.formats[index].weights)
        if index == 0:
            bias = bias - self.centre @ weights
        if self.formats:
            bias = np.rint(bias / self.formats[index].bias_step) * self.formats[index].bias_step
        return weights, bias

    def trace(self, inputs: Floats) -> tuple[list[Floats], list[Floats]]:
        """The inputs and each layer's outputs, and the weights that made them."""
        values, used = [inputs], []
        for index in range(len(self.weights)):
            weights, bias = self.layer(index)
            sums = values[-1] @ weights
            sums += bias
            if index < len(self.weights) - 1:
                formats = self.formats[index] if self.formats else None
                if formats and formats.grid:
                    sums = (np.floor(sums / formats.grid) + 0.5) * formats.grid
                sums = ACTIVATIONS[self.activation][0](sums)
                if formats and formats.output:
                    sums = rounded(sums, formats.output)
            values.append(sums)
            used.append(weights)
        return values, used

    def __call__(self, inputs: Floats) -> Floats:
        return self.trace(inputs)[0][-1]

    def gradient(
        self, inputs: Floats, targets: Floats, into: tuple[list[Floats], list[Floats]], *, classes: bool
    ) -> None:
        """Put the gradient of the mean of `losses` into views of a vector."""
        values, used = self.trace(inputs)
        deltas = (softmax(values[-1]) if classes else values[-1]) - targets
        deltas /= len(inputs)
        for index, each in enumerate(back_propagate(deltas, used, values, self.activation)):
            np.matmul(values[index].T, each, out=into[0][index])
            np.add.reduce(each, axis=0, out=into[1][index])
        into[0][0] -= self.centre[:, None] * into[1][0]


def back_propagate(
    last: Floats, weights: Sequence[Floats], inputs: Sequence[Floats], activation: str
) -> list[Floats]:
    """Each layer's deltas, from the `last` one's, and each one's weights (a column a neuron) and inputs."""
    deltas = [last]
    for index in range(len(weights) - 1, 0, -1):
        deltas.insert(0, (deltas[0] @ weights[index].T) * ACTIVATIONS[activation][1](inputs[index]))
    return deltas


def rounded(values: Floats, stored: Format) -> Floats:
    codes: Floats = np.floor(values * (1 / stored.step) + 0.5)
    np.maximum(codes, stored.min_code, out=codes)
    np.minimum(codes, stored.max_code, out=codes)
    codes *= stored.step
    return codes


def softmax(scores: Floats) -> Floats:
    # The floor keeps shares clear of subnormal numbers, which are many times slower.
    shares: Floats = np.exp(np.maximum(scores - np.maximum.reduce(scores, axis=1, keepdims=True), -25))
    shares /= np.add.reduce(shares, axis=1, keepdims=True)
    return shares


def losses(outputs: Floats, targets: Floats, *, classes: bool) -> Floats:
    """Each row's cross-entropy, or half its squared error."""
    return np.asarray(label_losses(outputs, targets, classes=classes).sum(axis=1))


def label_losses(outputs: Floats, targets: Floats, *, classes: bool) -> Floats:
    """The same with a column for each label. Classes are one label."""
    if classes:
        return np.asarray((-targets * np.log(softmax(outputs))).sum(axis=1, keepdims=True))
    return np.asarray((outputs - targets) ** 2 / 2)
