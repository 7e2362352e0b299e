import json

import nir
import numpy as np
import pytest
from msgspec.structs import replace

import hwnn
from hwnn import AveragePool, Conv, Dense, Feedback, HwnnError, Lif, Network, Readout, Scale, Spiking
from hwnn.cli import main
from tests.spiking import random_spiking_network

WEIGHTS = np.random.default_rng(0).integers(-4, 8, (5, 8)) / 8
SUMS = Dense(np.ones((8, 16)), "linear", None, "Q4.4")


def recurrent(**options):
    synapses = Dense(WEIGHTS, "linear", [0.125] * 5, "Q8.3")
    return Network(
        "net", 3, "UQ1.0", [Feedback(source=2), synapses, Lif(potential_format="Q8.24", **options)]
    )


def without_rounding(layer):
    """The layer as NIR can say it, in formats so wide that they act as floats do."""
    if isinstance(layer, Lif):
        bias = 0 if layer.reset == "subtract" else layer.bias
        fmt = "Q16.30" if layer.fires else "Q14.18"
        return replace(layer, refractory=0, adaptation=0, recovery=0, bias=bias, potential_format=fmt)
    if isinstance(layer, Dense | Conv | Scale | Readout):
        return replace(layer, output_format="Q14.12")
    return layer


@pytest.mark.slow
def test_the_graph_of_a_random_network_gives_its_spikes(tmp_path):
    spikes = 0
    for seed in range(30):
        network = random_spiking_network(seed)
        if any(isinstance(layer, Lif) and layer.fires for layer in network.layers):
            network = replace(network, layers=tuple(map(without_rounding, network.layers)))
            result = hwnn.export_nir(network, tmp_path / "net.nir")
            assert result.spikes.differ == 0, seed
            spikes += result.spikes.spikes
    assert spikes > 1000


@pytest.mark.parametrize(
    ("neurons", "reset"),
    [
        ({"threshold": 1}, None),
        ({"threshold": [1, 2, 1, 0.5, 1], "leak": 0.25, "strict": False, "bias": 0.125}, None),
        ({"threshold": 1, "leak": 0.5, "current_leak": 0.5, "reset_potential": -0.5}, None),
        ({"threshold": 1, "reset": "subtract", "leak": 0.125}, None),
        ({"threshold": 1, "reset": "subtract", "current_leak": 0.5, "leak": 0.5}, None),
        ({"threshold": 1, "reset": "subtract"}, "subtract"),
        ({"threshold": 1, "reset": "subtract", "leak": 0.5, "reset_delay": True}, None),
        ({"threshold": 1, "reset": "subtract", "leak": 0.5, "reset_delay": True}, "subtract"),
        ({"threshold": 1, "reset": "subtract", "strict": False}, "subtract"),
    ],
)
def test_a_round_trip_gives_the_same_spikes(neurons, reset, tmp_path):
    network = recurrent(**neurons)
    inputs = np.random.default_rng(1).random((100, 3)) < 0.3
    hwnn.export_nir(network, tmp_path / "net.nir", reset=reset)
    back = hwnn.import_model(tmp_path / "net.nir", inputs, dt=1e-4, max_loss=0).network
    expected = hwnn.evaluate(network, inputs)
    assert 0.02 < expected.mean() < 0.98
    assert np.array_equal(hwnn.evaluate(back, inputs), expected)


def test_the_graph_has_the_parameters_of_its_time_step(tmp_path):
    network = replace(recurrent(threshold=1, leak=0.25, current_leak=0.5), dt=0.002)
    result = hwnn.export_nir(network, tmp_path / "net.nir")
    nodes = nir.read(tmp_path / "net.nir").nodes
    neurons = nodes["layer02_neurons"].nodes["neurons"]
    assert (neurons.tau_mem[0], neurons.r[0], neurons.tau_syn[0], neurons.w_in[0]) == (0.008, 4, 0.004, 2)
    assert np.array_equal(nodes["layer01_synapses"].weight, WEIGHTS[:, :3])
    assert "--dt 1e-4" in result.warnings[0]


def test_the_command_says_what_it_leaves_outside(tmp_path, capsys):
    hwnn.save(Network("net", 8, "UQ0.4", [Spiking(WEIGHTS, 1, 16), hwnn.Winner()]), tmp_path / "net.json")
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).random((9, 8)))
    command = ["export", str(tmp_path / "net.json"), "-o", str(tmp_path / "net.nir")]
    assert main([*command, "--data", str(tmp_path / "rows.npy"), "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["before"] == ["rate coding over 16 steps, with a full scale of 1"]
    assert facts["after"] == ["a read-out of the count after 16 steps", "a winner layer"]
    assert (facts["spikes"]["bits"], facts["spikes"]["differ"], facts["warnings"]) == (9 * 16 * 5, 0, [])
    assert main([*command, "--multipliers", "4"]) == 2


def test_saturation_shows_in_the_comparison(tmp_path):
    network = Network("net", 8, "UQ1.0", [Dense(WEIGHTS, "linear", None, "Q0.3"), Lif(1)])
    assert hwnn.export_nir(network, tmp_path / "net.nir").spikes.differ > 0


def test_saturation_shows_in_neurons_that_never_fire(tmp_path):
    network = Network("net", 1, "UQ1.0", [Dense([[3]], "linear", None, "UQ1.0"), Lif(None, leak=1)])
    result = hwnn.export_nir(network, tmp_path / "net.nir")
    assert result.max_error == 2
    assert "by up to 2." in str(result)


def test_a_users_file_is_kept(tmp_path):
    path = tmp_path / "net.nir"
    path.write_text("mine")
    with pytest.raises(HwnnError, match="--force"):
        hwnn.export_nir(recurrent(threshold=1), path)
    assert path.read_text() == "mine"


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([Lif(1, refractory=2)], r"layers\[0\] \(lif\): NIR's neurons have no refractory"),
        ([Lif(1, adaptation=0.5)], "no adaptation"),
        ([Dense(WEIGHTS, "relu", None, "Q4.4"), Lif(1)], "only linear synapses"),
        ([Feedback(source=1), SUMS, Lif(1)], "give a lif layer as its source"),
        ([Feedback(source=4), SUMS, Feedback(0, 1), SUMS, Lif(1)], "sums of recurrent synapses"),
        ([Lif(1), AveragePool(2)], "rounds its means"),
        ([Lif(1), hwnn.MaxPool(2)], "no such node"),
        ([Dense(WEIGHTS, "step")], "no spiking neurons"),
        ([Spiking(WEIGHTS, 1, 4), Spiking(WEIGHTS.T, 1, 4)], "between its layers"),
    ],
)
def test_what_nir_cannot_say_is_refused(layers, message, tmp_path):
    with pytest.raises(HwnnError, match=message):
        hwnn.export_nir(Network("net", 8, "UQ1.0", layers, input_shape=(2, 2, 2)), tmp_path / "net.nir")
    assert not list(tmp_path.iterdir())
