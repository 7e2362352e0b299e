import json
import os
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
from vcd.reader import TokenKind, tokenize

import hwnn
from hwnn import Dense, HwnnError, Linear, Network
from hwnn._util.tools import run_yosys
from hwnn.cli import main
from hwnn.verify import sizing
from tests.networks import XOR, random_network
from tests.verify.tiny import EXTRA_CYCLE, HIDDEN, TINY, VERILOG, edited, write

NO_HEADER = {"// Latency: 2 cycles": ""}
XOR_GATE = "module gate(input [1:0] i_data, output o_data); assign o_data = ^i_data; endmodule\n"
# Takes one beat at a time, and thinks about it for a number of cycles that depends on the data.
SLOW_XOR = """
module slow(input clk, rst, i_valid, o_ready, input [1:0] i_data, output i_ready, o_valid, output reg o_data);
    reg busy; reg [7:0] left;
    assign i_ready = !busy, o_valid = busy && left == 0;
    always @(posedge clk or posedge rst)
        if (rst) busy <= 0;
        else if (!busy) begin busy <= i_valid; left <= 100 + 9 * i_data; o_data <= ^i_data; end
        else if (left != 0) left <= left - 1;
        else if (o_ready) busy <= 0;
endmodule
"""
# Keeps a backlog after a stall, which makes later beats late without making them wrong.
QUEUED_XOR = """// Latency: 1 cycle
module queued(input clk, rst, i_valid, o_ready, input [1:0] i_data, output i_ready, o_valid, o_data);
    reg answers [0:15]; reg [4:0] head, tail;
    assign i_ready = (head ^ tail) != 16, o_valid = head != tail, o_data = answers[head[3:0]];
    always @(posedge clk) begin
        if (i_valid && i_ready) begin answers[tail[3:0]] <= ^i_data; tail <= tail + 1; end
        if (o_valid && o_ready) head <= head + 1;
        if (rst) {head, tail} <= 0;
    end
endmodule
"""


def check_text(network, text, folder, **options):
    (folder / "design.v").write_text(text)
    return hwnn.check(network, hdl=[folder / "design.v"], **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("simulator", "stages"),
    [
        *[(simulator, stages) for simulator in ("native", "amaranth") for stages in (0, 3)],
        *[pytest.param("icarus", stages, marks=pytest.mark.needs("iverilog")) for stages in (0, 3)],
        pytest.param("verilator", 3, marks=pytest.mark.needs("verilator")),
    ],
)
def test_own_core_passes_on_each_simulator(simulator, stages):
    verdict = hwnn.check(TINY, simulator=simulator, stages=stages, vectors=150)
    assert (verdict.passed, verdict.vectors, verdict.latency, verdict.interval) == (True, 150, stages, 1)


@pytest.mark.parametrize("simulator", ["native", "amaranth"])
def test_a_core_built_from_another_network_fails_at_the_altered_neuron(simulator):
    altered = msgspec.structs.replace(HIDDEN, bias=[0.25, -0.5], bias_format=None)
    core = hwnn.build_core(Network("tiny", 3, "Q5.3", [altered, TINY.layers[1]]), stages=2)
    core.network = TINY
    failure = hwnn.check(core, simulator=simulator, vectors=150).failure
    assert (failure.kind, failure.layer, failure.neuron) == ("value", 0, 1)


def test_amaranth_runs_a_core_that_exports_vendor_primitives():
    core = hwnn.build_core(TINY, family="ecp5")
    assert core.simulation_models() and hwnn.check(core, simulator="amaranth", vectors=50)


def test_a_core_must_keep_its_stated_interval():
    core = hwnn.build_core(TINY, stages=2)
    core.interval = 2
    assert hwnn.check(core, vectors=100).failure.kind == "interval"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_random_networks_with_wide_formats_pass(seed):
    assert hwnn.check(random_network(seed, max_width=32), vectors=3000).vectors == 3000


@pytest.mark.slow
def test_ports_may_be_thousands_of_bits_wide(tmp_path):
    network = Network("wide", 300, "Q11.0", [Dense(np.eye(300)[::-1], Linear(), None, "Q11.0")])
    reverse = "genvar k; for (k = 0; k < 300; k = k + 1) assign o_data[11*k +: 11] = i_data[3289-11*k +: 11];"
    text = f"module wide(input [3299:0] i_data, output [3299:0] o_data); {reverse} endmodule"
    assert check_text(network, text, tmp_path, vectors=500)


