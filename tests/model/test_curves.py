from fractions import Fraction

import numpy as np
import pytest

from hwnn import Dense, Format, Network, Sigmoid, Tanh, evaluate
from hwnn.model import Model
from hwnn.model import activations as curves
from hwnn.spec import ROUNDINGS
from tests.model import oracle

TRUE = {Sigmoid: lambda x: 1 / (1 + np.exp(-x)), Tanh: np.tanh}


def curve(activation, input_format, output_format, rounding="nearest"):
    return Network("net", 1, input_format, [Dense([[1]], activation, None, output_format, rounding=rounding)])


@pytest.mark.parametrize("kind", TRUE)
@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("output", ["Q2.0", "Q1.7", "Q2.16"])
def test_every_input_code_is_within_one_step_of_the_true_curve(kind, rounding, output):
    points = np.arange(-(2**15), 2**15)[:, None] / 2**10
    outputs = evaluate(curve(kind(), "Q6.10", output, rounding), points)
    assert np.abs(outputs - TRUE[kind](points)).max() <= Format.parse(output).step
    assert (np.diff(outputs[:, 0]) >= 0).all()


@pytest.mark.parametrize("kind", TRUE)
@pytest.mark.parametrize("grid", [None, 0.25, 16])
@pytest.mark.parametrize("output", ["Q4.-2", "Q3.-1", "Q2.0", "UQ0.5", "Q2.16"])
def test_curves_are_correctly_rounded_in_the_tails_and_beside_zero(kind, grid, output):
    codes = np.array([0, 1, 2**7, 2**8, 2**24, 2**24 * 6, 2**24 * 12, 2**24 * 14, 2**31 - 1])
    codes = np.concatenate([codes, -codes])[:, None]
    for rounding in ROUNDINGS:
        network = curve(kind(grid), "Q8.24", output, rounding)
        assert Model(network)(codes).tolist() == [oracle.trace(network, row)[0] for row in codes]


def test_a_sum_too_near_an_edge_for_float64_is_rounded_correctly():
    edge = Fraction(20265819725292939639, 2**64)  # Within 2**-64 of ln 3, where the sigmoid is 0.75.
    high, low = divmod(edge.numerator, 2**32)
    formats = ["UQ1.31", "UQ-31.63"]
    codes = np.array([(high // 2, (high % 2 * 2**32 + low) // 2 + nudge) for nudge in (-2, 2)])
    network = Network("net", 2, formats, [Dense([[1, 1]], "sigmoid", None, "UQ0.2", rounding="down")])
    assert Model(network)(codes).tolist() == [[2], [3]]


def test_the_tails_need_no_slow_arithmetic(monkeypatch):
    monkeypatch.delattr(curves, "_precise_steps")
    points = np.linspace(4, 100, 5000)[:, None]
    assert (evaluate(curve(Tanh(), "Q8.24", "Q2.6", "down"), points) == 63 / 64).all()
