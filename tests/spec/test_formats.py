import pytest
from hypothesis import given
from hypothesis import strategies as st

from hwnn import Format, HwnnError
from hwnn.spec.network import check_name, legal_name


@pytest.mark.parametrize(
    ("name", "width", "least", "most"),
    [
        ("Q4.4", 8, -8, 7.9375),
        ("UQ1.0", 1, 0, 1),
        ("Q1.0", 1, -1, 0),
        ("UQ-2.4", 2, 0, 0.1875),
        ("Q6.-3", 3, -32, 24),
    ],
)
def test_ranges(name, width, least, most):
    parsed = Format.parse(f" {name.lower()} ")
    assert (str(parsed), parsed.width) == (name, width)
    assert (parsed.min_code * parsed.step, parsed.max_code * parsed.step) == (least, most)


@pytest.mark.parametrize("name", ["Q4", "4.4", "Q0.0", "Q17.16", "Q65.-60", "", None, 4.4])
def test_bad_formats(name):
    with pytest.raises(HwnnError):
        Format.parse(name)


@given(st.lists(st.integers(-(2**31), 2**31 - 1) | st.integers(-4, 4), min_size=1), st.integers(-30, 30))
def test_the_narrowest_format_holds_the_values_and_has_no_bit_to_spare(codes, exponent):
    values = [code * 2.0**exponent for code in codes]
    found = Format.narrowest(values)
    assert (found.codes(values) * found.step).tolist() == values
    for integer_bits, fraction_bits in (1, 0), (0, 1):
        with pytest.raises(HwnnError):
            Format(
                found.signed, found.integer_bits - integer_bits, found.fraction_bits - fraction_bits
            ).codes(values)


@pytest.mark.parametrize("value", [0.2, 1e300, -1e300, 1e-300, 5e-324])
def test_a_value_that_no_format_holds_is_named(value):
    with pytest.raises(HwnnError, match=r"cannot hold .*; the nearest"):
        Format.narrowest([value])


@pytest.mark.slow
@given(st.text(max_size=100) | st.sampled_from(["module", "clk", "9" * 80, "a_" * 50]))
def test_any_text_has_a_legal_name(text):
    check_name(legal_name(text))
