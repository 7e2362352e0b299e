"""Training spiking networks: the gradient, the match with the exact model, and each kind of data."""

import json

import numpy as np
import pytest

import hwnn
from hwnn import HwnnError
from hwnn.cli import main
from hwnn.data import read
from hwnn.model import Model, to_values
from hwnn.train import trials
from hwnn.train.convolutional import SampleOptions
from hwnn.train.convolutional.augmentation import shift_recordings
from hwnn.train.mlp import losses
from hwnn.train.raw_numbers import Wires
from hwnn.train.spiking import SpikingOptions, prepare_source, selection
from hwnn.train.spiking.encoding import encodings_for
from hwnn.train.spiking.lowering import spiking_layers
from hwnn.train.spiking.snn import NEURONS, SpikingNet


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(trials, "_TRIAL_STEPS", (20, 20))
    monkeypatch.setattr(trials, "_FINAL_STEPS", (150, 150))


def table(rows=200):
    x = np.random.default_rng(0).uniform(10, 20, (rows, 3))
    return x, x[:, 0] > x[:, 1]


def images(rows=120):
    """A bright bar across or down, in noise."""
    rng = np.random.default_rng(0)
    y = np.arange(rows) % 2
    x = rng.integers(0, 200, (rows, 16, 16)) * (rng.random((rows, 16, 16)) < 0.1)
    x[y == 0, 7:10] = 255
    x[y == 1, :, 7:10] = 255
    return x.astype(np.uint8), y


def signals(rows=120):
    """Slow and quick waves from an ADC, far from 0."""
    rng = np.random.default_rng(0)
    y = np.arange(rows) % 2
    phases = np.arange(32) * (0.2 + y[:, None]) + rng.uniform(0, 7, (rows, 1))
    return np.rint(2048 + 300 * np.sin(phases))[..., None], y


def recordings(rows=120):
    """Two inputs spike a few steps apart, and only their order gives the class."""
    rng = np.random.default_rng(0)
    y = np.arange(rows) % 2
    x = (rng.random((rows, 10, 6)) < 0.1).astype(np.uint8)
    x[..., :2] = 0
    first = rng.integers(0, 3, rows)
    x[np.arange(rows), first, y] = 1
    x[np.arange(rows), first + 6, 1 - y] = 1
    return x, y


class SmoothNet(SpikingNet):
    """Its spike is the integral of the surrogate slope, so its true gradient is the surrogate one."""

    def fire(self, potentials, spikes):
        spikes[:] = 0.5 + (potentials - 1) / (1 + 2 * abs(potentials - 1))


@pytest.mark.parametrize("classes", [True, False])
@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("neuron", NEURONS)
def test_the_gradient_equals_finite_differences(neuron, recurrent, classes):
    rng = np.random.default_rng(0)
    penalty = 0.3
    net = SmoothNet(
        (3, 4, 3, 2), rng.random(3), NEURONS[neuron], 5, recurrent=recurrent, spike_penalty=penalty
    )
    net.parameters = rng.normal(0.05, 0.2, len(net.parameters))
    net.weights, net.biases = map(list, zip(*net.views(net.parameters), strict=True))
    inputs = rng.random((5, 6, 3))
    targets = np.eye(2)[rng.integers(2, size=6)] if classes else rng.normal(0, 0.2, (6, 2))
    gradient = np.zeros_like(net.parameters)
    net.gradient(inputs, targets, net.views(gradient), classes=classes)

    def loss_at(parameters):
        net.parameters[:] = parameters
        outputs, activities = net.run(inputs)
        rates = sum(activity.spikes.mean() for activity in activities)
        return losses(outputs, targets, classes=classes).mean() + penalty * rates

    start = net.parameters.copy()
    expected = np.array([loss_at(start + step) - loss_at(start - step) for step in 1e-6 * np.eye(len(start))])
    expected /= 2e-6
    if recurrent:
        expected /= max(np.linalg.norm(expected), 1)
    assert np.count_nonzero(abs(expected) > 1e-5) > 0.9 * len(expected)
    np.testing.assert_allclose(gradient, expected, atol=1e-7)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (table, {"neuron": "lif"}),
        (table, {"neuron": "cuba", "encoder": "rate", "steps": 7, "recurrent": True}),
        (images, {"neuron": "if", "encoder": "latency"}),
        (signals, {"neuron": "cuba", "recurrent": True}),
        (signals, {"neuron": "lif", "encoder": "direct"}),
        (recordings, {"neuron": "lif", "recurrent": True}),
    ],
)
def test_the_quantised_forward_pass_equals_the_exact_model(data, options):
    rng = np.random.default_rng(0)
    options = SpikingOptions(**options)
    source = prepare_source(
        read(data(30)), None, "values", SampleOptions(None, None, None), options, Wires(), rng
    )
    frames = source.frames(np.arange(30))
    (encoding,) = encodings_for(source, options, frames)
    inputs = encoding(frames)
    sizes = encoding.size, 9, 7, 1
    neuron = NEURONS[options.neuron]
    net = SpikingNet(sizes, inputs.mean(axis=(0, 1)), neuron, encoding.steps, recurrent=options.recurrent)
    net.randomise(rng, gain=3)
    net.quantise(6)
    network = source.network("net", spiking_layers(net, encoding, classes=False))
    outputs = to_values(Model(network)(frames.reshape(30, -1)), network.output_formats)
    assert len(np.unique(outputs)) > 5
    np.testing.assert_array_equal(outputs, net(inputs))


