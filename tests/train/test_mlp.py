import numpy as np
import pytest

from hwnn import Column, Format, Network, evaluate
from hwnn.data import read
from hwnn.train.mlp import LayerFormats, Mlp, losses
from hwnn.train.options import HIDDEN_ACTIVATIONS
from hwnn.train.quantise import Widths, as_layers, quantised
from hwnn.train.scaling import Scaling


def random_net(sizes, activation, rng):
    net = Mlp(sizes, activation, rng.random(sizes[0], np.float32))
    net.parameters[:] = rng.normal(0, 0.6, len(net.parameters))
    return net


@pytest.mark.parametrize("classes", [True, False])
@pytest.mark.parametrize("activation", HIDDEN_ACTIVATIONS)
def test_gradients_match_finite_differences(activation, classes):
    rng = np.random.default_rng(1)
    net, inputs, targets = (
        random_net((3, 4, 3, 2), activation, rng),
        rng.normal(size=(6, 3)),
        np.eye(2)[[0, 1] * 3],
    )
    gradient, expected = np.zeros(len(net.parameters)), []
    net.gradient(inputs, targets, net.views(gradient), classes=classes)
    for index, value in enumerate(net.parameters.copy()):
        ends = []
        for shift in 1e-3, -1e-3, 0:
            net.parameters[index] = value + shift
            ends.append(losses(net(inputs), targets, classes=classes).mean())
        expected.append((ends[0] - ends[1]) / 2e-3)
    np.testing.assert_allclose(gradient, expected, atol=2e-4)


@pytest.mark.parametrize(
    ("activation", "output_format", "sums", "outputs", "slopes"),
    [
        ("relu", "UQ2.1", [-1, 0.2, 0.3], [0, 0, 0.5], [0, 0, 1]),
        ("sigmoid", "UQ0.2", [-3, 0.3, 1], [0, 0.5, 0.75], [0, 0.25, 0.1875]),
        ("tanh", "Q1.1", [-3, 0.2, 0.4], [-1, 0, 0.5], [0, 1, 0.75]),
    ],
)
def test_slopes_follow_from_the_rounded_outputs(activation, output_format, sums, outputs, slopes):
    net = Mlp((1, 3, 1), activation, np.zeros(1, np.float32))
    net.formats = [LayerFormats(Format.parse("Q4.4"), 1, Format.parse(output_format))]
    found = net.activate(0, np.array(sums, np.float32))
    assert [array.tolist() for array in found] == [outputs, slopes]


@pytest.mark.parametrize("activation", HIDDEN_ACTIVATIONS)
def test_training_rounds_as_the_model_does(activation):
    rng = np.random.default_rng(2)
    scaling = Scaling([Column()] * 3, read(rng.normal(size=(300, 3))).fields, np.arange(300))
    net = quantised(random_net((3, 6, 5, 2), activation, rng), scaling, Widths(5, 4, 4), scaling.inputs)
    network = Network("n", 3, scaling.formats(5), as_layers(net, scaling.formats(5)))
    inputs = scaling.rounded(scaling.inputs, 5)
    half_step = network.output_formats[0].step / 2
    assert np.abs(evaluate(network, inputs) - net(inputs)).max() <= half_step


@pytest.mark.parametrize("bits", [2, 4, 7])
@pytest.mark.parametrize(
    ("activation", "curve"), [("sigmoid", lambda s: 1 / (1 + np.exp(-s))), ("tanh", np.tanh)]
)
def test_the_grid_keeps_curves_within_one_step(activation, curve, bits):
    scaling = Scaling([Column()], read(np.linspace(0, 1, 50)).fields, np.arange(50))
    net = Mlp((1, 1, 1), activation, np.full(1, 2, np.float32))
    net.weights[0][:], net.weights[1][:] = 4, 1
    layer = as_layers(quantised(net, scaling, Widths(12, 4, bits), scaling.inputs), scaling.formats(12))[0]
    inputs = np.arange(4096)[:, None] / 1024
    outputs = evaluate(Network("n", 1, "UQ2.10", [layer]), inputs)
    errors = np.abs(outputs - curve(inputs * layer.weights[0][0] + layer.bias[0]))
    assert layer.activation.grid
    assert errors.max() <= layer.output_formats[0].step
