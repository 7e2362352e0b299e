import numpy as np
import pytest

from hwnn import Dense, Format, HwnnError, Network, Winner, evaluate, threshold_layer
from hwnn.model import Model, to_values
from hwnn.spec import OVERFLOWS, ROUNDINGS
from hwnn.verify.stimulus.directed import directed_vectors
from tests.model import oracle
from tests.networks import XOR, random_codes, random_network


def assert_exact(network, codes):
    expected = [oracle.trace(network, row) for row in codes]
    model = Model(network)
    for index, layer in enumerate(model.trace(codes)):
        assert layer.tolist() == [row[index] for row in expected]
    assert model(codes).tolist() == [row[-1] for row in expected]
    real = evaluate(network, to_values(codes, network.input_formats))
    assert real.tolist() == [oracle.to_values(row[-1], network.output_formats) for row in expected]


def one_layer(input_format, weights, *arguments, **options):
    return Network("net", len(weights[0]), input_format, [Dense(weights, *arguments, **options)])


@pytest.mark.slow
@pytest.mark.parametrize("max_width", [4, 8, 12, 20, 32])
def test_random_networks_equal_exact_fractions(max_width):
    for seed in range(50):
        network = random_network(seed, max_width)
        assert_exact(network, random_codes(np.random.default_rng(seed), network.input_formats, 12))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 112))
def test_corners_equal_exact_fractions(seed):
    network = random_network(seed, [8, 16, 32][seed % 3], max_neurons=3)
    assert_exact(network, directed_vectors(network, seed))


@pytest.mark.slow
@pytest.mark.parametrize("bits", [22, 23, 24, 25, 51, 52, 53, 54, 60, 61, 62, 63])
def test_sums_at_the_limit_of_each_number_type_are_exact(bits):
    width = bits // 2 + 1
    weight, formats = 2 ** (bits - width) - 1, [f"UQ{width}.0", "Q3.0"]
    codes = np.array([(2**width - 1 - below, small) for below in (0, 1) for small in range(-4, 4)])
    for rounding in ROUNDINGS:
        for overflow in OVERFLOWS:
            for output in "Q3.0", "Q4.-1", f"Q{bits}.{2 - bits}":
                rows = [[weight, 1], [-weight, 1]]
                assert_exact(
                    one_layer(formats, rows, "linear", None, output, None, None, rounding, overflow), codes
                )


@pytest.mark.parametrize("activation", ["linear", "relu", "step", "sigmoid", "tanh"])
def test_formats_at_the_ends_of_their_range(activation):
    formats = ["Q64.-60", "Q-60.64"]
    codes = random_codes(np.random.default_rng(0), list(map(Format.parse, formats)), 30)
    outputs = {"step": ["Q2.0"], "sigmoid": ["UQ-10.16", "UQ64.-60"], "tanh": ["Q1.16", "Q64.-60"]}
    for weight in 2.0**-64, -(2.0**60):
        for output in outputs.get(activation, formats):
            for rounding in "up", "nearest":
                rows = [[weight, weight], [0, weight]]
                assert_exact(one_layer(formats, rows, activation, None, output, rounding=rounding), codes)


def test_many_rows_give_what_each_gives_alone():
    network = random_network(2)
    codes = random_codes(np.random.default_rng(0), network.input_formats, 50)
    many = np.tile(codes, (2001, 1))
    assert np.array_equal(Model(network)(many), np.tile(Model(network)(codes), (2001, 1)))
    expected = to_values(Model(network)(many), network.output_formats)
    assert np.array_equal(evaluate(network, to_values(many, network.input_formats)), expected)


def test_xor():
    assert evaluate(XOR, [[0, 0], [0, 1], [1, 0], [1, 1]]).tolist() == [[0], [1], [1], [0]]
    assert evaluate(XOR, [0, 1]).tolist() == [1]
    assert evaluate(XOR, np.empty((0, 2))).shape == (0, 1)


def test_the_sum_does_not_inherit_the_inputs_format():
    assert evaluate(one_layer("Q1.7", [[0.75] * 4], "linear", None, "Q4.4", "Q1.7"), [0.75] * 4) == 2.25


def test_the_sum_is_not_cut_to_the_thresholds_width():
    assert evaluate(Network("net", 2, "UQ8.0", [threshold_layer([[1, 1]], [5])]), [128, 128]) == 1


def test_an_unsigned_all_ones_value_is_above_a_signed_five():
    assert evaluate(Network("net", 2, ["Q4.0", "UQ4.0"], [Winner()]), [5, 15]) == 1


@pytest.mark.parametrize(("overflow", "expected"), [("wrap", [-6, 6]), ("clamp", [7, -8])])
def test_overflow(overflow, expected):
    network = one_layer("Q5.0", [[1, 1]], "linear", None, "Q4.0", overflow=overflow)
    assert evaluate(network, [[2, 8], [-2, -8]]).ravel().tolist() == expected


@pytest.mark.parametrize(("strict", "expected"), [(False, [-1, 1, 1]), (True, [-1, -1, 1])])
def test_both_tie_rules(strict, expected):
    network = Network("net", 1, "UQ2.0", [threshold_layer([[1]], [1], strict=strict, low=-1)])
    assert evaluate(network, [[0], [1], [2]]).ravel().tolist() == expected


def test_one_step_wins_and_equal_scores_give_the_lower_index():
    scores = [[100, 100.0625, 100], [3, 7, 7], [-1, -1, -1]]
    assert evaluate(Network("net", 3, "Q8.4", [Winner()]), scores).ravel().tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([0, 1, 1], r"shape \(3,\), but xor_net takes 2"),
        ([[0, 1], [0]], "must be numbers"),
        (["a", "b"], "must be numbers"),
        ([0, 10**400], "must be numbers"),
        ([0, None], "input 1 of row 0 is not a finite"),
        (np.vstack([np.zeros((70_000, 2)), [np.inf, 0]]), "input 0 of row 70000 is not a finite"),
    ],
)
def test_bad_inputs(inputs, message):
    with pytest.raises(HwnnError, match=message):
        evaluate(XOR, inputs)
