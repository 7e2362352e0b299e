import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import hwnn
from hwnn import HwnnError
from hwnn.convert.onnx import operators, read_onnx
from hwnn.convert.source import run
from tests.convert.graphs import Graph, assert_close, oracle, values

ROWS = np.random.default_rng(1).uniform(-2, 2, (300, 4))


def flattened_as_pytorch_does(g):
    batch = g.Unsqueeze(g.Gather(g.Shape("x"), 0), [0])
    return g.dense(g.Reshape("x", g.Concat(batch, [-1], axis=0)), 4, 3)


def as_matlab_does(g):
    hidden = g.Relu(g.Conv(g.Sub("x", g.random(1, 1, 2, 2)), g.random(5, 1, 2, 2), g.random(5)))
    return g.Flatten(g.Conv(hidden, g.random(3, 5, 1, 1), g.random(3), pads=[0] * 4))


IMAGE = "N", 1, 2, 2
LINEAR = {
    "square Gemm": lambda g: g.Gemm("x", g.random(4, 4), g.random(4)),
    "square Gemm, transB": lambda g: g.Gemm("x", g.random(4, 4), g.random(4), transB=1),
    "beta before a batch norm": lambda g: g.norm(
        g.Gemm("x", g.random(4, 4), g.random(4), alpha=0.5, beta=2.0), 4
    ),
    "Mul first": lambda g: g.dense(g.Mul("x", g.random(4)), 4, 3),
    "constants on the left": lambda g: g.Div(g.Sub(g.random(4), g.Mul(3.0, g.Neg("x"))), g.random(1, 4)),
    "weights on the left": lambda g: g.Transpose(
        g.Gemm(g.random(4, 4), "x", g.random(4, 1), transA=1, transB=1)
    ),
    "MatMul of columns": lambda g: g.Transpose(g.MatMul(g.random(4, 4), g.Transpose("x"))),
    "computed weights": lambda g: g.MatMul("x", g.Transpose(g.Sqrt(g.Abs(g.random(3, 4))))),
    "picked inputs": lambda g: g.dense(
        g.Concat(g.Gather("x", [3, 0], axis=1), g.Slice("x", [1], [2], [1]), axis=1), 3, 2
    ),
    "a mean taken away": lambda g: g.Sub((y := g.dense("x", 4, 3)), g.ReduceMean(y, axes=[1])),
    "a sum of two": lambda g: g.Sum(g.dense("x", 4, 3), g.random(3), g.dense("x", 4, 3)),
    "a sliding convolution": lambda g: g.Flatten(
        g.Conv(g.Reshape("x", [-1, 1, 4]), g.random(2, 1, 3), g.random(2), pads=[1, 1], strides=[2])
    ),
    "the same weights at each step": lambda g: g.Flatten(
        g.MatMul(g.Reshape("x", [-1, 2, 2]), g.random(2, 3))
    ),
    "no change": lambda g: g.dense(g.Dropout(g.Identity(g.Cast("x", to=TensorProto.FLOAT))), 4, 2),
}
SHAPED = {
    "PyTorch": (IMAGE, flattened_as_pytorch_does),
    "MATLAB": (IMAGE, as_matlab_does),
    "Keras": (IMAGE, lambda g: g.dense(g.Flatten(g.Transpose("x", perm=[0, 3, 2, 1])), 4, 2)),
    "by channel": (("N", 2, 2), lambda g: g.dense(g.Flatten(g.norm("x", 2)), 4, 2)),
    "one row at a time": ((1, 2, 2), lambda g: g.dense(g.Reshape("x", [1, -1]), 4, 2)),
    "a batch of one with a bias": ((1, 4), lambda g: g.dense("x", 4, 2)),
    "a fixed batch": ((30, 2, 2), lambda g: g.dense(g.Reshape("x", [30, -1]), 4, 2)),
}
CURVES = {
    **{
        name: (name, (), {})
        for name in ("Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Elu", "Softplus")
    },
    "ReLU6": ("Clip", (0.0, 1.5), {}),
    "upper clip": ("Clip", ("", 0.5), {}),
    "Max": ("Max", (0.25,), {}),
    "PRelu": ("PRelu", ([0.25],), {}),
    "a slope for each neuron": ("PRelu", ([0.25, -0.5, 0.0],), {}),
    "a bound for each neuron": ("Max", ([0.25, -0.5, 0.0],), {}),
    "bounds for some neurons": ("Min", ([0.25, np.inf, 0.0],), {}),
    "Max of three": ("Max", (0.25, [0.0, 0.5, -1.0]), {}),
    "Abs": ("Abs", (), {}),
}


def check(graph):
    model, batch = graph.model(), len(ROWS) if graph.shape[0] == "N" else graph.shape[0]
    expected = np.concatenate([oracle(model, part) for part in ROWS.reshape(-1, batch, *graph.shape[1:])])
    source = read_onnx(model)
    assert np.allclose(run(source.stages, ROWS), expected, atol=1e-4)
    assert np.allclose(source.run(ROWS), expected, atol=1e-4)
    assert_close(result := hwnn.import_model(model, ROWS), ROWS, expected)
    return result


