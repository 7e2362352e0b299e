"""Each handshake passes a right design, and hides no fault of a wrong one."""

import pytest

import hwnn
from hwnn import Dense, Feedback, HwnnError, Linear, Network
from hwnn.testing import assert_matches
from tests.verify.ports.designs import BUSY, DESIGNS, HELD_DONE, NO_TLAST, PAIR, check, keywords, write

# A reset clears only the first stage, and must last until the other has emptied.
SLOW_RESET = {"if (reset) full <= 0;": "if (reset) full[0] <= 0;"}
LATE_RESET = {
    "if (reset) full <= 0;": "late <= reset; if (late) full <= 0;",
    "reg [1:0] full;": "reg [1:0] full; reg late;",
}
# It clears only the last stage, and counts on the source to be reset with it.
QUIET_RESET = {"if (reset) full <= 0;": "if (reset) full[1] <= 0;"}
NO_RESET = {" input reset,": "", "if (reset) full <= 0;": ""}

# A design, its edits and further options; and its latency.
RIGHT = {
    "combinational": ("combinational", {}, {}, 0),
    "stream": ("stream", {}, {}, 1),
    "valid": ("valid", {}, {}, 2),
    "start-done": ("start-done", {}, {}, 4),
    "fixed": ("fixed", {}, {}, 2),
    "axi": ("axi", {}, {}, 1),
    "axi with no TLAST": ("axi", NO_TLAST, {}, 1),
    "done stays high": ("start-done", HELD_DONE, {}, 4),
    "busy for done": ("start-done", BUSY, {"map": {"o_valid": "~busy", "i_ready": "~busy"}}, 4),
    "no done": ("start-done", {}, {"map": {"o_valid": None}, "stages": 3}, 3),
    "a long reset": ("valid", SLOW_RESET, {"reset_cycles": 2}, 2),
    "a quiet reset": ("valid", QUIET_RESET, {"reset_cycles": 2, "reset_quiet": True}, 2),
    "a late reset": ("valid", LATE_RESET, {"reset_cycles": 2, "reset_wait": 1}, 2),
    "no reset": ("valid", NO_RESET, {"map": {"rst": None}, "reset_cycles": 2}, 2),
}

