"""Training on signals, audio and images, and autoencoders."""

import json
import wave

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import hwnn
from hwnn import HwnnError, fit, predict
from hwnn.cli import main
from hwnn.data import digits, read
from hwnn.fpga.boards import core_for
from hwnn.train import trials
from hwnn.train.boards import BoardTarget
from hwnn.train.convolutional import SampleOptions, choose_kind, prepare_samples, selection
from hwnn.train.convolutional.convnet import ConvDesign, ConvNet
from hwnn.train.convolutional.filter_bank import FilterBank
from hwnn.train.mlp import losses
from hwnn.train.raw_numbers import Wires

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(trials, "_TRIAL_STEPS", (40, 40))
    monkeypatch.setattr(trials, "_FINAL_STEPS", (600, 600))
    monkeypatch.setattr(selection, "_FILTERS", (2, 6))


def vibration(rows=4000, run=200):
    """A 12-bit sensor whose frequency gives the class, beside a channel of small noise."""
    rng = np.random.default_rng(0)
    classes = np.arange(rows) // run % 2
    phase = np.cumsum(np.where(classes, 1.3, 0.4))
    sensor = 2048 + 600 * np.sin(phase) + rng.normal(0, 40, rows)
    return np.rint(np.column_stack([sensor, rng.normal(20, 3, rows)])).astype(int), classes


def tones(count, length):
    """Clips of 16-bit sound, of a low or a high tone at any loudness."""
    rng = np.random.default_rng(0)
    classes = np.arange(count) % 2
    steps = np.where(classes, 1.7, 0.4) * rng.uniform(0.9, 1.1, count)
    clips = np.sin(steps[:, None] * np.arange(length)) * rng.uniform(500, 20_000, (count, 1))
    return (clips + rng.normal(0, 100, clips.shape)).astype(np.int16), classes


def write_log(path, header, *columns):
    np.savetxt(path, np.column_stack(columns), "%s", ",", header=header, comments="")
    return path


def samples_of(data, window, hop, kind="signal"):
    options = SampleOptions(kind, window, hop)
    return prepare_samples(read(data), None, None, options, Wires(), np.random.default_rng(0))


@pytest.mark.parametrize(
    ("shape", "design"),
    [
        ((17, 2), ConvDesign((3, 2))),
        ((30, 1), ConvDesign((2, 3), "average")),
        ((15, 5), ConvDesign((2, 3), "max", (4,))),
        ((15, 14, 2), ConvDesign((2, 3, 2))),
        ((5, 2), ConvDesign((), None, (3,))),
    ],
)
def test_gradients_agree_with_finite_differences(shape, design):
    rng = np.random.default_rng(1)
    net = ConvNet(shape, design, 3)
    net.parameters[:] = rng.normal(0.05, 0.3, len(net.parameters))
    inputs = rng.standard_normal((4, *shape), np.float32)
    targets = rng.standard_normal((4, 3), np.float32)
    gradient = np.zeros_like(net.parameters)
    net.gradient(inputs, targets, net.views(gradient), classes=False)
    start = net.parameters.copy()
    slopes = []
    for step in np.eye(len(start)) * 1e-3:
        ends = []
        for sign in 1, -1:
            net.parameters[:] = start + sign * step
            ends.append(losses(net(inputs), targets, classes=False).mean())
        slopes.append((ends[0] - ends[1]) / 2e-3)
    assert np.linalg.norm(gradient - slopes) < 0.02 * np.linalg.norm(slopes)


@pytest.mark.parametrize("shape", [(2, 1), (13, 1), (15, 8), (201, 3), (28, 29, 1), (4, 40, 3)])
def test_every_input_lies_under_a_kernel(shape):
    for geometry in ConvDesign((2,) * 5).geometries(shape):
        assert geometry.covered(np.ones((*geometry.positions, geometry.channels), bool)).all()


