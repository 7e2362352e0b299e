"""Retraining makes smaller cores that keep the source's answers. Expected values come from NumPy."""

import numpy as np
import pytest

import hwnn
from hwnn.convert.compression.signed_digits import cheapest_digits
from hwnn.spec import Format
from tests.convert.graphs import values
from tests.convert.test_agreement import LIMIT, forward, imported, random_layers, uniform, worst_error


def cells(result):
    return hwnn.build_core(result.network, stages=0).resources.cells


def with_copies(layers):
    """The same function, with each hidden neuron split into two that differ in scale."""
    (weights, bias), (onward, last_bias) = layers
    first = [np.hstack([weights, 0.7 * weights]), np.append(bias, 0.7 * bias)]
    return [first, [np.vstack([0.6 * onward, 0.4 / 0.7 * onward]), last_bias]]


@pytest.mark.parametrize(
    ("value", "price", "expected"),
    [
        (0.8984375, 0, 0.8984375),
        (0.9, 0.002, 0.875),
        (0.9, 0.1, 1),
        (-0.9, 0.1, -1),
        (0.9, 1, 0),
        (9, 0, 1.9921875),
    ],
)
def test_a_dearer_digit_is_dropped_sooner(value, price, expected):
    assert cheapest_digits(value, Format(True, 2, 7), price) == expected


@pytest.mark.slow
@pytest.mark.parametrize("task", ["values", "classes"])
def test_a_redundant_model_shrinks_and_unseen_rows_agree(task):
    layers = with_copies(random_layers([3, 4, 2], seed=1))
    rows = uniform(2000, 3)
    layers[-1][1] -= np.median(forward(layers, rows), axis=0)
    plain, small = (imported(layers, rows, task=task, fine_tune=each) for each in (False, None))
    assert cells(small) < 0.85 * cells(plain)
    assert "Retrained" in str(small) and "Retrained" not in str(plain)
    assert small.network.layers[0].weight_codes.shape == plain.network.layers[0].weight_codes.shape
    unseen = uniform(20_000, 3, seed=2)
    expected = forward(layers, unseen)
    if task == "values":
        assert worst_error(small, unseen, expected) <= LIMIT
    else:
        assert (values(small, unseen)[:, 0] != expected.argmax(axis=1)).mean() <= 2 * LIMIT


@pytest.mark.slow
def test_an_input_that_hardly_matters_gets_fewer_bits():
    layers = random_layers([8, 4, 1])
    layers[0][0][2:] /= 30
    result = imported(layers, activation="tanh", input_range="-1:1")
    widths = [each.width for each in result.network.input_formats]
    assert max(widths[2:]) <= min(widths[:2]) - 2
    unseen = uniform(20_000, 8)
    expected = np.tanh(unseen @ layers[0][0] + layers[0][1]) @ layers[1][0] + layers[1][1]
    assert worst_error(result, unseen, expected) <= LIMIT


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ([60, 34, 1], {"data": uniform(100, 60), "max_loss": "5%"}),
        ([3, 4, 2], {"data": uniform(100, 3), "input_format": "Q2.7", "max_loss": "5%"}),
        ([3, 4, 2], {"data": uniform(100, 3), "task": "classes", "scores": True}),
        ([3, 4, 2], {"input_range": "-1:1", "task": "classes"}),
    ],
    ids=["large", "raw inputs", "scores", "classifier with no data"],
)
def test_what_is_not_retrained(sizes, options):
    layers = with_copies(random_layers(sizes))
    assert imported(layers, **options).network == imported(layers, fine_tune=False, **options).network
