import numpy as np
import pytest

import hwnn
from hwnn import Dense, Network


@pytest.mark.slow
@pytest.mark.parametrize(("inputs", "neurons"), [(12, 8), (400, 3)])
def test_the_quick_estimate_is_near_the_compiled_count(inputs, neurons):
    weights = np.random.default_rng(0).integers(-7, 8, (neurons, inputs))
    network = Network("net", inputs, "UQ4.0", [Dense(weights, "relu", None, "UQ8.-2")])
    assert hwnn.quick_estimate(network) == pytest.approx(hwnn.build_core(network).estimated_cells, rel=0.08)


def test_the_quick_estimate_of_a_long_convolution_is_of_its_folded_core():
    layer = hwnn.Conv(np.full((4, 4), 100), "linear", None, "Q18.0", kernel=4)
    network = Network("long", 64, "UQ8.0", [layer], input_shape=(64, 1))
    assert hwnn.quick_estimate(network) == hwnn.build_core(network, arch="folded").estimated_cells


def test_there_is_no_quick_estimate_of_a_huge_network():
    layer = Dense(np.ones((1000, 100)), "relu", output_format="UQ4.4")
    assert hwnn.quick_estimate(Network("huge", 100, "Q1.7", [layer])) is None
