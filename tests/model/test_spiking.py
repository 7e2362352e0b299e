import numpy as np
import pytest
from msgspec.structs import replace

import hwnn
from hwnn import (
    DeltaEncoder,
    Dense,
    HwnnError,
    LatencyEncoder,
    Lif,
    Network,
    RateEncoder,
    Readout,
    Spiking,
    Window,
)
from hwnn.model import Model, restarting
from hwnn.model.sparse import SparseProduct
from hwnn.spec import dumps, loads
from tests.model.spiking_oracle import answers
from tests.spiking import random_spiking_network, sparse_frames


@pytest.mark.parametrize("seed", range(80))
def test_the_model_equals_exact_fractions(seed):
    network = random_spiking_network(seed)
    frames = sparse_frames(network, max(12 // max(network.vector_counts), 2), seed)
    assert Model(network)(frames).tolist() == answers(network, frames.reshape(-1, network.inputs).tolist())
    assert loads(dumps(network)) == network


@pytest.mark.parametrize("seed", range(100, 140))
def test_event_driven_sums_are_exact(seed, monkeypatch):
    monkeypatch.setattr(restarting, "_MIN_STEP_PRODUCTS", 0)
    monkeypatch.setattr(restarting, "_MIN_JOB_PRODUCTS", 0)
    network = random_spiking_network(seed)
    if not network.is_multirate:
        network = replace(network, layers=(*network.layers, Readout(4)))
    frames = sparse_frames(network, 2, seed)
    assert Model(network)(frames).tolist() == answers(network, frames.reshape(-1, network.inputs).tolist())


def test_a_sparse_product_of_many_rows_and_inputs_is_a_matrix_product():
    rng = np.random.default_rng(0)
    weights = rng.integers(-9, 9, (131, 70)).astype(float)
    codes = rng.integers(-3, 4, (70, 5))
    product = SparseProduct(weights, np.ones(131), np.arange(70)[None], 70)
    assert np.array_equal(product(codes)[0], weights @ codes + 1)


def test_a_spiking_layer_s_delay_line_may_be_longer_than_any_tensor():
    layer = Spiking(np.ones((1, 1100)), threshold=1100, steps=70, delays=np.full((1, 1100), 64))
    assert hwnn.evaluate(Network("n", 1100, "UQ1.0", [layer]), np.ones(1100)).tolist() == [6]


def test_the_widest_potentials_are_exact():
    neurons = Lif(
        [2**19 + 2**-20, 3], leak=1 / 4096, current_leak=0.5, reset="subtract", potential_format="Q24.24"
    )
    network = Network("n", 2, "Q20.12", [neurons])
    frames = sparse_frames(network, 300)
    assert Model(network)(frames).tolist() == answers(network, frames.tolist())


def steps_of(layers, inputs, input_format="Q4.4"):
    return hwnn.evaluate(Network("n", 1, input_format, layers), np.reshape(inputs, (-1, 1))).ravel().tolist()


def test_worked_examples():
    assert steps_of([Lif(1)], [0.5] * 6) == [0, 0, 1, 0, 0, 1]
    assert steps_of([Lif(1, strict=False)], [0.5] * 4) == [0, 1, 0, 1]
    assert steps_of([Lif(1, reset="subtract")], [0.75] * 6) == [0, 1, 1, 0, 1, 1]
    assert steps_of([Lif(1, refractory=2)], [2] * 5) == [1, 0, 0, 1, 0]
    assert steps_of([Lif(None, leak=0.5)], [4, 0, 0]) == [4, 2, 1]
    assert steps_of([Lif(None, current_leak=0.5)], [4, 0, 0]) == [4, 6, 7]
    assert steps_of([DeltaEncoder(1)], [0.5, 2.5, 2.5, 2.5, 1]) == [0, 1, 1, 0, -1]
    assert steps_of([RateEncoder(4), Window(4, 4)], [0.5]) == [1, 0, 1, 0]
    assert steps_of([LatencyEncoder(4), Readout(4, "first_spike")], [1, 0.5, 0.0625, 0]) == [0, 2, 3, 4]


def test_a_read_out_restarts_the_neurons_unless_told_not_to():
    assert steps_of([Lif(1), Readout(2)], [0.5] * 4) == [0, 0]
    assert steps_of([Lif(1), Readout(2, restart=False)], [0.5] * 4) == [0, 1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Lif(0.1), "threshold: Q8.8 cannot hold 0.1"),
        (lambda: Lif(1, leak=0.1), "leak is 0.1.*such as 0.1015625"),
        (lambda: Lif(1, leak=[0.5, "a"]), "leak"),
        (lambda: Lif(1, refractory=1.5), "whole number"),
        (lambda: Lif(None, refractory=1), "never fire"),
        (lambda: Lif(-1, reset="subtract"), "thresholds of 0 or more"),
        (lambda: Lif(None, potential_format="Q20.20"), "at most 32 bits"),
        (lambda: Network("n", 3, "Q4.4", [Lif([1, 2])]), "threshold lists 2 values"),
        (lambda: Network("n", 1, "Q4.4", [DeltaEncoder(0.01)]), "multiple of 0.0625"),
        (
            lambda: Network("n", 1, "Q4.4", [RateEncoder(4), Dense([[1]], "step")]),
            "follow it with a read-out",
        ),
        (lambda: Readout(4, "mean"), "choose from count"),
    ],
)
def test_bad_layers(make, message):
    with pytest.raises(HwnnError, match=message):
        make()


def test_a_repeated_vector_is_not_a_step_of_a_recording():
    network = hwnn.Network("net", 1, "UQ0.2", [hwnn.Repeat(6), hwnn.Lif(1), hwnn.Readout(6)])
    assert hwnn.evaluate(network, [[0.5], [0.75]]).tolist() == [[2], [3]]
    with pytest.raises(hwnn.HwnnError, match="takes 1 a row"):
        hwnn.evaluate(network, np.full((2, 6, 1), 0.5))


def test_a_value_past_its_format_names_the_format_to_give():
    with pytest.raises(HwnnError, match=r"threshold: 200 is outside Q8\.8.*a wider potential_format$"):
        hwnn.Lif([1, 200])
    with pytest.raises(HwnnError, match="or give an output_format"):
        hwnn.Network("net", 1, "Q16.16", [hwnn.Readout(4)])
