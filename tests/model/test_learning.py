from fractions import Fraction

import numpy as np
import pytest
from msgspec.structs import replace

from hwnn import Dense, HwnnError, Learner, Learning, Network, competitive_layers
from hwnn.model import Model
from hwnn.model.learnable import learnable
from tests.hdl.onchip.oracle import next_noise, random_learner, update
from tests.networks import random_codes


class InFractions(Learner):
    def _number_type(self):
        return Fraction


def follow_the_oracle(learner, network, rng):
    learning, noise, errors = network.learning, network.learning.first_noise, 0
    samples = random_codes(rng, learning.sample_formats(network.formats), 6)
    for number, sample in enumerate(samples):
        sample[0] |= number % 3 > 0
        targets, inputs = sample[1 : -network.inputs], sample[-network.inputs :]
        if number == 4:
            learner.rate = int(rng.integers(learning.rate_q.max_code + 1)) * learning.rate_q.step
        answer = Model(network)(inputs[None])[0]
        assert learner.feed(sample).tolist() == answer.tolist()
        if sample[0]:
            errors += learning.is_supervised and bool((answer != targets).any())
            network = update(network, inputs.tolist(), targets.tolist(), noise, learner.rate)
            noise = next_noise(noise)
        assert learner.network == network
    assert (learner.noise, learner.errors, learner.updates) == (noise, errors, samples[:, 0].sum())
    rows = samples[:, -network.inputs :]
    assert np.array_equal(learner.answer(rows), Model(network)(rows))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(90))
def test_every_rule_against_exact_fractions(seed):
    network = random_learner(seed)
    follow_the_oracle((Learner if seed < 66 else InFractions)(network), network, np.random.default_rng(seed))


def test_formats_too_wide_for_floats_stay_exact():
    rng = np.random.default_rng(0)
    layers = [
        Dense(rng.integers(-(2**29), 2**29, shape) / 2**30, kind, None, "Q4.28", "Q2.30", "Q2.30")
        for kind, shape in (("relu", (4, 3)), ("linear", (2, 4)))
    ]
    network = Network("wide", 3, "Q1.31", layers, learning=Learning("backprop", 0.3125, "UQ1.31", "Q2.30"))
    follow_the_oracle(Learner(network), network, rng)


def unit(weight, weight_format, rate):
    layer = Dense([[weight]], "linear", None, "Q8.4", weight_format)
    return Learner(Network("unit", 1, "Q4.4", [layer], learning=Learning("delta", rate, learn_bias=False)))


def test_weights_saturate():
    learner = unit(1.5, "Q2.2", 1)
    learner.learn([16], [1000])
    assert learner.network.layers[0].weights == ((1.75,),)


def test_changes_far_below_a_step_add_up():
    learner = unit(0, "Q12.0", 2**-6)
    for _ in range(4000):
        learner.learn([1], learner.answer([1]) + 16)
    # Each change is 1/1024 of a step, with an input of 1/16.
    assert 1 <= learner.network.layers[0].weights[0][0] <= 9


def test_the_nearest_unit_alone_moves():
    centres = np.round(np.array([[0.27, 0.81], [0.42, 0.70], [0.43, 0.21]]) * 2**12) / 2**12
    distances, winner = competitive_layers(centres, "UQ0.12", one_hot=False)
    layers = [replace(distances, weight_format="UQ0.12"), winner]
    learner = Learner(Network("net", 2, "UQ0.12", layers, learning=Learning("competitive", 205 / 2048)))
    assert learner.learn([round(0.52 * 2**12), round(0.12 * 2**12)]) == [2]
    moved = np.array(learner.network.layers[0].weights)
    assert np.array_equal(moved[:2], centres[:2])
    assert moved[2] == pytest.approx([0.439, 0.201], abs=2**-11)


def test_mistakes_are_named():
    learner = unit(0, "Q2.2", 1)
    with pytest.raises(HwnnError, match="needs 1 target"):
        learner.learn([1])
    with pytest.raises(HwnnError, match="takes 1 inputs"):
        learner.answer([1, 2])
    with pytest.raises(HwnnError, match="nearest value"):
        learner.rate = 0.1
    with pytest.raises(HwnnError, match="no learning rule"):
        Learner(replace(learner.network, learning=None))


@pytest.mark.parametrize(
    ("inputs", "targets", "message"),
    [
        ([1, 0.75], [1], r"inputs\[1\] is 0.75; give its code, a whole number from -8 to 7"),
        ([8, 0], [1], r"inputs\[0\] is 8"),
        ([np.nan, 0], [1], r"inputs\[0\] is nan"),
        ([1, 0], [0.5], r"targets\[0\] is 0.5"),
        ([1, 0], [-200], r"targets\[0\] is -200"),
        ([[1, 0], [0, 1]], [[1], [1]], "one at a time"),
    ],
)
def test_what_no_core_could_be_sent_is_refused_and_changes_nothing(inputs, targets, message):
    learner = Learner(learnable(Network("line", 2, "Q2.2", [Dense([[1, 1]], "linear", None, "Q4.2")])))
    before = learner.network
    with pytest.raises(HwnnError, match=message):
        learner.learn(inputs, targets)
    assert (learner.network, learner.updates, learner.errors) == (before, 0, 0)
