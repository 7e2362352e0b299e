"""Imports hold on every row and over the whole input range. Expected values come from NumPy."""

import json
from itertools import pairwise

import numpy as np
import pytest

import hwnn
from hwnn.cli import main
from hwnn.convert.bounds import Relaxation, find_bounds, output_range, propagate
from hwnn.convert.source import (
    RAMP,
    RELU,
    TANH,
    Box,
    SourceActivation,
    SourceQuantiser,
    SourceStage,
    leaky_relu,
    run,
)
from tests.convert.graphs import values

LIMIT = 0.003


def random_layers(sizes, gain=1.0, seed=0):
    rng = np.random.default_rng(seed)
    shapes = pairwise(sizes)
    return [[rng.normal(size=(a, b)) * gain * (2 / a) ** 0.5, rng.normal(size=b) / 4] for a, b in shapes]


def forward(layers, rows):
    for weights, bias in layers[:-1]:
        rows = np.maximum(rows @ weights + bias, 0)
    return rows @ layers[-1][0] + layers[-1][1]


def imported(layers, data=None, activation="relu", **options):
    named = {
        f"{kind}{index}": each
        for index, layer in enumerate(layers)
        for kind, each in zip("wb", layer, strict=True)
    }
    return hwnn.import_model(named, data, activation=activation, rows="inputs", **options)


def uniform(count, inputs, seed=1):
    return np.random.default_rng(seed).uniform(-1, 1, (count, inputs))


def worst_error(result, rows, expected):
    assert result.passed
    return (np.abs(values(result, rows) - expected) / np.ptp(expected, axis=0)).max()


def alarm_model():
    """The class is the sign of the second input, unless the first is above 100."""
    return [
        [np.array([[0.01, 0, 0], [0, 1, -1]]), np.array([-1.0, 0, 0])],
        [np.diag([50.0, 1, 1]), np.zeros(3)],
    ]


def alarm_rows(count, alarms, seed):
    rows = uniform(count, 2, seed)
    rows[:alarms, 0] += 900
    return rows


@pytest.mark.parametrize("alarms", [1, 15])
def test_a_class_of_outliers_is_kept_and_every_row_counts(alarms):
    result = imported(alarm_model(), alarm_rows(1200, alarms, 0), task="classes")
    assert (result.passed, result.rows) == (True, 1200)
    unseen = alarm_rows(2000, 200, 1)
    same = values(result, unseen)[:, 0] == forward(alarm_model(), unseen).argmax(axis=1)
    assert same[:200].all()
    assert same.mean() > 1 - 2 * LIMIT


def test_a_lost_class_fails_though_the_average_would_pass(tmp_path):
    rows = alarm_rows(3000, 2, 0)
    result = imported(alarm_model(), rows, task="classes", input_range="-1:1", output=tmp_path / "net.json")
    assert (result.passed, result.agreement, result.clamped, list(tmp_path.iterdir())) == (False, 0, 2, [])
    assert "on 2 rows of the class '0': 0.00%" in str(result)
    assert "a class may lose 1.5%. Widen --input-range" in str(result)


def test_a_rare_class_near_its_neighbour_is_not_rounded_away():
    layers = [[np.array([[1.0, 1], [0, 0.3]]), np.array([0, -0.299])]]
    rows = uniform(4000, 2)
    rows[:, 1] *= 0.99
    rows[:3, 1] = 0.998
    rows[3, 1] = 0.9999
    result = imported(layers, rows, None, task="classes")
    assert values(result, rows)[:, 0].tolist() == [1] * 4 + [0] * 3996


def test_test_rows_and_rows_with_no_label_count():
    layers = random_layers([3, 4, 1])
    rows = uniform(300, 3)
    rows[200:] *= 3
    labels = forward(layers, rows)
    labels[5] = np.nan
    data = {"x_train": rows[:200], "y_train": labels[:200], "x_test": rows[200:], "y_test": labels[200:]}
    result = imported(layers, data)
    assert (result.rows, result.scored_rows) == (300, "100 test rows")
    assert worst_error(result, rows, forward(layers, rows)) <= result.loss <= LIMIT


