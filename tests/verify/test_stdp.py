"""Planted faults in an STDP core, which a check with no options must find."""

import re
import subprocess

import numpy as np
import pytest
from msgspec.structs import replace

from hwnn import Feedback, Readout, build_core, check, export, learnable
from hwnn.hdl.onchip import stdp
from hwnn.onchip.spikes import stdp_network

NETWORK = learnable(stdp_network("net", (12,), 3, 1.5, np.random.default_rng(0)))


def verdict_on(network, tmp_path):
    """Check the Verilog of `network` against the model of `NETWORK`."""
    (tmp_path / "net.v").write_text(build_core(network, learn=True, multipliers=2).verilog())
    return check(NETWORK, hdl=tmp_path / "net.v")


@pytest.mark.slow
def test_the_right_core_passes_with_the_recordings_of_a_network_that_has_a_read_out():
    counting = replace(NETWORK, layers=(Feedback(source=2), *NETWORK.layers[1:], Readout(5)), learning=None)
    recordings = np.random.default_rng(0).random((4, 5, 12)) < 0.2
    verdict = check(counting, learn=True, multipliers=2, data=recordings, vectors=200)
    assert verdict.passed and verdict.updates > 150 and verdict.origins["data"] == 20


@pytest.mark.slow
@pytest.mark.parametrize("fault", [{"post_leak": 17 / 256}, {"bounds": (-2, 1)}], ids=str)
def test_a_wrong_decay_or_a_missing_bound_is_caught(fault, tmp_path):
    wrong = replace(NETWORK, learning=replace(NETWORK.learning, **fault))
    assert re.search(r"update \d+: layers\[1\]\.weights\[", str(verdict_on(wrong, tmp_path)))


def always_updating(monkeypatch):
    def mux(select, high, low, right=stdp.Mux):
        return high if getattr(select, "name", "") == "learns" else right(select, high, low)

    monkeypatch.setattr(stdp, "Mux", mux)


def keeping_traces(monkeypatch):
    def mux(select, high, low, right=stdp.Mux):
        is_trace = getattr(select, "name", "") == "at_rest" and "pre_traces" in repr(low)
        return low if is_trace else right(select, high, low)

    monkeypatch.setattr(stdp, "Mux", mux)


@pytest.mark.slow
@pytest.mark.parametrize("plant", [always_updating, keeping_traces])
def test_a_fault_in_the_logic_is_caught(plant, monkeypatch, tmp_path):
    plant(monkeypatch)
    verdict = verdict_on(NETWORK, tmp_path)
    assert not verdict.passed and "layers[1].weights[" in str(verdict)


@pytest.mark.slow
@pytest.mark.needs("iverilog")
def test_the_exported_bench_passes_in_four_states(tmp_path):
    export(NETWORK, tmp_path, learn=True, multipliers=2)
    command = "iverilog -o bench net.v tb/net_tb.v && vvp -n bench"
    assert "PASS" in subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True).stdout
