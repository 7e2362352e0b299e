"""Scores are on rows that are truly new, no class or label hides in an average, and a constant fails."""

import json
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest

import hwnn
from hwnn.cli import main
from hwnn.data import read
from hwnn.train.class_weights import with_class_weights
from hwnn.train.dataset import prepare
from hwnn.train.evaluation import classes_beat_constant, values_beat_constant
from hwnn.train.model_selection import ModelSelection

pytestmark = pytest.mark.usefixtures("brief_descent")

PATHS = [
    {},
    {"max_cells": 60},
    *({"rule": rule} for rule in ("perceptron", "delta", "rbf", "competitive", "grossberg", "reward")),
]


@pytest.fixture
def rng():
    return np.random.default_rng(3)


@pytest.fixture
def csv(tmp_path):
    def csv(**columns):
        rows = [list(columns), *zip(*columns.values(), strict=True)]
        (tmp_path / "t.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        return str(tmp_path / "t.csv")

    return csv


def problem_of(data, group=None, task=None):
    return prepare(read(data).grouped_by(group), None, task, np.random.default_rng(0))


def splits(dataset):
    """The test split, and each validation split."""
    return [
        (dataset.training, dataset.held_out),
        *ModelSelection(dataset, "relu", np.random.default_rng(0)).splits,
    ]


def named(x):
    return {f"s{index}": column.round(3) for index, column in enumerate(x.T)}


def stamps(rows):
    return [datetime(2031, 5, 6) + timedelta(seconds=30 * row) for row in range(rows)]


def drifting_log(rng, rows=800, run=25):
    """Sensors that wander, and states that have nothing to do with them."""
    return rng.normal(size=(rows, 5)).cumsum(axis=0), np.repeat(rng.choice(["on", "off"], rows // run), run)


def with_rare_class(rng, rows, rare):
    x = rng.uniform(-1, 1, (rows, 3))
    x[:rare, 1] = rng.uniform(1.3, 1.6, rare)
    return x, np.where(np.arange(rows) < rare, "crack", "sound")


@pytest.mark.parametrize("columns", [1, 6])
def test_copies_stay_on_one_side_of_every_split(rng, csv, columns):
    source = rng.permutation(np.repeat(np.arange(80), 4))
    x, y = rng.normal(size=(80, columns)), rng.choice(["p", "q"], 80)
    dataset = problem_of(csv(id=range(320), **named(x[source]), kind=y[source]))
    for kept, spared in splits(dataset):
        assert len(spared) > 40 and not set(source[kept]) & set(source[spared])


def test_copies_in_a_log_stay_on_one_side(rng, csv):
    source = rng.permutation(np.repeat(np.arange(80), 4))
    x, y = rng.normal(size=(80, 4)), rng.choice(["p", "q"], 80)
    dataset = problem_of(csv(when=stamps(320), **named(x[source]), kind=y[source]))
    assert len(dataset.held_out) > 40 and not set(source[dataset.training]) & set(source[dataset.held_out])


def test_test_rows_that_repeat_training_rows_are_not_scored(rng):
    x = rng.normal(size=(130, 3))
    data = {"x_train": x[:100], "y_train": x[:100, 0] > 0, "x_test": x[90:], "y_test": x[90:, 0] > 0}
    result = hwnn.fit(data, rule="delta")
    assert (result.split, result.held_out) == ("given", tuple(range(110, 140)))
    assert "10 test row(s) repeat" in str(result)


def test_a_small_table_of_repeated_measurements_is_learned_whole(rng):
    x = rng.integers(2, size=(400, 3))
    result = hwnn.fit((x, x.sum(axis=1) % 2), hidden=16)
    assert result.passed and result.accuracy == 1 and result.held_out_rows > 70


@pytest.mark.parametrize("clock", ["dates", "newest first", "shuffled", "seconds", "none"])
def test_a_log_is_split_by_time(rng, csv, clock):
    x, y = drifting_log(rng)
    orders = {"newest first": np.arange(800)[::-1], "shuffled": rng.permutation(800)}
    order = orders.get(clock, np.arange(800))
    times = {"seconds": {"time_s": order / 10}, "none": {}}.get(clock, {"when": np.array(stamps(800))[order]})
    dataset = problem_of(csv(**times, **named(x[order]), state=y[order]))
    assert dataset.inputs.shape[1] == 5
    for kept, spared in splits(dataset):
        assert len(spared) > 50 and order[kept].max() < order[spared].min()


def test_a_log_of_one_class_after_another_tests_the_end_of_each(rng, csv):
    dataset = problem_of(
        csv(when=stamps(300), **named(rng.normal(size=(300, 2))), gait=np.repeat([*"abc"], 100))
    )
    assert dataset.held_out.tolist() == [*range(80, 100), *range(180, 200), *range(280, 300)]


def test_sorted_and_computed_tables_are_not_logs(rng):
    t = np.linspace(0, 9, 400)
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 40)] * 2), axis=-1).reshape(-1, 2)
    spiral = np.c_[t * np.cos(t), t * np.sin(t)]
    halves = np.repeat([0, 1], 400)
    for x, y in [
        (t, np.sin(t)),
        (np.c_[t, t**2, np.cos(t), np.sin(t)], np.sin(2 * t)),
        (grid, grid.sum(axis=1)),
        (grid, grid[:, 0] > grid[:, 1]),
        (np.r_[spiral, -spiral] + rng.normal(0, 0.2, (800, 2)), halves),
        (rng.normal(size=(800, 4)) + 9 * halves[:, None], halves),
    ]:
        assert problem_of((x, y)).split_kind == "random"


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"rule": "rbf"}, {"max_cells": 100}])
@pytest.mark.usefixtures("brief_pruning")
@pytest.mark.parametrize("leak", ["copies", "time", "group"])
def test_labels_that_are_random_fail(rng, csv, tmp_path, leak, options):
    source = np.repeat(np.arange(150), 6)
    x, y = rng.normal(size=(150, 6))[source], rng.choice(["p", "q"], 150)[source]
    extra = {"copies": {}, "time": {"when": stamps(900)}, "group": {"cow": source}}[leak]
    x = x if leak == "copies" else x + rng.normal(0, 0.05, x.shape)
    group = "cow" if leak == "group" else None
    result = hwnn.fit(csv(**extra, **named(x), kind=y), group=group, output=tmp_path / "n.json", **options)
    assert result.accuracy < 0.7 and not result.passed and not (tmp_path / "n.json").exists()
    assert not result and "no better than a constant" in str(result)