def test_a_mismatch_is_named_in_full(tmp_path):
    verdict = hwnn.check(TINY, hdl=write(tmp_path, {"2 * second": "3 * second"}), seed=5)
    failure = verdict.failure
    assert failure.expected == hwnn.evaluate(TINY, failure.inputs)[1] != failure.actual
    assert (failure.output, failure.layer, failure.neuron) == (1, 1, 1)
    for words in (
        f"vector {failure.vector}",
        f"cycle {failure.cycle}",
        "output 1",
        "seed 5",
        "layer 1, neuron 1",
    ):
        assert words in str(verdict)


def test_the_waveform_shows_the_failure_and_the_neurons(tmp_path):
    fault = write(tmp_path, {"assign o_data = result": "assign o_data = beats == 1500 ? 16'h7f7f : result"})
    failure = hwnn.check(TINY, hdl=fault, vcd=tmp_path / "wave.vcd").failure
    names, values = {}, {}
    with (tmp_path / "wave.vcd").open("rb") as file:
        for token in tokenize(file):
            if token.kind is TokenKind.VAR:
                names[token.data.id_code] = token.data.reference
            elif token.kind is TokenKind.CHANGE_TIME and token.data > 10 * failure.cycle:
                break
            elif token.kind in (TokenKind.CHANGE_VECTOR, TokenKind.CHANGE_SCALAR):
                values[names[token.data.id_code]] = token.data.value
    assert (values["o_data"], values["o_valid"]) == (0x7F7F, "1")
    inputs = np.frombuffer(values["i_data"].to_bytes(3, "little"), np.int8) / 8
    assert values["layer0_neuron0"] / 2 == hwnn.evaluate(Network("first", 3, "Q5.3", [HIDDEN]), inputs)[0]


def test_a_users_file_is_not_replaced_by_a_waveform(tmp_path):
    with pytest.raises(HwnnError, match="--force"):
        hwnn.check(TINY, vcd=write(tmp_path))
    assert (tmp_path / "tiny.v").read_text() == VERILOG


def test_every_row_of_the_data_is_compared(tmp_path):
    """One row in thousands trips the fault, and resets destroy many beats on the way."""
    data = np.random.default_rng(0).integers(-128, 128, (5000, 3)) / 8
    for row in (0, 17, 4999):
        bits = int.from_bytes((data[row] * 8).astype(np.int8).tobytes(), "little")
        trap = write(tmp_path, {"first <= layer0_neuron0": f"first <= layer0_neuron0 ^ (i_data == {bits})"})
        failure = hwnn.check(TINY, data=data, hdl=trap, vectors=5000).failure
        assert (failure.vector, failure.origin) == (row, f"sample {row + 1} of the data")


def test_few_inputs_are_all_tried(tmp_path):
    verdict = check_text(XOR, XOR_GATE, tmp_path)
    assert (verdict.passed, verdict.vectors, verdict.origins["exhaustive"], verdict.latency) == (
        True,
        4,
        4,
        0,
    )
    assert check_text(XOR, XOR_GATE.replace("^", "|"), tmp_path).failure.inputs == (1, 1)


def test_zero_vectors_is_a_failure():
    verdict = hwnn.check(XOR, vectors=0)
    assert (verdict.passed, verdict.vectors, verdict.failure.kind) == (False, 0, "empty")


@pytest.mark.slow
def test_results_do_not_depend_on_the_threads(tmp_path, monkeypatch):
    rare = write(
        tmp_path, {"first <= layer0_neuron0": "first <= layer0_neuron0 ^ (i_data[16:0] == 17'h1a5c3)"}
    )
    monkeypatch.setattr(sizing, "_MAX_DEPTH", 128)
    verdicts = []
    for cores in (1, 5):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, cores=cores: range(cores), raising=False)
        verdicts.append(hwnn.check(TINY, hdl=rare, seed=1))
    assert verdicts[0] == verdicts[1] and verdicts[0].failure.vector > 128 * 64
    assert replace(hwnn.check(TINY, hdl=rare, seed=2), seed=1) != verdicts[0]


