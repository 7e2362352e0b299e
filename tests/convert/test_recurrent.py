"""Recurrent models, laid out as PyTorch and Keras write them, against onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import hwnn
from hwnn.cli import main
from hwnn.convert.onnx import read_onnx
from hwnn.convert.recurrent import importing
from tests.convert.graphs import Graph, oracle

STEPS = 5
HIDDEN = 3
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
SEQUENCES = np.random.default_rng(1).normal(size=(400, STEPS, 2))


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr(importing, "SAMPLE_STEPS", 1024)
    monkeypatch.setattr(importing, "ORIGINAL_STEPS", 50)
    monkeypatch.setattr(importing, "STREAM_STEPS", 32)


def cell(graph, kind, x, inputs, *more, **options):
    """Takes and gives (steps, batch, features). The node's further outputs are named after its first."""
    rows = GATES[kind] * HIDDEN
    weights = graph.random(1, rows, inputs), graph.random(1, rows, HIDDEN) / 2, graph.random(1, 2 * rows) / 4
    y = getattr(graph, kind)(x, *weights, *more, hidden_size=HIDDEN, **options)
    graph.nodes[-1].output.append(f"{y}_h")
    return graph.Squeeze(y, [1]), f"{y}_h"


def recurrent(kind, ending="last", shape=("N", STEPS, 2), **options):
    graph = Graph(shape)
    steps, last = cell(graph, kind, graph.Transpose("x", perm=[1, 0, 2]), 2, **options)
    features = graph.Gather(last, 0, axis=0) if ending == "last" else graph.Transpose(steps, perm=[1, 0, 2])
    if ending == "mean":
        features = graph.ReduceMean(features, axes=[1], keepdims=0)
    if ending == "first":
        features = graph.Gather(features, 0, axis=1)
    graph.Add(graph.MatMul(features, graph.random(HIDDEN, 2)), graph.random(2) / 8)
    return graph.model()


def stacked():
    graph = Graph(("N", STEPS, 2))
    x = graph.Relu(graph.Add(graph.MatMul("x", graph.random(2, 4)), graph.random(4)))
    x, first = cell(graph, "LSTM", graph.Transpose(x, perm=[1, 0, 2]), 4)
    _, second = cell(graph, "GRU", x, HIDDEN, linear_before_reset=1)
    last = graph.Gather(graph.Concat(first, second, axis=0), -1, axis=0)
    graph.dense(graph.Tanh(graph.dense(last, HIDDEN, 4)), 4, 2)
    return graph.model()


def learned_first_state():
    graph = Graph((STEPS, 1, 2))
    steps, _ = cell(graph, "GRU", "x", 2, "", graph.random(1, 1, HIDDEN) / 2)
    graph.Gather(steps, -1, axis=0)
    return graph.model()


def keras_loop():
    """A gated cell in a Loop, which takes its steps from the outer graph."""
    graph = Graph((1, STEPS, 2))
    sequence = graph.Transpose("x", perm=[1, 0, 2])
    body = Graph(seed=1)
    body.nodes = [helper.make_node("Identity", ["go"], ["again"])]
    body.constants = graph.constants
    inputs = body.MatMul(body.Gather(sequence, "step", axis=0), body.random(2, 2 * HIDDEN))
    sums = body.Add(inputs, body.MatMul("state", body.random(HIDDEN, 2 * HIDDEN)))
    gate = body.Sigmoid(body.Slice(sums, [0], [HIDDEN], [1]))
    candidate = body.Tanh(body.Slice(sums, [HIDDEN], [2 * HIDDEN], [1]))
    state = body.Add(body.Mul(gate, "state"), body.Mul(body.Sub(1.0, gate), candidate))
    value = helper.make_tensor_value_info
    flags = [value(name, TensorProto.BOOL, []) for name in ("go", "again")]
    states = [value(name, TensorProto.FLOAT, [1, HIDDEN]) for name in ("state", body.Identity(state), state)]
    inputs = [value("step", TensorProto.INT64, []), flags[0], states[0]]
    step = helper.make_graph(body.nodes, "step", inputs, [flags[1], *states[1:]])
    graph.Loop(STEPS, True, np.zeros((1, HIDDEN)), body=step)
    graph.nodes[-1].output.append("steps")
    graph.Transpose("steps", perm=[1, 0, 2])
    return graph.model()


MODELS = {
    "rnn": lambda: recurrent("RNN"),
    "relu rnn": lambda: recurrent("RNN", "every", activations=["Relu"]),
    "gru": lambda: recurrent("GRU", linear_before_reset=1),
    "gru that resets first": lambda: recurrent("GRU", "mean"),
    "lstm": lambda: recurrent("LSTM", "every"),
    "stacked": stacked,
    "learned first state": learned_first_state,
    "loop": keras_loop,
}


def answers(model, sequences):
    """A row for each answer."""
    is_time_major = model.graph.input[0].type.tensor_type.shape.dim[0].dim_value == STEPS
    batches = sequences[:, :, None] if is_time_major else sequences[:, None]
    outputs = np.array([oracle(model, batch) for batch in batches])
    return outputs.reshape(-1, outputs.shape[-1])


