import numpy as np
import pytest

from hwnn import HwnnError, Winner, fit, predict
from hwnn.data import digits
from hwnn.model import Model, encode_data

XOR_TABLE = [[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]


def split(x, y, rows):
    return {"x_train": x[:rows], "y_train": y[:rows], "x_test": x[rows:], "y_test": y[rows:]}


@pytest.mark.slow
def test_digits_reach_the_target_in_a_small_network():
    result = fit(digits())
    assert result.accuracy >= max(0.95, result.float_accuracy - 0.005)
    assert result.network.layers[-1] == Winner()
    assert sum(np.count_nonzero(layer.weights) for layer in result.network.layers[:-1]) < 1000


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["relu", "sigmoid", "tanh"])
def test_a_truth_table_is_learned_whole(activation):
    result = fit(XOR_TABLE, activation=activation)
    assert (result.held_out_rows, result.network.layers[0].activation.kind) == (0, activation)
    assert predict(result.network, XOR_TABLE).classes == ["0", "1", "1", "0"]
    assert "training accuracy" in str(result)


@pytest.mark.slow
def test_the_figures_are_the_models_and_test_rows_change_no_choice(brief_descent):
    x = np.random.default_rng(0).normal(size=(900, 2))
    y = x[:, 0] * x[:, 1] > 0
    data = split(x * [1e-6, 1e6] + [1, -1e9], y, 600)
    result = fit(data, hidden=8)
    assert result.accuracy == predict(result.network, data).accuracy > 0.95
    assert result.saturation[0].clamped == predict(result.network, data).clamped

    far = data | {"x_test": (x[600:] * 40) * [1e-6, 1e6] + [1, -1e9], "y_test": ~y[600:]}
    other = fit(far, hidden=8)
    assert other.network == result.network
    assert other.saturation[0].clamped > 500
    hidden = Model(other.network).trace(encode_data(other.network, far))[0]
    assert other.saturation[1].clamped <= (hidden == other.network.formats[1][0].max_code).sum()


@pytest.mark.slow
def test_values_are_learned_in_their_own_units():
    x = np.random.default_rng(0).uniform(0, 6, 2400)
    data = split(x, np.c_[5000 + 100 * np.sin(x), 100 * x], 2000)
    result = fit(data, hidden=16)
    assert (result.task, result.accuracy) == ("values", None)
    assert result.rmse == pytest.approx(predict(result.network, data).rmse)
    assert result.rmse < min(5, result.float_rmse + 1)


def test_a_seed_repeats_and_another_differs(brief_descent):
    first, again, other = (fit(XOR_TABLE, hidden=8, seed=seed).network for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rule": "oja"}, "choose from backprop, perceptron"),
        ({"task": "both"}, "choose from classes, values"),
        ({"activation": "step"}, "choose from relu"),
        ({"hidden": [8, 0]}, "sizes from 1"),
        ({"hidden": "8"}, "sizes from 1"),
        ({"hidden": [4000, 4000]}, "too many to train"),
        ({"rule": "perceptron", "hidden": [4, 4]}, "one layer"),
        ({"board": "breadboard"}, "choose from icebreaker"),
        ({"seed": -1}, "whole number from 0"),
        ({"output": "gate.v"}, "saved as .json"),
        ({"name": "xor"}, "reserved word"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(HwnnError, match=message):
        fit(XOR_TABLE, **options)
