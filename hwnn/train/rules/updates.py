"""One update of each learning rule, as a textbook has it, on plain arrays.

`weights` has one row per neuron, or is a single row. `inputs` is one sample, or one per row; the updates of
several samples all start from the same weights, and are added. For a bias, give an input that is always 1.
Each function returns new weights, and keeps integers and fractions exact unless it needs an exponential.
Arrays whose shapes do not agree raise `HwnnError`.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn.errors import HwnnError
from hwnn.spec.activations import as_activation
from hwnn.train.arrays import Array, one_hot
from hwnn.train.mlp import back_propagate, softmax
from hwnn.train.options import HIDDEN_ACTIVATIONS, choice

# In the reward rule, a penalty moves the weights this share as far as a reward does.
PENALTY = 0.01


def hebb_step(weights: ArrayLike, inputs: ArrayLike, outputs: ArrayLike, rate: Any = 1) -> Array:
    """Hebb's rule: w += rate * output * input. `rate` may be a list, with one per neuron."""
    rows, samples = _rows_and_samples(weights, inputs)
    change = _by_neuron(outputs, rows, samples).T @ samples
    return np.reshape(rows + (change.T * rate).T, np.shape(weights))


def delta_step(weights: ArrayLike, inputs: ArrayLike, targets: ArrayLike, rate: Any) -> Array:
    """The delta rule of Widrow and Hoff: w += rate * (target - sum) * input."""
    rows, samples = _rows_and_samples(weights, inputs)
    return hebb_step(weights, samples, _by_neuron(targets, rows, samples) - samples @ rows.T, rate)


def grossberg_step(weights: ArrayLike, inputs: ArrayLike, activities: ArrayLike, rate: Any) -> Array:
    """Grossberg's instar rule: w += rate * activity * (input - w), which is Hebb's with a decay."""
    rows, samples = _rows_and_samples(weights, inputs)
    active = _by_neuron(activities, rows, samples)
    kept = rows * (1 - rate * active.sum(axis=0))[:, None]
    return hebb_step(kept.reshape(np.shape(weights)), samples, active, rate)


def competitive_step(weights: ArrayLike, inputs: ArrayLike, rate: Any) -> Array:
    """Winner-take-all learning: w += rate * (input - w), for the nearest unit alone."""
    winners = one_hot(nearest(weights, inputs), len(np.atleast_2d(weights)))
    return grossberg_step(weights, inputs, winners, rate)


def fuzzy_step(weights: ArrayLike, inputs: ArrayLike, fuzziness: float = 2) -> Array:
    """One round of fuzzy c-means: each centre moves to the mean of all `inputs`, by membership**fuzziness."""
    shares = memberships(weights, inputs, fuzziness) ** fuzziness
    totals = shares.sum(axis=0)
    return grossberg_step(weights, inputs, shares / np.where(totals == 0, 1, totals), 1)


def memberships(weights: ArrayLike, inputs: ArrayLike, fuzziness: float = 2) -> Array:
    """Return how much each sample (row) belongs to each centre (column). Each row adds up to 1."""
    if not fuzziness > 1:
        raise HwnnError(f"fuzziness is {fuzziness!r:.40}; give a number above 1, such as 2")
    squares = squared_distances(weights, inputs)
    smallest = squares.min(axis=1, keepdims=True)
    on_centre = squares == 0
    shares = np.where(on_centre, 1, smallest / np.where(on_centre, 1, squares))
    if fuzziness != 2:
        # The floor keeps shares clear of subnormal numbers, which are many times slower.
        shares = np.maximum(shares, 1e-12 ** (fuzziness - 1)) ** (1 / (fuzziness - 1))
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))


def nearest(weights: ArrayLike, inputs: ArrayLike) -> NDArray[np.intp]:
    """Return, for each sample, the index of the nearest row of `weights`. The first wins a tie."""
    return np.asarray(squared_distances(weights, inputs).argmin(axis=1))


def squared_distances(weights: ArrayLike, inputs: ArrayLike) -> Array:
    """Return the squared Euclidean distance from each sample (row) to each row of `weights` (column)."""
    rows, samples = _rows_and_samples(weights, inputs)
    lengths = np.einsum("ij,ij->i", samples, samples)[:, None] + (rows * rows).sum(axis=1)
    return np.asarray(np.maximum(lengths - 2 * (samples @ rows.T), 0))


def history(step: Callable[..., Array], weights: ArrayLike, *samples: Iterable[Any], rate: Any) -> Array:
    """Return `weights`, and what they are after `step` has taken each sample in turn.

    `samples` are the inputs, and then the targets, outputs or activities if the step takes those.
    """
    path = [np.asarray(weights)]
    for sample in zip(*samples, strict=True):
        path.append(step(path[-1], *sample, rate))
    return np.array(path)


def _rows_and_samples(weights: ArrayLike, inputs: ArrayLike) -> tuple[Array, Array]:
    rows = np.atleast_2d(weights)
    samples = np.atleast_2d(inputs)
    if rows.ndim > 2 or samples.shape[1:] != rows.shape[1:]:
        raise HwnnError(
            f"the weights have the shape {np.shape(weights)}, and the inputs {np.shape(inputs)}; "
            "give one row per neuron, and one weight per input"
        )
    return rows, samples


def _by_neuron(values: ArrayLike, rows: Array, samples: Array) -> Array:
    if np.size(values) != len(samples) * len(rows):
        raise HwnnError(
            f"{np.size(values)} value(s) are given for {len(rows)} neuron(s) and {len(samples)} sample(s); "
            "give each sample one for each neuron"
        )
    return np.reshape(values, (len(samples), len(rows)))


