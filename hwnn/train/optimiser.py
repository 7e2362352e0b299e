"""Mini-batch gradient descent, with the Adam optimiser."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hwnn.train.arrays import Floats, Mask, Rows
from hwnn.train.mlp import Mlp

# These are arrays because NumPy converts a Python float on every use, which takes as long as a small product.
# How far each step moves Adam's moments: 1 - beta1 and 1 - beta2.
_MEAN_RATE = np.array(0.1, np.float32)
_SQUARE_RATE = np.array(0.01, np.float32)
# Adding this keeps the moments clear of subnormal numbers, which are many times slower.
_GRADIENT_OFFSET = np.array(1e-15, np.float32)

_WARM_UP_STEPS = 20
# Weights with a larger fan-in learn more slowly, by the square root of the ratio.
_FULL_RATE_FAN_IN = 64
_DROPOUT_MASK_ROWS = 2048


class Adam:
    """The Adam optimiser, without bias correction. It updates `parameters` in place.

    Parameters
    ----------
    parameters : ndarray
        What is trained. All other arrays, and each gradient, have its shape.
    rates : ndarray
        Each parameter's factor on the learning rate. A factor of 0 freezes it.
    moments : pair of ndarray
        The running means of the gradient and of its square. `store_moments` brings them up to date.
    mask : ndarray of bool, optional
        Only these parameters are visited, so that a step is quick in a sparse network.
    decay : ndarray, optional
        The share of its value that each parameter loses per step (decoupled weight decay).
    epsilon : float
        Gradients that stay smaller than this take smaller steps.
    """

    def __init__(
        self,
        parameters: Floats,
        rates: Floats,
        moments: tuple[Floats, Floats],
        *,
        mask: Mask | None = None,
        decay: Floats | None = None,
        epsilon: float = 1e-8,
    ) -> None:
        self._parameters = parameters
        self._moments = moments
        self._active = None if mask is None else np.flatnonzero(mask)
        self._values = self._gather(parameters)
        self._rates = self._gather(rates)
        self._mean, self._square = map(self._gather, moments)
        self._decay = None if decay is None else self._gather(decay)
        self._epsilon = np.array(epsilon, np.float32)

    def step(self, gradient: Floats, rate: float, penalty: Floats | None = None) -> None:
        """Take one step at the learning rate `rate`, against `gradient` plus that of any weight `penalty`."""
        offset = _GRADIENT_OFFSET if penalty is None else self._gather(penalty) + _GRADIENT_OFFSET
        gradient = self._gather(gradient) + offset
        self._mean += _MEAN_RATE * (gradient - self._mean)
        self._square += _SQUARE_RATE * (gradient * gradient - self._square)
        change = self._rates * self._mean * rate / (np.sqrt(self._square) + self._epsilon)
        if self._decay is not None:
            change += self._decay * self._values
        self._values -= change
        if self._active is not None:
            self._parameters.put(self._active, self._values)

    def store_moments(self) -> None:
        """Write the moments back to the caller's arrays. Without a mask, every step does that already."""
        if self._active is not None:
            self._moments[0].put(self._active, self._mean)
            self._moments[1].put(self._active, self._square)

    def _gather(self, array: Floats) -> Floats:
        return array if self._active is None else array.take(self._active)


@dataclass(frozen=True)
class TrainingSchedule:
    """The hyperparameters of one run of `descend`.

    Attributes
    ----------
    steps, batch : int
        The number of mini-batches, and the rows in each.
    rate : float
        The learning rate, which falls linearly to zero after a short warm-up.
    l1, l2 : float
        The strengths of the L1 and L2 penalties on the weights. Biases have none.
    dropout : float
        The share of the inputs that each batch sets to zero.
    """

    steps: int
    batch: int
    rate: float
    l1: float
    l2: float
    dropout: float = 0


def descend(
    net: Mlp,
    inputs: Floats,
    targets: Floats,
    schedule: TrainingSchedule,
    rng: np.random.Generator,
    *,
    classes: bool,
) -> None:
    """Train `net` on the rows of `inputs` and `targets`, as `descend_batches` does.

    The weights of inputs that never change are held at zero, so that they need no hardware.
    """
    # Drawing a dropout mask takes as long as a step, so each batch takes a random slice of one long mask.
    draws = rng.random((_DROPOUT_MASK_ROWS if schedule.dropout else 0, inputs.shape[1]), np.float32)
    masks = (draws >= schedule.dropout).astype(np.float32) / (1 - schedule.dropout)

    def batch_of(rows: Rows) -> tuple[Floats, Floats]:
        batch = inputs.take(rows, axis=0)
        if schedule.dropout:
            start = rng.integers(_DROPOUT_MASK_ROWS - len(rows))
            batch *= masks[start : start + len(rows)]
        return batch, targets.take(rows, axis=0)

    unused = np.ptp(inputs, axis=0) == 0
    descend_batches(net, batch_of, len(inputs), schedule, rng, classes=classes, unused=unused)


def descend_batches(
    net: Mlp,
    batch_of: Callable[[Rows], tuple[Floats, Floats]],
    count: int,
    schedule: TrainingSchedule,
    rng: np.random.Generator,
    *,
    classes: bool,
    unused: Mask | None = None,
) -> None:
    """Train `net` in place, on the cross-entropy for `classes` and otherwise on the squared error.

    `batch_of` returns the inputs and the targets of some of `count` examples. The weights of `unused` inputs
    are held at zero, as is the whole neuron of the first of two classes.
    """
    parameters = net.parameters
    gradient, mean, square, rates, l1, l2 = np.zeros((6, len(parameters)), np.float32)
    layer_rates = net.views(rates)
    for weights, bias in layer_rates:
        weights[:] = min(1, (_FULL_RATE_FAN_IN / len(weights)) ** 0.5)
        bias[:] = 1
    if classes and net.sizes[-1] == 2:
        weights, bias = layer_rates[-1]
        weights[:, 0] = 0
        bias[0] = 0
    if unused is not None:
        weights, _ = layer_rates[0]
        weights[unused] = 0
    parameters[rates == 0] = 0
    for strengths, strength in (l1, schedule.l1), (l2, schedule.l2):
        for weights, _ in net.views(strengths):
            weights[:] = strength

    adam = Adam(parameters, rates, (mean, square))
    layer_gradients = net.views(gradient)
    order = np.empty(0, np.intp)
    for step in range(schedule.steps):
        if len(order) < schedule.batch:
            order = rng.permutation(count)
        inputs, targets = batch_of(order[: schedule.batch])
        order = order[schedule.batch :]
        net.gradient(inputs, targets, layer_gradients, classes=classes)
        penalties = l2 * parameters
        if schedule.l1:
            penalties += l1 * np.sign(parameters)
        warm_up = min((step + 1) / _WARM_UP_STEPS, 1)
        adam.step(gradient, schedule.rate * warm_up * (1 - step / schedule.steps), penalties)
