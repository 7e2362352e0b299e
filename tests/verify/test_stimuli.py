from fractions import Fraction

import numpy as np
import pytest
from msgspec.structs import replace

from hwnn import Dense, Format, HwnnError, Network, Step, Winner, threshold_layer
from hwnn.model import Model
from hwnn.spec import ROUNDINGS
from hwnn.verify.stimulus.constrained_random import all_vectors, random_vectors
from hwnn.verify.stimulus.directed import directed_vectors
from tests.networks import XOR, random_network


def formats(*names):
    return [Format.parse(name) for name in names]


def weights(rows, columns, bits, seed=0):
    return np.random.default_rng(seed).integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (rows, columns)) / 2 ** (
        bits - 1
    )


def sums(network, vectors, layer):
    """Each neuron's sums, as exact fractions."""
    codes = [vectors, *Model(network).trace(vectors)][layer]
    exact = np.vectorize(Fraction, otypes=[object])
    values = exact(codes * [each.step for each in network.formats[layer]])
    dense = network.layers[layer]
    return (values @ exact(dense.weights).T + exact(dense.bias)).T


def alterations(network):
    """The network with one other tie rule, rounding, overflow or bias step."""
    for index, layer in enumerate(network.layers):
        if not isinstance(layer, Dense):
            continue
        changes = [{"rounding": each} for each in ROUNDINGS] + [{"overflow": "wrap"}, {"overflow": "clamp"}]
        if isinstance(layer.activation, Step):
            changes = [{"activation": replace(layer.activation, strict=not layer.activation.strict)}]
        for nudge in np.eye(len(layer.bias)) * layer.bias_q.step:
            changes += [{"bias": layer.bias + way * nudge, "bias_format": None} for way in (1, -1)]
        for change in changes:
            try:
                layers = [*network.layers[:index], replace(layer, **change), *network.layers[index + 1 :]]
            except HwnnError:  # The nudged bias needs more than 32 bits.
                continue
            if layers[index] != layer:
                yield replace(network, layers=layers)


def told_apart(network, altered, vectors):
    return (Model(network)(vectors) != Model(altered)(vectors)).any()


def test_all_vectors_are_each_there_once():
    vectors = all_vectors(formats("Q2.1", "UQ1.0"))
    assert sorted(map(tuple, vectors.tolist())) == [(a, b) for a in range(-4, 4) for b in (0, 1)]
    assert len(all_vectors(formats("Q8.0", "UQ8.0"))) == 2**16
    assert all_vectors(formats("Q8.0", "UQ9.0")) is None


@pytest.mark.parametrize(
    ("names", "dtype"),
    [
        (["UQ1.0"], np.uint8),
        (["Q1.0", "UQ7.0"], np.int8),
        (["Q4.4", "UQ0.8"], np.int16),
        (["UQ32.0"], np.uint32),
        (["Q16.16", "Q3.0"], np.int32),
        (["Q1.0", "UQ32.0"], np.int64),
    ],
)
def test_random_vectors_span_their_formats_in_a_narrow_type(names, dtype):
    vectors = random_vectors(formats(*names), 3001, np.random.default_rng(0))
    assert vectors.dtype == dtype and vectors.flags.f_contiguous and len(vectors) == 3001
    for column, each in zip(vectors.T, formats(*names), strict=True):
        assert (column.min(), column.max()) == (each.min_code, each.max_code)
        assert len(set(column)) >= min(2**each.width, 200)


def test_random_vectors_include_small_sparse_and_extreme_ones():
    vectors = random_vectors(formats("Q16.0") * 32, 6000, np.random.default_rng(0)).astype(int)
    assert (abs(vectors).max(axis=1) < 256).mean() > 0.05
    assert ((vectors == 0).mean(axis=1) > 0.6).mean() > 0.02
    assert np.isin(vectors, [-32768, 32767]).all(axis=1).mean() > 0.1
    assert random_vectors(formats("Q4.4"), 0, np.random.default_rng(0)).shape == (0, 1)


def test_directed_vectors_repeat_with_their_seed_and_are_distinct():
    network = random_network(3)
    vectors = directed_vectors(network, 5)
    assert np.array_equal(vectors, directed_vectors(network, 5))
    assert len(np.unique(vectors, axis=0)) == len(vectors)
    assert len(directed_vectors(XOR, 0)) == 4


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_directed_vectors_are_in_range_and_reach_the_first_layers_extremes(seed):
    network = random_network(seed, max_width=32 if seed % 2 else 8)
    vectors = directed_vectors(network, seed)
    low, high = np.array([(each.min_code, each.max_code) for each in network.input_formats]).T
    assert ((low <= vectors) & (vectors <= high)).all()
    rises = network.layers[0].weight_codes > 0
    reached = sums(network, vectors, 0)
    assert list(reached.max(axis=1)) == list(sums(network, np.where(rises, high, low), 0).diagonal())
    assert list(reached.min(axis=1)) == list(sums(network, np.where(rises, low, high), 0).diagonal())


