"""Max pooling and residual connections, from the file to the checked cores."""

import json

import numpy as np
import pytest

import hwnn
from hwnn import Add, Dense, Feedback, HwnnError, MaxPool, Network, Spiking, Winner
from hwnn.model import Model
from hwnn.spec import dumps, loads
from hwnn.verify.stimulus.directed import directed_vectors
from tests.hdl.circuits import assert_neurons_match
from tests.hdl.folded.driver import check_core, random_architecture
from tests.model import oracle
from tests.networks import random_codes, random_graph


def dense(inputs, neurons, activation="linear", output_format="Q3.2"):
    weights = np.random.default_rng(inputs).integers(-4, 4, (neurons, inputs)) / 4
    return Dense(weights, activation, output_format=output_format)


IMAGE = Network("image", 35, "Q3.1", [MaxPool(2), dense(6, 3), Winner()], input_shape=(5, 7, 1))
RESIDUAL = Network("residual", 4, "Q3.1", [dense(4, 3, "relu"), dense(3, 4), Add(inputs=["input", 1])])


def test_a_pool_keeps_channels_apart_and_drops_what_fills_no_window():
    first = [[1, 5, 2, 0, 9], [3, 4, -8, -1, 9], [9, 9, 9, 9, 9]]
    image = np.stack([first, np.negative(first)], axis=-1)
    network = Network("pool", 30, "Q5.0", [MaxPool(2)], input_shape=(3, 5, 2))
    assert network.tensors[-1].shape == (1, 2, 2)
    assert hwnn.evaluate(network, image).tolist() == [5, -1, 2, 8]


def test_sums_and_maxima_are_exact_across_formats():
    doubled = Dense(2 * np.eye(2), "linear", output_format=["Q5.0", "UQ2.3"])
    network = Network("exact", 2, ["Q3.0", "UQ1.4"], [doubled, Add(inputs=["input", 0]), MaxPool()])
    assert [list(map(str, formats)) for formats in network.formats[2:]] == [["Q6.0", "UQ3.4"], ["Q6.4"]]
    assert hwnn.evaluate(network, [[3, 1.9375], [-4, 0.0625]]).tolist() == [[9], [0.1875]]


@pytest.mark.parametrize("seed", range(40))
def test_the_file_and_the_model(seed):
    network = random_graph(seed, max_width=6 if seed % 4 else 12)
    assert loads(dumps(network)) == network
    codes = random_codes(np.random.default_rng(seed), network.input_formats, 4)
    for row, *layers in zip(codes, *Model(network).trace(codes), strict=True):
        assert [each.tolist() for each in layers] == oracle.trace(network, row)


@pytest.mark.parametrize("seed", range(8))
def test_the_parallel_core(seed):
    assert_neurons_match(hwnn.build_core(random_graph(seed, 3, 3), plain=seed % 4 == 0))


@pytest.mark.parametrize("seed", range(16))
def test_the_folded_core(seed):
    rng = np.random.default_rng(seed)
    network = random_graph(seed, 4, 4)
    architecture = random_architecture(rng)
    architecture["multipliers"] += len(network.layers)
    architecture["loadable"] &= any(layer.parameters for layer in network.layers)
    check_core(hwnn.build_core(network, **architecture), rng)


@pytest.mark.parametrize("beat", [1, 2, 3, 4, 10, 30])
def test_a_pool_takes_beats_of_any_width(beat):
    network = Network("pool", 30, "Q3.0", [MaxPool([2, 2])], input_shape=(3, 5, 2))
    check_core(hwnn.build_core(network, multipliers=30, beat=beat), np.random.default_rng(beat))


@pytest.mark.parametrize("network", [IMAGE, RESIDUAL], ids=["image", "residual"])
def test_checks_proofs_and_reports(network, tmp_path):
    assert hwnn.check(network, vectors=500, multipliers=2)
    assert hwnn.prove(network)
    hwnn.make_report(network, tmp_path / "page.html", multipliers=2)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert all(layer.kind in page for layer in network.layers)


@pytest.mark.parametrize("shape", [lambda side: (side * side,), lambda side: (side, side, 1)])
def test_a_folded_pool_does_not_grow_with_its_input(shape):
    def cells(side):
        size = shape(side)[0] // 4
        network = Network("pool", side * side, "Q4.4", [MaxPool(size)], input_shape=shape(side))
        return hwnn.build_core(network, multipliers=1).resources.cells

    # A counter gains a bit, of two cells, each time that the input doubles.
    assert cells(256) <= cells(16) + 2 * 8


def test_directed_vectors_make_each_input_of_a_window_lead_by_one_step():
    codes = directed_vectors(Network("pool", 3, "Q12.0", [MaxPool(3)]))
    ordered = np.sort(codes, axis=1)
    assert set(codes[ordered[:, 2] - ordered[:, 1] == 1].argmax(axis=1)) == {0, 1, 2}


def test_directed_vectors_reach_a_threshold_behind_a_pool_and_a_sum():
    threshold = Dense([[1, 1]], "step", [-1234])
    network = Network("deep", 4, "Q14.0", [MaxPool(), Add(inputs=[0, 0]), threshold])
    assert 1234 in Model(network).trace(directed_vectors(network))[1].sum(axis=1)


@pytest.mark.parametrize(
    ("layer", "shape", "cause"),
    [
        ({"kind": "maxpool", "size": 0}, [12], "size is 0"),
        ({"kind": "maxpool", "size": 5}, [4, 3, 1], r"\[5, 5\] does not fit the shape \[4, 3, 1\]"),
        ({"kind": "maxpool", "size": [2, 2]}, [4, 3], "channels last"),
        ({"kind": "add"}, [12], "takes 2"),
        ({"kind": "add", "inputs": ["input", 0]}, [12], r"shapes \[12\] and \[6\]"),
    ],
)
def test_bad_layers(layer, shape, cause):
    document = {"version": 1, "name": "n", "inputs": 12, "input_shape": shape, "input_format": "Q4.4"}
    layers = [{"kind": "maxpool"}, layer] if layer["kind"] == "add" else [layer]
    with pytest.raises(HwnnError, match=cause):
        loads(json.dumps({**document, "layers": layers}))


def test_a_sum_past_32_bits_is_refused():
    with pytest.raises(HwnnError, match="the sum needs more than 32 bits"):
        Network("wide", 1, "Q32.0", [Add(inputs=["input", "input"])])


def test_state_and_iteration_need_a_chain():
    doubled = Add(inputs=["input", "input"])
    with pytest.raises(HwnnError, match="needs a chain"):
        Network("n", 2, "Q3.0", [doubled, Feedback(0, 1)])
    with pytest.raises(HwnnError, match="needs a chain"):
        hwnn.build_core(Network("n", 2, "UQ1.0", [doubled, Spiking([[1, 1]], 1, 4)]))
