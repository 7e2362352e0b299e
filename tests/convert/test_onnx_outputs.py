"""ONNX models with several inputs or outputs."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hwnn
from hwnn.cli import main
from hwnn.convert.onnx import read_onnx
from hwnn.data import collect_notes
from tests.convert.graphs import Graph, assert_close, oracle, values

ROWS = np.random.default_rng(1).uniform(-2, 2, (200, 4))


def two_heads():
    g = Graph()
    hidden = g.Relu(g.dense("x", 4, 5))
    return g, g.dense(hidden, 5, 3), g.Mul(g.dense(hidden, 5, 1), 1e-3)


def test_all_outputs_are_kept_in_their_order():
    g, action, value = two_heads()
    result = hwnn.import_model(g.model([value, action]), ROWS)
    assert_close(result, ROWS, np.hstack([oracle(g.model([each]), ROWS) for each in (value, action)]))
    assert f"{value!r}, {action!r}, in that order" in result.notes[0]
    with pytest.raises(hwnn.HwnnError, match="keep one with --head"):
        hwnn.import_model(g.model([value, action]), (ROWS, np.arange(len(ROWS)) % 3))


@pytest.mark.slow
@pytest.mark.parametrize("choice", ["ArgMax", "Softmax"])
def test_a_choice_beside_another_output_is_kept_as_values(choice):
    g, scores, speed = two_heads()
    outputs = speed, getattr(g, choice)(scores, axis=1)
    result = hwnn.import_model(g.model(outputs), ROWS, max_loss="1%")
    assert_close(result, ROWS[:50], np.hstack([oracle(g.model([each]), ROWS[:50]) for each in outputs]), 0.02)


@pytest.mark.parametrize("choice", ["ArgMax", "Softmax"])
def test_a_head_picks_one_output(choice, tmp_path, capsys):
    g, scores, speed = two_heads()
    mode = getattr(g, choice)(scores, axis=1)
    onnx.save(g.model([speed, mode]), tmp_path / "model.onnx")
    np.save(tmp_path / "rows.npy", ROWS)
    command = [
        "import",
        f"{tmp_path}/model.onnx",
        "--data",
        f"{tmp_path}/rows.npy",
        "-o",
        f"{tmp_path}/n.json",
    ]
    assert main([*command, "--head", "absent"]) == 2
    assert "choose --head from" in capsys.readouterr().err
    assert main([*command, "--head", mode, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["agreement"] == 1
    assert_close(
        hwnn.import_model(g.model([speed, mode]), ROWS, head=speed), ROWS, oracle(g.model([speed]), ROWS)
    )


def test_values_that_a_choice_leaves_out_are_not_its_scores():
    g, outputs, _ = two_heads()
    mode = g.ArgMax(g.Gather(outputs, [0, 1], axis=1), axis=1)
    assert len(read_onnx(g.model([mode, g.Gather(outputs, [2], axis=1)])).heads) == 2


def test_scores_beside_their_own_choice_are_the_same_output():
    g, scores, _ = two_heads()
    result = hwnn.import_model(g.model([scores, g.Softmax(scores), g.ArgMax(scores, axis=1)]), ROWS)
    assert (values(result, ROWS)[:, 0] == oracle(g.model([scores]), ROWS).argmax(axis=1)).all()


def test_constants_and_state_that_is_passed_on_are_left_out_with_a_note():
    g, action, _ = two_heads()
    expected = oracle(g.model([action]), ROWS)
    model = g.model([g.Identity(3.0), action, g.Identity("state")], {"x": ("N", 4), "state": ("N",)})
    result = hwnn.import_model(model, ROWS)
    assert_close(result, ROWS, expected)
    assert "Left out the output(s) 'identity" in result.notes[0]


def test_several_inputs_make_one_row():
    g = Graph()
    g.dense(g.Relu(g.dense(g.Concat("past", "now", axis=1), 4, 3)), 3, 2)
    result = hwnn.import_model(g.model(inputs={"now": ("N", 1), "past": ("N", 3)}), ROWS)
    g.nodes[0] = helper.make_node("Identity", ["x"], g.nodes[0].output)
    assert_close(result, ROWS, oracle(g.model(), ROWS[:, [1, 2, 3, 0]]))
    assert "'now', 'past', in that order" in result.notes[0]


def test_an_input_for_each_column_is_found_by_its_name(tmp_path):
    scaler = ColumnTransformer([("scaled", StandardScaler(), [0, 1])])
    pipeline = make_pipeline(scaler, Ridge()).fit(ROWS[:, :2], ROWS @ [1, 5, 1, 0])
    model = to_onnx(pipeline, initial_types=[(name, FloatTensorType([None, 1])) for name in "ab"])
    np.savetxt(path := tmp_path / "rows.csv", ROWS[:, [1, 0]], delimiter=",", header="b,a", comments="")
    assert_close(hwnn.import_model(model, path), ROWS[:, :2], pipeline.predict(ROWS[:, :2]))


def test_a_weight_that_became_an_input_is_named():
    g = Graph()
    g.Gemm("x", g.random(4, 3), "bias")
    with pytest.raises(hwnn.HwnnError, match=r"'bias' do not have the batch size.*export them as constants"):
        hwnn.import_model(g.model(inputs={"x": ("N", 4), "bias": (3,)}), ROWS)


def test_an_input_that_the_head_does_not_use_is_noted():
    g = Graph()
    heads = [g.dense("a", 1, 1), g.dense("b", 3, 1)]
    with collect_notes() as notes:
        assert read_onnx(g.model(heads, {"a": ("N", 1), "b": ("N", 3)}), heads[1:]).inputs == 3
    assert notes == ["The network does not take the input(s) 'a', as no output depends on them."]


def test_a_value_that_follows_from_the_scores_is_noted():
    g = Graph()
    scores = g.dense("x", 4, 3)
    best = g.ReduceMax(scores, axes=[1])
    with collect_notes() as notes:
        assert read_onnx(g.model([g.ArgMax(scores, axis=1), g.Softmax(scores), scores, best])).is_classifier
    assert notes == [f"Left out the output(s) {best!r}, which follow from the class scores; see --head."]
