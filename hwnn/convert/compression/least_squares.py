"""A chain of dense layers in floating point, fitted to its targets by the Levenberg-Marquardt method.

The Gauss-Newton Hessian spans layers, so a weight's error is compensated by any other that can do so. A large
network is fitted a block of parameters at a time. Arrays of values have one column per row of the targets.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hwnn.convert.compression.targets import Targets
from hwnn.convert.source import Box
from hwnn.spec import Activation, Linear, Relu
from hwnn.train.arrays import Floats, Indices, Mask, Reals

BLOCK_PARAMETERS = 640
_FIRST_DAMPING = 1e-3
# The Hessian is computed in float32, so it needs this much damping to stay positive definite.
_MIN_DAMPING = 3e-6
_MAX_DAMPING = 1.0
_ATTEMPTS = 4


class Linearisation(NamedTuple):
    """A forward and a backward pass.

    Attributes
    ----------
    values : array
        Every layer's centred inputs, each followed by a row of ones for its biases.
    deltas : array
        The derivative of each residual by each neuron's sum.
    residuals : array
        The error on each target.
    sensitivities : list of array
        For the inputs and then each layer's outputs, the loss per unit of rounding noise's variance.
    spans : list of array
        How far each of those same values ranges.
    stiffness : array
        For each parameter, the curvature that stands for rows on which a rare ReLU would fire.
    """

    values: Floats
    deltas: Floats
    residuals: Floats
    sensitivities: list[Reals]
    spans: list[Reals]
    stiffness: Reals


class Curvature(NamedTuple):
    """A block's Gauss-Newton `hessian`, and the `scales` in which its parameters are damped."""

    hessian: Reals
    scales: Reals


