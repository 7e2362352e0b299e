"""What a simulator and synthesis read differently is refused at its line. Its harmless relatives are not."""

import gc

import pytest

import hwnn
from hwnn import HwnnError
from hwnn.verify.reader.variables import Variable
from tests.verify.reader.designs import answers, expected, write

SUM = "always @* y = a + b;"
COUNT = "reg [1:0] n; always @(posedge clk) n <= rst ? 0 : n + 1;"
CLEARED = "always @(posedge clk or posedge clear) if (clear) y <= 0; else y <= a + b;"
COPY = "endmodule module copy (input [7:0] i, output [7:0] o); assign o = i;"
REFUSED = {
    "always @(a) y = a + b;": "list lacks b",
    "always @(a or b[0]) y = a + b;": "list lacks b",
    "always @(a | b) y = a + b;": "list lacks a, b",
    "reg [7:0] t; always @* begin y = t; t = a + b; end": "reads t before",
    "reg [7:0] t; always_comb begin t <= a + b; y = t; end": "reads t before",
    "function [7:0] f(input [3:0] x); f = x + b; endfunction assign y = f(a);": "reads b, which is not",
    "function [7:0] f(input [3:0] x); f = x + b; endfunction always @* y = f(a);": "reads b, which is not",
    "task add(input [3:0] x); y = x + b; endtask always_comb add(a);": "reads b, which is not",
    "reg [7:0] m [0:1]; always @(posedge clk) m[a[0]] <= b; always @(a) y = m[a[0]];": "list lacks m",
    "reg zero; always @* zero = 0; assign y = a + b + zero;": "never runs it",
    "reg [7:0] t; always @(posedge clk) t = a + b; always @(posedge clk) y <= t;": "assigns t with =",
    "reg [7:0] t; wire [7:0] u = ~t; always @(posedge clk) begin t = a; y <= u; end": "follows it",
    "reg copy; always @* copy <= clk; always @(posedge copy) y <= a + b;": "copy of the clock",
    "always @(posedge clk) begin y <= a + b; y = 0; end": "with = after <=",
    "always @(posedge clk) #1 y <= a + b;": "after a delay",
    "always @* #1 y = a + b;": "this delay or wait",
    "always @(posedge clk or posedge rst) if (!rst) y <= 0; else y <= a + b;": "reset's polarity",
    "always @(posedge clk or posedge rst) if (rst || a == 0) y <= b; else y <= a + b;": "tests a together",
    f"{COUNT} wire clear = n == 3; {CLEARED}": "can glitch",
    f"{COUNT} wire clear = rst | n[0] & a[0]; {CLEARED}": "can glitch",
    f"{SUM} reg t; always t = a[0];": "never waits",
    "assign y = a + b + (4294967296 >> 32);": "over 32 bits",
    "wire [39:0] t = -2147483648; assign y = t[39:32];": "over 32 bits",
    "parameter signed P = 4'hf; assign y = P;": "positive in Yosys",
    "unit #(4'd15 + 4'd1) u (); endmodule module unit #(parameter [4:0] P = 0);": "does not widen",
    "unit u (y); endmodule module unit (z); output [3:0] z; wire [7:0] z;": "one range",
    "always @(posedge clk or negedge a[0]) y <= a + b;": "cannot tell this block's clock",
    "assign y = a + b + (a === 4'bx);": "comparison with x",
    "assign y = a + b + $isunknown(a);": "comparison with x",
    "always @* case (a) 4'b1xxx: y = 0; default: y = a + b; endcase": "comparison with x",
    "reg [7:0] t = a + b; assign y = t;": "reads the signal a",
    "reg [7:0] t; initial begin t = 0; #5 t = 1; end assign y = a + b + t;": "after a delay",
    "reg t; initial t = 1; initial t = 0; assign y = a + b + t;": "two initial blocks",
    "function [7:0] f(input [3:0] x); reg [7:0] s = 0; s += x; return s; "
    "endfunction assign y = f(a);": "static",
    "always_comb begin y = a + b; assert (a < 15) else y = 0; end": "ignores assertions",
    "always @* begin y = a + b; if (rst) force y = 0; end": "ignores force",
    "function [7:0] f(input [3:0] n); f = n ? f(n - 1) + n : 0; endfunction assign y = f(2);": "calls itself",
    "always @* begin y = a + b; // Synthesis Translate_Off\ny = 0; end": "this spelling",
    "always @* begin y = 0; y[0:3] = a; end": "reversed",
    "byte m [2]; always_comb begin m = '{a, b}; m.reverse(); y = m[0]; end": "ignores reverse",
    "byte m [2], k; always_comb begin m = '{a, b}; k = 0; m[k++] += a; y = m[0]; end": "how often",
    "wire #1 copy; assign copy = clk; always @(posedge copy) y <= a + b;": "copy of the clock",
    "`ifdef\nSYNTHESIS assign y = a + b; `else assign y = a; `endif": "gives a simulator different logic",
    "always @* y = a + $random;": r"\$random",
    "real r; always @* begin r = a * 0.5; y = r; end": "real arithmetic on a signal",
    "reg [1:0] k; always @* begin y = 0; for (k = 0; k < 4; k++) y += a[k]; end": "never ends",
    "reg [7:0] m [0:1]; always @(posedge clk) begin m[rst][5:0] <= a + b; "
    "y <= m[0][5:0]; end": "Yosys does not",
    "reg k; always @(posedge clk) k <= ~k; assign y = k ? a + b : b + a;": "k is never reset",
    "wire [7:0] t; always @* t = a + b; assign y = t;": "net",
    "wire [7:0] t = a; assign t = b; assign y = t;": "more than one driver",
    "enum logic {OFF, ON} e; always_comb e = a[0]; assign y = e;": "conversion",
    f"`ifdef SYNTHESIS\n{SUM}\n`else\nalways @* y = a;\n`endif": "gives a simulator different logic",
    f"`ifndef VERILATOR\n{SUM}\n`else\nalways @* y = a;\n`endif": "gives Verilator different logic",
    "always @* begin y = a + b; // synopsys translate_off\ny = 0; "
    "// synopsys translate_on\nend": "translate_off",
    "`ifdef SYNTHESIS\nreg t = 0;\n`else\nreg t = 1;\n`endif\nalways "
    "@(posedge clk) t <= t; assign y = t;": "ifdef",
}
HARMLESS = [
    f"reg late; always @(posedge clk) late <= rst; wire clear = ~(~rst & ~late); {CLEARED}",
    f"reg [1:0] n; always @(posedge clk) n <= rst ? 2 : 3; wire clear = n != 3; {CLEARED}",
    f"wire [7:0] t; copy u (~a, t); assign y = {{4'd0, ~t[3:0]}} + b; {COPY}",
    f"copy u ({{1'b0, a}} + b, y); {COPY}",
    f"wire [7:0] t; copy u (a[0] ? $signed(a) : $signed(b), t); assign y = a + b + (t[7] ^ t[3]); {COPY}",
    "localparam int LEAST = -2147483648; parameter signed P = -4'sd1; assign y = a + b + (LEAST > P);",
    "byte m [3][4]; always @(posedge clk) m[rst ? 2 : 3][{rst, rst}] <= a + b; assign y = m[2][3];",
    "byte m [1:2]; always_comb begin m[1] = 0; m[2] = a + b; m[a[0]] = 0; y = m[2]; end",
    "always @(a or b) y = a + b;",
    "always @({a, b[3:2]}, b[1], b[0]) y = a + b;",
    "wire [3:0] zero = 0; always @(a or b) y = a + b + zero;",
    "reg unused; always @(a or b) begin y = a + b; unused = rst; end",
    "reg [7:0] t; always @* begin t <= a + b; y <= t; end",
    "function [7:0] f(input [3:0] x); f = x + b; endfunction always_comb y = f(a);",
    "reg [7:0] t; always @(posedge clk) begin t = a; t = t + b; y <= #1 t; end",
    "integer i; reg [3:0] t; always @(posedge clk) for (i = 0; i < 4; i++) t[i] <= a[i]; "
    "always @(posedge clk) for (i = 0; i < 1; i++) y <= t + b;",
    "reg t; initial begin #0 t = 0; end always @(posedge clk) t <= t; assign y = a + b + t;",
    "reg [7:0] m [0:1]; wire [3:0] at = {3'd0, rst}; always @(posedge clk) m[at] <= a + b; assign y = m[0];",
    "function automatic int f(); int t = a + b; return t; endfunction always_comb y = f();",
    "reg t; initial t <= 0; assign y = a + b + t;",
    "assign y = a + b + (a === b) - (a == b);",
    f'{SUM} always @(posedge clk) begin assert (a !== 4\'bx) else $fatal(1, "x"); '
    '$display("%t %f", $time, a / 4.0); end',
    f'{SUM} integer log; initial log = $fopen("log"); always @(y) $fdisplay(log, "%m %d", y);',
    f"{SUM} assert property (@(posedge clk) disable iff (rst) a |=> $past(a) != 0);",
    f"{SUM}\n`ifndef SYNTHESIS\nint seen [$]; always @(posedge clk) seen.push_back(y);\n`endif",
    f"{SUM} // synthesis translate_off\nreal mean; always @(y) mean = mean + y / 8.0; "
    "// synthesis translate_on",
    "reg [7:0] t;\n`ifndef SYNTHESIS\ninitial t = $random;\n`endif\nalways @(posedge clk) t <= a + b; "
    "assign y = t;",
    "always_comb unique case (1'b1) a < b: y = b + a; a >= b: y = a + b; endcase",
]
UNDEFINED = [
    f"copy u (a + b, y); {COPY}",
    f"wire [7:0] t; copy u ((a + b) >> 1, t); assign y = {{t, a[0] ^ b[0]}}; {COPY}",
    "reg [7:0] m [1:2]; always @(posedge clk) m[rst ? 3'd1 : 3'd5] <= a + b; assign y = m[1];",
    "reg [7:0] m [2][3]; always @(posedge clk) m[rst][rst ? 0 : 3] <= a + b; assign y = m[1][0];",
    "reg [7:0] m [2]; always @* begin m[0] = a + b; m[1] = 0; m[a[0] ? 1 : 2] = 0; y = m[0]; end",
    "reg [7:0] m [0:1]; always @(posedge clk) m[rst ? 2'd0 : 2'd2] <= a + b; assign y = m[0];",
    "reg [7:0] m [0:1]; always @(posedge clk) if (rst) m[0] <= a + b; else m[{!rst, a[0]}] <= 0; "
    "assign y = m[0];",
    "always_comb begin y = a + b; unique case (a) 0: y = b; endcase end",
    "always @* begin y = a + b; case (a) // synopsys full_case\n0: y = b; endcase end",
    "always_comb unique if (a[0]) y = a + b; else if (a[1]) y = b + a; else y = a + b;",
    "wire loose; wire [8:0] t = {loose, 4'd0, a} + b; assign y = t[7:0];",
    "reg [7:0] m [0:1]; always @(posedge clk) m[a[0]] <= 0; always @(posedge clk) m[a[0]] <= a + b; "
    "assign y = m[a[0]];",
]


