"""Convolution engines: their answers, plans, memories and reuse of overlapping windows."""

from fractions import Fraction
from math import floor

import pytest

import hwnn
from hwnn import AveragePool, Dense, HwnnError, MaxPool, Network, Products, Scale, Window
from hwnn.fpga.synthesis import measure
from hwnn.hdl import Resources, build_core
from hwnn.hdl.compiler.convolution import reciprocal
from hwnn.hdl.engine.allocation import allocate
from hwnn.hdl.engine.operations import Loadable, lower
from hwnn.hdl.overlap import find_overlap
from hwnn.hdl.selection import folds_by_default
from tests.convolutional import IMAGE, conv, image_network, random_convolutional, scores

UP5K = Resources(4500, 30, 8, 4)
STACK = image_network(
    "stack", (12, 12, 1), "UQ2.6", conv(4, 3, 3, 1), conv(4, 3, 3, 4, stride=2), scores(3, 64)
)
LISTENER = Network("listener", 1, "Q2.3", [Window(41, 4), conv(3, 6, 1, stride=2), MaxPool(2), scores(2, 27)])


def operations(network, loadable=Loadable()):  # noqa: B008
    return list(lower(network, range(len(network.layers)), loadable))


def assert_passes(core, **options):
    verdict = hwnn.check(core, **{"vectors": 60} | options)
    assert verdict, verdict


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_random_networks_match_the_model_within_their_timing(seed):
    network = random_convolutional(seed)
    options = [{"multipliers": 1}, {"multipliers": 8, "family": "ecp5"}, {"multipliers": 3, "beat": 4}]
    assert_passes(build_core(network, **options[seed % 3]))


@pytest.mark.slow
def test_a_shared_engine_with_a_fused_scale_and_a_residual_can_be_loaded():
    core = build_core(IMAGE, multipliers=2, loadable=True)
    loaded = {(table.layer, table.kind) for table in core.weight_map.tables}
    assert loaded == {(layer, kind) for layer in (0, 1, 2, 5) for kind in ("weights", "bias")}
    assert_passes(core)


@pytest.mark.slow
def test_an_engine_runs_in_amaranths_simulator():
    assert_passes(
        build_core(image_network("n", (5, 2), "Q2.4", conv(3, 2, 2), MaxPool(2)), multipliers=3),
        simulator="amaranth",
        vectors=2,
    )


@pytest.mark.slow
def test_layers_get_engines_of_their_own_when_the_multipliers_allow():
    few, many = (build_core(STACK, multipliers=count) for count in (4, 9))
    assert [design.tiling.neurons for design in few.plan] == [4]
    assert len(many.plan) > 1
    assert many.multipliers <= 9
    assert many.latency < 0.8 * few.latency
    assert many.plan[0].tiling.line_buffer_size < STACK.inputs
    assert_passes(many)


@pytest.mark.slow
def test_weights_and_feature_maps_go_to_spram_when_they_must():
    layers = conv(12, 3, 3, 1), MaxPool(3, 2), scores(8, 1200)
    network = image_network("big", (23, 23, 1), "UQ2.4", *layers)
    core = build_core(network, multipliers=2, family="ice40", room=Resources(1300, 3, 0, 4))
    assert core.weight_map.volatile
    assert core.plan[-1].has_single_port
    assert_passes(core, vectors=2)


@pytest.mark.slow
def test_two_multipliers_share_a_dsp_block():
    core = build_core(STACK, multipliers=4, family="ice40", room=Resources(4500, 30, 2, 0))
    assert (core.multipliers, core.resources.dsps) == (4, 2)
    mapped = measure(
        core.verilog(), "stack", "ice40", device="up5k", blocks=True, route=False, keep_netlist=True
    )
    assert mapped.dsp == 2
    assert mapped.netlist.count(".MODE_8x8(1'h1)") == 2


@pytest.mark.slow
def test_a_layer_that_no_engine_runs_gets_a_core_between_them():
    squares = Products([[0, 0], [1, 1]])
    network = image_network(
        "mixed", (6, 1), "Q2.2", conv(2, 6, 1), squares, Scale([1, -0.75], "linear", None, "Q4.4")
    )
    assert_passes(build_core(network, multipliers=2))


@pytest.mark.slow
def test_overlapping_windows_reuse_earlier_work():
    core = build_core(LISTENER, multipliers=4)
    # A hop brings two new positions of the 18, and the dense layer runs whole.
    assert core.multiplications == 2 * 3 * 6 + 2 * 27
    assert_passes(core, vectors=100)


@pytest.mark.slow
def test_a_scale_of_one_channel_streams_into_a_folded_array():
    pixels = Scale([0.375], "relu", [-0.5], "UQ2.1")
    core = build_core(image_network("n", (5, 2, 1), "UQ4.2", pixels, scores(3, 10)), multipliers=9)
    assert core.exact_timing
    assert core.input_beats.elements > 1
    assert_passes(core)


def test_a_busy_part_leaves_room_for_the_one_after_it():
    layers = Window(32, 2), conv(16, 32, 1), Window(4, 64), conv(8, 4, 1, 16, output_format="UQ4.4")
    room = Resources(2400, 30)
    core = build_core(Network("n", 1, "Q2.6", layers), arch="folded", room=room)
    assert not core.resources.beyond(room)


