"""The numbers behind the pictures, against values worked out by hand."""

import math

import numpy as np
import pytest

import hwnn
from hwnn.model.encoding import read_for
from hwnn.report.page.accuracy import ScoredRows, answers_section
from hwnn.report.page.hardware import blocks_of, wavejson
from hwnn.report.page.network import activations_section, layer_grid, weight_pictures
from hwnn.report.page.parts import page_style
from hwnn.report.page.precision import saturation_section, sweep
from hwnn.verify.waveform import record_timing
from tests.convolutional import IMAGE
from tests.machines import NESTED
from tests.networks import XOR
from tests.report.page.pages import CLASSES, CORNERS, QUADRANTS, texts


def scored_rows(network, data):
    return ScoredRows.of(network, read_for(network, data), None)


def neuron(weight, activation="linear", output_format="Q3.2", **options):
    layer = hwnn.Dense([[weight]], activation, output_format=output_format, **options)
    return hwnn.Network("one", 1, "Q3.2", [layer])


@pytest.mark.parametrize(
    "activation, at_minus_one, at_two",
    [
        (hwnn.Step(low=-1), -1, 1),
        (hwnn.Relu(0.25), -0.25, 2),
        (hwnn.Ramp(2, 3), -2, 3),
        (hwnn.Sigmoid(slope=2), 1 / (1 + math.exp(2)), 1 / (1 + math.exp(-4))),
        (hwnn.SymmetricSigmoid(), math.tanh(-0.5), math.tanh(1)),
        (hwnn.Tanh(), math.tanh(-1), math.tanh(2)),
        (hwnn.Gaussian(width=2), math.exp(-0.25), math.exp(-1)),
        (hwnn.Radial(width=2), 1, math.exp(-0.5)),
        (hwnn.Table([0, 4], [1, 3]), 1, 2),
    ],
)
def test_true_curves(activation, at_minus_one, at_two):
    assert activation.value(np.array([-1.0, 2.0])) == pytest.approx([at_minus_one, at_two])


def test_a_curves_error_is_half_a_step():
    with page_style():
        (picture,) = activations_section(neuron(1, "tanh", "Q2.1")).pictures
    assert "up to 0.25" in picture.caption


@pytest.mark.parametrize("overflow", ["clamp", "wrap"])
@pytest.mark.parametrize("output_format", ["Q3.2", "Q3.29"])
def test_saturation_counts_values_beyond_the_range_and_not_those_at_its_end(overflow, output_format):
    network = neuron(2, output_format=output_format, overflow=overflow)
    (grid,) = saturation_section(scored_rows(network, [[-2], [1], [2], [-3], [100]])).grids
    assert [row[1] for row in grid.rows] == ["1 of 5 (20%)", "3 of 5 (60%)"]


def test_fewer_bits_round_weights_and_inputs():
    # 0.875 is 7 eighths; it clamps to 3 quarters, and to a half. An input of 1 needs three bits of Q3.2.
    curves = sweep(scored_rows(neuron(0.875, output_format="Q3.5"), ([[1]], [0.875])))
    assert curves["weights"] == {1: 0.375, 2: 0.125, 3: 0}
    assert curves["inputs"] == {2: 0.875, 3: 0, 4: 0, 5: 0}


def test_with_no_labels_the_sweep_counts_changed_answers():
    scored = scored_rows(QUADRANTS, [[0.125, 0.125], [-3, 3]])
    assert answers_section(scored) is None and scored.metric == "Answers unchanged"
    assert sweep(scored)["inputs"] == {2: 0.5, 3: 0.5, 4: 0.5, 5: 1, 6: 1}


def test_missing_labels_are_left_out_and_strange_ones_are_wrong():
    data = CORNERS, np.array([CLASSES[0], "", "cat", CLASSES[3]])
    with page_style():
        section = answers_section(scored_rows(QUADRANTS, data))
    assert f"{hwnn.predict(QUADRANTS, data).accuracy:.2%}" == "66.67%"
    assert (
        section.text == "Accuracy: 66.67% on 3 labelled rows of data, including any that it was trained on."
    )
    assert section.grids[0].rows == [["(no such class)", CLASSES[2], "1 of 1"]]
    assert section.grids[1].rows[2] == [CLASSES[2], "untested", "0 of 0", "1"]
    assert "(no such class)" in texts(section.pictures[0].svg)


def test_the_timing_diagram_shows_the_latency_and_a_stall():
    core, scenes, codes = hwnn.build_core(XOR, stages=2), [], np.array([[1, 0], [1, 1], [0, 1]])
    hwnn.check(core, afterwards=lambda simulator: scenes.append(record_timing(simulator, codes)))
    signals = {each["name"]: each for each in wavejson(core, scenes[0], list(range(1, 9)))["signal"]}
    assert signals["i_valid"]["wave"] == "1..0...." and signals["i_data"]["data"] == ["1", "3", "2"]
    assert signals["o_valid"]["wave"] == "0.1....0" and signals["o_ready"]["wave"] == "1...0.1."
    assert signals["o_data"] == {"name": "o_data", "wave": "x.345..x", "data": ["1", "0", "1"]}


@pytest.mark.parametrize("architecture", [{}, {"multipliers": 4}, {"interface": "axis"}])
@pytest.mark.parametrize("network", [QUADRANTS, NESTED], ids=["plain", "feedback"])
def test_blocks_hold_each_layer_once_and_no_more_than_the_whole_cost(network, architecture):
    blocks = blocks_of(core := hwnn.build_core(network, **architecture))
    assert [layer for block in blocks for layer in block.layers] == list(range(len(network.layers)))
    assert 0 < sum(block.cost.cells for block in blocks) <= core.estimated_cells


def test_a_convolution_is_listed_with_its_geometry_and_products():
    first, depthwise, _, add = layer_grid(IMAGE).rows[1:5]
    assert {"7 x 6 x 4", "1,512", "kernel [3, 3], padding 1"} <= set(first)
    assert "groups 4" in depthwise[-1] and "gains [1, -0.5]" in add[-1]


@pytest.mark.slow
def test_filters_are_drawn_before_scales():
    with page_style():
        titles = [[picture.title[:13] for picture in weight_pictures(IMAGE, limit)] for limit in (3, 4)]
    assert titles[0] == ["Layer 0: conv", "Layer 1: conv", "Layer 5: dens"]
    assert titles[1][2] == "Layer 2: scal"


def test_the_sweep_leaves_exact_sums_and_gains_alone():
    sums = hwnn.Dense([[1]], "linear", None, "Q32.0")
    network = hwnn.Network("scaled", 1, "Q3.0", [sums, hwnn.Scale([0.71875], "linear", None, "Q4.4")])
    assert list(sweep(scored_rows(network, np.arange(-4, 4)[:, None]))) == ["inputs"]
