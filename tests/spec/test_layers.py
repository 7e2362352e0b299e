import numpy as np
import pytest

from hwnn import Dense, HwnnError, Network, Relu, Step, threshold_layer


def test_arrays_lists_and_names_make_the_same_frozen_layer():
    layer = Dense(np.array([[1, -0.0]]), "ReLU", np.zeros(1), ["q4.4"])
    assert {layer} == {Dense(((1, 0),), Relu(), None, "Q4.4")}
    with pytest.raises(AttributeError):
        layer.rounding = "down"
    with pytest.raises(ValueError, match="read-only"):
        layer.weight_codes[0, 0] = 2


def test_a_threshold_is_a_negative_bias_and_formats_are_the_narrowest():
    layer = threshold_layer([[1, -1]], [0.5], low=-1)
    assert layer == Dense([[1, -1]], Step(low=-1), [-0.5], "Q2.0", "Q2.0", "Q0.1")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Dense([1, 2], "step"), "weights: expected one row"),
        (lambda: Dense([[]], "step"), "weights: expected one row"),
        (lambda: Dense([[1]], "swish"), "not an activation; choose from"),
        (lambda: Dense([[1]], "step", overflow="saturate"), "choose from clamp, wrap"),
        (lambda: Dense([[1]], "step", output_format=[]), "0 formats are listed for 1"),
        (lambda: threshold_layer([[1]], 0.5), "thresholds: expected a list"),
        (lambda: Step(high=np.nan), "high is nan; give a finite number"),
        (lambda: Network("net", 1, "Q4.4", ["step"]), r"layers\[0\]: 'step' is not a layer"),
        (lambda: Network("net", 1, "Q4.4", [Dense(np.ones((65_537, 1)), "step")]), "at most 65,536"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(HwnnError, match=message):
        make()
