"""ONNX graphs with formulas, products, reductions, and branches of different activations."""

import math

import numpy as np
import pytest
from onnx import TensorProto

import hwnn
from hwnn.convert.onnx import read_onnx
from hwnn.convert.source import run
from tests.convert.graphs import Graph, assert_close, oracle

ROWS = np.random.default_rng(1).uniform(-2, 2, (240, 4))
UNSEEN = np.random.default_rng(2).uniform(-1.9, 1.9, (200, 4))


def traced(graph):
    """The stages, once they are seen to compute what onnxruntime does."""
    model = graph.model()
    batches = ROWS.reshape(-1, 1 if graph.shape[0] == "N" else graph.shape[0], 4)
    expected = np.concatenate([oracle(model, batch) for batch in batches[:40]])
    stages = read_onnx(model).stages
    found = run(stages, batches[:40].reshape(-1, 4))
    assert np.allclose(found, expected.reshape(found.shape), 1e-4, 1e-4)
    return stages


def requantised(g, x):
    return g.DequantizeLinear(g.QuantizeLinear(x, 1 / 255, np.uint8(0)), 1 / 255, np.uint8(0))


SPELLINGS = {
    "leaky by Where": ("leaky", lambda g, x: g.Where(g.Greater(x, 0.0), x, g.Mul(x, 0.1))),
    "leaky by Max": ("leaky", lambda g, x: g.Max(x, g.Mul(x, 0.2))),
    "mirrored ReLU": ("relu", lambda g, x: g.Sub(x, g.Relu(x))),
    "ReLU by a mask": ("relu", lambda g, x: g.Mul(x, g.Cast(g.Greater(x, 0.0), to=TensorProto.FLOAT))),
    "Abs by a root": ("leaky", lambda g, x: g.Sqrt(g.Mul(x, x))),
    "sigmoid by Exp": ("sigmoid", lambda g, x: g.Reciprocal(g.Add(g.Exp(g.Neg(x)), 1.0))),
    "tanh by Exp": ("sigmoid", lambda g, x: g.Sub(g.Div(2.0, g.Add(g.Exp(g.Mul(x, -3.0)), 1.0)), 1.0)),
    "a power": ("square", lambda g, x: g.Pow(x, 2.0)),
    "a parabola": ("square", lambda g, x: g.Mul(g.Add(x, g.random(3)), x)),
    "a nearly straight parabola": ("table", lambda g, x: g.Add(x, g.Mul(g.Pow(x, 2.0), 1e-4))),
    "a far clip": ("table", lambda g, x: g.Where(g.Less(x, 5000.0), x, 5000.0)),
    "Mish": ("table", lambda g, x: g.Mul(x, g.Tanh(g.Log(g.Add(g.Exp(x), 1.0))))),
    "ELU by Where": ("table", lambda g, x: g.Where(g.Less(x, 0.0), g.Sub(g.Exp(x), 1.0), x)),
    "one curve after another": ("table", lambda g, x: g.Tanh(g.Sin(g.Relu(x)))),
    "constants for each neuron, all equal": ("table", lambda g, x: g.Mul(x, g.Sigmoid(g.Mul(x, np.ones(3))))),
    "a quantiser within": ("table", lambda g, x: g.Mul(x, requantised(g, g.Sigmoid(x)))),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_function_of_one_value_is_one_activation(name):
    kind, build = SPELLINGS[name]
    g = Graph()
    g.dense(build(g, g.dense("x", 4, 3)), 3, 2)
    hidden, _ = traced(g)
    assert (hidden.activation.kind, len(hidden.bias)) == (kind, 3)


def residuals(g, activation):
    return g.Sub(g.dense(activation(g.dense("x", 4, 2)), 2, 4), "x")


def mean_squared_error(g):
    return g.ReduceMean(g.Pow(residuals(g, g.Relu), 2.0), axes=[1])


def three_activations(g):
    parts = g.Relu(g.dense("x", 4, 2)), "x", g.Sigmoid(g.dense("x", 4, 2))
    return g.dense(g.Concat(*parts, axis=1), 8, 2)


def matrix(g, *shape):
    return g.Reshape(g.dense("x", 4, np.prod(shape)), [-1, *shape])


def snake(g):
    x = g.dense("x", 4, 3)
    return g.Add(x, g.Pow(g.Sin(g.Mul(x, g.random(3))), 2.0))


def tied_winner(g, last):
    index = g.ArgMax(g.Relu("x"), axis=1, select_last_index=last)
    return g.Neg(g.Cast(g.Cast(index, to=TensorProto.INT32), to=TensorProto.FLOAT))


GRAPHS = {
    "a gate": lambda g: g.Mul(g.dense("x", 4, 2), g.Sigmoid(g.dense("x", 4, 2))),
    "one gate for all": lambda g: g.Mul("x", g.Tanh(g.dense("x", 4, 1))),
    "a ratio": lambda g: g.Div(g.dense("x", 4, 2), g.Add(g.Sigmoid(g.dense("x", 4, 2)), 1.0)),
    "a skip round a tanh": lambda g: g.Add("x", g.Tanh(g.dense("x", 4, 4))),
    "three activations": three_activations,
    "a mean squared error": mean_squared_error,
    "an L1 norm": lambda g: g.ReduceL1(residuals(g, g.Tanh), axes=[-1]),
    "an L2 norm": lambda g: g.ReduceL2(residuals(g, g.Tanh), axes=[1], keepdims=0),
    "a logarithm": lambda g: g.Log(g.Add(g.Sigmoid(g.dense("x", 4, 2)), g.Sigmoid(g.dense("x", 4, 2)))),
    "sums of squares": lambda g: g.ReduceSumSquare(matrix(g, 2, 3), axes=[1]),
    "the largest of three": lambda g: g.ReduceMax(matrix(g, 2, 3), axes=[2]),
    "the smallest": lambda g: g.ReduceMin(matrix(g, 2, 3), axes=[1]),
    "a product of three": lambda g: g.ReduceProd(matrix(g, 3), axes=[1]),
    "a product of matrices": lambda g: g.MatMul(matrix(g, 2, 3), matrix(g, 3, 2)),
    "a curve for each neuron": snake,
    "a slope for each neuron": lambda g: g.Where(g.Greater("x", 0.0), "x", g.Mul("x", g.random(4))),
    "an alarm": lambda g: g.Cast(g.Greater(mean_squared_error(g), 1.0), to=TensorProto.FLOAT),
    "a switch": lambda g: g.Where(g.LessOrEqual(g.dense("x", 4, 4), "x"), "x", g.dense("x", 4, 4)),
    "two constants": lambda g: g.Where(g.Not(g.GreaterOrEqual("x", g.random(4))), g.random(4), 2.0),
    "a softmax within": lambda g: g.dense(g.Softmax(g.dense("x", 4, 3)), 3, 2),
    "softmaxes of two": lambda g: g.Neg(g.Softmax(matrix(g, 2, 3), axis=1)),
    "log softmaxes": lambda g: g.Neg(g.LogSoftmax(matrix(g, 3, 2), axis=1)),
    "a smooth maximum": lambda g: g.ReduceLogSumExp("x", axes=[1]),
    "winners": lambda g: g.Neg(g.Cast(g.ArgMax(matrix(g, 4, 2), axis=1), to=TensorProto.FLOAT)),
    "the first of equal winners": lambda g: tied_winner(g, 0),
    "the last of equal winners": lambda g: tied_winner(g, 1),
    "a mask": lambda g: g.Where([True, False, True, False], "x", -3.0),
    "a constant joined": lambda g: g.Concat("x", g.random(1, 2), axis=1),
    "repeats": lambda g: g.Mul(g.Tile("x", [1, 2]), g.Expand(g.dense("x", 4, 1), [1, 8])),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_tracing(name):
    GRAPHS[name](graph := Graph())
    traced(graph)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a gate", "a ratio", "a logarithm", "a skip round a tanh"])
def test_importing(name):
    GRAPHS[name](graph := Graph())
    assert_close(hwnn.import_model(graph.model(), ROWS), UNSEEN, oracle(graph.model(), UNSEEN))


@pytest.mark.slow
def test_factors_of_very_different_sizes():
    g = Graph()
    g.ReduceSum(g.Mul(*(g.Gather("x", columns, axis=1) for columns in ([0, 1], [2, 3]))), [1])
    units = [1000, 0.01, 0.01, 10]
    rows = UNSEEN * units
    expected = rows[:, 0] * rows[:, 2] + rows[:, 1] * rows[:, 3]
    assert_close(hwnn.import_model(g.model(), ROWS * units), rows, expected)


@pytest.mark.slow
def test_a_table_of_small_sums():
    g = Graph()
    g.Log(g.Mul(g.Add("x", 3.0), 1e-4))
    assert_close(hwnn.import_model(g.model(), ROWS, max_loss="1%"), UNSEEN, np.log((UNSEEN + 3) / 1e4), 0.01)


@pytest.mark.filterwarnings("error")
def test_a_logarithm_that_reaches_its_pole():
    g = Graph()
    g.Log(mean_squared_error(g))
    with pytest.raises(hwnn.HwnnError, match="logarithm's argument away from 0"):
        hwnn.import_model(g.model(), ROWS)


def test_a_mean_over_a_fixed_batch():
    g = Graph((3, 4))
    g.ReduceMean(g.Relu("x"), keepdims=0)
    with pytest.raises(hwnn.HwnnError, match="combines the rows of its batch"):
        hwnn.import_model(g.model(), ROWS)


@pytest.mark.slow
@pytest.mark.parametrize("build", [three_activations, mean_squared_error])
def test_hardware(build):
    build(graph := Graph())
    result = hwnn.import_model(graph.model(), ROWS, max_loss="2%")
    assert_close(result, UNSEEN, oracle(graph.model(), UNSEEN), share=0.02)
    assert hwnn.check(result.network, vectors=50).mismatches == 0


@pytest.mark.parametrize("operator", ["Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
def test_a_comparison_of_equal_values(operator):
    g = Graph()
    g.Cast(getattr(g, operator)("x", 1.0), to=TensorProto.FLOAT)
    rows = np.array([[0, 1, 2, 1.0]])
    assert (run(read_onnx(g.model()).stages, rows) == oracle(g.model(), rows)).all()


def test_the_erfc_that_tf2onnx_writes():
    g = Graph(opset=13)
    g.Mul("x", g.Erfc("x"))
    assert np.allclose(
        run(read_onnx(g.model()).stages, ROWS), ROWS * np.vectorize(math.erfc)(ROWS), atol=1e-5
    )


def test_outputs_share_their_neurons():
    g = Graph()
    copy = g.dense(g.Tanh(g.dense("x", 4, 2)), 2, 4)
    score = g.ReduceSumSquare(g.Sub(copy, "x"), axes=[1])
    first, *_ = read_onnx(g.model([copy, score])).stages
    assert len(first.bias) == 2 + 4


@pytest.mark.parametrize("batch", [2, 3, 4])
def test_a_fixed_batch_in_shapes_and_constants(batch):
    g = Graph((batch, 4))
    pairs = g.Relu(g.dense(g.Reshape("x", [2 * batch, 2]), 2, 3))
    g.Concat(g.Mul(g.Reshape(pairs, [batch, 6]), np.full((batch, 6), 3.0)), np.ones((batch, 1)), axis=1)
    traced(g)
