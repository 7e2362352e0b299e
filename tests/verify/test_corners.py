"""Faults in activations, distances, products and winners that directed vectors find and chance does not."""

import math

import numpy as np
import pytest
from msgspec.structs import replace

from hwnn import (
    Abs,
    Dense,
    Distance,
    Feedback,
    Gaussian,
    Linear,
    Log,
    Network,
    Products,
    Ramp,
    Recurrent,
    Relu,
    Sigmoid,
    Spiking,
    Spline,
    Step,
    Table,
    Winner,
    competitive_layers,
    radial_layer,
)
from hwnn.model import Model
from hwnn.verify.stimulus.constrained_random import blend
from hwnn.verify.stimulus.directed import directed_vectors
from hwnn.verify.stimulus.sequences import directed_sequence
from tests.networks import random_stack, with_random_activations
from tests.verify.test_stimuli import told_apart, weights

LAST_BIT = 2.0**-26


def assert_only_directed_vectors_find(network, index, **fault):
    layers = list(network.layers)
    layers[index] = replace(layers[index], **fault)
    faulty, stored = replace(network, layers=layers), network.input_formats[0]
    chance = np.random.default_rng(0).integers(stored.min_code, stored.max_code, (1000, network.inputs))
    assert not told_apart(network, faulty, chance)
    assert told_apart(network, faulty, directed_vectors(network))


def wide(activation, **modes):
    return Network("wide", 5, "Q1.15", [Dense(weights(2, 5, 12), activation, None, "Q2.5", **modes)])


@pytest.mark.parametrize(
    "activation",
    [
        Sigmoid(slope=1.7),
        Gaussian(width=0.7),
        Abs(),
        Log(0.3, None),
        Log(0.3, 3),
        Ramp(0.3, 0.2),
        Spline([0.1, 0.6]),
        Spline([-1, 0.3, 1]),
        Table.of(math.cos, -1, 1, 5),
    ],
    ids=lambda each: each.kind,
)
@pytest.mark.parametrize("way", [1, -1])
def test_a_sum_that_is_wrong_in_its_last_bit(activation, way):
    assert_only_directed_vectors_find(wide(activation), 0, bias=[0, way * LAST_BIT], bias_format=None)


@pytest.mark.parametrize(
    "activation", [Relu(0.1), Linear(-0.3, 0.1), Spline([-1, 0.3, 1])], ids=lambda each: each.kind
)
@pytest.mark.parametrize("rounding", ["nearest", "out"])
def test_ties_that_go_the_wrong_way(activation, rounding):
    assert_only_directed_vectors_find(wide(activation, rounding="convergent"), 0, rounding=rounding)


def test_a_distance_that_is_wrong_in_its_last_bit():
    network = Network("rbf", 4, "Q1.11", [radial_layer(weights(3, 4, 8), 0.8, "UQ0.4")])
    assert_only_directed_vectors_find(network, 0, bias=[0, 2.0**-22, 0], bias_format=None)


@pytest.mark.slow
def test_a_tie_behind_radial_units():
    layers = [radial_layer(weights(5, 3, 6), 0.8, "UQ0.10"), Dense(weights(1, 5, 6, seed=3), "step", [0.125])]
    network = Network("rbf", 3, "Q1.11", layers)
    assert_only_directed_vectors_find(network, 1, activation=replace(layers[1].activation, strict=True))


def test_a_tie_behind_products():
    layers = [Products.up_to(4, 2), Dense(weights(1, 10, 4), "step", [0.125])]
    network = Network("order2", 4, "Q1.7", layers)
    assert_only_directed_vectors_find(network, 1, activation=replace(layers[1].activation, strict=True))


@pytest.mark.parametrize("unit", range(3))
def test_a_draw_that_the_wrong_unit_wins(unit):
    network = Network("nearest", 3, "Q1.9", competitive_layers(weights(4, 3, 7), "Q1.9"))
    assert_only_directed_vectors_find(network, 0, bias=np.eye(4)[unit] * 2.0**-18, bias_format=None)


def test_distances_and_products_reach_their_extremes():
    centres = weights(3, 6, 8)
    network = Network("far", 6, "Q1.9", [Distance(centres, "linear", None, "UQ5.18"), Winner(lowest=True)])
    distances = Model(network).trace(directed_vectors(network))[0] * 2.0**-18
    furthest = np.maximum(centres + 1, 1 - 2**-9 - centres)
    assert distances.min(axis=0).tolist() == [0, 0, 0]
    assert distances.max(axis=0).tolist() == np.square(furthest).sum(axis=1).tolist()
    network = Network("pairs", 4, "Q8.0", [Products([[0, 1], [2, 3], [0, 3]])])
    for products in Model(network)(directed_vectors(network)).T:
        assert {-128 * 127, 127 * 127, 128 * 128} <= set(products)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_directed_vectors_are_in_range_for_any_stack(seed):
    network = with_random_activations(
        random_stack(seed, 32 if seed % 3 == 0 else 8, 3), np.random.default_rng(seed)
    )
    low, high = np.array([(each.min_code, each.max_code) for each in network.input_formats]).T
    vectors = directed_vectors(network)
    assert ((low <= vectors) & (vectors <= high)).all()


SIGNS = np.random.default_rng(0).choice([-1, 1], (3, 32))


def test_each_linked_neuron_changes_alone():
    weights = SIGNS.T @ SIGNS * (1 - np.eye(32, dtype=int))
    network = Network("memory", 32, "Q2.0", [Recurrent(weights, Step(False, 1, -1))])
    states = np.where(directed_vectors(network) > 0, 1, -1)
    changes = np.where(states @ weights >= 0, 1, -1) != states
    assert changes[changes.sum(axis=1) == 1].any(axis=0).all()


def test_a_spiking_neuron_gets_its_least_and_greatest_drive():
    drives = directed_vectors(Network("spikes", 32, "UQ0.4", [Spiking(SIGNS / 4, 1, 8)])) @ SIGNS.T
    assert (drives.max(axis=0) >= 0.95 * 15 * (SIGNS > 0).sum(axis=1)).all()
    assert (drives.min(axis=0) <= -0.95 * 15 * (SIGNS < 0).sum(axis=1)).all()


def test_a_threshold_that_needs_a_past_is_passed():
    weights = SIGNS[:1, :16]
    most = 127 * (weights > 0).sum() + 128 * (weights < 0).sum()
    network = Network("rare", 4, "Q8.0", [Feedback(0, 3), Dense(weights, Step(), [20 - most])])
    assert not Model(network)(np.random.default_rng(0).integers(-128, 128, (10_000, 4))).any()
    assert Model(network)(directed_sequence(network, 0, 1000)).any()


def test_blended_vectors_are_mostly_a_corner():
    vectors = np.zeros((200, 100), np.int8)
    blend(vectors, np.array([[1] * 100, [2] * 100]), np.random.default_rng(0))
    assert {frozenset(row) - {0} for row in vectors.tolist() if 0 in row} == {frozenset([1]), frozenset([2])}
    assert 0.7 < (vectors > 0).mean() < 0.9