@slow
def test_a_log_gives_a_core_that_takes_its_integers_one_sample_at_a_time(tmp_path, capsys):
    signal, classes = vibration()
    log = write_log(tmp_path / "log.csv", "time,x,temp,label", np.arange(4000), signal, classes)
    output = tmp_path / "net.json"
    assert main(["train", str(log), "--window", "32", "--hop", "8", "-o", str(output), "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    network = hwnn.load(output)
    assert network.layers[0] == hwnn.Window(32, 8)
    assert (network.inputs, network.input_format) == (2, "UQ12.0")
    assert not any(column.is_scaled for column in network.columns)
    assert facts["split"] == "time"
    answers = hwnn.evaluate(network, signal)[-facts["held_out_rows"] :, 0]
    assert facts["accuracy"] == np.mean(answers == classes[7::8][-len(answers) :]) > 0.85
    assert predict(network, log).accuracy > 0.85


def test_no_window_crosses_a_cut():
    signal, classes = vibration(run=2000)  # Each class gives its own last fifth.
    dataset = samples_of((signal, classes), 32, 8)
    training, validation = dataset.split(dataset.training, 0.25, np.random.default_rng(0))
    for first, second in (dataset.training, dataset.held_out), (training, validation):
        assert set(classes[second]) == {0, 1}
        assert np.abs(first[:, None] - second).min() >= 32
    assert dataset.training.min() == 31
    assert set(dataset.held_out % 8) == {7}


def test_no_window_spans_two_groups_and_no_group_is_on_both_sides():
    signal, classes = vibration(run=100)
    groups = np.arange(4000) // 400
    dataset = samples_of({"x": signal, "y": classes, "group": groups}, 32, 8)
    rows = np.concatenate([dataset.training, dataset.held_out])
    assert (groups[rows] == groups[rows - 31]).all()
    assert (
        len(set(groups[dataset.held_out]) - set(groups[dataset.training]))
        == len(set(groups[dataset.held_out]))
        == 2
    )


def test_copies_of_training_windows_and_clips_are_not_scored():
    signal, classes = vibration()
    signal[3600:] = signal[:400]
    assert samples_of((signal, classes), 32, 8).held_out.max() < 3600 + 31
    clips, labels = tones(60, 100)
    data = {"x_train": clips[:40], "y_train": labels[:40], "x_test": clips[30:], "y_test": labels[30:]}
    assert len(samples_of(data, None, None).held_out) == 20


def test_the_windows_of_a_clip_stay_on_one_side():
    dataset = samples_of(tones(60, 100), 40, 20)
    training, validation = dataset.split(dataset.training, 0.25, np.random.default_rng(0))
    sides = [set(dataset.origins[rows]) for rows in (training, validation, dataset.held_out)]
    assert sum(map(len, sides)) == len(set.union(*sides)) == 60


@slow
def test_values_come_in_their_own_units_from_formats_as_stated():
    signal, _ = vibration(2000)
    labels = np.column_stack([5000 + 3 * np.roll(signal[:, 0], 2), np.roll(signal[:, 1], 1) / 100])
    result = fit((signal, labels), window=8, hop=1, hidden=8, input_format="UQ13.0,Q7.2")
    assert result.network.input_format == ("UQ13.0", "Q7.2")
    assert not any(label.is_scaled for label in result.network.labels)
    hwnn.build_core(result.network, multipliers=4)
    rows = list(result.held_out)
    errors = np.sqrt(np.square(hwnn.evaluate(result.network, signal) - labels)[rows].mean(axis=0))
    assert errors == pytest.approx([score.rmse for score in result.per_label.values()])
    assert (errors < 0.2 * labels.std(axis=0)).all()


def test_a_rounded_counter_is_no_channel_and_a_gap_in_time_is_noted(tmp_path, caplog):
    signal, classes = vibration(1000)
    rows = np.arange(1000)
    times = 2 * rows + 500 * (rows >= 600)
    log = write_log(tmp_path / "log.csv", "time,serial,x,temp,label", times, rows // 3 * 3, signal, classes)
    with caplog.at_level("INFO"):
        samples = samples_of(log, 32, 8)
    assert [column.ignore for column in samples.columns] == [True, True, False, False]
    assert "2 channels: 'x', 'temp'" in caplog.text
    assert "1 gap(s), the first before line 602" in caplog.text


@slow
def test_images_fit_a_board_and_test_labels_change_nothing():
    x, y = digits()
    x = x.reshape(-1, 8, 8)
    data = {"x_train": x[:1400], "y_train": y[:1400], "x_test": x[1400:], "y_test": y[1400:]}
    options = {"input_kind": "image", "board": "icebreaker", "hidden": (8, 8), "scores": True}
    result = fit(data, **options)
    network = result.network
    assert (network.input_shape, network.input_format, network.columns) == ((8, 8, 1), "UQ5.0", None)
    assert network.outputs == 11
    assert result.accuracy == predict(network, data).accuracy > 0.85
    assert result.board.interval == core_for(network, "icebreaker").interval
    assert f"--multipliers {result.board.multipliers} to fold" in str(result)
    shuffled = fit(data | {"y_test": (y[1400:] + 1) % 10}, **options)
    assert shuffled.network == network
    assert not shuffled.passed


@slow
def test_a_budget_of_cells_is_kept_or_refused():
    data = vibration(2000)
    result = fit(data, window=32, max_cells=1500)
    core = hwnn.build_core(result.network, multipliers=result.multipliers, family="ice40")
    assert core.estimated_cells == result.cells <= 1500
    with pytest.raises(HwnnError, match=r"needs [\d,]+ logic cells, and may take 50"):
        fit(data, window=32, max_cells=50)


def test_a_tone_is_loudest_in_the_band_of_its_frequency():
    frequencies = np.linspace(0.02, 0.46, 40)
    clips = np.rint(2048 + 1000 * np.sin(2 * np.pi * frequencies[:, None] * np.arange(512) + 1))[..., None]
    bank = FilterBank.design(clips.reshape(-1, 1), 8000, None, 8000)
    frames = bank.features(clips.astype(int), hwnn.Format.parse("UQ12.0"), 0)[:, -1]
    bands = frames.argmax(axis=1)
    assert (np.diff(bands) >= 0).all()
    assert len(set(bands)) >= 14
    # The codes are sixteenths of a natural logarithm, so this is over 25 dB.
    assert (frames.max(axis=1) - frames.min(axis=1) > 48).all()


@slow
@pytest.mark.parametrize("options", [{}, {"window": 600, "hop": 120}])
def test_a_folder_of_sound_gets_a_filter_bank(tmp_path, options):
    for number, (clip, label) in enumerate(zip(*tones(40, 600), strict=True)):
        (tmp_path / f"tone{label}").mkdir(exist_ok=True)
        with wave.open(str(tmp_path / f"tone{label}" / f"{number}.wav"), "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes(clip.tobytes())
    result = fit(tmp_path, hidden=4, **options)
    network = result.network
    assert (network.input_format, network.audio.rate, network.hop) == ("Q16.0", 8000, options.get("hop", 1))
    assert result.accuracy == predict(network, tmp_path).accuracy == 1


@pytest.mark.parametrize("is_log", [False, True])
def test_training_sees_the_frames_that_the_listening_core_computes(is_log):
    clips, classes = tones(24, 700)
    data = (clips.reshape(-1, 1), classes.repeat(700)) if is_log else (clips, classes)
    dataset = samples_of(data, 500, 96, "audio")
    rows = dataset.held_out
    bank = hwnn.Network("bank", dataset.raw.length, "Q16.0", dataset.bank.layers)
    frames = hwnn.evaluate(bank, dataset.raw.codes(rows)[..., 0])
    assert (frames * 16 == dataset.features.codes(rows).reshape(len(rows), -1)).all()


@slow
def test_with_no_labels_the_core_gives_the_error_and_an_alarm():
    rng = np.random.default_rng(0)
    normal = np.rint(2048 + 600 * np.sin(0.4 * np.arange(3000)) + rng.normal(0, 20, 3000))[:, None]
    result = fit(normal, window=24, hop=4, hidden=4)
    assert result.task == "anomalies"
    assert result.reconstruction_error < result.baseline / 5
    faulty = normal + np.rint(150 * np.sin(2.0 * np.arange(3000)))[:, None]
    errors, alarms = np.vstack([hwnn.evaluate(result.network, each)[6:] for each in (normal, faulty)]).T
    assert (alarms == (errors > result.threshold)).all()
    assert alarms[:744].mean() < 0.03 < 0.97 < alarms[744:].mean()

    windows = sliding_window_view(normal[:, 0], 24)[4::4]
    reconstructed = hwnn.evaluate(result.network.part(range(3)), normal)[6:]
    assert errors[:744] == pytest.approx(np.abs(windows - reconstructed).mean(axis=1) / 512, rel=0.02)


@slow
def test_an_alarm_that_the_held_out_rows_raise_is_a_failure():
    rng = np.random.default_rng(0)
    times = np.arange(3000)
    signal = 2048 + 600 * np.sin(0.4 * times) + 150 * np.sin(2.0 * times) * (times > 2700)
    result = fit(np.rint(signal + rng.normal(0, 20, 3000))[:, None], window=24, hop=4, hidden=4)
    assert result.alarm_rate == pytest.approx(0.5, abs=0.1)
    assert not result.passed
    assert "too many of them raise the alarm" in str(result)


@slow
def test_a_table_with_no_label_gets_an_autoencoder_too():
    rng = np.random.default_rng(0)
    load = rng.uniform(1, 2, 500)
    table = np.column_stack([load * 1000, load / 100, 3 - load]) * rng.normal(1, 0.005, (500, 3))
    result = fit(table, label=False)
    assert list(predict(result.network, [[1500, 0.015, 1.5], [1200, 0.018, 1.5]]).values[:, 1]) == [0, 1]


@slow
def test_noise_is_a_failure_and_a_rare_class_is_weighted():
    rng = np.random.default_rng(0)
    noise = rng.integers(-100, 100, (600, 16))
    assert not fit((noise, rng.integers(2, size=600)), input_kind="signal", hidden=2).passed
    is_rare = np.arange(600) % 20 == 0
    noise[is_rare, 8:] += 300
    result = fit((noise, is_rare), input_kind="signal", hidden=4)
    assert "rare classes count for more" in str(result)
    assert result.per_class["1"].recall == 1


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "kind"),
    [
        ((28, 28), "u1", {}, "image"),
        ((32, 32, 3), "f4", {}, "image"),
        ((128, 3), "i2", {}, "signal"),
        ((784,), "u1", {}, "table"),
        ((8, 8), "u1", {}, "table"),
        ((28, 28), "u1", {"prefers_table": True}, "table"),
        ((28, 28), "u1", {"keeps_table": True}, "table"),
        ((8000,), "i2", {"prefers_table": True}, "audio"),
        ((8000,), "i2", {"keeps_table": True}, "table"),
    ],
)
def test_the_shape_shows_the_kind(shape, dtype, options, kind):
    table = read((np.zeros((2, *shape), dtype), [0, 1]))
    assert choose_kind(table, None, **{"keeps_table": False, "prefers_table": False} | options) == kind


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hop": 4}, "give --window too"),
        ({"window": 1}, "the window"),
        ({"window": 8, "hop": 0}, "the hop"),
        ({"window": 500}, "the log has only 400"),
        ({"window": 200}, "too few to hold out"),
        ({"input_kind": "video"}, "choose from table, signal, audio, image"),
        ({"input_kind": "image"}, r"takes \(height, width\)"),
        ({"input_kind": "image", "window": 8}, "takes a signal or audio"),
        ({"input_kind": "audio", "window": 64}, "too few for a filter bank"),
        ({"input_kind": "audio", "window": 256, "hop": 7}, "give a multiple of 32"),
        ({"window": 8, "rule": "delta"}, "do not work with this --rule"),
        ({"window": 8, "feedback": 2}, "do not work with this --feedback"),
        ({"window": 8, "input_format": "UQ8.0"}, "values lie outside UQ8.0"),
        ({"window": 8, "input_format": "Q16.0,Q16.0,Q16.0"}, "give one, or 2"),
        ({"window": 8, "task": "values", "scores": True}, "--scores"),
        ({"window": 8, "hidden": (4096, 4096)}, "too many to train"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(HwnnError, match=message):
        fit(vibration(400, 50), **options)


def test_times_and_text_are_no_channels(tmp_path):
    signal, classes = vibration(400, 50)
    columns = np.arange(400) ** 2, signal, ["on", "off"] * 200, classes
    dataset = samples_of(write_log(tmp_path / "log.csv", "ticks,x,temp,fan,label", *columns), 8, 4)
    assert [column.name for column in dataset.columns if not column.ignore] == ["x", "temp"]


def test_a_log_must_be_in_order(tmp_path):
    signal, classes = vibration(400, 50)
    log = write_log(tmp_path / "log.csv", "time,x,temp,label", np.arange(400)[::-1], signal, classes)
    with pytest.raises(HwnnError, match="line 3, column 'time': the time goes back"):
        fit(log, window=8)


@slow
def test_spram_makes_room_for_more_weights():
    weights = np.random.default_rng(0).integers(-128, 128, (16, 1200)) / 128
    network = hwnn.Network("wide", 1200, "UQ8.0", [hwnn.Dense(weights, "relu", None, "UQ8.0")])
    target = BoardTarget("icebreaker")
    assert target.fit(network, arch="folded") is None
    target.allow_spram()
    assert target.fit(network, arch="folded").resources.big_rams