@pytest.mark.parametrize(
    ("changes", "stages", "passed"),
    [(NO_HEADER, None, True), (NO_HEADER, 3, True), (NO_HEADER, 2, False), ({}, 3, True)],
)
def test_stages_outrank_the_header_and_no_statement_allows_any_latency(changes, stages, passed, tmp_path):
    options = {} if stages is None else {"stages": stages}
    verdict = hwnn.check(TINY, hdl=write(tmp_path, EXTRA_CYCLE | changes), vectors=100, **options)
    assert (verdict.passed, verdict.latency) == (passed, 3)


@pytest.mark.parametrize(("text", "latency", "interval"), [(SLOW_XOR, 128, 129), (QUEUED_XOR, 1, 1)])
def test_correct_designs_of_other_styles_pass(text, latency, interval, tmp_path):
    verdict = check_text(XOR, text, tmp_path, vectors=5000)
    assert (verdict.passed, verdict.vectors, verdict.latency, verdict.interval) == (
        True,
        5000,
        latency,
        interval,
    )


def test_the_top_has_the_networks_name_or_is_the_only_one(tmp_path):
    wrong = XOR_GATE.replace("gate", "other").replace("^", "&")
    assert check_text(XOR, wrong + XOR_GATE.replace("gate", "xor_net"), tmp_path)
    with pytest.raises(HwnnError, match="any of gate, other could be the top"):
        check_text(XOR, wrong + XOR_GATE, tmp_path)
    inner = "module inner #(parameter N = 1) (input [N-1:0] a, output y); assign y = ^a; endmodule "
    outer = XOR_GATE.replace("assign o_data = ^i_data", "inner #(2) parity (i_data, o_data)")
    assert check_text(XOR, inner + outer, tmp_path).name == "gate"


def test_modules_that_the_named_top_does_not_use_are_not_elaborated(tmp_path):
    unused = "module bench; integer n; always @* while (n) n = n - 1; endmodule\n"
    assert check_text(XOR, unused + XOR_GATE.replace("gate", "xor_net"), tmp_path)


@pytest.mark.slow
def test_a_synthesised_netlist_passes(tmp_path):
    write(tmp_path)
    run_yosys("read_verilog tiny.v; synth -top tiny; write_verilog -noattr gates.v", tmp_path)
    assert hwnn.check(TINY, hdl=tmp_path / "gates.v", stages=2, vectors=1000)


def test_checking_verilog_never_runs_the_compiler(tmp_path, monkeypatch):
    monkeypatch.setattr("hwnn.hdl.build_core", None)
    assert check_text(XOR, XOR_GATE, tmp_path, stages=0)


