import json
from pathlib import Path

import numpy as np
import pytest

import hwnn
from hwnn import HwnnError, fit, predict
from hwnn.cli import main
from hwnn.data import digits
from hwnn.fpga.boards import core_for
from hwnn.train.rules.catalogue import RULES
from tests.train.test_boards import small_board

MOTORS = Path(__file__).parents[2] / "examples" / "motors.csv"
GATE, XOR = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
CORNERS = np.array([[0, 0], [8, 0], [0, 8]])


def blobs(rows=150):
    y = np.arange(rows) % 3
    return (np.random.default_rng(0).normal(size=(rows, 2)) + CORNERS[y]) * [1e-4, 1e5] + [7, -3e6], y


def bits(rows, columns, seed=0):
    return np.random.default_rng(seed).integers(2, size=(rows, columns))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "hidden", "least"),
    [
        ("delta", None, 0.9),
        ("hebb", None, 0.88),
        ("grossberg", None, 0.88),
        ("grossberg", 40, 0.94),
        ("competitive", None, 0.9),
        ("fuzzy", None, 0.9),
        ("rbf", None, 0.96),
        ("reward", None, 0.94),
        ("perceptron", 256, 0.9),
    ],
)
def test_digits_are_learned_and_rounding_costs_little(rule, hidden, least):
    result = fit(digits(), rule=rule, hidden=hidden)
    assert result.accuracy >= max(least, result.float_accuracy - 0.012)
    assert hidden in (None, len(result.network.layers[0].weights))


@pytest.mark.slow
@pytest.mark.parametrize(("rule", "hidden"), [*((rule, None) for rule in RULES), ("perceptron", 6)])
def test_the_saved_network_takes_raw_data_and_its_hardware_agrees(rule, hidden, tmp_path):
    x, y = blobs()
    data = {"x_train": x[:90], "y_train": y[:90], "x_test": x[90:], "y_test": y[90:]}
    result = fit(data, rule=rule, hidden=hidden or (4 if rule == "rbf" else None), output=tmp_path / "n.json")
    network = hwnn.load(tmp_path / "n.json")
    assert predict(network, data).accuracy == result.accuracy > 0.95
    assert hwnn.check(network, vectors=500).passed


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES)
def test_a_table_with_ids_categories_and_gaps(rule):
    result = fit(MOTORS, rule=rule)
    assert predict(result.network, MOTORS).accuracy > result.baseline + 0.15


@pytest.mark.parametrize("rule", ["delta", "fuzzy", "rbf"])
def test_a_seed_repeats_and_another_differs(rule):
    first, again, other = (fit(blobs(), rule=rule, hidden=6, seed=seed).network for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["perceptron", "delta", "reward"])
def test_a_random_hidden_layer_makes_xor_separable(rule):
    assert fit((GATE, XOR), rule=rule, hidden=16).accuracy == 1


def test_the_random_layer_does_not_depend_on_the_labels():
    first, other = (fit((GATE, y), rule="perceptron", hidden=8).network for y in (XOR, [0, 0, 0, 1]))
    assert first.layers[0] == other.layers[0]


def test_the_delta_rule_ends_at_least_squares():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 3)) @ [[1, 0.9, 0], [0, 0.3, 0], [0, 0, 50]]
    y = x @ [3, -2, 0.01] + 100 + rng.normal(0, 0.3, 600)
    best = np.c_[x, np.ones(600)] @ np.linalg.lstsq(np.c_[x, np.ones(600)], y)[0]
    assert predict(fit((x, y), rule="delta").network, (x, y)).rmse < 1.04 * np.sqrt(np.mean((best - y) ** 2))


@pytest.mark.parametrize(
    ("rule", "hidden", "most"),
    [("rbf", None, 2), ("competitive", 32, 8), ("grossberg", 32, 8), ("delta", 32, 15)],
)
def test_a_curve_is_learned_in_its_own_units(rule, hidden, most):
    x = np.random.default_rng(0).uniform(0, 6, 500)
    assert fit((x, 5000 + 100 * np.sin(x)), rule=rule, hidden=hidden).rmse < most


@pytest.mark.parametrize("rule", ["competitive", "fuzzy"])
def test_clusters_are_found_with_no_label_and_only_named_with_one(rule):
    x, y = blobs()
    result = fit(x, rule=rule, hidden=3)
    assert (result.task, result.accuracy, result.network.inputs) == ("clusters", None, 2)
    assert result.distance < result.baseline / 3
    assert "mean distance" in str(result)
    assert len(set(zip(predict(result.network, x).classes, y, strict=True))) == 3
    assert fit(np.c_[x, y], rule=rule, label=False).network.inputs == 3
    assert fit(np.c_[x, y], rule=rule, hidden=3).accuracy == 1


def test_there_are_no_more_units_than_different_rows():
    result = fit((GATE, XOR), rule="competitive", hidden=9)
    assert (result.accuracy, len(result.network.layers[0].weights)) == (1, 4)


