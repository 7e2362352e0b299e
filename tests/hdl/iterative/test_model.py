"""Recurrent and spiking layers' descriptions and models."""

from itertools import pairwise, product

import numpy as np
import pytest
from msgspec.structs import replace

import hwnn
from hwnn import HwnnError, Network, Recurrent, Spiking, Step
from hwnn.model import Model
from hwnn.spec import dumps, loads
from tests.hdl.iterative.networks import random_loops
from tests.model import oracle
from tests.networks import random_codes

PAIR = [[0, -1], [-1, 0]]


def run(layer, inputs, input_format="Q4.4"):
    return hwnn.evaluate(Network("net", np.shape(inputs)[-1], input_format, [layer]), inputs).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(120))
def test_the_model_equals_exact_fractions(seed):
    network = random_loops(seed, 5)
    assert loads(dumps(network)) == network
    codes = random_codes(np.random.default_rng(seed), network.input_formats, 4)
    for row, *layers in zip(codes, *Model(network).trace(codes), strict=True):
        assert [each.tolist() for each in layers] == oracle.trace(network, row)


def test_sums_too_wide_for_floats():
    weights = [[0, 2.0**30, 1], [2.0**30, 0, -1], [1, -1, 0]]
    layer = Recurrent(weights, Step(high=2.0**28 + 1), [-(2.0**58 + 2.0**30), 0, 0], update="asynchronous")
    network = Network("wide", 3, "UQ30.0", [layer])
    codes = np.array(list(product((0, 2**29), repeat=3)))
    assert Model(network)(codes).tolist() == [oracle.trace(network, row)[0] for row in codes]
    assert hwnn.check(network, vectors=500)


def test_the_textbooks_hopfield_net():
    network = hwnn.store_patterns(
        [[1, 1, 1], [-1, -1, -1]], "hebb", update="synchronous", steps=1, settled=True
    )
    assert network.layers[0].weights == ((0, 2, 2), (2, 0, 2), (2, 2, 0))
    states = np.array(list(product((-1, 1), repeat=3)))
    nearer = np.sign(states.sum(axis=1, keepdims=True)).repeat(3, axis=1)
    assert hwnn.evaluate(network, states).tolist() == [[*each, 1] for each in nearer]
    assert hwnn.check(network)
    assert run(replace(network.layers[0], hold=False), [-1, -1, 1]) == [1, 1, -1, 0]


def test_a_two_cycle_ends_unsettled_but_settles_in_turn():
    layer = Recurrent(PAIR, Step(low=-1), steps=5, settled=True, energy=True)
    assert run(layer, [[1, 1], [1, -1]]) == [[-1, -1, 0, 1], [1, -1, 1, -1]]
    assert run(replace(layer, update="asynchronous"), [1, 1]) == [-1, 1, 1, -1]


@pytest.mark.parametrize(("low", "hold"), list(product((-1, 0), (False, True))))
def test_asynchronous_energy_never_rises(low, hold):
    rng = np.random.default_rng(low + 1)
    weights = np.triu(rng.integers(-3, 4, (24, 24)), 1)
    layer = Recurrent(weights + weights.T, Step(low=low), rng.integers(-2, 3, 24), hold=hold, energy=True)
    state = rng.choice([low, 1], (300, 24))
    energies = [hwnn.energy(layer, state)]
    for _ in range(6):
        after = np.array(run(replace(layer, update="asynchronous", steps=1), state))
        for neuron in range(24):  # A step passes through each of these states.
            state[:, neuron] = after[:, neuron]
            energies.append(hwnn.energy(layer, state))
        assert after[:, -1].tolist() == energies[-1].tolist()
    assert all((later <= earlier).all() for earlier, later in pairwise(energies))
    assert (energies[-1] < energies[0]).all()


def test_noise_fires_a_neuron_as_the_sigmoid_says():
    sums = np.array([-4, -2, 0, 1, 3] * 4)
    # The first 20 neurons keep what the noisy step gave them, as each then hears only itself.
    weights = np.zeros((40, 40))
    weights[20:, :20] = np.eye(20) * 256
    order = np.r_[20:40, 0:20]
    layer = Recurrent(
        weights[np.ix_(order, order)], Step(), [*[-128] * 20, *sums], update="asynchronous", steps=1
    )
    starts = np.random.default_rng(0).integers(2, size=(3000, 40))
    fired = np.array(run(replace(layer, temperatures=[2]), starts))[:, :20]
    assert fired.mean(axis=0) == pytest.approx(1 / (1 + np.exp(-sums / 2)), abs=0.05)
    assert fired.tolist() != np.array(run(replace(layer, temperatures=[2], seed=1), starts))[:, :20].tolist()


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({}, 8),
        ({"full_scale": 2}, 4),
        ({"delays": [[6]]}, 5),
        ({"refractory": 2}, 4),
        ({"leak": 0.5}, 0),
        ({"leak": 0.25, "reset": "zero"}, 5),
        ({"adaptation": 1}, 4),
        ({"adaptation": 1, "recovery": 1}, 8),
    ],
)
def test_one_spiking_neuron_worked_by_hand(options, count):
    assert run(Spiking([[1]], 2, 16, **options), [[1], [7], [0], [-3]])[::2] == [[count], [0]]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Recurrent([[1, 2]], "step"), "two or more rows"),
        (lambda: Recurrent(PAIR, "relu", output_format=["Q2.2", "Q3.2"]), "one format"),
        (lambda: Recurrent(PAIR, "relu", output_format="Q2.2", hold=True), "for step neurons"),
        (lambda: Recurrent(PAIR, "step", update="async"), "choose from"),
        (lambda: Recurrent(PAIR, "step", steps=0), "steps is 0"),
        (lambda: Recurrent(PAIR, "step", temperatures=[1]), "one neuron at a time"),
        (lambda: Recurrent(PAIR, "step", temperatures=1), "give a list"),
        (lambda: Recurrent(PAIR, "step", update="asynchronous", temperatures=[0.3]), "temperatures"),
        (lambda: Recurrent(PAIR, "step", update="asynchronous", temperatures=[-1]), "from 0 up"),
        (lambda: Recurrent(PAIR, "step", best=True), "needs temperatures"),
        (lambda: Recurrent(PAIR, "linear", output_format="Q16.16", energy=True), "energy needs more"),
        (lambda: Spiking(PAIR, 0, 8), "threshold above 0"),
        (lambda: Spiking(PAIR, 0.1, 8), "threshold"),
        (lambda: Spiking(PAIR, 1, 8, leak=0.1), "up to 8 fraction bits"),
        (lambda: Spiking(PAIR, 1, 8, full_scale=3), "power of two"),
        (lambda: Spiking(PAIR, 1, 8, full_scale=2**-5), "within the range"),
        (lambda: Spiking(PAIR, 1, 8, delays=[1, 2]), "one for each weight"),
        (lambda: Spiking(PAIR, 1, 8, delays=[[1, 2], [0, -1]]), "a delay is -1"),
    ],
)
def test_bad_layers(make, cause):
    with pytest.raises(HwnnError, match=cause):
        Network("net", 2, "Q4.4", [make()])
