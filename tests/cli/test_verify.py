import json

import pytest

import hwnn
from hwnn.cli import main
from tests.verify.tiny import TINY, write


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hwnn.save(TINY, "tiny.json")
    write(tmp_path, {"12'sd2": "12'sd1"}, "wrong.v")
    (tmp_path / "rows.csv").write_text("a,b,c\n1,2,3\n-4,0.5,6\n")


def test_a_pass_exits_with_0_and_prints_one_object(capsys):
    assert (
        main(["verify", "tiny.json", "--data", "rows.csv", "--vectors", "700", "--stages", "3", "--json"])
        == 0
    )
    facts = json.loads(capsys.readouterr().out)
    assert (facts["vectors"], facts["mismatches"], facts["latency"], facts["origins"]["data"]) == (
        700,
        0,
        3,
        2,
    )


def test_a_mismatch_exits_with_1_and_writes_its_waveform(capsys, tmp_path):
    assert main(["verify", "tiny.json", "--hdl", "wrong.v", "--vcd", "wrong.vcd", "--json"]) == 1
    facts = json.loads(capsys.readouterr().out)
    assert facts["mismatches"] > 0 and facts["failure"]["layer"] == 0
    assert "layer1_neuron1" in (tmp_path / "wrong.vcd").read_text()


def test_an_export_passes_as_someone_elses_verilog(capsys):
    assert main(["export", "tiny.json", "-o", "out", "--stages", "2"]) == 0
    assert main(["verify", "tiny.json", "--hdl", "out/tiny.v", "--vectors", "500"]) == 0
    assert main(["verify", "tiny.json", "--hdl", "out/tiny.v", "--stages", "1"]) == 1
    assert "the latency is 2 cycles, but should be 1" in capsys.readouterr().out


@pytest.mark.parametrize("victim", ["tiny.json", "wrong.v"])
def test_the_waveform_never_replaces_an_input(victim, tmp_path, capsys):
    before = (tmp_path / victim).read_bytes()
    assert main(["verify", "tiny.json", "--hdl", "wrong.v", "--vcd", victim, "--force"]) == 2
    assert "also an input" in capsys.readouterr().err
    assert (tmp_path / victim).read_bytes() == before