class FloatChain:
    """Dense layers that are being fitted to `targets`, on `inputs` of shape (rows, inputs).

    Each of the `layers` has one row per neuron, with its bias last.

    Attributes
    ----------
    parameters : array
        All weights and biases, laid end to end. The biases are those for centred inputs.
    matrices : list of array
        Views of `parameters`, by layer.
    sources, neurons : array of int
        For each parameter, its row of a linearisation's `values` and of its `deltas`.
    is_weight : array of bool
        Which parameters are not biases.
    limits : dict of Box
        By a layer's index, where its outputs clamp.
    """

    def __init__(
        self,
        layers: Sequence[Reals],
        activations: Sequence[Activation],
        inputs: Reals,
        targets: Targets,
    ) -> None:
        self.activations = activations
        self.targets = targets
        self._inputs = np.ascontiguousarray(inputs.T, np.float32)
        self._directions = np.ascontiguousarray(targets.directions.T, np.float32)
        self.limits: dict[int, Box] = {}
        self._shapes = [layer.shape for layer in layers]
        self._damping = _FIRST_DAMPING
        self.parameters = np.concatenate([layer.ravel() for layer in layers])
        self.matrices = self.by_layer(self.parameters)
        self._centres = []
        values = inputs.T
        for layer, activation in zip(self.matrices, activations, strict=True):
            centre = values.mean(axis=1)
            values = activation.value(layer[:, :-1] @ values + layer[:, -1:])
            layer[:, -1] += layer[:, :-1] @ centre
            self._centres.append(centre.astype(np.float32))
        starts = np.cumsum([(0, 0), *self._shapes], axis=0)
        grids = [np.indices(shape).reshape(2, -1).T for shape in self._shapes]
        self.neurons, self.sources = np.vstack(list(map(np.add, grids, starts))).T
        self.is_weight = ~np.isin(self.sources, starts[1:, 1] - 1)

    def by_layer(self, parameters: Any) -> list[Any]:
        """Return views, shaped as the layers, of an array with one element per parameter."""
        ends = np.cumsum([rows * columns for rows, columns in self._shapes])
        return list(map(np.reshape, np.split(parameters, ends[:-1]), self._shapes))

    def layers(self) -> list[Reals]:
        """Return a copy of the layers, with their biases for inputs that are not centred."""
        pairs = zip(self.matrices, self._centres, strict=True)
        return [np.c_[layer[:, :-1], layer[:, -1] - layer[:, :-1] @ centre] for layer, centre in pairs]

    def _forward(self, parameters: Reals) -> tuple[list[Floats], list[Floats], list[Floats], Floats]:
        """Return each layer's centred inputs and its sums, the inputs and all outputs, and the residuals."""
        centred = []
        sums = []
        values = [self._inputs]
        for index, layer in enumerate(self.by_layer(parameters.astype(np.float32))):
            inputs = np.ones((layer.shape[1], self._inputs.shape[1]), np.float32)
            np.subtract(values[-1], self._centres[index][:, None], out=inputs[:-1])
            centred.append(inputs)
            sums.append(layer @ inputs)
            outputs = self.activations[index].value(sums[-1])
            if index in self.limits:
                low, high = np.array(self.limits[index], np.float32)[:, :, None]
                np.clip(outputs, low, high, out=outputs)
            values.append(outputs)
        residuals = (values[-1] * self._directions).sum(axis=0) - self.targets.goals
        return centred, sums, values, residuals.astype(np.float32)

    def linearise(self) -> Linearisation:
        centred, sums, values, residuals = self._forward(self.parameters)
        gradients = [self._directions]
        deltas: list[Floats] = []
        for index in reversed(range(len(sums))):
            deltas.insert(0, gradients[0] * self.activations[index].derivative(sums[index]))
            gradients.insert(0, self.matrices[index][:, :-1].T.astype(np.float32) @ deltas[0])
        # A value of 0, as from a ReLU that is off, has no rounding error.
        pairs = zip(gradients[1:], values[1:], strict=True)
        noisy = [gradients[0], *(np.where(outputs == 0, 0, gradient) for gradient, outputs in pairs)]
        unseen = self.targets.unseen_share if any(isinstance(each, Relu) for each in self.activations) else 0
        sensitivities = [
            _squares(seen) + unseen * _squares(ungated)
            for seen, ungated in zip(noisy, gradients, strict=True)
        ]
        spans = [np.ptp(each, axis=1).astype(float) for each in values]
        layers = zip(self.activations, gradients[1:], deltas, strict=True)
        influences = [_squares(outer if isinstance(each, Relu) else inner) for each, outer, inner in layers]
        variances = np.concatenate([np.append(span**2 / 12, 1) for span in spans[:-1]])
        stiffness = unseen * variances[self.sources] * np.concatenate(influences)[self.neurons]
        return Linearisation(
            np.vstack(centred), np.vstack(deltas), residuals, sensitivities, spans, stiffness
        )

    def curvatures(self, state: Linearisation) -> Reals:
        """Return the Hessian's diagonal."""
        products = np.square(state.deltas) @ np.square(state.values).T
        return np.asarray(products[self.neurons, self.sources] + state.stiffness)

    def anchors(self, curvatures: Reals) -> Mask:
        """Mark the most salient weight of each neuron that can pass any scale on to the next layer.

        Holding those still keeps a fit from trading a neuron's scale against its outgoing weights.
        """
        anchors = np.zeros(len(curvatures), bool)
        saliencies = self.by_layer(curvatures * self.parameters**2)
        for marks, saliency, activation in zip(self.by_layer(anchors)[:-1], saliencies, self.activations):  # noqa: B905
            if isinstance(activation, Relu | Linear):
                marks[np.arange(len(marks)), saliency[:, :-1].argmax(axis=1)] = True
        anchors[self.parameters == 0] = False
        return anchors

    def blocks(self, is_free: Mask) -> list[Indices]:
        """Divide the parameters that are marked into blocks for `step`."""
        indices = np.flatnonzero(is_free)
        return np.array_split(indices, -(-len(indices) // BLOCK_PARAMETERS)) if len(indices) else []

    def loss(self) -> float:
        """Return the sum of squared residuals."""
        return float(_squares(self._forward(self.parameters)[-1]))

    def step(self, block: Indices, state: Linearisation, penalties: Any = 0.0) -> Curvature:
        """Move a `block` to lower the loss plus `penalties` times their squares."""
        jacobian = state.values[self.sources[block]]
        jacobian *= state.deltas[self.neurons[block]]
        hessian = (jacobian @ jacobian.T).astype(float)
        start = self.parameters[block]
        gradient = jacobian @ state.residuals + penalties * start
        hessian += np.diag(state.stiffness[block])
        scales = hessian.diagonal().copy()
        scales[scales == 0] = 1
        before = _squares(state.residuals) + np.sum(penalties * start**2)
        for _ in range(_ATTEMPTS):
            damped = hessian + np.diag(penalties + self._damping * scales)
            self.parameters[block] = start - np.linalg.solve(damped, gradient)
            if self.loss() + np.sum(penalties * self.parameters[block] ** 2) <= before:
                self._damping = max(self._damping / 5, _MIN_DAMPING)
                break
            self.parameters[block] = start
            self._damping = min(self._damping * 8, _MAX_DAMPING)
        return Curvature(hessian, scales)


def _squares(values: Floats) -> Any:
    """Return the sum of squares along the last axis."""
    return np.einsum("...i,...i->...", values, values).astype(float)
