import json
from pathlib import Path

import numpy as np
import pytest

import hwnn
from hwnn.cli import main

pytestmark = pytest.mark.slow

MOTORS = str(Path(__file__).parents[2] / "examples" / "motors.csv")


@pytest.fixture(autouse=True)
def gates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("and.csv").write_text("a,b,out\n0,0,no\n0,1,no\n1,0,no\n1,1,yes\n")
    Path("xor.csv").write_text("0,0,0\n0,1,1\n1,0,1\n1,1,0\n")


def facts_of(capsys, *arguments, status=0):
    assert main([*arguments, "--json"]) == status
    return json.loads(capsys.readouterr().out)


def test_xor_from_random_weights(capsys):
    facts = facts_of(capsys, "learn", "xor.csv", "--rule", "backprop", "-o", "xor.json")
    assert [facts[key] for key in ("updates", "mismatches", "accuracy", "float_accuracy")] == [1000, 0, 1, 1]
    assert Path("xor.png").read_bytes().startswith(b"\x89PNG")
    assert hwnn.predict(hwnn.load("xor.json"), "xor.csv").accuracy == 1


def test_digits_in_three_epochs():
    result = hwnn.learn(hwnn.data.digits(), epochs=3)
    assert (result.updates, result.mismatches) == (3 * result.training_rows, 0)
    assert result.curve[0].fixed < 0.3 < 0.93 < result.accuracy
    assert result.accuracy == pytest.approx(result.float_score, abs=0.01)
    # At 30 MHz, that is 50,000 updates a second.
    assert result.interval <= 600


@pytest.mark.parametrize(("rule", "least"), [("delta", 0.8), ("competitive", 0.6)])
def test_a_table_with_text_and_gaps(rule, least):
    result = hwnn.learn(MOTORS, rule, epochs=3, multipliers=2)
    assert result.accuracy > least
    assert hwnn.predict(result.network, MOTORS).accuracy > least


def test_the_perceptron_stops_at_an_epoch_with_no_error():
    result = hwnn.learn("and.csv", "perceptron", plot="curve.svg")
    assert (result.accuracy, result.updates) == (1, 4 * result.epochs)
    assert 0 < result.errors <= 4 * (result.epochs - 1) < 100
    assert "in float" in str(result)
    assert "<svg" in Path("curve.svg").read_text()


def test_values_in_their_own_units():
    angles = np.linspace(0, 6, 100)
    result = hwnn.learn(
        (angles, 50 + 10 * np.sin(angles)), activation="tanh", hidden=6, epochs=20, multipliers=2
    )
    assert (result.figure, result.accuracy) == ("rmse", None)
    assert result.score < 2.5 < result.curve[0].fixed
    assert result.score == pytest.approx(result.float_score, abs=0.2)


def test_hebb_stores_the_rows():
    patterns = np.random.default_rng(0).integers(0, 2, (3, 32))
    np.savetxt("patterns.csv", patterns, "%d", ",")
    result = hwnn.learn("patterns.csv", "hebb")
    signs = 2 * patterns - 1
    assert np.array_equal(result.network.layers[0].weights, signs.T @ signs - 3 * np.eye(32))
    assert result.accuracy > 0.9
    assert np.array_equal(hwnn.predict(result.network, "patterns.csv").values, patterns)


def test_going_on_from_a_trained_network_whatever_the_labels_case(capsys, brief_descent):
    before = facts_of(capsys, "train", MOTORS, "-o", "trained.json", "--hidden", "4")
    Path("new.csv").write_text(Path(MOTORS).read_text().replace("healthy", "Healthy"))
    facts = facts_of(
        capsys,
        *[
            "learn",
            "new.csv",
            "--start",
            "trained.json",
            "-o",
            "more.json",
            "--epochs",
            "3",
            "--multipliers",
            "2",
        ],
    )
    assert facts["held_out_rows"] == before["held_out_rows"]
    assert facts["accuracy"] > before["accuracy"] - 0.1
    assert hwnn.load("more.json").layers[0].weights != hwnn.load("trained.json").layers[0].weights


def test_a_mismatch_names_the_update_and_weight_and_saves_nothing(capsys):
    start = hwnn.learn("and.csv", "delta", epochs=0, name="gate").network
    verilog = hwnn.build_core(start, learn=True).verilog()
    Path("faulty.v").write_text(verilog.replace(".write(weights_write)", ".write(1'b0)"))
    facts = facts_of(
        capsys, "learn", "and.csv", "--rule", "delta", "-o", "gate.json", "--hdl", "faulty.v", status=1
    )
    assert (facts["mismatches"], facts["accuracy"]) == (1, None)
    assert facts["first_mismatch"]["message"].startswith("Mismatch at update 1: layers[0].weights[0][0] is")
    assert not list(Path().glob("gate.*"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--rule fuzzy", "hardware learns by"),
        ("--rate -1", "above 0"),
        ("--epochs -1", "epochs is -1"),
        ("--epochs 99999999", "past the limit"),
        ("--multipliers 0", "multipliers is 0"),
        ("--rule delta --activation tanh", "its own activation"),
        ("--rule perceptron --task values", "learns classes"),
        ("--rule hebb --hidden 3", "one neuron per column"),
        ("--rule competitive --hidden 1", "two or more units"),
        ("--no-label", "needs labels"),
        ("--plot curve.txt", "ends in .png"),
        ("--plot mine.png", "--force"),
        ("--start missing.json", "missing.json"),
    ],
)
def test_bad_options_are_named_and_nothing_is_written(capsys, options, message):
    Path("mine.png").write_text("mine")
    assert main(["learn", "and.csv", "-o", "net.json", *options.split()]) == 2
    assert message in capsys.readouterr().err
    assert not Path("net.json").exists()
    assert Path("mine.png").read_text() == "mine"


def test_competing_units_that_lost_their_classes_get_them_again(tmp_path):
    rows = [f"{size},{'small' if size < 20 else 'large'}" for size in np.linspace(0.5, 40, 30)]
    (tmp_path / "t.csv").write_text("\n".join(["size,kind", *rows]))
    bare = hwnn.learnable(hwnn.learn(tmp_path / "t.csv", "competitive", epochs=0, multipliers=1).network)
    assert bare.classes is None
    again = hwnn.learn(tmp_path / "t.csv", start=bare, epochs=0, multipliers=1).network
    assert set(again.classes) == {"small", "large"}


def test_competing_units_that_gave_values_can_go_on_learning():
    table = np.random.default_rng(0).uniform(size=(40, 3))
    start = hwnn.fit(table, rule="competitive", label=3, hidden=3).network
    assert hwnn.learn(table, start=start, epochs=0, multipliers=1).figure == "distance"
