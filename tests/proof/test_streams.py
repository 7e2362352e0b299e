import copy
import re
from functools import cache
from itertools import islice

import pytest

from hwnn import (
    Dense,
    Feedback,
    HwnnError,
    Learning,
    Network,
    Recurrent,
    Spiking,
    Step,
    Winner,
    build_core,
    threshold_layer,
)
from hwnn.hdl.marks import ATTRIBUTE, Role
from hwnn.proof.streams import prove_streams
from hwnn.proof.streams.control import streams_of
from hwnn.proof.streams.graph import BitGraph
from hwnn.proof.streams.rules import FRAMED, HELD, LOST, REORDERED, REPEATED, STUCK
from hwnn.proof.streams.taint import TaintAnalysis
from hwnn.verify.netlist.design import read_design
from hwnn.verify.netlist.flatten import Netlist
from hwnn.verify.sources import Sources
from tests.hdl.iterative.networks import random_loops
from tests.networks import XOR

PAIR = Dense([[1, -1], [1, 1]], "linear", None, "Q3.0")
HOPFIELD = Recurrent([[0, 1], [1, 0]], Step(False, 1, -1), update="synchronous", steps=3)
PERCEPTRON = Dense([[1, 1]], "step", [-1], "UQ1.0", "Q3.0", "Q3.0")
KINDS = {
    "pipeline": (XOR, {"stages": 3}),
    "folded": (Network("net", 2, "Q2.0", [PAIR]), {"multipliers": 1, "loadable": True}),
    "loop": (Network("net", 2, "Q2.0", [HOPFIELD]), {}),
    "chain": (Network("net", 2, "UQ0.2", [Spiking([[1, 1]], 1, 3), threshold_layer([[1]], [1])]), {}),
    "feedback": (
        Network("net", 1, "Q3.0", [Feedback(), Dense([[1, -1]], "linear", None, "Q3.0")]),
        {"stages": 2},
    ),
    "learning": (
        Network("net", 2, "UQ1.0", [PERCEPTRON], learning=Learning("perceptron", 1)),
        {"learn": True},
    ),
    "axi": (Network("net", 2, "Q2.0", [PAIR]), {"interface": "axis", "stages": 2}),
}

# Logic between the core's own output stream (valid, ready, data) and the ports (VALID, READY, DATA).
# `n` counts the cycles with `step`.
SOUND = {"step": "0", "VALID": "valid", "ready": "READY", "DATA": "data"}
PAUSED = {"VALID": "valid & n != 3", "ready": "READY & n != 3"}
FAULTS = {
    "drops": (LOST, {"step": "valid & ready", "VALID": "valid & n != 2", "ready": "READY | n == 2"}),
    "duplicates": (REPEATED, {"step": "VALID & READY", "ready": "READY & n != 2"}),
    "swaps": (
        REORDERED,
        {
            "step": "n == 0 ? valid : VALID & READY",
            "VALID": "n == 2 | valid & n != 0",
            "ready": "n == 0 | READY & n != 2",
            "DATA": "n == 2 ? first : data",
        },
    ),
    "alters": (HELD, {"step": "valid & ~READY", "DATA": "data ^ (n == 3)"}),
    "withdraws": (HELD, {"step": "valid", **PAUSED}),
    "deadlocks": (STUCK, {"step": "valid & ~READY & n != 3", **PAUSED}),
}


@cache
def built(kind):
    network, architecture = KINDS[kind]
    core = build_core(network, **architecture)
    core.verilog()
    return core


def proof_of(core, modules):
    changed = copy.copy(core)
    changed.modules = modules
    return prove_streams(changed, seconds=300)


def graph_of(core, modules):
    name = core.network.name
    design = read_design(Sources.of_text(modules + core.simulation_models()), [name])
    return BitGraph(Netlist(design, name), *streams_of(core))


def edited(core, pattern, replacement):
    modules, count = re.subn(pattern, replacement, core.modules)
    assert count
    return proof_of(core, modules)