# The same, and the kinds of failure that may show the fault.
WRONG = {
    "swapped inputs": ("combinational", {}, {"map": {"i_data": "x1,x0"}}, "value"),
    "ignores a stall": ("stream", {"if (in_ready) begin": "begin"}, {}, "changed"),
    "no sign above the element": ("stream", {"q <= a + b": "q <= (a + b) & 255"}, {}, "value"),
    "reset of the wrong sense": ("stream", {}, {"map": {"rst": "rst_n"}}, "missing stale extra"),
    "tied off": ("stream", {}, {"tie": {"en": 0}}, "missing hang"),
    "valid is early": ("valid", {"= full[1]": "= full[0]"}, {}, "value repeated"),
    "valid outlasts a gap": ("valid", {"{full[0], valid_in}": "{full[0], valid_in | full[0]}"}, {}, "extra"),
    "drops a vector that follows another": (
        "valid",
        {"valid_in}": "valid_in & ~full[0]}"},
        {},
        "dropped value",
    ),
    "needs a vector to push it": (
        "valid",
        {"full <= {full": "if (valid_in) full <= {full"},
        {},
        "extra missing value",
    ),
    "the reset is too short": ("valid", SLOW_RESET, {}, "stale value"),
    "takes a beat in a reset": ("valid", QUIET_RESET, {"reset_cycles": 2}, "stale value"),
    "the wait is too short": ("valid", LATE_RESET, {"reset_cycles": 2}, "dropped value missing"),
    "a reset does nothing": ("valid", {"if (reset) full <= 0;": ""}, {"reset_cycles": 3}, "stale value"),
    "not the stated latency": ("valid", {}, {"stages": 3}, "latency"),
    "done is early": ("start-done", {"step <= 2;": "step <= 2; done <= 1;"}, {}, "value"),
    "done never comes": ("start-done", {"done <= 1;": ""}, {}, "missing"),
    "the sum is not cleared": (
        "start-done",
        {"y1 <= 0; end": "end", "y0, y1\n": "y0, y1 = 0\n"},
        {},
        "value",
    ),
    "runs with no start": ("start-done", {"if (start) begin": "begin"}, {}, "extra stale value"),
    "a reset leaves it running": (
        "start-done",
        {"reg [1:0] step;": "reg [1:0] step = 0;", "if (!rstn) step <= 0;": ""},
        {},
        "stale value",
    ),
    "a reset leaves done high": (
        "start-done",
        HELD_DONE | {"reg done,": "reg done = 0,", "if (!rstn) done <= 0;": ""},
        {},
        "stale value",
    ),
    "done is not lowered": ("start-done", HELD_DONE | {"step <= 1; done <= 0;": "step <= 1;"}, {}, "value"),
    "the answer decays under done": (
        "start-done",
        HELD_DONE | {"y1 <= 0; end": "y1 <= 0; end else y1 <= 0;"},
        {},
        "extra",
    ),
    "read too soon": ("start-done", {}, {"map": {"o_valid": None}, "stages": 2}, "value"),
    "a stage too few": ("fixed", {}, {"stages": 1}, "value repeated"),
    "a stage too many": ("fixed", {}, {"stages": 3}, "value dropped"),
    "a path skips a stage": ("fixed", {"y1 <= a + b": "y1 <= a + x1"}, {}, "value"),
    "TLAST on every beat": ("axi", {"res_TLAST = step == 3": "res_TLAST = 1"}, {}, "value"),
    "a null byte": ("axi", {"res_TKEEP = 1": "res_TKEEP = step == 2"}, {}, "value"),
    "ignores TREADY": ("axi", {"res_TVALID && res_TREADY": "res_TVALID"}, {}, "changed withdrawn"),
    "ignores TVALID": ("axi", NO_TLAST | {"in0_TVALID && ": ""}, {}, "extra stale value"),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", RIGHT)
def test_a_right_design_passes(case, tmp_path):
    name, changes, options, latency = RIGHT[case]
    verdict = check(tmp_path, name, changes, **options)
    assert (verdict.passed, verdict.vectors, verdict.latency) == (True, 256, latency), verdict


@pytest.mark.slow
@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_design_fails(case, tmp_path):
    name, changes, options, kinds = WRONG[case]
    verdict = check(tmp_path, name, changes, **options)
    assert verdict.failure and verdict.failure.kind in kinds.split(), verdict


@pytest.mark.slow
@pytest.mark.needs("iverilog")
@pytest.mark.parametrize("case", RIGHT)
def test_icarus_passes_them_too(case, tmp_path):
    name, changes, options, latency = RIGHT[case]
    verdict = check(tmp_path, name, changes, simulator="icarus", **options)
    assert (verdict.passed, verdict.latency) == (True, latency), verdict


@pytest.mark.needs("iverilog")
@pytest.mark.parametrize("case", ["no sign above the element", "the reset is too short", "done is early"])
def test_icarus_fails_them_too(case, tmp_path):
    name, changes, options, _ = WRONG[case]
    assert check(tmp_path, name, changes, simulator="icarus", **options).failure


@pytest.mark.slow
@pytest.mark.parametrize("case", [case for case in RIGHT if "axi" not in case and case != "a late reset"])
def test_a_right_design_is_proved(case, tmp_path):
    name, changes, options, _ = RIGHT[case]
    proof = hwnn.prove(PAIR, **keywords(tmp_path, name, changes, **options))
    assert proof.proved, proof


@pytest.mark.slow
@pytest.mark.parametrize("case", [case for case in WRONG if WRONG[case][0] != "axi"])
def test_a_wrong_design_is_not_proved(case, tmp_path):
    name, changes, options, _ = WRONG[case]
    assert hwnn.prove(PAIR, **keywords(tmp_path, name, changes, **options)).status == "wrong"


def test_a_design_with_beats_is_simulated_but_not_proved(tmp_path):
    proof = hwnn.prove(PAIR, **keywords(tmp_path, "axi"))
    assert proof.status == "undecided" and "one beat each" in str(proof)


def test_a_fault_after_many_transactions_is_not_proved(tmp_path):
    changes = {
        "reg [1:0] step;": "reg [1:0] step; reg [31:0] runs;",
        "done <= 1;": "done <= 1; runs <= runs + 1; if (&runs) y0 <= 0;",
        "if (!rstn) step <= 0;": "if (!rstn) {runs, step} <= 0;",
    }
    assert hwnn.prove(PAIR, **keywords(tmp_path, "start-done", changes)).status == "undecided"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("ignores a stall", "p, q changed while it waited"),
        ("no sign above the element", "p[11:8], q[11:8] must extend the sign"),
        ("the reset is too short", "If its reset must last longer"),
        ("takes a beat in a reset", "give --reset-quiet"),
        ("done never comes", "done stayed low"),
        ("TLAST on every beat", "res_TLAST is 1 on beat 1 of 2"),
        ("a null byte", "res_TKEEP must be high"),
    ],
)
def test_a_failure_uses_the_designs_own_names(case, words, tmp_path):
    name, changes, options, _ = WRONG[case]
    with pytest.raises(AssertionError) as caught:
        given = keywords(tmp_path, name, changes, **options)
        assert_matches(PAIR, given.pop("hdl"), **given)
    assert words in str(caught.value)


