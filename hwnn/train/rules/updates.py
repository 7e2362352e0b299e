"""One step of back-propagation as the textbook has it: plain descent on half the squared error.

One update of each learning rule, on plain arrays.

`weights` has one row a neuron, or is a single row. `inputs` is one sample, or one a row; the updates of
several samples all start from the same weights, and are added. For a bias, give an input that is always 1.
Each function returns new weights, and keeps integers and fractions exact unless it needs exp().
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn.errors import HwnnError
from hwnn.train.mlp import ACTIVATIONS, back_propagate
from hwnn.train.options import choice

Array = NDArray[Any]


def hebb_step(weights: ArrayLike, inputs: ArrayLike, outputs: ArrayLike, rate: Any = 1) -> Array:
    """w += rate * output * input. `rate` may be a list, with one for each neuron."""
    rows, samples = rows_and_samples(weights, inputs)
    change = _by_neuron(outputs, rows, samples).T @ samples
    return np.reshape(rows + (change.T * rate).T, np.shape(weights))


def delta_step(weights: ArrayLike, inputs: ArrayLike, targets: ArrayLike, rate: Any) -> Array:
    """w += rate * (target - sum) * input, the rule of Widrow and Hoff."""
    rows, samples = rows_and_samples(weights, inputs)
    return hebb_step(weights, samples, _by_neuron(targets, rows, samples) - samples @ rows.T, rate)


def grossberg_step(weights: ArrayLike, inputs: ArrayLike, activities: ArrayLike, rate: Any) -> Array:
    """w += rate * activity * (input - w): Hebb's rule, with a decay while the neuron is active."""
    rows, samples = rows_and_samples(weights, inputs)
    active = _by_neuron(activities, rows, samples)
    kept = rows * (1 - rate * active.sum(axis=0))[:, None]
    return hebb_step(kept.reshape(np.shape(weights)), samples, active, rate)


def competitive_step(weights: ArrayLike, inputs: ArrayLike, rate: Any) -> Array:
    """w += rate * (input - w) for the nearest unit alone."""
    return grossberg_step(
        weights, inputs, one_hot(nearest(weights, inputs), len(np.atleast_2d(weights))), rate
    )


def fuzzy_step(weights: ArrayLike, inputs: ArrayLike, fuzziness: float = 2) -> Array:
    """One round of fuzzy c-means: each centre moves to the mean of all `inputs`, by membership**fuzziness."""
    shares = memberships(weights, inputs, fuzziness) ** fuzziness
    totals = shares.sum(axis=0)
    return grossberg_step(weights, inputs, shares / np.where(totals == 0, 1, totals), 1)


def memberships(weights: ArrayLike, inputs: ArrayLike, fuzziness: float = 2) -> Array:
    """How much each sample belongs to each centre. A sample's shares add up to 1."""
    if not fuzziness > 1:
        raise HwnnError(f"fuzziness is {fuzziness!r:.40}; give a number above 1, such as 2")
    squares = squared_distances(weights, inputs)
    least, on_centre = squares.min(axis=1, keepdims=True), squares == 0
    shares = np.where(on_centre, 1, least / np.where(on_centre, 1, squares))
    if fuzziness != 2:
        # The floor keeps shares clear of subnormal numbers, which are many times slower.
        shares = np.maximum(shares, 1e-12 ** (fuzziness - 1)) ** (1 / (fuzziness - 1))
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))


def nearest(weights: ArrayLike, inputs: ArrayLike) -> NDArray[np.intp]:
    """For each sample, the number of the nearest row of `weights`; the first of equals."""
    return np.asarray(squared_distances(weights, inputs).argmin(axis=1))


def squared_distances(weights: ArrayLike, inputs: ArrayLike) -> Array:
    """One row a sample, and one column a row of `weights`."""
    rows, samples = rows_and_samples(weights, inputs)
    lengths = np.einsum("ij,ij->i", samples, samples)[:, None] + (rows * rows).sum(axis=1)
    return np.asarray(np.maximum(lengths - 2 * (samples @ rows.T), 0))


def history(step: Callable[..., Array], weights: ArrayLike, *samples: Iterable[Any], rate: Any) -> Array:
    """`weights`, and what they are after `step` has taken each sample in turn.

    `samples` are the inputs, and the targets, outputs or activities if the step takes those.
    """
    path = [np.asarray(weights)]
    for sample in zip(*samples, strict=True):
        path.append(step(path[-1], *sample, rate))
    return np.array(path)


def one_hot(numbers: ArrayLike, count: int) -> NDArray[np.int8]:
    return np.asarray(np.reshape(numbers, (-1, 1)) == np.arange(count), np.int8)


def rows_and_samples(weights: ArrayLike, inputs: ArrayLike) -> tuple[Array, Array]:
    rows, samples = np.atleast_2d(weights), np.atleast_2d(inputs)
    if rows.ndim > 2 or samples.shape[1:] != rows.shape[1:]:
        raise HwnnError(
            f"the weights have the shape {np.shape(weights)}, and the inputs {np.shape(inputs)}; "
            "give one row a neuron, and one weight an input"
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
    """By layer: the new `weights` and `biases`, and the `outputs` and `deltas` (one row a sample) before.

    `error` is half the sum of the squared errors, before the step.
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
    """w -= rate * delta * input in every layer, whose weights have one row a neuron.

    `bias_rate` is `rate` unless given; 0 keeps the biases fixed. A threshold is a bias, negated.
    """
    activation = choice("activation", activation, ACTIVATIONS)
    if not len(weights) or len(weights) != len(biases):
        raise HwnnError("give a list of one or more layers' weights, and a list of as many biases")
    (curve, slope), values, layers = ACTIVATIONS[activation], [np.atleast_2d(inputs)], []
    for layer, bias in zip(weights, biases, strict=True):
        rows, samples = rows_and_samples(layer, values[-1])
        values.append(curve(samples @ rows.T + bias))
        layers.append(rows)
    if np.size(targets) != values[-1].size:
        raise HwnnError(f"give each sample {len(layers[-1])} target(s), one for each output")
    errors = values[-1] - np.reshape(targets, values[-1].shape)
    deltas = back_propagate(errors * slope(values[-1]), [rows.T for rows in layers], values, activation)
    bias_rate = rate if bias_rate is None else bias_rate
    return BackpropStep(
        [hebb_step(*each, -rate) for each in zip(layers, values, deltas, strict=False)],
        [bias - bias_rate * delta.sum(axis=0) for bias, delta in zip(biases, deltas, strict=True)],
        values[1:],
        deltas,
        float((errors * errors).sum() / 2),
    )
