"""Each activation over all its input codes: the model against fractions, and the hardware against it."""

import math
from fractions import Fraction

import numpy as np
import pytest

import hwnn
from hwnn import (
    Abs,
    Dense,
    Gaussian,
    Linear,
    Log,
    Network,
    Radial,
    Ramp,
    Relu,
    Sigmoid,
    Spline,
    Step,
    SymmetricSigmoid,
    Table,
    Tanh,
)
from hwnn.hdl.compiler.piecewise import Segment, without_division
from hwnn.model import Model
from hwnn.spec import OVERFLOWS, ROUNDINGS, dumps, loads
from tests.hdl.circuits import assert_neurons_match, every_code, names
from tests.hdl.folded.driver import check_core, random_architecture
from tests.model import oracle
from tests.networks import pick, random_codes, random_network, random_stack, with_random_activations

ACTIVATIONS = {
    "step": Step(True, 0.75, -0.5),
    "linear": Linear(0.75, -0.5),
    "falling": Linear(-0.3, 1 / 3),
    "ramp": Ramp(0.3, 0.7),
    "leaky": Relu(0.125),
    "tenth": Relu(0.1),
    "sigmoid": Sigmoid(slope=1.7),
    "symmetric": SymmetricSigmoid(slope=3),
    "tanh": Tanh(0.25, 0.3),
    "gaussian": Gaussian(width=1.5),
    "coarse": Gaussian(0.125, 0.7),
    "radial": Radial(width=0.9),
    "abs": Abs(),
    "log": Log(),
    "steep": Log(0.01, None),
    "floating": Log(0.25, precision=3),
    "box": Spline([-1 / 3, 2]),
    "triangle": Spline([-1, 1 / 3, 2.5]),
    "sawtooth": Spline([0, 0, 3]),
    "lines": Table.of(math.sin, -3, 3, 13),
    "stairs": Table([-2, -0.3, 0, 1 / 3], [0.4, -3, 0.53125, 2], interpolate=False),
}
EACH = pytest.mark.parametrize("activation", ACTIVATIONS.values(), ids=ACTIVATIONS)


def neuron(activation, input_format, output_format, **modes):
    return Network("net", 1, input_format, [Dense([[1]], activation, None, output_format, **modes)])


@pytest.mark.slow
@EACH
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_every_code_in_every_mode(activation, rounding):
    for overflow in OVERFLOWS:
        network = neuron(activation, "Q3.5", "Q1.4", rounding=rounding, overflow=overflow)
        codes = every_code(network)
        expected = [oracle.trace(network, row)[0] for row in codes]
        assert Model(network)(codes).tolist() == expected
        # For so few vectors, the model makes no table.
        assert Model(network)(codes[::11]).tolist() == expected[::11]
        for plain in False, True:
            assert_neurons_match(hwnn.build_core(network, plain=plain), codes)


@pytest.mark.slow
@EACH
@pytest.mark.parametrize("architecture", [{}, {"arch": "folded", "multipliers": 1}])
def test_the_verilog_on_every_code(activation, architecture):
    network = neuron(activation, "Q3.9", "Q2.6")
    assert loads(dumps(network)) == network
    verdict = hwnn.check(network, vectors=4096, **architecture)
    assert verdict and verdict.vectors >= 4096


