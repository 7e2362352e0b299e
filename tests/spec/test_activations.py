"""The floating-point definition of each activation, and that the model and the hardware do without it."""

import ast
from pathlib import Path

import numpy as np
import pytest
from amaranth.hdl import Fragment
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import hwnn
from hwnn import (
    Abs,
    Dense,
    Gaussian,
    Linear,
    Log,
    Network,
    Radial,
    Ramp,
    Relu,
    Sigmoid,
    Spline,
    Step,
    Table,
    Tanh,
)
from hwnn.spec import Curve, Piecewise, dumps, loads
from hwnn.spec.activations import ACTIVATIONS, BaseActivation
from tests.networks import random_activation

EXAMPLES = [
    Step(),
    Step(True, 0.75, -0.5),
    Linear(),
    Linear(-3, 1 / 3),
    Relu(),
    Relu(0.1),
    Ramp(3, 0.7),
    Sigmoid(slope=7),
    hwnn.SymmetricSigmoid(slope=3),
    Tanh(),
    Gaussian(width=0.7),
    Radial(width=0.9),
    Abs(),
    Log(0.3),
    Spline([-1, 1 / 3, 2.5]),
    Table([-2, -0.3, 0, 1], [0.4, -3, 0.5, 2], interpolate=False),
]
EXTREMES = [Linear(2.0**64), Tanh(slope=2.0**32), Gaussian(width=2.0**-32), Radial(width=2.0**32)]
ANY_ACTIVATION = st.sampled_from(EXAMPLES) | st.integers(0, 2**32).map(
    lambda seed: random_activation(np.random.default_rng(seed))
)
SUMS = np.arange(-512, 512) / 64


def neuron(activation):
    return Network("net", 1, "Q4.6", [Dense([[1]], activation, None, "Q16.10")])


def test_the_examples_cover_every_kind():
    assert {activation.kind for activation in EXAMPLES} == set(ACTIVATIONS)


@settings(max_examples=150, deadline=None, database=None)
@given(ANY_ACTIVATION)
def test_the_value_is_within_a_step_of_the_exact_model(activation):
    ungridded = replace(activation, grid=None) if isinstance(activation, Curve) else activation
    if isinstance(activation, Log):
        ungridded = replace(activation, precision=None)
    exact = hwnn.evaluate(neuron(ungridded), SUMS[:, None])[:, 0]
    assert np.abs(activation.value(SUMS) - exact).max() <= 2.0**-10


@settings(max_examples=150, deadline=None, database=None)
@given(ANY_ACTIVATION, st.floats(0, 1 / 64))
def test_the_derivative_matches_finite_differences(activation, offset):
    h = 1e-7
    knees = np.array([0, *activation.pieces.knees] if isinstance(activation, Piecewise) else [0], float)
    x = SUMS + offset
    x = x[(np.abs(x[:, None] - knees) > 2 * h).all(axis=1)]
    differences = (activation.value(x + h) - activation.value(x - h)) / (2 * h)
    np.testing.assert_allclose(activation.derivative(x), differences, rtol=1e-4, atol=1e-5)


def test_the_derivative_at_a_corner():
    assert Relu().derivative([0.0]) == 0
    assert Relu(0.25).derivative([0.0]) == 0.25
    assert Ramp().derivative([-1.0, 1.0]).tolist() == [1, 0]
    assert Radial().derivative([0.0]) == -1


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("activation", EXAMPLES + EXTREMES, ids=repr)
def test_shape_and_type_are_kept_and_nothing_warns(activation, dtype):
    limits = np.finfo(dtype)
    x = np.array([[limits.min, -1, -limits.tiny], [0, 1000, limits.max]], dtype)
    for function in activation.value, activation.derivative:
        with np.errstate(all="raise"):
            y = function(x)
        assert (y.shape, y.dtype) == (x.shape, dtype)
        assert not np.isnan(y).any() and not np.shares_memory(x, y)
        assert (function(2).shape, function(2).dtype) == ((), float)
    assert activation == replace(activation) and hash(activation) == hash(replace(activation))


def test_evaluating_leaves_the_file_unchanged():
    network = neuron(Sigmoid(slope=2))
    before = dumps(network)
    network.layers[0].activation.value(SUMS)
    assert dumps(network) == before and loads(before) == network


@pytest.mark.parametrize("package", ["model", "hdl"])
def test_no_source_of_the_model_or_hardware_calls_it(package):
    for path in (Path(hwnn.__file__).parent / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Attribute) and node.attr in (
                "value",
                "derivative",
                "derivative_at_output",
            ):
                assert node.attr == "value" and "activation" not in ast.unparse(node.value), (
                    path,
                    node.lineno,
                )


@pytest.mark.parametrize("activation", EXAMPLES, ids=repr)
def test_the_model_and_hardware_run_without_it(activation, monkeypatch):
    def forbidden(self, x):
        pytest.fail("the floating-point definition was called")

    for kind in BaseActivation, type(activation):
        for method in "value", "derivative", "_value", "_derivative":
            monkeypatch.setattr(kind, method, forbidden)
    network = Network("net", 1, "Q3.2", [Dense([[1]], activation, None, "Q3.3")])
    hwnn.evaluate(network, SUMS[:, None])
    for architecture in {}, {"plain": True}, {"arch": "folded", "multipliers": 1}:
        Fragment.get(hwnn.build_core(network, **architecture), None)