def test_groups_stay_whole_and_make_no_input(rng, csv):
    cow = rng.integers(12, size=600)
    x, y = rng.normal(size=(600, 2)), rng.integers(3, size=600)
    for dataset in (
        problem_of(csv(cow=[f"c{each}" for each in cow], **named(x), kind=y), "cow"),
        problem_of({"x": x, "y": y, "group": cow}),
    ):
        assert dataset.inputs.shape[1] == 2 and dataset.split_kind == "group"
        for kept, spared in splits(dataset):
            assert 60 < len(spared) < 180 and not set(cow[kept]) & set(cow[spared])
    with pytest.raises(hwnn.HwnnError, match="only one group"):
        problem_of({"x": x, "y": y, "group": 0 * cow})


def test_a_series_holds_out_whole_recordings(rng, csv):
    drive = rng.uniform(-1, 1, 300)
    data = csv(take=np.repeat([1, 2, 3], 100), drive=drive, level=drive + np.roll(drive, 1))
    result = hwnn.fit(data, feedback=1, hidden=0, group="take")
    assert result.passed and result.held_out == tuple(range(200, 300))
    with pytest.raises(hwnn.HwnnError, match="oldest first"):
        hwnn.fit(csv(when=stamps(300)[::-1], drive=drive, level=drive), feedback=1)


