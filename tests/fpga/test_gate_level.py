"""Simulating mapped netlists: the models of blocks, and faults that `build` must refuse."""

import copy
import json
import random
from dataclasses import replace

import numpy as np
import pytest

import hwnn
from hwnn import CheckFailed, Dense, Network
from hwnn.cli import main
from hwnn.fpga.boards.bitstream import ToolFlow
from hwnn.fpga.boards.timing_closure import TimingClosure
from hwnn.fpga.devices import TOOLCHAINS
from hwnn.fpga.gate_level import MappedCell, check_netlist, modelled, with_models
from hwnn.fpga.netlist import map_design
from hwnn.verify.native import Program, Simulation
from hwnn.verify.reader import read_user_design
from hwnn.verify.sources import Sources
from tests.fpga.extras import needs_extra
from tests.networks import XOR

pytestmark = pytest.mark.slow

FOUR_WORDS = "".join(f"m[{{b[9:2], 2'd{k}}}] <= d >> {k};" for k in range(4))
# Each memory's width and address bits, and what it does at an edge. `m` is the memory, and `q` its output.
MEMORIES = [
    (2, 13, "if (go[0]) q <= m[a];"),
    (36, 9, "if (go[1]) q <= 0; else if (go[0]) q <= m[a];"),
    (4, 12, "if (go[0]) m[b] <= d; else q <= m[a];"),
    (36, 9, "if (go[0]) m[b][8:0] <= d; if (go[1]) m[b][35:18] <= d; if (!go[1:0]) q <= m[a];"),
    (18, 10, "if (go[0]) m[a][17:9] <= d; else q <= m[a];"),
    (9, 11, "if (go[1]) begin if (go[0]) m[a] <= d; q <= go[0] ? d : m[a]; end"),
    (9, 10, f"if (go[0]) begin {FOUR_WORDS} end else q <= m[a];"),
    (18, 10, "if (go[0]) m[b] <= d; q <= m[a];"),
    (4, 4, "if (go[0]) m[b] <= d; q <= m[a];"),
]


def blocks(folder):
    """Those memories and two products, side by side."""
    rng, outputs, body = random.Random(0), [], []
    for number, (width, bits, action) in enumerate(MEMORIES):
        (folder / f"{number}.hex").write_text(
            "".join(f"{rng.getrandbits(width):x}\n" for _ in range(2**bits))
        )
        outputs.append(f"output [{width - 1}:0] y{number}")
        body.append(
            f"if (1) begin : memory{number} reg [{width - 1}:0] m [0:{2**bits - 1}], q = 0;"
            f'wire [{bits - 1}:0] a = r, b = w; initial $readmemh("{number}.hex", m);'
            f"always @(posedge clk) begin {action} end assign y{number} = q; end"
        )
    return (
        "module blocks(input clk, input [1:0] go, input [12:0] r, w, input [17:0] d,\n"
        f"output [15:0] signed_product, product, {', '.join(outputs)});\n"
        "assign signed_product = $signed(d[4:0]) * $signed(d[8:5]), product = d[4:0] * d[8:5];\n"
        "generate\n" + "\n".join(body) + "\nendgenerate endmodule\n"
    )


@pytest.mark.parametrize(
    ("family", "kinds"), [("ecp5", {"DP16KD", "MULT18X18D"}), ("gowin", {"SP", "SPX9", "SDPX9B", "DPX9B"})]
)
def test_the_models_of_blocks_do_what_the_verilog_did(family, kinds, tmp_path):
    toolchain, rng = TOOLCHAINS[family], np.random.default_rng(0)
    netlist = map_design(blocks(tmp_path), "blocks", toolchain.script("blocks", ram=True, dsp=True), tmp_path)
    assert kinds <= {cell.type for cell in netlist.cells(".*")}
    addresses = rng.integers(2**13, size=60)
    inputs = {name: rng.choice(addresses, (3000, 1, 1)) for name in "rw"}
    inputs |= {"go": rng.integers(4, size=(3000, 1, 1)), "d": rng.integers(2**18, size=(3000, 1, 1))}
    wanted, found = (
        Simulation(Program(read_user_design(sources, "blocks"), "blocks")).run(3000, inputs)
        for sources in (
            Sources.of_files([tmp_path / "design.v"]),
            with_models({"blocks": netlist}, toolchain),
        )
    )
    assert [name for name in wanted if not np.array_equal(found[name], wanted[name])] == []


