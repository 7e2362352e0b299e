"""Where slang's constant evaluator is wrong, a design is refused. Its near neighbours are read rightly."""

import pytest

from hwnn import HwnnError
from tests.verify.reader.designs import answers, write

MINUS_EIGHT = "typedef struct packed signed {logic [1:0] p, q;} s; localparam s Q = '{2, 0};"
CHILD = "module child #(int P = 1) (output [7:0] y); assign y = P; endmodule"
REFUSED = {
    "localparam int P = Q; assign y = P;": "loses the sign",
    "localparam s R = Q; localparam P = R >>> 1; assign y = P;": "loses the sign",
    "function automatic int f(); s t = '{3, 0}; return t; endfunction localparam P = f();": "loses the sign",
    "typedef enum {A = int'(Q), B} e; assign y = B;": "loses the sign",
    "child #(Q) unit (y);": "loses the sign",
    "child unit (y); defparam unit.P = int'(Q);": "loses the sign",
    "if (int'(Q) < 0) assign y = 1; else assign y = 2;": "loses the sign",
    "localparam logic signed [1:0][-2:0] P = 6'o14; assign y = P[0][-2];": "signed packed array",
}
VALUES = {
    "assign y = Q;": 248,
    "if (Q < 0) assign y = 1; else assign y = 2;": 1,
    "child unit (y); defparam unit.P = 3;": 3,
    "localparam logic signed [1:0][3:0] W = '{-1, 2}; localparam P = W[1]; assign y = P;": 15,
    "localparam real X = 1.5; localparam int P = $clog2(9) + int'(3 * X); assign y = P;": 9,
    "localparam logic signed [1:0][2:1][0:1] W = 8'h12; localparam P = W[0][1][0]; assign y = P;": 1,
}


@pytest.mark.parametrize("body", REFUSED)
def test_a_constant_that_slang_gets_wrong_is_refused(body, tmp_path):
    with pytest.raises(HwnnError, match=f"top.sv:2: .*{REFUSED[body]}"):
        answers(write(tmp_path, MINUS_EIGHT + body, before=CHILD))


@pytest.mark.parametrize("body", VALUES)
def test_a_constant_that_slang_gets_right_is_read(body, tmp_path):
    assert set(answers(write(tmp_path, MINUS_EIGHT + body, before=CHILD))) == {VALUES[body]}
