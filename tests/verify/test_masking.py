"""Stimuli for faults that a winner, or a sink that keeps up, would hide."""

import numpy as np

import hwnn
from hwnn import Dense, Network, Winner
from hwnn.model import Model
from hwnn.model.learnable import learnable
from hwnn.verify.bench import OFFER, READY
from hwnn.verify.register_model import ALIKE, PERTURBED, WeightWords
from hwnn.verify.stimulus.constrained_random import blend, random_vectors
from hwnn.verify.stimulus.directed import directed_vectors
from hwnn.verify.stimulus.stall_patterns import StreamTiming, random_script

_RNG = np.random.default_rng(2)
HIDDEN = Dense(_RNG.integers(-8, 9, (6, 24)) / 16, "relu", None, "UQ2.3", "Q2.4")
SCORES = Dense(_RNG.integers(-8, 9, (4, 6)) / 16, "linear", None, "Q3.3", "Q2.4")
CLASSIFIER = Network("classifier", 24, "Q1.5", [HIDDEN, SCORES, Winner()])


def test_ties_meet_each_clamp_and_each_class_meets_each_neuron_in_one():
    hidden, scores, _ = Model(CLASSIFIER).trace(directed_vectors(CLASSIFIER))
    second, best = np.sort(scores)[:, -2:, None].transpose(1, 0, 2)
    assert ((hidden == 31) & (best == second)).sum(axis=0).min() >= 2
    contending = (scores >= best - 1) & (best - second <= 1)
    assert (contending.T @ (hidden >= 8)).all()


def test_some_blended_vectors_stay_within_a_few_codes_of_their_corner():
    rng, corners = np.random.default_rng(0), np.array([[-128, 127] * 20, [127, -128] * 20])
    vectors = rng.integers(-128, 128, (600, 40), np.int8)
    blend(vectors, corners, rng)
    distances = abs(vectors[:, None] - corners).max(axis=2).min(axis=1)
    assert ((distances > 0) & (distances < 8)).mean() > 0.1
    assert (distances > 100).mean() > 0.3


def test_alike_neurons_bring_a_winner_scores_on_and_beside_each_clamp():
    words = WeightWords(CLASSIFIER, hwnn.build_core(CLASSIFIER, loadable=True).weight_map)
    rng = np.random.default_rng(0)
    vectors = random_vectors(CLASSIFIER.input_formats, 100, rng)
    scores = np.vstack([Model(words.network(words.variant(ALIKE, rng))).trace(vectors)[1] for _ in range(9)])
    least, most = scores.min(axis=1), scores.max(axis=1)
    close = (least < most) & (most - least < 8)
    assert (close & (least == -32)).any()
    assert (close & (most == 31)).any()


def test_perturbed_weights_use_their_lowest_bit_and_keep_ties_near_the_corners():
    network = learnable(CLASSIFIER)
    words = WeightWords(network, hwnn.build_core(network, learn=True).weight_map)
    weights = words.indices[0]
    codes = words.variant(PERTURBED, np.random.default_rng(0))
    assert not (words.built[weights] & 1).any()
    assert (codes[weights] & 1).mean() > 0.3
    _, scores, _ = Model(words.network(codes)).trace(directed_vectors(network))
    second, best = np.sort(scores)[:, -2:].T
    assert (best - second <= 1).mean() > 0.2


def test_some_sinks_are_always_a_little_slower_than_a_slow_design():
    timing = StreamTiming(timeout=500, interval=200, fill_cycles=1500, beats=2)
    script = random_script(8, 100_000, timing, np.random.default_rng(0))[:, 1000:-1000]
    speeds = (script & READY != 0).mean(axis=1) * timing.interval / timing.beats
    assert ((script & OFFER).all(axis=1) & (speeds > 0.7) & (speeds < 1)).sum() == 2