@pytest.mark.slow
@pytest.mark.parametrize("name", LINEAR)
def test_linear_steps_fold_into_one_layer(name):
    LINEAR[name](graph := Graph())
    assert len(check(graph).network.layers) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", SHAPED)
def test_exporters_shapes(name):
    shape, build = SHAPED[name]
    build(graph := Graph(shape))
    check(graph)


@pytest.mark.slow
@pytest.mark.parametrize("name", CURVES)
def test_activations_and_their_hardware(name):
    operator, constants, attributes = CURVES[name]
    g = Graph()
    g.dense(getattr(g, operator)(g.dense("x", 4, 3), *constants, **attributes), 3, 2)
    result = check(g)
    if name in ("Elu", "ReLU6", "LeakyRelu"):
        assert hwnn.check(result.network, vectors=200).mismatches == 0


def tanh_gelu(g, x):
    inner = g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), 0.79788456)
    return g.Mul(g.Mul(0.5, x), g.Add(g.Tanh(inner), 1.0))


FORMULAS = {
    "SiLU": lambda g, x: g.Mul(x, g.Sigmoid(x)),
    "GELU": lambda g, x: g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0)), 0.5),
    "GELU by tanh": tanh_gelu,
    "softsign": lambda g, x: g.Div(x, g.Add(g.Abs(x), 1.0)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_of_one_tensor_becomes_one_table(name):
    g = Graph()
    g.dense(FORMULAS[name](g, g.dense("x", 4, 3)), 3, 2)
    assert [layer.activation.kind for layer in check(g).network.layers] == ["table", "linear"]


def residual(g, activation):
    x = g.dense("x", 4, 5)
    for _ in range(2):
        x = g.Add(x, g.dense(activation(g.dense(activation(x), 5, 3)), 3, 5))
    return g.dense(x, 5, 2)


def duelling(g):
    trunk = g.Tanh(g.dense("x", 4, 5))
    value = g.dense(g.Tanh(g.dense(trunk, 5, 3)), 3, 1)
    advantage = g.dense(g.Tanh(g.dense(trunk, 5, 4)), 4, 3)
    return g.Sub(g.Add(value, advantage), g.ReduceMean(advantage, axes=[1]))


BRANCHES = {
    "residual": lambda g: residual(g, g.Relu),
    "leaky residual": lambda g: residual(g, lambda x: g.LeakyRelu(x, alpha=0.2)),
    "softplus residual": lambda g: residual(g, g.Softplus),
    "duelling": duelling,
    "wide and deep": lambda g: g.dense(g.Concat("x", g.Relu(g.dense("x", 4, 3)), axis=1), 7, 2),
    "maxout": lambda g: g.Max(g.dense("x", 4, 2), g.dense("x", 4, 2), g.dense("x", 4, 2)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", BRANCHES)
def test_branches_become_one_chain(name):
    BRANCHES[name](graph := Graph())
    check(graph)


@pytest.mark.parametrize("part", [0, 1])
def test_either_part_of_a_split(part):
    g = Graph()
    g.Split(g.dense("x", 4, 3), [2, 1], axis=1)
    g.nodes[-1].output[:] = ["first", "second"]
    g.Identity(g.nodes[-1].output[part])
    check(g)


def test_a_large_fixed_batch():
    g = Graph((50_000, 2, 2))
    g.dense(g.Reshape("x", [50_000, 4]), 4, 2)
    expected = oracle(g.model(), np.resize(ROWS, (50_000, 2, 2)))[: len(ROWS)]
    assert_close(hwnn.import_model(g.model(), ROWS), ROWS, expected)


@pytest.mark.parametrize("last", [0, 1])
def test_argmax_breaks_ties_as_it_says(last):
    g = Graph()
    g.ArgMax(g.Clip(g.dense("x", 4, 3), -0.2, 0.2), axis=1, select_last_index=last)
    model = g.model()
    result = hwnn.import_model(model, ROWS)
    assert result.passed
    assert (values(result, ROWS) == oracle(model, ROWS)).all()


@pytest.mark.parametrize("opset", [9, 11])
def test_an_output_needs_no_declared_shape(opset):
    g = Graph(IMAGE, opset)
    batch = g.Unsqueeze(g.Gather(g.Shape("x"), 0), axes=[0])
    scores = g.dense(g.Reshape("x", g.Concat(batch, [-1], axis=0)), 4, 3)
    expected = oracle(g.model(), ROWS.reshape(-1, 1, 2, 2))
    assert_close(hwnn.import_model(g.model(), ROWS), ROWS, expected)
    g.Softmax(g.Quant(scores, 0.25, 0.0, 8.0, signed=1, narrow=0, domain="onnx.brevitas"), axis=1)
    assert (
        values(hwnn.import_model(g.model(), ROWS), ROWS)[:, 0] == np.rint(expected * 4).argmax(axis=1)
    ).all()


@pytest.mark.parametrize("opset", [7, 9, 11, 13, 21])
def test_a_softmax_becomes_the_winner_in_any_opset(opset):
    g = Graph(opset=opset)
    hidden = g.BatchNormalization(g.dense("x", 4, 6), *g.random(3, 6), np.ones(6), momentum=0.9)
    g.Softmax(g.dense(g.Relu(hidden), 6, 3))
    result = hwnn.import_model(g.model(), ROWS)
    assert result.network.layers[-1] == hwnn.Winner()
    same = values(result, ROWS)[:, 0] == oracle(g.model(), ROWS).argmax(axis=1)
    assert result.agreement == pytest.approx(same.mean())
    assert same.mean() > 0.98


@pytest.mark.parametrize("shape", [("N", 4), (1, 1, 1, 4)])
def test_opset_6_broadcasts_by_attribute_and_flattens(shape):
    g, weights = Graph(shape, opset=6), np.arange(8.0).reshape(4, 2)
    g.Gemm(g.Add("x", np.ones(4), broadcast=1), weights, np.ones(2), broadcast=1)
    assert_close(hwnn.import_model(g.model(), ROWS), ROWS, (ROWS + 1) @ weights + 1)


def test_a_misread_graph_fails_its_check_and_is_not_saved(monkeypatch, tmp_path):
    g = Graph()
    g.dense(g.Tanh(g.dense("x", 4, 3)), 3, 2)
    monkeypatch.setitem(operators.OPERATORS, "Tanh", operators.OPERATORS["Relu"])
    result = hwnn.import_model(g.model(), ROWS, output=tmp_path / "net.json")
    assert (result.passed, list(tmp_path.iterdir())) == (False, [])
    assert result.agreement < 0.9


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g: g.Tan("x"), r"node 'tan0' \(Tan\): this operator is not supported"),
        (lambda g: g.LayerNormalization("x", np.ones(4)), "train with a batch norm instead$"),
        (lambda g: g.Gemm("x", g.dense("x", 4, 4), transB=1), "several of its inputs vary"),
        (lambda g: g.Pow("x", g.dense("x", 4, 4)), "only as a function of one value"),
        (lambda g: g.Pow("x", 0.5), "is undefined"),
        (lambda g: g.Exp(g.Mul("x", 1000.0)), "overflows"),
        (lambda g: g.Softmax("x", axis=0), "class axis"),
        (lambda g: g.dense("x", 5, 2), "no dense layer"),
        (lambda g: g.Mul("x", np.nan), "not numbers"),
        (lambda g: g.Add("x", g.ConstantOfShape([10**6, 10**6])), "at most 4,194,304"),
        (lambda g: g.Relu("absent"), "inputs"),
    ],
)
def test_refusals(build, message):
    build(graph := Graph())
    with pytest.raises(HwnnError, match=message):
        hwnn.import_model(graph.model(), ROWS)