def test_padding_or_a_hop_between_strides_leaves_nothing_to_reuse():
    for hop, padding in (4, "same"), (3, 0):
        first = [Window(40, hop), conv(3, 6, 1, stride=2, padding=padding)]
        network = Network("n", 1, "Q2.3", [*first, AveragePool("global")])
        assert find_overlap(network, network.segments[0]) is None


def test_the_default_core_is_parallel_only_for_a_small_network():
    assert build_core(STACK).architecture.folded
    assert not build_core(image_network("n", (4, 1), "Q2.2", conv(1, 2, 1))).architecture.folded


def test_a_chain_of_layers_takes_little_more_than_one_feature_map():
    same = conv(4, 3, 3, 4, padding="same")
    network = image_network("n", (16, 16, 4), "UQ2.4", same, same, same, same)
    assert 1024 < allocate(operations(network), 4).size < 1024 + 3 * 64


def test_a_scale_is_fused_only_after_exact_sums():
    def count(output_format, loadable=Loadable()):  # noqa: B008
        first = Dense([[3, -1]], "linear", None, output_format, "Q4.0")
        return len(
            operations(Network("n", 2, "Q3.1", [first, Scale([0.75], "relu", None, "UQ3.0")]), loadable)
        )

    assert [count("Q6.1"), count("Q6.0"), count("Q4.1"), count("Q6.1", Loadable(weights=True))] == [
        1,
        2,
        2,
        2,
    ]


@pytest.mark.parametrize(("divisor", "fraction_bits"), [(3, 0), (6, 0), (10, 2), (16, 0), (125, 1)])
def test_a_reciprocal_rounds_as_the_division_does(divisor, fraction_bits):
    scale, shift, bias = reciprocal(divisor, -500, 700, fraction_bits)
    for step in Fraction(2), Fraction(1, 2**fraction_bits):
        for total in range(-500, 701, 1 if divisor < 20 else 7):
            nearly = Fraction(total * scale + bias, 2**shift)
            assert floor(nearly / step + Fraction(1, 2)) == floor(
                Fraction(total, divisor) / step + Fraction(1, 2)
            )


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (STACK, r"stack does not fit: [^;]*; layers\[0\] gives the largest feature map"),
        (
            Network("n", 1, "Q2.3", [Window(64, 64), conv(8, 3, 1), conv(2, 3, 8), scores(9, 120)]),
            r"weights would fit.*layers\[3\] has the most weights",
        ),
        (image_network("n", (40, 40, 1), "UQ8.0", AveragePool(20)), r"\d; layers\[0\] keeps all the rows"),
        (
            Network("n", 1, "Q16.0", [Window(4000, 4000), conv(1, 3, 1), MaxPool("global")]),
            r"room for 1, just for its windows; .* layers\[0\]",
        ),
        (image_network("n", (64, 64, 1), "UQ8.0", conv(2, 1, 1, 1)), r"layers\[0\]: .* 49,152 bits.*a pool"),
    ],
)
def test_a_network_that_is_too_large_names_the_layer_at_fault(network, message):
    with pytest.raises(HwnnError, match=message):
        build_core(network, arch="folded", room=Resources(300, 1))


def test_a_gain_whose_code_is_one_can_be_loaded():
    network = Network("n", 1, "Q2.3", [Scale([0.5], "linear", None, "Q2.4")])
    tables = build_core(network, loadable=True).weight_map.tables
    assert [table.kind for table in tables] == ["weights", "bias"]


@pytest.mark.slow
def test_a_sensors_scale_before_a_window_takes_no_engine():
    layers = Window(8, 8), conv(2, 3, 1), scores(2, 12)
    plain = build_core(Network("n", 1, "Q3.5", layers), multipliers=1)
    sensor = Scale([3 / 1024], "linear", [-4], "Q3.5")
    scaled = build_core(Network("n", 1, "UQ12.0", [sensor, *layers]), multipliers=1)
    assert scaled.resources.cells < plain.resources.cells + 100
    assert_passes(scaled)


def test_a_pool_of_three_axes_is_refused_beside_an_engine():
    network = image_network("n", (2, 2, 2, 1), "Q2.2", AveragePool(2))
    with pytest.raises(HwnnError, match=r"layers\[0\]: .*one or two axes"):
        build_core(network, arch="folded")


def long_convolution(input_format):
    layer = hwnn.Conv([[100, -90, 80, 70]] * 4, "linear", None, "Q18.0", kernel=4)
    return Network("long", 64, input_format, [layer], input_shape=(64, 1))


def test_narrow_products_stay_parallel_by_default():
    assert folds_by_default(long_convolution("UQ8.0"), hwnn.Architecture())
    assert not folds_by_default(long_convolution("UQ1.0"), hwnn.Architecture())


def test_a_proof_is_not_of_another_core_than_the_default():
    with pytest.raises(HwnnError, match="give --arch parallel"):
        hwnn.prove(long_convolution("UQ8.0"))
