"""The event-driven core: its answers, memories, plans and cycles."""

from itertools import product

import numpy as np
import pytest
from msgspec.structs import replace

import hwnn
from hwnn import (
    AveragePool,
    Conv,
    Dense,
    Feedback,
    HwnnError,
    Lif,
    MaxPool,
    Network,
    RateEncoder,
    Readout,
    Spiking,
    Winner,
)
from hwnn.hdl import Resources, build_core
from hwnn.hdl.event import EventCore, runs_on_events
from hwnn.hdl.event.fan_out import Connectivity, FanOut
from hwnn.hdl.event.grouping import Group, group_layers
from hwnn.hdl.event.population import Population
from hwnn.model import Model, count_activity
from hwnn.spec import Beats, Events
from hwnn.verify import answer_cycles
from tests.spiking import LARGE_SHAPES, random_spiking_network

UP5K = Resources(4500, 30, 8, 4)


def weights(*shape):
    return np.random.default_rng(0).integers(-6, 8, shape) / 8


def dense_network(inputs, hidden, **neurons):
    layers = [
        Dense(weights(hidden, inputs), "linear", None, "Q12.3"),
        Lif(1, potential_format="Q4.3", **neurons),
    ]
    layers += [Dense(weights(4, hidden), "linear", None, "Q12.3"), Readout(8), Winner()]
    return Network("net", inputs, "UQ1.0", layers)


def image_network(*layers, shape=(16, 16, 2)):
    return Network("net", int(np.prod(shape)), "UQ1.0", layers, input_shape=shape)


CNN = image_network(
    Conv(weights(8, 3, 3, 2), "linear", None, "Q8.3", padding=1),
    Lif(1, potential_format="Q4.3"),
    AveragePool(2, output_format="UQ1.2"),
    Dense(weights(3, 512), "linear", None, "Q12.5"),
    Readout(16),
)


def populations(core):
    return [stage for stage in core.children if isinstance(stage, Population)]


def random_spikes(network, count, share):
    return (np.random.default_rng(1).random((count, len(network.frame_formats))) < share).astype(np.int64)


def assert_passes(core, vectors=60):
    verdict = hwnn.check(core, vectors=vectors)
    assert verdict, verdict


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_random_networks_match_the_model(seed):
    options = [{}, {"multipliers": 1, "beat": 2}, {"loadable": True, "family": "ecp5"}]
    assert_passes(build_core(random_spiking_network(seed), arch="event", **options[seed % 3]))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [104, 128])
def test_larger_random_networks_match_the_model(seed):
    assert_passes(build_core(random_spiking_network(seed, 80, LARGE_SHAPES), arch="event"), 24)


@pytest.mark.slow
def test_a_spiking_layer_runs_on_events():
    layer = Spiking(weights(3, 4), 1, 6, delays=np.arange(12).reshape(3, 4) % 3, refractory=1)
    assert_passes(build_core(Network("net", 4, "UQ0.3", [layer, Winner()]), arch="event"))


@pytest.mark.slow
def test_sums_and_state_in_spram():
    layers = Conv(weights(4, 3, 3, 2), "linear", None, "Q8.3"), Lif(1, refractory=1), Readout(8)
    core = build_core(image_network(*layers), arch="event", room=Resources(4500, 0, 0, 4))
    assert core.resources.big_rams >= 2 and core.resources.rams == 0 and not core.weight_map
    assert_passes(core, 8)


@pytest.mark.slow
def test_a_loaded_bias_moves_neurons_that_were_at_rest():
    layers = Dense(weights(64, 2), "linear", None, "Q8.6"), Lif(1)
    assert_passes(build_core(Network("net", 2, "UQ1.0", layers), arch="event", loadable=True), 24)


@pytest.mark.slow
def test_the_monitor_shows_spikes_that_a_read_out_ignores():
    layers = Dense(weights(64, 2), "linear", None, "Q8.6"), Lif(1, bias=2), Readout(8, "first_spike")
    assert_passes(build_core(Network("net", 2, "UQ1.0", layers), arch="event"), 8)


def test_a_winner_that_is_fed_back_gets_a_parallel_core():
    layers = Feedback(), Dense(weights(80, 4), "linear", None, "Q12.3"), Lif(1), Winner()
    network = Network("net", 3, "UQ1.0", layers)
    assert not runs_on_events(network)
    with pytest.raises(HwnnError, match=r"layers\[3\].*cannot feed back a winner"):
        build_core(network, arch="event")


def test_a_spiking_layer_keeps_its_weights_beside_loadable_ones():
    layers = Spiking(weights(2, 2), 1, 3), Dense(weights(2, 2), "linear", None, "Q8.3"), Lif(1)
    core = build_core(Network("net", 2, "UQ0.2", layers), loadable=True)
    assert {table.layer for table in core.weight_map.tables} == {1}


