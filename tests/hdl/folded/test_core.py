import re

import numpy as np
import pytest

from hwnn import Dense, HwnnError, Network, Winner, build_core, threshold_layer
from tests.hdl.folded.driver import access, check_core, random_architecture, simulate, stream
from tests.networks import XOR, pick, random_network

AND = Network("gate", 2, "UQ1.0", [threshold_layer([[1, 1]], [2])])
OR = Network("gate", 2, "UQ1.0", [threshold_layer([[1, 1]], [1])])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_values_probes_and_timing_of_random_cores(seed):
    rng = np.random.default_rng(seed)
    network = random_network(seed, pick(rng, [3, 8, 8, 8, 32]), pick(rng, [3, 6, 12]), 4)
    check_core(build_core(network, **random_architecture(rng)), rng)


@pytest.mark.parametrize("multipliers", [1, 2, 3, 6])
def test_xor_from_one_multiplier_to_one_a_weight(multipliers):
    core = build_core(XOR, multipliers=multipliers)
    assert core.multipliers <= multipliers and (core.interval == 1) == (multipliers == 6)
    check_core(core, np.random.default_rng(0))


@pytest.mark.parametrize("beat", [1, 2, 4, 7])
def test_a_winner_before_and_after_dense_layers(beat):
    scores = Dense([[1], [-1], [0.5]], "linear", [0, 4, 1], "Q5.1")
    network = Network("winners", 7, ["Q2.0", "UQ1.1"] * 3 + ["Q1.1"], [Winner(), scores, Winner()])
    check_core(build_core(network, multipliers=beat, beat=beat), np.random.default_rng(beat))


def test_and_becomes_or_although_its_own_bias_format_is_too_narrow():
    core = build_core(AND, loadable=True)
    assert (core.multipliers, core.interval) == (2, 1)

    async def bench(ctx):
        await stream(ctx, core, AND, np.random.default_rng(0), 20)
        for address, word in np.transpose(core.weight_map.words(AND, OR)).tolist():
            await access(ctx, core, address, word)
        await stream(ctx, core, OR, np.random.default_rng(0), 20)

    simulate(core, bench)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (XOR, "its shape is 2-2-1, and the core's is 2-1"),
        (Network("gate", 2, "UQ2.0", OR.layers), "input_format"),
        (Network("gate", 2, "UQ1.0", [threshold_layer([[1, 1]], [1], strict=True)]), "activation"),
        (
            Network("gate", 2, "UQ1.0", [threshold_layer([[1, -1]], [1])]),
            r"UQ1.0 cannot hold -1.0 at \[0\]\[1\]",
        ),
    ],
)
def test_only_weights_that_fit_can_be_loaded(other, cause):
    with pytest.raises(HwnnError, match=cause):
        build_core(AND, loadable=True).weight_map.words(AND, other)


def test_images_hold_the_weights_tile_by_tile():
    network = Network("net", 3, "UQ4.0", [Dense([[1, -2, 3], [-4, 0, 2]], "linear", None, "Q9.0")])
    weights, _ = build_core(network, multipliers=1, loadable=True).images()
    assert (weights.lanes, weights.lane_bits, weights.rows) == (1, 3, [1, 6, 3, 4, 0, 2])


@pytest.mark.slow
def test_every_signal_of_the_verilog_has_a_plain_name():
    text = build_core(random_network(5, max_neurons=12), multipliers=3, loadable=True, beat=1).verilog()
    assert "(* ram_style" in text and "layer0_neuron0" in text
    assert not re.findall(r"\\\S+", text)
