"""`--like`: new weights for a loadable core that is already deployed."""

import json
from functools import cache

import numpy as np
import pytest
from msgspec.structs import replace

import hwnn
from hwnn import Column, Dense, HwnnError, Label, Network, Winner
from hwnn.cli import main
from hwnn.fpga.link import Shell
from tests.fpga.link.designs import BAUD, write_folder
from tests.networks import XOR

CLASSES = "up", "left", "right"
DEPLOYED = Network(
    "deployed",
    2,
    "Q2.6",
    [
        Dense(np.eye(6, 2), "relu", None, "UQ3.6", "Q2.6"),
        Dense(np.eye(3, 6), "linear", None, "Q6.6", "Q2.6"),
        Winner(),
    ],
    CLASSES,
    [Column("a", offset=50, scale=1 / 25), Column("b", scale=2)],
    [Label("way")],
)
RNG = np.random.default_rng(0)
ROWS = RNG.uniform([0, -1], [99, 0.98], (400, 2))
# Its weights are far beyond the deployed formats, and its last neuron never fires.
FIRST = np.column_stack([RNG.normal(size=(2, 6)) * [[1], [50]], [0, 0]])
MODEL = [FIRST, np.append(-50 * FIRST[0, :6], -1), RNG.normal(size=(7, 3)) * 9, np.zeros(3)]
WINNERS = (np.maximum(ROWS @ MODEL[0] + MODEL[1], 0) @ MODEL[2]).argmax(axis=1)
WAYS = np.where(ROWS[:, 1] > 0.3, "up", np.where(ROWS[:, 0] < 50, "left", "right"))


def write_table(path, ways=WAYS, header="b,a,way"):
    path.write_text("\n".join([header, *(f"{b},{a},{way}" for (a, b), way in zip(ROWS, ways, strict=True))]))
    return path


@cache
def deployed_shell():
    return Shell(hwnn.build_core(DEPLOYED, multipliers=2, loadable=True), 4 * BAUD, BAUD)


def board_answers(network, data, tmp_path):
    done = hwnn.run(write_folder(deployed_shell(), tmp_path / "board"), data, "sim", weights=network)
    assert done.mismatches == 0
    assert (network.columns, network.classes) == (DEPLOYED.columns, CLASSES)
    return np.array(done.prediction.classes)


@pytest.mark.slow
def test_a_retrained_network_runs_on_the_deployed_core(tmp_path, capsys):
    data = write_table(tmp_path / "new.csv")
    hwnn.save(DEPLOYED, tmp_path / "deployed.json")
    words = ["train", data, "--like", tmp_path / "deployed.json", "-o", tmp_path / "new.json", "--json"]
    assert main(list(map(str, words))) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] > 0.94
    assert (board_answers(hwnn.load(tmp_path / "new.json"), data, tmp_path) == WAYS).mean() > 0.96


@pytest.mark.slow
def test_an_import_runs_on_the_deployed_core_in_its_order_of_classes(tmp_path):
    names = np.array(["left", "right", "up"])
    data = write_table(tmp_path / "new.csv", names[WINNERS])
    options = {"activation": "relu", "classes": list(names), "like": DEPLOYED}
    with pytest.raises(HwnnError, match="in the data's order, b, a, but the deployed deployed takes a, b"):
        hwnn.import_model(MODEL, data, **options)
    result = hwnn.import_model(MODEL, (ROWS, names[WINNERS]), **options)
    assert result.passed and len(set(WINNERS)) == 3
    assert (board_answers(result.network, data, tmp_path) == names[WINNERS]).mean() == result.agreement


@pytest.mark.slow
def test_values_keep_the_deployed_units_and_too_coarse_formats_fail():
    model = [FIRST[:, :6] / 80, MODEL[1][:6] / 80, MODEL[2][:6, :1], np.array([100.0])]
    layers = [
        Dense(np.eye(6, 2), "tanh", None, "Q1.9", "Q2.9"),
        Dense(np.eye(1, 6), "linear", None, "Q4.9", "Q2.9"),
    ]
    deployed = Network("values", 2, "Q2.9", layers, None, DEPLOYED.columns, [Label("y", 90, 0.1)])
    result = hwnn.import_model(model, activation="tanh", like=deployed)
    expected = np.tanh(ROWS @ model[0] + model[1]) @ model[2] + model[3]
    assert result.passed and result.network.labels == deployed.labels
    assert hwnn.predict(result.network, ROWS).values == pytest.approx(expected, abs=0.01 * np.ptp(expected))
    coarse = replace(deployed, input_format="Q2.1")
    assert "FAILED: in the formats of values" in str(hwnn.import_model(model, activation="tanh", like=coarse))


