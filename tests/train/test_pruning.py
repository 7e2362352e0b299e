import csv
import json

import numpy as np
import pytest

import hwnn
from hwnn import HwnnError, build_core, fit, predict
from hwnn.cli import main
from hwnn.data import digits, read
from hwnn.train.dataset import prepare
from hwnn.train.mlp import losses
from hwnn.train.pruning import train_for_size
from hwnn.train.pruning.allocation import narrow_gates
from hwnn.train.pruning.rewiring import rewire, threshold_functions
from hwnn.train.pruning.student import (
    InputQuantisers,
    Student,
    StudentShape,
    round_to_digits,
    student_network,
)
from hwnn.train.pruning.teacher import TEMPERATURE, SoftTargets, distorted, image_side


def rings(rows=400):
    x = np.random.default_rng(0).normal(50, 20, (rows, 2))
    return x, np.where(np.hypot(*(x - 50).T) < 23, "in", "out")


def dataset_of(data):
    return prepare(read(data), None, None, np.random.default_rng(0))


@pytest.mark.slow
def test_classes_fit_and_the_hardware_agrees(brief_descent):
    result = fit(rings(), max_cells=120)
    assert result.cells == build_core(result.network, stages=0).estimated_cells <= 120
    assert result.accuracy > result.baseline + 0.25  # No straight line comes near that.
    assert hwnn.check(result.network, stages=0, vectors=500).mismatches == 0


@pytest.mark.slow
def test_values_keep_their_units(brief_descent):
    x = np.random.default_rng(0).uniform(-3, 3, (500, 1))
    y = 100 + 20 * np.sin(x[:, 0])
    result = fit((x, y), max_cells=150)
    assert result.cells <= 150
    assert result.rmse < 1.5
    assert np.abs(predict(result.network, x).values[:, 0] - y).mean() < 1.5


@pytest.mark.slow
def test_a_truth_table_is_learned_and_spare_cells_stay_unspent(brief_pruning):
    result = fit(([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]), max_cells=1000)
    assert result.accuracy == 1
    assert result.cells < 100


@pytest.mark.slow
def test_a_seed_repeats_whatever_the_test_rows_hold(brief_pruning):
    x, y = rings()
    parts = {"x_train": x[:300], "y_train": y[:300], "x_test": x[300:], "y_test": y[300:]}
    altered = parts | {"x_test": x[300:] * 3, "y_test": y[300:][::-1]}
    assert fit(parts, max_cells=80).network == fit(altered, max_cells=80).network


@pytest.mark.slow
def test_a_teacher_is_learned_in_place_of_the_labels(brief_pruning):
    x, _ = data = rings()
    scores = np.column_stack([x[:, 0] - 50, 50 - x[:, 0]]).astype(np.float32)
    result = train_for_size(dataset_of(data), "net", 60, np.random.default_rng(0), teacher=scores)
    assert (predict(result.network, x).values[:, 0] == scores.argmax(axis=1)).mean() > 0.9


@pytest.mark.slow
def test_a_sweep_saves_networks_a_table_and_a_plot(brief_pruning, tmp_path, capsys):
    data, folder = "examples/motors.csv", tmp_path / "net_frontier"
    assert main(["train", data, "-o", str(tmp_path / "net.json"), "--max-cells=90", "--sweep", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    rows = list(csv.DictReader((folder / "frontier.csv").read_text().splitlines()))
    assert len(rows) == len(facts["frontier"]) > 1
    for row in rows:
        assert (
            build_core(hwnn.load(folder / row["file"]), stages=0).estimated_cells == int(row["cells"]) <= 90
        )
    found = [float(row["validation_loss"]) for row in rows]
    assert found == sorted(found, reverse=True)
    assert hwnn.load(tmp_path / "net.json") == hwnn.load(folder / rows[-1]["file"])
    assert (folder / "frontier.png").read_bytes().startswith(b"\x89PNG")


def test_a_sweep_does_not_overwrite_a_users_own_files(tmp_path):
    (own := tmp_path / "net_frontier" / "frontier.csv").parent.mkdir()
    own.write_text("mine")
    with pytest.raises(HwnnError, match="--force"):
        fit(rings(), sweep=True, output=tmp_path / "net.json")
    assert own.read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"max_cells": cells}, "whole number from 10") for cells in (0, -5, 10**9, 99.5, "many")),
        ({"max_cells": 100, "rule": "perceptron"}, "--rule"),
        ({"max_cells": 100, "activation": "tanh"}, "--activation"),
        ({"sweep": True, "feedback": 2}, "--feedback"),
        ({"max_cells": 100, "board": "icestick"}, "--board"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(HwnnError, match=message):
        fit(rings(), **options)


def test_weights_become_signed_powers_of_two():
    values = np.array([0.7, 0.8, -2.9, 7.1, 7.1, 5], np.float32)
    assert round_to_digits(values, np.array([1, 1, 1, 1, 2, 0], np.int8)).tolist() == [0.5, 1, -2, 8, 7, 0]


def test_images_are_told_from_shuffled_pixels_and_survive_distortion():
    dataset, rng = dataset_of(digits()), np.random.default_rng(0)
    assert image_side(dataset.scaling, dataset.inputs) == 8
    assert image_side(dataset.scaling, dataset.inputs[:, rng.permutation(64)]) is None
    assert np.array_equal(distorted(dataset.inputs, 8, 0, rng), dataset.inputs)
    assert (
        0.7 < np.corrcoef(distorted(dataset.inputs, 8, 1, rng).ravel(), dataset.inputs.ravel())[0, 1] < 0.99
    )


def test_every_threshold_function_of_four_inputs_is_offered():
    assert len(threshold_functions()[1]) == 1882  # OEIS A000609.


def test_rewiring_lowers_the_loss_and_the_network_is_the_student():
    dataset, rng = dataset_of(digits()), np.random.default_rng(0)
    quantisers, rows = (
        InputQuantisers(dataset.scaling, dataset.inputs, image=True),
        np.arange(len(dataset.inputs)),
    )
    data = SoftTargets(dataset.inputs[:, quantisers.used], dataset.targets(rows))
    student = Student(StudentShape((40,), gates=True), quantisers, 10, True, rng)
    student.learn(data, rng.integers(len(rows), size=(50, 64)), 0.02)
    narrow_gates(student.layers[0], 4, rng)
    student.steepness, found = np.inf, []
    for _ in range(3):
        scores = student(data.inputs)
        found.append(losses(scores / TEMPERATURE, data.targets, classes=True).mean())
        rewire(student, data, rows, rng)
    assert found[2] < found[1] < found[0] * 0.8
    student.layers[1].digits[:], student.output_step = 4, 2**-8
    network = student_network(student, dataset, "net")
    assert np.count_nonzero(network.layers[0].weights, axis=1).max() == 4
    answers = predict(network, digits()[0]).values[:, 0]
    assert (answers == student(data.inputs).argmax(axis=1)).mean() > 0.995
