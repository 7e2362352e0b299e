"""State that short runs never fill, designs with no latency, and designs that are slower than planned."""

import json
import subprocess

import numpy as np
import pytest

import hwnn
from hwnn import Dense, Feedback, Network
from hwnn.cli import main
from hwnn.labs.checking import mark
from hwnn.labs.task import Task
from hwnn.model import Model
from hwnn.testing import assert_matches, vectors
from hwnn.verify.simulators import Native
from hwnn.verify.stimulus.sequences import Unrolled, directed_sequence
from tests.machines import COUNTER, DELAYS, LAST, NESTED, dense, window

WINDOW = window(40)
ECHO = Network("echo", 1, "UQ4.0", [Feedback(0, 30), Dense([[0] * 30 + [1]], "linear", None, "UQ4.0")])
# It has no latency, so an answer is on show while its vector still waits.
ECHO_VERILOG = """module echo (input clk, rst, input [3:0] i_data, input i_valid, output i_ready,
             output [3:0] o_data, output o_valid, input o_ready);
  reg [119:0] past = 0;
  assign o_data = past[119:116], o_valid = i_valid, i_ready = o_ready;
  always @(posedge clk) if (rst) past <= 0; else if (i_valid && o_ready) past <= {past, i_data};
endmodule
"""
NEEDS_ICARUS = pytest.mark.needs("iverilog")


def saved(folder, text, old="", new=""):
    assert old in text
    (folder / "design.v").write_text(text.replace(old, new, 1))
    return folder / "design.v"


def test_the_depth_is_that_of_every_delay_line():
    assert [each.memory_depth for each in (WINDOW, DELAYS, COUNTER, NESTED)] == [39, 2, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"multipliers": 1},
        {"multipliers": 4, "loadable": True},
        {"multipliers": 8, "interface": "axis"},
        pytest.param({"multipliers": 8, "simulator": "icarus"}, marks=NEEDS_ICARUS),
    ],
    ids=str,
)
def test_a_design_that_loses_its_oldest_tap_fails(options, tmp_path, monkeypatch):
    monkeypatch.setattr(Native, "default_cycles", 20_000)
    simulator = options.get("simulator", "native")
    core = hwnn.build_core(WINDOW, **{key: options[key] for key in options.keys() - {"simulator"}})
    design = saved(tmp_path, core.verilog(), "input_minus39 <= input_minus38", "input_minus39 <= 0")
    assert hwnn.check(WINDOW, hdl=design, simulator=simulator).failure.kind == "value"


@pytest.mark.slow
@pytest.mark.parametrize("simulator", ["native", pytest.param("icarus", marks=NEEDS_ICARUS)])
def test_a_default_check_fills_the_state_several_times(simulator, monkeypatch):
    monkeypatch.setattr(Native, "default_cycles", 20_000)
    verdict = hwnn.check(window(26), multipliers=7, simulator=simulator)
    assert verdict, verdict
    assert verdict.state.longest >= 4 * 26
    assert verdict.vectors == sum(verdict.origins.values())


def test_too_few_vectors_are_undecided_and_the_remedy_works(tmp_path, capsys):
    hwnn.save(ECHO, tmp_path / "echo.json")
    command = [
        "verify",
        str(tmp_path / "echo.json"),
        "--hdl",
        str(saved(tmp_path, ECHO_VERILOG)),
        "--vectors",
    ]
    assert main([*command, "123"]) == 3
    assert "give --vectors 124 or more" in capsys.readouterr().out
    assert main([*command, "124", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["state"]["longest"] == 124
    with pytest.raises(AssertionError, match="UNDECIDED"):
        assert_matches(ECHO, tmp_path / "design.v", vectors=50)


def test_a_simulator_that_is_too_slow_for_the_state_is_undecided(monkeypatch):
    monkeypatch.setattr(Native, "default_cycles", 400)
    verdict = hwnn.check(WINDOW, multipliers=1)
    assert verdict.undecided
    assert not verdict


def test_recursive_state_gives_the_longest_sequence():
    verdict = hwnn.check(COUNTER, vectors=6400)
    assert verdict.state.longest >= 100
    assert f"never forget; the longest sequence with no reset had {verdict.state.longest} " in str(verdict)


@pytest.mark.parametrize("simulator", ["native", pytest.param("icarus", marks=NEEDS_ICARUS)])
def test_a_design_with_state_and_no_latency_passes(simulator, tmp_path):
    verdict = hwnn.check(ECHO, hdl=saved(tmp_path, ECHO_VERILOG), simulator=simulator, vectors=5000)
    assert verdict, verdict
    assert verdict.latency == 0


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("past <= 0;", "past[115:0] <= 0;"),
        ("i_valid && o_ready", "i_valid"),
        ("o_data = past[119:116]", "o_data = o_ready ? past[119:116] : 0"),
    ],
    ids=["the oldest tap outlives a reset", "it shifts in a stall", "a waiting answer is wrong"],
)
def test_faults_of_a_design_with_no_latency_fail(old, new, tmp_path):
    failure = hwnn.check(ECHO, hdl=saved(tmp_path, ECHO_VERILOG, old, new), vectors=124).failure
    assert failure.expected != failure.actual


