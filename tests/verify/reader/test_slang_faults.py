"""Where slang's constant evaluator is wrong, a design is refused. Its near neighbours are read rightly."""

import pytest

from hwnn import HwnnError
from tests.verify.reader.designs import answers, write

MINUS_EIGHT = "typedef struct packed signed {logic [1:0] p, q;} s; localparam s Q = '{2, 0};"
CHILD = "module child #(int P = 1) (output [7:0] y); assign y = P; endmodule"
ASCENDING = "localparam logic signed [1:0][0:3] W = 8'h8c;"
REFUSED = {
    "localparam int P = Q; assign y = P;": "loses the sign",
    "localparam s R = Q; localparam P = R >>> 1; assign y = P;": "loses the sign",
    "function automatic int f(); s t = '{3, 0}; return t; endfunction localparam P = f();": "loses the sign",
    "typedef enum {A = int'(Q), B} e; assign y = B;": "loses the sign",
    "child #(Q) unit (y);": "loses the sign",
    "child unit (y); defparam unit.P = int'(Q);": "loses the sign",
    "if (int'(Q) < 0) assign y = 1; else assign y = 2;": "loses the sign",
    "logic [int'(Q) + 9:0] t; assign t = '1; assign y = t;": "loses the sign",
    "typedef struct packed {logic [int'(s'{2, 0}) + 9:0] f;} r; assign y = $bits(r);": "loses the sign",
    "if (1) begin localparam N = 10; logic t [int'(Q) + N]; assign y = $size(t); end": "loses the sign",
    "function int f(); return Q; endfunction assign y = $bits(logic [f():0]);": "loses the sign",
    "assign y = {(int'(Q) + 9){1'b1}};": "loses the sign",
    "wire [31:0] t = 'hff; assign y = t[0 +: int'(Q) + 9];": "loses the sign",
    "assign y = $clog2(int'(Q) + 10);": "loses the sign",
    "localparam P = $clog2(int'(Q) + 10); assign y = P;": "loses the sign",
    "assign y = (int'(Q) + 9)'(8'hfe);": "loses the sign",
    "for (genvar i = 0; i < int'(Q) + 9; i++) begin end assign y = 0;": "loses the sign",
    "localparam s A [1] = '{'{2, 0}}; assign y = {(int'(A[0]) + 9){1'b1}};": "loses the sign",
    f"{ASCENDING} localparam P = W[0][0]; assign y = P;": "signed packed array",
    f"{ASCENDING} logic [W[0][0]:0] t; assign y = $bits(t);": "signed packed array",
    f"{ASCENDING} assign y = $left(W[0]);": "signed packed array",
    f"{ASCENDING} var type(W[0]) t = 8; assign y = t[0];": "signed packed array",
    f"{ASCENDING} assign y = W[0][0:1];": "signed packed array",
    f"{ASCENDING} assign y = W[0][1:0];": "reversed",
    "logic signed [0:0][0:3] v; assign v[0] = '{0: 1, default: 0}; assign y = v;": "signed packed array",
}
VALUES = {
    "localparam L = -2; localparam logic signed [1:0][L:0] P = 6'o14; assign y = P[0][-2];": 1,
    "logic signed [1:0][7:4] v; always_comb begin v = 0; v[1][6:5] = 3; end assign y = v;": 0x60,
    f"{ASCENDING} assign y = W[0][0];": 1,
    f"{ASCENDING} assign y = W[0][1 +: 2];": 2,
    f"{ASCENDING} always_comb foreach (W[i, j]) y[4 * i + j] = W[i][j];": 0x13,
    "localparam logic signed [1:0][3:0] W = '{1, 2}; logic [$bits(W) - W[0]:0] t; assign y = $bits(t);": 7,
    "logic [Q + 9:0] t; assign t = '1; assign y = t;": 3,
    "assign y = {(Q.p){1'b1}};": 3,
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