def test_delays_too_wide_for_a_port_still_have_a_core():
    synapses = np.eye(1, 512, dtype=int)
    network = Network("net", 512, "UQ0.2", [Spiking(synapses, 1, 70, delays=64 * synapses)])
    core = build_core(network)
    assert (core.input_beats, core.exact_timing) == (Beats.of(network.input_formats), False)


@pytest.mark.parametrize("seed", range(40))
def test_the_fan_out_of_each_input_gives_the_models_sums(seed):
    network = random_spiking_network(seed, 9)
    for group in group_layers(network):
        if not isinstance(group, Group) or not group.synapses or group.pools:
            continue
        wiring = Connectivity(group)
        fan_out = FanOut(wiring, wiring.lane_options(4)[-1])
        layer = replace(group.synapses.layer, bias=None, bias_format=None, output_format="Q12.8")
        size = group.first.operand.size
        alone = Network("net", size, "UQ1.0", [layer], input_shape=group.first.operand.shape)
        expected = Model(alone)(np.eye(size, dtype=np.int64)) >> 8 - layer.weight_q.fraction_bits
        rows = fan_out.weight_codes()
        for wanted, reaches in zip(expected, product(*(axis.reaches for axis in fan_out.axes)), strict=True):
            sums = np.zeros((fan_out.sum_rows, fan_out.lanes), np.int64)
            for counts in product(*(range(reach.count) for reach in reaches)):
                terms = list(zip(fan_out.axes, reaches, counts, strict=True))
                weight_row = sum(reach.weights + count * axis.weight_step for axis, reach, count in terms)
                sum_row = sum(reach.sums + count * axis.sum_step for axis, reach, count in terms)
                sums[sum_row] += rows[weight_row]
            assert sums.ravel().tolist() == fan_out.by_slot(wanted).tolist()


@pytest.mark.slow
def test_the_cycles_follow_the_spikes_and_their_estimate():
    core = build_core(CNN)
    means = []
    for share in 0.001, 0.03:
        frames = random_spikes(CNN, 4, share)
        means.append(answer_cycles(core, frames).mean())
        assert core.cycles_for(count_activity(CNN, frames).events.mean(axis=0)) == pytest.approx(
            means[-1], rel=0.4
        )
    assert means[0] < 0.3 * 16 * CNN.tensors[2].size and 2 * means[0] < means[1] < core.interval


def test_the_default_is_parallel_only_for_small_networks():
    small = dense_network(8, 4)
    assert not isinstance(build_core(small), EventCore)
    assert isinstance(build_core(small, loadable=True), EventCore)
    assert isinstance(build_core(dense_network(200, 64)), EventCore)


def test_ports_carry_events_unless_there_is_a_winner_or_a_beat():
    core = build_core(CNN)
    assert (core.input_beats, core.output_beats) == (Events(CNN.tensors[0]), Events(CNN.tensors[-1]))
    assert core.input_beats.width == 4 + 4 + 1 + 1
    assert isinstance(build_core(dense_network(200, 64)).output_beats, Beats)
    assert build_core(CNN, arch="event", beat=4).input_beats == Beats.of(CNN.input_formats, 4)


def test_addresses_join_the_indices_of_the_axes():
    events = Events(hwnn.spec.TensorType.of((2, 3, 2), "Q2.1"))
    assert events.addresses.tolist() == [0, 1, 2, 3, 4, 5, 8, 9, 10, 11, 12, 13]
    assert (events.address_bits, events.value_bits, events.width) == (4, 3, 8)


def test_a_plan_keeps_to_its_room_and_lanes():
    network = dense_network(784, 128, leak=0.125)
    core = build_core(network, room=UP5K, family="ice40")
    assert not core.resources.beyond(UP5K) and core.weight_map.volatile
    assert populations(core)[0].multipliers == 16
    assert max(each.multipliers for each in populations(build_core(network, multipliers=2))) == 2
    with pytest.raises(HwnnError, match=r"does not fit.*block RAMs"):
        build_core(network, room=Resources(4500, 30))


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (MaxPool(2), "cannot run a maxpool"),
        (AveragePool(2), "output_format UQ1.2"),
        (AveragePool(3, output_format="Q8.8"), "use a conv"),
        (Conv(weights(1, 3, 3, 2), "linear", None, "Q8.3", padding=1, pad_value=1), "pad_value"),
    ],
)
def test_a_layer_that_needs_dense_vectors_is_refused(layer, message):
    with pytest.raises(HwnnError, match=rf"layers\[1\].*{message}"):
        build_core(image_network(RateEncoder(2), layer, Lif(1), Readout(2)), arch="event")