def test_a_design_that_remembers_more_than_its_network_fails(tmp_path):
    ring = """reg [3:0] ring [0:8191];
      reg [12:0] at;
      reg full;
      always @(posedge clk)
        if (rst) {full, at} <= 0;
        else if (i_valid && o_ready) {ring[at], at, full} <= {i_data, at + 13'd1, full | &at};
      assign o_data = past[119:116] ^ (full ? ring[at] : 4'd0)"""
    design = saved(tmp_path, ECHO_VERILOG, "assign o_data = past[119:116]", ring)
    assert hwnn.check(ECHO, hdl=design, vectors=200).failure.kind == "value"


def test_each_tap_of_a_pattern_detector_is_tested_both_ways():
    signs = np.random.default_rng(0).choice([-1, 1], 48)
    detector = Network(
        "sync", 1, "UQ1.0", [Feedback(0, 47), Dense([signs], "step", [0.5 - (signs > 0).sum()])]
    )
    taps, answers = Model(detector).trace(directed_sequence(detector, 0, 5000))
    for tap in range(48):
        for stuck in 0, 1:
            faulty = np.where(np.arange(48) == tap, stuck, taps)
            assert ((faulty @ signs == (signs > 0).sum()) != answers[:, 0]).any(), (tap, stuck)


STACKED = Network(
    "stacked", 2, "Q2.2", [dense(2, 2), Feedback(0, 2), dense(6, 3), Feedback(0, 3), dense(12, 2)]
)


@pytest.mark.parametrize("network", [DELAYS, LAST, STACKED], ids=lambda each: each.name)
def test_an_unrolled_network_gives_the_last_answer_of_a_window(network):
    unrolled = Unrolled(network)
    windows = np.random.default_rng(0).integers(-8, 8, (len(unrolled.formats), 5))
    expected = [Model(network)(each.reshape(-1, network.inputs))[-1] for each in windows.T]
    assert np.array_equal(unrolled.answers(windows.astype(float)).T, expected)


def test_the_listed_vectors_fill_deep_state():
    assert len(vectors(window(300))) >= 4 * 300


@pytest.mark.slow
@NEEDS_ICARUS
def test_the_exported_bench_fills_the_state_of_a_slow_core(tmp_path, monkeypatch):
    monkeypatch.setattr("hwnn.exporting.testbench._WORK", 1000)
    done = hwnn.export(WINDOW, tmp_path, multipliers=4)
    right = done.verilog.read_text()

    def bench(old="", new=""):
        done.verilog.write_text(saved(tmp_path, right, old, new).read_text())
        return subprocess.run(
            done.bench_command, shell=True, cwd=tmp_path, capture_output=True, text=True
        ).stdout

    assert "PASS" in bench()
    assert "FAIL: vector 39 " in bench("input_minus39 <= input_minus38", "input_minus39 <= 0")
    assert "FAIL: vector 0 " in bench("if (rst) input_minus39 <= 4'h0;", "if (rst) ;")


SAME = Network("same", 2, "Q12.0", [Dense(np.eye(2), "linear", None, "Q12.0")])
SLOW_VERILOG = """module same (input clk, rst, input [23:0] i_data, input i_valid, output i_ready,
             output reg [23:0] o_data, output o_valid, input o_ready);
  reg [9:0] busy;
  assign i_ready = busy == 0, o_valid = busy == 600;
  always @(posedge clk)
    if (rst || o_valid && o_ready) busy <= 0;
    else if (i_ready ? i_valid : !o_valid) busy <= busy + 1;
  always @(posedge clk) if (i_ready) o_data <= i_data;
endmodule"""


def test_a_slow_answer_to_a_lab_keeps_to_the_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(Native, "default_cycles", 601_000)
    (tmp_path / "same.v").write_text(SLOW_VERILOG)
    result = mark(Task(SAME, "Copy the inputs.", 1, clocked=True), tmp_path)
    assert result.passed, result
    assert result.vectors == 1000


@pytest.mark.slow
def test_a_slow_design_with_no_header_keeps_to_the_budget(tmp_path):
    verdict = hwnn.check(SAME, hdl=saved(tmp_path, SLOW_VERILOG))
    assert verdict, verdict
    assert verdict.vectors * verdict.interval <= Native.default_cycles
    assert verdict.cycles < 2 * Native.default_cycles


@pytest.mark.slow
@pytest.mark.parametrize("update", ["synchronous", "asynchronous"])
def test_a_recurrent_core_that_never_stops_early_fails(update, monkeypatch):
    pattern = np.array([1, -1, 1, 1, -1, 1])
    layer = hwnn.Recurrent(
        np.outer(pattern, pattern) - np.eye(6), hwnn.Step(False, 1, -1), steps=4, update=update
    )
    network = Network("memory", 6, "Q2.0", [layer])
    assert hwnn.check(network, vectors=2000)
    monkeypatch.setattr("hwnn.hdl.iterative.recurrent.RecurrentNeurons.differences", lambda *_: 1)
    assert hwnn.check(network, vectors=2000).failure.kind == "steps"
