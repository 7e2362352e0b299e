import json

import pytest

import hwnn
from hwnn.cli import main
from hwnn.demo import DEMOS
from tests.networks import XOR


@pytest.mark.slow
def test_the_digits_go_from_data_to_checked_verilog(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo", "--json", "--vectors", "2000"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["mismatches"] == 0 and facts["vectors"] == 2000
    assert facts["metric"] == "accuracy" and facts["score"] == facts["accuracy"] >= 0.95
    assert facts["picture"] in facts["files"]
    assert f"{facts['accuracy']:.2%}" in (tmp_path / facts["page"]).read_text("utf-8")
    assert (
        hwnn.predict(hwnn.load("build/digits/digits.json"), "build/digits/digits.csv").accuracy
        == facts["score"]
    )
    assert sorted(facts["files"]) == sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.*"))
    assert len(hwnn.load("build/digits/digits.json").classes) == 10


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_picture_of_the_users_own_stops_all_writing(tmp_path):
    (tmp_path / "xor_net.png").write_text("mine")
    with pytest.raises(hwnn.HwnnError, match="--force"):
        hwnn.run_demo("xor", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.slow
def test_without_a_folder_there_is_a_figure_and_no_file():
    done = hwnn.run_demo("gates", multipliers=2)
    assert done.verdict.passed and len(done.figure.axes) == 4
    assert done.export is done.picture is done.accuracy is None


def test_an_architecture_that_cannot_be_is_a_clear_error():
    with pytest.raises(hwnn.HwnnError, match="chooses its own stages"):
        hwnn.run_demo("hopfield", stages=2)


def test_help_and_an_unknown_name_list_the_demos(capsys):
    with pytest.raises(SystemExit):
        main(["demo", "--help"])
    assert main(["demo", "cats"]) == 2
    for text in capsys.readouterr():
        assert {line.split()[0] for line in text.splitlines() if line} >= set(DEMOS)


@pytest.mark.slow
def test_a_check_too_short_for_the_state_exits_with_3_and_is_not_written(tmp_path, capsys):
    assert main(["demo", "identify", "--vectors", "3", "-o", str(tmp_path)]) == 3
    assert "too few to test its state" in capsys.readouterr().out
    assert list(tmp_path.iterdir()) == []
