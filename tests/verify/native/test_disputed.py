"""Reductions of random designs on which Verilator 5.052 differs from hwnn, with the values of IEEE 1800."""

import pytest

from tests.verify.reader.designs import answers, expected, signed, write

PAIR = "typedef logic signed [1:0][1:0] pair;"
CASES = {
    "11.8.1: a part of a signed packed array is unsigned": (
        f"{PAIR} pair v; assign v = a; assign y = v[1:0];",
        lambda a, b: a,
    ),
    "7.4.1: a signed packed array stays signed when an element is widened elsewhere": (
        f"{PAIR} localparam pair P = 4'h9; localparam int FIRST = P[1]; assign y = 6'(P);",
        lambda a, b: -7,
    ),
    "7.4.1: a packed array of signed elements is unsigned": (
        "typedef logic signed [1:0] item; localparam item [1:0] P = '{1, 1}; assign y = 3'(P);",
        lambda a, b: 5,
    ),
    "10.8: an item of a pattern is worked out at the width of its field": (
        "typedef struct {logic [7:0] p, q;} s; localparam s P = '{p: 4'sh8 >>> 1, q: 0}; assign y = P.p;",
        lambda a, b: -4,
    ),
    "11.8.1: a signed item is shifted as signed, though its field is unsigned": (
        "struct {bit [7:0] p, q;} v; assign v = '{$signed(a) >>> 1, 0}; assign y = v.p;",
        lambda a, b: signed(a) >> 1,
    ),
    "6.24.1: a cast to a size keeps the sign of a packed array": (
        f"{PAIR} pair v; assign v = a; assign y = 8'(v);",
        lambda a, b: signed(a),
    ),
    "6.24.1: a cast narrows the result of a shift, and not its operand": (
        f"{PAIR} typedef logic [1:0] two; pair v; assign v = a; assign y = two'(v >> 2);",
        lambda a, b: a >> 2,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_hwnn_gives_the_value_of_the_standard(name, tmp_path):
    body, function = CASES[name]
    assert answers(write(tmp_path, body)) == expected(function)
