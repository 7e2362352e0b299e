"""Importing NIR: its semantics against values worked out here, and the conversion against the reference."""

import json
import re
import sys

import h5py
import nir
import numpy as np
import pytest

import hwnn
from hwnn import HwnnError
from hwnn.cli import main
from tests.convert.nir.graphs import (
    DT,
    chain,
    graph,
    lif,
    output,
    port,
    random_convolutional,
    random_topology,
)

ONE = np.ones(1)


def run(source, inputs, **options):
    """The outputs of a wide import, with a row per step."""
    result = hwnn.import_model(source, dt=DT, bits=24, **options)
    return hwnn.evaluate(result.network, np.reshape(inputs, (len(inputs), -1)))


def gain(value):
    return nir.Linear(np.array([[value]]))


def kinds(network):
    return " ".join(layer.kind for layer in network.layers)


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (nir.I(500 * ONE), [0.5, 1, 1, 1.5]),
        (nir.IF(500 * ONE, ONE, -ONE), [0, 0, 0, 1]),
        (nir.IF(ONE, 1.5 * ONE), [0, 1, 0, 0]),
        (nir.LI(2 * DT * ONE, 4 * ONE, ONE), [2.5, 3.75, 2.375, 3.6875]),
        (nir.LIF(2 * DT * ONE, 4 * ONE, ONE, 2.5 * ONE, 2 * ONE), [0, 1, 0, 1]),
        (nir.LIF(np.inf * ONE, np.inf * ONE, 0 * ONE, 2.5 * ONE), [0, 0, 0, 1]),
        (nir.CubaLI(2 * DT * ONE, 4 * DT * ONE, 4 * ONE, 0 * ONE, 2), [1, 2.25, 2.4375, 3.203125]),
        (nir.CubaLIF(2 * DT * ONE, 4 * DT * ONE, 4 * ONE, 0 * ONE, 2 * ONE, w_in=2), [0, 1, 0, 0]),
        (nir.Threshold(0 * ONE), [1, 1, 0, 1]),
        (nir.Delay(2 * DT * ONE), [0, 0, 1, 1]),
        (nir.Scale(-3 * ONE), [-3, -3, 0, -3]),
        (nir.Affine(np.array([[2]]), -ONE), [1, 1, -1, 1]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_primitive_gives_its_worked_values(node, expected):
    assert run(chain(1, node), [1, 1, 0, 1]).ravel().tolist() == expected


def test_subtraction_keeps_the_excess():
    source = chain(1, gain(0.75), nir.IF(ONE, ONE))
    assert run(source, [1] * 6).ravel().tolist() == [0, 1, 0, 1, 0, 1]
    assert run(source, [1] * 6, reset="subtract").ravel().tolist() == [0, 1, 1, 0, 1, 1]


def like_snntorch(kind):
    """Three neurons with beta = 0.75, as snnTorch writes its class `kind`, and their recurrent weights."""
    ones = np.ones(3)
    cell = nir.LIF(4e-4 * ones, 4 * ones, 0 * ones, ones)
    if "Synaptic" in kind:
        cell = nir.CubaLIF(2e-4 * ones, 4e-4 * ones, 4 * ones, 0 * ones, ones, w_in=2)
    if not kind.startswith("R"):
        return chain(3, cell), np.zeros((3, 3))
    weights = np.roll(np.eye(3), 1, axis=0) * 0.375
    nodes = {"input": port(3), "lif": cell, "w_rec": nir.Linear(weights), "output": output()}
    return chain(3, graph("input>lif>output lif>w_rec>lif", **nodes)), weights


@pytest.mark.parametrize("reset", ["zero", "subtract"])
@pytest.mark.parametrize("kind", ["Leaky", "Synaptic", "RLeaky", "RSynaptic"])
def test_a_delayed_reset_follows_the_rule_of_each_snntorch_class(kind, reset):
    source, weights = like_snntorch(kind)
    inputs = np.random.default_rng(0).integers(-2, 12, (60, 3)) / 8
    current = potential = spikes = np.zeros(3)
    expected = []
    for vector in inputs:
        current = (0.5 * current if "Synaptic" in kind else 0) + vector + weights @ spikes
        potential = 0.75 * potential + current
        if reset == "subtract":
            potential = potential - spikes
        else:
            potential = np.where(spikes, current if kind == "Leaky" else 0, potential)
        spikes = potential > 1
        expected.append(spikes)
    result = hwnn.import_model(source, inputs, dt=1e-4, reset=reset, reset_delay=True, bits=24)
    assert np.array_equal(hwnn.evaluate(result.network, inputs), expected)
    assert result.loss == 0 and not result.warnings


def test_a_guess_at_the_reset_of_snntorch_heads_the_report(tmp_path, capsys):
    nir.write(tmp_path / "g.nir", like_snntorch("Synaptic")[0])

    def report(options=""):
        command = f"import {tmp_path}/g.nir --dt 1e-4 --bits 8 --force -o {tmp_path}/net.json {options}"
        assert main(command.split()) == 0
        return "".join(capsys.readouterr())

    assert re.match("Warning: .*does not say how .* --reset subtract --reset-delay", report())
    assert "need --reset subtract --reset-delay" in report("--reset subtract")
    exact = report("--reset subtract --reset-delay")
    assert "Agreement with the NIR graph" in exact and "snnTorch" not in exact
    hwnn.export_nir(hwnn.load(tmp_path / "net.json"), tmp_path / "g.nir", force=True)
    assert "snnTorch" not in report()


def test_a_cycle_takes_a_step_besides_its_delay_and_carries_its_bias_from_the_start():
    nodes = {"input": port(1), "output": output(), "cell": nir.LI(DT * ONE, ONE, 0 * ONE)}
    loop = nir.Affine(np.array([[0.5]]), 8 * ONE)
    plain = graph("cell>loop>cell cell>output input>cell", loop=loop, **nodes)
    assert run(plain, [1, 0, 0]).ravel().tolist() == [9, 12.5, 14.25]
    delayed = graph("input>cell>output cell>loop>wait>cell", loop=loop, wait=nir.Delay(DT * ONE), **nodes)
    assert run(delayed, [1, 0, 0, 0, 0]).ravel().tolist() == [1, 0, 8.5, 8, 12.25]


def test_neurons_that_no_input_reaches_fire_by_their_bias():
    clock = nir.LIF(2 * DT * ONE, ONE, 2 * ONE, 1.25 * ONE)
    source = graph("input>output clock>output", input=port(1), clock=clock, output=output())
    assert run(source, [1, 0, 0, 1]).ravel().tolist() == [1, 1, 0, 2]


def test_convolutions_and_pools_keep_their_weights_and_take_channels_last():
    rng = np.random.default_rng(0)
    kernel = rng.integers(-4, 5, (3, 2, 2, 3)) / 4
    matrix = rng.integers(-4, 5, (4, 12)) / 4
    two = np.array([2, 2])
    convolution = nir.Conv2d((5, 6), kernel, 1, 0, 1, 1, np.arange(3.0))
    nodes = convolution, nir.Threshold(ONE), nir.SumPool2d(two, two, 0 * two), nir.Flatten(None, 0)
    source = chain((2, 5, 6), *nodes, nir.Linear(matrix))
    frames = rng.integers(0, 2, (6, 2, 5, 6))
    windows = np.lib.stride_tricks.sliding_window_view(frames, (2, 3), axis=(2, 3))
    spikes = np.einsum("tcyxij,fcij->tfyx", windows, kernel) + np.arange(3)[:, None, None] > 1
    pooled = spikes.reshape(6, 3, 2, 2, 2, 2).sum(axis=(3, 5))
    assert np.array_equal(run(source, np.moveaxis(frames, 1, -1)), pooled.reshape(6, -1) @ matrix.T)
    assert kinds(hwnn.import_model(source, dt=DT).network) == "conv lif averagepool dense"


@pytest.mark.parametrize("make", [random_topology, random_convolutional])
@pytest.mark.parametrize("first", [0, pytest.param(48, marks=pytest.mark.slow)])
def test_a_wide_import_equals_the_reference(make, first):
    for seed in range(first, first + (30 if first else 10)):
        reset = "zero" if seed % 3 else "subtract"
        result = hwnn.import_model(make(seed), dt=DT, bits=28, reset=reset, reset_delay=seed % 2 == 1)
        assert result.loss < 1e-4, seed


def test_nesting_and_the_order_of_edges_change_nothing(tmp_path):
    flat = random_topology(7)
    expected = hwnn.import_model(flat, dt=DT).network
    flat.edges.reverse()
    nir.write(tmp_path / "nested.nir", chain(4, chain(4, flat)))
    assert hwnn.import_model(tmp_path / "nested.nir", dt=DT).network == expected


def test_a_head_gives_a_hidden_node_and_several_outputs_are_joined():
    nodes = {"input": port(1), "wait": nir.Delay(DT * ONE), "cell": nir.IF(ONE, 1.5 * ONE)}
    source = graph("input>cell>wait>b input>a", a=output(), b=output(), **nodes)
    assert run(source, [1, 1, 0]).tolist() == [[1, 0], [1, 0], [0, 1]]
    assert run(source, [1, 1, 0], head="cell").tolist() == [[0], [1], [0]]


def test_formats_widen_until_the_loss_is_met():
    rng = np.random.default_rng(0)
    source = chain(8, nir.Linear(rng.normal(0.1, 0.5, (20, 8))), lif(20, 7))
    loose, tight = (hwnn.import_model(source, dt=DT, max_loss=limit) for limit in ("20%", 0))
    assert loose.passed and tight.passed and loose.spikes.differ > 0 == tight.spikes.differ
    assert loose.network.layers[0].weight_q.width < tight.network.layers[0].weight_q.width
    assert not hwnn.import_model(source, dt=DT, bits=3, max_loss=0).passed


def sided_events(rng, count):
    """Recordings on a sensor of 2 rows and 3 columns. A recording's class is its more common polarity."""
    labels = np.arange(count) % 2
    sample = np.arange(count).repeat(30)
    p = labels[sample] ^ (rng.random(len(sample)) < 0.1)
    columns = sample, *(rng.integers(0, high, len(sample)) for high in (100, 3, 2)), p
    return np.rec.fromarrays(columns, names="sample,t,x,y,p"), labels


@pytest.mark.parametrize("shape", [(2, 2, 3), (12,)])
def test_a_classifier_is_chosen_on_training_events_and_scored_on_the_test(shape, tmp_path, capsys):
    rng = np.random.default_rng(0)
    arrays = dict(zip(("events_train", "y_train"), sided_events(rng, 110), strict=True))
    arrays |= zip(("events_test", "y_test"), sided_events(rng, 20), strict=True)
    np.savez(tmp_path / "events.npz", **arrays)
    weights = np.eye(2).repeat(6, axis=1) * 0.43
    nir.write(
        tmp_path / "g.nir", chain(shape, nir.Flatten(np.array(shape), 0), nir.Linear(weights), lif(2, 9))
    )
    command = f"import {tmp_path}/g.nir --dt 1e-3 --bin 10 --data {tmp_path}/events.npz --json -o"
    assert main([*command.split(), str(tmp_path / "net.json")]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["rows"], facts["accuracy"], facts["scored_rows"]) == (110, 1, "20 test recordings")
    network = hwnn.load(tmp_path / "net.json")
    assert (network.dt, network.bin, network.hop, network.input_shape) == (DT, 10, 10, (2, 3, 2))
    assert hwnn.predict(network, tmp_path / "events.npz").accuracy == 1


def test_labelled_rows_are_held_for_the_steps():
    rows = np.random.default_rng(0).integers(0, 100, (120, 2))
    labels = np.arange(120) % 2
    rows[np.arange(120), labels] += 155
    source = chain(2, nir.Linear(np.eye(2)), lif(2))
    result = hwnn.import_model(source, (rows, labels), dt=DT, steps=10, input_scale="1/255")
    assert result.accuracy == hwnn.predict(result.network, (rows, labels)).accuracy == 1
    with pytest.raises(HwnnError, match="give --steps"):
        hwnn.import_model(source, (rows, labels), dt=DT)


SIDES = chain(2, nir.Linear(2 * np.eye(2)), lif(2))


def test_recordings_with_no_label_are_not_scored():
    x = np.eye(2)[[0, 1, 0, 1], None].repeat(3, axis=1)
    assert hwnn.import_model(SIDES, (x, [0, 1, np.nan, np.nan]), dt=DT).accuracy == 1


def test_the_classes_of_a_feature_map_keep_their_order():
    convolution = nir.Conv2d(None, 2 * np.eye(2)[..., None, None], 1, 0, 1, 1, np.zeros(2))
    frames = np.moveaxis(np.eye(4).reshape(4, 1, 2, 1, 2), 2, -1).repeat(3, axis=1)
    result = hwnn.import_model(chain((2, 1, 2), convolution, lif((2, 1, 2))), (frames, range(4)), dt=DT)
    assert hwnn.predict(result.network, frames).classes == list("0123")


def test_the_input_format_holds_all_training_rows_and_no_test_row(monkeypatch):
    monkeypatch.setattr("hwnn.convert.nir.importing.MAX_SPIKING_STEPS", 2)
    data = {"x_train": [[1], [0], [5]], "y_train": [0, 0, 0], "x_test": [[100]], "y_test": [0]}
    assert hwnn.import_model(chain(1, gain(1)), data, dt=DT, task="values").network.input_format == "UQ3.0"


def test_events_on_a_clock_start_as_they_do_for_predict():
    events = np.rec.fromarrays([[0, 1], [100, 200], [0, 1]], names="sample,t,x")
    assert hwnn.import_model(SIDES, (events, [0, 1]), dt=DT, bin=1, steps=5).accuracy == 1


def test_counts_that_are_clamped_to_one_bit_are_noted():
    sample = np.arange(100).repeat(2)
    events = np.rec.fromarrays([sample, 0 * sample, sample % 2], names="sample,t,x")
    result = hwnn.import_model(SIDES, (events, np.arange(100) % 2), dt=DT, bin=1)
    assert result.network.input_format == "UQ1.0"
    assert "over 1 event(s) at one input in a step is clamped" in " ".join(result.notes)


# Each neuron fires with one input, of frames that have 2 polarities, 3 rows and 4 columns.
FLAT = chain(24, nir.Linear(2 * np.eye(24)), lif(24))


def corner_event(x, y):
    return {"sample": [0, 0], "t": [0, 0], "x": [x, 0], "y": [y, 0], "p": [1, 0]}


@pytest.mark.parametrize(("x", "y", "size"), [(3, 2, None), (3, 2, "4,3,2"), (1, 1, (4, 3, 2))])
def test_events_reach_a_flat_input_in_the_order_of_frames(x, y, size):
    result = hwnn.import_model(FLAT, corner_event(x, y), dt=DT, bin=1, sensor_size=size)
    assert np.flatnonzero(hwnn.predict(result.network, corner_event(2, 1)).codes).tolist() == [0, 12 + 4 + 2]
    assert "over 1 event(s) at one input in a step is clamped" in " ".join(result.notes)


@pytest.mark.parametrize(
    ("events", "shape"),
    [(corner_event(5, 1), (2, 7, 2)), ({"t": [0, 0], "x": [0, 3], "p": [0, 1]}, (1, 14, 2))],
)
def test_the_size_of_a_flat_input_decides_the_sensor(events, shape):
    source = chain(28, nir.Linear(np.eye(28)))
    assert hwnn.import_model(source, events, dt=DT, bin=1).network.input_shape == shape


def test_data_in_an_order_that_a_network_cannot_tell_is_refused_or_noted(caplog):
    frames = np.eye(24)[None]
    flat = hwnn.import_model(FLAT, frames, dt=DT).network
    for events in corner_event(3, 2), corner_event(3, 0):
        with pytest.raises(HwnnError, match="import it again with these events"):
            hwnn.predict(flat, events, bin=1)
    shaped = hwnn.import_model(FLAT, corner_event(3, 2), dt=DT, bin=1).network
    for command in hwnn.predict, hwnn.evaluate:
        with pytest.raises(HwnnError, match=re.escape("np.moveaxis(x.reshape(len(x), -1, 2, 3, 4), 2, -1)")):
            command(shaped, frames)
    assert np.array_equal(hwnn.evaluate(shaped, np.moveaxis(frames.reshape(1, -1, 2, 3, 4), 2, -1)), frames)
    with caplog.at_level("INFO"):
        hwnn.predict(shaped, frames[0])
    assert "Each row is read as [3, 4, 2]" in caplog.text


def test_many_outputs_are_checked_on_fewer_recordings(monkeypatch):
    monkeypatch.setattr("hwnn.convert.nir.importing._MAX_OUTPUT_VALUES", 5 * 3 * 2)
    assert hwnn.import_model(SIDES, np.ones((9, 3, 2)), dt=DT).rows == 5


def test_a_wrong_time_step_is_warned_of():
    source = chain(1, gain(0.01), nir.LIF(1e-3 * ONE, 10 * ONE, 0 * ONE, ONE))
    warnings = " ".join(hwnn.import_model(source, dt=5e-4).warnings)
    assert "--dt 1e-4" in warnings and "0 throughout" in warnings


SKIP = graph("input>a>b>output input>b", input=port(1), a=lif(1), b=lif(1), output=output())


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (chain(1, lif(1)), {"dt": None}, "give the seconds in a time step with --dt"),
        (chain(1, lif(1)), {"dt": -1}, "--dt is -1"),
        (chain(1, lif(1)), {"dt": 1}, "node 'n0': its tau is 0.004.*shorter --dt"),
        (chain(1, lif(1)), {"reset": "soft"}, "--reset"),
        (chain(1, lif(1)), {"max_cells": 100}, "--max-cells is not for a NIR graph"),
        (chain(1, lif(1)), {"head": "n9"}, "names no node; give one of input, n0"),
        (chain(2, lif(2)), {"task": "classes"}, "--steps, or --data"),
        (chain(2, lif(2)), {"data": np.zeros((9, 5))}, "takes 2 input"),
        (chain(2, lif(2)), {"data": (np.zeros((2, 5, 2)), [0, 1])}, "0 throughout this data"),
        (chain(1, lif(1)), {"data": np.full((3, 1), 1e30)}, "scale them down"),
        (chain(2, lif(2)), {"data": {"t": [0], "x": [0], "y": [2]}, "bin": 1}, r"span \[3, 1, 1\]"),
        (FLAT, {"data": corner_event(2, 2), "bin": 1}, "--sensor-size, such as 4,3,2 or 3,4,2"),
        (FLAT, {"sensor_size": "4,3"}, "give columns, rows and polarities"),
        (FLAT, {"sensor_size": "4,3,1"}, "12 addresses, but the graph has 24"),
        (chain((2, 3, 4), lif((2, 3, 4))), {"sensor_size": "4,3,2"}, "one flat input"),
        (chain((2, 3, 4), lif((2, 3, 4))), {"data": np.ones((2, 5, 24))}, "its order is unknown"),
        (chain(1, *[lif(1)] * 101), {}, "more than 100 layers"),
        (chain(2, lif(3)), {}, r"node 'n0': its tau has the shape \[3\]"),
        (chain(2, gain(1)), {}, "node 'n0': its weight has the shape"),
        (chain(1, gain(np.nan)), {}, "node 'n0': its weight holds a number"),
        (chain(1, nir.Delay(5 * ONE)), {}, "node 'n0': it delays by 5000"),
        (chain(3000, lif(3000)), {}, "node 'n0': as one matrix"),
        (graph("input>a>a a>output", input=port(1), a=gain(1), output=output()), {}, "cycle with no neurons"),
        (graph("input>lost>output", input=port(1), output=output()), {}, "an edge names 'lost'"),
        (SKIP, {"input_format": "UQ4.0"}, "node 'input': its values must pass the spiking node 'a'"),
        (lif(1), {}, "one node, not a graph"),
        ([np.eye(2), np.zeros(2)], {}, "--dt is only for a NIR graph"),
    ],
)
def test_a_mistake_gets_its_place_and_remedy(source, options, message):
    with pytest.raises(HwnnError, match=message):
        hwnn.import_model(source, **{"dt": DT, **options})