@pytest.mark.slow
@pytest.mark.parametrize("options", [*PATHS, {"board": "icestick"}], ids=str)
def test_a_rare_class_is_found_by_every_rule(rng, options):
    result = hwnn.fit(with_rare_class(rng, 4000, 12), **options)
    found = hwnn.predict(result.network, with_rare_class(rng, 2200, 200)).per_class
    assert result.passed and result.per_class["crack"].rows in (2, 3)
    # Gaussian units reach only a little way past the ten rows that they have seen.
    least = 0.8 if options.get("rule") == "rbf" else 0.9
    assert found["crack"].recall >= least and found["sound"].recall > 0.8


@pytest.mark.slow
def test_a_rare_class_is_found_by_learning_in_hardware(rng):
    result = hwnn.learn(with_rare_class(rng, 1000, 10), "perceptron", epochs=2)
    assert result.passed and result.per_class["crack"].recall == 1 and result.training_rows == 800
    assert hwnn.predict(result.network, with_rare_class(rng, 400, 200)).accuracy > 0.9


@pytest.mark.slow
def test_a_rare_class_that_overlaps_is_learned_at_a_cost_in_accuracy(rng):
    y = np.arange(3000) < 120
    result = hwnn.fit((rng.normal(size=(3000, 2)) + 1.1 * y[:, None], y))
    # By accuracy alone, the best boundary would find a tenth of the class.
    found = hwnn.predict(result.network, rng.normal(size=(2000, 2)) + 1.1).codes.mean()
    assert result.passed and found > 0.4 and result.per_class["0"].recall > 0.8


def test_a_rare_class_that_is_noise_gets_no_weight(rng):
    x = rng.normal(size=(1500, 3))
    y = np.where(np.arange(1500) < 30, 2, x[:, 0] > 0)
    assert with_class_weights(problem_of((x, y)), 0).class_weights is None
    result = hwnn.fit((x, y))
    assert result.passed and result.accuracy > 0.93 and result.unlearned == ("2",)


@pytest.mark.slow
def test_rare_classes_far_out_are_not_clamped_together(rng):
    y = np.r_[[1] * 15, [2] * 15, [0] * 2970]
    result = hwnn.fit((rng.normal(size=(3000, 2)) + np.c_[60 * y, 0 * y], y))
    assert min(each.recall for each in result.per_class.values()) > 0.99


@pytest.mark.slow
def test_each_label_is_scored_and_a_noisy_one_does_not_hide_another(rng, csv):
    x = rng.uniform(-1, 1, (1500, 2))
    data = csv(**named(x), hum=rng.normal(0, 1e5, 1500), gap=1e-3 * (x[:, 0] + 0.2 * np.abs(x[:, 1])))
    result = hwnn.fit(data, label="hum,gap")
    assert not result.passed and result.unlearned == ("hum",) and "constant answer for 'hum'" in str(result)
    assert result.per_label["gap"].ratio < 0.04
    assert hwnn.predict(result.network, data).per_label["gap"].ratio < 0.04


def test_labels_that_hardly_change_fail_no_other(rng):
    x = rng.normal(size=(1000, 2))
    result = hwnn.fit((x, np.c_[x[:, 0], np.full(1000, 0.1), np.arange(1000) < 15]), rule="delta")
    assert result.passed and result.unlearned == ("y2",)


def test_luck_does_not_beat_a_constant(rng):
    truth, values = rng.integers(3, size=300), rng.normal(size=300)
    assert sum(classes_beat_constant(rng.permutation(truth), truth, 300) for _ in range(200)) < 12
    assert not classes_beat_constant(0 * truth, truth, 300)
    assert classes_beat_constant(np.where(np.arange(300) < 75, truth, 0), truth, 300)
    assert classes_beat_constant(truth[:3], truth[:3], 3)
    assert not values_beat_constant(0 * values, values, 1, 300)
    assert values_beat_constant(values / 2, values, 0, 300)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train", "train --feedback 2", "learn --rule delta --epochs 1"])
