"""The files of docs/signals.md. tests/test_docs.py runs that page, with its trained network."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import hwnn
from hwnn.demo.convolutional import motor_recording

ROOT = Path(__file__).parents[1]
ADC = ROOT / "examples" / "adc"
HOP = 2
COUNTS = np.array([0, 4095, 1, 2048, *np.random.default_rng(0).integers(4096, size=44)])
# Stands in for a core, and prints each sample that it is given.
PRINTER = """
module vibration(input clk, rst, input [11:0] i_data, input i_valid, o_ready,
                 output i_ready, o_valid, output [1:0] o_data);
    assign i_ready = 1, o_valid = 0;
    always @(posedge clk) if (i_valid) $display("%0d", i_data);
endmodule
"""


def simulate(folder, verilog, period):
    np.savetxt(folder / "samples.hex", COUNTS, "%03x")
    (folder / "core.v").write_text(verilog)
    parameters = f"-Pbench.PERIOD={period}", f"-Pbench.SAMPLES={len(COUNTS)}", f"-Pbench.HOP={HOP}"
    sources = ADC / "bench.v", ADC / "monitor.v", "core.v"
    subprocess.run(["iverilog", "-o", "bench.vvp", *parameters, *sources], cwd=folder, check=True)
    return subprocess.check_output(["vvp", "-n", "bench.vvp"], cwd=folder, text=True, timeout=60).splitlines()


@pytest.mark.needs("iverilog")
def test_the_reader_gives_every_bit_of_every_count(tmp_path):
    assert simulate(tmp_path, PRINTER, 68)[: len(COUNTS)] == [str(count) for count in COUNTS]


@pytest.mark.slow
@pytest.mark.needs("iverilog")
def test_a_core_keeps_up_at_its_stated_pace_and_overruns_above_it(tmp_path):
    weights = np.random.default_rng(1).integers(-7, 8, (4, 48))
    weights[:, 1::2] = -weights[:, ::2]  # The samples' mean would otherwise choose the winner.
    scores = hwnn.Dense(weights.tolist(), activation="linear", weight_format="Q4.0", output_format="Q22.0")
    network = hwnn.Network("vibration", 1, "UQ12.0", [hwnn.Window(48, HOP), scores, hwnn.Winner()])
    exported = hwnn.export(network, tmp_path / "core", multipliers=1)
    pace = int(re.search(r"keeps up with a vector every (\d+)", (tmp_path / "core/README.md").read_text())[1])
    expected = [str(answer) for answer in hwnn.predict(network, COUNTS[:, None]).codes[:, 0]]
    assert len(set(expected)) == 4 and pace * 3 // 4 >= 68

    assert simulate(tmp_path, exported.verilog.read_text(), pace) == expected
    printed = simulate(tmp_path, exported.verilog.read_text(), pace * 3 // 4)
    before = printed.index("overrun")
    assert printed[:before] == expected[:before] and printed[before + 1 :] != expected[before:]


def test_the_guide_quotes_the_wrapper():
    quoted = re.search(r"```verilog\n(.*?)```", (ROOT / "docs/signals.md").read_text("utf-8"), re.DOTALL)
    assert quoted[1] in (ADC / "monitor.v").read_text()


def test_the_recording_is_the_demos():
    rows = [f"{count},{condition}" for count, condition in zip(*motor_recording(0), strict=True)]
    assert (ROOT / "examples/vibration.csv").read_text().split() == ["counts,condition", *rows]