def test_functions_are_expanded():
    g = Graph()
    g.dense(g.Block(g.dense("x", 4, 3), domain="mine"), 3, 2)
    model = g.model()
    body = [helper.make_node("Relu", ["a"], ["b"])]
    model.functions.append(helper.make_function("mine", "Block", ["a"], ["b"], body, model.opset_import))
    model.opset_import.append(helper.make_opsetid("mine", 1))
    assert_close(hwnn.import_model(model, ROWS), ROWS, oracle(model, ROWS))


def test_external_weights_stay_in_the_folder(tmp_path):
    (g := Graph()).dense("x", 4, 2)
    expected, path = oracle(g.model(), ROWS), tmp_path / "inner/model.onnx"
    path.parent.mkdir()
    onnx.save(g.model(), path, save_as_external_data=True, location="weights", size_threshold=0)
    assert_close(hwnn.import_model(path, ROWS), ROWS, expected)

    outside = (path.parent / "weights").rename(tmp_path / "weights")
    (path.parent / "link").symlink_to(outside)
    model = onnx.load(path, load_external_data=False)
    for location in "../weights", str(outside), "link", "weights":
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(
            HwnnError, match="no such file" if location == "weights" else "outside the model's"
        ):
            hwnn.import_model(path, ROWS)


def test_damaged_files_get_one_line(tmp_path):
    g = Graph()
    g.Softmax(g.dense(g.Relu(g.dense("x", 4, 2)), 2, 2))
    whole, path = g.model().SerializeToString(), tmp_path / "model.onnx"
    for content in b"", b"not a model", whole[:100], whole.replace(b"gemm0", b"gemm\xff", 1):
        path.write_bytes(content)
        with pytest.raises(HwnnError, match=r"^.*model\.onnx: .*$"):
            hwnn.import_model(path, ROWS)


@pytest.mark.slow
def test_an_exponential_after_deep_layers_is_not_swamped_by_loose_bounds():
    g = Graph(("N", 16))
    x = "x"
    for _ in range(4):
        x = g.Relu(g.Mul(g.dense(x, 16, 16), 1.5))
    g.Exp(g.dense(x, 16, 1))
    rows = g.rng.uniform(-1, 1, (500, 16))
    assert_close(hwnn.import_model(g.model(), input_range="-1:1"), rows, oracle(g.model(), rows), share=0.01)
