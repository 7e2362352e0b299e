"""Adders whose hardware is right, and which a four-state simulator gets wrong, or stops, or does neither."""

import pytest

import hwnn
from hwnn import HwnnError
from tests.verify.mismatches.designs import NETWORK, Case, Plant

pytestmark = pytest.mark.slow

# `old` is x until the first beat has passed, and `t` is the answer.
OLD = "reg [4:0] old, t; always @(posedge clk) if (go && i_valid && !rst) old <= a; assign y = t;\n"


def loading(value, before=""):
    return f"{OLD}{before} always @(posedge clk) if (go) t <= {value};"


def clocked(statement):
    return f"{OLD} always @(posedge clk) if (go) {statement}"


def checking(statement):
    return loading("a + b", statement)


def write(folder, text):
    plant = Plant("", "", (".sv",), latency=1, is_limit=False, text=text)
    return Case(plant, "top", ".sv", "\n").write(folder, harmless=False)


MEMORY = "reg [4:0] m [0:15]; always @(posedge clk) if (!rst) m[b] <= a;"
ZEROS = "wire [4:0] z [0:3]; assign z[0] = 0; assign z[1] = 0; assign z[2] = 0; assign z[3] = 0;"
TABLE = "reg [4:0] w [0:14]; initial for (int i = 0; i < 15; i++) w[i] = i;"
CLAMP = "if (old < 3) n = old; else n = 0;"
UNKNOWN = {
    "times zero": loading("a + b + old * 5'd0"),
    "minus itself": loading("a + b + (old - old)"),
    "xor itself": loading("(a + b) ^ old ^ old"),
    "or its inverse": loading("(a + b) & (old | ~old)"),
    "a comparison": loading("a + b + (old < 0)"),
    "an equality": loading("a + b + (old != old)"),
    "a shift's amount": loading("a + b + (5'd0 << old)"),
    "an index": loading("a + b + z[old[1:0]]", ZEROS),
    "a bit's index": loading("a + b + zeros[old[1:0]]", "wire [3:0] zeros = 0;"),
    "an unwritten word": loading("a + b + m[a] * 5'd0", MEMORY),
    "a read past the end": loading("a + b + w[a] * 5'd0", TABLE),
    "a division by zero": loading("a + b + a / b * 5'd0"),
    "two ifs": clocked("begin if (old[0]) t <= a + b; if (!old[0]) t <= b + a; end"),
    "a full case": clocked("case (old[0]) 0: t <= a + b; 1: t <= b + a; endcase"),
    "a default": clocked("case (old[0]) 0, 1: t <= a + b; default: t <= ~0; endcase"),
    "a block that has not run": loading("a + b + n * 5'd0", f"reg [1:0] n; always @* {CLAMP}"),
}
KNOWN = {
    "data with no reset": loading("a + b"),
    "and zero": loading("a + b + (old & 5'd0)"),
    "a choice of equals": loading("old[0] ? a + b : b + a"),
    "an if": loading("a + b + u * 5'd0", "reg [4:0] u; always @* if (old > a) u = 1; else u = 2;"),
    "a casex": clocked("casex (old[0]) 0: t <= a + b; 1: t <= b + a; endcase"),
    "a case equality": loading("a + b + (old !== old)"),
    "two states": loading("a + b + n * 0", "int n; always @(posedge clk) if (go && i_valid && !rst) n <= a;"),
    "a guarded read": loading("a + b + (a < 15 ? w[a] : 5'd1) * 5'd0", TABLE),
    "always_comb": loading("a + b + n * 5'd0", f"reg [1:0] n; always_comb {CLAMP}"),
    "an initial value for simulation": loading(
        "a + b + old * 5'd0", "\n`ifndef SYNTHESIS\ninitial old = $random;\n`endif\n"
    ),
}
STOPPING = [
    "always @(posedge clk) if (i_valid && i_data == 8'h5a) $finish;",
    "always @(negedge clk) if (o_valid && y == 30) $stop;",
    'always @* if (i_valid && a == 3) $fatal(1, "three");',
    "integer n = 0; always @(posedge clk) begin n <= n + 1; if (n == 20) $finish; end",
    "always @(posedge clk) if (!rst) assert (old < 16) else $fatal;",
    "always @(posedge clk) if (!rst && ^old === 1'bx) $finish;",
    "always @(posedge clk or posedge rst) if (rst) $finish;",
    "wire full = &a; always @(posedge full) $finish;",
    "task quit; $finish; endtask always @(posedge clk) case (b) 7: quit; endcase",
    "\n`ifndef SYNTHESIS\nalways @(posedge clk) if (a == 9) $finish;\n`endif\n",
    "initial assert (1 > 2) else $fatal;",
    "assert final (a != 2) else $fatal;",
    "assert property (@(posedge clk) disable iff (rst) o_valid |=> $stable(y)) else $fatal;",
    "always @(posedge clk) if ($time > 100) $finish;",
    "assert property (@(posedge clk) a[0] |-> ##2 b[0]) else $fatal;",
]
RUNNING = [
    "always @(posedge clk) if (o_valid && y > 30) $finish;",
    "always @(posedge clk) if (old > 15) $finish;",
    "always @* assert (old < 16) else $fatal;",
    "localparam W = 4; initial if (W < 1) $fatal; always @(posedge clk) if (W > 4) $stop;",
    "initial assert (2 > 1) else $fatal;",
    "always @(posedge clk) if (!rst && o_valid) assert (!$isunknown(y)) else $fatal;",
    "always @(posedge clk) if (!rst && o_valid === 1'bx) $finish;",
    'always @(posedge clk) assert (a < 15) else $error("goes on");',
    "property held; @(posedge clk) disable iff (rst) o_valid && !o_ready |=> o_valid && $stable(y); "
    "endproperty assert property (held) else $fatal;",
    "assert property (@(posedge clk) disable iff (rst) $rose(o_valid) |-> $past(i_valid)) else $fatal;",
]


