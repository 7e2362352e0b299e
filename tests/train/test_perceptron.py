from fractions import Fraction
from itertools import islice

import numpy as np
import pytest

from hwnn import HwnnError, Step, fit, predict
from hwnn.train import perceptron_epochs

GATE = [[0, 0], [0, 1], [1, 0], [1, 1]]
TENTH = Fraction(1, 10)


@pytest.mark.parametrize("unit", [1, TENTH])
def test_and_follows_negnevitsky_epoch_by_epoch(unit):
    epochs = list(perceptron_epochs(GATE, [0, 0, 0, 1], [3 * unit, -unit], -2 * unit, rate=unit, bias_rate=0))
    assert [(each.weights[0] / unit).tolist() for each in epochs] == [[3, 0], [2, 0], [2, 1], [1, 1], [1, 1]]
    assert epochs[-1].errors == 0


def test_hagans_three_samples():
    weights, path = [1, -8 * TENTH], []
    for sample, target in ([1, 2], 1), ([-1, 2], 0), ([0, -1], 0):
        weights = next(perceptron_epochs([sample], [target], weights, bias_rate=0)).weights[0]
        path.append((10 * weights).tolist())
    assert path == [[20, 12], [30, -8], [30, 2]]


def test_xor_never_has_a_clean_epoch():
    assert sum(each.errors > 0 for each in islice(perceptron_epochs(GATE, [0, 1, 1, 0], [0, 0]), 50)) == 50


def test_bipolar_targets_are_refused():
    with pytest.raises(HwnnError, match="target from 0 to 1"):
        next(perceptron_epochs(GATE, [-1, -1, -1, 1], [0, 0]))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("truth", [[0, 0, 0, 1], [0, 1, 1, 1], [1, 1, 1, 0]])
def test_gates_become_one_step_neuron(truth, seed):
    result = fit((GATE, truth), rule="perceptron", seed=seed)
    assert result.converged
    assert [layer.activation for layer in result.network.layers] == [Step()]
    assert predict(result.network, GATE).values[:, 0].tolist() == truth


def test_on_inseparable_data_it_stops_says_so_and_keeps_its_best():
    x = np.linspace(0, 1, 200)
    y = (x > 0.5) ^ (np.arange(200) % 20 == 0)
    result = fit((x, y), rule="perceptron")
    assert result.converged is False
    assert "did not converge" in str(result)
    assert predict(result.network, (x, y)).accuracy >= 0.93


@pytest.mark.parametrize("seed", range(3))
def test_on_xor_the_best_line_gets_three_of_four(seed):
    assert fit((GATE, [0, 1, 1, 0]), rule="perceptron", seed=seed).accuracy == 0.75


def test_three_classes_end_in_a_winner():
    y = np.arange(90) % 3
    x = np.random.default_rng(0).normal(size=(90, 3)) + 9 * np.eye(3)[y]
    result = fit((x, y), rule="perceptron")
    assert result.converged
    assert result.accuracy > 0.9