@pytest.mark.parametrize("simulator", ["native", pytest.param("icarus", marks=pytest.mark.needs("iverilog"))])
def test_included_and_loaded_files_are_found_beside_the_source(simulator, tmp_path):
    folder = tmp_path / "my rtl é"
    folder.mkdir()
    (tmp_path / "width.vh").write_text("`define TOP_BIT 1\n")
    (folder / "truth table.hex").write_text("0 1 1 0\n")
    (folder / "gate.sv").write_text(
        '\ufeff`include "../width.vh"\r\n`default_nettype none\r\n`timescale 1ns/1ps\r\n'
        "module gate(input wire [`TOP_BIT:0] i_data, output wire o_data); logic rom [0:3];\r\n"
        'initial $readmemh("truth table.hex", rom); assign #2 o_data = rom[i_data]; endmodule',
        "utf-8",
    )
    assert hwnn.check(XOR, hdl=folder / "gate.sv", simulator=simulator)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"[23:0] i_data": "[24:0] i_data"}, r"tiny.v:2: tiny has i_data as a 25-bit input; .* 24-bit input"),
        ({"output [15:0] o_data": "output [14:0] o_data"}, "o_data as a 15-bit output"),
        ({"input rst,": "", "reg [15:0] result;": "reg [15:0] result; wire rst = 0;"}, "has no port rst"),
        ({"input clk,": "input clk, input enable,"}, "has the input enable"),
        ({"assign o_valid = full[1];": "assign o_valid = ;"}, r"^\S*tiny.v:27: syntax error[^\n]*$"),
        ({"module tiny": "m\0o\0"}, "save the Verilog as UTF-8"),
        ({VERILOG: ""}, "there is no top module"),
    ],
)
def test_a_design_that_does_not_fit_is_an_error(changes, message, tmp_path):
    with pytest.raises(HwnnError, match=message):
        hwnn.check(TINY, hdl=write(tmp_path, changes))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"simulator": "modelsim"}, "choose from native"),
        ({"vectors": -1}, "vectors is -1"),
        ({"seed": 1.5}, "seed is 1.5"),
        ({"hdl": "absent.v"}, "absent.v: No such file"),
        ({"hdl": __file__, "simulator": "amaranth"}, "choose another simulator"),
        ({"simulator": "icarus"}, "iverilog is not on PATH"),
    ],
)
def test_bad_options_are_errors(options, message, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(HwnnError, match=message):
        hwnn.check(XOR, **options)


@pytest.mark.needs("iverilog")
def test_a_design_cannot_pass_by_ending_the_simulation(tmp_path):
    text = edited(
        {"endmodule": "`ifndef SYNTHESIS\nalways @(posedge clk) if (beats == 9) $finish;\n`endif\nendmodule"}
    )
    with pytest.raises(HwnnError, match="ended the simulation"):
        check_text(TINY, text, tmp_path, simulator="icarus")


WIDE = Network("wide", 2, "Q16.16", [Dense([[1, 1]], "linear", None, "Q16.16", overflow="wrap")])
NEEDLE = [-12345 / 2**16, 54321 / 2**16]
WRONG_ONCE = """
module wide(input [63:0] i_data, output [31:0] o_data);
    assign o_data = i_data[31:0] + i_data[63:32] + (i_data == {32'd54321, -32'd12345});
endmodule
"""


def test_a_given_vector_is_sent_exactly_and_first(tmp_path, capsys):
    (tmp_path / "wide.v").write_text(WRONG_ONCE)
    hwnn.save(WIDE, tmp_path / "wide.json")
    passed = hwnn.check(WIDE, hdl=tmp_path / "wide.v", inputs=[1, 2], data=[[3, 4]], vectors=500)
    assert passed and (passed.origins["given"], passed.origins["data"]) == (1, 1)
    command = ["verify", str(tmp_path / "wide.json"), "--hdl", str(tmp_path / "wide.v"), "--json"]
    assert main([*command, "--inputs", "0, 0", "--inputs", ",".join(map(repr, NEEDLE))]) == 1
    failure = json.loads(capsys.readouterr().out)["failure"]
    assert (failure["vector"], failure["origin"], failure["inputs"]) == (1, "given", NEEDLE)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([1, 0.1], "element 1: Q16.16 cannot hold 0.1"),
        ([1], "takes 2 numbers"),
        ([[1, 2], [3]], "takes 2 numbers"),
        ([1, float("nan")], "takes 2 numbers"),
    ],
)
def test_a_vector_that_does_not_fit_is_refused(inputs, message):
    with pytest.raises(HwnnError, match=message):
        hwnn.check(WIDE, inputs=inputs)


IGNORES_STALLS = {"first <= layer0_neuron0;": "", "if (rst) full": "first <= layer0_neuron0; if (rst) full"}
ADDS = {"first - second": "first + second", "layer1_neuron": "score"}


@pytest.mark.parametrize(("changes", "is_handshake"), [(IGNORES_STALLS, True), (ADDS, False)])
def test_a_wrong_value_that_comes_from_a_stall_says_so(changes, is_handshake, tmp_path):
    failure = hwnn.check(TINY, hdl=write(tmp_path, changes), vectors=2000).failure
    assert (failure.kind, "look at stalls" in str(failure)) == ("value", is_handshake)


def test_a_test_bench_among_the_files_gets_a_remedy(tmp_path):
    with pytest.raises(hwnn.HwnnError, match="no test bench"):
        hwnn.check(TINY, hdl=write(tmp_path, {"endmodule": "initial $finish; endmodule"}))


@pytest.mark.parametrize(("comment", "passes"), [("", False), ("// Latency: 2 cycles", True)])
def test_a_latency_comment_overrides_an_exports_record(comment, passes, tmp_path):
    network = hwnn.load(Path(__file__).parents[2] / "examples" / "xor_net.json")
    verilog = hwnn.build_core(network, stages=2).verilog().replace('"latency":2', '"latency":1')
    (tmp_path / "edited.v").write_text(verilog.replace("// Latency: 2 cycles", comment))
    assert hwnn.check(network, hdl=tmp_path / "edited.v", vectors=100).passed == passes
