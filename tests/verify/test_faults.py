"""Faults planted in the hardware alone. The check must catch each, and say what kind it is."""

import pytest

import hwnn
from tests.verify.tiny import AS_WINNER, EXTRA_CYCLE, TINY, TINY_WINNER, write

FAULTS = {
    "truncation": ("value", {"(sum + 12'sd2)": "sum"}),
    "ties round down": ("value", {"12'sd2": "12'sd1"}),
    "wrap": ("value", {"halves > 31 ? 5'd31 : ": ""}),
    "narrow sum": ("value", {"[11:0] sum0": "[9:0] sum0"}),
    "only the extreme is wrong": ("value", {"activate(sum1)": "activate(sum1 == 501 ? 0 : sum1)"}),
    "dropped beat": ("dropped", {"{full[0], i_valid}": "{full[0], i_valid && beats != 40}"}),
    "repeated beat": ("extra", {"{full[0], i_valid}": "{full[0] || full[1], i_valid}"}),
    "ignores i_valid": ("extra", {"{full[0], i_valid}": "{full[0], 1'b1}"}),
    "extra cycle": ("latency", EXTRA_CYCLE),
    "data moves in a stall": ("changed", {"if (advance) result": "result"}),
    "ignores o_ready": ("withdrawn changed", {"o_ready || !full[1]": "1"}),
    "ready in a stall": ("value dropped missing", {"i_ready = advance": "i_ready = 1"}),
    "valid needs ready": ("waits", {"o_valid = full[1]": "o_valid = full[1] && o_ready"}),
    "frozen by o_ready": ("waits", {"o_ready || !full[1]": "o_ready"}),
    "needs a push": (
        "missing extra",
        {"o_ready || !full[1]": "(o_ready || !full[1]) && (i_valid || full[1])"},
    ),
    "no reset": ("stale", {"reg [1:0] full;": "reg [1:0] full = 0;", "if (rst) full <= 0;": ""}),
    "half a reset": (
        "stale",
        {"reg [1:0] full;": "reg [1:0] full = 0;", "(rst) full <=": "(rst) full[1] <="},
    ),
    "no reset in a stall": (
        "stale",
        {"[1:0] full;": "[1:0] full = 0;", "(rst) full": "(rst && advance) full"},
    ),
    "never ready": ("hang", {"i_ready = advance": "i_ready = 0", "{full[0], i_valid}": "0"}),
    "never valid": ("missing", {"o_valid = full[1]": "o_valid = 0"}),
    "stops": (
        "hang",
        {"i_ready = advance": "i_ready = advance && beats < 30", "], i_valid}": "], i_valid && i_ready}"},
    ),
    "x output": ("value unknown", {"o_data = result": "o_data = {result[15:1], result[0] ? 1'b1 : 1'bx}"}),
    "undriven bit": ("value unknown", {"assign o_data = result": "assign o_data[15:1] = result[15:1]"}),
    "no initial value": (
        "value unknown",
        {"assign o_data = result": "reg never; assign o_data = result | never"},
    ),
    "undriven valid": ("stale extra unknown latency value", {"assign o_valid = full[1];": ""}),
}
SIMULATORS = ["native", pytest.param("icarus", marks=pytest.mark.needs("iverilog"))]


@pytest.mark.parametrize("simulator", SIMULATORS)
def test_the_unfaulted_design_passes(simulator, tmp_path):
    verdict = hwnn.check(TINY, hdl=write(tmp_path), simulator=simulator, vectors=1000)
    assert (verdict.passed, verdict.vectors, verdict.mismatches) == (True, 1000, 0)
    assert (verdict.latency, verdict.interval) == (2, 1)


@pytest.mark.slow
@pytest.mark.parametrize("simulator", SIMULATORS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault, simulator, tmp_path):
    kinds, changes = FAULTS[fault]
    verdict = hwnn.check(TINY, hdl=write(tmp_path, changes), simulator=simulator, vectors=1000)
    assert not verdict and verdict.mismatches > 0 and str(verdict).startswith("FAIL")
    assert verdict.failure.kind in kinds.split()


def test_a_reversed_tie_is_caught(tmp_path):
    assert hwnn.check(TINY_WINNER, hdl=write(tmp_path, AS_WINNER), vectors=1000)
    reversed_tie = write(tmp_path, AS_WINNER | {"neuron1 > ": "neuron1 >= "})
    assert hwnn.check(TINY_WINNER, hdl=reversed_tie, vectors=1000).failure.kind == "value"


def test_a_beat_dropped_long_after_reset_is_caught(tmp_path):
    late = write(tmp_path, {"{full[0], i_valid}": "{full[0], i_valid && beats != 5000}"})
    assert not hwnn.check(TINY, hdl=late)


def test_a_16_bit_counter_that_corrupts_an_output_is_caught(tmp_path):
    late = write(tmp_path, {"first <= layer0_neuron0": "first <= layer0_neuron0 ^ &beats"})
    verdict = hwnn.check(TINY, hdl=late, vcd=tmp_path / "late.vcd")
    assert verdict.failure.kind == "value" and verdict.failure.cycle > 2**16
    assert verdict.failure.expected == hwnn.evaluate(TINY, verdict.failure.inputs)[0]
    assert f"#{10 * verdict.failure.cycle}\n" in (tmp_path / "late.vcd").read_text()


def test_data_taken_without_valid_is_caught(tmp_path):
    """This design takes `first` a cycle early after a gap, which is harmless if the data is already there."""
    changes = {"first <= layer0_neuron0": "first <= gap ? early : layer0_neuron0"}
    changes["reg [15:0] result;"] = (
        "reg [15:0] result; reg gap; reg [4:0] early;"
        "always @(posedge clk) begin gap <= !i_valid && !rst; early <= layer0_neuron0; end"
    )
    assert hwnn.check(TINY, hdl=write(tmp_path, changes), vectors=1000).failure.kind == "value"


@pytest.mark.slow
@pytest.mark.needs("verilator")
def test_verilator_catches_a_fault(tmp_path):
    verdict = hwnn.check(TINY, hdl=write(tmp_path, FAULTS["dropped beat"][1]), simulator="verilator")
    assert verdict.failure.kind == "dropped"