def in_wrapper(core, changes, count_bits=2):
    logic = " ".join(f"assign {wire} = {value};" for wire, value in (SOUND | changes).items())
    name, outputs, top = core.network.name, streams_of(core)[1], core.output_beats.width - 1
    (ports,) = re.findall(rf"^module {name} \((.*?)\);", core.modules, re.MULTILINE | re.DOTALL)
    ports = re.sub(r" = \w+'\w+", "", ports).replace(" reg ", " wire ")
    inner = {outputs.valid: "valid", outputs.ready: "ready", outputs.data: "data"}
    links = ", ".join(f".{port}({inner.get(port, port)})" for port in re.findall(r"(\w+),?\n", ports))
    for port, wire in inner.items():
        logic = logic.replace(wire.upper(), port)
    wrapper = f"""module {name} ({ports});
        wire valid, ready, step; wire [{top}:0] data; reg [{top}:0] first; reg [{count_bits - 1}:0] n;
        sound inside ({links}); {logic}
        always @(posedge clk) if (rst) n <= 0; else if (step) n <= n + 1'b1;
        always @(posedge clk) if (n == 0) first <= data;
        endmodule\n"""
    return proof_of(core, core.modules.replace(f"module {name} (", "module sound (") + wrapper)


def assert_broken(proof, rule):
    assert (proof[rule].status, proof.status, bool(proof)) == ("broken", "broken", False)
    assert 1 < len(proof[rule].trace) <= 26


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_proved_and_waits_no_longer_than_its_latency(kind):
    proof = prove_streams(core := built(kind), seconds=300)
    assert proof, str(proof)
    assert len(proof.rules) == 5 + (kind == "axi")
    assert proof[LOST].cycles == core.latency - 1


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_fault_at_the_output_is_found(kind, fault):
    rule, changes = FAULTS[fault]
    assert_broken(in_wrapper(built(kind), changes), rule)


def test_a_wrapper_with_no_fault_is_proved():
    assert in_wrapper(built("pipeline"), {})


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_valid_flag_with_no_reset_is_found(kind):
    flags = r"if \(rst\) (stage_valid|o_valid|answering) <= \w+'h0;\s+else "
    assert_broken(edited(built(kind), flags, ""), REPEATED)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "pattern", "replacement"),
    [
        ("pipeline", r"if \(advance\) (\w+_stage1 <=)", r"\1"),
        ("folded", r"if \(advance\) (\w+_stage1 <=)", r"\1"),
        ("loop", r"load = .*;", "load = i_valid;"),
        ("chain", r"if \(i_ready\) (o_data <= i_data)", r"\1"),
        ("feedback", r"if \(advance\) (\w+_stage1 <=)", r"if (o_ready) \1"),
        ("learning", r"if \(i_ready\) (o_data <=)", r"\1"),
        ("axi", r"if \(taken\) (beat0 <=)", r"\1"),
    ],
)
def test_a_register_with_a_wrong_enable_is_found_by_taint_analysis(kind, pattern, replacement):
    assert_broken(edited(built(kind), pattern, replacement), REORDERED)


@pytest.mark.slow
def test_layers_that_share_an_array_are_followed_through_its_buffers():
    core = build_core(XOR, multipliers=1, interface="axis")
    assert prove_streams(core, seconds=300)
    proof = edited(core, r"if \(rst\) read_set <= 1'h1", "if (rst) read_set <= 1'h0")
    assert [rule.name for rule in proof.rules if rule.status != "proved"] == [REORDERED]
    assert "hidden.rows" in str(proof)


def test_tlast_on_every_beat_is_found():
    assert_broken(edited(built("axi"), r"assign m_axis_tlast = .*;", "assign m_axis_tlast = 1;"), FRAMED)