@pytest.mark.parametrize("name", UNKNOWN)
def test_an_unknown_at_a_valid_output_fails(name, tmp_path):
    verdict = hwnn.check(NETWORK, hdl=write(tmp_path, UNKNOWN[name]), vectors=2000)
    assert not verdict
    assert "four-state" in verdict.failure.cause


@pytest.mark.parametrize("name", KNOWN)
def test_an_unknown_that_verilog_hides_passes(name, tmp_path):
    assert hwnn.check(NETWORK, hdl=write(tmp_path, KNOWN[name]), vectors=2000)


@pytest.mark.needs("iverilog")
@pytest.mark.parametrize("name", UNKNOWN | KNOWN)
def test_icarus_agrees(name, tmp_path):
    files = write(tmp_path, (UNKNOWN | KNOWN)[name])
    assert bool(hwnn.check(NETWORK, hdl=files, vectors=300, simulator="icarus")) == (name in KNOWN)


@pytest.mark.parametrize("statement", STOPPING)
def test_a_design_that_may_end_the_simulation_is_an_error(statement, tmp_path):
    with pytest.raises(HwnnError, match=r"adder\.sv:\d+: .*\$(finish|stop|fatal) ends the"):
        hwnn.check(NETWORK, hdl=write(tmp_path, checking(statement)), vectors=2000)


@pytest.mark.parametrize("statement", RUNNING)
def test_a_guard_that_never_fires_passes(statement, tmp_path):
    assert hwnn.check(NETWORK, hdl=write(tmp_path, checking(statement)), vectors=2000)


def test_a_proof_takes_unknowns_and_finish_into_account(tmp_path):
    assert hwnn.prove(NETWORK, hdl=write(tmp_path, checking(RUNNING[0]))).status == "proved"
    assert hwnn.prove(NETWORK, hdl=write(tmp_path, UNKNOWN["times zero"])).status == "wrong"
    with pytest.raises(HwnnError, match="ends the simulation"):
        hwnn.prove(NETWORK, hdl=write(tmp_path, checking(STOPPING[0])))
