import numpy as np
import pytest
from msgspec.structs import replace

import hwnn
from hwnn import Dense, Feedback, HwnnError, Learner, Learning, Lif, Network, Readout, Winner
from hwnn.spec import dumps
from tests.model.stdp_oracle import StdpOracle, random_stdp_network, random_steps

# Input 1 alone makes the neuron fire, and input 0 never does.
SYNAPSES = Dense([[0.25, 1]], "linear", output_format="Q4.12", weight_format="Q2.12")
PAIR = Network("pair", 2, "UQ1.0", [SYNAPSES, Lif(0.875, leak=1)])


@pytest.mark.parametrize("seed", range(16))
def test_the_model_against_exact_fractions(seed):
    network = random_stdp_network(seed)
    model = Learner(network)
    oracle = StdpOracle(network)
    for step, sample in enumerate(random_steps(network, 30, np.random.default_rng(seed))):
        if step == 20:
            model.reset()
            oracle.reset()
            model.rate = oracle.rate = 0.4375
        assert model.feed(sample).tolist() == oracle.feed(sample)
        assert list(map(list, model.network.layers[-2].weights)) == oracle.weights


@pytest.mark.parametrize(
    ("delay", "change"), [(0, 1 / 8), (1, 1 / 16), (3, 1 / 64), (-1, -3 / 64), (-2, -9 / 256)]
)
def test_a_pair_of_spikes_changes_a_weight_by_the_exponential_window(delay, change):
    learning = Learning("stdp", rate=1 / 8, depression=0.5, pre_leak=0.5, post_leak=0.25)
    model = Learner(replace(PAIR, learning=learning))
    for step in range(8):
        assert model.learn([step == 3, step == 3 + delay]) == (step == 3 + delay)
    assert model.network.layers[0].weights[0][0] == 0.25 + change


@pytest.mark.parametrize("seed", range(6))
def test_without_the_flag_it_is_the_ordinary_network(seed):
    network = random_stdp_network(seed)
    spikes = random_steps(network, 40, np.random.default_rng(seed))[:, 1:]
    model = Learner(network)
    expected = hwnn.evaluate(network, spikes)
    assert np.array_equal(model.responses(spikes[None])[0], expected)
    assert np.array_equal(model.answer(spikes), expected)
    assert model.network == network and model.updates == 0


def test_learnable_keeps_the_weights_and_drops_a_read_out(tmp_path):
    synapses = Dense([[0.25, -0.125, 0, -6], [3, 1, -6, 0]], "linear", output_format="Q8.8")
    layers = [Feedback(source=2), synapses, Lif(1), Readout(5), Winner()]
    network = hwnn.learnable(Network("net", 2, "UQ1.0", layers))
    assert [layer.kind for layer in network.layers] == ["feedback", "dense", "lif"]
    assert network.layers[1].weights == synapses.weights and network.layers[1].weight_format == "Q4.12"
    assert (network.learning.rule, network.learning.bounds) == ("stdp", (-0.125, 4))
    hwnn.save(network, tmp_path / "net.json")
    assert hwnn.load(tmp_path / "net.json") == network
    assert "leak" not in dumps(hwnn.learnable(Network("net", 2, "UQ1.0", [SYNAPSES])))


@pytest.mark.parametrize(
    ("fields", "learning", "message"),
    [
        ({"input_format": "UQ2.0"}, {}, "needs spikes as inputs"),
        ({"layers": [SYNAPSES]}, {}, "then lif neurons that fire"),
        ({"layers": [SYNAPSES, Lif(None)]}, {}, "then lif neurons that fire"),
        ({}, {"bounds": (0, 2)}, "bounds: "),
        ({}, {"bounds": (1, 0)}, "the least weight and then a greater"),
        ({}, {"pre_leak": 0.1}, "pre_leak is 0.1; give a binary fraction"),
        ({}, {"depression": -1}, "depression is -1"),
        ({}, {"rate_format": "Q2.8"}, "never negative"),
    ],
)
def test_what_stdp_cannot_train_is_one_clear_error(fields, learning, message):
    with pytest.raises(HwnnError, match=message):
        replace(PAIR, learning=Learning("stdp", 0.125, **learning), **fields)


def test_targets_are_refused():
    with pytest.raises(HwnnError, match="leave out the targets"):
        Learner(replace(PAIR, learning=Learning("stdp", rate=1 / 8))).learn([0, 1], [1])
