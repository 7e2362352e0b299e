import json

import pytest

import hwnn
from hwnn.cli import main
from tests.networks import XOR


def test_the_digits_go_from_data_to_checked_verilog(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["mismatches"] == 0 and facts["vectors"] > 1797 and facts["accuracy"] >= 0.95
    assert sorted(facts["files"]) == sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.*"))
    assert len(hwnn.load("build/digits/digits.json").classes) == 10


def test_xor_can_be_run_again_in_its_folder(tmp_path):
    for stages in 0, 2:
        done = hwnn.run_demo("XOR", tmp_path, stages=stages)
        assert done.verdict.passed and done.export.latency == stages and "1 xor 0 = 1" in str(done)
    assert hwnn.load(tmp_path / "xor_net.json") == XOR


def test_wrong_hardware_exits_with_1_and_is_not_written(tmp_path, monkeypatch):
    verilog = hwnn.Core.verilog
    wrong = "module xor_net(input [1:0] i_data, output o_data); assign o_data = |i_data; endmodule"
    monkeypatch.setattr(hwnn.Core, "verilog", lambda core: verilog(core) and wrong)
    assert main(["demo", "xor", "--stages", "0", "-o", str(tmp_path)]) == 1
    assert list(tmp_path.iterdir()) == []


def test_an_unknown_demo():
    with pytest.raises(hwnn.HwnnError, match="choose from digits, xor"):
        hwnn.run_demo("cats")
