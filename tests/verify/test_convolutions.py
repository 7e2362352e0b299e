"""Directed vectors and proofs for convolutions, scales and pools, and faults that a winner would mask."""

import numpy as np
import pytest
from msgspec.structs import replace

import hwnn
from benchmarks import geometry_faults
from benchmarks.faults.cores import build
from hwnn import Add, AveragePool, Conv, MaxPool, Scale, Window, Winner
from hwnn.model import Model
from hwnn.verify.stimulus.corners import FilterSums
from hwnn.verify.stimulus.directed import directed_vectors
from hwnn.verify.stimulus.search import FilterGradient
from hwnn.verify.stimulus.sequences import directed_sequence
from hwnn.verify.stimulus.vectors import chosen_vectors
from tests.convolutional import conv, image_network, random_convolutional, scores
from tests.networks import random_codes

CLASSIFIER = image_network(
    "classifier",
    (10, 10, 1),
    "Q1.7",
    conv(6, 3, 3, 1, padding=1, output_format="UQ1.7"),
    conv(6, 3, 3, 6, padding=1, activation="linear", output_format="Q1.7"),
    AveragePool("global"),
    scores(4, 6),
    Winner(),
)


def changed(network, index, **fields):
    layers = list(network.layers)
    layers[index] = replace(layers[index], **fields)
    return replace(network, layers=tuple(layers))


def tells_apart(codes, network, other):
    return (Model(network)(codes) != Model(other)(codes)).any()


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_the_sums_and_gradients_of_filters_are_those_of_the_model(groups):
    options = {"groups": groups, "stride": (2, 1), "dilation": (1, 2), "padding": 1, "pad_value": 1}
    layer = conv(4, 3, 2, 4 // groups, activation="linear", output_format="Q12.12", **options)
    network = image_network("net", (5, 4, 4), ["Q2.2", "Q2.3", "UQ1.1", "Q3.0"], layer)
    (model,) = Model(network).layers
    rng = np.random.default_rng(0)
    codes = random_codes(rng, network.input_formats, network.outputs).T.astype(float)
    outputs = np.arange(network.outputs)
    unit = 2 ** (12 - model.sum_bits)
    sums = FilterSums(model)
    assert (sums(outputs, codes) * unit == model(codes).diagonal()).all()
    jacobian = (model(np.eye(len(codes))) - model(np.zeros((len(codes), 1)))).T
    assert (sums.gradients(outputs, codes) * unit == jacobian).all()
    assert (FilterGradient(model).backward(np.eye(len(outputs)), codes, model(codes)) == jacobian).all()


@pytest.mark.parametrize(
    "fault", [{"rounding": "convergent"}, {"rounding": "out"}, {"overflow": "wrap"}, {"pad_value": 2**-11}]
)
def test_corners_show_a_wrong_mode_of_a_wide_filter(fault):
    weights = np.random.default_rng(0).integers(-2000, 2000, (2, 3, 1)) / 2**11
    network = image_network("net", (4, 1), "Q1.11", Conv(weights, "linear", None, "Q1.5", padding=1))
    assert tells_apart(directed_vectors(network, wanted=32), network, changed(network, 0, **fault))


def test_corners_take_a_mean_to_a_tie_and_to_both_ends():
    network = image_network("net", (6, 1), "Q12.0", AveragePool("global", output_format="Q18.-6"))
    sums = directed_vectors(network, wanted=32).sum(axis=1)
    assert {-6 * 2048, 6 * 2047} <= set(sums)
    assert {191, 192, 193} <= set(sums % 384)


@pytest.mark.slow
def test_boundary_pairs_are_adjacent_and_show_what_the_winner_masks():
    codes = chosen_vectors(CLASSIFIER, 0, 16, np.empty((0, 100)), wanted=16)[:12]
    classes = Model(CLASSIFIER)(codes)
    assert (classes[::2] != classes[1::2]).all()
    assert np.abs(codes[::2] - codes[1::2]).sum(axis=1).max() <= 4
    noise = np.random.default_rng(0).integers(-128, 128, codes.shape)
    faults = [changed(CLASSIFIER, index, pad_value=2**-4) for index in (0, 1)]
    faults.append(changed(CLASSIFIER, 1, padding=((1, 1), (2, 0))))
    assert all(tells_apart(codes, CLASSIFIER, fault) for fault in faults)
    assert not all(tells_apart(noise, CLASSIFIER, fault) for fault in faults)


@pytest.mark.slow
def test_a_sequence_starts_with_windows_at_a_boundary():
    layers = Window(8, 4), conv(3, 3, 1, padding=1), MaxPool(2), scores(3, 12), Winner()
    network = hwnn.Network("net", 1, "Q1.7", layers)
    frames = directed_sequence(network, 0, 32)[:24]
    classes = Model(network)(frames)[1::2]
    assert (classes[::2] != classes[1::2]).all()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 9))
def test_random_networks_are_searched_and_proved(seed):
    network = random_convolutional(seed, 4, 4)
    assert len(directed_vectors(network, wanted=16)) > 3
    assert hwnn.prove(network)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("index", "fault"),
    [
        (0, {"pad_value": 1}),
        (2, {"gains": (1, -0.75)}),
        (3, {"padding": ((0, 1),)}),
        (4, {"padding": ((0, 1),)}),
    ],
)
def test_a_proof_finds_wrong_padding_and_gains(index, fault, tmp_path):
    layers = [
        conv(1, 3, 1, padding=1),
        Scale([1.5], "abs", [-1], "UQ2.3"),
        Add(inputs=["input", 1], gains=(1, -0.5)),
        MaxPool(2, 1, ((1, 0),)),
        AveragePool(3, 2, ((1, 0),), "Q4.4"),
    ]
    network = image_network("net", (4, 1), "Q2.2", *layers)
    path = tmp_path / "net.v"
    path.write_text(hwnn.build_core(changed(network, index, **fault), arch="parallel", stages=0).verilog())
    assert hwnn.prove(network, hdl=path).status == "wrong"


@pytest.mark.slow
def test_faults_can_be_planted_in_each_part_of_an_engine_and_a_wrong_stride_is_caught():
    core = build("convolution, behind a window", 0)
    lines = core.verilog().split("\n")
    assert all(geometry_faults.sites(lines, group) for group in geometry_faults.GROUPS)
    assert "caught" in (outcome for _, outcome, _ in geometry_faults.outcomes(core, 4, 0, ["stride"]))


@pytest.mark.slow
def test_a_window_that_starts_one_step_off_is_caught_behind_a_winner(tmp_path):
    core = build("convolution, behind a window", 4)
    right = "reader__data : 12'h000"
    assert right in core.verilog()
    path = tmp_path / "net.v"
    path.write_text(core.verilog().replace(right, "reader__data : 12'h001"))
    assert hwnn.check(core.network, hdl=path, vectors=400).failure