def halves(rounding="nearest", output="UQ1.10"):
    """A deployed network, and a model, that give relu(a / 2 + b / 4) for a from 0 to 1 and a flag b."""
    layers = [
        Dense([[0.5, 0.25]], "relu", None, output, "Q2.8", rounding=rounding),
        Dense([[1.5]], "relu", None, "UQ1.10", "Q2.8"),
    ]
    columns = [Column("a"), Column("b", whole=True)]
    deployed = Network("halves", 2, ["UQ0.10", "UQ1.0"], layers, None, columns, [Label("y", 0, 1.5)])
    return deployed, {"w1": [[0.5, 0.25]], "b1": [0.0], "w2": [[1.0]], "b2": [0.0]}


def updated(deployed, model, data=None, **options):
    options = {"activation": "relu,relu", "rows": "neurons", "fine_tune": False} | options
    return hwnn.import_model(model, data, like=deployed, **options)


def test_a_last_relu_keeps_its_units_and_a_flag_stays_whole():
    result = updated(*halves())
    assert result.passed and not result.warnings
    assert hwnn.predict(result.network, [[0.5, 1]]).values[0] == pytest.approx(0.5, abs=0.002)


def test_a_model_that_lacks_its_scale_gets_a_warning():
    assert "far from those of the deployed halves" in updated(*halves(), input_scale=0.25).warnings[0]


def test_a_stated_range_that_the_core_clamps_fails():
    rows = np.c_[np.linspace(0, 0.99, 40), np.arange(40) % 2]
    assert updated(*halves(), rows, input_range="0:0.99,0:1").passed
    assert not updated(*halves(), rows, input_range="0:2,0:1").passed


@pytest.mark.slow
def test_training_allows_for_a_layer_that_rounds_down():
    deployed, _ = halves("down", "UQ1.3")
    rows = np.c_[np.linspace(0, 0.99, 400), np.arange(400) % 2]
    expected = rows @ [0.5, 0.25] + 0.1
    linear = replace(deployed, layers=(deployed.layers[0], replace(deployed.layers[1], activation="linear")))
    network = hwnn.fit((rows, expected), like=linear).network
    assert abs((hwnn.predict(network, rows).values.ravel() - expected).mean()) < 0.005


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (
            [FIRST[:, :5], MODEL[1][:5], MODEL[2][:5], MODEL[3]],
            {},
            "is 2-5-3, but the deployed deployed is 2-6-3",
        ),
        ([*MODEL[:2], MODEL[2][:, :2], np.zeros(2)], {}, "the model is 2-7-2, but"),
        ([FIRST[:, :6], MODEL[1][:6], MODEL[2][:6], MODEL[3]], {"activation": "tanh"}, "another activation"),
        (MODEL, {"classes": "up,down,left"}, "has the classes up, down, left, but"),
        (MODEL, {"task": "values"}, "gives no values"),
        (MODEL, {"max_cells": 100}, "--max-cells is not for --like"),
        (MODEL, {"like": XOR}, r"layers\[0\] of \w+ does not fit"),
    ],
)
def test_another_model_is_refused(model, options, message):
    with pytest.raises(HwnnError, match=message):
        hwnn.import_model(model, ROWS, **{"activation": "relu", "like": DEPLOYED} | options)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"header": "b,c,way"}, {}, "there is no column 'a'"),
        ({"header": "b,a,kind"}, {}, "lacks the label column"),
        ({"ways": np.where(WAYS == "up", "down", WAYS)}, {}, "has the class 'down', but the deployed"),
        ({"ways": np.where(WAYS == "up", "left", WAYS)}, {}, "no training row has the class up"),
        ({}, {"hidden": 4}, "do not work with this --hidden"),
    ],
)
def test_other_data_is_refused(table, options, message, tmp_path):
    with pytest.raises(HwnnError, match=message):
        hwnn.fit(write_table(tmp_path / "new.csv", **table), like=DEPLOYED, **options)