@pytest.mark.parametrize("recurrent", [False, True])
def test_neurons_that_cannot_affect_the_outputs_are_removed(recurrent):
    rng = np.random.default_rng(0)
    options = SpikingOptions("lif")
    source = prepare_source(
        read(table(30)), None, "values", SampleOptions(None, None, None), options, Wires(), rng
    )
    frames = source.frames(np.arange(30))
    (encoding,) = encodings_for(source, options, frames)
    net = SpikingNet((3, 6, 3, 1), np.zeros(3), NEURONS["lif"], encoding.steps, recurrent=recurrent)
    net.parameters[:] = rng.uniform(0.1, 0.3, len(net.parameters))
    first, second, last = net.weights
    first[:, :2] = 0
    net.biases[0][:2] = 1 / 8, 1 / 4  # Only the second is enough to fire.
    last[0] = 0
    second[6:7] = 0
    second[2, 1:] = 0  # It reaches only the neuron that reaches nothing.
    first[5:6] = 0
    second[3] = 0  # It reaches an output only through recurrent weights.
    net.quantise(6)
    network = source.network("net", spiking_layers(net, encoding, classes=False))
    sizes = [len(layer.weights) for layer in network.layers if isinstance(layer, hwnn.Dense)]
    assert sizes == [4 if recurrent else 3, 2, 1]
    outputs = to_values(Model(network)(frames.reshape(30, -1)), network.output_formats)
    assert len(np.unique(outputs)) > 1
    np.testing.assert_array_equal(outputs, net(encoding(frames)))


@pytest.mark.parametrize(
    ("data", "options", "kinds"),
    [
        (table, {"neuron": "if", "hidden": 8}, "repeat dense lif dense lif readout winner"),
        (images, {"neuron": "lif", "encoder": "rate", "hidden": 8}, "rateencoder dense lif"),
        pytest.param(signals, {"neuron": "lif"}, "dense deltaencoder feedback", marks=pytest.mark.slow),
        (recordings, {"neuron": "cuba", "recurrent": True, "hidden": 8}, "feedback dense lif"),
    ],
)
def test_each_kind_of_data_is_learned_and_scored_as_predict_does(data, options, kinds):
    x, y = data()
    result = hwnn.fit((x, y), **options)
    rows = list(result.held_out)
    assert result.accuracy > 0.9
    assert hwnn.predict(result.network, (x[rows], y[rows])).accuracy == result.accuracy
    assert " ".join(layer.kind for layer in result.network.layers).startswith(kinds)


@pytest.mark.slow
def test_values_come_in_their_own_units_from_raw_numbers():
    x = np.rint(table()[0] * 10)
    y = 1000 + 3 * x[:, 0] - x[:, 1]
    result = hwnn.fit((x, y), neuron="lif", hidden=12, input_format="UQ8.0")
    assert result.rmse < result.baseline / 4
    assert np.abs(hwnn.evaluate(result.network, x)[:, 0] - y).mean() < result.baseline / 4


def test_a_signal_gives_values_in_their_own_units():
    x, is_fast = signals()
    result = hwnn.fit((x, 100.5 + 8 * is_fast), neuron="lif", task="values", hidden=6)
    answers = hwnn.evaluate(result.network, x.reshape(-1, 1))[:, 0]
    assert np.abs(answers - (100.5 + 8 * is_fast)).mean() < 1


def test_a_log_is_answered_once_per_window():
    is_fast = np.arange(1600) // 160 % 2
    sensor = np.rint(2048 + 600 * np.sin(np.cumsum(0.2 + is_fast)))
    result = hwnn.fit((sensor[:, None], is_fast), neuron="lif", window=8, hidden=8, scores=True)
    answers = hwnn.evaluate(result.network, sensor)
    assert result.split == "time"
    assert answers.shape == (200, 3)
    assert (answers[:, 0] == is_fast[7::8]).mean() > 0.9


@pytest.mark.slow
def test_a_board_limits_the_mean_time_and_gets_an_event_core(monkeypatch):
    monkeypatch.setattr(selection, "_ROWS_PER_NEURON", 0.1)
    monkeypatch.setattr(selection, "_NEURONS", (128, 256))
    monkeypatch.setattr(selection, "_SMALL_LAYER", 128)
    monkeypatch.setattr(trials.DesignTrainer, "choose", lambda *_, **__: (0, 0))
    results = []
    for limit in 1000, 100_000:
        monkeypatch.setattr(selection, "_CYCLES_PER_VECTOR", limit)
        results.append(hwnn.fit(images(), neuron="lif", encoder="rate", board="icebreaker"))
    quick, slow = results
    assert quick.board.arch == "event"
    # These are what is left of 128 and 256 neurons, without the dead ones.
    smaller, larger = (each.network.tensors[2].size for each in results)
    assert 96 < smaller <= 128 and 192 < larger <= 256
    assert quick.board.mean_cycles < slow.board.mean_cycles < slow.board.interval
    assert f"({quick.board.mean_cycles:,} cycles)" in str(quick)


