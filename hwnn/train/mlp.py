"""The multilayer perceptron in floating point: its forward pass, back-propagation and loss functions.

The same passes serve quantisation-aware training. The forward pass then rounds as the hardware will, and the
backward pass takes each rounding to have a slope of 1, which is the straight-through estimator.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.spec import Format
from hwnn.spec.activations import Logistic, as_activation
from hwnn.train.arrays import Array, Floats

# One layer's weights, with a column per neuron, and its biases; or arrays of those shapes.
LayerArrays = tuple[Floats, Floats]

# This floor keeps probabilities clear of subnormal numbers, which are many times slower.
_MIN_LOGIT = np.array(-25, np.float32)


class ForwardPass(NamedTuple):
    """What a forward pass computed. Every array but the weights has one row per sample.

    Attributes
    ----------
    inputs, weights : list of ndarray
        Each layer's inputs, and the weights that multiplied them.
    slopes : list of ndarray
        The derivatives of the activations, for the hidden layers that gradients pass through.
    outputs : ndarray
        The sums of the last layer.
    """

    inputs: list[Floats]
    weights: list[Floats]
    slopes: list[Floats]
    outputs: Floats


class FloatNetwork(ABC):
    """A chain of `depth` dense layers, of which the last is linear. Calling it gives its outputs.

    A subclass stores the parameters, and defines the activations and any rounding.
    """

    depth: int

    @abstractmethod
    def layer(self, index: int) -> LayerArrays:
        """Return the weights and biases that a forward pass uses."""

    @abstractmethod
    def activate(self, index: int, sums: Floats) -> tuple[Floats, Floats | None]:
        """Turn a hidden layer's `sums`, which may be overwritten, into the next layer's inputs.

        The second result is the activation's derivative, or None for a first layer of hard thresholds.
        """

    def forward(self, inputs: Floats) -> ForwardPass:
        """Run the network on `inputs`, one row per sample, and keep what `backward` needs."""
        layer_inputs = []
        layer_weights = []
        slopes = []
        values = inputs
        for index in range(self.depth):
            weights, bias = self.layer(index)
            layer_inputs.append(values)
            layer_weights.append(weights)
            values = values.dot(weights)  # On small arrays, `dot` is quicker than `@`.
            values += bias
            if index < self.depth - 1:
                values, slope = self.activate(index, values)
                if slope is not None:
                    slopes.append(slope)
        return ForwardPass(layer_inputs, layer_weights, slopes, values)

    def backward(
        self, forward: ForwardPass, errors: Floats, gradients: Sequence[LayerArrays]
    ) -> list[Floats]:
        """Back-propagate `errors`, the gradient of the loss with respect to the outputs.

        `gradients` has the arrays to fill for each layer that gradients reach. Returns those layers' deltas.
        """
        deltas = back_propagate(errors, forward.weights, forward.slopes)
        for index in range(-len(deltas), 0):
            weights, bias = gradients[index]
            np.matmul(forward.inputs[index].T, deltas[index], out=weights)
            np.add.reduce(deltas[index], axis=0, out=bias)
        return deltas

    def __call__(self, inputs: Floats) -> Floats:
        return self.forward(inputs).outputs


@dataclass(frozen=True)
class LayerFormats:
    """How one layer of an `Mlp` rounds.

    Attributes
    ----------
    weights : Format
        The format of the weights.
    bias_step : float
        Biases are multiples of this.
    output : Format or None
        The format of the outputs. It is None for the last layer, whose sums are never clamped.
    grid : float or None
        For a sigmoid or tanh, the width of the intervals in which its lookup table is constant.
    """

    weights: Format
    bias_step: float
    output: Format | None
    grid: float | None = None


class Mlp(FloatNetwork):
    """A fully connected network in float32. Its parameters start at zero.

    Parameters
    ----------
    sizes : sequence of int
        The number of inputs, and then the number of neurons in each layer.
    activation : {"relu", "sigmoid", "tanh"}
        The activation of the hidden layers.
    centre : ndarray
        The first layer subtracts this from its inputs, which speeds up learning. `layer` folds it into
        the biases.
    fan_ins : sequence of int, optional
        The weights of each layer's neurons, for a subclass in which they do not take all of the last outputs.

    Attributes
    ----------
    parameters : ndarray
        All weights and biases, as one vector.
    weights, biases : list of ndarray
        Each layer's views of `parameters`. Weights have one column per neuron.
    formats : sequence of LayerFormats, or None
        If set, every forward pass rounds to these formats.
    """

    def __init__(
        self, sizes: Sequence[int], activation: str, centre: Floats, fan_ins: Sequence[int] = ()
    ) -> None:
        self.sizes = tuple(sizes)
        self._shapes = list(zip(fan_ins or sizes[:-1], sizes[1:], strict=True))
        self.depth = len(sizes) - 1
        self.activation = activation
        self.centre = centre
        self.formats: Sequence[LayerFormats] | None = None
        self.parameters = np.zeros(
            sum((inputs + 1) * neurons for inputs, neurons in self._shapes), np.float32
        )
        self.weights = [weights for weights, _ in self.views(self.parameters)]
        self.biases = [bias for _, bias in self.views(self.parameters)]
        function = as_activation(activation)
        self._value = function.kernel
        self._curve = function if isinstance(function, Logistic) else None

    @classmethod
    def from_layers(
        cls, layers: Sequence[tuple[NDArray[Any], NDArray[Any]]], activation: str, centre: Floats
    ) -> "Mlp":
        """Return the network that has these weights and biases. `centre` does not change what it computes."""
        net = cls([len(centre), *(len(bias) for _, bias in layers)], activation, centre)
        for index, (weights, bias) in enumerate(layers):
            net.weights[index][:] = weights
            net.biases[index][:] = bias
        net.biases[0] += centre @ net.weights[0]
        return net

    def randomise(self, rng: np.random.Generator, gain: float = 1) -> None:
        """Draw weights that make each layer's sums about `gain` times as large as its inputs."""
        for weights in self.weights:
            weights[:] = rng.normal(0, gain / np.sqrt(len(weights)), weights.shape)

    def shift_outputs(self, shifts: Array) -> None:
        """Add `shifts` to the outputs, through the last biases."""
        self.biases[-1] += shifts

    def views(self, vector: Floats) -> list[LayerArrays]:
        """Return each layer's weights and biases, as views of a vector that is laid out like `parameters`."""
        views = []
        start = 0
        for inputs, neurons in self._shapes:
            stop = start + (inputs + 1) * neurons
            block = vector[start:stop].reshape(inputs + 1, neurons)
            views.append((block[:-1], block[-1]))
            start = stop
        return views

    def layer(self, index: int) -> LayerArrays:
        weights = self.weights[index]
        bias = self.biases[index]
        if self.formats:
            weights = rounded(weights, self.formats[index].weights)
        if index == 0:
            bias = bias - self.centre.dot(weights)
        if self.formats:
            step = np.array(self.formats[index].bias_step, np.float32)
            bias = np.rint(bias / step) * step
        return weights, bias

    def activate(self, index: int, sums: Floats) -> tuple[Floats, Array]:
        formats = self.formats[index] if self.formats else None
        if formats and formats.grid:
            sums = (np.floor(sums / formats.grid) + 0.5) * formats.grid
        outputs = self._value(sums)
        if formats and formats.output:
            outputs = rounded(outputs, formats.output)
        # Slopes follow from the rounded outputs, so a neuron that is off in the hardware passes no gradient.
        if self._curve:
            return outputs, self._curve.derivative_at_output(outputs)
        return outputs, outputs > 0

    def hidden_outputs(self, inputs: Floats) -> list[Floats]:
        """Return each hidden layer's outputs, with one column per neuron."""
        return self.forward(inputs).inputs[1:]

    def gradient(
        self, inputs: Floats, targets: Floats, into: Sequence[LayerArrays], *, classes: bool
    ) -> None:
        """Write the gradient of the mean of `losses` into the `views` of a vector."""
        forward = self.forward(inputs)
        self.backward(forward, output_errors(forward.outputs, targets, classes=classes), into)
        weights, bias = into[0]
        weights -= self.centre[:, None] * bias