@pytest.mark.parametrize("name", MODELS)
def test_float_layers_give_the_models_answers(name):
    model = MODELS[name]()
    source = read_onnx(model)
    expected = answers(model, SEQUENCES[:4])
    assert source.head.run(source.features(SEQUENCES[:4])) == pytest.approx(expected, abs=1e-5)
    assert source.run(SEQUENCES[:4]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["relu rnn", "gru that resets first", "lstm"])
def test_values_on_unseen_sequences(name):
    model = MODELS[name]()
    raw = SEQUENCES * [3, 40] + [100, 0]
    result = hwnn.import_model(model, raw[20:], input_offset=[100, 0], input_scale="1/3,1/40", max_loss="2%")
    actual = np.vstack([hwnn.predict(result.network, sequence).values for sequence in raw[:20]])
    expected = answers(model, SEQUENCES[:20])
    assert result.passed
    assert np.abs(actual - expected).max() < 0.04 * np.ptp(expected)


@pytest.mark.slow
def test_a_classifier_from_the_command_line_to_hardware(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = recurrent("GRU", linear_before_reset=1)
    samples = np.rint(SEQUENCES * 20).astype(np.int8)
    labels = oracle(model, samples / 20).argmax(axis=1)
    (tmp_path / "gru.onnx").write_bytes(model.SerializeToString())
    np.savez(
        "data.npz", x_train=samples[:300], y_train=labels[:300], x_test=samples[300:], y_test=labels[300:]
    )
    assert (
        main(
            [
                "import",
                "gru.onnx",
                "--data",
                "data.npz",
                "--input-scale",
                "1/20",
                "--max-loss",
                "3%",
                "-o",
                "gru.json",
            ]
        )
        == 0
    )
    assert "100 test sequences" in capsys.readouterr().out
    network = hwnn.load("gru.json")
    assert 0.2 < labels.mean() < 0.8
    assert hwnn.predict(network, "data.npz").accuracy >= 0.94
    assert (hwnn.model.encode_data(network, samples[:2]).ravel() == samples[:2].ravel()).all()
    assert hwnn.check(network, vectors=10, plain=True).passed


@pytest.mark.slow
def test_a_recording_is_one_stream_for_a_model_that_answers_each_step():
    model = recurrent("RNN", "every", shape=("N", "T", 2))
    recording = SEQUENCES[:40].reshape(-1, 2)
    expected = oracle(model, recording[None])[0]
    result = hwnn.import_model(model, (recording, expected.argmax(axis=1)), max_loss="2%")
    assert result.source_accuracy == 1
    assert result.rows == len(recording)
    assert (
        result.accuracy == hwnn.predict(result.network, (recording, expected.argmax(axis=1))).accuracy >= 0.98
    )


def test_a_model_of_one_step_and_no_state_forgets_each_row():
    model = recurrent("GRU", shape=("N", 1, 2))
    rows = SEQUENCES[:40, 0]
    result = hwnn.import_model(model, rows[:, None], max_loss="2%")
    expected = oracle(model, rows[:, None])
    assert np.abs(hwnn.predict(result.network, rows).values - expected).max() <= 0.02 * np.ptp(expected)


def test_short_sequences_of_one_channel_are_no_table_of_steps():
    graph = Graph(("N", 2, 1))
    _, last = cell(graph, "RNN", graph.Transpose("x", perm=[1, 0, 2]), 1)
    graph.Gather(last, 0, axis=0)
    assert hwnn.import_model(graph.model(), SEQUENCES[:40, :2, :1], max_loss="5%").rows == 40


def test_a_state_that_is_an_input_and_an_output_streams():
    graph = Graph()
    steps, last = cell(graph, "RNN", "x", 2, "", "h")
    model = graph.model([steps, last], {"x": (1, 1, 2), "h": (1, 1, HIDDEN)})
    result = hwnn.import_model(model, input_range="-1:1", max_loss="5%")
    first, second = hwnn.predict(result.network, np.zeros((2, 2))).values
    assert result.passed
    assert (first != second).any()
    assert any("'h' are taken to be the state" in note for note in result.notes)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (recurrent("LSTM", direction="bidirectional"), {}, r"\(LSTM\): bidirectional"),
        (recurrent("GRU", clip=1.0), {}, "clipping"),
        (recurrent("GRU", "first"), {}, "only some steps"),
        (recurrent("GRU", shape=("N", "T", 2)), {"data": SEQUENCES[0]}, "--steps"),
        (recurrent("GRU"), {"data": SEQUENCES.swapaxes(1, 2)}, "5 steps of 2 channel"),
        (recurrent("GRU"), {"data": SEQUENCES * [1, np.nan]}, "missing value"),
        (recurrent("GRU"), {"window": 5}, "--window is not for a recurrent model"),
        (recurrent("GRU"), {"input_format": "UQ4.4"}, "cannot hold"),
        (recurrent("GRU"), {"data": None}, "give --data"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(hwnn.HwnnError, match=message):
        hwnn.import_model(model, **{"data": SEQUENCES, **options})
