"""Parallel cores of spiking networks, and the `Spiking` layer as their composition."""

import numpy as np
import pytest

import hwnn
from hwnn import Dense, Feedback, HwnnError, Lif, Network, Readout, Spiking, Window
from hwnn.hdl import build_core
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.spiking.neurons import LifDynamics, parameters_of
from hwnn.model import Model
from hwnn.spec import TensorType
from tests.model.spiking_oracle import answers
from tests.spiking import random_neurons, random_spiking_network, sparse_frames

pytestmark = pytest.mark.usefixtures("brief_search")


def assert_passes(network, **options):
    verdict = hwnn.check(network, vectors=60, **options)
    assert verdict, verdict


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3, 4, 6, 9])
def test_random_networks_match_the_model(seed):
    options = [{"arch": "parallel"}, {"plain": True}, {"arch": "folded", "multipliers": 4}]
    assert_passes(random_spiking_network(seed, 4), **options[seed % 3])


@pytest.mark.slow
def test_a_read_out_restarts_the_delay_lines_but_not_the_window_before_them():
    synapses = Dense([[1, 0.5, -0.5, 0.25, 1.5]], "linear", None, "Q8.4")
    layers = [Window(2), Feedback(1, 1, source=3), synapses, Lif(1), Readout(3)]
    assert_passes(Network("net", 1, "UQ2.0", layers))


@pytest.mark.slow
def test_a_spiking_layer_with_sums_of_more_than_32_bits():
    layer = Spiking([[1000, 1000, 1000, 2**-21], [1, -1000, 2**-21, 1000]], 2048, 4, leak=0.5)
    assert_passes(Network("net", 4, "UQ0.2", [layer]))


@pytest.mark.parametrize("seed", range(40))
def test_the_bounds_on_a_potential_hold_for_extreme_inputs(seed):
    layer = random_neurons(np.random.default_rng(seed), (1,), fires=False)
    network = Network("net", 1, "Q2.1", [layer])
    period = [None, 9][seed % 2]
    parameters = parameters_of(layer, TensorType.of((1,), "Q2.1"))
    bounds = LifDynamics(layer, ValueRange.of(network.input_formats), parameters, period).state["potential"]
    for code in -4, 3:
        potentials = Model(network)(np.full((period - 1 if period else 600, 1), code))
        assert bounds.low <= potentials.min() and potentials.max() <= bounds.high


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["parallel", "event"])
@pytest.mark.parametrize("fmt", ["UQ3.3", "Q6.3"])
def test_a_delayed_subtraction_takes_the_state_below_what_the_inputs_can(arch, fmt):
    neurons = Lif([1, 2.75, 0.5], [0.75, 1, 0.125], reset="subtract", potential_format=fmt, reset_delay=True)
    synapses = Dense([[1, 0.5], [2, 1.25], [0.25, 1.5]], "linear", None, "UQ4.2")
    assert_passes(Network("net", 2, "UQ1.0", [synapses, neurons]), arch=arch)


def test_a_spiking_layer_is_its_composition():
    layer = Spiking([[1, 0.5], [-0.25, 1]], 1, 8, leak=0.25, delays=[[0, 2], [1, 0]], refractory=1)
    network = Network("net", 2, "UQ0.3", [layer])
    frames = sparse_frames(network, 12)
    composed = Network("net", 2, "UQ0.3", layer.composition)
    assert Model(network)(frames).tolist() == answers(composed, frames.tolist())


@pytest.mark.slow
def test_a_spiking_layer_that_steps_every_cycle_has_exact_timing():
    core = build_core(Network("net", 2, "UQ0.3", [Spiking([[1, 0.5], [-0.25, 1]], 1, 8)]))
    verdict = hwnn.check(core, vectors=60)
    assert verdict and core.exact_timing
    assert (verdict.latency, verdict.interval) == (core.latency, 9)


def test_stages_are_refused():
    with pytest.raises(HwnnError, match="chooses its own stages"):
        build_core(Network("net", 1, "Q2.2", [Lif(1)]), stages=2)