class BackpropStep(NamedTuple):
    """The result of `backprop_step`. Each list has one array per layer.

    Attributes
    ----------
    weights, biases : list of ndarray
        Their values after the step.
    outputs, deltas : list of ndarray
        The outputs before the step, and the error's gradient with respect to the sums; one row per sample.
    error : float
        Half the sum of the squared errors, before the step.
    """

    weights: list[Array]
    biases: list[Array]
    outputs: list[Array]
    deltas: list[Array]
    error: float


def backprop_step(
    weights: Sequence[ArrayLike],
    biases: Sequence[ArrayLike],
    inputs: ArrayLike,
    targets: ArrayLike,
    rate: float,
    *,
    bias_rate: float | None = None,
    activation: str = "sigmoid",
) -> BackpropStep:
    """Back-propagation on half the squared error: w -= rate * delta * input, in every layer.

    `weights` and `biases` have an item per layer, and every layer has the `activation`. `bias_rate` is `rate`
    unless given; 0 keeps the biases fixed. A threshold is a bias, negated.
    """
    activation = choice("activation", activation, HIDDEN_ACTIVATIONS)
    if not len(weights) or len(weights) != len(biases):
        raise HwnnError("give a list of one or more layers' weights, and a list of as many biases")
    function = as_activation(activation)
    values = [np.atleast_2d(inputs)]
    slopes = []
    layers = []
    for layer, bias in zip(weights, biases, strict=True):
        rows, samples = _rows_and_samples(layer, values[-1])
        sums = samples @ rows.T + bias
        if activation == "relu":  # `Relu.value` gives floats, but integers and fractions must stay exact.
            values.append(np.maximum(sums, 0))
            slopes.append(sums > 0)
        else:
            values.append(function.value(sums))
            slopes.append(function.derivative(sums))
        layers.append(rows)
    if np.size(targets) != values[-1].size:
        raise HwnnError(f"give each sample {len(layers[-1])} target(s), one for each output")
    errors = values[-1] - np.reshape(targets, values[-1].shape)
    deltas = back_propagate(errors * slopes[-1], [rows.T for rows in layers], slopes[:-1])
    bias_rate = rate if bias_rate is None else bias_rate
    return BackpropStep(
        [
            hebb_step(rows, samples, delta, -rate)
            for rows, samples, delta in zip(layers, values, deltas, strict=False)
        ],
        [bias - bias_rate * delta.sum(axis=0) for bias, delta in zip(biases, deltas, strict=True)],
        values[1:],
        deltas,
        float((errors * errors).sum() / 2),
    )


class Trial(NamedTuple):
    """The `weights` after a `reward_trial`, and each sample's action and reward in it."""

    weights: Array
    actions: NDArray[np.intp]
    rewards: Array


def action_chances(weights: ArrayLike, inputs: ArrayLike) -> Array:
    """Return each action's probability, with one row per sample.

    A single row of `weights` takes action 1 with the probability sigmoid(sum), and otherwise action 0.
    With more rows there is an action for each, and the probabilities are the softmax of their sums.
    """
    rows, samples = _rows_and_samples(weights, inputs)
    sums = samples @ rows.T * 1.0  # Integers become floats, and float32 stays.
    return softmax(np.hstack([np.zeros_like(sums), sums]) if len(rows) == 1 else sums)


def reward_step(
    weights: ArrayLike,
    inputs: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    rate: float,
    penalty: float = PENALTY,
) -> Array:
    """The associative reward-penalty rule, for stochastic neurons and rewards r from 0 to 1.

    w += rate * (r * (taken - p) + penalty * (1 - r) * (others - p)) * input, where p is `action_chances`.
    A reward makes the action that was taken more likely. Its lack makes the others so, in equal shares.
    """
    chances = action_chances(weights, inputs)
    earned = checked_rewards(rewards)[:, None]
    taken = one_hot(actions, chances.shape[1])
    if not len(taken) == len(earned) == len(chances) or not taken.any(axis=1).all():
        raise HwnnError(f"give each sample one reward, and one action from 0 to {chances.shape[1] - 1}")
    others = (1 - taken) / (chances.shape[1] - 1)
    errors = earned * (taken - chances) + penalty * (1 - earned) * (others - chances)
    neurons = len(np.atleast_2d(weights))  # A single neuron is that of action 1.
    return hebb_step(weights, inputs, errors[:, -neurons:].astype(chances.dtype), rate)


def reward_trial(
    weights: ArrayLike,
    inputs: ArrayLike,
    reward: Callable[[int, int], float],
    rng: np.random.Generator,
    rate: float,
    penalty: float = PENALTY,
) -> Trial:
    """Draw an action for each sample, ask `reward(the sample's index, action)`, and take a `reward_step`."""
    bounds = action_chances(weights, inputs).cumsum(axis=1)[:, :-1]
    actions = (rng.random((len(bounds), 1)) >= bounds).sum(axis=1)
    rewards = checked_rewards([reward(sample, action) for sample, action in enumerate(actions.tolist())])
    return Trial(reward_step(weights, inputs, actions, rewards, rate, penalty), actions, rewards)


def checked_rewards(rewards: ArrayLike) -> Array:
    """Return `rewards` as a vector of floats. Raises `HwnnError` unless all are from 0 to 1."""
    given = np.ravel(rewards)
    wrong = given[~((given >= 0) & (given <= 1))] if given.dtype.kind in "biuf" else given
    if len(wrong):
        raise HwnnError(f"a reward is {wrong.tolist()[0]!r:.40}; give True or False, or a number from 0 to 1")
    return given.astype(float)
