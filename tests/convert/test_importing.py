import json
import re
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

import hwnn
from hwnn.cli import main
from hwnn.convert import fine_tuning
from hwnn.convert.rounding import CalibrationData
from tests.convert.graphs import Graph, assert_close, oracle, values

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = load_digits(return_X_y=True)
X = np.rint(X * 255 / 16)
DATA = {"x_train": X[:1400], "y_train": Y[:1400], "x_test": X[1400:], "y_test": Y[1400:]}


@pytest.fixture(scope="module")
def digits():
    """Plain scores, trained on pixels / 255."""
    fitted = MLPClassifier(12, solver="lbfgs", alpha=1, max_iter=60, random_state=0).fit(
        X[:1400] / 255, Y[:1400]
    )
    g, (first, second) = Graph(("N", 64)), zip(fitted.coefs_, fitted.intercepts_, strict=True)
    g.Gemm(g.Relu(g.Gemm("x", *first)), *second)
    return g.model()


def first_bits(result):
    return result.network.layers[0].weight_q.width + result.network.input_formats[0].width


def test_the_command_saves_the_scale_and_agrees_on_all_rows(digits, tmp_path, capsys):
    model, data, net = (str(tmp_path / name) for name in ("model.onnx", "data.npz", "net.json"))
    onnx.save(digits, model)
    np.savez(data, **DATA)
    assert main(["import", model, "--data", data, "--input-scale", "1/255", "-o", net, "--json"]) == 0
    facts, found = json.loads(capsys.readouterr().out), hwnn.predict(hwnn.load(net), data)
    expected = oracle(digits, X[1400:] / 255).argmax(axis=1)
    same = hwnn.predict(hwnn.load(net), X).codes[:, 0] == oracle(digits, X / 255).argmax(axis=1)
    assert facts["agreement"] == pytest.approx(same.mean())
    assert facts["source_accuracy"] == (expected == Y[1400:]).mean()
    assert facts["accuracy"] == found.accuracy > facts["source_accuracy"] - 0.015
    assert (facts["rows"], facts["scored_rows"], facts["warnings"]) == (1797, "397 test rows", [])


def test_a_wrong_scale_shows(digits):
    result = hwnn.import_model(digits, DATA)
    assert result.source_accuracy == (oracle(digits, X[1400:]).argmax(axis=1) == Y[1400:]).mean()
    assert f"{result.source_accuracy:.2%}" in str(result)
    assert "--input-scale 1/255" in str(result)


def test_a_larger_loss_gives_narrower_formats(digits):
    tight, loose = (
        hwnn.import_model(digits, DATA, input_scale=1 / 255, max_loss=each) for each in (0.002, "5%")
    )
    assert tight.loss <= 0.002 < loose.loss <= 0.05
    assert first_bits(loose) < first_bits(tight)


def test_fine_tuning_narrows_further(digits):
    plain, tuned = (
        hwnn.import_model(digits, DATA, input_scale=1 / 255, max_loss="8%", fine_tune=each)
        for each in (False, True)
    )
    assert tuned.passed
    assert tuned.agreement > 0.9
    assert first_bits(tuned) < first_bits(plain)


@pytest.mark.slow
def test_a_budget_of_cells_on_rows_with_a_gap(brief_pruning):
    rows = np.random.default_rng(0).uniform(0, 10, (300, 3))
    gapped = np.vstack([rows, [1, np.nan, 1]])
    result = hwnn.import_model({"w": [1, -1, 0.1], "b": [0]}, gapped, task="classes", max_cells=60)
    assert result.cells <= 60
    assert result.agreement == pytest.approx((values(result, rows)[:, 0] == (rows @ [1, -1, 0.1] > 0)).mean())
    assert result.agreement > 0.9


