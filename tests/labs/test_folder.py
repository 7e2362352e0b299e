"""Making a student's folder, from a built-in lab or from any network."""

import html
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hwnn
from hwnn.cli import main
from hwnn.labs.checking import mark
from hwnn.labs.handout import handout
from tests.labs.answers import write_answer

RINGS = Path(__file__).parents[2] / "examples" / "rings.json"


def contents(folder):
    return {each: each.read_bytes() for each in folder.rglob("*") if each.is_file()}


@pytest.mark.parametrize("arguments", [["list", "--json"], ["--json", "list"]])
def test_list(capsys, arguments):
    assert main(["lab", *arguments]) == 0
    labs = json.loads(capsys.readouterr().out)["labs"]
    assert len(labs) == 10 and labs[0] == "gate"


@pytest.mark.slow
def test_new_never_replaces_work(tmp_path):
    hwnn.new_lab("gate", "<b>&ada", tmp_path)
    assert "&lt;b&gt;&amp;ada" in (tmp_path / "handout.html").read_text("utf-8")
    (tmp_path / "gate.v").write_text("mine")
    before = contents(tmp_path)
    (tmp_path / "vote.v").unlink()
    assert hwnn.new_lab("GATE", "<B>&Ada", tmp_path) == [tmp_path / "vote.v"]
    for lab, student in ("gate", "bob"), ("xor", "<b>&ada"):
        with pytest.raises(hwnn.HwnnError, match="already holds the lab gate"):
            hwnn.new_lab(lab, student, tmp_path)
    assert contents(tmp_path) == before
    (tmp_path / "lab.json").unlink()
    with pytest.raises(hwnn.HwnnError, match="would be lost"):
        hwnn.new_lab("gate", "ada", tmp_path)


@pytest.mark.parametrize(
    ("arguments", "label", "words"),
    [
        ("new gates --student ada -o x", None, "there is no lab or file 'gates'"),
        ("new gate --student ' ' -o x", None, "the student's id"),
        ("new gate --student ada -o lab.json", "{}", "not a folder"),
        ("check", None, "has no lab.json"),
        ("check", "{", "is damaged"),
        ("check", '{"lab": "../x.json", "student": "ada"}', "there is no lab"),
        ("", None, "ACTION"),
    ],
)
def test_bad_input(tmp_path, monkeypatch, capsys, arguments, label, words):
    monkeypatch.chdir(tmp_path)
    if label:
        Path("lab.json").write_text(label)
    assert main(["lab", *shlex.split(arguments)]) == 2
    assert words in capsys.readouterr().err


@pytest.mark.slow
def test_a_lab_from_a_network_file(tmp_path):
    hwnn.new_lab(RINGS, "ada", tmp_path)
    assert not hwnn.check_lab(tmp_path)
    own = hwnn.load(tmp_path / "rings.network.json")
    for network, passes in (hwnn.find_lab(RINGS).variant("bob").tasks[0].network, False), (own, True):
        (tmp_path / "rings.v").write_text(hwnn.build_core(network, plain=True, stages=1).verilog())
        result = hwnn.check_lab(tmp_path)
        assert result.passed == passes and bool(result.tasks[0].worked) != passes


@pytest.mark.slow
@pytest.mark.parametrize(
    "layers",
    [
        hwnn.competitive_layers([[0.25, 0.5], [0.5, 0.125]], "UQ0.4"),
        [hwnn.Products.up_to(2, 2), hwnn.Dense([[1, 1, -2]], "tanh", output_format="Q1.5")],
        [hwnn.Feedback(), hwnn.Dense([[0.5, -0.25, 0.4375]], "linear", output_format="Q2.4")],
        [hwnn.lateral_inhibition(2, "UQ0.4")],
        [hwnn.Spiking(np.eye(2), 1, 4)],
        [hwnn.RateEncoder(4), hwnn.Lif([1, 2], leak=0.5, refractory=1), hwnn.Readout(4)],
        [hwnn.Winner()],
        [hwnn.MaxPool()],
        [hwnn.Add(inputs=["input", "input"])],
    ],
    ids=["distance", "products", "feedback", "recurrent", "spiking", "lif", "winner", "maxpool", "add"],
)
def test_any_kind_of_layer_makes_a_lab(tmp_path, layers):
    variant = hwnn.find_lab(hwnn.Network("mine", 2, "UQ0.4", layers)).variant("ada")
    (task,) = variant.tasks
    assert "mine" in handout(variant)
    ports = ", ".join(f"{way} [{bits - 1}:0] {name}" for name, (way, bits) in task.ports.items())
    body = "assign {i_ready, o_valid} = {o_ready, i_valid}; assign o_data = i_data;"
    (tmp_path / "mine.v").write_text(f"module mine ({ports}); {body} endmodule")
    assert "should be" in mark(task, tmp_path).worked


@pytest.mark.slow
def test_the_board_labs_commands_make_a_bitstream(tmp_path):
    hwnn.new_lab("board", "ada", tmp_path)
    write_answer(hwnn.find_lab("board").variant("ada"), tmp_path)
    commands = re.search(r'id="bitstream">(.*?)</pre>', (tmp_path / "handout.html").read_text("utf-8"), re.S)
    for program, *arguments in map(shlex.split, html.unescape(commands[1]).splitlines()):
        command = [Path(sys.executable).with_name(program), *arguments]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=300)
    assert (tmp_path / "top.bin").stat().st_size > 100_000


def test_checking_and_grading_load_neither_matplotlib_nor_amaranth():
    script = "import sys, hwnn.labs.folder, hwnn.labs.grading.classroom; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"matplotlib", "amaranth"} & set(loaded.stdout.split())