@pytest.mark.parametrize("low", [0, -1])
def test_hebb_stores_every_pair_and_recalls_from_noisy_keys(low):
    keys, wanted = bits(24, 400), np.where(bits(24, 6, seed=1), 1, low)
    result = fit(np.c_[keys, wanted], rule="hebb", label="401-406")
    assert (result.held_out_rows, result.rmse) == (0, 0)
    noisy = keys ^ (np.random.default_rng(2).random(keys.shape) < 0.05)
    assert (predict(result.network, noisy).values == wanted).mean() > 0.99


@pytest.mark.parametrize("label", ["p,q", "p, Q", "1,4", ["p", 4]])
def test_several_labels_are_found_again_with_or_without_a_header(label, tmp_path):
    x = np.random.default_rng(0).normal(size=(80, 2))
    table = np.c_[x.sum(axis=1), x, x[:, 0] - x[:, 1]]
    np.savetxt(tmp_path / "t.csv", table, delimiter=",", header="p,a,b,q", comments="")
    network = fit(tmp_path / "t.csv", rule="delta", label=label).network
    assert predict(network, table).rmse == predict(network, tmp_path / "t.csv").rmse < 0.1


@pytest.mark.parametrize("rule", ["hebb", "storkey"])
def test_patterns_are_stored_and_recalled_in_their_own_values(rule, tmp_path):
    patterns = bits(4, 64) * 255
    (tmp_path / "t.csv").write_text(
        "".join(f"{name},{','.join(map(str, row))}\n" for name, row in zip("wxyz", patterns, strict=True))
    )
    result = fit(tmp_path / "t.csv", rule=rule)
    assert (result.task, result.stable, result.training_rows) == ("patterns", 1, 4)
    assert result.recall > 0.95
    noisy = np.where(np.arange(64) < 5, 255 - patterns, patterns)
    assert predict(result.network, noisy).values.tolist() == patterns.tolist()


def test_storkeys_rule_holds_more_patterns():
    hebb, storkey = (fit(bits(14, 64), rule=rule) for rule in ("hebb", "storkey"))
    assert hebb.stable < 0.7 < storkey.stable


def test_jobs_that_are_far_too_large_are_refused():
    with pytest.raises(HwnnError, match="far too many for 12 neurons"):
        fit(bits(100, 12), rule="storkey")
    with pytest.raises(HwnnError, match="--hidden 3834 or fewer"):
        fit(blobs(70_000), rule="rbf", hidden=4000)


def test_a_reward_function_is_enough():
    states = np.random.default_rng(0).uniform(10, 30, (400, 2))

    def comfort(row, action):
        return action == ("heat" if row[0] < 17 else "cool" if row[0] > 23 else "rest")

    result = fit(states, rule="reward", reward=comfort, actions=["heat", "rest", "cool"])
    assert result.reward > 0.93 > 0.5 > result.baseline
    assert predict(result.network, [[12, 20], [20, 20], [28, 20]]).classes == ["heat", "rest", "cool"]


def test_for_a_small_board_there_are_fewer_centres():
    board = small_board(900, 2)
    result = fit(digits(), rule="competitive", board=board)
    assert core_for(result.network, board).resources == result.board.resources
    assert len(result.network.layers[0].weights) < 40
    assert result.accuracy > 0.75


def test_the_command_line(tmp_path, capsys):
    np.savetxt(tmp_path / "bits.csv", bits(3, 32), "%d", ",")
    for data, rule, figure in (MOTORS, "fuzzy", "distance"), (tmp_path / "bits.csv", "hebb", "recall"):
        command = ["train", str(data), "-o", str(tmp_path / "n.json"), "--rule", rule, "--no-label", "--json"]
        assert main(command) == 0
        assert json.loads(capsys.readouterr().out)[figure] > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rule": "delta", "label": False}, "delta rule needs labels"),
        ({"rule": "fuzzy", "label": False, "task": "classes"}, "none are used"),
        ({"rule": "delta", "label": "1-3"}, "leave at least one as an input"),
        ({"rule": "delta", "label": "2-9"}, "no column 9"),
        ({"rule": "delta", "activation": "tanh"}, "its own activation"),
        ({"rule": "rbf", "hidden": 0}, "needs units"),
        ({"rule": "competitive", "hidden": 1}, "--hidden 2 or more"),
        ({"rule": "grossberg", "hidden": 2}, "--hidden 3 or more"),
        ({"rule": "reward", "label": 1}, "learns classes"),
        ({"rule": "reward", "reward": lambda row, action: -1}, "a reward is -1"),
        ({"rule": "reward", "reward": lambda row, action: 1, "actions": 1}, "from 2"),
        ({"rule": "delta", "reward": lambda row, action: 1}, 'rule="reward"'),
        ({"rule": "storkey"}, "row 1, column 1.*two values"),
        ({"rule": "storkey", "hidden": 3}, "leave out --hidden"),
        ({"rule": "fuzzy", "board": small_board(5, 0)}, "a larger board"),
    ],
)
def test_what_a_rule_cannot_do_is_refused(options, message):
    with pytest.raises(HwnnError, match=message):
        fit(np.column_stack(blobs(30)), **options)