def test_a_student_that_loses_a_class_fails(monkeypatch, tmp_path):
    rows = np.random.default_rng(0).uniform(0, 10, (300, 2))
    never = hwnn.import_model({"w": [1, 1], "b": [-100]}, rows, task="classes").network
    monkeypatch.setattr(fine_tuning, "distil", lambda *_: SimpleNamespace(network=never, cells=1))
    model = {"w": [1, 1], "b": [-18]}
    options = {"task": "classes", "max_cells": 60, "output": tmp_path / "net.json"}
    rare = int((rows.sum(axis=1) > 18).sum())
    result = hwnn.import_model(model, rows, **options)
    assert (result.passed, list(tmp_path.iterdir())) == (False, [])
    assert f"on {rare} rows of the class '1': 0.00%" in str(result)
    assert "Raise --max-cells" in str(result)
    assert not hwnn.import_model(model, rows, max_loss="1%", **options).passed
    accepted = hwnn.import_model(model, rows, max_loss="20%", **options)
    assert accepted.passed
    assert accepted.agreement == pytest.approx(1 - rare / 300)


@pytest.mark.slow
def test_a_student_keeps_a_rare_class():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(4000, 3))
    unseen = rng.normal(size=(100, 3))
    rows[:4, 2] = rng.normal(6, 0.3, 4)
    unseen[:, 2] = rng.normal(6, 0.3, 100)
    model = {"w": np.array([[0, 1, 0], [0, -0.7, 0], [0, 0, 8]]), "b": np.array([0, 0, -38])}
    result = hwnn.import_model(model, rows, task="classes", rows="inputs", max_cells=100)
    assert result.passed
    assert (values(result, unseen) == 2).mean() >= 0.9


def test_ranges_stand_in_for_data():
    g, rows = Graph(), np.random.default_rng(0).uniform(10, 30, (500, 4))
    g.dense(g.Relu(g.dense("x", 4, 5)), 5, 2)
    result = hwnn.import_model(
        g.model(), input_range="10:30", input_offset=20, input_scale="0.1,0.2,0.1,1/20"
    )
    assert_close(result, rows, oracle(g.model(), (rows - 20) * [0.1, 0.2, 0.1, 0.05]), share=0.01)


@pytest.mark.parametrize(("ending", "cut"), [("Identity", 0), ("Identity", 0.5), ("Sigmoid", 0), ("Tanh", 0)])
def test_one_score_and_two_labels(ending, cut):
    g, rows = Graph(), np.random.default_rng(0).normal(size=(200, 4))
    getattr(g, ending)(g.MatMul("x", np.ones((4, 1))))
    result = hwnn.import_model(g.model(), (rows, np.where(rows.sum(axis=1) > cut, "yes", "no")))
    assert (result.network.classes, result.source_accuracy) == (("no", "yes"), 1)
    assert result.accuracy > 0.98


def test_a_table_with_an_id_a_gap_and_its_label_first(tmp_path):
    rows = np.random.default_rng(0).integers(0, 9, (40, 3))
    lines = [f"{at},{'cba'[row.argmax()]},{row[0]},{row[1]},{row[2]}" for at, row in enumerate(rows)]
    (path := tmp_path / "data.csv").write_text("\n".join(["id,kind,p,q,r", *lines, "40,a,1,NA,2"]))
    result = hwnn.import_model(np.eye(3), path, label="kind", classes="c,b,a")
    assert (result.rows, result.source_accuracy, result.accuracy) == (40, 1, 1)
    assert hwnn.predict(result.network, path).classes[:40] == ["cba"[row.argmax()] for row in rows]


@pytest.mark.parametrize("rows", [[[0, 0.5, 1, 3], [1, 7.25, 0, 200]], [[0.1, 0.2, 0.3, 0.4]]])
@pytest.mark.parametrize("task", ["values", "classes"])
def test_a_model_with_no_weights_on_very_few_rows(rows, task):
    (g := Graph()).Mul("x", [1.0, 2.0, 3.0, -4.0])
    result, expected = (
        hwnn.import_model(g.model(), np.array(rows), task=task),
        oracle(g.model(), np.array(rows)),
    )
    assert result.passed
    if task == "values":
        assert_close(result, rows, expected)
    else:
        assert (values(result, rows)[:, 0] == expected.argmax(axis=1)).all()


