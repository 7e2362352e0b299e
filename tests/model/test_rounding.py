import numpy as np
import pytest
from fixedpoint import FixedPoint
from hypothesis import given
from hypothesis import strategies as st

from hwnn import Dense, Format, Network
from hwnn.model import Model, to_codes, to_values
from hwnn.spec import OVERFLOWS, ROUNDINGS
from tests.model import oracle


@pytest.mark.parametrize(
    ("rounding", "expected"), [("nearest", [3, -2]), ("convergent", [2, -2]), ("out", [3, -3])]
)
def test_halves(rounding, expected):
    assert to_codes([2.5, -2.5], [Format.parse("Q4.0")] * 2, rounding).tolist() == expected


def test_the_default_clamps():
    formats = [Format.parse("Q4.6")]
    assert to_values(to_codes([8.99], formats), formats) == 7.984375


@pytest.mark.parametrize("overflow", OVERFLOWS)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_rounding_and_overflow_equal_fixedpoints(rounding, overflow):
    codes, expected = np.arange(-64, 64)[:, None], []
    for code in range(-64, 64):
        value = FixedPoint(
            code / 8, True, 5, 3, rounding=rounding, overflow=overflow, overflow_alert="ignore"
        )
        value.resize(5, 1)
        value.resize(3, 1)
        expected.append([int(float(value) * 2)])
    layer = Dense([[1]], "linear", None, "Q3.1", rounding=rounding, overflow=overflow)
    assert Model(Network("net", 1, "Q4.3", [layer]))(codes).tolist() == expected
    assert to_codes(codes / 8, layer.output_formats, rounding, overflow).tolist() == expected


@st.composite
def values_near_steps(draw):
    width, integer_bits = draw(st.integers(1, 32)), draw(st.integers(-30, 60))
    stored = Format(draw(st.booleans()), integer_bits, width - integer_bits)
    ends = st.sampled_from([2 * stored.min_code, 0, 2 * stored.max_code])
    value = (draw(ends) + draw(st.integers(-5, 5))) / 2 * stored.step
    near = [value, np.nextafter(value, np.inf), np.nextafter(value, -np.inf), draw(st.floats(-1e300, 1e300))]
    return stored, [each for each in near if each == 0 or abs(each) > 1e-250]


@pytest.mark.slow
@given(values_near_steps())
def test_any_float_gets_the_code_that_exact_fractions_give(case):
    stored, values = case
    for rounding in ROUNDINGS:
        for overflow in OVERFLOWS:
            expected = [oracle.store(value, stored, rounding, overflow) for value in values]
            assert to_codes(values, [stored] * len(values), rounding, overflow).tolist() == expected