def replaced(file, value, **options):
    del file["node/nodes/n0/tau"]
    if options:
        file.create_dataset("node/nodes/n0/tau", value, float, **options)
    else:
        file["node/nodes/n0/tau"] = value


def retyped(file):
    file["node/nodes/n0/type"][()] = "Izhikevich"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: replaced(file, h5py.ExternalLink("other.h5", "/tau")), "HDF5 link"),
        (lambda file: replaced(file, h5py.SoftLink("/node/nodes/n0/r")), "HDF5 link"),
        (lambda file: replaced(file, (1,), external="other.bin"), "stored in another file"),
        (lambda file: replaced(file, (2**40,), chunks=(8,)), "more than 256 MiB"),
        (lambda file: replaced(file, file["node"]), "nested more than 16"),
        (lambda file: replaced(file, "slow"), "its tau is missing, or is not numbers"),
        (lambda file: file.move("node", "other"), "holds no NIR graph"),
        (retyped, "node 'n0': hwnn does not know the type 'Izhikevich'"),
    ],
)
def test_a_bad_file_is_refused(change, message, tmp_path):
    nir.write(tmp_path / "g.nir", chain(1, lif(1)))
    with h5py.File(tmp_path / "g.nir", "r+") as file:
        change(file)
    with pytest.raises(HwnnError, match=message):
        hwnn.import_model(tmp_path / "g.nir", dt=DT)