def test_a_network_that_the_board_cannot_hold_is_refused():
    with pytest.raises(HwnnError, match="give a smaller --hidden"):
        hwnn.fit(images(), neuron="lif", encoder="rate", hidden=200, board="icestick")


def test_a_larger_penalty_gives_fewer_spikes():
    free, penalised = (hwnn.fit(table(), neuron="lif", hidden=8, spike_penalty=each) for each in (0, 300))
    assert penalised.spikes < free.spikes / 2


@pytest.mark.slow
def test_the_command_learns_events(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(trials, "_FINAL_STEPS", (800, 800))
    x, y = recordings()
    sample, step, address = np.nonzero(x)
    events = np.rec.fromarrays([sample, 1000 * step + 7, address], names="sample,t,x")
    np.savez(tmp_path / "events.npz", events=events[::-1], y=y)
    words = f"train {tmp_path}/events.npz --neuron lif --bin 1000 --hidden 16 -o {tmp_path}/net.json --json"
    assert main(words.split()) == 0
    facts = json.loads(capsys.readouterr().out)
    network = hwnn.load(tmp_path / "net.json")
    assert (network.bin, network.hop, network.input_format) == (1000, 10, "UQ1.0")
    assert facts["accuracy"] > 0.9
    assert 0 < facts["spikes"] < facts["synaptic_operations"]


def test_copies_of_a_recording_stay_on_one_side():
    x, y = recordings(60)
    dataset = spike_source((np.concatenate([x, x]), np.tile(y, 2))).dataset
    assert len(dataset.held_out)
    assert not set(dataset.held_out % 60) & set(dataset.training % 60)


def spike_source(data):
    options = SampleOptions("spikes", None, None), SpikingOptions("lif"), Wires()
    return prepare_source(read(data), None, None, *options, np.random.default_rng(0))


def test_test_recordings_do_not_choose_the_input_format():
    x, y = recordings(20)
    source = spike_source({"x_train": x, "y_train": y, "x_test": 9 * x, "y_test": y})
    assert str(source.vector.formats[0]) == "UQ1.0"


@pytest.mark.parametrize(("shape", "is_shifted"), [((16, 16, 2), True), ((1, 100, 2), False)])
def test_only_images_are_shifted(shape, is_shifted):
    x = np.random.default_rng(0).random((8, 2, *shape)) < 0.1
    assert spike_source((x, np.arange(8) % 2)).can_distort == is_shifted


def test_a_stated_kind_keeps_columns_from_being_events(tmp_path):
    rows = "".join(f"{row % 7},{row % 5 - 2},{row % 2},{row % 2}\n" for row in range(40))
    (tmp_path / "log.csv").write_text(f"t,x,p,label\n{rows}")
    result = hwnn.fit(tmp_path / "log.csv", neuron="lif", input_kind="table", hidden=4)
    assert hwnn.predict(result.network, tmp_path / "log.csv").accuracy == 1


def test_a_shift_moves_all_steps_of_a_recording_alike():
    spikes = np.zeros((20, 3, 40, 40, 2), np.uint8)
    spikes[:, :, 20, 20, 1] = 1
    places = np.argwhere(shift_recordings(spikes, np.random.default_rng(0))).reshape(20, 3, 5)[..., 2:]
    assert (places == places[:, :1]).all()
    assert len(np.unique(places[:, 0], axis=0)) > 5


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (table, {"neuron": "izhikevich"}, "choose from lif, cuba, if"),
        (table, {"neuron": None, "steps": 4}, "--steps is for spiking networks"),
        (table, {"neuron": None, "input_kind": "spikes"}, "give --neuron"),
        (table, {"steps": 0}, "steps is 0"),
        (table, {"spike_penalty": -1}, "give 0 to"),
        (table, {"bin": 5}, "--bin is for events"),
        (table, {"hidden": 0}, "this --hidden"),
        (table, {"hidden": 2000, "recurrent": True}, "too many to train"),
        (table, {"max_cells": 500}, "this --max-cells"),
        (table, {"rule": "delta"}, "this --rule"),
        (table, {"label": False}, "this --no-label"),
        (table, {"encoder": "delta"}, "does not suit tables"),
        (signals, {"steps": 5}, "leave out --steps"),
        (signals, {"window": 16, "hop": 8}, "leave out --hop"),
        (signals, {"input_kind": "audio"}, "takes no audio"),
        (recordings, {"encoder": "rate"}, "need no --encoder"),
        (recordings, {"input_format": "scaled"}, "one --input-format"),
        (lambda: recordings()[0], {}, "needs a label"),
    ],
)
def test_options_that_cannot_work_are_refused(data, options, message):
    with pytest.raises(HwnnError, match=message):
        hwnn.fit(data(), **{"neuron": "lif", **options})
