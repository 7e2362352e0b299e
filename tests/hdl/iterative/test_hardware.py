"""The looping core and the chain, through the checker, the exported bench and the host link."""

import re
import subprocess

import numpy as np
import pytest
from msgspec.structs import replace

import hwnn
from hwnn import Dense, HwnnError, Network, Recurrent, Spiking, Winner
from hwnn.fpga.link import Shell
from tests.fpga.link.designs import BAUD, write_folder
from tests.hdl.iterative.networks import random_architecture, random_loops

pytestmark = pytest.mark.slow

PATTERNS = np.random.default_rng(0).choice([0, 1], (2, 9))
MEMORY = hwnn.store_patterns(PATTERNS, "hebb", steps=3, settled=True, energy=True)
RING = np.roll(np.eye(7), 1, 0) + 2 * np.roll(np.eye(7), 2, 0)
CUT = hwnn.max_cut(RING + RING.T, sweeps=3, steps=2, energy=True)
SPIKES = Spiking([[2, -1], [1, 1]], 2, 12, leak=0.25, delays=[[0, 1], [3, 0]], refractory=1, adaptation=1)
STACK = Network(
    "stack",
    2,
    "UQ0.4",
    [
        SPIKES,
        Dense([[1, -1], [-1, 2], [0.5, 0.5]], "relu", output_format="UQ3.1"),
        hwnn.lateral_inhibition(3, "UQ3.1"),
        Winner(),
    ],
)


@pytest.mark.parametrize("seed", range(12))
def test_random_networks_and_architectures(seed):
    verdict = hwnn.check(random_loops(seed), vectors=300, **random_architecture(np.random.default_rng(seed)))
    assert verdict, verdict


@pytest.mark.parametrize(
    "simulator", ["amaranth", pytest.param("icarus", marks=pytest.mark.needs("iverilog"))]
)
@pytest.mark.parametrize("network", [CUT, STACK], ids=["cut", "stack"])
def test_other_simulators(network, simulator):
    verdict = hwnn.check(network, vectors=8, simulator=simulator)
    assert verdict, verdict


def test_weights_in_block_ram_and_a_step_of_several_cycles():
    core = hwnn.build_core(hwnn.store_patterns(np.random.default_rng(0).choice([-1, 1], (5, 64)), steps=2))
    assert core.resources.rams and hwnn.check(core, vectors=200)
    slow, quick = (hwnn.build_core(MEMORY, mhz=mhz) for mhz in (10, 120))
    assert slow.loop.cycles_per_step == 1 < quick.loop.cycles_per_step
    assert hwnn.check(quick)


def test_every_neuron_of_a_chain_is_a_wire_and_a_wrong_one_is_named(tmp_path):
    verilog = hwnn.build_core(STACK).verilog()
    top = re.search(r"^module stack \(.*?^endmodule", verilog, re.MULTILINE | re.DOTALL)[0]
    for layer, formats in enumerate(STACK.formats[1:]):
        assert all(f" layer{layer}_neuron{neuron};" in top for neuron in range(len(formats)))
    other = replace(STACK, layers=(replace(SPIKES, leak=0.125), *STACK.layers[1:]))
    (tmp_path / "stack.v").write_text(verilog)
    assert hwnn.check(STACK, hdl=tmp_path / "stack.v", vectors=500)
    failure = hwnn.check(other, hdl=tmp_path / "stack.v", vectors=500).failure
    assert (failure.kind, failure.layer) == ("value", 0)


@pytest.mark.parametrize(
    ("network", "change"), [(MEMORY, {"hold": False}), (CUT, {"seed": 1}), (CUT, {"best": False})]
)
def test_hardware_for_a_slightly_different_layer_fails(network, change, tmp_path):
    other = replace(network, layers=(replace(network.layers[0], **change),))
    (tmp_path / "other.v").write_text(hwnn.build_core(other).verilog())
    assert hwnn.check(network, hdl=tmp_path / "other.v", vectors=1000).failure.kind == "value"


@pytest.mark.parametrize(
    ("bound", "kinds"), [("Latency: at most ", "latency missing"), ('"interval":', "interval")]
)
def test_a_bound_that_does_not_hold_fails(bound, kinds, tmp_path):
    verilog, changes = re.subn(rf"{bound}\d+", f"{bound}20", hwnn.build_core(MEMORY).verilog())
    (tmp_path / "late.v").write_text(verilog)
    assert changes == 1
    assert hwnn.check(MEMORY, hdl=tmp_path / "late.v", vectors=500).failure.kind in kinds.split()


@pytest.mark.needs("iverilog")
@pytest.mark.parametrize(("network", "options"), [(MEMORY, {}), (STACK, {"interface": "axis"})])
def test_the_exported_bench_holds_the_core_to_its_bounds(network, options, tmp_path):
    hwnn.export(network, tmp_path / "out", **options)
    readme, bench = (tmp_path / "out/README.md").read_text(), tmp_path / f"out/tb/{network.name}_tb.v"
    assert "cycles or less" in readme

    def printed():
        command = re.search(r"iverilog .*", readme)[0]
        return subprocess.run(
            command, shell=True, cwd=tmp_path / "out", capture_output=True, timeout=60
        ).stdout

    assert b"PASS" in printed()
    bench.write_text(re.sub(r"INTERVAL = \d+", "INTERVAL = 12", bench.read_text()))
    assert b"is late" in printed()


def test_it_runs_behind_the_host_link(tmp_path):
    folder = write_folder(Shell(hwnn.build_core(MEMORY), 4 * BAUD, BAUD), tmp_path / "built")
    run = hwnn.run(folder, np.random.default_rng(0).integers(2, size=(30, 9)), port="sim")
    assert (run.vectors, run.mismatches) == (30, 0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"stages": 2}, "give mhz"), ({"loadable": True}, "built in"), ({"mhz": 900}, "should reach about")],
)
def test_options_that_cannot_be_met(options, cause):
    with pytest.raises(HwnnError, match=cause):
        hwnn.build_core(STACK, **options)


def test_a_layer_with_no_links():
    for update in "synchronous", "asynchronous":
        layer = Recurrent(np.zeros((3, 3)), "step", [1, -1, 0], update=update, hold=True, energy=True)
        assert hwnn.check(Network("unlinked", 3, "UQ1.0", [layer]))