def count_weights(sizes: Sequence[int]) -> int:
    """Return the number of weights, without the biases, in an `Mlp` of these `sizes`."""
    return sum(inputs * neurons for inputs, neurons in pairwise(sizes))


def back_propagate(last: Floats, weights: Sequence[Floats], slopes: Sequence[Floats]) -> list[Floats]:
    """Return the deltas of each layer, which are the gradients of the loss with respect to its sums.

    `last` is those of the last layer, and `weights` have one column per neuron. The pass goes back through
    as many hidden layers as there are `slopes`, the derivatives of their activations.
    """
    deltas = [last]
    for index in range(1, len(slopes) + 1):
        deltas.insert(0, deltas[0].dot(weights[-index].T) * slopes[-index])
    return deltas


def rounded(values: Floats, stored: Format) -> Floats:
    """Round `values` to the nearest in the format `stored`, with ties up, and clamp them to its range."""
    inverse_step, half, min_code, max_code, step = _rounding_constants(stored, values.dtype)
    codes: Floats = values * inverse_step
    codes += half
    np.floor(codes, out=codes)
    np.maximum(codes, min_code, out=codes)
    np.minimum(codes, max_code, out=codes)
    codes *= step
    return codes


@cache
def _rounding_constants(stored: Format, dtype: np.dtype[Any]) -> list[Floats]:
    """Every training step rounds several small arrays, and NumPy is slow to convert Python numbers."""
    numbers = (1 / stored.step, 0.5, stored.min_code, stored.max_code, stored.step)
    return [np.array(number, np.result_type(dtype, 1.0)) for number in numbers]


def softmax(scores: Floats) -> Floats:
    """Turn each row of `scores` into probabilities, none of which is exactly zero."""
    # NumPy reduces a few long rows much more quickly than many short ones.
    logits = scores - np.maximum.reduce(np.ascontiguousarray(scores.T))[:, None]
    probabilities: Floats = np.exp(np.maximum(logits, _MIN_LOGIT))
    probabilities /= np.add.reduce(probabilities, axis=1, keepdims=True)
    return probabilities


def output_errors(outputs: Floats, targets: Floats, *, classes: bool) -> Floats:
    """Return the gradient of the mean of `losses` with respect to `outputs`, which may be overwritten."""
    errors = softmax(outputs) if classes else outputs
    errors -= targets
    errors /= len(outputs)
    return errors


def losses(outputs: Floats, targets: Floats, *, classes: bool) -> Floats:
    """Return each row's cross-entropy for `classes`, and otherwise half its squared error."""
    return np.asarray(label_losses(outputs, targets, classes=classes).sum(axis=1))


def label_losses(outputs: Floats, targets: Floats, *, classes: bool) -> Floats:
    """Return the `losses` with one column per label. All classes together are one label."""
    if classes:
        return np.asarray((-targets * np.log(softmax(outputs))).sum(axis=1, keepdims=True))
    return np.asarray((outputs - targets) ** 2 / 2)
