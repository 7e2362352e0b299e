import numpy as np
import pytest

from hwnn import HwnnError, LockStep, build_core, check_learning, learnable
from hwnn.hdl import Resources
from hwnn.onchip.spikes import stdp_network
from tests.hdl.folded.driver import access, simulate
from tests.hdl.onchip.test_core import exchange
from tests.model.stdp_oracle import StdpOracle, random_stdp_network, random_steps
from tests.networks import pick


def wide_network():
    return learnable(stdp_network("net", (40,), 6, 4, np.random.default_rng(0)))


@pytest.mark.slow
def test_the_core_against_exact_fractions():
    network = random_stdp_network(6)
    core = build_core(network, learn=True, multipliers=2)
    oracle = StdpOracle(network)
    rng = np.random.default_rng(0)

    async def bench(ctx):
        for sample in random_steps(network, 6, rng):
            answer, _, _ = await exchange(ctx, core, sample, rng, 0.3)
            assert answer == sum(spike << neuron for neuron, spike in enumerate(oracle.feed(sample)))
        synapses = network.layers[-2]
        assert oracle.weights != list(map(list, synapses.weights))
        for row, addresses in zip(oracle.weights, core.weight_map.tables[0].addresses(), strict=False):
            for weight, address in zip(row, addresses.tolist(), strict=True):
                assert await access(ctx, core, address) == weight / synapses.weight_q.step % 2**32

    simulate(core, bench)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4, 7))
def test_random_cores_with_stalls_bursts_other_weights_and_resets(seed):
    rng = np.random.default_rng(seed)
    options = {
        "multipliers": pick(rng, [1, 2, 3, 8]),
        "family": pick(rng, [None, "ecp5", "gowin", "xilinx"]),
        "mhz": pick(rng, [None, 10, 90]),
    }
    pair = check_learning(build_core(random_stdp_network(seed), learn=True, **options), samples=100)
    assert pair.updates > 70 and pair.network == pair.model.network


@pytest.mark.slow
def test_the_cycles_follow_the_spikes_up_to_the_stated_interval():
    core = build_core(wide_network(), learn=True, multipliers=3)
    pair = LockStep(core)

    def cycles(flag, spikes):
        before = pair.sample_cycles
        fired = pair.feed([flag] + [1] * spikes + [0] * (40 - spikes))
        pair.reset()
        return pair.sample_cycles - before, fired.any()

    silent, _ = cycles(1, 0)
    few, fired = cycles(0, 2)
    assert not fired and few < cycles(1, 2)[0] < silent + 40
    assert cycles(0, 4)[0] - few == 2 * 2  # Two more rows, for each of two groups.
    # Only the spikes that are fed back are missing from the worst case.
    assert cycles(1, 40) == (core.interval - 2 * 6, True)


def test_lanes_give_way_to_the_room():
    roomy = build_core(wide_network(), learn=True)
    room = Resources(roomy.resources.cells * 3 // 4, 30)
    assert build_core(wide_network(), learn=True, room=room).multipliers < roomy.multipliers == 6
    with pytest.raises(HwnnError, match="does not fit"):
        build_core(wide_network(), learn=True, room=Resources(100))
