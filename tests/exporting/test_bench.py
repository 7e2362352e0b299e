import subprocess

import numpy as np
import pytest

import hwnn
from hwnn import Dense, Network
from hwnn.hdl import Resources, build_core
from tests.networks import XOR, random_network
from tests.verify.shim import shimmed
from tests.verify.tiny import TINY

pytestmark = pytest.mark.needs("iverilog")

ALL_ZERO = Network("all_zero", 2, "Q4.4", [Dense([[0, 0], [0, 0]], "relu", [0, 1], "UQ2.2")])
NETWORKS = [ALL_ZERO, *(random_network(seed, 32 if seed % 3 == 0 else 8) for seed in range(9))]

# A one-stage XOR, typed by hand so that faults can be planted in it.
BY_HAND = """
module xor_net(input clk, rst, input [1:0] i_data, input i_valid, output i_ready,
               output reg o_data, output reg o_valid, input o_ready);
  assign i_ready = o_ready || !o_valid;
  always @(posedge clk) begin
    if (i_ready) o_data <= ^i_data;
    if (i_ready) o_valid <= i_valid;
    if (rst) o_valid <= 0;
  end
endmodule
"""
FAULTS = {
    "vector 3 should give 0, but gave 1": ("^i_data", "|i_data"),
    "but gave x": ("^i_data", "1'bx"),
    "should give": ("if (i_ready) o_data", "o_data"),
    "is unknown": ("if (rst) o_valid <= 0;", ""),
    "timed out after 0": ("o_valid <= i_valid", "o_valid <= 0"),
    "no input asked for": ("o_valid <= i_valid", "o_valid <= i_valid || o_valid && !i_data[0]"),
    "o_valid fell": ("if (i_ready) o_valid <= i_valid", "o_valid <= i_valid && i_ready"),
    "the interval is not 1": (
        "o_ready || !o_valid;",
        "!o_valid; always @(posedge clk) if (o_valid) o_valid <= 0;",
    ),
}


def run(command, folder):
    done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True, timeout=300)
    return done.returncode, done.stdout + done.stderr


def assert_passes(command, folder):
    status, printed = run(command, folder)
    assert status == 0 and "PASS" in printed and "warning" not in printed.lower(), printed


def assert_fails(command, folder, message):
    status, printed = run(command, folder)
    assert status != 0 and "FAIL" in printed and message in printed and "PASS" not in printed, printed


@pytest.fixture(scope="module", params=range(len(NETWORKS)), ids=[each.name for each in NETWORKS])
def exported(request, tmp_path_factory):
    stages = [None, 0, 1, 3][request.param % 4]
    return hwnn.export(NETWORKS[request.param], tmp_path_factory.mktemp("export"), stages=stages)


@pytest.fixture(scope="module")
def xor_cores():
    return {stages: build_core(XOR, stages=stages) for stages in (0, 1, 2)}


@pytest.mark.slow
@pytest.mark.parametrize("standard", ["-g2005", "-g2012"])
def test_the_readmes_command_passes(exported, standard):
    assert exported.bench_command in (exported.folder / "README.md").read_text()
    assert_passes(exported.bench_command.replace("iverilog", f"iverilog {standard}"), exported.folder)


@pytest.mark.slow
@pytest.mark.parametrize("standard", ["-g2005", "-g2012"])
def test_no_output_is_unknown_with_inputs_held_at_zero_from_time_0(exported, standard):
    name = exported.verilog.stem
    ports, outputs = ".i_data(zero)", "dut.o_data"
    if exported.latency:
        ports += ", .clk(clk), .rst(1'b0), .i_valid(1'b0), .o_ready(1'b0)"
        outputs += ", dut.o_valid, dut.i_ready"
    (exported.folder / "held.v").write_text(
        f"module held; reg clk = 0; reg [1023:0] zero = 0; {name} dut({ports});"
        f'initial repeat (12) begin #1 $display("seen %b", ^{{{outputs}}}); clk = !clk; end endmodule'
    )
    status, printed = run(f"iverilog {standard} -o held {name}.v held.v && vvp -n held", exported.folder)
    assert status == 0 and printed.count("seen 0") + printed.count("seen 1") == 12, printed


@pytest.mark.slow
@pytest.mark.needs("verilator")
def test_verilator_lints_it_with_no_warning(exported):
    status, printed = run(f"verilator --lint-only {exported.verilog.name}", exported.folder)
    assert status == 0 and "%Warning" not in printed, printed