def test_thresholds_are_tied_and_just_missed_with_32_bit_inputs_and_weights():
    network = Network("wide", 5, "Q4.28", [threshold_layer(weights(4, 5, 32), [0.5, -1, 0.25, 2])])
    for reached in sums(network, directed_vectors(network, 0), 0):
        assert {-1, 0, 1} <= {total * 2**59 for total in reached}


@pytest.mark.parametrize("layer", [0, 1])
def test_rounding_halves_and_range_ends_are_reached_behind_wide_inputs(layer):
    layers = [
        Dense(weights(6, 8, 12), "linear", None, "Q1.11", rounding="convergent"),
        Dense(weights(4, 6, 6, seed=1), "linear", None, "Q0.8", rounding="convergent"),
    ]
    network = Network("wide", 8, "Q1.19", layers)
    output = layers[layer].output_formats[0]
    for reached in sums(network, directed_vectors(network, 0), layer):
        steps = {total / Fraction(output.step) for total in reached}
        halves = {each for each in steps if each.denominator == 2}
        inside = {each for each in halves if output.min_code < each < output.max_code}
        assert {(each > 0, each // 1 % 2) for each in inside} == {
            (True, 0),
            (True, 1),
            (False, 0),
            (False, 1),
        }
        assert {output.min_code - 0.5, output.max_code + 0.5} <= halves


def test_rounding_halves_are_reached_deep_in_a_network_of_16_bit_values():
    layers = [Dense(weights(*shape, 11), "relu", None, "Q6.10") for shape in ((16, 12), (12, 16), (6, 12))]
    network = Network("sixteen", 12, "Q6.10", layers)
    for reached in sums(network, directed_vectors(network, 0), 2):
        assert {511, 512, 513} <= {total * 2**20 % 1024 for total in reached if 0 < total < 32}


def test_a_deep_threshold_is_tied():
    hidden = [Dense(weights(8, 8, 8, seed), "relu", None, "UQ3.9") for seed in (1, 2)]
    network = Network("deep", 8, "Q2.22", [*hidden, threshold_layer(weights(3, 8, 6), [-1, 0.125, -0.125])])
    for reached in sums(network, directed_vectors(network, 0), 2):
        assert {-1, 0, 1} <= {total * 2**14 for total in reached}


def test_each_pair_of_classes_ties_for_the_lead_and_wins_by_one_step():
    layers = [
        Dense(weights(12, 10, 8), "relu", None, "UQ2.10"),
        Dense(weights(4, 12, 6), "linear", None, "Q6.12"),
    ]
    network = Network("classes", 10, "Q1.15", [*layers, Winner()])
    scores = Model(network).trace(directed_vectors(network, 0))[1]
    leaders = np.sort(np.argsort(scores)[:, -2:]).tolist()
    margins = {(a, b, row[a] - row[b]) for (a, b), row in zip(leaders, scores.tolist(), strict=True)}
    assert {(a, b, lead) for b in range(4) for a in range(b) for lead in (-1, 0, 1)} <= margins


@pytest.mark.slow
def test_altered_networks_are_told_apart_whenever_they_differ():
    differing = missed = 0
    for seed in range(40):
        network = random_network(seed, max_neurons=4)
        if (everything := all_vectors(network.input_formats)) is not None:
            vectors = directed_vectors(network, seed)
            chance = random_vectors(network.input_formats, 2000, np.random.default_rng(seed))
            for altered in alterations(network):
                if told_apart(network, altered, everything):
                    differing += 1
                    missed += not told_apart(network, altered, vectors)
                    assert told_apart(network, altered, np.vstack([vectors, chance]))
    assert differing > 100 and missed <= differing // 50


def test_alterations_that_random_vectors_miss_are_told_apart():
    layers = [
        Dense(weights(5, 6, 16), "linear", np.arange(5) * 2.0**-30, "Q2.8", rounding="convergent"),
        threshold_layer(weights(12, 5, 8), np.arange(12) * 2.0**-15),
    ]
    network = Network("wide", 6, "Q1.15", layers)
    directed, chance = (
        directed_vectors(network, 0),
        np.random.default_rng(0).integers(-(2**15), 2**15, (10_000, 6)),
    )
    altered = list(alterations(network))
    assert sum(not told_apart(network, each, chance) for each in altered) > 10
    assert [each for each in altered if not told_apart(network, each, directed)] == []


@pytest.mark.slow
def test_the_count_is_bounded_for_very_wide_and_very_deep_networks():
    wide = Network("wide", 4, "Q4.4", [Dense(weights(20_000, 4, 8), "relu", None, "UQ3.3")])
    deep = Network("deep", 2, "Q32.0", [Dense([[2**30, 1], [1, -(2**30)]], "linear", None, "Q32.0")] * 40)
    assert 100 < len(directed_vectors(wide, 0)) < 6000
    assert 3 < len(directed_vectors(deep, 0)) < 1000


def test_a_winner_may_follow_steps_whose_sums_are_past_64_bits():
    steps = Dense([[2**31 - 1, -(2**31)], [-(2**31), 5], [3, 2**30]], Step(), [2.0**-60] * 3)
    assert len(directed_vectors(Network("wide", 2, "Q1.31", [steps, Winner()]))) > 3