@pytest.mark.slow
@pytest.mark.parametrize(
    ("activation", "formats", "rounding", "part"),
    [
        (Table.of(math.cos, -4, 4, 17), ("Q3.11", "Q2.14"), "convergent", "row"),
        (
            Table([-3, -1.1, 0, 0.7, 1, 1.5, 2, 2.2, 3], [0, 1, -1, 0.3, 2, 0, 1, 0, 1]),
            ("Q3.11", "Q2.14"),
            "in",
            "along_adder",
        ),
        (Table([-4, 0, 0.0002, 3], [1, 0, -1, 0.5], False), ("Q3.13", "Q2.2"), "nearest", "passed"),
        (Gaussian(), ("Q3.13", "UQ1.5"), "down", "folded"),
        (Table.of(math.sin, -math.pi, math.pi, 1000), ("Q3.13", "Q2.10"), "nearest", "falls"),
        (Log(2**-6, None), ("Q7.9", "Q3.3"), "down", "passed"),
        (Log(0.3, 5), ("Q7.9", "Q3.4"), "up", "normalised"),
        (Linear(1 / 3), ("Q8.6", "Q8.6"), "out", "division"),
    ],
)
def test_each_kind_of_circuit_on_wide_sums(activation, formats, rounding, part):
    network = neuron(activation, *formats, rounding=rounding)
    core = hwnn.build_core(network)
    assert part in names(core)
    for each in core, hwnn.build_core(network, plain=True):
        assert_neurons_match(each, every_code(network)[::3])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_random_networks(seed):
    rng = np.random.default_rng(seed)
    width = pick(rng, [4, 6, 6, 8, 32])
    network = with_random_activations((random_stack if seed % 2 else random_network)(seed, width, 3), rng)
    codes = random_codes(rng, network.input_formats, 12)
    for row, *layers in zip(codes, *Model(network).trace(codes), strict=True):
        assert [each.tolist() for each in layers] == oracle.trace(network, row)
    if width <= 8:
        assert_neurons_match(hwnn.build_core(network, family=pick(rng, ["ice40", "ecp5", "xilinx"])))
    if width <= 8 and seed < 8:
        architecture = random_architecture(rng)
        architecture["multipliers"] += 2
        check_core(hwnn.build_core(network, **architecture), rng)


@pytest.mark.parametrize("activation", [Linear(2, 0.25), Relu(0.5)])
def test_a_folded_layer_after_one_that_is_scaled_or_leaks(activation):
    layers = [
        Dense([[1, -0.75], [0.25, 1]], activation, None, "Q3.2"),
        Dense([[1, -2]], "linear", None, "Q5.2"),
    ]
    assert hwnn.check(Network("net", 2, "Q2.3", layers), multipliers=1, vectors=1024)


@pytest.mark.parametrize(
    ("activation", "point", "value"),
    [
        (Linear(0.3, 0.25), 5, 1.75),
        (Relu(0.01), -25, -0.25),
        (Ramp(2, 1.5), -25, -1.5),
        (Spline([0, 1 / 3, 1]), 0.5, 0.75),
        (Spline(np.linspace(0.1, 0.7, 3)), 0.25, 0.5),
        (Spline([0, 1]), 0, 1),
        (Spline([0, 1]), 1, 0),
        (Table([0, 3], [0, 1]), 1.5, 0.5),
        (Radial(), -2, 1),
        (Abs(), -2.25, 2.25),
        (Log(), -3, 0),
        (Log(0.25, None), 0.75, 0),
    ],
)
def test_typed_numbers_mean_what_they_say(activation, point, value):
    for rounding in "down", "up":
        assert hwnn.evaluate(neuron(activation, "Q6.2", "Q4.12", rounding=rounding), [point]) == value


@pytest.mark.parametrize(
    ("activation", "value"),
    [
        (Sigmoid(slope=2), 0.731059),
        (SymmetricSigmoid(slope=2), 0.462117),
        (Tanh(slope=2), 0.761594),
        (Gaussian(width=0.5), 0.367879),
        (Radial(width=0.5), 0.135335),
    ],
)
def test_curves_at_a_half(activation, value):
    assert hwnn.evaluate(neuron(activation, "Q2.2", "Q2.16"), [0.5]) == pytest.approx(value, abs=2**-16)


