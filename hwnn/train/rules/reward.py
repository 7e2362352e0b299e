"""The reward-penalty rule: stochastic neurons that learn from being told only how well they did."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn.errors import HwnnError
from hwnn.train.mlp import softmax
from hwnn.train.rules.updates import Array, hebb_step, one_hot, rows_and_samples

PENALTY = 0.01


class Trial(NamedTuple):
    """The weights after a trial, and each sample's action and reward in it."""

    weights: Array
    actions: NDArray[np.intp]
    rewards: Array


def action_chances(weights: ArrayLike, inputs: ArrayLike) -> Array:
    """Each action's probability, one row a sample.

    One row of `weights` is a neuron that takes action 1 with the probability sigmoid(sum), and else action 0.
    With more rows there is an action for each, and the probabilities are the softmax of their sums.
    """
    rows, samples = rows_and_samples(weights, inputs)
    sums = samples @ rows.T * 1.0
    return softmax(np.hstack([0 * sums, sums]) if len(rows) == 1 else sums)


def reward_step(
    weights: ArrayLike,
    inputs: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    rate: float,
    penalty: float = PENALTY,
) -> Array:
    """w += rate * (r * (taken - chance) + penalty * (1 - r) * (others - chance)) * input, for r from 0 to 1.

    A reward makes the action that was taken more likely. Its lack makes the others so, in equal shares.
    """
    chances, earned = action_chances(weights, inputs), checked_rewards(rewards)[:, None]
    taken = one_hot(actions, chances.shape[1])
    if not len(taken) == len(earned) == len(chances) or not taken.any(axis=1).all():
        raise HwnnError(f"give each sample one reward, and one action from 0 to {chances.shape[1] - 1}")
    others = (1 - taken) / (chances.shape[1] - 1)
    errors = earned * (taken - chances) + penalty * (1 - earned) * (others - chances)
    return hebb_step(weights, inputs, errors[:, -len(np.atleast_2d(weights)) :].astype(chances.dtype), rate)


def reward_trial(
    weights: ArrayLike,
    inputs: ArrayLike,
    reward: Callable[[int, int], float],
    rng: np.random.Generator,
    rate: float,
    penalty: float = PENALTY,
) -> Trial:
    """Draw an action for each sample, ask `reward(the sample's number, action)`, and take a `reward_step`."""
    bounds = action_chances(weights, inputs).cumsum(axis=1)[:, :-1]
    actions = (rng.random((len(bounds), 1)) >= bounds).sum(axis=1)
    rewards = checked_rewards([reward(*each) for each in enumerate(actions.tolist())])
    return Trial(reward_step(weights, inputs, actions, rewards, rate, penalty), actions, rewards)


def checked_rewards(rewards: ArrayLike) -> Array:
    given = np.ravel(rewards)
    wrong = given[~((given >= 0) & (given <= 1))] if given.dtype.kind in "biuf" else given
    if len(wrong):
        raise HwnnError(f"a reward is {wrong.tolist()[0]!r:.40}; give True or False, or a number from 0 to 1")
    return given.astype(float)