@pytest.mark.parametrize("task", ["values", "classes"])
@pytest.mark.parametrize("sizes", [[14, 10, 2], [10, 8, 8, 8, 2]])
def test_no_hidden_value_clamps_within_the_range(sizes, task):
    layers = random_layers(sizes)
    result = imported(layers, uniform(200, sizes[0]) / 3, input_range=(-1, 1), task=task)
    corners = np.sign(uniform(5000, sizes[0]))
    network = result.network
    traced = hwnn.model.Model(network).trace(hwnn.model.encode_data(network, corners))
    for codes, layer in zip(traced[: len(sizes) - 2], network.layers, strict=False):
        assert (codes.max(axis=0) < [each.max_code for each in layer.output_formats]).all()
    if task == "values":
        assert worst_error(result, corners, forward(layers, corners)) <= LIMIT


def test_bounds_hold_extremes_that_rows_miss_and_are_tighter_than_intervals():
    layers = random_layers([12, 10, 10, 10, 6])
    stages = [SourceStage(*layer, RELU) for layer in layers]
    inputs = Box(-np.ones(12), np.ones(12))
    low, high = find_bounds(stages, inputs, uniform(20, 12) / 4, np.random.default_rng(0)).ranges[-1]
    corners = 2.0 * (np.arange(2**12)[:, None] >> np.arange(12) & 1) - 1
    sums = forward(layers, corners)
    assert (low <= sums.min(axis=0)).all()
    assert (sums.max(axis=0) <= high).all()
    values = inputs
    for stage in stages[:-1]:
        values = output_range(stage, propagate(stage, values))
    assert (high - low < propagate(stages[-1], values).width / 2).all()


