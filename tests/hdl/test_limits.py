"""What a user is told of a core that is too large or too slow."""

import re

import numpy as np
import pytest

import hwnn
from hwnn import Dense, HwnnError, Network
from hwnn.fpga.timing import PathStep, describe_limit
from hwnn.hdl.families import CHIPS, Resources
from tests.networks import XOR


def wide_network(size):
    weights = np.random.default_rng(0).integers(-7, 8, (size, size))
    return Network("wide", size, "UQ8.0", [Dense(weights, "relu", None, "UQ8.-4")])


def test_a_network_that_fits_has_no_warning(tmp_path):
    assert hwnn.size_warning(XOR) is None
    assert hwnn.export(XOR, tmp_path).size_warning is None


@pytest.mark.slow
def test_the_advised_folding_fits_the_chip_that_is_named():
    network = wide_network(70)
    warning = hwnn.size_warning(network)
    assert "No ice40 chip that hwnn knows holds this core: it needs over" in warning
    multipliers, chip = re.search(r"--multipliers (\d+) it fits the (\w+),", warning).groups()
    assert not hwnn.build_core(network, multipliers=int(multipliers)).resources.beyond(CHIPS["ice40"][chip])


@pytest.mark.slow
def test_an_export_says_when_no_folding_fits(tmp_path, monkeypatch):
    monkeypatch.setitem(CHIPS, "ice40", {"tiny": Resources(10)})
    text = str(hwnn.export(wide_network(2), tmp_path))
    assert "and the tiny has 10." in text and "No folding fits either" in text


@pytest.mark.parametrize("slow", [0, 1])
@pytest.mark.parametrize("options", [{"mhz": 260}, {"mhz": 100, "stages": 1}], ids=str)
def test_a_refused_clock_names_the_slow_layer(slow, options):
    layers = [Dense(np.eye(2), "linear", None, "Q24.0")] * 2
    layers[slow] = Dense([[11, 5], [3, -7]], "linear", None, "Q24.0")
    with pytest.raises(HwnnError, match=rf"^the longest path is in layers\[{slow}\]: on ice40"):
        hwnn.build_core(Network("slow", 2, "Q24.0", layers), **options)


def test_a_refused_clock_names_a_folded_layer():
    with pytest.raises(HwnnError, match=r"^the longest path is in layers\[0\]: on ice40"):
        hwnn.build_core(wide_network(2), multipliers=1, mhz=900)


@pytest.mark.parametrize(
    ("nets", "expected"),
    [
        (["layer0_neuron2_stage3[1]", "layer1_adder4_y[0]", "layer1_neuron0_base7.y"], "layers[1]"),
        (["shell.core.part2.layer1_core.layer1_adder_y[3]"], "layers[4]"),
        (["core.layers0to2.neuron1.sum[5]"], "layers[0] to layers[2]"),
        (["advance"], "the control logic"),
    ],
)
def test_a_routed_path_is_placed_by_its_names(nets, expected):
    path = [PathStep("routing", 1.0, "a.Q", "b.A", net) for net in nets]
    assert describe_limit(path) == f"the longest path is in {expected}"
