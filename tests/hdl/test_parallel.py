import os
import re
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import pytest
from amaranth import Module
from amaranth.lib import wiring
from amaranth.sim import Simulator

import hwnn
from hwnn import Dense, Network, Tanh, threshold_layer
from hwnn.hdl.compiler.circuit import readers, register_cells
from hwnn.hdl.compiler.pipeline import clock_mhz, longest_path
from tests.networks import XOR, random_network

RINGS = hwnn.load(Path(__file__).parents[2] / "examples" / "rings.json")
STYLES = [{}, {"family": "ecp5"}, {"plain": True}, {"family": "gowin"}, {"family": "xilinx"}]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_verilog_of_random_networks_passes_the_check(seed):
    stages = [0, None, 1, 3, 6, 2][seed % 6]
    network = random_network(seed, max_width=[8, 32, 4][seed % 3], max_neurons=8)
    verdict = hwnn.check(network, vectors=2000, stages=stages, **STYLES[seed % len(STYLES)])
    assert verdict.passed, verdict
    assert stages in (None, verdict.latency)


@pytest.mark.slow
@pytest.mark.parametrize("plain", [False, True])
def test_a_table_too_large_for_luts_passes_the_check(plain):
    network = Network("fine", 1, "Q3.13", [Dense([[1]], Tanh(), None, "Q1.12")])
    verdict = hwnn.check(network, plain=plain)
    assert verdict.passed and verdict.vectors == 2**16


def test_a_layer_of_zero_weights_gives_its_bias():
    network = Network("zeros", 2, "Q2.2", [Dense([[0, 0], [0, 0]], "linear", [1.5, -2], "Q3.1")])
    assert hwnn.check(network, stages=2).passed
    assert "case" not in hwnn.build_core(network).verilog()


def test_a_wide_sum_is_not_cut_to_its_thresholds_width():
    network = Network("wide", 2, "UQ8.0", [threshold_layer([[1, 1]], [5])])
    assert hwnn.evaluate(network, [128, 128]) == 1
    assert hwnn.check(network, plain=True).vectors == 2**16


@pytest.mark.usefixtures("brief_search")
def test_ports_are_ansi_and_in_order():
    verilog = hwnn.build_core(RINGS, stages=2).verilog()
    ports = re.search(r"module rings \((.*?)\);", verilog, re.DOTALL)[1]
    assert re.findall(r"(input|output) .*?(\w+)(?: = \S+?)?(?:,|\n)", ports) == [
        *(("input", name) for name in ("clk", "rst", "i_data", "i_valid")),
        *(("output", name) for name in ("i_ready", "o_data", "o_valid")),
        ("input", "o_ready"),
    ]
    assert all(name.startswith("rings") for name in re.findall(r"^module (\S+)", verilog, re.MULTILINE))
    assert "// Latency: 2 cycles" in verilog


def test_a_combinational_core_has_only_data_ports():
    ports = re.search(r"module xor_net \((.*?)\);", hwnn.build_core(XOR, stages=0).verilog(), re.DOTALL)[1]
    assert ports.split() == ["input", "wire", "[1:0]", "i_data,", "output", "wire", "o_data"]


@pytest.mark.slow
@pytest.mark.parametrize("style", STYLES, ids=str)
@pytest.mark.usefixtures("brief_search")
def test_each_live_neuron_is_a_named_wire_of_the_top_module(style):
    core = hwnn.build_core(RINGS, stages=2, **style)
    top = re.search(r"module rings \(.*?endmodule", core.verilog(), re.DOTALL)[0]
    assert len(core.probes) > 4
    assert all(re.search(rf"wire (\S+ )?layer{layer}_neuron{neuron};", top) for layer, neuron in core.probes)


def test_the_plain_array_has_a_module_a_neuron_and_a_comparator_a_threshold():
    modules = re.findall(r"^module (\S+)", hwnn.build_core(XOR, plain=True).verilog(), re.MULTILINE)
    for neuron in "layer0_neuron0", "layer0_neuron1", "layer1_neuron0":
        assert {f"xor_net_{neuron}", f"xor_net_{neuron}_comparator"} <= set(modules)


@pytest.mark.slow
@pytest.mark.usefixtures("brief_search")
def test_primitives_appear_only_for_a_family_asked_for_by_name():
    for family, primitive in (
        (None, None),
        ("ice40", None),
        ("xilinx", None),
        ("ecp5", "CCU2C"),
        ("gowin", "ALU"),
    ):
        core = hwnn.build_core(RINGS, family=family)
        used = set(re.findall(r"^  (\w+) (?:#|\w+ )\(", core.verilog(), re.MULTILINE))
        assert {name for name in used if not name.startswith("rings")} == {primitive} - {None}
        assert re.findall(r"^module (\w+)", core.simulation_models(), re.MULTILINE) == [primitive] * bool(
            primitive
        )


