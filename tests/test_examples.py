import runpy
import subprocess
from pathlib import Path

import pytest

import hwnn
from tests.networks import XOR

ROOT = Path(__file__).parents[1]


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
    assert printed.count("PASS") == len(list(ROOT.glob("examples/*.json")))


def test_xor_by_hand_is_under_ten_lines_and_equals_its_file(tmp_path, monkeypatch, capsys):
    script = ROOT / "examples" / "xor_by_hand.py"
    monkeypatch.chdir(tmp_path)
    assert runpy.run_path(str(script))["xor"] == hwnn.load(ROOT / "examples" / "xor_net.json") == XOR
    assert len(script.read_text().splitlines()) < 10
    assert (tmp_path / "build" / "xor_by_hand" / "xor_net.v").exists()
