import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import hwnn
from tests.networks import XOR
from tests.verify.tiny import TINY, edited

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def run_outside_pytest(command):
    """cocotb's runner behaves differently if it finds pytest's variable."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


def test_rtl_and_sim_are_fresh():
    fresh = runpy.run_path(str(ROOT / "examples" / "regenerate.py"))["fresh_files"]()
    committed = {
        path.resolve() for pattern in ("rtl/*.v", "sim/*.v", "sim/*.hex") for path in ROOT.glob(pattern)
    }
    assert committed == set(fresh), "run `make rtl`, and remove files that no example makes"
    assert [path.name for path in fresh if path.read_bytes() != fresh[path]] == [], "run `make rtl`"


@pytest.mark.needs("iverilog", "make")
def test_the_benches_in_sim_pass(tmp_path):
    printed = subprocess.check_output(["make", "-C", ROOT / "sim", f"BUILD={tmp_path}"], text=True)
    assert printed.count("PASS") == len(list(ROOT.glob("rtl/*.v")))


@pytest.mark.needs("iverilog", "make")
def test_the_cocotb_bench_passes(tmp_path):
    command = ["make", "-C", ROOT / "sim", "cocotb", f"BUILD={tmp_path}", f"PYTHON={sys.executable}"]
    assert "PASS: rings_axis, 8 cocotb tests" in run_outside_pytest(command).stdout


@pytest.mark.needs("iverilog")
def test_the_cocotb_bench_fails_on_a_planted_fault(tmp_path):
    hwnn.save(TINY, tmp_path / "tiny.json")
    text = hwnn.build_core(TINY, interface="axis").verilog()
    # The flag for a packet that is too long never lasts.
    (tmp_path / "tiny.v").write_text(edited({"too_long <= 1'h1": "too_long <= 1'h0"}, text))
    files = [ROOT / "sim" / "axis_bench.py", tmp_path / "tiny.v", tmp_path / "tiny.json"]
    done = run_outside_pytest([sys.executable, "-B", *files, "--build", tmp_path])
    assert done.returncode == 1 and "FAIL: tiny, 1 of 6 cocotb tests" in done.stderr


def test_xor_by_hand_is_under_ten_lines_and_equals_its_file(tmp_path, monkeypatch, capsys):
    script = ROOT / "examples" / "xor_by_hand.py"
    monkeypatch.chdir(tmp_path)
    assert runpy.run_path(str(script))["xor"] == hwnn.load(ROOT / "examples" / "xor_net.json") == XOR
    assert len(script.read_text().splitlines()) < 10
    assert (tmp_path / "build" / "xor_by_hand" / "xor_net.v").exists()