@pytest.mark.parametrize("body", REFUSED)
def test_a_mismatch_is_refused_with_the_line_and_the_cause(body, tmp_path):
    with pytest.raises(HwnnError, match=rf"top\.sv:2: .*{REFUSED[body]}"):
        answers(write(tmp_path, body))


@pytest.mark.parametrize("body", HARMLESS)
def test_a_harmless_use_is_read(body, tmp_path):
    assert answers(write(tmp_path, body)) == expected(lambda a, b: a + b)


@pytest.mark.parametrize("body", UNDEFINED)
def test_what_synthesis_leaves_undefined_is_not_right_by_luck(body, tmp_path):
    assert answers(write(tmp_path, body)) != expected(lambda a, b: a + b)


def test_no_symbol_outlives_its_compilation(tmp_path):
    gc.collect()
    gc.disable()
    try:
        answers(write(tmp_path, "initial y = 0; always @(posedge clk) y <= a + b;"))
        assert not any(isinstance(each, Variable) for each in gc.get_objects())
    finally:
        gc.enable()


def test_a_race_is_found_across_modules(tmp_path):
    register = (
        "module register (input clk, input [7:0] d, output reg [7:0] q); "
        "always @(posedge clk) q = d; endmodule"
    )
    body = "wire [7:0] t; register first (clk, a + b, t), second (clk, t, y);"
    with pytest.raises(HwnnError, match=r"top\.sv:1: .*assigns q with ="):
        answers(write(tmp_path, body, before=register))


def test_only_systemverilog_may_drive_a_variable_continuously(tmp_path):
    body = "reg [7:0] t; assign t = a + b; assign y = t;"
    assert answers(write(tmp_path, body)) == expected(lambda a, b: a + b)
    with pytest.raises(HwnnError, match=r"top\.v:2: t is a reg"):
        answers(write(tmp_path, body, "top.v"))


@pytest.mark.parametrize(
    "run",
    [
        hwnn.check,
        hwnn.prove,
        pytest.param(
            lambda *given, **named: hwnn.check(*given, simulator="verilator", **named),
            marks=pytest.mark.needs("verilator"),
        ),
    ],
    ids=["check", "prove", "verilator"],
)
def test_no_command_passes_an_incomplete_list(run, tmp_path):
    path = tmp_path / "both.v"
    path.write_text(
        "module both (input [1:0] i_data, output reg o_data);\nalways "
        "@(i_data[0]) o_data = &i_data; endmodule"
    )
    network = hwnn.Network("both", 2, "UQ1.0", [hwnn.Dense([[1, 1]], hwnn.Step(), [-1.5])])
    with pytest.raises(HwnnError, match=r"both\.v:2: the sensitivity list lacks i_data"):
        run(network, hdl=path)
