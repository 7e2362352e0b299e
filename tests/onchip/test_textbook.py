"""The worked examples, in simulated Verilog. Weights are read from the hardware's memories."""

import numpy as np
import pytest

from hwnn import Dense, Learning, LockStep, Network, Recurrent, Sigmoid, Step, build_core


def test_the_perceptron_learns_and_epoch_by_epoch():
    # Scaled by ten, as no binary fraction holds 0.1.
    layer = Dense([[3, -1]], Step(), [-2], None, "Q4.0")
    learning = Learning("perceptron", 1, "UQ1.0", "Q2.0", learn_bias=False)
    pair = LockStep(build_core(Network("gate", 2, "UQ1.0", [layer], learning=learning), learn=True))
    epochs = []
    for _ in range(5):
        wrong = sum(pair.feed([1, a & b, a, b])[0] != a & b for a in (0, 1) for b in (0, 1))
        epochs.append((pair.network.layers[0].weights[0], wrong))
    assert epochs == [((3, 0), 2), ((2, 0), 1), ((2, 1), 2), ((1, 1), 1), ((1, 1), 0)]


def one_step(weights, biases, rate, inputs, targets, **options):
    def held(values, bits):
        return np.round(np.array(values) * 2**bits) / 2**bits

    layers = [
        Dense(held(rows, 20), Sigmoid(2**-8), held(bias, 20), "UQ1.10", "Q2.20", "Q2.20")
        for rows, bias in zip(weights, biases, strict=True)
    ]
    learning = Learning("backprop", held(rate, 12), "UQ0.12", "Q1.19", **options)
    pair = LockStep(
        build_core(Network("net", 2, "UQ1.12", layers, learning=learning), learn=True, multipliers=2)
    )
    answer = pair.feed([1, *np.round(np.array(targets) * 2**10), *np.round(np.array(inputs) * 2**12)])
    return answer / 2**10, pair.network.layers


@pytest.mark.slow
def test_negnevitskys_step():
    weights = [[0.5, 0.4], [0.9, 1.0]], [[-1.2, 1.1]]
    answer, (hidden, output) = one_step(weights, ([-0.8, 0.1], [-0.3]), 0.1, [1, 1], [0])
    assert answer == pytest.approx([0.5097], abs=2**-10)
    # The book gives four places.
    assert np.ravel(hidden.weights) == pytest.approx([0.5038, 0.4038, 0.8985, 0.9985], abs=1e-4)
    assert output.weights[0] == pytest.approx([-1.2067, 1.0888], abs=1e-4)
    assert hidden.bias + output.bias == pytest.approx([-0.7962, 0.0985, -0.3127], abs=1e-4)


@pytest.mark.slow
def test_mazurs_step():
    weights = [[0.15, 0.20], [0.25, 0.30]], [[0.40, 0.45], [0.50, 0.55]]
    biases, targets = ([0.35] * 2, [0.6] * 2), [0.01, 0.99]
    answer, (hidden, output) = one_step(weights, biases, 0.5, [0.05, 0.1], targets, learn_bias=False)
    assert ((answer - targets) ** 2).sum() / 2 == pytest.approx(0.298371109, abs=2**-10)
    assert np.ravel(hidden.weights) == pytest.approx(
        [0.149780716, 0.199561432, 0.249751144, 0.299502287], abs=3e-6
    )
    assert np.ravel(output.weights) == pytest.approx(
        [0.358916480, 0.408666186, 0.511301270, 0.561370121], abs=1e-4
    )
    assert hidden.bias + output.bias == pytest.approx([0.35, 0.35, 0.6, 0.6], abs=2**-20)


def test_a_hopfield_net_stores_two_patterns():
    layer = Recurrent(np.zeros((3, 3)), Step(low=-1), weight_format="Q4.0")
    network = Network("memory", 3, "Q2.0", [layer], learning=Learning("hebb", 1, "UQ1.0", "Q2.0"))
    pair = LockStep(build_core(network, learn=True))
    pair.feed([[1, 1, 1, 1], [1, -1, -1, -1]])
    assert pair.network.layers[0].weights == ((0, 2, 2), (2, 0, 2), (2, 2, 0))
    assert pair.feed([0, 1, -1, 1]).tolist() == [1, 1, 1]
