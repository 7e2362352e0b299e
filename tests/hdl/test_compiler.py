import itertools

import numpy as np
import pytest

import hwnn
from hwnn import Dense, Network, Sigmoid, Tanh, Winner, threshold_layer
from hwnn.hdl.compiler import subexpressions
from hwnn.hdl.compiler.cells import CarryChain
from hwnn.hdl.families import FAMILIES
from hwnn.spec import OVERFLOWS, ROUNDINGS
from tests.hdl.circuits import assert_neurons_match, every_code, names
from tests.networks import XOR, random_network

pytestmark = pytest.mark.usefixtures("brief_search")

STYLES = [*({"family": name} for name in FAMILIES), {"plain": True}]


def build(network, **architecture):
    return hwnn.build_core(network, **{"stages": 0, **architecture})


def dense_network(seed, inputs, neurons, input_format, activation="relu", largest=31):
    rng = np.random.default_rng(seed)
    weights, bias = (rng.integers(-largest, largest + 1, shape) for shape in ((neurons, inputs), neurons))
    layer = Dense(weights, activation, bias, None if activation == "step" else "Q10.-3")
    return Network("dense", inputs, input_format, [layer])


@pytest.mark.slow
@pytest.mark.parametrize("style", STYLES, ids=str)
@pytest.mark.parametrize(("width", "neurons", "seeds"), [(3, 6, 60), (8, 6, 60), (5, 20, 10), (32, 4, 20)])
def test_random_networks_match_the_model_in_every_neuron(style, width, neurons, seeds):
    first = 1000 * STYLES.index(style) + 100 * width
    for seed in range(first, first + seeds):
        assert_neurons_match(build(random_network(seed, width, neurons), stages=seed % 4, **style))


@pytest.mark.slow
@pytest.mark.parametrize("style", STYLES, ids=str)
@pytest.mark.parametrize("input_format", ["UQ1.0", "Q1.0", "UQ2.0", "Q2.0"])
def test_every_threshold_on_every_input(style, input_format):
    inputs = 12 // hwnn.Format.parse(input_format).width
    weights = np.random.default_rng(1).choice([-9, -6, -4, -3, 2, 3, 6, 12], inputs)
    reach = 3 * abs(weights).sum() + 1
    thresholds = np.arange(-reach, reach)
    layer = threshold_layer([weights] * len(thresholds), thresholds)
    network = Network("thresholds", inputs, input_format, [layer])
    assert_neurons_match(build(network, **style), every_code(network)[::7])


@pytest.mark.slow
@pytest.mark.parametrize("style", [{}, {"family": "xilinx"}, {"plain": True}], ids=str)
def test_every_rounding_and_overflow_on_every_input(style):
    formats = ["Q2.0", "UQ2.0", "Q1.0", "UQ1.1", "Q4.1", "Q3.-1", "UQ0.5", "Q6.3"]
    for activation, rounding, overflow, bias in itertools.product(
        ["linear", "relu"], ROUNDINGS, OVERFLOWS, [0, -9]
    ):
        layer = Dense([[1, 0.75]] * 8, activation, [bias] * 8, formats, rounding=rounding, overflow=overflow)
        network = Network("rounded", 2, ["Q4.3", "Q1.1"], [layer])
        assert_neurons_match(build(network, **style), every_code(network))


@pytest.mark.slow
@pytest.mark.parametrize("style", [{}, {"plain": True}], ids=str)
@pytest.mark.parametrize("curve", [Sigmoid, Tanh])
@pytest.mark.parametrize("grid", [None, 2**-4])
def test_curves_on_every_input(style, curve, grid):
    for rounding, overflow in zip(ROUNDINGS, itertools.cycle(["clamp", "clamp", "wrap"])):
        layer = Dense(
            [[1]] * 5,
            curve(grid),
            None,
            ["UQ0.2", "Q1.5", "UQ0.7", "Q2.6", "Q0.4"],
            None,
            None,
            rounding,
            overflow,
        )
        network = Network("curve", 1, "Q4.7", [layer])
        assert_neurons_match(build(network, **style), every_code(network))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("curve", "output_format", "expected"),
    [
        (Sigmoid(), "UQ0.2", "passed"),
        (Sigmoid(2**-2), "UQ0.4", "curve"),
        (Tanh(2**-7), "Q2.7", "folded"),
        (Tanh(), "Q1.6", "edge"),
        (Sigmoid(2**-10), "UQ0.12", "excess"),
    ],
)
def test_each_way_of_building_a_curve_is_used_and_exact(curve, output_format, expected):
    network = Network("curve", 1, "Q4.10", [Dense([[1]], curve, None, output_format)])
    core = build(network)
    assert any(name.startswith(expected) for name in names(core))
    assert_neurons_match(core, every_code(network))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("curve", "output_format", "family"),
    [(Tanh(2**-10), "Q1.10", "ecp5"), (Sigmoid(2**-8), "UQ1.9", "ice40"), (Tanh(), "Q2.9", "xilinx")],
)
def test_a_fine_curve_is_small_exact_and_reaches_100_mhz(curve, output_format, family):
    network = Network("curve", 1, "Q4.10", [Dense([[1]], curve, None, output_format)])
    core = build(network, family=family, mhz=100, stages=None)
    assert sum(cell.cost(core.circuit.family) for cell in core.circuit.cells) < 420
    assert_neurons_match(core, every_code(network))


