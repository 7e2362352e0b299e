"""Each construct gives the values that the standard defines, and Yosys builds the same from the result."""

import math

import pytest

from hwnn._util.tools import run_yosys
from hwnn.verify.native import read_design
from hwnn.verify.netlist.design import yosys_json
from hwnn.verify.reader import read_user_design
from hwnn.verify.sources import Sources
from tests.verify.reader.designs import answers, answers_of, expected, signed, write

WEIGHTS = 3, -7, 0, 12, 5, -1, 9, -128, 4, 4, 100, 2, -3, 8, 1, 6
LISTED = ", ".join(map(str, WEIGHTS))
CASES = {
    "a cast to a signed typedef": (
        "typedef logic signed [3:0] code; assign y = 5 * code'(a) - code'(b);",
        lambda a, b: 5 * signed(a) - signed(b),
    ),
    "one unsigned operand": ("assign y = $signed(a) + b;", lambda a, b: a + b),
    "signed division": (
        "assign y = b == 0 ? 8'sd0 : $signed(a) / $signed(b) + $signed(a) % $signed(b) * 8'sd16;",
        lambda a, b: b and int(signed(a) / signed(b)) + 16 * math.fmod(signed(a), signed(b)),
    ),
    "shifts": ("assign y = $signed({a, 4'd1}) >>> b;", lambda a, b: 16 * signed(a) + 1 >> b),
    "a table of parameters": (
        f"localparam byte W [16] = '{{{LISTED}}}; assign y = W[a] + W[3];",
        lambda a, b: WEIGHTS[a] + 12,
    ),
    "a descending table of two dimensions": (
        "localparam byte W [2:1][1:3] = '{'{1, 2, 3}, '{4, 5, 6}}; "
        "assign y = a inside {1, 2} && b inside {[1:3]} ? W[a][b] : 9;",
        lambda a, b: 3 * (2 - a) + b if a in (1, 2) and 1 <= b <= 3 else 9,
    ),
    "structs": (
        "struct packed {logic [2:0] high; logic [4:0] low;} p; struct {byte first; logic [3:0] last;} u; "
        "assign p = '{low: a, high: b}, u = '{p, a}; assign y = u.first + p.high + u.last;",
        lambda a, b: b % 8 * 33 + 2 * a,
    ),
    "an ascending vector": (
        "wire [2:9] v = {a, b}; assign y = {v[2 + b[1:0] +: 3], v[9 -: 2], v[3:4], v[2 + a[2:0]]};",
        lambda a, b: (
            (16 * a + b >> 5 - b % 4) % 8 << 5 | b % 4 << 3 | a // 2 % 4 << 1 | (16 * a + b >> 7 - a % 8) % 2
        ),
    ),
    "an element of a signed packed array": (
        "logic signed [5:4][3:0] p; assign p = {a, b}; assign y = {p[4][3], p[5][0]};",
        lambda a, b: b // 8 * 2 + a % 2,
    ),
    "a write to a computed part": (
        "always_comb begin y = 8'hff; y[a +: 2] = b; end",
        lambda a, b: 255 & ~(3 << a) | b % 4 << a,
    ),
    "streams": (
        "logic [7:0] t; always_comb begin {<<3{t}} = {a, b}; y = {<<3{t}}; y[3:0] = {<<{y[3:0]}}; end",
        lambda a, b: 16 * a + int(f"{b:04b}"[::-1], 2),
    ),
    "break and continue": (
        "always_comb begin y = 0; for (int i = 0; i < 4; i++) begin "
        "if (b[i]) break; if (!a[i]) continue; y += 1 << i; end end",
        lambda a, b: a & (b & -b) - 1,
    ),
    "a declaration in a loop that can be left": (
        "function automatic int f(logic [3:0] p, q); for (int i = 0; i < 4; i++) for (int j = 0; j < 2; j++) "
        "if (p[i] && q[j]) return 2 * i + j; return 9; endfunction assign y = f(a, b);",
        lambda a, b: next((2 * i + j for i in range(4) for j in range(2) if a >> i & b >> j & 1), 9),
    ),
    "an argument by reference": (
        "logic [7:0] t = 0; task automatic load(ref logic [7:0] r); r = a; endtask "
        "always @(posedge clk) load(t); assign y = t;",
        lambda a, b: a,
    ),
    "one name in two unnamed blocks": (
        "logic [7:0] p, q; assign y = p + 2 * q; "
        "always_ff @(posedge clk) begin static logic [7:0] m [2]; m[rst] <= a; p <= m[0]; end "
        "always_ff @(posedge clk) begin static logic [7:0] m [2]; m[rst] <= b; q <= m[0]; end",
        lambda a, b: a + 2 * b,
    ),
    "disable": (
        "integer i; always @* begin : search y = 9; for (i = 3; i >= 0; i = i - 1) "
        "if (a[i]) begin y = i; disable search; end end",
        lambda a, b: a.bit_length() - 1 if a else 9,
    ),
    "early returns and recursion": (
        "function automatic int f(int x, int n); if (n == 0) return 0; if (x > 9) return n; "
        "return 1 + f(x + 3, n - 1) * 2; endfunction assign y = f(a, 2);",
        lambda a, b: 2 if a > 9 else 3,
    ),
    "a task's outputs": (
        "task automatic sort(inout [3:0] p, q); if (p > q) {p, q} = {q, p}; endtask "
        "always_comb begin y = {a, b}; sort(y[7:4], y[3:0]); end",
        lambda a, b: 16 * min(a, b) + max(a, b),
    ),
    "a full case with no default": (
        "always @* case (a) " + " ".join(f"{k}: y = {w};" for k, w in enumerate(WEIGHTS)) + " endcase",
        lambda a, b: WEIGHTS[a],
    ),
    "a full chain of ifs": ("always @* if (a < b) y = a; else if (a >= b) y = b;", min),
    "wildcards": (
        "always_comb casez (a) 4'b1???: y = 1; 4'b?1?0: y = 2; default: y = b ==? 4'b1x0x; endcase",
        lambda a, b: 1 if a & 8 else 2 if a & 5 == 4 else b & 10 == 8,
    ),
    "a ROM filled with real arithmetic": (
        "reg [7:0] rom [0:15]; integer k; real x; initial for (k = 0; k < 16; k = k + 1) "
        "begin x = (k - 8) / 2.5; rom[k] = 100.0 * $tanh(x); end assign y = rom[a];",
        lambda a, b: round(100 * math.tanh((a - 8) / 2.5)),
    ),
    "a list of initial words": (
        "reg [7:0] rom [4:1]; initial begin rom[1] = 7; rom[2] = 4'sb1000; rom[3] = 300; rom[4] = 'h10; "
        "rom[5] = 1; end assign y = rom[a % 4 + 1];",
        lambda a, b: (7, -8, 300, 16)[a % 4],
    ),
    "a memory with byte lanes": (
        "reg [7:0] words [1:16]; always @(posedge clk) words[a + 1][3:0] <= b; "
        "always @(posedge clk) begin words[a + 1][7:4] <= a; y <= words[a + 1]; end",
        lambda a, b: 16 * a + b,
    ),
    "an asynchronous reset": (
        "wire rst_n = !rst; always_ff @(posedge clk, negedge rst_n) if (!rst_n) y <= 5; else y <= y + a;",
        lambda a, b: 5 + 2 * a,
    ),
    "both kinds of assignment": (
        "always @(posedge clk) if (rst) y = 0; else begin y = y + 1; y <= y + b; end",
        lambda a, b: 2 + 2 * b,
    ),
    "an enumeration's methods": (
        "typedef enum {A = 2, B = 5, C = 9} code; code c; assign c = a[0] ? A : C, "
        "y = b[0] ? c.next() : c.prev();",
        lambda a, b: ((5, 2), (9, 5))[a % 2][b % 2],
    ),
    "gates": (
        "nand g [3:0] (y[3:0], a, b); xnor (y[4], a[0], a[1], a[2]); assign y[7:5] = 0;",
        lambda a, b: 15 - (a & b) + 16 * (1 - (a % 8).bit_count() % 2),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_construct_has_its_standard_value(name, tmp_path):
    body, function = CASES[name]
    assert answers(write(tmp_path, body)) == expected(function)


def test_packages_interfaces_and_generate_blocks(tmp_path):
    library = """
        package numbers; localparam int GAIN = 3; typedef enum logic {ADD, SUB} operation; endpackage
        interface link #(W = 1); logic [W-1:0] x [2]; logic [7:0] total;
            modport unit (input x, output total); endinterface
        module combine import numbers::*; #(operation OP = ADD) (link.unit port);
            assign port.total = OP == SUB ? GAIN * port.x[0] - port.x[1] : 0; endmodule
    """
    body = """link #(4) bus (); combine #(numbers::SUB) unit (bus);
        for (genvar k = 0; k < 2; k++) begin : each wire [3:0] value = k ? b : a; end
        assign bus.x = '{each[0].value, each[1].value}, y = bus.total;"""
    assert answers(write(tmp_path, body, before=library)) == expected(lambda a, b: 3 * a - b)


def test_an_interface_port_of_the_top_is_a_port_for_each_signal(tmp_path):
    (tmp_path / "top.sv").write_text("""
        interface pair; logic [3:0] x; logic seen, spare; modport sink (input x, output seen); endinterface
        module top (pair.sink left, pair right); assign left.seen = |left.x, right.x = left.x; endmodule
    """)
    design = read_user_design(Sources.of_files([tmp_path / "top.sv"]))
    outputs = {name for name, port in design.modules["top"].ports.items() if port.direction == "output"}
    assert outputs == {"left.seen", "right.x"}
    assert design.modules["top"].ports.keys() - outputs == {"left.x", "right.seen", "right.spare"}


def test_an_array_in_an_interface_keeps_its_ranges(tmp_path):
    (tmp_path / "top.sv").write_text(
        """interface bus;
            logic [3:0] x [2], y [3:1];
            modport dut (input x, output y);
        endinterface
        module top (bus.dut b);
            assign b.y = '{b.x[0], b.x[1], 0};
        endmodule"""
    )
    design = read_user_design(Sources.of_files([tmp_path / "top.sv"]))
    assert design.arrays == {"b.x": [(0, 1)], "b.y": [(3, 1)]}


@pytest.mark.parametrize("body", ["wire [7:0] bit = a + b; assign y = bit;", "always_comb y = 8'(a) + b;"])
def test_a_file_named_v_may_be_in_either_language(body, tmp_path):
    assert answers(write(tmp_path, body, "top.v")) == expected(lambda a, b: a + b)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_yosys_takes_the_same_logic(name, tmp_path):
    body, function = CASES[name]
    design = read_user_design(Sources.of_files([write(tmp_path, body)]))
    (tmp_path / "top.json").write_bytes(yosys_json(design))
    run_yosys("read_json top.json; prep -flatten -top top; write_verilog -noattr built.v", tmp_path)
    built = read_design(Sources.of_text((tmp_path / "built.v").read_text()))
    assert answers_of(built, "top") == expected(function)
