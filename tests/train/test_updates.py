"""Single updates, against the textbooks' worked examples."""

from fractions import Fraction

import numpy as np
import pytest

from hwnn import HwnnError
from hwnn.train import (
    action_chances,
    backprop_step,
    competitive_step,
    delta_step,
    fuzzy_step,
    grossberg_step,
    hebb_step,
    history,
    memberships,
    nearest,
    reward_step,
    reward_trial,
)

TENTH, HUNDREDTH = Fraction(1, 10), Fraction(1, 100)


def test_negnevitskys_back_propagation_step():
    step = backprop_step([[[0.5, 0.4], [0.9, 1.0]], [[-1.2, 1.1]]], [[-0.8, 0.1], [-0.3]], [1, 1], [0], 0.1)
    assert np.hstack(step.outputs).round(4).tolist() == [[0.5250, 0.8808, 0.5097]]
    assert [each.round(4).tolist() for each in step.weights] == [
        [[0.5038, 0.4038], [0.8985, 0.9985]],
        [[-1.2067, 1.0888]],
    ]
    assert (-np.hstack(step.biases)).round(4).tolist() == [0.7962, -0.0985, 0.3127]


def test_mazurs_back_propagation_step():
    weights = [[0.15, 0.20], [0.25, 0.30]], [[0.40, 0.45], [0.50, 0.55]]
    step = backprop_step(weights, [0.35, 0.60], [0.05, 0.10], [0.01, 0.99], 0.5, bias_rate=0)
    assert round(step.error, 9) == 0.298371109
    assert np.vstack(step.weights).round(9).tolist() == [
        [0.149780716, 0.199561432],
        [0.249751144, 0.299502287],
        [0.358916480, 0.408666186],
        [0.511301270, 0.561370121],
    ]
    assert np.hstack(step.biases).tolist() == [0.35, 0.35, 0.60, 0.60]


@pytest.mark.parametrize(
    ("activation", "curve"),
    [("sigmoid", lambda s: 1 / (1 + np.exp(-s))), ("tanh", np.tanh), ("relu", lambda s: np.maximum(s, 0))],
)
def test_deltas_through_a_2_1_2_net_match_finite_differences(activation, curve):
    x, targets, start = np.array([0.7, -0.4]), np.array([0.2, 0.9]), np.array([0.8, 0.3, 0.6, 1.1])

    def error(w):
        return ((curve(w[2:] * curve(w[:2] @ x)) - targets) ** 2).sum() / 2

    slopes = [(error(start + nudge) - error(start - nudge)) / 2e-6 for nudge in 1e-6 * np.eye(4)]
    step = backprop_step([start[:2], start[2:, None]], [0, 0], x, targets, 1, activation=activation)
    (hidden,), (output,) = step.deltas
    np.testing.assert_allclose([*hidden * x, *output * step.outputs[0][0]], slopes, rtol=1e-6)
    np.testing.assert_allclose(start - np.hstack([each.ravel() for each in step.weights]), slopes, rtol=1e-6)


def test_the_nearest_unit_wins_and_not_the_largest_dot_product():
    x, weights = np.array([52, 12]) * HUNDREDTH, np.array([[27, 81], [42, 70], [43, 21]]) * HUNDREDTH
    assert (nearest(weights, x).tolist(), (weights @ x).argmax()) == ([2], 1)
    assert (competitive_step(weights, x, TENTH) * 1000).tolist() == [[270, 810], [420, 700], [439, 201]]


def test_hebbs_rule_stores_the_textbooks_two_patterns():
    patterns = [[1, 1, 1], [-1, -1, -1]]
    weights = hebb_step(np.zeros((3, 3), int), patterns, patterns)
    assert (weights - np.diag(weights.diagonal())).tolist() == [[0, 2, 2], [2, 0, 2], [2, 2, 0]]


def test_the_delta_rule_is_exact_and_its_history_starts_with_the_given_weights():
    path = history(delta_step, [0, 0], [[1, 2], [3, -1]], [1, 0], rate=TENTH)
    assert (path * 100).tolist() == [[0, 0], [10, 20], [7, 21]]


def test_grossbergs_rule_moves_each_neuron_by_its_activity():
    weights = grossberg_step([[0, 0], [4, 4], [8, 8]], [10, 0], [1, 0, Fraction(1, 2)], TENTH)
    assert (weights * 10).tolist() == [[10, 0], [40, 40], [81, 76]]


def test_fuzzy_memberships_and_centres_by_hand():
    centres, points = np.array([[0], [4]]) * Fraction(1), [[0], [1], [2]]
    assert (memberships(centres, points) * 10).tolist() == [[10, 0], [9, 1], [5, 5]]
    assert fuzzy_step(centres, points).tolist() == [[Fraction(131, 206)], [Fraction(51, 26)]]
    np.testing.assert_allclose(memberships([[0.0], [4.0]], [1.0], fuzziness=3), [[0.75, 0.25]])


@pytest.mark.parametrize(
    ("action", "reward", "change"), [(1, 1, 0.5), (0, 1, -0.5), (1, 0, -0.1), (0, 0, 0.1)]
)
def test_a_reward_strengthens_an_action_and_a_penalty_weakens_it(action, reward, change):
    np.testing.assert_allclose(
        reward_step([0, 0], [1, 2], action, reward, 1, penalty=0.2), [change, 2 * change]
    )


def test_trials_find_the_arm_that_pays_most_often():
    rng, weights = np.random.default_rng(0), np.zeros((3, 1))
    for _ in range(1500):
        weights = reward_trial(
            weights, [1], lambda _, arm: rng.random() < (0.3, 0.8, 0.5)[arm], rng, 0.1
        ).weights
    assert action_chances(weights, [1])[0, 1] > 0.9


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: delta_step([0, 0], [1, 2, 3], 1, 1), "one weight per input"),
        (lambda: hebb_step([[0, 0], [0, 0]], [1, 2], [1, 1, 1]), "one for each neuron"),
        (lambda: memberships([[0], [1]], [2], fuzziness=1), "above 1"),
        (lambda: reward_step([0], [1], 1, -1, 0.1), "a reward is -1"),
        (lambda: reward_step([0], [1], 1, None, 0.1), "a reward is None"),
        (lambda: reward_step([0], [1], -1, 1, 0.1), "action from 0 to 1"),
        (lambda: backprop_step([[1]], [0], [1], [1, 1], 0.1), "1 target"),
        (lambda: backprop_step([[1]], [0], [1], [1], 0.1, activation="step"), "choose from relu"),
    ],
)
def test_wrong_shapes_and_values_are_named(call, message):
    with pytest.raises(HwnnError, match=message):
        call()
