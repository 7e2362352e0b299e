import subprocess
import sys

import numpy as np
import pytest

from hwnn import HwnnError
from hwnn.verify.native import Program, Simulation, from_limbs, read_design, to_limbs
from hwnn.verify.sources import Sources


def compile_text(body, extra="", **options):
    text = f"module top(input clk, input [7:0] a, b, output [7:0] y);\n{body}\nendmodule\n{extra}"
    return Program(read_design(Sources.of_text(text)), "top", **options)


def every_pair(program):
    """y for each a (rows) and b (columns)."""
    a, b = np.indices((256, 256), np.uint32).reshape(2, -1, 32, 1)
    return Simulation(program).run(len(a), {"a": a, "b": b})["y"].reshape(256, 256)


def test_signals_and_memories_are_views_by_name():
    ram = """module ram(input clk, input [7:0] a, b, output reg [7:0] y);
        reg [39:0] words [0:255]; reg [99:0] count = 100'h1_0000_0000_0000_0000 - 2;
        always @(posedge clk) begin y <= words[a]; words[b] <= {a, 32'd7}; count <= count + 1; end
    endmodule"""
    simulation = Simulation(compile_text("ram core (clk, a, b, y);", ram, watch=["core.words", "core.count"]))
    simulation["core.words"][0, 5] = to_limbs(77, 40)
    simulation["a"][:], simulation["b"][:] = 5, 9
    assert simulation.run(3)["y"][1:].ravel().tolist() == [77, 77]
    assert from_limbs(simulation["core.words"][0, 9]) == 5 << 32 | 7
    assert from_limbs(simulation["core.count"][0]) == 2**64 + 1


@pytest.mark.parametrize(
    "body",
    [
        "reg [7:0] r; always @(posedge clk) r <= r; assign y = r;",
        "reg [7:0] m [0:255]; always @(posedge clk) if (a) m[b] <= 0; assign y = m[a];",
        "reg [7:0] m [1:3]; initial begin m[1] = 0; m[2] = 0; m[3] = 0; end assign y = m[a];",
        "reg [7:0] r, s; always @(posedge clk) {r, s} <= ~{a, r}; assign y = s;",
        "assign y = 8'bx;",
        "assign y = a ? 0 : 8'bz;",
        "assign y = a / b;",
        "assign y = a[b + 8 +: 8];",
        "",
    ],
)
def test_what_has_no_value_is_random_and_repeats_for_a_seed(body):
    program = compile_text(body, lanes=32)
    first, again, other = (Simulation(program, seed).run(2)["y"][1].ravel() for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert np.bitwise_or.reduce(first) == 255 and np.bitwise_and.reduce(first) == 0


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("wire [7:0] c = (a & b | (a ^ b) & c) << 1; assign y = a ^ b ^ c;", lambda a, b: a + b),
        ("assign y = {y[3:0], a[3:0]} + b;", lambda a, b: (a & 15) + b + ((a + b & 15) << 4)),
        ("assign y = b[0] ? {y[6:0], a[0]} : a;", lambda a, b: np.where(b & 1, 255 * (a & 1), a)),
        ("reg [7:0] m [-3:4]; integer k; initial for (k = -3; k < 5; k = k + 1) m[k] = 9 * k;"
         "assign y = a[7] ? m[a[1:0] + 3'd1] : m[$signed(b[2:0] | 3'd1)];",
         lambda a, b: 9 * np.where(a > 127, (a & 3) + 1, (b & 3 | 1) - (b & 4))),
        ("wire signed [1:0] n = b; assign y = (a | 8'd1) ** n;",
         lambda a, b: np.where(b & 2, a < 2, (a | 1) ** (b & 1))),
        ("assign y = a + 8'd3 - a;", lambda a, b: 0 * a + 3),
        ("assign y = a ^ (y >> 1);", lambda a, b: np.bitwise_xor.reduce([a >> k for k in range(8)])),
        ("wire z; assign y = z === 1'bz && a !== 8'bx ? b : 0;", lambda a, b: b),
        ("wire signed [2:0] n = b; assign y = $signed(a | 8'd1) ** n;",
         lambda a, b: np.where(b & 4, np.where(a < 2, 1, (a > 253) * (1 - 2 * (b & 1))), (a | 1) ** (b & 3))),
        ("wire [23:0] w = {a, ~a, a}; assign y = w[$signed(b[2:0]) + 8 -: 4];",
         lambda a, b: (a | (~a & 255) << 8) >> (b & 3) - (b & 4) + 5 & 15),
    ],
)  # fmt: skip
def test_false_loops_and_rare_operators(body, expected):
    assert np.array_equal(every_pair(compile_text(body, lanes=32)), expected(*np.indices((256, 256))) & 255)