GELU = SourceActivation("table", lambda sums: sums / (1 + np.exp(-1.702 * sums)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "activation",
    [RELU, leaky_relu(0.2), leaky_relu(-1), leaky_relu(3), RAMP, TANH, GELU, SourceQuantiser(-3, 3, "down")],
)
@pytest.mark.parametrize("inputs", [1, 2, 10])
def test_relaxed_bounds_hold_every_sum(activation, inputs):
    stages = [SourceStage(*layer, activation) for layer in random_layers([inputs, 8, 8, 8, 8], 1.5, inputs)]
    relaxation = Relaxation(stages, Box(-np.ones(inputs), np.ones(inputs)))
    rows = np.clip(1.5 * uniform(20_000, inputs), -1, 1)
    for stage in stages:
        proven = relaxation.next_range()
        relaxation.accept(proven)
        sums = stage.sums(rows)
        assert (proven.low - 1e-9 <= sums).all()
        assert (sums <= proven.high + 1e-9).all()
        rows = activation(sums)
    if inputs <= 2 and activation is RELU:
        assert (proven.width < 1.05 * np.ptp(sums, axis=0)).all()


def test_a_peak_too_narrow_for_any_search_does_not_clamp():
    """Three neurons make a peak of height 3, and half-width 0.0001, on a slope from -1 to 1."""
    knees = 0.37 + np.array([-1e-4, 0, 1e-4])
    stages = [
        SourceStage(np.ones((1, 4)), np.append(-knees, 1), RELU),
        SourceStage(np.array([[3e4], [-6e4], [3e4], [1]]), -np.ones(1), RELU),
    ]
    inputs = Box(-np.ones(1), np.ones(1))
    bounds = find_bounds(stages, inputs, np.array([[-0.5], [0.9]]), np.random.default_rng(0))
    assert bounds.ranges[-1].high >= run(stages, [[0.37]])[0] > 3.3


@pytest.mark.slow
@pytest.mark.parametrize(("depth", "is_proven"), [(4, True), (14, False)])
def test_an_import_says_if_a_range_is_not_proven(depth, is_proven):
    layers = random_layers([12, *[12] * depth, 1])
    result = imported(layers, input_range="-1:1")
    rows = uniform(2000, 12)
    assert worst_error(result, rows, forward(layers, rows)) <= 2 * LIMIT
    assert any("rests on a search" in each for each in result.notes) != is_proven


def corner_alarm(count):
    """It fires only if every input is very near one of its ends."""
    corner = np.sign(uniform(1, count))
    return np.diag(corner[0]), np.full(count, -0.5), np.ones(count), -0.475 * count, corner


def narrow_peak(count):
    """It fires only near one point, and is flat around that."""
    centre = 0.6 * uniform(1, count)
    bias = np.concatenate([shift - centre[0] / 0.3 for shift in (1, 0, -1)])
    return np.tile(np.eye(count) / 0.3, 3), bias, np.repeat([1.0, -2, 1], count), 1.0 - count, centre


@pytest.mark.slow
@pytest.mark.parametrize("task", ["values", "classes"])
@pytest.mark.parametrize("detector", [corner_alarm(32), narrow_peak(6)])
def test_a_deep_neuron_that_no_random_row_fires_is_kept(detector, task):
    weights, bias, onward, threshold, row = detector
    mean = np.full(len(weights), 1 / len(weights))
    layers = [
        [np.column_stack([weights, mean]), np.append(bias, 2)],
        [np.column_stack([np.append(onward, 0), np.append(0 * onward, 1)]), np.array([threshold, 0])],
        [np.array([[0.0, 5], [1, 0]]), np.zeros(2)],
    ]
    result = imported(layers, input_range="-1:1", task=task)
    expected = forward(layers, row)
    assert expected[0, 1] > expected[0, 0]
    assert result.passed
    assert values(result, row) == pytest.approx(expected if task == "values" else 1, abs=0.03)


def test_the_search_sees_past_the_flat_part_of_a_clip():
    weights, bias, onward, _, corner = corner_alarm(32)
    stages = [SourceStage(4 * weights, 4 * bias - 1, RAMP), SourceStage(onward[:, None], np.zeros(1), RELU)]
    inputs = Box(-np.ones(32), np.ones(32))
    bounds = find_bounds(stages, inputs, uniform(1000, 32), np.random.default_rng(0))
    assert bounds.ranges[-1].high == run(stages, corner)[0] == 32


@pytest.mark.parametrize("offset", [1e6, 2e9])
def test_an_output_far_from_zero_is_held_to_its_own_range(offset):
    layers = random_layers([4, 6, 1])
    layers[1][1] += offset
    unseen = uniform(5000, 4)
    assert worst_error(imported(layers, input_range="-1:1"), unseen, forward(layers, unseen)) <= 2 * LIMIT


@pytest.mark.parametrize("weight", [1e-17, 2e-16, 1e-14, 1e-11])
def test_an_output_that_varies_only_by_float_noise_imports(weight):
    layers = [[np.array([[weight, 1], [weight, -1]]), np.array([0.45, 0])]]
    assert imported(layers, 1e6 + 50 * uniform(300, 2), None, input_offset=1e6, input_scale=0.02).passed


def test_a_first_layer_neuron_that_fires_only_in_a_corner_is_checked_there():
    layers = random_layers([40, 3, 1])
    weights, bias = layers[0]
    reach = np.abs(weights[:, 0]).sum()
    bias[0] = -0.99 * reach
    layers[1][0][0] = 50
    rows = np.vstack([np.sign(weights[:, 0]), uniform(5000, 40)])
    assert worst_error(imported(layers, input_range="-1:1"), rows, forward(layers, rows)) <= 2 * LIMIT


@pytest.mark.parametrize(
    ("sizes", "gain", "last"), [([4, *[10] * 6, 2], 1.3, "linear"), ([5, 12, 12, 2], 8, "tanh")]
)
def test_deep_and_steep_models(sizes, gain, last):
    layers = random_layers(sizes, gain)
    result = imported(layers, activation=["relu"] * (len(sizes) - 2) + [last], input_range="-1:1")
    unseen = uniform(20_000, sizes[0])
    expected = forward(layers, unseen)
    assert worst_error(result, unseen, np.tanh(expected) if last == "tanh" else expected) <= 2 * LIMIT


@pytest.mark.parametrize(
    ("weights", "bias", "onward"),
    [(1e-12, -0.2, 1), (1e-35, 0.2, 1), (0, 0, 1), (1, -50, 1e6), (1e5, 0, 1e-20)],
)
def test_a_dead_neuron_is_removed_and_costs_no_bits(weights, bias, onward):
    layers = random_layers([4, 6, 2])
    layers[0][0][:, 2] *= weights
    layers[0][1][2] = bias
    layers[1][0][2] *= onward
    result = imported(layers, uniform(300, 4))
    unseen = uniform(5000, 4, seed=2)
    assert worst_error(result, unseen, forward(layers, unseen)) <= 2 * LIMIT
    assert len(result.network.layers[0].weights) == 5
    assert max(layer.weight_q.width for layer in result.network.layers) <= 13
    assert any("Removed 1 neuron(s)" in each for each in result.notes)


def test_a_neuron_that_is_inactive_only_on_the_data_stays():
    layers = [[np.array([[1.0, 1], [1, -1]]), np.array([0, -0.5])], [np.ones((2, 1)), np.zeros(1)]]
    result = imported(layers, np.repeat(uniform(100, 1), 2, axis=1))
    unseen = uniform(1000, 2) * 0.9
    assert worst_error(result, unseen, forward(layers, unseen)) <= 2 * LIMIT


def test_a_dead_output_and_a_model_that_is_all_dead():
    layers = random_layers([3, 2])
    layers[0][0][:, 0] *= 1e-20
    layers[0][1][0] = -1
    rows = uniform(100, 3)
    result = imported(layers, rows, ["relu"])
    assert result.passed
    assert not values(result, rows)[:, 0].any()
    layers = random_layers([3, 4, 2])
    layers[0][1] -= 100
    assert np.allclose(values(imported(layers, rows), rows), layers[1][1])


@pytest.mark.parametrize("masked", [[1], [0, 2]])
def test_a_masked_class_costs_the_others_nothing(masked):
    layers = random_layers([4, 6, 3])
    layers[1][1][masked] = -1e30
    result = imported(layers, uniform(300, 4), task="classes")
    unseen = uniform(5000, 4, seed=2)
    assert (values(result, unseen)[:, 0] == forward(layers, unseen).argmax(axis=1)).mean() > 1 - 3 * LIMIT


def test_a_step_neuron_of_tiny_weights_keeps_its_sign():
    weights = np.array([[1, 1e-20], [-1, 3e-20]])
    rows = uniform(300, 2)
    assert (values(imported([[weights, np.zeros(2)]], rows, ["step"]), rows) == (rows @ weights >= 0)).all()


@pytest.mark.parametrize("weight", [0, 1e-30])
def test_a_layer_whose_neurons_are_all_constant(weight):
    layers = random_layers([3, 4, 2])
    layers[0] = [np.full((3, 4), weight), np.arange(1.0, 5)]
    rows = uniform(100, 3)
    assert np.allclose(values(imported(layers, rows), rows), forward(layers, rows))


def test_each_output_is_held_to_its_own_range():
    layers = random_layers([4, 6, 4])
    layers[1][0] *= [1e4, 1, 1e-9, 1]
    layers[1][1] *= [1, 1, 1e-9, 0]
    layers[1][1][3] = 20_000
    unseen = uniform(5000, 4, seed=2)
    assert worst_error(imported(layers, uniform(300, 4)), unseen, forward(layers, unseen)) <= 2 * LIMIT


def test_a_rare_step_is_kept_in_values():
    layers = [[np.array([[1.0], [0.3]]), np.array([-1.25])]]
    rows = uniform(3000, 2) * 0.96
    rows[:3] = 0.9625
    result = imported(layers, rows, ["step"], max_loss=LIMIT)
    assert values(result, rows)[:, 0].tolist() == [1] * 3 + [0] * 2997


def test_new_rows_a_little_beyond_the_data_are_not_clamped():
    layers = random_layers([3, 1])
    rows = np.random.default_rng(0).normal(size=(200, 3))
    beyond = np.array([rows.min(axis=0), rows.max(axis=0)]) * 1.05
    assert worst_error(imported(layers, rows, None), beyond, forward(layers, beyond)) <= 2 * LIMIT


@pytest.mark.parametrize(("max_loss", "status"), [("0.3%", 0), ("0.0000001%", 1)])
def test_the_printed_figure_decides_and_python_has_the_same_notes(max_loss, status, tmp_path, capsys):
    (tmp_path / "w.csv").write_text("0.3,-0.7\n")
    lines = [f"{a:.4f},{b:.4f},{a - b:.4f}" for a, b in uniform(50, 2)]
    (tmp_path / "d.csv").write_text("\n".join(["a,b,y", *lines, "NA,1,1", "0.5,0.5,"]))
    model, data = str(tmp_path / "w.csv"), str(tmp_path / "d.csv")
    command = ["import", model, "--data", data, "--rows", "neurons", "--max-loss", max_loss]
    command += ["-o", str(tmp_path / "net.json")]
    result = hwnn.import_model(model, data, rows="neurons", max_loss=max_loss)
    assert (1 - result.agreement <= result.max_loss) == result.passed == (status == 0)
    assert result.rows == 51
    assert any("1 row(s) with a missing input, the first at line 52" in each for each in result.notes)

    assert main(command) == status
    printed = capsys.readouterr()
    assert f": {result.agreement:.2%}" in printed.out
    assert all(each in printed.err and each in str(result) for each in result.notes)
    assert main([*command, "--json"]) == status
    assert json.loads(capsys.readouterr().out)["notes"] == list(result.notes)


@pytest.mark.parametrize(("share", "spread"), [(0.01, 1), (0.1, 1), (0.02, 0)])
def test_outliers_do_not_loosen_the_other_rows_values(share, spread):
    layers = random_layers([3, 1])
    rows = uniform(500, 3) * [spread, 1, 1]
    rows[: int(500 * share), 0] = 9999
    result = imported(layers, rows, None)
    for part in rows, rows[50:]:
        assert worst_error(result, part, forward(layers, part)) <= LIMIT


def whole_rows(count, inputs, top):
    return np.random.default_rng(3).integers(0, top + 1, (count, inputs))


@pytest.mark.parametrize(
    "rows",
    [[[0, 0], [1, 3], [4, 2]], [[0, 0], [1, 1]], uniform(100, 2) * [0, 2] + [0, 2], whole_rows(500, 2, 4)],
)
def test_whole_numbers_by_chance_leave_the_stated_range_fine(rows):
    layers = random_layers([2, 4, 1])
    unseen = uniform(1000, 2) * 2 + 2
    assert (
        worst_error(imported(layers, rows, input_range=(0, 4)), unseen, forward(layers, unseen)) <= 2 * LIMIT
    )


@pytest.mark.parametrize("task", ["values", "classes"])
@pytest.mark.parametrize(
    ("rows", "stated"),
    [(whole_rows(20, 2, 4), None), (whole_rows(300, 2, 4), "0:4"), (np.arange(40)[:, None], None)],
)
def test_weak_evidence_of_whole_numbers_keeps_fractions(rows, stated, task):
    layers = random_layers([rows.shape[1], 8, 2], seed=4)
    layers[-1][1] -= np.median(forward(layers, rows), axis=0)
    result = imported(layers, rows, input_range=stated, task=task)
    unseen = (uniform(3000, rows.shape[1]) + 1) / 2 * rows.max()
    expected = forward(layers, unseen)
    if task == "values":
        assert worst_error(result, unseen, expected) <= 2 * LIMIT
    else:
        assert (values(result, unseen)[:, 0] != expected.argmax(axis=1)).mean() <= 3 * LIMIT


@pytest.mark.parametrize(
    ("rows", "stated", "bits"),
    [
        (whole_rows(100, 3, 7), None, 3),
        (whole_rows(1000, 3, 7), "0:7", 3),
        (whole_rows(6, 3, 1), None, 1),
        (np.eye(4)[whole_rows(60, 1, 3)[:, 0]], "0:1", 1),
        (whole_rows(60, 16, 15), "0:15", 4),
    ],
    ids=["counts", "many counts in a range", "truth table", "one-hot", "pixels"],
)
def test_a_column_of_whole_numbers_gets_no_further_bit_and_refuses_a_fraction(rows, stated, bits, tmp_path):
    layers = random_layers([rows.shape[1], 4, 1])
    imported(layers, rows, input_range=stated, output=tmp_path / "net.json")
    network = hwnn.load(tmp_path / "net.json")
    assert {each.width for each in network.input_formats} == {bits}
    later = rows.astype(float)
    assert (hwnn.predict(network, later + 1e-6).codes == hwnn.predict(network, rows).codes).all()
    later[2, 1] = 0.5
    with pytest.raises(hwnn.HwnnError, match=r"row 3, column 2.*0\.5.* takes only whole numbers"):
        hwnn.predict(network, later)


def test_a_column_named_label_is_no_input(tmp_path):
    rows = uniform(60, 2)
    np.savetxt(
        path := tmp_path / "d.csv", np.c_[rows @ [1, 3], rows], delimiter=",", header="label,a,b", comments=""
    )
    result = imported([[np.array([[1.0], [3]]), np.zeros(1)]], path, None)
    assert [column.name for column in result.network.columns] == ["a", "b"]
    assert result.source_rmse < 1e-9


def test_fine_tuning_clamps_no_hidden_value():
    layers = random_layers([8, 6, 3], seed=2)
    options = {"task": "classes", "max_loss": "20%", "fine_tune": True}
    # Whether training finds narrower formats depends on the seed.
    results = (imported(layers, uniform(300, 8) ** 5, seed=seed, **options) for seed in range(6))
    network = next(each.network for each in results if "no narrower formats" not in str(each))
    hidden = hwnn.model.Model(network).trace(hwnn.model.encode_data(network, np.sign(uniform(2000, 8))))[0]
    assert (hidden.max(axis=0) < [each.max_code for each in network.layers[0].output_formats]).all()