def test_a_setting_that_a_model_lacks_is_not_passed_over():
    with pytest.raises(RuntimeError, match="no model of DP16KD with REGMODE_A = OUTREG"):
        modelled(MappedCell("DP16KD", {"REGMODE_A": "OUTREG"}, {}))


@needs_extra("ice40")
def test_build_refuses_the_wrong_netlist_that_yosys_makes_without_help(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(TOOLCHAINS, "ice40", replace(TOOLCHAINS["ice40"], ram_repair=""))
    monkeypatch.setattr("hwnn.hdl.primitives.ram._padded", lambda m, rows, data, *_, **__: (rows, data))
    weights = np.random.default_rng(0).integers(-16, 16, (9, 27))
    hwnn.save(Network("rams", 27, "UQ2.0", [Dense(weights, "linear", None, "Q12.0")]), tmp_path / "net.json")
    words = ["build", str(tmp_path / "net.json"), "--board", "icestick", "-o", str(tmp_path / "out")]
    assert main([*words, "--multipliers", "1", "--json"]) == 1
    facts = json.loads(capsys.readouterr().out)
    assert facts["in_netlist"] and facts["mismatches"] and not (tmp_path / "out").exists()


def test_a_table_survives_plain_synth_ice40(tmp_path):
    network = Network("curve", 1, "Q4.4", [Dense([[1]], "sigmoid", None, "UQ0.11")])
    core = hwnn.build_core(network, stages=3, plain=True)
    assert "_rom [" in core.verilog()
    assert check_netlist(core, map_design(core.verilog(), "curve", "synth_ice40 -top curve", tmp_path))


@pytest.fixture(scope="module")
def learner(tmp_path_factory):
    layers = [Dense([[0.5, -0.25]], "relu", [0.5], "UQ2.4"), Dense([[0.75]], "linear", None, "Q2.4")]
    network, board = hwnn.learnable(Network("learner", 2, "Q1.5", layers)), hwnn.find_board("icebreaker")
    design = TimingClosure(
        network, board, {"learn": True, "multipliers": 1}, 6_000_000, None, 0
    ).first_design()
    verilog, folder = "".join(design.shell.verilog_files().values()), tmp_path_factory.mktemp("learner")
    script = TOOLCHAINS["ice40"].script(design.shell.name, ram=True, dsp=True)
    return design, map_design(verilog, design.shell.name, script, folder, parts=design.parts)


@pytest.fixture
def few_samples(monkeypatch):
    monkeypatch.setattr("hwnn.fpga.gate_level._SAMPLES", (60, 60))


def test_a_learners_netlist_keeps_its_dsp_and_learns_as_the_model_does(learner, few_samples):
    design, netlist = learner
    assert len(netlist.cells("SB_MAC16")) == 1
    assert design.check_netlist(netlist, None, 0) == (60, True)


def test_a_netlist_that_lost_its_multiplier_is_refused(learner, few_samples):
    design, netlist = learner[0], copy.deepcopy(learner[1])
    (dsp,) = netlist.parts["learner"].cells("SB_MAC16")
    dsp.connections["A"] = ["0"] * 16
    with pytest.raises(CheckFailed, match=r"(?s)Mismatch at update.*the netlist that Yosys made"):
        design.check_netlist(netlist, None, 0)


def test_a_wrong_link_around_a_right_core_is_refused(learner, few_samples):
    design, netlist = learner[0], copy.deepcopy(learner[1])
    (core,) = netlist.parts["learner_shell"].cells("learner")
    core.connections["o_data"].reverse()
    with pytest.raises(CheckFailed, match=r"Through the UART.*failed its self-test"):
        design.check_netlist(netlist, None, 0)


@pytest.mark.slow
@needs_extra("ice40")
def test_a_slow_cores_netlist_is_checked_through_the_link(tmp_path, monkeypatch):
    monkeypatch.setattr("hwnn.fpga.boards.design._SLOW_INTERVAL", 0)
    design = TimingClosure(XOR, hwnn.find_board("icestick"), {}, None, None, 0).first_design()
    flow = ToolFlow(design.board, design.project, tmp_path)
    flow.synthesise(False, design.parts)
    assert design.check_netlist(flow.netlist, None, 0) == (8 + 32, True)
    for lut in flow.netlist.parts[XOR.name].cells("SB_LUT4"):
        lut.parameters["LUT_INIT"] = "0" * 16
    with pytest.raises(hwnn.CheckFailed, match="Through the UART"):
        design.check_netlist(flow.netlist, None, 0)