@pytest.mark.slow
def test_verilog_repeats_in_another_process_and_folder(tmp_path):
    hwnn.save(RINGS, tmp_path / "net.json")
    program = "import hwnn; print(hwnn.build_core(hwnn.load('net.json')).verilog(), end='')"
    environment = {**os.environ, "PYTHONHASHSEED": "12345"}
    again = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert again.stdout == hwnn.build_core(RINGS).verilog()
    assert "/" not in again.stdout.replace("//", "")


def test_cores_join_inside_an_amaranth_design():
    inverter = Network("inverter", 1, "UQ1.0", [threshold_layer([[-1]], [0])])
    m = Module()
    m.submodules.first = first = hwnn.build_core(XOR, stages=2)
    m.submodules.second = second = hwnn.build_core(inverter, stages=1)
    wiring.connect(m, first.o, second.i)
    answers = []

    async def bench(context):
        context.set(second.o.ready, 1)
        for cycle in range(4 + first.latency + second.latency):
            context.set(first.i.valid, cycle < 4)
            context.set(first.i.payload, cycle % 4)
            *_, valid, payload = await context.tick().sample(second.o.valid, second.o.payload)
            answers.extend([payload] * valid)

    simulator = Simulator(m)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()
    assert answers == [1, 0, 0, 1]


@pytest.mark.parametrize("family", ["ice40", "ecp5"])
@pytest.mark.usefixtures("brief_search")
def test_a_quicker_clock_takes_more_stages_and_each_stage_fits_it(family):
    cores = {mhz: hwnn.build_core(RINGS, mhz=mhz, family=family) for mhz in (10, 60, 120)}
    assert 1 == cores[10].latency < cores[60].latency < cores[120].latency
    for mhz, core in cores.items():
        assert clock_mhz(core.circuit, longest_path(core.circuit)) >= mhz - 1e-6


def test_most_flip_flops_share_a_cell_with_their_lut():
    circuit = hwnn.build_core(RINGS, stages=3).circuit
    read = readers(circuit)
    flip_flops = sum(max(stages) - getattr(circuit.drivers[net], "stage", 0) for net, stages in read.items())
    assert sum(register_cells(circuit, net, stages) for net, stages in read.items()) < flip_flops / 2


@pytest.mark.parametrize(
    ("architecture", "message"),
    [
        ({"stages": -1}, "whole number from 0"),
        ({"stages": 2.0}, "whole number from 0"),
        ({"mhz": 0}, "above 0"),
        ({"mhz": float("nan")}, "above 0"),
        ({"mhz": True}, "above 0"),
        ({"mhz": Fraction(1801, 2)}, "not 900.5"),
        ({"multipliers": 2, "room": hwnn.hdl.Resources("1280")}, "room.cells is '1280'"),
        ({"family": "ice41"}, "choose from ice40, ecp5, gowin, xilinx"),
        ({"multipliers": 2, "room": (1000, 4)}, r"room is \(1000, 4\); give a"),
        ({"mhz": 900}, r"should reach about \d+ MHz, not 900; ask for less$"),
        ({"mhz": 120, "stages": 1}, "or for more stages"),
        ({"mhz": 120, "stages": 0}, "or for more stages"),
    ],
)
@pytest.mark.usefixtures("brief_search")
def test_an_impossible_architecture_is_refused(architecture, message):
    with pytest.raises(hwnn.HwnnError, match=message):
        hwnn.build_core(RINGS, **architecture)


def test_a_port_past_the_limit_is_refused():
    network = Network("wide", 2000, "Q16.16", [threshold_layer([[1] * 2000], [0])])
    with pytest.raises(hwnn.HwnnError, match="64,000 bits"):
        hwnn.build_core(network)


@pytest.mark.parametrize("options", [{}, {"multipliers": 2}, {"loadable": True, "interface": "axis"}])
def test_a_network_cannot_take_the_name_of_a_primitive_that_it_uses(options):
    network = Network("ALU", 2, "UQ1.0", XOR.layers)
    assert hwnn.build_core(network, family="ecp5").latency == 1
    with pytest.raises(hwnn.HwnnError, match="primitive of gowin"):
        hwnn.build_core(network, family="gowin", **options)


def test_an_interface_of_none_is_the_default():
    assert hwnn.build_core(XOR, interface=None).architecture.interface == "stream"