@pytest.mark.parametrize(("precision", "cells"), [(None, 800), (6, 330), (4, 200)])
def test_a_logarithm_of_24_bits_is_small_and_within_its_bound(precision, cells):
    network = neuron(Log(precision=precision), "UQ24.0", "UQ4.4")
    sums = np.unique(np.geomspace(1, math.exp(15.9), 2000).astype(int))[:, None]
    error = np.abs(hwnn.evaluate(network, sums) - np.log1p(sums)).max()
    assert error <= 2**-5 + (2**-precision if precision else 0)
    core = hwnn.build_core(network)
    assert core.resources.cells <= cells
    assert_neurons_match(core, sums)


def test_a_binary_line_has_the_codes_of_the_line_that_it_replaces():
    rng = np.random.default_rng(0)
    for _ in range(300):
        first, slope, offset = rng.integers(-500, 500, 3).tolist()
        run = Segment(first, first + int(rng.integers(200)), slope, offset, int(rng.integers(1, 700)))
        line, sums = without_division(run), range(run.first, run.last + 1)
        assert line.divisor.bit_count() == 1
        assert [line(each) for each in sums] == [
            math.floor(Fraction(slope * each + offset, run.divisor)) for each in sums
        ]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Sigmoid(slope=0), "slope is 0; give a positive number"),
        (lambda: Gaussian(width=-1), "width is -1.0; give a positive"),
        (lambda: Log(0), "offset is 0; give a positive"),
        (lambda: Log(precision=0), "precision is 0"),
        (lambda: neuron("log", "Q2.2", "Q2.13"), "too fine for log.*at most 12 fraction bits"),
        (lambda: Ramp(limit=math.inf), "limit is inf; give a finite"),
        (lambda: Linear(1e300), "slope is 1e.300; give a number within"),
        (lambda: Spline([0, 1, 2], 0), "order 0 has 2 knots, and 3 are listed"),
        (lambda: Spline([0, 1, 2, 3], 2), "order is 2"),
        (lambda: Spline([1, 0]), "rising order"),
        (lambda: Spline(3), "knots is 3; give a list"),
        (lambda: Table([0, 1], [0]), "2 sums and 1 values"),
        (lambda: Table([0, 1, 1], [0, 1, 2]), r"sums\[2\] is 1; list the sums in rising order"),
        (lambda: Table.of(lambda at: math.inf * at, 1, 2), "the function at 1.0 is inf"),
        (lambda: Table.of(math.log, 0, 2), "the function fails at 0.0"),
        (lambda: Table.of(math.sin, 2, 1), "rising range"),
        (lambda: neuron("spline", "Q2.2", "Q2.2"), r"give hwnn.Spline\(knots\)"),
        (lambda: hwnn.radial_layer([0, 1], 1, "UQ0.8"), "centres: expected one row"),
        (lambda: hwnn.competitive_layers([[0], [1]], "Q16.16"), "squared distances need 6. bits"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(hwnn.HwnnError, match=message):
        make()


def test_a_radial_layer_is_a_gaussian_of_the_distance():
    centres, points = (
        np.array([[0, 0.5, -1], [0.25, 1, 0.75]]),
        np.mgrid[-2:2:0.5, -2:2:0.5, -2:2:0.5].reshape(3, -1).T,
    )
    network = Network("rbf", 3, "Q2.1", [hwnn.radial_layer(centres, 1.3, "UQ1.10")])
    true = np.exp(-np.square(points[:, None] - centres).sum(axis=2) / 1.3**2)
    assert np.abs(hwnn.evaluate(network, points) - true).max() <= 2**-11


def test_competitive_layers_pick_the_first_of_the_nearest():
    centres = np.array([[-2, 1.875], [0.25, 0], [0.5, 0.25], [1, -2]])
    network = Network(
        "nearest", 2, ["Q2.2", "Q2.4"], hwnn.competitive_layers(centres, ["Q2.2", "Q2.4"], False)
    )
    points = every_code(network) * [0.25, 0.0625]
    nearest = np.square(points[:, None] - centres).sum(axis=2).argmin(axis=1)
    assert hwnn.evaluate(network, points).ravel().tolist() == nearest.tolist()
