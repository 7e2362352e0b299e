"""Faults in activations, distances, products and winners that directed vectors find and chance does not."""

import math

import numpy as np
import pytest
from msgspec.structs import replace

from hwnn import (
    Dense,
    Distance,
    Gaussian,
    Linear,
    Network,
    Products,
    Ramp,
    Relu,
    Sigmoid,
    Spline,
    Table,
    Winner,
    competitive_layers,
    radial_layer,
)
from hwnn.model import Model
from hwnn.verify.stimulus.directed import directed_vectors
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


@pytest.mark.parametrize("seed", range(12))
def test_directed_vectors_are_in_range_for_any_stack(seed):
    network = with_random_activations(
        random_stack(seed, 32 if seed % 3 == 0 else 8, 3), np.random.default_rng(seed)
    )
    low, high = np.array([(each.min_code, each.max_code) for each in network.input_formats]).T
    vectors = directed_vectors(network)
    assert ((low <= vectors) & (vectors <= high)).all()
