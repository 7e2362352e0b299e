"""Corners of layers that loop or hear the past, which chance does not reach."""

import numpy as np

from hwnn import Dense, Feedback, Network, Recurrent, Spiking, Step
from hwnn.model import Model
from hwnn.verify.stimulus.constrained_random import blend
from hwnn.verify.stimulus.directed import directed_vectors
from hwnn.verify.stimulus.sequences import directed_sequence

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
