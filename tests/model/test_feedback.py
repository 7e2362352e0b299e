import json

import numpy as np
import pytest

import hwnn
from hwnn import Dense, Feedback, HwnnError, Network, Winner
from hwnn.model import Model
from hwnn.spec import dumps, loads
from tests.machines import COUNTER, MACHINES, PLANT, answers, dense
from tests.networks import random_codes


def test_a_typed_file_halves_and_adds():
    layer = {"kind": "dense", "weights": [[1, 0.5]], "activation": "linear", "output_format": "Q4.4"}
    typed = {"version": 1, "name": "leaky", "inputs": 1, "input_format": "Q4.4"}
    network = loads(json.dumps({**typed, "layers": [{"kind": "feedback"}, layer]}))
    assert loads(dumps(network)) == network
    assert hwnn.evaluate(network, [[4], [0], [0], [1]])[:, 0].tolist() == [4, 2, 1, 1.5]
    assert hwnn.evaluate(network, [4]).tolist() == [4]
    assert hwnn.predict(network, [[4], [0], [0]]).values[:, 0].tolist() == [4, 2, 1]
    explained = hwnn.explain(network, [[4], [0], [0]], layer=1)
    assert ([float(term.input) for term in explained.terms], float(explained.output)) == ([0, 2], 1)


def test_the_order_of_the_taps():
    network = Network(
        "taps", 2, "UQ4.0", [Feedback(2, 1), Dense([[1, 1, 0, 0, 0, 0]], "linear", None, "UQ5.0")]
    )
    assert Model(network).trace(np.array([[1, 2], [3, 4], [5, 6]]))[0][-1].tolist() == [5, 6, 3, 4, 7, 3]


@pytest.mark.slow
@pytest.mark.parametrize("network", MACHINES, ids=lambda each: each.name)
def test_sequences_match_the_oracle(network):
    codes = random_codes(np.random.default_rng(0), network.input_formats, 420)
    expected = [*answers(network, codes[:1]), *answers(network, codes[1:290]), *answers(network, codes[290:])]
    model = Model(network)
    assert model.sequences(codes, [0, 1, 290]).outputs.tolist() == expected
    states = model.sequences(codes[1:100]).states
    assert model.sequences(codes[100:290], [0], states).outputs.tolist() == expected[100:290]
    assert model(codes[:0]).shape == (0, network.outputs)


def test_a_machine_that_never_forgets_is_exact_over_many_pieces():
    codes = random_codes(np.random.default_rng(0), COUNTER.input_formats, 6000)
    assert np.array_equal(Model(COUNTER)(codes), (np.cumsum(codes, axis=0) + 32) % 64 - 32)


def test_wide_state_stays_exact():
    network = Network("wide", 1, "Q32.0", [Feedback(), Dense([[1, 1]], "linear", None, "Q32.0")])
    assert Model(network)(np.array([[2**30 + 1], [1], [1]]))[-1, 0] == 2**30 + 3


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (lambda: [Feedback(0)], "needs past_outputs or past_inputs"),
        (lambda: [Feedback(-1)], "past_outputs is -1"),
        (lambda: [Feedback(0, 1, 1)], "a source needs past_outputs"),
        (lambda: [dense(1, 1), Feedback()], r"layers\[1\]: the source is layer 1.*past_outputs 0"),
        (lambda: [Feedback(source=5), dense(2, 1)], "the source is layer 5"),
        (lambda: [Feedback(), Winner()], "put neurons between"),
        (lambda: [Feedback(), *PLANT.layers[1:]], "each row has 4 weights, but 2 values"),
    ],
)
def test_mistakes_are_named(layers, message):
    with pytest.raises(HwnnError, match=message):
        Network("mistaken", 1, "Q2.2", layers())