@pytest.mark.parametrize("stages", [0, 1])
@pytest.mark.parametrize(
    ("message", "damage"),
    [
        ("vector 1 should give 0, but gave 1", lambda text: text.replace("1_2_1", "1_2_0")),
        ("vector 0 of 4 is missing", lambda text: ""),
        ("vector 3 of 4 is missing", lambda text: text[:-6]),
        ("vector 3 of 4 is missing", lambda text: text[:-2]),
        ("of 4 is missing or damaged", lambda text: text.replace("1_2_1", "1_2_x")),
        ("cannot open tb/xor_net_vectors.hex", None),
    ],
)
def test_a_bad_vector_file_fails(xor_cores, stages, message, damage, tmp_path):
    done, vectors = hwnn.export(xor_cores[stages], tmp_path), tmp_path / "tb" / "xor_net_vectors.hex"
    if damage:
        vectors.write_text(damage(vectors.read_text()))
    else:
        vectors.unlink()
    assert_fails(done.bench_command, tmp_path, message)


@pytest.mark.parametrize("message", FAULTS)
def test_a_planted_fault_fails(xor_cores, message, tmp_path):
    done = hwnn.export(xor_cores[1], tmp_path)
    done.verilog.write_text(BY_HAND)
    assert_passes(done.bench_command, tmp_path)
    done.verilog.write_text(BY_HAND.replace(*FAULTS[message]))
    assert_fails(done.bench_command, tmp_path, message)


def test_an_extra_cycle_fails(xor_cores, tmp_path):
    done = hwnn.export(xor_cores[1], tmp_path)
    done.verilog.write_text(xor_cores[2].verilog())
    assert_fails(done.bench_command, tmp_path, "the latency is not 1")


def test_models_of_primitives_are_compiled_with_the_bench(xor_cores, tmp_path, monkeypatch):
    gate = "module GATE(input [1:0] a, output y); assign y = ^a; endmodule\n"
    monkeypatch.setattr(type(xor_cores[0]), "simulation_models", lambda self: gate)
    done = hwnn.export(xor_cores[0], tmp_path)
    done.verilog.write_text(
        "module xor_net(input [1:0] i_data, output o_data); GATE g(i_data, o_data); endmodule"
    )
    assert_passes(done.bench_command, tmp_path)


@pytest.mark.slow
@pytest.mark.needs("verilator")
def test_the_bench_runs_in_verilator(tmp_path):
    hwnn.export(random_network(2), tmp_path, stages=2)
    [command] = [line for line in (tmp_path / "README.md").read_text().splitlines() if "verilator" in line]
    assert_passes(command, tmp_path)
    vectors = tmp_path / "tb" / "random2_vectors.hex"
    text = vectors.read_text()
    vectors.write_text(f"{text[:-2]}{int(text[-2], 16) ^ 1:x}\n")
    assert_fails("obj_dir/bench", tmp_path, "should give")
    vectors.write_text("")
    assert_fails("obj_dir/bench", tmp_path, "vector 0 of")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "faults"),
    [
        ({"multipliers": 2, "beat": 2}, {"should give": {"i_data": "i_data | 1"}}),
        ({"loadable": True}, {"should hold": {"w_write": "0"}, "timed out": {"w_ready": "0"}}),
        ({"interface": "axis", "stages": 0}, {"TLAST is wrong": {"m_axis_tlast": "1"}}),
        ({"interface": "axis", "multipliers": 3, "loadable": True}, {"was refused": {"s_axil_bresp": "2"}}),
    ],
)
def test_the_benches_of_other_cores_pass_and_catch_faults(options, faults, tmp_path):
    core = build_core(TINY, **options)
    done = hwnn.export(core, tmp_path)
    assert_passes(done.bench_command, tmp_path)
    for message, changes in faults.items():
        done.verilog.write_text(shimmed(core, **changes))
        assert_fails(done.bench_command, tmp_path, message)


@pytest.mark.slow
def test_the_bench_loads_a_volatile_core(tmp_path, monkeypatch):
    monkeypatch.setattr("hwnn.exporting.testbench._WORK", 200_000)
    network = Network(
        "spram",
        512,
        "UQ2.2",
        [Dense(np.random.default_rng(0).integers(-4, 4, (12, 512)), "linear", None, "Q12.2")],
    )
    core = build_core(network, multipliers=4, room=Resources(1000, 2, 8, 4))
    done = hwnn.export(core, tmp_path)
    assert core.weight_map.volatile and done.vectors < 100
    assert_passes(done.bench_command, tmp_path)