@pytest.mark.parametrize("style", STYLES, ids=str)
def test_a_winner_gives_the_lowest_of_equal_scores(style):
    network = Network("choice", 5, ["Q2.0", "UQ1.1", "Q2.0", "Q1.1", "UQ2.0"], [Winner()])
    assert_neurons_match(build(network, **style), every_code(network))


@pytest.mark.slow
def test_lines_that_need_no_correction_leave_no_table():
    network = Network("straight", 1, "Q-3.17", [Dense([[1]], Tanh(2**-16), None, "Q-2.16")])
    assert_neurons_match(build(network), every_code(network))


@pytest.mark.slow
def test_a_layer_too_large_for_one_search_is_shared_in_blocks():
    for inputs, neurons in (400, 2), (3, 150):
        assert_neurons_match(build(dense_network(0, inputs, neurons, "UQ2.0", largest=7)))


def test_sharing_makes_equal_neurons_almost_free():
    row = np.random.default_rng(0).integers(-31, 32, 12)
    one, four = (
        build(Network("twins", 12, "Q4.4", [Dense([row] * count, "linear", None, "Q14.4")]))
        for count in (1, 4)
    )
    assert four.estimated_cells < 1.6 * one.estimated_cells


def test_the_compiled_circuit_is_less_than_half_of_the_plain_one():
    network = dense_network(0, 12, 12, "Q4.4")
    assert build(network).estimated_cells < build(network, plain=True).estimated_cells / 2


def test_a_neuron_with_few_input_bits_is_one_lut():
    gate = Network("gate", 4, "UQ1.0", [threshold_layer([[7, -5, 3, 11]], [6])])
    assert len(build(gate).circuit.cells) == 1
    assert build(XOR).estimated_cells == build(gate).estimated_cells


def test_a_low_threshold_needs_no_adder():
    core = build(Network("any", 40, "UQ1.0", [threshold_layer([[3] * 40], [1])]))
    assert len(core.circuit.cells) == 13
    assert not any(isinstance(cell, CarryChain) for cell in core.circuit.cells)


def test_dead_and_constant_neurons_are_dropped_through_layers():
    first = Dense([[1, 1], [1, -1], [-1, -1], [2, 1]], "relu", [0, 0, -1, 0], "UQ6.0")
    second = Dense([[1, 0, 5, 0], [0, 0, 3, 0], [0, 0, 0, 1]], "relu", [0, 2, 0], "UQ6.0")
    last = Dense([[1, 1, 0]], "linear", None, "Q8.0")
    core = build(Network("sparse", 2, "UQ4.0", [first, second, last]))
    assert set(core.probes) == {(0, 0), (1, 0), (2, 0)}
    assert_neurons_match(core)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["ecp5", "gowin"])
def test_chains_are_joined_end_to_end(family):
    core = build(dense_network(0, 12, 12, "UQ4.0"), family=family)
    assert max(len(cell.left) for cell in core.circuit.cells if isinstance(cell, CarryChain)) > 32
    assert_neurons_match(core)


@pytest.mark.slow
def test_no_ice40_carry_has_one_net_on_both_inputs():
    """nextpnr's default router can loop for ever on such a cell."""
    networks = [dense_network(seed, 8, 8, "Q3.0", largest=15) for seed in range(10)]
    for network in networks + [random_network(seed) for seed in range(150)]:
        for cell in build(network).circuit.cells:
            if isinstance(cell, CarryChain):
                assert not any(a == b > 1 for a, b in zip(cell.left, cell.right, strict=True)), network.name


def test_too_many_weights_are_refused():
    network = Network("huge", 1000, "UQ1.0", [threshold_layer(np.ones((300, 1000)), [1] * 300)])
    with pytest.raises(hwnn.HwnnError, match=r"300,000 non-zero weights.*at most 250,000"):
        build(network)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_threshold_that_only_loose_ranges_leave_in_doubt(sign):
    """The hidden neurons are twins, so their difference is 0 although its range says otherwise."""
    hidden = Dense([[1, 0], [1, 0], [0, 1]], "linear", None, "UQ9.0")
    thresholds = [sign * each for each in (-600, -3, -1, 0, 1, 511, 512, 520, 900)]
    last = threshold_layer([[1, -1, sign]] * len(thresholds), thresholds)
    assert_neurons_match(build(Network("twins", 2, "UQ9.0", [hidden, last])))


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_the_search_never_skips_a_pair_for_a_bound_that_is_too_low(family):
    shapes = [(1,), (2,), (1, 0, 1), (1, 1, 1, 1), (0, 2, 1), (3, 0, 0, 2, 1), (1,) * 12]
    for one, other, shift in itertools.product(shapes, shapes, range(6)):
        _, saving = subexpressions._cost_and_saving(one, other, shift, family.chain_overhead)
        assert saving <= subexpressions._max_saving(one, other, family.chain_overhead) + 1e-9