def test_the_first_wrong_neuron_is_named_behind_an_adapter(tmp_path):
    changes = {
        "reg [1:0] full;": "reg [1:0] full; wire [7:0] layer0_neuron1 = a - b;",
        "<= a + b": "<= layer0_neuron1",
    }
    assert check(tmp_path, "valid", changes).failure.neuron == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "port"), [("start-done", "rstn"), ("axi", "res_TLAST"), ("combinational", "y1")]
)
def test_the_waveform_has_the_designs_own_ports(name, port, tmp_path):
    check(tmp_path, name, vcd=tmp_path / "run.vcd")
    text = (tmp_path / "run.vcd").read_text()
    (code,) = [line.split()[3] for line in text.splitlines() if line.endswith(f" {port} $end")]
    assert len({line for line in text.splitlines() if line.endswith(code) and line[0] in "01b"}) > 1


def test_the_verdict_claims_no_stall_or_reset_that_was_not_tried(tmp_path):
    assert "cycles with gaps and resets" in str(check(tmp_path, "valid"))
    assert "stalls" not in str(check(tmp_path, "fixed")) and "resets" not in str(check(tmp_path, "fixed"))


FILTER = """module mlp (input clk, rst, strobe, input signed [3:0] x, output reg signed [7:0] y);
    reg signed [3:0] older = 0, oldest = 0;
    always @(posedge clk) begin
        if (strobe) {oldest, older} <= {older, x};
        y <= x + 2 * older - 3 * oldest;
        if (rst) {oldest, older} <= 0;
    end
endmodule"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signals", "ties"),
    [({"i_valid": "strobe"}, {}), ({}, {"strobe": 1}), ({"rst": None}, {"strobe": 1, "rst": 0})],
)
def test_a_filter_with_no_handshake_keeps_its_state(signals, ties, tmp_path):
    layers = [Feedback(past_outputs=0, past_inputs=2), Dense([[1, 2, -3]], Linear(), [0], "Q8.0")]
    network = Network("fir", 1, "Q4.0", layers)
    options = {"handshake": "fixed", "stages": 1, "vectors": 3000, "tie": ties}
    options["map"] = {"i_data": "x", "o_data": "y"} | signals
    assert hwnn.check(network, hdl=write(tmp_path, FILTER), **options)
    assert not hwnn.check(network, hdl=write(tmp_path, FILTER.replace("3 * oldest", "3 * older")), **options)


HLS = """module mlp (
    input ap_clk, ap_rst, ap_start, output ap_done, ap_idle, ap_ready,
    input [7:0] x, input x_ap_vld, output reg [7:0] y_0, y_1, output y_0_ap_vld, y_1_ap_vld
);
    reg [1:0] step;
    wire signed [3:0] a = x[3:0], b = x[7:4];
    assign ap_idle = step == 0 && !ap_start;
    assign {ap_ready, ap_done, y_0_ap_vld, y_1_ap_vld} = {4{step == 2}};
    always @(posedge ap_clk) begin
        if (step == 0) y_0 <= 3 * a - 2 * b + 1;
        if (step == 1) y_1 <= a + b;
        step <= ap_rst || step == 2 ? 0 : step + (step != 0 || ap_start && x_ap_vld);
    end