def test_asynchronous_set_and_clear_act_before_the_edge():
    body = """reg q = 0, r = 0; assign y = {r, q};
        always @(posedge clk or posedge a[0] or posedge a[1])
            if (a[0]) q <= 0; else if (a[1]) q <= 1; else q <= q;
        always @(posedge clk or posedge a[2]) if (a[2]) r <= a[3]; else r <= r;"""
    steps = np.array([0, 2, 0, 3, 0, 12, 0, 4, 8]).reshape(-1, 1, 1)
    assert Simulation(compile_text(body)).run(9, {"a": steps})["y"].ravel().tolist() == [
        0,
        1,
        1,
        0,
        0,
        2,
        2,
        0,
        0,
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "wire [7:0] ring = ring + a; assign y = ring;",
            r"design.v:2: (ring|y) is part of a combinational loop",
        ),
        ("reg [7:0] kept; always @* if (a) kept = b; assign y = ~kept;", "design.v:2: kept is a latch"),
        (
            "reg r; always @(posedge a[0]) r <= b; assign y = ~r;",
            "r is not clocked by the rising edge of clk",
        ),
        ("reg r; always @(negedge clk) r <= b; assign y = ~r;", "r is not clocked by the rising edge of clk"),
        (
            "reg m [0:255]; always @(negedge clk) m[a] <= b; assign y = m[b];",
            "not clocked by the rising edge",
        ),
        ("assign y = clk ? a : b;", "clk is used as data"),
        ("SB_MAC16 product (.A(a), .O(y));", "design.v:2: the module SB_MAC16 is not defined"),
        ("assign y = a + 1; assign y = b + 1;", "y has more than one driver"),
        (
            "other again (.absent(a)); endmodule module other (input a);",
            "design.v:2: again has no port absent",
        ),
        ("reg m [-3:4]; always @(posedge clk) m[a] <= b; assign y = m[b[1:0]];", "m has negative addresses"),
        ("top again (clk, a, b, y);", "levels|recursi"),
    ],
)
def test_what_cannot_be_simulated_is_named(body, message):
    with pytest.raises(HwnnError, match=message):
        compile_text(body)


def test_what_cannot_be_simulated_is_harmless_where_no_output_needs_it():
    body = "reg [7:0] kept; always @* if (a) kept = b; wire never = 0; assign y = never ? kept : a;"
    assert np.array_equal(every_pair(compile_text(body, lanes=32))[:, 0], np.arange(256))


def test_a_module_named_as_a_cell_of_yosys_stands_only_for_its_own_instances():
    own = r"module \$add (input [7:0] A, output [7:0] Y); assign Y = ~A; endmodule"
    program = compile_text(r"\$add inverter (a + b, y);", own, lanes=32)
    assert np.array_equal(every_pair(program), ~np.indices((256, 256)).sum(axis=0) & 255)


def test_a_write_port_with_no_clock_leaves_a_rom():
    body = """reg [7:0] m [0:255]; integer k; initial for (k = 0; k < 256; k = k + 1) m[k] = 3 * k;
        wire tied = 0; always @(posedge tied) m[b] <= a; assign y = m[a];"""
    assert np.array_equal(every_pair(compile_text(body, lanes=32))[:, -1], 3 * np.arange(256) & 255)


def test_code_in_a_reference_cycle_is_freed_in_a_safe_order():
    script = """
import gc
from hwnn.verify.native.jit import MachineCode
code = MachineCode("define void @settle() { ret void } define void @run() { ret void }")
engine, code.itself = code._engine, code
del code
gc.collect()
print(engine.closed)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "True\n"