def test_the_command_fails_and_keeps_the_old_network(rng, csv, tmp_path, capsys, command):
    x, output = rng.normal(size=(400, 2)), tmp_path / "n.json"
    hwnn.fit((x, x[:, 0]), rule="delta", output=output)
    before = output.read_text()
    assert main([*command.split(), csv(**named(x), y=rng.normal(size=400)), "-o", str(output), "--json"]) == 1
    facts = json.loads(capsys.readouterr().out)
    assert (facts["passed"], facts["network"], output.read_text()) == (False, None, before)


@pytest.mark.slow
def test_python_and_the_command_give_the_same_notes_and_scores(rng, csv, tmp_path, capsys):
    x = rng.normal(size=(90, 2))
    kinds = np.where(np.arange(90) % 9, np.where(x[:, 0] > 0, "EU", "AS"), "N/A")
    data, output = csv(a=x[:, 0], b=["", *x[1:, 1]], zone=kinds), str(tmp_path / "n.json")
    assert main(["train", data, "-o", output, "--rule", "delta", "--json"]) == 0
    out, err = capsys.readouterr()
    result, facts = hwnn.fit(data, rule="delta"), json.loads(out)
    assert list(result.notes) == facts["notes"] and all(note in err for note in result.notes)
    assert "Left out 10 row(s) with no label. The first has 'N/A'" in str(result)
    assert facts["per_class"]["EU"]["recall"] == result.per_class["EU"].recall
    assert facts["scored_on"] == "held-out rows"
    assert "10 row(s) with no label" in str(hwnn.learn(data, "delta", epochs=0))

    found = hwnn.predict(result.network, data)
    assert "on 80 labelled rows of t.csv, including any that it was trained on" in str(found)
    assert "1 missing value(s)" in found.notes[0] and found.lines.tolist() == list(range(2, 92))
    assert sum(each.found for each in found.per_class.values()) == round(80 * found.accuracy)
    report = hwnn.make_report(result.network, data=data, vectors=100)
    assert "Accuracy, on 80 labelled rows of t.csv, including any that it was trained on" in report.html
    assert report.notes == found.notes


def test_scores_on_a_split_file_name_its_test_rows(rng):
    x = rng.normal(size=(130, 2))
    data = {"x_train": x[:100], "y_train": x[:100, 0], "x_test": x[100:], "y_test": x[100:, 0]}
    assert "on 30 test rows of data." in str(hwnn.predict(hwnn.fit(data, rule="delta").network, data))


@pytest.mark.slow
def test_pruning_keeps_every_label_and_spends_its_budget():
    x = np.random.default_rng(0).uniform(-1, 1, (1500, 4))
    result = hwnn.fit((x, np.c_[x[:, 0] * 1e5, np.abs(x[:, 1]) * 1e-3, x[:, 2] + x[:, 3]]), max_cells=120)
    assert 60 < result.cells <= 120 and max(each.ratio for each in result.per_label.values()) < 0.12


def test_a_few_lucky_runs_of_a_log_are_no_success():
    truth = np.repeat([0, 1, 0], 40)
    answers = np.where(np.arange(120) < 20, 1, truth)
    assert classes_beat_constant(answers, truth, 120) and not classes_beat_constant(answers, truth, 4)


def test_a_noisy_log_with_one_run_of_each_class_passes(rng, csv):
    state = np.repeat([0, 1], 400)
    x = rng.normal(size=(800, 2)) + state[:, None]
    result = hwnn.fit(csv(when=stamps(800), **named(x), state=state), rule="delta")
    assert result.split == "time" and result.passed and result.accuracy < 0.9


def test_a_log_of_few_runs_says_how_uncertain_its_score_is(rng, csv):
    x, y = drifting_log(rng, run=40)
    result = hwnn.fit(csv(when=stamps(800), **named(x), state=y), rule="delta")
    assert result.trials < 10 and f"as uncertain as on {result.trials} row(s)" in str(result)
    assert hwnn.fit((x[:50, 0], x[:50, 0] > x[:50, 0].mean()), rule="delta").trials is None


