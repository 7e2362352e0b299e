from pathlib import Path

import numpy as np
import pytest

import hwnn
from hwnn import Dense, Gaussian, HwnnError, Learner, Network, learnable
from hwnn.model import Model, encode_data
from tests.networks import XOR, random_codes

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("network", "rule"),
    [
        (XOR, "perceptron"),
        (hwnn.load(EXAMPLES / "rings.json"), "backprop"),
        (Network("units", 2, "UQ1.3", hwnn.competitive_layers([[0, 1], [1, 0.5]], "UQ1.3")), "competitive"),
        (hwnn.store_patterns([[1, -1, 1, -1]], update="synchronous", hold=False), "hebb"),
    ],
)
def test_the_rule_suits_the_layers_and_no_answer_changes(network, rule):
    wider = learnable(network)
    assert wider.learning.rule == rule
    assert learnable(wider) is wider
    assert learnable(wider, rate=0.5).learning.rate == 0.5
    codes = random_codes(np.random.default_rng(0), network.input_formats, 500)
    assert np.array_equal(Learner(wider).answer(codes), Model(network)(codes))
    hwnn.build_core(wider, learn=True)


@pytest.mark.slow
def test_learning_does_not_undo_a_trained_network():
    x, y = hwnn.data.digits()
    x, y = x[y < 3], y[y < 3]
    trained = hwnn.fit((x, y), hidden=6).network
    codes = encode_data(trained, x)
    learner = Learner(learnable(trained, inputs=codes))
    for row, label in zip(codes, y, strict=True):
        learner.learn(row, [label])
    assert learner.network.layers[0].weights != trained.layers[0].weights
    assert (learner.answer(codes)[:, 0] == y).mean() > 0.98


def test_what_cannot_learn_is_named():
    bell = Network("bell", 1, "Q2.2", [Dense([[1]], Gaussian(), None, "UQ1.4")])
    with pytest.raises(HwnnError, match=r"bell cannot learn as it is: .*plain linear, relu"):
        learnable(bell, "backprop")
    with pytest.raises(HwnnError, match="hardware learns by perceptron"):
        learnable(XOR, "fuzzy")
    with pytest.raises(HwnnError, match="above 0"):
        learnable(XOR, rate=0)


def test_layers_that_no_rule_trains_are_named_before_any_format():
    layers = [
        hwnn.radial_layer([[0.25], [0.75]], 0.5, "UQ1.7"),
        hwnn.Dense([[5, -5]], "linear", None, "Q4.4"),
    ]
    with pytest.raises(HwnnError, match=r"no rule trains its layers \(distance, linear\)"):
        hwnn.learnable(hwnn.Network("bells", 1, "UQ0.6", layers))