endmodule"""


@pytest.mark.parametrize("handshake", ["valid", "start-done"])
def test_start_is_held_until_ready(handshake, tmp_path):
    ports = "clk=ap_clk rst=ap_rst i_data=x o_data=y_0,y_1 i_valid=ap_start,x_ap_vld i_ready=ap_ready"
    options = {"handshake": handshake, "map": [*ports.split(), "o_valid=y_0_ap_vld,y_1_ap_vld"]}
    assert hwnn.check(PAIR, hdl=write(tmp_path, HLS), **options)
    wrong = HLS.replace("{4{step == 2}}", "{{3{step == 2}}, 1'b0}")
    assert "must be high together" in str(hwnn.check(PAIR, hdl=write(tmp_path, wrong), **options))


@pytest.mark.slow
@pytest.mark.parametrize("handshake", ["valid", "start-done"])
def test_beats_need_no_ready_for_the_answer(handshake, tmp_path):
    changes = {" input res_TREADY,": "", " && res_TREADY": ""}
    assert check(tmp_path, "axi", changes, handshake=handshake)
    assert not check(tmp_path, "axi", changes | {"step >= 2": "step == 2"}, handshake=handshake)


def test_a_handshake_with_no_done_needs_the_latency(tmp_path):
    text, options = DESIGNS["fixed"]
    with pytest.raises(HwnnError, match="give --stages N"):
        hwnn.check(PAIR, hdl=write(tmp_path, text), **options | {"stages": None})
    assert hwnn.check(
        PAIR, hdl=write(tmp_path, f"// Latency: 2 cycles\n{text}"), **options | {"stages": None}
    )


# It takes the first cycle with no beat for the end of the vector.
BURST = """module mlp (
    input clk, rst, x_valid, weight_valid, input signed [3:0] x,
    output [1:0] o_valid, output reg [15:0] y
);
    reg signed [3:0] a, b;
    reg busy, done;
    assign o_valid = {done, done};
    always @(posedge clk) begin
        if (x_valid) {a, b} <= {b, x};
        busy <= x_valid && !rst;
        done <= busy && !x_valid && !rst;
        y[7:0] <= 3 * a - 2 * b + 1;
        y[15:8] <= a + b;
    end
endmodule"""
BURST_OPTIONS = {
    "map": ["i_data=x", "i_valid=x_valid", "o_data=y", "o_valid=o_valid"],
    "tie": "weight_valid=0",
}


def test_gaps_fall_within_a_vector_unless_it_is_a_burst(tmp_path):
    options = {"hdl": write(tmp_path, BURST), "handshake": "start-done", **BURST_OPTIONS}
    assert "give --burst" in hwnn.check(PAIR, **options).failure.cause
    verdict = hwnn.check(PAIR, burst=True, **options)
    assert verdict and "no gap within a vector" in str(verdict)


def test_a_valid_for_each_output_is_proposed(tmp_path):
    with pytest.raises(HwnnError, match=r"i_valid=x_valid o_data=y o_valid=o_valid --tie weight_valid=0"):
        hwnn.check(PAIR, hdl=write(tmp_path, BURST))


def test_a_filter_with_no_strobe_is_sent_zeros_while_it_waits_after_a_reset(tmp_path):
    layers = [Feedback(past_outputs=0, past_inputs=2), Dense([[1, 2, -3]], Linear(), [0], "Q8.0")]
    options = {"handshake": "fixed", "stages": 1, "vectors": 3000, "tie": "strobe=1", "reset_wait": 2}
    network = Network("fir", 1, "Q4.0", layers)
    assert hwnn.check(network, hdl=write(tmp_path, FILTER), map=["i_data=x", "o_data=y"], **options)