def test_a_file_that_is_cut_short_or_lacks_its_package_is_refused(tmp_path, monkeypatch):
    path = tmp_path / "g.nir"
    nir.write(path, chain(1, lif(1)))
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(HwnnError, match="not a NIR file, or it is damaged"):
        hwnn.import_model(path, dt=DT)
    monkeypatch.setitem(sys.modules, "h5py", None)
    monkeypatch.delitem(sys.modules, "hwnn.convert.nir.hdf5")
    monkeypatch.delattr("hwnn.convert.nir.hdf5")
    with pytest.raises(HwnnError, match=r'pip install "\.\[nir\]"'):
        hwnn.import_model(path, dt=DT)


@pytest.mark.slow
def test_a_file_that_makes_the_library_loop_is_refused(tmp_path, monkeypatch):
    path = tmp_path / "g.nir"
    nir.write(path, chain(1, lif(1)))
    content = bytearray(path.read_bytes())
    # The heap of strings then starts with free space of no length.
    first_object = content.index(b"GCOL") + 16
    content[first_object : first_object + 16] = bytes(16)
    path.write_bytes(content)
    monkeypatch.setattr("hwnn.convert.nir.file._MAX_SECONDS", 1)
    with pytest.raises(HwnnError, match="it is damaged"):
        hwnn.import_model(path, dt=DT)