@pytest.mark.parametrize(("integrations", "noise"), [(1, 0), (1, 3), (2, 0)])
def test_one_random_walk_rarely_predicts_another(rng, integrations, noise):
    passes = 0
    for _ in range(200):
        walks = rng.normal(size=(500, 4))
        for _ in range(integrations):
            walks = walks.cumsum(axis=0)
        walks += rng.normal(0, noise, walks.shape)
        x, y = np.c_[walks[:, 1:], np.ones(500)], walks[:, 0]
        answers = x[400:] @ np.linalg.lstsq(x[:400], y[:400])[0]
        passes += values_beat_constant(answers, y[400:], y[:400].mean(), None)
    assert passes <= 12


def test_a_log_passes_by_following_its_label_and_not_by_its_last_level(rng):
    truth = 50 + rng.normal(size=200).cumsum()
    noise = rng.normal(0, 0.5, 200)
    assert not values_beat_constant(truth.mean() + noise, truth, 30, None)
    assert values_beat_constant(truth + noise, truth, 50, None)
    offset = 2 * truth.std()
    assert not values_beat_constant(truth + noise + offset, truth, 0, None)
    assert not values_beat_constant(truth + noise + offset, truth, truth.mean(), None)


def test_the_baseline_is_the_best_constant_for_the_held_out_rows(rng, csv):
    x = rng.normal(size=(500, 3)).cumsum(axis=0)
    y = np.arange(500) + rng.normal(size=500).cumsum()
    result = hwnn.fit(csv(when=stamps(500), **named(x + np.arange(500)[:, None]), wear=y), rule="delta")
    assert not result.passed and result.baseline == pytest.approx(y[400:].std())
    state = np.r_[np.arange(400) % 4 == 0, np.arange(100) % 4 > 0]
    assert hwnn.fit(csv(when=stamps(500), **named(x), state=state), rule="delta").baseline > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("jump", [0, 40])
def test_classes_that_were_recorded_once_must_differ_by_more_than_drift(rng, csv, jump):
    state = np.repeat([0, 1], 300)
    drift = np.interp(np.arange(600), [0, 240, 268, 600], [0, 120, 106, 272])
    x = rng.normal(0, 0.3, (600, 2)) + (drift + jump * state)[:, None]
    result = hwnn.fit(csv(when=stamps(600), **named(x), state=state))
    assert result.accuracy > 0.85 and result.passed == bool(jump)
    assert ("drift alone" in str(result)) == (not jump)


@pytest.mark.parametrize(
    "times",
    [{"Tag": 45_123 + np.arange(400) / 2}, {"time_s": np.arange(400) // 10}, {"time_s": -np.arange(400)}],
    ids=["day numbers", "repeated", "newest first"],
)
def test_a_time_in_numbers_is_no_input(rng, csv, times):
    dataset = problem_of(csv(**times, **named(rng.normal(size=(400, 2))), y=rng.normal(size=400).cumsum()))
    assert dataset.split_kind == "time" and dataset.inputs.shape[1] == 2


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"rule": "delta"}, {"max_cells": 200}], ids=str)
def test_inputs_that_drift_past_their_training_range_do_not_clamp(rng, csv, options):
    x = rng.normal(0.5, 1, (400, 2)).cumsum(axis=0)
    result = hwnn.fit(csv(when=stamps(400), **named(x), total=x.sum(axis=1)), **options)
    assert result.passed and result.rmse < result.baseline


def test_a_date_in_several_columns_makes_a_log(rng, csv):
    days = [datetime(2030, 11, 1) + timedelta(days=day) for day in range(200)]
    parts = {unit: [getattr(day, unit) for day in days] for unit in ("year", "month", "day")}
    dataset = problem_of(csv(**parts, wind=rng.normal(size=200), level=rng.normal(size=200)))
    assert dataset.held_out.tolist() == list(range(160, 200))
    assert [field.name for field in dataset.fields] == ["month", "day", "wind"]