def test_an_outlier_is_named_and_costs_the_other_rows_nothing():
    rows = np.random.default_rng(0).normal(size=(200, 2))
    result = hwnn.import_model({"w": [1, 2], "b": [0]}, np.vstack([rows, [0, 9999]]))
    assert_close(result, rows, rows @ [1, 2])
    assert "9999 at row 201, column 2" in result.warnings[0]


def test_a_forgotten_scaler_is_named_with_options_that_put_it_right():
    rows = np.random.default_rng(0).normal([60, 2000], [10, 500], (200, 2))
    model, data = {"w": [1, 1], "b": [0]}, (rows, (rows - [60, 2000]) @ [1 / 10, 1 / 500] > 0)
    (warning,) = hwnn.import_model(model, data).warnings
    offset, scale = re.search(r"standardised.*--input-offset=(\S+) --input-scale=(\S+)", warning).groups()
    result = hwnn.import_model(model, data, input_offset=offset, input_scale=scale)
    assert result.accuracy > 0.9
    assert not result.warnings
    assert "every row the same answer" in hwnn.import_model(model, rows, task="classes").warnings[0]


def test_a_few_rows_are_too_few_unless_they_are_bits():
    model = {"w": [1, 2], "b": [0]}
    assert "these 2 row(s)" in hwnn.import_model(model, [[0.5, 3], [1.5, 7]]).warnings[0]
    assert not hwnn.import_model(model, [[0, 1], [1, 0]]).warnings


def test_later_weights_make_up_for_rounding():
    stored, weights = hwnn.Format.parse("Q1.2"), np.random.default_rng(0).uniform(-0.7, 0.7, (64, 20))
    errors = (
        CalibrationData(X, (hwnn.Format.parse("UQ8.0"),) * 64).rounded(weights, stored),
        np.rint(weights * 4) / 4,
    )
    ours, plain = ((X @ (each - weights)).var(axis=0).mean() for each in errors)
    assert ours < 0.7 * plain


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.pkl --input-range 0:1", "never loads"),
        ("model.joblib --input-range 0:1", "never loads"),
        ("model.h5 --input-range 0:1", "export the model to ONNX"),
        ("absent.onnx --input-range 0:1", "No such file"),
        ("w.csv", "give --data, or else --input-range"),
        ("w.csv --input-range 1:0", "rising"),
        ("w.csv --data d.csv --input-scale 1/0", "such as 0.5 or 1/255"),
        ("w.csv --data d.csv --input-scale 1,2,3,4", "one for each of the 2 inputs"),
        ("w.csv --data d.csv --max-loss 0.3", "a percentage"),
        ("w.csv --data d.csv --max-cells 100 --fine-tune", "leave out"),
        ("w.csv --data d.csv --classes a,b,c", "'7' is none of the model's classes"),
        ("w.csv --data words.csv", "give --label 1"),
        ("model.onnx d.csv", "the data goes after --data"),
        ("w.csv --input-range 0-255", "LOW:HIGH"),
        ("w.csv --data wide.csv", "the model takes 2"),
        ("w.csv --data d.csv --force -o w.csv", "also an input"),
    ],
)
def test_mistakes_get_one_line(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "w.csv": "1,2\n3,4\n5,7",
        "d.csv": "1,2,7\n2,1,8",
        "words.csv": "on,1,2\noff,2,1\non,3,3",
        "wide.csv": "1,2,3,4\n" * 3,
    }.items():
        (tmp_path / name).write_text(text)
    layout = ["--rows", "neurons"] * arguments.startswith("w.csv")
    assert main(["import", "-o", "net.json", *layout, *arguments.split()]) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "net.json").exists()
