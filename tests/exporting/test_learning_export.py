import logging
import subprocess

import pytest

import hwnn
from hwnn import HwnnError
from tests.hdl.onchip.oracle import random_learner
from tests.networks import XOR


def bench(done):
    return subprocess.run(
        done.bench_command, shell=True, cwd=done.folder, capture_output=True, text=True, timeout=120
    )


@pytest.mark.slow
@pytest.mark.needs("iverilog")
@pytest.mark.parametrize("seed", [13, 16, 17])
def test_other_rules_pass_their_benches(seed, tmp_path):
    assert "PASS" in bench(hwnn.export(random_learner(seed), tmp_path, learn=True, multipliers=2)).stdout
    assert "flag (1 learns, 0 only answers)" in (tmp_path / "README.md").read_text()


@pytest.mark.slow
@pytest.mark.needs("iverilog")
def test_a_widened_export_is_checked_by_its_header_and_a_fault_is_found(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    done = hwnn.export(XOR, tmp_path, learn=True, multipliers=1, mhz=120)
    assert "widened to learn by the perceptron rule" in caplog.text
    verdict = hwnn.check(XOR, hdl=done.verilog, data=[[0, 1], [1, 1]], vectors=60)
    assert verdict and verdict.origins == {"data": 2, "random": 58} and 30 < verdict.updates < 60

    # No answer shows this one.
    done.verilog.write_text(done.verilog.read_text().replace("errors_register + 1'h1", "errors_register"))
    assert "the register errors" in str(hwnn.check(XOR, hdl=done.verilog, learn=True).failure)
    assert (ran := bench(done)).returncode and "should hold" in ran.stdout


def test_what_a_learning_core_cannot_do_is_refused(tmp_path):
    ordinary = hwnn.export(XOR, tmp_path / "ordinary", multipliers=1, loadable=True).verilog
    for options, message in (
        ({"interface": "axis"}, "not AXI"),
        ({"hdl": ordinary}, "not exported with --learn"),
    ):
        with pytest.raises(HwnnError, match=message):
            hwnn.check(XOR, learn=True, **options)
    with pytest.raises(HwnnError, match="needs the UART"):
        hwnn.build(XOR, "basys3", tmp_path / "built", switches=True, learn=True)