def test_years_that_start_again_for_each_firm_hold_out_the_last_years(rng, csv):
    year = np.tile(np.arange(1990, 2020), 4)
    dataset = problem_of(csv(year=year, **named(rng.normal(size=(120, 2))), profit=rng.normal(size=120)))
    assert set(year[dataset.held_out]) == set(range(2014, 2020))


def test_the_time_of_an_experiment_is_an_input(csv):
    time, dose = np.divmod(np.arange(150), 5)
    dataset = problem_of(csv(time=time, dose=dose, growth=time * dose / 7))
    assert dataset.split_kind == "random" and dataset.inputs.shape[1] == 2


@pytest.mark.slow
def test_a_few_rows_that_lie_close_together_get_a_wide_margin(rng):
    x = rng.uniform(0, 1, (4000, 1))
    x[:5, 0] = 1.2, 1.21, 1.23, 1.24, 1.26
    new = rng.uniform(1.04, 1.3, (500, 1))
    data = {"x_train": x, "y_train": x[:, 0] > 1, "x_test": new, "y_test": np.ones(500, bool)}
    assert hwnn.fit(data).accuracy > 0.95


def test_a_table_in_blocks_is_no_log_but_a_log_with_dropouts_is(rng):
    towns = rng.normal(size=(40, 4)).repeat(12, axis=0)
    assert problem_of((np.c_[towns, rng.normal(size=480)], rng.normal(size=480))).split_kind == "random"
    x = np.sin(np.arange(800)[:, None] / [20, 30, 45]) + rng.normal(0, 0.05, (800, 3))
    x[rng.integers(800, size=8)] = -200
    assert problem_of((x, rng.normal(size=800))).split_kind == "time"


@pytest.mark.slow
def test_a_scarce_class_is_not_found_by_inputs_where_it_lies_by_chance(rng):
    x = rng.uniform(0, 1, (4000, 3))
    x[:5] = np.c_[[1.03, 1.1, 1.15, 1.2, 1.3], [0.7, 0.95, 0.55, 0.8, 0.6], [0.1, 0.45, 0.3, 0.05, 0.2]]
    new = np.c_[rng.uniform(1.03, 1.3, 500), rng.uniform(0, 1, (500, 2))]
    data = {"x_train": x, "y_train": x[:, 0] > 1, "x_test": new, "y_test": np.ones(500, bool)}
    assert hwnn.fit(data).accuracy > 0.95


def test_one_confident_mistake_on_a_weighted_row_does_not_decide_the_validation(rng):
    x = rng.normal(size=(400, 2))
    y = np.where(np.arange(400) < 3, 2, x[:, 0] > 0)
    dataset = replace(problem_of((x, y)), class_weights=np.array([1, 1, 40]))
    search = ModelSelection(dataset, "relu", rng)
    losses = search.losses(lambda inputs: np.tile(np.float32([20, 0, 0]), (len(inputs), 1)), np.arange(400))
    assert losses.mean() < 1 + np.log(3)


@pytest.mark.parametrize(
    ("names", "kept"),
    [("EU AS NA", 3), ("Ca K Na", 3), ("Yes No NA", 2), ("OK FAULT NA", 2), ("M F NA", 2), ("0 10 NA", 2)],
)
def test_na_is_a_class_only_among_codes_like_it(rng, csv, names, kept):
    kinds = np.arange(90) % 3
    data = csv(a=(kinds + rng.normal(0, 0.05, 90)).round(2), kind=np.array(names.split())[kinds])
    result = hwnn.fit(data, rule="grossberg")
    assert set(result.network.classes) == set(names.split()[:kept])
    found = hwnn.predict(result.network, data)
    assert (found.labelled, found.accuracy) == (30 * kept, 1)
