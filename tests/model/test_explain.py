from fractions import Fraction

import numpy as np
import pytest
from fixedpoint import FixedPoint

from hwnn import Dense, Distance, HwnnError, Network, Winner, explain
from hwnn.model import to_values
from tests.model import oracle
from tests.networks import XOR, random_codes, random_network, random_stack


def exact(value):
    code = int(value.bits) - (2 ** len(value) if value.signed and value.bits["msb"] else 0)
    return Fraction(code, 2**value.n)


@pytest.mark.slow
@pytest.mark.parametrize("max_width", [3, 8, 32])
def test_the_steps_add_up_to_the_exact_sum(max_width):
    for seed in range(60):
        network = (random_network if seed % 2 else random_stack)(seed, max_width)
        [codes] = random_codes(np.random.default_rng(seed), network.input_formats, 1)
        blocks = [codes, *oracle.trace(network, codes)]
        for index, layer in enumerate(network.layers):
            if isinstance(layer, Dense | Distance):
                before, after = (oracle.to_values(blocks[k], network.formats[k]) for k in (index, index + 1))
                shown = explain(network, to_values(codes, network.input_formats), index, len(after) - 1)
                assert isinstance(shown.sum, FixedPoint)
                assert exact(shown.sum) == oracle.sums(layer, before)[-1]
                assert exact(shown.output) == after[-1]
                assert Fraction(str(shown).splitlines()[-2].split()[-2]) == exact(shown.sum)


def test_the_table():
    rows = [
        line.split()[:1] + line.split()[1::2] for line in str(explain(XOR, [0, 1], neuron=1)).splitlines()
    ]
    assert rows[1:4] == [["bias", "-0.5"], ["x0", "-1", "0", "0", "-0.5"], ["x1", "1", "1", "1", "0.5"]]


@pytest.mark.parametrize(
    ("inputs", "place", "message"),
    [
        ([0, 1], (1, 0), r"layer 1 is not a dense, distance, conv or scale layer of net; choose from \[0\]"),
        ([0, 1], (-2, 0), "layer is -2"),
        ([0, 1], (0, 2), "neuron is 2; .* from 0 to 1"),
        ([[0, 1], [1, 1]], (0, 0), "one at a time"),
        ([0, np.nan], (0, 0), "not a finite number"),
    ],
)
def test_mistakes(inputs, place, message):
    with pytest.raises(HwnnError, match=message):
        explain(Network("net", 2, "UQ1.0", [XOR.layers[0], Winner()]), inputs, *place)


def test_an_unsigned_bias_and_a_signed_product_do_not_overflow():
    network = Network("net", 1, "Q1.2", [Dense([[0.75]], "linear", [1.5], "Q4.4")])
    assert explain(network, [0.75]).sum == 2.0625


def test_a_network_with_no_neurons_offers_no_empty_choice():
    with pytest.raises(HwnnError, match="none to explain"):
        explain(Network("best", 2, "Q2.2", [Winner()]), [0, 1])
