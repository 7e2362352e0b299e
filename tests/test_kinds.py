"""Distance units, products and winners: the model against exact fractions, and both cores against it."""

import numpy as np
import pytest

import hwnn
from hwnn import Dense, Distance, HwnnError, Network, Products, Winner, threshold_layer
from hwnn.model import Model
from hwnn.spec import dumps, loads
from tests.hdl.circuits import assert_neurons_match
from tests.hdl.folded.driver import check_core, random_architecture
from tests.model import oracle
from tests.networks import pick, random_codes, random_stack

CENTRES = np.round(np.array([[0.27, 0.81], [0.42, 0.70], [0.43, 0.21]]) * 256) / 256


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_the_model_and_the_parallel_circuit(seed):
    rng = np.random.default_rng(seed)
    network = random_stack(seed, pick(rng, [3, 6, 6, 6, 32]), 4)
    assert loads(dumps(network)) == network
    codes = random_codes(rng, network.input_formats, 12)
    for row, *layers in zip(codes, *Model(network).trace(codes), strict=True):
        assert [each.tolist() for each in layers] == oracle.trace(network, row)
    if max(each.width for formats in network.formats for each in formats) <= 16:
        style = {"family": pick(rng, ["ice40", "ecp5"]), "plain": seed % 5 == 0}
        assert_neurons_match(hwnn.build_core(network, **style))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_the_folded_core(seed):
    rng = np.random.default_rng(seed)
    architecture = random_architecture(rng)
    architecture["multipliers"] += 2
    network = random_stack(seed, 6)
    architecture["loadable"] &= any(hasattr(layer, "weights") for layer in network.layers)
    check_core(hwnn.build_core(network, **architecture), rng)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [{}, {"multipliers": 2, "loadable": True}])
def test_the_nearest_unit_wins_and_not_the_largest_product(architecture):
    units = [Distance(CENTRES, "linear", output_format="UQ2.16"), Winner(lowest=True, one_hot=True)]
    network = Network("competitive", 2, "UQ0.8", units)
    assert hwnn.evaluate(network, [0.52, 0.12]).tolist() == [0, 0, 1]
    by_product = Network("dots", 2, "UQ0.8", [Dense(CENTRES, "linear", output_format="UQ2.16"), Winner()])
    assert hwnn.evaluate(by_product, [0.52, 0.12]).tolist() == [1]
    assert hwnn.check(network, vectors=5000, **architecture)


def test_one_neuron_of_second_order_computes_xor():
    network = Network("xor2", 2, "UQ1.0", [Products.up_to(2, 2), threshold_layer([[1, 1, -2]], [0.5])])
    assert hwnn.evaluate(network, [[0, 0], [0, 1], [1, 0], [1, 1]]).ravel().tolist() == [0, 1, 1, 0]
    assert hwnn.check(network)


@pytest.mark.parametrize(
    ("terms", "cause"),
    [([], "lists of inputs"), ([[0], []], "lists of inputs"), ([[2]], "no input 2"), ([[0] * 5], "32 bits")],
)
def test_bad_terms(terms, cause):
    with pytest.raises(HwnnError, match=cause):
        Network("net", 2, "Q4.4", [Products(terms)])