def test_a_fault_after_a_long_stall_has_a_short_trace():
    proof = in_wrapper(built("pipeline"), {"step": "valid & ~READY", "ready": "READY | &n"}, count_bits=8)
    assert_broken(proof, HELD)
    assert proof[HELD].trace[-1].startswith(f"{4 + 255} ")


def test_gates_that_control_blocks_only_as_a_group_pass_no_taint():
    assert prove_streams(build_core(random_loops(17, 5), family="gowin"), seconds=300)


def test_a_monitor_whose_count_overflows_is_widened():
    core = build_core(XOR, stages=12)
    core.interval = 100
    assert prove_streams(core, seconds=300)[LOST].cycles == 11


def test_an_incomplete_taint_analysis_fails_the_invariant_check(monkeypatch):
    spread = TaintAnalysis._propagate
    monkeypatch.setattr(TaintAnalysis, "_propagate", lambda self: islice(spread(self), 2))
    with pytest.raises(RuntimeError, match="invariant"):
        prove_streams(built("pipeline"), seconds=300)


def test_an_approximation_that_is_too_coarse_breaks_no_rule(monkeypatch):
    monkeypatch.setattr(TaintAnalysis, "_approximate_wait", lambda self, location, goals: self._states)
    assert prove_streams(built("folded"), seconds=300)


@pytest.mark.parametrize("kind", KINDS)
def test_marks_are_in_the_proofs_verilog_and_not_in_the_export(kind):
    assert ATTRIBUTE in built(kind).modules
    assert ATTRIBUTE not in built(kind).verilog()


def test_a_loops_state_is_found_by_its_mark_and_not_by_its_name():
    # No input reaches this loop's state, so only its mark keeps it out of the control.
    core = build_core(random_loops(14, 5))
    graph = graph_of(core, core.modules.replace("state", "renamed"))
    state = {net for net in graph.nodes if graph.is_register(net) and "renamed" in graph.name(net)}
    assert state
    assert state <= graph.datapath - graph.tainted


@pytest.mark.slow
def test_a_learning_cores_winner_is_not_ordered_as_a_stage_above_its_controller():
    layer = Dense([[1, 0, 1], [0, 1, 1], [1, 1, 0]], "linear", [0, 0, 0], "Q3.2", "Q3.2", "Q3.2")
    network = Network("net", 3, "Q2.2", [layer, Winner()], learning=Learning("backprop", 0.25))
    core = build_core(network, learn=True)
    graph = graph_of(core, core.modules)
    registers = [graph.info(net) for net in graph.nodes if graph.is_register(net)]
    assert {info.stage for info in registers if "winner" in info.name} == {None}


@pytest.mark.parametrize("role", [Role.CONTROL, Role.WEIGHT_PORT, Role.OCCUPANCY, Role.DATAPATH])
def test_wrong_marks_hide_no_fault(role):
    core = copy.copy(built("folded"))
    core.modules = re.sub(f'{ATTRIBUTE} = ".*"', f'{ATTRIBUTE} = "{role}"', core.modules)
    assert_broken(edited(core, r"if \(advance\) (\w+_stage1 <=)", r"\1"), REORDERED)


def test_out_of_time_is_not_proved():
    proof = prove_streams(built("pipeline"), seconds=0)
    assert not proof
    assert {proof.status, *(rule.status for rule in proof.rules)} == {"undecided"}


def test_a_combinational_core_has_no_streams():
    with pytest.raises(HwnnError, match="give it stages"):
        prove_streams(build_core(XOR, stages=0), seconds=1)


def test_each_lane_of_a_portable_buffer_is_marked_for_the_variable_order():
    layer = Dense([[1] * 400] * 3, "linear", None, "Q13.0")
    core = build_core(Network("wide", 400, "UQ4.0", [layer]), multipliers=2, beat=1)
    lanes = re.findall(r"((?:  \(\*.*\n)*)  reg \[\d+:0\] rows\d+ \[", core.modules)
    assert len(lanes) > 1
    assert all("input_buffer" in attributes for attributes in lanes)
