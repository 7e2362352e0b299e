import re
import subprocess
from functools import cache

import numpy as np
import pytest

import hwnn
from hwnn import Feedback, HwnnError, Network
from hwnn.spec import Recurrent, Spiking
from tests.machines import COUNTER, DELAYS, INNER, LAST, NESTED, PLANT, dense

LOOPING = Network(
    "looping",
    1,
    "Q2.3",
    [Feedback(), dense(3, 2), Recurrent([[0, -1], [-1, 0]], "step"), Spiking([[1, 0.5], [0.25, 1]], 1, 3)],
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "options"),
    [
        (COUNTER, {}),
        (PLANT, {"multipliers": 2, "loadable": True, "interface": "axis"}),
        (DELAYS, {"multipliers": 3, "beat": 1}),
        (INNER, {"multipliers": 4, "loadable": True}),
        (NESTED, {"stages": 5, "plain": True}),
        (LOOPING, {}),
        (LAST, {"simulator": "amaranth"}),
        pytest.param(PLANT, {"simulator": "icarus"}, marks=pytest.mark.needs("iverilog")),
    ],
    ids=lambda each: getattr(each, "name", None) or "-".join(each),
)
def test_cores_match_the_model_and_their_timing(network, options):
    verdict = hwnn.check(network, vectors=100 if "simulator" in options else 3000, **options)
    assert verdict, verdict
    assert "exhaustive" not in verdict.origins


def test_a_loop_costs_no_cycle_beyond_its_latency():
    timings = (hwnn.build_core(each, stages=3) for each in (PLANT, DELAYS))
    assert [(core.latency, core.interval) for core in timings] == [(3, 3), (3, 1)]


def test_parts_share_the_multipliers_and_keep_their_layers_numbers():
    core = hwnn.build_core(INNER, multipliers=4)
    assert core.multipliers <= 4
    assert {image.name.partition("_")[0] for image in core.images()} == {"layer0", "layer2", "layer3"}


@pytest.mark.parametrize(
    ("options", "message"), [({"stages": 0}, "stages 3 or more"), ({"multipliers": 2}, "3 parts")]
)
def test_too_few_stages_or_multipliers_are_refused(options, message):
    with pytest.raises(HwnnError, match=message):
        hwnn.build_core(INNER, **options)


@cache
def plant_core():
    return hwnn.build_core(PLANT, stages=2, plain=True)


def planted(pattern, replacement):
    text, count = re.subn(pattern, replacement, plant_core().verilog(), count=1)
    assert count
    return text


# Each with the feedback layer's output that it spoils first.
FAULTS = {
    "not cleared by reset": (r"if \(rst\) input_minus1 <= .*;\n\s+else ", "", 1),
    "advanced in a stall": (r"else if \(passing\) input_minus1", "else if (i_valid) input_minus1", 1),
    "a tap off by one": (r"output_minus2 <= output_minus1", "output_minus2 <= output_minus2_early", 3),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_planted_faults_are_caught_and_placed(fault, tmp_path):
    pattern, replacement, neuron = FAULTS[fault]
    text = planted(pattern, replacement).replace(
        "  reg [5:0] output_minus2",
        "  reg [5:0] output_minus2_early = 0;\n"
        "  always @(posedge clk) if (rst) output_minus2_early <= 0;\n"
        "    else if (passing) output_minus2_early <= output_minus1;\n"
        "  reg [5:0] output_minus2",
    )
    (tmp_path / "plant.v").write_text(text)
    failure = hwnn.check(PLANT, hdl=tmp_path / "plant.v", vectors=3000, vcd=tmp_path / "wave.vcd").failure
    assert (failure.layer, failure.neuron) == (0, neuron), failure
    assert "since a reset" in failure.origin


@pytest.mark.slow
def test_a_wrong_neuron_within_the_loop_is_named(tmp_path):
    first, hidden, last = PLANT.layers
    bias = np.add(hidden.bias, [0, 0, 0.5, 0])
    other = Network("plant", 1, "Q2.4", [first, hwnn.Dense(hidden.weights, "relu", bias, "UQ2.3"), last])
    (tmp_path / "plant.v").write_text(hwnn.build_core(other, stages=4).verilog())
    failure = hwnn.check(PLANT, hdl=tmp_path / "plant.v", vectors=1000).failure
    assert (failure.layer, failure.neuron) == (1, 2)


@pytest.mark.needs("iverilog")
def test_the_exported_bench_passes_and_sees_a_state_that_outlives_reset(tmp_path):
    done = hwnn.export(plant_core(), tmp_path)
    assert "clears the state" in (tmp_path / "README.md").read_text()

    def bench():
        command = done.bench_command
        return subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    assert "PASS" in bench().stdout
    done.verilog.write_text(planted(r"if \(rst\) output_minus2 <= .*;\n\s+else ", ""))
    assert "FAIL: vector 0" in bench().stdout
